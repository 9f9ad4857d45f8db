"""What the child process costs: the speed of a copy there, against the same copy in this process."""

import argparse
import statistics
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from functools import partial

import gymnasium as gym
import psutil

from stepswarm.agents import StepSwarmAgent, run_episode
from stepswarm.agents.evaluation.reports.tables import format_number, format_table
from stepswarm.envs.simulators.base import Env
from stepswarm.scripts.benchmarks.problems import PROBLEMS
from stepswarm.scripts.benchmarks.speed import ROUNDS, planner_rate

STOCK = ("CartPole-v1", "Pendulum-v1", "FrozenLake8x8-v1", "Reacher-v5", "LunarLander-v3")
ENVS: dict[str, Callable[[], Env]] = {name: partial(gym.make, name) for name in STOCK}
ENVS |= {name: PROBLEMS[name] for name in ("lost_sales", "job_shop")}


def measure(name: str, seconds: float) -> list[str]:
    """Each rate and the ratio are medians over rounds that alternate between the two."""
    here, there = ENVS[name](), ENVS[name]()
    with (
        closing(StepSwarmAgent(here, seed=0, simulator="unguarded")) as unguarded,
        closing(StepSwarmAgent(there, seed=0, simulator="copy")) as isolated,
    ):
        sides = [(here, unguarded), (there, isolated)]
        for env, agent in sides:
            run_episode(env, agent, seed=0, max_steps=2)
        rounds = [[planner_rate(env, agent, seconds) for env, agent in sides] for _ in range(ROUNDS)]
    rates = [format_number(round(statistics.median(side), -2)) for side in zip(*rounds, strict=True)]
    ratio = statistics.median(in_child / in_process for in_process, in_child in rounds)
    return [name, *rates, f"{ratio:.2f}x"]


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("envs", nargs="*", default=list(ENVS), metavar="ENV", help="some of the envs")
    parser.add_argument("--seconds", type=float, default=1.5, help="for each side in each round")
    options = parser.parse_args(argv)
    if unknown := [name for name in options.envs if name not in ENVS]:
        parser.error(f"{unknown[0]} is not one of {', '.join(ENVS)}")
    process = psutil.Process()
    with suppress(AttributeError):  # macOS cannot keep a process to one core.
        process.cpu_affinity(process.cpu_affinity()[:1])
    rows = [measure(name, options.seconds) for name in options.envs]
    print(format_table(["Environment", "In this process", "In the child", "Ratio"], rows))


if __name__ == "__main__":
    main()
