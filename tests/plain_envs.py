"""Small envs in plain Python, which only the general simulator can run."""

import itertools
import random

import gymnasium as gym
import numpy as np
from gymnasium import spaces

MODULE_GENERATOR = np.random.default_rng(5)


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


class Target(gym.Env):
    """Pays for actions close to a given one, and refuses any that is not in its space."""

    observation_space = spaces.Discrete(1)

    def __init__(self, action_space, target):
        self.action_space, self.target = action_space, spaces.flatten(action_space, target).astype(float)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        assert self.action_space.contains(action), action
        return 0, -float(abs(spaces.flatten(self.action_space, action) - self.target).sum()), False, False, {}


class Strict(gym.Env):
    """Fails if it is stepped with a forbidden action, past its ending, or past `limit` steps.

    The forbidden action would pay the most. With `drift`, states never repeat.
    """

    action_space = spaces.Discrete(4, start=-1)
    observation_space = spaces.Discrete(4)
    # Planning undoes what a step writes to a class, but it cannot see into this. A child process has its own.
    step_numbers = itertools.count()

    @staticmethod
    def calls():
        """How many steps all such envs and their copies have taken."""
        return int(repr(Strict.step_numbers)[len("count(") : -1])

    @staticmethod
    def simulated(agent):
        """How many steps the agent's child process has taken since it last read the real count."""
        return agent._simulator.remote.resume(lambda host: Strict.calls()) - Strict.calls()

    def __init__(self, masked=True, drift=False, limit=12):
        self.masked, self.drift, self.limit = masked, drift, limit

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.forbidden, self.over, self.path, self.position = 2, False, "", 0.0
        return 0, self.info()

    def info(self):
        return {"action_mask": (np.arange(-1, 3) != self.forbidden).astype(np.int8)} if self.masked else {}

    def step(self, action):
        next(Strict.step_numbers)
        assert not self.over
        assert len(self.path) < self.limit
        assert not (self.masked and action == self.forbidden)
        self.path += "."
        self.forbidden = int(self.np_random.integers(-1, 3))
        self.position += self.drift * self.np_random.random()
        self.over = bool(self.np_random.random() < 0.05)
        return self.forbidden + 1, float(action), self.over, False, self.info()
