"""Results go to standard output, and progress to standard error."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from numba.core import event
from tqdm import tqdm


def format_table(headings: Sequence[str], rows: Sequence[Sequence[str]], n_labels: int = 1) -> str:
    """A Markdown table that also reads well in a terminal. Columns after the labels align right."""
    widths = [max(3, *map(len, column)) for column in zip(headings, *rows, strict=True)]
    rule = [
        "-" * width if index < n_labels else "-" * (width - 1) + ":" for index, width in enumerate(widths)
    ]
    lines = (
        [
            cell.ljust(widths[index]) if index < n_labels else cell.rjust(widths[index])
            for index, cell in enumerate(row)
        ]
        for row in (headings, rule, *rows)
    )
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def format_number(value: float | None) -> str:
    """About four significant digits, with no exponent at everyday sizes."""
    if value is None:
        return "-"
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e12 else f"{value:.4g}"


def note(message: str) -> None:
    tqdm.write(message, file=sys.stderr)


class _CompileListener(event.Listener):
    told = False

    def on_start(self, _: Any) -> None:
        if not self.told:
            self.told = True
            note("Compiling for first use. This can take half a minute; later runs use a cache.")

    def on_end(self, _: Any) -> None:
        return


@contextmanager
def announcing_compilation() -> Iterator[None]:
    """Say so, once, if Numba has to compile. Loading from its cache raises no such event."""
    with event.install_listener("numba:compile", _CompileListener()):  # type: ignore[no-untyped-call]
        yield
