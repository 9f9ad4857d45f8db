"""Play every family of problem on stored seeds, and compare with stored returns, pair by pair.

`tasks.py` lists the problems, `results.py` stores and compares returns, and `command.py` plays. The
problems of `held_out.py` exist only to be measured here.
"""
