"""A linear policy for a deterministic simulator, found by CMA-ES on long rollouts.

It needs no critic and no discount, so it finds a gait whose strokes pay too late for the learner.
"""

from dataclasses import dataclass

import numpy as np

from stepswarm.planner.learning.actors import Gaussian
from stepswarm.planner.learning.greedy import GreedyLearner
from stepswarm.planner.learning.products import LANES
from stepswarm.planner.rollouts.rollout import StateBatch
from stepswarm.planner.rollouts.siblings import whole_scores
from stepswarm.planner.sampling.strategy import Maximiser
from stepswarm.planner.settings.context import Context
from stepswarm.planner.simulation.simulator import Root
from stepswarm.planner.support.arrays import Floats, Singles


@dataclass(frozen=True)
class LinearTuning:
    # The first standard deviation of a weight, in half ranges of the action for a standardized input.
    spread: float = 1.0
    # The same when a policy is refined on longer rollouts.
    refining_spread: float = 0.15
    # With a budget of fewer rollouts for each weight, the search would get nowhere.
    least_rollouts: int = 10


TUNING = LinearTuning()


class LinearPolicy:
    """The linear term of a network, which reads the same inputs as `learner`.

    Attributes:
        actor: The best so far.
    """

    def __init__(self, learner: GreedyLearner) -> None:
        self._context = learner.context
        self._observer = learner.observer
        self.actor = Gaussian(learner.context, learner.actor.network.n_inputs, LANES, as_quantities=False)
        self._places = self.actor.network.linear_places()

    @classmethod
    def at_root(cls, learner: GreedyLearner) -> "LinearPolicy":
        """It reads offsets from the root's inputs, in the units that `learner` has found."""
        policy = cls(learner)
        policy.actor.network.scaling[:] = learner.observer.root_inputs[0], learner.actor.network.scaling[1]
        return policy

    def improve(self, root: Root, depth: int) -> float:
        """Spend the budget on rollouts of `depth` steps. Returns the best score, or -inf if it made none."""
        context = self._context
        network = self.actor.network
        if context.remaining < TUNING.least_rollouts * len(self._places) * depth:
            return -np.inf
        start = network.weights[self._places].astype(np.float64)
        search = Maximiser(start, TUNING.refining_spread if start.any() else TUNING.spread, context.rng)
        search.run(
            lambda members: self._scores(root, members, depth),
            lambda count: count * depth <= context.remaining and not context.overdue,
        )
        network.weights = self._weights(search.best[None])[0]
        return search.score

    def _weights(self, members: Floats) -> Singles:
        """(members, weights) the whole network's, for `members` (members, linear weights)."""
        weights = np.tile(self.actor.network.weights, (len(members), 1))
        weights[:, self._places] = members
        return weights

    def _scores(self, root: Root, members: Floats, depth: int) -> Floats:
        weights = self._weights(members)

        def act(context: Context, batch: StateBatch, draws: Floats) -> Floats:
            outputs = self.actor.network(batch.inputs.T.repeat(LANES, axis=1), weights)
            return self.actor.actions(outputs[:, ::LANES], batch)

        return whole_scores(self._context, root, self._observer, act, len(members), 1, depth)[:, 0]
