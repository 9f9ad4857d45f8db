"""Return against budget."""

from collections.abc import Sequence

from stepswarm.agents.evaluation.reports.tables import format_table
from stepswarm.scripts.benchmarks.shared import Trial, option_parser, play, run_all, seeds, with_error

BUDGETS = (512, 2048, 8192, 32_768, 131_072)
TASKS = ("MountainCar-v0", "Acrobot-v1", "Pendulum-v1", "MountainCarContinuous-v0")


def main(argv: Sequence[str] | None = None) -> None:
    options = option_parser(__doc__).parse_args(argv)
    trials = [Trial(task, seeds(options, 20), {"budget": budget}) for budget in BUDGETS for task in TASKS]
    results = iter(run_all(play, trials, options.jobs))
    rows = [[f"{budget:,}", *(with_error(next(results)) for _ in TASKS)] for budget in BUDGETS]
    print(format_table(["Budget", *TASKS], rows))


if __name__ == "__main__":
    main()
