"""Receding-horizon search over action sequences, for states that do not repeat.

Start at `search.py`. It may import `swarm`, and what that may, but not `graph`.
"""
