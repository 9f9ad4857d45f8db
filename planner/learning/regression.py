"""A network with the samples that it is fitted to.

Each target is the last fit plus a noisy correction. The fit is to the newest share of all samples, so the
window grows with experience: early corrections take effect quickly, and late ones are averaged well.
"""

from dataclasses import dataclass

import numpy as np

from stepswarm.planner.learning.network import BATCH, Network
from stepswarm.planner.support.arrays import Floats, Integers, Singles

MOST_NUMBERS = 2**22
MOST_SAMPLES = 2**16
STANDARDIZED_ON = 1024
UNIT_RANGE = 1e5  # The most that a critic's target may be in its unit. Its square is then far from overflow.


@dataclass(frozen=True)
class RegressionTuning:
    # The newest share of all samples that is fitted. Older targets came from a worse policy.
    window_share: float = 0.15
    # The fewest samples that are fitted, so that the first fits are not all noise.
    least_window: int = 256
    # The decay of an actor's weights over one window, so that rare events leave no lasting bumps.
    weight_decay: float = 1.0


TUNING = RegressionTuning()


class Regression:
    """A critic's unit follows the size of its targets. An actor's should be near 1, and it is kept smooth."""

    def __init__(self, network: Network, rng: np.random.Generator, *, is_critic: bool) -> None:
        self.network = network
        n_inputs = network.n_inputs
        n_outputs = network.shape[2]
        self._rng = rng
        room = min(MOST_SAMPLES, MOST_NUMBERS // (n_inputs + n_outputs))
        self._inputs, self._targets = (np.empty((room, size), np.float32) for size in (n_inputs, n_outputs))
        self._is_critic = is_critic
        self._count = 0
        # A trained network keeps its units until enough new samples have been seen.
        self._standardize_at = 8 * STANDARDIZED_ON * (network.n_updates > 0)

    def learn(self, inputs: Singles, targets: Floats, reuse: float, rate: float, averaging: float) -> None:
        """Add `inputs` (inputs, samples) and `targets` (outputs, samples), and fit `reuse` times as many."""
        if (count := inputs.shape[1]) == 0:
            return
        places = (self._count + np.arange(count)) % len(self._inputs)
        self._inputs[places] = inputs.T
        self._targets[places] = targets.T
        self._count += count
        window = min(
            len(self._inputs),
            self._count,
            max(count, TUNING.least_window, int(TUNING.window_share * self._count)),
        )
        # In a unit that is far too small, as one that was set by rounding errors, the fit would overflow.
        least_unit = float(abs(targets).max()) / UNIT_RANGE
        if self._count >= self._standardize_at or (self._is_critic and least_unit > self.network.unit):
            self._standardize_at = self._count + 2 * window
            self._standardize(self._recent(STANDARDIZED_ON, window), 2 * least_unit)
        order = self._recent(BATCH * (1 + int(reuse * count) // BATCH), window)
        if not self._is_critic:
            self.network.shrink(np.exp(-TUNING.weight_decay * count / window))
        self.network.fit(self._inputs, self._targets, order, rate, averaging)

    def _standardize(self, rows: Integers, least_unit: float) -> None:
        size = max(least_unit, float(np.sqrt(np.square(self._targets[rows], dtype=np.float64).mean())))
        unit = size if self._is_critic and size > 1e-30 else self.network.unit
        self.network.standardize(self._inputs[rows], unit)

    @property
    def has_samples(self) -> bool:
        return self._count > 0

    def _recent(self, count: int, window: int) -> Integers:
        return (self._count - 1 - self._rng.integers(window, size=count)) % len(self._inputs)
