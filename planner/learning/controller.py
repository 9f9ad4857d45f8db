"""A learnt policy as plain arrays, which needs no simulator and no compiled code."""

from typing import NamedTuple

import numpy as np

from stepswarm.planner.learning.network import FARTHEST, Network
from stepswarm.planner.support.arrays import Flags, Floats, Integers


class Controller(NamedTuple):
    """Each matrix ends in a column of constants.

    Attributes:
        standard: (inputs, features + 1) from an observation's numbers to standardized inputs.
        first, second: The two layers of rectified units.
        last: (outputs, units + inputs + 1) from the second layer's units and the inputs.
        edges: (width + 1,) each component's outputs.
        levels: (outputs,) the value that a component takes if this output is its largest; or NaN, if the
            output is the value.
        idle: (width,) or empty. If given, there is one more output, and where it is negative this is the
            action.
    """

    standard: Floats
    first: Floats
    second: Floats
    last: Floats
    edges: Integers
    levels: Floats
    idle: Floats = np.zeros(0)

    @classmethod
    def of(
        cls, network: Network, mixing: Floats, outputs: Floats, edges: Integers, levels: Floats
    ) -> "Controller":
        """`mixing` (inputs, features + 1) gives its inputs, and `outputs` (outputs, its own + 1) ours."""
        first, second, last = network.layers()
        centre, gain = network.scaling.astype(np.float64)
        standard = mixing * gain[:, None]
        last = outputs[:, :-1] @ (network.unit * last)
        standard[:, -1] -= centre * gain
        last[:, -1] += outputs[:, -1]
        return cls(standard, first, np.roll(second, -1, axis=1), last, edges, levels)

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
            tuple(each.shape for each in self[1:])
            == (*shapes, (width + 1,), (n_outputs,), (n_gates * width,))
            and self.standard.ndim == 2
            and self.edges.dtype.kind == "i"
            and bool(self.edges[0] == 0 and self.edges[-1] == n_outputs and (np.diff(self.edges) > 0).all())
        )

    def __call__(self, features: Floats, allowed: Flags | None = None) -> Floats:
        """(samples, width) for `features` (samples, features), by the outputs that are `allowed`."""
        inputs = _affine(self.standard, features).clip(-FARTHEST, FARTHEST)
        units = np.maximum(0, _affine(self.second, np.maximum(0, _affine(self.first, inputs))))
        outputs = _affine(self.last, np.concatenate([units, inputs], axis=1))
        if self.idle.size:
            return np.where(outputs[:, -1:] < 0, self.idle, outputs[:, :-1])
        if np.isnan(self.levels).all():
            return outputs
        outputs = outputs if allowed is None else np.where(allowed, outputs, -np.inf)
        rows = outputs[:, self.edges[:-1]]
        for column, (start, stop) in enumerate(zip(self.edges[:-1], self.edges[1:], strict=True)):
            if not np.isnan(self.levels[start]):
                rows[:, column] = self.levels[start + outputs[:, start:stop].argmax(axis=1)]
        return rows


def _affine(matrix: Floats, rows: Floats) -> Floats:
    return rows @ matrix[:, :-1].T + matrix[:, -1]
