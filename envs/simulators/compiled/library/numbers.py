"""Arithmetic on single numbers. The type of each result is that which Python or NumPy gives for a sample."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from stepswarm.envs.simulators.compiled.symbolic import values as v
from stepswarm.envs.simulators.compiled.symbolic.graph import FOLDS, LIBRARY, Node
from stepswarm.envs.simulators.compiled.symbolic.machine import Machine

EXACT = 2**53  # Whole numbers below this are exact as floats.


def _power(base: Node, exponent: Node) -> Node:
    if exponent.is_constant and exponent.detail in (0.5, 1, 2):
        return base.apply("sqrt") if exponent.detail == 0.5 else base if exponent.detail == 1 else base * base
    return base.apply("pow", exponent)


def _larger(first: Node, second: Node) -> Node:
    return ((first < second) | ~second.equals(second)).select(second, first)


def _smaller(first: Node, second: Node) -> Node:
    return ((second < first) | ~second.equals(second)).select(second, first)


def _doubling(count: Node) -> Node:
    return count.graph.apply("pow", 2, count)


# By the names of NumPy's ufuncs.
FORMULAS: dict[str, Callable[..., Node]] = {
    **{name: functools.partial(lambda name, x, *rest: x.apply(name, *rest), name) for name in FOLDS},
    **{
        f"arc{name[1:]}": functools.partial(lambda name, x, *rest: x.apply(name, *rest), name)
        for name in LIBRARY
        if name[0] == "a"
    },
    "remainder": lambda x, y: x.apply("mod", y),
    "power": _power,
    "float_power": _power,
    "square": lambda x: x * x,
    "absolute": abs,
    "positive": lambda x: x,
    "reciprocal": lambda x: x.graph.true / x,
    "exp2": _doubling,
    "sign": lambda x: (x > 0).select(1, (x < 0).select(-1, x)),
    "maximum": _larger,
    "minimum": _smaller,
    "fmax": lambda x, y: ((x < y) | ~x.equals(x)).select(y, x),
    "fmin": lambda x, y: ((y < x) | ~x.equals(x)).select(y, x),
    "heaviside": lambda x, y: (x > 0).select(1, (x < 0).select(0, x.equals(0).select(y, x))),
    "clip": lambda x, low, high: _smaller(_larger(x, low), high),
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "not_equal": lambda x, y: ~x.equals(y),
    "logical_and": lambda x, y: x.flag() & y.flag(),
    "logical_or": lambda x, y: x.flag() | y.flag(),
    "logical_xor": lambda x, y: ~x.flag().equals(y.flag()),
    "logical_not": lambda x: ~x.flag(),
    "invert": lambda x: x.apply("negative") - 1,
    "left_shift": lambda x, y: x * _doubling(y),
    "right_shift": lambda x, y: (x / _doubling(y)).apply("floor"),
    "isnan": lambda x: ~x.equals(x),
    "isinf": lambda x: abs(x).equals(math.inf),
    "isfinite": lambda x: abs(x) < math.inf,
    "deg2rad": lambda x: x * (math.pi / 180),
    "rad2deg": lambda x: x * (180 / math.pi),
    "expit": lambda x: x.graph.true / (x.apply("negative").apply("exp") + 1),
}
FORMULAS |= {"radians": FORMULAS["deg2rad"], "degrees": FORMULAS["rad2deg"]}
ON_FLAGS = {"add": "logical_or", "multiply": "logical_and", "invert": "logical_not"}
ON_FLAGS |= {"bitwise_and": "logical_and", "bitwise_or": "logical_or", "bitwise_xor": "logical_xor"}
DIVISIONS = ("divide", "remainder", "floor_divide")
NEED_EVERY_DIGIT = ("remainder", "floor_divide", "right_shift", "bitwise_and", "bitwise_or", "bitwise_xor")
MAY_BE_UNDEFINED = ("power", "sqrt", *LIBRARY.keys() - {"atan", "atan2", "tanh", "erf", "erfc", "hypot"})


def as_number(value: Any) -> Any:
    """A member of an `IntEnum` as its number, and anything else as it is."""
    return int(value) if isinstance(value, int) and type(value) not in v.NUMBERS else value


def node_of(m: Machine, value: Any) -> Node:
    if isinstance(value, v.Scalar):
        return value.node
    if not v.is_number(value := as_number(value)):
        raise v.Raised(TypeError) if value is None else v.refusal("taking for a number a", value)
    if type(value) not in v.FLOATS and abs(int(value)) > EXACT:
        raise v.Unsupported("a whole number is too large", "keep whole numbers below 2**53")
    return m.graph.constant(value)


def convert(node: Node, source: Any, target: Any) -> Node:
    """A number of the type `source`, as one of the type `target`."""
    if source is target or target in (float, np.float64):
        return node
    if target in (bool, np.bool_):
        return node.flag()
    if target is np.float32:
        return node.apply("single")
    if target not in v.NUMBERS:
        raise v.Unsupported(
            f"numbers of the type {target.__name__} are not supported", "use float64 or int64"
        )
    node = node.apply("trunc") if source in v.FLOATS else node
    if target in (int, np.int64) or source in (bool, np.bool_):
        return node
    limits = np.iinfo(target)
    return (node - limits.min).apply("mod", 2**limits.bits) + limits.min


@functools.cache
def _types(function: Any, *kinds: Any) -> tuple[Any, Any]:
    """That of the result, and that in which NumPy would compute it."""
    samples = [kind(1) for kind in kinds]
    try:
        result = type(v.really(function, *samples))
    except v.Raised as error:
        if error.kind is TypeError:
            raise
        result = float  # A `math` function that is not defined at 1.
    if result not in v.NUMBERS:
        raise v.Unsupported(
            f"numbers of the type {result.__name__} are not supported", "use float64 or int64"
        )
    return result, np.result_type(*samples).type if result is np.bool_ else result


def compute(m: Machine, function: Any, name: str, kinds: tuple[Any, ...]) -> tuple[Callable[..., Node], Any]:
    """The formula for `function`, called `name` by NumPy, on numbers of `kinds`; and its result's type."""
    result, inner = _types(function, *kinds)
    are_flags = all(kind in (bool, np.bool_) for kind in kinds) and result in (bool, np.bool_)
    formula = FORMULAS[ON_FLAGS.get(name, name) if are_flags else name]

    m.is_exact &= not (name == "power" and result in v.FLOATS)

    def apply(*nodes: Node) -> Node:
        if inner is np.float32:
            nodes = tuple(convert(node, kind, inner) for node, kind in zip(nodes, kinds, strict=True))
        node = formula(*nodes)
        if result in (int, float) and name in DIVISIONS:
            m.require(nodes[1].flag(), "the step divides by zero")
        if result is float and name in MAY_BE_UNDEFINED and node.operation != "multiply":
            m.require(abs(node) < math.inf, f"{name} has no finite result")
        if result not in v.FLOATS and not are_flags:
            if name in ("power", "left_shift", "right_shift"):
                m.require(nodes[1] >= 0, "a whole number has a negative power")
            for each in nodes if name in NEED_EVERY_DIGIT else ():
                m.require(abs(each) < EXACT, "a whole number passes 2**53")
            if name in ("remainder", "floor_divide"):
                node = nodes[1].flag().select(node, 0)
        if result in (bool, np.bool_) or (
            name in ("maximum", "minimum", "clip", "negative") and result is np.float32
        ):
            return node
        return convert(node, float if result in v.FLOATS else int, result)

    return apply, result


def calculate(m: Machine, function: Any, name: str, *values: Any) -> Any:
    """`function(*values)`, for single numbers."""
    values = tuple(map(as_number, values))
    if not any(isinstance(value, v.Scalar) for value in values):
        return v.really(function, *values)
    kinds = [v.type_of(value) for value in values]
    if name == "power" and kinds[0] in (int, bool) and type(values[1]) is int and values[1] < 0:
        kinds[0] = float
    formula, result = compute(m, function, name, tuple(kinds))
    return v.scalar(formula(*(node_of(m, value) for value in values)), result)


def cast(m: Machine, value: Any, target: Any) -> Any:
    """`target(value)`, for a single number."""
    if not isinstance(value, v.Scalar):
        return v.really(target, value)
    if target is int and value.type in v.FLOATS:
        m.require(abs(value.node) < math.inf, "a number that is not finite is made whole")
    return v.scalar(convert(value.node, value.type, target), target)


def rounded(node: Node, digits: int, is_exact: bool) -> Node:
    """To `digits` decimals. NumPy lets the product's rounding settle a near tie, and Python `is_exact`."""
    if digits <= 0:
        return (node / 10.0**-digits).apply("rint") * 10.0**-digits
    scaled = node * 10.0**digits
    whole = scaled.apply("rint")
    if is_exact:
        lost = node.apply("residual", 10.0**digits)
        settled = (lost > 0).select(scaled.apply("ceil"), (lost < 0).select(scaled.apply("floor"), whole))
        whole = abs(scaled - whole).equals(0.5).select(settled, whole)
    return whole / 10.0**digits
