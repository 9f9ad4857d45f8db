"""The learner: an actor and a critic, by approximate policy iteration on branchings.

A walker branches into siblings. Each holds another action for the action repeat, and then follows the actor,
all on the same noise. A sibling is worth Q = its rewards + the critic's value where it stops. The actor moves
towards the actions of high Q, and the critic is fitted to the returns. Two subclasses give those targets:

- `GradientLearner`, for a stochastic simulator, is linear in Q. A maximum would select the noise.
- `GreedyLearner`, for a deterministic one, takes the best siblings, and so needs far fewer samples.
"""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from stepswarm.planner.learning.actors import Actor
from stepswarm.planner.learning.collector import Collector
from stepswarm.planner.learning.network import Network
from stepswarm.planner.rollouts.compiled import Acting, CompiledPolicy
from stepswarm.planner.rollouts.rollout import Observer, Rollouts, StateBatch
from stepswarm.planner.rollouts.siblings import rollout_siblings
from stepswarm.planner.settings.context import Context
from stepswarm.planner.support.arrays import Flags, Floats, Integers, Stored, part, under
from stepswarm.planner.support.penalties import CLIFF, ordinary_size


@dataclass(frozen=True)
class LearnerTuning:
    # Simulated steps of training before a policy or a value is relied on.
    warmup_steps: int = 100_000
    # Simulated steps in one unit of age, on which the rates and spreads depend.
    schedule_unit: int = 50_000
    # The age at which those stop changing, so that learning can follow a change in the env.
    oldest: int = 100
    # A huge penalty is clipped at first to so many ordinary rewards, or it would drown the rest.
    first_penalty: int = 20
    # That bound's power of age, so that in the end the penalty counts in full.
    penalty_growth: float = 1.5


TUNING = LearnerTuning()


class Branching(NamedTuple):
    """One batch of samples. Its `rollouts` are laid out as (siblings, parents).

    Attributes:
        tried: What the actor's `branch` gave, besides the actions.
        scores: (steps, walkers) the rewards as scores, with huge penalties clipped.
        went_on: (parents,) which stand where the last branching's choice led them.
    """

    parents: StateBatch
    tried: Any
    rollouts: Rollouts
    scores: Floats
    went_on: Flags


class Learner(CompiledPolicy):
    """Improves `actor` and `critic`, which read the inputs of `observer`. It acts as its present actor does.

    Attributes:
        n_siblings: Those of each parent.
        repeat: The steps for which a sibling holds its action.
        experience: The simulated steps that it has learnt from.
        rate: The mean score of a recent step, or action repeat.
    """

    n_siblings: int
    repeat = 1

    def __init__(self, context: Context, observer: Observer, actor: Actor, n_units: int) -> None:
        self.context = context
        self.observer = observer
        self.actor = actor
        self.critic = Network(actor.network.n_inputs, n_units, 1, context.rng)
        self.experience = 0
        self.rate = 0.0
        self._ordinary = 0.0

    @property
    def age(self) -> float:
        """From 1, in units of experience."""
        return min(1 + self.experience / TUNING.schedule_unit, TUNING.oldest)

    @property
    def depth(self) -> int:
        """The steps that a sibling takes in all."""
        return self.repeat

    @property
    @abstractmethod
    def spread(self) -> float:
        """The standard deviation of the siblings' actions, as a share of half the range."""

    @property
    @abstractmethod
    def life(self) -> float:
        """The mean number of branchings before a walker restarts."""

    @abstractmethod
    def _count_parents(self, budget: int, steps_left: int) -> int:
        """Those of the next batch, or 0 to stop. `steps_left` of the `budget` are still unspent."""

    @abstractmethod
    def _update(self, branching: Branching) -> Integers:
        """Fit the networks. Returns (parents,) the sibling that each parent is to become."""

    def train(self, collector: Collector, budget: int) -> None:
        context = self.context
        stop_at = context.spent + min(budget, context.remaining)
        while not context.overdue and (count := self._count_parents(budget, stop_at - context.spent)):
            parents = collector.walkers(count, self.life)
            actions, tried = self.actor.branch(parents, self.n_siblings, self.spread)
            held = actions[None].repeat(self.repeat, axis=0)
            tracks = self.depth > self.repeat
            rollouts = rollout_siblings(
                context, parents, self.n_siblings, self.actor, self.depth, held, self.observer, tracks
            )
            self.experience += int(rollouts.steps.sum())
            scores = self._clipped(context.settings.sign * rollouts.rewards)
            siblings = self._update(Branching(parents, tried, rollouts, scores, collector.went_on))
            collector.advance(rollouts, count * siblings + np.arange(count), self.life)

    def __call__(self, context: Context, batch: StateBatch, draws: Floats) -> Floats:
        return self.actor(context, batch, draws)

    def acting(self, n_walkers: int) -> Acting:
        return self.actor.acting(n_walkers)

    def _clipped(self, scores: Floats) -> Floats:
        if self.experience < TUNING.schedule_unit or scores.min() < -CLIFF * self._ordinary:
            self._ordinary = max(self._ordinary, ordinary_size(scores))
        ordinary = self._ordinary or 1.0
        bound = TUNING.first_penalty * self.age**TUNING.penalty_growth * ordinary
        return np.where(scores < -CLIFF * ordinary, np.maximum(scores, -bound), scores)

    def _stored_networks(self) -> Stored:
        networks = under("actor", self.actor.network.stored()) | under("critic", self.critic.stored())
        return networks | {"span": self.actor.span}

    def _restore_networks(self, stored: Stored) -> None:
        self.actor.network.restore(part("actor", stored))
        self.critic.restore(part("critic", stored))
