"""Simulators for live envs. `choice.py` picks one, and `check.py` and `guard.py` hold it to the env.

`general.py` suits any env, and `families` has faster ones. It may import our envs and `inspection`.
"""
