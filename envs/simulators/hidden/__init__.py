"""Planning on a belief, so that an action depends only on what the env has shown.

`belief.py` states the rule, and is the entry. It works on a private model of the env (`probe.py`), whose data
it finds by `fields.py` and reads by `contents.py`. `survey.py` and `experiment.py` tell which fields the
observation determines, by replacing single draws (`random_trace.py`) of `reset`, of steps and of
constructors (`constructor.py`). `particle_filter.py` holds the others, through each real step that
`tracker.py` notices. `records.py` finds recorded series, and `series.py` continues them.
Of `simulators`, it may import `copy` and `base.py`.
"""
