"""Simulated steps a second in whole `act()` calls, against a plain `env.step` loop, on one core."""

import argparse
import functools
import statistics
import time
from collections.abc import Sequence
from contextlib import closing
from typing import Any

from stepswarm.agents import RandomAgent, StepSwarmAgent, run_episode
from stepswarm.agents.evaluation.entries.envs import read_envs
from stepswarm.agents.evaluation.reports.tables import format_number, format_table
from stepswarm.envs.simulators.base import METHODS, SEES, Env
from stepswarm.scripts.benchmarks.problems import PROBLEMS as SMALL
from stepswarm.scripts.benchmarks.shared import MAX_STEPS
from stepswarm.scripts.benchmarks.working.problems import PROBLEMS as WORKING
from stepswarm.scripts.cli.shared.arguments import whole_number
from stepswarm.scripts.cli.shared.output import note

TASKS = ("CartPole-v1", "Pendulum-v1", "Acrobot-v1", "FrozenLake8x8-v1", "Taxi-v4")
ROUNDS = 5
EPISODES = 4  # Of random play, which the plain loop repeats.
# The project's own problems, small and of working size.
OWN = {**SMALL, **{f"working/{name}": problem.make for name, problem in WORKING.items()}}


def random_episode(env: Env, seed: int) -> list[Any]:
    """The actions of random play, which keep to any masks."""
    agent = RandomAgent(env, seed=seed)
    observation, info = env.reset(seed=seed)
    actions: list[Any] = []
    while len(actions) < MAX_STEPS:
        actions.append(agent.act(observation, info))
        observation, _, terminated, truncated, info = env.step(actions[-1])
        if terminated or truncated:
            break
    return actions


def loop_rate(env: Env, seconds: float) -> float:
    """Steps a second of random play. Drawing actions and resetting are not timed."""
    episodes = [random_episode(env, seed) for seed in range(EPISODES)]
    steps = 0
    elapsed = 0.0
    while elapsed < seconds:
        for seed, actions in enumerate(episodes):
            env.reset(seed=seed)
            started = time.perf_counter()
            for action in actions:
                env.step(action)
            elapsed += time.perf_counter() - started
            steps += len(actions)
    return steps / elapsed


def planner_rate(env: Env, agent: StepSwarmAgent, seconds: float) -> float:
    """Simulated steps a second of time spent in `act`, from an episode's second decision on."""
    steps, elapsed = 0, 0.0
    while elapsed < seconds:
        observation, info = env.reset(seed=steps)
        agent.reset()
        action = agent.act(observation, info)
        while elapsed < seconds:
            observation, _, terminated, truncated, info = env.step(action)
            if terminated or truncated:
                break
            started = time.perf_counter()
            action = agent.act(observation, info)
            elapsed += time.perf_counter() - started
            steps += agent.last_decision.simulated_steps if agent.last_decision else 0
    return steps / elapsed


def measure(env: Env, seconds: float, workers: int, budget: int | None, sees: str, kind: str) -> list[str]:
    """The simulator, both rates and their ratio: medians over rounds that alternate between the two.

    With several workers, the rate to compare with is that of one worker.
    """
    # An episode that was searched whole would leave the later decisions nothing to do.
    settings: dict[str, Any] = {
        "budget": budget,
        "sees": sees,
        "simulator": kind,
        "without": "whole_episodes",
    }
    build = functools.partial(StepSwarmAgent, env, seed=0, **settings)
    alone = build(workers=1)
    with closing(build(workers=workers)) as agent:
        simulator = run_episode(env, agent, seed=0, max_steps=5).simulator
        rounds = [
            (
                loop_rate(env, seconds) if workers == 1 else planner_rate(env, alone, seconds),
                planner_rate(env, agent, seconds),
            )
            for _ in range(ROUNDS)
        ]
    rates = (format_number(round(statistics.median(column), -2)) for column in zip(*rounds, strict=True))
    return [simulator, *rates, f"{statistics.median(planner / other for other, planner in rounds):.3g}x"]


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("envs", nargs="*", default=TASKS, metavar="ENV")
    parser.add_argument("--problems", action="store_true", help="the small and the working problems instead")
    parser.add_argument("--seconds", type=float, default=1.0, help="for each side in each round")
    parser.add_argument("--simulator", choices=METHODS, default="auto")
    parser.add_argument("--workers", type=whole_number(1), default=1, help="compare so many with one")
    parser.add_argument("--budget", type=whole_number(1))
    parser.add_argument("--sees", choices=SEES, default="shown")
    options, rows = parser.parse_args(argv), []
    makers = {name: entry.make for name, entry in read_envs(options.envs, {}, None).items()}
    for name, make in (OWN if options.problems else makers).items():
        settings = options.seconds, options.workers, options.budget, options.sees, options.simulator
        rows.append([name, *measure(make(), *settings)])
        note(" | ".join(rows[-1]))
    sides = ["env.step loop", "act()"] if options.workers == 1 else ["1 worker", f"{options.workers} workers"]
    print(format_table(["Environment", "Simulator", *sides, "Ratio"], rows, n_labels=2))
    print(f"The median ratio is {statistics.median(float(row[-1][:-1]) for row in rows):.3g}x.")


if __name__ == "__main__":
    main()
