"""Play problems of working size from nothing, paired by seed with a strong rule and a naive one."""

import contextlib
import io
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from stepswarm.agents import StepSwarmAgent
from stepswarm.agents.evaluation.reports.tables import format_table
from stepswarm.envs.simulators.base import Env
from stepswarm.planner.support.arrays import Floats
from stepswarm.scripts.benchmarks.chance import gain
from stepswarm.scripts.benchmarks.shared import AGENT_SEEDS, option_parser, run_all, seeds
from stepswarm.scripts.benchmarks.working import ppo
from stepswarm.scripts.benchmarks.working.problems import MAKESPANS, PROBLEMS, Problem, find
from stepswarm.scripts.benchmarks.working.stocks import Rule
from stepswarm.scripts.cli.shared.arguments import add_keywords
from stepswarm.scripts.cli.shared.output import note

EPISODES = 10
PPO_FACTOR = 10  # Its CPU time, in that of one of our episodes.


def play(problem: Problem, make_rule: Callable[[Env], Rule], seed: int) -> tuple[float, int]:
    """The discounted return of one episode, and its steps."""
    env = problem.make()
    observation, _ = env.reset(seed=seed)
    rule = make_rule(env)
    rewards = []
    is_over = False
    while not is_over:
        observation, reward, terminated, truncated, _ = env.step(rule(observation))
        rewards.append(float(reward))
        is_over = terminated or truncated
    return float(problem.discount ** np.arange(len(rewards)) @ rewards), len(rewards)


def plan(name: str, shops: Path | None, settings: dict[str, Any], seed: int) -> tuple[float, int, float]:
    """The same for a new agent, and the seconds that it took."""
    problem = find(name, shops)
    settings = {"workers": 1, "discount": problem.discount, **settings}
    started = time.perf_counter()
    # Each agent would say again what is hidden.
    with contextlib.ExitStack() as stack, contextlib.redirect_stderr(io.StringIO()):

        def make_rule(env: Env) -> Rule:
            agent = StepSwarmAgent(env, seed=seed + AGENT_SEEDS, **settings)
            return stack.enter_context(contextlib.closing(agent)).act

        return *play(problem, make_rule, seed), time.perf_counter() - started


def returns(problem: Problem, rule: Callable[[Env], Rule] | float, episodes: range) -> Floats:
    return np.array([play(problem, rule, seed)[0] if callable(rule) else rule for seed in episodes], float)


def _ppo_return(
    name: str, shops: Path | None, seconds: float, episodes: range, settings: dict[str, Any]
) -> float:
    problem = find(name, shops)
    return float(returns(problem, ppo.train(problem, seconds, **settings), episodes).mean())


def main(argv: Sequence[str] | None = None) -> None:
    parser = option_parser(__doc__)
    parser.add_argument("--problems", nargs="+", choices=[*PROBLEMS, *MAKESPANS])
    parser.add_argument("--shops", type=Path, help=f"a folder with JSPLIB's {', '.join(MAKESPANS)}")
    parser.add_argument("--ppo", action="store_true", help="also train PPO, for ten times an episode's time")
    add_keywords(parser, "--set", "a setting of the agent; repeatable")
    options = parser.parse_args(argv)
    names = options.problems or [*PROBLEMS, *(MAKESPANS if options.shops else ())]
    for name in MAKESPANS.keys() & names:
        if options.shops is None or not (options.shops / name).is_file():
            parser.error(f"--shops must name a folder that has the file {name}")
    episodes = seeds(options, EPISODES)
    rows = []
    for name in names:
        problem = find(name, options.shops)
        results = run_all(partial(plan, name, options.shops, dict(options.set)), episodes, options.jobs)
        own, steps, seconds = np.transpose(results)
        reference = returns(problem, problem.reference, episodes)
        naive = returns(problem, problem.naive, episodes)
        row = [name, *(f"{each.mean():.5g}" for each in (own, reference, naive)), gain(own, reference)]
        row += [f"{steps.mean():.0f}", f"{np.median(seconds):.1f}"]
        if options.ppo:
            rival = partial(_ppo_return, name, options.shops, PPO_FACTOR * np.median(seconds), episodes)
            row.append(f"{max(run_all(rival, ppo.SETTINGS, options.jobs)):.5g}")
        rows.append(row)
        note(" | ".join(row))
    headings = [
        "Problem",
        "Mean return",
        "Reference",
        "Naive rule",
        "Gain on the reference",
        "Steps",
        "Seconds",
    ]
    print(format_table([*headings, "PPO"] if options.ppo else headings, rows))
