"""What `n_jobs=2` gains in rounds of a formula search, beside two independent processes in the same run."""

import argparse
import statistics
from concurrent.futures import ProcessPoolExecutor

import numpy as np

from stepswarm.envs.programs import ProgramRegressor
from stepswarm.scripts.cli.shared.arguments import number, whole_number


def n_rounds(seconds: float, seed: int, n_jobs: int = 1) -> int:
    """On a noisy law, which no fit ends early."""
    rng = np.random.default_rng(0)
    x = rng.uniform(0.2, 40, 100)
    y = 12 * x / (4.7 + x) * rng.normal(1, 0.05, len(x))
    return ProgramRegressor(seconds, n_jobs=n_jobs, random_state=seed).fit(x[:, None], y).n_rounds_


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=number(0.01, 1e5), default=10.0, help="for each search")
    parser.add_argument("--runs", type=whole_number(1), default=3)
    options, ours, apart = parser.parse_args(argv), [], []
    with ProcessPoolExecutor(2) as pool:
        for seed in range(options.runs):
            alone = n_rounds(options.seconds, seed)
            ours.append(n_rounds(options.seconds, seed, 2) / alone)
            apart.append(sum(pool.map(n_rounds, [options.seconds] * 2, (seed, seed + 100))) / alone)
    print(f"n_jobs=2: {statistics.median(ours):.2f}x; two processes: {statistics.median(apart):.2f}x")


if __name__ == "__main__":
    main()
