import dataclasses
import pickle
import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import wrappers

from plain_envs import Opaque
from stepswarm.agents import RandomAgent, StepSwarmAgent, run_episode
from support import first_decision

NAMES = [
    "CartPole-v1",
    "Pendulum-v1",
    "FrozenLake-v1",
    "Taxi-v4",
    "stepswarm/Chain-v0",
    "stepswarm/Program-v0",
]


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("wrap", [wrappers.RecordEpisodeStatistics, Opaque])
def test_acting_leaves_the_env_and_the_global_generator_unchanged(name, wrap):
    env = wrap(gym.make(name))
    agent, (observation, info) = StepSwarmAgent(env, seed=0, budget=300), env.reset(seed=0)
    for _ in range(2):
        before = pickle.dumps((env, np.random.get_state()))  # noqa: NPY002
        action = agent.act(observation, info)
        assert pickle.dumps((env, np.random.get_state())) == before  # noqa: NPY002
        assert env.action_space.contains(action)
        decision = agent.last_decision
        np.testing.assert_array_equal(max(decision.votes, key=decision.votes.get), action)
        assert 0 < decision.simulated_steps <= 300
        observation, _, _, _, info = env.step(action)
    with pytest.raises(dataclasses.FrozenInstanceError):
        decision.action = 0


PLAY = """
import gymnasium as gym
from stepswarm.agents import StepSwarmAgent, run_episode
returns = []
for env in gym.make("Pendulum-v1"), gym.make("CliffWalkingSlippery-v1"), gym.make("Blackjack-v1"):
    returns.append(run_episode(env, StepSwarmAgent(env, budget=512), seed=3, max_steps=99).total_reward)
"""


@pytest.mark.slow
def test_the_same_seed_gives_the_same_episode_in_a_new_process(tmp_path):
    here = {}
    exec(PLAY, here)
    command = [sys.executable, "-c", PLAY + "print(returns)"]
    assert subprocess.check_output(command, text=True, cwd=tmp_path).strip() == str(here["returns"])


@pytest.mark.parametrize("name", ["Pendulum-v1", "FrozenLake-v1", "CliffWalkingSlippery-v1"])
def test_nothing_is_carried_into_a_new_episode_even_without_agent_reset(name):
    def play(resets):
        env = gym.make(name)
        agent, decisions = StepSwarmAgent(env, seed=0, budget=256), []
        for seed in (0, 1):
            observation, _ = env.reset(seed=seed)
            if resets:
                agent.reset()
            for _ in range(3):
                observation = env.step(agent.act(observation))[0]
                decisions.append(agent.last_decision.votes)
        return decisions

    assert play(resets=True) == play(resets=False)


def test_the_agent_recovers_when_the_user_overrules_it_or_moves_the_state():
    env = gym.make("MountainCar-v0", max_episode_steps=400)
    agent, (observation, _) = StepSwarmAgent(env, seed=0), env.reset(seed=0)
    for step in range(60):
        action = agent.act(observation)
        observation = env.step(2 - action if step % 3 == 0 else action)[0]
    env.unwrapped.state = (-0.5, 0.0)
    assert any(env.step(agent.act(observation))[2] for _ in range(112))


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("wrap", [lambda env: env, lambda env: env.unwrapped, Opaque])
def test_acting_before_reset_is_refused(name, wrap):
    with pytest.raises(gym.error.ResetNeeded, match=r"env\.reset\(\)"):
        StepSwarmAgent(wrap(gym.make(name))).act(None)


def test_a_finished_episode_gets_a_legal_action_with_no_simulation():
    env = wrappers.Autoreset(gym.make("CartPole-v1", max_episode_steps=2))
    agent, (observation, _), spent = StepSwarmAgent(env, seed=0), env.reset(seed=0), []
    for _ in range(4):
        observation = env.step(agent.act(observation))[0]
        spent.append(agent.last_decision.simulated_steps > 0)
    assert spent == [True, True, False, True]


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(
    "settings", [{"n_walkers": 1}, {"budget": 1}, {"n_walkers": 9, "step_epochs": 3, "budget": 27}]
)
@pytest.mark.parametrize("wrap", [lambda env: env, Opaque])
def test_tiny_swarms_give_legal_actions(name, settings, wrap):
    env = wrap(gym.make(name))
    decision = first_decision(env, **{"budget": 200, **settings})
    assert env.action_space.contains(decision.action)
    assert sum(decision.votes.values()) == settings.get("n_walkers", 1)


def test_mistakes_are_named():
    env = gym.make("CartPole-v1")
    with pytest.raises(TypeError, match="'n_walker': did you mean 'n_walkers'"):
        StepSwarmAgent(env, n_walker=3)
    with pytest.raises(ValueError, match="seed"):
        StepSwarmAgent(env, seed=-1)
    with pytest.raises(TypeError, match=r"gymnasium\.Env, not str"):
        StepSwarmAgent("CartPole-v1")
    with pytest.raises(ValueError, match="NaN"):
        first_decision(wrappers.TransformReward(env, lambda reward: np.nan))


def test_the_runner_sums_rewards_and_stops_at_max_steps():
    env = gym.make("MountainCar-v0")
    agent = RandomAgent(env)
    episode = run_episode(env, agent, seed=0, max_steps=7)
    assert (episode.total_reward, episode.steps, episode.terminated, episode.simulated_steps) == (
        -7,
        7,
        False,
        0,
    )
    pendulum = gym.make("Pendulum-v1")
    returns = [run_episode(pendulum, RandomAgent(pendulum), seed=seed).total_reward for seed in (0, 0, 1)]
    assert returns[0] == returns[1] != returns[2]
