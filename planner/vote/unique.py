"""Grouping the walkers that carry exactly the same action, into groups.

A hash table is faster than `np.unique`, which sorts. On a quick simulator that shows in a whole decision.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stepswarm.planner.support.arrays import Floats, Integers
from stepswarm.planner.support.compiler import in_place, inlined
from stepswarm.planner.support.random_numbers import scramble


class UniqueActions(NamedTuple):
    """Each walker's group (walkers,); and each group's size (groups,) and action (groups, width)."""

    parties: Integers
    support: Integers
    actions: Floats


def unique_actions(actions: Floats) -> UniqueActions:
    """Of `actions` (walkers, width). Groups are numbered in the order in which they first appear."""
    count = len(actions)
    found = np.empty((3, count), np.int64)
    table = np.zeros(2 << count.bit_length(), np.int32)
    n_groups = _sort_rows(np.ascontiguousarray(actions, np.float64), table, found)
    return UniqueActions(found[0], found[1, :n_groups], actions.take(found[2, :n_groups], axis=0))


@in_place
def _sort_rows(rows: Floats, table: NDArray[np.int32], found: Integers) -> int:
    """Fill `found`, and return the number of groups. `table`, zeros at first, hashes rows to group + 1."""
    parties = found[0]
    support = found[1]
    members = found[2]
    n_groups = 0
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
            table[slot] = n_groups + 1
            support[n_groups] = 0
            members[n_groups] = walker
            n_groups += 1
        parties[walker] = group = table[slot] - 1
        support[group] += 1
    return n_groups


@inlined
def _bits(value: float) -> np.uint64:
    return np.float64(value + 0.0).view(np.uint64)  # The sum turns -0 into 0.
