"""Tables that a simulated step loads from a file. They are kept by name, so that they can be replaced."""

import copy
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
LOADED: dict[str, Any] = {}
_STAMPS: dict[str, Any] = {}  # For each of those, the file's time and size, and the loader's other arguments.


def _load(_: Any, original: Any, *arguments: Any, **keywords: Any) -> Any:
    source = arguments[0] if arguments else None
    path = source if isinstance(source, (str, os.PathLike)) else getattr(source, "name", None)
    if not (isinstance(path, (str, os.PathLike)) and os.path.isfile(path)):
        return original(*arguments, **keywords)
    name = os.fspath(path)
    status = os.stat(path)
    stamp = status.st_ino, status.st_mtime_ns, status.st_size, repr((arguments[1:], keywords))
    if _STAMPS.get(name) != stamp:
        table = original(*arguments, **keywords)
        if not (isinstance(table, (list, dict)) or hasattr(table, "__array__")):
            return table
        LOADED[name] = table
        _STAMPS[name] = stamp
    return copy.deepcopy(LOADED[name])


class Loaders:
    """The replacements for those loaders that the code in `reach` names."""

    def __init__(self, reach: Reach) -> None:
        self._patches: Patches | None = None
        for module, names in LOADERS.items():
            for name in reach.names.intersection(names) if module in sys.modules else ():
                self._patches = self._patches or Patches()
                self._patches.add(Binding(vars(sys.modules[module]), name), _load)

    def applied(self, aliases: Iterable[Binding]) -> AbstractContextManager[None]:
        return nullcontext() if self._patches is None else self._patches.applied(self, aliases)
