"""The register machine and its linear readout, updated one instruction at a time.

The readout is never refitted. Each new register is made orthogonal to the ones before it (Gram-Schmidt),
and that direction is taken out of the residual. The target is scaled to length 1, so the loss is the
residual's squared length: the share of variance left unexplained.

A state is an array (2 * max_len + 2, rows). Its first line holds the number of instructions so far, and
its second the residual. Each instruction then has a line for its register and one for its direction.
"""

import math
from typing import NamedTuple

import numpy as np

from stepswarm.planner.arrays import Flags, Floats, Integers, kernel

UNARY = ("square", "sqrt", "sin", "cos", "exp", "log")
BINARY = {"add": "+", "subtract": "-", "multiply": "*", "divide": "/"}
OPERATIONS = (*BINARY, *UNARY)
EXACT = 1e-12  # A loss below this is an exact fit, even of float32 data.
DEPENDENT = 1e-9  # A register is old news if no more than this share of its length is new.
LARGEST = 1e150  # Beyond this, squares overflow.
COUNT, RESIDUAL, WRITTEN = range(3)


class Task(NamedTuple):
    """What all the states of one environment share.

    Attributes:
        columns: (columns, rows) the data.
        basis: (columns + 1, rows) orthonormal directions of the constant and the columns; 0 if dependent.
        operations: (operations,) positions in OPERATIONS.
    """

    columns: Floats
    basis: Floats
    operations: Integers


def set_up(data: Floats, target: Floats, operations: Integers, max_len: int) -> tuple[Task, Floats]:
    """The task for `data` (rows, columns) and `target` (rows,), and its state before any instruction."""
    columns = np.ascontiguousarray(data.T)
    basis = np.concatenate([np.ones((1, len(target))), columns])
    for index in range(len(basis)):
        _orthonormalize(basis[index], basis[:index], basis[:0])
    state = np.zeros((WRITTEN + 2 * max_len, len(target)))
    state[RESIDUAL] = target
    _orthonormalize(state[RESIDUAL], basis[:1], basis[:0])
    for direction in basis:
        _remove(state[RESIDUAL], direction)
    return Task(columns, basis, operations), state


@kernel
def advance(
    task: Task, states: Floats, actions: Floats, lengths: Integers
) -> tuple[Floats, Floats, Integers, Flags]:
    """`Simulator.advance` for states (walkers, lines, rows): returns states, rewards, steps and ended."""
    states = states.copy()
    rewards = np.zeros(actions.shape[:2])
    steps, ended = np.zeros(len(states), dtype=np.int64), np.zeros(len(states), dtype=np.bool_)
    for walker in range(len(states)):
        while steps[walker] < lengths[walker] and not ended[walker]:
            rewards[steps[walker], walker], ended[walker] = _execute(
                task, states[walker], actions[steps[walker], walker]
            )
            steps[walker] += 1
    return states, rewards, steps, ended


@kernel
def _execute(task: Task, state: Floats, action: Floats) -> tuple[float, bool]:
    count = int(state[COUNT, 0])
    line = WRITTEN + 2 * count
    if line == len(state):
        return 0.0, True
    register, direction, residual = state[line], state[line + 1], state[RESIDUAL]
    first, second = _read(task, state, int(action[1])), _read(task, state, int(action[2]))
    operation = task.operations[int(action[0])]
    for row in range(len(register)):
        register[row] = direction[row] = _apply(operation, first[row], second[row])
        if not abs(register[row]) < LARGEST:
            return 0.0, True

    _orthonormalize(direction, task.basis, state[WRITTEN + 1 : line : 2])
    gain = _remove(residual, direction) ** 2
    state[COUNT, 0] = count + 1
    return gain, _dot(residual, residual) < EXACT or line + 2 == len(state)


@kernel
def _read(task: Task, state: Floats, register: int) -> Floats:
    n_columns = len(task.columns)
    register %= n_columns + int(state[COUNT, 0])
    values: Floats = (
        task.columns[register] if register < n_columns else state[WRITTEN + 2 * (register - n_columns)]
    )
    return values


@kernel
def _apply(operation: int, first: float, second: float) -> float:
    if operation == 0:
        return first + second
    if operation == 1:
        return first - second
    if operation == 2:
        return first * second
    if operation == 3:
        return first / second
    if operation == 4:
        return first * first
    if operation == 5:
        return math.sqrt(first)
    if operation == 6:
        return math.sin(first)
    if operation == 7:
        return math.cos(first)
    return math.exp(first) if operation == 8 else math.log(first)


@kernel
def _orthonormalize(vector: Floats, basis: Floats, more_basis: Floats) -> None:
    """Keep only what is new in `vector`, at length 1; or zero it, if nothing is."""
    before = math.sqrt(_dot(vector, vector))
    # A second pass removes what rounding left behind in the first.
    for _ in range(2):
        for direction in basis:
            _remove(vector, direction)
        for direction in more_basis:
            _remove(vector, direction)
    length = math.sqrt(_dot(vector, vector))
    factor = 1 / length if length > DEPENDENT * before else 0.0
    for row in range(len(vector)):
        vector[row] *= factor


@kernel
def _remove(vector: Floats, direction: Floats) -> float:
    amount = _dot(vector, direction)
    for row in range(len(vector)):
        vector[row] -= amount * direction[row]
    return amount


@kernel
def _dot(first: Floats, second: Floats) -> float:
    total = 0.0
    for row in range(len(first)):
        total += first[row] * second[row]
    return total
