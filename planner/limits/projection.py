"""The nearest action that satisfies linear constraints.

Real components are found by Hildreth's ascent on the dual. Whole ones are then rounded towards the action
that was asked for, and moved back a unit at a time, so that they stop on the boundary.
"""

import math
from typing import Any

import numpy as np

from stepswarm.planner.simulation.actions import HIGH, LOW, WHOLE, nearest, read_grid
from stepswarm.planner.support.arrays import Flags, Floats, Integers
from stepswarm.planner.support.compiler import in_place, kernel, summing

MOST_SWEEPS = 200
WEIGHT, TARGET, UNCLIPPED, FLOOR, CEILING = range(5)  # Rows of the scratch array.
System = tuple[Floats, Floats, Floats]  # (constraints, width) and twice (constraints,): lower <= A x <= upper


@kernel
def project(rows: Floats, systems: System, choices: Integers, grid: Floats, precision: float) -> Flags:
    """Repair `rows` (actions, width) in place, each for its choice of `systems`. Returns which now hold.

    The arrays of `systems` have a further, first axis. `precision` is that of the env's arithmetic.
    """
    scratch = np.empty((5, rows.shape[1]))
    duals = np.empty(systems[0].shape[1])
    holds = np.empty(len(rows), np.bool_)
    for column in range(len(grid)):
        size = grid[column, HIGH] - grid[column, LOW]
        scratch[WEIGHT, column] = size * size if 0 < size < 1e30 else 1.0
    for index, choice in enumerate(choices):
        system = systems[0][choice], systems[1][choice], systems[2][choice]
        holds[index] = _holds(rows[index], system, precision, 0.0) or _repair(
            rows[index], system, grid, precision, scratch, duals
        )
    return holds


@summing
def _product(coefficients: Floats, row: Floats) -> tuple[float, float]:
    """Their scalar product, and the total size of its terms."""
    value = size = 0.0
    for column in range(len(row)):
        term = coefficients[column] * row[column]
        value = value + term
        size = size + abs(term)
    return value, size


@in_place
def _holds(row: Floats, system: Any, precision: float, leniency: float) -> bool:
    """An equality holds within rounding. An inequality gets `leniency` times that."""
    matrix, lower, upper = system
    for line in range(len(matrix)):
        value, size = _product(matrix[line], row)
        slack = precision * size
        slack *= max(1.0, leniency) if upper[line] - lower[line] < 4 * slack else leniency
        if not lower[line] - slack <= value <= upper[line] + slack:
            return False
    return True


@in_place
def _repair(row: Floats, system: Any, grid: Floats, precision: float, scratch: Floats, duals: Floats) -> bool:
    n_whole = 0
    start = 0.0
    for column in range(len(row)):
        scratch[TARGET, column], start = row[column], 3 * start % 1009 + row[column]
        scratch[FLOOR, column], scratch[CEILING, column] = grid[column, LOW], grid[column, HIGH]
        n_whole += grid[column, WHOLE] != 0
    _ascend(row, system, precision, scratch, duals)
    for column in range(len(row) if n_whole else 0):
        value = row[column]
        is_lowered = row[column] < scratch[TARGET, column]
        if grid[column, WHOLE]:
            scratch[TARGET, column] = value
            row[column] = math.ceil(value - 1e-6) if is_lowered else math.floor(value + 1e-6)
    for _ in range(4 * n_whole + 1):
        if 0 < n_whole < len(row):
            for column in range(len(row)):
                if grid[column, WHOLE]:
                    scratch[FLOOR, column] = scratch[CEILING, column] = row[column]
            _ascend(row, system, precision, scratch, duals)
        for column in range(len(row) if n_whole < len(row) else 0):
            row[column] = nearest(row[column], read_grid(grid, column))
        if _holds(row, system, precision, 2.0):
            return True
        # Ties go to a component that the action itself picks, so that none is always the one to give way.
        if not _move_a_unit(row, system, grid, scratch[TARGET], duals, int(abs(start) % len(row))):
            break
    return False


@in_place
def _ascend(row: Floats, system: Any, precision: float, scratch: Floats, duals: Floats) -> None:
    """Put in `row` the point nearest to the target, just inside each inequality."""
    matrix, lower, upper = system
    point = scratch[UNCLIPPED]
    weights = scratch[WEIGHT]
    floors = scratch[FLOOR]
    ceilings = scratch[CEILING]
    for column in range(len(row)):
        point[column] = scratch[TARGET, column]
    for line in range(len(duals)):
        duals[line] = 0
    for _ in range(MOST_SWEEPS):
        change = 0.0
        for line in range(len(matrix)):
            normal = matrix[line]
            before = duals[line]
            dual = 0.0
            step = -duals[line]
            # Each step is one that cannot overshoot, and it ends at a bound or at the solution.
            for _ in range(2 * len(row) + 8):
                for column in range(len(row)):
                    point[column] -= step * weights[column] * normal[column]
                    row[column] = min(max(point[column], floors[column]), ceilings[column])
                value, size = _product(normal, row)
                margin = min(precision * size, (upper[line] - lower[line]) / 2)
                excess = value - min(max(value, lower[line] + margin), upper[line] - margin)
                slope = 0.0
                for column in range(len(row)):
                    falls = excess * normal[column] > 0
                    can_move = row[column] > floors[column] if falls else row[column] < ceilings[column]
                    slope += can_move * weights[column] * normal[column] ** 2
                if abs(excess) <= precision * size / 16 or slope == 0:
                    break
                step = excess / slope
                dual += step
            duals[line] = dual
            change = max(change, abs(dual - before) / (abs(dual) + abs(before) + 1e-300))
        if len(matrix) == 1 or change < 1e-12 or (change < 1e-3 and _holds(row, system, precision / 2, 0.0)):
            return


@in_place
def _move_a_unit(row: Floats, system: Any, grid: Floats, target: Floats, values: Floats, first: int) -> bool:
    """Of the moves that lessen the violation, make the one that stays nearest to `target`, if any."""
    matrix, lower, upper = system
    best = math.inf
    best_column = -1
    best_move = 0
    for line in range(len(matrix)):
        values[line] = _product(matrix[line], row)[0]
    for turn in range(len(row)):
        column = first + turn - len(row) * (first + turn >= len(row))
        for move in (-1, 1):
            moved = row[column] + move
            distance = abs(moved - target[column]) - abs(row[column] - target[column])
            if distance < best and grid[column, WHOLE] and grid[column, LOW] <= moved <= grid[column, HIGH]:
                gain = 0.0
                for line in range(len(matrix)):
                    value = values[line] + move * matrix[line, column]
                    gain += max(0.0, values[line] - upper[line], lower[line] - values[line])
                    gain -= max(0.0, value - upper[line], lower[line] - value)
                if gain > 1e-12:
                    best = distance
                    best_column = column
                    best_move = move
    row[best_column] += best_move
    return best_column >= 0
