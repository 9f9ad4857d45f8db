"""From a race to the vote."""

import functools

import numpy as np

from stepswarm.planner.learning.race import Standings
from stepswarm.planner.learning.rollouts import Course, Rollouts
from stepswarm.planner.support.arrays import Integers
from stepswarm.planner.swarm.history import Path
from stepswarm.planner.swarm.records import scores_after
from stepswarm.planner.swarm.search import Coverage, Finalists
from stepswarm.planner.swarm.tree import ROOT, Tree
from stepswarm.planner.vote.voting import Ballot

RECORDED_TRIES, SEATS = 32, 128


def finalists_of(
    course: Course, standings: Standings, expected: tuple[float, float], depth: int
) -> Finalists:
    """`expected` is the incumbent's return, with its standard error. `depth` is how far that was seen."""
    settings, (actions, gains, errors, winner, rollouts, members) = course.context.settings, standings
    # A rival that leads within the noise has lost.
    values = np.minimum(gains - gains[winner], -np.finfo(np.float64).tiny)
    values[winner] = 0
    seats = np.resize(np.argsort(-values), max(SEATS, len(values)))
    n_tries = rollouts.moved.shape[1] // len(members)

    def path(finalist: int) -> Path:
        """One rollout that began with this action, or else with the incumbent."""
        walker = n_tries * int((members == seats[finalist]).argmax())
        length = int(rollouts.moved[:, walker].sum())
        rows = np.array([actions[seats[finalist]], *(each[walker] for each in rollouts.actions[1:length])])
        ended = not rollouts.lasts[length - 1, walker] and length < course.steps_left
        return Path(rows, rollouts.rewards[:length, walker], ended)

    walkers = np.flatnonzero(np.arange(n_tries * len(members)) % n_tries < RECORDED_TRIES)
    tree = _record(course, rollouts, walkers) if settings.history else None
    n_survivors = int((rollouts.moved.sum(axis=0) == course.steps_left).sum() + rollouts.lasts[-1].sum())
    coverage = Coverage(depth, rollouts.moved.shape[1] - n_survivors, n_survivors, tree)
    returns = expected[0] + settings.sign * (gains[winner] + values[seats])
    ballot = Ballot(actions[seats], values[seats])
    measure = functools.partial(np.hypot, errors[seats], expected[1])
    return Finalists(ballot, path, returns.item, coverage, errors=measure)


def _record(course: Course, rollouts: Rollouts, walkers: Integers) -> Tree:
    tree, nodes = Tree(course.context.simulator, course.root), np.full(rollouts.moved.shape[1], ROOT)
    for time, reached in enumerate(rollouts.track):
        walkers = walkers[rollouts.moved[time, walkers]]
        rewards, ones = rollouts.rewards[time, walkers], np.ones(len(walkers), np.int64)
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
