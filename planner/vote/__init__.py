"""Ballots, and the root models that choose from them. It may import `simulation` and `support`."""
