"""Pickles that carry the user's objects to the child process.

Data goes by value. An object whose identity matters, or which cannot be pickled, has a label: a fork inherits
it, and any other child is sent it once. The state of a random generator is never sent. The bytes pass only
between the two processes; no file is ever unpickled.
"""

import functools
import importlib
import importlib.util
import io
import logging
import marshal
import mmap
import pickle
import random
import sys
import threading
import types
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import cloudpickle
import gymnasium as gym
import numpy as np
import xxhash
from gymnasium.utils import EzPickle

from stepswarm.envs.inspection.reach import ATOMS, MISSING, is_users, module_of, package_of
from stepswarm.envs.inspection.source import nested_code
from stepswarm.envs.simulators.base import SimulatorError
from stepswarm.envs.simulators.copy import proxies, serializer
from stepswarm.envs.simulators.copy.buffers import Buffers, is_large
from stepswarm.envs.simulators.copy.engine import Bulk, Call
from stepswarm.envs.simulators.copy.outputs import Silent, Sink, Undrawn, is_output
from stepswarm.envs.tabular.mdp import MDP

# These keep their identity wherever they are met.
LABELLED = (
    type,
    types.ModuleType,
    types.CodeType,
    property,
    staticmethod,
    classmethod,
    np.dtype,
    logging.Logger,
    gym.envs.registration.EnvSpec,
    MDP,
    ThreadPoolExecutor,
    *serializer.LOCKS,
)
BLOCK_BYTES = 2**16
LIBRARY_DATA = (np.ndarray, np.generic, np.dtype)  # Common, and always picklable.
PICKLING = ("__reduce_ex__", "__reduce__", "__getstate__", "__setstate__", "__getnewargs__")


class Unavailable:
    """Stands in for an object that cannot be pickled. It raises when it is used or copied."""

    def __init__(self, kind: str, reason: str) -> None:
        self._kind = kind
        self._reason = reason

    def __reduce_ex__(self, protocol: Any) -> Any:
        raise TypeError(self._reason)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return self()

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        raise SimulatorError(
            f"the env uses a {self._kind}, which cannot be sent to the child process that simulates it "
            f"({self._reason}). Make it at the top of a module that can be imported, and not in a script."
        )

    __getitem__ = __setitem__ = __iter__ = __enter__ = __exit__ = __call__


@dataclass
class Namespace:
    """Wraps the globals of a module or a function, so that they keep their identity."""

    names: dict[str, Any]


@dataclass
class Shared:
    """An object with a label. A deep copy of this is that very object, and a pickle holds a copy of it."""

    value: Any

    def __deepcopy__(self, memo: Any) -> Any:
        return self.value

    def __reduce__(self) -> Any:
        if type(self.value) is dict:
            return _namespace, (self.value.get("__name__"),)
        for dumps in (pickle.dumps, cloudpickle.dumps):
            with suppress(Exception):  # An object's own pickling code may raise anything.
                return pickle.loads, (dumps(self.value),)
        return Unavailable, (type(self.value).__name__, "it cannot be pickled")


@dataclass
class _Block:
    """Part of a `Bulk`. Its label is its content, so it is sent only if the child has none like it."""

    content: bytes


@dataclass
class Rules:
    """What one env adds to the ways of packing.

    Attributes:
        kept: The ids of further objects that keep their identity.
        empty: The ids of those among them that are first sent with no attributes.
        refused: By id, objects that the child could not rebuild, each with the reason.
        rebuilt: By id, the call that makes an object of a physics engine.
        regions: Arrays among those, of which others may be views.
    """

    kept: set[int] = field(default_factory=set)
    empty: set[int] = field(default_factory=set)
    refused: dict[int, tuple[Any, str]] = field(default_factory=dict)
    rebuilt: dict[int, Call] = field(default_factory=dict)
    regions: list[Any] = field(default_factory=list)


class Packer(cloudpickle.Pickler):  # type: ignore[misc]
    """Writes one pickle.

    Args:
        known: The labels that the child has; or None, if it will inherit all that are met.
        as_they_are: Pack the user's objects by their attributes, whatever their own pickling does.

    Attributes:
        met: By label, the objects that have one.
        unpicklable: Those among them that cannot be pickled.
        closures: The functions that went by value, with their state.
        has_own_pickling: Whether `as_they_are` would have made a difference.
    """

    dispatch_table = cloudpickle.Pickler.dispatch_table

    def __init__(
        self, file: Any, rules: Rules, known: dict[Any, Any] | None, as_they_are: bool = False
    ) -> None:
        super().__init__(file, protocol=4)
        self._rules = rules
        self._known = known
        self._as_they_are = as_they_are
        self._buffers = Buffers(rules.regions)
        self._reducers = dict(self.dispatch_table)
        self._seeds: dict[bytes, int] = {}
        self._new: dict[Any, Any] = {}
        self.met: dict[Any, Any] = {}
        self.unpicklable: list[Any] = []
        self.closures: list[types.FunctionType] = []
        self.has_own_pickling = False

    def pack(self, value: Any, labelled: dict[Any, Any] | None = None) -> None:
        """Write `value`, and then the objects that the child is to know from now on, `labelled` included."""
        self.dump(value)
        self.dump(self._new | (labelled or {}))

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if value is _known or kind in ATOMS:
            return NotImplemented
        if value is MISSING:
            return _missing, ()
        if id(value) in self._rules.rebuilt:
            return self._rules.rebuilt[id(value)].__reduce__()
        if kind is np.ndarray:
            return self._reduce_array(value)
        if kind is Bulk:
            starts = range(0, len(value.content), BLOCK_BYTES)
            return _joined, ([_Block(value.content[start : start + BLOCK_BYTES]) for start in starts],)
        if kind is _Block:
            label = xxhash.xxh3_128_digest(value.content)
            return self._by_label(value, label) or (_Block, (value.content,))
        if kind is Namespace:
            return self._by_label(value.names, id(value.names), value) or _reduce_namespace(value.names)
        if self._keeps_identity(value) and (reduced := self._by_label(value, id(value))):
            return reduced
        if kind is types.FunctionType and id(value) not in self.met:
            self.closures.append(value)
        try:
            if id(value) in self._rules.refused:
                raise pickle.PicklingError(self._rules.refused[id(value)][1])
            reduced = self._reduce(value)
        except RecursionError:
            raise
        except Exception as error:  # An object's own pickling code may raise anything.
            self.unpicklable.append(value)
            return self._by_label(value, id(value)) or (Unavailable, (kind.__name__, str(error)))
        if isinstance(reduced, str):
            return self._by_label(value, id(value)) or _reduce_named(value, reduced)
        return reduced

    def _by_label(self, value: Any, label: Any, packed: Any = None) -> Any:
        """The reduction to `label`; or None, if the object has to be sent."""
        self.met[label] = value
        if self._known is None or label in self._known:
            return _known, (label,)
        self._new[label] = value if packed is None else packed
        return None

    def _keeps_identity(self, value: Any) -> bool:
        if type(value) is types.FunctionType and not serializer.holds_state(value):
            return True
        return type(value) is object or isinstance(value, LABELLED) or id(value) in self._rules.kept

    def _reduce_array(self, values: Any) -> Any:
        if is_large(values):
            # By its content, so that a table is sent once however often it is met, and again if it is edited.
            content = xxhash.xxh3_128_digest(values.ravel("K").view(np.uint8))
            label = content, values.shape, values.strides, values.dtype.str, id(values)
            if reduced := self._by_label(values, label):
                return reduced
        return self._buffers.reduce_array(values)

    def _reduce(self, value: Any) -> Any:
        kind: Any = type(value)
        if isinstance(value, np.dtype) and value.isbuiltin == 1:
            return np.dtype, (value.char,)
        if isinstance(value, LIBRARY_DATA):
            return _reduce_mapped(value) if kind is np.memmap else NotImplemented
        if isinstance(value, type) or kind is types.FunctionType:
            if (by_name := _reduce_importable(value)) is not None:
                return by_name
            return _reduce_function(value) if kind is types.FunctionType else super().reducer_override(value)
        if isinstance(value, types.ModuleType):
            return _import, (value.__name__, vars(value).get("__file__"))
        if kind is types.CodeType:
            return marshal.loads, (marshal.dumps(value),)  # With its file's name, which cloudpickle drops.
        if kind is types.CellType:
            return serializer.reduce_cell(value)
        if kind.__name__ == "Tensor" and kind.__module__ == "torch":
            return self._buffers.reduce_tensor(value)
        if proxies.is_generator(value):
            return self._reduce_generator(value)
        if is_output(value) or kind is Sink:
            return Sink, ()
        if kind in serializer.LOCKS:
            return threading.RLock if kind is serializer.LOCKS[1] else threading.Lock, ()
        if kind is ThreadPoolExecutor:
            return kind, (value._max_workers,)
        if serializer.is_dropped(value):
            return Undrawn, ()
        if package_of(module_of(value)) == "tqdm" and hasattr(value, "update"):
            return Silent, ()
        if id(value) in self._rules.empty:
            return object.__new__, (kind,)
        if _has_own_pickling(kind):
            self.has_own_pickling = True
            if self._as_they_are:
                return serializer.reduce_to_attributes(value)
        if isinstance(value, (EzPickle, gym.spaces.Space)):
            return serializer.reduce_to_attributes(value)
        return self._reducers[kind](value) if kind in self._reducers else value.__reduce_ex__(4)

    def _reduce_generator(self, generator: Any) -> Any:
        """A generator of the same kind. Two have the same state just if the originals do."""
        for key, shared in proxies.global_generators().items():
            if generator is shared:
                return _global_generator, (key,)
        if isinstance(generator, np.random.Generator):
            return np.random.Generator, (generator.bit_generator,)
        if not proxies.is_seedable(generator):
            is_sequence = isinstance(generator, np.random.SeedSequence)
            kind = np.random.SeedSequence if is_sequence else type(generator)
            return kind, ()
        seed = self._seeds.setdefault(proxies.state_digest(generator), len(self._seeds))
        if isinstance(generator, np.random.BitGenerator):
            return np.random.PCG64, (seed,)
        if isinstance(generator, proxies.GENERATORS):
            return random.Random if isinstance(generator, random.Random) else np.random.RandomState, (seed,)
        return _torch_generator, (seed,)


@functools.lru_cache(maxsize=1024)
def _has_own_pickling(kind: type) -> bool:
    """Whether `kind` is a class of the user's, in plain Python, that decides how it is pickled."""
    members = [vars(base) for base in kind.__mro__[:-1]]
    is_native = any(isinstance(each.get("__new__"), types.BuiltinFunctionType) for each in members)
    decides = any(isinstance(each.get(name), types.FunctionType) for each in members for name in PICKLING)
    return decides and not is_native and is_users(kind.__module__) and not issubclass(kind, LABELLED)


def _module_of(name: Any) -> types.ModuleType | None:
    """The module called `name`, if the child can import it."""
    module = (
        sys.modules.get(name) if isinstance(name, str) and name not in ("__main__", "__mp_main__") else None
    )
    return None if module is None or (is_users(name) and not vars(module).get("__file__")) else module


def _reduce_importable(value: Any) -> Any:
    """The reduction of a class or a function to its name; or None, if the child would not find it so."""
    name = getattr(value, "__module__", None)
    module = _module_of(name)
    # Under `functools.wraps`, the user's function can take the name and the place of a library's.
    author = value.__globals__.get("__name__") if type(value) is types.FunctionType else name
    if author != name and is_users(author):
        return None
    if module is None or _find(module, value.__qualname__, None) is not value:
        return None
    return (_find, (module, value.__qualname__)) if is_users(name) else NotImplemented


def _reduce_named(value: Any, name: str) -> Any:
    """For an object that pickles as its name, as a cached function does."""
    if _module_of(getattr(value, "__module__", "builtins")) is None and hasattr(value, "__wrapped__"):
        return functools.lru_cache, (value.__wrapped__,)
    return name


def _reduce_namespace(names: dict[str, Any]) -> Any:
    module = sys.modules.get(names.get("__name__", ""))
    if getattr(module, "__dict__", None) is names:
        return vars, (module,)
    return dict, ({"__name__": names.get("__name__")},)


def _namespace(name: str) -> dict[str, Any]:
    return vars(sys.modules[name]) if name in sys.modules else {"__name__": name}


def _reduce_function(function: types.FunctionType) -> Any:
    names = function.__globals__
    code = function.__code__
    mentioned = [name for each in nested_code(code) for name in each.co_names]
    named = {}
    if _module_of(names.get("__name__")) is None or vars(sys.modules[names["__name__"]]) is not names:
        named = {name: names[name] for name in mentioned if name in names}
    # `import scipy.stats` binds only `scipy`.
    modules = [value for value in named.values() if isinstance(value, types.ModuleType)]
    for module in modules:
        inner = (sys.modules.get(f"{module.__name__}.{name}") for name in mentioned)
        modules += [each for each in inner if each is not None and each not in modules]
    attributes = {name: getattr(function, name) for name in ("__defaults__", "__kwdefaults__", "__dict__")}
    attributes |= {name: getattr(function, name) for name in ("__name__", "__qualname__", "__module__")}
    arguments = code, Namespace(names), function.__closure__
    return _make_function, arguments, (attributes, named, modules), None, None, _fill_function


def _reduce_mapped(values: Any) -> Any:
    """A file that is mapped whole is mapped again, and not read."""
    if not (isinstance(values.base, mmap.mmap) and values.filename and values.mode != "c"):
        return NotImplemented
    order = "C" if values.flags.c_contiguous else "F"
    return np.memmap, (values.filename, values.dtype, "c", values.offset, values.shape, order)


def digest(value: Any, rules: Rules) -> tuple[bytes, Packer]:
    """A digest that changes when `value` does, and the packer that made it."""
    hasher = xxhash.xxh3_128()
    packer = Packer(types.SimpleNamespace(write=hasher.update), rules, None)
    packer.dump(value)
    return hasher.digest(), packer


class _ReplyPacker(pickle.Pickler):
    def __init__(self, file: Any, known: dict[Any, Any]) -> None:
        super().__init__(file, protocol=5)
        self._known = known
        self._labels = dict[int, Any]()

    def reducer_override(self, value: Any) -> Any:
        is_users_own = isinstance(value, type) and is_users(value.__module__)
        if not (is_users_own or isinstance(value, gym.Env) or is_users(module_of(value))):
            return NotImplemented
        self._labels = self._labels or {id(each): label for label, each in self._known.items()}
        return (_known, (self._labels[id(value)],)) if id(value) in self._labels else NotImplemented


def pack_reply(value: Any, known: dict[Any, Any]) -> bytes:
    """For the parent, which gets its own classes and envs in place of the child's."""
    file = io.BytesIO()
    _ReplyPacker(file, known).dump(value)
    return file.getvalue()


class _Unpacker(pickle.Unpickler):
    known: dict[Any, Any]

    def find_class(self, module: str, name: str) -> Any:
        return self.known.__getitem__ if name == "_known" else super().find_class(module, name)


def unpack(packed: bytes, known: dict[Any, Any]) -> Any:
    """The value of any pickle. Objects that it brings under a label are added to `known`."""
    file = io.BytesIO(packed)
    unpacker = _Unpacker(file)
    unpacker.known = known
    value = unpacker.load()
    if file.tell() < len(packed):
        known.update(unpacker.load())
    return value


def _known(label: Any) -> Any:
    """Only its name is used: `_Unpacker` puts its own table in this function's place."""


def _joined(blocks: list[_Block]) -> bytes:
    return b"".join(block.content for block in blocks)


def _missing() -> Any:
    return MISSING


def _import(name: str, file: str | None) -> types.ModuleType:
    """The user's script is never run again: its functions are sent, and get the child's empty `__main__`."""
    with suppress(ModuleNotFoundError):
        return importlib.import_module(name)
    spec = None if file is None else importlib.util.spec_from_file_location(name, file)
    module = types.ModuleType(name) if spec is None else importlib.util.module_from_spec(spec)
    sys.modules[name] = module
    if spec is not None and spec.loader is not None:
        spec.loader.exec_module(module)
    return module


def _find(module: types.ModuleType, name: str, *default: Any) -> Any:
    found: Any = module
    for part in name.split("."):
        found = getattr(found, part, *default)
    return found


def _make_function(code: types.CodeType, names: dict[str, Any], closure: Any) -> Callable[..., Any]:
    return types.FunctionType(code, names, closure=closure)


def _fill_function(function: types.FunctionType, state: tuple[Any, dict[str, Any], Any]) -> None:
    attributes, named, _ = state
    for name, value in attributes.items():
        setattr(function, name, value)
    for name, value in named.items():
        function.__globals__.setdefault(name, value)


def _global_generator(key: int) -> Any:
    if key == proxies.TORCH_GLOBAL:
        importlib.import_module("torch")
    return proxies.global_generators()[key]


def _torch_generator(seed: int) -> Any:
    return importlib.import_module("torch").Generator().manual_seed(seed)
