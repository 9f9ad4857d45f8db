"""The guide for states that do not repeat: search for a good sequence of actions.

Every walker takes the same number of steps in an epoch, so scores are compared at equal times. Each
place in the swarm has a script, an action for every step. A clone takes over its companion's state
and goes on with the script of its own place.

One walker, the leader, follows the kept plan. Half follow edited copies of it, and the rest explore.
If the simulator suggests actions, a further band takes them, each walker after a start of its own.
With an adaptive sampler, explorers drop their scripts, and hold a fresh draw through each epoch.
"""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from stepswarm.planner.plans.variations import follow_plan
from stepswarm.planner.sampling.samplers import SpaceSampler, draw_scripts
from stepswarm.planner.settings.context import Context
from stepswarm.planner.support.arrays import Floats, Integers
from stepswarm.planner.support.compiler import with_methods
from stepswarm.planner.swarm.guide import Band, Guide
from stepswarm.planner.swarm.walkers import Walkers

LEADER = Band(0, 0, 0)
# An edit can cost now and pay at the end, so one band is never culled. The other stacks up small gains.
FOLLOWERS = (Band(1, 0, 0), Band(1, 2, 0.5))
# Where effort costs and the goal is far, any pressure on score keeps walkers at home.
EXPLORERS = (Band(1, 0, 1), Band(1, 1, 1))
ADVISED = Band(1, 0, 0)


@with_methods
class Scripts(NamedTuple):
    """The core of a `PlanGuide`: `actions` (steps, walkers, width), and (walkers,) the stride for each."""

    actions: Floats
    strides: Integers

    def propose(self, walkers: Any, epoch: int) -> tuple[Floats, Integers]:
        return self.actions[epoch * self.strides[0] : (epoch + 1) * self.strides[0]], self.strides

    def review(self, walkers: Any, outcome: Any) -> tuple[Floats, Floats]:
        return walkers.records.scores, walkers.features

    def recall(self, walkers: Any, sources: Integers) -> None:
        return


class PlanGuide(Guide):
    """Steers `n_walkers` for `horizon` steps, `stride` at a time, around `plan` (steps, width) if given."""

    # So that cloning cannot favour a walker for being luckier than another.
    shares_noise = True

    def __init__(self, context: Context, n_walkers: int, horizon: int, stride: int, plan: Floats | None):
        rng, sampler, codec, simulator = context.rng, context.sampler, context.codec, context.simulator
        bands: tuple[Band, ...] = EXPLORERS if plan is None else (LEADER, *FOLLOWERS, *EXPLORERS)
        explorers = len(bands) - len(EXPLORERS)
        if simulator.suggests:
            bands = (*bands, ADVISED)
        super().__init__(context, bands, n_walkers, math.ceil(horizon / stride), horizon)
        edges, self.stride, self.history_shape = self.cloning.edges, stride, (self.n_epochs, horizon)
        actions = draw_scripts(sampler, horizon, n_walkers, context.longest_hold(horizon), rng)
        if plan is not None:
            # A user's sampler may leave out actions on purpose, so its draws are never blended.
            smooth = codec.ordered & isinstance(sampler, SpaceSampler)
            follow_plan(actions, int(edges[explorers]), plan, smooth, codec, rng)
        self.scripts, self._core = actions, Scripts(actions, _strides(n_walkers, stride))
        self.start_learner()
        self.pupils = slice(edges[explorers], edges[explorers + len(EXPLORERS)])
        if simulator.suggests:
            self._handovers = (horizon ** rng.random(n_walkers - edges[-2]) ** 2).astype(np.int64)
            self._handovers[:1] = 0
        elif self.learner is None:
            self.core = self._core

    def draft(self, walkers: Walkers, epoch: int) -> tuple[Floats, Integers]:
        context, (actions, strides) = self.context, self._core.propose(walkers, epoch)
        if self.learner is not None:
            actions[:, self.pupils] = self.learner(self.pupils.stop - self.pupils.start, 1, context.rng)[0]
        if context.simulator.suggests:
            advised = self.cloning.edges[-2] + np.flatnonzero(self._handovers <= epoch * self.stride)
            if len(advised):
                actions[0, advised] = context.simulator.suggest(
                    walkers.states[advised], context.noise.random()
                )
        return actions, strides


@functools.lru_cache(maxsize=16)
def _strides(n_walkers: int, stride: int) -> Integers:
    return np.full(n_walkers, stride)
