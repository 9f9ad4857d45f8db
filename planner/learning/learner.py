"""An actor and a critic, learnt from branchings.

A walker clones into siblings. Each takes another action, and then follows the actor for some steps, all on
the same noise. The actor moves towards the actions whose siblings did better. The critic is fitted to their
returns, and stands for what lies beyond those steps:

    value = baseline + trust * network

The baseline is the user's value function, or else the mean reward for each step left.
`trust` is how well the network has lately predicted differences between siblings that it had not yet seen.
"""

import copy
from dataclasses import dataclass
from typing import Any

import numpy as np

from stepswarm.planner.learning.actors import TUNING as ACTORS
from stepswarm.planner.learning.actors import Actor, Gaussian
from stepswarm.planner.learning.regression import Regression
from stepswarm.planner.learning.rollouts import Course, Positions, Rollouts, user_value
from stepswarm.planner.settings.sizing import TUNING as SIZING
from stepswarm.planner.support.arrays import Floats, Integers, Stored, part, under
from stepswarm.planner.support.penalties import CLIFF, ordinary_size
from stepswarm.planner.swarm.values import Leaves, SteadyReward


@dataclass(frozen=True)
class LearnerTuning:
    # Steps that siblings take. Fewer lean on the critic too soon, and more leave too few samples.
    depth: int = 8
    # Walkers in the first batch. Small batches learn sooner. They grow, as large ones run faster.
    first_walkers: int = 192
    # Batches that a training budget is split into, so that later ones use what earlier ones taught.
    fewest_batches: int = 4
    # Simulated steps in one unit of age, on which the rates and spreads depend.
    schedule_unit: int = 50_000
    # The age at which those stop falling, so that learning can follow a change.
    oldest: int = 100
    # The most steps that count in a new episode, for the same reason.
    kept_experience: int = 1_000_000
    # The power of a uniform draw that picks a start's time. It favours the near future.
    near_bias: float = 1.3
    # The actor's fits to each sample, at first.
    actor_reuse: int = 24
    # The same for the critic, which has more samples.
    critic_reuse: int = 3
    # Their power of age, so that fitting costs ever less beside simulating.
    reuse_decay: float = 0.25
    # Adam's first rate for the critic.
    critic_rate: float = 0.012
    # The rate at which its weights are averaged. It is low, since its targets are noisy.
    critic_averaging: float = 0.03
    # The first steps of a rollout that are fitted. Their returns hold the most that was simulated.
    critic_steps: int = 2
    # A huge penalty is clipped at first to so many ordinary rewards, or it would drown the rest.
    first_penalty: int = 20
    # That bound's power of age, so that in the end the penalty counts in full.
    penalty_growth: float = 1.5


TUNING = LearnerTuning()


class Learner:
    """Improves an `actor` of one `kind`, for the episode of `course`.

    Attributes:
        experience: The simulated steps that it has learnt from.
        worst_gap: The largest recent difference between siblings' returns, which a few rollouts may miss.
    """

    def __init__(self, course: Course, kind: type[Actor]) -> None:
        self._course = course
        self._context = course.context
        self.actor = kind(course)
        self._critic = Regression(course.n_inputs, 1, course.context.rng, is_critic=True)
        self._rate = self._trust = self._ordinary = self.worst_gap = 0.0
        self._agreement = np.zeros(2)
        self.experience = 0

    def stored(self) -> Stored:
        facts = [self._rate, self._trust, self._ordinary, self.worst_gap, self.experience, *self._agreement]
        networks = under("actor", self.actor.fit.network.stored()) | under(
            "critic", self._critic.network.stored()
        )
        return networks | {"facts": np.array(facts), "span": self.actor.span}

    def restore(self, stored: Stored) -> None:
        """Its experience counts for only so much, since the env may have changed."""
        with self._context.within(self._context.codec.snap(stored["span"].reshape(2, -1))):
            self.actor = type(self.actor)(self._course)
        self.actor.fit.restore(part("actor", stored))
        self._critic.restore(part("critic", stored))
        self._rate, self._trust, self._ordinary, self.worst_gap, experience = stored["facts"][:5].tolist()
        self._agreement = stored["facts"][5:].reshape(2)
        self.experience = int(np.clip(experience, 0, TUNING.kept_experience))

    def value(self, positions: Positions) -> Floats:
        """(walkers,) the score to come, for walkers whose episode goes on."""
        return np.asarray(
            self._baseline(positions) + self._trust * self._critic.network(positions.inputs.T)[0]
        )

    def _baseline(self, positions: Positions) -> Floats:
        if (value := user_value(self._context)) is not None:
            return value(positions)
        leaves = Leaves(rates=self._rate, steps=self._course.steps_left - positions.times)
        return SteadyReward(self._course.discount)(leaves)

    def imitate(self, other: "Learner", rollouts: Rollouts) -> None:
        """Start a Gaussian actor afresh from the actions in `other`'s `rollouts`, and copy its critic."""
        positions = [
            self._course.start.take(np.zeros(rollouts.moved.shape[1], np.int64)),
            *rollouts.track[:-1],
        ]
        inputs = np.concatenate([each.inputs for each in positions])
        moved = rollouts.moved.ravel()
        self.actor = actor = Gaussian(self._course)
        actor.imitate(inputs[moved].T, np.concatenate(rollouts.actions)[moved])
        self._critic = Regression(self._course.n_inputs, 1, self._context.rng, is_critic=True)
        self._critic.network = copy.deepcopy(other._critic.network)
        self._rate = other._rate
        self._trust = other._trust
        self._agreement = other._agreement

    def train(self, trial: Rollouts, walkers: Integers, budget: int) -> None:
        """Spend at most `budget` on branchings, from the root and the tracks of `walkers` in `trial`."""
        context = self._context
        course = self._course
        n_members = self.actor.n_members
        starts = Starts(course, trial, walkers)
        stop_at = context.spent + min(budget, context.remaining)
        depth = min(TUNING.depth, course.steps_left)
        while not context.overdue:
            # A small lesson is still divided, until what it can add is small too.
            most = min(
                context.simulator.most_states, max(budget // TUNING.fewest_batches, self.experience // 32)
            )
            wanted = int(TUNING.first_walkers * TUNING.depth * np.sqrt(self._age))
            count = min(wanted, max(most, n_members * depth), stop_at - context.spent) // (n_members * depth)
            if count == 0 or (count < 4 and 2 * (stop_at - context.spent) < budget):
                return
            self._branch(starts, count, depth)

    @property
    def _age(self) -> float:
        return min(1 + self.experience / TUNING.schedule_unit, TUNING.oldest)

    def _branch(self, starts: "Starts", count: int, depth: int) -> None:
        context = self._context
        actor = self.actor
        before = self._context.spent
        age = self._age
        origins = starts.draw(count)
        actions, tried = actor.branch(origins, age)
        rollouts = self._course.roll_out(origins, len(actions), actor, depth, actions, tracks=True)
        self.experience += context.spent - before
        forgetting = min(
            1, 4 * (context.spent - before) / min(self.experience, TUNING.oldest * TUNING.schedule_unit)
        )
        returns = self._returns(rollouts)
        scores = returns[0].reshape(len(actions), count)
        self.worst_gap = max((1 - forgetting) * self.worst_gap, np.ptp(scores, axis=0).max())
        pace = age**-0.5
        if context.settings.uses("actor"):
            rates = pace * actor.rate, pace * ACTORS.averaging
            targets = actor.targets(tried, scores, age, forgetting)
            actor.fit.learn(origins.inputs.T, targets, TUNING.actor_reuse * age**-TUNING.reuse_decay, *rates)
        if context.settings.uses("critic"):
            self._fit_critic(rollouts, returns, len(actions), age)
        starts.renew(rollouts, count * context.rng.integers(len(actions), size=count) + np.arange(count))

    def _returns(self, rollouts: Rollouts) -> Floats:
        """(steps + 1, walkers) the score from the start and after each step, with huge penalties softened."""
        scores = self._context.settings.sign * rollouts.rewards
        lasts = rollouts.lasts
        if self.experience < TUNING.schedule_unit or scores.min() < -CLIFF * self._ordinary:
            self._ordinary = max(self._ordinary, ordinary_size(scores))
        # At its full size from the start, a huge penalty would drown all else that there is to learn.
        ordinary = self._ordinary or 1.0
        factor = TUNING.first_penalty * self._age**TUNING.penalty_growth
        scores = np.where(scores < -CLIFF * ordinary, np.maximum(scores, -factor * ordinary), scores)
        returns = np.concatenate([scores, np.zeros((1, scores.shape[1]))])
        if lasts.any():
            self._rate += (0.2 if self._rate else 1) * (scores[lasts].mean() - self._rate)
        if lasts[-1].any():
            returns[-1] = np.where(lasts[-1], self.value(rollouts.track[-1]), 0)
        for step in reversed(range(len(scores))):
            returns[step] += self._course.discount * returns[step + 1]
        return returns

    def _fit_critic(self, rollouts: Rollouts, returns: Floats, n_members: int, age: float) -> None:
        def samples(step: int) -> tuple[Any, Floats]:
            return rollouts.track[step].inputs.T, returns[step + 1] - self._baseline(rollouts.track[step])

        inputs, found = samples(0)
        lasts = rollouts.lasts
        predicted = (self._critic.network(inputs)[0] * lasts[0]).reshape(n_members, -1)
        found = found * lasts[0]
        predicted = (predicted - predicted.mean(axis=0, dtype=np.float64)).ravel()
        self._agreement = 0.9 * self._agreement + ((predicted * found).sum(), (predicted**2).sum())
        self._trust = float(np.clip(self._agreement[0] / (self._agreement[1] or 1), 0, 1))

        steps = range(min(TUNING.critic_steps, len(lasts)))
        inputs, found = (np.concatenate(parts, axis=-1) for parts in zip(*map(samples, steps), strict=True))
        kept = lasts[: len(steps)].ravel()
        pace = age**-0.5
        rates = pace * TUNING.critic_rate, pace * TUNING.critic_averaging
        self._critic.learn(
            inputs[:, kept], found[None, kept], TUNING.critic_reuse * age**-TUNING.reuse_decay, *rates
        )


class Starts:
    """States to branch from: a few for each time up to the horizon, renewed as the actor moves on."""

    def __init__(self, course: Course, trial: Rollouts, walkers: Integers) -> None:
        self._rng = course.context.rng
        self._width = max(
            len(walkers), min(64, course.context.simulator.most_states // SIZING.learning_horizon)
        )
        self._horizon = min(course.steps_left, SIZING.learning_horizon)
        self._positions = course.start.take(np.zeros(self._horizon * self._width, np.int64))
        self._filled = np.arange(self._horizon * self._width) < len(walkers)
        self.renew(trial, walkers)

    def draw(self, count: int) -> Positions:
        filled = np.flatnonzero(self._filled)
        # The near future comes first: the rest can still be learnt at later decisions.
        return self._positions.take(
            filled[(len(filled) * self._rng.random(count) ** TUNING.near_bias).astype(np.int64)]
        )

    def renew(self, rollouts: Rollouts, walkers: Integers) -> None:
        """Take in the states along the tracks of `walkers`."""
        fields = zip(*rollouts.track, strict=True)
        found = [
            None if parts[0] is None else np.concatenate([part[walkers] for part in parts])
            for parts in fields
        ]
        times: Any = found[2]
        kept = np.flatnonzero(rollouts.lasts[:, walkers].ravel() & (times < self._horizon))
        places = times[kept] * self._width + np.tile(walkers % self._width, len(rollouts.track))[kept]
        self._filled[places] = True
        for stored, fresh in zip(self._positions, found, strict=True):
            if stored is not None:
                # A mask that the caller gave holds at the root alone.
                stored[places] = True if fresh is None else fresh[kept]
