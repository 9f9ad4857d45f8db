"""The returns of the default agent, beside the exact optimum where that is known."""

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

# Episodes for each.
CONTROL = dict.fromkeys(
    ("CartPole-v1", "MountainCar-v0", "Acrobot-v1", "Pendulum-v1", "MountainCarContinuous-v0"), 20
)
TABULAR = {
    "FrozenLake-v1": 500,
    "FrozenLake8x8-v1": 500,
    "CliffWalking-v1": 1,
    "CliffWalkingSlippery-v1": 200,
    "Taxi-v4": 100,
    "stepswarm/RiverSwim-v0": 300,
    "stepswarm/Chain-v0": 300,
}


def main(argv: Sequence[str] | None = None) -> None:
    options, cells = option_parser(__doc__).parse_args(argv), []
    trials = [Trial(name, seeds(options, episodes)) for name, episodes in (CONTROL | TABULAR).items()]
    trials += [
        Trial("stepswarm/RandomMDP-v0", seeds(options, 20), keywords={"seed": seed})
        for seed in seeds(options, 10)
    ]
    for trial, returns in zip(trials, run_all(play, trials, options.jobs), strict=True):
        name = " ".join([trial.env, *(f"{key}={value}" for key, value in trial.keywords.items())])
        exact = "" if trial.env in CONTROL else f"{exact_return(trial):.4g}"
        cells.append([name, str(len(returns)), with_error(returns), exact])
    print(format_table(["Environment", "Episodes", "Mean return", "Exact optimum"], cells))


if __name__ == "__main__":
    main()
