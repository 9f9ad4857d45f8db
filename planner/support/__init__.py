"""Numba, random numbers, argument checks and array types. It imports nothing else of ours."""
