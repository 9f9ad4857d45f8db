import gymnasium as gym
import numpy as np
import pytest

from stepswarm.agents import PolicyAgent, StepSwarmAgent, run_episode
from stepswarm.planner.practice.beam import beam_search
from stepswarm.planner.swarm.history import Path

pytest.importorskip("mujoco")


def started(name, **settings):
    """An agent after its first decision, and its search."""
    agent = StepSwarmAgent(env := gym.make(name), seed=0, workers=1, **settings)
    agent.act(*env.reset(seed=0))
    return agent, agent._swarm._practice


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
    assert (agent._swarm._practice.skill.coordinates.span[1] == 1).all()


@pytest.mark.parametrize(
    ("name", "topples"), [("Hopper-v5", True), ("Ant-v5", False), ("HalfCheetah-v5", False)]
)
def test_a_young_body_rests_and_learns_whether_it_topples(name, topples, tmp_path):
    agent, search = started(name, budget=4096)
    assert not agent.last_decision.action.any()
    assert search.skill.topples == topples
    agent.save(tmp_path / "skill.npz")
    assert StepSwarmAgent(agent.env, load=tmp_path / "skill.npz")._swarm._practice.skill.topples == topples


def test_a_young_body_gets_a_larger_default_budget_but_never_more_than_was_given():
    assert 4096 < started("HalfCheetah-v5")[0].last_decision.simulated_steps <= 8192
    assert started("HalfCheetah-v5", budget=2048)[0].last_decision.simulated_steps <= 2048


def test_a_search_keeps_a_poor_plan_to_its_end():
    agent, search = started("HalfCheetah-v5", budget=512)
    context, root, plan = (
        search._context,
        agent._simulator.capture(),
        np.resize([[1.0] * 6, [-1.0] * 6], (8, 6)),
    )
    context.set_budget(64)
    found = beam_search(context, search.skill, root, search._place(search.skill, root), 64, plan)
    paths = [found.path(each).actions for each in range(len(found.ballot.values))]
    assert any(np.array_equal(path, plan[: len(path)]) for path in paths)


def test_plans_take_over_from_a_gait_that_has_stalled_but_not_after_a_stumble():
    agent, search = started("HalfCheetah-v5", budget=512)
    root = agent._simulator.capture()

    def goes_on(*rates):
        for rate in rates:
            search._note_progress(search.skill, Path(np.zeros((8, 6)), np.full(8, rate), False))
        search._context.set_budget(512)
        return search.applies(root)

    assert goes_on(*[5.0, *[0.1] * 20] * 5)
    assert not goes_on(*[0.1] * 40)
    agent.reset()
    assert goes_on()
