"""Grouping the walkers that carry exactly the same action, into parties.

With `np.unique` in place of this hash table, a decision takes 9% longer on CartPole and 15% on Pendulum.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stepswarm.planner.support.arrays import Floats, Integers
from stepswarm.planner.support.chance import scramble
from stepswarm.planner.support.compiler import in_place, inlined


class Census(NamedTuple):
    """Each walker's party (walkers,); and each party's size (parties,) and action (parties, width)."""

    parties: Integers
    support: Integers
    actions: Floats


def take_census(actions: Floats) -> Census:
    """Of `actions` (walkers, width). Parties are numbered in the order in which they first appear."""
    count = len(actions)
    found = np.empty((3, count), np.int64)
    table = np.zeros(2 << count.bit_length(), np.int32)
    n_parties = _sort_rows(np.ascontiguousarray(actions, np.float64), table, found)
    return Census(found[0], found[1, :n_parties], actions.take(found[2, :n_parties], axis=0))


@in_place
def _sort_rows(rows: Floats, table: NDArray[np.int32], found: Integers) -> int:
    """Fill `found`, and return the number of parties. `table`, zeros at first, hashes rows to party + 1."""
    parties = found[0]
    support = found[1]
    members = found[2]
    n_parties = 0
    last_slot = len(table) - 1
    for walker in range(len(rows)):
        bits = np.uint64(0)
        for column in range(rows.shape[1]):
            bits = scramble(bits + _bits(rows[walker, column]))
        slot = np.int64(bits) & last_slot
        equal = False
        while table[slot] and not equal:
            equal = True
            member = members[table[slot] - 1]
            for column in range(rows.shape[1]):
                equal &= _bits(rows[walker, column]) == _bits(rows[member, column])
            slot = slot if equal else (slot + 1) & last_slot
        if not equal:
            table[slot] = n_parties + 1
            support[n_parties] = 0
            members[n_parties] = walker
            n_parties += 1
        parties[walker] = party = table[slot] - 1
        support[party] += 1
    return n_parties


@inlined
def _bits(value: float) -> np.uint64:
    return np.float64(value + 0.0).view(np.uint64)  # The sum turns -0 into 0.
