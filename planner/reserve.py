"""An episode's reserve: steps beyond its decisions' budgets, for searches over the whole episode.

It is kept in seconds as a simulator counts them. No clock is read, so a seed still fixes the actions.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from stepswarm.planner.rollouts.replay import draw_plans, replay
from stepswarm.planner.settings.context import Context
from stepswarm.planner.settings.sizing import TUNING as SIZING
from stepswarm.planner.simulation.simulator import Root


@dataclass(frozen=True)
class ReserveTuning:
    # The least and the most seconds. The first action waits for them, unless nothing improves.
    seconds: tuple[float, float] = (6.0, 60.0)
    # Between those, the seconds for each step of the episode.
    seconds_a_step: float = 0.065
    # The share of the user's budget or time limit that a search may take in the reserve's place.
    limited_share: float = 0.75
    # On a simulator that is not compiled, the share of the episode's default budgets that it is instead.
    borrowed_share: float = 0.85


TUNING = ReserveTuning()


class Reserve:
    """That of one episode. With a budget of the user's there is none, and searches draw on that budget.

    Attributes:
        grant: The steps and the seconds that take its place, in training that is no part of a decision.
    """

    grant: tuple[float, float] | None = None

    def __init__(self, context: Context) -> None:
        self._context = context
        self._seconds_spent = 0.0
        self.n_decisions = 0

    def renew(self) -> None:
        """After a surprise, add the seconds of the `n_decisions` since the last one, to search again."""
        self._seconds_spent = max(0.0, self._seconds_spent - TUNING.seconds_a_step * self.n_decisions)
        self.n_decisions = 0

    @contextmanager
    def drawn(self, length: int, overhead: float) -> Iterator[None]:
        """The block's budget is all that is left, for an episode of `length` steps.

        Args:
            overhead: The nanoseconds that the search adds to each simulated step.
        """
        context = self._context
        settings = context.settings
        step_seconds = 1e-9 * (context.simulator.step_nanoseconds + overhead)
        seconds = float(np.clip(TUNING.seconds_a_step * length, *TUNING.seconds)) - self._seconds_spent
        if not context.simulator.is_quick:
            # The step is priced so that each later decision's part of the reserve is its budget's share.
            step_seconds = TUNING.seconds_a_step / (TUNING.borrowed_share * context.simulator.default_budget)
            seconds = TUNING.seconds_a_step * length - self._seconds_spent
        if settings.time_limit is not None:
            seconds = min(seconds, TUNING.limited_share * settings.time_limit)
        steps = int(seconds / step_seconds)
        if settings.budget is not None:
            steps = min(
                int(TUNING.limited_share * context.remaining), context.remaining - settings.least_budget
            )
        if self.grant is not None:
            steps = int(
                min(self.grant[0] - context.total, TUNING.limited_share * self.grant[1] / step_seconds)
            )
        is_extra = settings.budget is None or self.grant is not None
        with context.apart(max(0, steps), is_extra=is_extra), context.on_side_streams():
            yield
            self._seconds_spent += step_seconds * context.spent

    def episode_length(self, root: Root, most_numbers: int, n_episodes: int) -> int | None:
        """The steps until the time limit, or else those of a random episode.

        It is None if their actions would have over `most_numbers`, or if `n_episodes` could not be afforded.
        """
        context = self._context
        most = most_numbers // context.codec.width
        with self.drawn(root.steps_left or most, 0):
            most = min(most, context.remaining // n_episodes)
            if root.steps_left is not None:
                return root.steps_left if root.steps_left <= most else None
            # Masks have to be obeyed one step at a time, which is slow for a single walker.
            most = most if root.mask is None else min(most, SIZING.endless_steps)
            if most < 2:
                return None
            steps = int(replay(context, root, draw_plans(context, most, 1), 1)[1].item())
        return steps if steps < most else None
