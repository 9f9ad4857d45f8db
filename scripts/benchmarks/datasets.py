"""Formula search on scikit-learn's bundled data, beside linear models; and its cost on large tables."""

import argparse
import functools
import resource
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np
from sklearn import datasets
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import KFold, StratifiedKFold, cross_val_score, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from stepswarm.agents.evaluation.reports.tables import format_table
from stepswarm.envs.programs import ProgramClassifier, ProgramRegressor
from stepswarm.scripts.benchmarks.shared import run_all, with_error
from stepswarm.scripts.cli.shared.arguments import number, whole_number

NAMES = ("iris", "wine", "breast_cancer", "diabetes")
ROUNDS = 30


def cross_validated(seconds: float, seed: int, name: str) -> list[str]:
    X, y = getattr(datasets, f"load_{name}")(return_X_y=True)
    regress = y.dtype.kind == "f"
    folds = (KFold if regress else StratifiedKFold)(5, shuffle=True, random_state=seed)
    model = (ProgramRegressor if regress else ProgramClassifier)(seconds, random_state=seed)
    linear = make_pipeline(StandardScaler(), LinearRegression() if regress else LogisticRegression())
    ours = cross_validate(model, X, y, cv=folds, return_estimator=True, error_score="raise")
    size = np.median([fitted.program_.size for fitted in ours["estimator"]])
    scores = (ours["test_score"], cross_val_score(linear, X, y, cv=folds))
    return [name, "R²" if regress else "accuracy", *map(with_error, scores), f"{size:g}"]


def large_table(n_rows: int, seed: int) -> list[str]:
    """A fixed number of rounds on 20 columns with 1% noise. Run it in a new process, for its peak memory."""
    rng = np.random.default_rng(seed)
    X = rng.uniform(1, 3, (n_rows, 20))
    y = X[:, 0] * X[:, 7] / X[:, 12] + np.sin(2 * X[:, 3])
    y += 0.01 * y.std() * rng.standard_normal(n_rows)
    ProgramRegressor(None, max_rounds=1).fit(X[:50], y[:50])
    start = time.perf_counter()
    model = ProgramRegressor(None, max_rounds=ROUNDS, random_state=seed).fit(X, y)
    seconds, peak = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return [
        f"{n_rows:,}",
        f"{seconds:.1f}",
        f"{peak:,.0f}",
        f"{1 - model.score(X, y):.2g}",
        str(model.program_.size),
    ]


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=number(0.01, 1e5), default=5.0, help="for each fold")
    parser.add_argument(
        "--rows", type=whole_number(50), nargs="+", default=[1000, 10_000, 100_000, 1_000_000]
    )
    parser.add_argument("--seed", type=whole_number(0), default=0)
    parser.add_argument("--jobs", type=whole_number(1), default=1)
    options = parser.parse_args(argv)
    rows = run_all(functools.partial(cross_validated, options.seconds, options.seed), NAMES, options.jobs)
    print(format_table(["data", "score", "program", "linear model", "median size"], rows, 2), end="\n\n")
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        rows = list(pool.map(functools.partial(large_table, seed=options.seed), options.rows))
    print(format_table(["rows", f"seconds for {ROUNDS} rounds", "peak MB", "loss", "size"], rows, 0))


if __name__ == "__main__":
    main()
