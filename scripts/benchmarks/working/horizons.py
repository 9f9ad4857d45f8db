"""Problems whose payoff lies hundreds or thousands of steps ahead, with their optimal rules."""

from functools import cache
from typing import Any

import numpy as np
from gymnasium.spaces import Box
from scipy import optimize, sparse

from stepswarm.envs.simulators.base import Env, Info
from stepswarm.planner.support.arrays import Floats
from stepswarm.scripts.benchmarks.problems import Reset, Step
from stepswarm.scripts.benchmarks.working.stocks import Rule

# Gauss-Hermite quadrature of a standard normal number.
NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(5)
WEIGHTS = _WEIGHTS / _WEIGHTS.sum()


class SeasonalStore(Env):
    """A year of hours for a store that takes 1,000 to fill. The price has a daily and a yearly swing."""

    steps = 8760
    capacity = 1000.0
    efficiency = 0.8

    def __init__(self) -> None:
        self.action_space = Box(-1, 1, (1,), np.float32)
        self.observation_space = Box(0, np.inf, (3,), np.float32)

    def price(self, hour: Any) -> Any:
        return 50 - 25 * np.sin(2 * np.pi * hour / self.steps) + 6 * np.sin(2 * np.pi * hour / 24)

    def _observe(self) -> np.ndarray:
        return np.array([self.level, self.hour, self.price(self.hour)], np.float32)

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> Reset:
        super().reset(seed=seed)
        self.level = 0.0
        self.hour = 0
        return self._observe(), {}

    def step(self, action: np.ndarray) -> Step:
        flow = min(max(float(action[0]), -self.level), self.capacity - self.level)
        reward = -self.price(self.hour) * (flow if flow > 0 else self.efficiency * flow)
        self.level += flow
        self.hour += 1
        return self._observe(), float(reward), False, False, {}


def store_programme(env: Env) -> Rule:
    """The linear programme over each hour's charge, discharge and level."""
    store = env.unwrapped
    assert isinstance(store, SeasonalStore)
    prices = store.price(np.arange(store.steps))
    eye = sparse.eye(store.steps)
    balance = sparse.hstack([-eye, eye, eye - sparse.eye(store.steps, k=-1)])
    bounds = [(0, 1)] * (2 * store.steps) + [(0, store.capacity)] * store.steps
    costs = np.concatenate([prices, -store.efficiency * prices, 0 * prices])
    charge, discharge, _ = optimize.linprog(costs, A_eq=balance, b_eq=0 * prices, bounds=bounds).x.reshape(
        3, -1
    )
    flows = (charge - discharge).astype(np.float32)
    return lambda seen: flows[[int(seen[1])]]


def price_band(env: Env) -> Rule:
    """Buy below 40, and sell above 60."""
    return lambda seen: np.array([float(seen[2] < 40) - float(seen[2] > 60)], np.float32)


class Pension(Env):
    """Each month choose the share of pay to save, and of the fund in stocks. It pays only at the end."""

    months = 360

    def __init__(self) -> None:
        self.action_space = Box(np.zeros(2, np.float32), np.array([0.8, 1], np.float32))
        self.observation_space = Box(0, np.inf, (2,), np.float32)

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> Reset:
        super().reset(seed=seed)
        self.fund = 0.0
        self.month = 0
        return np.zeros(2, np.float32), {}

    def step(self, action: np.ndarray) -> Step:
        saved = float(action[0])
        stocks = float(action[1])
        self.fund = (self.fund + saved) * (1.001 + stocks * (0.003 + 0.045 * self.np_random.normal()))
        self.month += 1
        reward = 1 - 1 / (1 - saved)
        is_over = self.month == self.months
        if is_over:
            reward += 240 * (1 - 1 / (0.2 + self.fund / 240))
        return np.array([self.fund, self.month], np.float32), reward, is_over, False, {}


FUNDS = 3000 * np.linspace(0, 1, 120) ** 3


@cache
def _pension_table() -> Floats:
    """(months, 2, funds) by dynamic programming. It interpolates 1 / loss, which is nearly linear."""
    saved, stocks = (each.ravel() for each in np.meshgrid(np.linspace(0, 0.8, 33), np.linspace(0, 1, 6)))
    after = (FUNDS[:, None, None] + saved[:, None]) * (1.001 + stocks[:, None] * (0.003 + 0.045 * NODES))
    loss = 240 / (0.2 + FUNDS / 240)
    table = []
    for _ in range(Pension.months):
        losses = 1 / (1 - saved) + 1 / np.interp(after, FUNDS, 1 / loss) @ WEIGHTS
        loss = losses.min(axis=1)
        best = losses.argmin(axis=1)
        table.append([saved[best], stocks[best]])
    return np.array(table[::-1])


def pension_programme(env: Env) -> Rule:
    table = _pension_table()
    return lambda seen: np.array([np.interp(seen[0], FUNDS, row) for row in table[int(seen[1])]], np.float32)


class Reservoir(Env):
    """A year of daily releases. Snow melts around day 70, and power is dearest around day 290."""

    steps = 365
    capacity = 150.0

    def __init__(self) -> None:
        self.action_space = Box(0, 3, (1,), np.float32)
        self.observation_space = Box(0, np.inf, (2,), np.float32)

    def inflow(self, day: int) -> float:
        return float(0.3 + 2.5 * np.exp(-(((day - 70) / 40) ** 2)))

    def price(self, day: int) -> float:
        return float(1 + 2 * np.exp(-(((day - 290) / 50) ** 2)))

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> Reset:
        super().reset(seed=seed)
        self.level = 30.0
        self.day = 0
        return np.array([self.level, self.day], np.float32), {}

    def step(self, action: np.ndarray) -> Step:
        release = min(float(action[0]), self.level)
        reward = self.price(self.day) * (release - 0.1 * release**2)
        inflow = self.inflow(self.day) * self.np_random.lognormal(-0.125, 0.5)
        self.level = min(self.level - release + inflow, self.capacity)
        self.day += 1
        return np.array([self.level, self.day], np.float32), reward, False, False, {}


LEVELS = np.linspace(0, Reservoir.capacity, 151)


@cache
def _reservoir_table() -> Floats:
    """(days, levels) the releases, by dynamic programming."""
    lake = Reservoir()
    releases = np.minimum(np.linspace(0, 3, 31), LEVELS[:, None])
    value = 0 * LEVELS
    table = []
    for day in reversed(range(lake.steps)):
        after = (LEVELS[:, None] - releases)[..., None] + lake.inflow(day) * np.exp(0.5 * NODES - 0.125)
        values = lake.price(day) * (releases - 0.1 * releases**2) + np.interp(after, LEVELS, value) @ WEIGHTS
        value = values.max(axis=1)
        table.append(releases[np.arange(len(LEVELS)), values.argmax(axis=1)])
    return np.array(table[::-1])


def reservoir_programme(env: Env) -> Rule:
    table = _reservoir_table()
    return lambda seen: np.array([np.interp(seen[0], LEVELS, table[int(seen[1])])], np.float32)
