"""Symbolic execution: the graph, traced values, and paths that fork and merge. Of `compiled`, it imports
nothing.
"""
