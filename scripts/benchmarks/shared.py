"""What the benchmarks have in common."""

import argparse
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from typing import Any, TypeVar

import gymnasium as gym
import numpy as np
from tqdm import tqdm

from stepswarm.agents import StepSwarmAgent, run_episode
from stepswarm.envs import make_simulator
from stepswarm.envs.simulators.families.tables import TableSimulator
from stepswarm.envs.tabular.solvers.solve import expected_returns
from stepswarm.planner.support.arrays import Floats
from stepswarm.scripts.cli.shared.arguments import whole_number

AGENT_SEEDS = 2**20  # An agent's seed must say nothing of the env's draws.
MAX_STEPS = 1000  # For an env with no time limit.
Item = TypeVar("Item")
Value = TypeVar("Value")


@dataclass(frozen=True)
class Trial:
    """Episodes of one env, played by a `StepSwarmAgent` with `settings`."""

    env: str
    seeds: range
    settings: dict[str, Any] = field(default_factory=dict)
    keywords: dict[str, Any] = field(default_factory=dict)


def play(trial: Trial) -> Floats:
    """(episodes,) the returns."""
    env = gym.make(trial.env, **trial.keywords)
    agent = StepSwarmAgent(env, **trial.settings)
    return np.array(
        [run_episode(env, agent, seed=seed, max_steps=MAX_STEPS).total_reward for seed in trial.seeds]
    )


def exact_return(trial: Trial) -> float:
    """The expected return of optimal play in a tabular env, from the trial's own starts."""
    env = gym.make(trial.env, **trial.keywords)
    simulator = make_simulator(env)
    assert isinstance(simulator, TableSimulator)
    assert env.spec is not None
    values = expected_returns(simulator.table, None, env.spec.max_episode_steps or MAX_STEPS, optimal=True)
    return float(np.mean([values[env.reset(seed=seed)[0]] for seed in trial.seeds]))


def run_all(function: Callable[[Item], Value], items: Sequence[Item], jobs: int) -> list[Value]:
    if jobs == 1:
        return [function(item) for item in tqdm(items, leave=False)]
    with ProcessPoolExecutor(jobs) as pool:
        return list(tqdm(pool.map(function, items), total=len(items), leave=False))


def option_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--seed", type=whole_number(0), default=0, help="the first episode's seed")
    parser.add_argument(
        "--jobs", type=whole_number(1), default=1, help="processes; the results do not depend on it"
    )
    parser.add_argument(
        "--episodes", type=whole_number(1), help="at most this many for each task, for a quick look"
    )
    return parser


def seeds(options: argparse.Namespace, episodes: int) -> range:
    return range(options.seed, options.seed + min(episodes, options.episodes or episodes))


def with_error(returns: Floats) -> str:
    """The mean and its standard error."""
    error = returns.std(ddof=1) / np.sqrt(len(returns)) if len(returns) > 1 else 0.0
    return f"{returns.mean():.4g}" + (f" ± {error:.2g}" if error else "")
