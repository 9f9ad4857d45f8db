"""Other people's envs: whole decisions against the env's own step, on one core, and play against random.

docs/environments.md says how to install each package.
"""

import statistics
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from stepswarm.agents import RandomAgent, StepSwarmAgent
from stepswarm.agents.evaluation.reports.tables import format_number, format_table
from stepswarm.envs import SeriesResampler
from stepswarm.scripts.benchmarks.shared import option_parser, seeds, with_error
from stepswarm.scripts.benchmarks.speed import loop_rate
from stepswarm.scripts.cli.shared.output import note


class Task(NamedTuple):
    """An env's id, and how it is played. One with a `goal` in its info stops there, and then scores 1."""

    id: str
    episodes: int
    max_steps: int
    budget: int | None = None
    goal: str | None = None
    resample: Any = None


TASKS = {
    "highway": Task("highway_env:highway-fast-v0", 3, 30, 128),
    "PointMaze": Task("gymnasium_robotics:PointMaze_UMaze-v3", 10, 300, goal="success"),
    "parking": Task("highway_env:parking-v0", 2, 100, goal="is_success"),
    "PointMaze_Medium": Task("gymnasium_robotics:PointMaze_Medium-v3", 3, 600, goal="success"),
    "FetchReach": Task("gymnasium_robotics:FetchReach-v4", 10, 50, goal="is_success"),
    "dm_control": Task("shimmy:dm_control/cartpole-swingup-v0", 2, 300),
    "Tetris": Task("tetris_gymnasium.envs:tetris_gymnasium/Tetris", 2, 100, 2048),
    "PushT": Task("gym_pusht:gym_pusht/PushT-v0", 3, 50, 1024),
    "anytrading": Task(
        "gym_anytrading:stocks-v0",
        1,
        20,
        2048,
        resample=SeriesResampler("prices", "signal_features", now="_current_tick"),
    ),
}


def play(env: gym.Env[Any, Any], agent: Any, task: Task, seed: int) -> tuple[float, int, float]:
    """The score; and the steps simulated and seconds taken, from the second decision on."""
    observation, info = env.reset(seed=seed)
    total = 0.0
    steps = 0
    seconds = 0.0
    agent.reset(seed=seed)
    for number in range(task.max_steps):
        started = time.perf_counter()
        action = agent.act(observation, info)
        if number and isinstance(agent, StepSwarmAgent) and agent.last_decision is not None:
            steps = steps + agent.last_decision.simulated_steps
            seconds = seconds + time.perf_counter() - started
        observation, reward, terminated, truncated, info = env.step(action)
        total = total + float(reward) if task.goal is None else float(info[task.goal])
        if terminated or truncated or (task.goal and total):
            break
    return total, steps, seconds


def measure(name: str, episodes: range) -> list[str]:
    task = TASKS[name]
    env = gym.make(task.id)
    agent = StepSwarmAgent(env, budget=task.budget, workers=1, resample=task.resample)
    rounds = []
    for seed in episodes:
        rounds.append((*play(env, agent, task, seed), loop_rate(env, 0.5)))
    scores, steps, seconds, rates = np.array(rounds).T
    random = np.array(
        [play(env, RandomAgent(env), task, seed)[0] for seed in range(episodes[0], episodes[0] + 10)]
    )
    own = statistics.median(rates)
    ours = steps.sum() / seconds.sum()
    figures = [*(format_number(float(f"{each:.2g}")) for each in (own, ours)), f"{ours / own:.2f}x"]
    hidden = ", ".join(agent._simulator.hidden) or "nothing"
    return [name, agent._simulator.name, hidden, *figures, with_error(scores), with_error(random)]


def main(argv: Sequence[str] | None = None) -> None:
    parser = option_parser(__doc__)
    parser.add_argument("tasks", nargs="+", choices=TASKS)
    options = parser.parse_args(argv)
    rows = []
    for name in options.tasks:
        rows.append(measure(name, seeds(options, TASKS[name].episodes)))
        note(" | ".join(rows[-1]))
    headings = ["Task", "Simulator", "Hidden", "env.step loop", "act()", "Ratio", "Score", "Random's"]
    print(format_table(headings, rows, n_labels=3))


if __name__ == "__main__":
    main()
