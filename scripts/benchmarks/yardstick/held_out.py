"""Problems that no setting has been tuned on. Keep them out of tuning, and out of tests of quality."""

import math

import numpy as np
from gymnasium.spaces import Box, Discrete

from stepswarm.envs.simulators.base import Env, Info
from stepswarm.scripts.benchmarks.problems import Reset, Step


class Crane(Env):
    """Move a trolley to the origin, and leave its load hanging still."""

    steps = 80
    seconds = 0.1
    rope = 1.5

    def __init__(self) -> None:
        self.action_space = Box(-1, 1, (1,), np.float64)
        self.observation_space = Box(-np.inf, np.inf, (4,), np.float64)

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> Reset:
        super().reset(seed=seed)
        self.state = np.array([self.np_random.uniform(2, 4), 0, self.np_random.uniform(-0.2, 0.2), 0])
        return self.state.copy(), {}

    def step(self, action: np.ndarray) -> Step:
        place, speed, angle, spin = self.state
        push = 2 * float(action[0])
        speed += self.seconds * push
        spin -= self.seconds * (9.81 * math.sin(angle) + push * math.cos(angle)) / self.rope
        self.state = np.array([place + self.seconds * speed, speed, angle + self.seconds * spin, spin])
        cost = abs(self.state[0]) + 10 * self.state[2] ** 2 + 0.01 * push**2
        return self.state.copy(), -float(cost), False, False, {}


class Knapsack(Env):
    """Pack items, one at each step, until none fits."""

    items = 30

    def __init__(self) -> None:
        self.action_space = Discrete(self.items)
        self.observation_space = Box(0, np.inf, (2 * self.items + 1,), np.float64)

    def _observe(self) -> Reset:
        mask = (self.worths > 0) & (self.weights <= self.room)
        return np.concatenate([self.weights, self.worths, [self.room]]), {"action_mask": mask}

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> Reset:
        super().reset(seed=seed)
        self.weights = self.np_random.uniform(1, 10, self.items)
        self.worths = self.weights + self.np_random.uniform(0, 4, self.items)
        self.room = 50.0
        return self._observe()

    def step(self, action: int) -> Step:
        reward = float(self.worths[action])
        self.room -= self.weights[action]
        self.worths[action] = 0
        observation, info = self._observe()
        return observation, reward, not info["action_mask"].any(), False, info


class Fishery(Env):
    """Harvest a share of a stock that grows logistically, by a random factor."""

    steps = 40

    def __init__(self) -> None:
        self.action_space = Box(0, 1, (1,), np.float64)
        self.observation_space = Box(0, np.inf, (1,), np.float64)

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> Reset:
        super().reset(seed=seed)
        self.stock = 0.3
        return np.array([self.stock]), {}

    def step(self, action: np.ndarray) -> Step:
        catch = self.stock * float(action[0])
        left = self.stock - catch
        self.stock = left * math.exp(0.4 * (1 - left) + self.np_random.normal(0, 0.15))
        return np.array([self.stock]), catch, False, False, {}


class Heating(Env):
    """Keep a room near 20 degrees with a boiler of three levels, which costs extra to start."""

    steps = 48

    def __init__(self) -> None:
        self.action_space = Discrete(3)
        self.observation_space = Box(-np.inf, np.inf, (4,), np.float64)

    def _observe(self) -> np.ndarray:
        return np.array([self.inside, self.outside, self.level, self.hour % 24], np.float64)

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> Reset:
        super().reset(seed=seed)
        self.inside = 18.0
        self.outside = 5.0
        self.level = 0
        self.hour = 0
        return self._observe(), {}

    def step(self, action: int) -> Step:
        price = 1.5 if 7 <= self.hour % 24 < 21 else 0.6
        start_up = 1.0 if action > 0 and self.level == 0 else 0.0
        self.inside += 0.1 * (self.outside - self.inside) + 1.3 * int(action)
        self.outside += 0.1 * (5 - self.outside) + self.np_random.normal()
        self.level = int(action)
        self.hour += 1
        cost = price * self.level + start_up + 0.5 * (self.inside - 20) ** 2
        return self._observe(), -cost, False, False, {}


class Polling(Env):
    """One server attends two queues. It loses a step whenever it moves to the other."""

    steps = 60

    def __init__(self) -> None:
        self.action_space = Discrete(2)
        self.observation_space = Box(0, 30, (3,), np.float64)

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> Reset:
        super().reset(seed=seed)
        self.queues = np.array([3, 3])
        self.place = 0
        return np.array([*self.queues, self.place], np.float64), {}

    def step(self, action: int) -> Step:
        if action == self.place and self.queues[action] > 0:
            self.queues[action] -= 1
        self.place = int(action)
        self.queues[0] = min(30, self.queues[0] + self.np_random.poisson(0.25))
        self.queues[1] = min(30, self.queues[1] + self.np_random.poisson(0.45))
        cost = 2.0 * self.queues[0] + self.queues[1]
        return np.array([*self.queues, self.place], np.float64), -float(cost), False, False, {}


class Pricing(Env):
    """Set one of five prices, for buyers whose willingness to pay shows only in the sales."""

    steps = 30

    def __init__(self) -> None:
        self.action_space = Discrete(5)
        self.observation_space = Box(0, 10, (1,), np.float64)

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> Reset:
        super().reset(seed=seed)
        self.willingness = self.np_random.uniform(2, 7)
        return np.zeros(1), {}

    def step(self, action: int) -> Step:
        price = 1.5 + int(action)
        sales = int(self.np_random.binomial(10, 1 / (1 + math.exp(2 * (price - self.willingness)))))
        return np.array([sales], np.float64), price * sales, False, False, {}
