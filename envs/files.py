"""Writing a file whole or not at all."""

import errno
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A draft to write to. It takes the place of `path` if the block ends with no error."""
    target = Path(path)
    if target.exists() and not target.is_file():
        yield target  # A pipe or a device has no content to keep.
        return
    target = target.resolve()
    try:
        if target.exists() and not os.access(target, os.W_OK):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
        with tempfile.TemporaryDirectory(prefix=".stepswarm-", dir=target.parent) as folder:
            draft = Path(folder, f"draft{Path(path).suffix.lower()}")
            yield draft
            with draft.open("r+b") as file:
                os.fsync(file.fileno())
            if target.exists():
                shutil.copymode(target, draft)
            draft.replace(target)
    except OSError as error:
        if error.errno is None:
            raise
        raise OSError(error.errno, error.strerror, os.fspath(path)) from error


def write_file(path: str | os.PathLike[str], content: str | bytes) -> None:
    """Write `content` through `replacing`; text as UTF-8."""
    with replacing(path) as draft:
        draft.write_bytes(content.encode() if isinstance(content, str) else content)
