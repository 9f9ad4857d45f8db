"""The command line's grammar."""

import argparse
import contextlib
import dataclasses
import importlib.metadata
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NoReturn

from stepswarm.agents.evaluation.comparison import TRAINING_RUNS
from stepswarm.agents.evaluation.notation import literal
from stepswarm.envs.programs.data import TASKS
from stepswarm.envs.programs.operations import GROUPS
from stepswarm.envs.programs.synthesis import MAX_SIZE
from stepswarm.envs.simulators.base import SEES
from stepswarm.planner import Settings

METHODS = ("step", "step-to-best", "swarm")
SIMULATOR_OPTIONS = ("sees", "resample", "tolerance")


class UsageError(Exception):
    """A user's mistake, to be reported in one line."""


class Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        # An abbreviation that works today would break when a later option shares its prefix.
        super().__init__(allow_abbrev=False, **options)

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message} (see {self.prog} --help)")


def whole_number(minimum: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        with contextlib.suppress(ValueError):
            value = int(text) if text.strip().isdigit() else float(text)  # As in 1e4.
            if value >= minimum and value % 1 == 0:
                return int(value)
        raise argparse.ArgumentTypeError(f"must be a whole number of at least {minimum}, not {text!r}")

    return parse


def number(minimum: float, maximum: float) -> Callable[[str], float]:
    def parse(text: str) -> float:
        with contextlib.suppress(ValueError):
            if minimum <= float(text) <= maximum:
                return float(text)
        raise argparse.ArgumentTypeError(f"must be a number from {minimum:g} to {maximum:g}, not {text!r}")

    return parse


def keyword(text: str) -> tuple[str, Any]:
    """NAME=VALUE, where the value is a Python literal, true, false or none, or else plain text."""
    name, equals, value = (part.strip() for part in text.partition("="))
    if not (equals and name.rpartition(".")[2].isidentifier()):
        raise argparse.ArgumentTypeError(f"must be NAME=VALUE, not {text!r}")
    return name, literal(value)


def read_arguments(argv: Sequence[str] | None, agent_names: list[str]) -> argparse.Namespace:
    """Parse the command line, with a hint for two likely slips."""
    arguments, unknown = build_parser(agent_names).parse_known_args(argv)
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
    if arguments.command == "compare" and (
        agents := [name for name in arguments.envs if name in agent_names]
    ):
        raise UsageError(f"{agents[0]} is an agent, not an environment: write --agents {' '.join(agents)}")
    return arguments


def build_parser(agent_names: list[str]) -> Parser:
    parser = Parser(
        prog="stepswarm", description="Play Gymnasium environments with no training and no tuning."
    )
    parser.add_argument(
        "--version", action="version", version=f"%(prog)s {importlib.metadata.version('stepswarm')}"
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str) -> Parser:
        subparser = commands.add_parser(name, help=summary, description=f"{summary.capitalize()}.")
        subparser.add_argument("--json", action="store_true", help="print the result as JSON")
        return subparser

    command("list", "list the agents, and the environments that have a compiled simulator")
    env_help = "a Gymnasium id, such as CartPole-v1; module:Env-v0 to import a module first; or an MDP file"
    agents_help = f"{', '.join(agent_names)}, module:name or a trained .zip; settings as in 'cem(horizon=30)'"

    run = command("run", "play one environment with one agent")
    run.add_argument("envs", nargs=1, metavar="ENV", help=env_help)
    run.add_argument(
        "--agent", dest="agents", nargs=1, default=["stepswarm"], metavar="AGENT", help=agents_help
    )
    run.set_defaults(baseline=None)
    _add_play_options(run, episodes=1)
    _add_recording_options(run)
    run.add_argument(
        "--explain", action="store_true",
        help="draw each decision beside the episode: in the --video, or else in a window",
    )  # fmt: skip

    compare = command("compare", "compare agents on the same episodes")
    compare.add_argument("envs", nargs="+", metavar="ENV", help=env_help)
    compare.add_argument(
        "--agents", nargs="+", default=["stepswarm", "random"], metavar="AGENT",
        help=f"{agents_help} (default: stepswarm random)",
    )  # fmt: skip
    compare.add_argument("--baseline", metavar="AGENT", help="take differences from it (default: the first)")
    _add_play_options(compare, episodes=5)

    search = command("search", "find the actions of one whole episode, or replay saved ones")
    search.add_argument("env", nargs="?", metavar="ENV", help=env_help)
    _add_search_options(search)

    check = command("check", "verify and time the simulator for an environment; exit code 0 means usable")
    check.add_argument("env", metavar="ENV", help=env_help)
    _add_env_options(check)
    _add_simulator_options(check)

    solve = command("solve", "print the exact values and the best actions of a tabular task")
    solve.add_argument(
        "env", metavar="FILE_OR_ENV", help="an MDP as .csv or .npz, or an id such as FrozenLake-v1"
    )
    solve.add_argument(
        "--discount", type=number(0, 1), metavar="G", help="may be 1 if episodes end, or with a horizon"
    )
    solve.add_argument("--horizon", type=whole_number(1), metavar="H", help="the steps that are left")
    solve.add_argument("--tolerance", type=number(0, 1e300), metavar="T", help="the largest error to accept")
    solve.add_argument(
        "--save", metavar="FILE", help="write the MDP as .npz, which loads far faster than .csv"
    )
    _add_env_options(solve)

    _add_synthesis_options(
        command("synthesize", "find a formula for one column of a table, or apply a saved one")
    )
    return parser


def _add_search_options(parser: Parser) -> None:
    add = parser.add_argument
    add(
        "--method", choices=METHODS,
        help="step: one action after each search (default); step-to-best: jump to each search's best "
        "walker; swarm: one long search",
    )  # fmt: skip
    add("--only-improving", action="store_true", help="for step-to-best: jump only to a better score")
    for flag, minimum, text in (
        ("--seed", 0, "for the env and the search (default: 0)"),
        ("--budget", 1, "the most simulated steps in each search (default: set by the simulator)"),
        ("--max-steps", 1, "a time limit, in place of the env's own"),
        ("--max-epochs", 1, "stop after this many searches, or epochs of the one long search"),
    ):
        add(flag, type=whole_number(minimum), metavar="N", help=text)
    add("--reward-limit", type=number(-1e300, 1e300), metavar="R", help="stop once the score reaches this")
    _add_keywords(parser, "--set", "a planner setting, such as n_walkers=256; repeatable")
    _add_simulator_options(parser)
    _add_env_options(parser)
    add("--save", type=Path, metavar="FILE", help="write the actions as .json")
    add("--replay", type=Path, metavar="FILE", help="play saved actions in place of a search; needs no ENV")
    _add_recording_options(parser)


def _add_recording_options(parser: Parser) -> None:
    add = parser.add_argument
    add("--render", action="store_true", help="show the episode, once it has been played")
    add("--video", type=Path, metavar="FILE", help="record the episode as .gif or .mp4")
    add("--fps", type=number(0.1, 1000), metavar="N", help="steps shown a second (default: the env's rate)")
    add("--minari", metavar="DATASET_ID", help="export as a new Minari data set, such as cartpole/swarm-v0")


def _add_synthesis_options(parser: Parser) -> None:
    add = parser.add_argument
    add("file", metavar="FILE", help="a CSV file with a header")
    mode = parser.add_mutually_exclusive_group(required=True)
    mode.add_argument("--target", metavar="COLUMN", help="the column to explain")
    mode.add_argument("--apply", metavar="PROGRAM", help="print a saved program's predictions, as CSV")
    add("--time-limit", type=number(0.001, 1e7), metavar="SECONDS", help="for the search (default: 30)")
    add("--max-rounds", type=whole_number(1), metavar="N", help="a limit under which a seed fixes the result")
    add("--task", choices=TASKS, help="by default, a target of words means classification")
    for flag, metavar, text in (
        ("--ignore", "COLUMN", "columns to leave out"),
        ("--operations", "NAME", f"operations, or any of {', '.join(GROUPS)} (default: the first four)"),
    ):
        add(flag, nargs="+", action="extend", default=[], metavar=metavar, help=text)
    add("--max-size", type=whole_number(1), default=MAX_SIZE, metavar="N", help=f"(default: {MAX_SIZE})")
    add("--held-out", type=number(0, 0.9), default=0.25, metavar="SHARE", help="of rows (default: 0.25)")
    add("--seed", type=whole_number(0), default=0, metavar="N", help="for split and search (default: 0)")
    for flag, text in (
        ("--save", "write the program as JSON, for --apply"),
        ("--export", "write the formula as .py or .tex; repeatable"),
        ("--plot", "draw the fit as .png, .svg or .pdf"),
    ):
        add(flag, type=Path, action="append", default=[], metavar="FILE", help=text)
    _add_file_options(parser)


def _add_file_options(parser: Parser) -> None:
    parser.add_argument(
        "--decimal", choices=(".", ","), metavar="MARK", help=". or , where a CSV file leaves it open"
    )
    parser.add_argument("--encoding", default="utf-8", metavar="NAME", help="such as cp1252 (default: utf-8)")


def _add_env_options(parser: Parser) -> None:
    _add_keywords(parser, "--env-arg", "a keyword for gym.make, such as is_slippery=false; repeatable")
    _add_file_options(parser)


def _add_simulator_options(parser: Parser) -> None:
    add = parser.add_argument
    add("--sees", choices=SEES, help="state: let planners know what the env hides (default: shown)")
    add("--resample", metavar="MODULE:NAME", help="a function (env, rng) that draws what is hidden anew")
    add("--tolerance", type=number(0, 1e300), metavar="T", help="for an env that is restored only nearly")


def given_settings(arguments: argparse.Namespace) -> dict[str, Any]:
    """Those of --set, and of the flags that are short for it."""
    flags = {name: getattr(arguments, name) for name in SIMULATOR_OPTIONS}
    return {name: value for name, value in flags.items() if value is not None} | dict(
        getattr(arguments, "set", ())
    )


def env_keywords(arguments: argparse.Namespace) -> dict[str, Any]:
    keywords = dict(arguments.env_arg)
    keywords |= {} if arguments.decimal is None else {"decimal": arguments.decimal}
    return keywords | ({} if arguments.encoding == "utf-8" else {"encoding": arguments.encoding})


def _add_keywords(parser: Parser, flag: str, text: str) -> None:
    parser.add_argument(flag, type=keyword, action="append", default=[], metavar="NAME=VALUE", help=text)


def _add_play_options(parser: Parser, episodes: int) -> None:
    _add_env_options(parser)
    _add_keywords(
        parser, "--set", "an agent setting, such as discount=0.9, or cem.horizon=30 for one; repeatable"
    )
    _add_simulator_options(parser)
    parser.add_argument(
        "--budget", "--budgets", type=whole_number(1), nargs="+", action="extend", metavar="N",
        help="the most simulated steps a decision; one or several (default: set by the simulator)",
    )  # fmt: skip
    for flag, minimum, default, text in (
        ("--episodes", 1, episodes, f"episodes for each agent and environment (default: {episodes})"),
        ("--seed", 0, 0, "the first episode's seed; later ones count up (default: 0)"),
        ("--jobs", 1, 1, "play episodes in this many processes"),
        ("--max-steps", 1, None, "a time limit, in place of the env's own"),
        ("--training-runs", 1, TRAINING_RUNS, f"times that a learner is trained (default: {TRAINING_RUNS})"),
    ):
        parser.add_argument(flag, type=whole_number(minimum), default=default, metavar="N", help=text)
    parser.add_argument("--ray", metavar="ADDRESS", help='play episodes on a Ray cluster; "local" starts one')
    parser.add_argument("--out", metavar="DIR", help="store episodes and a report here, and resume from here")
    parser.add_argument(
        "--report",
        action="append",
        default=[],
        metavar="FILE",
        help="write a .html, .png or .csv; repeatable",
    )
