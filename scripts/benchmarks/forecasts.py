"""How `expected_return` compares with the return that then follows, on the yardstick's problems."""

import contextlib
import io
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor

import numpy as np

from stepswarm.agents import StepSwarmAgent
from stepswarm.agents.evaluation.reports.tables import format_table
from stepswarm.planner.support.arrays import Floats
from stepswarm.scripts.benchmarks.shared import AGENT_SEEDS, option_parser, seeds, with_error
from stepswarm.scripts.benchmarks.yardstick.tasks import TASKS
from stepswarm.scripts.cli.shared.output import note


def play(name: str, seed: int) -> Floats:
    """(2, steps) what each decision expected, or NaN; and what followed. It is empty if play was cut."""
    task = TASKS[name]
    env = task.make()
    agent = StepSwarmAgent(env, seed=seed + AGENT_SEEDS, **{"workers": 1, **task.settings})
    observation, info = env.reset(seed=seed)
    expected = []
    rewards = []
    # Each agent would say again what is hidden.
    with contextlib.closing(agent), contextlib.redirect_stderr(io.StringIO()):
        for _ in range(task.max_steps):
            observation, reward, terminated, truncated, info = env.step(agent.act(observation, info))
            assert agent.last_decision is not None
            expected.append(agent.last_decision.expected_return)
            rewards.append(float(reward))
            if terminated or truncated:
                return np.array([expected, np.cumsum(rewards[::-1])[::-1]], float)
    return np.zeros((2, 0))


def summary(episodes: list[Floats]) -> list[str]:
    """The share of decisions with a figure; the means of each episode's first one; and the mean error."""
    stated = [each[:, ~np.isnan(each[0])] for each in episodes]
    share = sum(each.shape[1] for each in stated) / max(1, sum(each.shape[1] for each in episodes))
    stated = [each for each in stated if each.size]
    if not stated:
        return ["0%", "-", "-", "-"]
    first = np.array([each[:, 0] for each in stated])
    size = np.mean([abs(each[1]).max() for each in episodes if each.size]) or 1
    errors = np.array([(each[0] - each[1]).mean() for each in stated])
    return [
        f"{share:.0%}",
        f"{first[:, 0].mean():.4g}",
        with_error(first[:, 1]),
        with_error((100 * errors / size).round(1)),
    ]


def main(argv: Sequence[str] | None = None) -> None:
    parser = option_parser(__doc__)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, metavar="NAME")
    options = parser.parse_args(argv)
    names = options.tasks or [name for name, task in TASKS.items() if task.n_quick and task.max_steps == 1000]
    rows = []
    with ProcessPoolExecutor(options.jobs) as pool:
        trials = {
            name: [pool.submit(play, name, seed) for seed in seeds(options, TASKS[name].n_quick or 1)]
            for name in names
        }
        for name, futures in trials.items():
            rows.append([name, str(len(futures)), *summary([each.result() for each in futures])])
            note(" | ".join(rows[-1]))
    headings = ["Decisions with a figure", "The first figure", "What followed", "Mean error, % of the return"]
    print(format_table(["Task", "Episodes", *headings], rows))


if __name__ == "__main__":
    main()
