"""Stepping a private copy of any Python env, restored from snapshots.

Start at `stepper.py`. Of `simulators`, it may import `base.py`.
"""
