"""Python's own functions written in plain Python, so that they can be traced as a user's code is."""

from typing import Any

import numpy as np

MISSING: Any = ...


def smallest(*values: Any, key: Any = None, default: Any = MISSING) -> Any:
    return _extreme(values, key, default, False)


def largest(*values: Any, key: Any = None, default: Any = MISSING) -> Any:
    return _extreme(values, key, default, True)


def _extreme(values: Any, key: Any, default: Any, is_largest: bool) -> Any:
    values = tuple(values[0]) if len(values) == 1 else values
    if not values and default is not MISSING:
        return default
    best = values[0]
    top = best if key is None else key(best)
    for value in values[1:]:
        rank = value if key is None else key(value)
        if rank > top if is_largest else rank < top:
            best, top = value, rank
    return best


def total(values: Any, start: Any = 0) -> Any:
    for value in tuple(values):
        start = start + value
    return start


def product(values: Any, start: Any = 1) -> Any:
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


def ordered(values: Any, key: Any = None, reverse: bool = False) -> list[Any]:
    rows = [(value if key is None else key(value), value) for value in values]
    for stop in range(1, len(rows)):
        for place in range(stop, 0, -1):
            before, after = rows[place - 1], rows[place]
            if before[0] < after[0] if reverse else after[0] < before[0]:
                rows[place - 1], rows[place] = after, before
    return [row[1] for row in rows]


def sort(values: Any, key: Any = None, reverse: bool = False) -> None:
    values[:] = sorted(values, key=key, reverse=reverse)


def index(values: Any, wanted: Any) -> int:
    for place, value in enumerate(values):
        if value == wanted:
            return place
    raise ValueError


def count(values: Any, wanted: Any) -> int:
    return sum(bool(value == wanted) for value in values)


def remove(values: Any, unwanted: Any) -> None:
    del values[index(values, unwanted)]


def contains(values: Any, wanted: Any) -> bool:
    if isinstance(values, np.ndarray):
        return bool((values == wanted).any())
    return any(value == wanted for value in values)


def are_equal(first: Any, second: Any) -> bool:
    if len(first) != len(second):
        return False
    if isinstance(first, dict):
        return all(key in second and second[key] == first[key] for key in first)
    return all(left == right for left, right in zip(first, second, strict=True))


def compare_in_order(compare: Any, first: Any, second: Any) -> Any:
    for left, right in zip(first, second, strict=False):
        if left != right:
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


def is_near(a: Any, b: Any, rel_tol: Any = 1e-9, abs_tol: Any = 0.0) -> Any:
    return a == b or abs(a - b) <= max(rel_tol * max(abs(a), abs(b)), abs_tol)


def distance(first: Any, second: Any) -> Any:
    return float(np.linalg.norm(np.subtract(first, second)))


def nothing(*arguments: Any, **keywords: Any) -> None:
    """For printing and logging, which a simulated step never does."""


def discrete_contains(space: Any, x: Any) -> bool:
    is_whole = isinstance(x, (int, np.integer)) or (
        isinstance(x, np.ndarray) and x.shape == () and x.dtype.kind in "iu"
    )
    return is_whole and bool(space.start <= x < space.start + space.n)


def box_contains(space: Any, x: Any) -> bool:
    x = x if isinstance(x, np.ndarray) else np.asarray(x, space.dtype)
    fits = np.can_cast(x.dtype, space.dtype) and x.shape == space.shape
    return fits and bool(np.all(x >= space.low) & np.all(x <= space.high))
