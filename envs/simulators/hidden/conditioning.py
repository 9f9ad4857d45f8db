"""Conditioning an ensemble on what was shown, with no likelihood: each particle says what it would show.

The shown numbers are taken one at a time. For one that recurs exactly, the particles that agree are kept, and
the others are replaced by copies of them, as in a bootstrap filter. For a real number, the nearest particles
are kept, and moved by their regression on it, as in approximate Bayesian computation. Where that regression
is linear throughout, all are kept, which is an ensemble Kalman filter. Where the hidden states are few, each
has enough particles to estimate the likelihood of a real number, and they are resampled by that.

With many independent unknowns, such as a deck or a demand path, copying whole particles would soon leave only
one. So an ensemble that is too small for its distribution is localised: a particle takes from its donor only
the entries that depend on the shown number, and keeps the rest.
"""

from typing import NamedTuple

import numpy as np

from stepswarm.planner.support.arrays import Flags, Floats, Integers

PRECISION = 3e-7  # Relative: the rounding of an observation in single precision.
MOST_CONDITIONS = 256  # Shown numbers in one update, the most telling first.
FEW_VALUES = 8  # A column with no more distinct values is categorical.
FEW_MATCHES = 4  # With fewer, a number that has many values is treated as real.
AMPLE_COPIES = 4  # Particles for each distinct one, above which the ensemble covers its distribution.
FEWEST_NEAREST = 16  # Particles that are kept for a real number, where the categories change sharply near it.
REGRESSED_SHARE = 8  # A regression takes at least one particle in so many, to keep their spread.
KERNEL_FREEDOM = 5  # Degrees of freedom of the kernel that weighs a real reading.
FARTHEST = 6.0  # Standard deviations. A number that is further from the ensemble is not explained by it.
TIGHT, EXACT = 0.9, 0.9999  # Correlations at which an entry may leave its range, and follows without limit.
SHUFFLED_VARIANCE = 0.6  # Of the variance of a sum of independent items. Those of a shuffle have far less.


class Ensemble(NamedTuple):
    """Particles as rows of numbers.

    Attributes:
        rows: (particles, entries)
        blocks: For each field, its columns as (items, entries of an item).
        is_code: (entries,) where a number only stands for an object.
        is_continuous: (entries,) where it has a density, so that values between those in `rows` can occur.
        bounds: (2, entries) the least and the greatest that each has been. It is not moved past them.
    """

    rows: Floats
    blocks: list[Integers]
    is_code: Flags
    is_continuous: Flags
    bounds: Floats


def agrees(values: Floats, seen: Floats | float) -> Flags:
    return np.asarray(abs(values - seen) <= PRECISION * np.abs(seen) + 1e-12)


def count_values(table: Floats) -> Integers:
    """(columns,) how many distinct values each has."""
    return np.asarray(1 + (np.diff(np.sort(table, axis=0), axis=0) != 0).sum(axis=0))


def is_real(values: Floats) -> bool:
    """Whether `values` (particles,) look like draws from a continuous distribution."""
    return bool((values != np.rint(values)).any()) and len(np.unique(values)) > FEW_VALUES


def condition(
    ensemble: Ensemble, shown: Floats, seen: Floats, rng: np.random.Generator
) -> tuple[Floats, Flags]:
    """Rows from the posterior, given that `seen` (numbers,) was shown, where the particles show `shown`.

    Also returns (numbers,) whether the ensemble could have shown each.
    """
    shares = agrees(shown, seen).mean(axis=0)
    is_explained = shares > 0
    telling = np.flatnonzero((shares < 1) & (np.ptp(shown, axis=0) > 0))
    telling = telling[np.argsort(shares[telling], kind="stable")][:MOST_CONDITIONS]
    update = _Update(ensemble, shown[:, telling], rng)
    for column, number in enumerate(telling, ensemble.rows.shape[1]):
        is_explained[number] = update.condition(column, seen[number])
    return _with_totals_kept(ensemble, update.table[:, : ensemble.rows.shape[1]]), is_explained


def _with_totals_kept(ensemble: Ensemble, rows: Floats) -> Floats:
    """`rows`, with each field rescaled to its old sum, if that was the same in every particle."""
    for block in ensemble.blocks:
        before = ensemble.rows[:, block.ravel()]
        total = float(before[0].sum())
        if before.min(initial=0) >= 0 and is_real(before.ravel()) and agrees(before.sum(axis=1), total).all():
            shares = np.maximum(0, rows[:, block.ravel()])
            sums = shares.sum(axis=1, keepdims=True)
            if not agrees(sums, total).all():
                rows[:, block.ravel()] = np.where(sums > 0, total * shares / np.maximum(sums, 1e-300), before)
    return rows


class _Update:
    """`table` (particles, columns) holds the entries, and then the shown numbers, which move with them."""

    def __init__(self, ensemble: Ensemble, shown: Floats, rng: np.random.Generator) -> None:
        self._ensemble = ensemble
        self._rng = rng
        self.table = np.concatenate([ensemble.rows, shown], axis=1)
        self._bounds = np.concatenate([ensemble.bounds, [shown.min(axis=0), shown.max(axis=0)]], axis=1)
        self._is_whole = (self.table == np.rint(self.table)).all(axis=0)
        n_distinct = len(np.unique(ensemble.rows @ rng.normal(size=ensemble.rows.shape[1])))
        self._is_local = AMPLE_COPIES * n_distinct > len(self.table)
        # A count may be moved as a real number is, unless the ensemble holds all its values anyway.
        is_count = self._is_whole[: len(ensemble.is_code)] & ~ensemble.is_code & self._is_local
        is_numeric = np.pad(ensemble.is_continuous | is_count, (0, shown.shape[1]), constant_values=True)
        self._is_adjustable = is_numeric & (count_values(self.table) > FEW_VALUES)
        self._shuffles = _find_shuffles(ensemble, rng) if self._is_local else []
        for items in self._shuffles:
            self._is_adjustable[items] &= ~self._is_whole[items]

    def condition(self, column: int, seen: float) -> bool:
        """Returns whether any particle could have shown `seen`."""
        values = self.table[:, column].copy()
        matches = agrees(values, seen)
        if matches.all() or np.ptp(values) == 0:
            return bool(matches.all())
        if self._is_adjustable[column] and REGRESSED_SHARE * matches.sum() < len(matches):
            related = self._related(column, _dependence(values, self.table))
            has_categories = bool(self._shuffles) or (related & ~self._is_adjustable).any()
            if matches.sum() < (1 if self._shuffles else FEW_MATCHES) or not has_categories:
                n_entries = len(self._ensemble.is_code)
                if self._is_local or self._is_adjustable[:n_entries].any():
                    self._regress(column, seen, related)
                else:
                    self._reweigh(column, seen)
                return bool(abs(seen - values.mean()) <= FARTHEST * values.std())
        is_explained = bool(matches.any())
        if not is_explained:
            matches = values == values[abs(values - seen).argmin()]
        self._copy(matches, self._related(column, self._evidence_of(matches)))
        return is_explained

    def _evidence_of(self, matches: Flags) -> Floats:
        """(columns,) in standard errors, how much each differs between the matches and the rest."""
        smaller = matches if matches.mean() <= 0.5 else ~matches
        member = self.table[smaller.argmax()]
        others = np.arange(len(matches)) != smaller.argmax()
        # The third feature finds a category, on which neither the mean nor the spread need depend.
        features = [*_features(self.table), _standard(self.table == member)]
        target = _standard(matches[:, None])[:, 0] * others
        return np.asarray(np.max([abs(target @ each) for each in features], axis=0) / np.sqrt(len(target)))

    def _related(self, column: int, evidence: Floats) -> Flags:
        """(columns,) those that depend on `column`, by their `evidence`, or on those in turn."""
        is_varying = np.ptp(self.table, axis=0) > 0
        if not self._is_local:
            return np.asarray(is_varying)
        n_entries = self._ensemble.rows.shape[1]
        evidence = self._beyond_exclusion(evidence, is_varying)
        # Weak evidence has to count where there is no other. Beside strong evidence it is more likely chance.
        n_tests = is_varying[:n_entries].sum()
        level = np.clip(
            evidence[:n_entries].max() / 2, _chance_level(n_tests), _chance_level(4 * n_tests) + 1.5
        )
        direct = related = evidence > level
        features = _features(self.table)
        newest = related & (np.arange(len(related)) != column)
        while newest.any() and (rest := is_varying & ~related).any():
            links = [first[:, newest].T @ second[:, rest] for first in features for second in features]
            strengths = np.zeros((newest.sum(), len(rest)))
            strengths[:, rest] = np.abs(links).max(axis=0) / np.sqrt(len(self.table))
            level = _chance_level(4 * newest.sum() * rest.sum()) + 1.5
            newest = self._beyond_exclusion(strengths, rest).max(axis=0) > level
            related = related | newest
        for block in self._ensemble.blocks:
            # The codes of objects hide most of their dependence, so any is taken to be throughout.
            if self._ensemble.is_code[block].any() and (related & ~direct)[block].any():
                related[block] = True
        return np.asarray(related & is_varying)

    def _beyond_exclusion(self, evidence: Floats, is_tested: Flags) -> Floats:
        """`evidence` (..., columns), less what the items of a shuffle all have.

        A card that is in one place is missing from every other alike, and `_copy` looks after that.
        """
        evidence = evidence.copy()
        for items in self._shuffles:
            if (tested := items[is_tested[items]]).size > 2:
                evidence[..., tested] -= np.median(evidence[..., tested], axis=-1, keepdims=True)
        return evidence

    def _nearest(self, column: int, seen: float, related: Flags) -> Integers:
        """The particles nearest to `seen`: twice as many, for as long as the further ones look alike."""
        table = self.table
        moved = related & self._is_adjustable
        order = np.argsort(abs(table[:, column] - seen), kind="stable")
        categories = table[:, related & ~moved]
        count = FEWEST_NEAREST
        while count < len(table) // (REGRESSED_SHARE // 2 if categories.size else 1):
            wider = order[: 2 * count]
            if _is_significant(_dependence(np.arange(len(wider)) < count, categories[wider])):
                break
            part = table[np.ix_(wider, moved)]
            values = table[wider, column]
            if REGRESSED_SHARE * count >= len(table) and _is_significant(
                _dependence(values, _residuals(part, values))
            ):
                break
            count *= 2
        return order[:count]

    def _regress(self, column: int, seen: float, related: Flags) -> None:
        table = self.table
        count = len(self.table)
        moved = np.flatnonzero(related & self._is_adjustable)
        nearest = self._nearest(column, seen, related)
        part = table[np.ix_(nearest, moved)]
        values = table[nearest, column]
        if values.std() > 0:
            correlations = _standard(values[:, None])[:, 0] @ _standard(part) / len(nearest)
            distances = ((seen - values) / values.std())[:, None]
            reach = FARTHEST * table[:, column].std() / values.std()
            distances = np.where(abs(correlations) > EXACT, distances, distances.clip(-reach, reach))
            part = part + distances * correlations * part.std(axis=0)
            part = np.where(abs(correlations) > TIGHT, part, part.clip(*self._bounds[:, moved]))
            table[np.ix_(nearest, moved)] = np.where(self._is_whole[moved], np.rint(part), part)
        self._copy(np.isin(np.arange(count), nearest), related)
        table[:, column] = seen

    def _reweigh(self, column: int, seen: float) -> None:
        """Resample by a kernel density estimate of the likelihood, whose width is each hidden state's own."""
        table = self.table
        values = table[:, column]
        entries = table[:, : len(self._ensemble.is_code)]
        _, groups, counts = np.unique(entries, axis=0, return_inverse=True, return_counts=True)
        deviations = values - (np.bincount(groups, values) / counts)[groups]
        spreads = np.sqrt(np.bincount(groups, deviations**2) / np.maximum(1, counts - 1))
        spreads = np.where(counts < AMPLE_COPIES, deviations.std(), spreads)
        widths = (spreads * counts**-0.2)[groups] + PRECISION * abs(values).max()
        # Student's kernel has heavy tails, so that a surprising reading does not rule the true state out.
        weights = (1 + ((seen - values) / widths) ** 2 / KERNEL_FREEDOM) ** (
            -(KERNEL_FREEDOM + 1) / 2
        ) / widths
        places = (self._rng.random() + np.arange(len(table))) / len(table)
        table[:] = table[(weights.cumsum() / weights.sum()).searchsorted(places).clip(max=len(table) - 1)]
        table[:, column] = seen

    def _copy(self, is_kept: Flags, related: Flags) -> None:
        """Give each other particle the `related` entries of one that is kept."""
        table = self.table
        rng = self._rng
        kept = np.flatnonzero(is_kept)
        replaced = np.flatnonzero(~is_kept)
        if len(replaced) == 0:
            return
        donors = rng.permutation(np.resize(rng.permutation(kept), len(replaced)))
        table[np.ix_(replaced, related)] = table[np.ix_(donors, related)]
        for items in self._shuffles:
            self._rearrange(items[~related[items].any(axis=1)], replaced, donors)
        reals = np.flatnonzero(related & self._is_adjustable)
        if n_entries := int((reals < len(self._ensemble.is_code)).sum()):
            # Shrinking before jittering keeps the mean and the covariance. Its width is by Silverman's rule.
            width = (4 / (n_entries + 2) / len(kept)) ** (1 / (n_entries + 4)) * len(replaced) / len(table)
            sample = table[np.ix_(kept, reals)]
            mean = sample.mean(axis=0)
            partners = sample[rng.integers(len(kept), size=len(donors))] - mean
            signs = rng.choice([-1, 1], (len(donors), 1))
            jittered = (
                mean
                + np.sqrt(1 - width**2) * (table[np.ix_(donors, reals)] - mean)
                + width * signs * partners
            )
            jittered = jittered.clip(*self._bounds[:, reals])
            table[np.ix_(replaced, reals)] = np.where(self._is_whole[reals], np.rint(jittered), jittered)

    def _rearrange(self, items: Integers, replaced: Integers, donors: Integers) -> None:
        """Give each of `replaced` its donor's `items` (items, entries), in the order of rank that it had."""
        table = self.table
        items = items[np.ptp(table[:, items], axis=0).any(axis=1)]
        weights = self._rng.normal(size=items.shape[1])
        own = table[replaced][:, items]
        given = table[donors][:, items]
        places = np.lexsort((self._rng.random(own.shape[:2]), own @ weights))
        walkers = np.arange(len(replaced))[:, None]
        own[walkers, places] = given[walkers, np.argsort(given @ weights)]
        table[replaced[:, None, None], items] = own


def _find_shuffles(ensemble: Ensemble, rng: np.random.Generator) -> list[Integers]:
    """Groups of items (items, entries) among which nearly the same values are dealt in every particle."""

    def is_shuffled(items: Integers) -> bool:
        keys = ensemble.rows[:, items] @ rng.normal(size=items.shape[1])
        # Nor do their squares vary, as they would for shares of a fixed total.
        return all(
            each.sum(axis=1).var() < SHUFFLED_VARIANCE * each.var(axis=0).sum() for each in (keys, keys**2)
        )

    singles = [
        block for block in ensemble.blocks if block.shape[1] == 1 and not ensemble.is_code[block].any()
    ]
    # Cards that have been dealt face down are in other fields than the deck.
    if len(singles) > 1 and np.ptp(ensemble.rows[:, np.concatenate(singles)].sum(axis=1)) == 0:
        return [np.concatenate(singles)]
    forms = ((block, block.reshape(-1, 1)) for block in ensemble.blocks)
    return [items for each in forms if (items := next(filter(is_shuffled, each), None)) is not None]


def _standard(table: Floats | Flags) -> Floats:
    """Each column with mean 0 and variance 1; or 0, if it is constant."""
    spreads = np.where((table != table[0]).any(axis=0), table.std(axis=0), np.inf)
    return np.asarray((table - table.mean(axis=0)) / np.maximum(spreads, 1e-300))


def _features(table: Floats) -> list[Floats]:
    """Each column's standard score, and that of its size, on which a dependence of the spread shows."""
    scores = _standard(table)
    return [scores, _standard(abs(scores).round(9))]


def _chance_level(n_tests: int) -> float:
    """About the largest of so many standard normal numbers."""
    return float(np.sqrt(2 * np.log(max(1, n_tests))))


def _dependence(values: Floats | Flags, table: Floats) -> Floats:
    """(columns,) in standard errors, how much the mean or spread of each follows `values` (particles,)."""
    targets = np.concatenate(_features(values[:, None].astype(float)), axis=1)
    strengths = [abs(targets.T @ each).max(axis=0, initial=0) for each in _features(table)]
    return np.asarray(np.maximum(*strengths) / np.sqrt(len(table)))


def _is_significant(strengths: Floats) -> bool:
    return bool(strengths.max(initial=0) > _chance_level(4 * len(strengths)) + 1.5)


def _residuals(table: Floats, values: Floats) -> Floats:
    """The standard scores of `table` (particles, columns), less their regression on `values` (particles,)."""
    scores = _standard(table)
    target = _standard(values[:, None])
    return np.asarray((scores - target @ (target.T @ scores) / len(values)).round(5))
