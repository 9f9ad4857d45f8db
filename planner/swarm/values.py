"""Terminal values: the score expected beyond the point where a search stops, while the episode goes on."""

import math
from typing import Any

import numpy as np

from stepswarm.planner.settings.context import Context
from stepswarm.planner.settings.sizing import timescale
from stepswarm.planner.simulation.simulator import Root
from stepswarm.planner.support.arrays import Floats

NEGLIGIBLE_SHARE = 0.02  # The discounted probability of play that was not simulated.


def steady_return(rates: Any, steps: Any, discount: float) -> Floats:
    """The return of rewards that go on at `rates` for so many `steps`. Either may be an array."""
    if discount < 1:
        steps = -np.expm1(steps * math.log(max(discount, 1e-300))) / (1 - discount)
    return np.asarray(rates * steps)


def is_whole(context: Context, root: Root, depth: int, open_share: float) -> bool:
    """Whether a return over `depth` steps is that of the whole episode.

    Args:
        open_share: The probability that the episode has not ended by then.
    """
    settings = context.settings
    if depth == root.end or context.simulator.estimates or not settings.accumulate_rewards:
        return True
    return open_share * settings.own_discount**depth <= NEGLIGIBLE_SHARE


def has_terminal_value(context: Context) -> bool:
    """Whether a swarm adds anything to the score of each walker that it stops."""
    return context.simulator.estimates or timescale(context).is_continuing
