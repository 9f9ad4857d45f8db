"""Sorting walkers into parties, each of which carries exactly the same action."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stepswarm.planner.support.arrays import Floats, Integers
from stepswarm.planner.support.chance import scramble
from stepswarm.planner.support.compiler import in_place, inlined


class Census(NamedTuple):
    """Parties are numbered from 0, and none is empty.

    Attributes:
        parties: (walkers,) each walker's.
        support, members: (parties,) how many walkers each has, and one of them.
    """

    parties: Integers
    support: Integers
    members: Integers


def take_census(actions: Floats) -> Census:
    """Of `actions` (walkers, width). Parties are numbered as they first appear."""
    count = len(actions)
    found, table = np.empty((3, count), np.int64), np.zeros(2 << count.bit_length(), np.int32)
    n_parties = _sort_rows(np.ascontiguousarray(actions, np.float64), table, found)
    return Census(found[0], found[1, :n_parties], found[2, :n_parties])


@in_place
def _sort_rows(rows: Floats, table: NDArray[np.int32], found: Integers) -> int:
    """Fill `found`, and return the number of parties. `table`, zeros at first, hashes rows to party + 1."""
    parties, support, members = found[0], found[1], found[2]
    n_parties, last_slot = 0, len(table) - 1
    for walker in range(len(rows)):
        bits = np.uint64(0)
        for column in range(rows.shape[1]):
            bits = scramble(bits + _bits(rows[walker, column]))
        slot, equal = np.int64(bits) & last_slot, False
        while table[slot] and not equal:
            equal, member = True, members[table[slot] - 1]
            for column in range(rows.shape[1]):
                equal &= _bits(rows[walker, column]) == _bits(rows[member, column])
            slot = slot if equal else (slot + 1) & last_slot
        if not equal:
            table[slot], support[n_parties], members[n_parties] = n_parties + 1, 0, walker
            n_parties += 1
        parties[walker] = party = table[slot] - 1
        support[party] += 1
    return n_parties


@inlined
def _bits(value: float) -> np.uint64:
    return np.float64(value + 0.0).view(np.uint64)  # The sum turns -0 into 0.


def recount(census: Census, sources: Integers) -> Census:
    """The census after each walker has become a copy of its entry in `sources`. Parties keep their order."""
    found = np.zeros((4, len(sources)), np.int64)
    n_parties = _recount(census.parties, len(census.support), sources, found)
    return Census(found[0], found[1, :n_parties], found[2, :n_parties])


@in_place
def _recount(old_parties: Integers, n_old: int, sources: Integers, found: Integers) -> int:
    parties, support, members, numbers = found[0], found[1], found[2], found[3]
    for walker in range(len(sources)):
        parties[walker] = party = old_parties[sources[walker]]
        support[party], members[party] = support[party] + 1, walker
    n_parties = 0
    for party in range(n_old):
        numbers[party], support[n_parties], members[n_parties] = n_parties, support[party], members[party]
        n_parties += support[party] > 0
    for walker in range(len(sources) if n_parties < n_old else 0):
        parties[walker] = numbers[parties[walker]]
    return n_parties
