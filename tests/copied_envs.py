"""Small envs to copy, and ways to hold a copy to its env."""

import gymnasium as gym
import pytest
from gymnasium.spaces import Discrete

from stepswarm.agents import StepSwarmAgent
from stepswarm.envs import make_simulator
from stepswarm.planner import Settings, StepSwarm

BUDGET = 256


def play(env, steps, **settings):
    """The real rewards of a new episode, up to `steps` of them."""
    agent, rewards = StepSwarmAgent(env, seed=0, **{"budget": BUDGET} | settings), []
    observation, info = env.reset(seed=0)
    for _ in range(steps):
        observation, reward, terminated, truncated, info = env.step(agent.act(observation, info))
        rewards.append(reward)
        if terminated or truncated:
            break
    return rewards


def assert_faithful(env, steps=6, budget=BUDGET):
    """A path found in the simulator of a deterministic env, as it stands, earns the same in the env."""
    simulator = make_simulator(env)
    path = StepSwarm(simulator, Settings(budget=budget), seed=0).run(max_epochs=steps).path
    real = [float(env.step(action)[1]) for action in simulator.codec.decode_all(path.actions)]
    assert path.rewards.tolist() == pytest.approx(real, abs=1e-6)


def started(env):
    env.reset(seed=0)
    return env


class Counter(gym.Env):
    """Counts its steps. A subclass says what each pays."""

    action_space, observation_space = Discrete(2), Discrete(1000)
    length = 40

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        self.start()
        return 0, {}

    def start(self):
        pass

    def pay(self, action):
        return float(action)

    def step(self, action):
        self.time += 1
        return self.time, self.pay(int(action)), self.time >= self.length, False, {}


class Corridor(gym.Env):
    """Four steps to the right earn 1."""

    action_space, observation_space = Discrete(2), Discrete(5)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = 0
        return 0, {}

    def step(self, action):
        self.position = max(0, self.position + 2 * int(action) - 1)
        return self.position, float(self.position == 4), self.position == 4, False, {}
