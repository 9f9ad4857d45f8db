import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stepswarm.planner import Ballot, Settings, best, majority
from stepswarm.planner.swarm.cloning import FITNESS, OTHERS, choose_sources, new_cloning, rate_fitness
from stepswarm.planner.vote.voting import close_on_value


def scale(values):
    z = (values - values.mean()) / values.std()
    return np.where(z <= 0, np.exp(z), 1 + np.log1p(abs(z)))


def rules(count, seed=0, exponents=(1.0, 1.0), **settings):
    edges, rng = np.array([0, count]), np.random.default_rng(seed)
    return new_cloning(edges, np.array([exponents]), Settings(**settings), rng)


def sources(cloning, scores, features, ended):
    chosen = np.empty(len(scores), dtype=np.int64)
    choose_sources(cloning, scores, features, ended, chosen)
    return chosen


def test_fitness_is_the_papers_formula():
    rng, cloning = np.random.default_rng(0), rules(6, exponents=(2.0, 0.5), without="standardizing")
    scores, features = rng.normal(size=6), rng.normal(size=(2, 6))
    rate_fitness(cloning, 0, scores, features, np.arange(6, dtype=np.uint32))
    companions = cloning.places[OTHERS]
    assert (companions != np.arange(6)).all()
    distances = np.linalg.norm(features - features[:, companions], axis=0)
    np.testing.assert_allclose(np.exp(cloning.numbers[FITNESS]), scale(scores) ** 2 * scale(distances) ** 0.5)


def test_a_walker_clones_with_the_papers_probability():
    cloning, scores = rules(2, exponents=(0.25, 1.0)), np.array([0.0, 1.0])
    low, high = scale(scores) ** 0.25
    results = [sources(cloning, scores, np.zeros((1, 2)), np.zeros(2, bool)) for _ in range(4000)]
    np.testing.assert_allclose(np.mean(results, axis=0), [(high - low) / low, 1], atol=0.03)


@given(st.lists(st.booleans(), min_size=1, max_size=30), st.integers(0, 1000))
def test_only_the_living_are_copied_and_scale_does_not_matter(ended, seed):
    rng, ended, count = np.random.default_rng(seed), np.array(ended), len(ended)
    scores, features = rng.normal(size=count), rng.normal(size=(2, count))
    chosen = sources(rules(count, seed), scores, features, ended)
    assert (chosen == np.arange(count)).all() if ended.all() else not ended[chosen].any()
    rescaled = sources(rules(count, seed), 1024 * scores, features * [[1024], [1]], ended)
    np.testing.assert_array_equal(rescaled, chosen)


@pytest.mark.parametrize("count", [9, 100])
def test_equal_walkers_do_not_clone(count):
    chosen = sources(rules(count), np.full(count, 0.1), np.full((2, count), 0.3), np.zeros(count, bool))
    assert chosen.tolist() == list(range(count))


@pytest.mark.parametrize(
    ("scores", "n_ended", "n_dropped"),
    [([-9, -1, -1, -2, 0], 0, 1), ([0.1] * 5, 0, 0), ([-99, -9, -1, -1, 0], 1, 2)],
)
def test_culling_drops_those_far_below_the_living_mean(scores, n_ended, n_dropped):
    cloning, places = rules(5, exponents=(0.0, 0.0), cull=True), np.arange(5)
    chosen = sources(cloning, np.array(scores, dtype=float), np.zeros((1, 5)), places < n_ended)
    np.testing.assert_array_equal(chosen != places, places < n_dropped)


@given(st.lists(st.tuples(st.sampled_from([0.0, -0.0, 1.0]), st.integers(0, 9)), min_size=1, max_size=60))
def test_parties_are_the_distinct_actions(actions):
    rows = np.array(actions)
    parties = Ballot(rows, rows[:, 0]).parties
    np.testing.assert_array_equal(parties[:, None] == parties, (rows[:, None] == rows).all(axis=2))
    assert set(parties) == set(range(len(set(actions))))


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
    copied, closed = close_on_value(Ballot(actions, values), rng)
    assert (values[copied] >= values).all()
    np.testing.assert_array_equal(closed.first_actions, actions[copied])
    np.testing.assert_array_equal(closed.values, values[copied])
    for ballot in (closed, Ballot(actions[copied], values[copied])):
        assert values[copied[majority(ballot, rng)]] == values.max()
