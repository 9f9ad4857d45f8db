"""Play envs from PyPI at default settings. A score of 0 is random play, and 1 is a short rule."""

import contextlib
import random
import time
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from gymnasium.wrappers import TimeLimit

from stepswarm.agents import RandomAgent, StepSwarmAgent
from stepswarm.agents.evaluation.reports.tables import format_table
from stepswarm.scripts.benchmarks.shared import option_parser, seeds
from stepswarm.scripts.benchmarks.strangers.tasks import TASKS, Task
from stepswarm.scripts.cli.shared.arguments import add_keywords
from stepswarm.scripts.cli.shared.output import note

Player = Callable[[Any, Any, int], Any]  # Of an observation, its info, and the steps so far.


def mean_return(task: Task, env: Any, player: Player, episodes: range) -> float:
    total = 0.0
    for seed in episodes:
        # Several of these envs draw from the global generators.
        random.seed(seed)
        np.random.seed(seed)  # noqa: NPY002
        seen, info = env.reset(seed=seed) if isinstance(env, TimeLimit) else (env.reset(), {})
        for step in range(task.steps):
            seen, reward, terminated, truncated, info = env.step(player(seen, info, step))
            total += float(reward)
            if terminated or truncated:
                break
    return total / len(episodes)


def measure(task: Task, episodes: range, **settings: Any) -> tuple[str, float, list[float]]:
    """The simulator, the score, and the seconds of each decision."""
    env = task.make()
    at_random = RandomAgent(env, seed=0)
    low = mean_return(task, env, lambda seen, info, step: at_random.act(seen, info), episodes)
    high = mean_return(task, env, lambda seen, info, step: task.rule(env.unwrapped, seen, step), episodes)
    seconds: list[float] = []

    def plan(seen: Any, info: Any, step: int) -> Any:
        started = time.perf_counter()
        action = agent.act(seen, info)
        seconds.append(time.perf_counter() - started)
        return action

    env = task.make()
    with contextlib.closing(StepSwarmAgent(env, seed=0, **settings)) as agent:
        own = mean_return(task, env, plan, episodes)
    assert agent.last_decision is not None
    return agent.last_decision.simulator, (own - low) / (abs(high - low) or 1), seconds


def main(argv: Sequence[str] | None = None) -> None:
    parser = option_parser(__doc__)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    add_keywords(parser, "--set", "a setting of the agent; repeatable")
    options = parser.parse_args(argv)
    rows = []
    for name in options.tasks:
        task = TASKS[name]
        with warnings.catch_warnings(action="ignore"):
            simulator, score, seconds = measure(task, seeds(options, task.episodes), **dict(options.set))
        rows.append([name, simulator, f"{score:.2f}", f"{seconds[0]:.0f}", f"{np.median(seconds):.2g}"])
        note(" | ".join(rows[-1]))
    headings = ["Env", "Simulator", "Score", "First decision, s", "Median decision, s"]
    print(format_table(headings, rows, n_labels=2))
