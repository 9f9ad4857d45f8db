"""Eight everyday control and operations problems, written as users write them."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Discrete
from gymnasium.wrappers import TimeLimit

from stepswarm.envs.simulators.base import Env, Info

Reset = tuple[Any, Info]
Step = tuple[Any, float, bool, bool, Info]


@dataclass(frozen=True)
class StockParams:
    """Demand, lead time and costs per unit."""

    mean_demand: float = 5.0
    lead_time: int = 4
    holding: float = 1.0
    penalty: float = 9.0
    max_order: int = 15


class LostSales(Env):
    """Order stock that takes four periods to arrive; demand that finds the shelf empty is lost."""

    def __init__(self) -> None:
        self.p = StockParams()
        self.action_space = Discrete(self.p.max_order + 1)
        self.observation_space = Box(0, np.inf, (self.p.lead_time,), np.float32)

    def _obs(self) -> np.ndarray:
        return np.array([self.stock, *self.pipeline], dtype=np.float32)

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> Reset:
        super().reset(seed=seed)
        self.stock = 9
        self.pipeline = deque([5] * (self.p.lead_time - 1))
        return self._obs(), {}

    def step(self, action: int) -> Step:
        self.pipeline.append(int(action))
        demand = int(self.np_random.poisson(self.p.mean_demand))
        sold = min(self.stock, demand)
        self.stock -= sold
        cost = self.p.holding * self.stock + self.p.penalty * (demand - sold)
        self.stock += self.pipeline.popleft()
        return self._obs(), -cost, False, False, {}


class Regulator(Env):
    """Hold a mass at the origin against random pushes, at a quadratic cost."""

    action_space: Box
    steps = 40

    def __init__(self, max_force: float = 5.0) -> None:
        self.A = np.array([[1.0, 0.2], [0.0, 1.0]])
        self.B = np.array([[0.02], [0.2]])
        self.Q = np.diag([1.0, 0.1])
        self.R = np.array([[0.1]])
        self.noise = np.array([0.05, 0.2])
        self.action_space = Box(-max_force, max_force, (1,), np.float32)
        self.observation_space = Box(-np.inf, np.inf, (3,), np.float32)

    def _obs(self) -> np.ndarray:
        return np.array([*self.x, self.t], dtype=np.float32)

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> Reset:
        super().reset(seed=seed)
        self.t, self.x = 0, self.np_random.uniform(-1, 1, 2)
        return self._obs(), {}

    def step(self, action: np.ndarray) -> Step:
        u = np.clip(action, self.action_space.low, self.action_space.high)
        cost = self.x @ self.Q @ self.x + u @ self.R @ u
        self.x = self.A @ self.x + self.B @ u + self.noise * self.np_random.standard_normal(2)
        self.t += 1
        return self._obs(), -float(cost), False, False, {}


@dataclass(frozen=True)
class ReactorParams:
    """Rates are per step, and temperatures in kelvin."""

    flow: float = 0.2
    rate_at_350: float = 0.15
    activation: float = 6000.0
    heat: float = 40.0
    cooling: float = 0.3
    noise: float = 1.5
    trip_at: float = 365.0
    trip_cost: float = 20.0


class Reactor(Env):
    """Set the jacket of an exothermic tank: it yields more when hot, and trips for good above a limit."""

    def __init__(self) -> None:
        self.p = ReactorParams()
        self.action_space = Box(320.0, 360.0, (1,), np.float32)
        self.observation_space = Box(0, np.inf, (2,), np.float32)

    def _obs(self) -> np.ndarray:
        return np.array([self.concentration, self.temperature], dtype=np.float32)

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> Reset:
        super().reset(seed=seed)
        self.concentration = 0.6
        self.temperature = 345.0 + self.np_random.normal(0, 2)
        return self._obs(), {}

    def step(self, action: np.ndarray) -> Step:
        p = self.p
        jacket = float(np.clip(action[0], 320.0, 360.0))
        rate = p.rate_at_350 * np.exp(p.activation * (1 / 350 - 1 / self.temperature))
        reacted = rate * self.concentration
        self.concentration += p.flow * (1 - self.concentration) - reacted
        self.temperature += p.heat * reacted + p.cooling * (jacket - self.temperature)
        self.temperature += self.np_random.normal(0, p.noise)
        if self.temperature > p.trip_at:
            return self._obs(), -p.trip_cost, True, False, {}
        return self._obs(), float(10 * reacted), False, False, {}


@dataclass(frozen=True)
class BatteryParams:
    """Energy is in MWh, and a step is an hour."""

    hours: int = 48
    capacity: float = 4.0
    efficiency: float = 0.93
    wear: float = 3.0
    persistence: float = 0.7
    noise: float = 10.0

    def usual_price(self, hour: int) -> Any:
        """The daily cycle, which peaks at 18:00."""
        return 50 + 15 * np.sin(2 * np.pi * (hour - 12) / 24)


class Battery(Env):
    """Charge or discharge up to 1 MWh an hour, at a price that wanders around a daily cycle."""

    def __init__(self) -> None:
        self.p = BatteryParams()
        self.action_space = Box(-1.0, 1.0, (1,), np.float32)
        self.observation_space = Box(-np.inf, np.inf, (3,), np.float32)

    def _obs(self) -> np.ndarray:
        return np.array([self.hour, self.charge, self.price], dtype=np.float32)

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> Reset:
        super().reset(seed=seed)
        self.hour, self.charge, self.price = 0, 0.0, self.p.usual_price(0)
        return self._obs(), {}

    def step(self, action: np.ndarray) -> Step:
        p = self.p
        flow = float(np.clip(action[0], max(-1.0, -self.charge), min(1.0, p.capacity - self.charge)))
        bought = flow / p.efficiency if flow > 0 else flow * p.efficiency
        profit = -self.price * bought - p.wear * flow**2
        deviation = p.persistence * (self.price - p.usual_price(self.hour))
        self.charge += flow
        self.hour += 1
        self.price = p.usual_price(self.hour) + deviation + self.np_random.normal(0, p.noise)
        return self._obs(), float(profit), False, False, {}


@dataclass(frozen=True)
class AdmissionParams:
    """Each busy server finishes in a step with chance `finish`; the fees are equally likely."""

    steps: int = 60
    servers: int = 5
    finish: float = 0.06
    fees: tuple[float, ...] = (1.0, 2.0, 4.0, 8.0)


class Admission(Env):
    """Accept or turn away one customer a step; a cheap one may hold the server that a dear one needs."""

    def __init__(self) -> None:
        self.p = AdmissionParams()
        self.action_space = Discrete(2)
        self.observation_space = Box(0, self.p.steps, (3,), np.int64)

    def _obs(self) -> np.ndarray:
        return np.array([self.t, self.busy, self.customer])

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> Reset:
        super().reset(seed=seed)
        self.t, self.busy, self.customer = 0, 0, 0
        return self._obs(), {}

    def step(self, action: int) -> Step:
        fee = 0.0
        if action == 1 and self.busy < self.p.servers:
            self.busy += 1
            fee = self.p.fees[self.customer]
        finished = self.np_random.random(self.p.servers) < self.p.finish
        self.busy -= int(finished[: self.busy].sum())
        self.customer = int(self.np_random.integers(len(self.p.fees)))
        self.t += 1
        return self._obs(), fee, False, False, {}


def slide(board: list[list[int]], direction: int) -> tuple[list[list[int]], int]:
    """The board and the points after a move left, right, up or down."""
    lines = board if direction < 2 else zip(*board, strict=True)
    moved, points = [], 0
    for line in lines:
        tiles = [tile for tile in (line[::-1] if direction % 2 else line) if tile]
        i = 0
        while i < len(tiles) - 1:
            if tiles[i] == tiles[i + 1]:
                tiles[i] += tiles.pop(i + 1)
                points += tiles[i]
            i += 1
        tiles += [0] * (4 - len(tiles))
        moved.append(tiles[::-1] if direction % 2 else tiles)
    return (moved if direction < 2 else [list(row) for row in zip(*moved, strict=True)]), points


class Game2048(Env):
    """The sliding-tile game; a move that shifts nothing wastes the turn."""

    def __init__(self) -> None:
        self.action_space = Discrete(4)
        self.observation_space = Box(0, 2**16, (4, 4), np.int64)

    def _spawn(self) -> None:
        empty = [(r, c) for r in range(4) for c in range(4) if not self.board[r][c]]
        r, c = empty[int(self.np_random.random() * len(empty))]
        self.board[r][c] = 2 if self.np_random.random() < 0.9 else 4

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> Reset:
        super().reset(seed=seed)
        self.board = [[0] * 4 for _ in range(4)]
        self._spawn()
        self._spawn()
        return np.array(self.board), {}

    def step(self, action: int) -> Step:
        board, points = slide(self.board, int(action))
        if board != self.board:
            self.board = board
            self._spawn()
        stuck = all(map(all, self.board)) and not (slide(self.board, 0)[1] or slide(self.board, 2)[1])
        return np.array(self.board), float(points), stuck, False, {}


class JobShop(Env):
    """Pick the job whose next operation is scheduled; the return is minus the makespan of a random shop."""

    def __init__(self, jobs: int = 8, machines: int = 5) -> None:
        self.jobs, self.machines = jobs, machines
        self.action_space = Discrete(jobs)
        self.observation_space = Box(0, np.inf, (2 * jobs + machines,), np.float32)

    def action_masks(self) -> np.ndarray:
        """The jobs that have work left."""
        return np.array([done < self.machines for done in self.progress])

    def _obs(self) -> np.ndarray:
        return np.array(self.progress + self.job_free + self.machine_free, dtype=np.float32)

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> Reset:
        super().reset(seed=seed)
        self.routes = np.array([self.np_random.permutation(self.machines) for _ in range(self.jobs)])
        self.durations = self.np_random.integers(1, 20, (self.jobs, self.machines))
        self.progress, self.job_free = [0] * self.jobs, [0] * self.jobs
        self.machine_free = [0] * self.machines
        shop = {"routes": self.routes.copy(), "durations": self.durations.copy()}
        return self._obs(), {"action_mask": self.action_masks(), **shop}

    def step(self, action: int) -> Step:
        job, before = int(action), max(self.machine_free)
        if self.progress[job] == self.machines:
            raise ValueError(f"job {job} is finished")
        machine = self.routes[job, self.progress[job]]
        start = max(self.job_free[job], self.machine_free[machine])
        end = start + int(self.durations[job, self.progress[job]])
        self.job_free[job] = self.machine_free[machine] = end
        self.progress[job] += 1
        mask = self.action_masks()
        reward = float(before - max(self.machine_free))
        return self._obs(), reward, not mask.any(), False, {"action_mask": mask}


PROBLEMS: dict[str, Callable[[], Env]] = {
    "lost_sales": lambda: TimeLimit(LostSales(), 50),
    "regulator": lambda: TimeLimit(Regulator(), Regulator.steps),
    "wide_regulator": lambda: TimeLimit(Regulator(500.0), Regulator.steps),
    "reactor": lambda: TimeLimit(Reactor(), 40),
    "battery": lambda: TimeLimit(Battery(), BatteryParams.hours),
    "admission": lambda: TimeLimit(Admission(), AdmissionParams.steps),
    "job_shop": lambda: TimeLimit(JobShop(), 40),
    "2048": lambda: TimeLimit(Game2048(), 300),
}
