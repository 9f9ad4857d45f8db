"""The search: a simulator contract, the swarm, and the planner that votes on its result."""

from stepswarm.planner.history import Path
from stepswarm.planner.samplers import Sampler
from stepswarm.planner.settings import Settings
from stepswarm.planner.simulator import Outcome, Root, Simulator
from stepswarm.planner.step_swarm import Decision, StepSwarm
from stepswarm.planner.swarm import Swarm
from stepswarm.planner.voting import Ballot, best, majority

__all__ = [
    "Ballot",
    "Decision",
    "Outcome",
    "Path",
    "Root",
    "Sampler",
    "Settings",
    "Simulator",
    "StepSwarm",
    "Swarm",
    "best",
    "majority",
]
