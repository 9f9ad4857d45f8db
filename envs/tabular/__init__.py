"""Finite Markov decision processes: `MDP`, and the envs that step by one.

Minari data sets name the envs' modules, so those stay where they are. It may import `inspection` and the
loose modules at the top of `envs`, but no simulator.
"""
