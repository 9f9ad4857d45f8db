"""MDPs from arrays, CSV and `.npz`, and mazes from text. Of `tabular`, it may import `table.py`."""
