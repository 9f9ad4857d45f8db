"""What stands in for a few classes and functions of other packages, in plain Python that can be traced.

They are known by name, so that their packages need not be imported.
"""

import sys
from collections import Counter, defaultdict
from typing import Any

import numpy as np

FACTORIES = (int, float, bool, list, dict)  # Of a defaultdict. Calling them runs none of the user's code.
# How an interpolator goes on outside its points.
EXTENDS, FILLS, RAISES = range(3)


def bisect_left(a: Any, x: Any) -> int:
    return _bisect(a, x, False)


def bisect_right(a: Any, x: Any) -> int:
    return _bisect(a, x, True)


def _bisect(values: Any, wanted: Any, passes_equals: bool) -> int:
    """Binary search, with a turn for each bit of the length."""
    low = 0
    high = len(values)
    left = len(values)
    while left > 0:
        if low < high:
            middle = (low + high) // 2
            is_above = not wanted < values[middle] if passes_equals else values[middle] < wanted
            low, high = (middle + 1, high) if is_above else (low, middle)
        left = left // 2
    return low


def insort_left(a: Any, x: Any) -> None:
    a.insert(bisect_left(a, x), x)


def insort_right(a: Any, x: Any) -> None:
    a.insert(bisect_right(a, x), x)


class Partial:
    """In place of a `functools.partial` of the env."""

    _function: Any
    _arguments: Any
    _keywords: Any

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return self._function(*self._arguments, *arguments, **self._keywords | keywords)


class DefaultDict:
    """A defaultdict that the step makes."""

    def __init__(self, factory: Any, entries: Any = ()) -> None:
        self._factory = factory
        self._entries = dict(entries)

    def __getitem__(self, key: Any) -> Any:
        return for_each_key(self._look_up, key)

    def _look_up(self, key: Any) -> Any:
        if key not in self._entries:
            self._entries[key] = self._factory()
        return self._entries[key]

    def __setitem__(self, key: Any, value: Any) -> None:
        for_each_key(lambda each: self._store(each, value), key)

    def _store(self, key: Any, value: Any) -> None:
        self._entries[key] = value

    def __len__(self) -> int:
        return len(self._entries)

    def __iter__(self) -> Any:
        return iter(self._entries)

    def __contains__(self, key: Any) -> bool:
        return key in self._entries

    def get(self, key: Any, default: Any = None) -> Any:
        return self._entries.get(key, default)

    def keys(self) -> Any:
        return self._entries.keys()

    def values(self) -> Any:
        return self._entries.values()

    def items(self) -> Any:
        return self._entries.items()


class Tally:
    """A defaultdict or a Counter of the env, read as if it had every key that a step can use.

    It does not know which keys the real one has, so it can only be indexed.
    """

    _entries: Any
    # The tracer refuses these, since their results would be wrong.
    __len__ = __iter__ = __contains__ = None

    def __getitem__(self, key: Any) -> Any:
        return for_each_key(lambda each: self._entries[include_key(self, each)], key)

    def __setitem__(self, key: Any, value: Any) -> None:
        for_each_key(lambda each: self._store(include_key(self, each), value), key)

    def _store(self, key: Any, value: Any) -> None:
        self._entries[key] = value


def for_each_key(function: Any, key: Any) -> Any:
    """Tells the tracer to call `function` on each constant that `key` may be."""
    return function(key)


def include_key(tally: Tally, key: Any) -> Any:
    """Tells the tracer that `tally` needs an entry for `key`."""
    return key


def factory_of(value: Any) -> Any:
    """What gives the missing entries of `value`, if it can be read as a `Tally`; or None."""
    if type(value) is Counter:
        return int
    is_tally = type(value) is defaultdict and value.default_factory in FACTORIES
    return value.default_factory if is_tally else None


def filled(tally: Any, keys: tuple[Any, ...]) -> dict[Any, Any]:
    """The entry of a defaultdict or a Counter for each of `keys`, with the default where it has none."""
    factory = factory_of(tally)
    return {key: tally[key] if key in tally else factory() for key in keys}


class Rect:
    """In place of `pygame.Rect`, for tests of overlap."""

    def __init__(self, *bounds: Any) -> None:
        if len(bounds) == 1:
            bounds = tuple(bounds[0])
        if len(bounds) == 2:
            bounds = (*bounds[0], *bounds[1])
        self._bounds = tuple([int(each) for each in bounds])
        assert (self._bounds[2] >= 0) & (self._bounds[3] >= 0)

    def __iter__(self) -> Any:
        return iter(self._bounds)

    def colliderect(self, *bounds: Any) -> bool:
        left, top, width, height = self._bounds
        other_left, other_top, other_width, other_height = Rect(*bounds)._bounds
        has_area = (width > 0) & (height > 0) & (other_width > 0) & (other_height > 0)
        across = (left < other_left + other_width) & (other_left < left + width)
        down = (top < other_top + other_height) & (other_top < top + height)
        return bool(has_area & across & down)

    def collidepoint(self, *point: Any) -> bool:
        x, y = point if len(point) == 2 else point[0]
        return self.colliderect(x, y, 1, 1)


class Piecewise:
    """In place of one of SciPy's interpolators. `pieces_of` gives its attributes."""

    _breaks: Any
    _coefficients: Any
    _ends: Any
    _outside: Any

    def __call__(self, x: Any) -> Any:
        points = np.asarray(x, float)
        return np.array([self._at(point) for point in points.ravel()]).reshape(points.shape)

    def _at(self, x: Any) -> Any:
        first, last, below, above = self._ends
        piece = min(max(bisect_right(self._breaks, x) - 1, 0), len(self._coefficients) - 1)
        offset = x - self._breaks[piece]
        value = 0.0
        for coefficient in self._coefficients[piece]:
            value = value * offset + coefficient
        assert (self._outside != RAISES) | ((x >= first) & (x <= last))
        if self._outside == FILLS and (x < first or x > last):
            return below if x < first else above
        return value


def pieces_of(interpolator: Any, _: Any = None) -> tuple[Any, Any, Any, int] | None:
    """One of SciPy's interpolators of one number, as polynomials; or None, for any other object.

    Returns:
        The breaks (pieces + 1,); the coefficients (pieces, degree + 1), highest first; the first and last
        points, and the values below and above them (4,); and how it goes on outside its points.
    """
    if not type(interpolator).__module__.startswith("scipy.interpolate"):
        return None
    library = sys.modules["scipy.interpolate"]
    if isinstance(interpolator, library.interp1d):
        pieces = _pieces_of_table(interpolator)
        outside = EXTENDS if interpolator._extrapolate else RAISES if interpolator.bounds_error else FILLS
        ends = [interpolator.x[0], interpolator.x[-1], 0.0, 0.0]
        if outside == FILLS:
            ends[2:] = interpolator._fill_value_below.flat[0], interpolator._fill_value_above.flat[0]
    elif isinstance(interpolator, (library.PPoly, library.BSpline)):
        pieces = None if interpolator.extrapolate == "periodic" else _pieces_of_spline(interpolator)
        outside = EXTENDS if interpolator.extrapolate else FILLS
        ends = [] if pieces is None else [pieces[0][0], pieces[0][-1], np.nan, np.nan]
    else:
        return None
    if pieces is None:
        return None
    return np.array(pieces[0], float), np.array(pieces[1], float, order="C"), np.array(ends, float), outside


def _pieces_of_table(table: Any) -> tuple[Any, Any] | None:
    """The breaks and coefficients of an `interp1d`."""
    if table.y.ndim != 1 or table.y.dtype != np.float64:
        return None
    if table._kind == "linear":
        return table.x, np.column_stack([np.diff(table.y) / np.diff(table.x), table.y[:-1]])
    if table._kind == "previous" and not table._extrapolate:
        return np.append(table.x, np.inf), table.y[:, None]
    return _pieces_of_spline(table._spline) if table._kind == "spline" else None


def _pieces_of_spline(spline: Any) -> tuple[Any, Any] | None:
    library = sys.modules["scipy.interpolate"]
    if isinstance(spline, library.BSpline):
        if spline.c.size != len(spline.c):
            return None
        first = spline.t[spline.k]
        last = spline.t[-spline.k - 1]
        spline = library.PPoly.from_spline((spline.t, spline.c.ravel(), spline.k))
        # Knots that repeat at the ends give pieces of no length.
        is_kept = (np.diff(spline.x) > 0) & (spline.x[:-1] >= first) & (spline.x[1:] <= last)
        return np.append(spline.x[:-1][is_kept], last), spline.c.T[is_kept]
    is_plain = spline.c.ndim == 2 and spline.c.dtype == np.float64 and spline.x[0] < spline.x[-1]
    return (spline.x, spline.c.T) if is_plain else None


def is_distribution(kind: type) -> bool:
    """Whether it is the class of one of `scipy.stats`' distributions of one number, frozen or not."""
    names = ((base.__module__, base.__name__) for base in kind.__mro__)
    return any(
        module.startswith("scipy.stats") and name in ("rv_generic", "rv_frozen") for module, name in names
    )
