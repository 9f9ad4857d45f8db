"""A gymnax env is planned with its own step and observation."""

import numpy as np
import pytest

from stepswarm.agents import StepSwarmAgent, run_episode
from stepswarm.envs import make_simulator

pytestmark = [pytest.mark.slow, pytest.mark.packages]


def to_gymnasium(*arguments):
    return pytest.importorskip("gymnax.wrappers.gym").GymnaxToGymWrapper(*arguments)


def make(name):
    return to_gymnasium(getattr(pytest.importorskip("gymnax_envs"), name)())


def test_a_gymnax_env_that_overrides_step_is_planned_with_it():
    env = make("Tolled")
    assert run_episode(env, StepSwarmAgent(env, seed=0, budget=128), seed=0).total_reward == 0


@pytest.mark.parametrize("name", ["Corridor", "Tolled", "Mirrored", "Echoing"])
def test_predictions_are_the_envs_own_steps(name):
    env = make(name)
    plan = StepSwarmAgent(env, seed=0).evaluate([1, 0, 1], env.reset(seed=0)[0])
    observations, rewards, *_ = zip(*map(env.step, [1, 0, 1]), strict=True)
    assert np.array_equal(plan.observations, observations)
    assert plan.total_reward == sum(rewards)


def test_a_root_shows_what_the_last_step_did_and_play_stays_on_the_device():
    env = make("Corridor")
    agent = StepSwarmAgent(env, seed=0, budget=128)
    assert run_episode(env, agent, seed=0).total_reward == 4
    assert agent._simulator.name == "jax"
    env.reset(seed=0)
    simulator = make_simulator(env)
    assert simulator.observe(simulator.capture(env.step(1)[0]).state)[0].tolist() == [1, 1]


@pytest.mark.parametrize("name", ["CartPole-v1", "Breakout-MinAtar"])
def test_an_observation_that_the_state_tells_is_not_kept(name):
    env = to_gymnasium(*pytest.importorskip("gymnax").make(name))
    simulator = make_simulator(env)
    simulator.capture(*env.reset(seed=0))
    assert not simulator._device.program.keeps_observation
