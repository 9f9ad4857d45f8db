"""How to draw a secret anew, in agreement with the part of it that is known.

New entries come from a donor: another reset of the private copy. That is sound if they do not depend on the
known ones, or do so by a rule that can be applied to the donor's: a random walk, or a shuffle.
"""

import enum
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from stepswarm.envs.simulators.hidden.fields import Path, Table, other_entries
from stepswarm.envs.simulators.hidden.resets import Experiment, Trial, sorted_rows
from stepswarm.envs.simulators.hidden.tape import SEPARATE, SHUFFLE, Site
from stepswarm.planner.support.arrays import Flags, Floats

ROUNDING = 0.03  # Of a draw's effect: what the rounding of prices, say, may add to later entries.


class Law(enum.Enum):
    """Each value says what is done, for `stepswarm check`."""

    SEPARATE = "entries not yet shown are drawn anew for the walkers"
    WALK = "its course from the last entry shown is drawn anew for the walkers"
    SHUFFLED = "items not yet shown are shuffled anew for the walkers"
    WHOLE = "it is drawn anew for the walkers, until a step shows it"
    AHEAD = "it is drawn before it is shown, so it is drawn anew for the walkers"
    PHASE = "its start is drawn anew for the walkers"
    SEED = "it is a generator's state, and is drawn anew for the walkers"


class Walk(NamedTuple):
    """x[i] = persistence * x[i - lag] + innovation[i], of the entries in order, or of their logarithms."""

    persistence: float
    lag: int
    is_geometric: bool

    def innovations(self, values: Any) -> Floats:
        with np.errstate(all="ignore"):
            levels = np.ravel(np.log(values) if self.is_geometric else values).astype(float)
        return np.concatenate(
            [levels[: self.lag], levels[self.lag :] - self.persistence * levels[: -self.lag]]
        )

    def continued(self, real: Any, known: Flags, donor: Any) -> Any:
        """The `known` entries of `real`, and after each of them the donor's innovations."""
        real_levels, levels = (
            np.ravel(np.log(each) if self.is_geometric else each).astype(float) for each in (real, donor)
        )
        for first in range(self.lag):
            line = np.arange(first, len(levels), self.lag)
            places = np.arange(len(line))
            anchors = np.maximum.accumulate(np.where(known.ravel()[line], places, -1))
            gaps = np.where(anchors >= 0, (real_levels - levels)[line[anchors]], 0)
            levels[line] += gaps * self.persistence ** (places - anchors)
        levels = (np.exp(levels) if self.is_geometric else levels).reshape(real.shape)
        return levels if real.dtype.kind == "f" else np.rint(levels)


@dataclass
class Secret:
    """A field with entries that the planner may not know.

    Attributes:
        paths: The field's, and those of any that always equal it.
        pool: Entries that it can have.
        revealed: The entries that `reset` shows.
        sites: Where it is drawn.
        end_taken: 1 if steps remove its first entries, -1 if its last, and else 0.
    """

    paths: list[Path]
    name: str
    law: Law
    pool: Table
    revealed: Flags
    sites: set[Site] = field(default_factory=set)
    walk: Walk | None = None
    end_taken: int = 0

    def fitted(self, rows: Any, length: int, fill: bool = False) -> Any:
        """`rows`, less those that steps have taken if only `length` are left; or filled up."""
        if len(rows) >= length:
            return rows[len(rows) - length :] if self.end_taken == 1 else rows[:length]
        return np.concatenate([rows, np.full((length - len(rows), *rows.shape[1:]), fill)])

    def alternatives(self, table: Table) -> list[Any]:
        return other_entries(table, self.pool, np.random.default_rng(0))


def find_law(
    experiment: Experiment, path: Path, pinned: set[Site]
) -> tuple[Law | None, Walk | None, set[Site]]:
    """The law of a hidden field, its walk if it is one, and the sites of its hidden draws.

    The law is None if the hidden entries depend on shown draws that are not `pinned`, in no way that we know.
    """
    table, singles, sites = experiment.tables[path], list[Trial](), set[Site]()
    for site, low, high in experiment.hidden_blocks:
        if any(path in trial.changed for trial in experiment.trials([(site, low, high)], 3)):
            sites.add(site)
            places = dict.fromkeys([low, (2 * low + high) // 3, (low + high) // 2])
            singles += [
                trial for index in places for trial in experiment.single(site, index) if path in trial.changed
            ]
    kinds = {experiment.tape.kinds[site] for site in sites}
    if kinds == {SHUFFLE} and len(sites) == 1:
        return Law.SHUFFLED, None, sites

    walk, law = None, Law.WHOLE
    if kinds <= {SEPARATE} and all(trial.tables[path].codes.shape == table.codes.shape for trial in singles):
        if all(trial.changed[path].sum() == 1 for trial in singles):
            law = Law.SEPARATE
        elif table.is_numeric and (
            walk := _find_walk(table.values, [trial.tables[path].values for trial in singles])
        ):
            law = Law.WALK
    unknown = ~experiment.revealed[path]
    free = [block for block in experiment.shown_blocks if block[0] not in pinned]
    for trial in experiment.trials(free, 3) if free else ():
        if walk is not None and trial.tables[path].codes.shape == unknown.shape:
            changes = _innovation_changes(walk, table.values, trial.tables[path].values)
            changed = changes.reshape(unknown.shape) > ROUNDING
        else:
            changed = table.differs(trial.tables[path])
        if (changed & unknown).any():
            return None, None, sites
    return law, walk, sites


def _find_walk(values: Any, others: Sequence[Any]) -> Walk | None:
    """The walk under which each of `others`, made by replacing one draw, has just one other innovation."""
    walks = []
    for is_geometric in (False, True):
        with np.errstate(all="ignore"):
            shifts = [
                np.ravel(np.log(other / values) if is_geometric else other - values.astype(float))
                for other in others
            ]
        if not np.isfinite(shifts).all():
            continue
        shift = max(shifts, key=lambda each: np.abs(each).max() * (np.count_nonzero(each) > 1))
        if len(places := np.flatnonzero(shift)) > 1:
            lag, ratio = int(places[1] - places[0]), float(shift[places[1]] / shift[places[0]])
            walks += [Walk(1.0, lag, is_geometric), Walk(ratio, lag, is_geometric)]

    def misfit(walk: Walk) -> float:
        second_largest = max(np.sort(_innovation_changes(walk, values, other))[-2] for other in others)
        return float(second_largest * (1 if walk.persistence == 1 else 2))  # The plainer rule is preferred.

    # Small geometric steps are nearly additive, so the first rule that fits may be the wrong one.
    best = min(walks, key=misfit, default=None)
    fits = best and all((_innovation_changes(best, values, other) > ROUNDING).sum() <= 1 for other in others)
    return best if fits else None


def _innovation_changes(walk: Walk, values: Any, other: Any) -> Floats:
    """(entries,): how far each innovation moves, as a share of the largest move or of their spread."""
    innovations = walk.innovations(values)
    with np.errstate(all="ignore"):
        changes = np.abs(walk.innovations(other) - innovations)
        shares = changes / max(innovations[walk.lag :].std(), changes.max(), 1e-300)
    return np.where(np.isfinite(shares), shares, np.inf)


def keeps_its_items(experiment: Experiment, paths: Sequence[Path]) -> bool:
    """Whether a shuffle only moves items about among the fields at `paths`."""
    experiments: list[Experiment | Trial] = [experiment, *experiment.trials(experiment.hidden_blocks, 3)]
    items = [sorted_rows(each.tables[path] for path in paths) for each in experiments]
    return all(each == items[0] for each in items)
