"""From the walkers' first actions to the one that is played."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from gymnasium import spaces

from stepswarm.planner.actions import ActionCodec
from stepswarm.planner.arrays import Floats, Integers, kernel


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
        order = np.lexsort(self.first_actions.T)
        ranked = self.first_actions[order]
        parties = np.zeros(len(order), dtype=np.int64)
        parties[order[1:]] = (ranked[1:] != ranked[:-1]).any(axis=1).cumsum()
        return parties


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
    tied = np.flatnonzero(values == values.max())
    return int(tied[int(rng.random() * len(tied))])


def close_on_value(ballot: Ballot, rng: np.random.Generator) -> Integers:
    """(walkers,) whose copy each walker is, after rounds of cloning on value alone.

    In each round a walker copies a random companion that is worth more. Rounds stop as soon as the
    walkers of the highest value decide the vote, so the runners-up keep part of their support.
    """
    sources = np.arange(len(ballot.values))
    while not _clone_until_decided(sources, ballot.values, ballot.parties, rng.random((12, len(sources)))):
        pass
    return sources


@kernel
def _clone_until_decided(sources: Integers, values: Floats, parties: Integers, draws: Floats) -> bool:
    count, top = len(sources), values.max()
    for round_draws in draws:
        support = np.zeros(count, dtype=np.int64)
        lagging = 0
        for source in sources:
            support[parties[source]] += values[source] == top
            lagging += values[source] != top
        if support.max() > lagging:
            return True
        before = sources.copy()
        for walker in range(count):
            companion = before[int(round_draws[walker] * count)]
            if values[companion] > values[before[walker]]:
                sources[walker] = companion
    return False


def tally(ballot: Ballot, codec: ActionCodec, chosen: int) -> dict[Hashable, int]:
    """Votes by action, most first; of equals, the `chosen` walker's action first."""
    support = np.bincount(ballot.parties)
    rows = np.empty((len(support), codec.width))
    rows[ballot.parties] = ballot.first_actions
    order = np.lexsort((np.arange(len(support)) != ballot.parties[chosen], -support))
    return dict(zip(action_keys(rows[order], codec), support[order].tolist(), strict=True))


def action_keys(rows: Floats, codec: ActionCodec) -> list[Hashable]:
    """A Discrete action is its own key. Any other is keyed by the tuple of its flattened numbers."""
    numbers = rows.astype(np.int64 if codec.whole.all() else np.float64).tolist()
    return [row[0] if isinstance(codec.space, spaces.Discrete) else tuple(row) for row in numbers]
