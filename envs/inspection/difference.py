"""Where two values first differ, in words."""

from collections import deque
from collections.abc import Iterable
from typing import Any

import gymnasium as gym
import numpy as np

from stepswarm.envs.inspection.reach import ATOMS, attributes_of, is_users, module_of


def first_difference(
    expected: Any, found: Any, path: str, tolerance: float = 0.0, seen: set[int] | None = None
) -> str | None:
    """None if the values agree in all that can be compared: data, and objects of the user's own classes.

    Args:
        tolerance: For numbers that are not whole, both relative and absolute.
        seen: The ids of objects that are not to be compared.
    """
    seen = set() if seen is None else seen
    if expected is found or id(expected) in seen:
        return None
    if type(expected) in ATOMS or isinstance(expected, (np.ndarray, set, bytearray)):
        return None if _is_equal(expected, found, tolerance) else _describe(expected, found, path)
    seen.add(id(expected))
    pairs: Iterable[tuple[str, Any, Any]]
    if isinstance(expected, (list, tuple, deque)):
        if not isinstance(found, (list, tuple, deque)) or len(expected) != len(found):
            return _describe(expected, found, path)
        # A copy shares the very numbers, or has equal ones, and a long list of them is common.
        pairs = (
            (f"{path}[{index}]", left, right)
            for index, (left, right) in enumerate(zip(expected, found, strict=True))
            if not (type(left) in ATOMS and type(right) is type(left) and left == right)
        )
    elif isinstance(expected, dict):
        if not isinstance(found, dict) or len(expected) != len(found):
            return _describe(expected, found, path)
        pairs = (
            (f"{path}[{key!r}]", value, found.get(key))
            for key, value in expected.items()
            if type(key) in ATOMS
        )
    elif is_users(module_of(expected)) and not isinstance(expected, gym.spaces.Space):
        others = attributes_of(found)
        pairs = (
            (f"{path}.{name}", value, others.get(name)) for name, value in attributes_of(expected).items()
        )
    else:
        return None
    differences = (first_difference(left, right, place, tolerance, seen) for place, left, right in pairs)
    return next((difference for difference in differences if difference is not None), None)


def _is_equal(expected: Any, found: Any, tolerance: float) -> bool:
    if isinstance(expected, set):
        return (
            isinstance(found, set)
            and {x for x in expected if type(x) in ATOMS} <= found
            and len(expected) == len(found)
        )
    try:
        left = np.asarray(expected)
        right = np.asarray(found)
    except (TypeError, ValueError):
        return False
    if left.dtype.hasobject:
        return isinstance(expected, np.ndarray) or (type(found) in ATOMS and bool(expected == found))
    if left.shape != right.shape:
        return False
    if left.dtype.kind in "fc" and right.dtype.kind in "fciub":
        return bool((left == right).all() or np.allclose(right, left, tolerance, tolerance, equal_nan=True))
    return np.array_equal(left, right) or left.tobytes() == right.tobytes()


def _describe(expected: Any, found: Any, path: str) -> str:
    return " ".join(f"{path} is {found!r:.200}, not {expected!r:.200}".split())
