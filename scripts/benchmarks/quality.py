"""The returns of the default agent, against their targets. Exits with 1 if one is missed."""

import sys
from collections.abc import Sequence

from stepswarm.agents.evaluation.reports.tables import format_table
from stepswarm.scripts.benchmarks.shared import (
    Trial,
    exact_return,
    option_parser,
    play,
    run_all,
    seeds,
    with_error,
)

# Episodes, and the mean return to reach.
CONTROL = {
    "CartPole-v1": (20, 500),
    "MountainCar-v0": (20, -100),
    "Acrobot-v1": (20, -73),
    "Pendulum-v1": (20, -135),
    "MountainCarContinuous-v0": (20, 95),
}
TOY_TEXT = {
    "FrozenLake-v1": (500, 0.70),
    "FrozenLake8x8-v1": (500, 0.85),
    "CliffWalking-v1": (1, -13),
    "CliffWalkingSlippery-v1": (200, -70),
}
TAXI_MARGIN = 0.2
PROGRESS = 0.95  # Of the way from random play to the optimum.


def main(argv: Sequence[str] | None = None) -> int:
    options = option_parser(__doc__).parse_args(argv)
    rows: list[tuple[Trial, float, float | None]] = []
    for name, (episodes, target) in (CONTROL | TOY_TEXT).items():
        trial = Trial(name, seeds(options, episodes))
        rows.append((trial, target, exact_return(trial) if name in TOY_TEXT else None))
    taxi = Trial("Taxi-v4", seeds(options, 100))
    rows.append((taxi, exact_return(taxi) - TAXI_MARGIN, exact_return(taxi)))
    for trial in (
        Trial("stepswarm/RiverSwim-v0", seeds(options, 300)),
        Trial("stepswarm/Chain-v0", seeds(options, 300)),
        *(
            Trial("stepswarm/RandomMDP-v0", seeds(options, 20), keywords={"seed": seed})
            for seed in seeds(options, 10)
        ),
    ):
        floor, optimum = exact_return(trial, optimal=False), exact_return(trial)
        rows.append((trial, floor + PROGRESS * (optimum - floor), optimum))

    cells, n_missed = [], 0
    for (trial, goal, best), returns in zip(
        rows, run_all(play, [row[0] for row in rows], options.jobs), strict=True
    ):
        name = " ".join([trial.env, *(f"{key}={value}" for key, value in trial.keywords.items())])
        missed = bool(returns.mean() < goal)
        n_missed += missed
        exact = "" if best is None else f"{best:.4g}"
        cells.append(
            [name, str(len(returns)), with_error(returns), f"{goal:.4g}", exact, "NO" if missed else "yes"]
        )
    print(format_table(["Environment", "Episodes", "Mean return", "Target", "Exact optimum", "Met"], cells))
    return int(n_missed > 0)


if __name__ == "__main__":
    sys.exit(main())
