"""Real packages, whose own steps are the independent answer. `.ci/run` installs them."""

import copy

import gymnasium as gym
import numpy as np
import pytest

from stepswarm.agents import RandomAgent, StepSwarmAgent
from stepswarm.envs import make_simulator
from stepswarm.envs.simulators.copy.features import stack_features
from stepswarm.scripts.benchmarks.packages import TASKS, play

pytestmark = [pytest.mark.slow, pytest.mark.packages]


def make(name):
    pytest.importorskip(TASKS[name].id.partition(":")[0])
    return gym.make(TASKS[name].id)


@pytest.mark.parametrize(
    ("name", "kind", "tolerance"),
    [
        ("PointMaze", "mujoco", 0),
        ("dm_control", "mujoco", 0),
        ("highway", "copy", 0),
        ("PushT", "pymunk", 0.5),
    ],
)
def test_a_walker_follows_the_real_env_whatever_others_do(name, kind, tolerance):
    env = make(name)
    observation, info = env.reset(seed=0)
    env.action_space.seed(0)
    simulator = make_simulator(env, sees="state")
    states = root = simulator.capture(observation, info).state
    assert simulator.name == kind
    assert simulator.state_bytes < 10**6
    for _ in range(3 if name == "highway" else 12):
        action, other = (simulator.codec.encode(env.action_space.sample()) for _ in range(2))
        simulator.advance(root, other[None, None], np.ones(1, np.int64), np.zeros((1, 1)))
        outcome = simulator.advance(states, action[None, None], np.ones(1, np.int64), np.zeros((1, 1)))
        observation, reward, *_ = env.step(simulator.codec.decode(action))
        np.testing.assert_allclose(outcome.features, stack_features([observation]), atol=tolerance + 1e-9)
        assert outcome.rewards.item() == pytest.approx(reward, abs=tolerance / 50 + 1e-9)
        states = outcome.states


@pytest.mark.parametrize(("name", "seed"), [("PointMaze", 0), ("PushT", 0)])
def test_play_beats_random(name, seed):
    env, task = make(name), TASKS[name]._replace(max_steps=40 if name == "PointMaze" else 12)
    own = play(env, StepSwarmAgent(env, budget=1024), task, seed)[0]
    assert own > np.mean([play(env, RandomAgent(env), task, seed)[0] for _ in range(3)]) + 0.5


def test_the_rest_of_the_bag_of_pieces_is_not_foreseen():
    env, actions = make("Tetris"), []
    for is_swapped in (False, True):
        observation, info = env.reset(seed=1)
        bag = env.unwrapped.randomizer.bag
        bag[5:] = copy.copy(bag[5:][:: -1 if is_swapped else 1])
        agent = StepSwarmAgent(env, seed=0, budget=512)
        actions.append((agent.act(observation, info), agent.last_decision.expected_return))
        assert list(agent._simulator.hidden) == ["Tetris.randomizer.bag"]
    assert actions[0] == actions[1]


def test_recorded_prices_that_are_still_to_come_change_no_decision():
    decisions = []
    for factor in (1.0, 3.0):
        env = make("anytrading")
        base = env.unwrapped
        observation, info = env.reset(seed=0)
        base.prices[base._current_tick + 1 :] *= factor
        base.signal_features[base._current_tick + 1 :] *= factor
        agent = StepSwarmAgent(env, seed=0, budget=512)
        decisions.append((agent.act(observation, info), agent.last_decision.expected_return))
    assert decisions[0] == decisions[1]
