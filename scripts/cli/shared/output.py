"""Results go to standard output, and progress to standard error."""

import signal
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from numba.core import event
from tqdm import tqdm


class Answer(NamedTuple):
    data: dict[str, Any]
    text: str
    exit_code: int = 0


def note(message: str) -> None:
    tqdm.write(message, file=sys.stderr)


@contextmanager
def plain_warnings() -> Iterator[None]:
    """Show a warning as one line, with no source code."""
    before = warnings.formatwarning
    warnings.formatwarning = lambda message, *_, **__: f"stepswarm: warning: {message}\n"
    try:
        yield
    finally:
        warnings.formatwarning = before


@contextmanager
def catching_interrupt() -> Iterator[threading.Event]:
    """The first Ctrl-C only sets the event, so that it cannot land in the middle of a step."""
    pressed, before = threading.Event(), signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread():
        yield pressed
        return

    def handle(*_: Any) -> None:
        pressed.set()
        signal.signal(signal.SIGINT, before)

    signal.signal(signal.SIGINT, handle)
    try:
        yield pressed
    finally:
        signal.signal(signal.SIGINT, before)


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
    with event.install_listener("numba:compile", _CompileListener()):
        yield
