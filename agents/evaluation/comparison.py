"""Envs x agents x budgets, all meeting the same episode seeds."""

import os
import warnings
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, closing
from functools import partial
from operator import attrgetter
from typing import Any

from stepswarm.agents.evaluation.entries.agents import find_label, read_agents
from stepswarm.agents.evaluation.entries.envs import read_envs
from stepswarm.agents.evaluation.entries.notation import labelled
from stepswarm.agents.evaluation.entries.sweeps import Sweep, read_sweep
from stepswarm.agents.evaluation.episodes import Episode
from stepswarm.agents.evaluation.metrics import read_metrics
from stepswarm.agents.evaluation.results import Comparison
from stepswarm.agents.evaluation.runners import open_runner
from stepswarm.agents.evaluation.schedule import Schedule
from stepswarm.agents.evaluation.store import Played, open_store
from stepswarm.agents.evaluation.tasks import Cell, Task
from stepswarm.agents.evaluation.yardsticks import measure_env
from stepswarm.envs.inspection.conventions import COST
from stepswarm.planner import Settings
from stepswarm.planner.support.checks import check_integer
from stepswarm.planner.support.errors import UserValueError

TRAINING_RUNS = 5
MAX_EPISODES, MAX_JOBS = 10**6, 1024


def compare(
    envs: Any,
    agents: Any = ("stepswarm", "random"),
    *,
    budgets: int | Iterable[int] | None = None,
    episodes: int = 5,
    seed: int = 0,
    max_steps: int | None = None,
    training_runs: int = TRAINING_RUNS,
    env_args: Mapping[str, Any] | None = None,
    settings: Mapping[str, Any] | None = None,
    env_sweep: Sweep | None = None,
    sweep: Sweep | None = None,
    twin: Any = None,
    metrics: str | Iterable[str] = (),
    baseline: str | None = None,
    out: str | os.PathLike[str] | None = None,
    jobs: int = 1,
    ray: str | None = None,
    progress: bool = True,
) -> Comparison:
    """Play every agent on every env. docs/comparing.md has examples.

    Args:
        envs: Ids such as "FrozenLake-v1(map_name=8x8)"; MDPs or their files; or functions that make an env.
        agents: Names such as "cem(horizon=30)" or "module:name"; agent classes, or functions of `env` that
            build an agent; policies; or Stable-Baselines3 .zip files. Either argument may be a dict from
            labels to these. A list of trained models under one label forms one row.
        budgets: An agent that takes a budget plays at each.
        episodes, seed: For each row. Seeds count up from `seed`.
        max_steps: A time limit, in place of the env's own.
        training_runs: How many times a learner is trained. The runs take the episodes in turn.
        env_args: Keywords for every env.
        settings: For every agent that takes them; or, as "label.setting", for one. With "prepare", a number
            of steps, the swarm first learns as a learner trains.
        env_sweep, sweep: As `env_args` and `settings`, with a list of values for each. Every combination is
            played. A sweep of "training_steps" or "prepare" gives learning curves.
        twin: The env that each agent with the setting `sync` plans on. By default, another of the played one.
        metrics: Keys of `info` to report beside the cost. Each is summed over an episode, unless it ends in
            ":mean", ":min", ":max" or ":last".
        baseline: The agent that differences are taken from. By default, the first.
        out: A folder in which to store each episode, and from which to resume.
        jobs, ray: Local processes, or the address of a Ray cluster. Neither changes a return.
        progress: Show a bar on standard error, or a widget in Jupyter.
    """
    first = check_integer("seed", seed, minimum=0)
    seeds = range(first, first + check_integer("episodes", episodes, minimum=1, maximum=MAX_EPISODES))
    if check_integer("jobs", jobs, minimum=1, maximum=MAX_JOBS) > 1 and ray is not None:
        raise UserValueError("give jobs or ray, not both")
    limit = None if max_steps is None else check_integer("max_steps", max_steps, minimum=1)
    runs = check_integer("training_runs", training_runs, minimum=1)
    given = budgets if isinstance(budgets, Iterable) and not isinstance(budgets, str) else [budgets]
    sizes = sorted({Settings(budget=size).budget for size in given}, key=lambda size: size or 0) or [None]
    settings = {**({} if twin is None else {"twin": twin}), **(settings or {})}
    metrics = read_metrics(metrics)
    envs = labelled("envs", envs)
    agents = labelled("agents", agents)
    env_entries, env_variants = read_sweep(
        "env_sweep",
        env_sweep,
        env_args or {},
        partial(read_envs, envs, max_steps=limit),
        attrgetter("keywords"),
    )
    agent_entries, variants = read_sweep(
        "sweep", sweep, settings, partial(read_agents, agents), attrgetter("settings")
    )
    for entry in agent_entries.values():
        if isinstance(limits := entry.settings.get("cost_limit"), Mapping):
            metrics = read_metrics([*metrics, *(key for key in limits if key != COST)])
    # A swept agent's own label stands for its first variant.
    rivals = {each.base: label for label, each in reversed(variants.items())} | {
        each: each for each in variants
    }
    rival = next(iter(variants)) if baseline is None else rivals[find_label(baseline, rivals)]
    cells = [
        Cell(env, agent, budget)
        for env in env_entries
        for agent, entry in agent_entries.items()
        for budget in (
            sizes if entry.takes("budget") and not entry.fixed_budget() else [entry.fixed_budget()]
        )
    ]
    if len(cells) * len(seeds) > MAX_EPISODES:
        raise UserValueError(
            f"a comparison has at most {MAX_EPISODES:,} episodes, not {len(cells) * len(seeds):,}"
        )
    description: dict[str, Any] = {
        "envs": {label: entry.description() for label, entry in env_entries.items()},
        "agents": {label: entry.description() for label, entry in agent_entries.items()},
        "budgets": sizes,
        "episodes": len(seeds),
        "seed": first,
        "max_steps": limit,
    }
    if runs != TRAINING_RUNS:
        description["training_runs"] = runs
    if metrics:
        description["metrics"] = list(metrics)
    for label, entry in agent_entries.items():
        if len(entry.models) > len(seeds):
            raise UserValueError(
                f"{label!r} has {len(entry.models)} models, so episodes must be at least that"
            )
    env_entries = {label: entry.examined(first) for label, entry in env_entries.items()}
    schedule = Schedule(cells, seeds, runs, env_entries, agent_entries, metrics)
    schedule.try_building()

    with ExitStack() as stack:
        store = None
        earlier = {}
        if out is not None:
            store = stack.enter_context(open_store(out, description, schedule.fingerprints()))
            schedule.outcomes = dict(store.current)
            earlier = store.earlier
        bar = stack.enter_context(closing(_Progress(schedule, progress)))
        run = stack.enter_context(open_runner(jobs, ray, bar.show))
        # Another release's episodes stand only if it played all that can be played.
        for skipped in (earlier, {}):
            while waiting := schedule.next_tasks(skipped):
                for task, (each, outcome) in stack.enter_context(closing(run(waiting))):
                    schedule.record(task.cell, each, outcome)
                    if isinstance(outcome, Episode):
                        if store is not None:
                            store.add(task.cell, outcome)
                        bar.show(task)
            if not any(isinstance(outcome, Played) for outcome in schedule.outcomes.values()):
                schedule.outcomes |= earlier
                break
        results = {cell: schedule.result(cell) for cell in cells}
        yardsticks = {
            label: measure_env(label, entry, seeds, results, len(env_entries) > 1)
            for label, entry in env_entries.items()
        }
    return Comparison(results, yardsticks, rival, description, {"env": env_variants, "agent": variants})


class _Progress:
    """A bar that appears at the first step, so that a mistake found before then is the only line printed."""

    def __init__(self, schedule: Schedule, shown: bool) -> None:
        self._schedule = schedule
        self._shown = shown
        self._bar: Any = None

    @property
    def _finished(self) -> int:
        return len(self._schedule.outcomes)

    def show(self, task: Task) -> None:
        if not self._shown:
            return
        if self._bar is None:
            # Imported late, as it loads asyncio. Without ipywidgets it warns, though its text bar serves.
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "IProgress not found")
                from tqdm.auto import tqdm
            self._bar = tqdm(
                total=self._schedule.n_episodes(),
                initial=self._finished,
                unit="episode",
                leave=False,
                miniters=0,
            )
        self._bar.set_description_str(f"{task.cell.agent} on {task.cell.env}", refresh=False)
        self._bar.update(self._finished - self._bar.n)

    def close(self) -> None:
        if self._bar is not None:
            # A widget that closes short of its total stays on the page, in red.
            self._bar.n = self._finished
            self._bar.close()
