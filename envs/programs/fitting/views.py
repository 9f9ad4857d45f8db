"""Ways of looking at the data, each of which makes another kind of formula linear.

    sum         y      = b + sum of w * term
    product     ln |y| = b + sum of w * ln |term|
    root        y^2    = b + sum of w * term
    reciprocal  1 / y  = b + sum of w * term
    logarithms  y      = b + sum of w * ln |term|
    exp         e^y    = b + sum of w * term
    exp_minus   e^-y   = b + sum of w * term

Whatever is found in a view is written out as plain instructions, with a linear readout.
"""

from typing import NamedTuple

import numpy as np

from stepswarm.envs.programs.listing import INTERCEPT, Builder, Listing, Operand
from stepswarm.planner.support.arrays import Floats

NEEDS = {
    "sum": set(),
    "product": {"multiply", "divide"},
    "root": {"add", "multiply", "sqrt"},
    "reciprocal": {"add", "multiply", "divide"},
    "logarithms": {"multiply", "log"},
    "exp": {"add", "multiply", "log"},
    "exp_minus": {"add", "multiply", "log"},
}
RATES = {"exp": 1.0, "exp_minus": -1.0}
LARGEST_EXPONENT = 12


class View(NamedTuple):
    """A weighted least-squares problem on some rows.

    Attributes:
        link: A key of NEEDS.
        columns: (columns, rows)
        targets: (outputs, rows) transformed, weighted, and scaled so that the intercept alone has loss 1.
        weights: (rows,) on the same scale.
    """

    link: str
    columns: Floats
    targets: Floats
    weights: Floats

    def transform(self, values: Floats) -> Floats:
        """Registers as the readout sees them."""
        if self.link not in ("product", "logarithms"):
            return values
        with np.errstate(divide="ignore"):
            return np.log(np.abs(values))

    def design(self, listing: Listing, constants: Floats | None = None) -> Floats:
        """(terms, rows) weighted features; or (trials, terms, rows), for `constants` (count, trials, 1)."""
        trials = () if constants is None else constants.shape[1:2]
        design = np.empty((*trials, len(listing.terms), len(self.weights)))
        for index, values in enumerate(listing.run(self.columns, constants)):
            design[..., index, :] = values if isinstance(values, float) else self.transform(values)
        with np.errstate(all="ignore"):
            return design * self.weights


def look(
    link: str, columns: Floats, targets: Floats, *, weights: Floats | None = None, relative: bool = False
) -> View:
    """A view whose errors match those of y times `weights` to first order; or with `relative`, of ln |y|."""
    size = np.abs(targets[0])
    given = 1.0 if weights is None else weights
    with np.errstate(all="ignore"):
        if link == "product":
            targets = np.log(size)[None]
            weights = size
        elif link in ("sum", "logarithms"):
            weights = np.ones(len(size))
        elif link in RATES:
            targets = np.exp(RATES[link] * (targets - targets.mean()))
            weights = 1 / targets[0]
        else:
            power = 2.0 if link == "root" else -1.0
            targets = targets**power
            weights = size ** (1 - power)
        if relative:
            weights = weights / (size if link == "product" else size + 0.1 * np.median(size))
        else:
            weights = weights * given
        weights = weights / weights.max()
        centred = weights * (targets - np.average(targets, axis=1, weights=weights**2, keepdims=True))
        weights = weights / (np.linalg.norm(centred) or 1.0)
        return View(link, columns, targets * weights, weights)


def write_out(listing: Listing, link: str, weights: Floats, columns: Floats, repertoire: set[str]) -> Listing:
    """The listing that gives y itself, from one that was fitted with `weights` (terms,) under `link`."""
    if link == "sum":
        return listing
    builder = Builder(listing.n_columns)
    terms = list(zip(builder.copy(listing), weights.tolist(), listing.run(columns), strict=True))
    factors = [term for term in terms if isinstance(term[0], int)]
    if link == "logarithms":
        bases = [builder.simplified("multiply", base, np.sign(each[0]).item()) for base, _, each in factors]
        return builder.finish([*(_logarithm(builder, base) for base in bases), INTERCEPT])
    if link == "product":
        result = builder.ratio(
            (_raise(builder, base, abs(exponent), values, repertoire), exponent > 0)
            for base, exponent, values in factors
        )
    else:
        # The readout sets the scale, so the largest term needs no weight.
        unit = abs(max(terms, key=lambda term: abs(term[1]) * np.abs(term[2]).mean())[1])
        total: Operand = 0.0
        for term, weight, _ in sorted(terms, key=lambda term: term[1] < 0):
            sign = "subtract" if weight < 0 and "subtract" in repertoire else "add"
            factor = weight / unit * (1 if sign == "add" else -1)
            total = builder.simplified(sign, total, builder.simplified("multiply", term, factor))
        if link in RATES and isinstance(total, int):
            return builder.finish([builder.write("log", total), INTERCEPT])
        result = (
            builder.simplified("sqrt", total) if link == "root" else builder.simplified("divide", 1.0, total)
        )
    return builder.finish([result if isinstance(result, int) else INTERCEPT])


def _logarithm(builder: Builder, base: Operand) -> Operand:
    source = builder.source(base)
    return source.operands[0] if source and source.operation.name == "exp" else builder.write("log", base)


def _raise(builder: Builder, base: Operand, exponent: float, values: Floats, repertoire: set[str]) -> Operand:
    """`base` to the power `exponent`, or as near as its signs and the repertoire allow."""
    source = builder.source(base)
    whole = round(exponent)
    if source is not None and source.operation.name == "exp":
        return builder.simplified("exp", builder.simplified("multiply", source.operands[0], exponent))
    if "power" not in repertoire:
        halves = min(round(2 * exponent), 2 * LARGEST_EXPONENT)
        result = builder.write("sqrt", base) if halves % 2 and "sqrt" in repertoire else 1.0
        for _ in range(halves // 2):
            result = builder.simplified("multiply", result, base)
        return result
    if values.min() < 0:
        if values.max() <= 0 and abs(exponent - whole) > 1e-6:
            base = builder.write("multiply", base, -1.0)
        elif abs(exponent - whole) > 0.25:
            base = builder.write("power", base, 2.0)
            exponent = exponent / 2
        else:
            exponent = float(whole)
    return builder.simplified("power", base, exponent)
