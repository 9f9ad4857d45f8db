"""Whole sequences: their edits, their repair under masks, and the search for them."""

import itertools

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete, MultiBinary, MultiDiscrete
from hypothesis import given, settings
from hypothesis import strategies as st

from stepswarm.agents import StepSwarmAgent
from stepswarm.envs import make_simulator
from stepswarm.planner import Settings, Simulator
from stepswarm.planner.plans import edits
from stepswarm.planner.sequences.repair import play_repaired
from stepswarm.planner.settings.context import Context
from stepswarm.scripts.benchmarks.working.command import play
from stepswarm.scripts.benchmarks.working.problems import Problem
from stepswarm.scripts.benchmarks.working.sequences import Tour, shortest_tour

SPACES = [Discrete(7, start=-2), MultiBinary(3), MultiDiscrete([2, 9]), Box(-1, 2, (3,), np.float32)]
TOUR = Problem(lambda: Tour(12), shortest_tour, shortest_tour)


class Still(Simulator):
    def advance(self, states, actions, lengths, noise):
        raise AssertionError("an edit simulates nothing")


class Knapsack(gym.Env):
    weights = np.array([23, 31, 29, 44, 53, 38, 63, 85, 89, 82])
    worths = np.array([92, 57, 49, 68, 60, 43, 67, 84, 87, 72])
    action_space, observation_space = Discrete(10), Box(0, 165, (1,), np.float64)

    def action_masks(self):
        return ~self.packed & (self.weights <= self.room)

    def reset(self, *, seed=None, options=None):
        self.packed, self.room = np.zeros(10, bool), 165
        return np.array([165.0]), {}

    def step(self, item):
        assert not self.packed[item]
        self.packed[item], self.room = True, self.room - self.weights[item]
        return (
            np.array([float(self.room)]),
            float(self.worths[item]),
            not self.action_masks().any(),
            False,
            {},
        )


class Store(gym.Env):
    """Buying in the first half of 400 steps pays only in the second. At most 100 units fit."""

    action_space, observation_space = Discrete(3), Box(0, 400, (2,), np.float64)

    def reset(self, *, seed=None, options=None):
        self.level, self.time = 0.0, 0
        return np.zeros(2), {}

    def step(self, action):
        flow = min(max(action - 1, -self.level), 100 - self.level)
        price = 1 + self.time / 100
        self.level, self.time = self.level + flow, self.time + 1
        reward = -price * flow * (1 if flow > 0 else 0.5)
        return np.array([self.level, self.time]), reward, self.time == 400, False, {}


class ShakyTour(Tour):
    def step(self, action):
        observation, reward, *rest = super().step(action)
        return observation, reward * (1 + 0.001 * self.np_random.normal()), rest[0], False, {}


def planned(problem, seed, **keywords):
    return play(problem, lambda env: StepSwarmAgent(env, seed=0, **keywords).act, seed)[0]


@settings(max_examples=150, deadline=None, derandomize=True)
@given(st.sampled_from(SPACES), st.integers(1, 12), st.integers(0, 3), st.integers(0, 2**16))
def test_an_edit_gives_legal_actions_and_keeps_what_its_kind_should(space, n_steps, spare, seed):
    context = Context(Still(space), Settings(), seed)
    kinds = np.flatnonzero(edits.suited_kinds(context.codec)).repeat(4)
    plan = context.sampler(n_steps + spare, 1, context.rng)[0]
    # The last walker shows any write out of bounds.
    plans = plan[:, None].repeat(len(kinds) + 1, axis=1)
    edits.edit(context, plans, np.full(len(kinds), n_steps), kinds)
    assert context.codec.contains(plans).all()
    assert (plans[:, -1] == plan).all()
    for kind, edited in zip(kinds, plans.swapaxes(0, 1), strict=False):
        if kind in (edits.REVERSE, edits.MOVE, edits.SWAP, edits.REMOVE):
            assert sorted(map(tuple, edited)) == sorted(map(tuple, plan))
        if kind in (edits.TRANSFER, edits.POSTPONE):
            np.testing.assert_allclose(edited.sum(axis=0), plan.sum(axis=0), atol=1e-5)
        if kind not in (edits.INSERT, edits.REMOVE):
            assert (edited[n_steps:] == plan[n_steps:]).all()


@pytest.mark.parametrize("kind", ["compiled", "copy"])
@pytest.mark.parametrize("make", [Knapsack, lambda: Tour(12)])
def test_a_repaired_sequence_is_legal_and_earns_its_score_in_the_env(make, kind):
    env = make()
    simulator = make_simulator(env, simulator=kind)
    root = simulator.capture(*env.reset(seed=0))
    context = Context(simulator, Settings(), 0)
    plans = context.rng.integers(env.action_space.n, size=(14, 20, 1)).astype(float)
    played = play_repaired(context, root, plans, None)
    assert context.spent == played.steps.sum()
    for plan, score, n_steps in zip(plans[..., 0].T.astype(int), *played[:2], strict=True):
        env.reset(seed=0)
        total = 0.0
        for action in plan[:n_steps]:
            assert env.action_masks()[action]
            _, reward, is_over, _, _ = env.step(action)
            total += reward
        assert is_over
        assert total == pytest.approx(score)


def test_a_compiled_step_stops_a_walker_before_a_forbidden_action():
    env = Knapsack()
    simulator = make_simulator(env, simulator="compiled")
    root = simulator.capture(*env.reset(seed=0))
    actions = np.array([[0, 0, 8], [0, 1, 9], [1, 2, 0]], float)[..., None]
    outcome = simulator.advance(root.state.repeat(3, axis=0), actions, np.full(3, 3), np.zeros((3, 3)))
    assert outcome.steps.tolist() == [1, 3, 1]
    assert outcome.rewards.sum(axis=0).tolist() == [92, 198, 87]
    assert not outcome.ended.any()


@pytest.mark.slow
def test_each_episode_of_tours_is_optimal_with_no_reset_of_the_agent():
    agent = StepSwarmAgent(env := Tour(30), seed=0)
    for seed in range(2):
        total, _ = play(TOUR._replace(make=lambda: env), lambda _: agent.act, seed)
        assert total == pytest.approx(play(TOUR._replace(make=lambda: Tour(30)), shortest_tour, seed)[0])
        assert agent.last_decision.source == "sequence"


def test_after_another_action_than_the_advised_one_the_rest_is_searched_again():
    agent = StepSwarmAgent(env := Tour(8), seed=0)
    observation, _ = env.reset(seed=1)
    other = 1 + agent.act(observation) % 7
    observation, total, is_over, _, _ = env.step(other)
    while not is_over:
        observation, reward, is_over, _, _ = env.step(agent.act(observation))
        total += reward
    rests = itertools.permutations(set(range(1, 8)) - {other})
    routes = env.cities[[[0, other, *rest, 0] for rest in rests]]
    assert -total == pytest.approx(np.linalg.norm(np.diff(routes, axis=1), axis=2).sum(axis=1).min())


def test_a_budget_of_the_users_holds_at_every_decision():
    agent = StepSwarmAgent(env := Tour(20), seed=0, budget=200_000)
    observation, _ = env.reset(seed=0)
    for _ in range(19):
        observation = env.step(agent.act(observation))[0]
        assert (agent.last_decision.source, agent.last_decision.simulated_steps <= 200_000) == (
            "sequence",
            True,
        )


@pytest.mark.slow
def test_a_payoff_beyond_every_horizon_of_plans_is_found():
    prices = 1 + np.arange(400) / 100
    best = np.maximum(0, 0.5 * prices[:-101:-1] - prices[:100]).sum()
    assert planned(TOUR._replace(make=Store), 0) > 0.97 * best


@pytest.mark.slow
def test_faint_noise_does_not_spoil_a_tour():
    shaky = TOUR._replace(make=lambda: ShakyTour(25))
    assert planned(shaky, 0) > 1.01 * play(shaky, shortest_tour, 0)[0]
