"""Planning for information, where the hidden states are few enough to be tabulated from samples.

Start at `source.py`.
"""
