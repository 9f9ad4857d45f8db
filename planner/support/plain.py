"""What pipeline.py gives, by Numba's documented parts alone. Kernels compile and run more slowly."""

import functools
import threading
from collections.abc import Callable, Hashable
from typing import Any

import numba

from stepswarm.planner.support.cache import kernel_folder

_numba: Any = numba

LOCK = threading.RLock()
INLINED: dict[str, Any] = {"error_model": "numpy", "fastmath": False, "forceinline": True}


def compile_kernel(function: Callable[..., Any], allocates: bool, has_address: bool, **options: Any) -> Any:
    # Numba reads the cache's place as a function is decorated.
    usual = _numba.config.CACHE_DIR
    _numba.config.CACHE_DIR = kernel_folder(function)
    try:
        return _numba.njit(cache=True, **options)(function)
    except RuntimeError:  # Where no folder can be written, each process compiles for itself.
        return _numba.njit(**options)(function)
    finally:
        _numba.config.CACHE_DIR = usual


def call_as(kernel: Any, key: Hashable, *arguments: Any) -> Any:
    return kernel(*arguments)


def find_address(kernel: Any, types: tuple[Any, ...]) -> int:
    return int(_callback(kernel, types).address)


@functools.cache  # The address is valid for as long as its callback lives.
def _callback(kernel: Any, types: tuple[Any, ...]) -> Any:
    return _numba.cfunc(numba.none(*types), error_model="numpy")(kernel.py_func)
