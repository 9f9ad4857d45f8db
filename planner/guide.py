"""Guides: the part of a search that says what walkers try, and what cloning should favour."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from stepswarm.planner.adaptive import AdaptiveSampler, Learner
from stepswarm.planner.arrays import Flags, Floats, Integers
from stepswarm.planner.cloning import log_fitness
from stepswarm.planner.context import NO_LIMIT, Context
from stepswarm.planner.simulator import Outcome
from stepswarm.planner.walkers import Walkers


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
        edges, exponents: The bands, as `choose_sources` takes them.
        learner: An adaptive sampler's, if `propose` draws from one.
        pupils: The walkers that take the learner's draws.
    """

    def __init__(self, context: Context, bands: Sequence[Band], n_walkers: int, n_epochs: int, horizon: int):
        self.context, self.n_walkers, self.n_epochs, self.horizon = context, n_walkers, n_epochs, horizon
        table, settings = np.array(bands, dtype=np.float64), context.settings
        # The first band always has a walker, whatever its share.
        shares = table[:, 0].cumsum() / table[:, 0].sum()
        self.edges = np.concatenate([[0], 1 + np.rint(shares * (n_walkers - 1))]).astype(np.int64)
        self.exponents = table[:, 1:] * (settings.score_exponent, settings.distance_exponent)
        self.learner: Learner | None = None
        self.pupils = slice(0, n_walkers)

    @abstractmethod
    def propose(self, walkers: Walkers) -> tuple[Floats, Integers]:
        """Actions (steps, walkers, width) for this epoch, and how many of them each walker is to take."""

    def obey(self, masks: Flags, rows: Floats) -> Floats:
        """(walkers, width) the proposed `rows`, changed where `masks` (walkers, choices) forbid them."""
        return self.context.codec.obey(masks, rows, self.context.rng)

    def noise(self, n_steps: int) -> Floats:
        """(steps, walkers) the simulator's noise for this epoch."""
        return self.context.noise.random((n_steps, self.n_walkers))

    def review(self, walkers: Walkers, outcome: Outcome) -> Floats:
        """(walkers,) the scores on which the walkers, having moved, are to clone."""
        self.teach(walkers.scores, outcome)
        return walkers.scores

    def recall(self, walkers: Walkers, sources: Integers) -> None:
        """Set `sources` (walkers,) to NO_PARENT for each walker that is to start again from the root."""
        return

    def start_learner(self) -> None:
        """Get a learner for this search, if the user's sampler is adaptive."""
        sampler, codec = self.context.settings.sampler, self.context.codec
        if isinstance(sampler, AdaptiveSampler):
            self.learner = sampler.start(codec, codec.centre)

    def teach(self, scores: Floats, outcome: Outcome) -> None:
        """Tell the learner, if there is one, how its pupils fared. `scores` is (walkers,)."""
        if self.learner is None:
            return
        context, pupils = self.context, np.arange(self.n_walkers)[self.pupils]
        moved = outcome.steps[pupils] > 0
        living = moved & ~outcome.ended[pupils]
        virtual_rewards = np.full(len(pupils), -np.inf)
        if living.sum() > 1:
            exponents = self.exponents[np.searchsorted(self.edges, pupils[-1], side="right") - 1]
            standardize, draws = context.settings.uses("standardizing"), context.rng.random(self.n_walkers)
            fitness = log_fitness(scores, outcome.features, pupils[living], exponents, standardize, draws)
            virtual_rewards[living] = fitness
        else:
            virtual_rewards[living] = 0
        self.learner.learn(np.where(moved, scores[pupils], -np.inf), virtual_rewards)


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
        n_walkers = settings.n_walkers or max(
            1, int(budget / (mean_hold * (epochs or np.log2(budget + 1) + 5)))
        )
        super().__init__(context, [Band(1, 1, 1)], n_walkers, epochs or NO_LIMIT, steps_left or NO_LIMIT)
        self.start_learner()

    def propose(self, walkers: Walkers) -> tuple[Floats, Integers]:
        sampler = self.learner or self.context.sampler
        rows, holds = sampler(self.n_walkers, self._longest, self.context.rng)
        holds = np.minimum(holds, self.context.remaining // self.n_walkers or 1)
        return np.repeat(rows[None], holds.max(), axis=0), holds
