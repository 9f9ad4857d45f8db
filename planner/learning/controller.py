"""A learnt policy as plain arrays, which needs no simulator and no compiled code."""

from typing import NamedTuple

import numpy as np

from stepswarm.planner.learning.network import FARTHEST, Network
from stepswarm.planner.learning.observer import N_TIMES, NEARNESS
from stepswarm.planner.simulation.simulator import Root
from stepswarm.planner.support.arrays import Floats, Integers

TRAINED_DEVIATIONS = 2  # Times that lie further from the mean of those trained on are read as the nearest.


class Controller(NamedTuple):
    """Each matrix ends in a column of constants.

    Attributes:
        standard: (inputs, read + 1) from an observation's numbers, any memory and any `times`, to
            standardized inputs.
        first, second: The two layers of rectified units.
        last: (outputs, units + inputs + 1) from the second layer's units and the inputs.
        edges: (width + 1,) each component's outputs.
        levels: (outputs,) the value that a component takes if this output is its largest; or NaN, if the
            output is the value.
        idle: (width,) or empty. If given, there is one more output, and where it is negative this is the
            action.
        clock: (5,) or empty. The episode's steps, or 0 for no limit; the planner's horizon, or 0; the step
            at which the network's time is 0; and the earliest and the latest time that it is told.
    """

    standard: Floats
    first: Floats
    second: Floats
    last: Floats
    edges: Integers
    levels: Floats
    idle: Floats = np.zeros(0)
    clock: Floats = np.zeros(0)

    @classmethod
    def of(cls, network: Network, outputs: Floats, edges: Integers, levels: Floats) -> "Controller":
        """`outputs` (outputs, the network's + 1) gives ours."""
        first, second, last = network.layers()
        centre, gain = network.scaling.astype(np.float64)
        standard = np.column_stack([np.diag(gain), -centre * gain])
        last = outputs[:, :-1] @ (network.unit * last)
        last[:, -1] += outputs[:, -1]
        return cls(standard, first, np.roll(second, -1, axis=1), last, edges, levels)

    def for_history(self, origin: Floats, first_root: Root) -> "Controller":
        """For a network on the inputs of a `HistoryObserver`, with that `origin` (features,)."""
        standard = self.misreading(-origin).standard
        gain, offset = standard[-1, -2:]
        times = (np.array([-1, 1]) * TRAINED_DEVIATIONS - offset) / (gain or 1)
        elapsed = first_root.elapsed or 0
        length = 0 if first_root.end is None else elapsed + first_root.end
        horizon = first_root.steps_left if first_root.is_cut else 0
        return self._replace(standard=standard, clock=np.array([length, horizon, elapsed - 1, *times], float))

    def without_clock(self) -> "Controller":
        """As it acts at the mean time of its training, far from the episode's end."""
        if not self.has_clock:
            return self
        standard = np.delete(self.standard, np.s_[self.n_shown : -1], axis=1)
        standard[-1] = 0
        return self._replace(standard=standard, clock=np.zeros(0))

    @property
    def has_clock(self) -> bool:
        return self.clock.size > 0

    @property
    def n_shown(self) -> int:
        """The numbers that it reads besides the `times`."""
        return int(self.standard.shape[1]) - 1 - N_TIMES * self.has_clock

    def times(self, steps: Floats) -> Floats:
        """(samples, times) for the `steps` (samples,) since the episode began."""
        length, horizon, start, earliest, latest = self.clock
        left = length - steps if length else np.full(len(steps), horizon or len(NEARNESS))
        near = NEARNESS[left.clip(0, len(NEARNESS) - 1).astype(np.int64)]
        return np.column_stack([near, (steps - start).clip(earliest, latest)])

    def shifted(self, shifts: Floats) -> "Controller":
        """With `shifts` (outputs,) added to its outputs."""
        last = self.last.copy()
        last[:, -1] += shifts
        return self._replace(last=last)

    def misreading(self, offsets: Floats) -> "Controller":
        """With `offsets` (features,) added to the features that it reads."""
        standard = self.standard.copy()
        standard[:, -1] += standard[:, : len(offsets)] @ offsets
        return self._replace(standard=standard)

    def is_sound(self, width: int) -> bool:
        n_inputs = len(self.standard)
        n_units = len(self.first)
        n_outputs = len(self.levels)
        n_gates = int(self.idle.size > 0)
        shapes = (
            (n_units, n_inputs + 1),
            (n_units, n_units + 1),
            (n_outputs + n_gates, n_units + n_inputs + 1),
        )
        return (
            tuple(each.shape for each in self[1:-1])
            == (*shapes, (width + 1,), (n_outputs,), (n_gates * width,))
            and self.standard.ndim == 2
            and self.clock.shape in ((0,), (5,))
            and self.n_shown >= 0
            and self.edges.dtype.kind == "i"
            and bool(self.edges[0] == 0 and self.edges[-1] == n_outputs and (np.diff(self.edges) > 0).all())
        )

    def outputs(self, read: Floats) -> Floats:
        """(samples, outputs) for what it `read` (samples, read)."""
        inputs = _affine(self.standard, read).clip(-FARTHEST, FARTHEST)
        units = _affine(self.first, inputs)
        units = _affine(self.second, np.maximum(0, units, out=units))
        n_units = units.shape[1]
        return np.maximum(0, units, out=units) @ self.last[:, :n_units].T + _affine(
            self.last[:, n_units:], inputs
        )


def _affine(matrix: Floats, rows: Floats) -> Floats:
    products = rows @ matrix[:, :-1].T
    products += matrix[:, -1]
    return products
