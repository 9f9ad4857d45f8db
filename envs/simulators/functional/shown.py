"""Keeping the observation in the state, for an env whose step shows what the state alone does not tell."""

from collections.abc import Hashable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Literal

from stepswarm.envs.simulators.functional.systems import SHOWN, System


class Shown(NamedTuple):
    """A state with its observation. `is_known` is false after a reset, and at a root that was given none."""

    env_state: Any
    observation: Any
    is_known: Any


def shows_more(system: System, action: Any) -> bool:
    """Whether a step's observation is computed in another way than that of the state which it reaches."""

    def both(state: Any, action: Any, key: Any, other_key: Any, parameters: Any) -> Any:
        moved, _, _, info = system.step(state, action, key, parameters)
        derived = system.observe(moved, other_key, parameters)
        return info.get(SHOWN, derived), derived

    examples = system.state, action, jax.random.key(0), jax.random.key(0), system.parameters
    traced, (given, derived) = jax.make_jaxpr(both, return_shape=True)(*examples)
    if _shapes(given) != _shapes(derived):
        return True
    labels: dict[Hashable, int] = {}
    inputs = [_label(labels, ("input", place)) for place in range(len(traced.in_avals))]
    outputs = _label_outputs(traced, inputs, labels)
    half = len(outputs) // 2
    return outputs[:half] != outputs[half:]


def _label_outputs(traced: Any, inputs: list[int], labels: dict[Hashable, int]) -> list[int]:
    """Value numbering: two values have one label if the same operations make them from the same inputs."""
    jaxpr = traced.jaxpr
    known = dict(zip(jaxpr.invars, inputs, strict=True))
    for variable, constant in zip(jaxpr.constvars, traced.consts, strict=True):
        known[variable] = _label(labels, _constant(constant))

    def read(variable: Any) -> int:
        return _label(labels, _constant(variable.val)) if isinstance(variable, Literal) else known[variable]

    for equation in jaxpr.eqns:
        name = equation.primitive.name
        arguments = list(map(read, equation.invars))
        if name == "stop_gradient":
            results = arguments
        elif name in ("jit", "pjit"):
            results = _label_outputs(equation.params["jaxpr"], arguments, labels)
        else:
            operation = name, str(equation.params), *arguments
            results = [_label(labels, (operation, place)) for place in range(len(equation.outvars))]
        known.update(zip(equation.outvars, results, strict=True))
    return list(map(read, jaxpr.outvars))


def _label(labels: dict[Hashable, int], description: Hashable) -> int:
    return labels.setdefault(description, len(labels))


def _constant(value: Any) -> Hashable:
    if jax.dtypes.issubdtype(jax.typeof(value).dtype, jax.dtypes.prng_key):
        value = jax.random.key_data(value)
    array = np.asarray(value)
    return array.dtype.str, array.shape, array.tobytes()


class Keeper:
    """Puts the observation into the states of `system`.

    Attributes:
        system: The same env with `Shown` states. Its `observe` still reads only the env's own state.
    """

    def __init__(self, inner: System, action: Any) -> None:
        def step(state: Shown, action: Any, key: Any, parameters: Any) -> Any:
            moved, reward, ended, info = inner.step(state.env_state, action, key, parameters)
            return Shown(moved, info[SHOWN], jnp.bool_(True)), reward, ended, info

        *_, info = jax.eval_shape(inner.step, inner.state, action, jax.random.key(0), inner.parameters)
        self._form = info[SHOWN]
        self.system = inner._replace(
            reset=lambda key, parameters: self.keep(inner.reset(key, parameters)),
            step=step,
            observe=lambda state, key, parameters: inner.observe(state.env_state, key, parameters),
            state=self.keep(inner.state),
        )

    def keep(self, state: Any, observation: Any = None) -> Shown:
        if observation is None:
            blank = jax.tree.map(lambda leaf: jnp.zeros(leaf.shape, leaf.dtype), self._form)
            return Shown(state, blank, jnp.bool_(False))
        return Shown(state, observation, jnp.bool_(True))

    def fits(self, observation: Any) -> bool:
        """Whether `observation` has the form that steps give."""
        return bool(_shapes(observation) == _shapes(self._form))

    def show(self, state: Shown, key: Any, parameters: Any) -> Any:
        """The observation that is kept; or if there is none, that of the state."""
        derived = self.system.observe(state, key, parameters)
        if not self.fits(derived):
            return state.observation
        return jax.tree.map(
            lambda kept, other: jnp.where(state.is_known, kept, other).astype(kept.dtype),
            state.observation,
            derived,
        )


def _shapes(tree: Any) -> Any:
    return jax.tree.structure(tree), [getattr(leaf, "shape", ()) for leaf in jax.tree.leaves(tree)]
