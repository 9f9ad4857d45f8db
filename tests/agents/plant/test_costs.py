"""Limits on `info["cost"]` and on risk, against answers worked out by hand or by CVXPY."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from gymnasium.wrappers import TimeLimit

from stepswarm.agents import CEMAgent, StepSwarmAgent, plot_decision, run_episode
from stepswarm.scripts.benchmarks import limits
from stepswarm.scripts.benchmarks.plants import StockOuts
from support import first_decision


class Offers(gym.Env):
    """Taking an offer costs 1, at the given odds. Each day costs `rent` anyway."""

    action_space, observation_space, worth = Discrete(2), Discrete(9), (1.0, 5, 2, 7, 3, 6, 4, 2)

    def __init__(self, odds=1.0, rent=0.0):
        self.odds, self.rent = odds, rent

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.day = 0
        return 0, {}

    def step(self, action):
        cost = self.rent + action * (self.odds == 1 or self.np_random.random() < self.odds)
        self.day += 1
        return self.day, action * self.worth[self.day - 1], self.day == 8, False, {"cost": cost}


class Ledge(Offers):
    """The same, but what would cost ends the episode, and no cost is reported."""

    worth = (*Offers.worth[:-1], 0)

    def step(self, action):
        seen, reward, ends, _, info = super().step(action)
        return seen, reward * (1 - info["cost"]), bool(ends or info["cost"]), False, {}


@pytest.mark.parametrize("simulator", ["compiled", "copy"])
@pytest.mark.parametrize(("kind", "least"), [(StepSwarmAgent, 18), (CEMAgent, 14)])
def test_an_allowance_is_spent_on_the_best_offers(kind, least, simulator):
    env = Offers()
    agent = kind(env, cost_limit=3, budget=4096, simulator=simulator)
    returns = []
    for seed in (0, None, None, None, None, None):
        episode = run_episode(env, agent, seed=seed)
        returns.append(episode.total_reward)
        assert episode.metrics["cost"] == 3
        assert agent.last_decision.within_limits
    # The best three offers pay 18, and any three 11.25 on average.
    assert np.mean(returns) >= least


@pytest.mark.slow
def test_a_limit_that_cannot_be_met_gets_the_least_violation_and_a_word():
    env = Offers(rent=1.0)
    decision = first_decision(env, cost_limit=3, budget=4096)
    assert (decision.within_limits, decision.expected_cost) == (False, 8)
    assert run_episode(env, StepSwarmAgent(env, cost_limit=3, budget=4096), seed=0).metrics["cost"] == 8
    assert first_decision(Offers(0.5, rent=1.0), cost_limit=3).within_limits is False


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env", "limit", "best"), [(Offers(0.5), {"cost_limit": 1.6}, 18), (Ledge(0.05), {"risk": 0.16}, 16.3)]
)
def test_limits_under_chance_hold_on_average(env, limit, best):
    """Either allows three offers, with room for the error of a sample. A small budget may show only fewer."""

    def taken(n_episodes, **settings):
        agent = StepSwarmAgent(env, **limit, **settings)
        episodes = [run_episode(env, agent, seed=seed) for seed in range(n_episodes)]
        return np.array([each.actions for each in episodes if each.steps == 8]) * np.greater(env.worth, 0)

    by_default = taken(3)
    assert by_default.sum(axis=1).mean() <= 3.2
    assert (by_default @ env.worth).mean() >= 0.8 * best
    assert 1.5 <= taken(8, budget=32768).sum(axis=1).mean() <= 3.2


def test_a_missing_or_bad_cost_is_reported():
    with pytest.warns(UserWarning, match="no simulated step has reported"):
        first_decision(gym.make("CartPole-v1"), cost_limit=1, budget=512)
    with pytest.raises(ValueError, match="not negative"):
        first_decision(Offers(rent=-1.0), cost_limit=1, budget=512)
    for name, value in (("cost_limit", -1), ("risk", 1.5), ("horizon", 0)):
        with pytest.raises(ValueError, match=name):
            StepSwarmAgent(Offers(), **{name: value})


def test_a_model_may_give_costs():
    def model(seen, actions):
        return seen + actions, actions[:, 0], np.zeros(len(seen), bool), actions[:, 0] ** 2

    env = TimeLimit(gym.make("Pendulum-v1"), 4)
    env.observation_space = Box(-np.inf, np.inf, (3,), np.float32)
    plan = first_decision(env, model=model, cost_limit=1).plan
    assert plan.total_cost <= 1
    assert plan.total_reward == pytest.approx(2, rel=0.01)


def test_a_plan_under_chance_has_the_bands_of_its_law():
    env = Offers(0.5)
    agent = StepSwarmAgent(env, seed=0, budget=1024)
    env.reset(seed=0)
    plan = agent.evaluate([1, 0, 1], scenarios=2000)
    assert plan.costs == pytest.approx([0.5, 0, 0.5], abs=0.05)
    assert plan.risk == pytest.approx(0.75, abs=0.05)
    table = plan.to_pandas()
    assert table[["cost 5%", "cost 95%", "reward"]].values.tolist() == [[0, 1, 1], [0, 0, 0], [0, 1, 2]]
    with pytest.raises(ValueError, match="action 1, 7, is not in"):
        agent.evaluate([1, 7])


def test_asking_for_plans_changes_no_decision():
    def play(asks):
        env, actions = TimeLimit(StockOuts(), 6), []
        agent, (seen, _) = StepSwarmAgent(env, seed=0, budget=4096), env.reset(seed=0)
        for _ in range(6):
            actions.append(agent.act(seen))
            assert not asks or len(agent.last_decision.plan) >= len(agent.evaluate([3]))
            seen = env.step(actions[-1])[0]
        return actions

    assert play(True) == play(False)


def test_a_schedule_is_drawn_with_its_limits(tmp_path):
    env = TimeLimit(plant := limits.Masses(), 12)
    decision = first_decision(env, constraints=plant.supply, cost_limit=0, budget=8192)
    figure = plot_decision(decision, env, tmp_path / "schedule.png")
    lines = figure.findobj(lambda each: each.get_gid() == "limit")
    assert {each.get_data().values[0] for each in lines} == {-1.2, 1.2, 0}
    assert np.allclose(figure.axes[0].patches[1].get_data().values, np.array(decision.plan.actions)[:, 1])


@pytest.mark.slow
def test_a_linear_plant_with_limits_is_controlled_as_by_cvxpy():
    pytest.importorskip("cvxpy")
    ours, theirs = limits.masses(101)
    assert ours.cost == 0
    assert ours.total > 1.02 * theirs.total


def test_each_episode_gets_its_own_allowance_under_chance_with_no_time_limit():
    agent = StepSwarmAgent(env := Offers(odds=0.5), seed=0, cost_limit=1.5, budget=8192)
    taken = []
    for seed in range(5):
        observation, info = env.reset(seed=seed)
        for _ in range(8):
            taken.append(agent.act(observation, info))
            observation, _, _, _, info = env.step(taken[-1])
    # Three offers in an episode are allowed.
    assert 2 <= sum(taken[8:]) / 4 <= 4
