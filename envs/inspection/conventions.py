"""What `reset` and `step` return, and where an env reports its action mask."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium as gym
import numpy as np

from stepswarm.envs.inspection.reach import package_of
from stepswarm.planner.simulation.actions import ActionCodec
from stepswarm.planner.support.arrays import Flags

Env = gym.Env[Any, Any]
Info = dict[str, Any]
MASK = "action_mask"
MASK_ATTRIBUTES = ("action_masks", MASK)
OLD_GYM = (
    "That is the old Gym interface: port the env to Gymnasium, or wrap it in shimmy.GymV21CompatibilityV0."
)


class SimulatorError(RuntimeError):
    """An environment cannot be simulated faithfully. The message gives the cause and the remedy."""


class InterfaceError(TypeError):
    """An env's `reset` or `step` does not take or return what Gymnasium asks for."""


def reset_env(env: Env, seed: int | None) -> tuple[Any, Info]:
    """`env.reset`, with an error that names the old interface."""
    try:
        result: Any = env.reset(seed=seed)
    except TypeError as error:
        if "reset() got an unexpected keyword argument" not in str(error):
            raise
        raise InterfaceError(f"reset() must take seed and options. {OLD_GYM}") from error
    return read_reset(result)


def read_reset(result: Any) -> tuple[Any, Info]:
    """The observation and the info, from what `reset` returned."""
    if not (isinstance(result, (tuple, list)) and len(result) == 2 and _is_info(result[1])):
        raise InterfaceError(f"reset() must return (observation, info), not the observation alone. {OLD_GYM}")
    return result[0], result[1]


def step_env(env: Env, action: Any) -> tuple[Any, float, bool, bool, Info]:
    """`env.step`, with the reward as a float, and an error that names the old interface."""
    try:
        observation, reward, terminated, truncated, info = env.step(action)
    except ValueError as error:
        # A wrapper may be the first to unpack the result.
        if "(expected 5, got 4)" not in str(error):
            raise
        raise InterfaceError(
            "step() must return (observation, reward, terminated, truncated, info), not four values. "
            + OLD_GYM
        ) from None
    if type(reward) is not float:
        reward = _read_reward(reward)
    return observation, reward, bool(terminated), bool(truncated), info


def _is_info(value: Any) -> bool:
    return value is None or isinstance(value, Mapping)


def _read_reward(reward: Any) -> float:
    try:
        return float(reward if isinstance(reward, (int, float)) else np.asarray(reward).item())
    except (TypeError, ValueError):
        raise InterfaceError(
            f"the reward must be one number, not {reward!r:.80}: combine its parts with TransformReward"
        ) from None


def mask_source(env: Env) -> Callable[[], Any] | None:
    """The env's `action_masks()`, or the like, as a function that gives the present mask; or None."""
    for name in MASK_ATTRIBUTES:
        layer = env
        while not hasattr(layer, name) and isinstance(layer, gym.Wrapper):
            layer = layer.env
        if not hasattr(layer, name):
            continue
        source = getattr(layer, name)
        if not callable(source):
            return lambda: getattr(layer, name)
        if _takes_nothing(source):
            return lambda: getattr(layer, name)()
    return None


def _takes_nothing(function: Callable[..., Any]) -> bool:
    try:
        inspect.signature(function).bind()
    except TypeError:
        return False
    return True


def read_mask(
    codec: ActionCodec, observation: Any, info: Info | None, source: Callable[[], Any] | None
) -> Flags | None:
    """(choices,) the mask in `info`, or else in the observation, or else from `source`; or None."""
    if not codec.n_choices:
        return None
    mask = info.get(MASK) if info else None
    if mask is None and isinstance(observation, dict):
        mask = observation.get(MASK)
    if mask is None and source is not None:
        mask = source()
    return None if mask is None else codec.flatten_mask(mask)


def require_env(env: object) -> None:
    if not isinstance(env, gym.Env):
        hint = (
            "; plan on each of its envs" if isinstance(env, gym.vector.VectorEnv) else ", as gym.make returns"
        )
        if any(package_of(kind.__module__) == "gym" for kind in type(env).__mro__):
            hint = f". {OLD_GYM}"
        raise TypeError(f"env must be a gymnasium.Env, not {type(env).__name__}{hint}")
