"""Planning on a belief, so that an action depends only on what the env has shown.

`belief.py` states the rule, and is the entry. It works on a private model of the env (`probe.py`), whose data
it reads as arrays (`fields.py`). `survey.py` and `experiment.py` tell which fields the observation
determines, by replacing single draws (`tape.py`). The others are held as `particles.py`, and updated by
`conditioning.py`. `series.py` continues recorded series.
Of `simulators`, it may import `copy` and `base.py`.
"""
