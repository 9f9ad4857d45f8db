"""NIST's nonlinear regressions: the formula that the search chooses, and a fit of the certified form."""

import argparse
import csv
import functools
from pathlib import Path

import numpy as np

from stepswarm.agents.evaluation.reports.tables import format_table
from stepswarm.envs.programs import ProgramRegressor
from stepswarm.planner.support.extras import import_extra
from stepswarm.scripts.benchmarks.shared import run_all
from stepswarm.scripts.cli.shared.arguments import number, whole_number

MARGIN = 1.05  # On the certified residual sum of squares.


def attempt(options: argparse.Namespace, problem: dict[str, str]) -> list[str]:
    table = import_extra("pandas", "csv").read_csv(options.folder / f"{problem['name']}.csv")
    X, y = table.iloc[:, :-1], table.iloc[:, -1]
    found = ProgramRegressor(options.seconds, random_state=options.seed).fit(X, y)
    ratio = np.square(found.predict(X) - y).sum() / float(problem["rss"])
    count, most = len(found.program_.constants), int(problem["n_parameters"])
    fitted = ProgramRegressor(options.seconds, form=problem["model"], random_state=options.seed).fit(X, y)
    ours = np.array([fitted.program_.constants[f"b{place + 1}"] for place in range(most)]).T
    certified = np.array([problem[key].split() for key in ("values", "standard_deviations")], dtype=float)
    digits = -np.log10(abs(ours / certified - 1).max(axis=1) + 1e-11)
    reached = "yes" if ratio <= MARGIN and count <= most else "no"
    figures = [f"{ratio:.3g}", f"{count} of {most}", reached, *(f"{each:.1f}" for each in digits)]
    return [problem["name"], str(found.program_)[:70], *figures]


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="NAME.csv for each problem, and the answers in index.csv")
    parser.add_argument("--seconds", type=number(0.01, 1e5), default=10.0, help="for each problem")
    parser.add_argument("--seed", type=whole_number(0), default=0)
    parser.add_argument("--jobs", type=whole_number(1), default=1)
    options = parser.parse_args(argv)
    with (options.folder / "index.csv").open(encoding="utf-8") as file:
        rows = run_all(functools.partial(attempt, options), list(csv.DictReader(file)), options.jobs)
    headings = ["RSS to certified", "constants", "reached", "form: digits of values", "of deviations"]
    print(format_table(["problem", "formula", *headings], rows, 2))
    print(f"reached: {sum(row[4] == 'yes' for row in rows)} of {len(rows)}")


if __name__ == "__main__":
    main()
