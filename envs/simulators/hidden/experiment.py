"""Which fields the draws of one reset or step leave hidden.

The transition is repeated with single draws replaced. A field is hidden if two repeats show the same and
differ in it; or if, when real-valued draws are moved a little, its change is no linear function of the change
in what is shown. Where the trace cannot reach the draws, it is hidden unless like showings have like values,
or it is a linear function of them.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from stepswarm.envs.simulators.hidden import contents
from stepswarm.envs.simulators.hidden.contents import Table
from stepswarm.envs.simulators.hidden.fields import Path
from stepswarm.envs.simulators.hidden.probe import Moment, Probe, Tables, stack
from stepswarm.envs.simulators.hidden.random_trace import Change, RandomTrace
from stepswarm.planner.support.arrays import Floats

Transition = Callable[
    [RandomTrace, int], Moment | None
]  # The second argument seeds whatever the trace does not.
TRIES = 6  # Replacements of each draw that is tried.
MOST_TRIED = 12  # Draws of one site, evenly spaced.
MOST_NUDGED = 512  # Real-valued draws. Each takes one repeat.
NUDGE = 0.01  # Of the way to another value: nearly linear, and still far above single precision.
LINEAR_ERROR = 0.1  # Of an effect: what curvature and rounding may leave unexplained.
ROUNDING = 0.5  # Of an entry's usual change: what the observation's rounding, as in a picture, may lose.
N_RESEEDED = 256  # Repeats for noise that the trace does not reach.
N_HELD_OUT = 32  # Of those, the ones on which a fit is judged.
NEIGHBOUR_GAP = 0.15  # Of the gap between two repeats: the most for one that shows nearly the same.


class Experiment:
    """Repeats `transition` on variations of `trace`.

    Attributes:
        hidden: Those of `paths` that it leaves hidden.
        reordered: Those of them of which only the order of the items is hidden.
    """

    def __init__(
        self, probe: Probe, transition: Transition, trace: RandomTrace, paths: Iterable[Path]
    ) -> None:
        self._probe = probe
        self._transition = transition
        self._trace = trace
        self._paths = list(paths)
        self.hidden: set[Path] = set()
        self.reordered: set[Path] = set()
        base = transition(trace, trace.number)
        again = transition(trace.changed(), trace.number)
        if base is None or again is None:
            return
        self._base = base
        # What differs between equal repeats, such as a time stamp, tells nothing.
        self._names = [
            name for name, part in base.shown.items() if np.array_equal(part, again.shown.get(name, []))
        ]
        shown, tables = self._repeat((each, trace.number) for each in variations(trace, TRIES))
        for path in self._paths:
            pairs = collisions(shown, [each[path] for each in tables])
            if pairs:
                self.hidden.add(path)
            if pairs and all(
                contents.sorted_rows(first) == contents.sorted_rows(second) for first, second in pairs
            ):
                self.reordered.add(path)
        self.hidden |= self._blurred(shown, tables) | self._untraced()

    def _repeat(self, changes: Iterable[tuple[RandomTrace, int]]) -> tuple[Floats, list[Tables]]:
        """What is shown (repeats, numbers), and the fields. The first repeat is the one with no changes."""
        repeats = (self._transition(*each) for each in changes)
        moments = [self._base, *(moment for moment in repeats if moment is not None and not moment.ended)]
        tables = [self._probe.read(moment.snapshot, self._paths) for moment in moments]
        return stack([moment.shown for moment in moments], self._names), tables

    def _blurred(self, replaced: Floats, replaced_tables: list[Tables]) -> set[Path]:
        """The fields that show only through noise, or mixed with each other."""
        trace = self._trace
        nudges = [
            Change(site, index, 1, NUDGE)
            for site, draws in trace.draws.items()
            for index, value in enumerate(draws)
            if isinstance(value, float)
        ]
        shown, tables = self._repeat((trace.changed(nudge), trace.number) for nudge in nudges[:MOST_NUDGED])
        felt = np.flatnonzero((shown != shown[0]).any(axis=1))
        if len(felt) == 0 or shown.shape[1] != replaced.shape[1]:
            return set()
        # Each shown number counts alike, and so does each draw, so that faint noise is not overlooked.
        units = abs(shown - shown[0]).max(axis=0)
        units[units == 0] = 1e-9 * (1 + abs(shown[0, units == 0]))
        effects = (shown[felt] - shown[0]) / units
        sizes = np.linalg.norm(effects, axis=1, keepdims=True)
        inverse = np.linalg.pinv(effects / sizes, rcond=LINEAR_ERROR / 2)
        # The effect of a jump, as of a regime, that the real-valued draws could also have had.
        jumps = (replaced - replaced[0]) / units
        mimics = jumps @ inverse
        errors = np.linalg.norm(mimics @ (effects / sizes) - jumps, axis=1)
        is_mimicked = errors < LINEAR_ERROR * np.linalg.norm(jumps, axis=1)
        blurred = set()
        for path in self._paths:
            moves = np.array([_change(tables[0][path], tables[repeat][path]) for repeat in felt]) / sizes
            unexplained = abs(effects / sizes @ inverse @ moves - moves).max(axis=0)
            is_smooth = moves.any(axis=0)
            has_jumped = np.array([tables[0][path].differs(each[path]).ravel() for each in replaced_tables])
            if (unexplained > LINEAR_ERROR * abs(moves).max(axis=0)).any() or (
                has_jumped[is_mimicked][:, ~is_smooth].any()
            ):
                blurred.add(path)
        return blurred

    def _untraced(self) -> set[Path]:
        def reseed(count: int) -> tuple[Floats, list[Tables]]:
            return self._repeat(
                (self._trace.changed(), self._trace.number + 1 + seed) for seed in range(count)
            )

        _, tables = reseed(TRIES)
        paths = [path for path in self._paths if varies([each[path] for each in tables])]
        if not paths:
            return set()
        shown, tables = reseed(N_RESEEDED)
        neighbours = _nearest(shown)
        hidden = set()
        for path in paths:
            column = [each[path] for each in tables]
            near = np.array(
                [_change(each, column[other]) for each, other in zip(column, neighbours, strict=True)]
            )
            far = np.array([_change(column[at], column[at - 1]) for at in range(len(column))])
            is_unlike = (abs(near).mean(axis=0) > NEIGHBOUR_GAP * abs(far).mean(axis=0)).any()
            if collisions(shown, column) or (is_unlike and not _is_linear(shown, column)):
                hidden.add(path)
        return hidden


def variations(trace: RandomTrace, n_tries: int) -> list[RandomTrace]:
    """Traces that differ in one draw from `trace`, which has been played. Each draw gets `n_tries` values."""
    return [
        trace.changed(Change(site, index, salt))
        for site, draws in trace.draws.items()
        for index in np.linspace(0, len(draws) - 1, min(len(draws), MOST_TRIED), dtype=int).tolist()
        for salt in range(1, n_tries + 1)
    ]


def _change(before: Table, after: Table) -> Floats:
    """(entries,) by how much each real number has moved, and 1 for any other entry that differs."""
    if before.values.dtype.kind == after.values.dtype.kind == "f" and before.codes.shape == after.codes.shape:
        return np.ravel(np.nan_to_num(after.codes.astype(float) - before.codes))
    return before.differs(after).ravel().astype(float)


def _is_linear(shown: Floats, tables: Sequence[Table]) -> bool:
    """Whether a linear function of `shown`, fitted on some repeats, gives a field exactly in the others."""
    if len({table.codes.shape for table in tables}) > 1 or not all(table.is_numeric for table in tables):
        return False
    entries = np.nan_to_num(np.array([table.codes.ravel() for table in tables], dtype=float))
    inputs = np.column_stack([np.ones(len(shown)), shown[:, np.ptp(shown, axis=0) > 0]])
    n_fitted = len(shown) - N_HELD_OUT
    weights = np.linalg.lstsq(inputs[:n_fitted], entries[:n_fitted], rcond=None)[0]
    errors = inputs[n_fitted:] @ weights - entries[n_fitted:]
    return bool((abs(errors) <= 1e-4 * entries.std(axis=0) + 1e-6).all())


def _nearest(shown: Floats) -> list[int]:
    """For each row of `shown`, the other one that is most like it."""
    spreads = shown.std(axis=0)
    standard = shown[:, spreads > 0] / spreads[spreads > 0]
    distances = np.array([abs(standard - row).sum(axis=1) for row in standard])
    np.fill_diagonal(distances, np.inf)
    return list(distances.argmin(axis=1).tolist())


def varies(tables: Sequence[Table]) -> bool:
    """Whether a field differs between repeats, and does not merely grow as a clock does."""
    if all(table.codes.size == 1 and table.values.dtype.kind in "fi" for table in tables):
        changes = np.diff([float(table.codes.item()) for table in tables])
        if len(changes) >= TRIES and (changes > 0).all():
            return False
    return any(tables[0].differs(table).any() for table in tables[1:])


def collisions(shown: Floats, tables: Sequence[Table]) -> list[tuple[Table, Table]]:
    """Pairs of a field's `tables` that differ by more than rounding, with equal rows of `shown`."""
    groups = defaultdict[bytes, list[Table]](list)
    for row, table in zip(shown, tables, strict=True):
        groups[row.tobytes()].append(table)
    pairs = [(first, other) for first, *others in groups.values() for other in others]
    pairs = [(first, other) for first, other in pairs if first.differs(other).any()]
    if not pairs or any(
        table.values.dtype.kind != "f" or table.codes.shape != tables[0].codes.shape for table in tables
    ):
        return pairs
    changes = np.array([_change(tables[0], table) for table in tables])
    usual = np.sqrt((changes**2).sum(axis=0) / np.maximum(1, (changes != 0).sum(axis=0)))
    return [(first, other) for first, other in pairs if (abs(_change(first, other)) > ROUNDING * usual).any()]


def displayed(shown: Floats, tables: dict[Path, list[Table]]) -> set[Path]:
    """The fields of which each entry that varies rises and falls with a number of its own in `shown`."""
    patterns = _patterns(shown)
    found = set()
    for path, column in tables.items():
        if (
            len({table.codes.shape for table in column}) == 1
            and column[0].codes.size <= 4 * shown.shape[1] + 64
        ):
            own = _patterns(np.array([table.codes.ravel() for table in column]))
            if own and b"" not in own and own <= patterns:
                found.add(path)
    return found


def _patterns(samples: Floats) -> Counter[bytes]:
    """The columns of `samples` (samples, columns) that vary, each by the order of its values, up or down."""
    patterns = Counter[bytes]()
    for column in samples[:, (samples != samples[0]).any(axis=0)].T:
        ranks = np.unique(column, return_inverse=True)[1]
        # One that seldom varies would match others by accident.
        is_telling = (ranks != np.bincount(ranks).argmax()).sum() >= min(8, len(ranks) // 5)
        patterns[min(ranks.tobytes(), (ranks.max() - ranks).tobytes()) if is_telling else b""] += 1
    return patterns
