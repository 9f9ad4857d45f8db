"""What an object holds, apart from the caches that it fills by itself."""

import functools
import gc
import pickle
import random
import types
import weakref
from contextlib import suppress
from typing import Any

import numpy as np
import xxhash

from stepswarm.envs.inspection.reach import ATOMS, is_users, module_of

MOST_PARTS = 200_000  # An object with more is not searched for the user's code.
GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)
RUNNING_CODE = (types.GeneratorType, types.CoroutineType, types.FrameType)


@functools.lru_cache(maxsize=1024)
def cached_names(kind: type) -> frozenset[str]:
    """The attributes that `functools.cached_property` fills in instances of `kind`."""
    members = (item for base in kind.__mro__ for item in vars(base).items())
    return frozenset(name for name, member in members if isinstance(member, functools.cached_property))


def reduce_without_caches(value: Any) -> Any:
    """A pickler's reduction, only for comparing. It skips cached properties, and follows a weak reference."""
    kind: type = type(value)
    if kind is weakref.ref:
        return list, ([value()],)
    names = cached_names(kind)
    if not (names and hasattr(value, "__dict__")):
        return NotImplemented
    return kind, (), {name: part for name, part in vars(value).items() if name not in names}


class _ContentPickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, GENERATORS):
            return str, ("a generator",)
        if isinstance(value, types.FunctionType) and "<" in value.__qualname__:
            cells = [cell.cell_contents for cell in value.__closure__ or ()]
            return str, (value.__qualname__, cells)
        return reduce_without_caches(value)


def content_digest(value: Any) -> bytes | None:
    """Equal for values of equal content; or None, if `value` cannot be pickled."""
    # Pickle's fast mode does not depend on which equal parts are the same object, but it refuses a cycle.
    for is_fast in (True, False):
        hasher = xxhash.xxh3_128()
        pickler = _ContentPickler(types.SimpleNamespace(write=hasher.update), protocol=4)
        pickler.fast = is_fast
        with suppress(Exception):  # An object's own pickling code may raise anything.
            pickler.dump(value)
            return hasher.digest()
    return None


def is_self_contained(value: Any) -> bool:
    """Whether `value` holds none of the user's objects or code, so that using it runs only a library's."""
    seen = {id(value): value}
    waiting = [value]
    while waiting:
        part = waiting.pop()
        # A function that a library has made with `exec` may have no module.
        module = part.__module__ if isinstance(part, (type, types.FunctionType)) else module_of(part)
        if (module is not None and is_users(module)) or isinstance(part, RUNNING_CODE):
            return False
        if isinstance(part, (type, types.ModuleType)):
            continue
        if isinstance(part, types.FunctionType):
            inner = list(part.__closure__ or ())
        elif isinstance(part, np.ndarray):
            inner = list(part.flat) if part.dtype.hasobject else []
        else:
            inner = gc.get_referents(part)
        new = {id(each): each for each in inner if type(each) not in ATOMS and id(each) not in seen}
        seen |= new
        waiting += new.values()
        if len(seen) > MOST_PARTS:
            return False
    return True
