"""Copying plain data directly, which is several times as fast as freezing and thawing it."""

import copyreg
import functools
from collections import deque
from typing import Any

import gymnasium as gym
import numpy as np

from stepswarm.envs.inspection.reach import ATOMS, slots_of
from stepswarm.envs.simulators.copy.serializer import Serializer

PICKLING = ("__reduce_ex__", "__reduce__", "__getstate__", "__setstate__", "__new__")


class NotPlain(Exception):
    """A value holds something that only a `Serializer` can copy, such as a tensor."""


def duplicate(value: Any, serializer: Serializer) -> Any:
    """What `serializer.thaw(serializer.freeze(value))` gives, for containers, arrays and ordinary objects."""
    made: dict[int, Any] = {}
    labels = serializer.labels
    stand_ins = serializer.stand_ins
    are_atoms = ATOMS.issuperset

    def fill(new: dict[Any, Any], old: dict[Any, Any]) -> None:
        if not are_atoms(map(type, old)):
            raise NotPlain
        new.update(old)
        for key, item in old.items():
            if type(item) not in ATOMS:
                new[key] = copy(item)

    def view(old: Any, owner: Any) -> Any:
        if type(owner) is not np.ndarray or owner.base is not None or not owner.flags.c_contiguous:
            raise NotPlain
        return np.ndarray(old.shape, old.dtype, copy(owner), old.ctypes.data - owner.ctypes.data, old.strides)

    def copy(old: Any) -> Any:
        kind: Any = type(old)
        key = id(old)
        if kind in ATOMS:
            return old
        if key in made:
            return made[key]
        if key in labels:
            return stand_ins[labels[key]]
        if kind is np.ndarray and not old.dtype.hasobject:
            made[key] = old.copy("K") if old.base is None else view(old, old.base)
        elif kind in (list, deque, set, tuple) and are_atoms(map(type, old)):
            made[key] = old if kind is tuple else old.copy()
        elif kind in (list, deque):
            made[key] = [] if kind is list else deque(maxlen=old.maxlen)
            made[key].extend(map(copy, old))
        elif kind is tuple:
            made.setdefault(key, tuple(map(copy, old)))  # A cycle through it has made it already.
        elif kind is dict:
            fill(made.setdefault(key, {}), old)
        elif (label := serializer.label(old)) is not None:
            return stand_ins[label]
        elif _is_ordinary(kind):
            fill(made.setdefault(key, object.__new__(kind)).__dict__, old.__dict__)
        else:
            raise NotPlain
        return made[key]

    try:
        return copy(value)
    except RecursionError:
        raise NotPlain from None


@functools.cache
def _is_ordinary(kind: type) -> bool:
    """Whether an instance is just its attribute dictionary."""
    owned = {name for base in kind.__mro__[:-1] for name in vars(base)}
    is_special = slots_of(kind) or issubclass(kind, gym.spaces.Space) or kind in copyreg.dispatch_table
    return "__dict__" in owned and owned.isdisjoint(PICKLING) and not is_special
