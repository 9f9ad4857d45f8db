"""CMA-ES, through the `cma` library, on the planner's own random stream."""

import functools
import importlib
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from stepswarm.planner.support.arrays import Floats


def new_strategy(mean: Floats, spread: float, size: int | None, rng: np.random.Generator) -> Any:
    """The library's strategy, with `size` members in a generation, or else its own choice."""
    library = _library()
    options = {
        # The library's seeding, and the step-size rule it picks for long vectors, use NumPy's global
        # generator.
        "randn": lambda *shape: rng.standard_normal(shape),
        "seed": np.nan,
        "AdaptSigma": library.sigma_adaptation.CMAAdaptSigmaCSA,
        "CMA_mirrors": 0,
        # Neither messages nor log files.
        "verbose": -10,
    }
    return library.CMAEvolutionStrategy(mean, spread, options | ({} if size is None else {"popsize": size}))


class Maximiser:
    """Searches from `start` (numbers,), with a first standard deviation of `spread`.

    Attributes:
        best, score: The best member so far, and its score.
    """

    def __init__(self, start: Floats, spread: float, rng: np.random.Generator) -> None:
        self._strategy = new_strategy(start, spread, None, rng)
        self.best = start
        self.score = -np.inf

    def run(self, evaluate: Callable[[Floats], Floats], can_afford: Callable[[int], bool]) -> None:
        """Search until it converges, or a generation cannot be afforded.

        Args:
            evaluate: Gives the scores (members,) of members (members, numbers).
            can_afford: Whether so many more members may be evaluated.
        """
        while can_afford(int(self._strategy.popsize)):
            self._generation(evaluate)
            if self._strategy.stop():
                return

    def _generation(self, evaluate: Callable[[Floats], Floats]) -> None:
        if self.score == -np.inf:
            self._strategy.inject([self.best], force=True)  # So that the result is no worse than the start.
        members = np.array(self._strategy.ask())
        scores = evaluate(members)
        if scores.max() > self.score:
            self.best = members[scores.argmax()]
            self.score = float(scores.max())
        self._strategy.tell(list(members), (-scores).tolist())


@functools.cache
def _library() -> Any:
    """It is imported late, since it imports matplotlib where that is installed."""
    with warnings.catch_warnings():
        # It warns on import if it will be unable to plot.
        warnings.simplefilter("ignore")
        return importlib.import_module("cma")
