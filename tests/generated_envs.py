"""Envs whose step is given as text, and a comparison of their compiled step with Python's."""

import importlib.util
import itertools
import sys
import textwrap

import numpy as np
import pytest

from stepswarm.envs import make_simulator
from support import simulate

TEMPLATE = """
import bisect, collections, copy, dataclasses, enum, functools, itertools, logging, math, random, time
from collections import deque, namedtuple
import gymnasium as gym
import numpy as np

GAIN = 1.5
TABLE = np.arange(600.0).reshape(200, 3) ** 0.5
Point = namedtuple("Point", "x y")
logger = logging.getLogger(__name__)

class Mode(enum.Enum):
    OFF, LOW, HIGH = range(3)

class Level(enum.IntEnum):
    NONE, SOME, ALL = range(3)

@dataclasses.dataclass
class Tank:
    level: float = 1.0
    fills: int = 0

    def fill(self, amount):
        self.level, self.fills = min(4.0, self.level + amount), self.fills + 1

def twice(value, offset=1):
    return 2 * value + offset

class Base(gym.Env):
    RATE = 0.25

    def cost(self, action):
        return self.RATE * action

class Generated(Base):
    action_space = gym.spaces.Discrete(3)
    observation_space = gym.spaces.Box(-np.inf, np.inf, (2,), np.float64)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.n, self.t, self.gain = 0.5, 3, 0, 0.75
{start}
        return np.array([self.x, self.n], float), {{}}

    @property
    def doubled(self):
        return 2 * self.x

    def cost(self, action):
        return 1 + super().cost(action)

    def step(self, a):
        r, done = 0.0, False
{body}
        self.t += 1
        return np.array([self.x, self.n], float), r, done, False, {{}}
"""
NUMBERS = itertools.count()


def generate(folder, body, start="pass"):
    """An env that has been reset. `body` may set the reward `r` and `done`, from the action `a`."""
    path = folder / f"generated_{next(NUMBERS)}.py"
    parts = {
        name: textwrap.indent(textwrap.dedent(text), " " * 8)
        for name, text in (("body", body), ("start", start))
    }
    path.write_text(TEMPLATE.format(**parts))
    module = importlib.util.module_from_spec(importlib.util.spec_from_file_location(path.stem, path))
    sys.modules[path.stem] = module
    module.__spec__.loader.exec_module(module)
    env = module.Generated()
    env.reset(seed=0)
    return env


def compiled(env, **options):
    """The simulator, and its root. It has no steps to check itself with, so the caller is the only judge."""
    simulator = make_simulator(env, simulator="compiled", **{"sees": "state"} | options)
    simulator.verify(0)
    return simulator, simulator.capture()


def assert_agrees(env, n_steps=40, tolerance=1e-9):
    """From one root, the compiled step gives the rewards and observations that the env then gives."""
    simulator, root = compiled(env)
    states = root.state
    for action in np.random.default_rng(0).integers(3, size=n_steps).tolist():
        outcome = simulate(simulator, states, [action])
        observation, reward, done, _, _ = env.step(action)
        states, found = outcome.states, [outcome.rewards.item(), outcome.ended.item(), *outcome.features[0]]
        assert found == pytest.approx([float(reward), bool(done), *observation], rel=tolerance, abs=tolerance)
        if done:
            break
