"""Values, policies and visitation, against QuantEcon, closed forms and plain dense algebra."""

from fractions import Fraction

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from quantecon.markov import backward_induction
from scipy.special import logsumexp

from stepswarm.envs import MDP
from stepswarm.envs.tabular.tasks import random_sparse
from stepswarm.scripts.benchmarks.solvers import make, to_quantecon


def random_arrays(seed, n_states=6, n_actions=3):
    """With some actions missing."""
    rng = np.random.default_rng(seed)
    transitions = rng.dirichlet(np.full(n_states, 0.1), (n_states, n_actions))
    transitions[transitions < 1e-3] = 0
    transitions /= transitions.sum(axis=2, keepdims=True)
    transitions[:, 1:] *= rng.random((n_states, n_actions - 1, 1)) < 0.7
    return transitions, rng.normal(size=(n_states, n_actions))


@pytest.mark.slow
@given(
    st.integers(0, 999),
    st.sampled_from([0.01, 0.5, 0.9, 0.999]),
    st.sampled_from([None, 1e-6, 1.0]),
    st.booleans(),
)
def test_the_error_bound_holds_against_quantecon(seed, discount, tolerance, ends):
    mdp = MDP(*random_arrays(seed), terminal_states=[5] * ends)
    truth, found = to_quantecon(mdp, discount).solve("pi").v[:6], mdp.solve(discount, tolerance=tolerance)
    assert abs(found.values - truth).max() <= found.error_bound <= (tolerance or 1e-7)
    assert (truth - mdp.evaluate(found.policy, discount)).max() <= 2 * found.error_bound


@pytest.mark.parametrize("task", ["random", "maze", "slippery maze"])
@pytest.mark.parametrize("discount", [0.9, 0.9999])
def test_larger_tasks_agree_with_quantecon(task, discount):
    mdp = make(task, 1200, 0)
    truth = to_quantecon(mdp, discount).solve("mpi", epsilon=1e-7, max_iter=10**5).v[: mdp.n_states]
    found = mdp.solve(discount)
    np.testing.assert_allclose(found.values, truth, atol=1e-7 + found.error_bound, rtol=0)
    np.testing.assert_allclose(mdp.evaluate(found.policy, discount), truth, atol=1e-6, rtol=0)


@pytest.mark.parametrize("name", ["FrozenLake8x8-v1", "CliffWalkingSlippery-v1", "stepswarm/RiverSwim-v0"])
def test_a_finite_horizon_agrees_with_quantecon(name):
    mdp = MDP.from_env(gym.make(name))
    truth, found = (
        backward_induction(to_quantecon(mdp, 0.98), 40)[0][0, : mdp.n_states],
        mdp.solve(0.98, horizon=40),
    )
    np.testing.assert_allclose(found.values, truth, atol=1e-10)
    np.testing.assert_allclose(mdp.evaluate(found.policy_by_step, 0.98, horizon=40), truth, atol=1e-10)


def test_a_discount_near_1_converges_and_an_impossible_tolerance_is_an_error():
    mdp, discount = MDP(np.eye(2)[:, None], [[0.1], [0.3]]), 1 - 1e-7
    found = mdp.solve(discount)
    assert (
        abs(Fraction(found.values[1]) - Fraction(0.3) / (1 - Fraction(discount))) <= found.error_bound < 0.1
    )
    with pytest.raises(ValueError, match="cannot vouch"):
        mdp.solve(discount, tolerance=1e-9)


def test_the_policy_knows_the_way_from_where_values_are_tiny():
    mdp = MDP.from_env(gym.make("stepswarm/Maze-v0", map="S" + "." * 80 + "G", step_reward=0))
    assert set(mdp.solve(0.5).policy[:-1]) == {1}


@given(st.integers(0, 999), st.sampled_from([1e-6, 1e-2, 1.0, 1e3]))
def test_soft_values_solve_their_equation(seed, weight):
    transitions, rewards = random_arrays(seed)
    found = MDP(transitions, rewards).solve(0.95, entropy_weight=weight)
    by_action = np.where(transitions.any(axis=2), rewards + 0.95 * transitions @ found.values, -np.inf)
    np.testing.assert_allclose(found.action_values, by_action, atol=1e-9)
    np.testing.assert_allclose(
        found.values, weight * logsumexp(by_action / weight, axis=1), atol=1e-8, rtol=0
    )
    np.testing.assert_allclose(found.policy, np.exp((by_action - found.values[:, None]) / weight), atol=1e-4)


def test_a_terminal_state_earns_no_entropy():
    mdp = MDP([[[0, 1]] * 2] * 2, [[0, 1], [0, 0]], terminal_states=[1])
    for outlook in ({"discount": 0.9}, {"horizon": 3}):
        assert mdp.solve(entropy_weight=1, **outlook).values == pytest.approx([np.log(1 + np.e), 0])


@given(st.integers(0, 999), st.sampled_from([None, 7]))
def test_evaluation_and_visitation_match_dense_algebra(seed, horizon):
    transitions, rewards = random_arrays(seed)
    mdp = MDP(transitions, rewards)
    policy = mdp.solve(0.5, entropy_weight=2).policy
    chain = 0.9 * np.einsum("sa,sat->st", policy, transitions)
    stays = sum(np.linalg.matrix_power(chain, step) for step in range(horizon or 400))
    np.testing.assert_allclose(
        mdp.evaluate(policy, 0.9, horizon=horizon), stays @ (policy * rewards).sum(axis=1), atol=1e-10
    )
    counts = stays[0][:, None] * policy
    np.testing.assert_allclose(
        mdp.visitation(policy, 0.9, horizon=horizon, normalise=False), counts, atol=1e-10
    )
    np.testing.assert_allclose(
        mdp.visitation(policy, 0.9, horizon=horizon), counts / counts.sum(), atol=1e-10
    )


def test_samples_follow_visitation_policy_and_dynamics():
    transitions, rewards = random_arrays(1)
    mdp = MDP(transitions, rewards)
    policy = mdp.solve(0.9, entropy_weight=1).policy
    visits = mdp.visitation(policy, 0.9)
    drawn, hot = (mdp.sample(visits, 50_000, seed=0, one_hot=one_hot) for one_hot in (False, True))
    seen = np.einsum("ns,na,nt->sat", hot.observations, hot.actions, hot.next_observations) / 50_000
    np.testing.assert_allclose(seen, visits[..., None] * transitions, atol=0.008)
    assert (hot.next_observations.argmax(axis=1) == drawn.next_observations).all()
    np.testing.assert_allclose(
        drawn.log_probabilities, np.log(policy[drawn.observations, drawn.actions]), atol=1e-12
    )


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        ([0, 2], "state 1 an action's number"),
        ([1, 0], "action 1 in state 0"),
        ([[1, 0], [0.5, 0.4]], "sum to 1"),
        ([0], "policy must be"),
    ],
)
def test_a_bad_policy_is_refused(policy, message):
    with pytest.raises(ValueError, match=message):
        MDP([[[0, 1], [0, 0]], [[1, 0], [1, 0]]], [0, 1]).evaluate(policy, 0.9)


def shop(penalty, *, as_trap=False):
    """Restock a shelf. An order that does not fit costs `penalty`; or leads to a state that does."""
    transitions, rewards = np.zeros((7, 6, 7)), np.full((7, 6), 0.0 if as_trap else penalty)
    transitions[:, :, 6], rewards[6] = 1, penalty * as_trap if np.isfinite(penalty) else 0
    for stock, order in np.argwhere(np.add.outer(range(6), range(6)) < 6):
        transitions[stock, order], rewards[stock, order] = 0, -2 * (order > 0) - order - 0.1 * (stock + order)
        for demand, chance in enumerate([0.2, 0.5, 0.3]):
            transitions[stock, order, max(0, stock + order - demand)] += chance
            rewards[stock, order] += 3 * chance * min(demand, stock + order)
    return transitions, rewards


@pytest.mark.parametrize("as_trap", [False, True])
@pytest.mark.parametrize("penalty", [-1e6, -1e12, -1e30, -1e200])
def test_a_penalty_that_is_never_paid_changes_nothing(penalty, as_trap):
    clean, mdp = MDP(*shop(-np.inf)), MDP(*shop(penalty, as_trap=as_trap))
    assert clean.action_mask[:6].sum(axis=1).tolist() == [6, 5, 4, 3, 2, 1]
    assert clean.solve(0.95).values[0] == pytest.approx(24.068694025, abs=1e-7)
    for outlook in ({}, {"horizon": 30}, {"entropy_weight": 0.5}):
        truth, found = clean.solve(0.95, **outlook), mdp.solve(0.95, **outlook)
        np.testing.assert_allclose(found.values[:6], truth.values[:6], atol=1e-6)
        np.testing.assert_allclose(found.policy[:6], truth.policy[:6], atol=1e-6)


def test_a_huge_reward_elsewhere_leaves_a_large_mdp_accurate():
    from scipy import sparse

    transitions, rewards = random_sparse(1500, 2, 3, np.random.default_rng(0))
    truth = MDP(transitions, rewards).solve(0.99)
    mdp = MDP(sparse.block_diag([transitions, np.ones((2, 1))]), np.vstack([rewards, [1e18, 0]]))
    found = mdp.solve(0.99)
    np.testing.assert_allclose(found.values[:-1], truth.values, atol=1e-6)
    np.testing.assert_allclose(mdp.evaluate(found.policy, 0.99)[:-1], truth.values, atol=1e-6)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("CliffWalking-v1", {}),
        ("CliffWalkingSlippery-v1", {}),
        ("FrozenLake-v1", {}),
        ("FrozenLake8x8-v1", {}),
        ("FrozenLake8x8-v1", {"is_slippery": False}),
        ("Taxi-v4", {}),
        ("stepswarm/Maze-v0", {"size": 51, "slip": 0.2, "hazards": 0.02}),
    ],
)
def test_no_discount_is_the_limit_of_long_horizons(name, options):
    mdp = MDP.from_env(gym.make(name, **options))
    found, truth = mdp.solve(1.0), mdp.solve(horizon=20_000).values
    np.testing.assert_allclose(found.values, truth, atol=1e-7)
    np.testing.assert_allclose(mdp.evaluate(found.policy, 1.0), truth, atol=1e-7)
    assert found.error_bound < 1e-7


@given(st.integers(0, 9999), st.sampled_from([0.0, 0.3]))
def test_no_discount_agrees_with_backward_induction_or_is_refused(seed, weight):
    transitions, rewards = random_arrays(seed)
    mdp = MDP(transitions, np.minimum(0, rewards.round()), terminal_states=[5] * (seed % 4 > 0))
    truth = mdp.solve(1 - 1e-8, entropy_weight=weight).values
    try:
        found = mdp.solve(1, entropy_weight=weight).values
    except ValueError:
        assert weight or truth.min() < -1e3
    else:
        np.testing.assert_allclose(found, truth, rtol=0.01, atol=1e-4)


def test_without_a_discount_visits_are_counted_and_unbounded_values_name_their_cause():
    def loop(reward, leaving=1):
        transitions = [[[1, 0], [1 - leaving, leaving]], [[0, 1], [0, 1]]]
        return MDP(transitions, [[reward, -1], [0, 0]], terminal_states=[1], states=["bank", "sea"])

    assert loop(-2, 0.25).visitation([1, 0], 1, normalise=False)[0, 1] == pytest.approx(4)
    assert (loop(0).solve(1).values[0], loop(0).solve(1).policy[0]) == (0, 0)
    for call, cause in (
        (lambda: loop(1).solve(1), "a cycle of actions pays for ever"),
        (lambda: loop(-1, 0).solve(1), "no episode can end"),
        (lambda: loop(-1).evaluate([0, 0], 1), "the policy never ends"),
        (lambda: loop(0).visitation([0, 0], 1), "the policy may never end"),
    ):
        with pytest.raises(ValueError, match=f"from state 'bank', {cause}"):
            call()
