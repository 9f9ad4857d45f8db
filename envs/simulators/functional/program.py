"""A system's functions, traced once and compiled for batches."""

import functools
import hashlib
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr, jaxpr_as_fun
from jax.interpreters.partial_eval import dce_jaxpr

from stepswarm.envs.inspection.conventions import MASK, SimulatorError
from stepswarm.envs.inspection.observations import leaves
from stepswarm.envs.simulators.copy.features import MAX_FEATURES
from stepswarm.envs.simulators.functional.layout import Layout
from stepswarm.envs.simulators.functional.shown import Keeper, shows_more
from stepswarm.envs.simulators.functional.systems import System
from stepswarm.envs.simulators.hidden.series import FEWEST_ROWS

MOST_STEPS = 4  # In one call: an epoch.
CHUNK = 64  # Walkers that a CPU steps together. It skips the chunks that are only padding.
FEW_FEATURES = 64
NO_KEY = np.zeros(2, np.uint32)
# Inlining while tracing. JAX 0.11 names it, but needs Python 3.12, so 0.10's flag has to work too.
INLINE = jax.Inline.JAX_EARLY if hasattr(jax, "Inline") else True


class Parameters(NamedTuple):
    """The env's `own`; and by their place in `Program.tables`, arrays to use in place of captured ones."""

    own: Any
    tables: dict[int, Any]


class Traced:
    """A function as it is now: later changes to what it reads have no effect.

    Its last argument is the env's parameters. The arrays that it has captured are added to `tables`.
    """

    def __init__(self, function: Callable[..., Any], tables: list[Any], *examples: Any) -> None:
        traced, self.result = jax.make_jaxpr(function, return_shape=True)(*examples)
        self._jaxpr = jax.make_jaxpr(jaxpr_as_fun(_inlined(traced)))(*jax.tree.leaves(examples))
        self._numbers = [_number_in(tables, constant) for constant in self._jaxpr.consts]

    def __call__(self, *arguments: Any) -> Any:
        *others, (own, tables) = arguments
        constants = [tables.get(*pair) for pair in zip(self._numbers, self._jaxpr.consts, strict=True)]
        results = jax.core.eval_jaxpr(self._jaxpr.jaxpr, constants, *jax.tree.leaves([others, own]))
        return jax.tree.structure(self.result).unflatten(results)

    def needs(self, outputs: list[bool]) -> list[bool]:
        """For each array among the arguments, whether the marked ones of the result depend on it."""
        return list(dce_jaxpr(self._jaxpr.jaxpr, outputs)[1])


def _inlined(traced: Any) -> Any:
    """When it is traced again, its jitted parts are inlined, so that what they have captured is seen."""
    equations = [
        each.replace(params={**each.params, "inline": INLINE, "jaxpr": _inlined(each.params["jaxpr"])})
        if each.primitive.name in ("jit", "pjit")
        else each
        for each in traced.jaxpr.eqns
    ]
    return ClosedJaxpr(traced.jaxpr.replace(eqns=equations), traced.consts)


def _number_in(tables: list[Any], constant: Any) -> int | None:
    """The place of `constant` among `tables`, to which it is added; or None, if it could be no series."""
    if np.size(constant) < FEWEST_ROWS or jax.dtypes.issubdtype(constant.dtype, jax.dtypes.prng_key):
        return None
    table = np.asarray(constant)
    for number, other in enumerate(tables):
        if other.dtype == table.dtype and np.array_equal(other, table):
            return number
    tables.append(table)
    return len(tables) - 1


class Program:
    """Keys are given as pairs of words, and actions as rows of numbers.

    Attributes:
        is_random: Whether a step or an observation depends on its key.
        has_noisy_observation: Whether the observation does.
        tables: The arrays that the functions have captured.
        is_picture: Whether the observation is an image or a grid, which makes poor features.
    """

    def __init__(self, system: System, space: Any, cost_names: tuple[str, ...]) -> None:
        action = np.zeros(space.shape, jax.dtypes.canonicalize_dtype(space.dtype))
        keeper = self._keeper = Keeper(system, action) if shows_more(system, action) else None
        if keeper is not None:
            system = keeper.system
        self.layout = layout = Layout(system, action)
        self._extras: list[str] = []
        self.cost_names = cost_names

        def move(arrays: list[Any], bits: Any, row: Any, parameters: Any) -> Any:
            key = jax.random.wrap_key_data(bits)
            control = row.reshape(action.shape).astype(action.dtype)
            state, reward, ended, info = system.step(layout.state(arrays, key), control, key, parameters)
            self._extras = [name for name in (*cost_names, MASK) if name in info]
            reward = jnp.asarray(reward, float).reshape(())
            costs = jnp.stack([jnp.asarray(info.get(name, 0), float).reshape(()) for name in cost_names])
            return layout.arrays(state), reward, costs, jnp.asarray(ended, bool).reshape(())

        def look(arrays: list[Any], bits: Any, parameters: Any) -> Any:
            key = jax.random.wrap_key_data(bits)
            return system.observe(layout.state(arrays, key), key, parameters)

        def show(arrays: list[Any], bits: Any, parameters: Any) -> Any:
            assert keeper is not None
            key = jax.random.wrap_key_data(bits)
            return keeper.show(layout.state(arrays, key), key, parameters)

        def start(bits: Any, parameters: Any) -> Any:
            return layout.pack(layout.arrays(system.reset(jax.random.wrap_key_data(bits), parameters)))

        row = jnp.zeros(action.size)
        parameters = self.parameters(system)
        self.tables: list[Any] = []
        looking = self.tables, layout.shapes, NO_KEY, parameters.own
        self._move = Traced(move, self.tables, layout.shapes, NO_KEY, row, parameters.own)
        self._start = Traced(start, self.tables, NO_KEY, parameters.own)
        self._show = Traced(look if keeper is None else show, *looking)
        if MASK in self._extras:
            raise SimulatorError(f"a JAX env must give its {MASK!r} in a dict observation, and not in info")
        seen = self._show.result
        self.has_costs = bool(self._extras)
        self.has_masks = isinstance(seen, Mapping) and MASK in seen
        self.is_picture = any(each.ndim > 1 and each.size > FEW_FEATURES for each in jax.tree.leaves(seen))
        self._relevant, self.is_random = self._dependence()
        text = self._lowered(layout.shapes, NO_KEY, row, parameters)
        self._digest = hashlib.sha256(
            f"{text}{jax.tree.structure(seen)}{cost_names}{self._extras}".encode()
        ).digest()

        self._words = jax.jit(lambda state: layout.pack(layout.arrays(state)))
        self.advance = jax.jit(self._advance, static_argnames="by_state", donate_argnums=0)
        self.shows = jax.jit(jax.vmap(self._show_at, (0, 0, None)))
        self.start = jax.jit(self._start_one)
        self.step = jax.jit(self._step_one)

    @property
    def keeps_observation(self) -> bool:
        """Whether a state holds its observation. `shows` then gives that."""
        return self._keeper is not None

    def words(self, state: Any, observation: Any = None) -> Any:
        """(words,) for the env's `state`, which has shown `observation`."""
        if self._keeper is not None:
            state = self._keeper.keep(state, observation if self._keeper.fits(observation) else None)
        return np.asarray(self._words(state))

    @staticmethod
    def parameters(system: System) -> Parameters:
        """As arrays on the device. They are arguments, so that a change to one compiles nothing."""
        return Parameters(jax.device_put(system.parameters), {})

    def _lowered(self, *examples: Any) -> str:
        """All three functions as text. Unlike a jaxpr's, it holds the values of their constants."""

        def whole(arrays: Any, bits: Any, row: Any, parameters: Any) -> Any:
            return (
                self._move(arrays, bits, row, parameters),
                self._show(arrays, bits, parameters),
                self._start(bits, parameters),
            )

        return str(jax.jit(whole, keep_unused=True).lower(*examples).as_text())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Program) and (self._digest, self.layout) == (other._digest, other.layout)

    def __hash__(self) -> int:
        return hash(self._digest)

    def _dependence(self) -> tuple[list[bool], bool]:
        """Which arrays can ever affect a reward, an ending or a mask, as a mere count of steps cannot."""
        count = len(self.layout.shapes)
        seen = self._show.result
        shown = self._show.needs([True] * len(jax.tree.leaves(seen)))
        relevant = shown[:count] if self.has_masks else [False] * count
        known = None
        while relevant != known:
            known = relevant
            needed = self._move.needs([*relevant, True, True, True])
            relevant = [old or new for old, new in zip(known, needed, strict=False)]
        self.has_noisy_observation = shown[count]
        return relevant, shown[count] or self._move.needs([True] * (count + 3))[count]

    def _show_at(self, words: Any, bits: Any, parameters: Any) -> Any:
        return self._show(self.layout.unpack(words), bits, parameters)

    def _start_one(self, bits: Any, parameters: Any) -> Any:
        """The words and the observation of a new episode."""
        words = self._start(bits, parameters)
        return words, self._show_at(words, ~bits, parameters)

    def _step_one(self, words: Any, bits: Any, row: Any, parameters: Any) -> Any:
        """The words, the observation, the reward and whether it has ended, for one state."""
        arrays, reward, _, ended = self._move(self.layout.unpack(words), bits, row, parameters)
        return self.layout.pack(arrays), self._show(arrays, ~bits, parameters), reward, ended

    def _describe(self, arrays: list[Any], bits: Any, parameters: Any, by_state: bool) -> dict[str, Any]:
        seen = self._show(arrays, bits, parameters)
        relevant = [each for each, matters in zip(arrays, self._relevant, strict=True) if matters]
        parts = [each for each in relevant if by_state and each.size <= FEW_FEATURES] or jax.tree.leaves(
            leaves(seen)
        )
        flat = [
            each.ravel()[:: 1 + (each.size - 1) // MAX_FEATURES].astype(float) for each in parts if each.size
        ]
        words = self.layout.pack(relevant or [jnp.zeros(1)]).view(np.uint32)
        salts = np.random.default_rng(0).integers(2**32, size=(2, len(words)), dtype=np.uint32)
        mixed = _mix(words + salts[0])
        found = {
            "features": jnp.concatenate(flat),
            "hashes": jnp.stack([mixed.sum(dtype=np.uint32), (mixed * salts[1]).sum(dtype=np.uint32)]),
        }
        return found | ({"masks": seen[MASK].astype(bool).ravel()} if self.has_masks else {})

    def _walk(self, words: Any, lengths: Any, rows: Any, bits: Any, parameters: Any, by_state: bool) -> Any:
        """Some walkers. `rows` and `bits` are (walkers, MOST_STEPS, ...)."""

        def step(time: Any, carried: Any) -> Any:
            arrays, found = carried
            moved, rewards, costs, ended = jax.vmap(self._move, (0, 0, 0, None))(
                arrays, bits[:, time], rows[:, time], parameters
            )
            moves = (time < lengths) & ~found["ended"]
            return [
                jnp.where(moves.reshape(-1, *[1] * (old.ndim - 1)), new, old)
                for new, old in zip(moved, arrays, strict=True)
            ], {
                "rewards": found["rewards"].at[:, time].set(jnp.where(moves, rewards, 0)),
                "costs": jnp.where(moves[:, None], costs, found["costs"]),
                "steps": found["steps"] + moves,
                "ended": found["ended"] | (moves & ended),
            }

        found = {
            "rewards": jnp.zeros((len(words), MOST_STEPS)),
            "costs": jnp.zeros((len(words), len(self.cost_names))),
            "steps": jnp.zeros_like(lengths),
            "ended": jnp.zeros(len(words), bool),
        }
        arrays, found = jax.lax.fori_loop(
            0, lengths.max(), step, (jax.vmap(self.layout.unpack)(words), found)
        )
        last = bits[jnp.arange(len(words)), jnp.maximum(0, found["steps"] - 1)]
        describe = functools.partial(self._describe, parameters=parameters, by_state=by_state)
        return jax.vmap(self.layout.pack)(arrays), found | jax.vmap(describe)(arrays, last)

    def _advance(self, pool: Any, orders: Any, rows: Any, bits: Any, parameters: Any, by_state: bool) -> Any:
        """Step the states in `pool` (slots, words), and return it with what was found for each walker.

        `orders` is (walkers, 3): the slot to start from, the slot to write to, and the steps to take.
        Padding comes last, and has -1 steps.
        """
        size = min(len(orders), CHUNK) if jax.default_backend() == "cpu" else len(orders)

        def walk(pool: Any, first: Any) -> Any:
            own, actions, draws = (
                jax.lax.dynamic_slice_in_dim(each, first, size) for each in (orders, rows, bits)
            )
            words, found = self._walk(pool[own[:, 0]], own[:, 2], actions, draws, parameters, by_state)
            return pool.at[own[:, 1]].set(words), found

        def chunk(number: Any, carried: Any) -> Any:
            pool, found = walk(carried[0], number * size)
            place = functools.partial(jax.lax.dynamic_update_slice_in_dim, start_index=number * size, axis=0)
            return pool, jax.tree.map(place, carried[1], found)

        if size == len(orders):
            return walk(pool, 0)
        shapes = jax.eval_shape(walk, pool, 0)[1]
        empty = jax.tree.map(lambda each: jnp.zeros((len(orders), *each.shape[1:]), each.dtype), shapes)
        return jax.lax.fori_loop(0, -(-(orders[:, 2] >= 0).sum() // size), chunk, (pool, empty))


def _mix(words: Any) -> Any:
    """MurmurHash3's finaliser."""
    words = (words ^ (words >> 16)) * np.uint32(0x85EBCA6B)
    words = (words ^ (words >> 13)) * np.uint32(0xC2B2AE35)
    return words ^ (words >> 16)


@functools.lru_cache(maxsize=8)
def shared(program: Program) -> Program:
    """An earlier one that is equal, so that a new env of the same kind compiles nothing."""
    return program
