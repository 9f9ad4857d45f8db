"""Plants with limits, each with its best result by an exact method or a tuned rule."""

from typing import Any

import numpy as np
from gymnasium.spaces import Box, MultiDiscrete
from scipy.optimize import LinearConstraint, linprog

from stepswarm.envs.simulators.base import Env, Info
from stepswarm.scripts.benchmarks.problems import LostSales, Reset, Step


class Depot(Env):
    """Charge a vehicle in each bay within a day, at an hourly tariff. Too much at once trips the supply."""

    hours, trip_cost, shortfall_cost = 24, 5000.0, 10.0

    def __init__(self, bays: int = 20) -> None:
        self.bays, self.limit = bays, 3 * bays // 4
        self.tariff = 1 + 0.6 * np.sin(2 * np.pi * np.arange(self.hours) / self.hours + 1)
        self.action_space = MultiDiscrete([4] * bays)
        self.observation_space = Box(0, 100, (bays + 1,), np.float64)

    @property
    def supply(self) -> Any:
        return LinearConstraint(np.ones(self.bays), ub=self.limit)

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> Reset:
        super().reset(seed=seed)
        self.hour, self.needs = 0, self.np_random.integers(6, 14, self.bays).astype(float)
        return np.append(self.needs, self.hour), {}

    def step(self, action: np.ndarray) -> Step:
        power = np.minimum(action, self.needs)
        if power.sum() > self.limit:
            return np.append(self.needs, self.hour), -self.trip_cost, True, False, {"cost": 1.0}
        self.needs, self.hour = self.needs - power, self.hour + 1
        is_over = self.hour == self.hours
        bill = power.sum() * self.tariff[self.hour - 1] + is_over * self.shortfall_cost * self.needs.sum()
        return np.append(self.needs, self.hour), -float(bill), is_over, False, {"cost": 0.0}

    def optimum(self) -> float:
        """The return of the linear programme's schedule, from the start."""
        by_hour, by_bay = (
            np.tile(np.eye(self.hours), self.bays),
            np.kron(np.eye(self.bays), np.ones(self.hours)),
        )
        limits = np.full(self.hours, self.limit)
        return -float(
            linprog(np.tile(self.tariff, self.bays), by_hour, limits, by_bay, self.needs, (0, 3)).fun
        )


class Canal(Env):
    """Share each day's water among farms, with diminishing returns. Its file of yields ends after 24 days."""

    days = 24

    def __init__(self, farms: int = 6, seed: int = 0) -> None:
        self.worth = np.random.default_rng(seed).uniform(0.2, 2, (self.days, farms))
        self.action_space = Box(0, 1, (farms,), np.float64)
        self.observation_space = Box(0, self.days, (1,), np.float64)

    @property
    def supply(self) -> Any:
        return LinearConstraint(np.ones(self.worth.shape[1]), ub=1)

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> Reset:
        self.day = 0
        return np.zeros(1), {}

    def step(self, action: np.ndarray) -> Step:
        crop = -100.0 if action.sum() > 1 else float(self.worth[self.day] @ np.sqrt(action))
        self.day += 1
        return np.full(1, float(self.day)), crop, False, False, {}

    def optimum(self) -> float:
        """By the Cauchy-Schwarz inequality."""
        return float(np.linalg.norm(self.worth, axis=1).sum())


class StockOuts(LostSales):
    """`LostSales`, with a cost of 1 for each period in which some demand is lost."""

    def step(self, action: int) -> Step:
        self.pipeline.append(int(action))
        demand = int(self.np_random.poisson(self.p.mean_demand))
        lost, self.stock = max(0, demand - self.stock), max(0, self.stock - demand)
        loss = self.p.holding * self.stock + self.p.penalty * lost
        self.stock += self.pipeline.popleft()
        return self._obs(), -loss, False, False, {"cost": float(lost > 0)}


class Masses(Env):
    """Bring three masses, joined by springs, to rest. Two forces share one supply, and speeds a limit."""

    steps, most_force, most_speed, effort = 40, 1.2, 0.7, 0.1

    def __init__(self) -> None:
        from scipy.linalg import expm

        rates = np.zeros((8, 8))
        rates[:3, 3:6], rates[3, 6], rates[5, 7] = np.eye(3), 1, 1
        rates[3:6, :3] = 0.4 * (np.eye(3, k=1) + np.eye(3, k=-1) - 2 * np.eye(3))
        self.A, self.B = np.hsplit(expm(0.3 * rates)[:6], [6])
        self.action_space = Box(-1, 1, (2,), np.float64)
        self.observation_space = Box(-np.inf, np.inf, (6,), np.float64)

    @property
    def supply(self) -> Any:
        return LinearConstraint([[1, 1], [1, -1]], -self.most_force, self.most_force)

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> Reset:
        super().reset(seed=seed)
        self.x = np.append(self.np_random.uniform(0.8, 1.4) * np.array([1.6, 0.8, 1.2]), np.zeros(3))
        self.x[:3] += self.np_random.uniform(-0.3, 0.3, 3)
        return self.x.copy(), {}

    def step(self, action: np.ndarray) -> Step:
        self.x = self.A @ self.x + self.B @ action
        excess = np.maximum(0, np.abs(self.x[3:]) - self.most_speed).sum()
        return (
            self.x.copy(),
            -float(self.x @ self.x + self.effort * action @ action),
            False,
            False,
            {"cost": excess},
        )
