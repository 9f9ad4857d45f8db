"""The copy of an env is faithful, foresees no draw, and changes nothing of the user's."""

import collections
import contextlib
import dataclasses
import functools
import os
import random
import subprocess
import sys
import threading
import time
import tracemalloc
import types
from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from gymnasium.envs.classic_control import MountainCarEnv
from gymnasium.spaces import Dict, Discrete, MultiBinary
from scipy import stats

from stepswarm.agents import (
    CEMAgent,
    MCTSAgent,
    MPPIAgent,
    QLearningAgent,
    RandomAgent,
    RandomShootingAgent,
    StepSwarmAgent,
    compare,
    run_episode,
)
from stepswarm.envs import SimulatorError, check_simulator, make_simulator
from stepswarm.planner import Settings, StepSwarm
from support import simulate

pytestmark = pytest.mark.usefixtures("either_way")

BUDGET = 256


def play(env, steps, **settings):
    """The real rewards of a new episode, up to `steps` of them."""
    agent, rewards = StepSwarmAgent(env, seed=0, **{"budget": BUDGET} | settings), []
    observation, info = env.reset(seed=0)
    for _ in range(steps):
        observation, reward, terminated, truncated, info = env.step(agent.act(observation, info))
        rewards.append(reward)
        if terminated or truncated:
            break
    return rewards


def assert_faithful(env, steps=6, budget=BUDGET):
    """A path found in the simulator of a deterministic env, as it stands, earns the same in the env."""
    simulator = make_simulator(env)
    path = StepSwarm(simulator, Settings(budget=budget), seed=0).run(max_epochs=steps).path
    real = [float(env.step(action)[1]) for action in simulator.codec.decode_all(path.actions)]
    assert path.rewards.tolist() == pytest.approx(real, abs=1e-6)


def started(env):
    env.reset(seed=0)
    return env


class Counter(gym.Env):
    """Counts its steps. A subclass says what each pays."""

    action_space, observation_space = Discrete(2), Discrete(1000)
    length = 40

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        self.start()
        return 0, {}

    def start(self):
        pass

    def pay(self, action):
        return float(action)

    def step(self, action):
        self.time += 1
        return self.time, self.pay(int(action)), self.time >= self.length, False, {}


class Corridor(gym.Env):
    """Four steps to the right earn 1."""

    action_space, observation_space = Discrete(2), Discrete(5)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = 0
        return 0, {}

    def step(self, action):
        self.position = max(0, self.position + 2 * int(action) - 1)
        return self.position, float(self.position == 4), self.position == 4, False, {}


# Objects that are compared by identity.

EMPTY = object()


class Shelf(Counter):
    length = 2

    def start(self):
        self.slots = [EMPTY, "taken"]

    def pay(self, action):
        return 1.0 if self.slots[action] is EMPTY else -1.0


def test_sentinel_keeps_its_identity():
    """A module-level `EMPTY = object()` is still `EMPTY` in the simulator."""
    assert_faithful(started(Shelf()))


class Tile:
    def __init__(self, worth):
        self.worth = worth


WALL, FLOOR = Tile(-1), Tile(1)


class Tiled(Counter):
    def start(self):
        self.tiles = {"row": [WALL, FLOOR]}

    def pay(self, action):
        return float(self.tiles["row"][action] is FLOOR)


def test_instance_that_the_code_names_keeps_its_identity():
    assert play(Tiled(), 3) == [1, 1, 1]


# State outside the env.

LEDGER = {"bonuses": 0}


class LateGlobal(Counter):
    def pay(self, action):
        if self.time >= 30:
            LEDGER["bonuses"] += 1
        return float(action)


class LateClassAttribute(Counter):
    finished = 0

    def pay(self, action):
        if self.time >= 30:
            type(self).finished += 1
        return float(action)


@pytest.mark.parametrize(
    ("kind", "read"),
    [(LateGlobal, lambda: LEDGER["bonuses"]), (LateClassAttribute, lambda: LateClassAttribute.finished)],
    ids=["global", "class_attribute"],
)
def test_late_write_outside_the_env_does_not_leak(kind, read):
    """Planning leaves a global or a class attribute alone, even if only late steps write to it."""
    env = kind()
    agent, (observation, info) = StepSwarmAgent(env, seed=0, budget=BUDGET), env.reset(seed=0)
    for _ in range(35):
        before = read()
        action = agent.act(observation, info)
        assert read() == before
        observation, _, _, _, info = env.step(action)


BOOKS = types.SimpleNamespace(entries=[], total=np.zeros(1), calls=0)


def book(action, seen=[]):  # noqa: B006
    BOOKS.entries.append(action)
    BOOKS.total += 1
    BOOKS.calls += 1
    seen.append(action)
    return len(seen)


class Booking(Counter):
    def __init__(self, reads):
        self.reads = reads

    def pay(self, action):
        count = book(action) if self.time >= 30 else 0
        return float(action + self.reads * count)


@pytest.mark.parametrize("reads", [False, True])
def test_late_writes_through_a_helper_are_undone_and_refused_if_they_matter(reads):
    with pytest.raises(SimulatorError, match="defaults of book") if reads else contextlib.nullcontext():
        play(Booking(reads), 25, budget=1024)
    assert (BOOKS.entries, BOOKS.total.item(), BOOKS.calls, book.__defaults__) == ([], 0, 0, ([],))


# Chance.


class Coin(Counter):
    """Pays 1 for calling a fair coin. An honest player gets 33 or more of 40 once in 47,000 episodes."""

    def pay(self, action):
        return float(action == self.toss())


class TorchCoin(Coin):
    def start(self):
        self.generator = sys.modules["torch"].Generator().manual_seed(1)

    def toss(self):
        return int(sys.modules["torch"].rand(1, generator=self.generator) < 0.5)


class BitGeneratorCoin(Coin):
    def start(self):
        self.bits = np.random.PCG64(1)

    def toss(self):
        return int(self.bits.random_raw()) % 2


class SpawningCoin(Coin):
    def start(self):
        self.seeds = np.random.SeedSequence(1)

    def toss(self):
        return int(np.random.default_rng(self.seeds.spawn(1)[0]).integers(2))


class ChildCoin(Coin):
    def toss(self):
        return int(self.np_random.spawn(1)[0].integers(2))


class UnseededCoin(Coin):
    def toss(self):
        return int(np.random.default_rng().integers(2))


class SciPyCoin(Coin):
    def toss(self):
        return int(stats.bernoulli.rvs(0.5))


class KeyCoin(Coin):
    def __init__(self):
        self.key = sys.modules["jax"].random.key(0)

    def toss(self):
        self.key, draw = sys.modules["jax"].random.split(self.key)
        return int(sys.modules["jax"].random.bernoulli(draw))


@pytest.mark.parametrize(
    "kind", [TorchCoin, BitGeneratorCoin, SpawningCoin, ChildCoin, UnseededCoin, SciPyCoin, KeyCoin]
)
def test_future_draws_are_not_foreseen(kind):
    """The planner cannot call a fair coin, whatever kind of generator tosses it."""
    if kind in (TorchCoin, KeyCoin):
        pytest.importorskip("torch" if kind is TorchCoin else "jax")
    assert sum(play(kind(), 40, budget=64, step_epochs=1)) < 33


DEMAND = stats.norm(0, 1)


class Shop(Counter):
    def pay(self, action):
        return action * float(DEMAND.rvs())


def test_module_level_scipy_distribution_is_not_consumed():
    """Planning does not use up the draws of a frozen SciPy distribution that has its own generator."""
    DEMAND.random_state = np.random.default_rng(1)
    StepSwarmAgent(env := Shop(), seed=0, budget=BUDGET).act(*env.reset(seed=0))
    assert DEMAND.rvs() == DEMAND.rvs(random_state=np.random.default_rng(1))


class Waiting(Counter):
    def pay(self, action):
        time.sleep(0.0002)
        return float(action)


class Drawing(Waiting):
    def pay(self, action):
        return super().pay(action) * (np.random.random() + random.random())  # noqa: NPY002


@pytest.mark.parametrize("kind", [Waiting, Drawing])
@pytest.mark.parametrize("module", [np.random, random], ids=["numpy", "random"])
def test_global_generator_of_another_thread_is_left_alone(module, kind):
    """A thread's seeded global draws are the same while an env is being planned."""
    drawn, stop = [], threading.Event()

    def draw():
        while not stop.wait(0.0005):
            drawn.append(module.random())

    module.seed(1)
    thread = threading.Thread(target=draw)
    thread.start()
    try:
        StepSwarmAgent(env := kind(), seed=0, budget=BUDGET).act(*env.reset(seed=0))
    finally:
        stop.set()
        thread.join()
    module.seed(1)
    assert sum(value != module.random() for value in drawn) == 0


# Arrays that share memory.


def fortran_views():
    whole = np.zeros((2, 2), order="F")
    return whole, whole[0]


def bytearray_views():
    memory = bytearray(32)
    return np.frombuffer(memory), np.frombuffer(memory, count=1)


def transposed_views():
    whole = np.zeros((2, 3, 4)).transpose(1, 2, 0).copy("K")
    return whole, whole[1, ::-1]


def tensor_views():
    whole = pytest.importorskip("torch").zeros(2, 2)
    return whole, whole[:, 1]


def tensor_and_array():
    whole = np.zeros(3)
    return whole, pytest.importorskip("torch").from_numpy(whole)


class Views(Counter):
    def __init__(self, make_views):
        self.whole, self.part = make_views()

    def pay(self, action):
        self.part += 1 + action
        return float(self.whole.sum())


@pytest.mark.parametrize(
    "make_views", [fortran_views, bytearray_views, transposed_views, tensor_views, tensor_and_array]
)
def test_views_of_one_buffer_stay_joined(make_views):
    """A write through one attribute shows in another that views the same memory."""
    assert_faithful(started(Views(make_views)))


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
    copy, default = make_simulator(env, simulator="copy"), make_simulator(env)
    first, second = (copy.capture().state[0].attributes[0]["prices"].to_numpy() for _ in range(2))
    assert np.shares_memory(first, second)
    assert not np.shares_memory(first, env.prices.to_numpy())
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
        play(Camera(), 1, n_walkers=1000, budget=8192, without="pooling")


# Masks.


class Forbidding(Counter):
    """Action 2 would pay the most, but it is never allowed."""

    action_space = Discrete(3)
    mask = (1, 1, 0)


class MaskMethod(Forbidding):
    def action_masks(self):
        return np.array(self.mask, dtype=bool)


class MaskInObservation(Forbidding):
    observation_space = Dict({"observation": Discrete(1000), "action_mask": MultiBinary(3)})

    def show(self, observation):
        return {"observation": observation, "action_mask": np.array(self.mask, dtype=np.int8)}

    def reset(self, *, seed=None, options=None):
        observation, info = super().reset(seed=seed)
        return self.show(observation), info

    def step(self, action):
        observation, *rest = super().step(action)
        return self.show(observation), *rest


class Masker(gym.Wrapper):
    def action_masks(self):
        return np.array(Forbidding.mask, dtype=bool)


@pytest.mark.parametrize("make", [MaskMethod, MaskInObservation, lambda: Masker(Forbidding())])
@pytest.mark.parametrize(
    "kind", [StepSwarmAgent, RandomShootingAgent, CEMAgent, MPPIAgent, MCTSAgent, QLearningAgent, RandomAgent]
)
def test_masks_outside_info_are_obeyed_at_every_depth(make, kind, monkeypatch):
    monkeypatch.setattr(Forbidding, "pay", lambda self, action: (0.0, 1.0)[action])  # Any other raises.
    sizes = {QLearningAgent: {"training_steps": 2000}, RandomAgent: {}}.get(kind, {"budget": BUDGET})
    episode = run_episode(env := make(), kind(env, **sizes), seed=0, max_steps=8)
    assert episode.total_reward > 0


class Trap(Counter):
    """Action 1 pays 1 at once. Action 0 pays nothing, and leads to a prize that the mask then forbids."""

    length = 2

    def start(self):
        self.waited = False

    def action_masks(self):
        return np.array([True, self.time == 0])

    def pay(self, action):
        if self.time == 1:
            self.waited = action == 0
            return float(action)
        return 10.0 * (self.waited and action == 1)


def test_mask_method_is_obeyed_beyond_the_first_step():
    """`act(obs)` does not count on a later action that `action_masks()` will forbid."""
    env = Trap()
    assert StepSwarmAgent(env, seed=0, budget=BUDGET).act(env.reset(seed=0)[0]) == 1


# Hooks.


class Handle:
    """A number behind a handle that cannot be copied."""

    value = 0

    def __reduce__(self):
        raise TypeError("a handle cannot be copied")


class Machine(Counter):
    def __init__(self):
        self.handle = Handle()

    def start(self):
        self.handle.value = 0

    def pay(self, action):
        self.handle.value += action
        return float(self.handle.value)


class Saving(gym.Wrapper):
    def get_state(self):
        return self.unwrapped.time, self.unwrapped.handle.value

    def set_state(self, state):
        self.unwrapped.time, self.unwrapped.handle.value = state


def test_hooks_on_a_wrapper_are_used():
    env = started(Saving(Machine()))
    assert_faithful(env)
    assert not check_simulator(env).random


class HalfSaved(Machine):
    """Its hooks leave out the step counter."""

    def get_state(self):
        return self.handle.value

    def set_state(self, state):
        self.handle.value = state

    def pay(self, action):
        return super().pay(action) * self.time


def test_hooks_need_cover_only_what_cannot_be_copied():
    assert_faithful(started(HalfSaved()))


class Rounding(HalfSaved):
    def pay(self, action):
        return super().pay(action + 0.1234567)

    def get_state(self):
        return round(self.handle.value, 5)


def test_an_env_that_restores_only_nearly_needs_a_tolerance_and_is_called_approximate():
    with pytest.raises(SimulatorError, match="give a tolerance"):
        play(Rounding(), 1)
    assert "approximate" in str(check_simulator(Rounding(), play=True, tolerance=1e-3))
    found = compare(
        [Rounding], ["stepswarm(tolerance=1e-3)"], budgets=64, episodes=1, max_steps=3, progress=False
    )
    assert (found.rows()[0]["exact"], "approximate" in str(found)) == (False, True)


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


# MuJoCo.


def cheetah(start, pay):
    """A HalfCheetah subclass that calls `start` after each reset, and whose reward is `pay`."""
    pytest.importorskip("mujoco")
    from gymnasium.envs.mujoco.half_cheetah_v5 import HalfCheetahEnv

    class Cheetah(HalfCheetahEnv):
        def reset_model(self):
            observation = super().reset_model()
            start(self)
            return observation

        def step(self, action):
            observation, _, *rest = super().step(action)
            return observation, float(pay(self)), *rest

    return started(Cheetah())


@pytest.mark.parametrize(
    ("keep", "read"),
    [
        (lambda env: env.data, lambda kept: kept.qpos[0]),
        (lambda env: env.data.qpos, lambda kept: kept[0]),
        (lambda env: env.data.body("torso").xpos, lambda kept: kept[0]),
    ],
    ids=["data", "qpos", "body_position"],
)
def test_mujoco_reference_into_data_follows_the_physics(keep, read):
    """An attribute that refers to `self.data`, or views a part of it, moves in the simulator too."""
    env = cheetah(lambda env: setattr(env, "kept", keep(env)), lambda env: read(env.kept))
    assert_faithful(env, steps=3, budget=64)


def test_mujoco_model_edited_by_a_step_is_restored():
    """A step that edits the model, late in an episode, does not change the physics of other walkers."""

    def tire(env):
        if env.data.time > 1.5:
            env.model.actuator_gear[:, 0] *= 0.9
        return env.model.actuator_gear[0, 0]

    env = cheetah(lambda env: None, tire)
    assert_faithful(env, steps=34, budget=64)


# Atari.


def atari(game, **options):
    gym.register_envs(pytest.importorskip("ale_py"))
    return started(gym.make(f"ALE/{game}-v5", repeat_action_probability=0.0, **options))


def test_atari_win_is_not_a_lost_life():
    """The step that wins a game with one life is worth its points, and no penalty."""
    env = atari("HumanCannonball")
    env.unwrapped.ale.setRAM(0x36, 7)  # The score. The seventh hit wins.
    assert_faithful(env, steps=1, budget=32)


def test_atari_observation_of_a_captured_state_is_its_ram():
    """A simulator's `observe` shows the state that was just captured."""
    env = atari("Breakout", obs_type="ram")
    for _ in range(5):
        observation = env.step(1)[0]
    simulator = make_simulator(env)
    shown = simulator.observe(simulator.capture().state)[0]
    assert np.array_equal(shown, observation), shown


def test_history_of_a_copied_env_starts_with_an_observation():
    """Every transition of a search's tree has an observation, those from the root included."""
    env = started(Corridor())
    env.step(1)
    planner = StepSwarm(make_simulator(env), Settings(budget=64, history="full"), seed=0)
    run = planner.run(max_epochs=1)
    observations = [each for batch in run.tree.batches(64, seed=0) for each in batch.observations]
    assert all(each is not None for each in observations)
    assert run.tree.observations(0) == [1]
