"""A large swarm in a compiled simulator is split into islands, whose walkers clone only among themselves.

An island fits in a core's cache, and has random streams of its own. So threads can share the islands out,
and their number changes no result.
"""

import functools
import itertools
import math
import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from stepswarm.planner.compiled import CompiledSimulator
from stepswarm.planner.context import Context
from stepswarm.planner.search import Finalists, Search, Survey
from stepswarm.planner.tree import ROOT
from stepswarm.planner.voting import Ballot

MOST_WALKERS = 2048  # In an undivided swarm.
ISLAND_WALKERS = 1400


def search_on_islands(
    context: Context,
    n_walkers: int,
    prepare: Callable[[Context, int], Search],
    run: Callable[[Search], Finalists],
) -> Finalists:
    """`run(prepare(context, n_walkers))`; or for a large swarm, the finalists of all its islands."""
    simulator = context.simulator
    if n_walkers <= MOST_WALKERS or not isinstance(simulator, CompiledSimulator):
        return run(prepare(context, n_walkers))
    n_islands = 2 * math.ceil(n_walkers / (2 * ISLAND_WALKERS))
    sizes = [(n_walkers + island) // n_islands for island in range(n_islands)]
    branches = context.branches([size * (context.remaining // n_walkers) for size in sizes])
    searches = map(prepare, branches, sizes)
    try:
        return _unite(
            list(map(run, searches)) if simulator.threads == 1 else _share(run, searches, simulator.threads)
        )
    finally:
        context.spent += sum(branch.spent for branch in branches)


def _share(run: Callable[[Search], Finalists], searches: Iterable[Search], n_threads: int) -> list[Finalists]:
    """This thread prepares each search while helpers start on them, and then joins in from the other end."""
    helpers = _helpers(n_threads - 1, os.getpid())
    jobs = [(helpers.submit(run, search), search) for search in searches]
    return [run(search) if job.cancel() else job.result() for job, search in jobs[::-1]][::-1]


@functools.lru_cache(maxsize=1)
def _helpers(count: int, process: int) -> ThreadPoolExecutor:
    """Kept, because a new thread often starts on a busy core. A forked process needs its own."""
    return ThreadPoolExecutor(count, thread_name_prefix="stepswarm")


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
