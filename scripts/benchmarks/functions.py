"""`minimize` beside CMA-ES with restarts and SciPy's differential evolution, at equal evaluations.

Each seed shifts the function, so that its minimum lies anywhere in the middle 80% of the box. A cell gives
the median evaluations to reach 1e-8, and how many runs did; or if too few did, the median best value.
"""

import contextlib
import importlib
import itertools
import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.optimize import differential_evolution

from stepswarm.envs import minimize
from stepswarm.envs.functions.catalogue import CATALOGUE
from stepswarm.planner.support.arrays import Floats
from stepswarm.scripts.benchmarks.shared import option_parser, run_all, seeds
from stepswarm.scripts.cli.shared.arguments import whole_number

MINIMA = {"sphere": 0, "rosenbrock": 1, "rastrigin": 0, "ackley": 0}  # In every coordinate, unshifted.
DIMENSIONS = (2, 10)
TARGET = 1e-8
RUNS = 11


class Finished(Exception):
    """The target is reached, or the evaluations are spent."""


class Problem:
    """A shifted function that counts points one by one, and stops every method by the same rule."""

    def __init__(self, name: str, dimensions: int, seed: int, limit: int) -> None:
        self._function, (self.low, self.high), _ = CATALOGUE[name]
        # A stream of its own, or a method with the same seed could draw the minimum itself.
        shares = np.random.default_rng([seed, dimensions]).uniform(0.1, 0.9, dimensions)
        self._shift = self.low + shares * (self.high - self.low) - MINIMA[name]
        self.bounds, self.limit = [(self.low, self.high)] * dimensions, limit
        self.evaluations, self.best = 0, math.inf

    def __call__(self, points: Floats) -> Floats:
        """(points,) the values at `points` (points, dimensions)."""
        values = self._function(points - self._shift)
        for value in values.tolist():
            self.evaluations, self.best = self.evaluations + 1, min(self.best, value)
            if self.best <= TARGET or self.evaluations == self.limit:
                raise Finished
        return values


def swarm(problem: Problem, seed: int, sampler: str | None = None) -> None:
    minimize(
        problem, problem.bounds, seed=seed, max_evaluations=problem.limit, vectorized=True, sampler=sampler
    )


def plain_cma(problem: Problem, seed: int) -> None:
    """The library's own bounds and stopping rules, with a doubled population at each restart."""
    cma = importlib.import_module("cma")
    rng = np.random.default_rng(seed)
    dimensions = len(problem.bounds)
    options = {"bounds": [problem.low, problem.high], "verbose": -10, "seed": np.nan}
    options["randn"] = lambda *shape: rng.standard_normal(shape)
    while True:
        start = rng.uniform(problem.low, problem.high, dimensions)
        strategy = cma.CMAEvolutionStrategy(start, 0.3 * (problem.high - problem.low), options)
        while not strategy.stop():
            points = strategy.ask()
            strategy.tell(points, problem(np.array(points)).tolist())
        options["popsize"] = 2 * strategy.popsize


def scipy_evolution(problem: Problem, seed: int) -> None:
    """SciPy's defaults, final polish included, started again whenever it stops."""
    rng = np.random.default_rng(seed)
    while True:
        differential_evolution(lambda point: problem(point[None])[0], problem.bounds, rng=rng)


METHODS: dict[str, Callable[[Problem, int], None]] = {
    "Swarm": swarm,
    "Swarm, CMA-ES by score": partial(swarm, sampler="cma"),
    "Swarm, CMA-ES by virtual reward": partial(swarm, sampler="cma_virtual_reward"),
    "Plain CMA-ES": plain_cma,
    "Differential evolution": scipy_evolution,
}


class Run(NamedTuple):
    method: str
    name: str
    dimensions: int
    seed: int
    limit: int


def measure(run: Run) -> tuple[float, float]:
    """The evaluations to reach the target, infinite if it was missed, and the best value."""
    problem = Problem(run.name, run.dimensions, run.seed, run.limit)
    with contextlib.suppress(Finished):
        METHODS[run.method](problem, run.seed)
    return problem.evaluations if problem.best <= TARGET else math.inf, problem.best


def cell(results: list[tuple[float, float]]) -> str:
    evaluations, best = np.median(results, axis=0)
    reached = sum(count < math.inf for count, _ in results)
    return (f"{evaluations:,.0f}" if evaluations < math.inf else f"f = {best:.2g}") + f" ({reached})"


def main(arguments: list[str] | None = None) -> None:
    parser = option_parser(__doc__)
    parser.add_argument("--evaluations", type=whole_number(1), default=10_000, help="for each dimension")
    options = parser.parse_args(arguments)
    print(f"| Function | {' | '.join(METHODS)} |\n|---|{'--:|' * len(METHODS)}")
    for dimensions, name in itertools.product(DIMENSIONS, MINIMA):
        limit, cells = options.evaluations * dimensions, []
        for method in METHODS:
            runs = [Run(method, name, dimensions, seed, limit) for seed in seeds(options, RUNS)]
            cells.append(cell(run_all(measure, runs, options.jobs)))
        print(f"| {name.title()}, {dimensions}-D | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
