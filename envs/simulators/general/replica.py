"""A private copy of an env and its wrappers, which can be saved and restored quickly.

A snapshot holds the attribute dictionary of each layer. Numbers and strings are shared between
snapshots. Small arrays and flat containers are copied on restoring. Anything larger that the env had at
the root is taken to be constant and shared, and is watched: once a step changes it, it is copied too.
"""

from collections.abc import Hashable
from typing import Any

import gymnasium as gym
import numpy as np

from stepswarm.envs.simulators.base import SimulatorError
from stepswarm.envs.simulators.general.dice import Dice
from stepswarm.envs.simulators.general.engine import Engine, HookedEngine
from stepswarm.envs.simulators.general.freezer import ATOMS, Freezer
from stepswarm.envs.simulators.wrappers import Stack

Place = tuple[int, str]  # A layer's position, and the name of one of its attributes.
DESCRIPTIONS = frozenset({"spec", "_cached_spec", "_saved_kwargs", "metadata", "_metadata"})
SMALL_BYTES = 2048
REMEDY = "Give the env get_state() and set_state(state), or register a simulator: see docs/your-own-env.md."


class Snapshot:
    """One state of a replica. Later steps do not change it.

    Attributes:
        attributes: For each layer, its attribute dictionary.
        simple: The places whose values need a shallow copy on restoring.
        tangled, frozen: Other places that need a copy, and their values frozen together.
        engine_state: From `Engine.save`.
        key: Its number, once `Keys` has given it one.
        view: What its last step showed, as `Engine.features` gives it; None for a root.
        packed: What `Replica.unpack` made it from, if it has come from another process.
    """

    __slots__ = (
        "attributes",
        "engine_state",
        "frozen",
        "key",
        "packed",
        "replica",
        "simple",
        "tangled",
        "view",
    )
    replica: "Replica"
    attributes: list[dict[str, Any]]
    simple: list[Place]
    tangled: list[Place]
    frozen: bytes
    engine_state: Any
    key: int | None
    packed: bytes | None
    view: Any


class Replica:
    """A copy of `stack.simulated`, as it is now.

    Args:
        changing: Places that steps are known to modify in place.

    Attributes:
        layers: The copies, outermost first.
        root: Their first state.
        setup: Equal for replicas that can step each other's packed snapshots; or None if that is unknown.
    """

    def __init__(self, stack: Stack, engine: Engine, dice: Dice, changing: set[Place]) -> None:
        self.engine = engine
        self.layers: list[Any] = [object.__new__(type(layer)) for layer in stack.simulated]
        self.base = self.layers[-1]
        self._hooked = isinstance(engine, HookedEngine)
        self._saved = self.layers[:-1] if self._hooked else self.layers
        self._copy(stack, dice)

        # `_values` writes constants out in full, and `_freezer` refers to them.
        self._values, self._freezer = Freezer(dice), Freezer(dice)
        self._marks: dict[int, Hashable] = {}
        for index, layer in enumerate(self.layers):
            self._fix(layer, f"layer {index}")
        for number, value in enumerate(engine.managed(self.base)):
            self._fix(value, f"managed {number}")
        self._irrelevant = {(len(self.layers) - 1, name) for name in engine.irrelevant}
        self._constants = self._find_constants(changing)
        self._watched = [self._values.freeze(value) for value in self._constants.values()]
        for value, frozen in zip(self._constants.values(), self._watched, strict=True):
            self._marks[id(value)] = _flat_mark(value) or hash(frozen)
        self.root = self.save()
        self._wire = self._freezer.sealed()
        setup = engine.setup(self.base)
        self.setup = None if setup is None else (setup, self._watched, frozenset(self._freezer.stand_ins))

    def _copy(self, stack: Stack, dice: Dice) -> None:
        copier, position = Freezer(dice, copies_functions=True), 0
        for layer in stack.layers:
            # A wrapper that is left out is replaced by the next layer inside it.
            copier.pin(layer, self.layers[position], id(layer))
            position += layer is stack.simulated[position]
        real, contents = stack.simulated[-1], []
        for layer in stack.simulated:
            if any(vars(kind).get("__slots__") for kind in type(layer).__mro__) and not self._hooked:
                raise SimulatorError(f"{type(layer).__name__} keeps state in __slots__. {REMEDY}")
            left_out = DESCRIPTIONS | (self.engine.owns(real) if layer is real else set())
            contents.append({name: value for name, value in vars(layer).items() if name not in left_out})
        try:
            copies = copier.thaw(copier.freeze(contents))
        except Exception as error:
            owners = zip(stack.simulated, contents, strict=True)
            names = [
                f"{type(layer).__name__}.{name}" for layer, own in owners for name in copier.uncopyable(own)
            ]
            raise SimulatorError(
                f"{', '.join(names) or 'the env'} cannot be copied ({error}). {REMEDY}"
            ) from error
        for layer, original, attributes in zip(self.layers, stack.simulated, copies, strict=True):
            vars(layer).update(
                attributes, **{name: vars(original)[name] for name in DESCRIPTIONS & {*vars(original)}}
            )
        vars(self.base).update(render_mode=None, _np_random=dice.generator, _np_random_seed=-1)
        self.engine.attach(real, self.base, copier)

    def _fix(self, value: Any, label: str) -> None:
        """Share `value` between all snapshots, unwatched."""
        self._values.pin(value, value, label)
        self._freezer.pin(value, value, label)
        self._marks[id(value)] = label

    def _find_constants(self, changing: set[Place]) -> dict[Place, Any]:
        candidates = {}
        for index, layer in enumerate(self._saved):
            for name, value in vars(layer).items():
                owned = layer is self.base and name in self.engine.attributes
                if type(value) in ATOMS or id(value) in self._marks:
                    continue
                if (
                    owned
                    or name in DESCRIPTIONS
                    or isinstance(value, gym.spaces.Space)
                    or self._values.label(value)
                ):
                    self._fix(value, f"{index}.{name}")
                elif (index, name) not in changing:
                    candidates[index, name] = value
        large = {place: value for place, value in candidates.items() if not _is_small(value)}
        for number, part in enumerate(self._values.parts(list(large.values()))[1:]):
            self._freezer.pin(part, part, -1 - number)
        # A small value that is part of a large one shares its fate.
        return {place: value for place, value in candidates.items() if id(value) in self._freezer.labels}

    def changed_constants(self) -> list[Place]:
        """The places taken to be constant that a step has modified. Snapshots are wrong from then on."""
        watched = zip(self._constants.items(), self._watched, strict=True)
        return [place for (place, value), frozen in watched if self._values.freeze(value) != frozen]

    def save(self) -> Snapshot:
        """The present state. The snapshot takes over its objects, so `load` must precede the next step."""
        return self._snapshot([layer.__dict__ for layer in self._saved], self.engine.save(self.base))

    def _snapshot(self, attributes: list[dict[str, Any]], engine_state: Any) -> Snapshot:
        snapshot, shared = Snapshot(), self._freezer.labels
        snapshot.replica, snapshot.key, snapshot.packed, snapshot.view = self, None, None, None
        snapshot.attributes = attributes
        simple, identities, is_simple = [], set(), True
        for index, values in enumerate(attributes):
            for name in [name for name, value in values.items() if type(value) not in ATOMS]:
                value = values[name]
                if id(value) in shared or (type(value) is tuple and _is_immutable(value)):
                    continue
                simple.append((index, name))
                is_simple = is_simple and id(value) not in identities and _is_flat(value)
                identities.add(id(value))
        # Values that may refer to each other have to be copied together.
        snapshot.simple, snapshot.tangled = (simple, []) if is_simple else ([], simple)
        if not is_simple:
            snapshot.frozen = self._freezer.freeze([attributes[index][name] for index, name in simple])
        snapshot.engine_state = self._freezer.freeze(engine_state) if self._hooked else engine_state
        return snapshot

    def load(self, snapshot: Snapshot) -> None:
        attributes = [values.copy() for values in snapshot.attributes]
        for index, name in snapshot.simple:
            attributes[index][name] = attributes[index][name].copy()
        if snapshot.tangled:
            for (index, name), value in zip(
                snapshot.tangled, self._freezer.thaw(snapshot.frozen), strict=True
            ):
                attributes[index][name] = value
        for index, values in enumerate(attributes):
            self.layers[index].__dict__ = values
        state = snapshot.engine_state
        self.engine.load(self.base, self._freezer.thaw(state) if self._hooked else state)

    def pack(self, snapshot: Snapshot) -> bytes:
        """`snapshot` in the form that travels between this process and those forked from it."""
        if snapshot.packed is not None:
            return snapshot.packed
        tangled = self._freezer.thaw(snapshot.frozen) if snapshot.tangled else []
        attributes = [dict(values) for values in snapshot.attributes]
        for (index, name), value in zip(snapshot.tangled, tangled, strict=True):
            attributes[index][name] = value
        state = self._freezer.thaw(snapshot.engine_state) if self._hooked else snapshot.engine_state
        return self._wire.freeze((attributes, state))

    def unpack(self, packed: bytes) -> Snapshot:
        snapshot = self._snapshot(*self._wire.thaw(packed))
        snapshot.packed = packed
        return snapshot

    def identity(self, snapshot: Snapshot, ignored: set[Place]) -> Hashable:
        """A value that is equal for snapshots with equal attributes, apart from the `ignored` ones."""
        parts: list[Hashable] = [self.engine.identity(snapshot.engine_state)]
        ignored = ignored | self._irrelevant
        for index, values in enumerate(snapshot.attributes):
            if ignored:
                values = {name: value for name, value in values.items() if (index, name) not in ignored}
            parts += [value if type(value) in ATOMS else self._mark(value) for value in values.values()]
        return tuple(parts)

    def _mark(self, value: Any) -> Hashable:
        if id(value) in self._marks:
            return self._marks[id(value)]
        return _flat_mark(value) or hash(self._values.freeze(value))


def _is_immutable(value: Any) -> bool:
    return type(value) in ATOMS or (type(value) in (tuple, frozenset) and all(map(_is_immutable, value)))


def _is_flat(value: Any) -> bool:
    """Whether `value.copy()` shares nothing mutable with `value`, nor cuts it off from anything."""
    kind = type(value)
    if kind is np.ndarray:
        return value.base is None and not value.dtype.hasobject
    return kind in (list, set, dict) and all(map(_is_immutable, value.values() if kind is dict else value))


def _is_small(value: Any) -> bool:
    if _is_immutable(value):
        return True
    return _is_flat(value) and (value.nbytes if type(value) is np.ndarray else 64 * len(value)) <= SMALL_BYTES


def _flat_mark(value: Any) -> Hashable:
    """Equal for equal values, whatever their history. None for values that are not flat."""
    kind = type(value)
    if kind is np.ndarray and not value.dtype.hasobject:
        return value.shape, value.dtype.char, hash(value.tobytes())
    if _is_immutable(value):
        return (value,)
    if _is_flat(value) and len(value) <= SMALL_BYTES // 8:
        return kind.__name__, tuple(value) if kind is list else frozenset(
            value.items() if kind is dict else value
        )
    return None
