"""Tracing gives up within a fixed amount of work, however it is slow."""

import collections
import re
import sys
from contextlib import contextmanager

import gymnasium as gym
import numpy as np
import pytest

from generated_envs import generate
from stepswarm.agents import StepSwarmAgent
from stepswarm.envs.inspection.wrappers import read_stack
from stepswarm.envs.simulators.compiled.symbolic.values import Unsupported
from stepswarm.envs.simulators.compiled.tracing import failures, program
from stepswarm.planner.simulation.actions import ActionCodec

Cell = collections.namedtuple("Cell", "x y")
# The body of a step, and what `reset` sets.
SLOW_STEPS = {
    "nested loops": ("for i in 'x' * 999:\n for j in 'x' * 999:\n  for k in 'x' * 999:\n   pass", "pass"),
    "comprehensions": ("r = len([0 for i in range(9999) for j in range(9999) if i < 0])", "pass"),
    "recursion": ("def f(n):\n return n and f(n - 1) + f(n - 1) + f(n - 1)\nr = f(18)", "pass"),
    "repeated nodes": ("for i in 'x' * 999:\n for j in 'x' * 999:\n  r = self.x * a + a", "pass"),
    "branches": ("for i in 'x' * 999:\n for j in 'x' * 999:\n  if a:\n   r = 1", "pass"),
    "large array": ("r = np.zeros((50_000, 50_000))[0, 0]", "pass"),
    "array arithmetic": ("for i in 'x' * 9999:\n r = (np.ones(2000) * a).sum()", "pass"),
    "matrix product": ("m = np.ones((170, 170)) * a\nfor i in 'x' * 99:\n r = (m @ m)[0, 0]", "pass"),
    "array writes": ("m = np.zeros(2000)\nfor i in 'x' * 9999:\n m[self.n] = 1", "pass"),
    "appending": ("found = []\nfor i in 'x' * 60_000:\n found.append(i)\n found.append(i)", "pass"),
    "doubling list": ("found = [0]\nfor i in 'x' * 40:\n found = found + found", "pass"),
    "repeated list": ("r = ([0] * 10**10)[0]", "pass"),
    "growing dict": ("found = {}\nfor i in tuple(range(60_000)):\n found[i] = i", "pass"),
    "product": (
        "r = next(itertools.product(range(99), range(99), range(99), range(99), range(99)))[0]",
        "pass",
    ),
    "permutations": ("for order in itertools.permutations(range(14)):\n break", "pass"),
    "nested tuples": ("t = (1,)\nfor i in 'x' * 40:\n t = (t, t)\nr = t == t", "pass"),
    "deep copies": ("t = [a] * 9999\nfor i in 'x' * 9999:\n t = copy.deepcopy(t)", "pass"),
    "slice bounds": ("n = self.n + a\nfor i in 'x' * 40:\n n = n + n\nr = TABLE[n : n + 2].sum()", "pass"),
    "lengths that vary": (
        "r = len([" + "*[0] * a, " * 4 + "*[i for i in range(900) if i < self.x]])",
        "pass",
    ),
    "sorting": ("r = sorted(self.x * (i % 2) for i in range(999))[0]", "pass"),
    "pinned sizes": ("n = self.k\nfor i in 'x' * 9999:\n n = 1 - n\n r = len([0] * n)", "self.k = 1"),
    "large state": ("r = len(self.rows)\nself.rows = [[a] * 400] * 9999", "self.rows = [[0]]"),
    "many objects": (
        "for tank in self.tanks:\n tank.fills = -tank.fills",
        "self.tanks = [Tank() for _ in range(9999)]",
    ),
    "many reads": ("r = len(self.words)", "self.words = (('a',) * 9999,) * 9999"),
    "large table": ("self.a = self.b = self.c = self.table[a]", "self.table = np.zeros(2**24 - 99)"),
    "large numbers": ("n = 3\nfor i in 'x' * 40:\n n = n * n", "pass"),
    "large power": ("n = 9\nr = n ** (n ** n * n) > 0", "pass"),
}


class Worm(gym.Env):
    """A body that grows, drawn by asking of every cell whether, and where, it is in the body."""

    action_space = gym.spaces.Discrete(4)
    observation_space = gym.spaces.Box(0, 101, (10, 10), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.head = Cell(4, 4)
        self.body = []
        self.food = Cell(5, 4)
        return self.look(), {}

    def look(self):
        view = np.zeros((10, 10), np.float32)
        for y in range(10):
            for x in range(10):
                if Cell(x, y) == self.head:
                    view[y, x] = 100
                elif Cell(x, y) in self.body:
                    view[y, x] = 1 + self.body.index(Cell(x, y))
                elif Cell(x, y) == self.food:
                    view[y, x] = 101
        return view

    def step(self, action):
        dx, dy = ((1, 0), (0, 1), (-1, 0), (0, -1))[action]
        self.body.insert(0, self.head)
        self.head = Cell(self.head.x + dx, self.head.y + dy)
        eats = self.head == self.food
        if eats:
            self.food = Cell(int(self.np_random.integers(10)), int(self.np_random.integers(10)))
        else:
            self.body.pop()
        dies = self.head in self.body or not (0 <= self.head.x < 10 and 0 <= self.head.y < 10)
        return self.look(), float(eats), dies, False, {}


class TooManyCalls(BaseException):
    pass


@contextmanager
def at_most_calls(limit):
    """Counts Python calls, as a measure of work that is independent of the tracer's own."""
    previous = sys.gettrace()

    def count(frame, event, argument):
        nonlocal limit
        limit -= 1
        if limit < 0:
            raise TooManyCalls

    sys.settrace(count)
    try:
        yield
    finally:
        sys.settrace(previous)


def trace(env):
    return program.trace(read_stack(env), ActionCodec(env.action_space))


@pytest.fixture(autouse=True)
def own_failures(monkeypatch):
    monkeypatch.setattr(failures, "_RECENT", collections.deque())


@pytest.fixture
def little_work(monkeypatch):
    monkeypatch.setattr(program, "MOST_WORK", 100_000)


@pytest.mark.parametrize("name", SLOW_STEPS)
def test_every_way_of_being_slow_is_counted(name, tmp_path, little_work):
    env = generate(tmp_path, *SLOW_STEPS[name])
    given = read_stack(env), ActionCodec(env.action_space)
    with at_most_calls(200_000), pytest.raises(Unsupported, match=r"line \d+: the step is too long"):
        program.trace(*given)


@pytest.mark.slow
def test_a_snake_game_is_played_within_ten_million_calls():
    env = Worm()
    StepSwarmAgent(env, seed=0, budget=512, simulator="copy").act(*env.reset(seed=0))
    with at_most_calls(10_000_000):
        assert StepSwarmAgent(env, seed=0, budget=512).act(*env.reset(seed=0)) in range(4)


def test_a_failed_trace_is_not_repeated_for_another_episode(little_work, monkeypatch):
    messages = []
    for seed in range(2):
        env = Worm()
        env.reset(seed=seed)
        env.food = Cell(seed, 7)
        with pytest.raises(Unsupported, match="too long") as caught:
            trace(env)
        messages.append(str(caught.value))
        monkeypatch.setattr(program, "Interpreter", None)
    assert messages[0] == messages[1]


@pytest.mark.parametrize(
    ("body", "start", "change"),
    [
        ("r = np.ones((self.k, self.k)).sum()", "self.k = 170", {"k": 2}),
        ("for i in range(self.k):\n r += sum([a] * 999) * TABLE[i, 0]", "self.k = 199", {"k": 0}),
        ("for i in self.word:\n r += a", "self.word = 'x' * 9999", {"word": "x"}),
        ("r = self.f(a)", "self.f = lambda a: np.ones((170, 170)).sum()", {"f": lambda a: a}),
    ],
    ids=["size", "count", "text", "function"],
)
def test_a_step_that_has_become_short_is_traced_again(body, start, change, tmp_path, little_work):
    env = generate(tmp_path, body, start)
    with pytest.raises(Unsupported, match="too long"):
        trace(env)
    vars(env).update(change)
    assert trace(env).rows


class Stuck(gym.Env):
    """Its library call would take for ever, on a branch that no real step takes."""

    action_space = observation_space = gym.spaces.Discrete(2)
    is_stuck = False

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        if self.is_stuck:
            return 0, len(re.findall("(a*)*b", "a" * 99)), False, False, {}
        return 0, action, False, False, {}


def test_an_early_call_that_hangs_ends_tracing_and_the_copy_plays(monkeypatch):
    monkeypatch.setenv("STEPSWARM_STEP_TIMEOUT", "2")
    agent = StepSwarmAgent(env := gym.wrappers.TimeLimit(Stuck(), 3), seed=0, budget=64)
    assert agent.act(*env.reset(seed=0)) == 1
    assert agent.last_decision.simulator == "copy"
