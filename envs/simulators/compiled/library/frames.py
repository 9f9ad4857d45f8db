"""Reading pandas' tables by row and column, in plain Python that can be traced. Rows are numbered from 0."""

from typing import Any

import numpy as np


class Series:
    def __init__(self, values: Any) -> None:
        self.values = self.iat = values

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, row: Any) -> Any:
        assert row >= 0
        return self.values[row]

    def to_numpy(self) -> Any:
        return self.values

    @property
    def iloc(self) -> Any:
        return Indexer(
            lambda rows: Series(self.values[rows]) if isinstance(rows, slice) else self.values[rows]
        )

    @property
    def loc(self) -> Any:
        return self

    at = loc


class Indexer:
    def __init__(self, read: Any) -> None:
        self.read = read

    def __getitem__(self, key: Any) -> Any:
        return self.read(key)


class Rows:
    """One row, or a slice of them, of each of `arrays`. A column is read only when it is asked for."""

    def __init__(self, arrays: Any, key: Any) -> None:
        self.arrays, self.key = arrays, key

    def __getitem__(self, column: int) -> Any:
        return self.arrays[column][self.key]


class Frame:
    """Each of `names` is an attribute too. `arrays` holds their columns."""

    def __init__(self, names: Any, arrays: Any) -> None:
        self.names, self.arrays = names, arrays

    def __len__(self) -> int:
        return len(self.arrays[0])

    def __getitem__(self, name: Any) -> Any:
        column = self.arrays[self.names.index(name)]
        return Series(column) if isinstance(column, np.ndarray) else column

    def _by_position(self, key: Any) -> Any:
        if isinstance(key, tuple):
            return self[self.names[key[1]]].iloc[key[0]]
        return Frame(self.names, Rows(self.arrays, key))

    def _by_label(self, key: Any) -> Any:
        if isinstance(key, tuple):
            return self[key[1]][key[0]]
        assert key >= 0
        return self._by_position(key)

    @property
    def iloc(self) -> Any:
        return Indexer(self._by_position)

    @property
    def loc(self) -> Any:
        return Indexer(self._by_label)

    iat, at = iloc, loc
