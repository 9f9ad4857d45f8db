"""Learning curves on FourRooms, with a random start and goal: `OptionsAgent` beside Q-learning."""

import argparse
from typing import Any

import gymnasium as gym
import numpy as np

from stepswarm.agents import OptionsAgent, QLearningAgent, run_episode
from stepswarm.agents.evaluation.reports.tables import format_table
from stepswarm.envs import MDP
from stepswarm.envs.files import replacing
from stepswarm.planner.support.extras import import_extra
from stepswarm.scripts.benchmarks.shared import run_all
from stepswarm.scripts.cli.shared.arguments import whole_number

ENV, SLACK = "stepswarm/FourRooms-v0", 1.5
CURVES: dict[Any, tuple[int, ...]] = {
    OptionsAgent: (300, 1000, 2000, 3000, 10_000, 30_000, 100_000),
    QLearningAgent: (300, 3000, 10_000, 30_000, 100_000, 200_000, 300_000, 500_000, 1_000_000),
}


def success(trial: tuple[Any, int, int, int]) -> float:
    """The share of goals that a newly trained agent reaches within SLACK times the shortest path."""
    kind, training_steps, seed, n_episodes = trial
    shortest = -MDP.from_env(gym.make(ENV, step_reward=-1, goal_reward=-1)).solve(horizon=100).values
    env, reached = gym.make(ENV), 0
    agent = kind(env, seed=seed, training_steps=training_steps)
    for episode_seed in range(seed * n_episodes, (seed + 1) * n_episodes):
        limit = int(SLACK * shortest[env.reset(seed=episode_seed)[0]])
        reached += run_episode(env, agent, seed=episode_seed, max_steps=limit).terminated
    return reached / n_episodes


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plot", default="options.png", metavar="FILE")
    for flag, minimum, default in (
        ("--runs", 1, 3),
        ("--episodes", 1, 500),
        ("--seed", 0, 0),
        ("--jobs", 1, 1),
    ):
        parser.add_argument(flag, type=whole_number(minimum), default=default)
    options = parser.parse_args(argv)
    figure = import_extra("matplotlib.figure", "report").Figure((6.4, 3.6), layout="constrained")
    axes, rows, seeds = figure.subplots(), [], range(options.seed, options.seed + options.runs)
    for kind, steps in CURVES.items():
        trials = [(kind, count, seed, options.episodes) for count in steps for seed in seeds]
        shares = 100 * np.reshape(run_all(success, trials, options.jobs), (len(steps), -1))
        axes.plot(steps, shares.mean(axis=1), marker="o", label=kind.__name__)
        axes.fill_between(steps, shares.min(axis=1), shares.max(axis=1), alpha=0.2)
        rows += [
            [kind.__name__, f"{count:,}", f"{share.mean():.1f}%", f"{share.min():.1f}%"]
            for count, share in zip(steps, shares, strict=True)
        ]
    axes.axhline(95, color="grey", linestyle="--", linewidth=1, label="95%")
    axes.set(xscale="log", xlabel="training steps", ylabel=f"% of goals within {SLACK}x the shortest path")
    axes.set_title(f"FourRooms: mean and range of {options.runs} runs")
    axes.legend(loc="center", frameon=False)
    with replacing(options.plot) as draft:
        figure.savefig(draft, dpi=100)
    print(format_table(["agent", "training steps", "mean", "worst run"], rows))


if __name__ == "__main__":
    main()
