"""Editing the inside of a program, on a machine that can only append.

An edit writes a changed copy of one instruction as scratch. The walker's next steps then repeat, one at a
time, the instructions that depended on it, each reading the copy before it. The original is dropped as
dead if the result is adopted.
"""

import numpy as np

from stepswarm.envs.programs.machine import CONSTANT, Registers
from stepswarm.planner.support.arrays import Floats, Integers
from stepswarm.planner.support.compiler import kernel

SCRATCH = 7  # The most instructions that a walker writes on trial.
# An action's columns after the machine's four: whether to wipe the scratch first; the kind of edit; uniform
# draws that pick the operand to edit and a reader to repeat; and a factor for an edited constant.
WIPE, EDIT, WHERE, READER, FACTOR = range(4, 9)
WIDTH = 9
NO_EDIT, INSERT, REWIRE, SWAP_OPERATION = range(4)
NONE = -1
LATEST = -1  # As an operand: the register written last.


@kernel
def resolve(
    actions: Floats,
    arities: Integers,
    n_columns: int,
    registers: Registers,
    n_kept: Integers,
    pending: Integers,
) -> Floats:
    """(walkers, 4) the machine's actions for this step. Scratch is wiped in place.

    Args:
        actions: (walkers, WIDTH)
        pending: (walkers, 3) the instruction to repeat next, or NONE; which of its operands is replaced;
            and the count that the last step must have left.
    """
    counts, code, constants, _ = registers
    resolved = np.empty((len(actions), 4))
    for walker in range(len(actions)):
        kept = n_kept[walker]
        edit = actions[walker, EDIT]
        for column in range(4):
            resolved[walker, column] = actions[walker, column]
        place = pending[walker, 0]
        side = pending[walker, 1]
        expected = pending[walker, 2]
        repeats = place != NONE and kept < expected == counts[walker] < kept + SCRATCH
        if not repeats and (actions[walker, WIPE] or counts[walker] >= kept + SCRATCH):
            counts[walker] = kept
        pending[walker, 0] = NONE
        pending[walker, 2] = counts[walker] + 1
        if not repeats:
            if edit == NO_EDIT or kept == 0:
                continue
            where = actions[walker, WHERE] * kept
            place = int(where)
            side = int((where - place) * arities[code[walker, place, 0]])
        old = code[walker, place, 1 + side]
        operation = int(actions[walker, 0])

        if not repeats and edit == INSERT and old != CONSTANT:
            # The operand goes through the drawn instruction, in a slot that holds no constant or scratch.
            first = actions[walker, 1]
            second = actions[walker, 2]
            takes_second = arities[operation] == 2 and (first < 0 or (second >= 0 and first % 2 == 0))
            resolved[walker, 1 + takes_second] = old
            pending[walker, 0] = place
            pending[walker, 1] = side
            continue
        for column in range(3):
            resolved[walker, column] = code[walker, place, column]
        resolved[walker, 3] = constants[walker, place]
        if repeats:
            resolved[walker, 1 + side] = LATEST
        elif old == CONSTANT:
            resolved[walker, 3] *= actions[walker, FACTOR]
        elif edit == REWIRE:
            resolved[walker, 1 + side] = max(actions[walker, 1], LATEST)
        elif arities[operation] == 1:
            resolved[walker, 0] = operation
            resolved[walker, 1] = old
        elif arities[code[walker, place, 0]] == 2:
            resolved[walker, 0] = operation

        # One of its readers is next. Each takes over from those before it with an even chance.
        n_readers = 0
        draw = actions[walker, READER]
        for later in range(place + 1, kept):
            for other_side in range(arities[code[walker, later, 0]]):
                if code[walker, later, 1 + other_side] == n_columns + place:
                    n_readers += 1
                    if draw * n_readers < 1:
                        pending[walker, 0] = later
                        pending[walker, 1] = other_side
                    draw = draw * n_readers % 1
    return resolved
