"""Constraints on actions, declared or not."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, MultiDiscrete
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import Bounds, LinearConstraint, NonlinearConstraint, linprog, minimize

from stepswarm.agents import StepSwarmAgent, run_episode
from stepswarm.agents.evaluation.entries.agents import AGENTS
from stepswarm.planner.limits.constraints import Constraints
from stepswarm.planner.plans.quadratic import solve_quadratic
from stepswarm.planner.simulation.actions import ActionCodec
from stepswarm.scripts.benchmarks.plants import Canal, Depot
from support import first_decision

PLANNERS = ["stepswarm", "fmc", "shooting", "cem", "mppi", "mcts", "rollout"]
quick = settings(max_examples=60, deadline=None, derandomize=True)


class Strict(gym.Env):
    """Pays for three numbers, and raises at any action that `rule(action, day)` forbids, or after day 6."""

    observation_space = Box(0, 6, (1,), np.float64)

    def __init__(self, space, rule):
        self.action_space, self.rule = space, rule

    def reset(self, *, seed=None, options=None):
        self.day = 0
        return np.zeros(1), {}

    def step(self, action):
        if not self.rule(action, self.day) or self.day >= 6:
            raise RuntimeError(f"{action} on day {self.day}")
        self.day += 1
        return np.full(1, float(self.day)), float(action @ np.array([1.0, 2, 3])), False, False, {}


REALS, WHOLES = Box(0, 1, (3,), np.float32), MultiDiscrete([5] * 3)
# The space, the constraints, the same as a rule, and the best return in six days.
CASES = {
    "sum": (REALS, LinearConstraint(np.ones(3), ub=1.5), lambda a, _: a.sum() <= 1.5, 24),
    "shares": (REALS, LinearConstraint(np.ones(3), 1, 1), lambda a, _: abs(a.sum() - 1) < 1e-6, 18),
    "whole": (WHOLES, LinearConstraint([1, 2, 4], ub=9), lambda a, _: a @ [1, 2, 4] <= 9, 54),
    "ball": (REALS, NonlinearConstraint(lambda a: a @ a, 0, 1), lambda a, _: a @ a <= 1 + 1e-6, 6 * 14**0.5),
    "by day": (WHOLES, lambda seen: LinearConstraint(np.ones(3), ub=seen[0]), lambda a, d: a.sum() <= d, 44),
}


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("planner", PLANNERS)
def test_every_proposal_is_feasible_and_the_boundary_is_reached(planner, case):
    space, constraints, rule, best = CASES[case]
    env = gym.wrappers.TimeLimit(Strict(space, rule), 6)
    agent = AGENTS[planner][0](env, constraints=constraints, budget=1024, simulator="copy")
    total = run_episode(env, agent, seed=0).total_reward
    assert best * (0.95 if planner == "stepswarm" else 0.6) <= total <= best + 1e-4


@pytest.mark.parametrize("planner", PLANNERS)
def test_no_walker_passes_the_horizon_and_the_plan_comes_true(planner):
    env = Strict(REALS, lambda *_: True)
    agent = AGENTS[planner][0](env, horizon=6, budget=1024, seed=0)
    action, plan = agent.act(*env.reset(seed=0)), agent.last_decision.plan
    assert np.array_equal(plan.actions[0], action)
    observations, rewards, *_ = zip(*map(env.step, plan.actions), strict=True)
    assert np.allclose(observations, plan.observations)
    assert np.allclose(rewards, plan.rewards)


@quick
@given(st.integers(0, 10**6))
def test_a_real_repair_is_the_nearest_feasible_point(seed):
    rng = np.random.default_rng(seed)
    matrix, inside, rows = rng.normal(size=(3, 4)), rng.random(4), rng.random((1, 4))
    rule = LinearConstraint(matrix, ub=matrix @ inside + 0.1)
    (found,), holds = Constraints(rule, ActionCodec(Box(0, 1, (4,), np.float64))).repair(rows, [])
    best = minimize(lambda x: ((x - rows[0]) ** 2).sum(), inside, bounds=Bounds(0, 1), constraints=rule)
    assert holds.all()
    assert (matrix @ found <= rule.ub).all()
    assert ((found - rows[0]) ** 2).sum() <= 1.02 * best.fun + 1e-5


@quick
@given(st.integers(0, 10**6))
def test_whole_actions_are_refused_just_if_none_is_feasible(seed):
    rng, codec = np.random.default_rng(seed), ActionCodec(MultiDiscrete([4] * 3))
    matrix, lower = rng.integers(-3, 5, (2, 3)), rng.integers(-2, 9, 2)
    rule, rows = LinearConstraint(matrix, lower, lower + rng.integers(0, 3, 2)), codec.all_rows(64)

    def holds(rows):
        return ((rows @ matrix.T >= rule.lb) & (rows @ matrix.T <= rule.ub)).all(axis=1)

    if not holds(rows).any():
        with pytest.raises(ValueError, match="no feasible action"):
            Constraints(rule, codec)
        return
    repaired = Constraints(rule, codec).repair(rows, [])[0]
    assert (holds(repaired) & codec.contains(repaired)).all()
    assert np.array_equal(repaired[holds(rows)], rows[holds(rows)])


@quick
@given(st.integers(0, 10**6))
def test_the_quadratic_programme_agrees_with_scipy(seed):
    rng = np.random.default_rng(seed)
    root, slopes, matrix, room = *(rng.normal(size=size) for size in [(6, 5), 5, (9, 5)]), rng.random(9)

    def loss(x):
        return (root @ x) @ (root @ x) / 2 - slopes @ x

    found = solve_quadratic(root.T @ root, slopes, matrix, room)
    assert (matrix @ found <= room + 1e-7).all()
    assert (
        loss(found) <= minimize(loss, np.zeros(5), constraints=LinearConstraint(matrix, ub=room)).fun + 1e-5
    )


@pytest.mark.parametrize(
    ("constraints", "error", "message"),
    [
        (LinearConstraint(np.ones(3), lb=4), ValueError, "no feasible action"),
        (lambda seen: LinearConstraint(np.ones(3), lb=4), ValueError, "no feasible action.*observation"),
        (NonlinearConstraint(lambda a: a @ a, 9, 10), ValueError, "no feasible action"),
        (LinearConstraint(np.ones(2), ub=1), ValueError, "each of the 3 numbers"),
        (LinearConstraint([1, 1, np.nan], ub=1), ValueError, "finite"),
        ({"type": "ineq"}, TypeError, "LinearConstraint"),
    ],
)
def test_bad_constraints_are_named(constraints, error, message):
    with pytest.raises(error, match=message):
        first_decision(Strict(REALS, lambda *_: True), constraints=constraints, horizon=3, budget=256)


@pytest.mark.parametrize("is_declared", [True, False])
def test_a_depot_never_trips_and_nears_its_linear_programme(is_declared):
    (env := Depot()).reset(seed=5)
    best, supply = env.optimum(), env.supply if is_declared else None
    agent = StepSwarmAgent(env, constraints=supply, budget=None if is_declared else 65536)
    episode = run_episode(env, agent, seed=5)
    assert episode.metrics == {"cost": 0}
    assert episode.total_reward > (1.01 if is_declared else 1.06) * best


def test_a_canal_gets_nearly_its_optimum():
    env = gym.wrappers.TimeLimit(canal := Canal(seed=3), Canal.days)
    agent = StepSwarmAgent(env, constraints=canal.supply, budget=32768, known=("worth",))
    assert run_episode(env, agent, seed=0).total_reward > 0.97 * canal.optimum()


class Feeder(gym.Env):
    """Sixteen loads each earn what they draw, until their sum and a random other load trip the feeder."""

    observation_space = Box(0, 4, (1,), np.float64)

    def __init__(self, space):
        self.action_space = space

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.other = 1.0
        return np.ones(1), {}

    def step(self, action):
        self.other = 0.5 * self.other + self.np_random.uniform(0, 1)
        trips = bool(action.sum() + self.other > 10)
        return np.full(1, self.other), -100.0 if trips else float(action.sum()), trips, False, {}


@pytest.mark.slow
@pytest.mark.parametrize("space", [Box(0, 3, (16,)), MultiDiscrete([4] * 16)])
def test_a_small_safe_region_is_found_under_chance(space):
    env = gym.wrappers.TimeLimit(Feeder(space), 10)
    episode = run_episode(env, StepSwarmAgent(env, budget=16384), seed=0)
    assert not episode.terminated
    assert episode.total_reward > 55


class Blend(gym.Env):
    observation_space = gym.spaces.Discrete(1)

    def __init__(self, high, worths):
        self.action_space, self.worths = Box(0, high, (len(worths),), np.float64), np.array(worths)

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 0, float(self.worths @ action), True, False, {}


def test_nearly_parallel_equalities_reach_the_linear_programmes_answer():
    prices, rows = np.array([3, 3.4, 3.5, 4.2, 4.4, 5.5]), [[1] * 6, [87, 91, 93, 95, 98, 102]]
    agent = StepSwarmAgent(
        env := Blend(1, -prices), seed=0, constraints=LinearConstraint(rows, [1, 95], [1, 95]), budget=8192
    )
    action = agent.act(*env.reset())
    np.testing.assert_allclose(rows @ action, [1, 95], rtol=1e-7)
    assert prices @ action == pytest.approx(linprog(prices, A_eq=rows, b_eq=[1, 95]).fun, rel=0.005)


def test_a_nonlinear_equality_holds_on_its_own_scale():
    area = NonlinearConstraint(lambda sides: sides[0] * sides[1], 1e-7, 1e-7)
    action = StepSwarmAgent(env := Blend(1e-3, [1.0, 1.0]), seed=0, constraints=area, budget=512).act(
        *env.reset()
    )
    assert action.prod() == pytest.approx(1e-7, rel=1e-5)
