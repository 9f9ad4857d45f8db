"""Envs that are pure JAX functions: their own step, batched and jitted, is the simulator.

Only `systems.py` and `simulator.py` can be imported without JAX.
"""
