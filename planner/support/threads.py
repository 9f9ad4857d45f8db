"""Keeping BLAS to one thread, for matrix products that are too small to gain from more.

Its idle threads spin. Beside a second busy process, that makes such products many times slower.
"""

import functools
import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from threadpoolctl import ThreadpoolController


class BlasLimit:
    """The limit is the whole process's, so only the last thread to leave restores it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._n_holders = 0
        self._held = ExitStack()

    @functools.cached_property
    def _libraries(self) -> ThreadpoolController:
        return ThreadpoolController().select(user_api="blas")

    def after_fork(self) -> None:
        self._lock = threading.Lock()

    @contextmanager
    def __call__(self) -> Iterator[None]:
        with self._lock:
            if self._n_holders == 0:
                self._held.enter_context(self._libraries.limit(limits=1))
            self._n_holders += 1
        try:
            yield
        finally:
            with self._lock:
                self._n_holders -= 1
                if self._n_holders == 0:
                    self._held.close()


one_blas_thread = BlasLimit()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=one_blas_thread.after_fork)
