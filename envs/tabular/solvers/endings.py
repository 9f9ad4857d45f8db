"""Whether episodes end, which decides if an undiscounted return has a value."""

from typing import Any

import numpy as np

from stepswarm.envs.tabular.solvers.bellman import Dynamics, Rows
from stepswarm.planner.support.arrays import Flags, Integers
from stepswarm.planner.support.errors import UserValueError

NO_WAY = -1


class Endless(UserValueError):
    """A return without a discount has no finite value. `MDP` puts the state's name before the message."""

    def __init__(self, cause: str, states: Flags) -> None:
        super().__init__(cause)
        self.state = int(states.argmax())


def as_matrix(rows: Rows, n_states: int | None = None) -> Any:
    """(rows, states) in CSR form. By default it is square."""
    from scipy import sparse

    shares, targets, starts, _ = rows
    shape = len(starts) - 1, n_states or len(starts) - 1
    return sparse.csr_matrix((shares, targets.view(np.int32), starts.view(np.int32)), shape)


def can_end(rows: Rows) -> Flags:
    """(rows,) whether some outcome ends the episode."""
    return np.asarray(np.logical_or.reduceat(rows.shares == 0, rows.starts[:-1].astype(np.int64)))


def ways_to(chain: Rows, goals: Flags, usable: Flags | None = None) -> Integers:
    """(states,) the row by which each state starts a shortest way to one of the rows `goals`; or `NO_WAY`.

    Args:
        chain: With one row for each state, or with `usable` (states, actions), one for each of those pairs.
    """
    from scipy import sparse

    usable = np.ones((len(goals), 1), dtype=np.bool_) if usable is None else usable
    n_states, n_actions = usable.shape
    kept = np.flatnonzero(usable)
    rows, targets = as_matrix(chain, n_states).nonzero()
    # Backwards, from a source to the goals, from a row to its state, and on to the rows that lead there.
    source = n_states + usable.size
    starts = n_states + np.flatnonzero(goals)
    tails = np.concatenate([np.full(len(starts), source), n_states + kept, targets])
    heads = np.concatenate([starts, kept // n_actions, n_states + rows])
    graph = sparse.csr_matrix((np.ones(len(tails)), (tails, heads)), (source + 1,) * 2)
    before = sparse.csgraph.breadth_first_order(graph, source)[1][:n_states]
    return np.where(before < 0, NO_WAY, before - n_states).astype(np.int64)


def lasting_actions(dynamics: Dynamics, usable: Flags) -> Flags:
    """(states, actions) those of `usable` by which alone an episode can be kept going for ever."""
    matrix = as_matrix(dynamics.rows, len(usable)).tocsc()
    usable = usable & ~can_end(dynamics.rows).reshape(usable.shape)
    lost = np.flatnonzero(~usable.any(axis=1))
    while len(lost):
        pairs = matrix[:, lost].indices
        pairs = pairs[usable.flat[pairs]]
        usable.flat[pairs] = False
        touched = np.unique(pairs // usable.shape[1])
        lost = touched[~usable[touched].any(axis=1)]
    return usable


def stopped(chain: Rows, states: Flags) -> Rows:
    """`chain`, ending at once in `states`."""
    return chain._replace(shares=chain.shares * ~states.repeat(np.diff(chain.starts)))


def never_ending(chain: Rows) -> Flags:
    """(states,) those from which `chain` cannot end."""
    return np.asarray(ways_to(chain, can_end(chain)) == NO_WAY)
