"""Branchings with all their children, so that each can be valued again as the critic improves."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from stepswarm.planner.learning.network import BATCH
from stepswarm.planner.practice.skill import Skill
from stepswarm.planner.support.arrays import Flags, Singles
from stepswarm.planner.support.penalties import CLIFF, ordinary_size

MOST_NUMBERS = 2**25


@dataclass(frozen=True)
class ReplayTuning:
    # Chunks that are kept. Older ones came from a worse gait.
    most_chunks: int = 150
    # Chunks that a restored network waits for, or it would forget much.
    fewest_chunks: int = 24
    # Simulated steps for each further fit, so that fitting keeps in proportion to simulating.
    steps_per_fit: int = 480
    # Chunks in one fit: the newest, and others at random.
    chunks_per_fit: int = 4
    # Passes over those.
    passes: int = 2
    # Adam's first and last rate.
    rate: tuple[float, float] = (2e-3, 5e-4)
    # The rate at which the weights that are used follow those that are fitted.
    averaging: float = 0.05
    # The lambda of Peng's Q(lambda).
    trace_decay: float = 0.7
    # The critic's unit of output, as a share of a typical value.
    value_unit: float = 0.3
    # A child's log weight in the actor's target, for one standard deviation of value.
    inverse_temperature: float = 3.0


TUNING = ReplayTuning()


class Span(NamedTuple):
    """Consecutive branchings of some walkers. The first two axes are (segments, walkers).

    Attributes:
        inputs: (..., inputs) of the parent.
        points, scores, ended, reached: (..., children, ...) each child's action, score, ending and inputs.
        goes_on: Whether the walker's next parent is the best of these children.
    """

    inputs: Singles
    points: Singles
    scores: Singles
    ended: Flags
    reached: Singles
    goes_on: Flags


class Replay:
    """Fits a skill's networks to the latest spans."""

    def __init__(self, rng: np.random.Generator) -> None:
        self._rng = rng
        self._spans = list[Span]()
        self._ordinary = 0.0

    def learn(self, skill: Skill, span: Span) -> None:
        room = min(TUNING.most_chunks, MOST_NUMBERS // sum(each.size for each in span))
        # At its full size, a huge penalty would drown all else that there is to learn.
        self._ordinary = max(self._ordinary, ordinary_size(span.scores.astype(np.float64)))
        span = span._replace(
            scores=np.maximum(span.scores, -CLIFF * (self._ordinary or 1)).astype(np.float32)
        )
        self._spans = [*self._spans[-max(1, room - 1) :], span]
        skill.n_spans = skill.n_spans + 1
        # A restored skill would forget much if it were fitted to the first few spans alone.
        if len(self._spans) < min(skill.n_spans, room, TUNING.fewest_chunks):
            return
        if len(self._spans) >= min(skill.n_spans, room) and skill.n_spans & (skill.n_spans - 1) == 0:
            self._standardize(skill)
        for _ in range(1 + span.scores.size * skill.hold // TUNING.steps_per_fit):
            picks = self._rng.integers(len(self._spans), size=TUNING.chunks_per_fit - 1)
            spans = [span, *(self._spans[each] for each in picks)]
            self._fit(skill, Span(*(np.concatenate(parts, axis=1) for parts in zip(*spans, strict=True))))

    def _standardize(self, skill: Skill) -> None:
        spans = self._spans[:: 1 + len(self._spans) // 8]
        inputs = np.concatenate([each.reached.reshape(-1, each.inputs.shape[-1]) for each in spans])
        size = float(np.mean([abs(each.scores).mean() for each in spans])) / (1 - skill.discount)
        skill.actor.standardize(inputs, 1.0)
        skill.critic.standardize(inputs, TUNING.value_unit * size or skill.critic.unit)

    def _fit(self, skill: Skill, span: Span) -> None:
        """The critic's targets are Peng's Q(lambda). The actor's are a mean of the better children."""
        worths = skill.worth(span.scores, span.ended, span.reached)
        inputs = span.inputs.reshape(-1, span.inputs.shape[-1])
        targets = worths.max(axis=2)
        values = skill.critic(inputs.T)[0].reshape(span.goes_on.shape)
        for time in reversed(range(len(targets) - 1)):
            surprise = span.goes_on[time] * (targets[time + 1] - values[time + 1])
            targets[time] += skill.discount * TUNING.trace_decay * surprise
        gaps = (worths - worths.max(axis=2, keepdims=True)) / (worths.std(axis=2, keepdims=True) + 1e-30)
        weights = np.exp(TUNING.inverse_temperature * gaps)
        points = np.einsum("twc,twcs->tws", weights / weights.sum(axis=2, keepdims=True), span.points)
        order = np.concatenate([self._rng.permutation(len(inputs)) for _ in range(TUNING.passes)])
        order = np.resize(order, max(BATCH, len(order)))
        rates = (skill.aged(*TUNING.rate), TUNING.averaging)
        skill.critic.fit(inputs, targets.reshape(-1, 1).astype(np.float32), order, *rates)
        skill.actor.fit(inputs, points.reshape(len(inputs), -1).astype(np.float32), order, *rates)
