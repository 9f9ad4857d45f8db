"""`stepswarm check`: verify and time an env's simulator."""

import argparse
import dataclasses

from stepswarm.agents.evaluation.entries.envs import read_envs
from stepswarm.agents.evaluation.entries.notation import load_functions
from stepswarm.envs import check_simulator
from stepswarm.scripts.cli.shared.arguments import (
    ENV_HELP,
    Parser,
    add_env_options,
    add_simulator_options,
    env_keywords,
    given_settings,
)
from stepswarm.scripts.cli.shared.output import Answer


def add_flags(parser: Parser) -> None:
    parser.add_argument("env", metavar="ENV", help=ENV_HELP)
    add_env_options(parser)
    add_simulator_options(parser)


def check(arguments: argparse.Namespace) -> Answer:
    with read_envs(arguments.env, env_keywords(arguments), None)[arguments.env].make() as env:
        report = check_simulator(env, play=True, **load_functions(given_settings(arguments)))
    return Answer(
        {"env": arguments.env, **dataclasses.asdict(report)}, f"env:       {arguments.env}\n{report}"
    )
