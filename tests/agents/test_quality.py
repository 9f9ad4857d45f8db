"""A small, seeded version of the quality benchmark. It fails if play gets worse."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.toy_text.frozen_lake import generate_random_map

from plain_envs import SlipperyGrid
from stepswarm.agents import StepSwarmAgent, run_episode
from stepswarm.envs import make_simulator
from stepswarm.planner import Settings, StepSwarm
from stepswarm.planner.graph import graph as graphs
from stepswarm.scripts.benchmarks import regulator
from stepswarm.scripts.benchmarks.luck import share_right
from stepswarm.scripts.benchmarks.shared import Trial
from support import action_values, mean_return


@pytest.mark.parametrize(
    ("name", "options", "episodes", "floor"),
    [
        ("CartPole-v1", {}, 2, 500),
        ("MountainCar-v0", {}, 8, -101),  # The optimum for these starts is -98.
        pytest.param("Acrobot-v1", {}, 12, -75, marks=pytest.mark.slow),
        ("Pendulum-v1", {}, 5, -145),  # Dynamic programming on a grid gets -137.
        ("MountainCarContinuous-v0", {}, 1, 95),
        ("CliffWalking-v1", {}, 1, -13),
        ("FrozenLake8x8-v1", {"is_slippery": False}, 3, 1),
        ("FrozenLake-v1", {"is_slippery": False, "desc": generate_random_map(24, seed=0)}, 1, 1),
    ],
)
def test_default_returns(name, options, episodes, floor):
    assert mean_return(gym.make(name, **options), range(episodes)) >= floor


def regret(env, values, seed, position=lambda observation: observation, **settings):
    """The exact value that the choices of one episode give away. Unlike the return, it holds no luck."""
    agent, (observation, info), total = StepSwarmAgent(env, seed=seed, **settings), env.reset(seed=seed), 0
    for steps_left in range(len(values) - 1, 0, -1):
        action, worth = agent.act(observation, info), values[steps_left, position(observation)]
        total += worth.max() - worth[action]
        observation, _, terminated, _, info = env.step(action)
        if terminated:
            break
    return total


@pytest.mark.parametrize(
    ("name", "horizon", "allowed"),
    [
        ("FrozenLake-v1", 100, 0.02),
        ("FrozenLake8x8-v1", 200, 0.03),
        ("CliffWalkingSlippery-v1", 200, 1),
        ("Taxi-v4", 25, 0),
        ("stepswarm/RiverSwim-v0", 50, 0.1),
        ("stepswarm/Chain-v0", 50, 1),
        ("stepswarm/RandomMDP-v0", 50, 0.1),
    ],
)
@pytest.mark.slow
def test_choices_are_close_to_those_of_exact_dynamic_programming(name, horizon, allowed):
    env = gym.make(name, max_episode_steps=horizon)
    values = action_values(env, horizon)
    assert np.mean([regret(env, values, seed) for seed in range(3)]) <= allowed


@pytest.mark.slow
def test_a_lake_in_plain_python_is_played_as_well():
    values = action_values(gym.make("FrozenLake-v1"), 100)
    assert regret(SlipperyGrid(), values, 0, lambda cell: 4 * cell[0] + cell[1], budget=2048) < 0.1


@pytest.mark.parametrize("seed", range(5))
def test_the_built_in_program_is_fitted_exactly(seed):
    env = gym.make("stepswarm/Program-v0")
    agent, (observation, _), over = StepSwarmAgent(env, seed=seed), env.reset(seed=seed), False
    while not over:
        observation, _, over, _, info = env.step(agent.act(observation))
    assert info["loss"] < 1e-20


@pytest.mark.parametrize("odds", [0.3, 0.7])
@pytest.mark.parametrize("delay", [0, 4])
@pytest.mark.parametrize("drift", [False, True])
@pytest.mark.slow
def test_luck_does_not_fool_the_planner(odds, delay, drift):
    assert (
        share_right(Trial("", range(1), keywords={"odds": odds, "delay": delay, "drift": drift, "rounds": 8}))
        == 1
    )


def test_the_papers_algorithm_is_fooled():
    assert share_right(Trial("", range(2), {"algorithm": "fmc", "budget": 2048})) < 0.9


@pytest.mark.slow
def test_a_small_budget_is_not_left_unspent_when_the_scouts_die():
    env = gym.make("CartPole-v1")
    episodes = [run_episode(env, StepSwarmAgent(env, budget=256), seed=seed) for seed in range(3)]
    assert sum(each.simulated_steps for each in episodes) > 115 * sum(each.steps for each in episodes)


@pytest.mark.slow
def test_a_balanced_cart_does_not_drift_towards_the_edge():
    def drift(**settings):
        env, positions = gym.make("CartPole-v1"), []
        agent = StepSwarmAgent(env, budget=512, **settings)
        for seed in range(3):
            agent.reset(seed=seed)
            (observation, _), over = env.reset(seed=seed), False
            while not over:
                observation, _, terminated, truncated, _ = env.step(agent.act(observation))
                positions.append(abs(observation[0]))
                over = terminated or truncated
        return np.mean(positions)

    assert drift() < 0.6 * drift(without="homing")


@pytest.mark.slow
def test_a_small_budget_makes_headway_towards_a_goal_that_it_cannot_see():
    def play(**settings):
        return mean_return(gym.make("Acrobot-v1"), range(8), budget=512, **settings)

    assert play() > play(without="homing") + 30


@pytest.mark.slow
def test_more_budget_helps():
    returns = [mean_return(gym.make("Acrobot-v1"), range(4), budget=budget) for budget in (512, 4096, 32_768)]
    assert returns[0] + 20 < returns[1] < returns[2] - 5


@pytest.mark.parametrize("name", ["Pendulum-v1", "FrozenLake-v1"])
def test_scaling_rewards_or_a_coordinate_changes_nothing(name):
    def play(reward_scale, feature_scale):
        env = gym.make(name)
        simulator, actions = make_simulator(env), []
        advance = simulator.advance

        def scaled(*arguments):
            outcome = advance(*arguments)
            outcome.features[:, 0] *= feature_scale
            return outcome._replace(rewards=outcome.rewards * reward_scale)

        simulator.advance, planner = scaled, StepSwarm(simulator, Settings(budget=4096), seed=0)
        env.reset(seed=0)
        for _ in range(30):
            actions.append(planner.decide(simulator.capture()).action)
            env.step(actions[-1])
        return np.array(actions).tolist()

    # Powers of two, near 1,000, scale without rounding, so the very same actions must come out.
    assert play(1, 1) == play(1024, 1) == play(1 / 1024, 1024)


def test_the_graph_stays_within_its_bound_and_play_goes_on(monkeypatch):
    assert sum(array.nbytes for array in graphs.empty_graph(4, None)) <= 60 * 2**20
    monkeypatch.setattr(graphs, "MAX_NODES", 24)
    env = gym.make("FrozenLake8x8-v1", is_slippery=False)
    agent = StepSwarmAgent(env, budget=2048)
    observation, _ = env.reset(seed=0)
    env.unwrapped.s = observation = 39  # Three steps above the goal, so that 24 states can hold the way.
    for _ in range(3):
        observation, reward, *_ = env.step(agent.act(observation))
    assert reward == 1
    assert agent._planner._episode._table._graph.sizes[graphs.NODES] < 24


@pytest.mark.slow
def test_polishing_removes_most_of_the_error_in_several_continuous_actions():
    env = gym.make("Regulator-v0")
    rough, polished = (
        regulator.OPTIMUM - mean_return(env, range(2), model=regulator.slide, without=without)
        for without in ("polishing", ())
    )
    assert 0 <= polished < min(0.15 * rough, 0.4 * abs(regulator.OPTIMUM))
