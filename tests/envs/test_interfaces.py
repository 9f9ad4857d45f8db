"""An env with another interface than Gymnasium's is told so, and any other error is left as it is."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import wrappers
from gymnasium.spaces import Box

from stepswarm.agents import StepSwarmAgent
from stepswarm.envs import SimulatorError
from stepswarm.envs.inspection.conventions import InterfaceError, reset_env, step_env

ACTION = np.zeros(1)


class Five(gym.Env):
    action_space = observation_space = Box(-1, 1, (1,), np.float64)

    def reset(self, *, seed=None, options=None):
        self.n_steps = 0
        return np.zeros(1), {}

    def step(self, action):
        return np.zeros(1), 0.0, False, False, {}


class Four(Five):
    def step(self, action):
        self.n_steps += 1
        return np.zeros(1), 0.0, False, {}


class Six(Five):
    def step(self, action):
        self.n_steps += 1
        return np.zeros(1), 0.0, abs(action[0]), False, False, {}


class Later(gym.Wrapper):
    def step(self, action):
        result = self.env.step(action)
        observation, reward, terminated, truncated, info = result
        return observation, reward, terminated, truncated, info


class OldWrapper(gym.Wrapper):
    def step(self, action):
        observation, reward, done, info = self.env.step(action)
        return observation, reward, done, info


WRAPPINGS = {
    "bare": lambda env: env,
    "limit": lambda env: wrappers.TimeLimit(env, 5),
    "make": lambda env: wrappers.TimeLimit(wrappers.OrderEnforcing(wrappers.PassiveEnvChecker(env)), 5),
    "reward": lambda env: wrappers.TransformReward(env, abs),
    "own": Later,
}


@pytest.mark.filterwarnings("ignore:.*old step API")
@pytest.mark.parametrize("wrapping", WRAPPINGS)
@pytest.mark.parametrize(
    ("kind", "told", "untold"), [(Four, "four.*old Gym", "cost"), (Six, "six.*cost", "old")]
)
def test_a_wrong_number_of_values_is_explained_with_no_further_step(kind, told, untold, wrapping):
    env = WRAPPINGS[wrapping](kind())
    env.reset()
    with pytest.raises(InterfaceError, match=told) as caught:
        step_env(env, ACTION)
    assert untold not in str(caught.value)
    assert env.unwrapped.n_steps == 1


@pytest.mark.parametrize("wrapping", WRAPPINGS)
def test_a_step_with_six_values_is_told_where_the_cost_goes(wrapping):
    env = WRAPPINGS[wrapping](Six())
    with pytest.raises(SimulatorError, match=r'info\["cost"\]'):
        StepSwarmAgent(env, seed=0, cost_limit=2, horizon=5).act(*env.reset(seed=0))


def test_a_count_that_the_source_does_not_show_gets_both_remedies():
    class Passed(Six):
        def step(self, action):
            return super().step(action)

    env = wrappers.TimeLimit(Passed(), 5)
    env.reset()
    with pytest.raises(InterfaceError, match=r"old Gym.*cost"):
        step_env(env, ACTION)


def test_a_wrapper_for_the_old_interface_is_named():
    with pytest.raises(InterfaceError, match="old Gym"):
        step_env(OldWrapper(Five()), ACTION)


@pytest.mark.parametrize("wrapping", WRAPPINGS)
def test_an_envs_own_errors_are_not_taken_for_the_old_interface(wrapping):
    class Faulty(Five):
        def step(self, action):
            _, _, _, _, _ = range(4)

    class FaultyReset(Five):
        def reset(self, *, seed=None, options=None):
            Five.reset(self, level=1)

    env = WRAPPINGS[wrapping](Faulty())
    env.reset()
    with pytest.raises(ValueError, match="expected 5, got 4"):
        step_env(env, ACTION)
    with pytest.raises(TypeError, match="level"):
        reset_env(WRAPPINGS[wrapping](FaultyReset()), 0)


@pytest.mark.filterwarnings("ignore:.*Current gymnasium version")
@pytest.mark.parametrize("wrapping", WRAPPINGS)
def test_a_reset_that_takes_no_seed_is_named(wrapping):
    class Unseeded(Five):
        def reset(self):
            return np.zeros(1)

    with pytest.raises(InterfaceError, match="must take seed and options"):
        reset_env(WRAPPINGS[wrapping](Unseeded()), 0)


def test_an_observation_alone_is_named_under_a_wrapper_that_unpacks_it():
    class Alone(Five):
        def reset(self, *, seed=None, options=None):
            return np.zeros(1)

    with pytest.raises(InterfaceError, match="not the observation alone"):
        reset_env(wrappers.FlattenObservation(Alone()), 0)
