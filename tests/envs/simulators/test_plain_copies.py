import copy
import enum
from collections import OrderedDict, deque
from dataclasses import dataclass

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stepswarm.envs import make_simulator
from stepswarm.envs.inspection.difference import first_difference
from stepswarm.envs.simulators.copy.plain import NotPlain, duplicate
from stepswarm.envs.simulators.copy.proxies import GeneratorProxies
from stepswarm.envs.simulators.copy.serializer import Serializer
from support import simulate, snapshot_of


@dataclass
class Holder:
    held: object


@dataclass(slots=True)
class Slotted:
    held: object


class Forgetful(Holder):
    def __getstate__(self):
        return {"held": None}


class Stack(list):
    pass


leaves = st.integers() | st.text(max_size=2) | st.lists(st.integers(0, 9), max_size=3).map(np.array)
trees = st.recursive(
    leaves,
    lambda parts: st.one_of(
        st.lists(parts, max_size=3),
        st.lists(parts, max_size=3).map(tuple),
        st.lists(parts, max_size=3).map(lambda items: deque(items, maxlen=3)),
        st.dictionaries(st.text(max_size=2), parts, max_size=3),
        parts.map(Holder),
    ),
)


@given(trees)
def test_a_duplicate_equals_a_deep_copy_and_shares_nothing_mutable(value):
    serializer = Serializer(GeneratorProxies())
    first, second = duplicate([value, value], serializer)
    assert first is second
    assert repr(first) == repr(copy.deepcopy(value))
    assert first_difference(value, first, "") is None
    own, new = (
        {
            id(part)
            for part in serializer.parts(each)
            if isinstance(part, (list, dict, deque, np.ndarray, Holder))
        }
        for each in (value, first)
    )
    assert own.isdisjoint(new)


def test_cycles_pins_and_generators_survive():
    proxies, shared = GeneratorProxies(), [1]
    serializer, holder = Serializer(proxies), Holder(None)
    serializer.pin(shared, shared, "shared")
    holder.held = pair = (holder, shared, np.random.default_rng(0))
    made = duplicate(pair, serializer)
    assert made[0] is not holder
    assert made[0].held is made
    assert made[1] is shared
    assert made[2] is proxies.generator


def test_a_view_still_shows_its_owner():
    board = np.arange(6).reshape(2, 3).copy()
    turned, owner = duplicate([np.rot90(board)[1:], board], Serializer(GeneratorProxies()))
    owner += 10
    assert turned.tolist() == [[11, 14], [10, 13]]
    assert board[0, 0] == 0


@pytest.mark.parametrize(
    "value",
    [
        np.frombuffer(bytearray(8)),
        Slotted([]),
        Forgetful([]),
        Stack([[]]),
        OrderedDict(a=[]),
        {(1, 2): []},
        [].append,
    ],
)
def test_anything_unusual_is_left_to_the_freezer(value):
    with pytest.raises(NotPlain):
        duplicate([value], Serializer(GeneratorProxies()))


class Side(enum.Enum):
    LONG = 1


class Ledger(gym.Env):
    """Its table is constant, though like its log it refers to something that is shared."""

    action_space = observation_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.table, self.log = [Holder(Side.LONG) for _ in range(50)], [Side.LONG]
        return 0, {}

    def step(self, action):
        self.log.append(Side.LONG)
        return 0, float(len(self.table)), False, False, {}


def test_only_what_a_step_changes_is_copied():
    (env := Ledger()).reset()
    simulator = make_simulator(env, simulator="unguarded")
    root = simulator.capture()
    before = snapshot_of(simulator, root.state).attributes[-1]
    after = snapshot_of(simulator, simulate(simulator, root.state, [0]).states).attributes[-1]
    assert after["table"] is before["table"]
    assert (len(before["log"]), len(after["log"])) == (1, 2)
