"""From a network's outputs to actions."""

from typing import NamedTuple

import numpy as np

from stepswarm.planner.simulation.actions import nearest, read_grid
from stepswarm.planner.support.arrays import Flags, Floats, Integers, Singles
from stepswarm.planner.support.compiler import addressable, inlined
from stepswarm.planner.support.random_numbers import exponential

BARRED = -1e9  # The logit of an action that a mask forbids.
OFFSET, GAIN, LEVEL, ENTRY = range(4)  # Columns of `Readout.table`.
TOP, PICK, DRAW, SUMS = range(4)  # Rows of its scratch. The sums take all the rest.


class Readout(NamedTuple):
    """Each number of an action is one output, as a quantity; or a choice among levels, by their logits.

    Attributes:
        places: (width, 2) each number's first output, and the one after its last.
        table: (outputs, 4) each counts as an offset plus a gain times itself. It stands for a level, or for
            NaN if it is a quantity, and has an entry in a mask, or -1.
        grid: The codec's.
        idle: (width,) or empty. If given, it is the action wherever the last output is negative.
        is_greedy: Whether a choice is the largest logit, and not a draw from their softmax.
        scratch: (4 + outputs, walkers)
    """

    places: Integers
    table: Floats
    grid: Floats
    idle: Floats
    is_greedy: bool
    scratch: Floats = np.zeros((0, 0))

    def for_walkers(self, count: int) -> "Readout":
        return self._replace(scratch=np.empty((SUMS + 1 + len(self.table), count)))


@addressable
def read_out(readout: Readout, shown: tuple[Singles, Flags, Floats], actions: Floats) -> None:
    """Fill `actions` (walkers, width), for outputs (outputs, walkers), masks and uniform draws (walkers,)."""
    outputs, masks, draws = shown
    table = readout.table
    for walker in range(len(actions)):
        readout.scratch[DRAW, walker] = draws[walker]
    for column in range(len(readout.places)):
        first = readout.places[column, 0]
        if np.isnan(table[first, LEVEL]):
            component = read_grid(readout.grid, column)
            offset = table[first, OFFSET]
            gain = table[first, GAIN]
            for walker in range(len(actions)):
                actions[walker, column] = nearest(offset + gain * outputs[first, walker], component)
        else:
            _choose(readout, first, readout.places[column, 1], outputs, masks)
            for walker in range(len(actions)):
                actions[walker, column] = table[int(readout.scratch[PICK, walker]), LEVEL]
    for column in range(len(readout.idle)):
        for walker in range(len(actions)):
            if outputs[-1, walker] < 0:
                actions[walker, column] = readout.idle[column]


@inlined
def _choose(readout: Readout, first: int, stop: int, outputs: Singles, masks: Flags) -> None:
    """Pick an output for each walker, by the softmax's inverse, so that equal draws give near actions."""
    tops = readout.scratch[TOP]
    picks = readout.scratch[PICK]
    draws = readout.scratch[DRAW]
    sums = readout.scratch[SUMS:]
    for walker in range(len(tops)):
        tops[walker] = -np.inf
        sums[first, walker] = 0
    for output in range(first, stop):
        logits = sums[output + 1]
        offset = readout.table[output, OFFSET]
        entry = int(readout.table[output, ENTRY])
        for walker in range(len(tops)):
            logits[walker] = offset + outputs[output, walker]
        for walker in range(len(tops) if entry >= 0 and masks.shape[1] else 0):
            logits[walker] = logits[walker] if masks[walker, entry] else BARRED
        for walker in range(len(tops)):
            pick = picks[walker]
            picks[walker] = output if logits[walker] > tops[walker] else pick
            tops[walker] = max(tops[walker], logits[walker])
    if readout.is_greedy:
        return
    for output in range(first, stop):
        before = sums[output]
        after = sums[output + 1]
        for walker in range(len(tops)):
            after[walker] = before[walker] + exponential(max(-40.0, after[walker] - tops[walker]))
    for walker in range(len(tops)):
        tops[walker] = draws[walker] * sums[stop, walker]
        picks[walker] = first
        # The next choice reads later digits.
        later = draws[walker] * 37 + 0.618
        draws[walker] = later - np.floor(later)
    for output in range(first + 1, stop):
        for walker in range(len(tops)):
            picks[walker] += sums[output, walker] < tops[walker]
