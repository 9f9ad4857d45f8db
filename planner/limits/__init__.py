"""A plant's limits, as simulators around another, so that every planner keeps to them.

It may import `simulation` and `support`.
"""
