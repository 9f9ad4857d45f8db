"""Playing one episode."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from stepswarm.agents.base import UNSTATED, Agent
from stepswarm.agents.planning import PlanningAgent
from stepswarm.envs.simulators.base import Env
from stepswarm.envs.simulators.conventions import reset_env, step_env
from stepswarm.planner.checks import check_integer, check_real, check_seed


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


def run_episode(
    env: Env,
    agent: Agent,
    *,
    seed: int | None = None,
    max_steps: int | None = None,
    on_step: Callable[[], object] | None = None,
) -> Episode:
    """Reset `env` and `agent` with `seed`, and play until the episode ends or `max_steps` have passed.

    The agent is not told of `max_steps`. To have it plan for a limit, give the env a `TimeLimit`.
    """
    if max_steps is not None:
        check_integer("max_steps", max_steps, minimum=1)
    observation, info = reset_env(env, check_seed(seed))
    agent.reset(seed=seed)
    total_reward, steps, simulated_steps, seconds = 0.0, 0, 0, 0.0
    terminated = truncated = False
    actions, simulator = [], "none"
    while not (terminated or truncated or steps == max_steps):
        started = time.perf_counter()
        action = agent.act(observation, info)
        seconds += time.perf_counter() - started
        # A user's agent need not descend from `Agent`.
        if (decision := getattr(agent, "last_decision", None)) is not None:
            simulated_steps, simulator = simulated_steps + decision.simulated_steps, decision.simulator
        actions.append(plain_action(action))
        observation, reward, terminated, truncated, info = step_env(env, action)
        steps += 1
        total_reward += check_real(f"the reward of step {steps}", reward)
        if on_step is not None:
            on_step()
    costs = simulated_steps, seconds, int(getattr(agent, "training_steps", 0))
    grounds = str(getattr(agent, "sees", UNSTATED)), not isinstance(agent, PlanningAgent) or agent.exact
    return Episode(seed, total_reward, steps, terminated, *costs, simulator, tuple(actions), *grounds)


def plain_action(action: Any) -> Any:
    """`action` as numbers, lists and dicts."""
    if isinstance(action, dict):
        return {str(key): plain_action(part) for key, part in action.items()}
    if isinstance(action, (tuple, list)):
        return [plain_action(part) for part in action]
    if hasattr(action, "tolist"):
        return action.tolist()
    return action if action is None or isinstance(action, (int, float, str)) else repr(action)
