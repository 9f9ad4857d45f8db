"""What a constructor draws at random is hidden, unless its arguments fix it."""

import random

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.registration import EnvSpec
from gymnasium.spaces import Discrete

from stepswarm.agents import StepSwarmAgent
from stepswarm.envs import make_simulator


class Arms(gym.Env):
    action_space, observation_space = Discrete(5), Discrete(2)

    def __init__(self, seed=None):
        self.best = int(np.random.default_rng(seed).integers(5))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        return int(action == self.best), float(action == self.best), False, False, {}


class Logged(Arms):
    def __init__(self, log):
        self.log, self.best = log, random.randrange(5)
        with log.open("a") as file:
            file.write("built")


def made(**arguments):
    return gym.make(EnvSpec("Arms-v0", Arms, max_episode_steps=8), **arguments)


def first_decision(env, **options):
    agent = StepSwarmAgent(env, seed=0, budget=256, simulator="copy", **options)
    agent.act(*env.reset(seed=0))
    return agent


def test_a_draw_is_hidden_until_it_is_shown_and_then_known_in_later_episodes():
    simulator = make_simulator(env := made(), simulator="copy")
    best, beliefs = env.unwrapped.best, []
    for _ in range(2):
        simulator.note_reset()
        simulator.verify(2048, *env.reset(seed=0))
        beliefs.append(simulator.marginals["Arms.best"])
        simulator.advised(best)
        simulator.verify(2048, env.step(best)[0])
    assert beliefs[0] == pytest.approx((2, np.sqrt(2)), abs=0.2)
    assert beliefs[1] == (best, 0)


def test_the_users_files_are_left_alone_and_the_draw_can_be_granted(tmp_path, capsys):
    env = gym.wrappers.TimeLimit(Logged(tmp_path / "log"), 8)
    assert first_decision(env).sees == "observations"
    assert "has not shown Logged.best" in capsys.readouterr().err
    assert first_decision(env, known=("best",)).last_decision.action == env.unwrapped.best
    assert (tmp_path / "log").read_text() == "built"


def test_a_seeded_draw_is_known_and_one_that_may_be_seeded_is_said_to_be_read(capsys):
    agent = first_decision(env := made(seed=3))
    assert (agent.sees, agent.last_decision.action) == ("present state", env.unwrapped.best)
    assert not capsys.readouterr().err
    assert first_decision(gym.wrappers.TimeLimit(Arms(3), 8)).sees == "secrets too"
    assert "Arms() could not be run again" in capsys.readouterr().err


class Catalogue(Arms):
    def __init__(self):
        self.prices = self.np_random.random(1000)
        self.best = int(self.prices[:5].argmax())


def test_a_table_that_no_belief_could_follow_is_said_to_be_read(capsys):
    assert first_decision(gym.wrappers.TimeLimit(Catalogue(), 8)).sees == "secrets too"
    assert "large table" in capsys.readouterr().err
