"""How many Feynman formulas are recovered, on one core each. The rivals need gplearn and pyoperon."""

import argparse
import csv
import functools
import time
import warnings
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from stepswarm.agents.evaluation.reports.tables import format_table
from stepswarm.envs.programs.data import read_data
from stepswarm.envs.programs.forms import read_form
from stepswarm.envs.programs.search.synthesis import Synthesis
from stepswarm.planner import Settings
from stepswarm.planner.support.arrays import Floats
from stepswarm.scripts.benchmarks.shared import run_all
from stepswarm.scripts.cli.shared.arguments import number, whole_number

N_ROWS, N_FRESH = 500, 2000
WIDER = 0.25  # Half of the fresh points come from ranges stretched upwards by this share.
RECOVERED, EXACT = 1e-10, 1e-18
Fitted = tuple[Callable[[Floats], Floats], int]  # A predictor and its size, in the method's own units.


class Formula(NamedTuple):
    name: str
    text: str
    ranges: dict[str, tuple[float, float]]

    def sample(self, count: int, rng: np.random.Generator, wider: float = 0.0) -> tuple[Floats, Floats]:
        """Points (rows, variables) and their values (rows,), where the formula has one."""
        low, high = np.array(list(self.ranges.values())).T
        points = rng.uniform(low, high + wider * (high - low), (count, len(low)))
        values = read_form(self.text, tuple(self.ranges), "").evaluate(points.T)
        return points[np.isfinite(values)], values[np.isfinite(values)]


def read_formulas(path: Path) -> list[Formula]:
    """The file's own count of variables is wrong in some rows, so their names are counted instead."""
    with path.open(encoding="utf-8-sig", newline="") as file:
        rows = [row for row in csv.DictReader(file) if row["Formula"]]
    return [
        Formula(row["Filename"], row["Formula"], {
            row[f"v{i}_name"]: (float(row[f"v{i}_low"]), float(row[f"v{i}_high"]))
            for i in range(1, 11) if row.get(f"v{i}_name")
        })
        for row in rows
    ]  # fmt: skip


def _swarm(X: Floats, y: Floats, seconds: float, seed: int, without: tuple[str, ...] = ()) -> Fitted:
    program = (
        Synthesis(read_data(X, y), seed=seed, settings=Settings(without=without)).run(seconds).chosen.program
    )
    return program.predict, program.size


def operon(X: Floats, y: Floats, seconds: float, seed: int, **options: Any) -> Fitted:
    model = import_module("pyoperon.sklearn").SymbolicRegressor(
        allowed_symbols="add,sub,mul,div,square,sqrt,sin,cos,asin,tanh,exp,log,constant,variable",
        optimizer_iterations=10, population_size=500, generations=10**6, max_evaluations=10**12,
        epsilon=1e-13, max_time=max(1, round(seconds)), n_threads=1, random_state=seed, **options,
    ).fit(X, y)  # fmt: skip
    return model.predict, model.stats_["model_length"]


def _gplearn(X: Floats, y: Floats, seconds: float, seed: int) -> Fitted:
    exp = import_module("gplearn.functions").make_function(
        function=lambda x: np.exp(np.minimum(x, 100)), name="exp", arity=1, wrap=False
    )
    model = import_module("gplearn.genetic").SymbolicRegressor(
        function_set=("add", "sub", "mul", "div", "sqrt", "log", "sin", "cos", exp), generations=1,
        warm_start=True, random_state=seed,
    )  # fmt: skip
    # It has no time limit of its own, and may finish the generation that it is in.
    deadline = time.perf_counter() + seconds
    while model.fit(X, y)._program.raw_fitness_ > 1e-12 and time.perf_counter() < deadline:
        model.generations += 1
    # The others fit a scale and an offset, so it gets them too.
    slope, offset = np.linalg.lstsq(np.column_stack([model.predict(X), np.ones(len(y))]), y)[0]
    return lambda points: slope * model.predict(points) + offset, model._program.length_


METHODS: dict[str, Callable[[Floats, Floats, float, int], Fitted]] = {
    "stepswarm": _swarm,
    "no-cloning": functools.partial(_swarm, without=("cloning",)),
    "pyoperon": operon,
    "gplearn": _gplearn,
}


def attempt(method: str, options: argparse.Namespace, formula: Formula) -> tuple[float, float, int, float]:
    """The normalised squared error on all fresh points and on those in range, the size, and the seconds."""
    rng = np.random.default_rng([options.seed, *formula.name.encode()])
    X, y = formula.sample(N_ROWS, rng)
    inside, outside = formula.sample(N_FRESH // 2, rng), formula.sample(N_FRESH // 2, rng, WIDER)
    y = y + options.noise * y.std() * rng.standard_normal(len(y))
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        start = time.perf_counter()
        predict, size = METHODS[method](X, y, options.seconds, options.seed)
        seconds = time.perf_counter() - start
        fresh = (np.concatenate([inside[0], outside[0]]), np.concatenate([inside[1], outside[1]]))
        errors = [
            np.mean(np.square(predict(points) - values)) / values.var() for points, values in (fresh, inside)
        ]
    everywhere, in_range = np.nan_to_num(errors, nan=np.inf).tolist()
    return everywhere, in_range, size, seconds


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path, help="FeynmanEquations.csv, or another list in its format")
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    parser.add_argument("--seconds", type=number(0.01, 1e5), default=10.0, help="for each formula")
    parser.add_argument(
        "--noise", type=number(0, 10), default=0.0, help="as a share of y's standard deviation"
    )
    parser.add_argument("--every", type=whole_number(1), default=1, help="take one formula in this many")
    parser.add_argument("--seed", type=whole_number(0), default=0)
    parser.add_argument("--jobs", type=whole_number(1), default=1, help="formulas at a time")
    options = parser.parse_args(argv)
    formulas, rows, missed = read_formulas(options.file)[:: options.every], [], []
    for method in options.methods:
        results = run_all(functools.partial(attempt, method, options), formulas, options.jobs)
        errors, in_range, sizes, seconds = np.array(results).T
        bars = (options.noise**2 / 10, options.noise**2) if options.noise else (RECOVERED, EXACT)
        counts = [f"{((in_range if options.noise else errors) < bar).sum()}" for bar in bars]
        rows.append(
            [method, *counts, f"{np.median(in_range):.2g}", f"{np.median(sizes):g}", f"{seconds.mean():.1f}"]
        )
        if not options.noise and (errors >= RECOVERED).sum() <= 12:
            names = [
                formula.name for formula, error in zip(formulas, errors, strict=True) if error >= RECOVERED
            ]
            missed.append(f"{method} missed: {', '.join(names) or 'none'}")
    headings = [
        "method",
        *(f"error < {bar:g}" for bar in bars),
        "median error",
        "median size",
        "mean seconds",
    ]
    print(format_table(headings, rows), f"of {len(formulas)} formulas", *missed, sep="\n")


if __name__ == "__main__":
    main()
