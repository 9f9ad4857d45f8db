"""Simulated steps a second in whole `act()` calls, against a plain `env.step` loop, on one core."""

import argparse
import statistics
import time
from collections.abc import Sequence

import gymnasium as gym

from stepswarm.agents import StepSwarmAgent, run_episode
from stepswarm.agents.evaluation.tables import format_number, format_table
from stepswarm.envs.simulators.base import Env

TASKS = ("CartPole-v1", "Pendulum-v1", "Acrobot-v1", "FrozenLake8x8-v1", "Taxi-v4")
ROUNDS = 5


def loop_rate(env: Env, seconds: float) -> float:
    """Steps a second of random play. Drawing actions and resetting are not timed."""
    env.action_space.seed(0)
    actions, steps, elapsed = [env.action_space.sample() for _ in range(1000)], 0, 0.0
    while elapsed < seconds:
        env.reset(seed=steps)
        started, stop_at = time.perf_counter(), steps + len(actions)
        while steps < stop_at:
            _, _, terminated, truncated, _ = env.step(actions[steps % len(actions)])
            steps += 1
            if terminated or truncated:
                break
        elapsed += time.perf_counter() - started
    return steps / elapsed


def planner_rate(env: Env, agent: StepSwarmAgent, seconds: float, max_steps: int) -> float:
    """Simulated steps a second of time spent in `act`."""
    steps, elapsed = 0, 0.0
    while elapsed < seconds:
        episode = run_episode(env, agent, seed=steps, max_steps=max_steps)
        steps, elapsed = steps + episode.simulated_steps, elapsed + episode.seconds
    return steps / elapsed


def measure(env: Env, seconds: float, max_steps: int = 200) -> list[str]:
    """The simulator, both rates and their ratio: medians over rounds that alternate between the two."""
    agent = StepSwarmAgent(env)
    run_episode(env, agent, seed=0, max_steps=min(5, max_steps))
    assert agent.last_decision is not None
    rounds = [(loop_rate(env, seconds), planner_rate(env, agent, seconds, max_steps)) for _ in range(ROUNDS)]
    rates = (format_number(round(statistics.median(column), -2)) for column in zip(*rounds, strict=True))
    ratio = statistics.median(planner / loop for loop, planner in rounds)
    return [agent.last_decision.simulator, *rates, f"{ratio:.3g}x"]


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("envs", nargs="*", default=TASKS, metavar="ENV")
    parser.add_argument("--seconds", type=float, default=0.5, help="for each side in each round")
    options = parser.parse_args(argv)
    rows = [[name, *measure(gym.make(name), options.seconds)] for name in options.envs]
    print(format_table(["Environment", "Simulator", "env.step loop", "act()", "Ratio"], rows, n_labels=2))


if __name__ == "__main__":
    main()
