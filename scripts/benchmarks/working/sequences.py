"""Deterministic problems of order, under masks: tours and job shops."""

from pathlib import Path

import numpy as np
from gymnasium.spaces import Box, Discrete
from scipy import optimize
from scipy.sparse.csgraph import connected_components

from stepswarm.envs.simulators.base import Env, Info
from stepswarm.planner.support.arrays import Integers
from stepswarm.scripts.benchmarks.problems import Reset, Step
from stepswarm.scripts.benchmarks.working.stocks import Rule

# Lawrence's (1984) instance la03. A row is a job: a machine and a duration for each of its operations.
LA03 = np.array(
    [
        [1, 23, 2, 45, 0, 82, 4, 84, 3, 38],
        [2, 21, 1, 29, 0, 18, 4, 41, 3, 50],
        [2, 38, 3, 54, 4, 16, 0, 52, 1, 52],
        [4, 37, 0, 54, 2, 74, 1, 62, 3, 57],
        [4, 57, 0, 81, 1, 61, 3, 68, 2, 30],
        [4, 81, 0, 79, 1, 89, 2, 89, 3, 11],
        [3, 33, 2, 20, 0, 91, 4, 20, 1, 66],
        [4, 24, 1, 84, 0, 32, 2, 55, 3, 8],
        [4, 56, 0, 7, 3, 54, 2, 64, 1, 39],
        [4, 40, 1, 83, 0, 19, 2, 8, 3, 7],
    ]
)


class Tour(Env):
    """Visit random cities, and return to the first."""

    def __init__(self, n_cities: int = 40) -> None:
        self.n_cities = n_cities
        self.action_space = Discrete(n_cities)
        self.observation_space = Box(0, n_cities, (3 * n_cities + 1,), np.float64)

    def _observe(self) -> np.ndarray:
        return np.concatenate([self.cities.ravel(), self.visited, [self.here]])

    def action_masks(self) -> np.ndarray:
        return np.asarray(~self.visited)

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> Reset:
        super().reset(seed=seed)
        self.cities = self.np_random.random((self.n_cities, 2))
        self.visited = np.arange(self.n_cities) == 0
        self.here = 0
        return self._observe(), {}

    def step(self, action: int) -> Step:
        length = np.linalg.norm(self.cities[action] - self.cities[self.here])
        self.here = int(action)
        self.visited[action] = True
        is_over = bool(self.visited.all())
        if is_over:
            length += np.linalg.norm(self.cities[action] - self.cities[0])
        return self._observe(), -float(length), is_over, False, {}


def shortest_tour(env: Env) -> Rule:
    """By an integer programme, with cuts against subtours."""
    tour = env.unwrapped
    assert isinstance(tour, Tour)
    count = tour.n_cities
    first, second = np.triu_indices(count, 1)
    lengths = np.linalg.norm(tour.cities[first] - tour.cities[second], axis=1)
    cities = np.arange(count)[:, None]
    rows = [optimize.LinearConstraint(1.0 * ((first == cities) | (second == cities)), 2, 2)]
    while True:
        is_used = (
            optimize.milp(lengths, constraints=rows, integrality=1, bounds=optimize.Bounds(0, 1)).x > 0.5
        )
        links = np.zeros((count, count), bool)
        links[first[is_used], second[is_used]] = True
        links |= links.T
        n_parts, parts = connected_components(links)
        if n_parts == 1:
            return lambda seen: int((links[int(seen[-1])] & (seen[2 * count : -1] == 0)).argmax())
        for is_inside in parts == np.arange(n_parts)[:, None]:
            rows.append(
                optimize.LinearConstraint(
                    1.0 * (is_inside[first] & is_inside[second]), ub=is_inside.sum() - 1
                )
            )


def nearest_city(env: Env) -> Rule:
    def rule(seen: np.ndarray) -> int:
        count = len(seen) // 3
        cities = seen[: 2 * count].reshape(-1, 2)
        distances = np.linalg.norm(cities - cities[int(seen[-1])], axis=1)
        return int(np.where(seen[2 * count : -1], np.inf, distances).argmin())

    return rule


class JobShop(Env):
    """Choose the job whose next operation is scheduled. `jobs` is laid out as `LA03`."""

    def __init__(self, jobs: Integers = LA03) -> None:
        self.routes = jobs[:, ::2].copy()
        self.durations = jobs[:, 1::2].copy()
        self.n_jobs, self.n_machines = self.routes.shape
        self.action_space = Discrete(self.n_jobs)
        self.observation_space = Box(0, np.inf, (2 * self.n_jobs + self.n_machines,), np.float32)

    @classmethod
    def read(cls, path: Path) -> "JobShop":
        """From a file of JSPLIB, whose first line after any comments gives the sizes."""
        lines = [line for line in path.read_text().splitlines() if line.strip() and not line.startswith("#")]
        return cls(np.loadtxt(lines[1:], np.int64))

    def _observe(self) -> np.ndarray:
        return np.concatenate([self.progress, self.job_free, self.machine_free]).astype(np.float32)

    def action_masks(self) -> np.ndarray:
        return np.asarray(self.progress < self.n_machines)

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> Reset:
        super().reset(seed=seed)
        self.progress = np.zeros(self.n_jobs, int)
        self.job_free = np.zeros(self.n_jobs, int)
        self.machine_free = np.zeros(self.n_machines, int)
        return self._observe(), {}

    def step(self, action: int) -> Step:
        before = self.job_free.max()
        operation = self.progress[action]
        machine = self.routes[action, operation]
        end = max(self.job_free[action], self.machine_free[machine]) + self.durations[action, operation]
        self.job_free[action] = end
        self.machine_free[machine] = end
        self.progress[action] += 1
        is_over = bool((self.progress == self.n_machines).all())
        return self._observe(), float(before - self.job_free.max()), is_over, False, {}


def most_work_left(env: Env) -> Rule:
    """Of the operations that can start first, that of the job with the most work left."""
    shop = env.unwrapped
    assert isinstance(shop, JobShop)

    def rule(seen: np.ndarray) -> int:
        progress, job_free, machine_free = np.split(seen.astype(int), [shop.n_jobs, 2 * shop.n_jobs])

        def rank(job: int) -> tuple[int, int]:
            start = max(job_free[job], machine_free[shop.routes[job, progress[job]]])
            return start, -shop.durations[job, progress[job] :].sum()

        return int(min(np.flatnonzero(progress < shop.n_machines).tolist(), key=rank))

    return rule
