"""Searching whole episodes of a deterministic simulator, by simulated annealing."""
