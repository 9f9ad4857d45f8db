"""A function with its box: both are checked here, and every evaluation passes through here."""

from collections.abc import Callable
from typing import Any

import numpy as np

from stepswarm.envs.functions.catalogue import CATALOGUE
from stepswarm.envs.inputs import as_numbers
from stepswarm.planner.support.arrays import Floats
from stepswarm.planner.support.checks import check_flag, check_integer
from stepswarm.planner.support.errors import UserTypeError, UserValueError

MAX_DIMENSIONS = 1000
LARGEST_BOUND = 1e150  # Squared distances have to stay finite.
Function = str | Callable[..., Any]


class Objective:
    """What is to be minimised. `FunctionEnv` explains the arguments.

    Attributes:
        low, high, widths: (dimensions,) the box. A coordinate of no width is fixed.
        batched: Whether one call evaluates many points.
        evaluations: Points evaluated so far.
    """

    def __init__(
        self, function: Function, bounds: Any, dimensions: int | None, shift: Any, vectorized: bool, args: Any
    ) -> None:
        if dimensions is not None:
            dimensions = check_integer("dimensions", dimensions, minimum=1, maximum=MAX_DIMENSIONS)
        self.batched = check_flag("vectorized", vectorized) or isinstance(function, str)
        self._args = args if isinstance(args, tuple) else (args,)
        self._function: Callable[..., Any]
        least_dimensions = 1
        if isinstance(function, str):
            if function not in CATALOGUE:
                raise UserValueError(
                    f"function must be callable or one of {', '.join(CATALOGUE)}, not {function!r}"
                )
            if self._args:
                raise UserValueError(f"args are for your own function: {function} takes none")
            self._function, usual, least_dimensions = CATALOGUE[function]
            if bounds is None:
                bounds, dimensions = usual, dimensions or 2
        elif not callable(function):
            raise UserTypeError(
                f"function must be callable, or the name of a test function, not {function!r}"
            )
        elif shift is not None:
            raise UserValueError("shift is for the named functions: it would call yours outside its bounds")
        else:
            self._function = function
        self.low, self.high = read_bounds(bounds, dimensions)
        self.widths = self.high - self.low
        if len(self.low) < least_dimensions:
            raise UserValueError(f"dimensions must be at least {least_dimensions} for {function}")
        self._shift = as_numbers("shift", 0 if shift is None else shift)
        if self._shift.shape not in ((), self.low.shape):
            raise UserValueError(
                f"shift must be a number or have shape {self.low.shape}, not {self._shift.shape}"
            )
        self.evaluations = 0

    def read_point(self, name: str, value: Any) -> Floats:
        """(dimensions,) `value`, if it is a point of the box."""
        point = np.atleast_1d(as_numbers(name, value))
        if point.shape != self.low.shape:
            raise UserValueError(f"{name} must have shape {self.low.shape}, not {point.shape}")
        for index in np.flatnonzero((point < self.low) | (point > self.high))[:1]:
            limits = f"({self.low[index]:g}, {self.high[index]:g})"
            raise UserValueError(f"{name}[{index}] is {point[index]:g}, which is outside its bounds {limits}")
        return point

    def __call__(self, points: Floats) -> Floats:
        """(points,) the values at `points` (points, dimensions), with +inf for any that is not finite."""
        if len(points) == 0:
            return np.zeros(0)
        # The subtraction also makes a copy, which the function is free to overwrite.
        points = points - self._shift
        self.evaluations += len(points)
        if self.batched:
            values = _read_values(self._function(points, *self._args))
            if values.shape not in ((len(points),), (len(points), 1)):
                raise UserValueError(
                    f"with vectorized=True, the function gets one point in each row, here {points.shape}, "
                    f"and must return shape {points.shape[:1]}, not {values.shape}"
                )
        else:
            values = np.array([_read_value(self._function(point, *self._args)) for point in points])
        return np.where(np.isfinite(values), values, np.inf).ravel()


def _read_values(returned: Any) -> Floats:
    values = np.ma.filled(returned.astype(float), np.nan) if np.ma.isMaskedArray(returned) else returned
    values = np.asarray(values)
    if values.dtype.kind not in "fiub":
        raise UserTypeError(f"the function must return real numbers, not {returned!r:.80}")
    return np.asarray(values, dtype=np.float64)


def _read_value(returned: Any) -> float:
    if isinstance(returned, (float, int)):
        return float(returned)
    values = _read_values(returned)
    if values.size != 1:
        raise UserValueError(f"the function must return one number for a point, not shape {values.shape}")
    return float(values.item())


def read_bounds(bounds: Any, dimensions: int | None) -> tuple[Floats, Floats]:
    """The lows and highs (dimensions,) of pairs, of one pair for all coordinates, or of SciPy's `Bounds`."""
    if bounds is None:
        raise UserValueError("bounds are needed: a (low, high) pair for each coordinate")
    if hasattr(bounds, "lb") and hasattr(bounds, "ub"):
        bounds = np.stack(np.broadcast_arrays(bounds.lb, bounds.ub), axis=-1)
    if hasattr(bounds, "__len__") and getattr(bounds, "ndim", None) != 0 and len(bounds) > MAX_DIMENSIONS:
        raise UserValueError(f"bounds can have at most {MAX_DIMENSIONS:,} pairs, not {len(bounds):,}")
    pairs = np.atleast_2d(as_numbers("bounds", bounds))
    if pairs.ndim != 2 or pairs.shape[1] != 2 or len(pairs) == 0:
        raise UserValueError(
            f"bounds must be a (low, high) pair for each coordinate, not of shape {pairs.shape}"
        )
    if dimensions is not None and len(pairs) not in (1, dimensions):
        raise UserValueError(f"dimensions is {dimensions}, but bounds has {len(pairs)} pairs")
    if abs(pairs).max() > LARGEST_BOUND:
        raise UserValueError(f"bounds must lie within ±{LARGEST_BOUND:g}")
    for index in np.flatnonzero(pairs[:, 0] > pairs[:, 1])[:1]:
        raise UserValueError(f"bounds[{index}] is {tuple(pairs[index].tolist())}: its low is above its high")
    low, high = np.broadcast_to(pairs, (dimensions or len(pairs), 2)).T
    return low.copy(), high.copy()
