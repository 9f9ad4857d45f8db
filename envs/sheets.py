"""Tables as people save them: workbooks, compressed files, any common separator, titles and comments.

pandas opens and parses them. The caller knows some of the column names, so the header is the line with those.
"""

import codecs
import contextlib
import csv
import io
import lzma
import os
import re
import tarfile
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from stepswarm.envs.cells import Sheet, fold, to_number
from stepswarm.planner.support.errors import UserValueError
from stepswarm.planner.support.extras import import_extra

SEPARATORS = (",", ";", "\t", "|", " ")
WORKBOOKS = (".xlsx", ".xlsm")
HEADER_LINES = 100
SPARE_COLUMNS = 16
MAX_BYTES = 2**30
LONGEST_LINE = 2**20
# A spreadsheet's error values, such as #N/A and #DIV/0!, are bad cells and no comments.
COMMENT = re.compile(r"^[ \t]*#(?!N/A|[A-Z/0]+[!?]).*", re.MULTILINE)
NUMBERS = re.compile(r"[\d\s,;|.eE+-]*\d[\s,;|]*")
DAMAGED = (EOFError, zipfile.BadZipFile, zlib.error, lzma.LZMAError, tarfile.TarError)


class _Body(io.TextIOBase):
    """The lines `head` and the rest of `file`, up to the size limit, with comment lines left empty.

    pandas' `comment` would cut a cell such as "C#".
    """

    def __init__(self, path: object, head: list[str], file: TextIO, has_comments: bool) -> None:
        self._path, self._head, self._file, self._has_comments = path, "".join(head), file, has_comments
        self._count = 0

    def read(self, size: int | None = -1, /) -> str:
        text = self._head + self._file.read(size or -1) + self._file.readline(LONGEST_LINE)
        self._head, self._count = "", self._count + len(text)
        _check_size(self._path, self._count)
        return COMMENT.sub("", text) if self._has_comments else text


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
    worksheet: str | None = None,
    skip_rows: int = 0,
    header: Sequence[str] | None = None,
    check_width: Callable[[int], None] = lambda n_columns: None,
) -> Iterator[Sheet]:
    """`read_sheet`, in pieces of at most `n_rows`.

    Args:
        header: Names for a file that has none. If it is empty, they are x1, x2 and so on.
        check_width: May refuse before any row is read.
    """
    pandas, is_empty = import_extra("pandas", "csv"), True
    with _open(path, encoding, worksheet, decimal) as file:
        for _ in zip(range(skip_rows), file, strict=False):
            pass
        head = [file.readline(LONGEST_LINE) for _ in range(HEADER_LINES)]
        lines = [line.rstrip("\r\n") for line in head]
        n_above, separator, names = (
            _find_header(path, lines, known) if header is None else _name_columns(path, lines, header)
        )
        check_width(sum(map(bool, names)))
        # Where every row starts with #, as with labels #1 and #2, those are no comments.
        has_plain_row = any(line.strip() and not COMMENT.match(line) for line in lines[n_above + 1 :])
        # pandas takes the width from its first line, so that one is blank.
        body = _Body(path, ["\n", *head[n_above + 1 :]], file, has_plain_row)
        try:
            for cells in pandas.read_csv(
                body, sep=r"\s+" if separator == " " else separator, names=range(len(names) + SPARE_COLUMNS),
                dtype=object, na_filter=False, skip_blank_lines=False, skipinitialspace=separator != "\t",
                chunksize=n_rows,
            ):  # fmt: skip
                cells.index += skip_rows + n_above + 1
                if not (cells := _tidy(cells, names, path, separator)).empty:
                    is_empty = False
                    yield Sheet(str(path), cells, separator, decimal, known)
        except pandas.errors.ParserError as error:
            raise UserValueError(f"{path} is not a table with {len(names)} columns: {error}") from None
    if is_empty:
        raise UserValueError(f"{path} has no rows below its header")


@contextlib.contextmanager
def _open(
    path: str | os.PathLike[str], encoding: str, worksheet: str | None, decimal: str | None
) -> Iterator[TextIO]:
    """The file as text: decompressed by its suffix, or a worksheet with tabs between its cells."""
    _check_size(path, Path(path).stat().st_size)
    try:
        codec = codecs.lookup(encoding).name
    except LookupError:
        raise UserValueError(f"--encoding {encoding!r} is not a known encoding") from None
    try:
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                _check_size(path, sum(member.file_size for member in archive.infolist()))
        if Path(path).suffix.lower() in WORKBOOKS:
            yield io.StringIO(_worksheet_text(path, worksheet, decimal or "."))
        elif worksheet is not None:
            raise UserValueError(f"--sheet is for a workbook, and {path} is none")
        else:
            # An absolute path is never taken for a URL.
            with import_extra("pandas.io.common", "csv").get_handle(
                Path(path).absolute(), "rb", compression="infer", is_text=False
            ) as opened:
                yield io.TextIOWrapper(opened.handle, "utf-8-sig" if codec == "utf-8" else codec)
    except UnicodeError:
        raise UserValueError(
            f"{path} is not {encoding} text: save it as CSV UTF-8, or give --encoding"
        ) from None
    except DAMAGED as error:
        raise UserValueError(f"{path} is damaged, or is not what its suffix says: {error}") from None


def _worksheet_text(path: str | os.PathLike[str], worksheet: str | None, decimal: str) -> str:
    import_extra("openpyxl", "csv")
    cells = import_extra("pandas", "csv").read_excel(
        Path(path).absolute(), worksheet or 0, header=None, dtype=object, na_filter=False, engine="openpyxl"
    )
    texts = cells.map(lambda cell: str(cell).replace(".", decimal) if isinstance(cell, float) else str(cell))
    return str(texts.replace(r"\s+", " ", regex=True).to_csv(sep="\t", header=False, index=False))


def _check_size(path: object, size: int) -> None:
    if size > MAX_BYTES:
        raise UserValueError(f"{path} is over the limit of {MAX_BYTES >> 30} GB")


def _name_columns(path: object, lines: list[str], names: Sequence[str]) -> tuple[int, str, list[str]]:
    """As `_find_header`, for a file with none. The separator is one that leaves numbers in the first row."""
    if (first := next((line for line in lines if line.strip() and not COMMENT.match(line)), None)) is None:
        raise UserValueError(f"{path} is empty")

    def rank(separator: str) -> tuple[float, int]:
        found = [np.isfinite(to_number(cell.replace(",", "."))) for cell in _split(first, separator) if cell]
        return (sum(found) / len(found), len(found)) if len(found) > 1 else (0, 0)

    if rank(separator := max(SEPARATORS, key=rank))[0] == 0:
        raise UserValueError(
            f"{path} starts with {first[:60]!r}, which is no row of numbers: give --skip-rows"
        )
    width = len(_split(first.rstrip(separator), separator))
    if 0 < len(names) < width:
        raise UserValueError(f"{path} has {width} columns, and --no-header names {len(names)}")
    return -1, separator, list(names) or [f"x{place + 1}" for place in range(width)]


def _tidy(cells: Any, names: list[str], path: object, separator: str) -> Any:
    """The rows that have something in them, and the columns that have a name."""
    used = [place for place in cells.columns if place < len(names) or cells[place].to_numpy().any()]
    cells = cells[used].apply(lambda column: column.str.strip().astype(object))
    filled = cells.to_numpy() != ""
    if (beyond := filled[:, len(names) :].any(axis=1)).any():
        hint = "; decimal commas need quotes, or another separator" if separator == "," else ""
        raise UserValueError(
            f"{path}, row {cells.index[beyond.argmax()]} has more cells than the header{hint}"
        )
    counts = Counter(names)
    for place, name in enumerate(names):
        if name and counts[name] > 1:
            raise UserValueError(f"{path} has two columns named {name!r}")
        # Row labels come first, and have no name. Any other such column may be a mistake.
        if not name and place > 0 and filled[:, place].any():
            raise UserValueError(f"{path}: column {place + 1} has cells, but no name in the header")
    named = [place for place, name in enumerate(names) if name]
    cells = cells.loc[filled[:, named].any(axis=1), named].set_axis([names[place] for place in named], axis=1)
    # Files that were joined end to end repeat their header.
    return cells[(cells.to_numpy() != cells.columns.to_numpy()).any(axis=1)]


def _find_header(path: object, lines: list[str], known: Sequence[str]) -> tuple[int, str, list[str]]:
    """The number of lines above the header, its separator, and its names."""
    wanted, options = set(map(fold, known)), []
    is_comment = [bool(COMMENT.match(line)) for line in lines]
    # `numpy.savetxt` writes its header as a comment. But # alone may name a column of row numbers.
    lines = [re.sub(r"^\s*#+(?: +(?![ ,;|])|(?=\w))", "", line) for line in lines]
    for separator in SEPARATORS:
        below: list[str] = []
        for number in reversed(range(len(lines))):
            if not any(cells := _split(lines[number], separator)):
                continue
            found = len(wanted & set(map(fold, cells)))
            # A title can have the wanted words too, but not the shape of the row below it.
            n_names, fits = sum(map(bool, cells)), abs(len(below) - len(cells)) <= (separator != " ")
            is_heading = n_names > 1 and all(np.isnan(to_number(cell.replace(",", "."))) for cell in cells)
            rank = (found, is_heading, fits, not is_comment[number], separator != " ", n_names, -number)
            options.append((rank, (number, separator, cells)))
            below = below if is_comment[number] else cells
    if not options:
        raise UserValueError(f"{path} is empty")
    rank, header = max(options, key=lambda option: option[0])
    if not rank[0] and NUMBERS.fullmatch(lines[header[0]]):
        raise UserValueError(
            f"{path} has no header with {', '.join(map(repr, known))}: add one, or give --no-header"
        )
    return header


def _split(line: str, separator: str) -> list[str]:
    line = " ".join(line.split()) if separator == " " else line
    try:
        return [
            cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
        ]
    except csv.Error:
        return []
