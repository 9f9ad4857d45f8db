"""What is known of a node's value before the step runs, so that a check which cannot fail is left out.

A float64 holds whole numbers exactly up to 2^53. Those in the state and the parameters are kept below
MOST_STORED, so sums of them need no check until they are stored again. Products are checked against
MOST_WHOLE. Adding a number up to SMALL_STEP is never checked, and does not count as growth: 2^34 such steps
would be needed to double MOST_STORED, and MOST_WHOLE leaves room for that.
"""

import itertools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

MOST_WHOLE = 2.0**52
MOST_STORED = 2.0**44
SMALL_STEP = 2.0**10
LIBRARY_ERROR = 1e-9  # Far more than the relative error of the C library's functions.

# Each is monotonic in each argument, so its extremes lie at the corners of the arguments' intervals.
MONOTONIC: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "negative": operator.neg,
    "add_zero": operator.pos,
    "floor": math.floor,
    "ceil": math.ceil,
    "trunc": math.trunc,
    "rint": round,
    "sqrt": math.sqrt,
    "exp": math.exp,
    "log": math.log,
    "log1p": math.log1p,
}


class Range(NamedTuple):
    """Facts about all the values of a node.

    Attributes:
        low, high: Both are finite, and then it is never NaN; or else both are infinite.
        magnitude: A bound on its absolute value, if it is used as a whole number. At most MOST_WHOLE.
        has_minus_zero: Whether it may be -0.0.
    """

    low: float = -math.inf
    high: float = math.inf
    magnitude: float = MOST_STORED
    has_minus_zero: bool = True

    @property
    def is_finite(self) -> bool:
        return self.high < math.inf


def of_values(values: Sequence[float]) -> Range:
    has_minus_zero = any(value == 0 and math.copysign(1, value) < 0 for value in values)
    if not all(map(math.isfinite, values)):
        return Range(magnitude=MOST_WHOLE, has_minus_zero=has_minus_zero)
    return Range(min(values), max(values), min(max(map(abs, values)), MOST_WHOLE), has_minus_zero)


def of_operation(operation: str, arguments: Sequence[Range]) -> Range:
    has_minus_zero = _has_minus_zero(operation, arguments)
    extremes = _extremes(operation, arguments)
    if extremes and (found := of_values(extremes)).is_finite:
        return found._replace(has_minus_zero=has_minus_zero and found.low <= 0 <= found.high)
    return Range(magnitude=min(_magnitude(operation, arguments), MOST_WHOLE), has_minus_zero=has_minus_zero)


def decide(operation: str, left: Range, right: Range) -> bool | None:
    """The result of a comparison, if it is the same for all values."""
    if left.high < right.low or right.high < left.low:
        return operation != "equal" and left.high < right.low
    if not (left.is_finite and right.is_finite):
        return None
    if operation == "at_most" and left.high <= right.low:
        return True
    if operation == "less" and right.high <= left.low:
        return False
    return None


def _extremes(operation: str, arguments: Sequence[Range]) -> list[float]:
    """Values between which all others lie; or none."""
    if operation == "mix":
        return [2.0**-53, 1 - 2.0**-53]
    if not arguments or not all(each.is_finite for each in arguments):
        return []
    first = arguments[0]
    last = arguments[-1]
    if operation == "select":
        return [end for each in arguments[1:] for end in (each.low, each.high)]
    if operation == "fabs":
        return [max(0.0, first.low, -first.high), max(-first.low, first.high)]
    if operation not in MONOTONIC or (operation == "divide" and last.low <= 0 <= last.high):
        return []
    corners = itertools.product(*((each.low, each.high) for each in arguments))
    try:
        values = [float(MONOTONIC[operation](*corner)) for corner in corners]
    except (ValueError, OverflowError):
        return []
    if operation in ("exp", "log", "log1p"):
        return [value * (1 + error) for value in values for error in (-LIBRARY_ERROR, LIBRARY_ERROR)]
    return values


def _magnitude(operation: str, arguments: Sequence[Range]) -> float:
    sizes = [each.magnitude for each in arguments]
    if operation in ("add", "subtract"):
        return max(sizes) if min(sizes) <= SMALL_STEP and max(sizes) >= MOST_STORED else sum(sizes)
    if operation == "multiply":
        return math.prod(sizes)
    if operation == "select":
        return max(sizes[1:])
    if operation in ("negative", "fabs", "add_zero", "same", "floor_divide", "fmod"):
        return sizes[0]
    if operation == "mod":
        return sizes[1]
    if operation.startswith("bitwise_"):
        return 2 * max(sizes)
    return MOST_WHOLE if operation in ("pow", "variable", "result") else MOST_STORED


def _has_minus_zero(operation: str, arguments: Sequence[Range]) -> bool:
    if operation == "add":
        return all(each.has_minus_zero for each in arguments)
    if operation == "subtract":
        return arguments[0].has_minus_zero
    if operation == "select":
        return any(each.has_minus_zero for each in arguments[1:])
    return operation not in ("fabs", "add_zero") and not operation.startswith("bitwise_")
