"""The rollout algorithm at the root: first actions race, and all are followed by the same policy.

The policy's own action is the incumbent. So play is no worse than the policy, and usually much nearer the
optimum (Bertsekas, Tsitsiklis and Wu, 1997).
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from stepswarm.planner.racing.finalists import race_finalists
from stepswarm.planner.racing.race import INCUMBENT, final_race
from stepswarm.planner.rollouts.rollout import (
    Observer,
    Policy,
    Rollouts,
    StateBatch,
    Value,
    score,
    valued_rewards,
)
from stepswarm.planner.rollouts.siblings import rollout_siblings
from stepswarm.planner.sampling.samplers import SpaceSampler
from stepswarm.planner.settings.context import NO_LIMIT, Context
from stepswarm.planner.simulation.simulator import Root
from stepswarm.planner.support.arrays import Floats, Integers
from stepswarm.planner.swarm.search import Finalists
from stepswarm.planner.vote.unique import unique_actions


@dataclass(frozen=True)
class FirstActionTuning:
    # Variations that race even on a small budget, so that the policy can be improved on at all.
    fewest_variations: int = 3
    # Tries of a candidate in one round, so that a race between equals ends.
    most_tries: int = 2048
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
        switch_z: As in `race`.
        skips_idle: Whether to leave out actions that change nothing. Where time is worth something, their
            loss of one step is too small for a race to see.
        mode: Gives (width,) the policy's likeliest action for a batch of one, if it has any.
        is_final: Whether its own first action is to be played, with no race.
    """

    policy: Policy
    depth: int
    discount: float
    value: Value | None
    switch_z: float = 0.0
    skips_idle: bool = False
    mode: Callable[[StateBatch], Floats] | None = None
    is_final: bool = False


class Openings:
    """The `Candidates` of a race: each takes its own `given` (steps, candidates, width), and then `tail`.

    Attributes:
        rollouts: Those of the last batch.
    """

    rollouts: Rollouts

    def __init__(
        self, context: Context, root: Root, observer: Observer | None, tail: RolloutPolicy, given: Floats
    ) -> None:
        self._context = context
        self._root = root
        self._observer = observer
        self._tail = tail
        self.given = given
        self.depth = min(tail.depth, root.steps_left or NO_LIMIT)
        self.most_tries = TUNING.most_tries if len(self) > 1 else 1
        self.most_walkers = context.simulator.most_states

    def __len__(self) -> int:
        return int(self.given.shape[1])

    def sample(self, numbers: Integers, n_tries: int) -> Floats:
        rewards = self._rewards(numbers, n_tries)
        steps = np.minimum(self.rollouts.steps, self.depth)
        return score(self._context, rewards, steps, self._tail.discount).reshape(len(numbers), n_tries)

    def _rewards(self, numbers: Integers, n_tries: int) -> Floats:
        """(steps, walkers) of a new batch, with any terminal values."""
        context = self._context
        tail = self._tail
        start = StateBatch.at(self._root, n_tries, self._observer)
        given = self.given[: self.depth, numbers].repeat(n_tries, axis=1)
        tracks = bool(context.settings.history)
        self.rollouts = rollout_siblings(
            context, start, len(numbers), tail.policy, self.depth, given, self._observer, tracks
        )
        return valued_rewards(context, self._root, self.rollouts, tail.value, tail.discount)

    def refine(self, gains: Floats) -> None:
        """It adds none."""


class FirstActions(Openings):
    """`favourites` (actions, width), and as many variations of the first as the budget can tell apart."""

    def __init__(
        self, context: Context, root: Root, observer: Observer | None, tail: RolloutPolicy, favourites: Floats
    ) -> None:
        depth = min(tail.depth, root.steps_left or NO_LIMIT)
        actions = entrants(context, root, favourites, depth)
        if tail.skips_idle and 0 < 2 * TUNING.idle_tries * len(actions) <= context.remaining:
            actions = _without_idle(context, root, tail.policy, actions)
        super().__init__(context, root, observer, tail, actions[None])

    def refine(self, gains: Floats) -> None:
        if isinstance(self._context.sampler, SpaceSampler):
            finer = _refinements(self._context, self.given[0], gains)
            self.given = _allowed(self._context, self._root, np.concatenate([self.given[0], finer]))[None]

    def finalists(self, returns: Floats, worst_gap: float = 0.0) -> Finalists | None:
        """Race with the rest of the budget, if that can try each. `returns` (tries,) are the incumbent's."""
        context = self._context
        standings = final_race(context, self, self._tail.switch_z, worst_gap)
        if standings is None:
            return None
        return race_finalists(context, self._root, standings, self.given[0], self.rollouts, returns)


def entrants(context: Context, root: Root, favourites: Floats, depth: int) -> Floats:
    """(actions, width) distinct and allowed, for a race of `depth` steps with the rest of the budget."""
    budget = context.remaining
    if root.mask is not None:
        favourites = context.codec.obey(np.tile(root.mask, (len(favourites), 1)), favourites, context.redraws)
    favourites = unique_actions(favourites).actions
    affordable = budget // (depth * (TUNING.tries_each if context.simulator.random else 2))
    count = max(affordable, len(favourites) + TUNING.fewest_variations)
    # A user's sampler may leave out actions on purpose, so only its own draws are tried.
    if isinstance(context.sampler, SpaceSampler):
        others = _variations(context, favourites[INCUMBENT])
    else:
        others = context.sampler(2 * TUNING.most_candidates, 1, context.rng)[0]
    actions = _allowed(context, root, np.concatenate([favourites, others]))
    return actions[: min(count, TUNING.most_candidates, budget // depth)]


def _variations(context: Context, action: Floats) -> Floats:
    """(actions, width) `action` with one component changed, or all made 0. The likeliest come first."""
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
    rows = [np.concatenate(rows)[np.argsort(np.concatenate(ranks), kind="stable")]]
    # A fixed cost is saved only if all numbers are 0 at once.
    return codec.snap(np.vstack([codec.zero, *rows] if codec.width > 1 else rows))


def _refinements(context: Context, actions: Floats, gains: Floats) -> Floats:
    """(actions, width) each component's best change, all made at once; and a little less, and more."""
    codec = context.codec
    change = actions - actions[0]
    best = np.where(change != 0, gains[:, None], 0).argmax(axis=0)
    move = change[best, np.arange(codec.width)]
    return codec.snap(actions[0] + move * np.where(codec.ordered, np.array(TUNING.refined_moves)[:, None], 1))


def _without_idle(context: Context, root: Root, policy: Policy, actions: Floats) -> Floats:
    """`actions` (actions, width), less those that always earn nothing and stay at the root, unless all do."""
    if root.key is None:
        return actions
    given = actions[None].repeat(TUNING.idle_tries, axis=1)
    rollouts = rollout_siblings(
        context, StateBatch.at(root, TUNING.idle_tries), len(actions), policy, 1, given
    )
    stays = (rollouts.last.keys == root.key) & rollouts.lasts[0] & (rollouts.rewards[0] == 0)
    is_idle = stays.reshape(len(actions), -1).all(axis=1)
    return actions if is_idle.all() else actions[~is_idle]


def _allowed(context: Context, root: Root, actions: Floats) -> Floats:
    """The distinct ones of `actions` (actions, width) that the root's mask allows, in order."""
    if root.mask is not None:
        actions = actions[root.mask[context.codec.mask_entries(actions)].all(axis=1)]
    return unique_actions(actions).actions
