import copy
import math

import gymnasium as gym
import numba
import numpy as np
import pytest
from gymnasium import wrappers
from gymnasium.envs.classic_control import CartPoleEnv
from hypothesis import given
from hypothesis import strategies as st

from plain_envs import Opaque
from stepswarm.agents import StepSwarmAgent
from stepswarm.envs import make_simulator
from stepswarm.envs.simulators.choice import compiled_ids
from stepswarm.envs.simulators.families.control_kernels import cosine_and_sine
from support import dense_model, simulate

CONTROL = [
    ("CartPole-v1", {}),
    (
        "CartPole-v1",
        {"length": 0.9, "force_mag": 4, "kinematics_integrator": "semi", "_sutton_barto_reward": True},
    ),
    ("Pendulum-v1", {}),
    ("Pendulum-v1", {"g": 3.0, "m": 0.4, "l": 1.3, "max_speed": 5, "max_torque": 1.5, "dt": 0.07}),
    ("Acrobot-v1", {}),
    (
        "Acrobot-v1",
        {"LINK_MASS_2": 0.6, "LINK_LENGTH_1": 1.2, "book_or_nips": "nips", "AVAIL_TORQUE": [-4, 1, 5]},
    ),
    ("Acrobot-v1", {"torque_noise_max": 0.7}),
    ("MountainCar-v0", {}),
    ("MountainCar-v0", {"force": 0.004, "gravity": 0.002, "goal_velocity": 0.01}),
    ("MountainCarContinuous-v0", {}),
    ("MountainCarContinuous-v0", {"power": 0.006, "goal_position": 0.3, "max_action": 0.8}),
]


@numba.njit
def both(angle):
    return cosine_and_sine(angle, None)


@given(st.floats(-2000, 2000))
def test_our_sine_and_cosine_are_the_librarys(angle):
    assert both(angle) == pytest.approx((math.cos(angle), math.sin(angle)), abs=1e-15, rel=0)


@pytest.mark.parametrize(("name", "changes"), CONTROL)
def test_classic_control_steps_as_gymnasium_does(name, changes):
    env = gym.make(name)
    simulator = make_simulator(env)
    vars(env.unwrapped).update(changes)
    # MountainCarContinuous keeps float32, but for the first step after a reset.
    tolerance = 1e-7 if "Continuous" in name else 1e-11
    env.action_space.seed(0)
    env.reset(seed=0)
    for step in range(1500):
        if step % 17 == 0:
            action = env.action_space.sample()
        noise = copy.deepcopy(env.np_random).random()
        outcome = simulate(simulator, simulator.capture().state, [action], noise)
        _, reward, terminated, truncated, _ = env.step(action)
        state = np.array(env.unwrapped.state, dtype=float)
        np.testing.assert_allclose(outcome.states[0, : len(state)], state, atol=tolerance, rtol=0)
        assert (outcome.rewards[0, 0], outcome.ended[0]) == (pytest.approx(reward, abs=tolerance), terminated)
        if terminated or truncated:
            env.reset()
    assert (simulator.name, simulator.random) == ("classic-control", "torque_noise_max" in changes)


def test_walkers_stop_at_their_own_length_or_ending():
    env = gym.make("CartPole-v1")
    env.reset(seed=0)
    simulator = make_simulator(env)
    states = simulator.capture().state.repeat(3, axis=0)
    outcome = simulator.advance(states, np.ones((30, 3, 1)), np.array([0, 2, 30]), np.zeros((30, 3)))
    fall = next(step for step in range(1, 30) if env.step(1)[2])
    assert outcome.steps.tolist() == outcome.rewards.sum(axis=0).tolist() == [0, 2, fall]
    assert outcome.ended.tolist() == [False, False, True]
    np.testing.assert_allclose(outcome.states[[0, 2]], [states[0], env.unwrapped.state])
    with pytest.raises(ValueError, match="disagree"):
        simulator.advance(states, np.ones((30, 3, 1)), np.array([0, 2, 31]), np.zeros((30, 3)))


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("FrozenLake-v1", {}),
        ("FrozenLake8x8-v1", {"success_rate": 1, "reward_schedule": (5, -3, -1)}),
        ("CliffWalkingSlippery-v1", {}),
        ("Taxi-v4", {"is_rainy": True}),
        ("stepswarm/RandomMDP-v0", {"terminal_states": [3]}),
        ("stepswarm/Program-v0", {}),
    ],
)
def test_tables_and_programs_step_as_the_env_does(name, options):
    env = gym.make(name, **options)
    simulator = make_simulator(env)
    env.action_space.seed(0)
    env.reset(seed=0)
    for _ in range(400):
        action, noise = env.action_space.sample(), copy.deepcopy(env.np_random).random()
        outcome = simulate(simulator, simulator.capture().state, [action], noise)
        _, reward, terminated, truncated, info = env.step(action)
        np.testing.assert_array_equal(outcome.states, simulator.capture().state)
        assert (outcome.rewards[0, 0], outcome.ended[0]) == (reward, terminated)
        if "action_mask" in info:
            np.testing.assert_array_equal(outcome.masks[0], np.hstack(info["action_mask"]))
        if terminated or truncated:
            env.reset()


def test_an_edit_to_a_table_is_seen_in_mid_episode():
    env = gym.make("FrozenLake-v1", desc=["GSF"], is_slippery=False)
    agent = StepSwarmAgent(env, seed=0, budget=1024)
    observation, _ = env.reset(seed=0)
    env.step(3)
    assert agent.act(observation) == 0
    env.step(3)
    dense_model(env)[1][0][0] = (1.0, 0, -1, True)
    dense_model(env)[1][2][0] = (1.0, 2, 1, True)
    assert agent.act(observation) == 2


def test_every_listed_id_has_a_compiled_simulator():
    names = [name for name in compiled_ids() if name not in ("stepswarm/Tabular-v0", "CartPole-v0")]
    assert {make_simulator(gym.make(name)).name for name in names} == {
        "classic-control",
        "toy-text",
        "tabular",
        "program",
        "function",
    }


class Subclass(CartPoleEnv):
    pass


def patched(env):
    step = env.unwrapped.step
    env.unwrapped.step = lambda action: step(1 - action)
    return env


@pytest.mark.parametrize(
    ("change", "compiled"),
    [
        (wrappers.RecordEpisodeStatistics, True),
        (wrappers.NormalizeObservation, True),
        (lambda env: wrappers.TimeLimit(wrappers.FrameStackObservation(env, 2), 9), True),
        (lambda env: Subclass(), False),
        (lambda env: wrappers.TransformReward(env, abs), False),
        (lambda env: wrappers.StickyAction(env, 0.2), False),
        (Opaque, False),
        (patched, False),
        (lambda env: gym.make("Taxi-v4", fickle_passenger=True), False),
    ],
)
def test_a_compiled_simulator_is_used_only_where_it_applies(change, compiled):
    assert (make_simulator(change(gym.make("CartPole-v1"))).name == "classic-control") == compiled
    assert make_simulator(change(gym.make("CartPole-v1"))).name != "toy-text"


def test_an_option_changed_after_the_agent_is_built_changes_the_simulator():
    env = gym.make("Taxi-v4")
    agent = StepSwarmAgent(env, seed=0, budget=256)
    agent.act(*env.reset(seed=0))
    assert agent.last_decision.simulator == "toy-text"
    env.unwrapped.fickle_passenger = True
    agent.act(*env.reset(seed=0))
    assert agent.last_decision.simulator != "toy-text"
