"""Playing and storing episodes, and comparing agents on them.

Start at `comparison.py`. It may import any agent, but not `pictures`.
"""
