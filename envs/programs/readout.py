"""The rules of `Program-v0`: every register joins a linear readout.

The readout is never refitted from the start. Each new register is made orthogonal to the ones before it
(Gram-Schmidt). In regression, that direction is taken out of the residual; the target is scaled to length
1, so the loss is the share of variance left unexplained. In classification, the heads move on from the
logits that they had.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from stepswarm.envs.programs.data import Data
from stepswarm.envs.programs.fitting.heads import NEWTON_STEPS, fit_logits
from stepswarm.envs.programs.fitting.vectors import dot, remove
from stepswarm.envs.programs.machine import Machine, Registers, pack, unpack
from stepswarm.envs.programs.operations import Operation
from stepswarm.planner.support.arrays import Flags, Floats, Integers, States
from stepswarm.planner.support.compiler import kernel

EXACT = 1e-12  # A share of variance below this is an exact fit, even of float32 data.
CERTAIN = 0.01  # The same for cross-entropy.
DEPENDENT = 1e-9  # A register is old news if no more than this share of its length is new.


class Readout(NamedTuple):
    """The walkers' readouts.

    Attributes:
        times: (walkers,) steps taken, whether or not they wrote a register.
        losses: (walkers,)
        directions: (walkers, max_len, rows) what was new in each register, at length 1 or 0.
        outputs: (walkers, outputs, rows) the residuals; with classes, the logits.
    """

    times: Integers
    losses: Floats
    directions: Floats
    outputs: Floats


class Rules:
    """What all the states of one environment share.

    Attributes:
        blank: (1,) the state before any instruction.
    """

    def __init__(self, data: Data, operations: Sequence[Operation], max_len: int, drop_duplicates: bool):
        self.data = data
        self.machine = Machine(data.columns, operations, max_len, drop_duplicates)
        self._basis = basis = np.concatenate([np.ones((1, data.n_rows)), data.columns])
        for index in range(len(basis)):
            _orthonormalize(basis[index], basis[:index], basis[:0])
        if data.classes is None:
            outputs = data.targets.copy()
            _orthonormalize(outputs[0], basis[:1], basis[:0])
            for direction in basis:
                remove(outputs[0], direction)
            loss = dot(outputs[0], outputs[0])
        else:
            outputs, loss = fit_logits(basis, data.targets, np.zeros_like(data.targets), NEWTON_STEPS)
        registers = self.machine.blank()
        readout = Readout(np.zeros(1, np.int64), np.full(1, loss), registers.values, outputs[None])
        self.blank = pack(registers, readout)

    def advance(
        self, states: States, actions: Floats, lengths: Integers
    ) -> tuple[States, Floats, Integers, Flags]:
        """`Simulator.advance`: returns states, rewards, steps and ended."""
        registers = unpack(Registers, states)
        readout = unpack(Readout, states)
        rewards = np.zeros(actions.shape[:2])
        max_len = self.machine.capacity
        steps = np.zeros(len(states), dtype=np.int64)
        ended = np.zeros(len(states), dtype=np.bool_)
        for step, action in enumerate(actions):
            moving = (step < lengths) & ~ended
            before = readout.losses.copy()
            results = self.machine.execute(registers, action, moving & (readout.times < max_len))
            self._absorb(registers, readout, results.walkers[results.written])
            readout.times[results.walkers[results.valid]] += 1
            rewards[step] = before - readout.losses
            solved = readout.losses < (EXACT if self.data.classes is None else CERTAIN)
            ended |= moving & (solved | (readout.times == max_len))
            ended[results.walkers[~results.valid]] = True
            steps += moving
        return pack(registers, readout), rewards, steps, ended

    def _absorb(self, registers: Registers, readout: Readout, walkers: Integers) -> None:
        _extend(self._basis, registers, readout, walkers, self.data.classes is None)
        for walker in walkers if self.data.classes is not None else ():
            directions = readout.directions[walker, : registers.counts[walker]]
            if directions[-1].any():
                readout.outputs[walker], readout.losses[walker] = fit_logits(
                    np.concatenate([self._basis, directions]),
                    self.data.targets,
                    readout.outputs[walker],
                    NEWTON_STEPS,
                )


@kernel
def _extend(basis: Floats, registers: Registers, readout: Readout, walkers: Integers, regress: bool) -> None:
    for walker in walkers:
        last = registers.counts[walker] - 1
        direction = readout.directions[walker, last]
        for row in range(len(direction)):
            direction[row] = registers.values[walker, last, row]
        _orthonormalize(direction, basis, readout.directions[walker, :last])
        if regress:
            residual = readout.outputs[walker, 0]
            remove(residual, direction)
            readout.losses[walker] = dot(residual, residual)


@kernel
def _orthonormalize(vector: Floats, basis: Floats, more_basis: Floats) -> None:
    """Keep only what is new in `vector`, at length 1; or zero it, if nothing is."""
    before = math.sqrt(dot(vector, vector))
    # A second pass removes what rounding left behind in the first.
    for _ in range(2):
        for direction in basis:
            remove(vector, direction)
        for direction in more_basis:
            remove(vector, direction)
    length = math.sqrt(dot(vector, vector))
    factor = 1 / length if length > DEPENDENT * before else 0.0
    for row in range(len(vector)):
        vector[row] *= factor
