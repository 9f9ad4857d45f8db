"""The race, on arms whose means are known."""

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from stepswarm.envs import make_simulator
from stepswarm.planner import Settings
from stepswarm.planner.racing.race import final_race
from stepswarm.planner.settings.context import Context

LAKE = make_simulator(gym.make("FrozenLake-v1"))  # Any stochastic simulator. The arms never step it.


class Arms:
    """Each try has noise of size 1 for each arm, and noise of size 100 that all share."""

    depth = 1
    most_tries = 2048
    most_walkers = 10**6

    def __init__(self, means, seed, **options):
        self.means = np.array(means, float)
        self.context = Context(LAKE, Settings(**options), seed)
        self.batches = []

    def __len__(self):
        return len(self.means)

    def sample(self, numbers, n_tries):
        rng = self.context.rng
        self.context.spent += len(numbers) * n_tries
        self.batches.append((numbers, n_tries))
        return (
            self.means[numbers, None]
            + rng.normal(size=(len(numbers), n_tries))
            + 100 * rng.normal(size=n_tries)
        )

    def refine(self, gains):
        pass


def run(means, budget, seed, switch_z=0.0, **options):
    arms = Arms(means, seed, **options)
    arms.context.set_budget(budget)
    return final_race(arms.context, arms, switch_z), arms


def successive_halving(means, budget, rng):
    """The textbook algorithm, with no incumbent."""
    running, totals, n_rounds = np.arange(len(means)), np.zeros(len(means)), int(np.log2(len(means)))
    for _ in range(n_rounds):
        n_tries = budget // n_rounds // len(running)
        totals[running] += rng.normal(means[running], 1, (n_tries, len(running))).sum(axis=0)
        running = running[np.argsort(-totals[running])[: len(running) // 2]]
    return running[0]


@pytest.mark.parametrize("best", [0, 9])
def test_it_finds_the_best_arm_about_as_often_as_successive_halving(best):
    means, rng = np.eye(16)[best] * 0.3, np.random.default_rng(0)
    ours = np.mean([run(means, 2048, seed)[0].winner == best for seed in range(400)])
    textbook = np.mean([successive_halving(means, 2048, rng) == best for _ in range(2000)])
    assert ours > textbook - 0.04


@pytest.mark.parametrize("switch_z", [1.0, 2.0])
def test_an_equal_challenger_wins_as_often_as_switch_z_says(switch_z):
    wins = sum(run([0, 0], 400, seed, switch_z)[0].winner for seed in range(1000))
    assert stats.binomtest(wins, 1000, stats.norm.sf(switch_z)).pvalue > 0.001


def test_gains_are_within_their_standard_errors_as_often_as_they_should_be():
    results = [run([0, 0.5], 200, seed)[0] for seed in range(500)]
    scores = [(each.gains[1] - 0.5) / each.errors[1] for each in results]
    assert stats.kstest(scores, "norm").pvalue > 0.001


def test_a_clear_loser_costs_only_the_first_round():
    standings, arms = run([0, -5, -5, -5, -5, -5, -5, -5], 3000, 0)
    assert standings.winner == 0
    assert arms.context.spent <= 1000


def test_the_users_sizes_are_its_batches_and_its_rounds():
    standings, arms = run([0, 1, 1, 1], 120, 0, n_walkers=24, step_epochs=5)
    assert [len(numbers) * n_tries for numbers, n_tries in arms.batches] == [24] * 5
    assert len(standings.walkers) == 24


@settings(max_examples=100, deadline=None, derandomize=True, database=None)
@given(
    st.lists(st.floats(-1, 1), min_size=1, max_size=30), st.integers(0, 5000), st.none() | st.integers(1, 99)
)
def test_it_keeps_to_its_budget_and_every_voter_has_tried_its_candidate(means, budget, n_walkers):
    standings, arms = run(means, budget, 0, n_walkers=n_walkers)
    assert arms.context.spent <= budget
    assert (standings is None) == (budget < len(means))
    if standings is not None:
        tries = sum(np.bincount(numbers, minlength=len(means)) * count for numbers, count in arms.batches)
        voters = np.bincount(standings.walkers, minlength=len(means))
        assert (voters <= tries).all() if n_walkers is None else tries[voters > 0].all()
        assert standings.walkers[standings.values[standings.walkers].argmax()] == standings.winner
