"""Returns on the slow families of envs. It needs the extras atari, box2d, minigrid and mujoco."""

from collections.abc import Sequence
from typing import Any

from stepswarm.agents import compare
from stepswarm.agents.evaluation.reports.tables import format_number, format_table
from stepswarm.scripts.benchmarks.shared import option_parser, seeds
from stepswarm.scripts.cli.shared.output import note

# Episodes and settings.
TASKS: dict[str, tuple[int, dict[str, Any]]] = {
    "LunarLander-v3": (10, {}),
    "LunarLander-v3(continuous=True)": (3, {}),
    "InvertedPendulum-v5": (3, {}),
    "MiniGrid-DoorKey-8x8-v0": (10, {"sees": "state"}),
    "ALE/Boxing-v5": (3, {}),
}


def main(argv: Sequence[str] | None = None) -> None:
    parser = option_parser(__doc__)
    parser.add_argument("tasks", nargs="*", default=list(TASKS), metavar="ENV", help="some of the tasks")
    options, lines = parser.parse_args(argv), []
    if unknown := [task for task in options.tasks if task not in TASKS]:
        parser.error(f"{unknown[0]} is not one of {', '.join(TASKS)}")
    for task in options.tasks:
        episodes, settings = TASKS[task]
        found = compare(
            task,
            "stepswarm",
            episodes=len(seeds(options, episodes)),
            seed=options.seed,
            settings=settings | {"workers": 1},
            jobs=options.jobs,
        )
        (row,) = found.rows()
        if row["failures"] or not row["episodes"]:
            raise RuntimeError(str(found))
        shown = ", ".join(f"{name}={value}" for name, value in settings.items()) or "default"
        figures = (row["mean_return"], min(row["returns"]), round(row["milliseconds_per_decision"]))
        lines.append([task, shown, str(row["episodes"]), *map(format_number, figures)])
        note(" | ".join(lines[-1]))
    headings = ["Environment", "Settings", "Episodes", "Mean return", "Lowest", "ms a decision"]
    print(format_table(headings, lines, n_labels=2))


if __name__ == "__main__":
    main()
