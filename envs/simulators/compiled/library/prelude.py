"""Python's own functions written in plain Python, so that they can be traced as a user's code is."""

import math
import sys
from collections import OrderedDict
from typing import Any

import numpy as np

MISSING: Any = object()
IS_SUM_COMPENSATED = sys.version_info >= (3, 12)  # `sum` then corrects the rounding errors of floats.
# Between these, the squares of a vector's elements neither overflow nor vanish.
SHORTEST = 1e-140
LONGEST = 1e140


def matches(first: Any, second: Any) -> bool:
    """How containers compare items. The tracer has its own version."""
    return first is second or bool(first == second)


def approximately(value: Any) -> Any:
    """Tells the tracer that `value` may differ from the library's in its last bits."""
    return value


def smallest(*values: Any, key: Any = None, default: Any = MISSING) -> Any:
    return _extreme(values, key, default, False)


def largest(*values: Any, key: Any = None, default: Any = MISSING) -> Any:
    return _extreme(values, key, default, True)


def _extreme(values: Any, key: Any, default: Any, is_largest: bool) -> Any:
    assert len(values) == 1 or default is MISSING
    values = tuple(values[0]) if len(values) == 1 else values
    if not values and default is not MISSING:
        return default
    best = values[0]
    top = best if key is None else key(best)
    for value in values[1:]:
        rank = value if key is None else key(value)
        if rank > top if is_largest else rank < top:
            best = value
            top = rank
    return best


def total(values: Any, /, start: Any = 0) -> Any:
    for value in tuple(values):
        start = start + value
    return approximately(start) if IS_SUM_COMPENSATED else start


def _two_sum(first: float, second: float) -> tuple[float, float]:
    """The rounded sum, and exactly what rounding lost (Knuth)."""
    rounded = first + second
    part = rounded - first
    return rounded, (first - (rounded - part)) + (second - part)


def exact_total(values: Any, /) -> float:
    """`math.fsum`. The errors are summed too, and what that loses must be too small to change the result."""
    rounded = errors = lost = 0.0
    for value in tuple(values):
        rounded, error = _two_sum(rounded, float(value))
        errors, error = _two_sum(errors, error)
        lost += abs(error)
    margin = 2 * lost + abs(errors) * 2.0**-51 if lost else 0.0
    assert rounded + (errors - margin) == rounded + (errors + margin)
    return rounded + errors


def product(values: Any, /, *, start: Any = 1) -> Any:
    for value in tuple(values):
        start = start * value
    return start


def any_of(values: Any) -> bool:
    found = False
    for value in values:
        found |= bool(value)
    return found


def all_of(values: Any) -> bool:
    found = True
    for value in values:
        found &= bool(value)
    return found


def first_of(values: Any, default: Any = MISSING) -> Any:
    for value in values:
        return value
    if default is MISSING:
        raise StopIteration
    return default


def mapped(function: Any, *sources: Any) -> Any:
    return (function(*row) for row in zip(*sources, strict=False))


def filtered(function: Any, values: Any) -> Any:
    return (value for value in values if (value if function is None else function(value)))


def ordered(values: Any, /, *, key: Any = None, reverse: bool = False) -> list[Any]:
    rows = [(value if key is None else key(value), value) for value in values]
    for rank, _ in rows:
        # With a NaN, the order depends on which pairs Python's algorithm compares.
        assert rank == rank
    for stop in range(1, len(rows)):
        for place in range(stop, 0, -1):
            before = rows[place - 1]
            after = rows[place]
            if before[0] < after[0] if reverse else after[0] < before[0]:
                rows[place - 1] = after
                rows[place] = before
    return [row[1] for row in rows]


def sort(values: Any, *, key: Any = None, reverse: bool = False) -> None:
    values[:] = sorted(values, key=key, reverse=reverse)


def index(values: Any, wanted: Any) -> int:
    for place, value in enumerate(values):
        if matches(value, wanted):
            return place
    raise ValueError


def count(values: Any, wanted: Any) -> int:
    return sum(matches(value, wanted) for value in values)


def remove(values: Any, unwanted: Any) -> None:
    del values[index(values, unwanted)]


def contains(values: Any, wanted: Any) -> bool:
    if isinstance(values, np.ndarray):
        return bool((values == wanted).any())
    return any(matches(value, wanted) for value in values)


def are_equal(first: Any, second: Any) -> bool:
    if len(first) != len(second):
        return False
    if isinstance(first, OrderedDict) and isinstance(second, OrderedDict) and list(first) != list(second):
        return False
    if isinstance(first, dict):
        return all(key in second and matches(second[key], first[key]) for key in first)
    return all(matches(left, right) for left, right in zip(first, second, strict=True))


def compare_in_order(compare: Any, first: Any, second: Any) -> Any:
    for left, right in zip(first, second, strict=False):
        if not matches(left, right):
            return compare(left, right)
    return compare(len(first), len(second))


def get(entries: Any, key: Any, default: Any = None) -> Any:
    return entries[key] if key in entries else default  # noqa: SIM401


def pop(entries: Any, key: Any, default: Any = MISSING) -> Any:
    if default is not MISSING and key not in entries:
        return default
    value = entries[key]
    del entries[key]
    return value


def setdefault(entries: Any, key: Any, default: Any = None) -> Any:
    if key not in entries:
        entries[key] = default
    return entries[key]


def update(entries: Any, others: Any = (), /, **more: Any) -> None:
    for key, value in (*(others.items() if isinstance(others, dict) else others), *more.items()):
        entries[key] = value


def new_dict(others: Any = (), /, **more: Any) -> dict[Any, Any]:
    entries: dict[Any, Any] = {}
    update(entries, others, **more)
    return entries


def united(first: Any, second: Any) -> Any:
    return {**first, **second}


def quotient_and_rest(first: Any, second: Any) -> Any:
    return first // second, first % second


def is_near(a: Any, b: Any, *, rel_tol: Any = 1e-9, abs_tol: Any = 0.0) -> Any:
    assert (rel_tol >= 0) & (abs_tol >= 0)
    a = float(a)
    b = float(b)
    gap = abs(a - b)
    is_within = (gap <= abs(float(rel_tol) * a)) | (gap <= abs(float(rel_tol) * b)) | (gap <= float(abs_tol))
    return (a == b) | (is_within & math.isfinite(a) & math.isfinite(b))


def length_of(*coordinates: float) -> float:
    """`math.hypot`, for any number of floats."""
    size = sum([abs(each) for each in coordinates])
    assert (size == 0) | ((size > SHORTEST) & (size < LONGEST))
    return float(approximately(np.sqrt(sum([each * each for each in coordinates], 0.0))))


def distance(first: Any, second: Any, /) -> float:
    return length_of(*[float(left) - float(right) for left, right in zip(first, second, strict=True)])


def nothing(*arguments: Any, **keywords: Any) -> None:
    """For printing and logging, which a simulated step never does."""


def filter_warnings(action: str, *arguments: Any, **keywords: Any) -> None:
    assert action != "error"


def discrete_contains(space: Any, x: Any) -> bool:
    is_whole = isinstance(x, (int, np.integer)) or (
        isinstance(x, np.ndarray) and x.shape == () and x.dtype.kind in "iu"
    )
    # Gymnasium's versions differ on a number of a wider type than the space's.
    assert not is_whole or isinstance(x, int) or np.can_cast(x.dtype, space.dtype)
    return is_whole and bool(space.start <= x < space.start + space.n)


def box_contains(space: Any, x: Any) -> bool:
    x = x if isinstance(x, np.ndarray) else np.asarray(x, space.dtype)
    fits = np.can_cast(x.dtype, space.dtype) and x.shape == space.shape
    return fits and bool(np.all(x >= space.low) & np.all(x <= space.high))
