"""The search: a simulator contract, the swarm, and the planner that votes on its result.

Start at `step_swarm.py`. It imports none of our other packages, which build searches from `toolkit.py`.
"""

from stepswarm.planner.decision import Decision
from stepswarm.planner.forecast.plan import Plan
from stepswarm.planner.runs.root_walker import RootWalker, Run
from stepswarm.planner.runs.swarm import Swarm
from stepswarm.planner.sampling.cma_sampler import CMASampler
from stepswarm.planner.sampling.samplers import Sampler
from stepswarm.planner.settings.settings import Settings
from stepswarm.planner.simulation.simulator import Outcome, Root, Simulator
from stepswarm.planner.step_swarm import StepSwarm, StepToBest
from stepswarm.planner.swarm.history import Path
from stepswarm.planner.swarm.tree import Tree
from stepswarm.planner.vote.voting import Ballot, best, majority

__all__ = [
    "Ballot",
    "CMASampler",
    "Decision",
    "Outcome",
    "Path",
    "Plan",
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
