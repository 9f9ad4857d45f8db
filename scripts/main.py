"""The `stepswarm` command."""

import argparse
import dataclasses
import importlib.metadata
import json
import sys
import traceback
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from typing import NamedTuple

import gymnasium as gym

from stepswarm.agents.evaluation.entries.agents import AGENTS
from stepswarm.envs.streams import tolerant_streams
from stepswarm.planner.settings.settings import Settings
from stepswarm.planner.support.errors import UserError
from stepswarm.scripts.cli import check, play, rule, search, solve, synthesize
from stepswarm.scripts.cli.list import list_names
from stepswarm.scripts.cli.shared.arguments import Parser, UsageError
from stepswarm.scripts.cli.shared.files import refuse_overwriting
from stepswarm.scripts.cli.shared.output import Answer, announcing_compilation, plain_warnings

MISTAKES = (UserError, gym.error.Error, OSError)  # Wherever they are raised.


class Command(NamedTuple):
    summary: str
    add_flags: Callable[[Parser], None]
    run: Callable[[argparse.Namespace], Answer]


COMMANDS = {
    "list": Command(
        "list the agents, and the environments that have a hand-written kernel", lambda _: None, list_names
    ),
    "run": Command("play one environment with one agent", play.add_run_flags, play.play),
    "compare": Command("compare agents on the same episodes", play.add_compare_flags, play.play),
    "search": Command(
        "find the actions of one whole episode, or replay saved ones", search.add_flags, search.search
    ),
    "rule": Command("learn a policy, and print it as short formulas", rule.add_flags, rule.rule),
    "check": Command(
        "verify and time the simulator for an environment; exit code 0 means usable",
        check.add_flags,
        check.check,
    ),
    "solve": Command(
        "print the exact values and the best actions of a tabular task", solve.add_flags, solve.solve
    ),
    "synthesize": Command(
        "find a formula for one column of a table, or apply a saved one",
        synthesize.add_flags,
        synthesize.synthesize,
    ),
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit code: 1 for a bug or a failed episode, and 2 for a mistake."""
    with tolerant_streams():
        return _run(argv)


def _run(argv: Sequence[str] | None) -> int:
    arguments = None
    try:
        arguments = _read_arguments(argv)
        # Whatever an env prints must not get into the result.
        with announcing_compilation(), plain_warnings(), redirect_stdout(sys.stderr):
            refuse_overwriting(arguments)
            answer = COMMANDS[arguments.command].run(arguments)
        print(json.dumps(answer.data, indent=2) if arguments.json else answer.text, flush=True)
    except Exception as error:
        if not isinstance(error, MISTAKES):
            traceback.print_exc()
            return 1
        print(f"stepswarm: error: {_describe(error)}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        hint = "; the same command resumes" if getattr(arguments, "out", None) else ""
        print(f"stepswarm: interrupted{hint}", file=sys.stderr)
        return 130
    return answer.exit_code


def _describe(error: BaseException) -> str:
    if isinstance(error, OSError) and error.filename and error.strerror:
        return f"{error.filename}: {error.strerror}"
    return " ".join(str(error).split())


def _build_parser() -> Parser:
    parser = Parser(
        prog="stepswarm", description="Play Gymnasium environments with no training and no tuning."
    )
    parser.add_argument(
        "--version", action="version", version=f"%(prog)s {importlib.metadata.version('stepswarm')}"
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, (summary, add_flags, _) in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=f"{summary.capitalize()}.")
        command.add_argument("--json", action="store_true", help="print the result as JSON")
        add_flags(command)
    return parser


def _read_arguments(argv: Sequence[str] | None) -> argparse.Namespace:
    """Parse the command line, with a hint for two likely slips."""
    arguments, unknown = _build_parser().parse_known_args(argv)
    if unknown:
        name, hint = unknown[0].lstrip("-").partition("=")[0].replace("-", "_"), ""
        if "set" in arguments and name in (
            "workers",
            *(field.name for field in dataclasses.fields(Settings)),
        ):
            hint = f"; write --set {name}=VALUE"
        raise UsageError(
            f"unrecognized arguments: {' '.join(unknown)}{hint} (see stepswarm {arguments.command} --help)"
        )
    if arguments.command == "compare" and (agents := [name for name in arguments.envs if name in AGENTS]):
        raise UsageError(f"{agents[0]} is an agent, not an environment: write --agents {' '.join(agents)}")
    return arguments
