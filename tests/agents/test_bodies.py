import gymnasium as gym
import numpy as np
import pytest

from stepswarm.agents import PolicyAgent, StepSwarmAgent, run_episode
from stepswarm.planner.learning.beam import beam_search

pytest.importorskip("mujoco")


def started(name, **settings):
    """An agent after its first decision, and its learner."""
    agent = StepSwarmAgent(env := gym.make(name), seed=0, workers=1, **settings)
    agent.act(*env.reset(seed=0))
    return agent, agent._swarm._gait.learner


@pytest.mark.slow
def test_a_cheetah_learns_to_run_in_its_first_episode():
    env = gym.make("HalfCheetah-v5")
    agent = StepSwarmAgent(env, budget=8192, workers=1)
    episode = run_episode(env, agent, seed=0, max_steps=80)
    assert episode.simulated_steps <= 80 * 8192
    assert episode.total_reward > 200
    alone = PolicyAgent(env, policy=agent.to_policy())
    assert (
        np.mean([run_episode(env, alone, seed=seed, max_steps=200).total_reward for seed in range(3)]) > 400
    )


@pytest.mark.slow
def test_the_double_pendulum_stays_up():
    """It is likeliest to fall in its first seconds."""
    agent = StepSwarmAgent(env := gym.make("InvertedDoublePendulum-v5"), seed=0, workers=1)
    observation, info = env.reset(seed=0)
    for _ in range(60):
        observation, _, has_fallen, _, info = env.step(agent.act(observation, info))
        assert not has_fallen


@pytest.mark.slow
def test_a_body_stays_up_while_its_critic_is_young():
    env = gym.make("InvertedDoublePendulum-v5")
    assert not run_episode(env, StepSwarmAgent(env, budget=8192, workers=1), seed=0, max_steps=15).terminated


@pytest.mark.parametrize(("name", "seed"), [("Hopper-v5", 0), ("Walker2d-v5", 1)])
def test_a_body_practises_with_its_whole_strength(name, seed):
    """From these starts, random moves of any size do worse than tiny ones."""
    agent = StepSwarmAgent(env := gym.make(name), seed=seed, workers=1)
    agent.prepare(*env.reset(seed=seed), steps=16_400, progress=False)
    assert (agent._swarm._gait.learner.actor.span[1] == 1).all()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "falls"), [("Hopper-v5", True), ("Ant-v5", False), ("HalfCheetah-v5", False)]
)
def test_a_young_body_learns_whether_it_falls_and_plays_the_zero_action_if_not(name, falls, tmp_path):
    agent, learner = started(name, budget=8192)
    assert agent.last_decision.action.any() == falls
    assert learner.falls == falls
    agent.prepare(steps=8192, progress=False)
    agent.save(tmp_path / "skill.npz")
    assert StepSwarmAgent(agent.env, load=tmp_path / "skill.npz")._swarm._gait.learner.falls == falls


def test_a_body_borrows_nothing_from_a_budget_that_was_given():
    assert started("HalfCheetah-v5", budget=2048)[0].last_decision.simulated_steps <= 2048
    assert started("Reacher-v5", budget=2048)[0].last_decision.simulated_steps <= 2048


def test_an_arm_reaches_as_well_as_a_trained_agent_within_the_episodes_budget():
    """Gymnasium's threshold is -3.75 on average. From this start plans alone get -4.8, and iLQR -2.86."""
    agent = StepSwarmAgent(env := gym.make("Reacher-v5"), workers=1)
    episode = run_episode(env, agent, seed=0)
    assert episode.total_reward > -3.2
    assert episode.simulated_steps <= 50 * 1024
    assert agent.last_decision.source == "sequence"


@pytest.mark.slow
def test_an_arm_that_is_pushed_still_arrives():
    agent = StepSwarmAgent(env := gym.make("Reacher-v5"), seed=0, workers=1)
    observation, info = env.reset(seed=0)
    for step in range(50):
        action = agent.act(observation, info)
        observation, _, _, _, info = env.step(action + 0.5 * (step == 15))
    assert np.linalg.norm(observation[-2:]) < 0.02


@pytest.mark.slow
def test_a_spline_that_loses_leaves_the_play_as_it_was():
    env = gym.make("HalfCheetah-v5", max_episode_steps=40)
    default, plain = (
        run_episode(env, StepSwarmAgent(env, workers=1, without=without), seed=0)
        for without in ((), "whole_episodes")
    )
    assert default.total_reward == plain.total_reward


@pytest.mark.slow
def test_a_swimmer_finds_the_stroke_that_pays_late_and_keeps_it_in_its_file(tmp_path):
    """Trained agents with the usual discount earn about 0.1 a step, and the best 0.35."""
    agent = StepSwarmAgent(env := gym.make("Swimmer-v5"), seed=0, workers=1)
    agent.act(*env.reset(seed=0))
    agent.save(tmp_path / "stroke.npz")
    loaded = StepSwarmAgent(env, load=tmp_path / "stroke.npz", workers=1)
    episode = run_episode(env, loaded, seed=1)
    assert episode.total_reward > 300
    assert episode.simulated_steps < 1000 * 2048
    assert run_episode(env, PolicyAgent(env, policy=agent.to_policy()), seed=1).total_reward > 300


@pytest.mark.slow
def test_a_hopper_hops():
    """Standing still earns 300."""
    env = gym.make("Hopper-v5", max_episode_steps=300)
    episode = run_episode(env, StepSwarmAgent(env, workers=1), seed=1)
    assert not episode.terminated
    assert episode.total_reward > 600


def test_a_search_keeps_a_poor_plan_to_its_end():
    agent, learner = started("HalfCheetah-v5", budget=512)
    plan = np.resize([[1.0] * 6, [-1.0] * 6], (8, 6))
    learner.context.set_budget(64)
    found = beam_search(learner, agent._simulator.capture(), 64, plan)
    paths = [found.path(each).actions for each in range(len(found.ballot.values))]
    assert any(np.array_equal(path, plan[: len(path)]) for path in paths)
