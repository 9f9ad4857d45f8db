"""Every planner on the classic-control and tabular tasks, at two budgets.

StepSwarm plays at its defaults. Each baseline gets, for each task and budget, the best of its default and of
three fixed horizons, found on other seeds.
"""

import argparse
from collections.abc import Sequence
from pathlib import Path

from stepswarm.agents import compare
from stepswarm.agents.evaluation.reports.tables import (
    Row,
    format_estimate,
    format_number,
    format_return,
    format_table,
)
from stepswarm.agents.intervals import mean_of
from stepswarm.scripts.benchmarks.shared import option_parser, seeds
from stepswarm.scripts.cli.shared.arguments import whole_number
from stepswarm.scripts.cli.shared.output import note

BASELINES = ("shooting", "cem", "mppi", "mcts")
BUDGETS = (2048, 32_768)
HORIZONS = (None, 12, 48, 128)  # Of equals, the first is taken.
TUNING_SEED = 10**6
# Episodes to report, episodes to tune on, and a time limit for an env that has none.
TASKS = {
    "CartPole-v1": (10, 6, None),
    "MountainCar-v0": (20, 8, None),
    "Acrobot-v1": (20, 8, None),
    "Pendulum-v1": (20, 20, None),
    "MountainCarContinuous-v0": (10, 3, None),
    "FrozenLake-v1": (100, 100, None),
    "FrozenLake8x8-v1": (50, 30, None),
    "CliffWalking-v1": (5, 3, 200),
    "CliffWalkingSlippery-v1": (20, 10, 200),
    "Taxi-v4": (20, 10, None),
    "stepswarm/RiverSwim-v0": (20, 10, None),
    "stepswarm/Chain-v0": (20, 10, None),
    "stepswarm/RandomMDP-v0": (20, 10, None),
}


def play(options: argparse.Namespace, task: str, budget: int, agents: list[str], tuning: bool) -> list[Row]:
    n_reported, n_tuned, limit = TASKS[task]
    folder = f"{task.rpartition('/')[2]}-{budget}" + "-tuning" * tuning
    rows = compare(
        task,
        agents,
        budgets=budget,
        episodes=len(seeds(options, n_tuned if tuning else n_reported)),
        seed=options.seed + TUNING_SEED * tuning,
        max_steps=limit,
        out=options.out and Path(options.out, folder),
        jobs=options.jobs,
    ).rows()
    for row in rows:
        if row["failures"]:
            raise RuntimeError(f"{row['agent']} failed on {task}: {row['failures'][0]['reason']}")
    return rows


def _with_margin(row: Row) -> str:
    """With Student's interval throughout, so that the columns read alike."""
    estimate = mean_of(row["returns"], [None] * row["episodes"])
    return format_return(row) if estimate.low is None else format_estimate(*estimate)


def table_line(options: argparse.Namespace, task: str, budget: int) -> list[str]:
    names = options.baselines
    variants = {f"{name}(horizon={horizon})": (name, horizon) for name in names for horizon in HORIZONS}
    tried = sorted(play(options, task, budget, list(variants), True), key=lambda row: -row["mean_return"])
    chosen = [next(row["agent"] for row in tried if variants[row["agent"]][0] == name) for name in names]
    swarm, *others = play(options, task, budget, ["stepswarm", *chosen], False)
    winners = [variants[row["agent"]][0] for row in others if (row["difference_low"] or 0) > 0]
    ahead = all((row["difference_high"] or 0) < 0 for row in others)
    return [
        task.rpartition("/")[2],
        str(swarm["episodes"]),
        _with_margin(swarm),
        *(f"{_with_margin(row)} [{variants[row['agent']][1] or 'default'}]" for row in others),
        format_number(swarm["optimum"]),
        f"behind {', '.join(winners)}" if winners else "best" if ahead else "tied",
    ]


def main(argv: Sequence[str] | None = None) -> None:
    parser = option_parser(__doc__)
    parser.add_argument("tasks", nargs="*", default=list(TASKS), metavar="ENV", help="some of the tasks")
    parser.add_argument("--budget", type=whole_number(1), nargs="+", default=BUDGETS)
    parser.add_argument("--baselines", nargs="+", choices=BASELINES, default=BASELINES)
    parser.add_argument("--out", metavar="DIR", help="store episodes here, and resume from here")
    options = parser.parse_args(argv)
    if unknown := [task for task in options.tasks if task not in TASKS]:
        parser.error(f"{unknown[0]} is not one of {', '.join(TASKS)}")
    for budget in options.budget:
        lines = []
        for task in options.tasks:
            lines.append(table_line(options, task, budget))
            note(" | ".join(lines[-1]))
        headings = [
            f"Budget {budget:,}",
            "Episodes",
            "stepswarm",
            *options.baselines,
            "Optimum",
            "StepSwarm is",
        ]
        print(format_table(headings, lines), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
