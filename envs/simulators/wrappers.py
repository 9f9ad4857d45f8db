"""What a stack of wrappers means for a simulation."""

import functools
from typing import Any, NamedTuple

import gymnasium as gym
from gymnasium import wrappers

Env = gym.Env[Any, Any]

# These only watch, or start a new episode. A simulation must not set them off.
ONLOOKERS = (
    wrappers.Autoreset,
    wrappers.HumanRendering,
    wrappers.OrderEnforcing,
    wrappers.PassiveEnvChecker,
    wrappers.RecordEpisodeStatistics,
    wrappers.RecordVideo,
    wrappers.RenderCollection,
)
FOREIGN_ONLOOKERS = ("stable_baselines3.common.monitor",)
# These change nothing but the observation, so they matter only to a wrapper outside them.
VIEWERS = (
    gym.ObservationWrapper.step,
    wrappers.FrameStackObservation.step,
    wrappers.TimeAwareObservation.step,
)
ONE_FOR_ONE = (gym.ActionWrapper.step, gym.ObservationWrapper.step, gym.RewardWrapper.step)


class Stack(NamedTuple):
    """An env and its wrappers, outermost first.

    Attributes:
        layers: All of them.
        simulated: Those that a simulation must run. The last is the env itself.
        limits: The `TimeLimit`s left out of `simulated`, because `steps_left` stands in for them.
    """

    layers: list[Any]
    simulated: list[Any]
    limits: list[Any]

    @property
    def elapsed(self) -> int | None:
        """Steps since the last reset, as the outermost `TimeLimit` counts them."""
        for layer in self.layers:
            if isinstance(layer, wrappers.TimeLimit):
                return layer._elapsed_steps
        return None

    @property
    def steps_left(self) -> int | None:
        for layer in self.layers:
            if isinstance(layer, wrappers.Autoreset) and layer.autoreset:
                return 0
        left = [limit._max_episode_steps - limit._elapsed_steps for limit in self.limits]
        return max(0, min(left)) if left else None

    def require_reset(self, has_state: bool = True) -> None:
        for layer in self.layers:
            if isinstance(layer, wrappers.OrderEnforcing):
                has_state = has_state and layer.has_reset
            elif isinstance(layer, wrappers.TimeLimit):
                has_state = has_state and layer._elapsed_steps is not None
        if not has_state:
            raise gym.error.ResetNeeded("call env.reset() before act(): the env has no state to plan from")


def read_stack(env: Env) -> Stack:
    layers, simulated, limits = stack = Stack([], [], [])
    while isinstance(env, gym.Wrapper):
        layers.append(env)
        kind: Any = type(env)
        if "step" in env.__dict__:
            simulated.append(env)
        elif kind is wrappers.TimeLimit and all(map(_steps_once, simulated)):
            limits.append(env)
        elif not (_only_watches(kind) or (kind.step in VIEWERS and not simulated)):
            simulated.append(env)
        env = env.env
    layers.append(env)
    simulated.append(env)
    return stack


def is_onlooker(layer: Any) -> bool:
    return _only_watches(layer.__class__)


@functools.lru_cache(maxsize=256)
def _only_watches(kind: type) -> bool:
    return issubclass(kind, ONLOOKERS) or kind.__module__ in FOREIGN_ONLOOKERS


def _steps_once(wrapper: Any) -> bool:
    """Whether a wrapper is known to pass on each step, and its ending, one for one."""
    return type(wrapper).step in ONE_FOR_ONE and "step" not in vars(wrapper)


def sampling_space(env: Env) -> gym.spaces.Space[Any]:
    """The action space, or under `ClipAction`, which claims to be unbounded, the space inside it."""
    while isinstance(env, gym.Wrapper) and (env._action_space is None or type(env) is wrappers.ClipAction):
        if type(env).action_space is not gym.Wrapper.action_space:
            break
        env = env.env
    return env.action_space


def is_stock(env: Env, *classes: type) -> bool:
    """Whether `env` steps exactly as one of `classes` was written: not subclassed, wrapped or patched."""
    kind: Any = type(base := env.unwrapped)
    if kind not in classes or len(read_stack(env).simulated) > 1:
        return False
    methods, steps = _read_family(kind, classes)
    return base.__dict__.keys().isdisjoint(methods) and kind.step.__code__.co_qualname in steps


@functools.lru_cache(maxsize=64)
def _read_family(kind: type, classes: tuple[type, ...]) -> tuple[list[str], list[str]]:
    """The methods that `kind` has from any of `classes`, and the full names that its `step` may have."""
    family = [each for each in classes if issubclass(kind, each)]
    methods = [name for each in family for name in vars(each) if callable(getattr(kind, name, None))]
    return methods, [f"{each.__name__}.step" for each in family]
