"""The agents to compare with: fixed policies and exact play here, `planners` and `learners` below.

Of `agents`, it may import `planning.py` and `base.py`.
"""
