"""The guides with which `minimize` steers a swarm over a function.

Each epoch, every walker moves to a point of the box that its guide has chosen, and the walkers clone on the
ranks of their values, which no scale or outlier can distort.
"""

import math
from abc import abstractmethod

import numpy as np

from stepswarm.envs.functions.objective import Objective
from stepswarm.planner.sampling.samplers import Learner
from stepswarm.planner.simulation.simulator import Outcome
from stepswarm.planner.support.arrays import Floats, Integers
from stepswarm.planner.toolkit import NO_LIMIT, NO_PARENT, Adaptive, Context, Group, Guide, Walkers

CONVERGED_SPREAD, SETTLED_SPREAD = 1e-6, 1e-13  # Of the box's width.
SETTLED_VALUES = 1e-13  # Of the best value.


class BoxGuide(Guide):
    """One round of the search: from scattered walkers, until they have nothing more to find.

    Attributes:
        points, values: (walkers, dimensions) and (walkers,) what each walker is judged by.
        best_point, best_value: The round's best. The value is infinite until one is found.
        converged: Whether the walkers have agreed on a point or on a value.
        settled: Whether the round is over.
    """

    def __init__(self, context: Context, objective: Objective, group: Group, starts: Floats) -> None:
        n_walkers, dimensions = starts.shape
        super().__init__(context, (group,), n_walkers, NO_LIMIT, NO_LIMIT)
        self._objective, self._aims = objective, starts
        self._units = np.where(objective.widths > 0, objective.widths, 1.0)
        self._patience, self._idle, self._typical = 100 + 10 * dimensions, 0, math.inf
        self.points, self.values = starts.copy(), np.full(n_walkers, np.inf)
        self.best_point, self.best_value = starts[0], math.inf
        self.converged = self.settled = False

    @abstractmethod
    def _aim(self) -> Floats:
        """(walkers, dimensions) the points of the box to try next."""

    @abstractmethod
    def _judge(self, points: Floats, values: Floats, walkers: Walkers, outcome: Outcome) -> None:
        """Update `points` and `values` from those just tried. A walker that ended has an infinite value."""

    def draw(self, walkers: Walkers, epoch: int) -> tuple[Floats, Integers]:
        if epoch > 0:
            self._aims = self._aim()
        moves = (self._aims - walkers.states[:, :-1]) / self._units
        return moves[None], np.ones(self.n_walkers, dtype=np.int64)

    def rate(self, walkers: Walkers, outcome: Outcome) -> tuple[Floats, Floats]:
        arrived = (outcome.steps > 0) & ~outcome.ended
        points = np.where(arrived[:, None], outcome.states[:, :-1], self._aims)
        values = np.where(arrived, outcome.states[:, -1], np.inf)
        self._idle += 1
        if values.min() < self.best_value:
            self.best_point, self.best_value, self._idle = points[values.argmin()], float(values.min()), 0
        self._judge(points, values, walkers, outcome)
        self._measure_progress()
        return _merits(self.values), walkers.features

    def restart(self, walkers: Walkers, sources: Integers) -> None:
        # Were they to clone, a region of NaNs beside the minimum would soon leave all walkers in one place.
        sources[walkers.ended] = NO_PARENT

    def _measure_progress(self) -> None:
        ordered = np.sort(self.values)
        typical, worst = float(ordered[len(ordered) // 2]), float(ordered[-1])
        # One lucky early point must not hide the progress of the rest.
        if typical < self._typical:
            self._typical, self._idle = typical, 0
        spread = (np.ptp(self.points, axis=0) / self._units).max()
        level = worst < math.inf and worst - float(ordered[0]) <= SETTLED_VALUES * abs(worst)
        self.converged |= level or bool(spread <= CONVERGED_SPREAD)
        self.settled = level or spread <= SETTLED_SPREAD or self._idle > self._patience


class DifferenceGuide(BoxGuide):
    """Each walker keeps the best point of its line, and a clone takes over its companion's.

    It tries that point, moved towards one of the best, and by the difference between two others, in some of
    its coordinates. This is adaptive differential evolution: differences shrink and turn with the swarm, and
    the moves' sizes and shares of coordinates follow those that succeed.
    """

    # A clone is one difference fewer, so the pressure is slight.
    GROUP = (1, 0.1, 0.1)
    ELITE_SHARE = 0.2
    LEARNING_RATE = 0.1

    def __init__(self, context: Context, objective: Objective, starts: Floats) -> None:
        super().__init__(context, objective, self.GROUP, starts)
        self._former = starts.copy()
        self._size = self._share = 0.5
        self._sizes = self._shares = np.full(len(starts), 0.5)

    def _aim(self) -> Floats:
        rng, points, low, high = self.context.rng, self.points, self._objective.low, self._objective.high
        count = len(points)
        n_elites = min(max(2, round(self.ELITE_SHARE * count)), int(np.isfinite(self.values).sum()))
        if n_elites == 0:
            return rng.uniform(low, high, points.shape)
        self._sizes = np.minimum(abs(self._size + 0.1 * rng.standard_cauchy(count)), 1)
        self._shares = np.clip(self._share + 0.1 * rng.standard_normal(count), 0, 1)
        elites = points[np.argsort(self.values, kind="stable")[rng.integers(n_elites, size=count)]]
        # Points that were left behind keep the differences from shrinking faster than the swarm advances.
        others = np.concatenate([points, self._former])[rng.integers(2 * count, size=count)]
        moves = self._sizes[:, None] * (elites - points + points[rng.permutation(count)] - others)
        changed = rng.random(points.shape) < self._shares[:, None]
        changed[np.arange(count), rng.integers(points.shape[1], size=count)] = True
        aims = points + changed * moves
        # Going halfway to a bound can reach a minimum there, and does not pile walkers up on it.
        clipped = np.clip(aims, low, high)
        return np.asarray(np.where(aims == clipped, aims, (points + clipped) / 2))

    def _judge(self, points: Floats, values: Floats, walkers: Walkers, outcome: Outcome) -> None:
        better = (values < self.values) & np.isfinite(self.values)
        if better.any():
            gains = self.values[better] / 4 - values[better] / 4 + np.finfo(np.float64).tiny
            weights, sizes = gains / gains.max(), self._sizes[better]
            # Small moves succeed more often but gain less, so the mean leans towards large ones.
            self._size += self.LEARNING_RATE * (weights @ sizes**2 / (weights @ sizes) - self._size)
            self._share += self.LEARNING_RATE * (weights @ self._shares[better] / weights.sum() - self._share)
            self._former[better] = self.points[better]
        taken = values <= self.values
        self.points[taken], self.values[taken] = points[taken], values[taken]

    def restart(self, walkers: Walkers, sources: Integers) -> None:
        super().restart(walkers, sources)
        lines = np.where(sources == NO_PARENT, np.arange(len(sources)), sources)
        self.points, self.values = self.points[lines], self.values[lines]


class LearnerGuide(BoxGuide):
    """An adaptive sampler chooses every point, and learns from the walkers that went there."""

    # At full weight, the reward for distance keeps a sampler that ranks by virtual reward from narrowing.
    GROUP = (1, 1, 0.25)

    def __init__(self, context: Context, objective: Objective, starts: Floats, learner: Learner) -> None:
        super().__init__(context, objective, self.GROUP, starts)
        self._draws = Adaptive(context, learner)
        self._draws.members = slice(0, self.n_walkers)

    def _aim(self) -> Floats:
        return self._draws.sampler(self.n_walkers, 1, self.context.rng)[0]

    def _judge(self, points: Floats, values: Floats, walkers: Walkers, outcome: Outcome) -> None:
        self.points, self.values = points, values
        self._draws.learn(self.cloning, _merits(values), walkers, outcome)


def _merits(values: Floats) -> Floats:
    """(walkers,) minus the number of `values` below each."""
    return -np.searchsorted(np.sort(values), values).astype(np.float64)
