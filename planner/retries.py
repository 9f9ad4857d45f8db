"""Against luck where states never repeat: re-try plans on fresh noise, the same for each of them."""

import math

import numpy as np

from stepswarm.planner.arrays import Flags, Floats, Integers, States
from stepswarm.planner.context import Context
from stepswarm.planner.records import scores_after
from stepswarm.planner.samplers import draw_scripts
from stepswarm.planner.simulator import Root

STEPS_AFTER_CHANCE = 16
CLEAR_CUT = 3  # A difference whose mean is this many of its standard deviations.
MOST_TRIES = 1024  # For each plan in each round.


def roll_out(
    context: Context, states: States, masks: Flags | None, actions: Floats, lengths: Integers, noise: Floats
) -> tuple[Floats, Integers, States, Flags]:
    """As `Simulator.advance`, but redrawing forbidden actions. Returns rewards, steps, states, endings."""
    if masks is None:
        outcome = context.advance(states, actions, lengths, noise)
        return outcome.rewards, outcome.steps, outcome.states, outcome.ended
    rewards, steps, ended = (
        np.zeros(noise.shape),
        np.zeros_like(lengths),
        np.zeros(len(states), dtype=np.bool_),
    )
    for time in range(len(actions)):
        moving = (time < lengths) & ~ended
        if not moving.any():
            break
        rows = actions[time] if masks is None else context.codec.obey(masks, actions[time], context.rng)
        outcome = context.advance(states, rows[None], moving.astype(np.int64), noise[time : time + 1])
        states, masks, rewards[time] = outcome.states, outcome.masks, outcome.rewards[0]
        steps += outcome.steps
        ended |= outcome.ended
    return rewards, steps, states, ended


def replay(
    context: Context, root: Root, plans: Floats, n_tries: int, *, shared: bool = True
) -> tuple[Floats, Integers]:
    """Play each of `plans` (steps, plans, width) `n_tries` times; if `shared`, all on the same noise.

    Returns rewards (steps, tries, plans), and steps taken (tries, plans).
    """
    n_steps, n_plans, _ = plans.shape
    count, group = n_tries * n_plans, n_plans if shared else 1
    noise = context.noise.random((n_steps, count // group)).repeat(group, axis=1)
    actions, most = np.tile(plans, (1, n_tries, 1)), context.simulator.most_states
    if count <= most:
        rewards, steps = _play_from(context, root, actions, noise)
    else:
        spans = (slice(first, first + most) for first in range(0, count, most))
        parts = [_play_from(context, root, actions[:, span], noise[:, span]) for span in spans]
        rewards, steps = (np.concatenate(arrays, axis=-1) for arrays in zip(*parts, strict=True))
    return rewards.reshape(n_steps, n_tries, n_plans), steps.reshape(n_tries, n_plans)


def _play_from(context: Context, root: Root, actions: Floats, noise: Floats) -> tuple[Floats, Integers]:
    """The rewards (steps, walkers) and the steps taken (walkers,), for `actions` (steps, walkers, width)."""
    n_steps, count = noise.shape
    masks = None if root.mask is None else np.tile(root.mask, (count, 1))
    rewards, steps, states, ended = roll_out(
        context, root.state.repeat(count, axis=0), masks, actions, np.full(count, n_steps), noise
    )
    if context.simulator.estimates and n_steps != root.steps_left and not ended.all():
        rewards[-1, ~ended] += context.settings.discount * context.simulator.estimate(states[~ended])
    return rewards, steps


def score(context: Context, rewards: Floats, steps: Integers) -> Floats:
    """(tries, plans) the scores of what `replay` returned."""
    scores, times = np.zeros(steps.size), np.zeros(steps.size, dtype=np.int64)
    rewards = rewards.reshape(len(rewards), -1)
    return scores_after(context.settings, scores, times, rewards, steps.ravel()).reshape(steps.shape)


def race(context: Context, root: Root, plans: Floats, budget: int) -> tuple[Floats, Floats]:
    """(plans,) how far each of `plans` (steps, plans, width) trails the best, by successive halving.

    Exactly one gets 0. Of equals, and of those that `budget` is too small to try, the earlier one wins.
    Also returns (steps, plans) the mean reward of each step, or NaN for a plan that was never tried.
    """
    length, n_plans, _ = plans.shape
    stop_at = context.spent + min(budget, context.remaining)
    running = np.arange(min(n_plans, (stop_at - context.spent) // (2 * length)))
    gaps, totals, n_tried = np.full(n_plans, np.inf), np.zeros(n_plans), 0
    gaps[0] = 0
    reward_sums, counts = np.zeros((2, length, n_plans))

    # One round more than halving needs, so that the last two plans get the most tries.
    for rounds_left in range(math.ceil(math.log2(len(running))) + 1 if len(running) > 1 else 0, 0, -1):
        round_stop, most_tried = (
            context.spent + (stop_at - context.spent) // rounds_left,
            n_tried + MOST_TRIES,
        )
        # A batch is sized for the worst case. Plans that end early leave room for another.
        while n_tries := min(
            most_tried - n_tried,
            max((round_stop - context.spent) // (len(running) * length), int(n_tried == 0)),
        ):
            rewards, steps = replay(context, root, plans[:length, running], n_tries)
            reward_sums[:length, running] += rewards.sum(axis=1)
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
    return np.asarray(gaps), reward_sums / np.where(counts > 0, counts, np.nan)


def _steps_that_count(rewards: Floats) -> int:
    """How much of `rewards` (steps, tries, plans) is a fair comparison of the plans.

    A try cannot react, but the agent will. So rewards that come long after chance has first separated
    the plans mostly measure a drift that would be corrected. They count only if they are clear-cut.
    """
    differences = rewards - rewards[:, :, :1]
    by_chance = np.ptp(differences, axis=1).max(axis=1) > 1e-9 * abs(rewards).max()
    if not by_chance.any():
        return len(rewards)
    length = min(len(rewards), int(by_chance.argmax()) + STEPS_AFTER_CHANCE)
    late = differences[length:].sum(axis=0)
    clear_cut = abs(late.mean(axis=0)) > CLEAR_CUT * late.std(axis=0) + 1e-9 * abs(rewards).max()
    return len(rewards) if clear_cut.any() else length


def stack_plans(context: Context, plans: list[Floats], length: int) -> Floats:
    """(length, plans, width) `plans`, cut short or filled up with one shared random script."""
    filler = draw_scripts(context.sampler, length, 1, context.longest_hold(length), context.rng)
    stacked = filler.repeat(len(plans), axis=1)
    for column, plan in enumerate(plans):
        stacked[: len(plan), column] = plan[:length]
    return stacked
