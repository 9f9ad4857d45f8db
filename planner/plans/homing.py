"""Where only survival pays, survivors tie and the choice would drift. The one nearest to the start wins.

That is the one state known to have been safe for long.
"""

import math

import numpy as np

from stepswarm.planner.support.arrays import Floats
from stepswarm.planner.support.compiler import in_place, summing
from stepswarm.planner.swarm.search import Finalists


def break_tie(finalists: Finalists, home: Floats) -> None:
    """Raise the value of the best finalist that stands nearest to `home` (features,), by the least amount."""
    ends, values = finalists.ends, finalists.ballot.values
    # An observation can change its length, and then says nothing about the start.
    if ends is None or len(ends) != len(home) or not finalists.coverage.n_endings:
        return
    best = _nearest_of_best(values, np.ascontiguousarray(ends), home, np.empty(len(values)))
    if best >= 0 and not finalists.path(best).ended:
        values[best] = math.nextafter(values[best], math.inf)


@in_place
def _nearest_of_best(values: Floats, ends: Floats, home: Floats, distances: Floats) -> int:
    """Or -1, unless several share a positive top value. `distances` (finalists,) is scratch."""
    top, n_tied, best, least = 0.0, 0, -1, math.inf
    for finalist in range(len(values)):
        top = max(top, values[finalist])
    for finalist in range(len(values)):
        distances[finalist] = 0.0 if values[finalist] == top else math.inf
        n_tied += values[finalist] == top
    if top == 0 or n_tied < 2:
        return -1
    for column in range(len(home)):
        row, origin = ends[column], home[column]
        total = _tied_squares(row, origin, distances)
        # Each coordinate counts by its own scale. One that is constant, or not finite, drops out.
        for finalist in range(len(row) if 0 < total < math.inf else 0):
            distances[finalist] += (row[finalist] - origin) ** 2 * (1 / total)
    for finalist in range(len(values)):
        if distances[finalist] < least:
            best, least = finalist, distances[finalist]
    return best


@summing
def _tied_squares(row: Floats, origin: float, distances: Floats) -> float:
    total = 0.0
    for finalist in range(len(row)):
        square = (row[finalist] - origin) ** 2
        total += square if distances[finalist] < math.inf else 0.0
    return total
