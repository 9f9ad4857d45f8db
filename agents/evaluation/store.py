"""`episodes.jsonl`: one line for each finished episode, from which a comparison resumes.

docs/comparing.md describes the format.
"""

import dataclasses
import json
import os
import platform
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import metadata
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from stepswarm.agents.evaluation.episodes import Episode
from stepswarm.agents.evaluation.tasks import Cell

FORMAT_VERSION = 1
FILE_NAME = "episodes.jsonl"
PACKAGES = ("stepswarm", "gymnasium", "numba", "numpy", "ale-py", "box2d", "minigrid", "mujoco", "torch")
LINE_START = b'{"format_version":'


class Store:
    """The episodes of one comparison.

    Attributes:
        episodes: Those that the file held when it was opened, by cell and seed.
    """

    def __init__(self, path: Path, settings: dict[str, Any]) -> None:
        self._path, self._settings, self._packages = path, settings, package_versions()
        self.episodes: dict[tuple[Cell, int | None], Episode] = {}
        self._stored_packages = self._packages
        content = path.read_bytes() if path.exists() else b""
        *lines, tail = content.split(b"\n")
        if _is_json(tail) or not LINE_START.startswith(tail.rstrip(b"\0")[: len(LINE_START)]):
            lines, tail = [*lines, tail], b""
        for number, line in enumerate(lines, start=1):
            if line.strip():
                self._read(line, number)
        # Only now is the file known to be this comparison's, and so ours to mend.
        if tail:
            os.truncate(path, len(content) - len(tail))
        self._separator = "" if tail or content[-1:] in (b"", b"\n") else "\n"

    def _read(self, line: bytes, number: int) -> None:
        try:
            record = json.loads(line)
            version = record["format_version"]
            if version <= FORMAT_VERSION:
                fields = {
                    field.name: record[field.name]
                    for field in dataclasses.fields(Episode)
                    if field.name in record
                }
                fields["actions"] = tuple(fields["actions"])
                episode = Episode(**fields)
                cell = Cell(record["env"], record["agent"], record["budget"])
                difference = _first_difference(record["settings"], self._settings, "settings")
                self._stored_packages = record["packages"]
        except (ValueError, KeyError, TypeError) as error:
            raise ValueError(
                f"line {number} of {self._path} is not an episode: delete that line, or choose another folder"
            ) from error
        if version > FORMAT_VERSION:
            raise ValueError(f"{self._path} has format version {version}, which needs a newer StepSwarm")
        if difference is not None:
            raise ValueError(
                f"{self._path} holds a comparison with other {difference}. Choose another folder."
            )
        self.episodes[cell, episode.seed] = episode

    def add(self, cell: Cell, episode: Episode) -> None:
        if difference := _first_difference(self._stored_packages, self._packages, "packages"):
            warnings.warn(f"resuming with other {difference}, so returns may differ", stacklevel=1)
            self._stored_packages = self._packages
        record = {"format_version": FORMAT_VERSION, **cell._asdict(), **vars(episode)}
        record |= {"settings": self._settings, "packages": self._packages}
        with self._path.open("a", encoding="utf-8", newline="\n") as file:
            file.write(self._separator + json.dumps(record) + "\n")
        self._separator = ""


@contextmanager
def open_store(folder: str | os.PathLike[str], settings: dict[str, Any]) -> Iterator[Store]:
    """The store in `folder`, which is locked against a second comparison until the block ends."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    try:
        held = FileLock(Path(folder, ".lock")).acquire(blocking=False)
    except Timeout as error:
        raise ValueError(f"another comparison is writing to {folder}") from error
    with held:
        yield Store(Path(folder, FILE_NAME), settings)


def package_versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for name in PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions


def _is_json(text: bytes) -> bool:
    try:
        json.loads(text)
    except ValueError:
        return False
    return True


def _first_difference(stored: Any, given: Any, name: str, path: tuple[str, ...] = ()) -> str | None:
    if stored == given:
        return None
    if isinstance(stored, dict) and isinstance(given, dict):
        key = next(key for key in stored | given if stored.get(key, ...) != given.get(key, ...))
        return _first_difference(stored.get(key, "absent"), given.get(key, "absent"), name, (*path, key))
    return f"{name}: {'.'.join(path)} was {str(stored)[:80]}, and is now {str(given)[:80]}"
