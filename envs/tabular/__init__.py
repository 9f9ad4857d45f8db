"""Finite Markov decision processes as environments."""
