"""A ready `resample=` for recorded series, which continues them from the entries that have been shown."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.linalg.blas import dtbsv

from stepswarm.envs.inspection.conventions import Env
from stepswarm.envs.inspection.wrappers import read_stack
from stepswarm.planner.support.arrays import Floats
from stepswarm.planner.support.checks import check_integer
from stepswarm.planner.support.errors import UserTypeError, UserValueError

DICKEY_FULLER = -2.86  # The 5% point of the test for a unit root, with a constant.
FEWEST_FITTED, MOST_FITTED = 8, 4096  # The latest entries that a model is fitted to.


@dataclass(frozen=True, init=False)
class SeriesResampler:
    """Replaces what is still to come of some series with a scenario: `resample=SeriesResampler(...)`.

    Each column is a random walk, unless its past shows that it reverts to a mean, as an AR(1) process. Its
    future shocks are drawn from its past ones, at the same times for all columns. One that has never been
    negative stays so.

    Args:
        *names: Attributes of the env: arrays, lists or pandas tables, with time along the first axis.
        now: The attribute that holds the index of the last entry shown, or a function of the env for it.
        period: The entries in a season, such as 24 hours. Its profile is used once two have been shown.
    """

    names: tuple[str, ...]
    now: str | Callable[[Any], int]
    period: int | None

    def __init__(self, *names: str, now: str | Callable[[Any], int], period: int | None = None) -> None:
        if not names or not all(isinstance(name, str) for name in names):
            raise UserTypeError(f"SeriesResampler needs the names of the env's series, not {names!r:.80}")
        if not (isinstance(now, str) or callable(now)):
            raise UserTypeError(
                f"now must be the name of an attribute, or a function of the env, not {now!r}"
            )
        period = None if period is None else check_integer("period", period, minimum=2)
        vars(self).update(names=names, now=now, period=period)

    def __call__(self, env: Env, rng: np.random.Generator) -> None:
        now = getattr(_holder(env, self.now), self.now) if isinstance(self.now, str) else self.now(env)
        n_shown, seed = 1 + check_integer("now", now, minimum=0), rng.integers(2**62)
        for name in self.names:
            holder = _holder(env, name)
            series = copy.copy(getattr(holder, name))
            is_frame = hasattr(series, "select_dtypes")
            numbers = series.select_dtypes("number") if is_frame else series
            values = np.array(numbers)
            if values.ndim == 0 or values.dtype.kind not in "fiu" or values.size == 0:
                raise UserTypeError(f"{name} must be a series of numbers, not {series!r:.80}")
            past = values[:n_shown].reshape(min(n_shown, len(values)), -1).astype(np.float64)
            # The same draws for every series keep their shocks together.
            draws = np.random.default_rng(seed).random(len(values) - len(past))
            future = Forecast(past, self.period).continued(draws).reshape(len(draws), *values.shape[1:])
            values[n_shown:] = future if values.dtype.kind == "f" else np.rint(future)
            if is_frame:
                series[numbers.columns] = values
                series = series.astype(numbers.dtypes.to_dict())
            elif hasattr(series, "iloc"):
                series.iloc[:] = values
            else:
                series = values if isinstance(series, np.ndarray) else type(series)(values.tolist())
            setattr(holder, name, series)


def _holder(env: Env, name: str) -> Any:
    for layer in reversed(read_stack(env).layers):
        if hasattr(layer, name):
            return layer
    raise UserValueError(f"SeriesResampler: the env has no attribute {name!r}")


class Forecast:
    """The model that `SeriesResampler` describes, fitted to `past` (entries, columns)."""

    def __init__(self, past: Floats, period: int | None = None) -> None:
        self._is_signed = (past < 0).any(axis=0)
        past = past[-MOST_FITTED:].copy()
        for column in past.T:
            known = np.flatnonzero(np.isfinite(column))
            column[:] = np.interp(np.arange(len(column)), known, column[known]) if len(known) else 0
        self._profile = np.zeros((1, past.shape[1]))
        if period is not None and len(past) >= 2 * period:
            self._profile = np.array([past[phase::period].mean(axis=0) for phase in range(period)])
        self._rest = past - self._season(0, len(past))
        self._fits = [_fit_reversion(values) for values in self._rest.T]

    def _season(self, start: int, count: int) -> Floats:
        return self._profile[np.arange(start, start + count) % len(self._profile)]

    def continued(self, draws: Floats) -> Floats:
        """(draws, columns) a future. Each uniform draw picks a past shock."""
        future = self._season(len(self._rest), len(draws))
        for column, (values, (mean, memory)) in enumerate(zip(self._rest.T, self._fits, strict=True)):
            shocks = values[1:] - memory * values[:-1] if len(values) > 1 else np.zeros(1)
            # A drift that is fitted to a short past is mostly noise.
            drawn = (shocks - shocks.mean())[(draws * len(shocks)).astype(np.int64)]
            # The recurrence x[t] - memory * x[t - 1] = drawn[t], as a banded system.
            bands = np.tile([[1.0], [-memory]], len(drawn) + 1)
            future[:, column] += mean + dtbsv(1, bands, np.append(values[-1] - mean, drawn), lower=1)[1:]
        return np.where(self._is_signed, future, np.maximum(0, future))


def _fit_reversion(values: Floats) -> tuple[float, float]:
    """The mean of `values`, and the share of a deviation from it that lasts a step: 1 for a random walk."""
    before, after = values[:-1] - values.mean(), values[1:] - values.mean()
    if len(values) < FEWEST_FITTED or not (squares := before @ before):
        return 0.0, 1.0
    memory = before @ after / squares
    error = np.sqrt(((after - memory * before) ** 2).sum() / (len(before) - 2) / squares)
    if memory - 1 >= DICKEY_FULLER * error:
        return 0.0, 1.0
    return float(values.mean()), float(max(-1, memory)) * bool(abs(memory) > 2 * error)
