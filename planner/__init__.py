"""The search: a simulator contract, the swarm, and the planner that votes on its result."""

from stepswarm.planner.cma_sampler import CMASampler
from stepswarm.planner.decision import Decision
from stepswarm.planner.history import Path
from stepswarm.planner.root_walker import RootWalker, Run
from stepswarm.planner.samplers import Sampler
from stepswarm.planner.settings import Settings
from stepswarm.planner.simulator import Outcome, Root, Simulator
from stepswarm.planner.step_swarm import StepSwarm, StepToBest
from stepswarm.planner.swarm import Swarm
from stepswarm.planner.tree import Tree
from stepswarm.planner.voting import Ballot, best, majority

__all__ = [
    "Ballot",
    "CMASampler",
    "Decision",
    "Outcome",
    "Path",
    "Root",
    "RootWalker",
    "Run",
    "Sampler",
    "Settings",
    "Simulator",
    "StepSwarm",
    "StepToBest",
    "Swarm",
    "Tree",
    "best",
    "majority",
]
