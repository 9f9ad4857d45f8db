"""Episodes of a comparison. They depend on nothing but their task, so that they can run anywhere."""

import dataclasses
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, redirect_stdout, suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from stepswarm.agents.baselines.learners.base import LearningAgent
from stepswarm.agents.evaluation.entries.agents import AgentEntry
from stepswarm.agents.evaluation.entries.envs import EnvEntry
from stepswarm.agents.evaluation.entries.histories import LONGEST_EPISODE
from stepswarm.agents.evaluation.episodes import Episode, innermost_wrapper, run_episode
from stepswarm.agents.evaluation.seeding import AGENT, OWN, derived_seed, seeded_entropy, seeded_globals
from stepswarm.agents.trained import adopt_statistics
from stepswarm.envs.inspection.conventions import reset_env
from stepswarm.envs.inspection.wrappers import has_limit, read_stack
from stepswarm.envs.simulators.base import Env, EnvSimulator, SimulatorError
from stepswarm.envs.simulators.choice import REGISTERED
from stepswarm.planner.support.checks import NotApplicableError
from stepswarm.planner.support.errors import UserError, UserValueError

WARM_UP_STEPS = 2


class Cell(NamedTuple):
    """A row of a comparison. `budget` is None for an agent's default, and for one that has none."""

    env: str
    agent: str
    budget: int | None


class Failure(NamedTuple):
    """Why an episode gave no return.

    Attributes:
        not_applicable: Whether the agent turned the env down.
        traceback: For an error that is no message of ours.
    """

    reason: str
    not_applicable: bool = False
    traceback: str | None = None


Outcome = tuple[int, Episode | Failure]  # With its seed.


@dataclass(frozen=True)
class Task:
    """An agent to build, and what it is to play.

    Attributes:
        comparison: Tells one from another in a process that serves several.
        seeds: An agent that has trained plays them all, and any other only the first.
        agent_seed: The episode from whose seed the agent's is derived.
        training_run: Its number, should the agent have trained.
        simulators: Those that the user has registered.
    """

    comparison: str
    cell: Cell
    seeds: tuple[int, ...]
    agent_seed: int
    training_run: int | None
    env: EnvEntry
    agent: AgentEntry
    simulators: dict[type, type[EnvSimulator]]
    metrics: tuple[str, ...]


_refusals: dict[tuple[str, Cell], Failure | None] = {}  # For each cell that this process has warmed up.


def play(task: Task, on_step: Callable[[], object] | None = None) -> Iterator[Outcome]:
    REGISTERED.update(task.simulators)
    with ExitStack() as stack:
        agent = home = None
        for seed in task.seeds:
            try:
                # Whatever an env prints must not get into the result.
                with redirect_stdout(sys.stderr), seeded_entropy(seed):
                    if agent is None and (refusal := _warm_up(task)) is not None:
                        outcome: Episode | Failure = refusal
                    else:
                        if agent is None:
                            home = stack.enter_context(closing(task.env.make(seed)))
                            agent = _build(task, home, stack)
                        outcome = _episode(task, agent, home, seed, on_step)
            except Exception as error:  # A user's env or agent may raise anything.
                outcome = _failure(error)
            yield seed, outcome
            if not _has_trained(task, agent):
                return


def _build(task: Task, env: Env, stack: ExitStack) -> Any:
    seed = derived_seed(task.agent_seed, AGENT)
    with seeded_globals(seed):
        agent = stack.enter_context(
            task.agent.built(task.env, env, seed, task.cell.budget, task.training_run or 0)
        )
        started = time.perf_counter()
        # Here, so that no episode is charged for it.
        if isinstance(agent, LearningAgent):
            try:
                agent.train()
            except SimulatorError as error:
                raise NotApplicableError(str(error)) from error
            agent.training_seconds += time.perf_counter() - started
        elif (steps := task.agent.settings.get("prepare")) and hasattr(agent, "prepare"):
            agent.prepare(*reset_env(env, derived_seed(seed, OWN)), steps=steps, progress=False)
    return agent


def _has_trained(task: Task, agent: Any) -> bool:
    return bool(getattr(agent, "training_steps", 0)) and not task.agent.models


def _episode(task: Task, agent: Any, home: Any, seed: int, on_step: Callable[[], object] | None) -> Episode:
    """`home` is the env that `agent` was built on. If it has trained there, it is moved to a new one."""
    with ExitStack() as stack:
        env = home
        if _has_trained(task, agent):
            env = stack.enter_context(closing(task.env.make(seed)))
            for layer, trained in zip(read_stack(env).layers, read_stack(home).layers, strict=False):
                adopt_statistics(layer, trained)
            if not task.agent.settings.get("sync"):
                holder = innermost_wrapper(agent, home) or agent
                holder.env = env
                stack.callback(setattr, holder, "env", home)
        limit = None if has_limit(env) else LONGEST_EPISODE
        episode = run_episode(env, agent, seed=seed, max_steps=limit, on_step=on_step, metrics=task.metrics)
    if episode.steps == limit and not episode.terminated:
        raise UserValueError(
            f"the env has no time limit, and did not end in {limit:,} steps: give max_steps (--max-steps)"
        )
    is_one_of_several = _has_trained(task, agent) or len(task.agent.models) > 1
    return dataclasses.replace(episode, training_run=task.training_run if is_one_of_several else None)


def _warm_up(task: Task) -> Failure | None:
    """A few untimed decisions by a planner of ours, so that no episode is charged for compiling."""
    key = (task.comparison, task.cell)
    if key not in _refusals and task.agent.is_planner():
        for old in [old for old in _refusals if old[0] != task.comparison]:
            del _refusals[old]
        _refusals[key] = None
        seed = task.seeds[0]
        # Any other error is left for the episodes that it strikes.
        with suppress(Exception), closing(task.env.make(seed)) as env:
            try:
                with task.agent.built(task.env, env, seed, task.cell.budget) as agent:
                    run_episode(env, agent, seed=seed, max_steps=WARM_UP_STEPS)
            except (NotApplicableError, SimulatorError) as error:
                _refusals[key] = Failure(str(error), not_applicable=True)
    return _refusals.get(key)


def _failure(error: Exception) -> Failure:
    if isinstance(error, NotApplicableError):
        return Failure(str(error) or type(error).__name__, not_applicable=True)
    trace = None if isinstance(error, UserError) else "".join(traceback.format_exception(error))
    # `UserValueError` and the like go by the names of the built-in errors that they are.
    kind = next(kind for kind in type(error).__mro__ if kind.__module__ != UserError.__module__)
    return Failure(f"{kind.__name__}: {error}", traceback=trace)
