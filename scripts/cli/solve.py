"""`stepswarm solve`: exact values and policy, by name."""

import argparse

from stepswarm.agents.evaluation.entries.envs import read_envs
from stepswarm.agents.evaluation.reports.tables import format_table
from stepswarm.envs import MDP
from stepswarm.planner.support.checks import NotApplicableError
from stepswarm.scripts.cli.shared.arguments import (
    Parser,
    UsageError,
    add_env_options,
    env_keywords,
    number,
    whole_number,
)
from stepswarm.scripts.cli.shared.output import Answer, note


def add_flags(parser: Parser) -> None:
    parser.add_argument(
        "env", metavar="FILE_OR_ENV", help="an MDP as .csv or .npz, or an id such as FrozenLake-v1"
    )
    parser.add_argument(
        "--discount", type=number(0, 1), metavar="G", help="may be 1 if episodes end, or with a horizon"
    )
    parser.add_argument("--horizon", type=whole_number(1), metavar="H", help="the steps that are left")
    parser.add_argument("--tolerance", type=number(0, 1e300), metavar="T", help="the largest error to accept")
    parser.add_argument(
        "--save", metavar="FILE", help="write the MDP as .npz, which loads far faster than .csv"
    )
    add_env_options(parser)


def solve(arguments: argparse.Namespace) -> Answer:
    with read_envs(arguments.env, env_keywords(arguments), None)[arguments.env].make() as env:
        try:
            mdp = MDP.from_env(env)
        except NotApplicableError as error:
            raise UsageError(f"{arguments.env} cannot be solved exactly: {error}") from None
    if arguments.discount is None and arguments.horizon is None:
        raise UsageError("give --discount, such as 0.99, or --horizon, such as 100")
    solution = mdp.solve(arguments.discount, horizon=arguments.horizon, tolerance=arguments.tolerance)
    if arguments.save is not None:
        mdp.save(arguments.save)
        note(f"Wrote {arguments.save}")

    names, values = list(map(str, mdp.states)), solution.values.tolist()
    choices = zip(solution.policy.tolist(), mdp.terminal.tolist(), strict=True)
    policy = [None if is_terminal else mdp.actions[action] for action, is_terminal in choices]
    start = float(mdp.initial_distribution @ solution.values)
    if arguments.json:
        data = {
            "values": dict(zip(names, values, strict=True)),
            "policy": dict(zip(names, policy, strict=True)),
        }
        data_about = {"start_value": start, "error_bound": solution.error_bound}
        return Answer(data | data_about | {"discount": arguments.discount, "horizon": arguments.horizon}, "")
    rows = [
        [name, "(terminal)" if action is None else str(action), f"{value + 0.0:.6g}"]
        for name, action, value in zip(names, policy, values, strict=True)
    ]
    summary = (
        f"The start is worth {start:.6g}. Before rounding, values are within {solution.error_bound:.1g}."
    )
    if arguments.horizon is not None:
        summary += f" Actions are for the first of {arguments.horizon:,} steps."
    return Answer({}, f"{format_table(['state', 'action', 'value'], rows, 2)}\n\n{summary}")
