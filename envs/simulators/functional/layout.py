"""A pytree state as a list of arrays, and as one row of words. Neither holds the state's random keys."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from stepswarm.envs.simulators.functional.systems import System

KEY_NAMES = ("key", "rng")


class Layout:
    """Has the shapes and types that steps give, since `reset` may leave plain numbers in their place.

    Attributes:
        names, shapes: Of each array that is kept.
        owners: (words,) the array that each word belongs to.
    """

    def __init__(self, system: System, action: Any) -> None:
        def stepped(state: Any) -> Any:
            return system.step(state, action, jax.random.key(0), system.parameters)[0]

        template = jax.eval_shape(lambda state: stepped(stepped(state)), system.state)
        paths, self._tree = jax.tree.flatten_with_path(template)
        names = [jax.tree_util.keystr(path) for path, _ in paths]
        self._all = [leaf for _, leaf in paths]

        def is_key(place: int) -> bool:
            leaf = self._all[place]
            if leaf.dtype != np.uint32 or leaf.shape[-1:] != (2,):
                return bool(jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key))
            # An old-style key is a pair of numbers. Only then can a step take a new-style one in its place.
            typed = jax.eval_shape(jax.random.wrap_key_data, leaf)
            try:
                jax.eval_shape(
                    stepped, self._tree.unflatten([*self._all[:place], typed, *self._all[place + 1 :]])
                )
            except Exception:  # The env's own code may raise anything.
                return any(word in names[place].lower() for word in KEY_NAMES)
            return True

        self._kept = [place for place in range(len(names)) if not is_key(place)]
        self.names = [names[place] for place in self._kept]
        self.shapes = [self._all[place] for place in self._kept]
        self.word = jax.dtypes.canonicalize_dtype(np.uint64)
        self.owners = np.repeat(np.arange(len(self.shapes)), [leaf.size for leaf in self.shapes])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Layout) and (self._tree, self._all) == (other._tree, other._all)

    def __hash__(self) -> int:
        return hash(tuple(self.names))

    def arrays(self, state: Any) -> list[Any]:
        leaves = jax.tree.leaves(state)
        return [_conform(leaves[place], self._all[place]) for place in self._kept]

    def state(self, arrays: list[Any], key: Any) -> Any:
        """Any keys in it come from `key`."""
        given = dict(zip(self._kept, arrays, strict=True))
        leaves = []
        for place, leaf in enumerate(self._all):
            if place in given:
                leaves.append(given[place])
            elif leaf.dtype == np.uint32:
                leaves.append(
                    jax.random.key_data(
                        jax.random.split(jax.random.fold_in(key, ~place % 2**31), leaf.shape[:-1])
                    )
                )
            else:
                leaves.append(jax.random.split(jax.random.fold_in(key, ~place % 2**31), leaf.shape))
        return self._tree.unflatten(leaves)

    def pack(self, arrays: list[Any]) -> Any:
        """(words,)"""
        wide = (each.astype(_wide(each.dtype)).ravel() for each in arrays)
        return jnp.concatenate([jax.lax.bitcast_convert_type(each, self.word) for each in wide])

    def pack_on_host(self, arrays: list[Any]) -> Any:
        """As `pack`, with NumPy."""
        pairs = zip(arrays, self.shapes, strict=True)
        return np.concatenate(
            [np.ravel(each).astype(_wide(leaf.dtype)).view(self.word) for each, leaf in pairs]
        )

    def unpack(self, words: Any) -> list[Any]:
        """Of JAX's kind or NumPy's, as `words` (words,) is."""
        arrays = []
        start = 0
        for leaf in self.shapes:
            arrays.append(
                words[start : start + leaf.size]
                .view(_wide(leaf.dtype))
                .astype(leaf.dtype)
                .reshape(leaf.shape)
            )
            start += leaf.size
        return arrays


def _conform(value: Any, leaf: Any) -> Any:
    array = jnp.asarray(value).astype(leaf.dtype)
    return (
        array.reshape(leaf.shape)
        if array.size == math.prod(leaf.shape)
        else jnp.broadcast_to(array, leaf.shape)
    )


@functools.cache
def _wide(dtype: Any) -> Any:
    is_float = jnp.issubdtype(dtype, jnp.floating)
    is_signed = jnp.issubdtype(dtype, jnp.signedinteger)
    return jax.dtypes.canonicalize_dtype(np.float64 if is_float else np.int64 if is_signed else np.uint64)
