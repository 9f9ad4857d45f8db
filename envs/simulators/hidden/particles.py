"""Particles: values for an env's hidden fields, which can be read and rewritten as rows of numbers."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from stepswarm.envs.simulators.hidden import contents
from stepswarm.envs.simulators.hidden.conditioning import (
    AMPLE_COPIES,
    Ensemble,
    agrees,
    condition,
    count_values,
)
from stepswarm.envs.simulators.hidden.fields import Path
from stepswarm.envs.simulators.hidden.probe import Probe, Values
from stepswarm.planner.decision import Marginal
from stepswarm.planner.support.arrays import Flags, Floats

SORTED_ENTRIES = 8  # The first so many that vary order the particles, for a stratified sample.


class Column:
    """One field's `values` in all particles.

    Attributes:
        rows: (particles, entries) its numbers; or for other entries, their ranks among `levels`.
        shape: That of its table; or None if that differs between particles, so that it is one entry.
        bounds, is_continuous: As in `Ensemble`.
    """

    bounds: Floats
    is_continuous: bool

    def __init__(self, probe: Probe, values: Sequence[Any]) -> None:
        distinct = {id(value): value for value in values}
        by_id = {key: probe.table(value) for key, value in distinct.items()}
        forms = {(table.codes.shape, table.is_numeric) for table in by_id.values()}
        self.shape = next(iter(forms))[0] if len(forms) == 1 else None
        if self.shape is None:
            by_id = {key: _as_one_entry(probe, value) for key, value in distinct.items()}
        tables = [by_id[id(value)] for value in values]
        self._types = [table.values.dtype for table in tables]
        codes = np.array([table.codes.ravel() for table in tables])
        self.levels: Any = None
        if not tables[0].is_numeric:
            _, firsts, ranks = np.unique(codes, return_index=True, return_inverse=True)
            self.levels = np.concatenate([table.values.ravel() for table in tables])[firsts]
            codes = ranks.reshape(codes.shape)
        self.rows: Floats = np.nan_to_num(codes.astype(float), nan=0.0, posinf=1e100, neginf=-1e100)
        self._values = values

    def describe(self, earlier: "Column | None") -> None:
        """Set `bounds` and `is_continuous`. Conditioning narrows a field, so its past counts."""
        self.bounds = np.array([self.rows.min(axis=0), self.rows.max(axis=0)])
        if earlier is not None and earlier.shape == self.shape and self.levels is None:
            self.bounds = np.sort([*self.bounds, *earlier.bounds], axis=0)[[0, -1]]
        self.is_continuous = earlier is not None and earlier.is_continuous and self.levels is None
        if not self.is_continuous:
            fractional = self.rows[:, (self.rows != np.rint(self.rows)).any(axis=0)]
            self.is_continuous = AMPLE_COPIES * count_values(fractional).max(initial=0) > len(self.rows)

    def marginal(self) -> Marginal | None:
        """The mean and the standard deviation, in the field's shape; or None, unless it holds numbers."""
        if self.levels is not None or self.shape is None:
            return None
        is_scalar = np.isscalar(self._values[0]) or getattr(self._values[0], "shape", None) == ()
        rows = self.rows.reshape(len(self.rows), *(() if is_scalar else self.shape))
        return Marginal(np.asarray(rows.mean(axis=0)), np.asarray(rows.std(axis=0)))

    def value(self, particle: int, row: Floats) -> Any:
        """That of one particle, with the entries of `row`."""
        value = self._values[particle]
        if np.array_equal(row, self.rows[particle]):
            return value
        if self.levels is None:
            is_whole = self._types[particle].kind != "f" and (row == np.rint(row)).all()
            entries = row.astype(
                self._types[particle] if is_whole else np.result_type(self._types[particle], 1.0)
            )
        else:
            entries = self.levels[row.astype(np.int64)]
        return entries[0] if self.shape is None else contents.rebuild(value, entries.reshape(self.shape))


def _as_one_entry(probe: Probe, value: Any) -> contents.Table:
    return contents.Table(np.fromiter([value], object, 1), np.array([probe.code(value)]))


class Particles:
    """Equally likely values of the fields at `paths`, which descend from the `earlier` ones.

    Attributes:
        values: For each particle, a value for each path. Equal particles may be the same object.
    """

    def __init__(
        self,
        probe: Probe,
        paths: Sequence[Path],
        values: Sequence[Sequence[Any]],
        earlier: "Particles | None" = None,
    ) -> None:
        self._probe = probe
        self.paths = list(paths)
        self.values = list(values)
        self.columns = [Column(probe, column) for column in zip(*values, strict=True)]
        before = {} if earlier is None else dict(zip(earlier.paths, earlier.columns, strict=True))
        for path, column in zip(self.paths, self.columns, strict=True):
            column.describe(before.get(path))

    def saved(self) -> Any:
        """What `restored` takes. It does not refer to the probe."""
        return self.paths, self.values, [(column.bounds, column.is_continuous) for column in self.columns]

    @classmethod
    def restored(cls, probe: Probe, saved: Any) -> "Particles":
        paths, values, descriptions = saved
        particles = cls(probe, paths, values)
        for column, description in zip(particles.columns, descriptions, strict=True):
            column.bounds, column.is_continuous = description
        return particles

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, particle: int) -> Values:
        return dict(zip(self.paths, self.values[particle], strict=True))

    @property
    def rows(self) -> Floats:
        """(particles, entries)"""
        return np.concatenate([np.zeros((len(self), 0)), *(column.rows for column in self.columns)], axis=1)

    @property
    def spread(self) -> float:
        """The standard deviations of the real entries, added up."""
        return float(sum(column.rows.std(axis=0).sum() for column in self.columns if column.is_continuous))

    def conditioned(self, shown: Floats, seen: Floats, rng: np.random.Generator) -> tuple["Particles", Flags]:
        """As `condition`."""
        edges = np.cumsum([0, *(column.rows.shape[1] for column in self.columns)])
        blocks = [
            np.arange(start, stop).reshape((column.shape or (1,))[0], -1)
            for column, start, stop in zip(self.columns, edges, edges[1:], strict=False)
            if stop > start
        ]
        kinds = np.array([(column.levels is not None, column.is_continuous) for column in self.columns])
        is_code, is_continuous = kinds.repeat(np.diff(edges), axis=0).T
        bounds = np.concatenate([column.bounds for column in self.columns], axis=1)
        before = self.rows
        after, is_explained = condition(
            Ensemble(before, blocks, is_code, is_continuous, bounds), shown, seen, rng
        )
        # A copy of a whole particle keeps whatever its fields share.
        made = {row.tobytes(): values for row, values in zip(before, self.values, strict=True)}
        for particle, row in enumerate(after):
            if row.tobytes() not in made:
                parts = zip(self.columns, edges, edges[1:], strict=False)
                made[row.tobytes()] = [
                    column.value(particle, row[start:stop]) for column, start, stop in parts
                ]
        return Particles(self._probe, self.paths, [made[row.tobytes()] for row in after], self), is_explained

    def without(self, paths: Iterable[Path]) -> "Particles":
        dropped = set(paths)
        kept = [place for place, path in enumerate(self.paths) if path not in dropped]
        if len(kept) == len(self.paths):
            return self
        shorter = {id(values): [values[place] for place in kept] for values in self.values}
        values = [shorter[id(each)] for each in self.values]
        return Particles(self._probe, [self.paths[place] for place in kept], values, self)

    def settled(self, snapshot: Any) -> list[Path]:
        """The fields that all particles agree on, and agree on with `snapshot`, to within rounding."""
        found = []
        for path, column, first in zip(self.paths, self.columns, self.values[0], strict=True):
            if agrees(column.rows, column.rows[0]).all():
                pair = Column(self._probe, [first, *self._probe.values(snapshot, [path])])
                if agrees(*pair.rows).all():
                    found.append(path)
        return found

    def sample(self, count: int, rng: np.random.Generator) -> list[int]:
        """The numbers of `count` particles, stratified and in order."""
        rows = self.rows
        keys = rows[:, ~agrees(rows, rows[0]).all(axis=0)][:, :SORTED_ENTRIES]
        order = np.lexsort([rng.random(len(self)), *keys.T[::-1]])
        return list(order[((np.arange(count) + rng.random()) * len(self) / count).astype(np.int64)].tolist())
