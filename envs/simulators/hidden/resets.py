"""What `reset` draws and does not show.

A reset is repeated with some of its draws replaced. Entries that then change, while the observation and the
info do not, cannot be told from those: they are hidden.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from stepswarm.envs.simulators.hidden.fields import Path, Table
from stepswarm.envs.simulators.hidden.probe import Moment, Probe, Tables
from stepswarm.envs.simulators.hidden.tape import SHUFFLE, Block, Site, Tape
from stepswarm.planner.support.arrays import Flags, Floats

N_STARTS, FEWEST_STARTS = 40, 8  # The second, if nothing has been seen to be drawn by then.
TRIES = 6
MOST_RESETS = 600  # For one tape. Draws that are still undecided then count as hidden.
MOST_WEIGHED = 48  # Draws whose effects on the observation are set against each other.
FAINT = 0.25  # Noise below this share of a draw's effect does not hide it.
COARSEST = 0.5  # Nor does rounding that is finer than this share of its standard deviation.
Marks = dict[Path, Flags]


class Starts:
    """Many episodes' starts, and the fields that differ between them.

    Attributes:
        drawn: For each such field that is not simply shown, its table in each start.
        repeated: The other such fields.
        paths: All fields that a step may read.
    """

    def __init__(self, probe: Probe) -> None:
        self.moments: list[Moment] = []
        self.paths: list[Path] = []
        tables: list[Tables] = []
        for number in range(N_STARTS):
            if (moment := probe.reset(tape := Tape(number))) is None:
                continue
            self.paths = self.paths or probe.paths(moment.snapshot)
            read = probe.read(moment.snapshot, self.paths)
            # Equal tables are kept once, which also marks them as equal.
            tables.append(
                {path: _merge(tables[0][path], table) for path, table in read.items()} if tables else read
            )
            self.moments.append(
                moment if len(self.moments) < 3 else moment._replace(snapshot=self.moments[0].snapshot)
            )
            varies = any(table is not tables[0][path] for each in tables for path, table in each.items())
            if len(tables) == FEWEST_STARTS and not (tape.draws or varies):
                break
        varying = {path: [each[path] for each in tables] for path in self.paths}
        varying = {
            path: found
            for path, found in varying.items()
            if any(table is not found[0] for table in found) and not _is_clock(found)
        }
        shown = [moment.shown for moment in self.moments]
        patterns = (
            _patterns(np.array(shown)) if varying and len({len(each) for each in shown}) == 1 else Counter()
        )
        self.repeated = {path for path, found in varying.items() if _is_repeated(found, patterns)}
        self.drawn = {path: found for path, found in varying.items() if path not in self.repeated}
        self.moments = self.moments[:3]

    def pool(self, path: Path) -> Table:
        """The entries that a field had in any start."""
        tables = [
            table
            for table in self.drawn[path]
            if table.codes.shape[1:] == self.drawn[path][0].codes.shape[1:]
        ]
        tables = tables[: max(2, 2**16 // max(1, tables[0].codes.size))]
        return Table(*map(np.concatenate, zip(*tables, strict=True)))


def _merge(first: Table, table: Table) -> Table:
    return first if first.codes.shape == table.codes.shape and not first.differs(table).any() else table


def _is_clock(tables: list[Table]) -> bool:
    """Whether a number only grows from one reset to the next, as the time does, or a count of episodes."""
    if any(table.codes.size != 1 or not table.is_numeric for table in tables):
        return False
    changes = np.diff([float(table.codes.item()) for table in tables])
    return bool((changes >= 0).all() and (changes > 0).mean() > 0.5)


def _patterns(samples: Floats) -> Counter[bytes]:
    """The columns of `samples` (starts, columns) that vary, each by the order of its values, up or down."""
    patterns = Counter[bytes]()
    for column in samples[:, (samples != samples[0]).any(axis=0)].T:
        ranks = np.unique(column, return_inverse=True)[1]
        # One that seldom varies would match others by luck.
        is_telling = (ranks != np.bincount(ranks).argmax()).sum() >= len(ranks) // 5
        patterns[min(ranks.tobytes(), (ranks.max() - ranks).tobytes()) if is_telling else b""] += 1
    return patterns


def _is_repeated(tables: list[Table], shown: Counter[bytes]) -> bool:
    """Whether each entry that varies rises and falls with a number of its own that is shown."""
    if (
        len({table.codes.shape for table in tables}) > 1
        or not 0 < tables[0].codes.size <= 4 * shown.total() + 64
    ):
        return False
    patterns = _patterns(np.array([table.codes.ravel() for table in tables]))
    return b"" not in patterns and patterns <= shown


def sorted_rows(tables: Iterable[Table]) -> list[bytes]:
    """What the tables hold, in no particular order."""
    return sorted(row.tobytes() for table in tables for row in table.codes.astype(float))


class Trial(NamedTuple):
    """A reset with some draws replaced: the change in what is shown, and the fields as they came out."""

    effect: Floats
    tables: Tables
    changed: Marks


class Experiment:
    """Sorts the draws of one tape into those that the observation or the info shows, and the rest.

    Attributes:
        tables: The fields after the reset, with nothing replaced.
        shown_blocks, hidden_blocks: The draws of either kind.
        hidden, revealed: The entries that hidden draws change, and those that only shown draws do.
        glimpsed: Fields that the observation tells something about, but not all.
        replaced: Fields that took other entries, and not just another order, with no change in what is shown.
        untraced: Fields that change with some chance that the tape does not reach.
    """

    def __init__(self, probe: Probe, starts: Starts, number: int) -> None:
        self._probe, self._starts, self.tape = probe, starts, Tape(number)
        self._n_resets, self._singles = 0, dict[Block, list[Trial]]()
        self.shown_blocks, self.hidden_blocks = list[Block](), list[Block]()
        self.glimpsed, self.replaced = set[Path](), set[Path]()
        self.start = probe.reset(self.tape) or starts.moments[0]
        self.tables = probe.read(self.start.snapshot, starts.drawn)
        self.hidden, self.revealed = self._unmarked(), self._unmarked()
        waiting = [(site, 0, len(draws)) for site, draws in self.tape.draws.items() if draws]
        while waiting:
            waiting += self._sort(waiting.pop())
        for trial in self.trials(self.hidden_blocks, TRIES) if self.hidden_blocks else ():
            self._mark(self.hidden, trial.changed)
        self.revealed = {path: marks & ~self.hidden[path] for path, marks in self.revealed.items()}
        reseeded = (self._trial([], 0, seed=N_STARTS + salt) for salt in range(TRIES))
        self.untraced = {path for trial in reseeded if trial is not None for path in trial.changed}

    def _unmarked(self) -> Marks:
        return {path: np.zeros(table.codes.shape, dtype=np.bool_) for path, table in self.tables.items()}

    @staticmethod
    def _mark(marks: Marks, changed: Marks) -> None:
        for path, entries in changed.items():
            marks[path] |= entries

    def trials(self, blocks: Sequence[Block], count: int) -> list[Trial]:
        """Those of `count` resets with `blocks` replaced that did not fail."""
        return [trial for salt in range(1, count + 1) if (trial := self._trial(blocks, salt)) is not None]

    def _trial(self, blocks: Sequence[Block], salt: int, seed: int | None = None) -> Trial | None:
        self._n_resets += 1
        if (moment := self._probe.reset(Tape(self.tape.number, blocks, salt), seed)) is None:
            return None
        tables = self._probe.read(moment.snapshot, self.tables)
        changed = {
            path: marks for path, table in self.tables.items() if (marks := table.differs(tables[path])).any()
        }
        if not (effect := self.start.effect(moment)).any():
            self.replaced |= {
                path for path in changed if sorted_rows([self.tables[path]]) != sorted_rows([tables[path]])
            }
        return Trial(effect, tables, changed)

    def single(self, site: Site, index: int) -> list[Trial]:
        """Trials in which one draw is replaced."""
        if (block := (site, index, index + 1)) not in self._singles:
            self._singles[block] = self.trials([block], TRIES)
        return self._singles[block]

    def _sort(self, block: Block) -> list[Block]:
        """Put `block` among the shown or the hidden; or return its halves, if it holds both kinds."""
        site, low, high = block
        if self._n_resets > MOST_RESETS:
            self.hidden_blocks.append(block)
            self.glimpsed.update(path for trial in self.trials([block], 2) for path in trial.changed)
            return []
        samples = (self._is_shown(site, index) for index in dict.fromkeys([low, high - 1, (low + high) // 2]))
        first = next(samples)
        if first and all(samples):
            self.shown_blocks.append(block)
            for trial in self.single(site, low) if high - low == 1 else self.trials([block], 3):
                self._mark(self.revealed, trial.changed)
            return []
        trials = self.single(site, low) if high - low == 1 else [] if first else self.trials([block], 3)
        if high - low > 1 and (first or any(trial.effect.any() for trial in trials)):
            return [(site, low, (low + high) // 2), (site, (low + high) // 2, high)]
        # A draw that changes nothing hides nothing. Rejection sampling makes many, which matter only jointly.
        if any(trial.changed for trial in trials):
            self.hidden_blocks.append(block)
        if self.tape.kinds[site] != SHUFFLE:
            self.glimpsed.update(path for trial in trials if trial.effect.any() for path in trial.changed)
        return []

    def _is_shown(self, site: Site, index: int) -> bool:
        trials = self.single(site, index)
        unseen = [trial for trial in trials if not trial.effect.any()]
        n_missed = sum(any(self._is_marked_change(path, trial) for path in trial.changed) for trial in unseen)
        if self.tape.kinds[site] == SHUFFLE:
            # An item changes places with any other, which may be shown when it is not, or hidden when it is.
            if len(trials) - len(unseen) <= max(n_missed, len(trials) // 3):
                return False
            # Where most are shown, only a change of places with a neighbour finds the few that are not.
            pairs = [
                (site, low, low + 2)
                for low in (index - 1, index)
                if 0 <= low <= len(self.tape.draws[site]) - 2
            ]
            swaps = ([each for each in self.trials([pair], TRIES) if each.changed] for pair in pairs)
            return not any(found and not any(each.effect.any() for each in found) for found in swaps)
        return len(unseen) < len(trials) and n_missed == 0

    def _is_marked_change(self, path: Path, trial: Trial) -> bool:
        """False for a change so small that a picture, or any rounding, could lose it."""
        before, after = self.tables[path].values, trial.tables[path].values
        if before.dtype.kind != "f" or before.shape != after.shape:
            return True
        return bool(np.abs(after - before).max() > COARSEST * self._starts.pool(path).codes.std())

    def blurred(self, known: Iterable[Path]) -> set[Path]:
        """Fields whose draws all show, but mixed with noise or with each other, given those in `known`."""
        draws = [
            (site, index)
            for site, low, high in self.shown_blocks
            for index in range(low, min(high, low + MOST_WEIGHED + 1))
        ]
        draws = [(site, index) for site, index in draws if isinstance(self.tape.draws[site][index], float)]
        effects, paths, known = {}, {}, set(known)
        for draw in draws if len(draws) <= MOST_WEIGHED else ():
            trials = self.single(*draw)
            paths[draw] = {path for trial in trials for path in trial.changed}
            if trials and not (paths[draw] and paths[draw] <= known):
                effects[draw] = np.mean([trial.effect for trial in trials], axis=0)
        return {path for draw in _unresolved(effects) for path in paths[draw]} - known


def _unresolved(effects: Mapping[Any, Floats]) -> list[Any]:
    """The draws that the numbers shown cannot determine, because too many of them meet in too few numbers."""
    if not effects:
        return []
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import structural_rank

    sizes = np.array(list(effects.values()))
    felt = (sizes >= FAINT * sizes.max(axis=0)) & (sizes > 0)
    rank = structural_rank(csr_array(felt))
    # A draw is determined if the others, without it, account for one number less.
    others = (felt & (np.arange(len(felt)) != row)[:, None] for row in range(len(felt)))
    return [
        draw
        for draw, rest in zip(effects, others, strict=True)
        if rank < len(felt) and structural_rank(csr_array(rest)) == rank
    ]
