"""The one rollout, against Gymnasium's own step; and the schedule."""

import copy

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.wrappers import TimeLimit
from hypothesis import given, settings
from hypothesis import strategies as st

from stepswarm.agents import StepSwarmAgent, run_episode
from stepswarm.envs import make_simulator
from stepswarm.planner import Settings
from stepswarm.planner.learning.gradient import GradientLearner
from stepswarm.planner.learning.observer import HistoryObserver
from stepswarm.planner.learning.portfolio import KINDS
from stepswarm.planner.racing.offers import Offer
from stepswarm.planner.rollouts.policies import random_policy
from stepswarm.planner.rollouts.rollout import StateBatch, rollout
from stepswarm.planner.rollouts.siblings import rollout_siblings
from stepswarm.planner.schedule import Schedule
from stepswarm.planner.settings.context import Context
from stepswarm.planner.settings.settings import PARTS
from stepswarm.scripts.benchmarks.problems import Game2048, LostSales, Regulator


def started(name, seed, **options):
    env = gym.make(name, **options)
    env.reset(seed=seed)
    simulator = make_simulator(env)
    return env, Context(simulator, Settings(), seed), simulator.capture()


@settings(max_examples=20, deadline=None)
@given(st.integers(0, 1000), st.integers(1, 30), st.integers(1, 30), st.integers(0, 30), st.booleans())
def test_given_actions_and_then_a_policy_play_as_the_env_does(seed, limit, depth, n_given, tracks):
    env, context, root = started("CartPole-v1", seed, max_episode_steps=limit)
    first = np.random.default_rng(seed).integers(2, size=(min(n_given, depth), 3, 1)).astype(float)

    def act(batch):
        return batch.times[:, None] % 2

    found = rollout(context, StateBatch.at(root, 3), first.copy(), np.zeros((depth, 3)), act, tracks=tracks)
    for walker in range(3):
        twin = copy.deepcopy(env)
        for time in range(depth):
            action = int(first[time, walker, 0]) if time < len(first) else time % 2
            _, _, terminated, truncated, _ = twin.step(action)
            if terminated or truncated:
                break
        assert (found.steps[walker], found.ended[walker]) == (time + 1, terminated)
        assert found.rewards[:, walker].sum() == time + 1
        assert found.lasts[:, walker].sum() == time + (not (terminated or truncated))
    assert context.spent == found.steps.sum()


def test_siblings_share_their_noise_and_their_random_actions():
    _, context, root = started("FrozenLake8x8-v1", 0)
    found = rollout_siblings(context, StateBatch.at(root, 20), 3, random_policy, 12)
    reached = found.last.states.reshape(3, 20, -1)
    assert (reached == reached[0]).all()
    assert len(np.unique(reached)) > 3


@pytest.mark.parametrize("make", [LostSales, Regulator, Game2048])
@pytest.mark.parametrize("tracks", [False, True])
def test_a_compiled_rollout_of_a_network_is_the_one_in_python(make, tracks):
    env = TimeLimit(make(), 9)
    env.reset(seed=0)
    simulator = make_simulator(env)
    root = simulator.capture()
    kinds = [
        kind for kind in KINDS.values() if kind.suits(Context(simulator, Settings(), 0), make is Game2048)
    ]
    for kind in kinds:
        both = []
        for in_python in (False, True):
            context = Context(simulator, Settings(), 0)
            observer = HistoryObserver(context, root)
            observer.enter(root)
            learner = GradientLearner(observer, kind)
            network = learner.actor.network
            network.scaling[1] = 0.1
            network.weights = context.rng.normal(0, 0.3, network.weights.shape)
            start = StateBatch.at(root, 7, observer)
            first = context.sampler(21, 1, context.rng)[0][None]
            arguments = start, 3, learner, 12, first, observer, tracks
            both.append(rollout_siblings(context, *arguments, needs_costs=in_python))
            assert context.spent == both[-1].steps.sum()
        compiled, plain = both
        assert len(np.unique(plain.actions[1:])) > 2
        assert compiled.track.keys is None
        np.testing.assert_equal(compiled[:4], plain[:4])
        np.testing.assert_equal(tuple(compiled.track), tuple(plain.track._replace(keys=None)))


def test_a_source_that_keeps_losing_sits_out_ever_more_and_returns_once_it_wins():
    _, context, root = started("CartPole-v1", 0)
    schedule = Schedule(context, root)
    leader, loser = Offer("network", "leader"), Offer("plan", "loser")
    turns = []
    for decision in range(48):
        is_due = schedule.is_due("loser")
        turns += [decision] * is_due
        schedule.credit([leader, loser] if is_due else [leader], leader)
    assert np.diff(turns).tolist() == [1, 2, 4, 8, 16, 16]
    schedule.credit([leader, loser], loser)
    assert schedule.is_due("loser")


def test_on_a_copy_the_first_decision_borrows_three_budgets_and_the_episode_repays_them():
    env = TimeLimit(Regulator(), 8)
    agent = StepSwarmAgent(env, seed=0, simulator="copy")
    observation, _ = env.reset(seed=0)
    spent = []
    for _ in range(8):
        observation = env.step(agent.act(observation))[0]
        spent.append(agent.last_decision.simulated_steps)
    assert 3 * 8192 < spent[0] <= 4 * 8192
    assert sum(spent) <= 8 * 8192


@pytest.mark.parametrize("name", [name for name, other in PARTS.items() if name != other])
def test_a_part_is_turned_off_by_either_of_its_names(name):
    assert Settings().uses(name)
    assert not Settings(without=name).uses(name)
    assert not Settings(without=PARTS[name]).uses(name)


def test_a_table_plays_its_best_action_with_fewer_walkers_than_actions():
    env = gym.make("Taxi-v4")
    few, usual = (run_episode(env, StepSwarmAgent(env, n_walkers=n), seed=0) for n in (2, None))
    assert few.total_reward == usual.total_reward > 0
