"""Editing the inside of a program, on a machine that can only append.

An edit writes a changed copy of one instruction as scratch. The walker's next steps then repeat, one at a
time, the instructions that depended on it, each reading the copy before it. The original is dropped as
dead if the result is adopted.
"""

import numpy as np

from stepswarm.envs.programs.machine import CONSTANT, Registers
from stepswarm.planner.arrays import Floats, Integers, kernel

SCRATCH = 7  # The most instructions that a walker writes on trial.
WIPE, EDIT, DRAW = 4, 5, 6  # An action's columns after the machine's.
WIDTH = 7
NO_EDIT, INSERT, REWIRE, SWAP_OPERATION = range(4)
NONE = -1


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
        actions: (walkers, WIDTH) the machine's action; whether to wipe the scratch first; the kind of
            edit; and a uniform draw that picks where.
        pending: (walkers, 3) the instruction to repeat next, or NONE; which of its operands is replaced;
            and the count that the last step must have left.
    """
    counts, code, constants, _ = registers
    resolved = np.empty((len(actions), 4))
    for walker in range(len(actions)):
        kept, action, edit = n_kept[walker], resolved[walker], actions[walker, EDIT]
        for column in range(4):
            action[column] = actions[walker, column]
        place, side, expected = pending[walker, 0], pending[walker, 1], pending[walker, 2]
        repeats = place != NONE and kept < expected == counts[walker] < kept + SCRATCH
        if not repeats and (actions[walker, WIPE] or counts[walker] >= kept + SCRATCH):
            counts[walker] = kept
        pending[walker, 0], pending[walker, 2] = NONE, counts[walker] + 1
        if not repeats:
            if edit == NO_EDIT or kept == 0:
                continue
            draw = actions[walker, DRAW] * kept
            place = int(draw)
            side = int((draw - place) * arities[code[walker, place, 0]])
        old = code[walker, place, 1 + side]

        if not repeats and edit == INSERT and old != CONSTANT:
            # The operand goes through the drawn instruction, in a slot that holds no constant or scratch.
            slot = 1 + (
                arities[int(action[0])] == 2 and (action[1] < 0 or (action[2] >= 0 and action[1] % 2 == 0))
            )
            action[slot], pending[walker, 0], pending[walker, 1] = old, place, side
            continue
        operation, operand, number = action[0], action[1], actions[walker, DRAW] * 1e6 % 1
        for column in range(3):
            action[column] = code[walker, place, column]
        action[3] = constants[walker, place]
        if repeats:
            action[1 + side] = -1
        elif old == CONSTANT:
            action[3] *= 1 + np.sign(number - 0.5) * 0.002 ** (2 * number % 1) * (
                0.9 if number < 0.5 else 2.0
            )
        elif edit == REWIRE:
            action[1 + side] = max(operand, -1)
        elif arities[int(operation)] <= arities[code[walker, place, 0]]:
            action[0], action[1] = operation, action[1] if arities[int(operation)] == 2 else old

        n_readers = 0
        for later in range(place + 1, kept):
            for other_side in range(arities[code[walker, later, 0]]):
                if code[walker, later, 1 + other_side] == n_columns + place:
                    n_readers += 1
                    if number * 1000 % 1 * n_readers < 1:
                        pending[walker, 0], pending[walker, 1] = later, other_side
    return resolved
