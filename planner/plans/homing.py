"""Choosing among survivors, where staying alive is all that pays.

They all score alike, so the choice would be a random walk. It drifts, until it reaches a state whose doom
lies just beyond the horizon. The episode's start is the one state known to have been safe for longer.
"""

import math

import numpy as np

from stepswarm.planner.support.arrays import Floats, Integers
from stepswarm.planner.support.compiler import in_place
from stepswarm.planner.swarm.search import Finalists
from stepswarm.planner.vote.voting import Ballot


def favour_home(finalists: Finalists, home: Floats) -> Finalists:
    """Break a tie for the best value, in favour of the path that ends nearest to `home` (features,)."""
    values, ends = finalists.ballot.values, finalists.ends
    # An observation can change its length, and then says nothing about home.
    if ends is None or len(ends) != len(home) or not finalists.saw_ending:
        return finalists
    top = values[values.argmax()]
    tied = (values == top).nonzero()[0]
    if top <= 0 or len(tied) < 2:
        return finalists
    nearest = _find_nearest(np.ascontiguousarray(ends), home, tied, np.zeros(len(tied)))
    if finalists.path(nearest).ended:
        return finalists
    values = values.copy()
    values[nearest] = math.nextafter(top, math.inf)
    return Finalists(Ballot(finalists.ballot.first_actions, values), *finalists[1:])


@in_place
def _find_nearest(ends: Floats, home: Floats, tied: Integers, distances: Floats) -> int:
    for column in range(len(home)):
        total, row, origin = 0.0, ends[column], home[column]
        for index in range(len(tied)):
            gap = row[np.uint32(tied[index])] - origin
            total += gap * gap
        # Each coordinate counts by its own scale. One that is constant, or not finite, drops out.
        for index in range(len(tied) if 0 < total < math.inf else 0):
            gap = row[np.uint32(tied[index])] - origin
            distances[index] += gap * gap * (1 / total)
    nearest = 0
    for index in range(len(tied)):
        nearest = index if distances[index] < distances[nearest] else nearest
    return int(tied[nearest])
