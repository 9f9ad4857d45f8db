"""Output files: refused before the work if they cannot be written, and replaced only when complete."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from stepswarm.scripts.arguments import UsageError


def check_output(flag: str, path: Path, suffixes: Sequence[str], coming: str | None = None) -> None:
    """`coming` is a folder that the command will have made by the time that it writes."""
    if path.suffix.lower() not in suffixes:
        raise UsageError(f"{flag} must end in {' or '.join(suffixes)}, not {str(path)!r}")
    if path.is_dir():
        raise UsageError(f"{flag} {str(path)!r} is a folder")
    folder = path.resolve().parent
    if not folder.is_dir():
        if coming is None or folder != Path(coming).resolve():
            raise UsageError(f"{flag} {str(path)!r}: there is no folder {str(path.parent)!r}")
    elif not os.access(folder, os.W_OK) or (path.exists() and not os.access(path, os.W_OK)):
        raise UsageError(f"{flag} {str(path)!r} is not writable")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A draft in a folder of its own. It takes the place of `path` if the block ends with no error."""
    target = path.resolve()
    with tempfile.TemporaryDirectory(prefix=".stepswarm-", dir=target.parent) as folder:
        draft = Path(folder, f"draft{path.suffix.lower()}")
        yield draft
        draft.replace(target)
