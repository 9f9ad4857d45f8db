"""The folder of compiled kernels. Numba's own lies in the package, and misses an edit to a callee's file."""

import functools
import hashlib
import shutil
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba
from platformdirs import user_cache_path

KEPT_FOLDERS = 12  # The most recently written.


@functools.cache
def source_folder(package: str) -> Path:
    """A folder named for the source of `package` and of the planner: all that its kernels can reach."""
    modules = (sys.modules[name] for name in sorted({package, "stepswarm.planner"}))
    homes = [Path(home) for module in modules for home in getattr(module, "__path__", ())]
    sources = b"".join(path.read_bytes() for home in homes for path in sorted(home.rglob("*.py")))
    root = Path(vars(numba.config)["CACHE_DIR"] or user_cache_path(), "stepswarm", "kernels")
    folder = root / hashlib.sha256(sources + numba.__version__.encode()).hexdigest()[:16]
    with suppress(OSError):
        others = [] if folder.exists() else sorted(root.iterdir(), key=lambda each: -each.stat().st_mtime)
        for old in others[KEPT_FOLDERS:]:
            shutil.rmtree(old)
    return folder


def kernel_folder(function: Callable[..., Any]) -> str:
    """The `source_folder` of the package that holds `function`."""
    return str(source_folder(".".join(function.__module__.split(".")[:2])))
