"""From a race to the vote."""

import functools
from typing import NamedTuple

import numpy as np

from stepswarm.planner.learning.rollouts import Course, Rollouts
from stepswarm.planner.race import Standings
from stepswarm.planner.support.arrays import Floats, Integers
from stepswarm.planner.swarm.history import Path
from stepswarm.planner.swarm.records import scores_after
from stepswarm.planner.swarm.search import Coverage, Finalists
from stepswarm.planner.swarm.tree import ROOT, Tree
from stepswarm.planner.vote.voting import Ballot

RECORDED_TRIES = 32  # Of each candidate, in a history tree.


class Batch(NamedTuple):
    """The last `rollouts` of a race, whose members took `actions[members]` (members, width) first."""

    actions: Floats
    members: Integers
    rollouts: Rollouts


def finalists_of(
    course: Course, standings: Standings, batch: Batch, expected: tuple[float, float], depth: int
) -> Finalists:
    """`expected` is the incumbent's return, with its standard error. `depth` is how far that was seen."""
    settings = course.context.settings
    actions, members, rollouts = batch
    carried = standings.walkers
    n_walkers = rollouts.moved.shape[1]
    n_tries = n_walkers // len(members)

    def path(finalist: int) -> Path:
        """One rollout that began with this action, or else with the incumbent."""
        walker = n_tries * int((members == carried[finalist]).argmax())
        length = int(rollouts.moved[:, walker].sum())
        rows = np.array([actions[carried[finalist]], *(each[walker] for each in rollouts.actions[1:length])])
        ended = not rollouts.lasts[length - 1, walker] and length < course.steps_left
        return Path(rows, rollouts.rewards[:length, walker], ended)

    recorded = np.flatnonzero(np.arange(n_walkers) % n_tries < RECORDED_TRIES)
    tree = _record(course, rollouts, recorded) if settings.history else None
    n_survivors = int((rollouts.moved.sum(axis=0) == course.steps_left).sum() + rollouts.lasts[-1].sum())
    coverage = Coverage(depth, n_walkers - n_survivors, n_survivors, tree)
    values = standings.values[carried]
    returns = expected[0] + settings.sign * (standings.gains[standings.winner] + values)
    errors = functools.partial(np.hypot, standings.errors[carried], expected[1])
    return Finalists(Ballot(actions[carried], values), path, returns.item, coverage, errors=errors)


def _record(course: Course, rollouts: Rollouts, walkers: Integers) -> Tree:
    tree = Tree(course.context.simulator, course.root)
    nodes = np.full(rollouts.moved.shape[1], ROOT)
    for time, reached in enumerate(rollouts.track):
        walkers = walkers[rollouts.moved[time, walkers]]
        rewards = rollouts.rewards[time, walkers]
        ones = np.ones(len(walkers), np.int64)
        nodes[walkers] = tree._add(
            parents=nodes[walkers],
            actions=rollouts.actions[time][walkers],
            rewards=rewards,
            states=reached.states[walkers],
            scores=scores_after(
                course.context.settings, tree.scores[nodes[walkers]], time, rewards[None], ones
            ),
            times=time + 1,
            ended=~rollouts.lasts[time, walkers] & (time + 1 < course.steps_left),
        )
    return tree
