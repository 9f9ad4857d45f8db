"""Which values can be shared or copied shallowly, and how large they are."""

import sys
from collections import deque
from collections.abc import Hashable
from typing import Any

import numpy as np

from stepswarm.envs.inspection.reach import ATOMS

SMALL_BYTES = 2048


def size_of(value: Any) -> int:
    if isinstance(value, np.ndarray):
        return int(
            value.base.nbytes
            if isinstance(value.base, np.ndarray) and value.flags.writeable
            else value.nbytes
        )
    if isinstance(value, (list, tuple, deque, dict)):
        parts = value.values() if isinstance(value, dict) else value
        return sum(32 if type(part) in (int, float) else size_of(part) for part in parts)
    return int(getattr(value, "nbytes", None) or sys.getsizeof(value))


def is_immutable(value: Any) -> bool:
    return type(value) in ATOMS or (type(value) in (tuple, frozenset) and all(map(is_immutable, value)))


def is_flat(value: Any) -> bool:
    """Whether `value.copy()` shares nothing mutable with `value`, nor cuts it off from anything."""
    kind = type(value)
    if kind is np.ndarray:
        return value.base is None and not value.dtype.hasobject
    if kind not in (list, set, dict, deque):
        return False
    items = value.values() if kind is dict else value
    return ATOMS.issuperset(map(type, items)) or all(map(is_immutable, items))


def is_small(value: Any) -> bool:
    if is_immutable(value):
        return True
    return is_flat(value) and (value.nbytes if type(value) is np.ndarray else 64 * len(value)) <= SMALL_BYTES


def flat_mark(value: Any) -> Hashable:
    """Equal for equal values, whatever their history. None for values that are not flat."""
    kind = type(value)
    if kind is np.ndarray and not value.dtype.hasobject:
        return value.shape, value.dtype.char, hash(value.tobytes())
    if is_immutable(value):
        return (value,)
    if is_flat(value) and len(value) <= SMALL_BYTES // 8:
        items = value.items() if kind is dict else value
        return kind.__name__, tuple(items) if kind in (list, deque) else frozenset(items)
    return None
