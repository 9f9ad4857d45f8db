"""Exact dynamic programming, which no planner may use. Of `tabular`, it may import `table.py`."""
