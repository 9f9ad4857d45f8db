"""Playing one episode."""

import math
import statistics
import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

from stepswarm.agents.base import UNSTATED, Agent
from stepswarm.agents.evaluation.metrics import Meter, read_metrics
from stepswarm.agents.evaluation.seeding import AGENT, derived_seed, seeded_globals
from stepswarm.agents.planning import PlanningAgent
from stepswarm.envs.inspection.conventions import reset_env, step_env
from stepswarm.envs.inspection.wrappers import Onlooker, read_stack
from stepswarm.envs.simulators.base import Env, Info
from stepswarm.planner.support.checks import check_integer, check_real, check_seed
from stepswarm.planner.support.errors import UserValueError

MOST_FORECASTS = 64


@dataclass(frozen=True)
class Episode:
    """What an agent did in one episode.

    Attributes:
        terminated: False if the episode was cut short, by a time limit or by `max_steps`.
        simulated_steps, seconds: Spent in `act`, over all decisions.
        simulator: The name of the one that the agent planned on, or "none".
        actions: As numbers, lists and dicts.
        sees: What the agent decided from: "observations", the "present state", or "secrets too".
        exact: False if the agent planned on a simulator that only approximates the env.
        training_run: In a comparison, which of a learner's runs, or of several models, played it.
        metrics: The total of `info["cost"]`, and the `metrics` that were asked for, if steps gave them.
        prediction_error: The mean of the decisions' own.
        forecasts: At some steps: the step, the return that the agent expected from there, and the real one.
    """

    seed: int | None
    total_reward: float
    steps: int
    terminated: bool
    simulated_steps: int
    seconds: float
    training_steps: int
    simulator: str
    actions: tuple[Any, ...] = field(repr=False)
    sees: str = UNSTATED
    exact: bool = True
    training_run: int | None = None
    metrics: dict[str, float] = field(default_factory=dict, hash=False)
    prediction_error: float | None = None
    training_seconds: float = 0.0
    forecasts: list[list[float]] = field(default_factory=list, repr=False, hash=False)


class Score(Onlooker):
    """Keeps the account of an episode, beneath any wrappers of the agent's own."""

    def __init__(self, env: Env, metrics: tuple[str, ...] = ()) -> None:
        super().__init__(env)
        self._metrics = metrics
        self._clear()

    def _clear(self) -> None:
        self.actions, self.total_reward, self.meter = list[Any](), 0.0, Meter(self._metrics)
        self.terminated = self.truncated = False

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, Info]:
        self._clear()
        return reset_env(self.env, seed) if options is None else self.env.reset(seed=seed, options=options)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, Info]:
        self.actions.append(plain_action(action))
        _, reward, self.terminated, self.truncated, info = outcome = step_env(self.env, action)
        self.meter.note(info)
        self.total_reward += check_real(f"the reward of step {len(self.actions)}", reward)
        return outcome


def run_episode(
    env: Env,
    agent: Agent,
    *,
    seed: int | None = None,
    max_steps: int | None = None,
    on_step: Callable[[], object] | None = None,
    metrics: str | Iterable[str] = (),
) -> Episode:
    """Reset `env` with `seed`, and play until the episode ends or `max_steps` have passed.

    The agent and the global generators get seeds derived from it. The agent is not told of `max_steps`: to
    have it plan for a limit, give the env a `TimeLimit`. If it was built on wrappers around `env`, it plays
    through them, and the actions and rewards are still those of `env`. `metrics` are as for `compare`.
    """
    if max_steps is not None:
        check_integer("max_steps", max_steps, minimum=1)
    if isinstance(agent, PlanningAgent) and agent._twin is not None and agent.env.unwrapped is env.unwrapped:
        raise UserValueError(
            "an agent with sync sets its own env, so it must be built on a twin of the plant"
        )
    score = Score(env, read_metrics(metrics))
    simulated_steps = 0
    seconds = 0.0
    simulator = "none"
    errors = list[float]()
    forecasts = list[list[float]]()
    with ExitStack() as stack:
        stack.enter_context(seeded_globals(check_seed(seed)))
        played: Env = score
        if (wrapper := innermost_wrapper(agent, env)) is not None:
            played = agent.env
            wrapper.env = score
            stack.callback(setattr, wrapper, "env", env)
        observation, info = played.reset(seed=seed)
        own_seed = None if seed is None else derived_seed(seed, AGENT)
        # An agent that seeded the global generators would know the draws of an env that uses them.
        with seeded_globals(own_seed):
            agent.reset(seed=own_seed)
        while not (score.terminated or score.truncated or len(score.actions) >= (max_steps or math.inf)):
            started = time.perf_counter()
            action = agent.act(observation, info)
            seconds += time.perf_counter() - started
            # A user's agent need not descend from `Agent`.
            if (decision := getattr(agent, "last_decision", None)) is not None:
                simulated_steps = simulated_steps + decision.simulated_steps
                simulator = decision.simulator
                if (error := getattr(decision, "prediction_error", None)) is not None:
                    errors += [error] * math.isfinite(error)
                if (hope := getattr(decision, "expected_return", None)) is not None and math.isfinite(hope):
                    forecasts.append([len(score.actions), float(hope), score.total_reward])
            observation, _, _, _, info = played.step(action)
            if on_step is not None:
                on_step()
    # A power of two apart, so that episodes of other lengths share steps.
    stride = 2 ** (len(score.actions) // MOST_FORECASTS).bit_length()
    forecasts = [
        [step, hope, score.total_reward - before] for step, hope, before in forecasts if step % stride == 0
    ]
    return Episode(
        seed=seed,
        total_reward=score.total_reward,
        steps=len(score.actions),
        terminated=score.terminated,
        simulated_steps=simulated_steps,
        seconds=seconds,
        training_steps=int(getattr(agent, "training_steps", 0)),
        simulator=simulator,
        actions=tuple(score.actions),
        sees=str(getattr(agent, "sees", UNSTATED)),
        exact=not isinstance(agent, PlanningAgent) or agent.exact,
        metrics=score.meter.summaries(),
        prediction_error=statistics.fmean(errors) if errors else None,
        training_seconds=float(getattr(agent, "training_seconds", 0)),
        forecasts=forecasts,
    )


def innermost_wrapper(agent: Any, env: Env) -> Any:
    """The first of the wrappers around `env` that `agent` was built on, or None."""
    layers = read_stack(agent.env).layers[:-1] if isinstance(agent, Agent) and hasattr(agent, "env") else []
    return next((layer for layer in layers if layer.env is env), None)


def plain_action(action: Any) -> Any:
    """`action` as numbers, lists and dicts."""
    if isinstance(action, dict):
        return {str(key): plain_action(part) for key, part in action.items()}
    if isinstance(action, (tuple, list)):
        return [plain_action(part) for part in action]
    if hasattr(action, "tolist"):
        return action.tolist()
    return action if action is None or isinstance(action, (int, float, str)) else repr(action)
