"""Under chance, what a search found must win again, in rollouts on fresh common random numbers."""

import functools
import math
from typing import Any

import numpy as np

from stepswarm.planner import tuning
from stepswarm.planner.settings.context import NO_LIMIT, Context
from stepswarm.planner.settings.settings import Settings
from stepswarm.planner.settings.sizing import shape_search, usual_horizon
from stepswarm.planner.simulation.simulator import Root
from stepswarm.planner.support.arrays import Floats
from stepswarm.planner.support.compiler import kernel
from stepswarm.planner.swarm.history import Path
from stepswarm.planner.swarm.rollouts import replay, score, stack_plans
from stepswarm.planner.swarm.search import Finalists
from stepswarm.planner.vote.census import take_census
from stepswarm.planner.vote.voting import Ballot


def race_finalists(
    context: Context, root: Root, found: Finalists, incumbent: Path | None, plan_budget: int
) -> Finalists:
    """Race the best plans, then race first actions that share the winner's continuation."""
    values = found.ballot.values
    distinct = np.unique(-values, return_index=True)[1][: tuning.RIVAL_PLANS - 1]
    paths = [found.path(int(finalist)) for finalist in distinct]
    if incumbent is not None:
        paths.insert(1, incumbent)
    # A path that luck ended early may well go on, so every try runs to the search's horizon.
    length = max(usual_horizon(context), *(len(path.actions) for path in paths))
    if context.settings.step_epochs is not None:
        length = shape_search(context, root, context.budget, length)[1]
    plans = stack_plans(context, [path.actions for path in paths], min(length, root.steps_left or NO_LIMIT))
    winner = int(race(context, root, plans, plan_budget)[0].argmin())

    first_actions = _rival_actions(context, root, plans[0, winner], found.ballot)
    variants = plans[:, [winner]].repeat(len(first_actions), axis=1)
    variants[0] = first_actions
    gaps, returns, errors = race(context, root, variants, context.remaining)
    seats, kept = np.resize(np.argsort(gaps), len(values)), paths[winner]
    # The search's own figure is that of its luckiest path, so it serves only where there is no other.
    expected = np.where(np.isnan(returns), context.settings.worth(kept.rewards), returns)[seats].item

    def path(walker: int) -> Path:
        return kept._replace(actions=variants[: len(kept.actions), seats[walker]])

    ballot, measure = Ballot(first_actions[seats], -gaps[seats]), functools.partial(errors, seats)
    return Finalists(ballot, path, expected, found.coverage, errors=measure)


def _rival_actions(context: Context, root: Root, favourite: Floats, ballot: Ballot) -> Floats:
    """(actions, width) `favourite`, then other allowed first actions: the search's best, then any."""
    drawn = context.sampler(8 * tuning.RIVAL_ACTIONS, 1, context.rng)[0]
    # Luck may have filled the search's top places with one kind of action.
    found = take_census(ballot.first_actions[np.argsort(-ballot.values)]).actions[: tuning.RIVAL_ACTIONS // 2]
    rows = np.concatenate([favourite[None], found])
    rows = np.concatenate([_spread_out(rows, drawn) if context.codec.any_ordered else rows, drawn])
    if root.mask is not None:
        rows = context.codec.obey(np.tile(root.mask, (len(rows), 1)), rows, context.rng)
    return take_census(rows).actions[: tuning.RIVAL_ACTIONS]


def _spread_out(rivals: Floats, drawn: Floats) -> Floats:
    """`rivals`, filled up from `drawn` (actions, width), each time with the action least like those taken."""
    rows = np.concatenate([rivals, drawn])
    spans = np.ptp(rows, axis=0)
    scaled, nearest = rows / np.where(spans > 0, spans, 1), np.full(len(rows), np.inf)
    taken: list[int] = []
    for turn in range(tuning.RIVAL_ACTIONS):
        taken.append(turn if turn < len(rivals) else int(nearest.argmax()))
        nearest = np.minimum(nearest, ((scaled - scaled[taken[-1]]) ** 2).sum(axis=1))
    return rows[taken]


def race(context: Context, root: Root, plans: Floats, budget: int) -> tuple[Floats, Floats, Any]:
    """(plans,) how far each of `plans` (steps, plans, width) trails the best, by successive halving.

    Exactly one gets 0. Of equals, and of those that `budget` is too small to try, the earlier one wins.
    Also returns their mean returns, NaN for one never tried, and a function for their standard errors.
    """
    length, n_plans, _ = plans.shape
    stop_at = context.spent + min(budget, context.remaining)
    running = np.arange(min(n_plans, (stop_at - context.spent) // (2 * length)))
    gaps, totals, n_tried = np.full(n_plans, np.inf), np.zeros(n_plans), 0
    gaps[0] = 0
    (sums, counts), batches = np.zeros((2, length, n_plans)), []

    # One round more than halving needs, so that the last two plans get the most tries.
    for rounds_left in range(math.ceil(math.log2(len(running))) + 1 if len(running) > 1 else 0, 0, -1):
        round_stop = context.spent + (stop_at - context.spent) // rounds_left
        most_tried = n_tried + tuning.MOST_TRIES
        # A batch is sized for the worst case. Plans that end early leave room for another.
        while n_tries := max((round_stop - context.spent) // (len(running) * length), int(n_tried == 0)):
            if not (n_tries := min(n_tries, most_tried - n_tried)):
                break
            rewards, steps = replay(context, root, plans[:length, running], n_tries)
            batches.append((running, rewards))
            sums[:length, running] += np.einsum("stp->sp", rewards)
            counts[:length, running] += n_tries
            if n_tries >= 3 and context.settings.accumulate_rewards:
                length = _steps_that_count(rewards)
            totals[running] += score(context, rewards, np.minimum(steps, length)).sum(axis=0)
            n_tried += n_tries
            stop_at, round_stop = (0, 0) if context.overdue else (stop_at, round_stop)
        gaps[running] = (totals[running].max() - totals[running]) / n_tried
        running = running[np.lexsort((running, gaps[running]))[: max(2, math.ceil(len(running) / 2))]]

    np.maximum(gaps, np.finfo(np.float64).tiny, out=gaps)
    gaps[running[0] if n_tried else 0] = 0
    counts[counts == 0] = np.nan
    means = sums / counts
    errors = functools.partial(_standard_errors, context.settings, batches, means, counts)
    return np.asarray(gaps), context.settings.worth(means), errors


def _standard_errors(settings: Settings, batches: Any, means: Floats, counts: Floats, picks: Any) -> Floats:
    """Of the returns of those plans. Later steps have fewer rollouts, so each of them moves a mean more."""
    variances = np.zeros(means.shape[1])
    for tried, rewards in batches:
        rows = np.s_[: len(rewards), None, tried]
        variances[tried] += (settings.worth((rewards - means[rows]) / counts[rows]) ** 2).sum(axis=0)
    return np.asarray(np.sqrt(variances * counts[0] / np.where(counts[0] > 1, counts[0] - 1, np.nan))[picks])


@kernel
def _steps_that_count(rewards: Floats) -> int:
    """How much of `rewards` (steps, tries, plans) is a fair comparison of the plans.

    A rollout cannot react, but the agent will. So rewards that come long after chance has first separated
    the plans mostly measure a drift that would be corrected. They count only if they are clear-cut.
    """
    length, late = len(rewards), np.zeros(rewards.shape[1:])
    rounding = 1e-9 * np.abs(rewards).max()
    for step in range(len(rewards)):
        for trial, plan in np.ndindex(late.shape):
            gap = rewards[step, trial, plan] - rewards[step, trial, 0]
            late[trial, plan] += gap * (step >= length)
            if abs(gap - (rewards[step, 0, plan] - rewards[step, 0, 0])) > rounding:
                length = min(length, step + tuning.STEPS_AFTER_CHANCE)
    for gaps in late.T:
        length = len(rewards) if abs(gaps.mean()) > tuning.CLEAR_CUT * gaps.std() + rounding else length
    return length
