"""Open-loop rollouts of whole plans, with no cloning."""

import numpy as np

from stepswarm.planner.sampling.samplers import draw_sequences
from stepswarm.planner.settings.context import Context
from stepswarm.planner.settings.sizing import longest_hold
from stepswarm.planner.simulation.simulator import Root
from stepswarm.planner.support.arrays import Flags, Floats, Integers, States
from stepswarm.planner.swarm.records import scores_after
from stepswarm.planner.swarm.values import Leaves, ModelValue


def roll_out(
    context: Context, states: States, masks: Flags | None, actions: Floats, lengths: Integers, noise: Floats
) -> tuple[Floats, Integers, States, Flags]:
    """As `Simulator.advance`, but redrawing forbidden actions. Returns rewards, steps, states, endings."""
    if masks is None:
        outcome = context.advance(states, actions, lengths, noise)
        return outcome.rewards, outcome.steps, outcome.states, outcome.ended
    rewards = np.zeros(noise.shape)
    steps = np.zeros_like(lengths)
    ended = np.zeros(len(states), np.bool_)
    for time in range(len(actions)):
        moving = (time < lengths) & ~ended
        if not moving.any():
            break
        rows = actions[time] if masks is None else context.codec.obey(masks, actions[time], context.rng)
        outcome = context.advance(states, rows[None], moving.astype(np.int64), noise[time : time + 1])
        states = outcome.states
        masks = outcome.masks
        rewards[time] = outcome.rewards[0]
        steps += outcome.steps
        ended |= outcome.ended
    return rewards, steps, states, ended


def replay(
    context: Context, root: Root, plans: Floats, n_tries: int, *, shared: bool = True
) -> tuple[Floats, Integers]:
    """Play each of `plans` (steps, plans, width) `n_tries` times; if `shared`, on common random numbers.

    Returns rewards (steps, tries, plans), and steps taken (tries, plans).
    """
    n_steps, n_plans, _ = plans.shape
    count = n_tries * n_plans
    group = n_plans if shared else 1
    noise = context.noise.random((n_steps, count // group)).repeat(group, axis=1)
    actions = plans[:, None].repeat(n_tries, axis=1)
    most = context.simulator.most_states
    actions = actions.reshape(n_steps, count, -1)
    if count <= most:
        rewards, steps = play_from(context, root, actions, noise)
    else:
        spans = (slice(first, first + most) for first in range(0, count, most))
        parts = [play_from(context, root, actions[:, span], noise[:, span]) for span in spans]
        rewards, steps = (np.concatenate(arrays, axis=-1) for arrays in zip(*parts, strict=True))
    return rewards.reshape(n_steps, n_tries, n_plans), steps.reshape(n_tries, n_plans)


def play_from(context: Context, root: Root, actions: Floats, noise: Floats) -> tuple[Floats, Integers]:
    """The rewards (steps, walkers) and the steps taken (walkers,), for `actions` (steps, walkers, width)."""
    n_steps, count = noise.shape
    masks = None if root.mask is None else np.tile(root.mask, (count, 1))
    states = root.state.repeat(count, axis=0)
    lengths = np.full(count, n_steps)
    rewards, steps, states, ended = roll_out(context, states, masks, actions, lengths, noise)
    if context.simulator.estimates and n_steps != root.end and not ended.all():
        weight = context.settings.sign * context.settings.discount
        rewards[-1, ~ended] += weight * ModelValue(context)(Leaves(states[~ended]))
    return rewards, steps


def score(context: Context, rewards: Floats, steps: Integers) -> Floats:
    """(tries, plans) the scores of what `replay` returned."""
    scores = np.zeros(steps.size)
    rewards = rewards.reshape(len(rewards), -1)
    return scores_after(context.settings, scores, 0, rewards, steps.ravel()).reshape(steps.shape)


def draw_plans(context: Context, length: int, count: int) -> Floats:
    """(length, count, width) random action sequences."""
    return draw_sequences(context.sampler, length, count, longest_hold(context, length), context.rng)


def stack_plans(context: Context, plans: list[Floats], length: int) -> Floats:
    """(length, plans, width) `plans`, cut short or filled up with one shared random sequence."""
    stacked = draw_plans(context, length, 1).repeat(len(plans), axis=1)
    for column, plan in enumerate(plans):
        stacked[: len(plan), column] = plan[:length]
    return stacked
