"""One episode of a comparison. It depends on nothing but its task, so that it can run anywhere."""

import sys
from collections.abc import Callable
from contextlib import closing, redirect_stdout, suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from stepswarm.agents.evaluation.agent_entries import AgentEntry
from stepswarm.agents.evaluation.env_entries import EnvEntry
from stepswarm.agents.evaluation.episodes import Episode, run_episode
from stepswarm.envs.simulators.base import EnvSimulator, SimulatorError
from stepswarm.envs.simulators.choice import REGISTERED
from stepswarm.planner.checks import NotApplicableError

WARM_UP_STEPS = 2
REFUSALS = (NotApplicableError, NotImplementedError, SimulatorError)


class Cell(NamedTuple):
    """A row of a comparison. `budget` is None for an agent's default, and for one that has none."""

    env: str
    agent: str
    budget: int | None


class Failure(NamedTuple):
    """Why an episode gave no return. With `not_applicable`, the same holds for every seed."""

    reason: str
    not_applicable: bool = False


@dataclass(frozen=True)
class Task:
    """An episode to play.

    Attributes:
        run: Tells one comparison from another in a process that serves several.
        first_seed: The comparison's. An agent that trains does so once in each process, from this seed.
        simulators: Those that the user has registered.
    """

    run: str
    cell: Cell
    seed: int
    first_seed: int
    env: EnvEntry
    agent: AgentEntry
    simulators: dict[type, type[EnvSimulator]]


# By run and cell: a refusal, a trained agent, or None once warm.
_prepared: dict[tuple[str, Cell], Any] = {}


def play(task: Task, on_step: Callable[[], object] | None = None) -> Episode | Failure:
    REGISTERED.update(task.simulators)
    try:
        # Whatever an env prints must not get into the result.
        with redirect_stdout(sys.stderr):
            prepared = _prepare(task)
            if isinstance(prepared, Failure):
                return prepared
            with closing(task.env.make()) as env:
                if prepared is not None:
                    prepared.env = env
                    return run_episode(env, prepared, seed=task.seed, on_step=on_step)
                agent = task.agent.build(env, task.seed, task.cell.budget)
                try:
                    return run_episode(env, agent, seed=task.seed, on_step=on_step)
                finally:
                    close_agent(agent)
    except Exception as error:  # A user's env or agent may raise anything.
        return Failure(f"{type(error).__name__}: {error}")


def _prepare(task: Task) -> Any:
    """A few untimed decisions, so that no episode is charged for compiling or for training."""
    key = (task.run, task.cell)
    if key not in _prepared:
        forget(keep=task.run)
        _prepared[key] = agent = None
        # Any other error is left for the episodes that it strikes.
        with suppress(Exception), closing(task.env.make()) as env:
            try:
                agent = task.agent.build(env, task.first_seed, task.cell.budget)
                _prepared[key] = agent if getattr(agent, "training_steps", 0) else None
                run_episode(env, agent, seed=task.first_seed, max_steps=WARM_UP_STEPS)
            except REFUSALS as error:
                _prepared[key] = Failure(str(error) or type(error).__name__, not_applicable=True)
            finally:
                if _prepared[key] is not agent:
                    close_agent(agent)
    return _prepared[key]


def forget(keep: str | None = None) -> None:
    """Drop what this process has prepared for any run but `keep`."""
    for key in [key for key in _prepared if key[0] != keep]:
        close_agent(_prepared.pop(key))


def close_agent(agent: Any) -> None:
    if hasattr(agent, "close"):
        agent.close()
