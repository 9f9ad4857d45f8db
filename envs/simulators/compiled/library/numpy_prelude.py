"""NumPy's functions written in plain Python, so that they can be traced as a user's code is.

An `assert` fails the step for arguments that NumPy refuses, and for those on which it could not be matched.
"""

from typing import Any

import numpy as np

from stepswarm.envs.simulators.compiled.library.prelude import MISSING, approximately

LARGEST_SINGLE = float(np.finfo(np.float32).max)
LARGEST_DOUBLE = float(np.finfo(np.float64).max)
SMALLEST_PIVOT = 1e-10  # Relative to its column. Below it, rounding decides whether a matrix is singular.
HAS_PLANAR_CROSS = np.lib.NumpyVersion(np.__version__) < "2.5.0"


def valid_where(array: Any, flags: Any, doubt: str) -> Any:
    """Tells the tracer to fail the step with `doubt`, if an element is read whose flag is False."""
    return array


def gather(array: Any, indices: Any) -> Any:
    """`array[indices]`, for an array of whole numbers or a mask."""
    if indices.dtype.kind == "b":
        assert indices.shape == array.shape[: indices.ndim]
        rows = array.reshape((indices.size, *array.shape[indices.ndim :]))
        kept = [row for row, is_kept in zip(rows, indices.ravel(), strict=True) if is_kept]
        return np.array(kept, array.dtype).reshape((-1, *rows.shape[1:]))
    found = np.array([array[place] for place in indices.ravel()], array.dtype)
    return found.reshape(indices.shape + array.shape[1:])


def scatter(array: Any, indices: Any, values: Any) -> None:
    """`array[indices] = values`."""
    values = np.array(values, array.dtype)
    indices = indices.copy()
    if indices.dtype.kind != "b":
        values = np.broadcast_to(values, indices.shape + array.shape[1:])
        for place in np.ndindex(indices.shape):
            array[indices[place]] = values[place]
        return
    assert indices.shape == array.shape[: indices.ndim]
    n_axes = 1 + array.ndim - indices.ndim
    assert values.ndim <= n_axes
    if values.ndim == n_axes and len(values) == 1:
        values = values[0]
    is_shared = values.ndim < n_axes
    taken = 0
    for place in np.ndindex(indices.shape):
        if indices[place]:
            array[place] = values if is_shared else values[taken]
            taken += 1
    assert is_shared or taken == len(values)


def where(condition: Any, *choices: Any) -> Any:
    return np.choose(np.asarray(condition, bool), choices[::-1]) if choices else np.nonzero(condition)


def argwhere(a: Any) -> Any:
    a = np.asarray(a)
    return np.array([place for place in np.ndindex(a.shape) if a[place]], int).reshape(-1, a.ndim)


def nonzero(a: Any) -> Any:
    assert np.ndim(a)
    return tuple(np.argwhere(a).T)


def flatnonzero(a: Any) -> Any:
    return np.argwhere(np.ravel(a))[:, 0]


def count_nonzero(a: Any, axis: Any = None) -> Any:
    return np.sum(np.asarray(a, bool), axis=axis)


def clip(a: Any, a_min: Any = MISSING, a_max: Any = MISSING, *, min: Any = None, max: Any = None) -> Any:
    if a_min is MISSING and a_max is MISSING:
        return clip_method(np.asarray(a), min, max)
    assert (a_min is not MISSING) & (a_max is not MISSING) & (min is None) & (max is None)
    return clip_method(np.asarray(a), a_min, a_max)


def clip_method(a: Any, min: Any = None, max: Any = None) -> Any:
    if min is None:
        return np.positive(a) if max is None else np.minimum(a, max)
    if max is None:
        return np.maximum(a, min)
    # All three take one type before any is compared.
    kind = (np.zeros((), a.dtype) + min + max).dtype
    return np.minimum(np.maximum(np.asarray(a, kind), min), max)


def _as_floats(a: Any) -> Any:
    a = np.asarray(a)
    return a if a.dtype.kind == "f" else a.astype(float)


def mean(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    a = _as_floats(a)
    return np.sum(a, axis=axis, keepdims=keepdims) / (a.size if axis is None else a.shape[axis])


def variance(a: Any, axis: Any = None, *, ddof: int = 0) -> Any:
    a = np.asarray(a)
    squares = np.square(a - np.mean(a, axis=axis, keepdims=True))
    return np.sum(squares, axis=axis) / max(0, (a.size if axis is None else a.shape[axis]) - ddof)


def deviation(a: Any, axis: Any = None, *, ddof: int = 0) -> Any:
    return np.sqrt(np.var(a, axis=axis, ddof=ddof))


def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    x = _as_floats(x)
    if ord is None:
        return approximately(np.sqrt(np.sum(x * x, axis=axis, keepdims=keepdims)))
    assert x.ndim == 1 or isinstance(axis, int)
    if abs(ord) == np.inf:
        return (np.max if ord > 0 else np.min)(abs(x), axis=axis, keepdims=keepdims)
    if ord == 0:
        return np.sum((x != 0).astype(x.dtype), axis=axis, keepdims=keepdims)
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


def _place_of_extreme(line: Any, is_largest: bool) -> Any:
    """The first such place. NaN beats every number."""
    best = line[0]
    found = 0
    for place in range(1, line.size):
        value = line[place]
        is_no_better = value <= best if is_largest else value >= best
        if ~is_no_better & (best == best):
            best = value
            found = place
    return np.int64(found)


def argmax(a: Any, axis: Any = None) -> Any:
    return _along(lambda line: _place_of_extreme(line, True), a, axis)


def argmin(a: Any, axis: Any = None) -> Any:
    return _along(lambda line: _place_of_extreme(line, False), a, axis)


def _precedes(first: Any, second: Any) -> Any:
    """In NumPy's order, which has NaN last."""
    return ~(first >= second) & (first == first)


def _sorted_pairs(line: Any) -> list[Any]:
    """Each value with its place, by a stable insertion sort."""
    pairs = list(zip(line, range(len(line)), strict=True))
    for stop in range(1, len(pairs)):
        for place in range(stop, 0, -1):
            before = pairs[place - 1]
            after = pairs[place]
            if _precedes(after[0], before[0]):
                pairs[place - 1] = after
                pairs[place] = before
    return pairs


def _is_untied(line: Any) -> Any:
    """For each value of a sorted line, whether it differs from both of its neighbours."""
    rises = _precedes(line[:-1], line[1:])
    return np.append(True, rises) & np.append(rises, True)


def sorted_array(a: Any, axis: Any = -1) -> Any:
    return _along(lambda line: np.array([value for value, _ in _sorted_pairs(line)], line.dtype), a, axis)


def argsort(a: Any, axis: Any = -1, kind: Any = None) -> Any:
    order = _along(lambda line: np.array([place for _, place in _sorted_pairs(line)], int), a, axis)
    if kind in ("stable", "mergesort") or order.size == 0:
        return order
    assert kind in (None, "quicksort", "heapsort")
    # NumPy's order of equal values depends on the processor.
    doubt = "argsort meets equal values, whose order is only defined with kind='stable'"
    return valid_where(order, _along(_is_untied, np.sort(a, axis), axis), doubt)


def diff(a: Any) -> Any:
    a = np.asarray(a)
    return a[..., 1:] != a[..., :-1] if a.dtype.kind == "b" else a[..., 1:] - a[..., :-1]


def array_equal(a1: Any, a2: Any) -> bool:
    return np.shape(a1) == np.shape(a2) and bool(np.all(np.asarray(a1) == np.asarray(a2)))


def isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8) -> Any:
    # Python's numbers stay as they are, so that they take on the type of a float32.
    a = np.asarray(a) if isinstance(a, (list, tuple)) else a
    b = (np.asarray(b) if isinstance(b, (list, tuple)) else b) * 1.0
    return np.less_equal(abs(a - b), atol + rtol * abs(b)) & np.isfinite(b) | np.equal(a, b)


def allclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8) -> bool:
    return bool(np.all(isclose(a, b, rtol, atol)))


def outer(a: Any, b: Any) -> Any:
    return np.ravel(a)[:, None] * np.ravel(b)


def cross(a: Any, b: Any) -> Any:
    a = np.asarray(a)
    b = np.asarray(b)
    assert a.shape == b.shape
    assert a.shape == (3,) or (a.shape == (2,) and HAS_PLANAR_CROSS)
    if len(a) == 2:
        return a[0] * b[1] - a[1] * b[0]
    return np.array([a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]])


def searchsorted(a: Any, v: Any, side: str = "left") -> Any:
    a = np.asarray(a)
    assert a.ndim == 1
    assert side in ("left", "right")
    # Out of order, the result depends on the path of NumPy's binary search.
    assert np.all(a[:-1] <= a[1:]) & np.all(a[:1] == a[:1])
    v = np.asarray(v)[..., None]
    # The values above are counted, so that NaN goes last.
    return len(a) - np.sum(a >= v if side == "left" else a > v, axis=-1)


def interp(x: Any, xp: Any, fp: Any) -> Any:
    x = np.asarray(x, float)
    xp = np.asarray(xp, float)
    fp = np.asarray(fp, float)
    assert xp.shape == fp.shape
    before = np.maximum(np.searchsorted(xp, x, "right") - 1, 0)
    after = np.minimum(before + 1, len(xp) - 1)
    slope = (fp[after] - fp[before]) / (xp[after] - xp[before])
    is_given = (x <= xp[before]) | (x >= xp[-1]) | (len(xp) == 1)
    found = np.where(is_given, fp[before], slope * (x - xp[before]) + fp[before])
    # Where an infinity gives NaN, NumPy tries other formulas.
    assert np.all(np.isnan(x) | ~np.isnan(found))
    return found[()]


def solve(a: Any, b: Any) -> Any:
    """Gaussian elimination, with partial pivoting."""
    a = _as_floats(a)
    b = _as_floats(b)
    size = len(a)
    assert a.shape == (size, size)
    joined = np.column_stack((a, b))
    rows = joined.astype(float)
    for column in range(size):
        for other in range(column + 1, size):
            if abs(rows[other, column]) > abs(rows[column, column]):
                rows[[column, other]] = rows[[other, column]]
        assert abs(rows[column, column]) > SMALLEST_PIVOT * np.sum(abs(a[:, column]))
        rows[column] /= rows[column, column]
        for other in range(size):
            if other != column:
                rows[other] -= rows[other, column] * rows[column]
    found = rows[:, size:]
    assert np.isfinite(np.sum(found))
    return approximately(found.reshape(b.shape).astype(joined.dtype))


def inverse(a: Any) -> Any:
    a = _as_floats(a)
    return solve(a, np.eye(len(a), dtype=a.dtype))


def fill(array: Any, value: Any) -> None:
    assert np.ndim(value) == 0
    array[...] = value


def to_list(array: Any) -> Any:
    return [to_list(row) for row in array] if np.ndim(array) else array.item()


def sort_in_place(array: Any) -> None:
    array[...] = np.sort(array)


def pad(array: Any, pad_width: Any, mode: str = "constant", *, constant_values: Any = None) -> Any:
    array = np.asarray(array)
    before, after = np.broadcast_to(pad_width, 2)
    assert array.ndim == 1
    assert mode == "constant" or (mode == "edge" and constant_values is None)
    if mode == "edge":
        first, last = array[[0, -1]]
    else:
        first, last = np.broadcast_to(0 if constant_values is None else constant_values, 2)
    return np.concatenate([np.full(before, first, array.dtype), array, np.full(after, last, array.dtype)])


def insert(arr: Any, obj: int, values: Any) -> Any:
    arr = np.ravel(arr)
    assert -len(arr) <= obj <= len(arr)
    assert np.ndim(values) <= 1
    return np.concatenate([arr[:obj], np.array(values, arr.dtype, ndmin=1), arr[obj:]])


def take(a: Any, indices: Any) -> Any:
    indices = np.asarray(indices)
    return np.ravel(a)[indices.astype(int) if indices.dtype.kind == "b" else indices]


def diag(v: Any) -> Any:
    v = np.asarray(v)
    assert v.ndim in (1, 2)
    return v.diagonal() if v.ndim == 2 else np.where(np.eye(len(v), dtype=bool), v, np.zeros((), v.dtype))


def trace(a: Any) -> Any:
    return np.diagonal(a).sum(axis=-1)


def ptp(a: Any, axis: Any = None) -> Any:
    return np.max(a, axis=axis) - np.min(a, axis=axis)


def average(a: Any, axis: Any = None, weights: Any = None) -> Any:
    if weights is None:
        return np.mean(a, axis)
    a = _as_floats(a)
    weights = np.asarray(weights)
    assert a.shape == weights.shape
    products = a * weights
    total = np.sum(weights, axis, dtype=products.dtype)
    assert np.all(total != 0)
    return np.sum(products, axis) / total


def digitize(x: Any, bins: Any, right: bool = False) -> Any:
    return np.searchsorted(bins, x, "left" if right else "right")


def isin(element: Any, test_elements: Any) -> Any:
    return np.any(np.asarray(element)[..., None] == np.ravel(test_elements), axis=-1)


def nan_to_num(x: Any, *, nan: float = 0.0) -> Any:
    x = np.asarray(x)
    if x.dtype.kind != "f":
        return x.copy()[()]
    largest = LARGEST_SINGLE if x.dtype == np.float32 else LARGEST_DOUBLE
    return np.where(np.isnan(x), nan, np.clip(x, -largest, largest)).astype(x.dtype)[()]
