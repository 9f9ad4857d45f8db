"""Replacing library functions while the env's code runs."""

import functools
import types
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from stepswarm.envs.inspection.reach import MISSING, Binding

FUNCTIONS = (type, types.FunctionType, types.BuiltinFunctionType, types.MethodType)


class Patches:
    """A set of replacements, which act while there is a `context`.

    Attributes:
        context: The first argument of each replacement; or None, to call the originals.
        is_permanent: Whether they stay in place, as they do in a child process.
    """

    def __init__(self) -> None:
        self.context: Any = None
        self.is_permanent = False
        self._homes: list[tuple[Binding, Any]] = []
        self._shims: dict[Any, Any] = {}

    def add(self, home: Binding, replacement: Callable[..., Any]) -> None:
        """Have calls of the function or class at `home` go to `replacement(context, original, ...)`."""
        # A class may inherit it.
        original = getattr(home.owner, home.name) if home.get() is MISSING else home.get()

        def shim(*arguments: Any, **keywords: Any) -> Any:
            if self.context is None:
                return original(*arguments, **keywords)
            return replacement(self.context, original, *arguments, **keywords)

        made = _as_class(original, shim) if isinstance(original, type) else functools.wraps(original)(shim)
        self._homes.append((home, self._shims.setdefault(original, made)))

    def install(self) -> None:
        """Put the replacements in place for the life of this process."""
        self.is_permanent = True
        for home, shim in self._homes:
            home.set(shim)

    def redirect(self, aliases: Iterable[Binding]) -> None:
        """After `install`, replace further names for the originals, as `from os import remove` makes."""
        for alias, shim in self._among(aliases) if self.is_permanent else ():
            alias.set(shim)

    def _among(self, aliases: Iterable[Binding]) -> list[tuple[Binding, Any]]:
        values = ((alias, alias.get()) for alias in aliases)
        return [
            (alias, self._shims[value])
            for alias, value in values
            if isinstance(value, FUNCTIONS) and value in self._shims
        ]

    @contextmanager
    def applied(self, context: Any, aliases: Iterable[Binding] = ()) -> Iterator[None]:
        """Give the replacements `context`. Unless they are permanent, also put them in place meanwhile."""
        patches = [] if self.is_permanent else self._homes + self._among(aliases)
        originals = [(binding, binding.get()) for binding, _ in patches]
        outer = self.context
        try:
            self.context = context
            for binding, shim in patches:
                binding.set(shim)
            yield
        finally:
            self.context = outer
            for binding, original in originals:
                binding.set(original)


def _as_class(original: type, shim: Callable[..., Any]) -> type:
    """A class that is called as `shim` is, and that `isinstance` cannot tell from `original`."""

    class Kind(type):
        def __call__(cls, *arguments: Any, **keywords: Any) -> Any:
            return shim(*arguments, **keywords) if cls is made else super().__call__(*arguments, **keywords)

        def __instancecheck__(cls, instance: Any) -> bool:
            return isinstance(instance, original) if cls is made else super().__instancecheck__(instance)

    made = Kind(original.__name__, (original,), {})
    return made
