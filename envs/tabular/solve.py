"""Exact answers, as a yardstick. No planner may use them."""

from collections.abc import Iterator

import numpy as np

from stepswarm.envs.tabular.table import Table
from stepswarm.planner.arrays import Flags, Floats, Integers

LONGEST_HORIZON = 10_000


def expected_returns(table: Table, masks: Flags | None, horizon: int, *, optimal: bool) -> Floats:
    """(states,) the return over `horizon` steps of optimal play, or else of uniformly random play.

    `masks` (states, actions) are the allowed actions.
    """
    values = np.zeros(table.n_states)
    for _, latest in _sweeps(table, masks, horizon, 1.0, optimal):
        values = latest
    return values


def optimal_policies(table: Table, masks: Flags | None, horizon: int, discount: float) -> list[Integers]:
    """The best action (states,) with 1, 2, ... steps left. The last serves for all longer times."""
    policies: list[Integers] = []
    for by_action, _ in _sweeps(table, masks, horizon, discount, True):
        policy = by_action.argmax(axis=1)
        # Most times share a policy, and so they can share its memory.
        policies.append(policies[-1] if policies and np.array_equal(policy, policies[-1]) else policy)
    return policies


def _sweeps(
    table: Table, masks: Flags | None, horizon: int, discount: float, optimal: bool
) -> Iterator[tuple[Floats, Floats]]:
    """Action values (states, actions) and values (states,) by steps left, until they no longer change."""
    values, shape = np.zeros(table.n_states), (table.n_states, table.n_actions)
    allowed = np.ones(shape, dtype=np.bool_) if masks is None else masks
    paid, onward = table.probabilities * table.rewards, discount * table.probabilities * ~table.ends
    for _ in range(horizon):
        by_action = np.add.reduceat(paid + onward * values[table.next_states], table.starts[:-1]).reshape(
            shape
        )
        by_action[~allowed] = -np.inf
        before, values = values, by_action.max(axis=1) if optimal else by_action.mean(axis=1, where=allowed)
        yield by_action, values
        if np.array_equal(before, values):
            return
