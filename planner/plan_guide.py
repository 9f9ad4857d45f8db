"""The guide for states that do not repeat: search for a good sequence of actions.

Every walker takes the same number of steps in an epoch, so scores are compared at equal times. Each
place in the swarm has a script, an action for every step. A clone takes over its companion's state
and goes on with the script of its own place.

One walker, the leader, follows the kept plan. Half follow edited copies of it, and the rest explore.
If the simulator suggests actions, a further band takes them, each walker after a start of its own.
With an adaptive sampler, explorers drop their scripts, and hold a fresh draw through each epoch.
"""

import math

import numpy as np

from stepswarm.planner.arrays import Flags, Floats, Integers, kernel
from stepswarm.planner.context import Context
from stepswarm.planner.guide import Band, Guide
from stepswarm.planner.samplers import SpaceSampler, draw_scripts
from stepswarm.planner.walkers import Walkers

LEADER = Band(0, 0, 0)
# An edit can cost now and pay at the end, so one band is never culled. The other stacks up small gains.
FOLLOWERS = (Band(1, 0, 0), Band(1, 2, 0.5))
# Where effort costs and the goal is far, any pressure on score keeps walkers at home.
EXPLORERS = (Band(1, 0, 1), Band(1, 1, 1))
ADVISED = Band(1, 0, 0)
SMALLEST_NUDGE = 0.01


class PlanGuide(Guide):
    """Steers `n_walkers` for `horizon` steps, `stride` at a time, around `plan` (steps, width) if given."""

    def __init__(self, context: Context, n_walkers: int, horizon: int, stride: int, plan: Floats | None):
        bands: tuple[Band, ...] = EXPLORERS if plan is None else (LEADER, *FOLLOWERS, *EXPLORERS)
        if context.simulator.suggests:
            bands = (*bands, ADVISED)
        super().__init__(context, bands, n_walkers, math.ceil(horizon / stride), horizon)
        rng, sampler, codec = context.rng, context.sampler, context.codec
        self._stride, self._time = stride, 0
        self._lengths = np.full(n_walkers, stride)
        self._scripts = draw_scripts(sampler, horizon, n_walkers, context.longest_hold(horizon), rng)
        self.start_learner()
        explorers = bands.index(EXPLORERS[0])
        self.pupils = slice(self.edges[explorers], self.edges[explorers + len(EXPLORERS)])
        if context.simulator.suggests:
            self._handovers = (horizon ** rng.random(n_walkers - self.edges[-2]) ** 2).astype(np.int64)
            self._handovers[:1] = 0
        if plan is not None:
            n_followers = int(self.edges[1 + len(FOLLOWERS)])
            # A user's sampler may leave out actions on purpose, so its draws are never blended.
            smooth = codec.ordered & isinstance(sampler, SpaceSampler)
            _follow(self._scripts, plan[:horizon], smooth, codec.centre, rng.random((n_followers, 4, 3)))
            if smooth.any():
                self._scripts[:, :n_followers] = codec.snap(self._scripts[:, :n_followers])

    def propose(self, walkers: Walkers) -> tuple[Floats, Integers]:
        start, self._time = self._time, self._time + self._stride
        if self.learner is not None:
            drawn = self.learner(self.pupils.stop - self.pupils.start, 1, self.context.rng)[0]
            self._scripts[start : self._time, self.pupils] = drawn
        if self.context.simulator.suggests:
            advised = self.edges[-2] + np.flatnonzero(self._handovers <= start)
            if len(advised):
                suggest, noise = self.context.simulator.suggest, self.context.noise.random()
                self._scripts[start, advised] = suggest(walkers.states[advised], noise)
        return self._scripts[start : self._time], self._lengths

    def noise(self, n_steps: int) -> Floats:
        # With one draw for all walkers, cloning cannot favour a walker for being luckier than another.
        return self.context.noise.random((n_steps, 1)).repeat(self.n_walkers, axis=1)


@kernel
def _follow(scripts: Floats, plan: Floats, smooth: Flags, centre: Floats, draws: Floats) -> None:
    """Turn the first scripts into variations of `plan`, the very first into the plan itself.

    Args:
        scripts: (steps, walkers, width) fresh draws, which remain wherever the plan is not used.
        smooth: (width,) the components that can be nudged.
        centre: (width,) the middle of the action space.
        draws: (followers, 4, 3) uniform in [0, 1).
    """
    n_steps, width, can_nudge = len(scripts), plan.shape[1], smooth.any()
    cursors = np.empty(n_steps, dtype=np.int64)
    for walker in range(len(draws)):
        for step in range(n_steps):
            cursors[step] = step
        kind, style, size = draws[walker, 0, 0], draws[walker, 0, 1], draws[walker, 0, 2]
        nudge = SMALLEST_NUDGE**size if walker > 0 and can_nudge and kind < 0.5 else 0.0
        if walker > 0 and nudge == 0:
            for edit in range(1, 2 + int(3 * size**2)):
                _edit(cursors, len(plan), draws[walker, edit])
        for step in range(n_steps):
            if 0 <= cursors[step] < len(plan):
                for column in range(width):
                    action = plan[cursors[step], column]
                    if smooth[column]:
                        # Either move towards the fresh draw, or add it as noise.
                        origin = action if style < 0.5 else centre[column]
                        action += nudge * (scripts[step, walker, column] - origin)
                    scripts[step, walker, column] = action


@kernel
def _edit(cursors: Integers, plan_length: int, draws: Floats) -> None:
    """Cut out, stretch or replace one span of `cursors` (steps,): positions in the plan, or -1."""
    # Early steps are edited most: they are about to be played.
    start = int(plan_length * draws[0] ** 2)
    span = int((plan_length / 4 + 2) ** draws[1])
    if draws[2] < 0.25:
        for step in range(start, len(cursors)):
            cursors[step] = cursors[step + span] if step + span < len(cursors) else -1
    elif draws[2] < 0.5:
        for step in range(len(cursors) - 1, start, -1):
            cursors[step] = cursors[max(step - span, start)]
    else:
        for step in range(start, min(start + span, len(cursors))):
            cursors[step] = -1
