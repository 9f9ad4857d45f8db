"""The repertoire: what an instruction can compute.

Each operation is defined once, as a plain NumPy function. The search applies it to all walkers at once,
and the exports trace it. None is protected: outside its domain it gives NaN or infinity.
"""

import difflib
import inspect
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from stepswarm.planner.support.arrays import Floats
from stepswarm.planner.support.errors import UserTypeError, UserValueError

LARGEST = 1e150  # Beyond this, squares overflow.
HIDDEN_UNITS = 3
Function = Callable[..., Any]
Repertoire = Sequence[str | Function | tuple[str, Function]]


@dataclass(frozen=True, eq=False)
class Operation:
    """`function` takes `arity` arrays, and works element by element."""

    name: str
    arity: int
    function: Function


def _truth(value: Any) -> Any:
    return np.heaviside(value, 0.0)


def _xor(first: Any, second: Any) -> Any:
    return np.square(_truth(first) - _truth(second))


def _and(first: Any, second: Any) -> Any:
    return _truth(first) * _truth(second)


def _or(first: Any, second: Any) -> Any:
    return _truth(_truth(first) + _truth(second))


def _not(value: Any) -> Any:
    return 1.0 - _truth(value)


def _greater(first: Any, second: Any) -> Any:
    return _truth(first - second)


@dataclass(frozen=True, eq=False)
class Network:
    """One hidden layer of tanh units. `weights` is (units, 4): for each input, the bias, and the output."""

    weights: Floats

    def __call__(self, first: Any, second: Any) -> Any:
        return sum(out * np.tanh(a * first + b * second + bias) for a, b, bias, out in self.weights.tolist())


@dataclass(frozen=True, eq=False)
class OwnFunction:
    """A user's function. One that takes only single numbers is called for each element."""

    function: Function
    takes_arrays: bool

    def __call__(self, *operands: Any) -> Floats:
        # Copies, since the function may work in place.
        arrays = [np.array(operand, dtype=np.float64) for operand in np.broadcast_arrays(*operands)]
        flat = [array.ravel() for array in arrays]
        results = self.function(*flat) if self.takes_arrays else list(map(self._once, *flat))
        return np.asarray(results, dtype=np.float64).reshape(arrays[0].shape)

    def _once(self, *numbers: float) -> float:
        try:
            return float(self.function(*numbers))
        except (ArithmeticError, ValueError):
            return np.nan


_DEFINITIONS: dict[str, dict[str, Function]] = {
    "arithmetic": {"add": np.add, "subtract": np.subtract, "multiply": np.multiply, "divide": np.divide},
    "powers": {"square": np.square, "sqrt": np.sqrt, "power": np.power},
    "trigonometry": {name: getattr(np, name) for name in ("sin", "cos", "tan", "arcsin", "arctan", "tanh")},
    "exponentials": {"exp": np.exp, "log": np.log},
    "extremes": {"min": np.minimum, "max": np.maximum, "abs": np.absolute},
    "logic": {"and": _and, "or": _or, "xor": _xor, "not": _not, "greater": _greater},
}
GROUPS = {group: tuple(members) for group, members in _DEFINITIONS.items()}
GROUPS["networks"] = tuple(f"network{seed}" for seed in range(4))
SYMBOLS = {"add": "+", "subtract": "-", "multiply": "*", "divide": "/", "power": "**"}


def _arity(function: Function) -> int:
    if isinstance(function, np.ufunc):
        return function.nin
    return sum(
        parameter.default is parameter.empty and parameter.kind <= parameter.POSITIONAL_OR_KEYWORD
        for parameter in inspect.signature(function).parameters.values()
    )


BUILT_IN = {
    name: Operation(name, _arity(function), function)
    for members in _DEFINITIONS.values()
    for name, function in members.items()
}


def read_operations(entries: Repertoire) -> tuple[Operation, ...]:
    """The operations for names, names of groups, functions, and pairs (name, function), in order."""
    if isinstance(entries, str) or not hasattr(entries, "__len__") or len(entries) == 0:
        raise UserValueError(f"operations must be a list of names or functions, not {entries!r}")
    operations: list[Operation] = []
    for entry in entries:
        if isinstance(entry, str):
            operations += map(_named, GROUPS.get(entry, [entry]))
        else:
            own = _own(*entry) if isinstance(entry, tuple) else _own(getattr(entry, "__name__", ""), entry)
            if own.name not in BUILT_IN and any(other.name == own.name for other in operations):
                raise UserValueError(f"operations has two functions named {own.name!r}")
            operations.append(own)
    return tuple(operations)


def _named(name: str) -> Operation:
    if name in BUILT_IN:
        return BUILT_IN[name]
    if match := re.fullmatch(r"network([0-9]{1,9})", name):
        return Operation(
            name, 2, Network(np.random.default_rng(int(match[1])).normal(size=(HIDDEN_UNITS, 4)))
        )
    names = [*GROUPS, *BUILT_IN]
    close = difflib.get_close_matches(name.lower(), names, n=1)
    hint = f"did you mean {close[0]!r}?" if close else f"choose from {', '.join(names)}"
    raise UserValueError(f"operations has an unknown name, {name!r}: {hint}")


def _own(name: str, function: Function) -> Operation:
    if not callable(function):
        raise UserTypeError(f"each of operations must be a name or a function, not {function!r}")
    if name in BUILT_IN and BUILT_IN[name].function is function:
        return BUILT_IN[name]
    if not (isinstance(name, str) and name.isidentifier()) or name in BUILT_IN:
        raise UserValueError(
            f"a function in operations needs a name of its own, not {name!r}: give ('its_name', function)"
        )
    try:
        arity = _arity(function)
    except ValueError:
        arity = 1  # Some of Python's own, such as math.log, have no signature.
    if arity not in (1, 2):
        raise UserValueError(f"the operation {name!r} must take one or two numbers, not {arity}")
    try:
        with np.errstate(all="ignore"):
            takes_arrays = np.shape(function(*np.full((arity, 3), 0.5))) == (3,)
    except (TypeError, ValueError):
        takes_arrays = False
    return Operation(name, arity, OwnFunction(function, takes_arrays))
