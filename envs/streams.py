"""Standard streams that take any text, and outlast their reader."""

import errno
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout, suppress
from typing import Any, TextIO, cast

CLOSED = (errno.EPIPE, errno.ECONNRESET, errno.EINVAL)  # Windows reports a closed pipe as the last.


class _Tolerant:
    """Escapes what `stream` cannot encode, and drops what is written after its reader has gone."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_stream"), name)

    def write(self, text: str) -> int:
        try:
            self._stream.write(text)
        except UnicodeEncodeError:
            encoding = self._stream.encoding
            self.write(text.encode(encoding, "backslashreplace").decode(encoding))
        except OSError as error:
            self._discard(error)
        return len(text)

    def writelines(self, lines: Iterable[str]) -> None:
        for line in lines:
            self.write(line)

    def flush(self) -> None:
        try:
            self._stream.flush()
        except OSError as error:
            self._discard(error)

    def _discard(self, error: OSError) -> None:
        """Send the rest to the null device, or Python's own flush at exit would fail too."""
        with suppress(OSError, ValueError), open(os.devnull, "wb") as null:
            os.dup2(null.fileno(), self._stream.fileno())
        if error.errno not in CLOSED:
            raise error


@contextmanager
def tolerant_streams() -> Iterator[None]:
    """Within the block, neither a closed pipe nor the encoding of a standard stream raises an error."""
    with ExitStack() as stack:
        for stream, redirect in ((sys.stdout, redirect_stdout), (sys.stderr, redirect_stderr)):
            # A stream is None if the process was started with it closed.
            target = stream or stack.enter_context(open(os.devnull, "w", encoding="utf-8"))
            tolerant = cast(TextIO, _Tolerant(target))
            stack.enter_context(redirect(tolerant))
            stack.callback(tolerant.flush)
        yield
