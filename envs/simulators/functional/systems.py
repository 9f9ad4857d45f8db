"""The pure functions behind each kind of JAX env, in one form."""

import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from stepswarm.envs.inspection.conventions import Env, mask_source
from stepswarm.envs.inspection.wrappers import read_stack
from stepswarm.envs.jax_env import JaxEnv

CONVERTERS = ("gymnasium.wrappers.array_conversion", "gymnasium.wrappers.jax_to_numpy")
SHOWN = "stepswarm observation"  # In a step's `info`, if the step makes the observation itself.


class System(NamedTuple):
    """An env as it is now.

    Attributes:
        reset: (key, parameters) -> state.
        step: (state, action, key, parameters) -> (state, reward, terminated, info). It resets only at an end.
        observe: (state, key, parameters) -> observation.
        sources: The objects that those functions read. While they are the same, so are the functions.
        elapsed, limit: The env's own count of steps, and where that cuts an episode short.
    """

    reset: Callable[..., Any]
    step: Callable[..., Any]
    observe: Callable[..., Any]
    sources: list[Any]
    state: Any
    parameters: Any = None
    elapsed: Any = None
    limit: Any = None


def reader_of(env: Env) -> Callable[[Any], System] | None:
    """What makes a `System` of the unwrapped env; or None if any Python takes part in its steps."""
    base = env.unwrapped
    author = getattr(type(base).step, "__module__", None), getattr(type(base).step, "__qualname__", None)
    if (reader := READERS.get(author)) is None or "step" in vars(base) or mask_source(env) is not None:
        return None
    # gymnax's wrappers change the form of states and observations, and have no `observe` for theirs.
    if reader is _read_gymnax and not isinstance(vars(base)["_env"], _gymnax_base()):
        return None
    return reader if all(map(is_converter, read_stack(env).simulated[:-1])) else None


def is_converter(wrapper: Any) -> bool:
    """Whether it only turns JAX's arrays into NumPy's."""
    return type(wrapper).__module__ in CONVERTERS and "step" not in vars(wrapper)


def _read_own(env: JaxEnv) -> System:
    def step(state: Any, action: Any, key: Any, _: None) -> Any:
        return (*env.transition(state, action, key), {})[:4]

    sources = [env.initial, env.transition, env.observation]
    return System(
        lambda key, _: env.initial(key), step, lambda state, *_: env.observation(state), sources, env.state
    )


def _read_gymnasium(env: Any) -> System:
    pure = env.func_env

    def step(state: Any, action: Any, key: Any, _: None) -> Any:
        moved = pure.transition(state, action, key)
        info = pure.transition_info(state, action, moved)
        return moved, pure.reward(state, action, moved, key), pure.terminal(moved, key), info

    return System(
        lambda key, _: pure.initial(rng=key),
        step,
        lambda state, key, _: pure.observation(state, key),
        [pure, *vars(pure).values()],
        getattr(env, "state", None),
    )


def _read_gymnax(env: Any) -> System:
    pure = env._env
    state = env.env_state
    parameters = env.env_params
    has_own_step = not _is_inherited(pure, "step")
    is_timed = _is_inherited(pure, "is_truncated") and not has_own_step

    def step_env(state: Any, action: Any, key: Any, parameters: Any) -> Any:
        shown, moved, reward, ended, info = pure.step_env(key, state, action, parameters)
        if not is_timed:
            ended = ended | pure.is_truncated(moved, parameters)
        return moved, reward, ended, {**info, SHOWN: shown}

    def own_step(state: Any, action: Any, key: Any, parameters: Any) -> Any:
        import jax

        shown, moved, reward, terminated, truncated, info = pure.step(key, state, action, parameters)
        # It resets by itself, so a truncation too must end a walker's path.
        ended = jax.numpy.logical_or(terminated, truncated)
        last = info.get("final_observation")
        if jax.tree.map(jax.numpy.shape, last) == jax.tree.map(jax.numpy.shape, shown):
            shown = jax.tree.map(lambda final, other: jax.numpy.where(ended, final, other), last, shown)
        return moved, reward, ended, {**info, SHOWN: shown}

    return System(
        lambda key, parameters: pure.reset(key, parameters)[1],
        own_step if has_own_step else step_env,
        lambda state, key, parameters: pure.observe(key, state, None, parameters),
        [pure, type(pure).step, *vars(pure).values()],
        state,
        parameters,
        getattr(state, "time", None),
        parameters.max_steps_in_episode if is_timed else None,
    )


def _is_inherited(pure: Any, method: str) -> bool:
    """Whether a gymnax env has its base class's `method`."""
    return getattr(type(pure), method) is getattr(_gymnax_base(), method) and method not in vars(pure)


def _gymnax_base() -> Any:
    return sys.modules["gymnax.environments.environment"].Environment


READERS: dict[Any, Callable[[Any], System]] = {
    (JaxEnv.__module__, "JaxEnv.step"): _read_own,
    ("gymnasium.envs.functional_jax_env", "FunctionalJaxEnv.step"): _read_gymnasium,
    ("gymnax.wrappers.gym", "GymnaxToGymWrapper.step"): _read_gymnax,
}
