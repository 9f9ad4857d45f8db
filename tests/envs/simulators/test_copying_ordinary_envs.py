"""Changed stock envs, and ordinary ones that a copy has to accept."""

import collections
import dataclasses
import functools
import os
import subprocess
import sys
import tracemalloc
from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from gymnasium.envs.classic_control import MountainCarEnv
from gymnasium.spaces import Discrete

from copied_envs import BUDGET, Corridor, Counter, assert_faithful, play, started
from stepswarm.agents import CEMAgent, MCTSAgent, StepSwarmAgent, run_episode
from stepswarm.envs import SimulatorError, make_simulator
from stepswarm.envs.simulators import hosted
from support import simulate

pytestmark = pytest.mark.usefixtures("either_way")


# Changes to a stock env.


class ChargingStatistics(gym.wrappers.RecordEpisodeStatistics):
    def step(self, action):
        observation, reward, *rest = super().step(action)
        return observation, reward - 5.0, *rest


def test_statistics_subclass_that_changes_rewards_is_simulated():
    """A subclass of a wrapper that only watches is simulated, if it does more than watch."""
    assert_faithful(started(ChargingStatistics(gym.make("CartPole-v1"))))


def test_patched_helper_on_the_class_is_simulated(monkeypatch):
    """A method that `step` calls, replaced on the env's class, is the one that the planner uses."""
    env = started(gym.make("Acrobot-v1"))
    monkeypatch.setattr(type(env.unwrapped), "_terminal", lambda self: True)
    assert_faithful(env, steps=1)


def test_patched_function_in_the_module_is_simulated(monkeypatch):
    env = started(gym.make("Pendulum-v1"))
    assert make_simulator(env).name == "classic-control"
    module = sys.modules[type(env.unwrapped).__module__]
    monkeypatch.setattr(module, "angle_normalize", functools.wraps(module.angle_normalize)(lambda angle: 0))
    assert_faithful(env)


def test_patched_time_limit_is_simulated(monkeypatch):
    step = gym.wrappers.TimeLimit.step
    monkeypatch.setattr(gym.wrappers.TimeLimit, "step", lambda self, action: step(self, 0 * action))
    assert_faithful(started(gym.make("Pendulum-v1")))


@pytest.mark.parametrize("place", ["env", "base_class"])
def test_patched_inherited_method_is_simulated(place, monkeypatch):
    """A method that the env inherits, replaced on it or on its base class, is used in the simulator."""
    pytest.importorskip("mujoco")
    from gymnasium.envs.mujoco import MujocoEnv

    env = started(gym.make("HalfCheetah-v5"))
    monkeypatch.setattr(env.unwrapped if place == "env" else MujocoEnv, "do_simulation", lambda *_: None)
    simulator, action = make_simulator(env), np.ones(6, dtype=np.float32)
    arguments = np.ones((1, 1, 6)), np.ones(1, dtype=np.int64), np.zeros((1, 1))
    predicted = simulator.advance(simulator.capture().state, *arguments).rewards.item()
    assert predicted == pytest.approx(env.step(action)[1], abs=1e-4)


class FixedStart(gym.Wrapper):
    def reset(self, *, seed=None, options=None):
        return self.env.reset(seed=seed, options={"low": -0.5, "high": -0.5})


def test_wrapper_that_only_resets_keeps_the_compiled_simulator():
    """A wrapper that leaves `step` alone costs no speed."""
    plain = make_simulator(started(MountainCarEnv())).name
    assert make_simulator(started(FixedStart(gym.make("MountainCar-v0")))).name == plain


# Ordinary envs that have to be accepted.


@dataclasses.dataclass(slots=True)
class DataCorridor(gym.Env):
    position: int = 0
    action_space = Discrete(2)
    observation_space = Discrete(5)

    def reset(self, *, seed=None, options=None):
        self.position = 0
        return 0, {}

    def step(self, action):
        self.position = max(0, self.position + 2 * int(action) - 1)
        return self.position, float(self.position == 4), self.position == 4, False, {}


def test_dataclass_with_slots_is_accepted():
    """A corridor written as a dataclass with slots is played like any other."""
    assert sum(play(DataCorridor(), 20)) == 1


class Delay(Counter):
    def start(self):
        self.orders = collections.deque([0, 0, 0])

    def pay(self, action):
        self.orders.append(action)
        return float(self.orders.popleft())


def test_queue_that_starts_as_zeros_is_accepted():
    """An attribute that only some actions change, in place, is part of the state."""
    assert_faithful(started(Delay()))


CORRIDOR_SCRIPT = """
import gymnasium as gym
from stepswarm.envs import make_simulator

class Corridor(gym.Env):
    def __init__(self):
        self.action_space, self.observation_space = gym.spaces.Discrete(2), gym.spaces.Discrete(5)

    def reset(self, *, seed=None, options=None):
        self.position = 0
        return 0, {}

    def step(self, action):
        self.position = max(0, self.position + 2 * int(action) - 1)
        return self.position, float(self.position == 4), self.position == 4, False, {}

env = Corridor()
env.reset(seed=0)
make_simulator(env).capture()
print(gym.__file__)
"""


def test_gymnasium_outside_site_packages_is_accepted(tmp_path):
    """A corridor is accepted when Gymnasium was installed with `pip install --target` or `--user`."""
    (tmp_path / "gymnasium").symlink_to(Path(gym.__file__).parent, target_is_directory=True)
    paths = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")]))
    done = subprocess.run(
        [sys.executable, "-c", CORRIDOR_SCRIPT],
        env=os.environ | {"PYTHONPATH": paths},
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert done.returncode == 0, done.stderr.splitlines()[-1]
    assert done.stdout.startswith(str(tmp_path))


class Trader(Counter):
    def __init__(self, prices):
        self.prices = prices

    def pay(self, action):
        return action * float(self.prices.iat[self.time, 0])


def test_large_constant_table_is_copied_once_and_an_edit_is_seen():
    env = started(Trader(pd.DataFrame(np.random.default_rng(0).normal(size=(250_000, 8)))))
    copy, default = (make_simulator(env, known="prices", simulator=each) for each in ("copy", "auto"))
    roots = [copy.capture().state[0] for _ in range(2)]

    def is_shared(host, numbers):
        tables = (each.attributes[0]["prices"].to_numpy() for each in hosted.states_in(host, numbers))
        return np.shares_memory(*tables)

    assert copy.remote.resume(is_shared, [root.number for root in roots])
    default.capture()
    env.prices.iat[1, 0] = 7.0
    for simulator in (copy, default):
        assert simulate(simulator, simulator.capture().state, [1]).rewards.item() == 7


class Painter(Counter):
    def __init__(self):
        self.data, self.canvas = np.ones(50_000), np.zeros(10_000)

    def pay(self, action):
        if self.time > 30:
            self.canvas[action] += self.data[0]
        return self.canvas[1]


def test_large_array_that_late_steps_write_to_is_state():
    assert_faithful(started(Painter()), steps=36)


class Camera(Counter):
    def step(self, action):
        return np.full(2**20, self.time, dtype=float), *super().step(action)[1:]


@pytest.mark.parametrize("kind", [StepSwarmAgent, CEMAgent, MCTSAgent])
def test_large_observations_stay_within_the_limit(kind):
    env = Camera()
    env.length = 3
    agent, start = kind(env, seed=0, budget=512), env.reset(seed=0)
    tracemalloc.start()
    action, peak = agent.act(*start), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (action, peak < 2**30) == (1, True)


def test_a_swarm_whose_copies_cannot_fit_is_refused():
    with pytest.raises(ValueError, match="limit of 4 GB"):
        play(Camera(), 1, n_walkers=1000, budget=8192, without="pooling", simulator="copy")


# Rewards that are arrays.


class ArrayReward(Corridor):
    def __init__(self, size):
        self.size = size

    def step(self, action):
        observation, reward, *rest = super().step(action)
        return observation, np.full(self.size, reward), *rest


def test_reward_of_one_element_is_accepted():
    """A reward of shape (1,), as arithmetic on a Box action gives, counts as a number."""
    env = gym.wrappers.TimeLimit(ArrayReward(1), 20)
    assert run_episode(env, StepSwarmAgent(env, seed=0, budget=BUDGET), seed=0).total_reward == 1


def test_vector_reward_is_refused_by_name():
    """The refusal of a reward with several numbers says that the reward is the trouble."""
    with pytest.raises(SimulatorError, match=r"(?i)reward"):
        play(ArrayReward(2), 1)
