"""SciPy's integrators and distributions, in plain Python that can be traced.

The integrator is an embedded Runge-Kutta pair with the step control of Hairer, Norsett and Wanner (1993,
section II.4). SciPy's RK45 and RK23 use the same, so those agree to rounding. Its other methods are
approximated by the pair of order 5.
"""

import math
from typing import Any

import numpy as np

from stepswarm.envs.simulators.compiled.library.prelude import approximately

SAFETY = 0.9  # The share of the predicted step size that is tried.
LEAST_FACTOR = 0.2  # Of one step size to the last.
GREATEST_FACTOR = 10.0
SHORTEST_STEP = 10 * 2.0**-52  # Relative to the time.
ODEINT_TOLERANCE = 1.49012e-8
EXPLICIT_METHODS = ("RK45", "RK23")
EXTRA_ACCURACY = (
    0.1  # Of the tolerances, for a method that is approximated: its error is then mostly SciPy's.
)
ERROR_GROWTH = 100.0  # From the tolerance of one step to the error at the end, and in a scaled observation.


def within_tolerance(tolerance: Any) -> None:
    """Tells the tracer that the step may differ from the env's by this, relatively or absolutely."""


def _root_mean_square(values: Any) -> Any:
    return np.sqrt(np.sum(values * values) / values.size)


def _combination(weights: Any, slopes: list[Any]) -> Any:
    total = 0.0
    for weight, slope in zip(weights, slopes, strict=False):
        if weight != 0:
            total = total + weight * slope
    return total


class Integrator:
    """Integrates y' = rates(t, y) forwards, by the pair `method`."""

    def __init__(self, rates: Any, method: str, rtol: Any, atol: Any, longest_step: Any) -> None:
        from scipy import integrate

        self._rates = rates
        if method not in EXPLICIT_METHODS:
            within_tolerance(ERROR_GROWTH * max(np.max(rtol), np.max(atol)))
            rtol = np.asarray(rtol) * EXTRA_ACCURACY
            atol = np.asarray(atol) * EXTRA_ACCURACY
        self._pair = integrate.RK23 if method == "RK23" else integrate.RK45
        self._rtol = np.asarray(rtol)
        self._atol = np.asarray(atol)
        self._longest_step = longest_step

    def _slope(self, time: Any, y: Any) -> Any:
        return np.array(self._rates(time, y), float).reshape(y.shape)

    def _first_step(self, start: Any, stop: Any, y: Any, slope: Any) -> Any:
        scale = self._atol + np.abs(y) * self._rtol
        size = _root_mean_square(y / scale)
        speed = _root_mean_square(slope / scale)
        trial = min(1e-6 if size < 1e-5 or speed < 1e-5 else 0.01 * size / speed, stop - start)
        bend = _root_mean_square((self._slope(start + trial, y + trial * slope) - slope) / scale) / trial
        if max(speed, bend) <= 1e-15:
            return min(100 * trial, max(1e-6, trial * 1e-3))
        return min(100 * trial, (0.01 / max(speed, bend)) ** (1 / (self._pair.error_estimator_order + 1)))

    def _stages(self, time: Any, y: Any, slope: Any, step: Any) -> tuple[Any, list[Any]]:
        """The state after `step`, and the slope at each stage and at that state."""
        pair = self._pair
        slopes = [slope]
        for weights, share in zip(pair.A[1:], pair.C[1:], strict=True):
            slopes.append(self._slope(time + share * step, y + _combination(weights, slopes) * step))
        reached = y + step * _combination(pair.B, slopes)
        return reached, [*slopes, self._slope(time + step, reached)]

    def _sample(self, samples: Any, times: Any, time: Any, end: Any, y: Any, slopes: list[Any]) -> Any:
        """`samples` (times, size), with those from `time` to `end` set by the pair's dense output."""
        shares = ((times - time) / (end - time))[:, None]
        change = 0.0
        for weights in self._pair.P.T[::-1]:
            change = (change + _combination(weights, slopes)) * shares
        return np.where(((times > time) & (times <= end))[:, None], y + (end - time) * change, samples)

    def _attempt(self, time: Any, end: Any, y: Any, slope: Any, times: Any, samples: Any) -> tuple[Any, ...]:
        """One step to `end`: its error as a share of the tolerance, and the new state, slope and samples."""
        reached, slopes = self._stages(time, y, slope, end - time)
        scale = self._atol + np.maximum(np.abs(y), np.abs(reached)) * self._rtol
        error = _root_mean_square(_combination(self._pair.E, slopes) * (end - time) / scale)
        return error, reached, slopes[-1], self._sample(samples, times, time, end, y, slopes)

    def run(self, start: Any, stop: Any, y: Any, times: Any, first_step: Any) -> tuple[Any, Any]:
        """The state at `stop` (size,), and at `times` (times, size)."""
        assert (stop > start) & (y.ndim == 1)
        time = np.float64(start)
        slope = self._slope(time, y)
        step = np.float64(self._first_step(time, stop, y, slope) if first_step is None else first_step)
        samples = np.zeros((len(times), 1)) + y
        was_rejected = False
        while time < stop:
            assert step > SHORTEST_STEP * abs(time)
            end = np.minimum(time + min(step, self._longest_step), stop)
            error, reached, next_slope, sampled = self._attempt(time, end, y, slope, times, samples)
            factor = SAFETY * error ** (-1 / (self._pair.error_estimator_order + 1))
            is_accepted = bool(error < 1)
            if is_accepted:
                step = (end - time) * min(1.0 if was_rejected else GREATEST_FACTOR, factor)
                time = end
            else:
                step = (end - time) * max(LEAST_FACTOR, factor)
            y = np.where(is_accepted, reached, y)
            slope = np.where(is_accepted, next_slope, slope)
            samples = np.where(is_accepted, sampled, samples)
            was_rejected = not is_accepted
        return approximately(y), samples


class LastOnly:
    """An array of a solution, whose `axis` is that of its steps. Their number varies, so only -1 is known."""

    def __init__(self, last: Any, axis: int) -> None:
        self._last = last
        self._axis = axis

    @property
    def T(self) -> "LastOnly":
        return LastOnly(self._last, np.ndim(self._last) - self._axis)

    def __getitem__(self, key: Any) -> Any:
        keys = list(key) if isinstance(key, tuple) else [key]
        if len(keys) <= self._axis:
            rest = self._last[key]
            return LastOnly(rest, np.ndim(rest))
        step = keys.pop(self._axis)
        assert step == -1
        return self._last[keys[0]] if keys else self._last


class Solution:
    """In place of the result of `solve_ivp`."""

    def __init__(self, t: Any, y: Any) -> None:
        self.t = t
        self.y = y
        self.success = True
        self.status = 0

    def __getitem__(self, name: str) -> Any:
        return getattr(self, name)


def solve_ivp(
    fun: Any,
    t_span: Any,
    y0: Any,
    method: str = "RK45",
    t_eval: Any = None,
    *,
    dense_output: bool = False,
    args: Any = None,
    rtol: Any = 1e-3,
    atol: Any = 1e-6,
    first_step: Any = None,
    max_step: Any = math.inf,
    jac: Any = None,
) -> Solution:
    start, stop = t_span
    extra = () if args is None else tuple(args)
    times = np.array(() if t_eval is None else t_eval, float)
    assert np.all((times >= start) & (times <= stop)) & np.all(np.diff(times) > 0)
    integrator = Integrator(lambda t, y: fun(t, y, *extra), method, rtol, atol, max_step)
    last, samples = integrator.run(float(start), float(stop), np.array(y0, float), times, first_step)
    if t_eval is None:
        return Solution(LastOnly(np.float64(stop), 0), LastOnly(last, 1))
    return Solution(times, samples.T)


def odeint(
    func: Any,
    y0: Any,
    t: Any,
    args: Any = (),
    *,
    Dfun: Any = None,
    rtol: Any = None,
    atol: Any = None,
    hmax: Any = 0.0,
    mxstep: int = 0,
    tfirst: bool = False,
) -> Any:
    times = np.array(t, float)
    assert np.all(np.diff(times) >= 0)
    integrator = Integrator(
        lambda time, y: func(time, y, *args) if tfirst else func(y, time, *args),
        "LSODA",
        ODEINT_TOLERANCE if rtol is None else rtol,
        ODEINT_TOLERANCE if atol is None else atol,
        hmax or math.inf,
    )
    first = np.array(y0, float, ndmin=1)
    last, samples = integrator.run(times[0], times[-1], first, times[1:-1], None)
    return np.vstack([first, *samples, last])


def _parameters(law: Any, given: Any, named: dict[str, Any]) -> list[Any]:
    """The shapes of a distribution, then its `loc`, its `scale` and the `size` of a draw."""
    is_discrete = hasattr(law, "pmf")
    shapes = [name.strip() for name in law.shapes.split(",")] if law.shapes else []
    names = [*shapes, "loc", "size"] if is_discrete else [*shapes, "loc", "scale", "size"]
    values = {"loc": 0, "scale": 1, "size": None} | dict(zip(names, given, strict=False)) | named
    if len(values) != len(shapes) + 3 or len(given) > len(names):
        raise TypeError
    arrays = [np.asarray(values[name]) for name in (*shapes, "loc", "scale")]
    assert np.all(law._argcheck(*arrays[:-2])) & np.all(arrays[-1] > 0)
    return [*arrays, values["size"]]


def rvs(law: Any, *given: Any, random_state: Any = None, **named: Any) -> Any:
    """Draws by the distribution's own `_rvs`, which is traced."""
    *shapes, loc, scale, size = _parameters(law, given, named)
    if size is None:
        size = np.broadcast_shapes(*[each.shape for each in (*shapes, loc, scale)])
    generator = law._random_state if random_state is None else random_state
    values = law._rvs(*shapes, size=size, random_state=generator) * scale + loc
    if not hasattr(law, "pmf"):
        return values
    return values.astype(np.int64) if np.ndim(values) else int(values)


class Frozen:
    """In place of a distribution with its parameters, which the step makes."""

    def __init__(self, law: Any, *given: Any, **named: Any) -> None:
        self._law = law
        self._given = given
        self._named = named

    def rvs(self, size: Any = None, random_state: Any = None) -> Any:
        return self._law.rvs(*self._given, size=size, random_state=random_state, **self._named)

    def __getattr__(self, name: str) -> Any:
        return lambda *points: getattr(self._law, name)(*points, *self._given, **self._named)


def _on_support(law: Any, name: str, x: Any, given: Any, named: dict[str, Any]) -> Any:
    """A continuous distribution's "pdf", "cdf" or "sf" at `x`, by its own method for the standard form."""
    *shapes, loc, scale, _ = _parameters(law, given, named)
    low, high = law._get_support(*shapes)
    standard = (np.asarray(x, float) - loc) / scale
    inside = getattr(law, f"_{name}")(np.clip(standard, low, high), *shapes)
    if name == "pdf":
        return np.where((standard < low) | (standard > high), 0.0, inside / scale)[()]
    first = float(name == "sf")
    return np.where(standard <= low, first, np.where(standard >= high, 1 - first, inside))[()]


def pdf(law: Any, x: Any, *given: Any, **named: Any) -> Any:
    return _on_support(law, "pdf", x, given, named)


def cdf(law: Any, x: Any, *given: Any, **named: Any) -> Any:
    return _on_support(law, "cdf", x, given, named)


def sf(law: Any, x: Any, *given: Any, **named: Any) -> Any:
    return _on_support(law, "sf", x, given, named)


def rng_integers(generator: Any, low: Any, high: Any = None, size: Any = None) -> Any:
    """SciPy's call for whole numbers, from either kind of generator."""
    return generator._integers(low, high, size, np.int64, False)
