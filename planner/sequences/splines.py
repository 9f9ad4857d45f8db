"""A body's short episode as one sequence, in which each number of the action is linear between a few knots.

A body is too slow to simulate for annealing, but CMA-ES sets a few dozen knots in some hundreds of episodes.
"""

from dataclasses import dataclass

import numpy as np

from stepswarm.planner.rollouts.replay import replay
from stepswarm.planner.rollouts.rollout import score
from stepswarm.planner.sampling.coordinates import Coordinates
from stepswarm.planner.sampling.strategy import Maximiser
from stepswarm.planner.sequences.source import SequenceSource, gain
from stepswarm.planner.sequences.trial import play_path, run_trial
from stepswarm.planner.settings import sizing
from stepswarm.planner.settings.context import Context
from stepswarm.planner.simulation.simulator import Root
from stepswarm.planner.support.arrays import Floats
from stepswarm.planner.swarm.history import Path


@dataclass(frozen=True)
class SplineTuning:
    # Knots for each number of the action. With more, the search would not converge.
    knots: int = 6
    # Their times grow with this power, since a motion does most at its start.
    spacing_power: float = 2.0
    # The first standard deviation of a knot, as a share of half the range. Small forces add up.
    spread: float = 0.1
    # The share of the reserve for the trial of plans, and again for the spline that has to beat it.
    trial_share: float = 0.1
    # With fewer episodes in that share, the spline could not show its worth.
    fewest_episodes: int = 32
    # Searches for each horizon in the trial of plans. With more, each would be too small.
    searches_a_horizon: int = 8


TUNING = SplineTuning()


class SplineSearch:
    """Searches the steps that are left at `root`."""

    def __init__(self, context: Context, root: Root) -> None:
        assert root.steps_left is not None
        self._context = context
        self._root = root
        self._coordinates = Coordinates(context.codec, context.span)
        times = np.linspace(0, 1, root.steps_left)
        knots = np.linspace(0, 1, TUNING.knots) ** TUNING.spacing_power
        # (steps, knots) each knot's weight in each step.
        self._basis = np.column_stack([np.interp(times, knots, row) for row in np.eye(TUNING.knots)])
        start = np.tile(self._coordinates.points(context.codec.zero), TUNING.knots)
        self._search = Maximiser(start, TUNING.spread, context.rng)

    def improve(self) -> Path:
        """Spend the budget, and give the best path so far."""
        context = self._context
        length = len(self._basis)
        # One more episode is kept back, to play the best.
        self._search.run(
            self._scores, lambda count: (count + 1) * length <= context.remaining and not context.overdue
        )
        return play_path(context, self._root, self._plans(self._search.best[None])[:, 0])

    def _plans(self, members: Floats) -> Floats:
        """(steps, members, width) for `members` (members, knots * numbers)."""
        knots = members.reshape(len(members), TUNING.knots, -1)
        return self._coordinates.rows(np.einsum("tk,mkn->tmn", self._basis, knots), None)

    def _scores(self, members: Floats) -> Floats:
        return np.asarray(
            score(self._context, *replay(self._context, self._root, self._plans(members), 1))[0]
        )


class SplineSource(SequenceSource):
    """Plans and the spline each play an episode on an equal budget. If the spline wins, it gets the rest."""

    def _improve(self, root: Root) -> None:
        context = self._context
        length = root.steps_left
        if self._path is not None or length is None:
            return
        usual = context.remaining
        horizon = sizing.usual_horizon(context)
        with self._reserve.drawn(length, 0):
            share = int(TUNING.trial_share * context.remaining)
            if share < TUNING.fewest_episodes * length:
                return
            search = SplineSearch(context, root)
            with context.limited(share):
                path = search.improve()
            n_followed = max(1, horizon // TUNING.searches_a_horizon)
            with context.limited(share):
                trial = run_trial(context, root, None, length, usual, n_followed)
            if trial is not None and gain(context, path, trial.path) > 0:
                self._path = search.improve()
