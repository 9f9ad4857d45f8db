"""Data that an env's code reaches outside its own attributes: on classes, in modules and in closures.

All copies in the child process share it. So it is recorded before simulating, and put back afterwards.
"""

import array
import enum
import logging
import operator
import types
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import compress
from typing import Any

import gymnasium as gym
import numpy as np

from stepswarm.envs.inspection.reach import ATOMS, MISSING, Reach, attributes_of, module_of, slots_of
from stepswarm.envs.simulators.copy.buffers import LARGE_BYTES, Layout, layout_of
from stepswarm.envs.simulators.copy.proxies import NUMPY_GLOBAL, PYTHON_GLOBAL, is_generator

CODE = (type, types.ModuleType, types.FunctionType, enum.Enum, logging.Logger, gym.envs.registration.EnvSpec)
SEQUENCES = (list, deque, bytearray, array.array)
MOST_PARTS = 4096  # Containers and objects. Beyond this, those nested deepest are not recorded.


class Outside:
    """What lies outside an env, within `reach`.

    Attributes:
        functions: The bindings that hold something to call.
        generators: The random generators found.
        instances: The objects found, whose identity may matter, as a sentinel's does.
        spaces: The spaces found, if the code may sample them.
        large: The large arrays found, each with its name.
    """

    def __init__(self, reach: Reach) -> None:
        self._bindings = [binding for binding in reach.bindings if not isinstance(binding.get(), CODE)]
        self._readers = [
            each.get
            if type(each.owner) is types.CellType
            else partial(
                (vars(each.owner) if isinstance(each.owner, type) else each.owner).get, each.name, MISSING
            )
            for each in self._bindings
        ]
        self.functions = [binding for binding in reach.bindings if callable(binding.get())]
        self.generators: list[Any] = []
        self.instances: list[Any] = []
        self._parts: list[tuple[str, Any]] = []
        self.spaces: list[Any] = []
        self.large: list[tuple[str, Any]] = []
        waiting = deque([*((str(binding), binding.get()) for binding in self._bindings), *reach.defaults])
        seen = {id(MISSING): MISSING}
        while waiting and len(seen) < MOST_PARTS:
            name, value = waiting.popleft()
            if type(value) not in ATOMS and id(value) not in seen and not isinstance(value, CODE):
                seen[id(value)] = value
                parts = [part for part in self._take(name, value, reach) if type(part) not in ATOMS]
                waiting += [(name, part) for part in parts]

    def _take(self, name: str, value: Any, reach: Reach) -> list[Any]:
        """Note `value`, and return what it holds."""
        if is_generator(value):
            self.generators.append(value)
            if isinstance(value, np.random.SeedSequence):
                self._parts.append((name, value))
            return []
        if isinstance(value, (types.MethodType, types.BuiltinMethodType)):
            is_patched = value.__self__ is NUMPY_GLOBAL or value.__self__ is PYTHON_GLOBAL
            return [] if is_patched else [value.__self__]
        if isinstance(value, np.ndarray):
            (self.large if value.nbytes > LARGE_BYTES else self._parts).append((name, value))
            return []
        if isinstance(value, (*SEQUENCES, dict, set)):
            self._parts.append((name, value))
        if isinstance(value, (list, deque, dict, set, tuple, frozenset)):
            return list(value.values() if isinstance(value, dict) else value)[:MOST_PARTS]
        attributes = attributes_of(value)
        if not (reach.follows(module_of(value)) or isinstance(value, (types.SimpleNamespace, gym.Env))):
            # A library's object may fill its own caches. Only its generators matter.
            if isinstance(value, gym.spaces.Space):
                self._parts.append((name, value))
                if "sample" not in reach.names:
                    return []
                self.spaces.append(value)
                return [attributes.get("spaces")]
            inner = [part for each in attributes.values() for part in (each, *attributes_of(each).values())]
            self.generators += filter(is_generator, inner)
            return []
        self.instances.append(value)
        self._parts.append((name, value))
        return list(attributes.values())

    def only_written(self, written: set[str]) -> set[tuple[int, str]]:
        """The bindings and objects, each by (id, name), that are among those `written` and never read."""
        places = {(id(each.owner), each.name) for each in self._bindings if str(each) in written}
        return places | {(id(part), "") for name, part in self._parts if name in written}

    def _values(self) -> list[Any]:
        """Those of the bindings. A large package has thousands, and they are read twice for each batch."""
        return list(map(operator.call, self._readers))

    @contextmanager
    def restored(self, written: set[str], writable: set[Layout]) -> Iterator[None]:
        """Put back whatever changes inside this block, and add its name to `written`.

        Locking a large array is cheaper than comparing it, so only the `writable` ones can change.
        """
        values = self._values()
        parts = list(self._parts)
        locked = []
        for name, large in self.large:
            if layout_of(large) in writable:
                parts.append((name, large))
            elif large.flags.writeable:
                locked.append(large)
        contents = [_content(part) for _, part in parts]
        try:
            for value in locked:
                value.flags.writeable = False
            yield
        finally:
            for value in sorted(locked, key=lambda value: value.base is not None):
                value.flags.writeable = True
            for binding, value in compress(
                zip(self._bindings, values, strict=True), map(operator.is_not, self._values(), values)
            ):
                binding.set(value)
                written.add(str(binding))
            for (name, part), content in zip(parts, contents, strict=True):
                if not _is_same(content, _content(part)):
                    _restore(part, content)
                    written.add(name)


def _content(part: Any) -> Any:
    """A record of what `part` holds directly: bytes, or a list of objects."""
    if isinstance(part, np.ndarray):
        return list(part.flat) if part.dtype.hasobject else part.tobytes()
    if isinstance(part, (bytearray, array.array)):
        return bytes(part)
    if isinstance(part, (list, deque, set)):
        return list(part)
    if isinstance(part, np.random.SeedSequence):
        return str(part.n_children_spawned).encode()
    items = part if isinstance(part, dict) else attributes_of(part)
    return [*items, *items.values()]


def _as_dict(content: list[Any]) -> dict[Any, Any]:
    return dict(zip(content[: len(content) // 2], content[len(content) // 2 :], strict=True))


def _is_same(before: Any, after: Any) -> bool:
    if isinstance(before, bytes):
        return bool(before == after)
    return len(before) == len(after) and all(map(operator.is_, before, after))


def _restore(part: Any, content: Any) -> None:
    if isinstance(part, np.ndarray) and part.dtype.hasobject:
        for index, item in zip(np.ndindex(part.shape), content, strict=True):
            part[index] = item
    elif isinstance(part, np.ndarray):
        part[...] = np.frombuffer(content, part.dtype).reshape(part.shape)
    elif isinstance(part, (bytearray, array.array)):
        part[:] = content if isinstance(part, bytearray) else array.array(part.typecode, content)
    elif isinstance(part, (list, deque, set)):
        part.clear()
        part.update(content) if isinstance(part, set) else part.extend(content)
    elif isinstance(part, np.random.SeedSequence):
        part.__init__(**{**part.state, "n_children_spawned": int(content)})  # type: ignore[misc]
    else:
        items = _as_dict(content)
        for name in () if isinstance(part, dict) else slots_of(type(part)):  # type: ignore[arg-type]
            if name in items:
                object.__setattr__(part, name, items.pop(name))
        own = part if isinstance(part, dict) else getattr(part, "__dict__", {})
        own.clear()
        own.update(items)
