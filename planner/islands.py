"""A large swarm in a compiled simulator is split into islands, whose walkers clone only among themselves.

An island fits in a core's cache, and has random streams of its own. So threads can share the islands out,
and their number changes no result.
"""

import itertools
import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from stepswarm.planner.compiled import CompiledSimulator
from stepswarm.planner.context import Context
from stepswarm.planner.search import Finalists, Survey
from stepswarm.planner.tree import ROOT
from stepswarm.planner.voting import Ballot

MOST_WALKERS = 2048  # In an undivided swarm.
ISLAND_WALKERS = 1400


def search_on_islands(
    context: Context, n_walkers: int, search: Callable[[Context, int], Finalists]
) -> Finalists:
    """`search(context, n_walkers)`; or for a large swarm, the finalists of all its islands."""
    simulator = context.simulator
    if n_walkers <= MOST_WALKERS or not isinstance(simulator, CompiledSimulator):
        return search(context, n_walkers)
    n_islands = 2 * math.ceil(n_walkers / (2 * ISLAND_WALKERS))
    sizes = [(n_walkers + island) // n_islands for island in range(n_islands)]
    branches = context.branches([size * (context.remaining // n_walkers) for size in sizes])
    try:
        # A user's sampler may have a state of its own, and must then be called in order.
        if simulator.threads == 1 or context.settings.sampler is not None:
            return _unite(list(map(search, branches, sizes)))
        with ThreadPoolExecutor(simulator.threads) as pool:
            return _unite(list(pool.map(search, branches, sizes)))
    finally:
        context.spent += sum(branch.spent for branch in branches)


def _unite(islands: list[Finalists]) -> Finalists:
    ballots = [island.ballot for island in islands]
    edges = [0, *itertools.accumulate(len(ballot.values) for ballot in ballots)]
    depths, endings, survivors, (tree, *others) = zip(*(island.survey for island in islands), strict=True)
    for other in others if tree is not None else ():
        tree._graft(ROOT, other)

    def find(finalist: int) -> tuple[Finalists, int]:
        number = int(np.searchsorted(edges, finalist, side="right")) - 1
        return islands[number], finalist - edges[number]

    return Finalists(
        Ballot(
            np.concatenate([ballot.first_actions for ballot in ballots]),
            np.concatenate([ballot.values for ballot in ballots]),
        ),
        lambda finalist: (found := find(finalist))[0].path(found[1]),
        lambda finalist: (found := find(finalist))[0].expected(found[1]),
        Survey(max(depths), sum(endings), sum(survivors), tree),
        islands[0].starts,
        np.concatenate([island.ends for island in islands], axis=1),
    )
