"""Terminal values: the score expected beyond the point where a search stops, while the episode goes on."""

import math
from typing import Any

import numpy as np

from stepswarm.planner.settings.context import Context
from stepswarm.planner.settings.settings import Settings
from stepswarm.planner.settings.sizing import timescale
from stepswarm.planner.support.arrays import Floats


def steady_return(rates: Any, steps: Any, discount: float) -> Floats:
    """The return of rewards that go on at `rates` for so many `steps`. Either may be an array."""
    if discount < 1:
        steps = -np.expm1(steps * math.log(max(discount, 1e-300))) / (1 - discount)
    return np.asarray(rates * steps)


def return_beyond(settings: Settings, rewards: Floats, steps_left: int | None) -> float:
    """What a path of `rewards` (steps,) adds to its return, if its last quarter goes on to the time limit."""
    if steps_left is None or len(rewards) == 0 or not settings.accumulate_rewards:
        return 0.0
    last = rewards[3 * len(rewards) // 4 :].tolist()
    discount = settings.own_discount
    beyond = steady_return(sum(last) / len(last), steps_left - len(rewards), discount)
    return float(discount ** len(rewards) * beyond)


def has_terminal_value(context: Context) -> bool:
    """Whether a swarm adds anything to the score of each walker that it stops."""
    return context.simulator.estimates or timescale(context).is_continuing
