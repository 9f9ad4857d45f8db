"""Tables that a simulated step loads from a file. They are kept by name, so that they can be replaced."""

import builtins
import copy
import io
import os
import sys
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from stepswarm.envs.inspection.reach import Binding, Reach
from stepswarm.envs.simulators.copy.patches import Patches

LOADERS = {
    "numpy": ("load", "loadtxt", "genfromtxt"),
    "pandas": ("read_csv", "read_excel", "read_json", "read_parquet"),
    "json": ("load",),
}
OPENERS = ("open", "read_text")
LOADED: dict[str, Any] = {}
_STAMPS: dict[str, Any] = {}  # For each of those, the file's time and size, and the loader's other arguments.


def _stamp(path: Any, *settings: Any) -> Any:
    """Equal for equal readings of one file; or None unless `path` names a file."""
    if not (isinstance(path, (str, os.PathLike)) and os.path.isfile(path)):
        return None
    status = os.stat(path)
    return status.st_ino, status.st_mtime_ns, status.st_size, repr(settings)


def _load(_: Any, original: Any, *arguments: Any, **keywords: Any) -> Any:
    source = arguments[0] if arguments else None
    path: Any = source if isinstance(source, (str, os.PathLike)) else getattr(source, "name", None)
    if (stamp := _stamp(path, arguments[1:], keywords)) is None:
        return original(*arguments, **keywords)
    name = os.fspath(path)
    if _STAMPS.get(name) != stamp:
        table = original(*arguments, **keywords)
        if not (isinstance(table, (list, dict)) or hasattr(table, "__array__")):
            return table
        LOADED[name] = table
        _STAMPS[name] = stamp
    return copy.deepcopy(LOADED[name])


class _Text(io.StringIO):
    name: str


def _open(_: Any, original: Any, *arguments: Any, **keywords: Any) -> Any:
    """A file that is opened to read text is a table of its lines."""
    file = original(*arguments, **keywords)
    is_read = type(file) is io.TextIOWrapper and not file.writable()
    if not is_read or (stamp := _stamp(file.name, arguments[1:], keywords)) is None:
        return file
    name = f"the lines of {os.fspath(file.name)}"
    with file:
        if _STAMPS.get(name) != stamp:
            LOADED[name] = file.readlines()
            _STAMPS[name] = stamp
    text = _Text("".join(LOADED[name]), newline="")
    text.name = file.name
    return text


class Loaders:
    """The replacements for those loaders that the code in `reach` names."""

    def __init__(self, reach: Reach) -> None:
        self._patches: Patches | None = None
        for module, names in LOADERS.items():
            for name in reach.names.intersection(names) if module in sys.modules else ():
                self._patches = self._patches or Patches()
                self._patches.add(Binding(vars(sys.modules[module]), name), _load)
        if not reach.names.isdisjoint(OPENERS):
            self._patches = self._patches or Patches()
            for owner in (builtins, io):
                self._patches.add(Binding(vars(owner), "open"), _open)

    def applied(self, aliases: Iterable[Binding]) -> AbstractContextManager[None]:
        return nullcontext() if self._patches is None else self._patches.applied(self, aliases)
