"""Copying an env's attributes, with chosen objects kept by reference or swapped for others.

This uses pickle, which is several times as fast as `copy.deepcopy` and has the hooks that are needed.
The bytes are made and read by this process alone; no file is ever unpickled.
"""

import copy
import copyreg
import enum
import io
import logging
import pickle
import sys
import threading
import types
from functools import partial
from typing import Any

import cloudpickle
import gymnasium as gym
import numpy as np
from gymnasium.utils import EzPickle

from stepswarm.envs.inspection.contents import reduce_without_caches
from stepswarm.envs.inspection.reach import ATOMS, attributes_of, module_of, package_of, set_attribute
from stepswarm.envs.simulators.copy.buffers import Buffers, Constants
from stepswarm.envs.simulators.copy.outputs import Silent, Sink, Undrawn, is_output
from stepswarm.envs.simulators.copy.proxies import GeneratorProxies, is_generator
from stepswarm.envs.tabular.mdp import MDP

# Code and the like: it holds none of an episode's state, and often cannot be pickled.
SHARED = (
    type,
    types.ModuleType,
    types.CodeType,
    enum.Enum,
    logging.Logger,
    np.dtype,
    gym.envs.registration.EnvSpec,
    MDP,
    Sink,
)
LOCKS = (type(threading.Lock()), type(threading.RLock()))
# No step needs these. A copied Pymunk space makes its own handlers.
DROPPED = {"pygame": ("Surface", "Clock", "Font", "Sound", "Window"), "pymunk": ("CollisionHandler",)}


class Serializer:
    """Turns objects into bytes and back. A pinned object comes back as itself, or as its stand-in.

    Args:
        copies_functions: Whether a function that holds state, in a closure or in its defaults, is
            copied with that state. Otherwise a lambda that captured the real env would reach it.
        constants: Supplies the stand-ins for large arrays.
        only_compares: Whether its bytes are never thawed, so that they can leave lazy caches out.

    Attributes:
        regions: Pinned arrays in an engine's memory. A view of one comes back as a view of its stand-in.
        functions: Those that `thaw` has made.
        generators: The random generators that have been met.
    """

    def __init__(
        self,
        proxies: GeneratorProxies,
        *,
        copies_functions: bool = False,
        constants: Constants | None = None,
        only_compares: bool = False,
    ) -> None:
        self.only_compares = only_compares
        self.proxies = proxies
        self.copies_functions = copies_functions
        self.constants = constants
        self.regions: list[Any] = []
        self.functions: list[types.FunctionType] = []
        self.generators: list[Any] = []
        self.is_sealed = False
        self.labels: dict[int, Any] = {}
        self.stand_ins: dict[Any, Any] = {}
        self._containers: set[int] = set()
        self._copied: set[type] = {list, tuple, dict, np.ndarray}  # Kinds that get no label unasked.
        self._originals: list[Any] = []  # Kept alive, so that their ids are not reused.

    def pin(self, original: Any, stand_in: Any, label: Any) -> Any:
        """From now on, write `original` as `label` and read it back as `stand_in`."""
        self.labels[id(original)] = label
        self.stand_ins[label] = stand_in
        self._originals.append(original)
        if type(original) in (list, tuple, dict, set, frozenset, bytearray):
            self._containers.add(id(original))
        return label

    def sealed(self) -> "Serializer":
        """One with the pins made so far, which makes no more: another process could not know them."""
        other = copy.copy(self)
        other.labels = dict(self.labels)
        other.is_sealed = True
        return other

    def label(self, value: Any) -> Any:
        """The label of a value that is never copied, or None."""
        kind = type(value)
        if kind in ATOMS or value is _stand_in or value is _function:
            return None
        label = self.labels.get(id(value))
        if label is not None or self.is_sealed or kind in self._copied:
            return label
        if is_generator(value):
            self.generators.append(value)
            stand_in = self.proxies.stand_in(value)
            # A new copy may yet give some generators stand-ins of their own.
            return self.pin(value, stand_in, id(value if self.copies_functions else stand_in))
        if is_output(value):
            return self.pin(value, Sink(), id(value))
        # A bare object can only be a sentinel.
        if (
            kind in (object, Silent)
            or isinstance(value, SHARED)
            or (kind is types.FunctionType and not self.copies(value))
        ):
            return self.pin(value, value, id(value))
        if kind in LOCKS:
            return self.pin(value, threading.RLock() if kind is LOCKS[1] else threading.Lock(), id(value))
        if is_dropped(value):
            return self.pin(value, None, id(None))
        # Whether a function or a file is copied depends on more than its kind.
        if kind is not types.FunctionType and not issubclass(kind, io.IOBase):
            self._copied.add(kind)
        return None

    def copies(self, function: types.FunctionType) -> bool:
        return self.copies_functions and bool(holds_state(function) or self.pinned_globals(function))

    def pinned_globals(self, function: types.FunctionType) -> dict[str, Any]:
        """The layers of the real env that `function` reads as global variables."""
        values = ((name, function.__globals__.get(name)) for name in function.__code__.co_names)
        return {
            name: value for name, value in values if isinstance(value, gym.Env) and id(value) in self.labels
        }

    def freeze(self, value: Any) -> bytes:
        return self._dump(value)[0]

    def thaw(self, frozen: bytes) -> Any:
        return _Unpickler(frozen, self).load()

    def uncopyable(self, attributes: dict[str, Any]) -> list[str]:
        """The names of the `attributes` that cannot be copied."""
        names = []
        for name, value in attributes.items():
            try:
                self.thaw(self.freeze(value))
            except Exception:  # An object's own pickling code may raise anything.
                names.append(name)
        return names

    def parts(self, value: Any) -> list[Any]:
        """Every mutable object that `value` holds, itself included."""
        memo = self._dump(value)[1].memo.copy()
        return [
            part for _, part in sorted(memo.values(), key=lambda entry: entry[0]) if type(part) not in ATOMS
        ]

    def _dump(self, value: Any) -> tuple[bytes, Any]:
        for kind in (
            (_CarefulPickler,) if self.copies_functions or self.is_sealed else (_Pickler, _CarefulPickler)
        ):
            buffer = io.BytesIO()
            pickler = kind(buffer, self)
            pickler.dump(value)
            if not self._containers or self._containers.isdisjoint(pickler.memo.copy()):
                break
        return buffer.getvalue(), pickler


def is_dropped(value: Any) -> bool:
    """Whether a copy holds None in place of `value`."""
    package = package_of(module_of(value))
    return (
        type(value) is Undrawn or package == "matplotlib" or type(value).__name__ in DROPPED.get(package, ())
    )


def needs_dropped(error: Exception) -> bool:
    """Whether `error` comes from a use of the None that stands for such an object."""
    if not (isinstance(error, AttributeError) and error.obj is None and error.name):
        return False
    kinds = (
        getattr(sys.modules.get(package), name, None) for package in DROPPED for name in DROPPED[package]
    )
    return any(kind is not None and hasattr(kind, error.name) for kind in kinds)


def has_own_deep_copy(value: Any) -> bool:
    kind = type(value)
    return hasattr(kind, "__deepcopy__") and kind not in copyreg.dispatch_table


def holds_state(function: types.FunctionType) -> bool:
    """Whether `function` was made at run time, with a closure or defaults that may belong to an episode."""
    is_local = "<" in function.__qualname__ or function.__closure__ is not None
    has_values = function.__closure__ or function.__defaults__ or function.__kwdefaults__
    is_librarys = package_of(function.__module__) in ("numpy", "scipy", "torch", "pandas")
    return bool(is_local and has_values and not is_librarys)


def reduce_cell(cell: types.CellType) -> Any:
    try:
        return _new_cell, (), (cell.cell_contents,), None, None, _fill_cell
    except ValueError:  # It is empty.
        return _new_cell, ()


def reduce_to_attributes(value: Any) -> Any:
    """Past any pickling of the object's own."""
    return object.__new__, (type(value),), dict(attributes_of(value)), None, None, _fill_attributes


class _Pickler(pickle.Pickler):
    """Fast, because pickle does not ask it about numbers and plain containers; so it cannot pin those."""

    def __init__(self, buffer: io.BytesIO, serializer: Serializer) -> None:
        super().__init__(buffer, protocol=4)
        self._serializer = serializer
        self._buffers = Buffers(serializer.regions)

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if value is _stand_in or value is _function:
            return NotImplemented
        if (label := self._serializer.label(value)) is not None:
            return _stand_in, (label,)
        if kind is np.ndarray:
            constants = self._serializer.constants
            if constants is not None and (shared := constants.stand_in(value)) is not None:
                return _stand_in, (self._serializer.pin(value, shared, id(shared)),)
            return self._buffers.reduce_array(value)
        if kind.__name__ == "Tensor" and kind.__module__ == "torch":
            return self._buffers.reduce_tensor(value)
        if kind is io.TextIOWrapper:
            # A file that a copy has opened to read becomes its text, as one of the real env's does.
            return cloudpickle.Pickler.dispatch_table[kind](value)
        if kind is types.MethodType:
            return types.MethodType, (value.__func__, value.__self__)
        elif kind is types.CellType:
            return reduce_cell(value)
        elif kind is types.FunctionType and self._serializer.copies_functions:
            state = (value.__defaults__, value.__kwdefaults__, vars(value))
            self._serializer.pin(value.__globals__, value.__globals__, id(value.__globals__))
            arguments = (
                value.__code__,
                value.__globals__,
                self._serializer.pinned_globals(value),
                value.__closure__,
            )
            return _function, arguments, state, None, None, _fill_function
        elif isinstance(value, EzPickle):
            # Its own method would rerun the constructor, and silently lose the episode.
            return reduce_to_attributes(value)
        elif isinstance(value, gym.spaces.Space):
            # A space makes a generator from the system's entropy when it first samples.
            state_with_generator = {**vars(value), "_np_random": self._serializer.proxies.generator}
            return object.__new__, (kind,), state_with_generator, None, None, _fill_attributes
        elif has_own_deep_copy(value):
            return self._reduce_copyable(value)
        return reduce_without_caches(value) if self._serializer.only_compares else NotImplemented

    def _reduce_copyable(self, value: Any) -> Any:
        """An object that only `copy.deepcopy` can copy is kept as such a copy, beside the bytes."""
        try:
            return value.__reduce_ex__(4)
        except Exception:  # An object's own pickling code may raise anything.
            if self._serializer.is_sealed:
                raise
        kept = _Kept(value if self._serializer.only_compares else copy.deepcopy(value))
        self._serializer.pin(kept, kept, id(kept))
        return _copy_of_kept, (kept,)


class _Kept:
    def __init__(self, value: Any) -> None:
        self.value = value


def _copy_of_kept(kept: _Kept) -> Any:
    return copy.deepcopy(kept.value)


class _CarefulPickler(_Pickler):
    def persistent_id(self, value: Any) -> Any:
        return self._serializer.label(value)


class _Unpickler(pickle.Unpickler):
    def __init__(self, frozen: bytes, serializer: Serializer) -> None:
        super().__init__(io.BytesIO(frozen))
        self._stand_ins = serializer.stand_ins
        self._functions = serializer.functions

    def persistent_load(self, label: Any) -> Any:
        return self._stand_ins[label]

    def find_class(self, module: str, name: str) -> Any:
        if name == "_stand_in":
            return self._stand_ins.__getitem__
        return (
            partial(_function, self._functions) if name == "_function" else super().find_class(module, name)
        )


def _stand_in(label: Any) -> Any:
    """Only its name is used: `_Unpickler` puts its own table in this function's place."""


def _function(
    made: list[Any], code: types.CodeType, names: dict[str, Any], replaced: dict[str, Any], closure: Any
) -> Any:
    made.append(types.FunctionType(code, {**names, **replaced} if replaced else names, closure=closure))
    return made[-1]


def _fill_function(function: types.FunctionType, state: tuple[Any, Any, dict[str, Any]]) -> None:
    function.__defaults__, function.__kwdefaults__, function.__dict__ = state


def _new_cell() -> types.CellType:
    return types.CellType()


def _fill_cell(cell: types.CellType, state: tuple[Any]) -> None:
    (cell.cell_contents,) = state


def _fill_attributes(instance: Any, attributes: dict[str, Any]) -> None:
    for name, value in attributes.items():
        set_attribute(instance, name, value)
