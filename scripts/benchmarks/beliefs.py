"""Play partially observed problems, and measure the regret against Bayes-optimal play."""

import time
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from gymnasium.wrappers import TimeLimit

from stepswarm.agents import StepSwarmAgent
from stepswarm.agents.evaluation.reports.tables import format_table
from stepswarm.envs.simulators.base import Env
from stepswarm.scripts.benchmarks.partial_problems import PROBLEMS
from stepswarm.scripts.benchmarks.shared import AGENT_SEEDS, option_parser, run_all, seeds, with_error
from stepswarm.scripts.cli.shared.arguments import add_keywords
from stepswarm.scripts.cli.shared.output import note

EPISODES = 30


def play(name: str, settings: dict[str, Any] | None, seed: int) -> tuple[float, float, float]:
    """The return, the regret and the seconds of a decision; with no `settings`, those of the naive rule."""
    kind, judge_class = PROBLEMS[name]
    env: Env = TimeLimit(kind(), kind.steps)
    judge = judge_class()
    agent = None if settings is None else StepSwarmAgent(env, seed=seed + AGENT_SEEDS, **settings)
    observation, info = env.reset(seed=seed)
    total = regret = seconds = 0.0
    for _ in range(kind.steps):
        started = time.perf_counter()
        action = judge.naive(observation) if agent is None else agent.act(observation, info)
        seconds += time.perf_counter() - started
        regret += judge.regret(observation, action)
        observation, reward, _, _, info = env.step(action)
        total += float(reward)
    return total, regret, seconds / kind.steps


def main(argv: Sequence[str] | None = None) -> None:
    parser = option_parser(__doc__)
    parser.add_argument("--problems", nargs="+", choices=PROBLEMS, default=list(PROBLEMS))
    add_keywords(parser, "--set", "a setting of the agent; repeatable")
    options, rows = parser.parse_args(argv), []
    episodes = seeds(options, EPISODES)
    for name in options.problems:
        returns, regrets, seconds = np.transpose(
            run_all(partial(play, name, dict(options.set)), episodes, options.jobs)
        )
        naive = np.mean(run_all(partial(play, name, None), episodes, options.jobs), axis=0)[1]
        shares = with_error(100 * (1 - regrets / naive))
        times = f"{1000 * np.median(seconds):.0f}"
        rows.append(
            [
                name,
                str(len(episodes)),
                with_error(returns),
                with_error(regrets),
                f"{naive:.3g}",
                shares,
                times,
            ]
        )
        note(" | ".join(rows[-1]))
    headings = [
        "Problem",
        "Episodes",
        "Mean return",
        "Regret",
        "Naive rule's",
        "% of the way",
        "ms a decision",
    ]
    print(format_table(headings, rows))


if __name__ == "__main__":
    main()
