"""One simulator for each family of envs that we know.

Of `simulators`, it may import `general.py`, `copy` and `base.py`.
"""
