"""States on the device. A planner holds only their numbers, so that it clones them by index."""

import sys
import threading
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from stepswarm.planner.support.arrays import Integers, States

FIRST_SLOT = 512  # Python shares smaller numbers. Slot 0 takes what padding writes.
FIRST_BYTES = 2**26
FIRST_SLOTS = (2**12, 2**17)
SIZES = (64, 512, 4096)  # Batches are padded to one of these.

_written = jax.jit(lambda pool, slots, words: pool.at[slots].set(words), donate_argnums=0)
_taken = jax.jit(lambda pool, slots: pool[slots])


def padded(array: Any, size: int | None = None) -> Any:
    """`array`, with zeros after it to the next of `SIZES`, or to a multiple of the last."""
    size = size or next((each for each in SIZES if each >= len(array)), len(array) + -len(array) % SIZES[-1])
    whole = np.zeros((size, *array.shape[1:]), array.dtype)
    whole[: len(array)] = array
    return whole


class Pool:
    """A state's handle is the Python object for its slot's number. A slot is free once nothing holds that.

    Attributes:
        words: (slots, words) it is replaced at each write.
        lock: For as long as `words` is in use.
        particles: By slot, for a root with hidden state, the handles of the states to step in its place.
    """

    def __init__(self, n_words: int, word: Any) -> None:
        count = int(np.clip(FIRST_BYTES // (n_words * word.itemsize), *FIRST_SLOTS))
        self.words = jnp.zeros((count, n_words), word)
        self.lock = threading.RLock()
        self._handles = np.arange(count).astype(object)
        self._free = np.arange(FIRST_SLOT, count)
        self._unheld = self._holders()[-1]
        self.particles: dict[int, States] = {}

    def _holders(self) -> Integers:
        return np.fromiter(map(sys.getrefcount, self._handles), np.int64, len(self._handles))

    def allocate(self, count: int) -> tuple[States, Integers]:
        """(count,) handles, and their slots."""
        if count > len(self._free):
            holders = self._holders()
            self._free = FIRST_SLOT + np.flatnonzero(holders[FIRST_SLOT:] == self._unheld)
            for slot in [slot for slot in self.particles if holders[slot] == self._unheld]:
                del self.particles[slot]
            while len(self._free) < count + len(self._handles) // 4:
                more = np.arange(len(self._handles), 2 * len(self._handles))
                self.words = jnp.concatenate([self.words, jnp.zeros_like(self.words)])
                self._handles = np.concatenate([self._handles, more.astype(object)])
                self._free = np.concatenate([self._free, more])
        slots = self._free[:count]
        self._free = self._free[count:]
        return self._handles[slots], slots

    def put(self, words: Any) -> States:
        """(states,) handles for `words` (states, words)."""
        with self.lock:
            handles, slots = self.allocate(len(words))
            size = 1 if len(words) == 1 else None
            self.words = _written(self.words, padded(slots, size), padded(words, size))
            return handles

    def get(self, handles: States) -> Any:
        """(states, words)"""
        with self.lock:
            slots = padded(handles.astype(np.int64), 1 if len(handles) == 1 else None)
            return np.asarray(_taken(self.words, slots))[: len(handles)]
