"""The guide for a search over action sequences, in which all walkers move in step, so scores are comparable.

Each place in the swarm has its own sequence, which its `Proposal` fills. A clone takes over its companion's
state, and goes on with the sequence of its own place.
"""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from stepswarm.planner.plans.warm_start import Reordering, WarmStart
from stepswarm.planner.rollouts.replay import draw_plans
from stepswarm.planner.settings.context import Context
from stepswarm.planner.support.arrays import Floats, Integers
from stepswarm.planner.support.compiler import with_methods
from stepswarm.planner.swarm.guide import Guide
from stepswarm.planner.swarm.proposals import Policy, exploration
from stepswarm.planner.swarm.walkers import Walkers


@with_methods
class Sequences(NamedTuple):
    """The core of a `PlanGuide`: `actions` (steps, walkers, width), and (walkers,) the stride for each."""

    actions: Floats
    strides: Integers

    def propose(self, walkers: Any, epoch: int) -> tuple[Floats, Integers]:
        return self.actions[epoch * self.strides[0] : (epoch + 1) * self.strides[0]], self.strides

    def rate(self, walkers: Any, outcome: Any) -> tuple[Floats, Floats]:
        return walkers.records.scores, walkers.features

    def restart(self, walkers: Any, sources: Integers) -> None:
        return


class PlanGuide(Guide):
    """Steers `n_walkers` for `horizon` steps, `stride` at a time, around `plan` (steps, width) if given."""

    shares_noise = True  # So that cloning cannot favour a walker for being luckier than another.

    def __init__(
        self,
        context: Context,
        n_walkers: int,
        horizon: int,
        stride: int,
        plan: Floats | None,
        is_masked: bool = False,
    ):
        self.proposals = () if plan is None else (WarmStart(context, plan),)
        self.proposals += (Reordering(context, plan),) if plan is not None and is_masked else ()
        self.proposals += (exploration(context), *([Policy(context)] if context.simulator.suggests else ()))
        groups = sum((proposal.groups for proposal in self.proposals), ())
        super().__init__(context, groups, n_walkers, math.ceil(horizon / stride), horizon)
        self.stride = stride
        self.history_shape = (self.n_epochs, horizon)
        self.sequences = draw_plans(context, horizon, n_walkers)
        edges = self.cloning.edges.tolist()
        for proposal in self.proposals:
            start = edges[0]
            edges = edges[len(proposal.groups) :]
            proposal.members = slice(start, edges[0])
            proposal.prepare(self.sequences)
        self._core = Sequences(self.sequences, _strides(n_walkers, stride))
        self.core = self._core if all(proposal.is_open_loop for proposal in self.proposals) else None

    def draw(self, walkers: Walkers, epoch: int) -> tuple[Floats, Integers]:
        actions, strides = self._core.propose(walkers, epoch)
        for proposal in self.proposals:
            proposal.revise(actions, walkers, epoch * self.stride)
        return actions, strides


@functools.lru_cache(maxsize=16)
def _strides(n_walkers: int, stride: int) -> Integers:
    return np.full(n_walkers, stride)
