"""NumPy's functions written in plain Python, so that they can be traced as a user's code is."""

from typing import Any

import numpy as np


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


def sort_in_place(array: Any) -> None:
    array[...] = np.sort(array)


def pad(array: Any, pad_width: Any, mode: str = "constant", constant_values: Any = 0) -> Any:
    array, (before, after) = np.asarray(array), np.broadcast_to(pad_width, 2)
    assert array.ndim == 1
    assert mode in ("constant", "edge")
    first, last = array[[0, -1]] if mode == "edge" else np.broadcast_to(constant_values, 2)
    return np.concatenate([np.full(before, first, array.dtype), array, np.full(after, last, array.dtype)])


def insert(arr: Any, obj: int, values: Any) -> Any:
    arr = np.ravel(arr)
    return np.concatenate([arr[:obj], np.ravel(values).astype(arr.dtype), arr[obj:]])


def take(a: Any, indices: Any) -> Any:
    return np.ravel(a)[indices]


def diag(v: Any) -> Any:
    v = np.asarray(v)
    return v.diagonal() if v.ndim == 2 else np.where(np.eye(len(v), dtype=bool), v, 0)


def trace(a: Any) -> Any:
    return np.diagonal(a).sum()


def ptp(a: Any, axis: Any = None) -> Any:
    return np.max(a, axis=axis) - np.min(a, axis=axis)


def average(a: Any, weights: Any = None) -> Any:
    return np.mean(a) if weights is None else np.sum(np.multiply(a, weights)) / np.sum(weights)


def digitize(x: Any, bins: Any, right: bool = False) -> Any:
    assert bins[0] <= bins[-1]
    return np.searchsorted(bins, x, "left" if right else "right")


def isin(element: Any, test_elements: Any) -> Any:
    return np.any(np.asarray(element)[..., None] == np.ravel(test_elements), axis=-1)


def nan_to_num(x: Any, nan: float = 0.0) -> Any:
    assert not np.any(np.isinf(x))
    return np.where(np.isnan(x), nan, x)[()]
