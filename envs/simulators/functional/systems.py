"""The pure functions behind each kind of JAX env, in one form."""

from collections.abc import Callable
from typing import Any, NamedTuple

from stepswarm.envs.inspection.conventions import Env, mask_source
from stepswarm.envs.inspection.wrappers import read_stack
from stepswarm.envs.jax_env import JaxEnv

CONVERTERS = ("gymnasium.wrappers.array_conversion", "gymnasium.wrappers.jax_to_numpy")


class System(NamedTuple):
    """An env as it is now.

    Attributes:
        reset: (key, parameters) -> state.
        step: (state, action, key, parameters) -> (state, reward, terminated, info). It never resets.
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
    pure, state, parameters = env._env, env.env_state, env.env_params
    is_timed = type(pure).is_truncated.__module__ == "gymnax.environments.environment"

    def step(state: Any, action: Any, key: Any, parameters: Any) -> Any:
        _, moved, reward, terminated, info = pure.step_env(key, state, action, parameters)
        return (
            moved,
            reward,
            terminated if is_timed else terminated | pure.is_truncated(moved, parameters),
            info,
        )

    return System(
        lambda key, parameters: pure.reset_env(key, parameters)[1],
        step,
        lambda state, key, parameters: pure.observe(key, state, None, parameters),
        [pure, *vars(pure).values()],
        state,
        parameters,
        getattr(state, "time", None),
        parameters.max_steps_in_episode if is_timed else None,
    )


READERS: dict[Any, Callable[[Any], System]] = {
    (JaxEnv.__module__, "JaxEnv.step"): _read_own,
    ("gymnasium.envs.functional_jax_env", "FunctionalJaxEnv.step"): _read_gymnasium,
    ("gymnax.wrappers.gym", "GymnaxToGymWrapper.step"): _read_gymnax,
}
