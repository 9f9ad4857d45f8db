"""The choice among formulas, by minimum description length. Lengths are in deviance: twice the nats.

For n rows, k constants and a share L of the variance left unexplained, a regression takes

    n ln(L / (n - k)) + k ln(max(n, F)) + the length of its structure,    F = ((1 - L) / k) / (L / (n - k))

This is the gMDL of Hansen and Yu (2001), with BIC's price for a constant as its floor. A constant costs more
as the data pins it more closely, which keeps a few precise rows from buying many.
"""

import math
from typing import NamedTuple

from stepswarm.envs.programs.fitting.constants import EXACT
from stepswarm.envs.programs.listing import Listing, is_simple

# Operations that laws seldom have cost more.
LENGTHS = {"add": 2.0, "subtract": 2.0, "multiply": 2.0, "divide": 2.0, "exp": 2.0, "square": 3.0}
LENGTHS |= {"sqrt": 4.0, "power": 3.0, "log": 5.0, "sin": 9.0, "cos": 9.0, "tanh": 9.0}
LENGTHS |= {"arctan": 11.0, "tan": 13.0, "arcsin": 13.0}
OTHER_LENGTH = 5.0  # Of an operation that the user has asked for.
COLUMN_LENGTH = 1.5  # Each time that a column is read, besides saying which.
TERM_LENGTH = 1.0
TIE = 6.0  # A smaller difference is no strong evidence (Kass and Raftery, 1995).


class Complexity(NamedTuple):
    """The fitted numbers of a formula, its weights among them, and the length of its structure."""

    n_constants: int
    length: float

    @classmethod
    def of(cls, listing: Listing) -> "Complexity":
        width, n_constants = listing.n_columns, len(listing.terms)
        n_plain = sum(isinstance(term, int) and term < width for term in listing.terms)
        # Columns that are terms cost only the choice of that subset, so the full linear model is cheap.
        length = 2 * math.log(math.comb(width, min(n_plain, width)))
        length += TERM_LENGTH * (len(listing.terms) - n_plain)
        for operation, operands in listing.instructions:
            scales = operation.name == "multiply" and isinstance(operands[1], float)
            length += 0.0 if scales else LENGTHS.get(operation.name, OTHER_LENGTH)
            for operand in operands:
                if isinstance(operand, int):
                    length += COLUMN_LENGTH + 2 * math.log(width) if operand < width else 0.0
                elif not is_simple(operand):
                    n_constants += 1
                elif operand != 1:
                    length += 1.0 if operand == 2 else 3.0
        return cls(n_constants, length)

    def description_length(self, loss: float, n_rows: float) -> float:
        count = self.n_constants
        if count >= n_rows and count > 1:
            return math.inf
        variance = (loss + EXACT) / max(n_rows - count, 1)
        ratio = (1 - loss) / count / variance
        return n_rows * math.log(variance) + count * math.log(max(n_rows, ratio)) + self.length
