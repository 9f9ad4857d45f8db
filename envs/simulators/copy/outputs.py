"""What an env only reports to: files that are open for writing, progress bars and pictures."""

import csv
import io
import os
from typing import Any

CSV_WRITER = type(csv.writer(io.StringIO()))


def is_output(value: Any) -> bool:
    """Whether `value` is a file that is open for writing, or a CSV writer."""
    if isinstance(value, io.IOBase) and not isinstance(value, (io.StringIO, io.BytesIO, Sink)):
        return value.closed or value.writable()
    return type(value) is CSV_WRITER


class Sink(io.RawIOBase):
    """Stands in for an output, and takes anything."""

    name = os.devnull

    def writable(self) -> bool:
        return True

    def write(self, content: Any) -> int:
        return len(content)

    def writerow(self, row: Any) -> None:
        return

    writerows = writerow

    def close(self) -> None:
        return

    def seek(self, *position: int) -> int:
        return 0

    def readlines(self, hint: int | None = -1) -> list[bytes]:
        return []

    def tell(self) -> int:
        return 0


class Silent:
    """Stands in for a progress bar. Any use of it does nothing."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return self

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return self


class Undrawn(Silent):
    """Stands in for a figure, a surface or a font. A copy of an env holds None in its place."""
