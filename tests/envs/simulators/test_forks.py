"""Envs that pickle cannot copy: by `copy.deepcopy`, or else in forks."""

import os
import signal
import subprocess
import sys
import time
import weakref
from contextlib import closing

import gymnasium as gym
import numpy as np
import psutil
import pygame
import pytest
import simpy

from stepswarm.agents import StepSwarmAgent, run_episode
from stepswarm.envs import SimulatorError, check_simulator, make_simulator
from stepswarm.planner import Settings, Swarm
from stepswarm.scripts.benchmarks.dispatching import Shop

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="forks need Linux")


class Solver:
    def __call__(self, x, push):
        return 0.9 * x + push

    def __deepcopy__(self, memo):
        return Solver()

    def __reduce_ex__(self, protocol):
        raise TypeError("a Solver cannot be pickled")


class Solved(gym.Env):
    action_space = gym.spaces.Discrete(3)
    observation_space = gym.spaces.Box(-np.inf, np.inf, (1,), np.float64)

    def reset(self, *, seed=None, options=None):
        self.solver = Solver()
        self.x = 5.0
        return np.array([self.x]), {}

    def step(self, action):
        self.x = self.solver(self.x, action - 1)
        return np.array([self.x]), -abs(self.x), False, False, {}


class Counter(gym.Env):
    """A customer comes each minute. Opening serves all and costs 5; each one left waiting costs 3."""

    action_space = gym.spaces.Discrete(2)
    observation_space = gym.spaces.Discrete(8)

    def __init__(self, log=None):
        self.log = log

    def reset(self, *, seed=None, options=None):
        self.clock = simpy.Environment()
        self.waiting = 0
        self.clock.process(self.arrivals())
        return 0, {}

    def arrivals(self):
        while True:
            self.waiting += 1
            yield self.clock.timeout(1)

    def step(self, action):
        self.clock.run(until=self.clock.now + 1)
        self.waiting *= 1 - action
        if self.log:
            with open(self.log, "a") as file:
                file.write("step\n")
        return self.waiting, -5.0 * action - 3 * self.waiting, False, self.clock.now >= 4, {}


def test_an_object_that_only_deepcopy_can_copy_needs_no_fork():
    env = Solved()
    agent = StepSwarmAgent(env, seed=0, budget=256, simulator="copy")
    assert agent.act(*env.reset()) == 0
    assert env.x == 5


class Part:
    """It refers weakly to its owner, as a view of a networkx graph does."""

    def __init__(self, owner):
        self.owner = weakref.ref(owner)

    def __getstate__(self):
        return self.owner()

    __setstate__ = __init__


class Whole:
    def __init__(self):
        self.part = Part(self)
        self.price = 2.0


def test_a_weak_reference_is_not_taken_for_hidden_state():
    class Owning(Solved):
        def reset(self, *, seed=None, options=None):
            self.whole = Whole()
            return np.zeros(1), {}

        def step(self, action):
            return np.zeros(1), action * self.whole.part.owner().price, True, False, {}

    env = Owning()
    agent = StepSwarmAgent(env, seed=0, budget=64, simulator="copy")
    assert agent.act(*env.reset()) == 2
    assert agent.sees == "present state"


def test_a_step_that_reads_a_pygame_surface_is_forked():
    class Painted(Solved):
        def reset(self, *, seed=None, options=None):
            self.board = pygame.Surface((3, 1))
            self.board.set_at((1, 0), "red")
            return np.zeros(1), {}

        def step(self, action):
            return np.zeros(1), self.board.get_at((action, 0)).r, True, False, {}

    env = Painted()
    agent = StepSwarmAgent(env, seed=0, budget=64)
    assert agent.act(*env.reset()) == 1
    assert agent.last_decision.simulator == "fork"


@pytest.mark.slow
def test_running_generators_are_played_optimally_and_no_simulated_step_is_logged(tmp_path):
    env = Counter(tmp_path / "log")
    before = set(psutil.Process().children(recursive=True))
    agent = StepSwarmAgent(env, seed=0, budget=256)
    assert run_episode(env, agent, seed=0).total_reward == -16  # Opening at every second minute.
    assert agent.last_decision.simulator == "fork"
    assert (tmp_path / "log").read_text() == "step\n" * 4
    agent.close()
    assert set(psutil.Process().children(recursive=True)) <= before


def test_check_names_forks_and_a_forced_copy_is_refused():
    env = Counter()
    observation, info = env.reset()
    assert check_simulator(env, info).simulator == "fork"
    with pytest.raises(SimulatorError, match="cannot be copied"):
        StepSwarmAgent(env, budget=64, simulator="copy").act(observation, info)


def test_a_search_gets_forks_too():
    env = Counter()
    env.reset()
    with closing(make_simulator(env)) as simulator:
        assert simulator.name == "fork"
        path = Swarm(simulator, settings=Settings(budget=128), seed=0).run()
    assert path.ended
    assert path.rewards.tolist() == [env.step(int(action))[1] for (action,) in path.actions]


def test_events_that_are_already_drawn_have_to_be_granted():
    env = Shop()
    observation, info = env.reset(seed=0)
    with pytest.raises(SimulatorError, match='sees="state"'):
        StepSwarmAgent(env, budget=128).act(observation, info)
    agent = StepSwarmAgent(env, budget=128, sees="state")
    assert env.action_masks()[agent.act(observation, info)]
    assert agent.sees == "secrets too"


def test_future_draws_follow_the_noise_and_not_the_envs_generator():
    def rewards(is_reseeded, noise):
        env = Shop()
        observation, info = env.reset(seed=1)
        if is_reseeded:
            env.np_random.bit_generator.advance(99)
        simulator = make_simulator(env, sees="state", simulator="fork")
        root = simulator.capture(observation, info).state
        outcome = simulator.advance(root, np.zeros((8, 1, 1)), np.full(1, 8), np.full((8, 1), noise))
        simulator.close()
        return outcome.features.tolist()

    assert rewards(False, 0.3) == rewards(True, 0.3)
    assert rewards(False, 0.3) != rewards(False, 0.6)


def test_a_state_whose_process_has_moved_on_is_replayed_and_counted():
    env = Counter()
    simulator = make_simulator(env, simulator="fork")

    def wait(states):
        return simulator.advance(states, np.zeros((1, 1, 1)), np.ones(1, np.int64), np.zeros((1, 1)))

    first = wait(simulator.capture(*env.reset()).state).states
    outcomes = [wait(first), wait(first)]
    assert [outcome.rewards.item() for outcome in outcomes] == [-6, -6]
    assert [outcome.n_trials for outcome in outcomes] == [0, 1]
    simulator.close()


@pytest.mark.slow
def test_no_fork_outlives_a_killed_program():
    program = (
        "from stepswarm.agents import StepSwarmAgent\n"
        "from stepswarm.scripts.benchmarks.dispatching import Shop\n"
        "env = Shop()\n"
        "agent = StepSwarmAgent(env, budget=256, sees='state')\n"
        "agent.act(*env.reset(seed=0))\n"
        "print(flush=True)\n"
        "input()\n"
    )
    with subprocess.Popen(
        [sys.executable, "-c", program], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as user:
        user.stdout.readline()
        groups = {os.getpgid(child.pid) for child in psutil.Process(user.pid).children()}
        assert len(_members(groups)) > len(groups)
        user.send_signal(signal.SIGKILL)
    deadline = time.monotonic() + 60
    while _members(groups) and time.monotonic() < deadline:
        time.sleep(0.1)
    assert not _members(groups)


def _members(groups):
    found = []
    for process in psutil.process_iter(["status"]):
        try:
            if process.info["status"] != psutil.STATUS_ZOMBIE and os.getpgid(process.pid) in groups:
                found.append(process)
        except ProcessLookupError:
            continue
    return found
