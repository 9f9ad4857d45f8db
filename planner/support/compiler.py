"""The decorators that compile our loops, with Numba. Compiled code checks no bounds: its caller validates."""

import importlib
import inspect
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar, cast

import numba
from llvmlite import ir
from numba import extending

Function = TypeVar("Function", bound=Callable[..., Any])
Record = TypeVar("Record", bound=type)

TESTED_RELEASES = ("0.68",)  # Of Numba. On any other, we use none of its private parts.
_is_tested = ".".join(numba.__version__.split(".")[:2]) in TESTED_RELEASES
_backend: Any = importlib.import_module(f"{__package__}.{'pipeline' if _is_tested else 'plain'}")

LOCK = _backend.LOCK  # It is held while LLVM works.
# Sums may be reordered, so that they use vector instructions. NaN keeps its meaning.
_ANY_ORDER = {"reassoc", "contract"}
_METHODS: dict[str, dict[type, Callable[..., Any]]] = {}
_ADDRESSES: dict[object, int] = {}
# Numba's type hints leave out some of what these take.
_njit: Any = numba.njit
_hooks: Any = extending


def _compile(
    function: Function, allocates: bool = True, has_address: bool = False, **options: Any
) -> Function:
    options |= {"error_model": "numpy", "nogil": True}
    allocates |= bool(vars(numba.config)["DISABLE_JIT"])
    return cast(Function, _backend.compile_kernel(function, allocates, has_address, **options))


def kernel(function: Function) -> Function:
    """Compile `function` on first use, and cache the result on disk."""
    return _compile(function)


def summing_kernel(function: Function) -> Function:
    """A kernel that may reorder its sums."""
    return _compile(function, fastmath=_ANY_ORDER)


def in_place(function: Function) -> Function:
    """A kernel that allocates nothing."""
    return _compile(function, allocates=False)


def addressable(function: Function) -> Function:
    """An `in_place` kernel that `address_of` can find."""
    return _compile(function, allocates=False, has_address=True)


def inlined(function: Function) -> Function:
    """Compile a helper into the kernels that call it, so that loops vectorise. Python cannot call it."""
    return cast(Function, _njit(**_backend.INLINED)(function))


def summing(function: Function) -> Function:
    """An inlined helper that may reorder its sums."""
    return cast(Function, _njit(**_backend.INLINED | {"fastmath": _ANY_ORDER})(function))


def template(function: Function) -> Function:
    """Paste a loop that takes a function into each kernel that calls it. A real call cannot be cached."""
    return cast(Function, _njit(inline="always")(function))


class _WithMethods(numba.types.NamedTuple):
    """A type of our own, so that our methods cannot hide the fields of anyone else's named tuples."""


_hooks.register_model(_WithMethods)(_hooks.models.TupleModel)


@_hooks.unbox(_WithMethods)  # type: ignore[untyped-decorator]
def _unbox(kind: Any, value: Any, boxer: Any) -> Any:
    plain: Any = numba.types.NamedTuple
    return boxer.unbox(plain(kind.types, kind.instance_class), value)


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
    _hooks.overload_method(_WithMethods, first.__name__, strict=False, jit_options=_backend.INLINED)(choose)


def _call_address(typing: Any, address: Any, first: Any, second: Any, third: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        # A kernel's C wrapper takes its arguments as Numba holds them, and returns a null pointer for None.
        shape = ir.FunctionType(context.get_value_type(numba.none), [value.type for value in values[1:]])
        return builder.call(builder.inttoptr(values[0], shape.as_pointer()), values[1:])

    return numba.none(address, first, second, third), emit


def address_of(function: Any, *arguments: Any) -> int:
    """Where `call_address` finds a kernel that returns nothing. It always takes arguments of these types."""
    if function not in _ADDRESSES:
        _ADDRESSES[function] = int(_backend.find_address(function, tuple(map(numba.typeof, arguments))))
    return _ADDRESSES[function]


class Call(NamedTuple):
    """A kernel's address, with the first of its three arguments."""

    address: int
    data: Any


def call_as(function: Any, key: object, *arguments: Any) -> Any:
    """Call an `in_place` kernel, with `arguments` of the same types as in any earlier call with `key`.

    For named tuples of arrays, finding the types takes longer than a short loop.
    """
    return _backend.call_as(function, key, *arguments)


# For compiled code only.
call_address: Callable[[int, Any, Any, Any], None] = _hooks.intrinsic(_call_address)
