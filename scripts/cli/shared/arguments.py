"""The types of arguments, and the flags that several commands share."""

import argparse
import contextlib
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

from stepswarm.agents.evaluation.entries.notation import literal, split_commas
from stepswarm.envs.simulators.base import METHODS, SEES
from stepswarm.planner.support.errors import UserError

ENV_HELP = "a Gymnasium id, such as CartPole-v1; module:Env-v0 to import a module first; or an MDP file"
SIMULATOR_OPTIONS = ("sees", "known", "resample", "tolerance", "simulator")
AGENT_OPTIONS = ("policy", "value", "constraints", "cost_limit", "risk", "sync", "twin", "prepare", "load")


class UsageError(UserError):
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


def keyword_values(text: str) -> tuple[str, list[Any]]:
    """NAME=VALUE,VALUE,... Whole numbers may be written as 1e4."""
    parts = split_commas(text.partition("=")[2])
    values = [(literal(part), bool(re.fullmatch(r"\d+[eE]\d\d?", part))) for part in parts]
    return keyword(text)[0], [int(value) if is_whole else value for value, is_whole in values]


def cost_limit(text: str) -> float | dict[str, float]:
    """A number, or KEY=NUMBER,KEY=NUMBER,..."""
    amount = number(0, 1e300)
    if "=" not in text:
        return amount(text)
    pairs = [part.rpartition("=") for part in text.split(",")]
    limits = {key.strip(): amount(limit) for key, _, limit in pairs}
    if "" in limits or len(limits) < len(pairs):
        raise argparse.ArgumentTypeError(f"must have a different KEY before each =, not {text!r}")
    return limits


def add_recording_options(parser: Parser) -> None:
    add = parser.add_argument
    add("--render", action="store_true", help="show the episode, once it has been played")
    add("--video", type=Path, metavar="FILE", help="record the episode as .gif or .mp4")
    add("--fps", type=number(0.1, 1000), metavar="N", help="steps shown a second (default: the env's rate)")
    add("--minari", metavar="DATASET_ID", help="export as a new Minari data set, such as cartpole/swarm-v0")


def add_file_options(parser: Parser) -> None:
    parser.add_argument(
        "--decimal", choices=(".", ","), metavar="MARK", help=". or , where a CSV file leaves it open"
    )
    parser.add_argument("--encoding", default="utf-8", metavar="NAME", help="such as cp1252 (default: utf-8)")


def add_env_options(parser: Parser) -> None:
    add_keywords(parser, "--env-arg", "a keyword for gym.make, such as is_slippery=false; repeatable")
    add_file_options(parser)


def add_simulator_options(parser: Parser) -> None:
    add = parser.add_argument
    add("--sees", choices=SEES, help="state: let planners know what the env hides (default: shown)")
    add("--known", action="append", metavar="NAME", help="an attribute to grant to planners; repeatable")
    add("--resample", metavar="MODULE:NAME", help="a function (env, rng) that draws what is hidden anew")
    add("--tolerance", type=number(0, 1e300), metavar="T", help="for an env that is restored only nearly")
    add("--simulator", choices=METHODS, help="force a compiled step, a copy, forks, or a copy to debug")


def add_advice_options(parser: Parser) -> None:
    add = parser.add_argument
    add("--policy", metavar="MODULE:NAME", help="a policy for planners to improve on; or a model's .zip")
    add("--value", metavar="MODULE:NAME", help="a value function for the end of planners' horizons")


def add_learning_options(parser: Parser) -> None:
    add = parser.add_argument
    add("--prepare", type=whole_number(1), metavar="STEPS", help="let the swarm learn first, as its training")
    add("--load", metavar="FILE", help="start the swarm from what an agent's save() wrote")


def add_limit_options(parser: Parser) -> None:
    add = parser.add_argument
    add(
        "--constraints",
        metavar="MODULE:NAME",
        help="SciPy's constraints on an action, or a function for them",
    )
    add(
        "--cost-limit", type=cost_limit, metavar="C",
        help='the most info["cost"] in a mean episode; or limits on other keys, as in fuel=5,wear=2',
    )  # fmt: skip
    add("--risk", type=number(0, 1), metavar="P", help="the highest chance of any cost, or of a bad ending")


def add_plant_options(parser: Parser) -> None:
    add_limit_options(parser)
    add = parser.add_argument
    add("--sync", metavar="MODULE:NAME", help="plan on a twin, which this function (twin, obs) sets")
    add("--twin", metavar="ENV", help="the env for --sync (default: another of the one that is played)")


def given_settings(arguments: argparse.Namespace) -> dict[str, Any]:
    """Those of --set, and of the flags that are short for it."""
    flags = {name: getattr(arguments, name, None) for name in (*SIMULATOR_OPTIONS, *AGENT_OPTIONS)}
    return {name: value for name, value in flags.items() if value is not None} | dict(
        getattr(arguments, "set", ())
    )


def env_keywords(arguments: argparse.Namespace) -> dict[str, Any]:
    keywords = dict(arguments.env_arg)
    keywords |= {} if arguments.decimal is None else {"decimal": arguments.decimal}
    return keywords | ({} if arguments.encoding == "utf-8" else {"encoding": arguments.encoding})


def add_keywords(parser: argparse.ArgumentParser, flag: str, text: str) -> None:
    parser.add_argument(flag, type=keyword, action="append", default=[], metavar="NAME=VALUE", help=text)
