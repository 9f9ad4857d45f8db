"""Searching whole episodes by simulated annealing.

Start at `source.py`, or under noise at `scenario.py`.
"""
