"""A trial of whole policies: each is rolled out from the root, and all on the same noise."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from stepswarm.planner.learning.rollouts import Course, Policy, Positions, user_value
from stepswarm.planner.settings.context import Context
from stepswarm.planner.settings.sizing import TUNING as SIZING
from stepswarm.planner.support.arrays import Floats, Integers
from stepswarm.planner.swarm.search import Advice
from stepswarm.planner.swarm.values import return_beyond


@dataclass(frozen=True)
class EvaluationTuning:
    # The fewest and the most rollouts of a policy. The latter shows a difference of a few percent.
    tries: tuple[int, int] = (4, 512)
    # Standard errors by which a policy must be beaten, to be displaced.
    switch_z: float = 2.0


TUNING = EvaluationTuning()


class Given(NamedTuple):
    """The user's policy."""

    context: Context

    def __call__(self, positions: Positions, draws: Floats) -> Floats:
        return self.context.simulator.suggest_allowed(positions.states, positions.masks, float(draws[0]))


class Uniform(NamedTuple):
    """The sampler's draws, which never get stuck as a poor policy may. Siblings take the same."""

    context: Context

    def __call__(self, positions: Positions, draws: Floats) -> Floats:
        distinct, groups = np.unique(draws, return_inverse=True)
        return self.context.sampler(len(distinct), 1, self.context.rng)[0][groups]


class Advised(NamedTuple):
    """Takes `advice` where it has any, and follows `policy` elsewhere."""

    advice: Advice
    policy: Policy

    def __call__(self, positions: Positions, draws: Floats) -> Floats:
        rows, is_known = self.advice(positions.times, positions.keys)
        return rows if is_known.all() else np.where(is_known[:, None], rows, self.policy(positions, draws))


class Feedback(NamedTuple):
    """A policy that outlasts its decision: copies of a `course` and its actor, or None for the user's."""

    course: Course
    actor: Policy | None

    def policy(self, context: Context) -> Policy:
        return self.actor or Given(context)


class Trial:
    """Rolls out each of `policies`, as far and as often as `budget` allows. They are known by their keys.

    Attributes:
        depth: The steps that were allowed to each rollout.
    """

    def __init__(self, course: Course, policies: dict[Any, Policy], budget: int) -> None:
        context = course.context
        each = budget // len(policies)
        self._course = course
        self._members = list(policies)
        # The promise to play no worse than the user's policy holds as far as it is followed.
        farthest = SIZING.endless_steps if context.simulator.suggests else SIZING.learning_horizon
        fewest, most = TUNING.tries if context.simulator.random else (1, 1)
        self.depth = max(
            1, min(course.steps_left, farthest, max(each // fewest, min(each, SIZING.learning_horizon)))
        )
        room = context.simulator.most_states // (self.depth * len(policies))
        self._n_tries = n_tries = max(1, min(each // self.depth, most, room))

        def panel(positions: Positions, draws: Floats) -> Floats:
            spans = (slice(first, first + n_tries) for first in range(0, len(draws), n_tries))
            return np.concatenate(
                [
                    act(positions.part(span), draws[span])
                    for act, span in zip(policies.values(), spans, strict=True)
                ]
            )

        start = course.start.take(np.zeros(n_tries, np.int64))
        self.rollouts = course.roll_out(start, len(policies), panel, self.depth, tracks=True)
        self._scores = course.scores(self.rollouts, context.settings.discount, user_value(context))

    def walkers(self, key: Hashable) -> Integers:
        """Those of `rollouts` that followed one policy."""
        return self._members.index(key) * self._n_tries + np.arange(self._n_tries)

    def margin(
        self, key: Hashable, incumbent: Hashable, caution: float = 0.0, worst_gap: float = 0.0
    ) -> float:
        """How much higher one policy scored than another, less `caution` standard errors. See `race`."""
        gaps = self._scores[self.walkers(key)] - self._scores[self.walkers(incumbent)]
        if not self._course.context.simulator.random:
            return float(gaps.mean())
        error = gaps.std(ddof=1) / np.sqrt(len(gaps)) if len(gaps) > 1 else abs(gaps[0])
        return float(gaps.mean() - caution * np.hypot(error, worst_gap / len(gaps)))

    def expected(self, key: Hashable) -> tuple[float, float]:
        """The return of one policy for the rest of the episode, and its standard error."""
        course = self._course
        settings = self._course.context.settings
        walkers = self.walkers(key)
        rewards = self.rollouts.rewards[:, walkers]
        returns = settings.sign * self._scores[walkers]
        if not course.context.simulator.estimates:
            beyond = return_beyond(settings, rewards.mean(axis=1), course.root.steps_left)
            returns = settings.worth(rewards) + beyond * self.rollouts.lasts[-1, walkers].any()
        return float(returns.mean()), float(
            returns.std(ddof=1) / np.sqrt(len(returns)) if len(returns) > 1 else np.nan
        )
