"""The compiled sweeps of the exact solvers. No planner may use them.

Rows have only a few outcomes. A loop that counted them would be unrolled for long runs, at twice the cost,
so each outcome has a flag that says whether it is its row's last. Unsigned indices skip Numba's test for
negative ones.
"""

from typing import Any, NamedTuple

import numpy as np

from stepswarm.envs.tabular.table import Table
from stepswarm.planner.support.arrays import Flags, Floats, Integers
from stepswarm.planner.support.compiler import kernel, summing_kernel, template

TIE = 1e-13  # A new best action counts as a change if it gains this share of the value.
TINY = np.float32(1e-20)  # Less counts as 0, since subnormal numbers would slow a sweep a hundredfold.
MOST_RATIO = 0.9999  # Nearer to 1, float32 cannot tell how fast terms shrink.
ONE = np.uint64(1)


class Rows(NamedTuple):
    """A sparse matrix with no empty row: CSR's three arrays, and the flags."""

    shares: Floats
    targets: Any
    starts: Any
    last: Flags


class Dynamics(NamedTuple):
    """A table as sweeps need it.

    Attributes:
        rows: (states * actions, states) probabilities, with 0 where the outcome ends the episode.
        rewards, allowed: (states, actions) the mean reward, and the mask.
        offers: (states, actions) the mean reward, or -inf for an action that is not allowed.
        terminal: (states,)
        can_end: Whether any outcome ends the episode.
        most_outcomes: Of one state and action.
        largest_reward: The largest mean size of one state and action's reward.
        cancelled: The most by which such a mean size exceeds the size of the mean.
    """

    rows: Rows
    rewards: Floats
    allowed: Flags
    offers: Floats
    terminal: Flags
    can_end: bool
    most_outcomes: int
    largest_reward: float
    cancelled: float


def read_dynamics(table: Table, masks: Flags | None) -> Dynamics:
    shape = (table.n_states, table.n_actions)
    can_end = bool(table.ends.any())
    rows, rewards, most, largest, cancelled = _pack(
        table.starts, table.next_states, table.probabilities, table.rewards, table.ends
    )
    allowed = np.ones(shape, dtype=np.bool_) if masks is None else masks.copy()
    rewards = rewards.reshape(shape)
    offers = rewards if masks is None else np.where(masks, rewards, -np.inf)
    return Dynamics(rows, rewards, allowed, offers, table.terminal.copy(), can_end, most, largest, cancelled)


@kernel
def _pack(
    starts: Integers, next_states: Integers, probabilities: Floats, payments: Floats, ends: Flags
) -> tuple[Rows, Floats, int, float, float]:
    shares = np.empty(len(ends))
    last = np.zeros(len(ends), np.bool_)
    rewards = np.zeros(len(starts) - 1)
    most = 0
    largest = 0.0
    cancelled = 0.0
    for pair in range(len(rewards)):
        mean = size = 0.0
        for outcome in range(np.uint64(starts[pair]), np.uint64(starts[pair + 1])):
            mean += probabilities[outcome] * payments[outcome]
            size += probabilities[outcome] * abs(payments[outcome])
            shares[outcome] = 0.0 if ends[outcome] else probabilities[outcome]
        rewards[pair] = mean
        last[starts[pair + 1] - 1] = True
        most = max(most, starts[pair + 1] - starts[pair])
        largest = max(largest, size)
        cancelled = max(cancelled, size - abs(mean))
    rows = Rows(shares, next_states.astype(np.uint32), starts.astype(np.uint32), last)
    return rows, rewards, most, largest, cancelled


@template
def _row_sum(shares: Any, targets: Any, last: Flags, values: Any, entry: Any) -> tuple[float, Any]:
    """The row that starts at `entry`, times `values`; and where the next row starts."""
    total = shares[entry] * values[targets[entry]]
    while not last[entry]:
        entry += ONE
        total += shares[entry] * values[targets[entry]]
    return total, entry + ONE


def back_up(
    dynamics: Dynamics,
    values: Floats,
    discount: float,
    entropy_weight: float,
    by_action: Floats,
    best: Integers,
) -> tuple[Floats, int]:
    """One step of optimal play before `values` (states,): the new values, and how many best actions changed.

    `by_action` (states, actions) and `best` (states,) are updated in place.
    """
    updated, n_changes = _back_up(dynamics, values, discount, by_action, best)
    if entropy_weight > 0:
        with np.errstate(over="ignore"):
            totals = np.exp((by_action - updated[:, None]) / entropy_weight) @ np.ones(by_action.shape[1])
        updated += entropy_weight * np.log(totals) * ~dynamics.terminal
    return updated, n_changes


@kernel
def _back_up(
    dynamics: Dynamics, values: Floats, discount: float, by_action: Floats, best: Integers
) -> tuple[Floats, int]:
    shares, targets, _, last = dynamics.rows
    offers = dynamics.offers
    n_states, n_actions = offers.shape
    updated = np.empty(n_states)
    n_changes = 0
    entry = np.uint64(0)
    for state in range(n_states):
        top = -np.inf
        choice = 0
        for action in range(n_actions):
            future, entry = _row_sum(shares, targets, last, values, entry)
            value = by_action[state, action] = offers[state, action] + discount * future
            choice += (action - choice) * (value > top)
            top = value if value > top else top
        n_changes += top - by_action[state, np.uint64(best[state])] > TIE * abs(top)
        updated[state] = top
        best[state] = choice
    return updated, n_changes


@kernel
def relax(dynamics: Dynamics, values: Floats, discount: float, n_sweeps: int) -> None:
    """Back `values` up in place, forwards and backwards in turn, so that news crosses a grid in one sweep."""
    shares, targets, starts, last = dynamics.rows
    offers = dynamics.offers
    n_states, n_actions = offers.shape
    for sweep in range(n_sweeps):
        for place in range(n_states):
            state = np.uint64(n_states - 1 - place if sweep % 2 else place)
            top = -np.inf
            entry = np.uint64(starts[state * np.uint64(n_actions)])
            for action in range(n_actions):
                future, entry = _row_sum(shares, targets, last, values, entry)
                value = offers[state, action] + discount * future
                top = value if value > top else top
            values[state] = top


@kernel
def chain_of(dynamics: Dynamics, actions: Integers, weights: Floats) -> Rows:
    """(states, states) for a policy that takes `actions` (states, k) with chances `weights` (states, k)."""
    shares, targets, starts, last = dynamics.rows
    n_actions = dynamics.rewards.shape[1]
    room = min(len(shares), actions.size * dynamics.most_outcomes)
    count = np.uint64(0)
    new_shares = np.empty(room)
    new_targets = np.empty(room, dtype=np.uint32)
    new_starts = np.zeros(len(actions) + 1, dtype=np.uint32)
    new_last = np.zeros(room, dtype=np.bool_)
    for state in range(len(actions)):
        for option in range(actions.shape[1]):
            entry = np.uint64(starts[np.uint64(state * n_actions + actions[state, option])])
            weight = weights[state, option]
            is_done = weight == 0
            while not is_done:
                new_shares[count] = weight * shares[entry]
                new_targets[count] = targets[entry]
                is_done = last[entry]
                entry = entry + ONE
                count = count + ONE
        new_starts[state + 1] = count
        new_last[count - ONE] = True
    return Rows(new_shares[:count], new_targets[:count], new_starts, new_last[:count])


@summing_kernel
def sum_series(
    chain: Rows, first: Floats, discount: float, can_end: bool, most_terms: int, enough: float
) -> tuple[Floats, bool]:
    """first + (discount chain) first + ..., and whether it got as far as a residual's spread of `enough`.

    The sum is only a correction, which the next backup checks. So float32 will do, and fits the cache.
    """
    shares = (discount * chain.shares).astype(np.float32)
    targets = chain.targets
    last = chain.last
    scale = spread(first, True)[1] + 1e-300
    term = (first / scale).astype(np.float32)
    total = np.zeros(len(term)) + term
    before = np.empty_like(term)
    for count in range(most_terms):
        term, before, entry = before, term, np.uint64(0)
        for state in range(len(term)):
            term[state], entry = _row_sum(shares, targets, last, before, entry)
        for state in range(len(term)):
            term[state] = term[state] if abs(term[state]) > TINY else np.float32(0)
            total[state] += term[state]
        if count % 4 < 3:
            continue
        if scale * spread(term, can_end)[1] <= enough:
            return total * scale, True
        # Where endings are rare, terms soon keep their shape and only shrink. Their sum is then known.
        ratio = np.float32(min(discount, MOST_RATIO, term.sum() / before.sum()) if can_end else 0)
        if ratio > 0 and scale * spread(term - ratio * before, True)[1] <= enough * (1 - ratio):
            return (total + term * (ratio / (1 - ratio))) * scale, True
    return total * scale, False


@kernel
def sum_path(chain: Rows, first: Floats, discount: float) -> Floats:
    """The whole of that series, for a chain with one entry in each row. Each pass doubles its length."""
    total = first
    weights = discount * chain.shares
    targets = chain.targets
    while weights.max() > 1e-17:
        total = total + weights * total[targets]
        weights = weights * weights[targets]
        targets = targets[targets]
    return total


@kernel
def spread(changes: Any, can_end: bool) -> tuple[float, float]:
    """A centre for `changes` (states,), and their largest distance from it.

    Where nothing ends, a change that all states share is simply added up over the future, and so costs
    no accuracy. An ending is a state whose value never changes, which pins the centre at 0.
    """
    low = high = changes[0]
    for state in range(len(changes)):
        low = min(low, changes[state])
        high = max(high, changes[state])
    return (0.0, max(-low, high)) if can_end else ((low + high) / 2, (high - low) / 2)
