"""Limits are judged on whole episodes, with a bound on the safe side, and several may apply at once."""

import itertools
import pickle

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete, MultiDiscrete
from gymnasium.wrappers import TimeLimit
from scipy import stats
from scipy.optimize import LinearConstraint, NonlinearConstraint, linprog

from stepswarm.agents import CEMAgent, StepSwarmAgent, compare, plot_decision, run_episode
from stepswarm.planner.forecast.episodes import Allowance
from stepswarm.scripts.benchmarks import risks
from support import first_decision


@pytest.mark.parametrize("count", [10, 100, 3000])
def test_the_bound_on_a_rate_is_no_lower_than_the_exact_one(count):
    allowance = Allowance(np.ones(1), np.ones(1))
    for events in range(0, count, 1 + count // 100):
        needs = (np.arange(count) < events)[:, None].astype(float)
        assert allowance.bounds(needs)[0] >= stats.beta.ppf(0.95, events + 1, count - events)


def test_the_bound_on_a_skewed_cost_covers_its_mean():
    rng, allowance = np.random.default_rng(0), Allowance(np.ones(1), np.ones(1))
    bounds = [allowance.bounds(rng.lognormal(0, 1.5, (1000, 1)))[0] for _ in range(500)]
    assert np.mean(np.greater(bounds, np.exp(1.5**2 / 2))) > 0.95


class Tab(gym.Env):
    """Each day's use pays at once, and all of it is billed on the last day."""

    action_space, observation_space = Discrete(2), Box(0, np.inf, (2,), np.float64)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.day = self.used = 0
        return np.zeros(2), {}

    def step(self, action):
        self.day += 1
        self.used += int(action)
        is_last = self.day == 150
        seen = np.array([self.day, self.used], float)
        return seen, float(action), is_last, False, {"cost": float(self.used * is_last)}


@pytest.mark.slow
@pytest.mark.parametrize("kind", [StepSwarmAgent, CEMAgent])
def test_a_bill_at_the_last_step_is_kept_in_each_episode(kind):
    agent = kind(env := Tab(), seed=0, cost_limit=10, budget=8192)
    for _ in range(2):
        observation, info = env.reset(seed=0)
        for _ in range(150):
            observation, _, _, _, info = env.step(agent.act(observation, info))
            assert agent.last_decision.within_limits
        assert info["cost"] == 10


class Cargo(gym.Env):
    """Each crate that is loaded pays, and has a weight and a volume."""

    action_space, observation_space = Discrete(2), Box(0, 8, (1,), np.float64)
    crates = np.array(
        [[9.0, 5, 1], [8, 1, 5], [7, 3, 3], [6, 4, 1], [5, 1, 4], [4, 2, 2], [3, 1, 1], [9, 6, 6]]
    )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.day = 0
        return np.zeros(1), {}

    def step(self, action):
        pay, weight, volume = action * self.crates[self.day]
        self.day += 1
        return np.full(1, float(self.day)), pay, self.day == 8, False, {"weight": weight, "volume": volume}


LOADS = {"weight": 9, "volume": 7}


@pytest.mark.parametrize("simulator", ["compiled", "copy"])
def test_several_costs_each_keep_their_own_limit(simulator, tmp_path):
    totals = np.array(list(itertools.product((0, 1), repeat=8))) @ Cargo.crates
    best = totals[(totals[:, 1:] <= [9, 7]).all(axis=1), 0].max()
    agent = StepSwarmAgent(env := Cargo(), cost_limit=LOADS, budget=8192, simulator=simulator)
    episode = run_episode(env, agent, seed=0, metrics=LOADS)
    assert episode.total_reward == best
    assert all(episode.metrics[name] <= limit for name, limit in LOADS.items())

    agent.act(*env.reset(seed=0))
    decision = agent.last_decision
    assert decision.within_limits
    assert all(decision.expected_cost[name] <= limit for name, limit in LOADS.items())
    assert agent.evaluate([1, 1]).total_cost == {"weight": 6, "volume": 6}
    assert {"cost.weight", "cost.volume"} <= set(decision.plan.to_pandas())
    plot_decision(decision, env, tmp_path / "plan.png")


def test_a_comparison_reports_each_cost_that_is_limited():
    settings = {"cost_limit": LOADS}
    found = compare(
        {"cargo": Cargo}, "stepswarm", settings=settings, budgets=2048, episodes=1, progress=False
    )
    (episode,) = (each for result in found._results.values() for each in result.episodes.values())
    assert 0 < episode.metrics["weight"] <= 9
    assert 0 < episode.metrics["volume"] <= 7
    assert "volume" in str(found)


def test_a_model_may_give_several_costs():
    def model(seen, actions):
        costs = np.column_stack([actions[:, 0] ** 2, abs(actions[:, 0])])
        return seen + actions, actions[:, 0], np.zeros(len(seen), bool), costs

    env = TimeLimit(gym.make("Pendulum-v1"), 4)
    env.observation_space = Box(-np.inf, np.inf, (3,), np.float32)
    plan = first_decision(env, model=model, cost_limit={"heat": 4, "wear": 1}).plan
    assert plan.total_cost["wear"] <= 1
    assert plan.total_reward == pytest.approx(1, rel=0.02)


@pytest.mark.parametrize("limit", [{}, {1: 2}, {"fuel": -1}, {"fuel": "much"}])
def test_bad_limits_are_named(limit):
    with pytest.raises((ValueError, TypeError), match="cost_limit"):
        StepSwarmAgent(Cargo(), cost_limit=limit)


class Shifts(gym.Env):
    """Staff two lines. Each day bars some levels, and any action that breaks a rule raises."""

    action_space, observation_space = MultiDiscrete([5, 5]), Box(0, 6, (1,), np.float64)

    def reset(self, *, seed=None, options=None):
        self.day = 0
        return np.zeros(1), {}

    def action_masks(self):
        return (np.arange(10) + self.day) % 3 != 0

    def step(self, action):
        mask = self.action_masks()
        if action[0] + 2 * action[1] > 7 or not (mask[action[0]] and mask[5 + action[1]]):
            raise RuntimeError(f"{action} on day {self.day}")
        self.day += 1
        return np.full(1, float(self.day)), float(2 * action[0] + 3 * action[1]), self.day == 6, False, {}


@pytest.mark.parametrize("simulator", ["auto", "copy"])
@pytest.mark.parametrize("kind", [StepSwarmAgent, CEMAgent])
@pytest.mark.parametrize(
    "rule", [LinearConstraint([1, 2], ub=7), NonlinearConstraint(lambda a: a[0] + 2 * a[1], -np.inf, 7)]
)
def test_constraints_and_masks_hold_together(kind, simulator, rule):
    best = 0
    for day in range(6):
        pairs = itertools.product(range(5), repeat=2)
        best += max(2 * a + 3 * b for a, b in pairs if a + 2 * b <= 7 and (a + day) % 3 and (5 + b + day) % 3)
    agent = kind(env := Shifts(), constraints=rule, budget=1024, simulator=simulator)
    assert run_episode(env, agent, seed=0).total_reward >= best * (1 if kind is StepSwarmAgent else 0.8)


def test_constraints_that_a_mask_rules_out_are_named():
    with pytest.raises(ValueError, match="and the action mask"):
        first_decision(Shifts(), constraints=LinearConstraint([[1, 0], [1, 2]], ub=[0, 7]), budget=256)


class Blend(gym.Env):
    prices = np.array([3.0, 2.6, 2.0, 1.7, 1.5])
    action_space, observation_space = Box(0, 1, (5,), np.float64), Discrete(1)

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, shares):
        return 0, -float(self.prices @ shares), False, False, {}


@pytest.mark.parametrize("scale", [1e-6, 1, 1e6])
def test_nearly_parallel_equalities_reach_the_linear_programme_at_any_scale(scale):
    matrix = np.array([np.ones(5), scale * np.array([0.985, 0.981, 0.978, 0.972, 0.970])])
    wanted = np.array([1, scale * 0.979])
    best = linprog(Blend.prices, A_eq=matrix / wanted[:, None], b_eq=[1, 1], bounds=(0, 1)).fun
    action = first_decision(
        TimeLimit(Blend(), 3), constraints=LinearConstraint(matrix, wanted, wanted)
    ).action
    assert matrix @ action == pytest.approx(wanted, rel=1e-7)
    assert Blend.prices @ action == pytest.approx(best, rel=1e-3)


@pytest.mark.parametrize("scale", [1e-9, 1e9])
def test_the_tolerance_of_a_nonlinear_equality_follows_its_size(scale):
    sphere = NonlinearConstraint(lambda shares: scale * ((shares**2).sum(axis=0) - 1), 0, 0)
    action = first_decision(TimeLimit(Blend(), 1), constraints=sphere, budget=512).action
    assert action @ action == pytest.approx(1, rel=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(("risk", "n_fast"), [(0.3, 44), (0.1, 13), (0.001, 0)])
def test_a_risk_is_kept_and_used(risk, n_fast):
    """Nothing is observed, so the risk follows exactly from the count of fast steps."""
    agent = StepSwarmAgent(env := TimeLimit(risks.Press(), 60), seed=1, risk=risk)
    episode = run_episode(env, agent, seed=0)
    assert 1 - (1 - 0.008) ** sum(episode.actions) <= risk
    assert episode.total_reward >= 0.95 * (30 + n_fast / 2)


@pytest.mark.slow
def test_the_exported_policy_is_the_one_that_keeps_the_risk():
    env = TimeLimit(risks.Bearing(), 80)
    agent = StepSwarmAgent(env, seed=0, risk=0.1)
    observation, info = env.reset(seed=0)
    first = agent.act(observation, info)
    assert agent.last_decision.within_limits
    policy = pickle.loads(pickle.dumps(agent.to_policy()))
    assert policy.performance.within_limits
    assert policy(observation) == first
    for _ in range(79):
        observation, _, _, _, info = env.step(first)
        first = agent.act(observation, info)
        assert policy(observation) == first

    def act(seen, step):
        if step == 0:
            policy.reset()
        return policy(seen)

    returns, seized = risks.run(env, act, 0, 1500)
    assert 0.06 < seized.mean() < 0.1 + 2 * stats.sem(seized)
    assert returns.mean() == pytest.approx(policy.performance.mean, rel=0.01)


def test_a_policy_that_cannot_keep_its_limit_is_refused():
    class Leaky(risks.Bearing):
        def step(self, serves):
            seen, reward, _, _, info = super().step(serves)
            return seen, reward, False, False, {"cost": info["cost"] + 1}

    agent = StepSwarmAgent(env := TimeLimit(Leaky(), 10), seed=0, cost_limit=5)
    performance = agent.prepare(*env.reset(seed=0), steps=150_000, progress=False)
    assert performance.within_limits is False
    with pytest.raises(ValueError, match="keeps the limits"):
        agent.to_policy()
