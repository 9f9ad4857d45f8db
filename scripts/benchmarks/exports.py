"""The exported policy and the rule, each alone in the env, paired by seed with a strong rule and a naive one.

Each agent prepares from the start of one episode. What it exports then plays other episodes.
"""

import contextlib
import io
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
from gymnasium.wrappers import TimeLimit

from stepswarm.agents import FeedbackPolicy, StepSwarmAgent
from stepswarm.agents.evaluation.reports.tables import format_table
from stepswarm.envs.simulators.base import Env
from stepswarm.scripts.benchmarks import problems
from stepswarm.scripts.benchmarks.partial_problems import NoisySensor, SensorJudge
from stepswarm.scripts.benchmarks.rules import RULES
from stepswarm.scripts.benchmarks.shared import AGENT_SEEDS, option_parser, seeds
from stepswarm.scripts.benchmarks.working import problems as working
from stepswarm.scripts.benchmarks.working.command import returns
from stepswarm.scripts.benchmarks.working.stocks import Rule
from stepswarm.scripts.cli.shared.arguments import number, whole_number
from stepswarm.scripts.cli.shared.output import note

FIRST_EPISODE = 10_000  # The seeds of the episodes that are played, apart from those that agents prepare on.
PROBLEMS = {
    **{name: working.PROBLEMS[name] for name in ("supply_chain", "portfolio", "reservoir", "pension")},
    "noisy_sensor": working.Problem(
        lambda: TimeLimit(NoisySensor(), NoisySensor.steps),
        lambda env: SensorJudge().best,
        lambda env: SensorJudge().naive,
    ),
    **{
        name: working.Problem(problems.PROBLEMS[name], RULES[name].reference, RULES[name].naive)
        for name in ("regulator", "lost_sales", "reactor", "battery", "admission")
    },
}
POLICY_PROBLEMS = ("supply_chain", "portfolio", "reservoir", "pension", "noisy_sensor")
RULE_PROBLEMS = ("regulator", "lost_sales", "supply_chain")


def export(name: str, as_rule: bool, seconds: float, seed: int) -> FeedbackPolicy:
    env = PROBLEMS[name].make()
    agent = StepSwarmAgent(env, seed=seed + AGENT_SEEDS, workers=1)
    # Each agent would say again what is hidden.
    with contextlib.closing(agent), contextlib.redirect_stderr(io.StringIO()):
        agent.prepare(*env.reset(seed=seed), seconds=seconds, progress=False)
        return agent.to_rule() if as_rule else agent.to_policy()


def measure(name: str, as_rule: bool, seconds: float, episodes: range, seed: int) -> float:
    """The mean return of what one agent exports."""
    policy = export(name, as_rule, seconds, seed)

    def restarted(env: Env) -> Rule:
        policy.reset()
        return policy

    mean = float(returns(PROBLEMS[name], restarted, episodes).mean())
    note(f"{name}, seed {seed}: {mean:.5g}. It reported the {policy.performance}.")
    if as_rule:
        note(f"{policy!r}\n{policy}")
    return mean


def main(argv: Sequence[str] | None = None) -> None:
    parser = option_parser(__doc__)
    parser.add_argument("--problems", nargs="+", choices=PROBLEMS)
    parser.add_argument("--rules", action="store_true", help="export rules, and not networks")
    parser.add_argument("--seconds", type=number(0.01, 1e6), default=20.0, help="for each prepare")
    parser.add_argument("--runs", type=whole_number(1), default=200, help="episodes of each policy")
    options = parser.parse_args(argv)
    episodes = range(FIRST_EPISODE, FIRST_EPISODE + options.runs)
    rows = []
    with ProcessPoolExecutor(options.jobs) as pool:
        names = options.problems or (RULE_PROBLEMS if options.rules else POLICY_PROBLEMS)
        trials = {
            name: pool.map(
                partial(measure, name, options.rules, options.seconds, episodes), seeds(options, 5)
            )
            for name in names
        }
        for name, means in trials.items():
            own = np.array(list(means))
            problem = PROBLEMS[name]
            reference = returns(problem, problem.reference, episodes).mean()
            naive = returns(problem, problem.naive, episodes).mean()
            shares = (own - naive) / (reference - naive)
            gains = (own - reference) / abs(reference)
            row = [name, *(f"{each:.5g}" for each in (own.mean(), reference, naive))]
            row.append(f"{shares.mean():.0%} ({shares.min():.0%})")
            row.append(f"{gains.mean():+.1%} ({gains.min():+.1%})")
            rows.append(row)
            note(" | ".join(row))
    headings = ["Problem", "Mean return", "Reference", "Naive rule", "Of the way (worst)", "Gain (worst)"]
    print(format_table(headings, rows))


if __name__ == "__main__":
    main()
