"""The search for a formula: swarms whose walkers are programs.

Start at `synthesis.py`. Of `programs`, it may import all but the estimators, the env and its tasks.
"""
