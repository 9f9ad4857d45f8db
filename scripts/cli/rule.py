"""`stepswarm rule`: learn a policy for an env, and print it as short formulas."""

import argparse
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from stepswarm.agents import Rule
from stepswarm.agents.evaluation.entries.agents import read_agents
from stepswarm.agents.evaluation.entries.envs import read_envs
from stepswarm.agents.evaluation.entries.notation import split_entries
from stepswarm.agents.evaluation.seeding import AGENT, derived_seed, seeded_globals
from stepswarm.agents.rules.rule import MAX_OPERATIONS, feature_names
from stepswarm.envs.files import write_file
from stepswarm.planner.support.checks import check_integer
from stepswarm.planner.support.extras import import_extra
from stepswarm.scripts.cli.shared.arguments import (
    ENV_HELP,
    Parser,
    add_env_options,
    add_keywords,
    add_learning_options,
    add_limit_options,
    add_simulator_options,
    env_keywords,
    given_settings,
    number,
    whole_number,
)
from stepswarm.scripts.cli.shared.files import check_output
from stepswarm.scripts.cli.shared.output import Answer, note

SECONDS = 40.0
WRITERS: dict[str, Callable[[Rule], str]] = {
    ".py": Rule.to_python,
    ".tex": lambda rule: rule.to_latex() + "\n",
}


def add_flags(parser: Parser) -> None:
    add = parser.add_argument
    add("env", metavar="ENV", help=ENV_HELP)
    add("--names", nargs="+", action="extend", metavar="NAME", help="one for each number of an observation")
    add(
        "--max-operations", type=whole_number(1), default=15, metavar="N",
        help=f"in one formula, up to {MAX_OPERATIONS} (default: 15)",
    )  # fmt: skip
    add(
        "--time-limit", type=number(0.01, 1e7), default=SECONDS, metavar="SECONDS",
        help=f"half to learn a network, and half to find formulas (default: {SECONDS:g})",
    )  # fmt: skip
    add("--seed", type=whole_number(0), default=0, metavar="N", help="for the env and the agent (default: 0)")
    add("--max-steps", type=whole_number(1), metavar="N", help="a time limit, in place of the env's own")
    add("--save", type=Path, metavar="FILE", help="write the rule as .json, for Rule.load")
    add(
        "--export", type=Path, action="append", default=[], metavar="FILE",
        help="write the rule as .py or .tex; repeatable",
    )  # fmt: skip
    add_env_options(parser)
    add_keywords(parser, "--set", "an agent setting, such as discount=0.9; repeatable")
    add_simulator_options(parser)
    add_limit_options(parser)
    add_learning_options(parser)


def rule(arguments: argparse.Namespace) -> Answer:
    import_extra("sympy", "programs")
    if arguments.save is not None:
        check_output("--save", arguments.save, (".json",))
    for path in arguments.export:
        check_output("--export", path, tuple(WRITERS))
    check_integer("--max-operations", arguments.max_operations, minimum=1, maximum=MAX_OPERATIONS)
    found = _find(arguments)
    text = f"{found}\n\nrule:    {found.performance}\nnetwork: {found.network_performance}"
    exit_code = 0
    for path in [*([arguments.save] if arguments.save else []), *arguments.export]:
        try:
            if path.suffix.lower() in WRITERS:
                write_file(path, WRITERS[path.suffix.lower()](found))
            else:
                found.save(path)
            note(f"Wrote {path}")
        except (OSError, ValueError) as error:
            # The rule is still worth printing.
            note(f"stepswarm: error: cannot write {path}: {error}")
            exit_code = 1
    measured = {"performance": found.performance, "network_performance": found.network_performance}
    data = {"env": arguments.env, "rule": str(found).splitlines(), "operations": found.n_operations}
    return Answer(data | {name: each and each._asdict() for name, each in measured.items()}, text, exit_code)


def _find(arguments: argparse.Namespace) -> Rule:
    entry = read_envs(arguments.env, env_keywords(arguments), arguments.max_steps)[arguments.env]
    (builder,) = read_agents("stepswarm", given_settings(arguments)).values()
    names = arguments.names and [name.strip() for name in split_entries(arguments.names)]
    seconds = arguments.time_limit / 2
    with closing(entry.make()) as env, seeded_globals(arguments.seed):
        feature_names(env.observation_space, names)  # Wrong ones are refused before the work.
        with builder.built(entry, env, derived_seed(arguments.seed, AGENT), None) as agent:
            observation, info = env.reset(seed=arguments.seed)
            if arguments.prepare is not None:
                agent.prepare(observation, info, steps=arguments.prepare)
            elif arguments.load is None:
                agent.prepare(observation, info, seconds=seconds)
            found: Rule = agent.to_rule(
                observation, info, names=names, max_operations=arguments.max_operations, seconds=seconds
            )
    return found
