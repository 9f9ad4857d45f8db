"""Whole episodes with no env: `Swarm`, and the root walker that `StepSwarm.run` drives.

It may import all of the planner but `step_swarm.py`.
"""
