"""Arithmetic on single numbers. The type of each result is that which Python or NumPy gives for a sample."""

import functools
import math
import operator
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from stepswarm.envs.simulators.compiled.symbolic import values as v
from stepswarm.envs.simulators.compiled.symbolic.graph import FOLDS, LIBRARY, MAX_VALUES, Node
from stepswarm.envs.simulators.compiled.symbolic.machine import Machine
from stepswarm.envs.simulators.compiled.symbolic.ranges import MOST_STORED, MOST_WHOLE, SMALL_STEP

LARGEST_ANGLE = 2.0**45  # Up to it, the kernel's reduction to a quarter turn is accurate.
# Up to these, NumPy's and Python's floor division gives the floor of the exact quotient, as the kernel does.
LARGEST_QUOTIENT = 2.0**50
LARGEST_SINGLE_QUOTIENT = 2.0**21
LONGEST_SHIFT = 1023  # 2^1024 is no float.
MOST_DIGITS = 22  # 10^22 is the last power of ten that is exact as a float.


def _power(base: Node, exponent: Node) -> Node:
    if exponent.is_constant and exponent.detail in (0.5, 1, 2):
        if exponent.detail == 0.5:
            return base.apply("sqrt").add_zero()
        return base if exponent.detail == 1 else base * base
    return base.apply("pow", exponent)


def _add(first: Node, second: Node) -> Node:
    zero = first.graph.false
    return (first + second).add_zero() if first is zero or second is zero else first + second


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
    "add": _add,
    "remainder": lambda x, y: x.apply("mod", y),
    "power": _power,
    "float_power": _power,
    "square": lambda x: x * x,
    "absolute": abs,
    "positive": lambda x: x,
    "reciprocal": lambda x: x.graph.true / x,
    "exp2": _doubling,
    "sign": lambda x: (x > 0).select(1, (x < 0).select(-1, x.add_zero())),
    "maximum": _larger,
    "minimum": _smaller,
    "fmax": lambda x, y: ((x < y) | ~x.equals(x)).select(y, x),
    "fmin": lambda x, y: ((y < x) | ~x.equals(x)).select(y, x),
    "heaviside": lambda x, y: (x > 0).select(1, (x < 0).select(0, x.equals(0).select(y, x))),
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
    "right_shift": lambda x, y: x.apply("floor_divide", _doubling(y)),
    "isnan": lambda x: ~x.equals(x),
    "isinf": lambda x: abs(x).equals(math.inf),
    "isfinite": lambda x: abs(x) < math.inf,
    "deg2rad": lambda x: x * (math.pi / 180),
    "rad2deg": lambda x: x * (180 / math.pi),
    "gammaln": lambda x: x.apply("lgamma"),
    "ndtr": lambda x: (x * -math.sqrt(0.5)).apply("erfc") * 0.5,
    "expit": lambda x: x.graph.true / (x.apply("negative").apply("exp") + 1),
}
FORMULAS |= {"radians": FORMULAS["deg2rad"], "degrees": FORMULAS["rad2deg"]}
ON_FLAGS = {"add": "logical_or", "multiply": "logical_and", "invert": "logical_not"}
ON_FLAGS |= {"bitwise_and": "logical_and", "bitwise_or": "logical_or", "bitwise_xor": "logical_xor"}
DIVISIONS = ("divide", "remainder", "floor_divide")
BITWISE = ("bitwise_and", "bitwise_or", "bitwise_xor")
GROWING = ("add", "subtract", "multiply", "square", "power", "left_shift", *BITWISE)
# A whole number is never -0.0, which `atan2` and `copysign` would tell from 0.
MAY_GIVE_MINUS_ZERO = ("multiply", "negative", "remainder", "fmod", "floor_divide", "reciprocal")
MAY_BE_UNDEFINED = {"power", "sqrt", "exp2", *LIBRARY} - {"atan", "atan2", "tanh", "erf", "erfc", "hypot"}


def as_number(value: Any) -> Any:
    """A member of an `IntEnum` as its number, and anything else as it is."""
    return int(value) if isinstance(value, int) and type(value) not in v.NUMBERS else value


def node_of(m: Machine, value: Any) -> Node:
    if isinstance(value, v.Scalar):
        return value.node
    if not v.is_number(value := as_number(value)):
        raise v.Raised(TypeError) if value is None else v.refusal("taking for a number a", value)
    return v.constant(m.graph, value)


def convert(m: Machine, node: Node, source: Any, target: Any) -> Node:
    """A number of the type `source`, as one of the type `target`.

    NumPy's integers wrap around. Any other number that `target` cannot hold fails the step: NumPy raises for
    it, or gives what the processor does.
    """
    if source is target or target in (float, np.float64):
        return node
    if target in (bool, np.bool_):
        return node.flag()
    if target is np.float32:
        return node.apply("single")
    _require_supported(target)
    if source in (bool, np.bool_):
        return node
    if source in v.INTEGERS:
        return node if target is not int and np.can_cast(source, target) else wrap(m, node, target)
    if source in v.FLOATS:
        m.require_below(node, MOST_STORED)
        node = node if node.operation in ("floor", "ceil", "trunc", "rint") else node.apply("trunc")
        node = node.add_zero()
    if target not in (int, np.int64):
        limits = np.iinfo(target)
        m.require((node >= limits.min) & (node <= limits.max), f"a number is out of range for {limits.dtype}")
    return node


def wrap(m: Machine, node: Node, kind: Any) -> Node:
    """The exact result of arithmetic on whole numbers, as the type `kind` holds it."""
    if kind in (int, np.int64):
        return node
    if kind is np.uint64:
        m.require(node >= 0, "an unsigned number wraps around")
        return node
    limits = np.iinfo(kind)
    if limits.min <= node.range.low and node.range.high <= limits.max:
        return node
    return (node - limits.min).apply("mod", 2**limits.bits) + limits.min


def _require_supported(kind: Any) -> None:
    if kind not in v.NUMBERS:
        raise v.Unsupported(f"numbers of the type {kind.__name__} are not supported", "use float64 or int64")


@functools.cache
def _types(function: Any, *kinds: Any) -> tuple[Any, Any]:
    """That of the result, and that in which NumPy would compute it."""
    samples = [kind(1) for kind in kinds]
    try:
        result = type(v.really(function, *samples))
    except v.Raised as error:
        if issubclass(error.kind, TypeError):
            raise
        result = float  # A `math` function that is not defined at 1.
    _require_supported(result)
    return result, np.result_type(*samples).type if result is np.bool_ else result


def compute(m: Machine, function: Any, name: str, kinds: tuple[Any, ...]) -> tuple[Callable[..., Node], Any]:
    """The formula for `function`, called `name` by NumPy, on numbers of `kinds`; and its result's type."""
    result, inner = _types(function, *kinds)
    are_flags = all(kind in (bool, np.bool_) for kind in kinds) and result in (bool, np.bool_)
    formula = FORMULAS[ON_FLAGS.get(name, name) if are_flags else name]

    if result is np.float32 and name in ("deg2rad", "rad2deg", "radians", "degrees"):
        formula = functools.partial(operator.mul, m.graph.constant(function(np.float32(1))))
    m.is_exact &= not (name in ("power", "float_power") and result in v.FLOATS)
    are_whole = not any(kind in v.FLOATS for kind in kinds)

    def apply(*nodes: Node) -> Node:
        if (inner is np.float32 and not name.startswith("logical_")) or result in v.INTEGERS:
            nodes = tuple(convert(m, node, kind, inner) for node, kind in zip(nodes, kinds, strict=True))
        if are_whole and name in ("equal", "not_equal") and nodes[0] is nodes[1]:
            return m.graph.constant(name == "equal")
        node = formula(*nodes)
        if result in (int, float) and name in DIVISIONS:
            m.require(nodes[1].flag(), "the step divides by zero")
        if result in (bool, np.bool_):
            return node
        finish = _finish_float if result in v.FLOATS else _finish_whole
        return finish(m, name, nodes, node, result)

    return apply, result


def _finish_float(m: Machine, name: str, arguments: tuple[Node, ...], node: Node, kind: Any) -> Node:
    """Fail the step where Python raises, or where the kernel's formula is not the library's."""
    first = arguments[0]
    last = arguments[-1]
    if kind is float and name in MAY_BE_UNDEFINED:
        m.require(abs(node) < math.inf, f"{name} has no finite result")
    elif name in ("power", "float_power") and last.is_constant and last.detail == 0.5:
        m.require(~first.equals(-math.inf), "minus infinity has a fractional power")
    if name == "gammaln":
        is_subnormal = (abs(first) < sys.float_info.min) & first.flag()
        m.require(~is_subnormal & ~first.equals(-math.inf), "SciPy's gammaln is infinite by its own rule")
    # These tests are negated so that NaN passes, since it gives NaN.
    if name in ("sin", "cos"):
        m.require(~(abs(first) >= LARGEST_ANGLE), "an angle is too large")
    if name in ("remainder", "floor_divide"):
        is_single = kind is np.float32 and name == "floor_divide"
        largest = abs(last) * (LARGEST_SINGLE_QUOTIENT if is_single else LARGEST_QUOTIENT)
        is_moderate = ~(abs(first) >= largest) & ~abs(last).equals(math.inf)
        m.require(is_moderate | last.equals(0), "a quotient is too large, or its divisor is infinite")
    if name == "remainder" and last.range.low <= 0:
        node = node.apply("copysign", last)
    return node if name in ("maximum", "minimum", "negative") else convert(m, node, float, kind)


def _finish_whole(m: Machine, name: str, arguments: tuple[Node, ...], node: Node, kind: Any) -> Node:
    """Fail the step where Python raises, or where a float cannot hold the result."""
    last = arguments[-1]
    if name in ("floor", "ceil", "trunc"):
        return last
    if name in ("power", "left_shift", "right_shift"):
        m.require(last >= 0, "a whole number has a negative power")
    if name == "right_shift":
        m.require(last <= LONGEST_SHIFT, "a shift is too long")
    if name == "reciprocal":
        m.require(last.flag(), "the step divides by zero")
        node = node.apply("trunc")
    if name in ("remainder", "floor_divide", "fmod") and kind is not int:
        node = last.flag().select(node, 0)
    if name == "remainder" and node.table is None and last.is_constant and 0 < last.detail <= MAX_VALUES:
        node = m.graph.node("same", (node.add_zero(),), "remainder").limit(range(int(last.detail)))
    is_step = name in ("add", "subtract") and min(each.range.magnitude for each in arguments) <= SMALL_STEP
    if name in GROWING and not is_step and node.range.magnitude >= MOST_WHOLE:
        m.require_below(node, MOST_WHOLE)
    return wrap(m, node.add_zero() if name in MAY_GIVE_MINUS_ZERO else node, kind)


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
    return v.scalar(convert(m, value.node, value.type, target), target)


def rounded(m: Machine, node: Node, digits: int, kind: Any) -> Node:
    """A number of the type `kind`, to `digits` decimals."""
    if kind not in v.FLOATS and digits >= 0:
        return node
    if abs(digits) > MOST_DIGITS:
        raise v.Unsupported(f"it rounds to over {MOST_DIGITS} digits")
    power = m.graph.constant(10 ** abs(digits))
    if kind in (bool, int, float):
        return convert(m, _rounded_exactly(m, node, power, digits > 0), float, kind)

    def narrowed(node: Node) -> Node:
        return node.apply("single") if kind is np.float32 else node

    power = narrowed(power)
    whole = narrowed(node * power if digits >= 0 else node / power).apply("rint")
    return convert(m, whole / power if digits >= 0 else whole * power, float, kind)


def _rounded_exactly(m: Machine, node: Node, power: Node, has_decimals: bool) -> Node:
    """As Python's `round`, in which the error of scaling by `power` settles what only seems a tie."""
    scaled = node * power if has_decimals else node / power
    largest = scaled if has_decimals else node
    m.require(~(abs(largest) >= MOST_WHOLE) | abs(node).equals(math.inf), "a number is too large to round")
    lost = node.apply("residual", power) if has_decimals else node - scaled * power
    whole = scaled.apply("rint")
    settled = (lost > 0).select(scaled.apply("ceil"), (lost < 0).select(scaled.apply("floor"), whole))
    whole = abs(scaled - whole).equals(0.5).select(settled, whole)
    return whole / power if has_decimals else whole * power
