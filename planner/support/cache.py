"""The cache of compiled kernels. Numba's own lies in the package, and misses an edit to a callee's file."""

import functools
import hashlib
import shutil
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba
from numba.core import caching, config
from platformdirs import user_cache_path

KEPT_FOLDERS = 12  # The most recently written.
_numba: Any = caching


@functools.cache
def source_folder(package: str) -> Path:
    """A folder named for the source of `package` and of the planner: all that its kernels can reach."""
    modules = (sys.modules[name] for name in sorted({package, "stepswarm.planner"}))
    homes = [
        Path(origin_features) for module in modules for origin_features in getattr(module, "__path__", ())
    ]
    sources = b"".join(
        path.read_bytes() for origin_features in homes for path in sorted(origin_features.rglob("*.py"))
    )
    root = Path(vars(config)["CACHE_DIR"] or user_cache_path(), "stepswarm", "kernels")
    folder = root / hashlib.sha256(sources + numba.__version__.encode()).hexdigest()[:16]
    with suppress(OSError):
        others = [] if folder.exists() else sorted(root.iterdir(), key=lambda each: -each.stat().st_mtime)
        for old in others[KEPT_FOLDERS:]:
            shutil.rmtree(old)
    return folder


class _Locator(_numba.UserProvidedCacheLocator):  # type: ignore[misc]
    def __init__(self, function: Any, file: str) -> None:
        self._py_file = file
        self._lineno = f"{function.__module__}-{function.__code__.co_firstlineno}"
        self._cache_path = str(source_folder(".".join(function.__module__.split(".")[:2])))

    @classmethod
    def from_function(cls, function: Any, file: str) -> Any:
        with suppress(OSError):
            (locator := cls(function, file)).ensure_cache_path()
            return locator


class KernelCache(_numba.FunctionCache):  # type: ignore[misc]
    """A damaged file or a full disk costs a compilation, and nothing else."""

    _impl_class = type("Implementation", (_numba.CompileResultCacheImpl,), {"_locator_classes": [_Locator]})

    def load_overload(self, *arguments: Any) -> Any:
        try:
            return super().load_overload(*arguments)
        except Exception:  # Unpickling raises many kinds at damaged bytes.
            with suppress(OSError):
                self.flush()

    def save_overload(self, *arguments: Any) -> None:
        with suppress(OSError):
            super().save_overload(*arguments)
