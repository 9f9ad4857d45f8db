"""The compiled sweeps of the exact solvers. No planner may use them."""

import math
from typing import Any, NamedTuple

import numpy as np

from stepswarm.envs.tabular.table import Table
from stepswarm.planner.arrays import Flags, Floats, Integers, kernel

TIE = 1e-13  # A new best action counts as a change if it gains this share of the value.


class Dynamics(NamedTuple):
    """A table as sweeps need it. Indices are unsigned and narrow, which makes sweeps a third faster.

    Attributes:
        starts, targets: As the table's `starts` and `next_states`.
        shares: (outcomes,) the probability, or 0 where the outcome ends the episode.
        rewards, allowed: (states, actions) the mean reward, and the mask.
        terminal: (states,)
        can_end: Whether any outcome ends the episode.
        most_outcomes: Of one state and action.
        largest_reward: By size.
    """

    starts: Any
    targets: Any
    shares: Floats
    rewards: Floats
    allowed: Flags
    terminal: Flags
    can_end: bool
    most_outcomes: int
    largest_reward: float


class Chain(NamedTuple):
    """Where a policy leads from each state: the arrays of a CSR matrix (states, states)."""

    shares: Floats
    targets: Any
    starts: Any


def read_dynamics(table: Table, masks: Flags | None) -> Dynamics:
    shape = (table.n_states, table.n_actions)
    starts, targets, shares, rewards, most, largest = _pack(
        table.starts, table.next_states, table.probabilities, table.rewards, table.ends
    )
    allowed = np.ones(shape, dtype=np.bool_) if masks is None else masks.copy()
    return Dynamics(
        starts,
        targets,
        shares,
        rewards.reshape(shape),
        allowed,
        table.terminal,
        bool(table.ends.any()),
        most,
        largest,
    )


@kernel
def _pack(
    starts: Integers, next_states: Integers, probabilities: Floats, payments: Floats, ends: Flags
) -> tuple[Any, Any, Floats, Floats, int, float]:
    shares, rewards, most, largest = np.empty(len(ends)), np.empty(len(starts) - 1), 0, 0.0
    for pair in range(len(rewards)):
        mean = 0.0
        for outcome in range(np.uint64(starts[pair]), np.uint64(starts[pair + 1])):
            mean += probabilities[outcome] * payments[outcome]
            shares[outcome] = 0.0 if ends[outcome] else probabilities[outcome]
            largest = max(largest, abs(payments[outcome]))
        rewards[pair], most = mean, max(most, starts[pair + 1] - starts[pair])
    return starts.astype(np.uint32), next_states.astype(np.uint32), shares, rewards, most, largest


@kernel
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
    starts, targets, shares, rewards, allowed, terminal = dynamics[:6]
    n_states, n_actions = rewards.shape
    updated, n_changes = np.empty(n_states), 0
    for state in range(n_states):
        top, choice = -np.inf, 0
        for action in range(n_actions):
            pair, future = np.uint64(state * n_actions + action), 0.0
            for outcome in range(np.uint64(starts[pair]), np.uint64(starts[pair + np.uint64(1)])):
                future += shares[outcome] * values[targets[outcome]]
            value = by_action[state, action] = rewards[state, action] + discount * future
            is_better = allowed[state, action] & (value > top)
            top, choice = (value if is_better else top), (action if is_better else choice)
        n_changes += top - by_action[state, np.uint64(best[state])] > TIE * abs(top)
        updated[state], best[state] = top, choice
    if entropy_weight > 0:
        for state in range(n_states):
            total = 0.0
            for action in range(n_actions):
                if allowed[state, action]:
                    total += math.exp((by_action[state, action] - updated[state]) / entropy_weight)
            updated[state] += 0.0 if terminal[state] else entropy_weight * math.log(total)
    return updated, n_changes


@kernel
def chain_of(dynamics: Dynamics, actions: Integers, weights: Floats) -> Chain:
    """The chain of a policy that takes `actions` (states, k) with probabilities `weights` (states, k)."""
    starts, targets, shares, n_actions = (
        dynamics.starts,
        dynamics.targets,
        dynamics.shares,
        dynamics.rewards.shape[1],
    )
    room = min(len(shares), actions.size * dynamics.most_outcomes)
    chain = Chain(
        np.empty(room), np.empty(room, dtype=np.uint32), np.zeros(len(actions) + 1, dtype=np.uint32)
    )
    new_shares, new_targets, new_starts = chain
    count = np.uint64(0)
    for state in range(len(actions)):
        for option in range(actions.shape[1]):
            pair, weight = np.uint64(state * n_actions + actions[state, option]), weights[state, option]
            if weight > 0:
                for outcome in range(np.uint64(starts[pair]), np.uint64(starts[pair + np.uint64(1)])):
                    new_shares[count], new_targets[count] = weight * shares[outcome], targets[outcome]
                    count += np.uint64(1)
        new_starts[state + 1] = count
    return Chain(new_shares[:count], new_targets[:count], new_starts)


@kernel
def sum_series(
    chain: Chain, first: Floats, discount: float, can_end: bool, most_terms: int, enough: float
) -> tuple[Floats, float]:
    """first + (discount chain) first + ..., until a term's `spread` is `enough`. Also that last spread."""
    shares, targets, starts = chain
    total, term, following, size = first.copy(), first.copy(), np.empty(len(first)), np.inf
    for _ in range(most_terms):
        for state in range(len(first)):
            value = 0.0
            for entry in range(np.uint64(starts[state]), np.uint64(starts[state + 1])):
                value += shares[entry] * term[targets[entry]]
            following[state] = discount * value
            total[state] += discount * value
        term, following = following, term
        size = spread(term, can_end)[1]
        if size <= enough:
            break
    return total, size


@kernel
def spread(changes: Floats, can_end: bool) -> tuple[float, float]:
    """A centre for `changes` (states,), and their largest distance from it.

    Where nothing ends, a change that all states share is simply added up over the future, and so costs
    no accuracy. An ending is a state whose value never changes, which pins the centre at 0.
    """
    low, high = np.inf, -np.inf
    for change in changes:
        low, high = (change if change < low else low), (change if change > high else high)
    return (0.0, max(-low, high)) if can_end else ((low + high) / 2, (high - low) / 2)
