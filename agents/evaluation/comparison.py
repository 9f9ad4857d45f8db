"""Envs x agents x budgets, all meeting the same episode seeds."""

import functools
import os
import uuid
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack, closing
from typing import Any

from stepswarm.agents.evaluation import tasks
from stepswarm.agents.evaluation.agent_entries import AgentEntry, find_label, read_agents
from stepswarm.agents.evaluation.env_entries import EnvEntry, read_envs
from stepswarm.agents.evaluation.episodes import Episode
from stepswarm.agents.evaluation.results import Comparison, Result
from stepswarm.agents.evaluation.runners import Results, run_locally, run_on_ray
from stepswarm.agents.evaluation.store import open_store
from stepswarm.agents.evaluation.tasks import Cell, Failure, Task
from stepswarm.agents.evaluation.yardsticks import measure_env
from stepswarm.envs.simulators.choice import REGISTERED
from stepswarm.planner import Settings
from stepswarm.planner.checks import check_integer

MAX_EPISODES, MAX_JOBS = 10**6, 1024


def compare(
    envs: Any,
    agents: Any = ("stepswarm", "random"),
    *,
    budgets: int | Iterable[int] | None = None,
    episodes: int = 5,
    seed: int = 0,
    max_steps: int | None = None,
    env_args: Mapping[str, Any] | None = None,
    settings: Mapping[str, Any] | None = None,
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
            build an agent; or policies. Either argument may be a dict from labels to these.
        budgets: An agent that takes a budget plays at each.
        episodes, seed: For each row. Seeds count up from `seed`.
        max_steps: A time limit. By default the env's own, or else 10,000.
        env_args: Keywords for every env.
        settings: For every agent that takes them; or, as "label.setting", for one.
        baseline: The agent that differences are taken from. By default, the first.
        out: A folder in which to store each episode, and from which to resume.
        jobs, ray: Local processes, or the address of a Ray cluster. Neither changes a return.
        progress: Show a bar on standard error, or a widget in Jupyter.
    """
    first = check_integer("seed", seed, minimum=0)
    seeds = range(first, first + check_integer("episodes", episodes, minimum=1, maximum=MAX_EPISODES))
    if check_integer("jobs", jobs, minimum=1, maximum=MAX_JOBS) > 1 and ray is not None:
        raise ValueError("give jobs or ray, not both")
    limit = None if max_steps is None else check_integer("max_steps", max_steps, minimum=1)
    given = budgets if isinstance(budgets, Iterable) and not isinstance(budgets, str) else [budgets]
    sizes = sorted({Settings(budget=size).budget for size in given}, key=lambda size: size or 0) or [None]
    env_entries, agent_entries = read_envs(envs, env_args or {}, limit), read_agents(agents, settings or {})
    rival = next(iter(agent_entries)) if baseline is None else find_label(baseline, agent_entries)
    cells = [
        Cell(env, agent, budget)
        for env in env_entries
        for agent, entry in agent_entries.items()
        for budget in (
            sizes if entry.takes("budget") and not entry.fixed_budget() else [entry.fixed_budget()]
        )
    ]
    if len(cells) * len(seeds) > MAX_EPISODES:
        raise ValueError(
            f"a comparison has at most {MAX_EPISODES:,} episodes, not {len(cells) * len(seeds):,}"
        )
    description = {
        "envs": {label: entry.description() for label, entry in env_entries.items()},
        "agents": {label: entry.description() for label, entry in agent_entries.items()},
        **{"budgets": sizes, "episodes": len(seeds), "seed": first, "max_steps": limit},
    }
    refusals = _try_building(cells, env_entries, agent_entries, first)

    run, outcomes = uuid.uuid4().hex, dict[tuple[Cell, int | None], Episode | Failure]()
    with ExitStack() as stack:
        stack.callback(tasks.forget)
        store = None if out is None else stack.enter_context(open_store(out, description))
        outcomes |= {} if store is None else store.episodes
        waiting = [
            Task(run, cell, each, first, env_entries[cell.env], agent_entries[cell.agent], dict(REGISTERED))
            for cell in cells
            for each in seeds
            if cell not in refusals and (cell, each) not in outcomes
        ]
        bar = stack.enter_context(closing(_Progress(len(outcomes), len(waiting), progress)))
        for task, outcome in stack.enter_context(closing(_run(waiting, jobs, ray, bar.show))):
            outcomes[task.cell, task.seed] = outcome
            if isinstance(outcome, Episode) and store is not None:
                store.add(task.cell, outcome)
            elif isinstance(outcome, Failure) and outcome.not_applicable:
                refusals[task.cell] = outcome.reason
            bar.finish(task, outcome)

        results = {}
        for cell in cells:
            found = {} if cell in refusals else {each: outcomes[cell, each] for each in seeds}
            played = {each: outcome for each, outcome in found.items() if isinstance(outcome, Episode)}
            failed = {each: outcome.reason for each, outcome in found.items() if isinstance(outcome, Failure)}
            results[cell] = Result(played, failed, refusals.get(cell))
        yardsticks = {
            label: measure_env(label, entry, seeds, results, len(env_entries) > 1)
            for label, entry in env_entries.items()
        }
    return Comparison(results, yardsticks, rival, description)


def _try_building(
    cells: Sequence[Cell], envs: Mapping[str, EnvEntry], agents: Mapping[str, AgentEntry], seed: int
) -> dict[Cell, str]:
    """Why some cells are not applicable. A bad setting of one of our agents is raised at once."""
    refusals = {}
    for label, entry in envs.items():
        with closing(entry.make()) as env:
            for cell in (cell for cell in cells if cell.env == label):
                try:
                    tasks.close_agent(agents[cell.agent].build(env, seed, cell.budget))
                except tasks.REFUSALS as error:
                    refusals[cell] = str(error) or type(error).__name__
                except Exception as error:
                    # A user's agent has no agreed way to turn an env down.
                    if agents[cell.agent].is_ours():
                        raise
                    refusals[cell] = f"{type(error).__name__}: {error}"
    return refusals


def _run(waiting: Sequence[Task], jobs: int, ray: str | None, on_step: Callable[[Task], None]) -> Results:
    if waiting and ray is not None:
        yield from run_on_ray(waiting, ray)
    elif jobs > 1:
        yield from run_locally(waiting, jobs)
    else:
        for task in waiting:
            yield task, tasks.play(task, functools.partial(on_step, task))


class _Progress:
    """A bar that appears at the first step, so that a mistake found before then is the only line printed."""

    def __init__(self, stored: int, waiting: int, shown: bool) -> None:
        self._finished, self._total, self._shown = stored, stored + waiting, shown
        self._bar: Any = None

    def show(self, task: Task) -> None:
        if not self._shown:
            return
        if self._bar is None:
            # Imported late, as it loads asyncio. Without ipywidgets it warns, though its text bar serves.
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "IProgress not found")
                from tqdm.auto import tqdm
            self._bar = tqdm(
                total=self._total, initial=self._finished, unit="episode", leave=False, miniters=0
            )
        self._bar.set_description_str(f"{task.cell.agent} on {task.cell.env}", refresh=False)
        self._bar.update(self._finished - self._bar.n)

    def finish(self, task: Task, outcome: Episode | Failure) -> None:
        self._finished += 1
        if isinstance(outcome, Episode):
            self.show(task)

    def close(self) -> None:
        if self._bar is not None:
            # A widget that closes short of its total stays on the page, in red.
            self._bar.n = self._finished
            self._bar.close()
