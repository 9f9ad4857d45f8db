"""Search with feedback: a policy and a terminal value, learnt from the walkers' own branchings.

Start at `search.py`. It may import `swarm`, and what that may, but not `plans` or `graph`.
"""
