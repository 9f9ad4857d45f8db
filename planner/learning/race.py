"""The rollout algorithm at the root: first actions race, and all are followed by the same policy.

Rollouts on common random numbers judge them, and the worse half drops out after each round. The policy's own
action is the incumbent, and wins unless another is better beyond the noise. So play is no worse than the
policy, and usually much nearer the optimum (Bertsekas, Tsitsiklis and Wu, 1997).
"""

import math
from typing import NamedTuple

import numpy as np

from stepswarm.planner import tuning
from stepswarm.planner.learning.rollouts import Course, Policy, Rollouts, Value
from stepswarm.planner.settings.context import Context
from stepswarm.planner.support.arrays import Floats, Integers
from stepswarm.planner.vote.census import take_census

STALL_TRIES = 32


class Tail(NamedTuple):
    """What follows a first action: `policy` for `depth` steps in all, and then `value`, if there is one.

    Attributes:
        caution: The standard errors by which the policy's own action must be beaten.
        worst_gap: A loss that may be too rare for the race to see. It counts as seen once.
        shuns_stalls: Whether time is worth something, so that an action which changes nothing is left out.
            Its loss of one step is too small for a race to see.
    """

    policy: Policy
    depth: int
    discount: float
    value: Value | None
    caution: float
    worst_gap: float = 0.0
    shuns_stalls: bool = False


class Standings(NamedTuple):
    """How some first actions fared.

    Attributes:
        actions: (actions, width)
        gains, errors: (actions,) the mean score above the first one's, and its standard error.
        rollouts, members: The last batch, and which action each of its members took. The winner is one.
    """

    actions: Floats
    gains: Floats
    errors: Floats
    winner: int
    rollouts: Rollouts
    members: Integers


def race(course: Course, tail: Tail, favourites: Floats, budget: int) -> Standings | None:
    """Race `favourites` (actions, width) and variations of the first; or None if `budget` is too small."""
    context, stop_at = course.context, course.context.spent + budget
    actions, is_random, found = _entrants(course, tail, favourites, budget), context.simulator.random, None
    running, totals = np.arange(len(actions)), np.zeros((3, len(actions)))
    n_rounds = math.ceil(math.log2(max(2, len(actions)))) if is_random else 2
    for rounds_left in range(n_rounds if len(actions) else 0, 0, -1):
        round_stop = context.spent + (stop_at - context.spent) // rounds_left
        most_tries = totals[0, 0] + (tuning.MOST_RACE_TRIES if is_random and len(running) > 1 else 1)
        # A batch is sized for the worst case. Walkers that end early leave room for another.
        while (cost := len(running) * tail.depth) <= stop_at - context.spent:
            n_tries = max((round_stop - context.spent) // cost, int(totals[0, running].min() == 0))
            most = max(1, min(tuning.RACE_WALKERS, context.simulator.most_states) // len(running))
            if (n_tries := int(min(n_tries, most, most_tries - totals[0, 0]))) <= 0:
                break
            rollouts, scores = _try(course, tail, actions[running], n_tries)
            gaps, found = scores - scores[0], (rollouts, running)
            totals[:, running] += np.full(len(gaps), n_tries), gaps.sum(axis=1), (gaps**2).sum(axis=1)
            if context.overdue or 8 * (round_stop - context.spent) < n_tries * cost:
                break
        if found is None or context.overdue or rounds_left == 1:
            break
        gains, errors = _summary(totals, is_random)
        running = _survivors(running, gains, errors)
        if rounds_left == n_rounds and (gains > errors).any():
            finer = _refinements(context, actions, gains - errors)
            n_old, actions = len(actions), _allowed(course, np.concatenate([actions, finer]))
            running = np.append(running, np.arange(n_old, len(actions)))
            totals = np.pad(totals, ((0, 0), (0, len(actions) - n_old)))
        if len(running) == 1:
            break
    if found is None:
        return None
    (gains, errors), (rollouts, members), tried = _summary(totals, is_random), found, totals[0] > 0
    proven = (gains - tail.caution * np.hypot(errors, tail.worst_gap / np.maximum(1, totals[0])))[members]
    winner = int(members[proven.argmax()]) if proven.max() > 0 else 0
    return Standings(actions[tried], gains[tried], errors[tried], winner, rollouts, members)


def _entrants(course: Course, tail: Tail, favourites: Floats, budget: int) -> Floats:
    """(actions, width) as many allowed ones as `budget` can tell apart, the incumbent first."""
    context, masks = course.context, course.start.masks
    if masks is not None:
        favourites = context.codec.obey(masks.repeat(len(favourites), axis=0), favourites, context.redraws)
    affordable = budget // (tail.depth * (tuning.TRIES_A_RIVAL if context.simulator.random else 2))
    count = min(max(affordable, tuning.FEWEST_RIVALS), tuning.MOST_RIVALS, budget // tail.depth)
    actions = _allowed(course, np.concatenate([favourites, _variations(context, favourites[0])]))[:count]
    if tail.shuns_stalls and 0 < 2 * STALL_TRIES * len(actions) <= budget:
        return _without_stalls(course, actions)
    return actions


def _survivors(running: Integers, gains: Floats, errors: Floats) -> Integers:
    """The incumbent, and the better half of the rest, less any that cannot hope to beat it."""
    rivals = running[1:][(gains + tuning.HOPE * errors)[running[1:]] > 0]
    return np.append(0, rivals[np.argsort(-(gains + errors)[rivals])[: max(1, len(running) // 2 - 1)]])


def _summary(totals: Floats, is_random: bool) -> tuple[Floats, Floats]:
    """Means and standard errors from `totals` (3, actions): counts, sums and sums of squares."""
    counts = np.maximum(1, totals[0])
    means = totals[1] / counts
    errors = np.sqrt(np.maximum(0, totals[2] / counts - means**2) / np.maximum(1, counts - 1))
    return means, np.where(is_random & (counts == 1), abs(means), errors)


def _try(course: Course, tail: Tail, actions: Floats, n_tries: int) -> tuple[Rollouts, Floats]:
    """The rollouts of `actions` (actions, width), and their scores (actions, tries)."""
    settings, start = course.context.settings, course.start.take(np.zeros(n_tries, np.int64))
    rollouts = course.roll_out(
        start, len(actions), tail.policy, tail.depth, actions[:, None], tracks=bool(settings.history)
    )
    return rollouts, course.scores(rollouts, tail.discount, tail.value).reshape(len(actions), n_tries)


def _variations(context: Context, action: Floats) -> Floats:
    """(actions, width) `action` with one component changed, the most promising changes first."""
    codec, rng, (low, high) = context.codec, context.rng, context.span
    shares = np.array(tuning.RACE_OFFSETS) * rng.uniform(0.75, 1.33)
    rows, ranks = [], []
    for column in rng.permutation(codec.width)[: tuning.MOST_RIVALS]:
        if codec.whole[column] and codec.high[column] - codec.low[column] < tuning.MOST_RIVALS:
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
    codec, change = context.codec, actions - actions[0]
    best = np.where(change != 0, gains[:, None], 0).argmax(axis=0)
    move = change[best, np.arange(codec.width)]
    return codec.snap(actions[0] + move * np.where(codec.ordered, np.array([[1], [0.65], [1.5]]), 1))


def _without_stalls(course: Course, actions: Floats) -> Floats:
    """`actions` (actions, width), less those that always earn nothing and stay at the root, unless all do."""
    start, count = course.start.take(np.zeros(STALL_TRIES, np.int64)), len(actions)
    rollouts = course.roll_out(start, count, lambda *_: actions, 1, actions[:, None])
    if start.keys is None or (keys := rollouts.track[0].keys) is None:
        return actions
    stalls = (
        ((keys == start.keys[0]) & rollouts.lasts[0] & (rollouts.rewards[0] == 0))
        .reshape(count, -1)
        .all(axis=1)
    )
    return actions if stalls.all() else actions[~stalls]


def _allowed(course: Course, actions: Floats) -> Floats:
    """The distinct ones of `actions` (actions, width) that the root's mask allows, in order."""
    if (masks := course.start.masks) is not None:
        actions = actions[masks[0][course.context.codec.mask_entries(actions)].all(axis=1)]
    return take_census(actions).actions
