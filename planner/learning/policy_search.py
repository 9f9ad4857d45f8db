"""An evolution strategy on a network's weights, judged on whole episodes.

It needs no critic and no discount, so a far payoff costs it only time. Variations come in mirrored pairs,
whose two members get the same noise. The weights follow the pairs' ranked differences, with Adam's
normalisation.
"""

import copy
from dataclasses import dataclass

import numpy as np

from stepswarm.planner.learning.actors import Gaussian
from stepswarm.planner.learning.observer import HistoryObserver
from stepswarm.planner.learning.products import LANES
from stepswarm.planner.rollouts.siblings import rollout_siblings, whole_scores
from stepswarm.planner.rollouts.starts import at_starts


@dataclass(frozen=True)
class PolicySearchTuning:
    # Units in a hidden layer. Each further weight adds noise to the gradient.
    units: int = 16
    # Pairs in a generation. Each member plays `LANES` episodes.
    pairs: int = 24
    # The standard deviation of a variation at a round's start, as a share of an initial weight's.
    spread: float = 0.4
    # Adam's rate at a round's start, in the same unit. It falls to 0, and the spread to a third.
    rate: float = 0.2
    # The rates at which Adam's two moments follow the gradient.
    moment_rates: tuple[float, float] = (0.3, 0.05)


TUNING = PolicySearchTuning()
WALKERS = 2 * TUNING.pairs * LANES
SURVEYORS = 4 * LANES  # Walkers whose states give the inputs their units.


class PolicySearch:
    """Improves `actor`, for episodes of `depth` steps from the root of `observer`."""

    def __init__(self, observer: HistoryObserver, actor: Gaussian, depth: int) -> None:
        self._observer = observer
        self._depth = depth
        self.actor = actor
        self._scales = actor.network.initial_scales()
        self._moments = np.zeros((2, len(self._scales)))
        self._n_generations = 0

    def generation(self, done: float) -> bool:
        """One update, when so much of a round is `done`. Returns False if the budget is spent."""
        observer = self._observer
        context = observer.context
        if (WALKERS + SURVEYORS) * self._depth > context.remaining:
            return False
        network = self.actor.network
        moves = context.rng.standard_normal((TUNING.pairs, len(self._scales)))
        spread = TUNING.spread * (1.5 - done) / 1.5
        members = network.weights + spread * self._scales * np.concatenate([moves, -moves])
        varied = copy.copy(self.actor)
        varied.members = members.astype(np.float32)
        scores = whole_scores(context, observer.root, observer, varied, 2, WALKERS // 2, self._depth)
        gaps = (scores[0] - scores[1]).reshape(TUNING.pairs, LANES).mean(axis=1)
        ranks = np.sign(gaps) * (1 + abs(gaps).argsort().argsort()) / TUNING.pairs
        gradient = ranks @ moves / TUNING.pairs
        self._n_generations += 1
        self._moments += np.array(TUNING.moment_rates)[:, None] * ([gradient, gradient**2] - self._moments)
        variance = self._moments[1].mean() / (1 - (1 - TUNING.moment_rates[1]) ** self._n_generations)
        step = TUNING.rate * (1 - done) * self._moments[0] / np.sqrt(variance + 1e-12)
        network.weights = network.weights + self._scales * step
        # The states change ever less as the policy improves.
        if self._n_generations.bit_count() == 1:
            start = at_starts(context, observer.root, SURVEYORS, observer)
            seen = rollout_siblings(context, start, 1, varied, self._depth, None, observer, tracks=True)
            network.standardize(seen.track.inputs[seen.moved], network.unit)
        return True
