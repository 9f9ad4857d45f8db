"""An interpreter for a step's source. Start at `program.py`. It may import `library` and `symbolic`."""
