"""Reading pandas' tables by row and column, in plain Python that can be traced.

A table's rows may be labelled from 0, and those of a slice then from its `first`. That is None where the
slice skips rows. Any other table's `first` is its own index, which is asked for each label's position.
Only names that pandas has too are public here, since a column is also an attribute.
"""

from typing import Any

import numpy as np


def _whole(key: Any) -> Any:
    assert isinstance(key, (int, np.integer))
    assert not isinstance(key, bool)
    return key


def _position(label: Any, first: Any) -> Any:
    if not isinstance(first, (int, np.integer)):
        return _whole(first.get_loc(label))
    assert _whole(label) >= first
    return label - first


def _first_of(rows: Any, owner: Any) -> Any:
    """The first label of the slice `rows` of `owner`."""
    if not isinstance(owner._first, (int, np.integer)) or rows.step is not None:
        return None
    start = 0 if rows.start is None else rows.start
    return owner._first + (start if start >= 0 else max(0, start + len(owner)))


class Indexer:
    def __init__(self, read: Any) -> None:
        self._read = read

    def __getitem__(self, key: Any) -> Any:
        return self._read(key)


class Labelled:
    """A subclass reads with `_by_position` and `_by_label`."""

    _by_position: Any
    _by_label: Any
    _first: Any
    __len__: Any

    def __bool__(self) -> bool:
        raise ValueError

    def _one(self, key: Any) -> Any:
        """`key`, which must be that of a single value."""
        return _whole(key)

    @property
    def index(self) -> Any:
        if isinstance(self._first, (int, np.integer)):
            return range(self._first, self._first + len(self))
        assert self._first is not None
        return self._first

    @property
    def iloc(self) -> Any:
        return Indexer(self._by_position)

    @property
    def loc(self) -> Any:
        return Indexer(self._by_label)

    @property
    def iat(self) -> Any:
        return Indexer(lambda key: self._by_position(self._one(key)))

    at = loc


class Series(Labelled):
    def __init__(self, values: Any, first: Any) -> None:
        self.values = values
        self._first = first

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, label: Any) -> Any:
        return self.values[_position(label, self._first)]

    def _by_position(self, rows: Any) -> Any:
        if isinstance(rows, slice):
            return Series(self.values[rows], _first_of(rows, self))
        return self.values[_whole(rows)]

    _by_label = __getitem__

    def to_numpy(self) -> Any:
        return self.values


class Row(Labelled):
    """One row of a `Frame`. A column is read only when it is asked for."""

    def __init__(self, frame: Any, position: Any) -> None:
        assert -len(frame) <= position < len(frame)
        self._frame = frame
        self._names = frame._names
        self._position = position

    def __len__(self) -> int:
        return len(self._names)

    def __getitem__(self, name: Any) -> Any:
        return self._by_position(self._names.index(name))

    def _by_position(self, column: Any) -> Any:
        value = self._frame._arrays[_whole(column)][self._position]
        return value if self._frame._row_type is None else self._frame._row_type(value)

    _by_label = __getitem__


class Slices:
    """A slice of each of `arrays`, which is taken only when it is asked for."""

    def __init__(self, arrays: Any, rows: Any) -> None:
        self._arrays = arrays
        self._rows = rows

    def __getitem__(self, column: int) -> Any:
        return self._arrays[column][self._rows]


class Frame(Labelled):
    """A table.

    Args:
        arrays: The column of each of `names`.
        row_type: The type to which pandas converts the numbers of a row, if it does.
        counted: The place of a column that can be read, whose length is the table's.
    """

    def __init__(self, names: Any, arrays: Any, first: Any, row_type: Any, counted: int) -> None:
        self._names = names
        self._arrays = arrays
        self._first = first
        self._row_type = row_type
        self._counted = counted

    def __len__(self) -> int:
        return len(self._arrays[self._counted])

    def __getitem__(self, name: Any) -> Any:
        return Series(self._arrays[self._names.index(name)], self._first)

    def _one(self, key: Any) -> Any:
        row, column = key
        return _whole(row), column

    def _by_position(self, key: Any) -> Any:
        if isinstance(key, tuple):
            rows, column = key
            return Series(self._arrays[_whole(column)], self._first).iloc[rows]
        if isinstance(key, slice):
            arrays = Slices(self._arrays, key)
            return Frame(self._names, arrays, _first_of(key, self), self._row_type, self._counted)
        return Row(self, _whole(key))

    def _by_label(self, key: Any) -> Any:
        if isinstance(key, tuple):
            label, name = key
            return self[name][label]
        return Row(self, _position(key, self._first))
