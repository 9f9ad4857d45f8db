"""EmpiricalBench (Cranmer, 2023): is the true law the chosen formula, and is it on the front?"""

import argparse
import csv
import functools
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from scipy.optimize import least_squares

from stepswarm.agents.evaluation.reports.tables import format_table
from stepswarm.envs.programs import Program, ProgramRegressor
from stepswarm.envs.programs.forms import read_form
from stepswarm.planner.support.arrays import Floats
from stepswarm.planner.support.extras import import_extra
from stepswarm.scripts.benchmarks.shared import run_all
from stepswarm.scripts.cli.shared.arguments import number, whole_number

N_POINTS = 2000
FARTHEST = 100.0  # The factor by which a constant may differ from its guess.
TOLERANCE = 1e-5  # Of a value's size. It allows for the error of the fit below, and for no other formula.


def is_law(program: Program, law: str, guesses: Mapping[str, float], X: Floats) -> bool:
    """Whether `program` equals `law` for some values of the law's constants, which are near `guesses`.

    The constants are fitted to the program on `X` (rows, columns). The two are then compared wherever the
    law is defined, on those rows with each number multiplied by a factor between a half and two.
    """
    form = read_form(law, program.columns, "")
    start = np.array([guesses[name] for name in form.names])
    predictions = program.predict(X)
    spread = np.median(abs(predictions - np.median(predictions)))
    if not spread > 0:
        return False

    def errors(factors: Floats, points: Floats) -> Floats:
        """(rows,) not finite where the law is undefined, and 1 in size where only the program is."""
        truth = form.evaluate(points.T, (start * factors).tolist())
        found = np.nan_to_num(program.predict(points), nan=1e300, posinf=1e300, neginf=1e300)
        with np.errstate(all="ignore"):
            return np.asarray((truth - found) / (abs(found) + spread))

    factors = least_squares(errors, np.ones(len(start)), args=(X,), xtol=1e-14, ftol=1e-14, gtol=1e-14).x
    # With a constant at 0 or infinity, or of the other sign, a part of the law may be gone.
    if not ((factors > 1 / FARTHEST) & (factors < FARTHEST)).all():
        return False
    rng = np.random.default_rng(0)
    wider = rng.choice(X, N_POINTS) * 2 ** rng.uniform(-1, 1, (N_POINTS, X.shape[1]))
    misses = errors(factors, np.vstack([X, wider]))
    return bool(abs(misses[np.isfinite(misses)]).max() < TOLERANCE)


def attempt(options: argparse.Namespace, problem: dict[str, str]) -> list[str]:
    table = import_extra("pandas", "csv").read_csv(options.folder / f"{problem['name']}.csv")
    X = table.iloc[:, :-1]
    model = ProgramRegressor(options.seconds, random_state=options.seed).fit(X, table.iloc[:, -1])
    guesses = {f"b{place}": float(value) for place, value in enumerate(problem["values"].split(), 1)}
    check = functools.partial(is_law, law=problem["model"], guesses=guesses, X=X.to_numpy(dtype=float))
    verdicts = [check(model.program_), any(check(each.program) for each in model.front_)]
    return [problem["name"], str(model.program_)[:90], *("yes" if each else "no" for each in verdicts)]


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="NAME.csv for each problem, and the laws in index.csv")
    parser.add_argument("--seconds", type=number(0.01, 1e5), default=10.0, help="for each problem")
    parser.add_argument("--seed", type=whole_number(0), default=0)
    parser.add_argument("--jobs", type=whole_number(1), default=1)
    options = parser.parse_args(argv)
    with (options.folder / "index.csv").open(encoding="utf-8") as file:
        rows = run_all(functools.partial(attempt, options), list(csv.DictReader(file)), options.jobs)
    counts = [str(sum(row[place] == "yes" for row in rows)) for place in (2, 3)]
    total = [f"of {len(rows)}", "", *counts]
    print(format_table(["problem", "formula", "chosen", "on the front"], [*rows, total], 2))


if __name__ == "__main__":
    main()
