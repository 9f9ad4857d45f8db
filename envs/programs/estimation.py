"""The last fit of a regression: all rows, simple values where the data allows, and standard errors."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import scipy
from scipy.special import stdtrit

from stepswarm.envs.programs.data import Data
from stepswarm.envs.programs.fitting.units import is_free
from stepswarm.envs.programs.listing import INTERCEPT, Builder, Listing, Operand
from stepswarm.envs.programs.noise import FREEDOM, Noise, likeliest_noise
from stepswarm.envs.programs.operations import Operation
from stepswarm.envs.programs.program import Program
from stepswarm.envs.programs.uncertainty import FIXED, Model, Uncertainty
from stepswarm.planner.support.arrays import Floats

SNAPPING_ROWS = 20_000
ROUNDING = 1e-29  # Of the sum of squared targets: what floating point leaves of an exact fit.
SNAP_RISE = 1.04  # In the loss, for all snaps together but those of exponents and of near certainties.
FRACTIONS = (1 / 3, 2 / 3, 4 / 3, 5 / 3, 1 / 4, 3 / 4)
MULTIPLES_OF_PI = (math.pi, 2 * math.pi, 4 * math.pi, math.pi / 2, 1 / math.pi, 0.5 / math.pi, 0.25 / math.pi)


class Estimator:
    """Weighted least squares on `data`, with weights that follow the fit as `loss` says."""

    def __init__(self, data: Data, loss: str, model: Model) -> None:
        self._data, self._targets = data, data.targets[0]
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
        start, unit = model.values, math.sqrt(self.loss(model)) or 1.0
        # Steps from the start in units of the residual, so that no tolerance depends on the data's own.
        sizes = np.linalg.norm(self._slopes(model), axis=0)
        scales = np.divide(unit, sizes, out=np.zeros(len(sizes)), where=sizes > 0)
        with np.errstate(all="ignore"):
            found = scipy.optimize.least_squares(
                lambda step: self._residuals(model.at(start + scales * step)) / unit, np.zeros(len(start)),
                lambda step: self._slopes(model.at(start + scales * step)) * scales / unit,
                ftol=1e-13, xtol=1e-10, gtol=1e-10, max_nfev=max(5, min(60, 10**6 // self._data.n_rows)),
            )  # fmt: skip
        return model.at(start + scales * found.x)

    def snapped(self, model: Model) -> Model:
        """Fix each constant at a simple value that the data allows, likeliest first, and refit the rest.

        An exponent is a pure number, and often simple. So is the weight of a logarithm, which is an exponent
        of exp(y). A factor is often 1, or the same as another factor of the same quantity. Any other constant
        has units, and is simple only by luck, so it is snapped if that costs next to nothing, or if it is
        simple to many digits.
        """
        allowed, refused = SNAP_RISE * self.loss(model), set[int]()
        exponents, quantities = zip(*_roles(model.listing), strict=True)
        while True:
            known, loss, options = self.uncertainty(model), self.loss(model), []
            critical = float(stdtrit(max(known.freedom, 1), 0.995))
            for number, place in enumerate(model.places):
                if place != FIXED and number not in refused:
                    value = float(model.numbers[number])
                    error = max(known.errors[place], 1e-12 * abs(value))
                    if (simple := _simple_value(value, error, critical, exponents[number])) is not None:
                        likely = exponents[number] or abs(simple) == 1 or error < 1e-5 * abs(simple)
                        options.append((abs(value - simple) / error, number, simple, False, likely))
                    for other in model.numbers[[each == quantities[number] for each in quantities]].tolist():
                        if 0 < abs(value - other) < critical * error < abs(value) / 2:
                            options.append((abs(value - other) / error, number, other, True, True))
            if not options:
                return _tidy(model)
            _, number, simple, is_shared, likely = min(options)
            trial = self.fit(_moved(model, number, simple, is_shared))
            most = loss * (1 + critical**2 / max(known.freedom, 1))
            if self.loss(trial) <= (most if likely else min(most, allowed)) + self._floor:
                model, allowed = trial, allowed * (self.loss(trial) / loss if likely and loss else 1)
            else:
                refused.add(number)

    def rounded(self, model: Model, fewest: int) -> Model:
        """With as few digits as the loss allows, so that the printed formula is the program itself."""
        most = 1.0005 * self.loss(model) + self._floor
        for digits in range(fewest, 16):
            trial = model.at(np.array([float(f"{value:.{digits}g}") for value in model.values]))
            if self.loss(trial) <= most:
                return trial
        return model

    def uncertainty(self, model: Model, names: Sequence[str] = ()) -> Uncertainty:
        slopes, given = self._slopes(model), self._data.row_weights
        count, freedom = slopes.shape[1], self._data.n_rows - slopes.shape[1]
        scatter = math.sqrt(self.loss(model) / freedom) if freedom > 0 else math.inf
        scatter *= math.sqrt((FREEDOM + 3) / (FREEDOM + 1)) if self.noise.robust else 1.0
        sizes = np.linalg.norm(slopes, axis=0) + 1e-150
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
        known, model = self.uncertainty(self.model, names), self.rounded(self.model, fewest_digits)
        return Program(self._data.names, self._data.target, None, model.listing, model.weights, known)

    def _residuals(self, model: Model) -> Floats:
        return np.asarray(self._weights * (model.predict(self._data.columns) - self._targets))

    def _slopes(self, model: Model) -> Floats:
        return np.nan_to_num(self._weights[:, None] * model.slopes(self._data.columns), posinf=0, neginf=0)


def estimate(program: Program, data: Data, loss: str) -> Program:
    """`program` with the final constants for `data`, on which it must be defined."""
    rows = np.sort(np.random.default_rng(0).permutation(data.n_rows)[:SNAPPING_ROWS])
    estimator = Estimator(data.take(rows), loss, model_of(program))
    return Estimator(data, loss, estimator.snapped(estimator.model)).program()


def model_of(program: Program) -> Model:
    """Its weights are free, and its constants that are not simple, unless they have been snapped."""
    if program._uncertainty is not None:
        return program._model
    listing = program._listing
    free = [*map(is_free, listing.constants), *[True] * len(listing.terms)]
    return _model(listing, program._weights[:, 0].tolist(), free)


def _roles(listing: Listing) -> Iterator[tuple[bool, float]]:
    """For each constant and weight: whether it is an exponent, and the register that it multiplies, or NaN."""
    logarithms = set()
    for register, (operation, operands) in enumerate(listing.instructions, listing.n_columns):
        if operation.name == "log":
            logarithms.add(register)
        for side, operand in enumerate(operands):
            if isinstance(operand, float):
                is_exponent = operation.name == "power" and side == 1
                yield is_exponent, operands[0] if operation.name == "multiply" else math.nan
    for term in listing.terms:
        yield (term in logarithms, term) if isinstance(term, int) else (False, math.nan)


def _simple_value(value: float, error: float, critical: float, is_exponent: bool) -> float | None:
    """The simplest value within `critical` errors, if such values are too far apart to be met by chance."""
    half = round(2 * value) / 2
    options = [(half, 0.25 if is_exponent else 0.01)] if 0 < abs(half) <= 6 else []
    options += [(math.copysign(1, value), 0.02)]
    options += [(math.copysign(each, value), 0.02 if is_exponent else 1e-4) for each in FRACTIONS]
    options += [(math.copysign(each, value), 1e-3 * each) for each in MULTIPLES_OF_PI if not is_exponent]
    options += [(float(round(value)), 1e-4)] if round(value) else []
    return next(
        (each for each, widest in options if abs(value - each) <= critical * error < critical * widest), None
    )


def _model(listing: Listing, weights: list[float], free: list[bool]) -> Model:
    """Free numbers that are equal factors of one register are one constant."""
    numbers, seen = [*listing.constants, *weights], dict[object, int]()
    places = [
        seen.setdefault(index if math.isnan(quantity) else (quantity, value), len(seen)) if is_open else FIXED
        for index, (value, is_open, (_, quantity)) in enumerate(
            zip(numbers, free, _roles(listing), strict=True)
        )
    ]
    return Model(listing, np.array(numbers), tuple(places))


def _moved(model: Model, number: int, value: float, stays_free: bool) -> Model:
    moved = np.array(model.places) == model.places[number]
    numbers = np.where(moved, value, model.numbers)
    free = np.where(moved, stays_free, np.array(model.places) != FIXED).tolist()
    return _model(model.listing.with_constants(numbers), numbers[-len(model.listing.terms) :].tolist(), free)


def _tidy(model: Model) -> Model:
    """Without instructions that snapping has left idle, and with each constant as it is printed."""
    builder, count = Builder(model.listing.n_columns), len(model.listing.terms)
    fixed = {
        number
        for number, place in zip(model.numbers[:-count].tolist(), model.places, strict=False)
        if place < 0
    }

    def write(operation: Operation, *operands: Operand) -> Operand:
        if operation.name == "divide" and isinstance(operands[1], float) and operands[1] not in fixed:
            return builder.simplified("multiply", operands[0], 1 / operands[1])
        return builder.simplified(operation, *operands)

    terms = builder.copy(model.listing, write)
    weights = [
        weight * (term if isinstance(term, float) else 1)
        for weight, term in zip(model.weights[:, 0].tolist(), terms, strict=True)
    ]
    listing = builder.finish([term if isinstance(term, int) else INTERCEPT for term in terms])
    free = [value not in fixed for value in listing.constants] + [
        place >= 0 for place in model.places[-count:]
    ]
    return _model(listing, weights, free)


def _fresh_names(count: int, taken: Sequence[str]) -> tuple[str, ...]:
    stem = "c"
    while any(f"{stem}{place + 1}" in taken for place in range(count)):
        stem += "_"
    return tuple(f"{stem}{place + 1}" for place in range(count))
