"""Small envs in plain Python, which only the general simulator can run."""

import random

import gymnasium as gym
import numpy as np
from gymnasium import spaces

SURE, GAMBLE = 0, 1
MODULE_GENERATOR = np.random.default_rng(5)


class Gamble(gym.Env):
    """A sure 1, or 10 with probability `odds` and else -10. The payoff comes `delay` steps later.

    With `drift`, the state has a continuous part that never repeats. With `wallet`, it has a running total.
    """

    def __init__(self, odds=0.3, delay=0, drift=False, wallet=False, rounds=20):
        self.odds, self.delay, self.drift, self.wallet, self.rounds = odds, delay, drift, wallet, rounds
        self.action_space = spaces.Discrete(2)
        self.observation_space = spaces.Box(-np.inf, np.inf, (2,), np.float64)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.choice, self.position, self.total = 0, None, 0.0, 0.0
        return np.zeros(2), {}

    @property
    def choosing(self):
        return self.time % (self.delay + 1) == 0

    def step(self, action):
        if self.choosing:
            self.choice = action
        self.time += 1
        reward = 0.0
        if self.choosing:
            reward = 1.0 if self.choice == SURE else 10.0 if self.np_random.random() < self.odds else -10.0
            self.choice = None
        if self.drift:
            self.position += self.np_random.normal()
        if self.wallet:
            self.total += reward
        over = self.time >= self.rounds * (self.delay + 1)
        return np.array([self.position, self.choosing]), reward, over, False, {}


class CoinGuess(gym.Env):
    """Pays 1 for guessing the next flip of a coin, which comes from the named kind of generator."""

    action_space = spaces.Discrete(2)
    observation_space = spaces.Discrete(1)

    def __init__(self, source="np_random"):
        self.source = source

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.helper = {"own": np.random.default_rng(seed), "legacy": np.random.RandomState(seed)}
        self.python = random.Random(seed)
        self.coin = spaces.Discrete(2, seed=seed)
        return 0, {}

    def step(self, action):
        draw = {
            "np_random": lambda: self.np_random.random(),
            "own": lambda: self.helper["own"].random(),
            "legacy": lambda: self.helper["legacy"].random_sample(),
            "python": lambda: self.python.random(),
            "space": lambda: self.coin.sample(),
            "module": lambda: MODULE_GENERATOR.random(),
            "global numpy": lambda: np.random.random(),  # noqa: NPY002
            "global python": lambda: random.random(),
        }[self.source]()
        return 0, float(action == (draw < 0.5)), False, False, {}


class SlipperyGrid(gym.Env):
    """FrozenLake as a user would write it: the same dynamics, with a step counter of its own."""

    MAP = ("SFFF", "FHFH", "FFFH", "HFFG")
    action_space = spaces.Discrete(4)
    observation_space = spaces.MultiDiscrete([4, 4])

    def __init__(self):
        self.moves = {0: np.array([0, -1]), 1: np.array([1, 0]), 2: np.array([0, 1]), 3: np.array([-1, 0])}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position, self.steps = np.zeros(2, dtype=np.int64), 0
        return self.position.copy(), {}

    def step(self, action):
        self.position += self.moves[(action + int(3 * self.np_random.random()) - 1) % 4]
        np.clip(self.position, 0, 3, out=self.position)
        self.steps += 1
        tile = self.MAP[self.position[0]][self.position[1]]
        return self.position.copy(), float(tile == "G"), tile in "GH", self.steps >= 100, {}


class Opaque(gym.Wrapper):
    """Changes nothing, but a planner cannot know that, so it must use the general simulator."""

    def step(self, action):
        return self.env.step(action)
