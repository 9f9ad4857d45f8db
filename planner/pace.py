"""Turning a time limit into a budget, so that a search is sized to finish and not cut off half-way."""

import time
from dataclasses import dataclass

import numpy as np

from stepswarm.planner.rollouts.replay import replay
from stepswarm.planner.settings.context import Context
from stepswarm.planner.simulation.simulator import Root

PROBE_WALKERS = 8


@dataclass(frozen=True)
class PaceTuning:
    # The share of `time_limit` that a search is sized to fill, since speed varies.
    time_share: float = 0.8


TUNING = PaceTuning()


class Pace:
    """Remembers how fast the last search ran."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._rate: float | None = None
        self._started = 0.0
        self._spent_before = 0

    def start(self, root: Root) -> None:
        """Lower the decision's budget to what its time limit allows."""
        context = self._context
        settings = self._context.settings
        if settings.time_limit is None:
            return
        if self._rate is None and context.remaining >= 2 * PROBE_WALKERS + settings.least_budget:
            plans = context.sampler(PROBE_WALKERS, 1, context.rng)[0][np.newaxis]
            # Twice, because the first call may have to load compiled code.
            for _ in range(2):
                self._started = time.perf_counter()
                self._spent_before = context.spent
                replay(context, root, plans, 1)
            self.stop()
        self._started = time.perf_counter()
        self._spent_before = context.spent
        if self._rate is not None:
            affordable = int(TUNING.time_share * self._rate * (context.deadline - self._started))
            context.budget = min(context.budget, context.spent + max(affordable, settings.least_budget, 16))

    def stop(self) -> None:
        steps = self._context.spent - self._spent_before
        self._rate = steps / max(1e-9, time.perf_counter() - self._started)
