"""Array types.

Shapes in docstrings use one set of axis names:

    walkers     one entry for each walker
    steps       consecutive environment steps
    width       the numbers in one flattened action
    choices     the entries of one flattened action mask
    features    the coordinates in which distances are measured
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Singles = NDArray[np.float32]
Integers = NDArray[np.int64]
Flags = NDArray[np.bool_]
States = NDArray[Any]
Places = NDArray[np.uint32]  # Indices with no sign, which a kernel need not test for wrapping around.
Stored = dict[str, NDArray[Any]]  # What has been learnt, by dotted names.


def under(prefix: str, stored: Stored) -> Stored:
    """`stored`, with `prefix` before each name."""
    return {f"{prefix}.{name}": array for name, array in stored.items()}


def part(prefix: str, stored: Stored) -> Stored:
    """The inverse of `under`."""
    return {name[len(prefix) + 1 :]: array for name, array in stored.items() if name.startswith(f"{prefix}.")}
