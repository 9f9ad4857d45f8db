"""One swarm's search: walkers, cloning, the epoch and ancestry; terminal values and proposals.

Start at `epoch.py`. It may import `settings`, and what that may.
"""
