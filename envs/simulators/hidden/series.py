"""Recorded series: tables that the observation reveals an entry at a time, whatever the agent does.

A table that only affects rewards, or whose entries show by where the agent goes, is part of the env.
"""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from stepswarm.envs.simulators.hidden.fields import Path, Table, other_entries
from stepswarm.envs.simulators.hidden.probe import Moment, Probe, Step
from stepswarm.planner.support.arrays import Floats

FEWEST_ENTRIES = 5
N_STEPS = 26  # Enough for a daily figure to change in an env of hourly steps.
MOST_COMPONENTS = 3  # Of the observation, that are traced to their entries.
FAINT = 0.1  # An entry to come may have this share of its later effect now, as through the series' mean.
MOST_PERIODS, LONGEST_RECURRENCE = 8, 5  # Of a timetable; and of a formula such as two sines and a constant.


def find_series(probe: Probe, starts: list[Moment], paths: Iterable[Path], check_order: bool) -> list[Path]:
    """Those of `paths` that are recorded series.

    With `check_order`, two `starts` must go through one alike. A hidden shuffle may choose the entries.
    """
    tables = probe.read(starts[0].snapshot, filter(probe.can_edit, paths))
    tables = {
        path: table
        for path, table in tables.items()
        if table.codes.size >= FEWEST_ENTRIES and np.ptp(table.codes * 1.0) != 0
    }
    if tables and (first := probe.roll_out(starts[0], 2, seed=0)):
        later = probe.read(first[-1].after.snapshot, tables)
        tables = {path: table for path, table in tables.items() if end_taken(table, later[path]) is not None}
    if not tables:
        return []
    runs = Runs(probe, starts[0])
    found = {path: moves for path in tables if (moves := runs.trace(path)) is not None}
    if found and check_order and len(starts) > 1:
        other = Runs(probe, starts[1])
        found = {path: moves for path, moves in found.items() if other.retrace(path, *moves)}
    return list(found)


def end_taken(before: Table, after: Table) -> int | None:
    """0 if `after` is `before`; 1 or -1 if it is that less some first or last rows; and else None."""
    length = len(after.codes)
    for end, rows in ((-1, slice(length)), (1, slice(len(before.codes) - length, None))):
        if length <= len(before.codes) and np.array_equal(before.codes[rows], after.codes, equal_nan=True):
            return end * (length < len(before.codes))
    return None


class Runs:
    """Rollouts from one start, by different actions. The first two have the same noise."""

    def __init__(self, probe: Probe, start: Moment) -> None:
        self._probe, self._start = probe, start
        self._runs: list[list[Step]] = []
        self._edits: dict[tuple[Path, int], tuple[Table, Any]] = {}

    def _run(self, number: int) -> list[Step]:
        while len(self._runs) <= number:
            count = len(self._runs)
            self._runs.append(
                self._probe.roll_out(self._start, N_STEPS, seed=count, noise_seed=max(0, count - 1))
            )
        return self._runs[number]

    def _edit(self, path: Path, step: Step) -> tuple[Table, Any]:
        """The table before `step`, and other entries for it."""
        table = self._probe.read(step.before.snapshot, [path])[path]
        if (key := (path, table.codes.size)) not in self._edits:
            self._edits[key] = table, other_entries(table, table, np.random.default_rng(0))[:3][-1]
        return table, self._edits[key][1]

    def _effect(self, path: Path, step: Step, low: int = 0, high: int | None = None) -> Any:
        """How the observation after `step` changes with a span of the table's entries."""
        table, others = self._edit(path, step)
        entries = table.values.copy()
        entries.reshape(-1)[low:high] = others.reshape(-1)[low:high]
        effect = step.after.effect(self._probe.step(step.before, step.action, step.noise, {path: entries}))
        return np.where(np.isfinite(effect), effect, 0)[: step.after.n_observed]

    def _locate(self, path: Path, step: Step, component: int) -> int:
        """The entry with the most effect on one number of the observation."""
        low, high = 0, self._edit(path, step)[0].codes.size
        whole = self._effect(path, step)[component]
        while high - low > 1:
            middle = (low + high) // 2
            first = self._effect(path, step, low, middle)[component]
            second = (
                whole
                if first == 0
                else 0
                if first == whole
                else self._effect(path, step, middle, high)[component]
            )
            low, high, whole = (low, middle, first) if first > second else (middle, high, second)
        return low

    def _candidates(self, path: Path) -> Iterator[tuple[int, int, int]]:
        """An observed number that the table affects and actions do not, and two times when it does."""
        run = self._run(0)
        if not run or not all(self._edit(path, step)[0].codes.size for step in run):
            run = run[:-1]
        times = sorted(
            {time for time in (0, 1, len(run) // 2, len(run) - 2, len(run) - 1) if 0 <= time < len(run)}
        )
        effects = [self._effect(path, run[time]) for time in times]
        if not any(effect.any() for effect in effects) or len({len(effect) for effect in effects}) > 1:
            return
        felt, steered = np.array(effects) > 0, np.zeros(len(effects[0]), dtype=np.bool_)
        for step, other in zip(run, self._run(1), strict=False):
            steered |= step.after.effect(other.after)[: len(steered)] > 0
        components = np.flatnonzero(~steered & (felt.sum(axis=0) > 1))
        for component in components[
            np.unique(np.linspace(0, len(components) - 1, min(MOST_COMPONENTS, len(components))).astype(int))
        ]:
            early, *_, late = np.array(times)[felt[:, component]].tolist()
            yield int(component), early, late

    def trace(self, path: Path) -> tuple[int, int, int, int] | None:
        """If `path` is a series: a component and two times as above, and how far its entry moves between."""
        for component, early, late in self._candidates(path):
            steps = self._run(0)[early], self._run(0)[late]
            first, last = (self._locate(path, step, component) for step in steps)
            before, after = (self._edit(path, step)[0] for step in steps)
            taken = (before.codes.size - after.codes.size) * (end_taken(before, after) == 1)
            now = self._effect(path, steps[0], last + taken, last + taken + 1)
            then = self._effect(path, steps[1], last, last + 1)
            if (
                first == last + taken
                or now[component] >= FAINT * then[component]
                or _is_timetable(before, first, last + taken)
            ):
                continue
            others = (run[late] for number in (2, 3, 4) if late < len(run := self._run(number)))
            if all(
                self._effect(path, step, last, last + 1)[component : component + 1].any() for step in others
            ):
                return component, early, late, last - first
        return None

    def retrace(self, path: Path, component: int, early: int, late: int, distance: int) -> bool:
        run = self._run(0)
        if late >= len(run):
            return True
        # In a window over several entries, the one with the most effect may be a neighbour.
        moved = self._locate(path, run[late], component) - self._locate(path, run[early], component)
        return abs(moved - distance) <= abs(distance) // 4


def _is_timetable(table: Table, first: int, last: int) -> bool:
    """Whether the line through two entries follows a rule."""
    start, end = (np.unravel_index(index, table.codes.shape) for index in (first, last))
    axis = int(np.argmax(np.abs(np.subtract(start, end))))
    line = np.nan_to_num(table.codes[(*end[:axis], slice(None), *end[axis + 1 :])].astype(float))
    return follows_a_rule(line, table.is_numeric)


def follows_a_rule(line: Floats, is_numeric: bool = True) -> bool:
    """Whether `line` (entries,) is a few periods that may recur, or a formula."""
    periods = (
        period
        for period in range(2, min(len(line) // 3, 336) + 1)
        if np.array_equal(line[period:], line[:-period])
    )
    cycle = line[: next(periods, len(line))]
    edges = np.flatnonzero(np.diff(cycle))
    if len(cycle) < len(line) or (
        len(edges) < MOST_PERIODS and len(cycle) >= 4 * len(edges) and (np.diff(edges) > 1).all()
    ):
        return True
    if len(line) < 3 * LONGEST_RECURRENCE or not is_numeric:
        return bool(np.ptp(np.diff(line)) <= 1e-6 * np.ptp(line))
    windows = np.lib.stride_tricks.sliding_window_view(line[:4096], LONGEST_RECURRENCE + 1)
    weights = np.linalg.lstsq(windows[:, :-1], windows[:, -1])[0]
    return bool(np.abs(windows[:, :-1] @ weights - windows[:, -1]).max() <= 1e-5 * np.ptp(line))
