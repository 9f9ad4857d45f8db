"""The best path in each walker's place: the walker's own, or a better one that was banked there."""

from typing import NamedTuple

import numpy as np

from stepswarm.planner.support.arrays import Flags, Floats, Integers
from stepswarm.planner.support.compiler import in_place
from stepswarm.planner.swarm.records import Bank, Records


class Standings(NamedTuple):
    """Every place is a finalist, unless the budget never let its walker move.

    Attributes:
        banked: (walkers,) whether the place's banked path beats its walker.
        places, values: (finalists,) where each stands in the swarm, and its score.
        first_actions, ends: (finalists, width), and (features, finalists) where its walker last got to.
    """

    banked: Flags
    places: Integers
    values: Floats
    first_actions: Floats
    ends: Floats


def read_standings(records: Records, bank: Bank, features: Floats) -> Standings:
    """`features` (features, walkers) are those of the last move, before cloning."""
    width, count = records.first_actions.shape
    banked, places, values = np.empty(count, np.bool_), np.empty(count, np.int64), np.empty(count)
    actions, ends = np.empty((count, width)), np.empty(features.shape)
    last = _fill(records, bank, features, banked, places, values, actions, ends)
    return Standings(banked, places[:last], values[:last], actions[:last], ends[:, :last])


@in_place
def _fill(
    records: Records,
    bank: Bank,
    features: Floats,
    banked: Flags,
    places: Integers,
    values: Floats,
    actions: Floats,
    ends: Floats,
) -> int:
    count = 0
    for walker in range(len(banked)):
        banked[walker] = bank.scores[walker] > records.scores[walker]
        places[count], values[count] = walker, max(bank.scores[walker], records.scores[walker])
        count += banked[walker] | (records.times[walker] > 0)
    for column in range(actions.shape[1]):
        for finalist in range(count):
            place = places[finalist]
            kept, carried = bank.first_actions[column, place], records.first_actions[column, place]
            actions[finalist, column] = kept if banked[place] else carried
    for column in range(len(features)):
        for finalist in range(count):
            ends[column, finalist] = features[column, records.parents[places[finalist]]]
    return count
