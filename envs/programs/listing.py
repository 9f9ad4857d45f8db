"""A straight-line program without its readout's weights."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from stepswarm.envs.programs.operations import BUILT_IN, Operation
from stepswarm.planner.support.arrays import Floats

Operand = int | float  # A register's number, or a constant.
INTERCEPT = 1.0


class Instruction(NamedTuple):
    operation: Operation
    operands: tuple[Operand, ...]


def is_simple(constant: float) -> bool:
    """Whether a constant is so plain that it adds nothing to a program's size."""
    return abs(constant) <= 6 and (2 * constant).is_integer()


class Listing(NamedTuple):
    """The columns are the first registers, and each instruction writes the next.

    Attributes:
        terms: What the readout weighs: registers, and perhaps INTERCEPT.
    """

    n_columns: int
    instructions: tuple[Instruction, ...]
    terms: tuple[Operand, ...]

    @property
    def constants(self) -> list[float]:
        return [value for _, operands in self.instructions for value in operands if isinstance(value, float)]

    @property
    def size(self) -> int:
        """Instructions, terms, and constants that are not simple."""
        return (
            len(self.instructions) + len(self.terms) + sum(not is_simple(value) for value in self.constants)
        )

    @property
    def used_columns(self) -> list[int]:
        read = [*self.terms, *(operand for _, operands in self.instructions for operand in operands)]
        return sorted({operand for operand in read if isinstance(operand, int) and operand < self.n_columns})

    def run(
        self,
        columns: Iterable[Any],
        constants: Iterable[Any] | None = None,
        apply: Callable[..., Any] = lambda operation, *operands: operation.function(*operands),
    ) -> list[Any]:
        """The value of each term, from those of the columns, and perhaps with other `constants`."""
        registers = list(columns)
        numbers = iter(self.constants if constants is None else constants)
        with np.errstate(all="ignore"):
            for operation, operands in self.instructions:
                values = [registers[index] if isinstance(index, int) else next(numbers) for index in operands]
                registers.append(apply(operation, *values))
        return [registers[term] if isinstance(term, int) else term for term in self.terms]

    def with_constants(self, constants: Iterable[float]) -> Self:
        numbers = map(float, constants)
        instructions = tuple(
            Instruction(
                operation, tuple(each if isinstance(each, int) else next(numbers) for each in operands)
            )
            for operation, operands in self.instructions
        )
        return self._replace(instructions=instructions)

    def outputs(self, weights: Floats, columns: Floats) -> Floats:
        """(outputs, rows) from `weights` (terms, outputs) and `columns` (columns, rows)."""
        outputs = np.zeros((weights.shape[1], columns.shape[1]))
        with np.errstate(all="ignore"):
            for row, values in zip(weights, self.run(columns), strict=True):
                outputs += row[:, None] * values
        return outputs

    def moved(self, places: Iterable[int | None], n_columns: int) -> "Listing":
        """The same over `n_columns`, among which its own columns have these `places`."""
        builder = Builder(n_columns)
        return builder.finish(self.run(places, apply=builder.write))

    def tidy(self) -> "Listing":
        """The same span of terms, with no instruction that is dead, repeated, or changes nothing."""
        builder = Builder(self.n_columns)
        terms = builder.copy(self, builder.simplified)
        unique = {
            repr(term): term for term in (term if isinstance(term, int) else INTERCEPT for term in terms)
        }
        return builder.finish(list(unique.values()))


class Builder:
    """Writes a listing. An instruction that is there already is not written again."""

    def __init__(self, n_columns: int) -> None:
        self._n_columns = n_columns
        self.instructions: list[Instruction] = []
        self._registers: dict[tuple[object, ...], int] = {}

    def write(self, operation: Operation | str, *operands: Operand) -> Operand:
        operation = BUILT_IN[operation] if isinstance(operation, str) else operation
        if operation.name in ("add", "multiply"):
            first, second = operands
            if (isinstance(first, float), first) > (isinstance(second, float), second):
                operands = (second, first)
        first = operands[0]
        second = operands[-1]
        # With the types, since register 1 would equal the constant 1.0.
        key = (operation.name, first, second, isinstance(first, float), isinstance(second, float))
        # Two constants that are yet to be drawn, and so NaN, are not the same.
        if key not in self._registers or first != first or second != second:
            self._registers[key] = self._n_columns + len(self.instructions)
            self.instructions.append(Instruction(operation, operands))
        return self._registers[key]

    def simplified(self, operation: Operation | str, *operands: Operand) -> Operand:
        """As `write`, unless the result is a constant or one of the operands."""
        operation = BUILT_IN[operation] if isinstance(operation, str) else operation
        first = operands[0] if isinstance(operands[0], float) else None
        second = operands[-1] if isinstance(operands[-1], float) else None
        if first is not None and second is not None:
            with np.errstate(all="ignore"):
                return float(operation.function(*np.array(operands)))
        match operation.name, first, second:
            case ("add" | "subtract", _, 0) | ("multiply" | "divide" | "power", _, 1):
                return operands[0]
            case ("add", 0, _) | ("multiply", 1, _):
                return operands[1]
            case ("multiply" | "divide", 0, _) | ("multiply", _, 0):
                return 0.0
            case ("power", _, 0):
                return 1.0
        return self.write(operation, *operands)

    def copy(self, listing: Listing, write: Callable[..., Operand] | None = None) -> list[Operand]:
        """Pass each instruction of `listing` to `write`, and return where its terms then are."""
        return listing.run(range(self._n_columns), apply=write or self.write)

    def replace(self, listing: Listing, place: int, change: Callable[..., Operand]) -> Listing:
        """`listing`, with `change(*operands)` for the result of its instruction at `place`."""
        places = itertools.count()

        def write(operation: Operation, *operands: Operand) -> Operand:
            return change(*operands) if next(places) == place else self.write(operation, *operands)

        return self.finish(self.copy(listing, write))

    def ratio(self, factors: Iterable[tuple[Operand, bool]]) -> Operand:
        """The product of the `factors` that are marked true, over that of the others."""
        sides: dict[bool, Operand] = {True: 1.0, False: 1.0}
        for factor, is_above in factors:
            sides[is_above] = self.simplified("multiply", sides[is_above], factor)
        return self.simplified("divide", sides[True], sides[False])

    def source(self, operand: Operand) -> Instruction | None:
        """The instruction that wrote `operand`, unless that is a column or a constant."""
        written = isinstance(operand, int) and operand >= self._n_columns
        return self.instructions[int(operand) - self._n_columns] if written else None

    def finish(self, terms: Sequence[Operand]) -> Listing:
        """The listing of what `terms` depend on."""
        n_columns = self._n_columns
        live = {term for term in terms if isinstance(term, int)}
        for register in reversed(range(n_columns, n_columns + len(self.instructions))):
            if register in live:
                for each in self.instructions[register - n_columns].operands:
                    if isinstance(each, int):
                        live.add(each)
        kept = sorted([register for register in live if register >= n_columns])
        if len(kept) == len(self.instructions):
            return Listing(n_columns, tuple(self.instructions), tuple(terms))
        places = {register: place for place, register in enumerate(kept, n_columns)}

        def moved(operands: Sequence[Operand]) -> tuple[Operand, ...]:
            return tuple([places.get(each, each) if isinstance(each, int) else each for each in operands])

        sources = (self.instructions[register - n_columns] for register in kept)
        return Listing(
            n_columns, tuple(Instruction(name, moved(read)) for name, read in sources), moved(terms)
        )
