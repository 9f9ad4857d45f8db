"""Envs whose own step is compiled, against their copies and our hand-written kernels, on one core."""

import argparse
import importlib
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym

from stepswarm.agents import StepSwarmAgent, run_episode
from stepswarm.agents.evaluation.reports.tables import format_number, format_table
from stepswarm.envs.simulators.base import Env
from stepswarm.scripts.benchmarks.problems import PROBLEMS
from stepswarm.scripts.benchmarks.speed import ROUNDS, planner_rate
from stepswarm.scripts.cli.shared.output import note

CLASSIC = ("CartPole-v1", "Pendulum-v1", "Acrobot-v1", "MountainCar-v0", "MountainCarContinuous-v0")
FIRST_DECISIONS = """
import sys
from stepswarm.scripts.benchmarks.compiling import time_first_decision
print(time_first_decision(sys.argv[1], sys.argv[2]))
"""


def subclass(name: str) -> Env:
    stock = gym.make(name)
    assert stock.spec is not None
    kind = type("Subclass", (type(stock.unwrapped),), {})
    return gym.wrappers.TimeLimit(kind(), stock.spec.max_episode_steps or 0)


def from_package(package: str, name: str) -> Env:
    importlib.import_module(package)
    env = gym.make(name, disable_env_checker=True)
    is_scalar = not hasattr(env.unwrapped, "reward_space")
    return env if is_scalar else importlib.import_module(f"{package}.wrappers").LinearReward(env)


# The last three need the dependency group `peers`.
ENVS: dict[str, Callable[[], Env]] = {
    **PROBLEMS,
    **{name: partial(subclass, name) for name in CLASSIC},
    "water-reservoir-v0": partial(from_package, "mo_gymnasium", "water-reservoir-v0"),
    "popgym-PositionOnlyPendulumEasy-v0": partial(
        from_package, "popgym", "popgym-PositionOnlyPendulumEasy-v0"
    ),
    "seals/Parabola-v0": partial(from_package, "seals", "seals/Parabola-v0"),
}


def time_first_decision(name: str, cached: str) -> float:
    """In a new process, which has already loaded the planner's own kernels."""
    for stock in ("CartPole-v1", "Pendulum-v1", "FrozenLake-v1"):
        run_episode(other := gym.make(stock), StepSwarmAgent(other), seed=0, max_steps=2)
    with tempfile.TemporaryDirectory() as empty:
        if cached != "cached":
            loading: Any = importlib.import_module("stepswarm.envs.simulators.compiled.native.loading")
            loading.source_folder = lambda package: Path(empty)
        env = ENVS[name]()
        observation, info = env.reset(seed=0)
        started = time.perf_counter()
        StepSwarmAgent(env, seed=0, simulator="compiled", without="whole_episodes").act(observation, info)
        return time.perf_counter() - started


def measure(name: str, seconds: float) -> list[str]:
    """Each rate and ratio is a median over rounds that alternate between the simulators."""
    sides = [(ENVS[name](), "compiled"), (ENVS[name](), "copy")]
    sides += [(gym.make(name), "auto")] if name in CLASSIC else []
    agents = [
        (env, StepSwarmAgent(env, seed=0, simulator=kind, without="whole_episodes")) for env, kind in sides
    ]
    for env, agent in agents:
        run_episode(env, agent, seed=0, max_steps=2)
    rounds = [[planner_rate(env, agent, seconds) for env, agent in agents] for _ in range(ROUNDS)]
    rates = [format_number(round(statistics.median(each[side] for each in rounds), -2)) for side in (1, 0)]
    ratios = [statistics.median(each[0] / each[side] for each in rounds) for side in range(1, len(sides))]
    commands = ([sys.executable, "-c", FIRST_DECISIONS, name, cached] for cached in ("new", "cached"))
    firsts = [float(subprocess.run(each, capture_output=True, check=True).stdout) for each in commands]
    label = f"Subclass of {name}" if name in CLASSIC else name
    against_ours = f"{ratios[1]:.2f}x" if name in CLASSIC else ""
    return [label, *rates, f"{ratios[0]:,.0f}x", against_ours, *(f"{each:.1f}" for each in firsts)]


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("envs", nargs="*", default=list(ENVS), metavar="ENV", help="some of the envs")
    parser.add_argument("--seconds", type=float, default=0.6, help="for each side in each round")
    options = parser.parse_args(argv)
    rows = []
    if unknown := [name for name in options.envs if name not in ENVS]:
        parser.error(f"{unknown[0]} is not one of {', '.join(ENVS)}")
    for name in options.envs:
        rows.append(measure(name, options.seconds))
        note(" | ".join(rows[-1]))
    headings = ["Environment", "Copy", "Compiled", "Ratio", "To hand-written", "First act, s", "Cached, s"]
    print(format_table(headings, rows))


if __name__ == "__main__":
    main()
