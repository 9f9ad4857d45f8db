"""The constants that a formula needs if its columns may be in any units.

exp(x) and x + x**2 fit only by the luck of x's unit. Written as exp(c*x) and x + c*x**2 they fit in any,
and show the number that they cost.

A register's dimension is one number, and a product has the sum of its factors'. A column whose unit is not
known has a number of its own.
It is NaN where a free constant can take up any unit.
"""

import math
from collections.abc import Sequence

from stepswarm.envs.programs.listing import INTERCEPT, Builder, Listing, Operand, is_simple
from stepswarm.envs.programs.operations import Operation

FRESH = math.nan  # A constant that is yet to be drawn.
SUMS = ("add", "subtract")
TRANSCENDENTAL = {"sin", "cos", "tan", "arcsin", "arctan", "tanh", "exp", "log"}


def is_free(operand: Operand) -> bool:
    return isinstance(operand, float) and not is_simple(operand)


def _is_one(operand: Operand) -> bool:
    return isinstance(operand, float) and operand == 1


def _freed(operand: Operand) -> Operand:
    """Outside an exponent, a simple number other than 1 is a fitted constant that has been lucky."""
    is_lucky = isinstance(operand, float) and is_simple(operand) and abs(operand) not in (0, 1)
    return operand * (1 + 1e-9) if is_lucky else operand


class _Scaler(Builder):
    def __init__(self, n_columns: int, known: Sequence[float]) -> None:
        super().__init__(n_columns)
        self._dimensions = {column: each for column, each in enumerate(known[:-1]) if not math.isnan(each)}

    def dimension(self, operand: Operand) -> float:
        if isinstance(operand, float):
            return 0.0 if is_simple(operand) else math.nan
        # No small whole multiples of these logarithms cancel.
        return self._dimensions.get(operand, math.log(math.pi + operand))

    def put(self, operation: Operation | str, dimension: float, *operands: Operand) -> Operand:
        result = self.simplified(operation, *operands)
        if isinstance(result, int) and result >= self._n_columns:
            self._dimensions.setdefault(result, dimension)
        return result

    def scaled(self, operand: Operand) -> Operand:
        if isinstance(operand, float):
            return FRESH
        return self.put("multiply", math.nan, self.bare(operand), FRESH)

    def times(self, operand: Operand, factor: float) -> Operand:
        source = self.source(operand)
        if source and source.operation.name == "multiply" and isinstance(source.operands[1], float):
            operand = source.operands[0]
            factor = factor * source.operands[1]
        return self.put("multiply", math.nan, operand, _freed(factor))

    def bare(self, operand: Operand) -> Operand:
        """`operand` without its constant factors."""
        while (source := self.source(operand)) and source.operation.name in ("multiply", "divide"):
            first, second = source.operands
            if isinstance(first, float) and source.operation.name == "divide":
                return self.put("divide", -self.dimension(second), 1.0, second)
            if not isinstance(second, float):
                break
            operand = first
        return operand

    def apply(self, operation: Operation, *operands: Operand) -> Operand:
        if isinstance(operands[0], float) and isinstance(operands[-1], float):
            return self.simplified(operation, *operands)
        if operation.name != "power":
            operands = tuple(map(_freed, operands))
        name = operation.name
        first = operands[0]
        second = operands[-1]
        exponent = {"square": 2.0, "sqrt": 0.5, "power": second}.get(name)
        base = first
        if name == "divide" and _is_one(first):
            exponent = -1.0
            base = second
        if isinstance(exponent, float) and (inner := self.source(self.bare(base))) and inner[0].name == "exp":
            return self.apply(inner.operation, self.times(inner.operands[0], exponent))
        left = self.dimension(first)
        right = self.dimension(second)
        if name in (*SUMS, "min", "max"):
            source = self.source(first)
            if is_free(second) and source and source.operation.name in SUMS and is_free(source.operands[1]):
                return first
            if abs(left - right) > 1e-9:
                if isinstance(first, float):
                    return self.put(operation, right, FRESH, second)
                return self.put(operation, left, first, self.scaled(second))
            return self.put(operation, right if math.isnan(left) else left, first, second)
        if name == "multiply":
            for factor, other in (operands, operands[::-1]):
                if (source := self.source(factor)) and source[0].name == "divide" and _is_one(source[1][0]):
                    return self.apply(source.operation, other, source.operands[1])
        if name in ("multiply", "divide"):
            if is_free(second) and math.isnan(left):
                return first
            return self.put(operation, left + right if name == "multiply" else left - right, first, second)
        if name == "power" and isinstance(second, float):
            return self.put(operation, left * (second if is_simple(second) else math.e), first, second)
        if name in ("square", "sqrt", "abs"):
            return self.put(operation, left * {"square": 2, "sqrt": 0.5, "abs": 1}[name], first)
        # exp(z + c) only has a factor.
        if name == "exp" and (source := self.source(first)) and source.operation.name in SUMS:
            part, shift = source.operands
            if isinstance(shift, float) and isinstance(part, int):
                return self.scaled(self.apply(operation, part))
        # No law's rate is 1 but by luck.
        if name == "exp" and abs(left) <= 1e-9:
            operands = (self.times(first, 1 + 1e-9),)
        if name in TRANSCENDENTAL or name == "power":
            operands = tuple(
                self.scaled(each) if abs(self.dimension(each)) > 1e-9 else each for each in operands
            )
        return self.put(operation, 0.0, *operands)

    def summands(self, term: Operand) -> list[Operand]:
        """Parts of `term` for the readout to weigh, in place of constants that did the same."""
        term = self.bare(term)
        source = self.source(term)
        parts = source.operands if source and source.operation.name in SUMS else ()
        if any(math.isnan(self.dimension(each)) for each in parts):
            return [part for each in parts for part in self.summands(each)]
        # ln(c x) is ln x + ln c.
        if source and source.operation.name == "log" and self.bare(inner := source.operands[0]) != inner:
            return [self.put("log", 0.0, self.bare(inner)), INTERCEPT]
        return [term if isinstance(term, int) else INTERCEPT]


def with_scales(listing: Listing, known: Sequence[float] = ()) -> Listing:
    """`listing` with a FRESH constant wherever units clash, and without constants that repeat others.

    Args:
        known: The `dimension_numbers` of the columns and the target.
    """
    scaler = _Scaler(listing.n_columns, known)
    terms = [part for term in scaler.copy(listing, scaler.apply) for part in scaler.summands(term)]
    return scaler.finish(list({repr(term): term for term in terms}.values()))
