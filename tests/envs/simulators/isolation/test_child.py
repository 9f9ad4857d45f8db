"""The child process: how it starts, fails and ends, and that its env stays like the user's."""

import copy
import enum
import functools
import gc
import importlib
import io
import json
import os
import pickle
import signal
import sqlite3
import subprocess
import sys
import threading
import time
from contextlib import closing

import gymnasium as gym
import numpy as np
import psutil
import pytest
from gymnasium.spaces import Box, Discrete
from tqdm import tqdm

from copied_envs import Counter, assert_faithful, started
from plain_envs import Opaque
from stepswarm.agents import MCTSAgent, StepSwarmAgent, run_episode
from stepswarm.envs import SimulatorError, make_simulator
from stepswarm.envs.simulators.isolation import child
from support import first_decision, simulate

pytestmark = pytest.mark.usefixtures("either_child")


def pid_of(agent):
    return agent._simulator.remote.resume(lambda host: os.getpid())


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def wait_until(condition):
    while not condition():
        time.sleep(0.01)


class Failing(Counter):
    """In any other process than the test's, it calls `fail` while `is_armed`."""

    def __init__(self, fail):
        self.fail, self.home, self.is_armed = fail, os.getpid(), True

    def pay(self, action):
        if self.is_armed and os.getpid() != self.home:
            self.fail()
        return float(action)


def spin():
    while True:
        pass


@pytest.mark.parametrize(
    ("fail", "message"),
    [
        (lambda: os.kill(os.getpid(), signal.SIGSEGV), r"died, of the signal 11.*unguarded"),
        (lambda: os._exit(3), "died, with exit code 3"),
        (lambda: sys.exit("done"), "SystemExit"),
        (spin, "hangs.*STEPSWARM_STEP_TIMEOUT"),
    ],
)
def test_a_child_that_dies_or_hangs_is_named_and_the_agent_goes_on(fail, message, monkeypatch, either_child):
    if fail is spin:
        monkeypatch.setenv("STEPSWARM_STEP_TIMEOUT", "1" if either_child == "fork" else "15")
    env = Failing(fail)
    agent, start = StepSwarmAgent(env, seed=0, budget=64), env.reset(seed=0)
    with pytest.raises(SimulatorError, match=message):
        agent.act(*start)
    env.is_armed = False
    monkeypatch.setenv("STEPSWARM_STEP_TIMEOUT", "60")
    assert agent.act(*start) == 1


def test_a_timeout_that_is_no_number_is_named(monkeypatch):
    monkeypatch.setenv("STEPSWARM_STEP_TIMEOUT", "soon")
    with pytest.raises(ValueError, match="STEPSWARM_STEP_TIMEOUT"):
        first_decision(Counter(), simulator="copy")


REQUESTS, ANSWERS = threading.Semaphore(0), threading.Semaphore(0)


def answer():
    while REQUESTS.acquire():
        ANSWERS.release()


def ask_a_thread():
    """A library that starts its thread once, and then relies on it."""
    if "is_serving" not in vars(threading):
        threading.is_serving = True
        threading.Thread(target=answer, daemon=True).start()
    REQUESTS.release()
    ANSWERS.acquire()


@pytest.mark.slow
def test_a_fork_that_waits_for_a_lost_thread_is_replaced_by_a_spawned_child(monkeypatch):
    monkeypatch.setattr(child, "DEADLOCK_SECONDS", 1.0)
    ask_a_thread()
    assert first_decision(Failing(ask_a_thread), budget=32).action == 1


@pytest.mark.parametrize("end", ["close", "drop", "reset and close"])
def test_no_child_outlives_its_agent(end):
    env = started(Opaque(gym.make("Pendulum-v1")))
    agent = StepSwarmAgent(env, seed=0, budget=64, simulator="copy")
    agent.act(None)
    pid = pid_of(agent)
    if end == "drop":
        del agent
        gc.collect()
    else:
        if "reset" in end:
            agent.reset(seed=1)
        agent.close()
    assert not psutil.pid_exists(pid)


SCRIPT = """
import json, os, random, re, signal, sys
import gymnasium as gym
from stepswarm.agents import StepSwarmAgent
from stepswarm.envs.simulators.isolation import child

print("started", flush=True)
if sys.argv[1] == "spawn":
    child.can_fork = lambda packages: False
GOAL, HOME = 3, os.getpid()

class Walk(gym.Env):
    action_space = observation_space = gym.spaces.Discrete(2)
    is_stuck = False
    def reset(self, *, seed=None, options=None):
        self.x = 0
        return 0, {}
    def step(self, action):
        if self.is_stuck:
            re.match("(a*)*b", "a" * 99)  # It holds the interpreter's lock.
        self.x = json.loads(json.dumps(self.x + action))
        return action, -abs(self.x - GOAL), False, False, {}

env = gym.wrappers.TimeLimit(Walk(), 100)
agent = StepSwarmAgent(env, seed=0, budget=256, simulator="copy")
start = env.reset(seed=0)
assert agent.act(*start) == 1
"""


def run_script(rest, folder, kind):
    (folder / "script.py").write_text(SCRIPT + rest)
    return subprocess.Popen(
        [sys.executable, "script.py", kind], cwd=folder, stdout=subprocess.PIPE, text=True
    )


def test_a_script_runs_once_and_its_globals_are_followed(tmp_path, either_child):
    with run_script("GOAL = 0\nprint(agent.act(*start))", tmp_path, either_child) as script:
        assert (script.stdout.read(), script.wait()) == ("started\n0\n", 0)


@pytest.mark.slow
def test_no_child_outlives_a_killed_parent(tmp_path, either_child):
    rest = "print(agent._simulator.remote.resume(lambda host: os.getpid()), flush=True)\n"
    with run_script(rest + "Walk.is_stuck = True\nagent.act(*start)", tmp_path, either_child) as script:
        pid = int([script.stdout.readline() for _ in range(2)][1])
        busy = sum(psutil.Process(pid).cpu_times()[:2]) + 0.3
        wait_until(lambda: sum(psutil.Process(pid).cpu_times()[:2]) > busy)
        script.kill()
    try:
        psutil.wait_procs([each for each in psutil.process_iter() if each.pid == pid], timeout=5)
        assert has_ended(pid)
    finally:
        if not has_ended(pid):
            os.kill(pid, signal.SIGKILL)


INTERRUPTS = """
import psutil, threading, time
threading.Thread(target=time.sleep, args=(999,), daemon=True).start()
signal.signal(signal.SIGALRM, signal.default_int_handler)
for number in range(300):
    try:
        signal.setitimer(signal.ITIMER_REAL, 10 ** random.Random(number).uniform(-3.5, -1))
        for _ in range(10_000):
            agent.act(*start)
        sys.exit("an interrupt was lost")
    except KeyboardInterrupt:
        pass
    with open(f"{number}.txt", "w") as file:
        file.write("results")
    assert os.path.exists(f"{number}.txt")
    assert number % 50 or agent.act(*start) == 1
agent.close()
print(len(psutil.Process().children()))
"""


@pytest.mark.slow
def test_ctrl_c_at_any_moment_leaves_an_agent_that_works(tmp_path, either_child):
    with run_script(INTERRUPTS, tmp_path, either_child) as script:
        assert (script.stdout.read(), script.wait()) == ("started\n0\n", 0)


# What the user changes between decisions.

WEIGHT, TABLE, LARGE = 1.0, {"weights": [1.0]}, np.ones(10**5)


class Config:
    weight = 1.0

    def __init__(self):
        self.own = 1.0


CONFIG, DATABASE = Config(), None


def weigh(weight=1.0):
    return weight


class Weighted(Counter):
    """Pays the product of weights that lie in many places."""

    setting = "weight"

    def start(self):
        self.prices = np.ones(10**5)

    def factor(self):
        return 1.0

    def pay(self, action):
        outside = WEIGHT * TABLE["weights"][0] * LARGE[-1] * CONFIG.own * getattr(Config, self.setting)
        return outside * weigh() * self.factor() * self.prices[-1] * json.loads(os.environ.get("WEIGHT", "1"))


def test_whatever_the_user_changes_reaches_the_child(monkeypatch):
    env = started(Weighted())
    simulator, large = make_simulator(env, simulator="copy"), LARGE.copy()
    monkeypatch.setitem(globals(), "LARGE", large)
    edits = [
        lambda: None,
        lambda: monkeypatch.setitem(globals(), "WEIGHT", 2.0),
        lambda: monkeypatch.setitem(TABLE, "weights", [2.0]),
        lambda: large.put(-1, 2),
        lambda: env.prices.put(-1, 2),
        lambda: monkeypatch.setattr(CONFIG, "own", 2.0),
        lambda: monkeypatch.setattr(Config, "weight", 2.0),
        lambda: monkeypatch.setattr(weigh, "__defaults__", (2.0,)),
        lambda: monkeypatch.setattr(weigh, "__code__", (lambda weight: 2 * weight).__code__),
        lambda: monkeypatch.setattr(Weighted, "factor", lambda self: 2.0),
        lambda: monkeypatch.setenv("WEIGHT", "2"),
    ]
    for number, edit in enumerate(edits):
        edit()
        assert simulate(simulator, simulator.capture().state, [0]).rewards.item() == 2**number
    assert simulator.remote.generation == 1


class Cell:
    def worth(self):
        return WEIGHT


@functools.cache
def cached_weight():
    return WEIGHT


def in_a_grid():
    grid = np.array([Cell()], dtype=object)
    return lambda: grid[0].worth()


def far_in_a_list():
    cells = [*[Config()] * 99, Cell()]
    return lambda: cells[-1].worth()


def vectorised(scale=1.0):
    return functools.partial(np.vectorize(lambda x: scale * WEIGHT * x), 1)


@pytest.mark.parametrize("make", [in_a_grid, far_in_a_list, vectorised, lambda: cached_weight])
def test_a_global_is_followed_wherever_its_reader_is_kept(make, monkeypatch):
    class Reading(Counter):
        def pay(self, action):
            return float(self.read())

    env = started(Reading())
    env.read = make()
    simulator = make_simulator(env, simulator="copy")
    for weight in (1.0, 2.0):
        monkeypatch.setitem(globals(), "WEIGHT", weight)
        cached_weight.cache_clear()
        assert simulate(simulator, simulator.capture().state, [0]).rewards.item() == weight


class Unloadable:
    """It can be pickled, but not unpickled."""

    def __init__(self, weight):
        self.weight = weight

    def __reduce__(self):
        return int, (f"weight {self.weight}",)


def test_a_progress_bar_is_left_alone_and_a_global_that_cannot_be_rebuilt_is_inherited(
    monkeypatch, either_child
):
    class Reporting(Counter):
        def pay(self, action):
            TABLE["bar"].update()
            return float(0 if either_child == "spawn" else TABLE["parts"][0].weight)

    with tqdm(file=io.StringIO()) as bar:
        monkeypatch.setitem(TABLE, "bar", bar)
        simulator = make_simulator(started(Reporting()), simulator="copy")
        for weight in (0, 0) if either_child == "spawn" else (1, 2, 3):
            if either_child == "fork":
                monkeypatch.setitem(TABLE, "parts", [Unloadable(weight)])
            assert simulate(simulator, simulator.capture().state, [0]).rewards.item() == weight
            simulator.advised(0)
        assert bar.n == 0


def import_text(name, text, folder, monkeypatch):
    (folder / f"{name}.py").write_text(text)
    monkeypatch.syspath_prepend(folder)
    monkeypatch.delitem(sys.modules, name, raising=False)
    return importlib.import_module(name)


def test_a_module_that_is_reloaded_with_a_new_function_is_followed(tmp_path, monkeypatch):
    text = "from copied_envs import Counter\ndef worth():\n    return 1\n"
    text += "class Reloaded(Counter):\n    def pay(self, action):\n        return worth()\n"
    module = import_text("reloaded_for_child", text, tmp_path, monkeypatch)
    simulator = make_simulator(started(module.Reloaded()), simulator="copy")
    simulator.capture()
    (tmp_path / "reloaded_for_child.py").write_text(
        text.replace("return 1", "return more()\ndef more():\n    return 7")
    )
    importlib.reload(module)
    assert simulate(simulator, simulator.capture().state, [0]).rewards.item() == 7


def test_the_members_of_a_local_enum_and_numpys_settings_reach_the_child():
    class Move(enum.Enum):
        LEFT = (-1,)

        def __init__(self, shift):
            self.shift = shift

    class Moving(Counter):
        def pay(self, action):
            return float(Move.LEFT.shift * (np.geterr()["under"] == "raise"))

    simulator = make_simulator(started(Moving()), simulator="copy")
    with np.errstate(under="raise"):
        assert simulate(simulator, simulator.capture().state, [0]).rewards.item() == -1


class Querying(Counter):
    def pay(self, action):
        return float(action * DATABASE.execute("SELECT price FROM prices").fetchone()[0])


@pytest.mark.parametrize("name", [":memory:", "prices.db"])
def test_a_database_that_steps_read_is_up_to_date_or_refused(name, tmp_path, monkeypatch, either_child):
    monkeypatch.chdir(tmp_path)
    with closing(sqlite3.connect(name, isolation_level=None)) as database:
        monkeypatch.setitem(globals(), "DATABASE", database)
        database.execute("CREATE TABLE prices AS SELECT 1 AS price")
        env = started(Querying())
        agent = StepSwarmAgent(env, seed=0, budget=64)
        if either_child == "spawn":
            with pytest.raises(SimulatorError, match="Connection, which cannot be sent"):
                agent.act(0)
            return
        assert agent.act(0) == 1
        database.execute("UPDATE prices SET price = -1")
        assert agent.act(0) == 0


def test_a_file_edited_after_import_is_not_what_the_child_runs(tmp_path, monkeypatch):
    text = "from copied_envs import Counter\nSIGN = 1\n"
    text += "class Edited(Counter):\n    def pay(self, action):\n        return SIGN * action"
    env = import_text("edited_for_child", text, tmp_path, monkeypatch).Edited()
    (tmp_path / "edited_for_child.py").write_text(
        text.replace("= 1", "= -3").replace("* action", "* action + 7")
    )
    assert_faithful(started(env))


class Fragile:
    def __init__(self):
        self.part = 1

    def __setstate__(self, state):
        raise RuntimeError("it cannot be rebuilt")


def test_an_attribute_that_cannot_be_rebuilt_is_named():
    env = started(Counter())
    env.fragile = Fragile()
    with pytest.raises(SimulatorError, match=r"Counter\.fragile cannot be copied.*cannot be rebuilt"):
        StepSwarmAgent(env, simulator="copy").act(0)


def test_a_module_that_only_pytorch_calls_follows_its_globals(monkeypatch):
    torch = pytest.importorskip("torch")

    class Net(torch.nn.Module):
        def forward(self, ones):
            return WEIGHT * (ones @ ones).mean()

    class Learnt(Counter):
        def start(self):
            self.net = Net()

        def pay(self, action):
            return float(self.net(torch.ones(300, 300)))

    monkeypatch.setattr(torch, "_threads_before", torch.get_num_threads(), raising=False)
    torch.set_num_threads(2)
    env = started(Learnt())
    env.step(0)
    simulator = make_simulator(env)
    for weight in (1.0, 2.0):
        monkeypatch.setitem(globals(), "WEIGHT", weight)
        assert simulate(simulator, simulator.capture().state, [0]).rewards.item() == 300 * weight
    torch.set_num_threads(torch._threads_before)


# States and agents that outlast a child.


def test_states_that_nothing_holds_are_freed():
    env = started(Opaque(gym.make("Pendulum-v1")))
    agent = StepSwarmAgent(env, seed=0, budget=1024, simulator="copy")
    for _ in range(5):
        env.step(agent.act(None))
    assert agent._simulator.remote.resume(lambda host: len(host.objects["states"])) < 512


def test_a_plan_and_a_tree_can_be_read_after_the_agent_is_closed():
    env = Opaque(gym.make("Pendulum-v1"))
    agent = StepSwarmAgent(env, seed=0, budget=256, simulator="copy", history="pruned")
    observation, reward, *_ = env.step(agent.act(*env.reset(seed=0)))
    agent.close()
    decision = agent.last_decision
    assert (decision.plan.rewards[0], *decision.plan.observations[0]) == pytest.approx((reward, *observation))
    assert decision.tree.observations([1])[0] in env.observation_space


class Seller(gym.Env):
    action_space, observation_space = Discrete(2), Box(0, np.inf, (1,), np.float64)

    def __init__(self, noise):
        self.noise = noise

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.sold = 0.0
        return np.zeros(1), {}

    def step(self, offer):
        sold = offer * (1 + (self.noise * self.np_random.random() if self.noise else 0))
        self.sold += sold
        return np.array([self.sold]), sold, False, False, {}


@pytest.mark.slow
@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda agent: pickle.loads(pickle.dumps(agent))])
@pytest.mark.parametrize("simulator", ["compiled", "copy"])
@pytest.mark.parametrize(("kind", "noise"), [(StepSwarmAgent, 0), (StepSwarmAgent, 0.1), (MCTSAgent, 0)])
def test_an_agent_can_be_duplicated_in_mid_episode(duplicate, simulator, kind, noise):
    env = gym.wrappers.TimeLimit(Seller(noise), 5)
    agent = kind(env, seed=0, budget=2048 if noise else 256, simulator=simulator)
    observation = env.step(agent.act(*env.reset(seed=0)))[0]
    twin = duplicate(agent)
    assert (twin.act(observation), agent.act(observation)) == (1, 1)
    assert run_episode(twin.env, twin, seed=1).total_reward >= 5
    assert (twin.last_decision.simulator, env.unwrapped.sold < 2) == (simulator, True)
