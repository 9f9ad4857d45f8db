"""Minimising a function over a box: the env, the test functions, and `minimize`."""
