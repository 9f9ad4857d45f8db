"""The learner's targets on a stochastic simulator, which are linear in the returns.

The actor follows a policy gradient. The critic is fitted to n-step returns, and the value is

    value = baseline + trust * critic

The baseline is the user's value function, or else the mean reward for each step left.
`trust` is how well the critic has lately predicted differences between siblings that it had not yet seen.
"""

import copy
from dataclasses import dataclass

import numpy as np

from stepswarm.planner.learning.actors import Categorical, Gaussian
from stepswarm.planner.learning.gated import Gated
from stepswarm.planner.learning.learner import TUNING as LEARNING
from stepswarm.planner.learning.learner import Branching, Learner
from stepswarm.planner.learning.observer import HistoryObserver
from stepswarm.planner.learning.regression import Regression
from stepswarm.planner.rollouts.policies import user_value
from stepswarm.planner.rollouts.rollout import Rollouts, StateBatch, terminal_values
from stepswarm.planner.settings.context import Context
from stepswarm.planner.settings.sizing import TUNING as SIZING
from stepswarm.planner.support.arrays import Floats, Integers, Singles, Stored
from stepswarm.planner.swarm.values import steady_return


@dataclass(frozen=True)
class GradientTuning:
    # Units in a hidden layer. A larger network learns more slowly, and costs more than a step.
    units: int = 32
    # Actions that are compared at one state. With more, fewer states are seen.
    siblings: int = 4
    # Steps that siblings take. Fewer lean on the critic too soon, and more leave too few samples.
    depth: int = 8
    # Steps of training after which that is doubled. The critic's errors then matter more than the noise.
    deepening_steps: int = 1_500_000
    # Walkers in the first batch. Small batches learn sooner. They grow, as large ones run faster.
    first_walkers: int = 192
    # The most steps that count in a new episode, so that learning can follow a change in the env.
    kept_experience: int = 1_000_000
    # The first standard deviation of a tried action, as a share of half the range.
    first_spread: float = 0.25
    # Its power of age. A spread that stayed wide would keep the policy too far from a cliff.
    spread_decay: float = 0.55
    # The actor's fits to each sample, at first.
    actor_reuse: int = 24
    # The same for the critic, which has more samples.
    critic_reuse: int = 3
    # Their power of age, so that fitting costs ever less beside simulating.
    reuse_decay: float = 0.25
    # Adam's first rate for the critic.
    critic_rate: float = 0.012
    # The first rate at which the actor's weights that are used follow those that are fitted.
    actor_averaging: float = 0.1
    # The same for the critic. It is lower, since its targets are noisier.
    critic_averaging: float = 0.03


TUNING = GradientTuning()


class GradientLearner(Learner):
    """Improves an actor of one `kind`, for the episode of `observer`.

    Attributes:
        worst_gap: The largest recent difference between siblings' returns, which a few rollouts may miss.
    """

    observer: HistoryObserver

    def __init__(self, observer: HistoryObserver, kind: type[Gaussian | Categorical]) -> None:
        super().__init__(observer.context, observer, _new_actor(observer, kind), TUNING.units)
        self.n_siblings = min(TUNING.siblings, max(2, self.actor.n_options))
        self.worst_gap = 0.0
        self._trust = 0.0
        self._agreement = np.zeros(2)
        self._forget_samples()

    def _forget_samples(self) -> None:
        self.actor_fit = Regression(self.actor.network, self.context.rng, is_critic=False)
        self._critic_fit = Regression(self.critic, self.context.rng, is_critic=True)

    def stored(self) -> Stored:
        facts = [self.rate, self._trust, self._ordinary, self.worst_gap, self.experience, *self._agreement]
        return self._stored_networks() | {"facts": np.array(facts)}

    def restore(self, stored: Stored) -> None:
        with self.context.within(self.context.codec.snap(stored["span"].reshape(2, -1))):
            self.actor = _new_actor(self.observer, type(self.actor))
        try:
            self._restore_networks(stored)
        finally:
            self._forget_samples()
        self.rate, self._trust, self._ordinary, self.worst_gap, experience = stored["facts"][:5].tolist()
        self._agreement = stored["facts"][5:].reshape(2)
        self.experience = int(np.clip(experience, 0, TUNING.kept_experience))

    def restart(self) -> None:
        """Learn a new actor, for the present sampling range."""
        self.actor = _new_actor(self.observer, type(self.actor))
        self.experience = 0
        self._forget_samples()

    def imitate(self, other: "GradientLearner", rollouts: Rollouts) -> None:
        """Start a Gaussian actor afresh from the actions in `other`'s `rollouts`, and copy its critic."""
        start = StateBatch.at(self.observer.root, len(rollouts.steps), self.observer)
        inputs = np.concatenate([start.inputs[None], rollouts.track.inputs[:-1]])
        moved = rollouts.moved
        actor = Gaussian(self.context, self.observer.n_inputs, TUNING.units, as_quantities=True)
        self.actor = actor
        self.critic = copy.deepcopy(other.critic)
        self._forget_samples()
        targets = actor.coordinates.points(rollouts.actions[moved])
        reuse = LEARNING.warmup_steps / len(targets)
        self.actor_fit.learn(inputs[moved].T, targets.T, reuse, 2 * actor.rate, TUNING.actor_averaging)
        self.rate = other.rate
        self._trust = other._trust
        self._agreement = other._agreement

    def mode(self, start: StateBatch) -> Floats:
        """(width,) the present actor's likeliest action, for a batch of one."""
        return self.actor.mode(start)

    def recent_worst_gap(self) -> float:
        return self.worst_gap

    def value(self, context: Context, batch: StateBatch) -> Floats:
        """(walkers,) the score to come, for walkers whose episode goes on."""
        return np.asarray(self._baseline(batch) + self._trust * self.critic(batch.inputs.T)[0])

    def _baseline(self, batch: StateBatch) -> Floats:
        if (value := user_value(self.context)) is not None:
            return value(self.context, batch)
        return steady_return(self.rate, batch.left, self.observer.discount)

    @property
    def depth(self) -> int:
        depth = TUNING.depth * (2 if self.experience > TUNING.deepening_steps else 1)
        return min(depth, self.observer.root.steps_left or depth)

    @property
    def spread(self) -> float:
        return float(TUNING.first_spread * self.age**-TUNING.spread_decay)

    @property
    def life(self) -> float:
        return SIZING.learning_horizon / TUNING.depth / 2

    def _count_parents(self, budget: int, steps_left: int) -> int:
        cost = self.n_siblings * self.depth
        # A budget is split into four batches or more, unless each would be under 1/32 of the steps so far.
        most = min(self.context.simulator.most_states, max(budget // 4, self.experience // 32))
        wanted = int(TUNING.first_walkers * TUNING.depth * np.sqrt(self.age))
        count = min(wanted, max(most, cost), steps_left) // cost
        return 0 if count < 4 and 2 * steps_left < budget else count

    def _update(self, branching: Branching) -> Integers:
        settings = self.context.settings
        age = self.age
        window = min(self.experience, LEARNING.oldest * LEARNING.schedule_unit)
        forgetting = min(1, 4 * int(branching.rollouts.steps.sum()) / window)
        returns = self._returns(branching)
        scores = returns[0].reshape(self.n_siblings, -1)
        self.worst_gap = max((1 - forgetting) * self.worst_gap, np.ptp(scores, axis=0).max())
        pace = age**-0.5
        reuse = age**-TUNING.reuse_decay
        if settings.uses("actor"):
            targets = self.actor.gradient_targets(branching.tried, scores, age, forgetting)
            rates = pace * self.actor.rate, pace * TUNING.actor_averaging
            self.actor_fit.learn(branching.parents.inputs.T, targets, reuse * TUNING.actor_reuse, *rates)
        if settings.uses("critic"):
            inputs, targets = self._critic_samples(branching.rollouts, returns)
            rates = pace * TUNING.critic_rate, pace * TUNING.critic_averaging
            self._critic_fit.learn(inputs.T, targets[None], reuse * TUNING.critic_reuse, *rates)
        return np.asarray(self.context.rng.integers(self.n_siblings, size=scores.shape[1]))

    def _returns(self, branching: Branching) -> Floats:
        """(steps + 1, walkers) the score from the start, and after each step."""
        scores = branching.scores
        lasts = branching.rollouts.lasts
        if lasts.any():
            self.rate += (0.2 if self.rate else 1) * (scores[lasts].mean() - self.rate)
        beyond = terminal_values(self.context, self.observer.root, branching.rollouts, self.value)
        returns = np.vstack([scores, beyond])
        for step in reversed(range(len(scores))):
            returns[step] += self.observer.discount * returns[step + 1]
        return returns

    def _critic_samples(self, rollouts: Rollouts, returns: Floats) -> tuple[Singles, Floats]:
        """(samples, inputs) and (samples,), from the first two steps, whose returns hold most steps.

        The first step's also measure `trust`, before the critic has seen them.
        """
        track = rollouts.track.take(slice(2))
        lasts = rollouts.lasts[:2]
        targets = returns[1 : 1 + len(lasts)] - self._baseline(track.flattened()).reshape(lasts.shape)
        predicted = (self.critic(track.inputs[0].T)[0] * lasts[0]).reshape(self.n_siblings, -1)
        predicted = (predicted - predicted.mean(axis=0, dtype=np.float64)).ravel()
        self._agreement = 0.9 * self._agreement + (predicted @ (targets[0] * lasts[0]), predicted @ predicted)
        self._trust = float(np.clip(self._agreement[0] / (self._agreement[1] or 1), 0, 1))
        return track.inputs[lasts], targets[lasts]


def _new_actor(observer: HistoryObserver, kind: type) -> Gaussian | Categorical:
    n_inputs = observer.n_inputs
    if kind is Gated:
        return Gated(observer.context, n_inputs, TUNING.units)
    if kind is Gaussian:
        return Gaussian(observer.context, n_inputs, TUNING.units, as_quantities=True)
    return Categorical(observer.context, n_inputs, TUNING.units, observer.root.mask is not None)
