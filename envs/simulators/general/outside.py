"""State that an env's code reaches outside its own attributes: on its classes, and in their modules."""

import copy
import inspect
import sys
import sysconfig
import types
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from stepswarm.envs.simulators.general.freezer import ATOMS

LIBRARIES = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))


def is_users(kind: type) -> bool:
    """Whether a class is the user's own, and not part of Python or of an installed package."""
    if kind.__module__ in sys.builtin_module_names:
        return False
    return not (getattr(sys.modules.get(kind.__module__), "__file__", None) or "").startswith(LIBRARIES)


def outside_values(layers: list[Any]) -> Iterator[tuple[Any, str, Any]]:
    """(owner, name, value) for each class attribute of `layers`, and each global that their code names."""
    for kind in dict.fromkeys(kind for layer in layers for kind in type(layer).__mro__):
        module = sys.modules.get(kind.__module__)
        if module is None or kind.__module__.partition(".")[0] in ("gymnasium", "builtins", "typing"):
            continue
        yield from ((kind, name, value) for name, value in vars(kind).items() if not name.startswith("__"))
        functions = [*vars(kind).values(), *vars(module).values()]
        names = {
            name
            for function in functions
            if inspect.isfunction(function)
            for name in _names(function.__code__)
        }
        yield from ((module, name, value) for name, value in list(vars(module).items()) if name in names)


def _names(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names(constant)


class Outside:
    """A record of the data outside an env, to name and to undo what a simulated step did to it."""

    def __init__(self, layers: list[Any]) -> None:
        self._records = []
        for owner, name, value in outside_values(layers):
            is_object = is_users(type(value)) and hasattr(value, "__dict__") and not callable(value)
            if type(value) in (*ATOMS, list, dict, set, np.ndarray) or (
                is_object and not hasattr(value, "step")
            ):
                with suppress(Exception):  # What cannot be copied cannot be compared either.
                    self._records.append((owner, name, value, copy.deepcopy(value)))

    def undo(self) -> list[str]:
        """Put back whatever has changed, and return its names."""
        changed = []
        for owner, name, value, before in self._records:
            if first_difference(before, getattr(owner, name, None), name) is None:
                continue
            changed.append(f"{owner.__name__}.{name}")
            setattr(owner, name, value)
            if isinstance(value, (list, np.ndarray)):
                value[:] = before
            elif type(value) not in ATOMS:
                content, old = (
                    (value, before) if isinstance(value, (dict, set)) else (vars(value), vars(before))
                )
                content.clear()
                content.update(old)
        return changed


def first_difference(expected: Any, found: Any, path: str, seen: set[int] | None = None) -> str | None:
    """Where two values first differ, in words; None if they agree in all that can be compared."""
    seen = set() if seen is None else seen
    if type(expected) in ATOMS or isinstance(expected, (np.ndarray, set)):
        if isinstance(expected, np.ndarray) and expected.dtype.hasobject:
            return None
        equal = np.array_equal(expected, found) or (repr(expected) == repr(found) and "nan" in repr(found))
        return None if equal else f"{path} is {found!r}, not {expected!r}"
    if id(expected) in seen or expected is found:
        return None
    seen.add(id(expected))
    if isinstance(expected, (list, tuple)):
        if not isinstance(found, (list, tuple)) or len(expected) != len(found):
            return f"{path} is {found!r}, not {expected!r}"
        pairs = [(f"{path}[{index}]", *pair) for index, pair in enumerate(zip(expected, found, strict=True))]
    elif isinstance(expected, dict):
        if not isinstance(found, dict) or len(expected) != len(found):
            return f"{path} is {found!r}, not {expected!r}"
        pairs = [
            (f"{path}[{key!r}]", value, found.get(key))
            for key, value in expected.items()
            if type(key) in ATOMS
        ]
    elif is_users(type(expected)) and hasattr(expected, "__dict__"):
        pairs = [
            (f"{path}.{name}", value, getattr(found, name, None)) for name, value in vars(expected).items()
        ]
    else:
        return None
    differences = (first_difference(left, right, place, seen) for place, left, right in pairs)
    return next((difference for difference in differences if difference is not None), None)
