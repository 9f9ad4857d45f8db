"""Beam search as a swarm: walkers branch around the actor, and all clone onto those of the best value."""

import math
from dataclasses import dataclass

import numpy as np

from stepswarm.planner.learning.greedy import GreedyLearner
from stepswarm.planner.rollouts.rollout import StateBatch
from stepswarm.planner.settings import sources
from stepswarm.planner.settings.context import NO_LIMIT
from stepswarm.planner.simulation.simulator import Outcome, Root
from stepswarm.planner.support.arrays import Floats, Integers
from stepswarm.planner.swarm.guide import Guide
from stepswarm.planner.swarm.search import Finalists, Search
from stepswarm.planner.swarm.walkers import Walkers


@dataclass(frozen=True)
class BeamTuning:
    # The last depth, in horizons. It is 1 at first, and a trained critic needs less lookahead.
    last_reach: float = 0.5
    # The last number of walkers for each epoch of depth, likewise. It stays 1 where episodes can end.
    last_aspect: int = 8
    # The standard deviation of actions about the actor's, as a share of half the range.
    spread: float = 0.3
    # The last such spread where episodes can end, since the critic's errors would mislead a wide search.
    last_careful_spread: float = 0.12
    # Clones of each walker that is kept.
    clones: int = 4


TUNING = BeamTuning()


def beam_search(learner: GreedyLearner, root: Root, budget: int, plan: Floats) -> Finalists:
    """One walker follows `plan` (action repeats, width), so that a way through, once found, is never lost."""
    search = Search(root, BeamGuide(learner, root, budget, plan))
    search.finish()
    return search.finalists()._replace(source=sources.NETWORK)


class BeamGuide(Guide):
    """An epoch is one action repeat. Walkers are laid out as (siblings, parents)."""

    def __init__(self, learner: GreedyLearner, root: Root, budget: int, plan: Floats) -> None:
        context = learner.context
        settings = context.settings
        repeat = learner.repeat
        self._learner = learner
        self._plan = plan
        self._steps_left = root.steps_left or NO_LIMIT
        can_end = learner.hazard > 0
        self._spread = (
            learner.annealed(TUNING.spread, TUNING.last_careful_spread) if can_end else TUNING.spread
        )
        n_moves = budget // repeat
        aspect = 1 if can_end else learner.annealed(1, TUNING.last_aspect)
        deepest = learner.annealed(1, TUNING.last_reach) / (1 - learner.discount)
        n_epochs = settings.step_epochs or int(min(deepest, math.sqrt(n_moves / aspect)))
        n_epochs = min(n_epochs, -(-self._steps_left // repeat), n_moves // (settings.n_walkers or 1))
        n_epochs = max(1, n_epochs)
        n_walkers = max(1, min(n_moves // n_epochs, settings.n_walkers or context.simulator.most_states))
        super().__init__(context, ((1, 0, 0),), n_walkers, n_epochs, min(n_epochs * repeat, self._steps_left))
        self.history_shape = n_epochs, n_epochs * repeat
        # A low discount helps learning to start, but would let the real body dive for a quick reward.
        if learner.is_ready:
            self.discount = learner.discount ** (1 / repeat)
        self._parents = StateBatch.at(root, 1, learner.observer)

    @property
    def _follower(self) -> int:
        """The walker that follows the plan: the first parent's last sibling."""
        n_parents = len(self._parents.times)
        return (self.n_walkers - 1) // n_parents * n_parents

    def draw(self, walkers: Walkers, epoch: int) -> tuple[Floats, Integers]:
        learner = self._learner
        n_siblings = math.ceil(self.n_walkers / len(self._parents.times))
        # With an odd number, the first sibling takes the actor's own action.
        actions = learner.actor.branch(self._parents, n_siblings | 1, self._spread)[0][: self.n_walkers]
        if len(self._plan):
            actions[self._follower] = self._plan[0]
        return actions[None].repeat(learner.repeat, axis=0), np.full(self.n_walkers, learner.repeat)

    def rate(self, walkers: Walkers, outcome: Outcome) -> tuple[Floats, Floats]:
        learner = self._learner
        left = self._steps_left - walkers.times
        inputs = learner.observer.inputs(outcome.features)
        self._reached = StateBatch(walkers.states, walkers.times, left, walkers.masks, None, inputs)
        # An ending forfeits the typical rewards of all the steps left, whatever a young critic says.
        forfeit = max(0.0, learner.rate) * left / learner.repeat * outcome.ended
        values = (learner.values(inputs, outcome.ended) - forfeit) * (left > 0) * (outcome.steps > 0)
        self._merits = walkers.scores + abs(walkers.records.weights) * values
        np.copyto(walkers.scores, self._merits, where=walkers.ended)
        return self._merits, walkers.features

    def restart(self, walkers: Walkers, sources: Integers) -> None:
        order = np.argsort(-self._merits)
        follower = self._follower
        if len(self._plan) and self.n_walkers >= 2 * TUNING.clones:
            order = np.append(follower, order[order != follower])
        self._plan = self._plan[:0] if walkers.ended[follower] else self._plan[1:]
        parents = order[~walkers.ended[order]][: max(1, self.n_walkers // TUNING.clones)]
        if len(parents):
            sources[:] = np.resize(parents, self.n_walkers)
            self._parents = self._reached.take(parents)
