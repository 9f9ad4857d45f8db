"""Fitting a listing's constants, and cutting it down to what pays.

The readout's weights are solved for exactly at each trial (variable projection, with Kaufman's Jacobian),
so SciPy's Levenberg-Marquardt has only the constants inside instructions to find.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import scipy

from stepswarm.envs.programs.fitting.views import View
from stepswarm.envs.programs.listing import Builder, Listing, Operand, is_simple
from stepswarm.envs.programs.operations import Operation
from stepswarm.planner.support.arrays import Flags, Floats

EXACT = 1e-22  # Losses below this differ by rounding alone.
STEP = 1e-7
SHIFTED = {"sin", "cos", "tan", "tanh", "arctan", "log"}
SCALED = {"sin", "cos", "tan", "tanh", "arctan", "arcsin", "exp"}
NEUTRAL = {"add": 0.0, "subtract": 0.0, "multiply": 1.0, "divide": 1.0, "power": 0.0}


class Solution(NamedTuple):
    """A least-squares readout.

    Attributes:
        weights: (terms, outputs)
        residuals: (outputs, rows)
        basis: (rank, rows) orthonormal.
        variances: (terms,) of the weights, for unit noise.
    """

    weights: Floats
    residuals: Floats
    basis: Floats
    variances: Floats

    @property
    def loss(self) -> float:
        return float(np.square(self.residuals).sum())


class Fit(NamedTuple):
    listing: Listing
    solution: Solution

    def cost(self, price: float) -> float:
        return math.log(self.solution.loss + EXACT) + price * self.listing.size


def solve(design: Floats, targets: Floats) -> Solution | None:
    """For `design` (terms, rows) and `targets` (outputs, rows). None if a feature is not finite."""
    scales = np.abs(design).max(axis=1, keepdims=True)
    if not scales.max() < 1e150:
        return None
    scales = np.where(scales > 1e-150, scales, 1.0)
    left, values, right = np.linalg.svd((design / scales).T, full_matrices=False)
    kept = values > 1e-12 * values[0]
    basis = left.T[kept]
    inverse = right.T / np.maximum(values, 1e-12 * values[0] + 1e-150) / scales
    amounts = basis @ targets.T
    with np.errstate(over="ignore"):
        variances = np.square(inverse).sum(axis=1)
    return Solution(inverse[:, kept] @ amounts, targets - amounts.T @ basis, basis, variances)


def fit_readout(listing: Listing, view: View) -> Fit | None:
    solution = solve(view.design(listing), view.targets)
    return None if solution is None else Fit(listing, solution)


def fit_constants(listing: Listing, view: View, *, all_free: bool = False, effort: int = 12) -> Fit | None:
    """The best constants near the present ones. Simple ones stay as they are, unless `all_free`."""
    start = fit_readout(listing, view)
    constants = np.array(listing.constants)
    free = np.array([all_free or not is_simple(value) for value in listing.constants], dtype=np.bool_)
    if start is None or start.solution.loss < 1e-6 * EXACT or not 0 < free.sum() <= view.targets.size:
        return start
    best = start
    latest = {constants[free].tobytes(): start}

    def at(values: Floats) -> Fit | None:
        nonlocal best
        if values.tobytes() not in latest:
            constants[free] = values
            if (fit := fit_readout(listing.with_constants(constants), view)) is None:
                return None
            latest[values.tobytes()] = fit
            best = min(best, fit, key=lambda each: each.solution.loss)
        return latest[values.tobytes()]

    def residuals(values: Floats) -> Floats:
        fit = at(values)
        return (10 + view.targets if fit is None else fit.solution.residuals).ravel()

    def jacobian(values: Floats) -> Floats:
        return _jacobian(at(values) or best, view, free)

    # The full output keeps SciPy from warning when it stops early. Its covariance may overflow, unread.
    with np.errstate(all="ignore"):
        scipy.optimize.leastsq(
            residuals, constants[free], Dfun=jacobian, col_deriv=True, full_output=True,
            ftol=1e-4, xtol=1e-15, maxfev=effort, factor=1.0,
        )  # fmt: skip
    return best


def _jacobian(fit: Fit, view: View, free: Flags) -> Floats:
    """(free, outputs * rows) how the residuals change with each free constant."""
    constants = np.array(fit.listing.constants)
    places = np.flatnonzero(free)
    steps = STEP * np.where(constants == 0, 1.0, np.abs(constants))[places]
    trials = np.repeat(constants[:, None], len(places) + 1, axis=1)
    trials[places, np.arange(1, len(places) + 1)] += steps
    designs = view.design(fit.listing, trials[..., None])
    with np.errstate(all="ignore"):
        slopes = fit.solution.weights.T @ (designs[1:] - designs[0]) / steps[:, None, None]
        outside = slopes @ fit.solution.basis.T @ fit.solution.basis - slopes
        slopes = slopes.reshape(len(places), -1)
        outside = outside.reshape(len(places), -1)
        # A constant that only repeats a weight must stay put, and not follow the rounding errors.
        matters = np.abs(outside).max(axis=1) > 10 * STEP * np.abs(slopes).max(axis=1)
    return np.asarray(np.where(matters[:, None], outside, 0.0))


def loosen(listing: Listing, repertoire: set[str]) -> Listing:
    """The same function with room for constants: f(1 * a + 0) for f(a), and a + 1 * b for a + b."""
    builder = Builder(listing.n_columns)

    def roomy(operation: str, operand: Operand) -> Operand:
        source = builder.source(operand)
        has_room = source is not None and any(isinstance(each, float) for each in source.operands)
        kin = ("add", "subtract") if operation == "add" else ("multiply", "divide")
        if operation not in repertoire or (source is not None and has_room and source.operation.name in kin):
            return operand
        return builder.write(operation, operand, NEUTRAL[operation])

    def write(operation: Operation, *operands: Operand) -> Operand:
        *rest, last = operands
        is_sum = operation.name in ("add", "subtract") and all(isinstance(each, int) for each in operands)
        if is_sum or operation.name in SCALED:
            last = roomy("multiply", last)
        if operation.name in SHIFTED:
            last = roomy("add", last)
        return builder.write(operation, *rest, last)

    return builder.finish(builder.copy(listing, write))


def simplify(fit: Fit, view: View, price: float, is_over: Callable[[], bool], *, refit: bool = True) -> Fit:
    """Drop terms and round constants, for as long as that lowers ln(loss) + price * size."""
    improve = fit_constants if refit else fit_readout
    refused: set[Any] = set()
    while True:
        for name, listing in _cuts(fit, view, price):
            if name not in refused and (fit.solution.loss < EXACT or not is_over()):
                trial = improve(listing.tidy(), view)
                if name[0] == "bypass" and trial is not None and trial.solution.loss > EXACT:
                    trial = fit_constants(trial.listing, view, all_free=True, effort=8)
                if trial is not None and trial.cost(price) < fit.cost(price):
                    fit = trial
                    break
                refused.add(name)
        else:
            return fit


def _cuts(fit: Fit, view: View, price: float) -> Iterator[tuple[Any, Listing]]:
    """Smaller listings, each with a name, that a quadratic model of the loss deems worth trying."""
    listing, solution = fit
    constants = np.array(listing.constants)
    loss = solution.loss + EXACT
    nearest = np.clip(np.rint(2 * constants) / 2, -6, 6)
    close = np.abs(constants - nearest) < 1e-6
    rounded = listing.with_constants(np.where(close, nearest, constants))
    if rounded.tidy().size < listing.size:
        yield ("round", listing.size), rounded

    # The rise in loss if a term goes, relative to the loss.
    rises = np.square(solution.weights).sum(axis=1) / solution.variances / loss
    idle = rises < 0.01
    if 1 < idle.sum() < len(idle) and len(solution.basis) == len(idle):
        yield (
            ("idle", len(idle)),
            listing._replace(terms=tuple(t for t, out in zip(listing.terms, idle, strict=True) if not out)),
        )
    for index in np.argsort(rises).tolist() if len(rises) > 1 else []:
        if math.log1p(rises[index]) < 8 * price:
            shorter = listing._replace(terms=listing.terms[:index] + listing.terms[index + 1 :])
            if math.log1p(rises[index]) < price * (listing.size - shorter.tidy().size):
                yield ("term", repr(listing.terms[index]), len(listing.instructions)), shorter

    for place in range(len(listing.instructions)) if solution.loss < EXACT else ():
        operation, operands = listing.instructions[place]
        for side, operand in enumerate(operands):
            if isinstance(operand, int):
                bypassed = Builder(listing.n_columns).replace(listing, place, lambda *read, at=side: read[at])
                yield ("bypass", operation.name, place, operand), bypassed

    free = np.array([not is_simple(value) for value in listing.constants], dtype=np.bool_)
    if not free.any():
        return
    slopes = solve(_jacobian(fit, view, free), solution.residuals.reshape(1, -1))
    if slopes is None:
        return
    owners = [
        name.name for name, operands in listing.instructions for each in operands if isinstance(each, float)
    ]
    options = []
    for place, variance in zip(np.flatnonzero(free).tolist(), slopes.variances.tolist(), strict=True):
        neutral = NEUTRAL.get(owners[place])
        for value in {nearest[place]} if neutral is None else {neutral, nearest[place]}:
            saving = 2 if value == neutral else 1
            gain = price * saving - math.log1p((constants[place] - value) ** 2 / max(variance, 1e-300) / loss)
            if gain > 0:
                options.append((-gain, place, value))
    for _, place, value in sorted(options):
        name = (owners[place], f"{constants[place]:.2g}", value)
        yield name, listing.with_constants(np.where(np.arange(len(free)) == place, value, constants))
