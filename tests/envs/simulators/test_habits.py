"""Ordinary habits of people who write their own envs: what a planner does with them, and with their files."""

import csv
import logging
import sqlite3
import tempfile
from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from gymnasium import wrappers
from gymnasium.spaces import Box, MultiDiscrete

from stepswarm.agents import CEMAgent, QLearningAgent, RandomAgent, StepSwarmAgent, compare, run_episode
from stepswarm.envs import SimulatorError
from support import first_decision, mean_return

pytestmark = pytest.mark.usefixtures("either_way")

LOG = None


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


class Cart(gym.Env):
    """Moves up to 0.5 a step, and pays for its distance from 2. The best return is -3."""

    action_space = Box(-1, 1, (1,), np.float32)
    observation_space = Box(-np.inf, np.inf, (1,), np.float64)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if options:
            self.action_space = Box(-options["power"], options["power"], (1,), np.float32)
        self.position = 0.0
        return np.zeros(1), {}

    def step(self, action):
        action *= 0.5
        self.position += float(action[0])
        return np.array([self.position]), -abs(self.position - 2), False, False, {}


class Board(gym.Env):
    """Four diagonal steps lead to the far corner."""

    action_space, observation_space = MultiDiscrete([3, 3]), MultiDiscrete([5, 5])

    def reset(self, *, seed=None, options=None):
        self.cell = np.zeros(2, dtype=np.int64)
        return self.cell, {}

    def step(self, action):
        action -= 1
        self.cell = np.clip(self.cell + action, 0, 4)
        return self.cell, -1.0, bool((self.cell == 4).all()), False, {}


def test_an_env_may_edit_its_action_in_place():
    assert mean_return(wrappers.TimeLimit(Cart(), 10), [0], budget=512) > -5
    env = wrappers.TimeLimit(Board(), 30)
    for agent in (QLearningAgent(env, seed=0, training_steps=10_000), StepSwarmAgent(env, budget=2048)):
        assert run_episode(env, agent, seed=0).total_reward == -4
    assert agent.last_decision.action.tolist() == [2, 2]


@pytest.mark.parametrize("kind", [StepSwarmAgent, CEMAgent, RandomAgent])
def test_an_action_space_set_by_reset_is_obeyed(kind):
    env = wrappers.TimeLimit(Cart(), 10)
    agent = kind(env, seed=0, **({} if kind is RandomAgent else {"budget": 256}))
    for power in (0.1, 0.001):
        assert agent.act(*env.reset(seed=0, options={"power": power})) in env.action_space


class FourValues(Cart):
    def step(self, action):
        observation, reward, done, _, info = super().step(action)
        return observation, reward, done, info


class NoInfo(Cart):
    def reset(self, *, seed=None, options=None):
        return np.append(super().reset(seed=seed)[0], 2.0)


@pytest.mark.parametrize("agent", ["stepswarm", "random"])
@pytest.mark.parametrize(("kind", "method"), [(FourValues, "step"), (NoInfo, "reset")])
def test_the_old_gym_interface_is_named_with_the_remedy(kind, method, agent):
    told = str(compare([kind], [agent], budgets=64, episodes=1, max_steps=5, progress=False))
    assert all(words in told for words in (f"{method}() must return", "old Gym", "shimmy"))


def test_an_env_of_the_old_gym_package_is_named():
    with pytest.raises(TypeError, match="old Gym"):
        StepSwarmAgent(type("Env", (), {"__module__": "gym.core"})())


def append(wrapper):
    with open("log", "a") as file:
        file.write("row\n")


def rewrite(wrapper):
    Path("next").write_text("row\n" * wrapper.count)
    Path("next").replace("log")


WRITERS = {
    "open": append,
    "rename": rewrite,
    "handle": lambda wrapper: print("row", file=wrapper.file, flush=True),
    "csv": lambda wrapper: wrapper.writer.writerow(["row"]),
    "global": lambda wrapper: LOG.write("row\n"),
    "logging": lambda wrapper: logging.getLogger(__name__).warning("row"),
    "pandas": lambda wrapper: pd.DataFrame([["row"]]).to_csv("log", mode="a", header=False),
}


class Logged(gym.Wrapper):
    def __init__(self, env, write, file=None):
        super().__init__(env)
        self.write, self.file, self.count = write, file, 0
        self.writer = file and csv.writer(file)

    def step(self, action):
        self.count += 1
        self.write(self)
        return self.env.step(action)


@pytest.mark.parametrize("write", WRITERS)
@pytest.mark.parametrize("kind", [StepSwarmAgent, QLearningAgent])
def test_only_real_steps_reach_a_log(write, kind, monkeypatch):
    with open("log", "a", buffering=1) as file:
        monkeypatch.setitem(globals(), "LOG", file)
        monkeypatch.setattr(logging.getLogger(__name__), "handlers", [logging.StreamHandler(file)])
        env = Logged(gym.make("CliffWalking-v1"), WRITERS[write], file)
        agent = kind(env, **{"budget" if kind is StepSwarmAgent else "training_steps": 64})
        run_episode(env, agent, seed=0, max_steps=3)
    assert len(Path("log").read_text().splitlines()) == 3
    assert [path.name for path in Path().iterdir()] == ["log"]


@pytest.mark.parametrize("is_replaced", [False, True])
def test_only_real_steps_print(is_replaced, capsys, monkeypatch):
    if is_replaced:
        monkeypatch.setattr("builtins.print", lambda *values, own=print, **options: own(*values, **options))
    env = Logged(gym.make("CartPole-v1"), lambda wrapper: print("row"))
    run_episode(env, StepSwarmAgent(env, budget=64), seed=0, max_steps=3)
    assert capsys.readouterr().out == "row\n" * 3


def test_a_database_is_not_written():
    def insert(wrapper):
        with sqlite3.connect("log.db") as database:
            database.execute("INSERT INTO steps VALUES (1)")

    sqlite3.connect("log.db").execute("CREATE TABLE steps (number)")
    with pytest.raises(SimulatorError, match="readonly database"):
        first_decision(Logged(gym.make("CartPole-v1"), insert))
    assert sqlite3.connect("log.db").execute("SELECT * FROM steps").fetchall() == []


def test_state_kept_in_a_file_is_refused_and_scratch_files_are_allowed():
    def count(wrapper):
        Path("count").write_text(Path("count").read_text() + ".")

    def scratch(wrapper):
        with tempfile.TemporaryDirectory(dir=".") as folder:
            Path(folder, "input").write_text("1")
            assert Path(folder, "input").read_text() == "1"

    Path("count").touch()
    with pytest.raises(SimulatorError, match="reads back"):
        first_decision(Logged(gym.make("CartPole-v1"), count))
    assert first_decision(Logged(gym.make("CartPole-v1"), scratch), budget=64).simulator == "copy"
    assert [(path.name, path.read_text()) for path in Path().iterdir()] == [("count", "")]


class Opening(Cart):
    """Opens its log as it is built, and has a handle, for which a second env has to be built."""

    def __init__(self):
        self.log, self.handle = open("log", "w", buffering=1), (each for each in ())  # noqa: SIM115

    def get_state(self):
        return self.position

    def set_state(self, position):
        self.position = position


def test_a_second_env_does_not_truncate_the_first_ones_log():
    env = Opening()
    with env.log:
        env.log.write("an hour of results\n")
        assert first_decision(env, budget=64).simulator == "get_state"
    assert Path("log").read_text() == "an hour of results\n"
