"""Keeping an env's secrets from the planner: what `reset` drew and has not shown, and series still to come.

`secrets.py` is the entry. It experiments on a private copy (`probe.py`), whose data it reads as arrays
(`fields.py`) and whose draws it controls (`tape.py`). `resets.py` finds what `reset` hides, `laws.py` how to
draw that anew, `series.py` finds recorded series, and `knowledge.py` follows what real steps reveal.
Of `simulators`, it may import `copy` and `base.py`.
"""
