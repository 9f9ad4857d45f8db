"""Against luck where states never repeat: re-try plans on fresh noise, the same for each of them."""

import math

import numpy as np

from stepswarm.planner.arrays import Floats, Integers
from stepswarm.planner.context import Context
from stepswarm.planner.simulator import Root
from stepswarm.planner.walkers import add_rewards

SHORTEST_TRY = 16
MOST_TRIES = 1024  # For each plan in each round.


def replay(context: Context, root: Root, plans: Floats, n_tries: int) -> tuple[Floats, Integers]:
    """Play each of `plans` (steps, plans, width) `n_tries` times.

    Returns rewards (steps, tries, plans), and steps taken (tries, plans).
    """
    n_steps, n_plans, _ = plans.shape
    count = n_tries * n_plans
    actions = np.tile(plans, (1, n_tries, 1))
    noise = context.noise.random((n_steps, n_tries)).repeat(n_plans, axis=1)
    states = np.repeat(root.state, count, axis=0)
    masks = None if root.mask is None else np.tile(root.mask, (count, 1))
    rewards, steps = np.zeros((n_steps, count)), np.zeros(count, dtype=np.int64)
    living, time = np.ones(count, dtype=np.bool_), 0
    while time < n_steps and living.any():
        stop = n_steps if masks is None else time + 1
        if masks is not None:
            # Other noise leads to other states, where the plan's action may be forbidden.
            actions[time] = context.codec.obey(masks, actions[time], context.rng)
        outcome = context.advance(states, actions[time:stop], living * (stop - time), noise[time:stop])
        states, masks, rewards[time:stop] = outcome.states, outcome.masks, outcome.rewards
        steps += outcome.steps
        living &= ~outcome.ended
        time = stop
    return rewards.reshape(n_steps, n_tries, n_plans), steps.reshape(n_tries, n_plans)


def score(context: Context, rewards: Floats, steps: Integers) -> Floats:
    """(tries, plans) the scores of what `replay` returned."""
    scores, times = np.zeros(steps.size), np.zeros(steps.size, dtype=np.int64)
    add_rewards(scores, times, rewards.reshape(len(rewards), -1), steps.ravel(), context.settings)
    return scores.reshape(steps.shape)


def race(context: Context, root: Root, plans: Floats, budget: int) -> Floats:
    """(plans,) the worth of each of `plans` (steps, plans, width), by successive halving.

    The winner gets its mean score. Each other plan gets that, less the gap by which it trailed the
    leader when it was dropped. If `budget` is too small to try them all, the earlier ones win.
    """
    length, n_plans, _ = plans.shape
    stop_at = context.spent + min(budget, context.remaining)
    running = np.arange(min(n_plans, (stop_at - context.spent) // (2 * length)))
    if len(running) < 2:
        return -np.arange(n_plans, dtype=np.float64)
    gaps, totals, n_tried, level = np.full(n_plans, np.nan), np.zeros(n_plans), 0, 0.0

    # One round more than halving needs, so that the last two plans get the most tries.
    for rounds_left in range(math.ceil(math.log2(len(running))) + 1, 0, -1):
        round_stop = context.spent + (stop_at - context.spent) // rounds_left
        tried_before, needed = n_tried, 0
        while n_tried - tried_before < MOST_TRIES and (n_tried == 0 or context.spent < round_stop):
            # Sized for the worst case. Plans that end early leave room for another batch.
            cost = len(running) * length
            n_tries = min(MOST_TRIES, max((round_stop - context.spent) // cost, int(n_tried == 0)))
            if n_tries == 0:
                break
            rewards, steps = replay(context, root, plans[:length, running], n_tries)
            scores = score(context, rewards, steps)
            totals[running] += scores.sum(axis=0)
            level = level if n_tried else float(scores.mean(axis=0).max())
            n_tried += n_tries
            needed = max(needed, _steps_that_differ(rewards))
        if context.settings.accumulate_rewards and n_tried >= 8 and needed:
            length = min(length, max(SHORTEST_TRY, 2 * needed))
        gaps[running] = (totals[running].max() - totals[running]) / n_tried
        running = running[np.argsort(gaps[running], kind="stable")[: max(2, math.ceil(len(running) / 2))]]

    # A plan dropped in an early round never ties with the winner.
    dropped = np.setdiff1d(np.arange(n_plans), running)
    values = level - np.nan_to_num(gaps, nan=np.nanmax(gaps))
    values[dropped] = np.minimum(values[dropped], np.nextafter(values[running].min(), -np.inf))
    return values


def _steps_that_differ(rewards: Floats) -> int:
    """After how many steps the plans' `rewards` (steps, tries, plans) are all but equal; 0 if always."""
    differences = rewards - rewards[:, :, :1]
    remaining = np.abs(differences[::-1].cumsum(axis=0)[::-1]).max(axis=(1, 2))
    return int(np.flatnonzero(remaining > 0.05 * remaining.max()).max(initial=-1)) + 1
