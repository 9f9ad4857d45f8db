"""Finding an env's recorded series, and following them through an episode."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from stepswarm.envs.inspection.reach import module_of, package_of
from stepswarm.envs.simulators.hidden import contents
from stepswarm.envs.simulators.hidden.contents import Table
from stepswarm.envs.simulators.hidden.fields import Path
from stepswarm.envs.simulators.hidden.probe import LARGE, Moment, Probe, Step, Values
from stepswarm.envs.simulators.hidden.rules import is_written_out
from stepswarm.envs.simulators.hidden.series import FEWEST_ROWS, Series
from stepswarm.envs.simulators.hidden.survey import Survey

RUN_STEPS = 32  # Enough to see a daily profile come round again in an env of hourly steps.
LONGEST_RUN = 1024  # For an index that has stood still so far, as a month's does.
N_RUNS = 4  # With other actions, of which some may not read the table at all.
N_TIMES = 4  # In a run, at which the index is found.
N_CONFIRMING = 12  # Times at which an index that seems to grow is found again.
MOST_FALLS = 2  # Between those, since it may wrap around.
WINDOW = 2  # Steps over which an effect is looked for, since one may fetch what the next shows.
LEEWAY = 0.25  # Of its whole advance: how far the index may differ between runs.
LARGEST_KEY = 4  # Numbers in the state of a generator.
KEY_STEPS = 8  # In which that is seen to rise and fall.
MOST_NUMBERS = 2**22  # In all the scenarios of one decision.


class Records:
    """The recorded series of the present episode, and any generators that the env keeps as plain numbers."""

    def __init__(self, probe: Probe, survey: Survey) -> None:
        self._probe = probe
        self._survey = survey
        self._series: list[Series] = []
        self._generators = _find_generators(probe, survey)
        self._cleared: dict[Path, int] = {}  # The content with which each other table has been examined.
        self._recent: list[tuple[Moment, Any]] = []

    @property
    def paths(self) -> list[Path]:
        return [*(series.path for series in self._series), *self._generators]

    @property
    def size(self) -> int:
        return sum(series.origin.codes.size for series in self._series)

    @property
    def progress(self) -> dict[Path, int]:
        """The rows of each that are past."""
        return {series.path: series.n_shown for series in self._series}

    @progress.setter
    def progress(self, counts: dict[Path, int]) -> None:
        for series in self._series:
            series.n_shown = counts.get(series.path, series.n_shown)

    def begin(self, steps_left: int | None) -> None:
        """Look among the real env's own tables, which may have come from a file or from `reset`'s options."""
        probe = self._probe
        survey = self._survey
        runs = Runs(probe, steps_left)
        if probe.loads_files:
            runs.first(WINDOW)  # A step loads any that have changed.
        paths = probe.paths(probe.now.snapshot)
        exempt = survey.exempt | survey.named(paths) | self._generators.keys()
        self._series = []
        self._recent = []
        candidates: list[Series] = []
        for path, table in probe.read(probe.now.snapshot, paths).items():
            # A table that a reset draws entry by entry has a law, and is a belief like any other.
            has_law = path in survey.drawn and 2 * survey.n_draws >= len(table.codes)
            content = hash(table.codes.tobytes())
            if not (
                path in exempt or has_law or _is_in_graph(probe, path) or self._cleared.get(path) == content
            ):
                self._cleared[path] = content
                candidates += _candidates(probe, runs, path, table)
        if not any(
            _have_effect(probe, runs, candidates, axis) for axis in {each.axis for each in candidates}
        ):
            return
        for series in candidates:
            if series.path not in self.paths and _advances(probe, runs, series):
                self._series.append(series)
                del self._cleared[series.path]

    def follow(self, before: Moment, action: Any) -> None:
        """Take in the real step by `action` from `before`."""
        self._recent = [*self._recent[1 - WINDOW :], (before, action)] if self._series else []
        for first, (start, _) in enumerate(self._recent):
            if steps := _repeated(self._probe, start, [played for _, played in self._recent[first:]]):
                for series in self._series:
                    series.follow(self._probe, steps)
                return

    def scenarios(self, moment: Moment, count: int, rng: np.random.Generator) -> list[Values]:
        """Up to `count` futures, each with a value for every series of `moment`."""
        count = int(np.clip(MOST_NUMBERS // (1 + self.size), 1, count)) if self.paths else 1
        scenarios: list[Values] = []
        for seed in rng.integers(2**62, size=count).tolist():
            values = {each.path: each.continued(self._probe, moment, seed) for each in self._series}
            for path, (value, largest) in self._generators.items():
                entries = self._probe.table(value).values
                values[path] = contents.rebuild(value, rng.integers(1, largest, entries.shape, entries.dtype))
            scenarios.append(values)
        return scenarios


def _is_in_graph(probe: Probe, path: Path) -> bool:
    """Whether a table is a part of a networkx graph. That is a map, whose rows have no order in time."""
    owners = probe.values(probe.now.snapshot, [path[:stop] for stop in range(2, len(path))])
    return any(package_of(module_of(owner)) == "networkx" for owner in owners)


def _find_generators(probe: Probe, survey: Survey) -> dict[Path, tuple[Any, int]]:
    """Fields such as a JAX key, each with a value and its largest number. Their future is a record too."""
    start = survey.starts[0]
    found = {}
    paths = [path for path in survey.paths if type(path[0]) is int and path not in survey.exempt]
    runs: list[list[Step]] = []
    for path, table in probe.read(start.snapshot, paths).items():
        if table.values.dtype.kind not in "iu" or not 0 < table.codes.size <= LARGEST_KEY:
            continue
        if not (probe.has_large_integers or table.values.dtype == np.uint32 or table.codes.max() > LARGE):
            continue
        runs = runs or [probe.roll_out(start, KEY_STEPS, seed) for seed in range(2)]
        first, second = (
            [probe.read(step.after.snapshot, [path])[path].codes.max() for step in run] for run in runs
        )
        jumps = np.diff(np.array(first, dtype=float))
        is_jumping = jumps.all() and jumps.min(initial=0) < 0 < jumps.max(initial=0)
        if is_jumping and max(first) > LARGE and first[: len(second)] == second[: len(first)]:
            found[path] = probe.values(start.snapshot, [path])[0], int(max(first))
    return found


class Runs:
    """Rollouts from the real state, by different actions and on the same noise, of at most `most_steps`."""

    def __init__(self, probe: Probe, most_steps: int | None) -> None:
        self._probe = probe
        self._most_steps = most_steps or LONGEST_RUN
        self._runs: dict[tuple[int, int], list[Step]] = {}

    def _run(self, length: int, number: int) -> list[Step]:
        key = min(length, self._most_steps), number
        if key not in self._runs:
            self._runs[key] = self._probe.roll_out(self._probe.now, *key)
        return self._runs[key]

    def first(self, length: int = RUN_STEPS) -> list[Step]:
        return self._run(length, 0)

    def windows(self, length: int, time: int) -> list[list[Step]]:
        """From each run that gets so far, the steps from `time`."""
        runs = (self._run(length, number) for number in range(N_RUNS))
        return [run[time : time + WINDOW] for run in runs if len(run) >= time + WINDOW]

    def times_read(self, series: Series, length: int) -> list[int]:
        """A few times, evenly spread, at which the table has an effect and at least two runs go on."""
        # The last step may read a table's end, where no row is left to change places with.
        last = sorted(len(self._run(length, number)) for number in range(N_RUNS))[-2] - 1 - WINDOW
        times = range(0, max(1, last + 1), WINDOW * max(1, last // (4 * RUN_STEPS)))
        read = [
            time
            for time in times
            if any(series.is_read(self._probe, each, 0, 1) for each in self.windows(length, time))
        ]
        places = np.linspace(0, len(read) - 1, min(N_TIMES, len(read)), dtype=int)
        return [read[place] for place in places]


def _have_effect(probe: Probe, runs: Runs, candidates: list[Series], axis: int) -> bool:
    """Most tables have none at all, which one rollout tells for all that may have time along `axis`."""
    edits: dict[Path, Any] = {}
    for series in candidates:
        edits |= next(series.rearranged(probe, probe.now), {}) if series.axis == axis else {}
    return bool(runs.first()) and probe.is_affected(runs.first(), edits)


def _candidates(probe: Probe, runs: Runs, path: Path, table: Table) -> list[Series]:
    """The ways in which a table could be a series: those that are no part of the code, and not read whole."""
    axes = [axis for axis, size in enumerate(table.codes.shape) if size >= FEWEST_ROWS]
    found = []
    for axis in axes if axes and not is_written_out(table.values, probe.sources()) else ():
        both = [Series(probe, path, axis, sign) for sign in (1, -1)]
        lines = (both[0].origin.values[:, column] for column in both[0].recorded_columns())
        if all(is_written_out(line, probe.sources()) for line in lines) or not (steps := runs.first(WINDOW)):
            continue
        found += [each for each in both if not each.is_read(probe, steps, len(each.origin.codes) - 2, 1)]
    return found


def _advances(probe: Probe, runs: Runs, series: Series) -> bool:
    """Whether the index only grows, and alike for any actions. If so, `series.n_shown` is set."""
    for length in (RUN_STEPS, LONGEST_RUN):
        times = runs.times_read(series, length)
        late = _counts(probe, series, runs.windows(length, times[-1])) if times else []
        if len(late) < 2 or max(late) - min(late) > LEEWAY * max(late):
            return False
        earlier = (_counts(probe, series, runs.windows(length, time)) for time in times[:-1])
        counts = [each for each in (*earlier, late) if each]
        advance = min(late) - min(counts[0])
        if any(min(second) < min(first) for first, second in itertools.pairwise(counts)):
            return False
        if any(max(each) - min(each) > LEEWAY * advance for each in counts):
            return False
        if advance > 0 and _often_falls(probe, runs, series, length):
            return False
        if advance > 0:
            # Those rows are past that the steps before the first window would have read.
            stride = advance / (times[-1] - times[0])
            firsts = filter(
                None, (series.count_read(probe, steps) for steps in runs.windows(length, times[0]))
            )
            series.n_shown = max(0, min(firsts, default=0) - max(1, round((times[0] + WINDOW) * stride)))
            return next(series.recorded_columns(), None) is not None
        if max(late) >= len(series.origin.codes) - 1:
            return False
    return False


def _often_falls(probe: Probe, runs: Runs, series: Series, length: int) -> bool:
    """Whether the index falls between many more times. One that is drawn may rise at a few by chance."""
    last = max(0, len(runs.first(length)) - 1 - WINDOW)
    times = np.unique(np.linspace(0, last, N_CONFIRMING, dtype=int))
    counts = np.zeros(len(times), dtype=int)
    for place, time in enumerate(times):
        # Some actions may not read the furthest row.
        for steps in runs.windows(length, time):
            counts[place] = series.count_read(probe, steps, int(counts[place]))
    counts = counts[counts > 0]
    n_highest = (counts == np.maximum.accumulate(counts)).sum()
    return bool((np.diff(counts) < 0).sum() > MOST_FALLS and 2 * n_highest <= len(counts))


def _counts(probe: Probe, series: Series, windows: list[list[Step]]) -> list[int]:
    """How far each of `windows` reads, if at all, by the actions of the one that reads furthest."""
    counts = [series.count_read(probe, steps) for steps in windows]
    for run, steps in enumerate(windows):
        if counts[run] < max(counts):
            actions = [step.action for step in windows[int(np.argmax(counts))]]
            counts[run] = series.count_read(probe, _repeated(probe, steps[0].before, actions) or steps)
    return list(filter(None, counts))


def _repeated(probe: Probe, moment: Moment, actions: Sequence[Any]) -> list[Step] | None:
    """The steps of `actions` from `moment`; or None, if they cannot all be taken."""
    steps = []
    for action in actions:
        if moment.ended or (after := probe.step(moment, action, 0.5)) is None:
            return None
        steps.append(Step(moment, action, 0.5, after))
        moment = after
    return steps
