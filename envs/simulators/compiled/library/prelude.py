"""Library functions written in plain Python, so that they can be traced as a user's code is."""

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


def gather(array: Any, indices: Any) -> Any:
    """`array[indices]`, for an array of whole numbers or a mask."""
    if indices.dtype.kind == "b":
        rows = array.reshape((indices.size, *array.shape[indices.ndim :]))
        kept = [row for row, is_kept in zip(rows, indices.ravel(), strict=True) if is_kept]
        return np.array(kept, array.dtype).reshape((-1, *rows.shape[1:]))
    found = np.array([array[place] for place in indices.ravel()], array.dtype)
    return found.reshape(indices.shape + array.shape[1:])


def scatter(array: Any, indices: Any, values: Any) -> None:
    """`array[indices] = values`."""
    values = np.array(values, array.dtype)
    if indices.dtype.kind != "b":
        values = np.broadcast_to(values, indices.shape + array.shape[1:])
        for place in np.ndindex(indices.shape):
            array[indices[place]] = values[place]
        return
    taken, is_shared = 0, values.size == 1 or values.ndim <= array.ndim - indices.ndim
    for place in np.ndindex(indices.shape):
        if indices[place]:
            array[place] = values if is_shared else values[taken]
            taken += 1


def where(condition: Any, *choices: Any) -> Any:
    return np.choose(np.asarray(condition, bool), choices[::-1]) if choices else np.nonzero(condition)


def argwhere(a: Any) -> Any:
    a = np.asarray(a)
    return np.array([place for place in np.ndindex(a.shape) if a[place]], int).reshape(-1, a.ndim)


def nonzero(a: Any) -> Any:
    return tuple(np.argwhere(a).T)


def flatnonzero(a: Any) -> Any:
    return np.argwhere(np.ravel(a))[:, 0]


def count_nonzero(a: Any, axis: Any = None) -> Any:
    return np.sum(np.asarray(a, bool), axis=axis)


def clip(a: Any, a_min: Any = None, a_max: Any = None, min: Any = None, max: Any = None) -> Any:
    low, high = min if a_min is None else a_min, max if a_max is None else a_max
    a = np.asarray(a)
    a = a if low is None else np.maximum(a, low)
    return a if high is None else np.minimum(a, high)


def mean(a: Any, axis: Any = None, keepdims: bool = False) -> Any:
    a = np.asarray(a)
    return np.sum(a, axis=axis, keepdims=keepdims) / (a.size if axis is None else a.shape[axis])


def variance(a: Any, axis: Any = None, ddof: int = 0) -> Any:
    a = np.asarray(a)
    squares = np.square(a - np.mean(a, axis=axis, keepdims=True))
    return np.sum(squares, axis=axis) / ((a.size if axis is None else a.shape[axis]) - ddof)


def deviation(a: Any, axis: Any = None, ddof: int = 0) -> Any:
    return np.sqrt(np.var(a, axis=axis, ddof=ddof))


def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    x = np.asarray(x) * 1.0
    if ord is None:
        return np.sqrt(np.sum(x * x, axis=axis, keepdims=keepdims))
    assert x.ndim == 1 or isinstance(axis, int)
    if ord == np.inf:
        return np.max(abs(x), axis=axis, keepdims=keepdims)
    return np.sum(abs(x) ** ord, axis=axis, keepdims=keepdims) ** (1 / ord)


def _along(function: Any, a: Any, axis: Any) -> Any:
    """`function` on each line of `a` along `axis`; or on all of it, flattened."""
    if axis is None:
        return function(np.ravel(a))
    lines = np.moveaxis(a, axis, -1)
    found = np.array([function(line) for line in lines.reshape(-1, lines.shape[-1])])
    if found.ndim == 1:
        return found.reshape(lines.shape[:-1])[()]
    return np.moveaxis(found.reshape(lines.shape), -1, axis)


def argmax(a: Any, axis: Any = None) -> Any:
    return _along(lambda line: np.int64(max(range(len(line)), key=lambda at: line[at])), a, axis)


def argmin(a: Any, axis: Any = None) -> Any:
    return _along(lambda line: np.int64(min(range(len(line)), key=lambda at: line[at])), a, axis)


def sorted_array(a: Any, axis: Any = -1) -> Any:
    return _along(lambda line: np.array(sorted(line)), a, axis)


def argsort(a: Any, axis: Any = -1, kind: Any = None) -> Any:
    return _along(lambda line: np.array(sorted(range(len(line)), key=lambda at: line[at])), a, axis)


def diff(a: Any) -> Any:
    a = np.asarray(a)
    return a[..., 1:] - a[..., :-1]


def array_equal(first: Any, second: Any) -> bool:
    return np.shape(first) == np.shape(second) and bool(np.all(np.equal(first, second)))


def isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8) -> Any:
    return (np.abs(np.subtract(a, b)) <= atol + rtol * np.abs(b)) | np.equal(a, b)


def allclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8) -> bool:
    return bool(np.all(isclose(a, b, rtol, atol)))


def outer(a: Any, b: Any) -> Any:
    return np.ravel(a)[:, None] * np.ravel(b)


def cross(a: Any, b: Any) -> Any:
    if len(a) == 2:
        return a[0] * b[1] - a[1] * b[0]
    return np.array([a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]])


def searchsorted(a: Any, v: Any, side: str = "left") -> Any:
    v = np.asarray(v)[..., None]
    return np.sum(np.less(a, v) if side == "left" else np.less_equal(a, v), axis=-1)


def interp(x: Any, xp: Any, fp: Any) -> Any:
    xp, fp = np.asarray(xp, float), np.asarray(fp, float)
    x = np.clip(x, xp[0], xp[-1])
    after = np.clip(np.searchsorted(xp, x, "right"), 1, len(xp) - 1)
    return fp[after - 1] + (fp[after] - fp[after - 1]) / (xp[after] - xp[after - 1]) * (x - xp[after - 1])


def solve(a: Any, b: Any) -> Any:
    """Gaussian elimination, with partial pivoting."""
    size, rows = len(a), np.column_stack((a, b)) * 1.0
    for column in range(size):
        for other in range(column + 1, size):
            if abs(rows[other, column]) > abs(rows[column, column]):
                rows[column], rows[other] = rows[other].copy(), rows[column].copy()
        assert rows[column, column] != 0
        rows[column] /= rows[column, column]
        for other in range(size):
            if other != column:
                rows[other] -= rows[other, column] * rows[column]
    return rows[:, size:].reshape(np.shape(b))


def inverse(a: Any) -> Any:
    return solve(a, np.eye(len(a)))


def fill(array: Any, value: Any) -> None:
    array[...] = value


def to_list(array: Any) -> Any:
    return [to_list(row) for row in array] if np.ndim(array) else array.item()
