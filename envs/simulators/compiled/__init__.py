"""Compiling an env's own `step`. Start at `simulator.py`, which checks the result against a copy of the env.

`tracing` runs the step's source on the values of `symbolic`, with `library` in place of Python's and NumPy's
functions, and `native` turns the graph that results into vector instructions. Of `simulators`, it may import
`general.py` and `families`, and what those may.
"""
