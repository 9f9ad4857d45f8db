"""Play under chance, against exact dynamic programming and Riccati's equation."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from gymnasium.wrappers import TimeLimit
from scipy.stats import gamma, norm

from stepswarm.agents import StepSwarmAgent, run_episode
from stepswarm.envs import make_simulator
from stepswarm.scripts.benchmarks.chance import play
from stepswarm.scripts.benchmarks.problems import PROBLEMS, Regulator
from stepswarm.scripts.benchmarks.rules import lqr
from support import first_decision

QUANTILES = (np.arange(200) + 0.5) / 200


def steps(env, seed=0, **settings):
    """Each observation, with the decision that the agent takes on it."""
    (observation, info), agent, is_over = (
        env.reset(seed=seed),
        StepSwarmAgent(env, seed=seed + 99, **settings),
        False,
    )
    while not is_over:
        action = agent.act(observation, info)
        yield observation, agent.last_decision
        observation, _, terminated, truncated, info = env.step(action)
        is_over = terminated or truncated


class Scalar(gym.Env):
    """One number, and `outcome(x, action, quantile)` for the reward, the next number and the ending."""

    observation_space = Box(-np.inf, np.inf, (1,), np.float64)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = self.start
        return np.array([self.x]), {}

    def action_values(self, x, actions, later):
        rewards, reached, goes_on = self.outcomes(np.asarray(x)[..., None, None], actions[:, None])
        return (rewards + goes_on * np.interp(reached, self.grid, later)).mean(axis=-1)

    def regret(self, horizon, **settings):
        """What one episode's actions give up, by a grid's exact values, as a share of the optimum."""
        values = [np.zeros(len(self.grid))]
        for _ in range(horizon):
            values.append(self.action_values(self.grid, self.actions, values[-1]).max(axis=1))
        lost = 0.0
        for time, ((x,), decision) in enumerate(steps(TimeLimit(self, horizon), **settings)):
            found = self.action_values(
                x, np.append(self.actions, decision.action), values[horizon - time - 1]
            )
            lost += found.max() - found[-1]
        return lost / abs(np.interp(self.start, self.grid, values[-1]))


class Ordering(Scalar):
    """Each order has a fixed cost, so small ones only lose: a gradient leads to ordering nothing."""

    action_space, start = Box(0, 100, (1,), np.float32), 20.0
    grid, actions = np.linspace(-60, 140, 201), np.arange(71.0)

    def step(self, action):
        order = float(action[0])
        self.x += order - self.np_random.gamma(4, 2.5)
        cost = 40 * (order > 0) + max(self.x, 0) + 8 * max(-self.x, 0)
        return np.array([self.x]), -cost, False, False, {}

    def outcomes(self, x, orders):
        x = x + orders - gamma.ppf(QUANTILES, 4, scale=2.5)
        return -40 * (orders > 0) - np.maximum(x, 0) - 8 * np.maximum(-x, 0), x, True


class Put(Scalar):
    """An option, which is worth 7% more than it pays at once."""

    action_space, start = Discrete(2), 36.0
    grid, actions = np.linspace(10, 80, 351), np.arange(2)

    def step(self, action):
        if action == 1:
            return np.array([self.x]), max(40 - self.x, 0.0), True, False, {}
        self.x *= np.exp(0.003 + 0.04 * self.np_random.standard_normal())
        return np.array([self.x]), 0.0, False, False, {}

    def outcomes(self, x, sells):
        return sells * np.maximum(40 - x, 0), x * np.exp(0.003 + 0.04 * norm.ppf(QUANTILES)), 1 - sells


@pytest.mark.parametrize(
    "force", [5.0, pytest.param(500.0, marks=pytest.mark.slow), pytest.param(np.inf, marks=pytest.mark.slow)]
)
def test_a_regulator_is_played_as_lqr_would_however_wide_its_box(force):
    """An action that is off by d costs at most 0.15 d squared, and the optimum is about 4.5."""
    env = TimeLimit(Regulator(force), Regulator.steps)
    best = lqr(env)
    assert sum(0.15 * (decision.action - best(seen))[0] ** 2 for seen, decision in steps(env)) < 0.05


@pytest.mark.slow
@pytest.mark.parametrize("kind", [Ordering, Put])
def test_a_local_optimum_does_not_hold_the_policy(kind):
    assert kind().regret(30) < 0.025


@pytest.mark.slow
@pytest.mark.parametrize(("problem", "least"), [("lost_sales", -0.05), ("battery", -0.05), ("job_shop", 0.0)])
def test_play_matches_the_strong_rule(problem, least):
    ours, theirs = (
        sum(play(problem, player, {}, seed)[0] for seed in range(4)) for player in ("stepswarm", "reference")
    )
    assert (ours - theirs) / abs(theirs) > least


@pytest.mark.slow
def test_learning_helps_on_a_small_budget():
    assert (
        Ordering().regret(30, budget=8192)
        < Ordering().regret(30, budget=8192, without=("actor", "critic")) / 2
    )


def test_the_first_decision_borrows_only_from_a_default_budget():
    env = TimeLimit(Regulator(), 6)
    spent = [decision.simulated_steps for _, decision in steps(env)]
    (simulator := make_simulator(env)).capture(*env.reset(seed=0))
    assert spent[0] > 2 * simulator.default_budget
    assert np.mean(spent) <= simulator.default_budget


@pytest.mark.parametrize("budget", [2048, 3001, 20_000])
@pytest.mark.parametrize("problem", ["lost_sales", "reactor"])
def test_learning_keeps_to_a_given_budget_and_a_seed_repeats_it(problem, budget):
    first, second = (
        [each for _, each in steps(TimeLimit(PROBLEMS[problem](), 4), budget=budget)] for _ in range(2)
    )
    assert all(budget // 4 < decision.simulated_steps <= budget for decision in first)
    assert [decision.votes for decision in first] == [decision.votes for decision in second]


def test_the_expected_return_is_that_of_the_whole_episode():
    env = TimeLimit(Regulator(), Regulator.steps)
    decision, base = first_decision(env), env.unwrapped
    cost, from_noise = np.zeros((2, 2)), 0.0
    for _ in range(Regulator.steps):
        from_noise += base.noise**2 @ cost.diagonal()
        gain = np.linalg.solve(base.R + base.B.T @ cost @ base.B, base.B.T @ cost @ base.A)
        cost = base.Q + base.A.T @ cost @ (base.A - base.B @ gain)
    assert decision.expected_return == pytest.approx(-base.x @ cost @ base.x - from_noise, rel=0.06)
    assert first_decision(gym.make("CartPole-v1", max_episode_steps=30)).expected_return == 30
    # No rate is extrapolated to the steps that no walker took.
    assert first_decision(gym.make("CartPole-v1"), budget=4096).expected_return is None


def test_a_race_is_recorded_without_being_changed():
    plain, recorded = (
        first_decision(PROBLEMS["lost_sales"](), budget=60_000, history=kind) for kind in (None, "full")
    )
    assert recorded.votes == plain.votes
    assert recorded.tree.best_path().actions[0] == recorded.action
    assert recorded.tree.times.max() >= 16


@pytest.mark.slow
def test_moving_obstacles_are_dodged():
    pytest.importorskip("minigrid")
    env = gym.make("minigrid:MiniGrid-Dynamic-Obstacles-6x6-v0")
    assert run_episode(env, StepSwarmAgent(env, sees="state"), seed=0, max_steps=144).total_reward > 0.5


def test_a_callers_mask_binds_the_race():
    env = PROBLEMS["lost_sales"]()
    (observation, _), agent = env.reset(seed=0), StepSwarmAgent(env, seed=0, budget=20_000)
    agent.act(observation)
    for allowed in (0, 15):
        assert agent.act(observation, {"action_mask": np.arange(16) == allowed}) == allowed


@pytest.mark.slow
def test_a_range_that_has_shrunk_wrongly_recovers():
    """On this seed the first probe asks for a twentieth of the battery's range. The policy then earned 12."""
    env = PROBLEMS["battery"]()
    agent = StepSwarmAgent(env, seed=3 + 2**20, without="whole_episodes")
    agent.act(*env.reset(seed=3))
    assert agent.last_decision.expected_return > 150
