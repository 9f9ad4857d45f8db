"""Reading an MDP from an env that steps by a toy-text style table `P`."""

from collections.abc import Mapping
from typing import Any

import gymnasium as gym

from stepswarm.envs.inspection.conventions import Env
from stepswarm.envs.inspection.wrappers import is_stock, read_stack
from stepswarm.planner.support.checks import NotApplicableError

HOMES = ("gymnasium.envs.toy_text.", "stepswarm.envs.tabular.")  # Of the envs whose `step` we know.


def require_table(env: Env) -> None:
    """Raise `NotApplicableError` unless `env.unwrapped.P` describes `env`, with its wrappers."""
    base = env.unwrapped
    simulated = read_stack(env).simulated
    spaces = (base.observation_space, base.action_space)
    numbered = all(isinstance(space, gym.spaces.Discrete) and space.start == 0 for space in spaces)
    if len(simulated) > 1 and hasattr(base, "P"):
        raise NotApplicableError(
            f"the env's table does not describe its {type(simulated[0]).__name__} wrapper"
        )
    if hasattr(base, "action_masks") and hasattr(base, "P"):
        raise NotApplicableError("the env's table does not describe its action_masks()")
    known: list[Any] = [kind for kind in type(base).__mro__ if kind.__module__.startswith(HOMES)]
    is_plain = is_stock(env, *known)
    if not ((numbered or is_plain) and isinstance(getattr(base, "P", None), Mapping)):
        raise NotApplicableError("the env has no transition table")
    if env.observation_space != base.observation_space and not is_plain:
        raise NotApplicableError("a wrapper hides the env's state number")
    stock_step = any(type(base).step is kind.step for kind in known) and "step" not in vars(base)
    if known and (not stock_step or getattr(base, "fickle_passenger", False)):
        raise NotApplicableError("the env's step does more than its table says")
