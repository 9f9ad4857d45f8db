"""Numbers that stand for entries which are not numbers.

Entries are sorted by them, and Python's own hashes differ between processes. A seed would not repeat.
"""

import zlib
from collections.abc import Hashable
from typing import Any

import numpy as np

from stepswarm.envs.inspection.reach import ATOMS, SAMPLED_ITEMS, attributes_of

LEADING, TRAILING = 2**24, 2**28  # Together they fit in a float.


class Codes:
    """Equal just where digests are. The leading bits, which give the order, are alike in every process."""

    def __init__(self) -> None:
        self._given: dict[int, int] = {}

    def of(self, value: Any, digest: Hashable) -> int:
        if (key := hash(digest)) not in self._given:
            self._given[key] = stable_hash(value) % LEADING * TRAILING + hash((key,)) % TRAILING
        return self._given[key]


def stable_hash(value: Any, depth: int = 3) -> int:
    """Of the numbers and texts in the first `depth` levels of `value`."""
    if isinstance(value, (str, bytes)):
        return zlib.crc32(value.encode(errors="surrogatepass") if isinstance(value, str) else value)
    if type(value) in ATOMS:
        return 0 if value is None or value != value else hash(value)
    if type(value) is np.ndarray:
        return 0 if value.dtype.hasobject else zlib.crc32(value.flat[:SAMPLED_ITEMS].tobytes())
    parts = value if isinstance(value, (list, tuple, set, frozenset, dict)) else attributes_of(value)
    if depth == 0 or len(parts) > SAMPLED_ITEMS:
        return 0
    if isinstance(parts, (list, tuple)):
        return hash(tuple(stable_hash(part, depth - 1) for part in parts))
    members = parts.items() if hasattr(parts, "items") else ((part, None) for part in parts)
    return hash(frozenset((stable_hash(key, 0), stable_hash(part, depth - 1)) for key, part in members))
