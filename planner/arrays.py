"""Array types, and the decorator that compiles a loop over them.

Shapes in docstrings use one set of axis names:

    walkers     one entry for each walker
    steps       consecutive environment steps
    width       the numbers in one flattened action
    choices     the entries of one flattened action mask
    features    the coordinates in which distances are measured
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]
Flags = NDArray[np.bool_]
States = NDArray[Any]

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function) -> Function:
    """Compile `function` on first use, and cache the result on disk.

    A kernel checks no bounds, so its caller validates. Kernels that call each other share a module,
    because the cache does not notice an edit to a callee in another file.
    """
    return cast(Function, numba.njit(cache=True, error_model="numpy", nogil=True)(function))


def summing_kernel(function: Function) -> Function:
    """A kernel that may reorder its sums, so that they use vector instructions. NaN keeps its meaning."""
    compile_ = numba.njit(cache=True, error_model="numpy", nogil=True, fastmath={"reassoc", "contract"})
    return cast(Function, compile_(function))


def inlined(function: Function) -> Function:
    """Compile a scalar helper into the kernels that call it, so that their loops can be vectorised."""
    return cast(Function, numba.njit(error_model="numpy", forceinline=True)(function))


def template(function: Function) -> Function:
    """Paste a loop that takes a function into each kernel that calls it. A real call cannot be cached."""
    return cast(Function, numba.njit(inline="always")(function))
