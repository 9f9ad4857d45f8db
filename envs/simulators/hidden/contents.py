"""What a field holds, read as an array and rebuilt from one."""

import copy
import functools
import io
import sys
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from stepswarm.envs.inspection.observations import sorted_keys
from stepswarm.envs.inspection.reach import (
    ATOMS,
    attributes_of,
    module_of,
    package_of,
    set_attribute,
)
from stepswarm.envs.simulators.hidden.codes import stable_hash
from stepswarm.planner.support.arrays import Flags, Floats

SHORTEST_TEXT = 5  # A shorter string is one entry, and a longer one a sequence.
MOST_MIXED_CELLS = 2**16  # Of a larger DataFrame, only the columns of numbers are read.
HUGE = 1e100  # It stands for NaN and infinity, and its square is finite.
FOLDED = 4096  # The numbers that stand for a very large observation.
NUMBERS = (bool, int, float, np.int64, np.float64)
ITERATORS = (type(iter([0])), type(iter((0,))), type(iter(np.zeros(0))))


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
        with suppress(TypeError):  # A symbolic matrix has no numbers.
            return np.asarray(value)
    if (items := _items(value)) is None:
        items = [value]
    numbers = as_numbers(_as_rows(items) or items)
    return np.fromiter(items, object, len(items)) if numbers is None else numbers


def _named_parts(record: Any) -> Mapping[Any, Any]:
    return record if isinstance(record, dict) else attributes_of(record)


def _as_rows(records: list[Any]) -> list[list[Any]] | None:
    """The values of like dicts or objects, if all are numbers and some are real. A code would hide those."""
    first = _named_parts(records[0]) if records and type(records[0]) not in ATOMS else {}
    if not any(isinstance(part, float) for part in first.values()):
        return None
    if any(type(each) is not type(records[0]) or [*_named_parts(each)] != [*first] for each in records):
        return None
    rows = [list(_named_parts(record).values()) for record in records]
    is_flat = all(type(part) in NUMBERS for row in rows for part in row)
    return rows if is_flat else None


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
    if type(value) is io.StringIO:  # A file that is open to read arrives in the child process as one.
        return copy.copy(value).readlines()
    return list(copy.copy(value)) if type(value) in ITERATORS else None


def as_numbers(items: Any) -> Any:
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
        return same_kind(value, entries.tolist())
    return same_kind(value, [_like(item, entry) for item, entry in zip(items, entries, strict=True)])


def _like(item: Any, entry: Any) -> Any:
    """`entry`, which NumPy may have made a row or a scalar of its own, in the types of `item`."""
    if isinstance(entry, np.ndarray) and isinstance(item, (list, tuple)):
        return same_kind(item, [_like(*pair) for pair in zip(item, entry, strict=True)])
    if isinstance(entry, np.ndarray) and (parts := _named_parts(item)):
        record = copy.copy(item)
        for (name, part), number in zip(parts.items(), entry, strict=True):
            (dict.__setitem__ if isinstance(item, dict) else set_attribute)(record, name, _like(part, number))
        return record
    if isinstance(entry, np.ndarray):
        return entry.copy()
    if isinstance(entry, np.generic) and not isinstance(item, np.generic):
        number = entry.item()
        return type(item)(number) if type(item) in (int, bool) and number == int(number) else number
    return entry


def same_kind(value: Any, items: list[Any]) -> Any:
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
    if type(value) is io.StringIO:
        return io.StringIO("".join(items))
    return type(value)._make(items) if hasattr(value, "_make") else type(value)(items)


def flatten(value: Any) -> Floats:
    """An observation or an info as numbers, which differ if it does."""
    if type(value) in (int, float, np.ndarray) and (numbers := np.ravel(value)).dtype.kind in "biuf":
        return _finite(_folded(numbers))
    return _finite(np.concatenate([np.zeros(0), *_leaves(value)]))


def _leaves(value: Any) -> Iterator[Any]:
    """The numbers of each array or atom in `value`. Of an object, only such attributes count."""
    if type(value) in NUMBERS and abs(value) < 2**63:
        yield [float(value)]
    elif value is None or type(value) is str:
        yield _text_numbers(value)
    elif isinstance(value, Mapping):
        yield from _leaves([value[key] for key in sorted_keys(value)])
    elif isinstance(value, (tuple, list, deque)):
        for part in value:
            yield from _leaves(part)
    elif _is_leaf(value):
        yield _leaf_numbers(value)
    else:
        yield from _leaves(list(filter(_is_leaf, attributes_of(value).values())))


def _is_leaf(value: Any) -> bool:
    return type(value) in ATOMS or hasattr(type(value), "__array__")


def _leaf_numbers(value: Any) -> Any:
    entries = np.ravel(_entries(value))
    if entries.dtype.kind in "biuf":
        return _folded(entries)
    return np.array([stable_hash(each) % 2**52 if type(each) in ATOMS else 0 for each in entries.tolist()])


_text_numbers = functools.lru_cache(_leaf_numbers)


def _folded(numbers: Any) -> Any:
    if numbers.size <= 16 * FOLDED:
        return numbers
    # A large picture is folded, with weights that keep a moved object from cancelling out.
    rows = np.resize(numbers, (numbers.size // FOLDED + 1, FOLDED))
    return np.einsum("i,ij->j", np.sqrt(2 + np.arange(len(rows))), rows)


def _finite(numbers: Any) -> Floats:
    return np.asarray(np.fmax(np.fmin(numbers, HUGE, dtype=float), -HUGE))


def sorted_rows(table: Table) -> list[bytes]:
    """What the table holds, in no particular order."""
    return sorted(row.tobytes() for row in table.codes.astype(float))
