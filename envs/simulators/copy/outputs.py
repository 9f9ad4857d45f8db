"""Files that an env holds open for writing. A copy gets a sink in their place."""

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

    def tell(self) -> int:
        return 0
