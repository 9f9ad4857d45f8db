"""Agents that train on a private copy of the env. Of `agents`, it may import `base.py`."""
