"""The policy to take away: it is the one that was measured, with its clock."""

import copy
import pickle

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box
from gymnasium.wrappers import TimeLimit

from stepswarm.agents import PolicyAgent, StepSwarmAgent, run_episode
from stepswarm.scripts.benchmarks import exports
from support import DATA


class Tide(gym.Env):
    """Follow a target that rises with the time, which is not shown. The best return is -0.01 a step."""

    action_space, observation_space = Box(-2, 2, (1,), np.float32), Box(-np.inf, np.inf, (1,), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        error = action[0] - (self.time / 10 - 1) + 0.1 * self.np_random.normal()
        self.time += 1
        return self.np_random.normal(size=1).astype(np.float32), -float(error**2), False, False, {}


def tide():
    return TimeLimit(Tide(), 20)


@pytest.fixture(scope="module")
def prepared():
    agent = StepSwarmAgent(env := tide(), seed=0)
    return agent, agent.prepare(*env.reset(seed=0), steps=300_000, progress=False)


def test_the_reported_return_is_what_the_policy_earns_in_the_env(prepared):
    agent, performance = prepared
    policy, env = agent.to_policy(), tide()
    assert policy.has_clock
    assert policy.performance[:4] == performance[:4]
    assert performance.low < performance.mean < performance.high
    returns = [run_episode(env, PolicyAgent(env, policy=policy), seed=n).total_reward for n in range(100)]
    assert np.mean(returns) == pytest.approx(performance.mean, abs=0.03)
    assert np.mean(returns) > -0.3


class Errand(gym.Env):
    """Walk to a goal that each reset draws. A compiled step has the goal among its parameters."""

    action_space, observation_space = Box(-1, 1, (1,), np.float32), Box(-np.inf, np.inf, (2,), np.float64)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.goal = 0.0, self.np_random.uniform(-3, 3)
        return np.array([self.place, self.goal]), {}

    def step(self, action):
        self.place += float(action[0])
        return np.array([self.place, self.goal]), -abs(self.place - self.goal), False, False, {}


@pytest.mark.parametrize("simulator", ["compiled", "copy"])
def test_a_policy_is_trained_and_measured_from_the_envs_own_starts(simulator):
    agent = StepSwarmAgent(env := TimeLimit(Errand(), 6), seed=0, simulator=simulator)
    observation, info = env.reset(seed=0)
    performance = agent.prepare(observation, info, steps=12_000, progress=False)
    assert env.unwrapped.goal == observation[1]
    alone = PolicyAgent(env, policy=agent.to_policy(check=False))
    returns = [run_episode(env, alone, seed=n).total_reward for n in range(400)]
    assert performance.from_resets
    assert performance.low < np.mean(returns) < performance.high
    assert np.mean(returns) > -2  # Standing still earns -9.
    assert agent.act(*env.reset(seed=0)) > 0


def test_an_export_that_would_ignore_masks_is_refused_even_after_a_file(tmp_path):
    agent = StepSwarmAgent(env := gym.make("CartPole-v1"), seed=0)
    agent.prepare(env.reset(seed=0)[0], {"action_mask": np.ones(2, np.int8)}, steps=4000, progress=False)
    agent.save(tmp_path / "masked.npz")
    with pytest.raises(ValueError, match="action masks"):
        StepSwarmAgent(env, load=tmp_path / "masked.npz").to_policy().to_torch()


def test_calls_predict_and_the_module_keep_the_same_clock(prepared):
    torch = pytest.importorskip("torch")
    policy = prepared[0].to_policy()
    module, state, hidden = policy.to_torch(), None, None
    for step, seen in enumerate(np.random.default_rng(0).normal(size=(20, 3, 1))):
        actions, state = policy.predict(seen, state)
        outputs, hidden = module(torch.tensor(seen), hidden)
        assert policy(seen[0]) == actions[0] == pytest.approx(step / 10 - 1, abs=0.15)
        assert np.allclose(outputs.detach(), actions, atol=1e-4)
    with pytest.raises(ValueError, match="call reset"):
        policy(seen[0])
    policy.reset()
    assert policy(seen[0]) == policy.predict(seen, state, np.ones(3, bool))[0][0]


def test_a_policy_far_below_the_planner_is_refused_with_the_remedy(prepared):
    with pytest.raises(ValueError, match="far below the planner"):
        prepared[0].to_policy(clock=False)
    endless = prepared[0].to_policy(clock=False, check=False)
    assert len({endless(np.zeros(1)).item() for _ in range(50)}) == 1

    agent = StepSwarmAgent(env := gym.make("CartPole-v1"), seed=0)
    agent.prepare(*env.reset(seed=0), steps=10_000, progress=False)
    with pytest.raises(ValueError, match=r"where the planner gets 500. Call prepare\(\) for longer"):
        agent.to_policy()


def test_play_does_not_lose_the_best_policy(prepared):
    agent = copy.deepcopy(prepared[0])
    observation, info = agent.env.reset(seed=1)
    for _ in range(20):
        observation, _, _, _, info = agent.env.step(agent.act(observation, info))
    assert agent.to_policy().performance.mean > prepared[1].mean - 0.02


def test_a_file_and_a_pickle_keep_the_clock_and_the_measurement(prepared, tmp_path):
    agent, performance = prepared
    agent.save(tmp_path / "tide.npz")
    loaded = StepSwarmAgent(tide(), load=tmp_path / "tide.npz").to_policy()
    assert loaded.performance == performance
    policies = [agent.to_policy(), loaded, pickle.loads(pickle.dumps(loaded))]
    for _ in range(20):
        assert len({policy(np.ones(1)).item() for policy in policies}) == 1


def test_the_stored_sample_of_version_4_keeps_its_clock():
    policy = StepSwarmAgent(tide(), load=DATA / "knowledge_v4.npz").to_policy()
    assert [policy(np.zeros(1)).item() for _ in range(20)] == pytest.approx(np.arange(20) / 10 - 1, abs=0.1)
    assert policy.performance.mean == pytest.approx(-0.2, abs=0.05)


@pytest.mark.slow
def test_the_supply_chains_policy_nears_echelon_stock_alone():
    problem, episodes = exports.PROBLEMS["supply_chain"], range(30)
    agent = StepSwarmAgent(env := problem.make(), seed=0)
    agent.prepare(*env.reset(seed=100), steps=3_000_000, progress=False)
    policy = agent.to_policy()
    own = exports.returns(problem, lambda env: policy.reset() or policy, episodes).mean()
    reference, naive = (exports.returns(problem, rule, episodes).mean() for rule in problem[1:3])
    assert own - naive > 0.9 * (reference - naive)
