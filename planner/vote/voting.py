"""From the walkers' first actions to the one that is played: by default, the one of the highest value."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from gymnasium import spaces

from stepswarm.planner.simulation.actions import ActionCodec
from stepswarm.planner.support.arrays import Floats, Integers
from stepswarm.planner.support.compiler import in_place
from stepswarm.planner.support.errors import UserValueError
from stepswarm.planner.support.random_numbers import Stream, fill_uniform, new_stream
from stepswarm.planner.vote.unique import UniqueActions, unique_actions


@dataclass(frozen=True, eq=False)
class Ballot:
    """What a root model chooses from.

    Attributes:
        first_actions: (walkers, width) the flattened action that each walker carries.
        values: (walkers,) what each walker's choice is worth. Higher is better, also under `minimize`.
    """

    first_actions: Floats
    values: Floats

    @property
    def parties(self) -> Integers:
        """(walkers,) numbers from 0, equal for walkers that carry exactly the same action."""
        return self._unique.parties

    @cached_property
    def _unique(self) -> UniqueActions:
        return unique_actions(self.first_actions)


RootModel = Callable[[Ballot, np.random.Generator], int]


def majority(ballot: Ballot, rng: np.random.Generator) -> int:
    """A walker with the most common first action. Ties break at random, and nothing is averaged."""
    parties, support, _ = ballot._unique
    values = np.ascontiguousarray(ballot.values, np.float64)
    if values.shape != parties.shape or len(values) == 0:
        raise UserValueError(
            f"a ballot needs walkers, and a value for each: {len(parties)} have {values.shape}"
        )
    return _elect(values, parties, support, rng.random(), rng.random())


@in_place
def _elect(values: Floats, parties: Integers, support: Integers, first_toss: float, last_toss: float) -> int:
    most = 0
    n_tied = 0
    group = -1
    for size in support:
        most = max(most, size)
    for size in support:
        n_tied += size == most
    to_pass = int(first_toss * n_tied)
    while to_pass >= 0:
        group += 1
        to_pass -= support[group] == most

    top = -np.inf
    n_tied = 0
    for walker in range(len(values)):
        top = max(top, values[walker] if parties[walker] == group else top)
    for walker in range(len(values)):
        n_tied += (parties[walker] == group) & (values[walker] == top)
    to_pass = int(last_toss * n_tied)
    for walker in range(len(values)):
        to_pass -= (parties[walker] == group) & (values[walker] == top)
        if to_pass < 0:
            return walker
    return -1  # Only if all are NaN.


def best(ballot: Ballot, rng: np.random.Generator) -> int:
    """A walker with the highest value. Ties break at random."""
    tied = np.flatnonzero(ballot.values == ballot.values.max())
    return int(tied[int(rng.random() * len(tied))])


ROOT_MODELS: dict[str, RootModel] = {"majority": majority, "best": best}


def close_on_value(ballot: Ballot, rng: np.random.Generator) -> tuple[Integers, Ballot]:
    """After rounds of cloning on value alone: (walkers,) whose copy each walker is, and their ballot.

    In each round a walker copies a random companion that is worth more. Rounds stop as soon as the
    walkers of the highest value decide the vote, so the runners-up keep part of their support.
    """
    count = len(ballot.values)
    unique = ballot._unique
    places = np.empty((3, count), np.int64)
    values = np.empty((2, count))
    values[0] = ballot.values
    row = _clone_until_decided(places, values, unique.parties, new_stream(rng))
    sources = places[row]
    closed = Ballot(ballot.first_actions.take(sources, axis=0), values[row])
    parties = unique.parties.take(sources)
    # Copies are in their sources' groups, of which some are now empty.
    vars(closed)["_unique"] = UniqueActions(parties, np.bincount(parties), unique.actions)
    return sources, closed


@in_place
def _clone_until_decided(sources: Integers, values: Floats, parties: Integers, stream: Stream) -> int:
    """A round reads row 0 or 1 of `sources` and `values`, and fills the other. Returns the last filled."""
    count = len(parties)
    row = 0
    top = values[0, 0]
    support = sources[2]
    for walker in range(count):
        top = max(top, values[0, walker])
        sources[0, walker] = walker
    while True:
        lagging = 0
        old_values = values[row]
        old_sources = sources[row]
        for walker in range(count):
            lagging = lagging + (old_values[walker] < top)
            support[walker] = 0
        for walker in range(count if count > 2 * lagging else 0):
            group = parties[old_sources[walker]]
            support[group] += not old_values[walker] < top
            if support[group] > lagging:
                return row
        row = 1 - row
        # All companions stand the same random number of places on, so that memory is read in order.
        fill_uniform(stream, values[row, :1])
        shift = int(values[row, 0] * count)
        new_values = values[row]
        new_sources = sources[row]
        for start, stop, offset in ((0, count - shift, shift), (count - shift, count, shift - count)):
            for walker in range(start, stop):
                own = np.uint64(walker)
                other = np.uint64(walker + offset)
                kept = old_sources[own]
                offered = old_sources[other]
                new_sources[own] = offered if old_values[other] > old_values[own] else kept
                new_values[own] = max(old_values[own], old_values[other])


def tally(ballot: Ballot, codec: ActionCodec, chosen: int) -> dict[Hashable, int]:
    """Votes by action, most first; of equals, the `chosen` walker's action first."""
    parties, support, actions = ballot._unique
    ranks = support * -2
    ranks[parties[chosen]] -= 1
    order = ranks.argsort(kind="stable")[: np.count_nonzero(support)]
    return dict(zip(action_keys(actions.take(order, axis=0), codec), support[order].tolist(), strict=True))


def action_keys(rows: Floats, codec: ActionCodec) -> list[Hashable]:
    """A Discrete action is its own key. Any other is keyed by the tuple of its flattened numbers."""
    if isinstance(codec.space, spaces.Discrete):
        return list(map(int, rows[:, 0].tolist()))
    return list(map(tuple, rows.astype(np.int64 if codec.all_whole else np.float64).tolist()))
