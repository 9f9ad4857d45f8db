"""What a stack of wrappers means for a simulation."""

import functools
from typing import Any, NamedTuple

import gymnasium as gym
from gymnasium import wrappers

from stepswarm.envs.inspection.conventions import MASK, MASK_ATTRIBUTES, Env
from stepswarm.envs.inspection.readers import names_read
from stepswarm.envs.inspection.stock import is_unchanged, is_written_by

# These only watch, or start a new episode. A simulation runs one only if a wrapper outside reads it.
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
# These change nothing but the observation, so they matter only to a wrapper outside them, or to a mask.
VIEWERS = (
    gym.ObservationWrapper.step,
    wrappers.FrameStackObservation.step,
    wrappers.TimeAwareObservation.step,
)
ONE_FOR_ONE = (gym.Wrapper.step, gym.ActionWrapper.step, gym.ObservationWrapper.step, gym.RewardWrapper.step)
ONLOOKER, LIMIT, VIEWER, ACTOR = range(4)  # What a wrapper's `step` does. One that does nothing is a viewer.


class Onlooker(gym.Wrapper[Any, Any, Any, Any]):
    """The base of our own wrappers that only watch."""


class Stack(NamedTuple):
    """An env and its wrappers, outermost first.

    Attributes:
        layers: All of them.
        simulated: Those that a simulation must run. The last is the env itself.
        limits: The `TimeLimit`s that `steps_left` stands for. One that a wrapper needs is simulated too.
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


def read_stack(env: Env, *, whole: bool = False) -> Stack:
    """With `whole`, the wrappers that change only `reset` or the observation are simulated too."""
    layers, simulated, limits = stack = Stack([], [], [])
    while isinstance(env, gym.Wrapper):
        layers.append(env)
        role = _role_of(env)
        if role == LIMIT and all(map(_steps_once, simulated)):
            limits.append(env)
            # Statistics that are simulated must see the episode end.
            is_needed = bool(simulated) and (
                any(map(is_onlooker, simulated)) or _is_read(env, simulated, whole)
            )
        elif role == ONLOOKER:
            is_needed = bool(simulated) and _is_read(env, simulated, whole)
        else:
            is_needed = role != VIEWER or bool(simulated) or whole or _gives_masks(env)
        if is_needed:
            simulated.append(env)
        env = env.env
    layers.append(env)
    simulated.append(env)
    return stack


def has_limit(env: Env) -> bool:
    return any(isinstance(layer, wrappers.TimeLimit) for layer in read_stack(env).layers)


def is_onlooker(layer: Any) -> bool:
    return isinstance(layer, gym.Wrapper) and _role_of(layer) == ONLOOKER


def _role_of(wrapper: Any) -> int:
    kind = wrapper.__class__
    return ACTOR if "step" in wrapper.__dict__ else _role(kind, kind.step)


@functools.lru_cache(maxsize=256)
def _role(kind: type, step: Any) -> int:
    author = next(base for base in kind.__mro__ if "step" in vars(base))
    watches = author in ONLOOKERS or issubclass(author, Onlooker) or author.__module__ in FOREIGN_ONLOOKERS
    if not (watches or author is wrappers.TimeLimit or step is gym.Wrapper.step or step in VIEWERS):
        return ACTOR
    if not is_written_by(step, "step", author):
        return ACTOR
    return ONLOOKER if watches else LIMIT if author is wrappers.TimeLimit else VIEWER


def _is_read(wrapper: Any, outer: list[Any], resets: bool) -> bool:
    """Whether one of the wrappers `outer` may read an attribute of `wrapper`, or what it adds to `info`."""
    readers = [each for each in outer if _role_of(each) not in (ONLOOKER, LIMIT)]
    if not readers or isinstance(wrapper, Onlooker):
        return False
    names = names_read(readers, resets)
    attributes = vars(wrapper)
    return not (
        names.isdisjoint(attributes)
        and names.isdisjoint(_names_offered(type(wrapper)))  # type: ignore[arg-type]
        and attributes.get("_stats_key") not in names
    )


@functools.lru_cache(maxsize=256)
def _names_offered(kind: type) -> frozenset[str]:
    """Its members, and what it adds to `spec` or `info` under a fixed name."""
    names = set(dir(kind))
    if issubclass(kind, wrappers.TimeLimit):
        names.add("max_episode_steps")
    if any(base.__module__ in FOREIGN_ONLOOKERS for base in kind.__mro__):
        names.add("episode")
    return frozenset(names)


def _gives_masks(wrapper: Any) -> bool:
    space = wrapper.__dict__.get("_observation_space")
    in_observation = isinstance(space, gym.spaces.Dict) and MASK in space.spaces
    return in_observation or any(hasattr(wrapper, name) for name in MASK_ATTRIBUTES)


def _steps_once(wrapper: Any) -> bool:
    """Whether a wrapper is known to pass on each step, and its ending, one for one."""
    if type(wrapper).step in ONE_FOR_ONE:
        return "step" not in vars(wrapper)
    return _role_of(wrapper) in (ONLOOKER, LIMIT) and not isinstance(wrapper, wrappers.Autoreset)


def sampling_space(env: Env) -> gym.spaces.Space[Any]:
    """The action space, or under `ClipAction`, which claims to be unbounded, the space inside it."""
    while isinstance(env, gym.Wrapper) and (env._action_space is None or type(env) is wrappers.ClipAction):
        if type(env).action_space is not gym.Wrapper.action_space:
            break
        env = env.env
    return env.action_space


def is_stock(env: Env, *classes: type) -> bool:
    """Whether `env` steps exactly as one of `classes` was written: not subclassed, wrapped or patched."""
    base = env.unwrapped
    return (
        type(base) in classes
        and len(read_stack(env).simulated) == 1
        and is_unchanged(base)
        and base.__dict__.keys().isdisjoint(MASK_ATTRIBUTES)
        and not hasattr(base, MASK_ATTRIBUTES[0])
    )
