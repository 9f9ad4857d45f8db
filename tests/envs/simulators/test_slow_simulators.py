"""`time_limit`, `replan_every` and `workers`."""

import itertools
import multiprocessing
import os
import signal
import time

import gymnasium as gym
import numpy as np
import psutil
import pytest

from plain_envs import Opaque, SlipperyGrid, Strict
from stepswarm.agents import StepSwarmAgent, run_episode
from stepswarm.envs import SimulatorError
from stepswarm.envs.simulators import general
from stepswarm.envs.simulators.copy import workers
from stepswarm.planner import Settings, StepSwarm
from support import Line

pytestmark = pytest.mark.usefixtures("either_way")


def decisions(env, n_steps, **settings):
    agent, (observation, info) = StepSwarmAgent(env, seed=0, **settings), env.reset(seed=0)
    for _ in range(n_steps):
        observation, _, terminated, truncated, info = env.step(agent.act(observation, info))
        yield agent.last_decision
        if terminated or truncated:
            break
    agent.close()


@pytest.mark.parametrize("random", [False, True])
def test_time_limit_sizes_the_search(monkeypatch, random):
    # On this clock each simulated step takes a millisecond.
    line = Line()
    line.random = random
    monkeypatch.setattr(time, "perf_counter", lambda: line.steps / 1000)
    planner = StepSwarm(line, Settings(time_limit=0.5), seed=0)
    for elapsed in range(6):
        decision = planner.decide(line.root(elapsed=elapsed))
        assert (100 if random else 200) < decision.simulated_steps <= 500
        assert random or decision.action == 1


def test_a_search_that_slows_down_is_cut_short(monkeypatch):
    line = Line()
    monkeypatch.setattr(time, "perf_counter", lambda: line.steps * 1e-9 + max(0, line.steps - 100) / 1000)
    assert StepSwarm(line, Settings(time_limit=0.5), seed=0).decide(line.root()).simulated_steps < 2000


@pytest.mark.parametrize("name", ["CartPole-v1", "FrozenLake-v1", "Taxi-v4"])
def test_an_impossible_time_limit_still_gives_legal_actions(name):
    env = gym.make(name)
    assert all(decision.action in env.action_space for decision in decisions(env, 5, time_limit=1e-6))


def test_replan_every_saves_steps_and_still_plays_well():
    steps = [decision.simulated_steps for decision in decisions(gym.make("Pendulum-v1"), 12, replan_every=4)]
    assert [count > 1000 for count in steps] == [True, False, False, False] * 3
    for name, floor in (("CartPole-v1", 500), ("CliffWalking-v1", -13)):
        env = gym.make(name)
        assert run_episode(env, StepSwarmAgent(env, replan_every=5), seed=0).total_reward == floor


def test_a_surprise_brings_the_next_search_forward():
    env = gym.make("CartPole-v1")
    agent, (observation, _) = StepSwarmAgent(env, seed=0, replan_every=10), env.reset(seed=0)
    env.step(agent.act(observation))
    env.unwrapped.state = np.array([0, 0, 0.1, 0.5])
    agent.act(observation)
    assert agent.last_decision.simulated_steps > 1000


@pytest.mark.parametrize("drift", [False, True])
def test_masks_and_limits_hold_between_searches(drift):
    env = gym.wrappers.TimeLimit(Strict(drift=drift), 12)
    agent = StepSwarmAgent(env, replan_every=3, budget=256)
    assert max(run_episode(env, agent, seed=seed).steps for seed in range(4)) == 12


@pytest.mark.parametrize(
    "make",
    [
        SlipperyGrid,
        lambda: Opaque(gym.make("Pendulum-v1")),
        lambda: gym.wrappers.TimeLimit(Strict(drift=True), 12),
    ],
)
def test_workers_give_the_results_of_one_and_are_cleaned_up(make):
    others = set(multiprocessing.active_children())  # joblib keeps its own for a while.
    runs = [
        [(each.votes, each.simulated_steps) for each in decisions(make(), 4, budget=512, workers=workers)]
        for workers in (1, 2, 3)
    ]
    assert all(first == second for first, second in itertools.pairwise(runs))
    assert set(multiprocessing.active_children()) <= others


class Hazard(Opaque):
    """In a worker, each step sends `sent` to the worker itself or to its parent."""

    def __init__(self, sent, to_parent):
        super().__init__(gym.make("Pendulum-v1"))
        self.sent, self.to_parent, self.home = int(sent), to_parent, os.getpid()

    def step(self, action):
        if os.getpid() != self.home:
            os.kill(self.home if self.to_parent else os.getpid(), self.sent)
            time.sleep(60)
        return super().step(action)


@pytest.mark.parametrize(
    ("sent", "to_parent", "error"),
    [(signal.SIGKILL, False, SimulatorError), (signal.SIGINT, True, KeyboardInterrupt)],
)
def test_a_dead_worker_or_ctrl_c_leaves_no_process(sent, to_parent, error):
    others = set(multiprocessing.active_children())
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(error):
            list(decisions(Hazard(sent, to_parent), 1, budget=256, workers=2))
    finally:
        signal.signal(signal.SIGINT, previous)
    assert set(multiprocessing.active_children()) <= others


class Busy(gym.Env):
    """Each step makes `n_calls` calls."""

    action_space = gym.spaces.Discrete(3)
    observation_space = gym.spaces.Box(-np.inf, np.inf, (1,), np.float64)

    def __init__(self, n_calls):
        self.n_calls = n_calls

    def reset(self, *, seed=None, options=None):
        self.x = 0.0
        return np.zeros(1), {}

    def step(self, action):
        for _ in range(self.n_calls):
            self.x = abs(self.x)
        self.x += 0.37 * action
        return np.array([self.x]), -abs(self.x - 2), False, False, {}


def test_the_default_budget_of_a_copy_follows_the_calls_of_a_step():
    spent = [next(decisions(Busy(n_calls), 1, simulator="copy")).simulated_steps for n_calls in (0, 4000)]
    assert 4096 < spent[0] <= 8192
    assert 512 < spent[1] <= 1024


def test_a_slow_copy_is_shared_by_default_with_the_same_votes(monkeypatch):
    monkeypatch.setattr(general, "default_cores", lambda: 2)
    monkeypatch.setattr(workers.Payoff, "is_worth_sharing", lambda self, jobs: True)
    votes = []
    n_processes = []
    for count in (1, None):
        before = set(psutil.Process().children(recursive=True))
        for decision in decisions(Busy(10), 2, simulator="copy", budget=256, workers=count):
            votes.append(decision.votes)
            started = set(psutil.Process().children(recursive=True)) - before
        n_processes.append(len(started))
    assert votes[:2] == votes[2:]
    assert n_processes == [1, 2]
