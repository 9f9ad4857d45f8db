"""What each part of the algorithm buys: mean returns with one part at a time turned off."""

from collections.abc import Sequence
from typing import Any

from stepswarm.agents.evaluation.reports.tables import format_table
from stepswarm.planner.settings.settings import PARTS
from stepswarm.scripts.benchmarks.shared import Trial, option_parser, play, run_all, seeds

# A short name; then the id, the episodes and the env's keywords.
TASKS: dict[str, tuple[str, int, dict[str, Any]]] = {
    "CartPole": ("CartPole-v1", 20, {}),
    "MountainCar": ("MountainCar-v0", 20, {}),
    "Acrobot": ("Acrobot-v1", 40, {}),
    "Pendulum": ("Pendulum-v1", 20, {}),
    "Continuous car": ("MountainCarContinuous-v0", 5, {}),
    "Regulator": ("stepswarm.scripts.benchmarks.regulator:Regulator-v0", 2, {}),
    "FrozenLake": ("FrozenLake-v1", 50, {}),
    "Taxi": ("Taxi-v4", 20, {}),
    "Gamble": ("stepswarm.scripts.benchmarks.gamble:Gamble-v0", 5, {"drift": True}),
}
# At the default budget, every variant holds the pole up. Compiled, the gamble's states would repeat.
SETTINGS: dict[str, dict[str, Any]] = {
    "CartPole": {"budget": 512},
    "Gamble": {"simulator": "copy", "without": ("actor", "critic")},
}
# The benchmark `chance` has the ablation of the first two. The others need a default budget.
ELSEWHERE = ("actor", "critic", "whole_episodes", "shield")
VARIANTS: dict[str, dict[str, Any]] = {
    "Default": {},
    **{f"Without {part}": {"without": (part,)} for part in PARTS if part not in ELSEWHERE},
    'algorithm="fmc"': {"algorithm": "fmc"},
}


def combine(first: dict[str, Any], second: dict[str, Any]) -> dict[str, Any]:
    return first | second | {"without": (*first.get("without", ()), *second.get("without", ()))}


def main(argv: Sequence[str] | None = None) -> None:
    options = option_parser(__doc__).parse_args(argv)
    trials = [
        Trial(env, seeds(options, episodes), combine(settings, SETTINGS.get(task, {})), keywords)
        for settings in VARIANTS.values()
        for task, (env, episodes, keywords) in TASKS.items()
    ]
    results = iter(run_all(play, trials, options.jobs))
    rows = [[variant, *(f"{next(results).mean():.4g}" for _ in TASKS)] for variant in VARIANTS]
    print(format_table(["Setting", *TASKS], rows))


if __name__ == "__main__":
    main()
