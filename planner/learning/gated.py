"""An actor that first decides whether to act at all.

A fixed cost is saved only if every number of the action is 0 at once, which no change to one of them shows.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.linalg import block_diag

from stepswarm.planner.learning.actors import Gaussian
from stepswarm.planner.learning.controller import Controller
from stepswarm.planner.learning.network import Network
from stepswarm.planner.rollouts.rollout import StateBatch
from stepswarm.planner.settings.context import Context
from stepswarm.planner.support.arrays import Floats


@dataclass(frozen=True)
class GateTuning:
    # The gate's move for an advantage of one standard deviation.
    step: float = 0.5
    # The share that the gate loses at each step, so that it stays near enough to 0 to change its sign.
    decay: float = 0.1


TUNING = GateTuning()


class Gated(Gaussian):
    """A `Gaussian` with one more output, the gate. Where that is negative, it takes the zero action."""

    def __init__(self, context: Context, n_inputs: int, n_units: int) -> None:
        super().__init__(context, n_inputs, n_units, as_quantities=True)
        self.network = Network(n_inputs, n_units, self.coordinates.size + 1, self._rng)
        self.readout = self.readout._replace(idle=self._codec.zero)
        self._gate_variance = 0.0

    @staticmethod
    def suits(context: Context, is_masked: bool) -> bool:
        """With a single number, the categorical actor has a level for doing nothing."""
        return context.codec.width > 1 and Gaussian.suits(context, is_masked)

    def controller(self) -> Controller:
        outputs, edges, levels = self.coordinates.readout()
        with_gate = np.column_stack([block_diag(outputs[:, :-1], 1), np.append(outputs[:, -1], 0)])
        found = Controller.of(self.network, with_gate, edges, levels)
        return found._replace(idle=self._codec.zero)

    def branch(self, parents: StateBatch, n_siblings: int, spread: float) -> tuple[Floats, Any]:
        """The last sibling does nothing, and the others act."""
        outputs = self.network(parents.inputs.T)
        actions, tried = self._branch_around(outputs[:-1], parents, n_siblings - 1, spread)
        idle = np.tile(self._codec.zero, (len(parents.times), 1))
        return np.concatenate([actions, idle]), (tried, outputs[-1])

    def gradient_targets(self, tried: Any, scores: Floats, age: float, forgetting: float) -> Floats:
        acting, gates = tried
        advantages = scores[0] - scores[-1]
        rate = forgetting if self._gate_variance else 1
        self._gate_variance += rate * ((advantages**2).mean() - self._gate_variance)
        gates = (1 - TUNING.decay) * gates + TUNING.step * advantages / (np.sqrt(self._gate_variance) or 1)
        return np.vstack([super().gradient_targets(acting, scores[:-1], age, forgetting), gates])
