"""CasADi's functions, in plain Python that can be traced. Each is already a list of operations on numbers."""

import sys
from typing import Any

import numpy as np

from stepswarm.envs.simulators.compiled.library.prelude import approximately
from stepswarm.envs.simulators.compiled.library.scipy_prelude import Integrator

# The default tolerances of CasADi's CVODES and IDAS.
RELATIVE_TOLERANCE = 1e-6
ABSOLUTE_TOLERANCE = 1e-8


def _twice(value: float) -> float:
    return 2 * value


def _value_or_zero(test: float, value: float) -> float:
    return value if test else 0.0


# By CasADi's names, the operations that NumPy does not know by the same name.
RENAMED: dict[str, Any] = {
    "SUB": np.subtract,
    "MUL": np.multiply,
    "DIV": np.divide,
    "NEG": np.negative,
    "INV": np.reciprocal,
    "SQ": np.square,
    "CONSTPOW": np.power,
    "LT": np.less,
    "LE": np.less_equal,
    "EQ": np.equal,
    "NE": np.not_equal,
    "NOT": np.logical_not,
    "AND": np.logical_and,
    "OR": np.logical_or,
    "TWICE": _twice,
    "IF_ELSE_ZERO": _value_or_zero,
    "REMAINDER": None,  # NumPy's has another sign.
}


def listing_of(function: Any, _: Any = None) -> tuple[Any, ...] | None:
    """The `_listing` of a `Function`, for one of CasADi's that is only arithmetic; or None."""
    library = sys.modules.get("casadi")
    if library is None or type(function) is not library.Function:
        return None
    try:
        function = function.expand()
    except RuntimeError:  # It calls a solver.
        return None
    names = {code: name.removeprefix("OP_") for name, code in vars(library).items() if name.startswith("OP_")}
    sizes = tuple(function.numel_in(place) for place in range(function.n_in()))
    outputs = [np.full(function.size_out(place), sum(sizes)) for place in range(function.n_out())]
    steps: list[tuple[Any, Any]] = [(None, 0.0)]  # For the elements that a sparse output leaves out.
    registers: dict[int, int] = {}
    for number in range(function.n_instructions()):
        name = names[function.instruction_id(number)]
        sources = function.instruction_input(number)
        target, *element = function.instruction_output(number)
        if name == "INPUT":
            registers[target] = sum(sizes[: sources[0]]) + function.sparsity_in(sources[0]).find()[sources[1]]
        elif name == "OUTPUT":
            outputs[target].T.flat[function.sparsity_out(target).find()[element[0]]] = registers[sources[0]]
        else:
            operation = RENAMED.get(name, getattr(np, name.lower(), None))
            if name == "CONST":
                steps.append((None, function.instruction_constant(number)))
            elif operation is None:
                return None
            else:
                steps.append((operation, tuple(registers[each] for each in sources)))
            registers[target] = sum(sizes) + len(steps) - 1
    return sizes, tuple(steps), tuple(tuple(map(tuple, each.tolist())) for each in outputs)


class Matrix:
    """In place of a `DM` that a call has returned."""

    is_symbolic = False

    def __init__(self, values: Any) -> None:
        self._values = np.array(values, float)

    def full(self) -> Any:
        return approximately(self._values.copy())

    __array__ = full


class Symbol:
    """In place of `SX.sym` and `MX.sym`."""

    is_symbolic = True

    def __init__(self, name: str, size: int = 1) -> None:
        pass

    def evaluate(self, bindings: list[tuple["Symbol", Any]]) -> Any:
        (value,) = [value for symbol, value in bindings if symbol is self]
        return value


class Application:
    """A function of symbols."""

    is_symbolic = True

    def __init__(self, function: "Function", arguments: tuple[Symbol, ...]) -> None:
        self._function = function
        self._arguments = arguments

    def evaluate(self, bindings: list[tuple[Symbol, Any]]) -> Any:
        return self._function(*[each.evaluate(bindings) for each in self._arguments])


class Function:
    """In place of a `Function` of the env. Its values are the inputs' elements, and then each step's result.

    Attributes:
        _listing: The size of each input; the steps, each an operation with the places of its operands, or
            None with a constant; and for each output, the places (rows, columns) of its elements.
    """

    _listing: Any

    def __call__(self, *arguments: Any) -> Any:
        if any(getattr(each, "is_symbolic", False) for each in arguments):
            return Application(self, arguments)
        sizes, steps, outputs = self._listing
        inputs = [np.array(each, float).T.ravel() for each in arguments]
        assert tuple([each.size for each in inputs]) == sizes
        values = [number for each in inputs for number in each]
        for operation, operands in steps:
            result = operands if operation is None else operation(*[values[place] for place in operands])
            values.append(np.float64(result))
        results = [Matrix([[values[place] for place in row] for row in rows]) for rows in outputs]
        return results[0] if len(results) == 1 else tuple(results)


class Solver:
    """In place of the result of `integrator`, for an ordinary differential equation."""

    def __init__(self, name: str, method: str, system: Any, start: Any, stop: Any, options: Any = ()) -> None:
        given = dict(options)
        self._tolerances = given.pop("reltol", RELATIVE_TOLERANCE), given.pop("abstol", ABSOLUTE_TOLERANCE)
        assert method in ("cvodes", "idas")
        assert not given
        assert all(key in ("t", "x", "p", "ode") for key in system)
        self._system = dict(system)
        self._span = float(start), float(stop)

    def __call__(self, *, x0: Any, p: Any = ()) -> dict[str, Matrix]:
        system = self._system

        def rates(time: Any, x: Any) -> Any:
            return system["ode"].evaluate([(system.get("t"), time), (system["x"], x), (system.get("p"), p)])

        integrator = Integrator(rates, "BDF", *self._tolerances, np.inf)
        last, _ = integrator.run(*self._span, np.array(x0, float).ravel(), np.zeros(0), None)
        return {"xf": Matrix(last[:, None])}
