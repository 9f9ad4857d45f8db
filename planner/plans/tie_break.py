"""Choosing among paths that tie, by how far they end from where the episode began.

Where time pays, the nearest wins: the start is the one state known to have been safe for long. Where time
costs and no end is in sight, the furthest wins, so that the search for a goal makes headway.
"""

import math

import numpy as np

from stepswarm.planner.support.arrays import Floats
from stepswarm.planner.support.compiler import in_place, summing
from stepswarm.planner.swarm.search import Finalists


def is_flat_cost(finalists: Finalists) -> bool:
    """Whether all paths cost the same, and none has ended."""
    return not finalists.coverage.n_endings and finalists.ballot.values[0] < 0 and finalists.is_flat


def break_tie(finalists: Finalists, origin_features: Floats) -> None:
    """Raise the value of one of the best finalists by the least amount. `home` is (features,)."""
    ends = finalists.ends
    values = finalists.ballot.values
    lost = is_flat_cost(finalists)
    # An observation can change its length, and then says nothing about the start.
    if ends is None or len(ends) != len(origin_features) or not (lost or finalists.coverage.n_endings):
        return
    best = _pick_by_distance(values, np.ascontiguousarray(ends), origin_features, lost, np.empty(len(values)))
    if best >= 0 and not finalists.path(best).ended:
        values[best] = math.nextafter(values[best], math.inf)


@in_place
def _pick_by_distance(
    values: Floats, ends: Floats, origin_features: Floats, lost: bool, distances: Floats
) -> int:
    """Of several with the top value, the furthest if `lost`, or the nearest if that is positive; else -1."""
    top = values[0]
    n_tied = 0
    best = -1
    least = math.inf
    for finalist in range(len(values)):
        top = max(top, values[finalist])
    for finalist in range(len(values)):
        distances[finalist] = 0.0 if values[finalist] == top else math.inf
        n_tied += values[finalist] == top
    if n_tied < 2 or not (lost or top > 0):
        return -1
    for column in range(len(origin_features)):
        row = ends[column]
        origin = origin_features[column]
        total = _tied_squares(row, origin, distances)
        # Each coordinate counts by its own scale. One that is constant, or not finite, drops out.
        for finalist in range(len(row) if 0 < total < math.inf else 0):
            distances[finalist] += (row[finalist] - origin) ** 2 * ((-1 if lost else 1) / total)
    for finalist in range(len(values)):
        if distances[finalist] < least:
            best = finalist
            least = distances[finalist]
    return best


@summing
def _tied_squares(row: Floats, origin: float, distances: Floats) -> float:
    total = 0.0
    for finalist in range(len(row)):
        square = (row[finalist] - origin) ** 2
        total += square if distances[finalist] < math.inf else 0.0
    return total
