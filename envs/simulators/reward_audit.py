"""Holding a simulator's predicted rewards to the env's.

An agent is never told its rewards. So real steps are kept, and now and then repeated in a copy of the env.
"""

import math

import numpy as np

from stepswarm.envs.simulators import referee
from stepswarm.envs.simulators.base import SimulatorError, is_check_due
from stepswarm.envs.simulators.copy.engine import Engine
from stepswarm.envs.simulators.isolation.child import ChildLost
from stepswarm.envs.simulators.isolation.remote import Remote
from stepswarm.planner.support.arrays import Floats

EXTREMES_AUDITED = 8  # At once. Of further new highest or lowest rewards, ever fewer are.


class RewardAudit:
    """The unbroken run of real steps since a copy was made, with the rewards that were predicted for them."""

    def __init__(self, remote: Remote, engine_class: type[Engine], margin: float) -> None:
        self._remote = remote
        self._engine_class = engine_class
        self._margin = margin
        self._run: list[tuple[Floats, float]] | None = None
        self._lowest = 0.0
        self._highest = 0.0
        self._n_steps = self._n_extremes = self._n_breaks = self._n_changes = 0
        self._is_possible = True

    def restart(self) -> None:
        """No predicted step has led to the env's state. A user who keeps setting it pays ever less."""
        self._run = None
        self._n_breaks += 1
        if self._n_breaks.bit_count() == 1 or is_check_due(self._n_breaks):
            self._remember()

    def _remember(self) -> None:
        self._run = None
        if not self._is_possible:
            return
        try:
            self._remote.call(referee.remember_state, self._engine_class)
        except ChildLost:
            raise
        except SimulatorError:
            self._is_possible = False  # The env cannot be copied.
            return
        self._run = []
        self._n_changes = self._remote.n_changes

    def note(self, action: Floats, reward: float, budget: int) -> referee.Miss:
        """Add a real step that went as predicted, and audit the run if that is due and fits in `budget`."""
        self._n_steps += 1
        is_due = is_check_due(self._n_steps + 1)
        if self._n_steps == 1:
            self._lowest = self._highest = reward
        if not self._lowest <= reward <= self._highest:
            # A search is drawn to rewards that are wrongly high, and away from those that are wrongly low.
            width = self._highest - self._lowest
            is_far = not self._lowest - width <= reward <= self._highest + width
            self._lowest = min(self._lowest, reward)
            self._highest = max(self._highest, reward)
            self._n_extremes += is_far
            is_due |= is_far and (self._n_extremes <= EXTREMES_AUDITED or self._n_extremes.bit_count() == 1)
        if self._run is not None:
            self._run.append((action, reward))
        if not is_due:
            return referee.Miss(0, None)
        run = self._run if self._run is not None and len(self._run) <= budget else []
        difference = self._first_difference(run) if run else None
        self._remember()
        return referee.Miss(len(run), difference)

    def _first_difference(self, run: list[tuple[Floats, float]]) -> str | None:
        remote = self._remote
        try:
            rewards = remote.resume(
                referee.replay_rewards, np.array([action for action, _ in run]), are_plain=True
            )
        except ChildLost:
            raise
        except SimulatorError:
            return None
        for paid, (_, predicted) in zip(rewards, run, strict=False):
            if not math.isclose(paid, predicted, rel_tol=self._margin, abs_tol=self._margin):
                # The user may have changed a parameter during the run.
                is_same_run = remote.call(referee.has_caught_up, self._margin)
                if is_same_run and remote.n_changes == self._n_changes:
                    return f"the reward of a real step was {paid:g}, where {predicted:g} was predicted"
                return None
        return None
