"""gymnax envs whose steps and observations are more than `step_env` and the state tell."""

import numpy as np
import pytest

from stepswarm.agents import StepSwarmAgent, run_episode
from stepswarm.envs import make_simulator

gymnax = pytest.importorskip("gymnax")
jnp = pytest.importorskip("jax.numpy")
environment = pytest.importorskip("gymnax.environments.environment")
spaces = pytest.importorskip("gymnax.environments.spaces")
to_gymnasium = pytest.importorskip("gymnax.wrappers.gym").GymnaxToGymWrapper
pytestmark = [pytest.mark.slow, pytest.mark.packages]


class Corridor(environment.Environment):
    """It pays 1 for action 1, and shows the last action."""

    default_params, name = environment.EnvParams(max_steps_in_episode=4), "Corridor"

    def observe(self, key, state, action, params):
        return jnp.array([state.time, 0 if action is None else action], jnp.float32)

    def reset_env(self, key, params):
        state = environment.EnvState(time=jnp.int32(0))
        return self.observe(key, state, None, params), state

    def step_env(self, key, state, action, params):
        state = state.replace(time=state.time + 1)
        return self.observe(key, state, action, params), state, 1.0 * action, jnp.bool_(False), {}

    def action_space(self, params=None):
        return spaces.Discrete(2)

    def observation_space(self, params):
        return spaces.Box(0, 9, (2,))


class Tolled(Corridor):
    def step(self, key, state, action, params=None):
        observation, state, reward, *rest = super().step(key, state, action, params)
        return observation, state, reward - 3 * action, *rest


class Mirrored(Corridor):
    def step(self, key, state, action, params=None):
        observation, *rest = super().step(key, state, 1 - action, params)
        return 2 * observation, *rest


class Echoing(Corridor):
    """Its step shows what `observe` does not."""

    def step_env(self, key, state, action, params):
        observation, *rest = super().step_env(key, state, action, params)
        return observation + 5, *rest


def test_a_gymnax_env_that_overrides_step_is_planned_with_it():
    env = to_gymnasium(Tolled())
    assert run_episode(env, StepSwarmAgent(env, seed=0, budget=128), seed=0).total_reward == 0


@pytest.mark.parametrize("make", [Corridor, Tolled, Mirrored, Echoing])
def test_predictions_are_the_envs_own_steps(make):
    env = to_gymnasium(make())
    plan = StepSwarmAgent(env, seed=0).evaluate([1, 0, 1], env.reset(seed=0)[0])
    observations, rewards, *_ = zip(*map(env.step, [1, 0, 1]), strict=True)
    assert np.array_equal(plan.observations, observations)
    assert plan.total_reward == sum(rewards)


def test_a_root_shows_what_the_last_step_did_and_play_stays_on_the_device():
    env = to_gymnasium(Corridor())
    agent = StepSwarmAgent(env, seed=0, budget=128)
    assert run_episode(env, agent, seed=0).total_reward == 4
    assert agent._simulator.name == "jax"
    env.reset(seed=0)
    simulator = make_simulator(env)
    assert simulator.observe(simulator.capture(env.step(1)[0]).state)[0].tolist() == [1, 1]


@pytest.mark.parametrize("name", ["CartPole-v1", "Breakout-MinAtar"])
def test_an_observation_that_the_state_tells_is_not_kept(name):
    env = to_gymnasium(*gymnax.make(name))
    simulator = make_simulator(env)
    simulator.capture(*env.reset(seed=0))
    assert not simulator._device.program.keeps_observation
