"""Dimensional analysis: the constants that need a unit, and the products of columns that need none.

By Buckingham's theorem, a law with no dimensional constant is a scale, which has the target's unit, times a
function of dimensionless groups. Both are products of powers of the columns.
"""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy

from stepswarm.envs.programs.listing import Listing
from stepswarm.envs.programs.operations import Operation
from stepswarm.planner.support.arrays import Floats

MOST_FACTORS = 5
ROUNDING = 1e-9


class Product(NamedTuple):
    """The product of each column to its exponent in `factors`, all raised to `power`."""

    factors: dict[int, float]
    power: float


def dimension_numbers(dimensions: Floats | None) -> list[float]:
    """Each line of `dimensions` (quantities, bases) as one number, which adds as the exponents do."""
    if dimensions is None:
        return []
    # No small whole multiples of these logarithms cancel.
    numbers: list[float] = (dimensions @ np.log(math.e + np.arange(dimensions.shape[1]))).tolist()
    return numbers


def count_dimensional(listing: Listing, numbers: Sequence[float]) -> int:
    """How many constants need a unit for `listing` to be sound, whether it has those constants or not.

    Args:
        numbers: The `dimension_numbers` of the columns and then the target. NaN agrees with any.
    """
    count = 0

    def apply(operation: Operation, *operands: tuple[float, float | None]) -> tuple[float, float | None]:
        """An operand is its dimension, and a constant factor that it has."""
        nonlocal count
        left, first = operands[0]
        right, second = operands[-1]
        name = operation.name
        if name in ("multiply", "divide"):
            return left + right * (1 if name == "multiply" else -1), first or second
        if exponent := {"square": 2, "sqrt": 0.5, "abs": 1, "power": second}.get(name):
            # A fitted exponent that is very near 1/n is taken for that root, to which it is snapped later.
            is_root = 0.1 < abs(exponent) < 0.5 and abs(exponent * round(1 / exponent) - 1) < 0.03
            return (left / round(1 / exponent) if is_root else left * exponent), first
        if name in ("add", "subtract", "min", "max"):
            count += abs(left - right) > ROUNDING
            return right if first else left, None
        count += abs(left) > ROUNDING
        return 0.0, None

    columns = [(number, None) for number in numbers[:-1]]
    terms = listing.run(columns, [(0.0, value) for value in listing.constants], apply)
    found = [0.0 if isinstance(term, float) else term[0] for term in terms]
    return count + sum(abs(each - numbers[-1]) > ROUNDING for each in found)


def find_products(dimensions: Floats) -> tuple[list[Product], list[Product]]:
    """The groups and the scales from which no column can be left out, for (columns + 1, bases)."""
    groups = list[Product]()
    scales = list[Product]()
    known = np.flatnonzero(np.isfinite(dimensions[:, 0])).tolist()
    for count in range(1, min(dimensions.shape[1], MOST_FACTORS) + 2):
        for subset in itertools.combinations(known, count):
            solutions = scipy.linalg.null_space(dimensions[list(subset)].T).T
            if len(solutions) != 1 or abs(solutions).min() < ROUNDING:
                continue
            is_scale = subset[-1] == len(dimensions) - 1
            columns = subset[: count - is_scale]
            exponents = solutions[0, : len(columns)] / (-solutions[0, -1] if is_scale else 1)
            if columns:
                power = abs(exponents).min()
                factors = dict(zip(columns, np.round(exponents / power, 12).tolist(), strict=True))
                (scales if is_scale else groups).append(Product(factors, round(float(power), 12)))
    return groups, scales
