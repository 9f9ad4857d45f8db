"""The policies and the value that need no learning."""

from typing import NamedTuple

import numpy as np

from stepswarm.planner.rollouts.rollout import Policy, StateBatch, Value
from stepswarm.planner.settings.context import Context
from stepswarm.planner.support.arrays import Floats
from stepswarm.planner.swarm.search import OpenLoop, PartialPolicy


def user_policy(context: Context, batch: StateBatch, draws: Floats) -> Floats:
    return context.simulator.suggest_allowed(batch.states, batch.masks, float(draws[0]))


def random_policy(context: Context, batch: StateBatch, draws: Floats) -> Floats:
    """The sampler's draws, which never get stuck as a poor policy may. Siblings take the same."""
    distinct, groups = np.unique(draws, return_inverse=True)
    return context.sampler(len(distinct), 1, context.rng)[0][groups]


class Held(NamedTuple):
    """Always takes `row` (width,)."""

    row: Floats

    def __call__(self, context: Context, batch: StateBatch, draws: Floats) -> Floats:
        return np.tile(self.row, (len(draws), 1))


class WithFallback(NamedTuple):
    """Follows `partial` where that knows an action, and `fallback` elsewhere."""

    partial: PartialPolicy
    fallback: Policy

    def __call__(self, context: Context, batch: StateBatch, draws: Floats) -> Floats:
        rows, is_known = self.partial(batch.times, batch.keys)
        if is_known.all():
            return rows
        return np.where(is_known[:, None], rows, self.fallback(context, batch, draws))


def scripted(context: Context, policy: Policy, depth: int, count: int) -> tuple[Floats, Policy]:
    """(up to `depth`, count, width) what `policy` does from the root in any state; and what then acts."""
    if policy is random_policy:
        return context.sampler(depth * count, 1, context.rng)[0].reshape(depth, count, -1), policy
    if isinstance(policy, WithFallback) and isinstance(policy.partial, OpenLoop):
        plan = policy.partial.actions[:depth, None].repeat(count, axis=1)
        later, fallback = scripted(context, policy.fallback, depth, count)
        return np.concatenate([plan, later[len(plan) :]]), fallback
    return np.zeros((0, count, context.codec.width)), policy


def user_value(context: Context) -> Value | None:
    """The terminal value that the simulator brings, if any."""
    return _estimate if context.simulator.estimates else None


def _estimate(context: Context, batch: StateBatch) -> Floats:
    return context.settings.sign * context.simulator.estimate(batch.states)
