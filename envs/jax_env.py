"""A Gymnasium env made of pure JAX functions."""

from collections.abc import Callable, Mapping
from typing import Any

import gymnasium as gym
import numpy as np

from stepswarm.planner.simulation.actions import ARRAY_SPACES
from stepswarm.planner.support.errors import UserTypeError
from stepswarm.planner.support.extras import import_extra


class JaxEnv(gym.Env[Any, Any]):
    """Plays pure functions of a state, which is any pytree of arrays. Planners run them in batches.

    Args:
        reset: key -> state.
        step: (state, action, key) -> (state, reward, terminated), and then a dict `info` if it has one.
        action_space: `Discrete`, or a space of arrays.
        observe: state -> an array, or a dict of them that may hold an "action_mask". By default the player
            sees all the state's numbers, in one row.
    """

    def __init__(
        self,
        reset: Callable[[Any], Any],
        step: Callable[[Any, Any, Any], Any],
        action_space: gym.Space[Any],
        observe: Callable[[Any], Any] | None = None,
    ) -> None:
        jax = import_extra("jax", "jax")
        if not isinstance(action_space, (gym.spaces.Discrete, *ARRAY_SPACES)):
            raise UserTypeError(f"action_space must be Discrete or a space of arrays, not {action_space!r}")
        self.initial, self.transition = jax.jit(reset), jax.jit(step)
        self.observation = jax.jit(observe or _all_numbers)
        key, self.state = jax.random.key(0), None
        state = jax.eval_shape(self.initial, key)
        result = jax.eval_shape(
            self.transition, state, np.zeros(action_space.shape or (), action_space.dtype), key
        )
        if not (isinstance(result, tuple) and len(result) in (3, 4) and isinstance((*result, {})[3], dict)):
            raise UserTypeError("step must return (state, reward, terminated), and may add a dict of info")
        self.action_space = action_space
        self.observation_space = _space_of(jax.eval_shape(self.observation, state))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.state = self.initial(self._new_key())
        return self._shown(self.observation(self.state)), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        action = np.asarray(action, self.action_space.dtype)
        self.state, reward, terminated, *rest = self.transition(self.state, action, self._new_key())
        observation, info = self._shown((self.observation(self.state), dict(*rest)))
        return observation, reward.item() * 1.0, bool(terminated), False, info

    def _new_key(self) -> Any:
        return import_extra("jax", "jax").random.key(self.np_random.integers(2**32))

    def _shown(self, tree: Any) -> Any:
        return import_extra("jax", "jax").tree.map(np.array, tree)


def _all_numbers(state: Any) -> Any:
    jax = import_extra("jax", "jax")
    leaves = [
        each for each in jax.tree.leaves(state) if not jax.dtypes.issubdtype(each.dtype, jax.dtypes.prng_key)
    ]
    return jax.numpy.concatenate([each.ravel().astype(float) for each in leaves])


def _space_of(shown: Any) -> gym.Space[Any]:
    if isinstance(shown, Mapping):
        return gym.spaces.Dict({name: _space_of(part) for name, part in shown.items()})
    if not hasattr(shown, "dtype"):
        raise UserTypeError(f"observe must return an array or a dict of arrays, not {type(shown).__name__}")
    if shown.dtype.kind == "b":
        return gym.spaces.Box(0, 1, shown.shape, shown.dtype)
    limits = np.iinfo(shown.dtype) if shown.dtype.kind in "iu" else None
    low, high = (-np.inf, np.inf) if limits is None else (limits.min, limits.max)
    return gym.spaces.Box(low, high, shown.shape, shown.dtype)
