"""An env's data as fields: numbers, tables and sequences, each found by a path and read as an array."""

import copy
import datetime
import sys
import types
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from stepswarm.envs.inspection.observations import sorted_keys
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
from stepswarm.envs.simulators.copy.dice import is_generator
from stepswarm.envs.simulators.copy.freezer import SHARED
from stepswarm.envs.simulators.copy.outputs import is_output
from stepswarm.envs.simulators.copy.recipe import DESCRIPTIONS
from stepswarm.envs.simulators.hidden.codes import stable_hash
from stepswarm.planner.support.arrays import Flags, Floats

Path = tuple[Any, ...]  # A key of the roots, then attribute names, keys and positions.
Roots = Mapping[Any, Any]  # Layers by their position in the stack, and data outside them by name.
DEEPEST, MOST_KEYS, MOST_PARTS = 7, 64, 8  # A larger dict, or a longer list of objects, is one field.
SHORTEST_TEXT = 5  # A shorter string is one entry, and a longer one a sequence.
MOST_MIXED_CELLS = 2**16  # Of a larger DataFrame, only the columns of numbers are read.
HUGE = 1e100  # It stands for NaN and infinity, and its square is finite.
FOLDED = 4096  # The numbers that stand for a very large observation.
ITERATORS = (type(iter([0])), type(iter((0,))), type(iter(np.zeros(0))))
NO_DATA = (
    *SHARED,
    datetime.date,
    uuid.UUID,
    gym.spaces.Space,
    gym.Env,
    types.MethodType,
    types.BuiltinFunctionType,
)


class Table(NamedTuple):
    """A field's entries, and numbers of the same shape that are equal where the entries are."""

    values: Any
    codes: Any

    @property
    def is_numeric(self) -> bool:
        return bool(self.values.dtype.kind in "biuf")

    def differs(self, other: "Table") -> Flags:
        """Where `other` has another entry; everywhere, if its shape is another."""
        if other.codes is self.codes or other.codes.shape != self.codes.shape:
            return np.full(self.codes.shape, other.codes is not self.codes)
        return np.asarray(
            (self.codes != other.codes) & ((self.codes == self.codes) | (other.codes == other.codes))
        )


def find_paths(roots: Roots, reach: Reach | None, skipped: set[int]) -> list[Path]:
    """Every field under `roots` that the code in `reach` may read, except inside the `skipped` objects."""

    def walk(path: Path, value: Any, seen: set[int]) -> Iterator[Path]:
        if len(path) > 1 and (
            isinstance(value, NO_DATA) or is_generator(value) or is_output(value) or value is MISSING
        ):
            return
        if (parts := _parts(value)) is None:
            yield path
        elif id(value) not in seen and len(path) < DEEPEST and not _is_named(value):
            seen.add(id(value))
            is_named = len(path) == 1 or (reach is not None and reach.follows(module_of(value)))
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
    inside, outside = set(skipped), set[int]()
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


def _parts(value: Any) -> Mapping[Any, Any] | None:
    """What `value` holds, by key; or None if it is a field."""
    if isinstance(value, Binding):
        return {value.name: value.get()}
    if isinstance(value, dict):
        is_table = len(value) > MOST_KEYS or not any(type(key) is str for key in value)
        return None if is_table or not all(type(key) in ATOMS for key in value) else value
    if isinstance(value, (list, tuple)):
        is_record = len(value) <= MOST_PARTS and not all(type(part) in ATOMS for part in value)
        return dict(enumerate(value)) if is_record and _as_numbers(value) is None else None
    if isinstance(value, types.FunctionType):
        return {name: Binding(cell, name).get() for name, cell in _cells(value).items()}
    if (
        type(value) in ATOMS
        or isinstance(value, (deque, set, frozenset))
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
    owner, key = get(roots, path[:-1]), path[-1]
    if owner is MISSING or value is MISSING:
        return
    if isinstance(owner, Binding):
        owner.set(value)
    elif isinstance(owner, tuple):
        put(roots, path[:-1], _same_kind(owner, [*owner[:key], value, *owner[key + 1 :]]))
    elif isinstance(owner, (dict, list)):
        owner[key] = value
    elif isinstance(owner, types.FunctionType):
        _cells(owner)[key].cell_contents = value
    else:
        set_attribute(owner, key, value)


def is_shared(roots: Roots, path: Path) -> bool:
    """Whether a `put` at `path` outlasts the next restore."""
    if type(path[0]) is not int:
        return True
    return any(type(get(roots, path[:length])) is types.FunctionType for length in range(2, len(path)))


@contextmanager
def replaced(roots: Roots, values: Mapping[Path, Any]) -> Iterator[None]:
    """Put `values` in their places. Those that a restore would not take out again last only for the block."""
    originals = {path: get(roots, path) for path in values if is_shared(roots, path)}
    try:
        for path, value in values.items():
            put(roots, path, value)
        yield
    finally:
        for path, value in originals.items():
            put(roots, path, value)


def name_of(roots: Roots, path: Path) -> str:
    """The field as a user would write it."""
    root = roots[path[0]]
    name, start = (str(root), 2) if isinstance(root, Binding) else (type(root).__name__, 1)
    if isinstance(root, dict):
        name, start = str(path[0]), 1
    for length in range(start, len(path)):
        is_item = isinstance(get(roots, path[:length]), (dict, list, tuple))
        name += f"[{path[length]!r}]" if is_item else f".{path[length]}"
    return name


def read(value: Any, code: Callable[[Any], int]) -> Table:
    """A field's entries, in at least one dimension."""
    values = np.atleast_1d(_entries(value))
    if values.dtype.kind in "biuf":
        return Table(values, values)
    codes = [code(entry) for entry in values.ravel().tolist()]
    return Table(values, np.array(codes, dtype=np.int64).reshape(values.shape))


def _entries(value: Any) -> Any:
    package = package_of(module_of(value))
    if package == "pandas" and value.__class__.__name__ == "DataFrame":
        return value.iloc[:, _columns(value)].to_numpy()
    if package == "torch" and hasattr(value, "detach"):
        return value.detach().cpu().numpy()
    if _is_jax_key(value):
        return np.asarray(sys.modules["jax"].random.key_data(value))
    if hasattr(type(value), "__array__"):
        return np.asarray(value)
    if (items := _items(value)) is None:
        items = [value]
    numbers = _as_numbers(items)
    return np.fromiter(items, object, len(items)) if numbers is None else numbers


def _columns(frame: Any) -> list[int]:
    is_small = frame.size <= MOST_MIXED_CELLS
    return [
        column for column, dtype in enumerate(frame.dtypes) if dtype.kind in ("biufO" if is_small else "iuf")
    ]


def _is_jax_key(value: Any) -> bool:
    return package_of(module_of(value)).startswith("jax") and str(getattr(value, "dtype", "")).startswith(
        "key"
    )


def _items(value: Any) -> list[Any] | None:
    if isinstance(value, (list, tuple, deque, bytearray)) or (
        type(value) is str and len(value) >= SHORTEST_TEXT
    ):
        return list(value)
    if isinstance(value, dict):
        return list(value.values())
    return list(copy.copy(value)) if type(value) in ITERATORS else None


def _as_numbers(items: Any) -> Any:
    """`items` as an array, if they are plain numbers in rows of equal length; or None."""
    first = items
    while isinstance(first, (list, tuple)) and first:
        first = first[0]
    # An enumeration's member would pass for a number, and come back as one.
    if type(first) in ATOMS or type(first) in (np.ndarray, list, tuple):
        with suppress(TypeError, ValueError, OverflowError):
            if (numbers := np.array(items)).dtype.kind in "biuf":
                return numbers
    return None


def rebuild(value: Any, entries: Any) -> Any:
    """A new value of the same kind as `value`, with other `entries` of the shape that `read` gave."""
    package = package_of(module_of(value))
    if package == "pandas" and value.__class__.__name__ == "DataFrame":
        frame = value.copy()
        for position, column in enumerate(_columns(value)):
            frame.isetitem(
                column,
                sys.modules["pandas"]
                .Series(entries[:, position], value.index)
                .astype(value.dtypes.iloc[column]),
            )
        return frame
    if package == "pandas" and hasattr(value, "index"):
        return type(value)(entries, index=value.index, name=value.name, dtype=value.dtype)
    if package == "torch" and hasattr(value, "detach"):
        return value.new_tensor(entries).reshape(value.shape)
    if package.startswith("jax"):
        jax = sys.modules["jax"]
        return (
            jax.random.wrap_key_data(entries)
            if _is_jax_key(value)
            else jax.numpy.asarray(entries.reshape(value.shape))
        )
    if isinstance(value, np.ndarray):
        return entries.reshape(value.shape).copy()
    if (items := _items(value)) is None:
        return _like(value, entries[0])
    if entries.ndim == 1 and entries.dtype.kind in "biuf" and {*map(type, items)} <= {type(entries.item(0))}:
        return _same_kind(value, entries.tolist())
    return _same_kind(value, [_like(item, entry) for item, entry in zip(items, entries, strict=True)])


def _like(item: Any, entry: Any) -> Any:
    """`entry`, which NumPy may have made a row or a scalar of its own, in the types of `item`."""
    if isinstance(entry, np.ndarray) and isinstance(item, (list, tuple)):
        return _same_kind(item, [_like(*pair) for pair in zip(item, entry, strict=True)])
    if isinstance(entry, np.ndarray):
        return entry.copy()
    if isinstance(entry, np.generic) and not isinstance(item, np.generic):
        number = entry.item()
        return type(item)(number) if type(item) in (int, bool) and number == int(number) else number
    return entry


def _same_kind(value: Any, items: list[Any]) -> Any:
    if isinstance(value, dict):
        made = copy.copy(value)
        dict.update(made, zip(value, items, strict=True))
        return made
    if isinstance(value, deque):
        return deque(items, value.maxlen)
    if type(value) is str:
        return "".join(items)
    if type(value) in ITERATORS:
        return iter(items)
    return type(value)._make(items) if hasattr(value, "_make") else type(value)(items)


def flatten(value: Any) -> Floats:
    """An observation or an info as numbers, which differ if it does."""
    if type(value) in (int, float, np.ndarray) and (numbers := np.ravel(value)).dtype.kind in "biuf":
        return _folded(numbers)
    if isinstance(value, Mapping):
        value = [value[key] for key in sorted_keys(value)]
    if isinstance(value, (tuple, list, deque)):
        return np.concatenate([np.zeros(0), *map(flatten, value)])
    if not (type(value) in ATOMS or hasattr(type(value), "__array__")):
        return flatten(
            [
                part
                for part in attributes_of(value).values()
                if type(part) in ATOMS or hasattr(type(part), "__array__")
            ]
        )
    numbers = np.ravel(_entries(value))
    if numbers.dtype.kind not in "biuf":
        return np.array(
            [stable_hash(entry) % 2**52 if type(entry) in ATOMS else 0 for entry in numbers.tolist()],
            dtype=float,
        )
    return _folded(numbers)


def _folded(numbers: Any) -> Floats:
    if numbers.size > 16 * FOLDED:
        # A large picture is folded, with weights that keep a moved object from cancelling out.
        rows = np.resize(numbers, (numbers.size // FOLDED + 1, FOLDED))
        numbers = np.einsum("i,ij->j", np.sqrt(2 + np.arange(len(rows))), rows)
    return np.asarray(np.fmax(np.fmin(numbers, HUGE, dtype=float), -HUGE))


def sorted_rows(table: Table) -> list[bytes]:
    """What the table holds, in no particular order."""
    return sorted(row.tobytes() for row in table.codes.astype(float))
