"""The copy of an env is faithful, foresees no draw, and changes nothing of the user's."""

import contextlib
import random
import sys
import threading
import time
import types

import numpy as np
import pytest
from scipy import stats

from copied_envs import BUDGET, Counter, assert_faithful, play, started
from stepswarm.agents import StepSwarmAgent
from stepswarm.envs import SimulatorError

pytestmark = pytest.mark.usefixtures("either_way")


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


class Benchmarked(Counter):
    """Two generators with one seed give the player and a benchmark the same weather."""

    def __init__(self, make, second_seed):
        self.own, self.benchmark, self.other = make(1), make(second_seed), make(3)

    def pay(self, action):
        self.other.random()
        return 1 - abs(self.own.random() - self.benchmark.random())


@pytest.mark.parametrize("make", [np.random.default_rng, np.random.RandomState, random.Random])
@pytest.mark.parametrize(("second_seed", "mean"), [(1, 1), (2, 2 / 3)])
def test_generators_agree_in_the_simulator_just_if_they_do_in_the_env(make, second_seed, mean):
    plan = StepSwarmAgent(started(Benchmarked(make, second_seed)), seed=0).evaluate([0] * 5, scenarios=200)
    assert plan.total_reward / 5 == pytest.approx(mean, abs=0.03)


class Valve(Counter):
    def start(self):
        self.table = np.zeros(10**5)

    def pay(self, action):
        raise ValueError("valve 3 is read-only")


def test_a_steps_own_error_is_reported_whatever_its_text():
    with pytest.raises(SimulatorError, match=r"failed at step.*valve 3 is read-only.*test_copying\.py, line"):
        play(Valve(), 1)
