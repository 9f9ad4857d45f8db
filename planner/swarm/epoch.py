"""One epoch of the swarm: walkers move, finished paths are stored, and the unfit become copies of the fit.

This is the only copy of the algorithm. Python runs it for any simulator. Where the simulator and the guide
are compiled too, Numba compiles the same function, and the results are the same.
"""

from typing import Any

from stepswarm.planner.support.compiler import in_place
from stepswarm.planner.swarm.cloning import Cloning, choose_sources
from stepswarm.planner.swarm.history import log_moves
from stepswarm.planner.swarm.records import (
    EPOCH,
    SPENT,
    Archive,
    absorb,
    allot,
    archive_finished,
    clone_records,
)

MOVING, STUCK, NOT_FINITE = range(3)


def run_epochs(walkers: Any, guide: Any, archive: Archive, cloning: Cloning, stop: int, budget: int) -> int:
    """Run up to epoch `stop`, or until the swarm has taken `budget` steps in all. Returns a status.

    `walkers` and `guide` are `Walkers` and a `Guide`; or `CompiledWalkers` and that guide's `core`.
    """
    records = walkers.records
    counts = records.counts
    sources = records.parents
    for epoch in range(counts[EPOCH], stop):
        actions, wanted = guide.propose(walkers, epoch)
        if allot(records, wanted, len(actions), budget - counts[SPENT]) == 0:
            return STUCK
        outcome = walkers.move(actions, epoch)
        rewards = outcome.rewards
        steps = outcome.steps
        ended = outcome.ended
        log_moves(walkers.history, epoch, records.parents, actions, rewards, steps, ended)
        if not absorb(records, actions, rewards, steps, ended):
            return NOT_FINITE
        counts[EPOCH] = epoch + 1
        merits, features = guide.rate(walkers, outcome)
        archive_finished(archive, records, epoch)

        choose_sources(cloning, merits, features, records.ended, sources)
        guide.restart(walkers, sources)
        walkers.clone(sources)
        clone_records(records)
    return MOVING


compiled_epochs: Any = in_place(run_epochs)
