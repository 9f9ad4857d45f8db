"""Lagrange multipliers, which rise while a planner's intention would use its allowances up too soon.

They only steer what is proposed. Whether a limit holds is for a backup to judge.
"""

from dataclasses import dataclass

import numpy as np

from stepswarm.planner.forecast.scenarios import Scenarios
from stepswarm.planner.limits.wrappers import VIOLATIONS, Priced
from stepswarm.planner.rollouts.rollout import Rollouts
from stepswarm.planner.support.arrays import Floats
from stepswarm.planner.support.penalties import ordinary_size


@dataclass(frozen=True)
class MultiplierTuning:
    # The range of a multiplier's logarithm, in ordinary rewards for a cost. At the lower end it is 0.
    levels: tuple[float, float] = (-5.0, 8.0)
    # Levels in one unit of that logarithm. A table of states can be used again while the level stands.
    grid: int = 8
    # Rounds after which the move for a relative excess of 1 is halved, so that it converges.
    halving_rounds: int = 8
    # The least such move, so that it follows the episode.
    least_gain: float = 0.2
    # A further move that lasts for one decision, which damps the oscillation.
    proportional_gain: float = 0.5
    # The least unit of an excess, as a share of the limit, for when little allowance is left.
    least_scale: float = 0.25
    # With no noise, the penalty for passing a limit, in ordinary rewards. It outweighs any return.
    penalty: float = 1e5


TUNING = MultiplierTuning()


class Multipliers:
    """Those of one episode, for `limits` (limits,). Their units come from some `rollouts` of random play.

    Args:
        first_gain: The first move of a logarithm, for a relative excess of 1.
        is_hard: Whether passing an allowance is penalised too, as it can be where there is no noise.

    Attributes:
        typical: (limits,) the median cost of a step that has any.
    """

    def __init__(
        self, simulator: Priced, limits: Floats, rollouts: Rollouts, first_gain: float, is_hard: bool
    ) -> None:
        self._simulator = simulator
        self._applies = np.isfinite(limits)
        self._limits = np.where(self._applies, limits, 1)
        self._first_gain = first_gain
        self._is_hard = is_hard
        self._n_moves = 0
        lasting = simulator.sign * rollouts.rewards[rollouts.lasts]
        size = ordinary_size(lasting) or ordinary_size(rollouts.rewards) or 1.0
        lasting = lasting[abs(lasting) <= size]
        simulator.usual = float(lasting.mean()) if len(lasting) else 0.0
        self.typical = np.ones(len(limits))
        for column, costs in enumerate([] if rollouts.costs is None else rollouts.costs.T):
            self.typical[column] = np.median(costs[costs > 0]) if costs.any() else 1
        self._units = size / self.typical
        self._bases = np.full(len(limits), TUNING.levels[0] if is_hard else 0.0)
        self._levels = self._bases.copy()

    def impose(self, allowances: Floats) -> None:
        """Set the simulator's terms, for `allowances` (limits,)."""
        simulator = self._simulator
        multipliers = self._units * np.exp(np.round(TUNING.grid * self._levels) / TUNING.grid)
        simulator.multipliers = np.where(self._applies & (self._levels > TUNING.levels[0]), multipliers, 0)
        is_hard = self._is_hard and not simulator.is_noisy
        simulator.allowances = np.where(is_hard, np.maximum(0, allowances), np.inf)
        simulator.allowances[VIOLATIONS] = 0 if simulator.allowances[VIOLATIONS] < 1 else np.inf
        simulator.penalties = TUNING.penalty * self._units * is_hard

    def steer(self, scenarios: Scenarios, steps_left: int | None, allowances: Floats) -> bool:
        """Move by ever smaller steps. Returns whether `scenarios` keep to a pace that the allowances bear."""
        rollouts = scenarios.rollouts
        length = len(rollouts.rewards)
        goes_on = rollouts.moved[-1] if scenarios.root.is_cut else rollouts.lasts[-1]
        repeats = goes_on.mean() * max(0, (steps_left or 0) - length) / length
        wanted = rollouts.last.states["tally"].mean(axis=0) * (1 + repeats)
        wanted[VIOLATIONS] = 1 - (1 - scenarios.violated.mean()) ** (1 + repeats)
        if self._simulator.penalties.any():
            # What was simulated is held by the penalties.
            wanted *= repeats > 0
            wanted[VIOLATIONS] = 0
        allowed = np.where(self._applies, np.maximum(0, allowances), 1)
        scales = np.maximum(np.maximum(wanted, allowed), TUNING.least_scale * self._limits)
        errors = np.clip((wanted - allowed) / np.where(scales > 0, scales, 1), -1, 1) * self._applies
        gain = max(1 / (1 / self._first_gain + self._n_moves / TUNING.halving_rounds), TUNING.least_gain)
        self._n_moves += 1
        self._bases = np.clip(self._bases + gain * errors, *TUNING.levels)
        self._levels = np.clip(self._bases + TUNING.proportional_gain * errors, *TUNING.levels)
        return bool((errors <= 0).all())
