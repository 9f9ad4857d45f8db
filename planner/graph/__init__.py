"""Search with a transposition table, for states that repeat.

Start at `search.py`. It may import `swarm`, and what that may, but not `plans`.
"""
