"""Terminal values: the score expected beyond the point where a search stops, while the episode goes on."""

import math
from typing import Any, NamedTuple, Protocol

import numpy as np

from stepswarm.planner.settings.context import Context
from stepswarm.planner.settings.settings import MAX_DISCOUNT, Settings
from stepswarm.planner.settings.sizing import timescale
from stepswarm.planner.support.arrays import Floats


class Leaves(NamedTuple):
    """Where rollouts stopped. A caller gives the fields that its kind of search has.

    Attributes:
        states: (leaves, ...) as the simulator gave them.
        rates: (leaves,) the score that each has been gaining a step.
        steps: (leaves,) how many further steps to value.
    """

    states: Any = None
    rates: Any = None
    steps: Any = None


class TerminalValue(Protocol):
    def __call__(self, leaves: Leaves) -> Floats:
        """(leaves,) the score to come, discounted from each leaf on. Higher is better."""


class ModelValue(NamedTuple):
    """The simulator's own `estimate`, such as a user's value function."""

    context: Context

    def __call__(self, leaves: Leaves) -> Floats:
        return self.context.settings.sign * self.context.simulator.estimate(leaves.states)


class SteadyReward(NamedTuple):
    """Rewards go on at their present rate; or if `pooled`, at the leaves' mean rate where that is a gain."""

    discount: float
    pooled: bool = False

    def __call__(self, leaves: Leaves) -> Floats:
        rates = max(0.0, leaves.rates.mean()) if self.pooled else leaves.rates
        steps = leaves.steps
        if self.discount < 1:
            steps = -np.expm1(steps * math.log(max(self.discount, 1e-300))) / (1 - self.discount)
        return np.asarray(rates * steps)


def return_beyond(settings: Settings, rewards: Floats, steps_left: int | None) -> float:
    """What a path of `rewards` (steps,) adds to its return, if its last quarter goes on to the time limit."""
    if steps_left is None or len(rewards) == 0 or not settings.accumulate_rewards:
        return 0.0
    last = rewards[3 * len(rewards) // 4 :].tolist()
    discount = settings.discount
    discount = discount if discount < MAX_DISCOUNT else 1.0
    leaves = Leaves(rates=sum(last) / len(last), steps=steps_left - len(rewards))
    return float(discount ** len(rewards) * SteadyReward(discount)(leaves))


def terminal_value(context: Context) -> TerminalValue | None:
    """What a swarm adds to the score of each walker that it stops."""
    if context.simulator.estimates:
        return ModelValue(context)
    return SteadyReward(context.settings.discount, True) if timescale(context).is_sustained else None
