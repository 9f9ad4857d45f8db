"""`episodes.jsonl`: one line for each finished episode, from which a comparison resumes.

docs/formats.md describes the format.
"""

import dataclasses
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock, Timeout

from stepswarm.agents.evaluation.entries.fingerprints import package_versions
from stepswarm.agents.evaluation.episodes import Episode
from stepswarm.agents.evaluation.tasks import Cell
from stepswarm.planner.support.errors import UserTypeError, UserValueError

FORMAT_VERSION = 1
FILE_NAME = "episodes.jsonl"
LINE_START = b'{"format_version":'
TYPES = {
    **dict.fromkeys(("seed", "steps", "simulated_steps", "training_steps"), int),
    **dict.fromkeys(("total_reward", "seconds", "training_seconds"), int | float),
    **dict.fromkeys(("env", "agent", "simulator", "sees"), str),
    **dict.fromkeys(("budget", "training_run"), int | None),
    **{
        "actions": list,
        "forecasts": list,
        "packages": dict,
        "metrics": dict,
        "prediction_error": int | float | None,
    },
}


class Played(NamedTuple):
    """An episode, with the versions of the packages that played it."""

    episode: Episode
    packages: Mapping[str, str]


class Store:
    """The episodes of one comparison. Those of other code, data or packages stay in the file, unused.

    Args:
        fingerprints: Of each cell's env and agent.

    Attributes:
        current: By cell and seed, the episodes that would be played just so now.
        earlier: Those of another release of StepSwarm, whose fingerprints cannot be compared with ours.
    """

    def __init__(self, path: Path, settings: dict[str, Any], fingerprints: Mapping[Cell, str]) -> None:
        self._path, self._settings, self._fingerprints = path, settings, fingerprints
        self._packages = package_versions()
        self.current: dict[tuple[Cell, int], Played] = {}
        self.earlier: dict[tuple[Cell, int], Played] = {}
        self._is_superseded = False
        content = path.read_bytes() if path.exists() else b""
        *lines, tail = content.split(b"\n")
        if _is_json(tail) or not LINE_START.startswith(tail.rstrip(b"\0")[: len(LINE_START)]):
            lines, tail = [*lines, tail], b""
        for number, line in enumerate(lines, start=1):
            if line.strip():
                self._read(line, number)
        if self._is_superseded:
            self.earlier = {}
        # Only now is the file known to be this comparison's, and so ours to mend.
        if tail:
            os.truncate(path, len(content) - len(tail))
        self._separator = "" if tail or content[-1:] in (b"", b"\n") else "\n"

    def _read(self, line: bytes, number: int) -> None:
        try:
            record = json.loads(line)
            version = record["format_version"]
            if version <= FORMAT_VERSION:
                if not all(isinstance(record[key], kind) for key, kind in TYPES.items() if key in record):
                    raise UserTypeError("a value is of the wrong kind")
                names = (field.name for field in dataclasses.fields(Episode) if field.name in record)
                fields: dict[str, Any] = {name: record[name] for name in names} | {
                    "actions": tuple(record["actions"])
                }
                played = Played(Episode(**fields), record["packages"])
                cell = Cell(record["env"], record["agent"], record["budget"])
                difference = _first_difference(record["settings"], self._settings, "settings")
        except (KeyError, RecursionError, TypeError, ValueError) as error:
            raise UserValueError(
                f"line {number} of {self._path} is not an episode: delete that line, or choose another folder"
            ) from error
        if version > FORMAT_VERSION:
            raise UserValueError(f"{self._path} has format version {version}, which needs a newer StepSwarm")
        if difference is not None:
            raise UserValueError(
                f"{self._path} holds a comparison with other {difference}. Choose another folder."
            )
        if "fingerprint" not in record or played.packages.get("stepswarm") != self._packages.get("stepswarm"):
            self.earlier[cell, record["seed"]] = played
            return
        self._is_superseded = True
        if played.packages == self._packages and record["fingerprint"] == self._fingerprints.get(cell):
            self.current[cell, record["seed"]] = played

    def add(self, cell: Cell, episode: Episode) -> None:
        record = {"format_version": FORMAT_VERSION, **cell._asdict(), **vars(episode)}
        record |= {
            "settings": self._settings,
            "packages": self._packages,
            "fingerprint": self._fingerprints[cell],
        }
        with self._path.open("a", encoding="utf-8", newline="\n") as file:
            file.write(self._separator + json.dumps(record) + "\n")
        self._separator = ""


@contextmanager
def open_store(
    folder: str | os.PathLike[str], settings: dict[str, Any], fingerprints: Mapping[Cell, str]
) -> Iterator[Store]:
    """The store in `folder`, which is locked against a second comparison until the block ends."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    try:
        held = FileLock(Path(folder, ".lock")).acquire(blocking=False)
    except Timeout as error:
        raise UserValueError(f"another comparison is writing to {folder}") from error
    with held:
        yield Store(Path(folder, FILE_NAME), settings, fingerprints)


def _is_json(text: bytes) -> bool:
    try:
        json.loads(text)
    except (RecursionError, ValueError):
        return False
    return True


def _first_difference(stored: Any, given: Any, name: str, path: tuple[str, ...] = ()) -> str | None:
    if stored == given:
        return None
    if isinstance(stored, dict) and isinstance(given, dict):
        key = next(key for key in stored | given if stored.get(key, ...) != given.get(key, ...))
        return _first_difference(stored.get(key, "absent"), given.get(key, "absent"), name, (*path, key))
    return f"{name}: {'.'.join(path)} was {str(stored)[:80]}, and is now {str(given)[:80]}"
