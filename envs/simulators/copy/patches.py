"""Replacing functions for the length of a simulation, and for its thread alone."""

import functools
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from stepswarm.envs.inspection.reach import MISSING, Binding

_LOCK = threading.Lock()


class Patches:
    """A set of replacements. Each acts only in a thread that is inside `applied`; others get the original.

    Attributes:
        local: Its `context` is what the thread gave to `applied`, or None.
    """

    def __init__(self) -> None:
        self.local = _Local()
        self._shims: dict[int, tuple[Any, Any]] = {}
        self._homes: list[tuple[Binding, Any, Any]] = []
        self._applied: list[tuple[Binding, Any, Any]] = []
        self._followed: list[tuple[int, Callable[..., Any]]] = []
        self._n_users = 0

    def add(self, home: Binding, replacement: Callable[..., Any], *, follows: bool = False) -> None:
        """Have calls of the function or class at `home` go to `replacement(context, original, ...)`.

        If it `follows`, so do calls of whatever another library later puts there.
        """
        if follows:
            self._followed.append((len(self._homes), replacement))
        self._homes.append(self._patch(home, replacement))

    def _patch(self, home: Binding, replacement: Callable[..., Any]) -> tuple[Binding, Any, Any]:
        held, local = home.get(), self.local
        original = getattr(home.owner, home.name) if held is MISSING else held  # A class may inherit it.

        def shim(*arguments: Any, **keywords: Any) -> Any:
            if local.context is None:
                return original(*arguments, **keywords)
            return replacement(local.context, original, *arguments, **keywords)

        made = _as_class(original, shim) if isinstance(original, type) else functools.wraps(original)(shim)
        return home, *self._shims.setdefault(id(original), (held, made))

    @contextmanager
    def applied(self, context: Any, aliases: Iterable[Binding] = ()) -> Iterator[None]:
        """Among `aliases` may be further names for the originals, as `from random import random` makes."""
        others = [(alias, *found) for alias in aliases if (found := self._shims.get(id(alias.get())))]
        outer, self.local.context = self.local.context, context
        with _LOCK:
            self._n_users += 1
            for place, replacement in self._followed if self._n_users == 1 else ():
                home, original, _ = self._homes[place]
                if home.get() is not original:
                    self._homes[place] = self._patch(home, replacement)
            for patch in self._homes + others if self._n_users == 1 else others:
                if _swap(*patch):
                    self._applied.append(patch)
        try:
            yield
        finally:
            self.local.context = outer
            with _LOCK:
                self._n_users -= 1
                if not self._n_users:
                    for binding, original, shim in self._applied:
                        _swap(binding, shim, original)
                    self._applied.clear()


def _swap(binding: Binding, old: Any, new: Any) -> bool:
    """Replace `old` by `new`, unless someone else has put another value there."""
    owner, name = binding
    is_plain = type(owner) is dict  # This runs some hundred times for each batch.
    if (owner.get(name) if is_plain else binding.get()) is not old:
        return False
    if is_plain:
        owner[name] = new
    else:
        binding.set(new)
    return True


class _Local(threading.local):
    context: Any = None


def _as_class(original: type, shim: Callable[..., Any]) -> type:
    """A class that is called as `shim` is, and that `isinstance` cannot tell from `original`."""

    class Kind(type):
        def __call__(cls, *arguments: Any, **keywords: Any) -> Any:
            return shim(*arguments, **keywords) if cls is made else super().__call__(*arguments, **keywords)

        def __instancecheck__(cls, instance: Any) -> bool:
            return isinstance(instance, original) if cls is made else super().__instancecheck__(instance)

    made = Kind(original.__name__, (original,), {})
    return made
