"""From the walkers' first actions to the one that is played."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from stepswarm.planner.actions import ActionCodec
from stepswarm.planner.arrays import Floats, Integers
from stepswarm.planner.chance import Stream, fill_uniform, new_stream, scramble
from stepswarm.planner.compiler import in_place


@dataclass(frozen=True, eq=False)
class Ballot:
    """What a root model chooses from.

    Attributes:
        first_actions: (walkers, width) the flattened action that each walker carries.
        values: (walkers,) what each walker's choice is worth. Higher is better, also under `minimize`.
    """

    first_actions: Floats
    values: Floats

    @cached_property
    def parties(self) -> Integers:
        """(walkers,) numbers from 0, equal for walkers that carry exactly the same action."""
        rows = np.asarray(self.first_actions, dtype=np.float64, order="C") + 0.0  # The sum turns -0 into 0.
        parties, table = (
            np.empty(len(rows), dtype=np.int64),
            np.zeros(2 << len(rows).bit_length(), dtype=np.int64),
        )
        _number_rows(rows.view(np.uint64), table, parties)
        return parties

    def _of_copies(self, sources: Integers) -> "Ballot":
        """The ballot after each walker has become a copy of its entry in `sources`."""
        ballot, parties = (
            Ballot(self.first_actions.take(sources, axis=0), self.values[sources]),
            self.parties[sources],
        )
        vars(ballot)["parties"] = (np.bincount(parties) > 0).cumsum()[parties] - 1
        return ballot


@in_place
def _number_rows(rows: NDArray[np.uint64], table: Integers, numbers: Integers) -> None:
    """Number distinct `rows` as they first appear. `table`, zeros at first, hashes them to index + 1."""
    n_distinct, last_slot = 0, len(table) - 1
    for index in range(len(rows)):
        bits = np.uint64(0)
        for column in range(rows.shape[1]):
            bits = scramble(bits + rows[index, column])
        slot, equal = np.int64(bits) & last_slot, False
        while table[slot] and not equal:
            equal = True
            for column in range(rows.shape[1]):
                equal &= rows[index, column] == rows[table[slot] - 1, column]
            slot = slot if equal else (slot + 1) & last_slot
        if equal:
            numbers[index] = numbers[table[slot] - 1]
        else:
            table[slot], numbers[index], n_distinct = index + 1, n_distinct, n_distinct + 1


RootModel = Callable[[Ballot, np.random.Generator], int]


def majority(ballot: Ballot, rng: np.random.Generator) -> int:
    """A walker with the most common first action. Ties break at random, and nothing is averaged."""
    support = np.bincount(ballot.parties)
    winner = _any_maximum(support, rng)
    return _any_maximum(np.where(ballot.parties == winner, ballot.values, -np.inf), rng)


def best(ballot: Ballot, rng: np.random.Generator) -> int:
    """A walker with the highest value. Ties break at random."""
    return _any_maximum(ballot.values, rng)


ROOT_MODELS: dict[str, RootModel] = {"majority": majority, "best": best}


def _any_maximum(values: Floats | Integers, rng: np.random.Generator) -> int:
    tied = (values == values[values.argmax()]).nonzero()[0]
    return int(tied[int(rng.random() * len(tied))])


def close_on_value(ballot: Ballot, rng: np.random.Generator) -> Integers:
    """(walkers,) whose copy each walker is, after rounds of cloning on value alone.

    In each round a walker copies a random companion that is worth more. Rounds stop as soon as the
    walkers of the highest value decide the vote, so the runners-up keep part of their support.
    """
    count = len(ballot.values)
    sources, values, support = (
        np.empty((2, count), dtype=np.int64),
        np.empty((2, count)),
        np.empty(count, dtype=np.int64),
    )
    sources[0], values[0] = np.arange(count), ballot.values
    return np.asarray(
        sources[_clone_until_decided(sources, values, ballot.parties, new_stream(rng), support)]
    )


@in_place
def _clone_until_decided(
    sources: Integers, values: Floats, parties: Integers, stream: Stream, support: Integers
) -> int:
    """A round reads one row of `sources` and `values` (2, walkers), and fills the other. Returns the last."""
    count, row, top = len(parties), 0, values[0, 0]
    for walker in range(count):
        top = max(top, values[0, walker])
    while True:
        lagging, old_values, old_sources = 0, values[row], sources[row]
        for walker in range(count):
            lagging += old_values[walker] < top
            support[walker] = 0
        for walker in range(count if count > 2 * lagging else 0):
            party = parties[old_sources[walker]]
            support[party] += not old_values[walker] < top
            if support[party] > lagging:
                return row
        row = 1 - row
        new_values, new_sources = values[row], sources[row]
        # All companions stand the same random number of places on, so that memory is read in order.
        fill_uniform(stream, new_values[:1])
        shift = int(new_values[0] * count)
        for start, other, length in ((0, shift, count - shift), (count - shift, 0, shift)):
            owns, offers, kept = old_values[start:], old_values[other:], new_values[start:]
            own_sources, offered_sources, kept_sources = (
                old_sources[start:],
                old_sources[other:],
                new_sources[start:],
            )
            for index in range(length):
                own, offer, source, offered = (
                    owns[index],
                    offers[index],
                    own_sources[index],
                    offered_sources[index],
                )
                kept[index], kept_sources[index] = max(own, offer), offered if offer > own else source


def tally(ballot: Ballot, codec: ActionCodec, chosen: int) -> dict[Hashable, int]:
    """Votes by action, most first; of equals, the `chosen` walker's action first."""
    support = np.bincount(ballot.parties)
    rows = np.empty((len(support), codec.width))
    rows[ballot.parties] = ballot.first_actions
    ranks = -2 * support
    ranks[ballot.parties[chosen]] -= 1
    order = ranks.argsort(kind="stable")
    return dict(zip(action_keys(rows[order], codec), support[order].tolist(), strict=True))


def action_keys(rows: Floats, codec: ActionCodec) -> list[Hashable]:
    """A Discrete action is its own key. Any other is keyed by the tuple of its flattened numbers."""
    if isinstance(codec.space, spaces.Discrete):
        return list(rows[:, 0].astype(np.int64).tolist())
    return list(map(tuple, rows.astype(np.int64 if codec.all_whole else np.float64).tolist()))
