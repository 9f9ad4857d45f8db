"""Guides: the part of a search that says what walkers try, and what cloning should favour."""

import functools
from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np

from stepswarm.planner.sampling.adaptive import AdaptiveSampler, Learner
from stepswarm.planner.settings.context import NO_LIMIT, Context
from stepswarm.planner.simulation.simulator import Outcome
from stepswarm.planner.support.arrays import Floats, Integers
from stepswarm.planner.swarm.cloning import FITNESS, new_cloning, rate_fitness
from stepswarm.planner.swarm.walkers import Walkers


class Band(NamedTuple):
    """A share of the walkers that clone among themselves. The user's exponents multiply these."""

    share: float
    score_exponent: float
    distance_exponent: float


class Guide(ABC):
    """Steers one search.

    Attributes:
        n_walkers, n_epochs: The size of the search.
        horizon: The time at which a walker ends, if its episode has not.
        history_shape: The epochs and steps of history to make room for. With none, no paths can be read.
        scripts: (steps, walkers, width) if `draft` hands out the rows of this array in order.
        shares_noise: Whether all walkers get the same noise in a step.
        core: A `with_methods` record that stands in for this guide in a compiled epoch, if there is one.
        core_obeys: Whether `core` proposes only what masks allow.
        stride: The most steps that `core` proposes at once.
        learner: An adaptive sampler's, if `draft` draws from one.
        pupils: The walkers that take the learner's draws.
    """

    history_shape = 0, 0
    scripts: Floats | None = None
    shares_noise = False
    core: Any = None
    core_obeys = False
    stride = 1
    learner: Learner | None = None

    def __init__(
        self, context: Context, bands: tuple[Band, ...], n_walkers: int, n_epochs: int, horizon: int
    ):
        self.context, self.n_walkers, self.n_epochs, self.horizon = context, n_walkers, n_epochs, horizon
        settings, self.pupils = context.settings, slice(0, n_walkers)
        layout = _divide(bands, n_walkers, settings.score_exponent, settings.distance_exponent)
        self.cloning = new_cloning(*layout, settings, context.rng)

    @abstractmethod
    def draft(self, walkers: Walkers, epoch: int) -> tuple[Floats, Integers]:
        """Actions (steps, walkers, width) for this epoch, and how many of them each walker is to take."""

    def propose(self, walkers: Walkers, epoch: int) -> tuple[Floats, Integers]:
        """`draft`; or where there are masks, its first step, with forbidden actions drawn again."""
        actions, wanted = self.draft(walkers, epoch)
        if walkers.masks is not None:
            actions = self.context.codec.obey(walkers.masks, actions[0], self.context.redraws)[None]
        return actions, wanted

    def review(self, walkers: Walkers, outcome: Outcome) -> tuple[Floats, Floats]:
        """The merits (walkers,) and features (features, walkers) on which the moved walkers are to clone."""
        self.teach(walkers.scores, walkers, outcome)
        return walkers.scores, walkers.features

    def recall(self, walkers: Walkers, sources: Integers) -> None:
        """Set `sources` (walkers,) to NO_PARENT for each walker that is to start again from the root."""
        return

    def start_learner(self) -> None:
        """Get a learner for this search, if the user's sampler is adaptive."""
        sampler, codec = self.context.settings.sampler, self.context.codec
        if isinstance(sampler, AdaptiveSampler):
            self.learner = sampler.start(codec, codec.centre)

    def teach(self, scores: Floats, walkers: Walkers, outcome: Outcome) -> None:
        """Tell the learner, if there is one, how its pupils fared. `scores` is (walkers,)."""
        if self.learner is None:
            return
        cloning, pupils = self.cloning, np.arange(self.n_walkers, dtype=np.uint32)[self.pupils]
        moved = outcome.steps[pupils] > 0
        living = moved & ~outcome.ended[pupils]
        virtual_rewards = np.where(living, 0.0, -np.inf)
        if living.sum() > 1:
            band = int(np.searchsorted(cloning.edges, pupils[-1], side="right")) - 1
            rate_fitness(cloning, band, scores, walkers.features, pupils[living])
            virtual_rewards[living] = cloning.numbers[FITNESS, : living.sum()]
        self.learner.learn(np.where(moved, scores[pupils], -np.inf), virtual_rewards)


@functools.lru_cache(maxsize=64)
def _divide(bands: tuple[Band, ...], n_walkers: int, *exponents: float) -> tuple[Integers, Floats]:
    """The edges and exponents of `Cloning`. The first band always has a walker, whatever its share."""
    table = np.array(bands, dtype=np.float64)
    shares = table[:, 0].cumsum() / table[:, 0].sum()
    edges = np.concatenate([[0], 1 + np.rint(shares * (n_walkers - 1))]).astype(np.int64)
    return edges, table[:, 1:] * exponents


class PaperGuide(Guide):
    """Fractal Monte Carlo as published: each epoch, a fresh action and hold time for every walker."""

    LONGEST_HOLD = 16

    def __init__(self, context: Context, budget: int, steps_left: int | None) -> None:
        settings = context.settings
        epochs = settings.step_epochs
        if settings.n_walkers and epochs:
            # With both given, only shorter holds can keep the search within its budget.
            longest = min(self.LONGEST_HOLD, budget // settings.least_budget)
        else:
            longest = self.LONGEST_HOLD
        self._longest = max(1, min(longest, context.longest_hold(steps_left or NO_LIMIT)))
        mean_hold = max(1.0, self._longest / np.log1p(self._longest))
        usual_epochs = epochs or np.log2(budget + 1) + 5
        n_walkers = settings.n_walkers or max(
            1, min(int(budget / (mean_hold * usual_epochs)), context.simulator.most_states)
        )
        super().__init__(context, (Band(1, 1, 1),), n_walkers, epochs or NO_LIMIT, steps_left or NO_LIMIT)
        self.history_shape = int(usual_epochs), int(usual_epochs) * self._longest
        self.start_learner()

    def draft(self, walkers: Walkers, epoch: int) -> tuple[Floats, Integers]:
        sampler = self.learner or self.context.sampler
        rows, holds = sampler(self.n_walkers, self._longest, self.context.rng)
        holds = np.minimum(holds, self.context.remaining // self.n_walkers or 1)
        return np.repeat(rows[None], holds.max(), axis=0), holds
