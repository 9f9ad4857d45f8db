"""Ready-made MDPs. Each passes further keywords, such as `one_hot`, on to `TabularEnv`."""

from typing import Any

import numpy as np

from stepswarm.envs.tabular.env import TabularEnv
from stepswarm.envs.tabular.table import check_size
from stepswarm.planner.support.checks import check_integer, check_real
from stepswarm.planner.support.errors import UserValueError

MAX_ENTRIES = 2**27  # These are built as dense arrays: 1 GB.


def _zeros(n_states: int, n_actions: int) -> Any:
    shape = (check_integer("n_states", n_states, minimum=2), check_integer("n_actions", n_actions, minimum=1))
    if n_states**2 * n_actions > MAX_ENTRIES:
        raise UserValueError(
            f"n_states x n_actions x n_states must be at most {MAX_ENTRIES:,} for a dense MDP"
        )
    return np.zeros((*shape, n_states))


def random_mdp(
    n_states: int = 20,
    n_actions: int = 4,
    sparsity: float = 0.8,
    seed: int = 0,
    n_successors: int | None = None,
    **options: Any,
) -> TabularEnv:
    """Random transitions, and a reward in [0, 1) for each state and action.

    Args:
        sparsity: The share of next states that a state and action cannot lead to. One always remains.
        seed: Chooses the MDP. The seed given to `reset` chooses only the episode.
        n_successors: In place of `sparsity`, draw this many next states for each, and build nothing dense.
    """
    rng = np.random.default_rng(check_integer("seed", seed, minimum=0))
    if n_successors is not None:
        return TabularEnv(*random_sparse(n_states, n_actions, n_successors, rng), **options)
    transitions = _zeros(n_states, n_actions)
    n_successors = max(1, round((1 - check_real("sparsity", sparsity, minimum=0, maximum=1)) * n_states))
    transitions[..., :n_successors] = rng.dirichlet(np.ones(n_successors), size=(n_states, n_actions))
    return TabularEnv(rng.permuted(transitions, axis=2), rng.random((n_states, n_actions)), **options)


def random_sparse(
    n_states: int, n_actions: int, n_successors: int, rng: np.random.Generator
) -> tuple[Any, Any]:
    """Transitions (states * actions, states), and rewards (states, actions)."""
    from scipy import sparse

    n_pairs = check_integer("n_states", n_states, minimum=2) * check_integer(
        "n_actions", n_actions, minimum=1
    )
    n_outcomes = n_pairs * check_integer("n_successors", n_successors, minimum=1)
    check_size(n_states, n_actions, n_outcomes)
    shares = rng.dirichlet(np.ones(n_successors), size=n_pairs).ravel()
    targets = rng.integers(n_states, size=n_outcomes)
    starts = np.arange(0, n_outcomes + 1, n_successors)
    return sparse.csr_matrix((shares, targets, starts), (n_pairs, n_states)), rng.random(
        (n_states, n_actions)
    )


def river_swim(n_states: int = 6, **options: Any) -> TabularEnv:
    """Drift down to the bank for 0.005 a step (action 0), or fight upstream for 1 a step (action 1)."""
    transitions = _zeros(n_states, 2)
    last = n_states - 1
    for state in range(n_states):
        transitions[state, 0, max(state - 1, 0)] = 1
    transitions[0, 1, :2] = 0.4, 0.6
    for state in range(1, last):
        transitions[state, 1, state - 1 : state + 2] = 0.05, 0.6, 0.35
    transitions[last, 1, last - 1 :] = 0.4, 0.6
    rewards = np.zeros((n_states, 2))
    rewards[0, 0] = 0.005
    rewards[last, 1] = 1
    return TabularEnv(transitions, rewards, **options)


def chain(n_states: int = 5, slip: float = 0.2, **options: Any) -> TabularEnv:
    """Go forward (action 0) for 10 a step at the far end, or back to the start (action 1) for 2.

    With probability `slip`, the other action happens.
    """
    transitions = _zeros(n_states, 2)
    slip = check_real("slip", slip, minimum=0, maximum=1)
    for state in range(n_states):
        transitions[state, :, min(state + 1, n_states - 1)] = 1 - slip, slip
        transitions[state, :, 0] = slip, 1 - slip
    rewards = np.zeros_like(transitions)
    rewards[:, :, 0] = 2
    rewards[-1, :, -1] = 10
    return TabularEnv(transitions, rewards, **options)
