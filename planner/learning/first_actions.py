"""The rollout algorithm at the root: first actions race, and all are followed by the same policy.

The policy's own action is the incumbent. So play is no worse than the policy, and usually much nearer the
optimum (Bertsekas, Tsitsiklis and Wu, 1997).
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from stepswarm.planner.learning.rollouts import Course, Policy, Rollouts, Value
from stepswarm.planner.race import Standings, race
from stepswarm.planner.settings.context import Context
from stepswarm.planner.support.arrays import Floats, Integers
from stepswarm.planner.vote.census import take_census


@dataclass(frozen=True)
class FirstActionTuning:
    # Candidates that race even on a small budget, so that the policy can be improved on at all.
    fewest_candidates: int = 4
    # Candidates in a race. More would each get too few tries.
    most_candidates: int = 24
    # Tries that the budget must afford for each candidate. With fewer, the noise decides.
    tries_each: int = 48
    # Changes to one number, as shares of half its sampling range. The likeliest to gain comes first.
    offsets: tuple[float, ...] = (1 / 12, 1 / 4, 1 / 36, 0.75, 2)
    # The range of a random factor on those, so that successive decisions try other values.
    offset_jitter: tuple[float, float] = (0.75, 1.33)
    # Multiples of the sum of the best changes, which may overshoot or fall short.
    refined_moves: tuple[float, ...] = (1, 0.65, 1.5)
    # Tries of an action, to tell that it never changes anything.
    idle_tries: int = 32


TUNING = FirstActionTuning()


class RolloutPolicy(NamedTuple):
    """What follows a first action: `policy` for `depth` steps in all, and then `value`, if there is one.

    Attributes:
        switch_z, worst_gap: As in `race`.
        skips_idle: Whether time is worth something, so that an action which changes nothing is left out.
            Its loss of one step is too small for a race to see.
    """

    policy: Policy
    depth: int
    discount: float
    value: Value | None
    switch_z: float
    worst_gap: float = 0.0
    skips_idle: bool = False


class FirstActions:
    """The `Candidates` of a race: `favourites` (actions, width), and variations of the first of them.

    Attributes:
        actions: (candidates, width) as many allowed ones as the budget can tell apart.
        rollouts, members: The last batch, and which candidate each of its members took.
    """

    rollouts: Rollouts
    members: Integers

    def __init__(self, course: Course, tail: RolloutPolicy, favourites: Floats) -> None:
        self._course = course
        self._tail = tail
        self.depth = tail.depth
        self.actions = _entrants(course, tail, favourites, course.context.remaining)

    def __len__(self) -> int:
        return len(self.actions)

    def race(self) -> Standings | None:
        """With what is left of the budget."""
        context = self._course.context
        return race(context, self, context.remaining, self._tail.switch_z, self._tail.worst_gap)

    def sample(self, numbers: Integers, n_tries: int) -> Floats:
        course = self._course
        start = course.start.take(np.zeros(n_tries, np.int64))
        firsts = self.actions[numbers, None]
        tracks = bool(course.context.settings.history)
        self.members = numbers
        self.rollouts = course.roll_out(
            start, len(numbers), self._tail.policy, self.depth, firsts, tracks=tracks
        )
        scores = course.scores(self.rollouts, self._tail.discount, self._tail.value)
        return scores.reshape(len(numbers), n_tries)

    def refine(self, gains: Floats) -> None:
        finer = _refinements(self._course.context, self.actions, gains)
        self.actions = _allowed(self._course, np.concatenate([self.actions, finer]))


def _entrants(course: Course, tail: RolloutPolicy, favourites: Floats, budget: int) -> Floats:
    context = course.context
    if (masks := course.start.masks) is not None:
        favourites = context.codec.obey(masks.repeat(len(favourites), axis=0), favourites, context.redraws)
    affordable = budget // (tail.depth * (TUNING.tries_each if context.simulator.random else 2))
    count = min(max(affordable, TUNING.fewest_candidates), TUNING.most_candidates, budget // tail.depth)
    actions = _allowed(course, np.concatenate([favourites, _variations(context, favourites[0])]))[:count]
    if tail.skips_idle and 0 < 2 * TUNING.idle_tries * len(actions) <= budget:
        return _without_idle(course, actions)
    return actions


def _variations(context: Context, action: Floats) -> Floats:
    """(actions, width) `action` with one component changed, the most promising changes first."""
    codec = context.codec
    rng = context.rng
    low, high = context.span
    shares = np.array(TUNING.offsets) * rng.uniform(*TUNING.offset_jitter)
    rows = []
    ranks = []
    for column in rng.permutation(codec.width)[: TUNING.most_candidates]:
        if codec.whole[column] and codec.high[column] - codec.low[column] < TUNING.most_candidates:
            values = np.arange(codec.low[column], codec.high[column] + 1)
            values = values[np.argsort(abs(values - action[column]) * rng.uniform(1, 2, len(values)))][1:]
        else:
            offsets = np.maximum(shares * (high - low)[column] / 2, codec.whole[column])
            values = action[column] + np.outer(offsets, (1, -1)).ravel()
        rows.append(np.where(np.arange(codec.width) == column, values[:, None], action))
        ranks.append(np.arange(len(values)) // 2)
    return codec.snap(np.concatenate(rows)[np.argsort(np.concatenate(ranks), kind="stable")])


def _refinements(context: Context, actions: Floats, gains: Floats) -> Floats:
    """(actions, width) each component's best change, all made at once; and a little less, and more."""
    codec = context.codec
    change = actions - actions[0]
    best = np.where(change != 0, gains[:, None], 0).argmax(axis=0)
    move = change[best, np.arange(codec.width)]
    return codec.snap(actions[0] + move * np.where(codec.ordered, np.array(TUNING.refined_moves)[:, None], 1))


def _without_idle(course: Course, actions: Floats) -> Floats:
    """`actions` (actions, width), less those that always earn nothing and stay at the root, unless all do."""
    start = course.start.take(np.zeros(TUNING.idle_tries, np.int64))
    count = len(actions)
    rollouts = course.roll_out(start, count, lambda *_: actions, 1, actions[:, None])
    if start.keys is None or (keys := rollouts.track[0].keys) is None:
        return actions
    is_idle = (
        ((keys == start.keys[0]) & rollouts.lasts[0] & (rollouts.rewards[0] == 0))
        .reshape(count, -1)
        .all(axis=1)
    )
    return actions if is_idle.all() else actions[~is_idle]


def _allowed(course: Course, actions: Floats) -> Floats:
    """The distinct ones of `actions` (actions, width) that the root's mask allows, in order."""
    if (masks := course.start.masks) is not None:
        actions = actions[masks[0][course.context.codec.mask_entries(actions)].all(axis=1)]
    return take_census(actions).actions
