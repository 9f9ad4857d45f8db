"""A table's cells as text, and the numbers that they spell.

pandas' own `thousands` would read 1,5 as 15 without a word, so each mark is checked here.
"""

import contextlib
import functools
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from stepswarm.planner.support.arrays import Floats
from stepswarm.planner.support.errors import UserValueError

TRUTHS = {"true": "1", "false": "0"}
MISSING = ("", "na", "n/a", "nan", "null", "#n/a")
GROUPED = r"[+-]?[1-9]\d{{0,2}}(?:[{0}]\d{{3}})+"
# Spaces of any width and apostrophes only ever separate thousands.
SPACE = re.compile("[ \u00a0\u2007\u2009\u202f'\u2019]")
SPACED = re.compile(rf"[+-]?[1-9]\d{{0,2}}(?:{SPACE.pattern}\d{{3}})+(?:[.,]\d*)?")
MARKED = r"[+-]?\d*[{0}]\d+(?:[eE][+-]?\d+)?"


@dataclass(frozen=True, eq=False)
class Sheet:
    """The cells of a file as text, in a data frame indexed by row number, with no empty rows.

    Attributes:
        decimal: The decimal mark, or None if each column has to show its own.
        known: The names that the caller may ask for.
    """

    path: str
    cells: Any
    separator: str
    decimal: str | None
    known: Sequence[str]

    @property
    def names(self) -> list[str]:
        return list(self.cells.columns)

    def find(self, name: str) -> str | None:
        """The column called `name`, or the only one that is, apart from case and spacing."""
        if name in self.cells.columns:
            return name
        alike = [each for each in self.names if fold(each) == fold(name)]
        has_twin = any(other != name and fold(other) == fold(name) for other in self.known)
        return alike[0] if len(alike) == 1 and not has_twin else None

    def require(self, name: str) -> str:
        if (found := self.find(name)) is None:
            shown = ", ".join(map(repr, self.names[:30])) + (", ..." if len(self.names) > 30 else "")
            raise UserValueError(f"{self.path} has no column {name!r}; its columns are {shown}")
        return found

    def missing(self, names: Sequence[str]) -> Any:
        """(rows, names) a data frame of whether each cell is empty, or says that it has no value."""
        return self.cells[list(names)].apply(lambda column: column.str.lower().isin(MISSING))

    def keep(self, rows: Any) -> "Sheet":
        return replace(self, cells=self.cells[rows])

    def texts(self, name: str) -> Any:
        """(rows,) a column's cells, none of which may be empty."""
        column = self.cells[name]
        if (empty := column == "").any():
            raise UserValueError(f"{self.where(empty, name)} is empty")
        return column

    def has_numbers(self, name: str) -> bool:
        """Whether at least half of a column's cells start as numbers do."""
        return bool(self.texts(name).str.match(r"\W{0,2}\d").mean() >= 0.5)

    def numbers(self, name: str, hint: str = "", *, minus_infinity: bool = False) -> Floats:
        """(rows,) a column's finite numbers. `hint` is added to the message for a column of text."""
        texts = self.texts(name)
        # Most columns are plain, and need none of the slow work below.
        if self.decimal != "," and self.separator != ";":
            with contextlib.suppress(ValueError):
                if np.isfinite(values := texts.to_numpy(dtype=np.float64)).all():
                    return np.asarray(values)
        texts = texts.str.replace("\u2212", "-")
        if (self.decimal or self._decimal_mark(name)) == ",":
            wrong, grouped = (
                texts.str.contains(".", regex=False),
                texts.str.fullmatch(GROUPED.format(".") + r"(?:,\d*)?"),
            )
            texts = (
                texts.mask(grouped, texts.str.replace(".", ""))
                .mask(wrong & ~grouped, "")
                .str.replace(",", ".")
            )
        elif texts.str.contains(",").any():
            texts = texts.mask(
                texts.str.fullmatch(GROUPED.format(",") + r"(?:\.\d*)?"), texts.str.replace(",", "")
            )
        values = np.array([to_number(text) for text in texts.tolist()])
        if not (good := np.isfinite(values) | (minus_infinity & (values == -np.inf))).all():
            cell = self.cells[name].iloc[good.argmin()]
            raise UserValueError(
                f"{self.where(~good, name)} is {cell!r}, not a finite number{'' if good.any() else hint}"
            )
        return values

    def _decimal_mark(self, name: str) -> str:
        """A column's own evidence comes first, and then that of the others."""
        column = self.cells[name]
        # Only files with semicolons come from places where 1.234 is a thousand.
        doubtful = column.str.contains("[,.]" if self.separator == ";" else ",")
        if not doubtful.any():
            return "."
        for cells in (column, self.cells.head(2000).stack()):
            counts = {mark: _shows_mark(cells, mark, other).sum() for mark, other in (".,", ",.")}
            if any(counts.values()):
                return max(counts, key=counts.__getitem__)
        if not (doubtful := column.str.fullmatch(GROUPED.format(",."))).any():
            return "."
        raise UserValueError(
            f"{self.where(doubtful, name)} is {column[doubtful].iloc[0]!r}, which may have a decimal mark "
            "or a thousands separator: give --decimal , or --decimal ."
        )

    def where(self, flags: Any, name: str) -> str:
        return f"{self.path}, row {self.cells.index[np.argmax(flags)]}, column {name!r}"


def _shows_mark(cells: Any, mark: str, other: str) -> Any:
    """(rows,) whether a cell is a number only if `mark` is the decimal mark."""
    cells = cells.str.replace("\u2212", "-").map(_without_spaces)
    alone = cells.str.fullmatch(MARKED.format(mark)) & ~cells.str.fullmatch(GROUPED.format(mark))
    return alone | cells.str.fullmatch(GROUPED.format(other) + rf"(?:[{mark}]\d+|[{other}]\d{{3}})")


def _without_spaces(text: str) -> str:
    return SPACE.sub("", text) if SPACED.fullmatch(text) else text


def to_number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        if (joined := _without_spaces(text)) != text:
            return to_number(joined)
        return float(TRUTHS.get(text.lower(), "nan"))


@functools.lru_cache(maxsize=2**14)
def fold(name: str) -> str:
    return re.sub(r"[\s_-]", "", unicodedata.normalize("NFKC", name).casefold())
