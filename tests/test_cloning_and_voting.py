import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stepswarm.planner import Ballot, best, majority
from stepswarm.planner.cloning import choose_sources, log_fitness
from stepswarm.planner.voting import close_on_value


def scale(values):
    z = (values - values.mean()) / values.std()
    return np.where(z <= 0, np.exp(z), 1 + np.log1p(abs(z)))


def sources(scores, features, ended, draws, exponents=(1.0, 1.0)):
    return choose_sources(
        scores, features, ended, np.array([0, len(scores)]), np.array([exponents]), True, draws
    )


def test_fitness_is_the_papers_formula():
    rng = np.random.default_rng(0)
    scores, features = rng.normal(size=6), rng.normal(size=(6, 2))
    companions = [1, 0, 0, 0, 0, 0]  # What a draw of 0 picks.
    distances = np.linalg.norm(features - features[companions], axis=1)
    found = log_fitness(scores, features, np.arange(6), np.array([2.0, 0.5]), False, np.zeros(6))
    np.testing.assert_allclose(np.exp(found), scale(scores) ** 2 * scale(distances) ** 0.5)


def test_a_walker_clones_with_the_papers_probability():
    rng, scores = np.random.default_rng(0), np.array([0.0, 1.0])
    low, high = scale(scores) ** 0.25
    results = [
        sources(scores, np.zeros((2, 1)), np.zeros(2, bool), rng.random((3, 2)), (0.25, 1.0))
        for _ in range(4000)
    ]
    np.testing.assert_allclose(np.mean(results, axis=0), [(high - low) / low, 1], atol=0.03)


@given(st.lists(st.booleans(), min_size=1, max_size=30), st.integers(0, 1000))
def test_only_the_living_are_copied_and_scale_does_not_matter(ended, seed):
    rng, ended = np.random.default_rng(seed), np.array(ended)
    scores, features, draws = (
        rng.normal(size=len(ended)),
        rng.normal(size=(len(ended), 2)),
        rng.random((3, len(ended))),
    )
    chosen = sources(scores, features, ended, draws)
    assert (chosen == np.arange(len(ended))).all() if ended.all() else not ended[chosen].any()
    np.testing.assert_array_equal(sources(1024 * scores, features * [1024, 1], ended, draws), chosen)


def test_equal_walkers_do_not_clone():
    chosen = sources(
        np.full(9, 0.1), np.full((9, 2), 0.3), np.zeros(9, bool), np.random.default_rng(0).random((3, 9))
    )
    assert chosen.tolist() == list(range(9))


def test_majority_counts_whole_continuous_actions_and_best_does_not_count():
    actions = np.array([[-1, 0.5], [1, 0.5], [1, 0.25], [-1, 0.5], [1, 0.0]])
    ballot, rng = Ballot(actions, np.array([0.0, 1, 9, 2, 3])), np.random.default_rng(0)
    assert (majority(ballot, rng), best(ballot, rng)) == (3, 2)


@pytest.mark.parametrize("model", [majority, best])
def test_ties_break_at_random(model):
    ballot, rng = Ballot(np.array([[0.0], [1], [1], [0]]), np.zeros(4)), np.random.default_rng(0)
    assert 0.45 < np.mean([ballot.first_actions[model(ballot, rng)] for _ in range(1000)]) < 0.55


@given(
    st.lists(st.tuples(st.integers(0, 5), st.integers(0, 4)), min_size=1, max_size=60), st.integers(0, 1000)
)
def test_after_closing_the_majority_carries_a_best_action(walkers, seed):
    rng, table = np.random.default_rng(seed), np.array(walkers, dtype=float)
    actions, values = table[:, :1], table[:, 1].copy()
    copied = close_on_value(Ballot(actions, values), rng)
    assert (values[copied] >= values).all()
    assert values[copied[majority(Ballot(actions[copied], values[copied]), rng)]] == values.max()
