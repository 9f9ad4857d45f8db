"""The walkers' scores, times and first actions, as parallel arrays. Cloning is indexing."""

import math
from typing import Any, NamedTuple

import numpy as np

from stepswarm.planner.settings.settings import Settings
from stepswarm.planner.support.arrays import Flags, Floats, Integers, States
from stepswarm.planner.support.checks import refuse_rewards
from stepswarm.planner.support.compiler import in_place, inlined
from stepswarm.planner.support.penalties import mark_forbidden
from stepswarm.planner.swarm.history import NO_PARENT

EPOCH, SPENT, DEPTH, ENDINGS, SURVIVORS = range(5)  # Positions in `Records.counts`.


class Scoring(NamedTuple):
    """How rewards make a score. `sign` is -1 under `minimize`."""

    sign: float
    discount: float
    summed: bool


def read_scoring(settings: Settings, discount: float | None = None) -> Scoring:
    """With the settings' discount, unless another is given."""
    return Scoring(
        settings.sign, settings.discount if discount is None else discount, settings.accumulate_rewards
    )


class Records(NamedTuple):
    """Each array is (walkers,), unless a shape is given.

    Attributes:
        horizon: The time at which a walker ends, if its episode has not.
        n_epochs: The most that the search runs.
        shares_noise: Whether all walkers get the same noise in a step: common random numbers.
        scores: Discounted reward so far, negated under `minimize`.
        weights: What the next reward will count for.
        times: Steps since the root.
        ended: Whether the episode, or the horizon, ended there.
        first_actions: (width, walkers) the action with which each left the root.
        parents: The walker of the last epoch that each descends from, or NO_PARENT.
        lengths: The steps that each may take in this epoch.
        spare: (walkers + 1,) scratch.
        counts: (5,) epochs run, steps taken, the furthest time, episodes ended, and last epoch's survivors.
    """

    scoring: Scoring
    horizon: int
    n_epochs: int
    shares_noise: bool
    scores: Floats
    weights: Floats
    times: Integers
    ended: Flags
    first_actions: Floats
    parents: Integers
    lengths: Integers
    spare: Floats
    counts: Integers


def new_records(
    scoring: Scoring, horizon: int, n_epochs: int, shares_noise: bool, count: int, width: int
) -> Records:
    """Of `count` walkers at the root."""
    numbers = np.zeros((2, count))
    whole = np.zeros((3, count), dtype=np.int64)
    numbers[1] = scoring.sign
    whole[1] = NO_PARENT
    paths = numbers[0], numbers[1], whole[0], np.zeros(count, dtype=np.bool_), np.zeros((width, count))
    arrays = *paths, whole[1], whole[2], np.empty(count + 1)
    return Records(scoring, horizon, n_epochs, shares_noise, *arrays, np.zeros(5, dtype=np.int64))


@in_place
def allot(records: Records, wanted: Integers, most: int, budget: int) -> int:
    """Set `lengths` to as many of the `wanted` steps as horizon and budget allow, and return their total."""
    lengths = records.lengths
    total = 0
    for walker in range(len(lengths)):
        length = min(wanted[walker], most, records.horizon - records.times[walker])
        lengths[walker] = length = 0 if records.ended[walker] else length
        total += length
    if total > budget:
        total = 0
        for walker in range(len(lengths)):
            lengths[walker] = min(lengths[walker], budget - total)
            total += lengths[walker]
    return total


@in_place
def absorb(records: Records, actions: Floats, rewards: Floats, steps: Integers, endings: Flags) -> bool:
    """Add the `Outcome` of `actions` (steps, walkers, width). Returns whether all scores are finite."""
    times = records.times
    ended = records.ended
    counts = records.counts
    for column in range(actions.shape[2]):
        firsts = records.first_actions[column]
        for walker in range(len(times)):
            kept = firsts[walker]
            taken = actions[0, walker, column]
            firsts[walker] = taken if times[walker] == 0 else kept
    spent = depth = n_endings = n_survivors = 0
    for walker in range(len(times)):
        time = times[walker] + steps[walker]
        over = endings[walker]
        times[walker], ended[walker] = time, ended[walker] | over | (time >= records.horizon)
        spent = spent + steps[walker]
        depth = max(depth, time)
        n_endings = n_endings + over
        n_survivors = n_survivors + ((steps[walker] > 0) & (not over))
    counts[SPENT], counts[DEPTH] = counts[SPENT] + spent, max(counts[DEPTH], depth)
    counts[ENDINGS] = counts[ENDINGS] + n_endings
    counts[SURVIVORS] = n_survivors
    return add_rewards(records.scoring, records.scores, records.weights, rewards, steps)


@in_place
def add_rewards(scoring: Scoring, scores: Floats, weights: Floats, rewards: Floats, steps: Integers) -> bool:
    """Add the first `steps` of `rewards` (steps, walkers) to `scores`. Returns whether all are finite."""
    mark_forbidden(rewards, scoring.sign)
    for step in range(len(rewards)):
        for walker in range(len(scores)):
            score = scores[walker]
            weight = weights[walker]
            taken = step < steps[walker]
            raised = score * scoring.summed + weight * rewards[step, walker]
            scores[walker] = raised if taken else score
            weights[walker] = weight * scoring.discount if taken else weight
    n_finite = 0
    for walker in range(len(scores)):
        n_finite += abs(scores[walker]) < math.inf
    return n_finite == len(scores)


def scores_after(settings: Settings, scores: Floats, times: Any, rewards: Floats, steps: Integers) -> Floats:
    """(walkers,) `scores`, with `rewards` (steps, walkers) that were earned from `times` on."""
    scoring = read_scoring(settings)
    scores = scores.copy()
    weights = np.full(len(scores), scoring.sign * scoring.discount**times)
    if not add_rewards(scoring, scores, weights, rewards, steps):
        refuse_rewards(rewards)
    return scores


@in_place
def clone_records(records: Records) -> None:
    """Make each walker's record a copy of its parent's, or of the root's."""
    parents = records.parents
    spare = records.spare
    inherit(parents, spare, records.scores, 0.0)
    inherit(parents, spare, records.weights, records.scoring.sign)
    inherit(parents, spare, records.times, 0.0)
    inherit(parents, spare, records.ended, 0.0)
    for column in range(len(records.first_actions)):
        inherit(parents, spare, records.first_actions[column], 0.0)


@inlined
def inherit(parents: Integers, spare: Floats, values: States, at_root: float) -> None:
    """Give each of `values` (walkers,) its parent's."""
    spare[0], shifted = at_root, spare[-NO_PARENT:]
    for walker in range(len(parents)):
        shifted[walker] = values[walker]
    for walker in range(len(parents)):
        values[walker] = spare[np.uint32(parents[walker] - NO_PARENT)]


class Archive(NamedTuple):
    """An archive of the best path that has finished in each walker's place, so that the walker can be reused.

    Attributes:
        is_open: If false, it takes none.
        scores: (walkers,) minus infinity where none has finished.
        epochs: (walkers,) when it did.
        first_actions: (width, walkers)
    """

    is_open: bool
    scores: Floats
    epochs: Integers
    first_actions: Floats


def new_archive(is_open: bool, count: int, width: int) -> Archive:
    scores = np.empty(count)
    epochs = np.empty(count, dtype=np.int64)
    scores[:] = -np.inf
    epochs[:] = -1
    return Archive(is_open, scores, epochs, np.zeros((width, count)))


@in_place
def archive_finished(archive: Archive, records: Records, epoch: int) -> None:
    if not archive.is_open:
        return
    # Every place is written, since a branch on which of them change cannot be predicted.
    for walker in range(len(archive.scores)):
        best = archive.scores[walker]
        score = records.scores[walker]
        when = archive.epochs[walker]
        wins = records.ended[walker] & (score > best)
        archive.scores[walker] = max(best, score if wins else best)
        archive.epochs[walker] = max(when, wins * (epoch + 1) - 1)
    for column in range(len(archive.first_actions)):
        kept = archive.first_actions[column]
        carried = records.first_actions[column]
        for walker in range(len(kept)):
            old = kept[walker]
            new = carried[walker]
            kept[walker] = new if archive.epochs[walker] == epoch else old


def read_standings(
    records: Records, archive: Archive, features: Floats
) -> tuple[Flags, Integers, Floats, Floats, Floats]:
    """The best path in each place whose walker has moved: its own, or one that finished there.

    `features` (features, walkers) are those before the last cloning. Returns (walkers,) whether each place's
    finished path beats its walker; and the finalists' places, scores, first actions (finalists, width), and
    their walkers' features (features, finalists).
    """
    width, count = records.first_actions.shape
    archived = np.empty(count, np.bool_)
    places = np.empty(count, np.int64)
    values = np.empty(count)
    actions = np.empty((count, width))
    ends = np.empty(features.shape)
    own = records.scores, records.first_actions, records.times, records.parents, features
    last = _fill(own, (archive.scores, archive.first_actions), (archived, places, values, actions, ends))
    return archived, places[:last], values[:last], actions[:last], ends[:, :last]


@in_place
def _fill(own: Any, archive: Any, standings: Any) -> int:
    scores, carried, times, parents, features = own
    best, kept = archive
    archived, places, values, actions, ends = standings
    count = 0
    for walker in range(len(archived)):
        archived[walker] = best[walker] > scores[walker]
        places[count], values[count] = walker, max(best[walker], scores[walker])
        count += archived[walker] | (times[walker] > 0)
    for finalist in range(count):
        place = np.uint32(places[finalist])
        for column in range(len(kept)):
            old = kept[column, place]
            new = carried[column, place]
            actions[finalist, column] = old if archived[place] else new
        for row in range(len(features)):
            ends[row, finalist] = features[row, parents[place]]
    return count
