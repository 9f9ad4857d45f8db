"""The `stepswarm` command."""

import argparse
import dataclasses
import importlib.util
import json
import sys
import traceback
from collections.abc import Sequence
from contextlib import redirect_stdout
from pathlib import Path

import gymnasium as gym

from stepswarm.agents import compare
from stepswarm.agents.evaluation.agent_entries import AGENTS, read_agents
from stepswarm.agents.evaluation.env_entries import read_envs
from stepswarm.agents.evaluation.notation import load_functions, split_commas
from stepswarm.agents.evaluation.report import check_report_path
from stepswarm.agents.evaluation.tables import remarks
from stepswarm.agents.evaluation.tasks import is_our_message
from stepswarm.envs import check_simulator
from stepswarm.envs.simulators.choice import compiled_ids
from stepswarm.planner.extras import install_message
from stepswarm.scripts.arguments import UsageError, env_keywords, given_settings, read_arguments
from stepswarm.scripts.files import refuse_overwriting
from stepswarm.scripts.output import Answer, announcing_compilation, note, plain_warnings
from stepswarm.scripts.recording import Recorder, Take
from stepswarm.scripts.search import search
from stepswarm.scripts.solve import solve
from stepswarm.scripts.synthesize import synthesize

MISTAKES = (UsageError, gym.error.Error, OSError)  # Wherever they are raised.


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit code: 1 for a bug or a failed episode, and 2 for a mistake."""
    arguments = None
    try:
        arguments = read_arguments(argv, list(AGENTS))
        # Whatever an env prints must not get into the result.
        with announcing_compilation(), plain_warnings(), redirect_stdout(sys.stderr):
            refuse_overwriting(arguments)
            answer = COMMANDS[arguments.command](arguments)
    except Exception as error:
        if not (isinstance(error, MISTAKES) or is_our_message(error)):
            traceback.print_exc()
            return 1
        print(f"stepswarm: error: {_describe(error)}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        hint = "; the same command resumes" if getattr(arguments, "out", None) else ""
        print(f"stepswarm: interrupted{hint}", file=sys.stderr)
        return 130
    print(json.dumps(answer.data, indent=2) if arguments.json else answer.text)
    return answer.exit_code


def _describe(error: BaseException) -> str:
    if isinstance(error, OSError) and error.filename and error.strerror:
        return f"{error.filename}: {error.strerror}"
    return " ".join(str(error).split())


def _list(arguments: argparse.Namespace) -> Answer:
    agents, envs = {name: summary for name, (_, summary) in AGENTS.items()}, compiled_ids()
    lines = ["Agents:", *(f"  {name:<16} {summary}" for name, summary in agents.items())]
    lines += ["", "Environments with a compiled simulator:", *(f"  {name}" for name in envs)]
    lines += ["", "Any other Gymnasium environment runs on a private copy."]
    return Answer({"agents": agents, "envs": envs}, "\n".join(lines))


def _check(arguments: argparse.Namespace) -> Answer:
    with read_envs(arguments.env, env_keywords(arguments), None)[arguments.env].make() as env:
        report = check_simulator(env, play=True, **load_functions(given_settings(arguments)))
    return Answer(
        {"env": arguments.env, **dataclasses.asdict(report)}, f"env:       {arguments.env}\n{report}"
    )


def _play(arguments: argparse.Namespace) -> Answer:
    for path in arguments.report:
        check_report_path(path)
    agents = [name for entry in arguments.agents for name in split_commas(entry)]
    recorder = _recorder(arguments, agents) if arguments.command == "run" else None
    comparison = compare(
        arguments.envs,
        agents,
        budgets=arguments.budget,
        env_args=env_keywords(arguments),
        settings=given_settings(arguments),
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


def _recorder(arguments: argparse.Namespace, agents: list[str]) -> Recorder | None:
    flags = ("render", "video", "explain", "fps", "minari")
    if all(getattr(arguments, flag) in (None, False) for flag in flags):
        return None
    if len(agents) != 1:
        raise UsageError(f"--agent must name one agent to show or export, not {len(agents)}")
    ((label, env),) = read_envs(arguments.envs, env_keywords(arguments), arguments.max_steps).items()
    (agent,) = read_agents(agents, given_settings(arguments)).values()
    return Recorder(arguments, label, env, agent if arguments.explain else None)


COMMANDS = {
    "list": _list,
    "run": _play,
    "compare": _play,
    "search": search,
    "check": _check,
    "solve": solve,
    "synthesize": synthesize,
}
