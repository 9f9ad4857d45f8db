"""A wrapper that only watches is left out of a simulation, unless a wrapper outside it reads it."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box
from gymnasium.wrappers import RecordEpisodeStatistics, TimeLimit, TransformObservation, TransformReward

from stepswarm.agents import StepSwarmAgent, run_episode
from stepswarm.envs import make_simulator
from stepswarm.envs.inspection.wrappers import read_stack

KEY = "totals/episode"


class Slider(gym.Env):
    """Move to 3. Its own attributes are named as those of the stock wrappers."""

    action_space = Box(-1, 1, (1,), np.float64)
    observation_space = Box(-np.inf, np.inf, (1,), np.float64)

    def reset(self, *, seed=None, options=None):
        self.place = self.episode_returns = 0.0
        return np.array([self.place]), {}

    def step(self, action):
        self.place += float(action[0])
        self.episode_returns += 1
        return np.array([self.place]), -((self.place - 3) ** 2), False, False, {"episode_lengths": 0}


class PaidAtTheEnd(gym.Wrapper):
    def step(self, action):
        observation, _, terminated, truncated, info = self.env.step(action)
        return observation, info["episode"]["r"] if "episode" in info else 0.0, terminated, truncated, info


class PaidByKey(gym.Wrapper):
    def step(self, action):
        observation, _, terminated, truncated, info = self.env.step(action)
        return observation, info.get(KEY, {"r": 0.0})["r"], terminated, truncated, info


class Hurried(gym.RewardWrapper):
    def reward(self, reward):
        return reward * self.get_wrapper_attr("_elapsed_steps")


class Reading(gym.RewardWrapper):
    def __init__(self, env, read):
        super().__init__(env)
        self.read = read

    def reward(self, reward):
        return reward + self.read(self.env)


class Counting(gym.RewardWrapper):
    """It has attributes of the same names as the wrappers inside it, and reads none of theirs."""

    _elapsed_steps = episode_lengths = 0

    def reward(self, reward):
        self._elapsed_steps += 1
        self.episode_lengths += 1
        return reward * self._elapsed_steps + self.unwrapped.episode_returns


def limited():
    return TimeLimit(Slider(), 5)


def monitored():
    return pytest.importorskip("stable_baselines3.common.monitor").Monitor(limited())


def closed_over():
    inner = limited()
    return TransformReward(inner, lambda reward: reward * inner._elapsed_steps)


ENVS = {
    "statistics": lambda: PaidAtTheEnd(RecordEpisodeStatistics(limited())),
    "key": lambda: PaidByKey(RecordEpisodeStatistics(limited(), stats_key=KEY)),
    "limit": lambda: Hurried(limited()),
    "far limit": lambda: Hurried(TransformObservation(RecordEpisodeStatistics(limited()), abs, None)),
    "closure": closed_over,
    "default": lambda: Reading(limited(), lambda env: getattr(env, "_elapsed_steps", 0)),
    "attribute": lambda: Reading(RecordEpisodeStatistics(limited()), lambda env: env.episode_returns),
    "count": lambda: Reading(RecordEpisodeStatistics(limited()), lambda env: env.episode_count),
    "spec": lambda: Reading(gym.make("Pendulum-v1", 5), lambda env: env.spec.max_episode_steps),
    "monitor": lambda: PaidAtTheEnd(monitored()),
    "method": lambda: Reading(monitored(), lambda env: env.get_total_steps()),
}


@pytest.mark.parametrize("method", ["copy", pytest.param("auto", marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", ENVS)
def test_the_predicted_return_is_the_envs(name, method):
    env = ENVS[name]()
    action = np.full(1, 0.5, env.action_space.dtype)
    env.reset(seed=0)
    observation, *_, info = env.step(action)
    plan = StepSwarmAgent(env, seed=0, simulator=method).evaluate([action] * 4, observation, info)
    assert plan.total_reward == pytest.approx(sum(env.step(action)[1] for _ in range(4)))


@pytest.mark.parametrize(("name", "least"), [("statistics", -6), ("limit", -7)])
def test_a_wrapper_that_is_read_is_played_well(name, least):
    env = ENVS[name]()
    assert run_episode(env, StepSwarmAgent(env, seed=0, budget=2048), seed=0).total_reward > least


def test_wrappers_that_nothing_reads_are_left_out_and_the_env_compiles():
    env = Counting(RecordEpisodeStatistics(limited()))
    assert read_stack(env).simulated == [env, env.unwrapped]
    simulator = make_simulator(env, simulator="compiled")
    assert simulator.capture(*env.reset(seed=0)).steps_left == 5


def test_a_function_that_is_replaced_is_read_again():
    env = Reading(limited(), lambda env: 0)
    assert len(read_stack(env).simulated) == 2
    env.read = lambda env: env._elapsed_steps
    assert len(read_stack(env).simulated) == 3


def test_a_reset_may_read_the_statistics():
    class Curriculum(gym.Wrapper):
        def reset(self, **keywords):
            self.level = self.env.episode_count
            return self.env.reset(**keywords)

    env = Curriculum(RecordEpisodeStatistics(limited()))
    agent = StepSwarmAgent(env, seed=0)
    # The best play is at distances of 2 and 1, and then stays at the goal.
    assert run_episode(env, agent, seed=0).total_reward == pytest.approx(-5, abs=0.01)
    assert agent._simulator.name == "compiled"
