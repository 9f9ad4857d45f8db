"""The last fit of a regression: all rows, simple values where the data allows, and standard errors."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy

from stepswarm.envs.programs.data import Data
from stepswarm.envs.programs.fitting.units import is_free
from stepswarm.envs.programs.noise import FREEDOM, Noise, likeliest_noise
from stepswarm.envs.programs.program import Program
from stepswarm.envs.programs.snapping import as_model, find_snaps, tidy
from stepswarm.envs.programs.uncertainty import Model, Uncertainty
from stepswarm.planner.support.arrays import Floats

SNAPPING_ROWS = 20_000
ROUNDING = 1e-29  # Of the sum of squared targets: what floating point leaves of an exact fit.
SNAP_RISE = 1.04  # In the loss, for all snaps together but those of exponents and of near certainties.


class Estimator:
    """Weighted least squares on `data`, with weights that follow the fit as `loss` says."""

    def __init__(self, data: Data, loss: str, model: Model) -> None:
        self._data = data
        self._targets = data.targets[0]
        for _ in range(1 if loss == "absolute" else 8 if loss == "robust" else 3):
            predictions = model.predict(data.columns)
            self.noise = likeliest_noise(loss, predictions, self._targets, data.row_weights)
            self._weights = self.noise.weights(predictions, self._targets, data.row_weights)
            model = self.fit(model)
            if self.noise == Noise():
                break
        self.model = model
        self._floor = ROUNDING * float(np.square(self._weights * self._targets).sum())

    def loss(self, model: Model) -> float:
        with np.errstate(all="ignore"):
            return float(np.nan_to_num(np.square(self._residuals(model)).sum(), nan=np.inf))

    def fit(self, model: Model) -> Model:
        if len(model.values) == 0 or self.loss(model) >= np.finfo(float).max:
            return model
        start = model.values
        unit = math.sqrt(self.loss(model)) or 1.0
        # Steps from the start in units of the residual, so that no tolerance depends on the data's own.
        sizes = np.hypot.reduce(self._slopes(model), axis=0)
        scales = np.divide(unit, sizes, out=np.zeros(len(sizes)), where=sizes > 0)
        with np.errstate(all="ignore"):
            found = scipy.optimize.least_squares(
                lambda step: self._residuals(model.at(start + scales * step)) / unit, np.zeros(len(start)),
                lambda step: self._slopes(model.at(start + scales * step)) * scales / unit,
                ftol=1e-13, xtol=1e-10, gtol=1e-10, max_nfev=max(5, min(60, 10**6 // self._data.n_rows)),
            )  # fmt: skip
        return model.at(start + scales * found.x)

    def snapped(self, model: Model, rise: float = SNAP_RISE) -> Model:
        """Move each constant to a simple value that the data allows, likeliest first, and refit the rest.

        Those that are simple only by luck may together raise the loss by the factor `rise`.
        """
        allowed = rise * self.loss(model)
        refused = set[int]()
        while True:
            known = self.uncertainty(model)
            freedom = max(known.freedom, 1)
            critical = float(scipy.special.stdtrit(freedom, 0.995))
            snaps = [each for each in find_snaps(model, known.errors, critical) if each.number not in refused]
            if not snaps:
                return model
            snap = min(snaps)
            trial = self.fit(snap.apply(model))
            loss = self.loss(model)
            most = loss * (1 + critical**2 / freedom)
            if self.loss(trial) <= (most if snap.is_likely else min(most, allowed)) + self._floor:
                model = trial
                allowed *= self.loss(trial) / loss if snap.is_likely and loss else 1
            else:
                refused.add(snap.number)

    def rounded(self, model: Model, fewest: int) -> Model:
        """With as few digits as the loss allows, so that the printed formula is the program itself."""
        most = 1.0005 * self.loss(model) + self._floor
        for digits in range(fewest, 16):
            trial = model.at(round_to(model.values, digits))
            if self.loss(trial) <= most:
                return trial
        return model

    def uncertainty(self, model: Model, names: Sequence[str] = ()) -> Uncertainty:
        slopes = self._slopes(model)
        given = self._data.row_weights
        count = slopes.shape[1]
        freedom = self._data.n_rows - slopes.shape[1]
        scatter = math.sqrt(self.loss(model) / freedom) if freedom > 0 else math.inf
        scatter *= math.sqrt((FREEDOM + 3) / (FREEDOM + 1)) if self.noise.robust else 1.0
        sizes = np.hypot.reduce(slopes, axis=0) + 1e-150
        _, strengths, directions = np.linalg.svd(slopes / sizes, full_matrices=False)
        seen = strengths > 1e-9
        with np.errstate(all="ignore"):
            factor = np.nan_to_num(scatter * directions[seen].T / strengths[seen] / sizes[:, None])
            is_open = np.square(directions[seen]).sum(axis=0) < 1 - 1e-6
            errors = np.where(is_open | (freedom <= 0), np.inf, np.linalg.norm(factor, axis=1))
        typical = float(np.exp(np.log(given).mean()))
        names = tuple(names) or _fresh_names(count, self._data.names)
        return Uncertainty(
            names, model.places, errors, factor, self.noise, scatter / typical, typical**2, freedom
        )

    def program(self, names: Sequence[str] = (), fewest_digits: int = 4) -> Program:
        known = self.uncertainty(self.model, names)
        model = self.rounded(self.model, fewest_digits)
        return Program(self._data.names, self._data.target, None, model.listing, model.weights, known)

    def _residuals(self, model: Model) -> Floats:
        return np.asarray(self._weights * (model.predict(self._data.columns) - self._targets))

    def _slopes(self, model: Model) -> Floats:
        return np.nan_to_num(self._weights[:, None] * model.slopes(self._data.columns), posinf=0, neginf=0)


def estimate(program: Program, data: Data, loss: str) -> Program:
    """`program` with the final constants for `data`, on which it must be defined."""
    rows = np.sort(np.random.default_rng(0).permutation(data.n_rows)[:SNAPPING_ROWS])
    estimator = Estimator(data.take(rows), loss, model_of(program))
    return Estimator(data, loss, tidy(estimator.snapped(estimator.model))).program()


def model_of(program: Program) -> Model:
    """Its weights are free, and its constants that are not simple, unless they have been snapped."""
    if program._uncertainty is not None:
        return program._model
    listing = program._listing
    free = [*map(is_free, listing.constants), *[True] * len(listing.terms)]
    return as_model(listing, program._weights[:, 0].tolist(), free)


def round_to(values: Any, digits: int) -> Floats:
    """An array of `values`, each with so many significant digits."""
    return np.char.mod(f"%.{digits}g", np.asarray(values, dtype=np.float64)).astype(np.float64)


def _fresh_names(count: int, taken: Sequence[str]) -> tuple[str, ...]:
    stem = "c"
    while any(f"{stem}{place + 1}" in taken for place in range(count)):
        stem += "_"
    return tuple(f"{stem}{place + 1}" for place in range(count))
