"""The race, and what it compares: the offers of the sources, plans, and first actions."""
