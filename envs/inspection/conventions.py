"""What `reset` and `step` return, and where an env reports its action mask."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from stepswarm.envs.inspection import mismatches
from stepswarm.envs.inspection.reach import package_of
from stepswarm.planner.simulation.actions import ARRAY_SPACES, ActionCodec, Space, subspaces
from stepswarm.planner.support.arrays import Flags
from stepswarm.planner.support.errors import UserError, UserTypeError, UserValueError

Env = gym.Env[Any, Any]
Info = dict[str, Any]
MASK = "action_mask"
COST = "cost"
MASK_ATTRIBUTES = ("action_masks", MASK)
OLD_GYM = (
    "That is the old Gym interface: port the env to Gymnasium, or wrap it in shimmy.GymV21CompatibilityV0."
)
OBSERVATION_ALONE = f"reset() must return (observation, info), not the observation alone. {OLD_GYM}"
SIXTH_VALUE = (
    'A cost goes in info["cost"], where cost_limit reads it. For an env of Safety-Gymnasium, its wrapper '
    "SafetyGymnasium2Gymnasium puts it there."
)


class SimulatorError(UserError, RuntimeError):
    """An environment cannot be simulated faithfully. The message gives the cause and the remedy."""


class InterfaceError(UserTypeError):
    """An env's `reset` or `step` does not take or return what Gymnasium asks for."""


def reset_env(env: Env, seed: int | None) -> tuple[Any, Info]:
    """`env.reset`, with an error that names the old interface."""
    try:
        result: Any = env.reset(seed=seed)
    except (TypeError, ValueError) as error:
        if mismatches.has_refused_keywords(env, error):
            raise InterfaceError(f"reset() must take seed and options. {OLD_GYM}") from error
        if (unpacking := mismatches.failed_unpacking(error, "reset")) is not None and unpacking.wanted == 2:
            raise InterfaceError(OBSERVATION_ALONE) from error
        raise
    return read_reset(result)


def read_reset(result: Any) -> tuple[Any, Info]:
    """The observation and the info, from what `reset` returned."""
    if not (isinstance(result, (tuple, list)) and len(result) == 2 and _is_info(result[1])):
        raise InterfaceError(OBSERVATION_ALONE)
    return result[0], result[1]


def step_env(env: Env, action: Any) -> tuple[Any, float, bool, bool, Info]:
    """`env.step`, with the reward as a float, and an error that explains a wrong number of values."""
    try:
        result: Any = env.step(action)
    except (TypeError, ValueError, gym.error.Error) as error:
        # A wrapper may be the first to unpack the result.
        if (unpacking := mismatches.failed_unpacking(error, "step")) is None:
            raise
        count = unpacking.given if unpacking.wanted == 5 else unpacking.wanted
        raise InterfaceError(_explain_count(count)) from error
    try:
        observation, reward, terminated, truncated, info = result
    except (TypeError, ValueError):
        raise InterfaceError(
            _explain_count(len(result) if isinstance(result, (tuple, list)) else 1)
        ) from None
    if type(reward) is not float:
        reward = _read_reward(reward)
    return observation, reward, bool(terminated), bool(truncated), info


def _explain_count(count: int | None) -> str:
    """For a step that has `count` values; or if that is None, some number other than five."""
    rule = "step() must return (observation, reward, terminated, truncated, info)"
    if count is None:
        return f"{rule}. Does it give four values? {OLD_GYM} Or six? {SIXTH_VALUE}"
    if count == 4:
        return f"{rule}, not four values. {OLD_GYM}"
    if count == 6:
        return f"{rule}, not six values. {SIXTH_VALUE}"
    return f"{rule}: five values, not {count}"


def _is_info(value: Any) -> bool:
    return value is None or isinstance(value, Mapping)


def _read_reward(reward: Any) -> float:
    try:
        return float(reward if isinstance(reward, (int, float)) else np.asarray(reward).item())
    except (TypeError, ValueError):
        raise InterfaceError(
            f"the reward must be one number, not {reward!r:.80}: combine its parts with TransformReward"
        ) from None


def read_number(value: Any) -> float:
    """An entry of `info` as a float; or NaN, if it is not one number."""
    try:
        return float(value if isinstance(value, (int, float)) else np.asarray(value, np.float64).item())
    except (TypeError, ValueError):
        return np.nan


def read_costs(info: Info | None, names: Sequence[str]) -> list[float] | None:
    """Those entries of `info`, with 0 for one that is missing; or None, if all are."""
    if not info or info.keys().isdisjoint(names):
        return None
    return [read_number(info.get(name, 0)) for name in names]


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
        if _takes_only_self(source.__func__) if inspect.ismethod(source) else _can_call(source):
            return lambda: getattr(layer, name)()
    return None


@functools.lru_cache(maxsize=64)  # Reading a signature takes longer than most steps.
def _takes_only_self(method: Callable[..., Any]) -> bool:
    return _can_call(method, None)


def _can_call(function: Callable[..., Any], *arguments: Any) -> bool:
    try:
        inspect.signature(function).bind(*arguments)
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
    if mask is None:
        return None
    try:
        flat = _flatten_mask(codec.space, mask)
    except (TypeError, ValueError, KeyError, IndexError) as error:
        raise UserValueError(f"action_mask {mask!r} does not fit the action space {codec.space}") from error
    if flat.size != codec.n_choices:
        raise UserValueError(
            f"action_mask has {flat.size} entries, but {codec.space} needs {codec.n_choices}"
        )
    return flat


def _flatten_mask(space: Space, mask: Any) -> Flags:
    """From the form that the space's `sample` takes, or a flat one."""
    if isinstance(space, spaces.Box):
        return np.zeros(0, dtype=np.bool_)
    if isinstance(space, spaces.MultiBinary) and np.shape(mask) == space.shape:
        # Gymnasium's code for each bit: 0 or 1 forces that value, and 2 leaves the bit free.
        codes = np.ravel(mask)
        return np.stack([codes != 1, codes != 0], axis=1).ravel()
    if isinstance(space, (spaces.Discrete, *ARRAY_SPACES)):
        return _flatten_nested(mask)
    return np.concatenate([_flatten_mask(part, mask[key]) for key, part in subspaces(space).items()])


def _flatten_nested(mask: Any) -> Flags:
    if isinstance(mask, (tuple, list)):
        return np.concatenate([_flatten_nested(part) for part in mask])
    return np.asarray(mask, dtype=np.bool_).ravel()


def require_env(env: object) -> None:
    if not isinstance(env, gym.Env):
        hint = (
            "; plan on each of its envs" if isinstance(env, gym.vector.VectorEnv) else ", as gym.make returns"
        )
        if any(package_of(kind.__module__) == "gym" for kind in type(env).__mro__):
            hint = f". {OLD_GYM}"
        raise UserTypeError(f"env must be a gymnasium.Env, not {type(env).__name__}{hint}")
