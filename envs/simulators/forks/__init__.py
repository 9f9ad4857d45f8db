"""Simulating an env that cannot be copied, in forks of the user's process. Start at `simulator.py`."""
