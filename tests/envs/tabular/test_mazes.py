"""Mazes, and the hierarchical agent."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.toy_text.frozen_lake import MAPS
from gymnasium.utils.env_checker import check_env
from hypothesis import given
from hypothesis import strategies as st

from stepswarm.agents import NotApplicableError, OptionsAgent, StepSwarmAgent, run_episode
from stepswarm.envs import MDP
from stepswarm.scripts.benchmarks.options import success


def maze(**options):
    return gym.make("stepswarm/Maze-v0", **options)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ["Maze", "FourRooms"])
def test_gymnasiums_checker_passes_and_the_swarm_plays_optimally(name):
    env = gym.make(f"stepswarm/{name}-v0", render_mode="rgb_array")
    check_env(env.unwrapped)
    best = env.unwrapped.mdp.solve(horizon=200).values[env.reset(seed=1)[0]]
    episode = run_episode(env, StepSwarmAgent(env), seed=1)
    assert (episode.simulator, episode.total_reward) == ("tabular", pytest.approx(best))
    envs = gym.make_vec(f"stepswarm/{name}-v0", 3, render_mode="rgb_array")
    assert envs.reset(seed=[1, 2, 3])[0] in envs.observation_space
    assert len(envs.render()) == 3


def test_a_slippery_maze_is_frozen_lake():
    ours = maze(map=MAPS["8x8"], slip=2 / 3, step_reward=0, hazard_reward=0)
    values = [MDP.from_env(env).solve(0.99).values for env in (ours, gym.make("FrozenLake8x8-v1"))]
    np.testing.assert_allclose(*values, atol=1e-9)


def test_starts_and_goals_are_drawn_by_type_among_those_connected(tmp_path):
    (tmp_path / "map.txt").write_bytes(b"\xef\xbb\xbf\r\naab#a \r\n..b#H\r\n")
    env = maze(map=str(tmp_path / "map.txt"), start="A", goal="b", render_mode="ansi").unwrapped
    drawn = {env.decode(env.reset(seed=seed)[0]) for seed in range(60)}
    assert drawn == {((0, start), (goal, 2)) for start in (0, 1) for goal in (0, 1)}
    env.reset(options={"state": env.encode((1, 1), (0, 2))})
    assert env.render() == "..G#.\n.@.#H\n"
    assert [env.step(action)[1:3] for action in (2, 1, 0)] == [(-0.01, False), (-0.01, False), (1, True)]


@given(st.integers(0, 999), st.integers(5, 16), st.integers(5, 16))
def test_a_generated_maze_follows_its_seed_and_can_be_won(seed, rows, columns):
    first, second = (
        maze(size=(rows, columns), seed=seed, hazards=0.5, step_reward=0).unwrapped for _ in range(2)
    )
    assert first.tiles.shape == (rows, columns)
    assert (first.tiles == second.tiles).all()
    assert first.mdp.solve(horizon=200).values[first.reset()[0]] == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"map": "S.G\n.."}, "row 2 of map has 2 tiles"),
        ({"map": "S|G"}, r"has '\|'"),
        ({"map": "S.."}, "goal='G' must name"),
        ({"map": "SHG"}, "no safe way"),
        ({"slip": 2}, "slip"),
        ({"size": 101, "goal": "."}, "at most"),
    ],
)
def test_a_bad_maze_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        maze(**options)


def test_overlays_shade_by_value_and_point_the_way():
    env = maze(map="S...G", render_mode="rgb_array").unwrapped
    solution = env.mdp.solve(0.9)
    env.overlay(values=solution.values)
    assert (np.diff(env.render()[3, 3:160:40, 0].astype(int)) < 0).all()
    env.overlay(policy=solution.policy)
    heights = (env.render()[:, 40:80, 0] < 100).sum(axis=0)
    assert (np.diff(heights[heights > 0]) <= 0).all()
    assert heights.max() > 8


def test_options_reach_goals_by_short_ways():
    assert success((OptionsAgent, 10_000, 7, 200)) >= 0.95


def test_options_nest_and_memory_is_bounded():
    env = gym.make("stepswarm/FourRooms-v0")
    agent = OptionsAgent(env, seed=0, training_steps=8000, memory_size=2000)
    observation, _ = env.reset(seed=0, options={"state": env.unwrapped.encode((1, 1), (11, 11))})
    generator = env.unwrapped.np_random.bit_generator.state
    agent.act(observation)
    assert (env.unwrapped.state, env.unwrapped.np_random.bit_generator.state) == (observation, generator)
    distances = [row + column - 2 for row, column in agent.subgoals]
    assert len(distances) >= 4
    assert (distances[0], distances[-1]) == (20, 1)
    assert 0 < sum(len(tree.links) for tree in agent._memory.trees) <= 2000
    for sample in agent._memory.sample(200, np.random.default_rng(0)):
        assert sample.parent_trajectory[: len(sample.child_trajectory)] == sample.child_trajectory
        assert len(sample.child_trajectory) == 2 or sample.child.action is None


def test_options_find_their_own_goal_or_say_why_not():
    env = gym.make("FrozenLake-v1", is_slippery=False)
    episode = run_episode(env, OptionsAgent(env, seed=0, training_steps=3000), seed=0)
    assert (episode.total_reward, episode.steps) == (1, 6)
    with pytest.raises(NotApplicableError, match="Discrete"):
        OptionsAgent(gym.make("CartPole-v1"))


@pytest.mark.parametrize(
    "text", ["S..\n   \n..G\n", "   \nS  \n..G", " S.\n . \n .G\n\n", "\n    S..\n       \n    ..G\n    "]
)
def test_spaces_are_floor_wherever_they_stand(text):
    assert maze(map=text).unwrapped.tiles.shape == (3, 3)
