"""An env's data as fields: numbers, tables and sequences, each found and replaced by a path."""

import datetime
import enum
import io
import types
import uuid
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import gymnasium as gym

from stepswarm.envs.inspection.reach import (
    ATOMS,
    MISSING,
    Binding,
    Reach,
    attributes_of,
    module_of,
    package_of,
    set_attribute,
)
from stepswarm.envs.simulators.copy.copy_options import DESCRIPTIONS
from stepswarm.envs.simulators.copy.outputs import is_output
from stepswarm.envs.simulators.copy.proxies import is_generator
from stepswarm.envs.simulators.copy.serializer import SHARED
from stepswarm.envs.simulators.hidden.contents import as_numbers, same_kind
from stepswarm.envs.simulators.hidden.sharing import Sharing

Path = tuple[Any, ...]  # A key of the roots, then attribute names, keys and positions.
Roots = Mapping[Any, Any]  # Layers by their position in the stack, and data outside them by name.
DEEPEST, MOST_KEYS, MOST_PARTS = 7, 64, 8  # A larger dict, or a longer list of objects, is one field.
FOREIGN = ("_cffi_backend", "ctypes", "swig_runtime_data")  # How the modules of pointers begin.
NO_DATA = (
    *SHARED,
    datetime.date,
    uuid.UUID,
    gym.spaces.Space,
    gym.Env,
    types.MethodType,
    types.BuiltinFunctionType,
)


def find_paths(roots: Roots, reach: Reach | None, skipped: set[int]) -> list[Path]:
    """Every field under `roots` that the code in `reach` may read, except inside the `skipped` objects."""

    def walk(path: Path, value: Any, seen: set[int]) -> Iterator[Path]:
        if len(path) > 1 and (
            isinstance(value, NO_DATA) or is_generator(value) or is_output(value) or value is MISSING
        ):
            return
        is_followed = reach is not None and reach.follows(module_of(value))
        if (parts := _parts(value)) is None or (len(path) > 1 and not is_followed and _is_native(value)):
            yield path
        elif id(value) not in seen and len(path) < DEEPEST and not _is_named(value):
            seen.add(id(value))
            is_named = len(path) == 1 or is_followed
            for key, part in parts.items():
                unread = (
                    is_named
                    and reach is not None
                    and not isinstance(value, (dict, Binding))
                    and not reach.reads(key)
                )
                if not (unread or key in DESCRIPTIONS):
                    yield from walk((*path, key), part, seen)

    # An object that lies outside is shared with the real env, so it is found from there alone.
    inside = set(skipped)
    outside = set[int]()
    return [
        path
        for key, root in roots.items()
        for path in walk((key,), root, inside if type(key) is int else outside)
    ]


def common_paths(listings: Iterable[Iterable[Path]]) -> list[Path]:
    """The fields of several states, as one list. A container whose parts differ between them is one field."""
    listed = [dict.fromkeys(paths) for paths in listings]
    places = [{path[:length] for path in paths for length in range(2, len(path) + 1)} for paths in listed]
    everywhere = set.intersection(*places)
    found = dict[Path, None]()
    for path in (path for paths in listed for path in paths):
        while len(path) > 2 and path not in everywhere:
            path = path[:-1]
        found[path] = None
    return [path for path in found if not any(path[:length] in found for length in range(2, len(path)))]


def _is_named(value: Any) -> bool:
    """Whether copies refer to `value` by its name, as to a ufunc. An edit would then reach the original."""
    if isinstance(value, (dict, list, tuple, Binding, gym.Env, types.FunctionType)):
        return False
    with suppress(Exception):  # An object may refuse in any way.
        return isinstance(value.__reduce_ex__(4), str)
    return callable(value)


def _is_native(value: Any) -> bool:
    """Whether `value` is a handle to state outside Python, as a body of a physics library is."""
    return any(package_of(module_of(part)).startswith(FOREIGN) for part in attributes_of(value).values())


def is_linked(value: Any) -> bool:
    """Whether `value` is a handle, or an object that refers to others, as a vehicle does to its road."""
    parts = [part for part in attributes_of(value).values() if not isinstance(part, (*NO_DATA, enum.Enum))]
    return _is_native(value) or any(attributes_of(part) and not is_generator(part) for part in parts)


def _parts(value: Any) -> Mapping[Any, Any] | None:
    """What `value` holds, by key; or None if it is a field."""
    if isinstance(value, Binding):
        return {value.name: value.get()}
    if isinstance(value, dict):
        is_table = len(value) > MOST_KEYS or not any(type(key) is str for key in value)
        return None if is_table or not all(type(key) in ATOMS for key in value) else value
    if isinstance(value, (list, tuple)):
        is_record = len(value) <= MOST_PARTS and not all(type(part) in ATOMS for part in value)
        return dict(enumerate(value)) if is_record and as_numbers(value) is None else None
    if isinstance(value, types.FunctionType):
        return {name: Binding(cell, name).get() for name, cell in _cells(value).items()}
    if (
        type(value) in ATOMS
        or isinstance(value, (deque, set, frozenset, io.StringIO))
        or hasattr(type(value), "__array__")
    ):
        return None
    return attributes_of(value) or None


def _cells(function: types.FunctionType) -> dict[str, Any]:
    return dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))


def get(roots: Roots, path: Path) -> Any:
    """The value at `path`, or `MISSING`."""
    value = roots[path[0]]
    for key in path[1:]:
        if isinstance(value, (list, tuple)) and type(key) is int:
            value = value[key] if key < len(value) else MISSING
        elif isinstance(value, dict):
            value = value.get(key, MISSING)
        elif key in (attributes := getattr(value, "__dict__", {})):
            value = attributes[key]
        else:
            value = (_parts(value) or {}).get(key, MISSING)
    return value


def put(roots: Roots, path: Path, value: Any) -> None:
    """Have the field's owner hold `value` in its place. The old value is not changed."""
    owner = get(roots, path[:-1])
    key = path[-1]
    if owner is MISSING or value is MISSING:
        return
    if isinstance(owner, Binding):
        owner.set(value)
    elif isinstance(owner, tuple):
        put(roots, path[:-1], same_kind(owner, [*owner[:key], value, *owner[key + 1 :]]))
    elif isinstance(owner, (dict, list)):
        owner[key] = value
    elif isinstance(owner, types.FunctionType):
        _cells(owner)[key].cell_contents = value
    else:
        set_attribute(owner, key, value)


def put_all(roots: Roots, values: Mapping[Path, Any], sharing: Sharing | None) -> None:
    """`put` each of `values`. With `sharing`, they must be copies, and fields go on sharing their objects."""
    paths = [path for path, value in values.items() if type(path[0]) is int and type(value) not in ATOMS]
    olds = [get(roots, path) for path in paths]
    for path, value in values.items():
        put(roots, path, value)
    if sharing is not None:
        attributes = [vars(root) for key, root in roots.items() if type(key) is int]
        news = [values[path] for path in paths]
        for path, value in zip(paths, sharing.joined(attributes, olds, news), strict=True):
            if value is not values[path]:
                put(roots, path, value)


def is_opaque(value: Any) -> bool:
    """Whether `value` is code, a generator or an array, in which no object of the env is looked for."""
    is_array = hasattr(type(value), "__array__")
    return is_array or isinstance(value, (*NO_DATA, types.FunctionType)) or is_generator(value)


def is_shared(roots: Roots, path: Path) -> bool:
    """Whether a `put` at `path` outlasts the next restore."""
    if type(path[0]) is not int:
        return True
    return any(type(get(roots, path[:length])) is types.FunctionType for length in range(2, len(path)))


@contextmanager
def replaced(roots: Roots, values: Mapping[Path, Any], sharing: Sharing | None = None) -> Iterator[None]:
    """Put `values` in their places. Those that a restore would not take out again last only for the block."""
    originals = {path: get(roots, path) for path in values if is_shared(roots, path)}
    try:
        put_all(roots, values, sharing)
        yield
    finally:
        for path, value in originals.items():
            put(roots, path, value)


def name_of(roots: Roots, path: Path) -> str:
    """The field as a user would write it."""
    root = roots[path[0]]
    name, start = (str(root), 2) if isinstance(root, Binding) else (type(root).__name__, 1)
    if isinstance(root, dict):
        name = str(path[0])
        start = 1
    for length in range(start, len(path)):
        is_item = isinstance(get(roots, path[:length]), (dict, list, tuple))
        name += f"[{path[length]!r}]" if is_item else f".{path[length]}"
    return name
