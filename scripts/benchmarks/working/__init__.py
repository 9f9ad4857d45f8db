"""Problems of working size, each with a strong rule and a naive one.

`problems.py` lists them, `command.py` plays them, and `ppo.py` trains the rival.
"""
