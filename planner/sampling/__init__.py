"""Samplers, which draw actions and hold times with no regard to the state.

It may import `simulation` and `support`.
"""
