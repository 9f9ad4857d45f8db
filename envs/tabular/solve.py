"""Exact expected returns, as a yardstick. No planner may use them."""

import numpy as np

from stepswarm.envs.tabular.table import Table
from stepswarm.planner.arrays import Floats


def expected_returns(table: Table, horizon: int, *, optimal: bool) -> Floats:
    """(states,) the return over `horizon` steps of optimal play, or else of uniformly random play."""
    values = np.zeros(table.n_states)
    for _ in range(horizon):
        worth = table.probabilities * (table.rewards + np.where(table.ends, 0, values[table.next_states]))
        by_action = np.add.reduceat(worth, table.starts[:-1]).reshape(table.n_states, table.n_actions)
        values = by_action.max(axis=1) if optimal else by_action.mean(axis=1)
    return values
