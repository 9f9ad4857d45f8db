"""Rewards that dwarf the rest: a huge penalty, or the minus infinity of a forbidden state."""

import math

import numpy as np

from stepswarm.planner.support.arrays import Floats
from stepswarm.planner.support.compiler import in_place

FORBIDDEN = 1e30  # Stands for infinity, so that a rarer or later visit to a forbidden state is still better.
CLIFF = 1000  # The ratio of a size to the next smaller one that marks a huge penalty.


@in_place
def mark_forbidden(rewards: Floats, sign: float) -> None:
    """Put a finite number in place of each of `rewards` whose score, `sign` times it, is minus infinity."""
    flat = rewards.flat
    count = 0
    for index in range(rewards.size):
        count += flat[index] == -sign * math.inf
    for index in range(rewards.size if count else 0):
        flat[index] = -sign * FORBIDDEN if flat[index] == -sign * math.inf else flat[index]


def shown(value: float) -> float:
    """A return for the user, in which any probability of a forbidden state is infinite again."""
    return math.copysign(math.inf, value) if abs(value) > 1e-9 * FORBIDDEN else value


def ordinary_size(rewards: Floats) -> float:
    """The largest size of any of `rewards`, leaving out those past a cliff; or 0."""
    sizes = np.sort(abs(rewards), axis=None)
    sizes = sizes[(sizes > 0) & (sizes < 1e-9 * FORBIDDEN)]
    # The smallest of many real numbers can lie far apart by chance.
    sizes = sizes[len(sizes) // 16 :]
    cliffs = np.flatnonzero(sizes[1:] > CLIFF * sizes[:-1])
    return float(sizes[cliffs[0]] if len(cliffs) else sizes.max(initial=0))
