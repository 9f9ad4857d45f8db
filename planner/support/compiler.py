"""The decorators that compile our loops, with Numba. Compiled code checks no bounds: its caller validates."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

import numba
from llvmlite import ir
from numba import extending
from numba.core import boxing

from stepswarm.planner.support.cache import KernelCache
from stepswarm.planner.support.pipeline import CalleePipeline, Kernel, KernelPipeline

Function = TypeVar("Function", bound=Callable[..., Any])
Record = TypeVar("Record", bound=type)

# Without its runtime Numba cannot allocate, but need not count references, which outweighs a short loop.
_LEAN: dict[str, Any] = {"error_model": "numpy", "_nrt": False, "fastmath": False}
# Each wrapper that is left out makes the first run start sooner.
_CALLEE = _LEAN | {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "pipeline_class": CalleePipeline}
_INLINED = _CALLEE | {"forceinline": True}
# Sums may be reordered, so that they use vector instructions. NaN keeps its meaning.
_ANY_ORDER = {"reassoc", "contract"}
_METHODS: dict[str, dict[type, Callable[..., Any]]] = {}
# Numba's type hints leave out some of what these take.
_njit: Any = numba.njit
_hooks: Any = extending


def _compile(function: Function, **options: Any) -> Function:
    options = {"error_model": "numpy", "nogil": True, "no_cfunc_wrapper": True} | options
    if options.get("_nrt", True) or vars(numba.config)["DISABLE_JIT"]:
        dispatcher = _njit(**options)(function)
    else:
        dispatcher = Kernel(function, {}, options | {"nopython": True}, KernelPipeline)
        dispatcher.callee = _njit(**_CALLEE)(function)
        dispatcher.entries = {}
    # Where no folder can be written, each process compiles for itself.
    with suppress(RuntimeError):
        dispatcher._cache = KernelCache(function)
    return cast(Function, dispatcher)


def kernel(function: Function) -> Function:
    """Compile `function` on first use, and cache the result on disk."""
    return _compile(function)


def summing_kernel(function: Function) -> Function:
    """A kernel that may reorder its sums."""
    return _compile(function, fastmath=_ANY_ORDER)


def in_place(function: Function) -> Function:
    """A kernel that allocates nothing."""
    return _compile(function, **_LEAN)


def addressable(function: Function) -> Function:
    """An `in_place` kernel that `address_of` can find."""
    return _compile(function, no_cfunc_wrapper=False, **_LEAN)


def inlined(function: Function) -> Function:
    """Compile a helper into the kernels that call it, so that loops vectorise. Python cannot call it."""
    return cast(Function, _njit(**_INLINED)(function))


def summing(function: Function) -> Function:
    """An inlined helper that may reorder its sums."""
    return cast(Function, _njit(**_INLINED | {"fastmath": _ANY_ORDER})(function))


def template(function: Function) -> Function:
    """Paste a loop that takes a function into each kernel that calls it. A real call cannot be cached."""
    return cast(Function, _njit(inline="always")(function))


class _WithMethods(numba.types.NamedTuple):
    """A type of our own, so that our methods cannot hide the fields of anyone else's named tuples."""


_hooks.register_model(_WithMethods)(_hooks.models.TupleModel)
_hooks.unbox(_WithMethods)(boxing.unbox_tuple)


def with_methods(record: Record) -> Record:
    """Let `in_place` kernels call the public methods of a NamedTuple class, as Python does."""
    kind: Any = _WithMethods
    _hooks.typeof_impl.register(record)(lambda value, _: kind(list(map(numba.typeof, value)), record))
    for name, method in vars(record).items():
        if inspect.isfunction(method) and not name.startswith("_"):
            if name not in _METHODS:
                _declare(method, _METHODS.setdefault(name, {}))
            _METHODS[name][record] = method
    return record


def _declare(first: Callable[..., Any], methods: dict[type, Callable[..., Any]]) -> None:
    """Numba looks a method up by name alone, so all those of one name take the arguments of the first."""

    def choose(self: Any, *arguments: Any) -> Callable[..., Any] | None:
        return methods.get(self.instance_class)

    vars(choose)["__signature__"] = inspect.signature(first)
    _hooks.overload_method(_WithMethods, first.__name__, strict=False, jit_options=_INLINED)(choose)


def _call_address(typing: Any, address: Any, first: Any, second: Any, third: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        # A kernel's C wrapper takes its arguments as Numba holds them, and returns a null pointer for None.
        shape = ir.FunctionType(context.get_value_type(numba.none), [value.type for value in values[1:]])
        return builder.call(builder.inttoptr(values[0], shape.as_pointer()), values[1:])

    return numba.none(address, first, second, third), emit


def address_of(function: Any, *arguments: Any) -> int:
    """Where `call_address` finds a kernel that returns nothing, for arguments of exactly these types."""
    types = tuple(map(numba.typeof, arguments))
    function.compile(types)
    return int(numba.types.CompileResultWAP(function.overloads[types]).__wrapper_address__())


# For compiled code only.
call_address: Callable[[int, Any, Any, Any], None] = _hooks.intrinsic(_call_address)
