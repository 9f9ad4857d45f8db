"""A private copy of an env and its wrappers, which can be saved and restored quickly.

A snapshot holds the attribute dictionary of each layer. Numbers and strings are shared between
snapshots. Small arrays and flat containers are copied on restoring. Anything larger that the env had at
the root is taken to be constant and shared, and is watched: once a step changes it, it is copied too.
"""

import contextlib
import operator
import types
from collections.abc import Callable, Hashable
from itertools import compress, repeat
from typing import Any

import gymnasium as gym
import numpy as np

from stepswarm.envs.inspection.conventions import mask_source
from stepswarm.envs.inspection.difference import first_difference
from stepswarm.envs.inspection.reach import ATOMS, MISSING, attributes_of, set_attribute, slots_of
from stepswarm.envs.inspection.wrappers import Stack
from stepswarm.envs.simulators.copy.copy_options import DESCRIPTIONS, CopyOptions, Place, fill_layers
from stepswarm.envs.simulators.copy.hooks import HookedEngine, hooked_layer, set_state
from stepswarm.envs.simulators.copy.plain import NotPlain, duplicate
from stepswarm.envs.simulators.copy.serializer import Serializer
from stepswarm.envs.simulators.copy.values import flat_mark, is_flat, is_immutable, is_small, size_of

Kept = bytes | list[Any]  # A value frozen, or a copy of it as the only item.
NO_STATE = (tuple, types.FunctionType, types.BuiltinFunctionType)


class Snapshot:
    """One state of a copy. Later steps do not change it.

    Attributes:
        attributes: For each layer, its attribute dictionary.
        changed: For each layer, the names whose values may not be the very ones that the root shares.
        simple: The places whose values need a shallow copy on restoring.
        tangled, frozen: Other places that need a copy, and their values frozen together, if need be.
        engine_state: From `Engine.save`.
        key: Its number, once `Keys` has given it one.
        view: What its last step showed, as `Engine.features` gives it; None if that is unknown.
        particles: For a root with hidden state: from noise to the state that is stepped in its place.
        outside: For a probe, the values of fields that a restore does not reach; or None.
        packed: What `Replica.unpack` made it from, if it has come from another process.
    """

    __slots__ = (
        "attributes",
        "changed",
        "engine_state",
        "env_copy",
        "frozen",
        "key",
        "outside",
        "packed",
        "particles",
        "simple",
        "tangled",
        "view",
    )
    env_copy: "EnvCopy"
    attributes: list[dict[str, Any]]
    changed: list[list[str]]
    simple: list[Place]
    tangled: list[Place]
    frozen: bytes | None
    engine_state: Any
    key: int | None
    outside: dict[Any, Any] | None
    packed: bytes | None
    view: Any
    particles: "Callable[[float], Snapshot] | None"

    def values_at(self, places: list[Place]) -> list[Any]:
        return [self.attributes[index][name] for index, name in places]


class EnvCopy:
    """A copy of `stack.simulated`, as it is now.

    Args:
        rewrite: Called with the copied layers, to change them before their first state is saved.

    Attributes:
        layers: The copies, outermost first.
        root: Their first state.
        concealed: From `Engine.conceal`.
        mask_source: Gives the present action mask, if the env has a method for that.
        surroundings: For a particle, a block in which data outside the env has that particle's values.
        setup: Equal for copies that can step each other's packed snapshots; or None if that is unknown.
    """

    def __init__(
        self, stack: Stack, copy_options: CopyOptions, rewrite: Callable[[list[Any]], object] | None = None
    ):
        self.engine = engine = copy_options.engine
        self.layers: list[Any] = [object.__new__(type(layer)) for layer in stack.simulated]
        self.base = self.layers[-1]
        self.surroundings: Callable[[], contextlib.AbstractContextManager[None]] | None = None
        self._slots = [(layer, name) for layer in self.layers for name in slots_of(type(layer))]  # type: ignore[arg-type]
        self._closures = fill_layers(self.layers, stack, copy_options)
        self.hooked: Any = hooked_layer(self.layers) if isinstance(engine, HookedEngine) else None
        self.concealed = engine.conceal(self.base) if copy_options.conceals else {}
        if rewrite is not None:
            rewrite(self.layers)
        engine.complete(self.base, len(self.layers) == 1 and not engine.shows_observation)
        self.mask_source = mask_source(self.layers[0])

        # `_values` writes constants out in full, and `_serializer` refers to them.
        self._values = Serializer(copy_options.proxies, only_compares=True)
        self._serializer = Serializer(copy_options.proxies)
        self._values.regions = self._serializer.regions = engine.regions(self.base)
        self._marks: dict[int, Hashable] = {}
        for value in [*copy_options.sentinels, *copy_options.constants.arrays.values()]:
            self._fix(value, f"shared {id(value)}")
        for index, layer in enumerate(self.layers):
            self._fix(layer, f"layer {index}")
        for number, value in enumerate(engine.managed(self.base)):
            self._fix(value, f"managed {number}")
        self._irrelevant = {(len(self.layers) - 1, name) for name in engine.irrelevant}
        self._constants = self._find_constants(copy_options.changing)
        self._watched = [self._values.freeze(value) for value in self._constants.values()]
        for value, frozen in zip(self._constants.values(), self._watched, strict=True):
            self._marks[id(value)] = flat_mark(value) or hash(frozen)
        self._all_watched = self._freeze_constants()
        self._enclosed = self._freeze_closures()
        self._steady: list[dict[str, Any]] = [{} for _ in self.layers]
        self._is_plain = True
        self.root = self.save()
        self.weigh(self.root)  # What that pins must be known before the serializer is sealed.
        moving = {*self.root.simple, *self.root.tangled}
        self._steady = [
            {name: MISSING if (index, name) in moving else value for name, value in values.items()}
            for index, values in enumerate(self.root.attributes)
        ]
        self._steady_marks: list[dict[str, Hashable]] = []
        self._wire = self._serializer.sealed()
        setup = engine.setup(self.base)
        self.setup = None if setup is None else (setup, self._watched, frozenset(self._serializer.stand_ins))

    def _fix(self, value: Any, label: str) -> None:
        """Share `value` between all snapshots, unwatched."""
        self._values.pin(value, value, label)
        self._serializer.pin(value, value, label)
        self._marks[id(value)] = label

    def _find_constants(self, changing: set[Place] | None) -> dict[Place, Any]:
        candidates = {}
        moving = []
        for index, layer in enumerate(self.layers):
            for name, value in attributes_of(layer).items():
                owned = layer is self.base and name in (*self.engine.attributes, "step")
                if type(value) in ATOMS or id(value) in self._marks:
                    continue
                if (
                    owned
                    or name in DESCRIPTIONS
                    or isinstance(value, gym.spaces.Space)
                    or self._values.label(value)
                ):
                    self._fix(value, f"{index}.{name}")
                elif changing is None or (index, name) in changing:
                    moving.append(value)
                else:
                    candidates[index, name] = value
        large = {place: value for place, value in candidates.items() if not is_small(value)}
        # Values that hold a common part share their fate, and so does a small value inside a large one.
        parts = {place: self._mutable_parts(value) for place, value in large.items()}
        taken = self._mutable_parts(moving) if large else {}
        while joined := [place for place in parts if not taken.keys().isdisjoint(parts[place])]:
            for place in joined:
                taken |= parts.pop(place)
        for number, part in enumerate(self._values.parts([large[place] for place in parts])[1:]):
            self._serializer.pin(part, part, -1 - number)
        return {place: value for place, value in candidates.items() if id(value) in self._serializer.labels}

    def _mutable_parts(self, value: Any) -> dict[int, Any]:
        """Pickle's own tuples and helper functions are among the parts, and would join unrelated values."""
        parts = (part for part in self._values.parts(value) if type(part) not in NO_STATE)
        return {id(part): part for part in parts if self._values.label(part) is None}

    def changed_constants(self) -> list[Place]:
        """The places taken to be constant that a step has modified. Snapshots are wrong from then on."""
        if self._freeze_constants() == self._all_watched:
            return []
        watched = zip(self._constants.items(), self._watched, strict=True)
        return [place for (place, value), frozen in watched if self._values.freeze(value) != frozen]

    def _freeze_constants(self) -> bytes:
        return self._values.freeze(list(self._constants.values())) if self._constants else b""

    def changed_closures(self) -> bool:
        """Whether a step has changed what a function captured, which all snapshots share."""
        return self._freeze_closures() != self._enclosed

    def forget_closures(self) -> None:
        """Have `changed_closures` count from now."""
        self._enclosed = self._freeze_closures()

    def _freeze_closures(self) -> bytes:
        return self._values.freeze(self._closures) if self._closures else b""

    def save(self) -> Snapshot:
        """The present state. The snapshot takes over its objects, so `load` must precede the next step."""
        state = self.engine.save(self.base) if self.hooked is None else self.hooked.get_state()
        attributes = [layer.__dict__ for layer in self.layers]
        if self._slots:
            attributes = [dict(attributes_of(layer)) for layer in self.layers]
        if self.hooked is not None:
            attributes[-1] = {
                name: value for name, value in attributes[-1].items() if name not in self.engine.attributes
            }
        return self._snapshot(attributes, state)

    def _snapshot(self, attributes: list[dict[str, Any]], engine_state: Any) -> Snapshot:
        snapshot = Snapshot()
        shared = self._serializer.labels
        snapshot.env_copy = self
        snapshot.key = None
        snapshot.packed = None
        snapshot.view = None
        snapshot.attributes = attributes
        snapshot.particles = None
        snapshot.frozen = None
        snapshot.outside = None
        simple = []
        identities = set()
        is_simple = True
        snapshot.changed = list(map(_changed, attributes, self._steady))
        for index, names in enumerate(snapshot.changed):
            for name in names:
                kind = type(value := attributes[index][name])
                if kind in ATOMS or id(value) in shared or (kind is tuple and is_immutable(value)):
                    continue
                simple.append((index, name))
                is_simple = is_simple and id(value) not in identities and is_flat(value)
                identities.add(id(value))
        # Values that may refer to each other have to be copied together.
        snapshot.simple, snapshot.tangled = (simple, []) if is_simple else ([], simple)
        snapshot.engine_state = engine_state if self.hooked is None else self._keep(engine_state)
        return snapshot

    def _keep(self, value: Any) -> Kept:
        """`value` as it is now."""
        if self._is_plain:
            with contextlib.suppress(NotPlain):
                return [duplicate(value, self._serializer)]
        self._is_plain = False
        return self._serializer.freeze(value)

    def _restore(self, kept: Kept) -> Any:
        return (
            self._serializer.thaw(kept) if isinstance(kept, bytes) else duplicate(kept[0], self._serializer)
        )

    def copy_of(self, value: Any) -> Any:
        """A copy that shares with `value` only what all snapshots do."""
        try:
            return duplicate(value, self._serializer)
        except NotPlain:
            return self._serializer.thaw(self._serializer.freeze(value))

    def _untangle(self, snapshot: Snapshot) -> list[Any]:
        """Copies of the tangled values. They are frozen only now, as a search goes on from few states."""
        kept = snapshot.frozen or self._keep(snapshot.values_at(snapshot.tangled))
        if isinstance(kept, bytes):
            snapshot.frozen = kept
            return list(self._serializer.thaw(kept))
        return list(kept[0])

    def load(self, snapshot: Snapshot) -> None:
        attributes = [values.copy() for values in snapshot.attributes]
        for index, name in snapshot.simple:
            attributes[index][name] = attributes[index][name].copy()
        if snapshot.tangled:
            for (index, name), value in zip(snapshot.tangled, self._untangle(snapshot), strict=True):
                attributes[index][name] = value
        if self.hooked is not None:
            attributes[-1] |= {name: getattr(self.base, name) for name in self.engine.attributes}
        for index, values in enumerate(attributes):
            object.__setattr__(self.layers[index], "__dict__", values)
        for layer, name in self._slots:
            if name in layer.__dict__:
                set_attribute(layer, name, layer.__dict__.pop(name))
            elif hasattr(layer, name):
                object.__delattr__(layer, name)
        if self.hooked is None:
            self.engine.load(self.base, snapshot.engine_state)
        else:
            set_state(self.hooked, self.layers, self._restore(snapshot.engine_state), snapshot.attributes)

    def engine_state(self, snapshot: Snapshot) -> Any:
        """What the engine or the hook gave for `snapshot`."""
        return snapshot.engine_state if self.hooked is None else self._restore(snapshot.engine_state)

    def difference(self, expected: Snapshot, found: Snapshot, tolerance: float = 0.0) -> str | None:
        """Where `found`, of this copy or a later one, differs from `expected`; or None."""
        seen = set(map(id, self.layers))
        skipped = DESCRIPTIONS | {*self.engine.attributes, *self.engine.irrelevant, *self.concealed}
        for layer, first, second in zip(self.layers, expected.attributes, found.attributes, strict=False):
            for name in [name for name in first if name not in skipped]:
                path = f"{type(layer).__name__}.{name}"
                if difference := first_difference(first[name], second.get(name), path, tolerance, seen):
                    return difference
        states = self.engine_state(expected), found.env_copy.engine_state(found)
        return first_difference(*states, f"the state of {self.engine.name}", tolerance, seen)

    def weigh(self, snapshot: Snapshot) -> int:
        """About how many bytes `snapshot` holds that others do not."""
        own = snapshot.values_at(snapshot.simple)
        tangled = snapshot.values_at(snapshot.tangled)
        state = snapshot.engine_state
        if self.hooked is not None:
            tangled = [tangled, state]
            state = None
        # Objects take more room than their bytes, and may be held both ways.
        frozen = 2 * len(self._serializer.freeze(tangled)) if tangled else 0
        return frozen + size_of([own, state, snapshot.view])

    def digest(self, value: Any) -> Hashable:
        """Equal for equal values, whatever they hold."""
        try:
            return self._mark(value)
        except Exception:  # What lies outside the env need not be picklable.
            return id(value)

    def pack(self, snapshot: Snapshot) -> bytes:
        """`snapshot` in the form that travels between this process and those forked from it."""
        if snapshot.packed is not None:
            return snapshot.packed
        tangled = self._untangle(snapshot) if snapshot.tangled else []
        attributes = [dict(values) for values in snapshot.attributes]
        for (index, name), value in zip(snapshot.tangled, tangled, strict=True):
            attributes[index][name] = value
        return self._wire.freeze((attributes, self.engine_state(snapshot)))

    def unpack(self, packed: bytes) -> Snapshot:
        snapshot = self._snapshot(*self._wire.thaw(packed))
        snapshot.packed = packed
        return snapshot

    def identity(self, snapshot: Snapshot, ignored: set[Place]) -> Hashable:
        """A value that is equal for snapshots with equal attributes, apart from the `ignored` ones."""
        if not self._steady_marks:
            self._steady_marks = [
                {name: value is MISSING or self._mark(value) for name, value in values.items()}
                for values in self._steady
            ]
        layers = []
        for values, names, steady in zip(
            snapshot.attributes, snapshot.changed, self._steady_marks, strict=True
        ):
            layers.append(marks := steady.copy() if len(names) < len(values) else {})
            for name in names:
                marks[name] = self._mark(values[name])
        for index, name in (*ignored, *self._irrelevant):
            layers[index].pop(name, None)
        state = snapshot.engine_state
        if self.hooked is not None and not isinstance(state, bytes):
            state = self._serializer.freeze(state[0])
        return self.engine.identity(state), *[tuple(marks.values()) for marks in layers]

    def _mark(self, value: Any) -> Hashable:
        if type(value) in ATOMS:
            return value  # type: ignore[no-any-return]
        if id(value) in self._marks:
            return self._marks[id(value)]
        # A table that was loaded or reshaped is a view, of a large constant.
        if type(value) is np.ndarray and not value.flags.writeable and id(value.base) in self._marks:
            start = value.ctypes.data - np.asarray(value.base).ctypes.data
            return self._marks[id(value.base)], start, value.shape, value.strides, value.dtype.str
        return flat_mark(value) or hash(self._values.freeze(value))


def _changed(values: dict[str, Any], steady: dict[str, Any]) -> list[str]:
    """Most attributes are still the root's, and this passes over them at the speed of C."""
    if len(values) != len(steady):
        return list(values)
    return list(
        compress(values, map(operator.is_not, values.values(), map(steady.get, values, repeat(MISSING))))
    )
