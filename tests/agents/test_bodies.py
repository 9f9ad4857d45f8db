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
def test_a_body_stays_up_while_its_critic_is_young():
    env = gym.make("InvertedDoublePendulum-v5")
    assert not run_episode(env, StepSwarmAgent(env, workers=1), seed=0, max_steps=15).terminated


@pytest.mark.parametrize(("name", "seed"), [("Hopper-v5", 0), ("Walker2d-v5", 1)])
def test_a_body_practises_with_its_whole_strength(name, seed):
    """From these starts, random moves of any size do worse than tiny ones."""
    agent = StepSwarmAgent(env := gym.make(name), seed=seed, workers=1)
    agent.prepare(*env.reset(seed=seed), steps=16_400, progress=False)
    assert (agent._swarm._gait.learner.actor.span[1] == 1).all()


@pytest.mark.parametrize(
    ("name", "falls"), [("Hopper-v5", True), ("Ant-v5", False), ("HalfCheetah-v5", False)]
)
def test_a_young_body_learns_whether_it_falls_and_plays_the_zero_action_if_not(name, falls, tmp_path):
    agent, learner = started(name)
    assert agent.last_decision.action.any() == falls
    assert learner.falls == falls
    agent.prepare(steps=8192, progress=False)
    agent.save(tmp_path / "skill.npz")
    assert StepSwarmAgent(agent.env, load=tmp_path / "skill.npz")._swarm._gait.learner.falls == falls


def test_a_young_body_gets_a_larger_default_budget_but_never_more_than_was_given():
    assert 4096 < started("HalfCheetah-v5")[0].last_decision.simulated_steps <= 8192
    assert started("HalfCheetah-v5", budget=2048)[0].last_decision.simulated_steps <= 2048


def test_a_search_keeps_a_poor_plan_to_its_end():
    agent, learner = started("HalfCheetah-v5", budget=512)
    plan = np.resize([[1.0] * 6, [-1.0] * 6], (8, 6))
    learner.context.set_budget(64)
    found = beam_search(learner, agent._simulator.capture(), 64, plan)
    paths = [found.path(each).actions for each in range(len(found.ballot.values))]
    assert any(np.array_equal(path, plan[: len(path)]) for path in paths)
