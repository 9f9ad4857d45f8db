"""The `stepswarm` command."""

import argparse
import dataclasses
import json
import sys
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from functools import partial
from typing import Any, NamedTuple

import gymnasium as gym
from tqdm import tqdm

from stepswarm.agents import Agent, RandomAgent, StepSwarmAgent
from stepswarm.agents.evaluation.comparison import compare
from stepswarm.envs import SimulatorError, check_simulator
from stepswarm.envs.simulators.choice import compiled_ids
from stepswarm.scripts.arguments import DEFAULT_MAX_STEPS, UsageError, build_parser
from stepswarm.scripts.making import make_env
from stepswarm.scripts.output import announcing_compilation, format_number, format_table, note


class Choice(NamedTuple):
    """An agent that can be named on the command line."""

    build: Callable[..., Agent]
    plans: bool
    summary: str


AGENTS = {
    "stepswarm": Choice(StepSwarmAgent, True, "the swarm planner"),
    "fmc": Choice(
        partial(StepSwarmAgent, algorithm="fmc"), True, "plain Fractal Monte Carlo, as in the paper"
    ),
    "random": Choice(RandomAgent, False, "uniformly random actions"),
}
Report = tuple[dict[str, Any], str]  # For --json, and for people.


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit code: 2 for a user's mistake."""
    try:
        arguments = build_parser(list(AGENTS)).parse_args(argv)
        # Whatever an env prints must not get into the result.
        with announcing_compilation(), redirect_stdout(sys.stderr):
            data, text = {"list": _list, "check": _check}.get(arguments.command, _play)(arguments)
    except (UsageError, SimulatorError, gym.error.Error, ImportError, TypeError, ValueError) as error:
        print(f"stepswarm: error: {' '.join(str(error).split())}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("stepswarm: interrupted", file=sys.stderr)
        return 130
    print(json.dumps(data, indent=2) if arguments.json else text)
    return 0


def _list(arguments: argparse.Namespace) -> Report:
    agents, envs = {name: choice.summary for name, choice in AGENTS.items()}, compiled_ids()
    lines = ["Agents:", *(f"  {name:<10} {summary}" for name, summary in agents.items())]
    lines += ["", "Environments with a compiled simulator:", *(f"  {name}" for name in envs)]
    lines += ["", "Any other Gymnasium environment runs on a private copy."]
    return {"agents": agents, "envs": envs}, "\n".join(lines)


def _check(arguments: argparse.Namespace) -> Report:
    with make_env(arguments.env, dict(arguments.env_arg), None) as env:
        report = check_simulator(env, play=True)
    return {"env": arguments.env, **dataclasses.asdict(report)}, f"env:       {arguments.env}\n{report}"


def _play(arguments: argparse.Namespace) -> Report:
    settings = dict(arguments.set) | ({} if arguments.budget is None else {"budget": arguments.budget})
    agents = {}
    for name in (name for entry in arguments.agents for name in entry.lower().split(",") if name):
        if name not in AGENTS:
            raise UsageError(f"unknown agent {name!r}: choose from {', '.join(AGENTS)}")
        agents[name] = partial(AGENTS[name].build, **(settings if AGENTS[name].plans else {}))
    envs = {
        name: partial(make_env, name, dict(arguments.env_arg), arguments.max_steps) for name in arguments.envs
    }
    seeds = range(arguments.seed, arguments.seed + arguments.episodes)

    bar: Any = None

    def show_progress(env: str, agent: str, n_finished: int) -> None:
        nonlocal bar
        # Made at the first step, so that a mistake found before then is the only line printed.
        bar = bar or tqdm(total=len(envs) * len(agents) * len(seeds), unit="episode", leave=False, miniters=0)
        bar.set_description_str(f"{agent} on {env}", refresh=False)
        bar.update(n_finished - bar.n)

    try:
        rows = [result.summary() for result in compare(envs, agents, seeds, show_progress)]
    finally:
        if bar is not None:
            bar.close()
    if arguments.max_steps is None and any(DEFAULT_MAX_STEPS in row["lengths"] for row in rows):
        note(f"Some episodes were cut short at {DEFAULT_MAX_STEPS:,} steps; --max-steps changes that.")
    numbers = {
        "episodes": "episodes",
        "mean return": "mean_return",
        "std. error": "standard_error",
        "sim. steps/act": "simulated_steps_per_decision",
        "ms/act": "milliseconds_per_decision",
    }
    cells = [
        [row["env"], row["agent"], *(format_number(row[key]) for key in numbers.values())] for row in rows
    ]
    return {"results": rows}, format_table(["env", "agent", *numbers], cells, n_labels=2)
