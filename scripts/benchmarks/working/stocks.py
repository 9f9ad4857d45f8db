"""Stochastic problems with wide actions: stocks, assets, queues and bins."""

from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Discrete, MultiDiscrete

from stepswarm.envs.simulators.base import Env, Info
from stepswarm.scripts.benchmarks.problems import Reset, Step

Rule = Callable[[Any], Any]


class SupplyChain(Env):
    """Four stages in series, the retailer first. A shipment takes two periods, and demand is backlogged."""

    steps = 60
    holding = np.array([1.0, 0.6, 0.35, 0.2])
    backlog_cost = 9.0

    def __init__(self) -> None:
        self.action_space = MultiDiscrete([25] * 4)
        self.observation_space = Box(-np.inf, np.inf, (12,), np.float32)

    def _observe(self) -> np.ndarray:
        return np.concatenate([self.stock, *self.pipeline]).astype(np.float32)

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> Reset:
        super().reset(seed=seed)
        self.stock = np.array([8, 2, 2, 2])
        self.pipeline = deque([np.full(4, 10), np.full(4, 10)])
        return self._observe(), {}

    def step(self, action: np.ndarray) -> Step:
        self.stock += self.pipeline.popleft()
        shipped = np.array(action)
        shipped[:3] = np.minimum(shipped[:3], self.stock[1:])
        self.stock[1:] -= shipped[:3]
        self.pipeline.append(shipped)
        self.stock[0] -= self.np_random.poisson(10)
        cost = self.holding @ np.maximum(self.stock, 0) + self.backlog_cost * max(-self.stock[0], 0)
        return self._observe(), -float(cost), False, False, {}


def echelon_stock(env: Env) -> Rule:
    """Order up to a level for each stage and all below it (Clark and Scarf, 1960)."""
    levels = np.array([40, 62, 87, 105])
    return lambda seen: np.clip(levels - seen.reshape(3, 4).sum(axis=0).cumsum(), 0, 24).astype(int)


class JointReplenishment(Env):
    """Ten items share a truck, which costs 75, and 5 more for each kind of item on it. Sales can be lost."""

    steps = 52
    rates = np.array([1.0, 1.5, 2.0, 2.0, 2.5, 3.0, 3.0, 3.5, 4.0, 5.0])

    def __init__(self) -> None:
        self.action_space = MultiDiscrete([31] * 10)
        self.observation_space = Box(0, np.inf, (10,), np.float32)

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> Reset:
        super().reset(seed=seed)
        self.stock = (2 * self.rates).astype(int)
        return self.stock.astype(np.float32), {}

    def step(self, action: np.ndarray) -> Step:
        order = np.asarray(action)
        ordering = 75.0 * order.any() + 5.0 * np.count_nonzero(order)
        demand = self.np_random.poisson(self.rates)
        sold = np.minimum(self.stock + order, demand)
        self.stock = self.stock + order - sold
        cost = ordering + 0.4 * self.stock.sum() + 8.0 * (demand - sold).sum()
        return self.stock.astype(np.float32), -float(cost), False, False, {}


def shared_truck(env: Env) -> Rule:
    """Send a truck once the next period's shortfall is large, and fill up every item that is low."""
    rates = JointReplenishment.rates
    levels = np.round(5 * rates + np.sqrt(5 * rates))

    def rule(stock: np.ndarray) -> np.ndarray:
        is_due = np.maximum(rates + np.sqrt(rates) - stock, 0).sum() >= 11
        return np.where(is_due & (stock < 0.65 * levels), np.minimum(levels - stock, 30), 0).astype(int)

    return rule


def separate_orders(env: Env) -> Rule:
    """An (s, S) rule for each item, which ignores the truck."""
    rates = JointReplenishment.rates
    return lambda stock: np.where(stock < rates + 1, np.round(5 * rates) - stock, 0).astype(int)


class Portfolio(Env):
    """Trade twelve assets on fading forecasts, against risk and friction (Garleanu and Pedersen, 2013)."""

    steps = 60
    assets = 12
    persistence = np.linspace(0.5, 0.95, assets)
    risk = 0.7 * np.eye(assets) + 0.3
    friction = 4.0

    def __init__(self) -> None:
        self.action_space = Box(-1, 1, (self.assets,), np.float32)
        self.observation_space = Box(-np.inf, np.inf, (2 * self.assets,), np.float32)

    def _observe(self) -> np.ndarray:
        return np.concatenate([self.held, self.forecast]).astype(np.float32)

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> Reset:
        super().reset(seed=seed)
        self.held = np.zeros(self.assets)
        self.forecast = self.np_random.normal(size=self.assets)
        return self._observe(), {}

    def step(self, action: np.ndarray) -> Step:
        trade = np.clip(action, -1, 1).astype(float)
        self.held = self.held + trade
        cost = 0.5 * self.held @ self.risk @ self.held + 0.5 * self.friction * trade @ trade
        reward = self.forecast @ self.held - cost
        news = np.sqrt(1 - self.persistence**2) * self.np_random.normal(size=self.assets)
        self.forecast = self.persistence * self.forecast + news
        return self._observe(), float(reward), False, False, {}


def riccati_trades(env: Env) -> Rule:
    """The linear-quadratic optimum, clipped to the bounds, which seldom bind."""
    eye = np.eye(Portfolio.assets)
    zero = 0 * eye
    decay = np.block([[eye, zero], [zero, np.diag(Portfolio.persistence)]])
    push = np.vstack([eye, zero])
    stage = np.block([[Portfolio.risk, -eye], [-eye, zero]])
    ahead = 0 * stage
    gains = []
    for _ in range(Portfolio.steps):
        cost = stage + decay.T @ ahead @ decay
        gains.append(np.linalg.solve(Portfolio.friction * eye + push.T @ cost @ push, push.T @ cost))
        ahead = cost - cost @ push @ gains[-1]
    return lambda seen: np.clip(-gains.pop() @ seen, -1, 1).astype(np.float32)


def markowitz(env: Env) -> Rule:
    """Move a tenth of the way to the portfolio that would be best if trading were free."""

    def rule(seen: np.ndarray) -> np.ndarray:
        held, forecast = seen.reshape(2, -1)
        return np.asarray(
            np.clip(0.1 * (np.linalg.solve(Portfolio.risk, forecast) - held), -1, 1), np.float32
        )

    return rule


class Reentrant(Env):
    """Jobs visit two stations in turn, three times each. Each station serves one of its three queues."""

    steps = 300
    chances = 0.9 * np.array([0.85 / 10, 1, 1 / 6, 1 / 3, 1 / 3, 1 / 6, 1])

    def __init__(self) -> None:
        self.action_space = MultiDiscrete([3, 3])
        self.observation_space = Box(0, np.inf, (6,), np.float32)

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> Reset:
        super().reset(seed=seed)
        self.queues = np.full(6, 2)
        return self.queues.astype(np.float32), {}

    def step(self, action: np.ndarray) -> Step:
        happens = self.np_random.random(7) < self.chances
        for station in (1, 0):
            queue = 2 * action[station] + station
            if self.queues[queue] > 0 and happens[queue + 1]:
                self.queues[queue] -= 1
                if queue < 5:
                    self.queues[queue + 1] += 1
        self.queues[0] += int(happens[0])
        return self.queues.astype(np.float32), -float(self.queues.sum()), False, False, {}


def by_priority(order: tuple[int, ...], env: Env) -> Rule:
    """Each station serves the first of its queues, in `order`, that has a job."""

    def rule(queues: np.ndarray) -> np.ndarray:
        return np.array([next((visit for visit in order if own[visit]), 0) for own in queues.reshape(3, 2).T])

    return rule


class BinPacking(Env):
    """Put each item in a bin that is filled to the chosen level. Level 0 opens a new bin, which costs 1."""

    steps = 120
    capacity = 30

    def __init__(self) -> None:
        self.action_space = Discrete(self.capacity)
        self.observation_space = Box(0, np.inf, (self.capacity + 1,), np.float32)

    def _observe(self) -> np.ndarray:
        return np.append(self.bins[: self.capacity], self.item).astype(np.float32)

    def action_masks(self) -> np.ndarray:
        levels = np.arange(self.capacity)
        fits = (self.bins[: self.capacity] > 0) & (levels + self.item <= self.capacity)
        return np.asarray(fits | (levels == 0))

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> Reset:
        super().reset(seed=seed)
        self.bins = np.zeros(self.capacity + 1, int)
        self.item = int(self.np_random.integers(4, 19))
        return self._observe(), {}

    def step(self, action: int) -> Step:
        if action > 0:
            self.bins[action] -= 1
        self.bins[action + self.item] += 1
        self.item = int(self.np_random.integers(4, 19))
        return self._observe(), -float(action == 0), False, False, {}


def by_fit(choose: Callable[..., int], env: Env) -> Rule:
    """Best fit with `max`, and worst fit with `min`."""

    def rule(seen: np.ndarray) -> int:
        levels = range(1, BinPacking.capacity + 1 - int(seen[-1]))
        return choose((level for level in levels if seen[level]), default=0)

    return rule
