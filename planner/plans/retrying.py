"""Under chance, what a search found must win again, in rollouts on fresh common random numbers."""

import functools
import math

import numpy as np

from stepswarm.planner import tuning
from stepswarm.planner.settings.context import NO_LIMIT, Context
from stepswarm.planner.settings.sizing import shape_search, usual_horizon
from stepswarm.planner.simulation.simulator import Root
from stepswarm.planner.support.arrays import Floats
from stepswarm.planner.swarm.history import Path
from stepswarm.planner.swarm.rollouts import replay, score, stack_plans
from stepswarm.planner.swarm.search import Finalists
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
    expected = np.where(np.isnan(returns), context.worth(kept.rewards), returns)[seats].item

    def path(walker: int) -> Path:
        return kept._replace(actions=variants[: len(kept.actions), seats[walker]])

    ballot, measure = Ballot(first_actions[seats], -gaps[seats]), functools.partial(np.take, errors, seats)
    return Finalists(ballot, path, expected, found.coverage, errors=measure)


def _rival_actions(context: Context, root: Root, favourite: Floats, ballot: Ballot) -> Floats:
    """(actions, width) `favourite`, then other allowed first actions: the search's best, then any."""
    drawn = context.sampler(8 * tuning.RIVAL_ACTIONS, 1, context.rng)[0]
    # Luck may have filled the search's top places with one kind of action.
    ranked = ballot.first_actions[np.argsort(-ballot.values)]
    found = ranked[np.sort(np.unique(ranked, axis=0, return_index=True)[1])[: tuning.RIVAL_ACTIONS // 2]]
    rows = np.concatenate([favourite[None], found])
    rows = np.concatenate([_spread_out(rows, drawn) if context.codec.any_ordered else rows, drawn])
    if root.mask is not None:
        rows = context.codec.obey(np.tile(root.mask, (len(rows), 1)), rows, context.rng)
    firsts = np.unique(Ballot(rows, rows[:, 0]).parties, return_index=True)[1]
    return rows[np.sort(firsts)[: tuning.RIVAL_ACTIONS]]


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


def race(context: Context, root: Root, plans: Floats, budget: int) -> tuple[Floats, Floats, Floats]:
    """(plans,) how far each of `plans` (steps, plans, width) trails the best, by successive halving.

    Exactly one gets 0. Of equals, and of those that `budget` is too small to try, the earlier one wins.
    Also returns each one's mean return and its standard error, or NaN where it has too few rollouts.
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
            sums[:length, running] += rewards.sum(axis=1)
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
    counts[counts == 0], variances = np.nan, np.zeros(n_plans)
    for tried, rewards in batches:
        # Later steps have fewer rollouts, so each of those moves the mean more.
        rows = np.s_[: len(rewards), None, tried]
        shifts = (rewards - (sums / counts)[rows]) / counts[rows]
        variances[tried] += (context.worth(shifts) ** 2).sum(axis=0)
    unbiased = counts[0] / np.where(counts[0] > 1, counts[0] - 1, np.nan)
    return np.asarray(gaps), context.worth(sums / counts), np.sqrt(variances * unbiased)


def _steps_that_count(rewards: Floats) -> int:
    """How much of `rewards` (steps, tries, plans) is a fair comparison of the plans.

    A rollout cannot react, but the agent will. So rewards that come long after chance has first separated
    the plans mostly measure a drift that would be corrected. They count only if they are clear-cut.
    """
    differences = rewards - rewards[:, :, :1]
    by_chance = np.ptp(differences, axis=1).max(axis=1) > 1e-9 * abs(rewards).max()
    if not by_chance.any():
        return len(rewards)
    length = min(len(rewards), int(by_chance.argmax()) + tuning.STEPS_AFTER_CHANCE)
    late = differences[length:].sum(axis=0)
    clear_cut = abs(late.mean(axis=0)) > tuning.CLEAR_CUT * late.std(axis=0) + 1e-9 * abs(rewards).max()
    return len(rewards) if clear_cut.any() else length
