"""The learner's targets on a deterministic simulator, where the best sibling is truly the best.

A sibling takes a single action repeat. All siblings are kept in a replay buffer, so that each can be valued
again as the critic improves. The critic's targets are Peng's Q(lambda), and the actor's a softmax mean.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from stepswarm.planner.learning.actors import Gaussian
from stepswarm.planner.learning.learner import TUNING as LEARNING
from stepswarm.planner.learning.learner import Branching, Learner
from stepswarm.planner.learning.network import BATCH
from stepswarm.planner.learning.observer import PlainObserver
from stepswarm.planner.rollouts.rollout import StateBatch, rollout
from stepswarm.planner.settings.context import Context
from stepswarm.planner.settings.sizing import timescale
from stepswarm.planner.support.arrays import Flags, Floats, Integers, Singles, Stored, under
from stepswarm.planner.support.errors import UserValueError

LONGEST_REPEAT = 16
MOST_NUMBERS = 2**25  # In the replay buffer.


@dataclass(frozen=True)
class GreedyTuning:
    # Units in a hidden layer, for observations of tens of numbers.
    units: int = 96
    # The action repeat. In a shorter one, actions would differ too little in value.
    repeat_seconds: float = 0.035
    # The time over which rewards are discounted. It covers a few strides of a gait.
    value_seconds: float = 1.4
    # The same in steps, where a step has no duration.
    value_steps: int = 50
    # Parents in a batch. With more, each would get less far on a budget.
    parents: int = 12
    # In `prepare`, the last number of those that take the actor's own action, so that it learns to recover.
    on_policy_parents: int = 8
    # The fewest and the most siblings. With more, too few states are seen.
    siblings: tuple[int, int] = (5, 13)
    # The first and last standard deviation of their actions, as a share of half the range.
    spread: tuple[float, float] = (0.45, 0.22)
    # A walker's mean life, in horizons, so that most samples are of a gait and not of its start.
    life_horizons: int = 6
    # Steps of training at which each schedule is half-way from its first value to its last.
    anneal_steps: int = 500_000
    # Steps after which training tapers off, since the policy then changes little.
    ample_steps: int = 2_000_000
    # A search may lean on the critic once walkers end less often than this in one horizon.
    ready_hazard: float = 0.8
    # The rate at which the probability of an ending is averaged. It is low, since endings are rare.
    hazard_averaging: float = 0.005
    # The last penalty for an ending, in typical values. It starts at 0, or a body would only stand.
    ending_penalty: float = 0.6
    # Consecutive batches in a chunk, whose targets are computed together.
    chunk: int = 16
    # Chunks that are kept. Older ones came from a worse policy.
    most_chunks: int = 150
    # Chunks that a restored network waits for, or it would forget much.
    fewest_chunks: int = 24
    # Simulated steps for each further fit, so that fitting keeps in proportion to simulating.
    steps_per_fit: int = 480
    # Chunks in one fit: the newest, and others at random.
    chunks_per_fit: int = 4
    # Adam's first and last rate.
    rate: tuple[float, float] = (2e-3, 5e-4)
    # The rate at which the weights that are used follow those that are fitted.
    averaging: float = 0.05
    # The lambda of Peng's Q(lambda).
    trace_decay: float = 0.7
    # The critic's unit of output, as a share of a typical value.
    value_unit: float = 0.3
    # A sibling's log weight in the actor's target, for one standard deviation of value.
    inverse_temperature: float = 3.0


TUNING = GreedyTuning()


class Chunk(NamedTuple):
    """Consecutive branchings. The first two axes are (batches, parents).

    Attributes:
        inputs: (..., inputs) of the parent.
        went_on: Whether the parent is the best sibling of the batch before.
        points, scores, ended, reached: (..., siblings, ...) each one's action, score, ending and inputs.
    """

    inputs: Singles
    went_on: Flags
    points: Singles
    scores: Singles
    ended: Flags
    reached: Singles


class GreedyLearner(Learner):
    """It is kept through all episodes. Its unit of time is the action repeat.

    Attributes:
        final_discount: The `discount` after annealing.
        falls: Whether the task is a sustained motion, whose episode ends under the zero action.
        hazard: A walker's recent probability to end in one action repeat.
        n_chunks: Those that it has learnt from.
        is_preparing: Whether it trains with no decision to make, for a policy that may have to act alone.
    """

    actor: Gaussian
    observer: PlainObserver

    def __init__(self, context: Context, n_inputs: int) -> None:
        actor = Gaussian(context, n_inputs, TUNING.units, as_quantities=False)
        super().__init__(context, PlainObserver(n_inputs), actor, TUNING.units)
        horizon: float = TUNING.value_steps
        if (seconds := context.simulator.step_seconds) is not None:
            self.repeat = int(np.clip(round(TUNING.repeat_seconds / seconds), 1, LONGEST_REPEAT))
            horizon = max(2, TUNING.value_seconds / (self.repeat * seconds))
        self.final_discount = min(1 - 1 / horizon, context.settings.discount**self.repeat)
        # The actor's own action, and mirrored pairs.
        self.n_siblings = int(np.clip(3 + 2 * (actor.coordinates.size // 2), *TUNING.siblings))
        self.falls = False
        self.hazard = 0.0
        self.n_chunks = 0
        self.is_preparing = False
        self._took_best = np.ones(TUNING.parents, np.bool_)
        self._batches: list[Chunk] = []
        self._chunks: list[Chunk] = []

    def stored(self) -> Stored:
        facts = [self.repeat, self.final_discount, self.rate, self.experience, self.n_chunks, self.hazard]
        own = self._stored_networks() | {"facts": np.array(facts), "topples": np.array([self.falls], float)}
        return under("skill", own)

    @classmethod
    def restored(cls, context: Context, stored: Stored) -> "GreedyLearner":
        """From the part "skill" of what was stored."""
        repeat, discount, rate, experience, n_chunks, hazard = stored["facts"].tolist()
        if not (1 <= repeat <= LONGEST_REPEAT and 0 <= discount < 1 and min(experience, n_chunks) >= 0):
            raise UserValueError("the skill's action repeat, discount or experience is out of range")
        with context.within(context.codec.snap(stored["span"].reshape(2, -1))):
            learner = cls(context, stored["actor.scaling"].shape[-1])
        learner._restore_networks(stored)
        learner.repeat = int(repeat)
        learner.final_discount = discount
        learner.rate = rate
        learner.experience = int(min(experience, TUNING.ample_steps))  # The env may have changed.
        learner.n_chunks = int(n_chunks)
        learner.hazard = hazard
        learner.falls = bool(stored["topples"].any()) if "topples" in stored else hazard > 0
        return learner

    def test_falling(self, start: StateBatch) -> None:
        """Hold the zero action from `start` for three horizons, or half of what is left of the budget."""
        context = self.context
        length = min(int(3 * self.repeat / (1 - self.final_discount)), context.remaining // 2)
        if length and timescale(context).is_continuing:
            actions = np.tile(context.centre, (length, 1, 1))
            self.falls = bool(rollout(context, start, actions, context.noise.random((length, 1))).ended[0])

    def annealed(self, first: float, last: float) -> float:
        return last + (first - last) / (1 + (self.experience / TUNING.anneal_steps) ** 2)

    @property
    def is_ready(self) -> bool:
        """Whether its walkers outlast the critic's horizon, so that a search may lean on the critic."""
        is_safe = self.hazard < TUNING.ready_hazard * (1 - self.final_discount)
        return is_safe and self.experience >= LEARNING.warmup_steps

    @property
    def typical_value(self) -> float:
        """The discounted score of its recent walkers, as far as they last."""
        return self.rate / (1 - self.final_discount + self.hazard)

    @property
    def _stands(self) -> bool:
        """Whether the task is a sustained motion, whose episode the zero action does not end."""
        return timescale(self.context).is_continuing and not self.falls

    @property
    def discount(self) -> float:
        """For each action repeat. It starts at its square, or learning would settle for standing still."""
        # Where there is no fall to escape, a short horizon would only reward flipping over.
        if self._stands:
            return self.final_discount
        return float(self.final_discount ** self.annealed(2, 1))

    @property
    def spread(self) -> float:
        return self.annealed(*TUNING.spread)

    @property
    def life(self) -> float:
        return TUNING.life_horizons / (1 - self.discount)

    def values(self, inputs: Singles, ended: Flags) -> Floats:
        """(...) the score to come from `inputs` (..., inputs), or a penalty where it has `ended`."""
        values = self.critic(inputs.reshape(-1, inputs.shape[-1]).T)[0].reshape(ended.shape)
        # An ending forfeits the rest of a long episode, of which a discounted value holds only the start.
        penalty = self.annealed(0, TUNING.ending_penalty) * max(0.0, self.rate) / (1 - self.discount)
        # Like a Lagrange multiplier, the penalty grows with the endings in a horizon.
        penalty *= 1 + self.hazard / (1 - self.final_discount)
        return np.where(ended, -penalty, values)

    def _count_parents(self, budget: int, steps_left: int) -> int:
        return TUNING.parents if TUNING.parents * self.n_siblings * self.depth <= steps_left else 0

    def _update(self, branching: Branching) -> Integers:
        rollouts = branching.rollouts
        points = self.actor.coordinates.points(rollouts.actions[0]).astype(np.float32)
        fields = (
            points,
            branching.scores.sum(axis=0, dtype=np.float32),
            rollouts.ended,
            rollouts.track.inputs[-1],
        )
        by_parent: list[Any] = [
            each.reshape(self.n_siblings, -1, *each.shape[1:]).swapaxes(0, 1) for each in fields
        ]
        batch = Chunk(branching.parents.inputs, branching.went_on & self._took_best, *by_parent)
        best = (batch.scores + self.discount * self.values(batch.reached, batch.ended)).argmax(axis=1)
        # Where walkers can fall, their retries show the actor enough trouble.
        n_on_policy = (
            int(self.annealed(0, TUNING.on_policy_parents)) if self.is_preparing and self._stands else 0
        )
        siblings = np.where(np.arange(len(best)) < n_on_policy, 0, best)
        self._took_best = siblings == best
        chosen = np.arange(len(best)), siblings
        self.rate += (0.02 if self.rate else 1) * (float(batch.scores[chosen].mean()) - self.rate)
        self.hazard += TUNING.hazard_averaging * (float(batch.ended[chosen].mean()) - self.hazard)
        self._batches.append(batch)
        if len(self._batches) == TUNING.chunk:
            self._replay(Chunk(*map(np.stack, zip(*self._batches, strict=True))))
            self._batches = []
        return siblings

    def _replay(self, chunk: Chunk) -> None:
        """Store `chunk`, and fit the networks to it and to older ones."""
        room = max(2, min(TUNING.most_chunks, MOST_NUMBERS // sum(field.size for field in chunk)))
        self._chunks = [*self._chunks, chunk][-room:]
        self.n_chunks += 1
        if len(self._chunks) < min(self.n_chunks, room, TUNING.fewest_chunks):
            return
        if len(self._chunks) >= min(self.n_chunks, room) and self.n_chunks.bit_count() == 1:
            self._standardize()
        for _ in range(1 + chunk.scores.size * self.repeat // TUNING.steps_per_fit):
            picks = self.context.rng.integers(len(self._chunks), size=TUNING.chunks_per_fit - 1)
            chunks = [chunk, *(self._chunks[pick] for pick in picks)]
            self._fit(Chunk(*(np.concatenate(parts, axis=1) for parts in zip(*chunks, strict=True))))

    def _standardize(self) -> None:
        chunks = self._chunks[:: 1 + len(self._chunks) // 8]
        inputs = np.concatenate([chunk.reached.reshape(-1, chunk.inputs.shape[-1]) for chunk in chunks])
        size = float(np.mean([abs(chunk.scores).mean() for chunk in chunks])) / (1 - self.discount)
        self.actor.network.standardize(inputs, 1.0)
        self.critic.standardize(inputs, TUNING.value_unit * size or self.critic.unit)

    def _fit(self, chunk: Chunk) -> None:
        worths = chunk.scores + self.discount * self.values(chunk.reached, chunk.ended)
        inputs = chunk.inputs.reshape(-1, chunk.inputs.shape[-1])
        targets = worths.max(axis=2)
        values = self.critic(inputs.T)[0].reshape(targets.shape)
        for time in reversed(range(1, len(targets))):
            surprise = chunk.went_on[time] * (targets[time] - values[time])
            targets[time - 1] += self.discount * TUNING.trace_decay * surprise
        gaps = (worths - worths.max(axis=2, keepdims=True)) / (worths.std(axis=2, keepdims=True) + 1e-30)
        weights = np.exp(TUNING.inverse_temperature * gaps)
        points = np.einsum("tps,tpsn->tpn", weights / weights.sum(axis=2, keepdims=True), chunk.points)
        # Two passes over the samples.
        order = np.concatenate([self.context.rng.permutation(len(inputs)) for _ in range(2)])
        order = np.resize(order, max(BATCH, len(order)))
        rates = self.annealed(*TUNING.rate), TUNING.averaging
        self.critic.fit(inputs, targets.reshape(-1, 1).astype(np.float32), order, *rates)
        self.actor.network.fit(inputs, points.reshape(len(inputs), -1).astype(np.float32), order, *rates)
