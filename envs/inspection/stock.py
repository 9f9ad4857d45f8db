"""Whether a library's class still steps as it was written, so that a fast path may stand in for it."""

import inspect
import os
import sys
import types
from typing import Any, NamedTuple

from stepswarm.envs.inspection.reach import MISSING, Reach, package_of


class Verdict(NamedTuple):
    """What was found for a class, which holds while its methods and its module's functions stay the same.

    Attributes:
        methods: By name, those that `step` can reach.
        functions: (module dictionary, name, value) for the functions that those call.
    """

    is_unchanged: bool
    methods: dict[str, Any]
    functions: list[tuple[dict[str, Any], str, Any]]

    def holds(self, kind: type) -> bool:
        for name, method in self.methods.items():
            if getattr(kind, name, None) is not method:
                return False
        return all(names.get(name) is value for names, name, value in self.functions)


_VERDICTS: dict[type, Verdict] = {}


def is_unchanged(env: Any) -> bool:
    """Whether nothing that `env.step` can call has been replaced: on a class, in a module or on `env`."""
    kind = type(env)
    verdict = _VERDICTS.get(kind)
    if verdict is None or not verdict.holds(kind):
        verdict = _VERDICTS[kind] = _judge(kind)
    return verdict.is_unchanged and verdict.methods.keys().isdisjoint(env.__dict__)


def _judge(kind: type) -> Verdict:
    reach = Reach([object.__new__(kind)], ["step"])
    called = [(binding, value) for binding in reach.bindings if callable(value := binding.get())]
    named = [(binding, value) for binding, value in called if not binding.name.startswith("__")]
    members = {name: inspect.getattr_static(kind, name, MISSING) for name in reach.names}
    return Verdict(
        all(is_written_by(value, binding.name, kind) for binding, value in named),
        # A class method is bound anew each time that it is read.
        {
            name: getattr(kind, name)
            for name, member in members.items()
            if callable(member) and getattr(kind, name) is getattr(kind, name)
        },
        [(binding.owner, binding.name, value) for binding, value in named if isinstance(binding.owner, dict)],
    )


def is_written_by(value: Any, name: str, kind: type) -> bool:
    """Whether `value` was defined under `name`, and if in Python, by the library that `kind` belongs to."""
    value = value.__func__ if isinstance(value, staticmethod) else value
    if isinstance(value, type):
        return True
    if not isinstance(value, types.FunctionType):
        return getattr(value, "__name__", None) == name and not isinstance(value, types.MethodType)
    # `functools.wraps` copies a function's names, but not those of its code.
    code = value.__code__
    home = value.__globals__.get("__name__")
    owner = code.co_qualname.rpartition(".")[0]
    return (
        code.co_name == name
        and owner in ("", *(base.__name__ for base in kind.__mro__))
        and package_of(home) in {package_of(base.__module__) for base in kind.__mro__}
        and os.path.basename(code.co_filename) == os.path.basename(sys.modules[str(home)].__file__ or "")
    )
