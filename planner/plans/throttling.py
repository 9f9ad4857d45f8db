"""Spending less while a plan of continuous actions is settled, as when a pendulum stands upright.

A search is calm if its best path earns about what the last plan predicted, over the first half of that plan,
and no less in its last half than in its first. An unstable plant goes wrong at the plan's end first.
After a few calm searches in a row, most are light. A light one that is not calm is followed at once by a full
one, so a disturbance gets nearly the whole budget.
"""

from dataclasses import dataclass

from stepswarm.planner.settings.context import Context
from stepswarm.planner.settings.sizing import TUNING as SIZING
from stepswarm.planner.settings.sizing import swarm_steps, timescale
from stepswarm.planner.support.arrays import Floats
from stepswarm.planner.swarm.search import Finalists


@dataclass(frozen=True)
class ThrottleTuning:
    # A change under this share of the spread of scores is not worth a full search.
    tolerance: float = 1e-4
    # Every so many throttled searches, one is full, so that each window gets its turn again.
    full_every: int = 6
    # With fewer walkers, a throttled search would not notice a disturbance.
    fewest_walkers: int = 32


TUNING = ThrottleTuning()


class Throttle:
    """Counts the calm searches in a row."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._n_calm = 0
        settings = context.settings
        self._applies = settings.uses("throttling")

    def light_budget(self, horizon: int) -> int:
        """The budget of a light search, or 0 if a full one is due."""
        budget = int(SIZING.light_share * self._context.remaining)
        n_throttled = self._n_calm - timescale(self._context).calm_searches + 1
        is_light = n_throttled > 0 and n_throttled % TUNING.full_every
        least = max(TUNING.fewest_walkers * horizon, swarm_steps(self._context.settings, horizon))
        return budget if is_light and budget >= least else 0

    def note(self, found: Finalists, predicted: Floats) -> bool:
        """Count a search, and return whether it was calm. `predicted` (steps,) is the kept plan's rewards."""
        is_calm = False
        half = len(predicted) // 2
        if self._applies and half and not self._context.simulator.random:
            values = found.ballot.values
            path = found.best_path()
            change = sum(path.rewards[:half].tolist()) - sum(predicted[:half].tolist())
            late_drop = sum(path.rewards[:half].tolist()) - sum(path.rewards[-half:].tolist())
            late_loss = self._context.settings.sign * late_drop
            spread = values[values.argmax()] - values[values.argmin()]
            is_calm = not path.ended and max(abs(change), late_loss) < TUNING.tolerance * spread
        self._n_calm = self._n_calm + 1 if is_calm else 0
        return is_calm
