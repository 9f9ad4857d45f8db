"""A policy and a terminal value, learnt from the walkers' own branchings.

Start at `learner.py`. `portfolio.py` and `gait.py` offer what it learns to the planner.
"""
