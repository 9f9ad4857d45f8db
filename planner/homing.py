"""Choosing among survivors, where staying alive is all that pays.

They all score alike, so the choice would be a random walk. It drifts, until it reaches a state whose doom
lies just beyond the horizon. The episode's start is the one state known to have been safe for longer.
"""

import numpy as np

from stepswarm.planner.arrays import Floats
from stepswarm.planner.search import Finalists
from stepswarm.planner.voting import Ballot


def favour_home(finalists: Finalists, home: Floats) -> Finalists:
    """Break a tie for the best value, in favour of the path that ends nearest to `home` (features,)."""
    values, ends = finalists.ballot.values, finalists.ends
    # An observation can change its length, and then says nothing about home.
    if ends is None or len(ends) != len(home) or not finalists.saw_ending or values.max() <= 0:
        return finalists
    tied = np.flatnonzero(values == values.max())
    if len(tied) < 2 or finalists.best_path().ended:
        return finalists
    # Each coordinate counts by its own scale. One that is constant, or not finite, drops out as NaN.
    with np.errstate(all="ignore"):
        squares = (ends.T[tied] - home) ** 2
        distances = np.nansum(squares / squares.mean(axis=0), axis=1)
    values = values.copy()
    values[tied[distances.argmin()]] = np.nextafter(values.max(), np.inf)
    return finalists._replace(ballot=Ballot(finalists.ballot.first_actions, values))
