"""Spending less while a plan of continuous actions is settled, as when a pendulum stands upright.

A search is calm if its best path earns about what the kept plan promised, over the first half of that plan.
After a few calm searches in a row, most are light. A light one that is not calm is followed at once by a full
one, so a disturbance gets nearly the whole budget.
"""

from stepswarm.planner.settings.context import Context
from stepswarm.planner.support.arrays import Floats
from stepswarm.planner.swarm.search import Finalists

TOLERANCE = 1e-4  # Of the gap between the best and the worst path.
CALM_BEFORE_REST = 3  # One for each window of polishing.
FULL_EVERY = 6
LIGHT_SHARE, FEWEST_WALKERS = 1 / 16, 32


class Rest:
    """Counts the calm searches in a row."""

    def __init__(self, context: Context) -> None:
        self._context, self._n_calm = context, 0
        settings, simulator = context.settings, context.simulator
        sized = settings.n_walkers is not None or settings.step_epochs is not None
        self._applies = settings.uses("resting") and not sized and simulator.step_seconds is None

    def light_budget(self, horizon: int) -> int:
        """The budget of a light search, or 0 if a full one is due."""
        budget, n_rested = int(LIGHT_SHARE * self._context.remaining), self._n_calm - CALM_BEFORE_REST + 1
        return budget if n_rested > 0 and n_rested % FULL_EVERY and budget >= FEWEST_WALKERS * horizon else 0

    def note(self, found: Finalists, promised: Floats) -> bool:
        """Count a search, and return whether it was calm. `promised` (steps,) is the kept plan's rewards."""
        is_calm, half = False, len(promised) // 2
        if self._applies and half and not self._context.simulator.random:
            values, path = found.ballot.values, found.best_path()
            change = sum(path.rewards[:half].tolist()) - sum(promised[:half].tolist())
            is_calm = not path.ended and abs(change) < TOLERANCE * (
                values[values.argmax()] - values[values.argmin()]
            )
        self._n_calm = self._n_calm + 1 if is_calm else 0
        return is_calm
