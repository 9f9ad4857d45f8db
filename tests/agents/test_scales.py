"""Rewards and actions of awkward sizes, and episodes that end at once."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary
from gymnasium.wrappers import TimeLimit

from stepswarm.agents import CEMAgent, MCTSAgent, MPPIAgent, RandomShootingAgent, StepSwarmAgent, run_episode
from stepswarm.scripts.benchmarks.problems import PROBLEMS
from support import first_decision


class Slider(gym.Env):
    """The best return is -0.75, three quarters of the way to a wall."""

    observation_space = Box(-np.inf, np.inf, (1,), np.float64)

    def __init__(self, penalty=-10.0, noise=0.0, action_space=None):
        self.penalty, self.noise, self.action_space = (
            penalty,
            noise,
            action_space or Box(-1, 1, (1,), np.float64),
        )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = 0.0
        return np.zeros(1), {}

    def step(self, action):
        self.position += 0.25 * float(np.ravel(action)[0])
        if self.noise:
            self.position += self.noise * self.np_random.uniform(-1, 1)
        reward = self.penalty if abs(self.position) > 1 else -abs(self.position - 0.75)
        return np.array([self.position]), reward, False, False, {}


def total(kind, env, budget=4096, seeds=2):
    env = TimeLimit(env, 20)
    return np.mean(
        [run_episode(env, kind(env, budget=budget), seed=seed).total_reward for seed in range(seeds)]
    )


@pytest.mark.slow
@pytest.mark.parametrize("penalty", [-1e9, -np.inf])
@pytest.mark.parametrize("kind", [StepSwarmAgent, RandomShootingAgent, CEMAgent, MPPIAgent, MCTSAgent])
def test_a_huge_penalty_leaves_the_ordinary_rewards_their_say(kind, penalty):
    seeds = 6 if kind is MCTSAgent else 2  # Its returns vary the most.
    assert total(kind, Slider(penalty), seeds=seeds) > 1.3 * total(kind, Slider(), seeds=seeds) - 0.2


@pytest.mark.slow
@pytest.mark.parametrize("penalty", [-1e9, -np.inf])
def test_so_it_does_under_chance_and_where_states_repeat(penalty):
    assert total(StepSwarmAgent, Slider(penalty, 0.1), budget=None) > -2.5  # Noise alone costs 0.9.
    assert total(StepSwarmAgent, Slider(penalty, action_space=Discrete(3, start=-1))) == -0.75


def test_a_forbidden_state_that_cannot_be_avoided_is_reported():
    env = Slider(-np.inf, action_space=Box(5, 6, (1,), np.float64))
    assert first_decision(env, budget=512).expected_return == -np.inf


class Mass(gym.Env):
    """A regulator with no noise, whose sensible forces are about `size`."""

    observation_space = Box(-np.inf, np.inf, (2,), np.float64)

    def __init__(self, most, size=1.0):
        self.action_space, self.size = Box(-most, most, (1,), np.float64), size

    def reset(self, *, seed=None, options=None):
        self.place, self.speed = 1.0, 0.0
        return np.array([1.0, 0.0]), {}

    def step(self, action):
        force = float(action[0]) / self.size
        cost = self.place**2 + 0.1 * self.speed**2 + 0.1 * force**2
        self.place, self.speed = self.place + 0.2 * self.speed, self.speed + 0.2 * force
        return np.array([self.place, self.speed]), -cost, False, False, {}


@pytest.mark.parametrize(("most", "size"), [(500.0, 1.0), (np.inf, 1.0), (np.inf, 1e4), (np.inf, 1e-3)])
@pytest.mark.parametrize("kind", [StepSwarmAgent, CEMAgent])
def test_a_box_that_is_too_wide_or_unbounded_costs_little(kind, most, size):
    assert total(kind, Mass(most, size)) > 1.05 * total(kind, Mass(5.0))


class OneChoice(gym.Env):
    """One step, worth at most 2."""

    action_space = Dict(gear=Discrete(3, start=1), speed=Box(2, 4, (1,)), valves=MultiBinary(2))
    observation_space = Discrete(1)

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        right = int(action["gear"] == 3) + int(tuple(action["valves"]) == (1, 0))
        return 0, right - abs(float(action["speed"][0]) - 3.5), True, False, {}


@pytest.mark.parametrize("budget", [256, 8192])
def test_a_one_step_task_gets_the_whole_budget(budget):
    decisions = [first_decision(OneChoice(), seed, budget=budget) for seed in range(5)]
    assert min(decision.simulated_steps for decision in decisions) > 0.85 * budget
    assert np.mean([OneChoice().step(decision.action)[1] for decision in decisions]) > 2 - 40 / budget


def test_what_was_prepared_has_the_whole_range_and_plays_on_a_small_budget():
    """From this start a few tiny trades gain, and all large ones lose. A price band earns about 150."""
    agent = StepSwarmAgent(env := PROBLEMS["battery"](), seed=0, budget=384)
    observation, info = env.reset(seed=0)
    assert agent.prepare(observation, info, steps=200_000, progress=False).mean > 120
    agent.act(observation, info)
    assert agent.last_decision.source == "network"
    assert agent.last_decision.simulated_steps <= 384


class CoarsePole(gym.Env):
    """A pole on a cart, in steps so long that an error in its angle grows by half in each."""

    action_space = gym.spaces.Box(-12, 12, (1,), np.float64)
    observation_space = gym.spaces.Box(-np.inf, np.inf, (4,), np.float64)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = self.np_random.normal([0, 0, np.pi, 0], 0.05)
        return self.state.copy(), {}

    def step(self, action):
        _, speed, angle, spin = self.state
        torque = 25 * np.sin(angle) + 2.5 * action[0] * np.cos(angle)
        self.state = self.state + np.array([speed, action[0], spin, torque]) / 10
        reward = np.cos(self.state[0]) * np.cos(self.state[2])
        return self.state.copy(), reward, bool(abs(self.state[0]) > 2.4), False, {}


@pytest.mark.slow
def test_throttling_costs_an_unstable_plant_nothing():
    env = gym.wrappers.TimeLimit(CoarsePole(), 200)
    agents = (StepSwarmAgent(env, without=("whole_episodes", *more)) for more in ((), ("throttling",)))
    default, plain = (
        np.mean([run_episode(env, agent, seed=seed).total_reward for seed in range(5)]) for agent in agents
    )
    assert default > 0.97 * plain
