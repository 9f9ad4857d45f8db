"""Open-loop rollouts of whole plans from the root."""

import numpy as np

from stepswarm.planner.rollouts.policies import user_value
from stepswarm.planner.rollouts.rollout import StateBatch, rollout, valued_rewards
from stepswarm.planner.sampling.samplers import draw_sequences
from stepswarm.planner.settings.context import Context
from stepswarm.planner.settings.sizing import longest_hold
from stepswarm.planner.simulation.simulator import Root
from stepswarm.planner.support.arrays import Floats, Integers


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
    found = rollout(context, StateBatch.at(root, noise.shape[1]), actions, noise)
    return valued_rewards(context, root, found, user_value(context), context.settings.discount), found.steps


def draw_plans(context: Context, length: int, count: int) -> Floats:
    """(length, count, width) random action sequences."""
    return draw_sequences(context.sampler, length, count, longest_hold(context, length), context.rng)


def stack_plans(context: Context, plans: list[Floats], length: int) -> Floats:
    """(length, plans, width) `plans`, cut short or filled up with one shared random sequence."""
    stacked = draw_plans(context, length, 1).repeat(len(plans), axis=1)
    for column, plan in enumerate(plans):
        stacked[: len(plan), column] = plan[:length]
    return stacked
