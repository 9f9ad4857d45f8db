"""`stepswarm run` and `stepswarm compare`: play episodes with one agent, or with several."""

import argparse
import importlib.util
from pathlib import Path
from typing import Any

from stepswarm.agents import compare
from stepswarm.agents.evaluation.comparison import TRAINING_RUNS
from stepswarm.agents.evaluation.entries.agents import AGENTS, read_agents
from stepswarm.agents.evaluation.entries.envs import read_envs
from stepswarm.agents.evaluation.entries.notation import split_entries
from stepswarm.agents.evaluation.reports.report import check_report_path
from stepswarm.agents.evaluation.reports.tables import remarks
from stepswarm.planner.support.extras import install_message
from stepswarm.scripts.cli.shared.arguments import (
    ENV_HELP,
    Parser,
    UsageError,
    add_advice_options,
    add_env_options,
    add_keywords,
    add_learning_options,
    add_plant_options,
    add_recording_options,
    add_simulator_options,
    env_keywords,
    given_settings,
    keyword_values,
    whole_number,
)
from stepswarm.scripts.cli.shared.output import Answer, note
from stepswarm.scripts.cli.shared.recording import Recorder, Take

AGENTS_HELP = f"{', '.join(AGENTS)}, module:name or a trained .zip; settings as in 'cem(horizon=30)'"


def add_run_flags(parser: Parser) -> None:
    parser.add_argument("envs", nargs=1, metavar="ENV", help=ENV_HELP)
    parser.add_argument(
        "--agent", dest="agents", nargs=1, default=["stepswarm"], metavar="AGENT", help=AGENTS_HELP
    )
    parser.set_defaults(baseline=None, sweep=[], env_sweep=[])
    _add_play_options(parser, episodes=1)
    add_recording_options(parser)
    parser.add_argument(
        "--explain", action="store_true",
        help="draw each decision beside the episode: in the --video, or else in a window",
    )  # fmt: skip


def add_compare_flags(parser: Parser) -> None:
    parser.add_argument("envs", nargs="+", metavar="ENV", help=ENV_HELP)
    parser.add_argument(
        "--agents", nargs="+", default=["stepswarm", "random"], metavar="AGENT",
        help=f"{AGENTS_HELP} (default: stepswarm random)",
    )  # fmt: skip
    parser.add_argument("--baseline", metavar="AGENT", help="take differences from it (default: the first)")
    for flag, text in (
        ("--sweep", "an agent setting to play at each value, such as horizon=12,48; repeatable"),
        ("--env-sweep", "a keyword for gym.make to play at each value, such as g=5,10; repeatable"),
    ):
        parser.add_argument(
            flag, type=keyword_values, action="append", default=[], metavar="NAME=A,B", help=text
        )
    _add_play_options(parser, episodes=5)


def _add_play_options(parser: Parser, episodes: int) -> None:
    add_env_options(parser)
    add_keywords(
        parser, "--set", "an agent setting, such as discount=0.9, or cem.horizon=30 for one; repeatable"
    )
    add_simulator_options(parser)
    add_advice_options(parser)
    add_plant_options(parser)
    add_learning_options(parser)
    parser.add_argument(
        "--metric", action="append", default=[], metavar="KEY",
        help="report this number of info: its sum, or with :mean, :min, :max or :last; repeatable",
    )  # fmt: skip
    parser.add_argument(
        "--budget", type=whole_number(1), nargs="+", action="extend", metavar="N",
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
        help="write a .html page, charts as .png, .pdf or .svg, or a table as .csv, .tex or .md; repeatable",
    )


def play(arguments: argparse.Namespace) -> Answer:
    for path in arguments.report:
        check_report_path(path)
    agents = split_entries(arguments.agents)
    recorder = _recorder(arguments, agents) if arguments.command == "run" else None
    comparison = compare(
        arguments.envs,
        agents,
        budgets=arguments.budget,
        env_args=env_keywords(arguments),
        settings=given_settings(arguments),
        sweep=_joined(arguments.sweep),
        env_sweep=_joined(arguments.env_sweep),
        metrics=arguments.metric,
        **{
            name: getattr(arguments, name)
            for name in ("episodes", "seed", "max_steps", "training_runs", "baseline", "out", "jobs", "ray")
        },
    )
    rows = comparison.rows()
    failed = any(row["failures"] for row in rows)
    for trace in (traces := comparison._tracebacks()):
        note(trace)
    if not (traces or any(row["episodes"] for row in rows)) and (failed or arguments.command == "run"):
        raise UsageError(remarks([row for row in rows if row["failures"]] or rows)[0])

    reports = list(arguments.report)
    if arguments.out is not None and importlib.util.find_spec("matplotlib") is None:
        note(f"No report.html, because {install_message('matplotlib', 'report')}")
    elif arguments.out is not None:
        reports.append(Path(arguments.out, "report.html"))
    for path in reports:
        try:
            comparison.save(path)
            note(f"Wrote {path}")
        except OSError as error:
            # The results are still worth printing.
            note(f"stepswarm: error: cannot write {path}: {error}")
            failed = True
    exit_code = int(failed)
    if recorder is not None:
        results = comparison._results.items()
        takes = [Take(each, cell.budget) for cell, result in results for each in result.episodes.values()]
        exit_code = recorder.record(takes, agents[0]) or exit_code
    return Answer({"results": rows, "scores": comparison.scores()}, str(comparison), exit_code)


def _joined(given: list[tuple[str, list[Any]]]) -> dict[str, list[Any]]:
    return {
        name: [value for other, values in given if other == name for value in values] for name, _ in given
    }


def _recorder(arguments: argparse.Namespace, agents: list[str]) -> Recorder | None:
    flags = ("render", "video", "explain", "fps", "minari")
    if all(getattr(arguments, flag) in (None, False) for flag in flags):
        return None
    if len(agents) != 1:
        raise UsageError(f"--agent must name one agent to show or export, not {len(agents)}")
    ((label, env),) = read_envs(arguments.envs, env_keywords(arguments), arguments.max_steps).items()
    (agent,) = read_agents(agents, given_settings(arguments)).values()
    return Recorder(arguments, label, env, agent if arguments.explain else None)
