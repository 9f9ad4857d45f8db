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
        if any(isinstance(layer, wrappers.Autoreset) and layer.autoreset for layer in self.layers):
            return 0
        return min(
            (max(0, limit._max_episode_steps - limit._elapsed_steps) for limit in self.limits), default=None
        )

    def require_reset(self, has_state: bool = True) -> None:
        waiting = (
            (isinstance(layer, wrappers.OrderEnforcing) and not layer.has_reset)
            or (isinstance(layer, wrappers.TimeLimit) and layer._elapsed_steps is None)
            for layer in self.layers
        )
        if not has_state or any(waiting):
            raise gym.error.ResetNeeded("call env.reset() before act(): the env has no state to plan from")


def read_stack(env: Env) -> Stack:
    stack = Stack([], [], [])
    while isinstance(env, gym.Wrapper):
        stack.layers.append(env)
        kind = type(env)
        if "step" in vars(env):
            stack.simulated.append(env)
        elif kind is wrappers.TimeLimit and all(_steps_once(layer) for layer in stack.simulated):
            stack.limits.append(env)
        elif not (is_onlooker(env) or (kind.step in VIEWERS and not stack.simulated)):
            stack.simulated.append(env)
        env = env.env
    stack.layers.append(env)
    stack.simulated.append(env)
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
    kind = type(base := env.unwrapped)
    if kind not in classes or len(read_stack(env).simulated) > 1:
        return False
    family = [each for each in classes if issubclass(kind, each)]
    patched = any(
        callable(getattr(kind, name)) for each in family for name in vars(base).keys() & vars(each).keys()
    )
    return not patched and kind.step.__code__.co_qualname in [f"{each.__name__}.step" for each in family]
