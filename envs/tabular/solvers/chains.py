"""What a given policy earns, and where it goes."""

import math
from typing import Any

import numpy as np

from stepswarm.envs.inputs import as_numbers
from stepswarm.envs.tabular.solvers.bellman import Dynamics, Rows, chain_of, sum_path
from stepswarm.envs.tabular.solvers.endings import NO_WAY, Endless, as_matrix, never_ending, stopped, ways_to
from stepswarm.envs.tabular.table import TOLERANCE, Names
from stepswarm.planner.support.arrays import Flags, Floats
from stepswarm.planner.support.errors import UserValueError

FEW_STATES = 1000
KRYLOV_STEPS = 200
LONG_SERIES = 5000
PRECISION = 1e-14
ROUNDING = 2.0**-53
MOST_REFINEMENTS = 50  # Each gains about ten of float64's 600 orders of magnitude.


def read_policy(policy: Any, dynamics: Dynamics, states: Names, actions: Names, horizon: int | None) -> Any:
    """(1 or horizon, states) action numbers, or (1 or horizon, states, actions) probabilities."""
    shape = dynamics.rewards.shape
    is_whole = np.asarray(policy).dtype.kind in "iu"
    array: Any = np.asarray(policy) if is_whole else as_numbers("policy", policy)
    if array.shape in (shape[:1], shape) and not (is_whole and array.shape == (horizon, shape[0])):
        array = array[None]
    elif array.shape not in ((horizon, shape[0]), (horizon, *shape)):
        raise UserValueError(
            f"policy must be {shape[:1]} actions or {shape} probabilities, or with a horizon one of those "
            f"for each step; not {array.shape}"
        )
    living = ~dynamics.terminal
    if array.ndim == 2:
        if (wrong := (array < 0) | (array >= shape[1]) | (array % 1 != 0)).any():
            state = states[np.argwhere(wrong)[0, 1]]
            raise UserValueError(f"policy must give state {state!r} an action's number, below {shape[1]}")
        array = array if is_whole else array.astype(np.int64)
        steps, places = np.nonzero(~dynamics.allowed[np.arange(shape[0]), array])
        lacking = np.column_stack([places, array[steps, places]])
    else:
        sums = array.sum(axis=2, keepdims=True)
        if (wrong := ((abs(sums[..., 0] - 1) > TOLERANCE) & living) | (array < 0).any(axis=2)).any():
            state = states[np.argwhere(wrong)[0, 1]]
            raise UserValueError(
                f"policy must give state {state!r} probabilities that sum to 1, none negative"
            )
        array = np.where(sums > 0, array, 1) / np.where(sums > 0, sums, shape[1])
        lacking = np.argwhere((array > 0).any(axis=0) & ~dynamics.allowed)
    if len(lacking):
        state = states[lacking[0, 0]]
        action = actions[lacking[0, 1]]
        raise UserValueError(f"policy takes action {action!r} in state {state!r}, which does not have it")
    return array


def probabilities(rule: Any, n_actions: int) -> Floats:
    """(states, actions) for one step of a policy."""
    return np.asarray(rule if rule.ndim == 2 else rule[:, None] == np.arange(n_actions), dtype=np.float64)


def follow(dynamics: Dynamics, rule: Any) -> Rows:
    """The chain for (states,) actions or (states, actions) probabilities."""
    if rule.ndim == 1:
        return chain_of(dynamics, rule.astype(np.int64, copy=False).reshape(-1, 1), np.ones((len(rule), 1)))
    return chain_of(dynamics, np.tile(np.arange(rule.shape[1]), (len(rule), 1)), np.ascontiguousarray(rule))


def policy_values(dynamics: Dynamics, policy: Any, discount: float, horizon: int | None) -> Floats:
    """(states,) the expected return of `policy`, as `read_policy` gives it."""
    values = np.zeros(len(dynamics.rewards))
    for rule in policy[::-1]:
        chain = follow(dynamics, rule)
        rewards = (probabilities(rule, dynamics.rewards.shape[1]) * dynamics.rewards).sum(axis=1)
        if horizon is None:
            return accurate_sum(chain if discount < 1 else _ending(chain, rewards != 0), rewards, discount)
        matrix = discount * as_matrix(chain)
        for _ in range(horizon // len(policy)):
            values = rewards + matrix @ values
    return values


def expected_visits(
    dynamics: Dynamics, policy: Any, start: Floats, discount: float, horizon: int | None
) -> Floats:
    """(states, actions) how often each action is taken in an episode, step t counting discount ** t."""
    visits = np.zeros_like(dynamics.rewards)
    present = start
    for rule in policy:
        chain = follow(dynamics, rule)
        if horizon is None and discount == 1:
            endless = never_ending(chain)
            if (doomed := (ways_to(chain, endless) != NO_WAY) & (start > 0)).any():
                raise Endless("the policy may never end the episode, so its visits are unbounded", doomed)
            chain = stopped(chain, endless)
        matrix = discount * as_matrix(chain).T
        stays: Floats = (
            _solve_linear(matrix, start, discount).clip(min=0) if horizon is None else np.zeros(len(start))
        )
        for _ in range((horizon or 0) // len(policy)):
            stays = stays + present
            present = matrix @ present
        visits += stays[:, None] * probabilities(rule, visits.shape[1])
    return visits


def _ending(chain: Rows, pays: Flags) -> Rows:
    """`chain`, ended where no state that `pays` can follow. Raises `Endless` if it may still not end."""
    chain = stopped(chain, ways_to(chain, pays) == NO_WAY)
    if (endless := never_ending(chain)).any():
        raise Endless("the policy never ends the episode, so its rewards add up for ever", endless)
    return chain


def accurate_sum(chain: Rows, rewards: Floats, discount: float) -> Floats:
    """`solve_chain`, with each state as accurate as its own rewards allow, however large those of others."""
    matrix = discount * as_matrix(chain)
    values = solve_chain(chain, rewards, discount)
    least = abs(rewards[rewards != 0]).min(initial=np.inf)
    margin = (3 * np.diff(chain.starts) + 8) * ROUNDING
    for _ in range(MOST_REFINEMENTS):
        residual = rewards + matrix @ values - values
        # What rounding explains is left out, or the large values' noise would drown the small ones.
        residual[abs(residual) <= margin * (abs(rewards) + matrix @ abs(values) + least)] = 0
        if not residual.any():
            break
        values = values + solve_chain(chain, residual, discount)
    return values


def solve_chain(chain: Rows, rewards: Floats, discount: float) -> Floats:
    """(states,) the discounted sum of `rewards` (states,) along `chain`."""
    if len(chain.shares) == len(rewards):
        return sum_path(chain, rewards, discount)
    return _solve_linear(discount * as_matrix(chain), rewards, discount)


def _solve_linear(matrix: Any, first: Floats, discount: float) -> Floats:
    """(states,) x = first + matrix x, to rounding, where `matrix` shrinks by `discount`, or else ends.

    No one method suits all. A chain that mixes fast would fill in an LU factorisation, and one that
    spreads slowly, as on a grid, defeats Krylov methods. The plain series always converges.
    """
    from scipy import sparse
    from scipy.sparse import csgraph, linalg

    system = (sparse.identity(len(first)) - matrix).tocsc()
    if len(first) <= FEW_STATES:
        return np.asarray(linalg.spsolve(system, first))
    found = np.zeros(len(first))
    for attempt in range(4):
        residual = first - system @ found
        size = abs(residual).max()
        if size <= PRECISION * abs(found).max():
            return found
        with np.errstate(all="ignore"):
            step, failed = linalg.bicgstab(system, residual / size, rtol=1e-9, maxiter=KRYLOV_STEPS)
        if failed and (attempt or not np.isfinite(step).all() or failed > 0):
            break
        found += size * step

    if discount == 1:
        return np.asarray(linalg.spsolve(system, first))
    n_terms = math.ceil(math.log(PRECISION * (1 - discount)) / math.log(max(discount, 0.01)))
    if n_terms > LONG_SERIES:
        places = np.argsort(csgraph.reverse_cuthill_mckee(system))
        rows, columns = system.nonzero()
        if system.nnz <= 2 * len(first) or abs(places[rows] - places[columns]).max() <= 8 * len(first) ** 0.5:
            return np.asarray(linalg.spsolve(system, first))
    found = first.copy()
    term = first
    while abs(term).max() > PRECISION * (1 - discount) * abs(found).max():
        term = matrix @ term
        found += term
    return found
