"""`policy=` and `value=` on every kind of simulator, and the rivals that use a policy or a sampled table."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete
from gymnasium.wrappers import FrameStackObservation, TimeLimit, TransformObservation

from stepswarm.agents import (
    ModelBasedAgent,
    NotApplicableError,
    PolicyAgent,
    RolloutAgent,
    StepSwarmAgent,
    compare,
    run_episode,
)
from stepswarm.scripts.benchmarks.problems import PROBLEMS
from stepswarm.scripts.benchmarks.rules import lqr, soft_pd
from stepswarm.scripts.main import main
from support import action_values, first_decision, mean_return


class Lock(gym.Env):
    """Pays only for ten right digits in a row, which no search finds. It changes its observation in place."""

    action_space, observation_space = Discrete(10), Box(0, 10, (2,), np.float64)

    def reset(self, *, seed=None, options=None):
        self.seen = np.array([0.0, 3.0])
        return self.seen, {}

    def step(self, action):
        is_right = action == (self.seen[0] * 7 + self.seen[1]) % 10
        self.seen[0] += 1
        return (
            self.seen,
            float(is_right and self.seen[0] == 10),
            not is_right or self.seen[0] == 10,
            False,
            {},
        )


def key(observation):
    return int(observation[0] * 7 + observation[1]) % 10


def keys(observations):
    return (observations[:, 0] * 7 + observations[:, 1]) % 10


def misleading(observation):
    """On a batch it gives the right shape, and the wrong numbers."""
    return np.full(np.shape(observation)[:-1], (7 * observation.T[0].max() + 3) % 10).astype(int)


def total(env, agent, seeds):
    return np.mean([run_episode(env, agent, seed=seed).total_reward for seed in seeds])


@pytest.mark.parametrize("simulator", ["auto", "copy"])
@pytest.mark.parametrize("policy", [key, keys, misleading])
def test_a_policy_finds_what_no_search_would(policy, simulator):
    assert mean_return(Lock(), [0], policy=policy, budget=512, simulator=simulator) == 1


def test_a_policy_sees_what_the_outermost_wrapper_shows():
    space = Dict(twice=Box(0, 20, (2, 2), np.float64))
    copied = TransformObservation(Lock(), np.copy, None)
    env = TransformObservation(FrameStackObservation(copied, 2), lambda frames: {"twice": 2 * frames}, space)
    assert mean_return(env, [0], policy=lambda seen: key(seen["twice"][-1] / 2), budget=512) == 1


@pytest.mark.parametrize(
    ("name", "module", "settings"),
    [
        ("Acrobot-v1", "gymnasium", {}),
        ("Taxi-v4", "gymnasium", {}),
        ("Blackjack-v1", "gymnasium", {}),
        pytest.param("HalfCheetah-v5", "mujoco", {}, marks=pytest.mark.slow),
        pytest.param("LunarLander-v3", "Box2D", {}, marks=pytest.mark.slow),
        pytest.param("ale_py:ALE/Boxing-v5", "ale_py", {}, marks=pytest.mark.slow),
        pytest.param("minigrid:MiniGrid-Empty-5x5-v0", "minigrid", {"sees": "state"}, marks=pytest.mark.slow),
    ],
)
def test_every_family_shows_its_envs_own_observations(name, module, settings):
    pytest.importorskip(module)
    env, seen = gym.make(name), []
    env.action_space.seed(0)
    action = env.action_space.sample()

    def policy(observation):
        assert observation in env.observation_space or isinstance(observation, dict)
        seen.append(observation["image"].shape if isinstance(observation, dict) else np.shape(observation))
        return action

    first_decision(env, policy=policy, value=lambda observation: 0.0, budget=300, **settings)
    assert len(seen) > 5


@pytest.mark.parametrize("simulator", ["auto", "copy"])
def test_a_value_stands_for_what_lies_beyond_the_horizon(simulator):
    env = gym.make("MountainCar-v0")
    for sign, action in ((1, 2), (-1, 0)):
        decision = first_decision(
            env, value=lambda seen, sign=sign: sign * seen[0], step_epochs=1, budget=256, simulator=simulator
        )
        assert decision.action == action


def test_a_torch_network_gives_a_score_for_each_action_and_is_not_changed():
    torch = pytest.importorskip("torch")
    network = torch.nn.Sequential(torch.nn.BatchNorm1d(4), torch.nn.Linear(4, 2, bias=False))
    network[1].weight.data = torch.tensor([[0, 0, 0, 0], [0.1, 0.5, 10, 2]])
    assert mean_return(gym.make("CartPole-v1"), [0], max_steps=60, policy=network, budget=64) == 60
    assert network.training
    assert not network[0].running_mean.any()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("algorithm", "name"), [("PPO", "CartPole-v1"), ("DQN", "CartPole-v1"), ("SAC", "Pendulum-v1")]
)
def test_a_stable_baselines_model_gives_its_policy_and_its_critic(algorithm, name, tmp_path):
    env = gym.make(name, max_episode_steps=60)
    model = getattr(pytest.importorskip("stable_baselines3"), algorithm)("MlpPolicy", gym.make(name), seed=0)
    agent = StepSwarmAgent(env, policy=model, budget=2048)
    assert total(env, agent, [0]) >= total(env, PolicyAgent(env, policy=model), [0])
    assert agent._simulator.estimates
    model.save(path := tmp_path / "model.zip")
    assert main(["run", name, "--policy", str(path), "--budget", "256", "--max-steps", "5"]) == 0


@pytest.mark.slow
@pytest.mark.parametrize("kind", [StepSwarmAgent, RolloutAgent])
def test_an_optimal_policy_is_matched_and_a_weak_one_improved(kind):
    env, seeds = PROBLEMS["regulator"](), range(2)
    best, weak = (total(env, PolicyAgent(env, policy=rule(env)), seeds) for rule in (lqr, soft_pd))
    assert total(env, kind(env, policy=lqr(env), budget=4096), seeds) > 1.03 * best
    assert total(env, kind(env, policy=soft_pd(env), budget=4096), seeds) > 0.7 * weak


def test_compare_takes_a_policy_by_name():
    found = compare(
        Lock,
        ["stepswarm", "rollout", "shooting"],
        episodes=1,
        settings={"policy": f"{__name__}:key", "budget": 512},
    )
    assert [row["mean_return"] for row in found.rows()] == [1, 1, 0]


def test_a_policy_of_the_wrong_shape_is_named():
    with pytest.raises(ValueError, match=r"policy must return actions of shape"):
        first_decision(TimeLimit(Lock(), 10), policy=lambda observation: [1, 2, 3], budget=512)


def test_an_estimated_table_gives_the_exact_best_action():
    env = gym.make("FrozenLake-v1")
    values, agent = action_values(env.unwrapped, 100)[100], ModelBasedAgent(env, seed=0, budget=200_000)
    env.reset(seed=0)
    for state in (4, 8, 9, 13, 14):
        env.unwrapped.s = state
        assert agent.act(state) == values[state].argmax()
        assert agent.last_decision.simulated_steps == 200_000
    with pytest.raises(NotApplicableError, match="numbered in a table"):
        ModelBasedAgent(gym.make("CartPole-v1"))
