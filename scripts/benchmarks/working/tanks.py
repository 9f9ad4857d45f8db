"""A plant of differential equations, whose step calls `solve_ivp`."""

from functools import cache
from typing import Any

import numpy as np
from gymnasium.spaces import Box
from scipy import optimize
from scipy.integrate import solve_ivp

from stepswarm.envs.simulators.base import Env, Info
from stepswarm.planner.support.arrays import Floats
from stepswarm.scripts.benchmarks.problems import Reset, Step
from stepswarm.scripts.benchmarks.working.stocks import Rule

TWICE_GRAVITY = 1962.0  # In cm/s².
AREAS = np.array([28.0, 32.0, 28.0, 32.0])  # Of the tanks, in cm².
OUTLETS = np.array([0.071, 0.057, 0.071, 0.057])  # In cm².
# (tanks, pumps) the flow for each volt, in cm³/s. Most of each pump's water goes to the other upper tank.
PUMPING = np.array([[0.43, 0], [0, 0.34], [0, 0.66], [0.57, 0]]) * [3.14, 3.29]
TARGETS = np.array([14.0, 11.0])


class FourTanks(Env):
    """Johansson's (2000) four tanks, in the non-minimum-phase setting. The lower two have target levels."""

    steps = 30
    period = 20.0

    def __init__(self) -> None:
        self.action_space = Box(0, 6, (2,), np.float64)
        self.observation_space = Box(0, np.inf, (4,), np.float64)

    def rates(self, time: float, levels: Floats, volts: Floats) -> Any:
        outflows = OUTLETS * np.sqrt(TWICE_GRAVITY * np.maximum(levels, 0))
        from_above = np.array([outflows[2], outflows[3], 0.0, 0.0])
        return (PUMPING @ volts + from_above - outflows) / AREAS

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> Reset:
        super().reset(seed=seed)
        self.levels = np.array([12.6, 13.0, 4.8, 4.9])
        return self.levels.copy(), {}

    def step(self, volts: Floats) -> Step:
        self.levels = solve_ivp(self.rates, (0, self.period), self.levels, args=(volts,)).y[:, -1]
        cost = ((self.levels[:2] - TARGETS) ** 2).sum() + 0.05 * ((volts - 3) ** 2).sum()
        return self.levels.copy(), -float(cost), False, False, {}


@cache
def _best_schedule() -> Floats:
    """(steps, pumps) by direct single shooting over the whole episode."""
    env = FourTanks()

    def cost(schedule: Floats) -> float:
        env.reset()
        return -sum(env.step(volts)[1] for volts in schedule.reshape(-1, 2))

    found = optimize.minimize(cost, np.full(2 * env.steps, 3.0), bounds=optimize.Bounds(0, 6), tol=1e-6)
    return np.asarray(found.x).reshape(-1, 2)


def single_shooting(env: Env) -> Rule:
    schedule = iter(_best_schedule())
    return lambda levels: next(schedule)


def crossed_loops(env: Env) -> Rule:
    """Each pump corrects the tank that gets most of its water."""
    return lambda levels: np.clip(3.15 + 0.5 * (TARGETS - levels[:2])[::-1], 0, 6)
