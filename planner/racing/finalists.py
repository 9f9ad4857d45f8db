"""From a race to the vote."""

import functools

import numpy as np

from stepswarm.planner.racing.race import Standings
from stepswarm.planner.rollouts.rollout import Rollouts
from stepswarm.planner.settings.context import Context
from stepswarm.planner.simulation.simulator import Root
from stepswarm.planner.support.arrays import Floats, Integers
from stepswarm.planner.swarm.history import Path
from stepswarm.planner.swarm.recorder import add_steps
from stepswarm.planner.swarm.search import Coverage, Finalists
from stepswarm.planner.swarm.tree import ROOT, Tree
from stepswarm.planner.vote.voting import Ballot

RECORDED_TRIES = 32  # Of each candidate, in a history tree.


def mean_and_error(samples: Floats) -> tuple[float, float]:
    """The standard error of a single sample is NaN."""
    error = samples.std(ddof=1) / np.sqrt(len(samples)) if len(samples) > 1 else np.nan
    return float(samples.mean()), float(error)


def race_finalists(
    context: Context,
    root: Root,
    standings: Standings,
    actions: Floats,
    rollouts: Rollouts,
    returns: Floats,
) -> Finalists:
    """The walkers of a race between first `actions` (candidates, width).

    Args:
        rollouts: Those of its last batch.
        returns: (tries,) samples of the incumbent's return.
    """
    carried = standings.walkers
    members = standings.last_batch
    n_tries = len(rollouts.steps) // len(members)

    def path(finalist: int) -> Path:
        """One rollout that began with this action, or else with the incumbent's."""
        walker = n_tries * int((members == carried[finalist]).argmax())
        length = rollouts.steps[walker]
        rows = rollouts.actions[:length, walker].copy()
        rows[0] = actions[carried[finalist]]
        return Path(rows, rollouts.rewards[:length, walker], bool(rollouts.ended[walker]))

    tree = None
    if context.settings.history and len(rollouts.track.states) == len(rollouts.rewards):
        recorded = np.arange(len(rollouts.steps)) % n_tries < RECORDED_TRIES
        tree = _record(context, root, rollouts, np.flatnonzero(recorded))
    n_endings = int(rollouts.ended.sum())
    coverage = Coverage(len(rollouts.rewards), n_endings, len(rollouts.ended) - n_endings, tree)
    mean, error = mean_and_error(returns)
    values = standings.values[carried]
    expected = mean + context.settings.sign * (standings.gains[standings.winner] + values)
    errors = functools.partial(np.hypot, standings.errors[carried], error)
    return Finalists(Ballot(actions[carried], values), path, expected.item, coverage, errors=errors)


def _record(context: Context, root: Root, rollouts: Rollouts, walkers: Integers) -> Tree:
    tree = Tree(context.simulator, root)
    nodes = np.full(len(rollouts.steps), ROOT)
    for time, states in enumerate(rollouts.track.states):
        walkers = walkers[time < rollouts.steps[walkers]]
        nodes[walkers] = add_steps(
            tree,
            context.settings,
            nodes[walkers],
            rollouts.rewards[time, walkers],
            actions=rollouts.actions[time, walkers],
            states=states[walkers],
            ended=rollouts.ended[walkers] & (time + 1 == rollouts.steps[walkers]),
        )
    return tree
