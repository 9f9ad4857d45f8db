"""The register machine: one instruction for each walker, on all rows at once.

Walkers are sorted by operation, so that each operation is a single vectorised call.

An action is (operation, first, second), and perhaps a constant. A register's number wraps around, so -1
is the last one written. CONSTANT in place of a register reads the constant, and SCALED reads it times the
mean size of the other operand.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from stepswarm.envs.programs.listing import Instruction
from stepswarm.envs.programs.operations import LARGEST, Operation
from stepswarm.planner.support.arrays import Flags, Floats, Integers, States
from stepswarm.planner.support.compiler import kernel

CONSTANT, SCALED = -1000, -1001
SAME = 1e-12  # Registers that differ by less, for their size, are duplicates.
Arrays = TypeVar("Arrays", bound=tuple[Any, ...])


class Registers(NamedTuple):
    """What the walkers have written.

    Attributes:
        counts: (walkers,) instructions so far.
        code: (walkers, capacity, 3) operation and operands; an operand is a register, or CONSTANT.
        constants: (walkers, capacity)
        values: (walkers, capacity, rows)
    """

    counts: Integers
    code: Integers
    constants: Floats
    values: Floats


class Results(NamedTuple):
    """What one instruction gave, for the walkers that moved.

    Attributes:
        walkers: (moved,)
        values: (moved, rows)
        valid: (moved,) false where any row is NaN or overflows.
        written: (moved,) whether the result is now the walker's last register.
    """

    walkers: Integers
    values: Floats
    valid: Flags
    written: Flags


class Machine(NamedTuple):
    """`columns` is (columns, rows). With `drop_duplicates`, a constant or repeated result is not written."""

    columns: Floats
    operations: Sequence[Operation]
    capacity: int
    drop_duplicates: bool

    @property
    def arities(self) -> Integers:
        return np.array([operation.arity for operation in self.operations])

    def blank(self) -> Registers:
        """One walker with nothing written."""
        return Registers(
            np.zeros(1, dtype=np.int64),
            np.zeros((1, self.capacity, 3), dtype=np.int64),
            np.zeros((1, self.capacity)),
            np.zeros((1, self.capacity, self.columns.shape[1])),
        )

    def execute(self, registers: Registers, actions: Floats, moving: Flags) -> Results:
        """Carry out `actions` (walkers, width) in place, where `moving` (walkers,) and there is room."""
        walkers, edges, operands = _fetch(self.columns, registers, self.arities, actions, moving)
        values = operands[0]
        with np.errstate(all="ignore"):
            for operation, start, stop in zip(
                self.operations, edges.tolist(), edges[1:].tolist(), strict=False
            ):
                if start < stop:
                    values[start:stop] = operation.function(*operands[: operation.arity, start:stop])
        valid, written = _store(self.columns, registers, walkers, values, self.drop_duplicates)
        return Results(walkers, values, valid, written)

    def read(self, code: Integers, constants: Floats) -> tuple[Instruction, ...]:
        """The instructions in one walker's `code` (instructions, 3) and `constants` (instructions,)."""
        instructions = []
        for (index, *operands), constant in zip(code.tolist(), constants.tolist(), strict=True):
            operation = self.operations[index]
            read = tuple(constant if each == CONSTANT else each for each in operands[: operation.arity])
            instructions.append(Instruction(operation, read))
        return tuple(instructions)


def pack(*groups: Any) -> States:
    """(walkers,) one record for each walker, from named tuples of arrays (walkers, ...)."""
    fields = {name: array for group in groups for name, array in group._asdict().items()}
    states = np.empty(
        len(groups[0][0]), [(name, array.dtype, array.shape[1:]) for name, array in fields.items()]
    )
    for name, array in fields.items():
        states[name] = array
    return states


def unpack(kind: type[Arrays], states: States) -> Arrays:
    """Copies of the fields of `states` that the named tuple `kind` has."""
    return kind(*(states[name].copy() for name in kind._fields))  # type: ignore[attr-defined]


@kernel
def _fetch(
    columns: Floats, registers: Registers, arities: Integers, actions: Floats, moving: Flags
) -> tuple[Integers, Integers, Floats]:
    """The walkers by operation, the edges between operations, and the operands (2, moved, rows)."""
    counts, code, constants, values = registers
    n_columns, n_rows = columns.shape
    moving = moving & (counts < code.shape[1])
    edges = np.zeros(len(arities) + 1, dtype=np.int64)
    for walker in range(len(counts)):
        if moving[walker]:
            edges[int(actions[walker, 0]) + 1] += 1
    for operation in range(len(arities)):
        edges[operation + 1] += edges[operation]
    walkers = np.empty(edges[-1], dtype=np.int64)
    operands = np.empty((2, edges[-1], n_rows))
    cursors = edges.copy()
    for walker in range(len(counts)):
        if not moving[walker]:
            continue
        operation = int(actions[walker, 0])
        count = counts[walker]
        place = cursors[operation]
        cursors[operation] += 1
        walkers[place] = walker
        fixed = -1
        code[walker, count, 0] = operation
        code[walker, count, 2] = 0
        constants[walker, count] = 0.0
        for side in range(arities[operation]):
            register = int(actions[walker, 1 + side])
            if register <= CONSTANT:
                code[walker, count, 1 + side] = CONSTANT
                fixed = side
                continue
            register %= n_columns + count
            code[walker, count, 1 + side] = register
            if register < n_columns:
                for row in range(n_rows):
                    operands[side, place, row] = columns[register, row]
            else:
                for row in range(n_rows):
                    operands[side, place, row] = values[walker, register - n_columns, row]
        if fixed >= 0:
            constant = actions[walker, 3]
            if actions[walker, 1 + fixed] == SCALED:
                total = 0.0
                for row in range(n_rows):
                    total += abs(operands[1 - fixed, place, row])
                constant *= total / n_rows
            constants[walker, count] = constant
            for row in range(n_rows):
                operands[fixed, place, row] = constant
    return walkers, edges, operands


@kernel
def _store(
    columns: Floats, registers: Registers, walkers: Integers, results: Floats, drop_duplicates: bool
) -> tuple[Flags, Flags]:
    counts = registers.counts
    values = registers.values
    n_columns, n_rows = columns.shape
    valid = np.empty(len(walkers), dtype=np.bool_)
    written = np.empty(len(walkers), dtype=np.bool_)
    for place, walker in enumerate(walkers):
        n_valid = n_varied = 0
        first = results[place, 0]
        for row in range(n_rows):
            n_valid += abs(results[place, row]) < LARGEST
            n_varied += abs(results[place, row] - first) > SAME * abs(first)
        is_new = valid[place] = n_valid == n_rows
        if is_new and drop_duplicates:
            is_new = n_varied > 0
            for register in range(n_columns + counts[walker]):
                row = 0
                while row < n_rows:
                    old = (
                        columns[register, row]
                        if register < n_columns
                        else values[walker, register - n_columns, row]
                    )
                    if abs(results[place, row] - old) > SAME * abs(old):
                        break
                    row += 1
                is_new &= row < n_rows
        written[place] = is_new
        if is_new:
            count = counts[walker]
            for row in range(n_rows):
                values[walker, count, row] = results[place, row]
            counts[walker] += 1
    return valid, written
