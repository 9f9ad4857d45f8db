"""A linear policy for a deterministic simulator, found by CMA-ES on long rollouts.

It needs no critic and no discount, so it finds a gait whose strokes pay too late for the learner.
"""

from dataclasses import dataclass

import numpy as np

from stepswarm.planner.learning.actors import Gaussian
from stepswarm.planner.learning.greedy import GreedyLearner
from stepswarm.planner.learning.products import LANES
from stepswarm.planner.rollouts.rollout import StateBatch
from stepswarm.planner.rollouts.siblings import rollout_siblings, whole_scores
from stepswarm.planner.sampling.strategy import Maximiser
from stepswarm.planner.settings import sources
from stepswarm.planner.settings.context import Context
from stepswarm.planner.settings.sizing import TUNING as SIZING
from stepswarm.planner.settings.sizing import usual_horizon
from stepswarm.planner.simulation.simulator import Root
from stepswarm.planner.support.arrays import Floats, Singles
from stepswarm.planner.swarm.history import Path
from stepswarm.planner.swarm.search import Coverage, Finalists


@dataclass(frozen=True)
class LinearTuning:
    # The first standard deviation of a weight, in half ranges of the action for a standardized input.
    spread: float = 1.0
    # The same when a policy is refined on longer rollouts.
    refining_spread: float = 0.15
    # With a budget of fewer rollouts for each weight, the search would get nowhere.
    least_rollouts: int = 10
    # The share of the budget in which it has to overtake the learner.
    trial_share: float = 0.25
    # The length of its rollouts until then, in walkers' lives. In shorter ones a single lunge would win.
    trial_lives: int = 2


TUNING = LinearTuning()


class LinearPolicy:
    """The linear term of a network, which reads the same inputs as `learner`.

    Attributes:
        actor: The best so far.
        leads: Whether it outearns the learner in this episode; or None, until that has been measured.
    """

    def __init__(self, learner: GreedyLearner) -> None:
        self.leads: bool | None = None
        self._learner = learner
        self._context = learner.context
        self._observer = learner.observer
        self.actor = Gaussian(learner.context, learner.actor.network.n_inputs, LANES, as_quantities=False)
        self._places = self.actor.network.linear_places()

    def follow(self, root: Root) -> Finalists | None:
        """Its path for one horizon; or None, if it does not lead or would end the episode."""
        context = self._context
        if self.leads is False:
            return None
        length = usual_horizon(context) if self.leads else _trial_depth(self._learner, root)
        length = min(length, context.remaining // 2)
        start = StateBatch.at(root, 1, self._observer)
        played = rollout_siblings(context, start, 1, self.actor, length, None, self._observer)
        if self.leads is None:
            self.leads = self.outearns_learner(context.settings.sign * played.rewards.sum() / length)
        if played.ended[0] or not self.leads:
            return None
        path = Path(played.actions[:, 0], played.rewards[:, 0], False)
        worth = float(context.settings.worth(path.rewards))
        return Finalists.of_path(path, worth, Coverage(len(path.actions), 0, 1), sources.NETWORK)

    def outearns_learner(self, rate: float) -> bool:
        """Whether `rate`, the score of a step, is above that of the learner's walkers."""
        return bool(rate > self._learner.rate / self._learner.repeat)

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


def challenge(learner: GreedyLearner, root: Root) -> LinearPolicy | None:
    """A policy that outearns the learner's walkers, refined with the rest of the budget; or None."""
    context = learner.context
    policy = LinearPolicy(learner)
    # It reads offsets from the root's inputs, in the units that the learner has found.
    policy.actor.network.scaling[:] = learner.observer.root_inputs[0], learner.actor.network.scaling[1]
    depth = _trial_depth(learner, root)
    with context.limited(int(TUNING.trial_share * context.remaining)):
        policy.leads = policy.outearns_learner(policy.improve(root, depth) / depth)
    if not policy.leads:
        return None
    policy.improve(root, min(root.steps_left or SIZING.endless_steps, SIZING.endless_steps))
    return policy


def _trial_depth(learner: GreedyLearner, root: Root) -> int:
    depth = int(TUNING.trial_lives * learner.life * learner.repeat)
    return min(depth, root.steps_left or depth, SIZING.endless_steps)
