"""`stepswarm search`: find a whole episode in the simulator, or read one, and play it in the real env."""

import argparse
from collections import deque
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from gymnasium.wrappers import TimeLimit

from stepswarm.agents.evaluation.entries.envs import EnvEntry, imports_module, read_envs, split_env
from stepswarm.agents.evaluation.entries.histories import LONGEST_EPISODE
from stepswarm.agents.evaluation.episodes import Episode, plain_action
from stepswarm.agents.evaluation.replays import replay, restore_action, same_return
from stepswarm.agents.evaluation.reports.tables import format_number
from stepswarm.agents.evaluation.seeding import seeded_globals
from stepswarm.envs.inspection.wrappers import has_limit
from stepswarm.planner.simulation.actions import ActionCodec
from stepswarm.planner.support.checks import check_real
from stepswarm.scripts.cli.shared.action_files import ActionFile, check_storable, read_actions, write_actions
from stepswarm.scripts.cli.shared.arguments import (
    ENV_HELP,
    SIMULATOR_OPTIONS,
    Parser,
    UsageError,
    add_env_options,
    add_keywords,
    add_recording_options,
    add_simulator_options,
    env_keywords,
    number,
    whole_number,
)
from stepswarm.scripts.cli.shared.files import check_output
from stepswarm.scripts.cli.shared.output import Answer, note
from stepswarm.scripts.cli.shared.recording import Recorder, Take
from stepswarm.scripts.cli.shared.search_methods import find_episode

METHODS = ("step", "step-to-best", "swarm")
SEARCH_ONLY = (
    "method",
    "only_improving",
    "budget",
    "set",
    "max_epochs",
    "reward_limit",
    "seed",
    "save",
    *SIMULATOR_OPTIONS,
)
RANDOM = (
    "The returns differ because the env is random. The search drew luck of its own, and a fixed list of "
    "actions cannot react to the real draws; stepswarm run does react."
)
LUCKY = "The returns agree, but the env is random: with another seed they may not."
INEXACT = "The returns differ because the simulator only approximates this env, and its errors add up."
STUCK = "No move improved on the start, so there is nothing to save or show. Try without --only-improving."
CHANGED = "The returns differ: the env is not the one in which the file was made, or no seed fixes it."


def add_flags(parser: Parser) -> None:
    parser.add_argument("env", nargs="?", metavar="ENV", help=ENV_HELP)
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
    add_keywords(parser, "--set", "a planner setting, such as n_walkers=256; repeatable")
    add_simulator_options(parser)
    add_env_options(parser)
    add("--save", type=Path, metavar="FILE", help="write the actions as .json")
    add("--replay", type=Path, metavar="FILE", help="play saved actions in place of a search; needs no ENV")
    add_recording_options(parser)


def search(arguments: argparse.Namespace) -> Answer:
    if arguments.replay is not None:
        return _replay_file(arguments)
    method, seed = arguments.method or METHODS[0], arguments.seed or 0
    if arguments.env is None:
        raise UsageError("give ENV to search, or --replay FILE")
    if arguments.only_improving and method != "step-to-best":
        raise UsageError("--only-improving needs --method step-to-best")
    name, env_args = split_env(arguments.env, env_keywords(arguments))
    if arguments.save is not None:
        check_output("--save", arguments.save, (".json",))
        check_storable(env_args)
    entry = read_envs(name, env_args, arguments.max_steps)[name]
    recorder = Recorder(arguments, arguments.env, entry)

    with closing(entry.make()) as env, seeded_globals(seed):
        is_open_ended = not has_limit(env)
        found = find_episode(
            TimeLimit(env, LONGEST_EPISODE) if is_open_ended else env, method, seed, arguments
        )
    if is_open_ended and len(found.actions) == LONGEST_EPISODE:
        raise UsageError(
            f"the env has no time limit, and did not end in {LONGEST_EPISODE:,} steps: give --max-steps"
        )
    episode = _play(entry, seed, found.actions)
    facts = {"env": arguments.env, "method": method, "simulator": found.simulator, "seed": seed}
    facts |= {"simulated_steps": found.simulated_steps, "epochs": found.epochs}
    facts |= {"stopped_by": found.stopped_by}
    facts |= {"search_steps": len(found.actions), "search_return": found.total_reward}
    if not found.actions:
        return _answer(facts, episode, STUCK, exit_code=1)
    if same_return(episode.total_reward, found.total_reward):
        remark = LUCKY if found.random else None
    else:
        remark = RANDOM if found.random else INEXACT

    exit_code = 0
    if arguments.save is not None:
        played = list(episode.actions)
        content = ActionFile(name, env_args, arguments.max_steps, seed, episode.total_reward, played)
        try:
            write_actions(arguments.save, content)
            note(f"Wrote {arguments.save}")
        except OSError as error:
            note(f"stepswarm: error: cannot write {arguments.save}: {error}")
            exit_code = 1
    exit_code = recorder.record([Take(episode)], f"stepswarm search --method {method}") or exit_code
    return _answer(facts, episode, remark, exit_code)


def _replay_file(arguments: argparse.Namespace) -> Answer:
    for name in SEARCH_ONLY:
        value = getattr(arguments, name)
        if value is not None and value is not False and value != []:
            raise UsageError(f"--{name.replace('_', '-')} is for a search, and --replay makes none")
    saved = read_actions(arguments.replay)
    if arguments.env is None and imports_module(saved.env):
        raise UsageError(
            f"{arguments.replay} names the env {saved.env!r}, which imports a module. "
            "If you trust that module, give the env as ENV too."
        )
    label = saved.env if arguments.env is None else arguments.env
    name, env_args = split_env(label, saved.env_args | env_keywords(arguments))
    if name != saved.env:
        note(f"{arguments.replay} was made in {saved.env!r}, and is replayed in {name!r}.")
    entry = read_envs(name, env_args, arguments.max_steps or saved.max_steps)[name]
    _check_actions(entry, saved.actions, str(arguments.replay))
    recorder = Recorder(arguments, label, entry)
    episode = _play(entry, saved.seed, saved.actions)
    exit_code = recorder.record([Take(episode)], "stepswarm search")
    facts = {"env": label, "seed": saved.seed}
    facts |= {"saved_steps": len(saved.actions), "saved_return": saved.total_reward}
    remark = None if same_return(episode.total_reward, saved.total_reward) else CHANGED
    return _answer(facts, episode, remark, exit_code)


def _check_actions(entry: EnvEntry, actions: Sequence[Any], source: str) -> None:
    with closing(entry.make()) as env:
        codec = ActionCodec(env.action_space)
    for step, action in enumerate(actions, start=1):
        try:
            fits = bool(codec.contains(codec.encode(restore_action(codec.space, action))))
        except ValueError:
            fits = False
        if not fits:
            raise UsageError(f"action {step:,} of {source}, {action!r:.80}, is not in {codec.space}")


def _play(entry: EnvEntry, seed: int, actions: Sequence[Any]) -> Episode:
    """What `actions` really earn. Those that come after the episode's end are left out."""
    with closing(entry.make()) as env:
        (last,) = deque(replay(env, seed, actions), maxlen=1)
    played = tuple(map(plain_action, actions[: last.steps]))
    total_reward = check_real("the return", last.total_reward)
    return Episode(seed, total_reward, last.steps, last.terminated, 0, 0.0, 0, "none", played)


def _answer(facts: dict[str, Any], episode: Episode, remark: str | None, exit_code: int) -> Answer:
    facts = facts | {"steps": episode.steps, "return": episode.total_reward, "terminated": episode.terminated}
    names = {"steps": "replayed steps", "return": "replayed return"}
    lines = [
        f"{names.get(key, key.replace('_', ' ')) + ':':<17}{_shown(value)}" for key, value in facts.items()
    ]
    text = "\n".join(lines) + ("" if remark is None else f"\n\n{remark}")
    return Answer(facts | {"remark": remark, "actions": list(episode.actions)}, text, exit_code)


def _shown(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return format_number(value, 7)
    return f"{value:,}" if isinstance(value, int) else str(value)
