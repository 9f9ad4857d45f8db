"""A large swarm in a compiled simulator is split into islands, whose walkers clone only among themselves.

An island has its own random streams, so threads can share them out and change no result.
"""

import functools
import itertools
import math
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import TypeVar

import numpy as np

from stepswarm.planner.settings.context import Context
from stepswarm.planner.settings.sizing import TUNING as SIZING
from stepswarm.planner.simulation.compiled import CompiledSimulator
from stepswarm.planner.swarm.search import Coverage, Finalists
from stepswarm.planner.swarm.tree import ROOT
from stepswarm.planner.vote.voting import Ballot

Result = TypeVar("Result")


def count_islands(context: Context, n_walkers: int) -> int:
    simulator = context.simulator.compiled or context.simulator
    if n_walkers <= SIZING.island_walkers or not isinstance(simulator, CompiledSimulator):
        return 1
    return 2 * math.ceil(n_walkers / (2 * SIZING.island_walkers))


def search_on_islands(
    context: Context, n_walkers: int, search: Callable[[Context, int], Finalists]
) -> Finalists:
    """`search(context, n_walkers)`; or for a large swarm, the finalists of all its islands."""
    if count_islands(context, n_walkers) == 1:
        return search(context, n_walkers)
    return _unite(run_islands(context, n_walkers, search))


def run_islands(context: Context, n_walkers: int, search: Callable[[Context, int], Result]) -> list[Result]:
    """`search` for each island, with its own context and its share of the walkers and the budget."""
    simulator = context.simulator.compiled or context.simulator
    n_islands = count_islands(context, n_walkers)
    assert isinstance(simulator, CompiledSimulator)
    # Once glibc has seen so large a block freed, it keeps what a search frees (see mallopt(3)). A large
    # swarm then does not fault its pages in again at each decision. The block is never touched.
    np.empty(31 * 2**20, dtype=np.uint8)
    sizes = [(n_walkers + island) // n_islands for island in range(n_islands)]
    branches = context.branches([size * (context.remaining // n_walkers) for size in sizes])
    tasks = [functools.partial(search, branch, size) for branch, size in zip(branches, sizes, strict=True)]
    # A user's sampler may have a state of its own, and must then be called in order.
    n_threads = simulator.threads if context.settings.sampler is None else 1
    try:
        return [task() for task in tasks] if n_threads == 1 else _share(tasks, n_threads)
    finally:
        context.spent += sum(branch.spent for branch in branches)


def _share(tasks: Sequence[Callable[[], Result]], n_threads: int) -> list[Result]:
    """Helpers start at one end of `tasks`, and this thread at the other."""
    jobs = [(_helpers(n_threads - 1, os.getpid()).submit(task), task) for task in tasks]
    try:
        return [task() if job.cancel() else job.result() for job, task in jobs[::-1]][::-1]
    finally:
        # After an error, no helper may go on with the streams that the next decision will use.
        wait([job for job, _ in jobs if not job.cancel()])


@functools.lru_cache(maxsize=1)
def _helpers(count: int, process: int) -> ThreadPoolExecutor:
    """Threads that last from one search to the next. A forked `process` needs its own."""
    return ThreadPoolExecutor(count, thread_name_prefix="stepswarm")


def unite_coverages(coverages: Sequence[Coverage]) -> Coverage:
    depths, endings, survivors, (tree, *others) = zip(*coverages, strict=True)
    for other in others if tree is not None else ():
        tree._graft(ROOT, other)
    return Coverage(max(depths), sum(endings), sum(survivors), tree)


def _unite(islands: list[Finalists]) -> Finalists:
    ballots = [island.ballot for island in islands]
    edges = [0, *itertools.accumulate(len(ballot.values) for ballot in ballots)]

    def find(finalist: int) -> tuple[Finalists, int]:
        number = int(np.searchsorted(edges, finalist, side="right")) - 1
        return islands[number], finalist - edges[number]

    actions, values = zip(*((ballot.first_actions, ballot.values) for ballot in ballots), strict=True)
    return Finalists(
        Ballot(np.concatenate(actions), np.concatenate(values)),
        lambda finalist: (found := find(finalist))[0].path(found[1]),
        lambda finalist: (found := find(finalist))[0].expected(found[1]),
        unite_coverages([island.coverage for island in islands]),
        islands[0].starts,
        np.concatenate([island.ends for island in islands], axis=1),
    )
