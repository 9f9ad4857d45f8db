"""The choice among formulas, by minimum description length. Lengths are in deviance: twice the nats.

For n rows, k constants and a share L of the variance left unexplained, a regression takes

    n ln L + k (ln n * max(1.5, n / (n - k - 1)) + g ln(max(1, F / 1000))) + the length of its structure

That is BIC, raised since a search tries many formulas, and as AICc is for few rows.
F = ((1 - L) / k) / (L / (n - k)) makes a constant dearer where the data is very precise, as in
the gMDL of Hansen and Yu (2001). g = min(6 / n, 1)^2, since more rows show a misfit by its correlation.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from stepswarm.envs.programs.data import Data
from stepswarm.envs.programs.fitting.constants import EXACT
from stepswarm.envs.programs.fitting.dimensions import count_dimensional
from stepswarm.envs.programs.fitting.units import TRANSCENDENTAL, is_free
from stepswarm.envs.programs.listing import Listing, is_simple
from stepswarm.envs.programs.uncertainty import Model
from stepswarm.planner.support.arrays import Floats

# Operations that laws seldom have cost more.
LENGTHS = {"add": 2.0, "subtract": 2.0, "multiply": 2.0, "divide": 2.0, "exp": 2.0, "square": 3.0}
LENGTHS |= {"sqrt": 3.0, "power": 3.0, "log": 5.0, "sin": 9.0, "cos": 9.0, "tanh": 9.0}
LENGTHS |= {"arctan": 11.0, "tan": 13.0, "arcsin": 13.0}
OTHER_LENGTH = 5.0  # Of an operation that the user has asked for.
COLUMN_LENGTH = 1.5  # Each time that a column is read, besides saying which.
TERM_LENGTH = 2.0
SCALE_LENGTH = 0.2  # So that of two ways to write a law, x - c is preferred to 1 - x/c.
NESTING_LENGTH = 2.0  # For each transcendental function within another.
REUSE_LENGTH = 4.0  # Each further time that a result is read.
BASE_LENGTH, EXPONENT_LENGTH = 2.0, 6.0  # For a power of more than a column, and to more than a number.
# Of an exponent. A search would else pick the luckiest of the 24 for next to nothing.
SIMPLE_LENGTHS, OTHER_SIMPLE_LENGTH = {1.0: 0.0, 2.0: 1.0, 0.5: 3.0, 3.0: 3.0, 1.5: 4.0, 4.0: 4.0}, 8.0
SNAPPED_LENGTH = 2.0  # For saying which constant is simple.
UNIT_LENGTH = 6.0  # For each constant that needs a unit, where the units are known.
SMALL_EXPONENT = 0.5  # Below it, an exponent pays for its leading zeros.
DIGIT_LENGTH = 7.0  # For each digit that a constant needs beyond the target's own.
PLAIN_SENSITIVITY = 10.0  # That of a constant in an ordinary exponential, which needs no more digits.
LEVERAGE_LENGTH = 2.5
LEAST_SLACK = 1e-8  # Of 1 - leverage. Less may be rounding.
MOST_CORRELATION = 0.6  # So that no gross misfit is forgiven for being smooth.
FEW_ROWS = 6.0
TIE = 6.0  # A smaller difference is no strong evidence (Kass and Raftery, 1995).


class Complexity(NamedTuple):
    """The fitted numbers of a formula, its weights among them, and the length of its structure."""

    n_constants: int
    length: float

    @classmethod
    def of(cls, listing: Listing, known: Sequence[float] = ()) -> "Complexity":
        """`known` has the `dimension_numbers` of the columns and the target, if any has a unit."""
        width = listing.n_columns
        n_constants = len(listing.terms)
        terms = [term for term in listing.terms if isinstance(term, int)]
        n_plain = sum(term < width for term in terms)
        # Columns that are terms cost only the choice of that subset, so the full linear model is cheap.
        length = 2 * math.log(math.comb(width, min(n_plain, width)))
        length += TERM_LENGTH * (len(listing.terms) - n_plain)
        # Beside other terms they are dearer, or a slope would be the cheapest patch for any flaw.
        length += (TERM_LENGTH + COLUMN_LENGTH) * bool(n_plain and listing.instructions)
        read = set()
        depths = [0] * width
        for register, (operation, operands) in enumerate(listing.instructions, width):
            scales = operation.name == "multiply" and isinstance(operands[1], float)
            length += SCALE_LENGTH if scales else LENGTHS.get(operation.name, OTHER_LENGTH)
            if operation.name == "power":
                length += BASE_LENGTH * (isinstance(operands[0], float) or operands[0] >= width)
                length += EXPONENT_LENGTH * isinstance(operands[1], int)
                if is_free(operands[1]) and 0 < abs(operands[1]) < SMALL_EXPONENT:
                    length += 2 * math.log(SMALL_EXPONENT / abs(operands[1]))
            depth = max((depths[each] for each in operands if isinstance(each, int)), default=0)
            depths.append(depth + (operation.name in TRANSCENDENTAL))
            # A logarithm that is a term is common: it only says that the target is one.
            if operation.name == "log" and register in terms:
                length += TERM_LENGTH - LENGTHS["log"]
            else:
                length += NESTING_LENGTH * depth * (operation.name in TRANSCENDENTAL)
            for operand in operands:
                if isinstance(operand, float):
                    if is_simple(operand):
                        length += SIMPLE_LENGTHS.get(abs(operand), OTHER_SIMPLE_LENGTH)
                    else:
                        n_constants += 1
                elif operand < width:
                    length += COLUMN_LENGTH + 2 * math.log(width)
                else:
                    length += REUSE_LENGTH * (operand in read)
                    read.add(operand)
        if known:
            length += UNIT_LENGTH * count_dimensional(listing, known)
        return cls(n_constants, length)

    def snapped(self, count: int, values: Floats) -> "Complexity":
        """With `count` fewer constants: those that are fixed at `values`, and those that now equal others."""
        naming = sum(SIMPLE_LENGTHS.get(value, OTHER_SIMPLE_LENGTH) for value in abs(values).tolist())
        return Complexity(self.n_constants - count, self.length + SNAPPED_LENGTH * count + naming)

    def description_length(self, loss: float, n_rows: float) -> float:
        count = self.n_constants
        if count >= n_rows and count > 1:
            return math.inf
        ratio = (1 - loss) / max(count, 1) * max(n_rows - count, 1) / (loss + EXACT)
        price = math.log(n_rows) * max(1.5, n_rows / max(n_rows - count - 1, 0.2))
        price += min(FEW_ROWS / n_rows, 1) ** 2 * math.log(max(1, ratio / 1000))
        return n_rows * math.log(loss + EXACT) + count * price + self.length


def correlation_saving(errors: Floats) -> float:
    """The deviance a row that is saved if each of `errors` (rows,) is predicted from its two neighbours."""
    correlation = np.clip(errors[1:] @ errors[:-1] / (errors @ errors), 0, MOST_CORRELATION)
    return math.log((1 + correlation**2) / (1 - correlation**2))


def fitting_length(model: Model, data: Data) -> float:
    """What the free constants of `model` cost beyond their count: for digits, and for single rows.

    A constant c needs log10 of its sensitivity |c df/dc| / |y| more digits than y, so two that nearly cancel
    need many. A row of leverage h that is left out is missed by 1 / (1 - h) times its error, so a constant
    that only one row determines is no evidence.
    """
    weights = data.row_weights / np.linalg.norm(data.targets * data.row_weights)
    with np.errstate(all="ignore"):
        slopes = model.slopes(data.columns) * model.values * weights[:, None]
        slopes = np.nan_to_num(slopes, posinf=0, neginf=0)
        sensitivities = np.linalg.norm(slopes, axis=0) + 1e-150
    directions, strengths, _ = np.linalg.svd(slopes / sensitivities, full_matrices=False)
    leverages = np.square(directions[:, strengths > 1e-7]).sum(axis=1)
    excess = -np.log(np.maximum(1 - leverages, LEAST_SLACK)) - leverages
    digits = np.log10(np.hypot(1, sensitivities / PLAIN_SENSITIVITY))
    return float(DIGIT_LENGTH * digits.sum() + LEVERAGE_LENGTH * excess.sum())
