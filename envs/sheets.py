"""Tables as people save them: any common separator, a title above the header, decimal commas, comments.

The caller knows some of the column names, so the header is the line that has them.
"""

import codecs
import contextlib
import csv
import functools
import io
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from stepswarm.planner.support.arrays import Floats
from stepswarm.planner.support.extras import import_extra

SEPARATORS = (",", ";", "\t", "|", " ")
HEADER_LINES = 100
SPARE_COLUMNS = 16
MAX_BYTES = 2**30
TRUTHS = {"true": "1", "false": "0"}
GROUPED = r"[+-]?[1-9]\d{{0,2}}(?:[{0}]\d{{3}})+"
# A spreadsheet's error values, such as #N/A and #DIV/0!, are bad cells and no comments.
COMMENT = re.compile(r"^[ \t]*#(?!N/A|[A-Z/0]+[!?]).*", re.MULTILINE)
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
        alike = [each for each in self.names if _fold(each) == _fold(name)]
        has_twin = any(other != name and _fold(other) == _fold(name) for other in self.known)
        return alike[0] if len(alike) == 1 and not has_twin else None

    def require(self, name: str) -> str:
        if (found := self.find(name)) is None:
            shown = ", ".join(map(repr, self.names[:30])) + (", ..." if len(self.names) > 30 else "")
            raise ValueError(f"{self.path} has no column {name!r}; its columns are {shown}")
        return found

    def texts(self, name: str) -> Any:
        """(rows,) a column's cells, none of which may be empty."""
        column = self.cells[name]
        if (empty := column == "").any():
            raise ValueError(f"{self.where(empty, name)} is empty")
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
        values = np.array([_number(text) for text in texts.tolist()])
        if not (good := np.isfinite(values) | (minus_infinity & (values == -np.inf))).all():
            cell = self.cells[name].iloc[good.argmin()]
            raise ValueError(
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
        raise ValueError(
            f"{self.where(doubtful, name)} is {column[doubtful].iloc[0]!r}, which may have a decimal mark "
            "or a thousands separator: give --decimal , or --decimal ."
        )

    def where(self, flags: Any, name: str) -> str:
        return f"{self.path}, row {self.cells.index[np.argmax(flags)]}, column {name!r}"


class _Uncommented(io.TextIOBase):
    """A text file with its comment lines left empty. pandas' `comment` would cut a cell such as "C#"."""

    def __init__(self, file: TextIO) -> None:
        self._file = file

    def read(self, size: int | None = -1, /) -> str:
        return COMMENT.sub("", self._file.read(size or -1) + self._file.readline())


def read_sheet(path: str | os.PathLike[str], known: Sequence[str], **options: Any) -> Sheet:
    """Read the table whose header has the `known` names. Columns with no name are left out."""
    return next(read_sheets(path, known, MAX_BYTES, **options))


def read_sheets(
    path: str | os.PathLike[str],
    known: Sequence[str],
    n_rows: int,
    *,
    decimal: str | None = None,
    encoding: str = "utf-8",
    check_width: Callable[[int], None] = lambda n_columns: None,
) -> Iterator[Sheet]:
    """`read_sheet`, in pieces of at most `n_rows`. `check_width` may refuse before any row is read."""
    if Path(path).stat().st_size > MAX_BYTES:
        raise ValueError(f"{path} is over the limit of {MAX_BYTES >> 30} GB")
    pandas, is_empty = import_extra("pandas", "csv"), True
    try:
        codec = codecs.lookup(encoding).name
    except LookupError:
        raise ValueError(f"--encoding {encoding!r} is not a known encoding") from None
    try:
        with Path(path).open(encoding="utf-8-sig" if codec == "utf-8" else codec) as file:
            lines = [file.readline().rstrip("\n") for _ in range(HEADER_LINES)]
            n_above, separator, names = _find_header(path, lines, known)
            check_width(sum(map(bool, names)))
            file.seek(0)
            for _ in range(n_above):
                file.readline()
            # Where every row starts with #, as with labels #1 and #2, those are no comments.
            has_plain_row = any(line.strip() and not COMMENT.match(line) for line in lines[n_above + 1 :])
            for cells in pandas.read_csv(
                _Uncommented(file) if has_plain_row else file, sep=r"\s+" if separator == " " else separator,
                names=range(len(names) + SPARE_COLUMNS), dtype=object, na_filter=False,
                skip_blank_lines=False, skipinitialspace=separator != "\t", chunksize=n_rows,
            ):  # fmt: skip
                cells.index += n_above + 1
                cells = _tidy(cells.loc[n_above + 2 :], names, path, separator)
                if not cells.empty:
                    is_empty = False
                    yield Sheet(str(path), cells, separator, decimal, known)
    except UnicodeError:
        raise ValueError(f"{path} is not {encoding} text: save it as CSV UTF-8, or give --encoding") from None
    except pandas.errors.ParserError as error:
        raise ValueError(f"{path} is not a table with {len(names)} columns: {error}") from None
    if is_empty:
        raise ValueError(f"{path} has no rows below its header")


def _tidy(cells: Any, names: list[str], path: object, separator: str) -> Any:
    """The rows that have something in them, and the columns that have a name."""
    used = [place for place in cells.columns if place < len(names) or cells[place].to_numpy().any()]
    cells = cells[used].apply(lambda column: column.str.strip().astype(object))
    filled = cells.to_numpy() != ""
    if (beyond := filled[:, len(names) :].any(axis=1)).any():
        hint = "; decimal commas need quotes, or another separator" if separator == "," else ""
        raise ValueError(f"{path}, row {cells.index[beyond.argmax()]} has more cells than the header{hint}")
    counts = Counter(names)
    for place, name in enumerate(names):
        if name and counts[name] > 1:
            raise ValueError(f"{path} has two columns named {name!r}")
        # Row labels come first, and have no name. Any other such column may be a mistake.
        if not name and place > 0 and filled[:, place].any():
            raise ValueError(f"{path}: column {place + 1} has cells, but no name in the header")
    named = [place for place, name in enumerate(names) if name]
    cells = cells.loc[filled[:, named].any(axis=1), named].set_axis([names[place] for place in named], axis=1)
    # Files that were joined end to end repeat their header.
    return cells[(cells.to_numpy() != cells.columns.to_numpy()).any(axis=1)]


def _find_header(path: object, lines: list[str], known: Sequence[str]) -> tuple[int, str, list[str]]:
    """The number of lines above the header, its separator, and its names."""
    wanted, options = set(map(_fold, known)), []
    is_comment = [bool(COMMENT.match(line)) for line in lines]
    # `numpy.savetxt` writes its header as a comment. But # alone may name a column of row numbers.
    lines = [re.sub(r"^\s*#+(?: +(?![ ,;|])|(?=\w))", "", line) for line in lines]
    for separator in SEPARATORS:
        below: list[str] = []
        for number in reversed(range(len(lines))):
            if not any(cells := _split(lines[number], separator)):
                continue
            found = len(wanted & set(map(_fold, cells)))
            # A title can have the wanted words too, but not the shape of the row below it.
            n_names, fits = sum(map(bool, cells)), abs(len(below) - len(cells)) <= (separator != " ")
            is_heading = n_names > 1 and all(np.isnan(_number(cell.replace(",", "."))) for cell in cells)
            rank = (found, is_heading, fits, not is_comment[number], separator != " ", n_names, -number)
            options.append((rank, (number, separator, cells)))
            below = below if is_comment[number] else cells
    if not options:
        raise ValueError(f"{path} is empty")
    return max(options, key=lambda option: option[0])[1]


def _split(line: str, separator: str) -> list[str]:
    line = " ".join(line.split()) if separator == " " else line
    try:
        return [
            cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
        ]
    except csv.Error:
        return []


def _shows_mark(cells: Any, mark: str, other: str) -> Any:
    """(rows,) whether a cell is a number only if `mark` is the decimal mark."""
    cells = cells.str.replace("\u2212", "-")
    alone = cells.str.fullmatch(MARKED.format(mark)) & ~cells.str.fullmatch(GROUPED.format(mark))
    return alone | cells.str.fullmatch(GROUPED.format(other) + rf"(?:[{mark}]\d+|[{other}]\d{{3}})")


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return float(TRUTHS.get(text.lower(), "nan"))


@functools.lru_cache(maxsize=2**14)
def _fold(name: str) -> str:
    return re.sub(r"[\s_-]", "", unicodedata.normalize("NFKC", name).casefold())
