"""Finding an env's recorded series, and following them through an episode."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from stepswarm.envs.simulators.hidden.fields import Path, Table
from stepswarm.envs.simulators.hidden.probe import Moment, Probe, Step, Values
from stepswarm.envs.simulators.hidden.rules import is_written_out
from stepswarm.envs.simulators.hidden.series import FEWEST_ROWS, Series
from stepswarm.envs.simulators.hidden.survey import Survey

RUN_STEPS = 32  # Enough to see a daily profile come round again in an env of hourly steps.
LONGEST_RUN = 1024  # For an index that has stood still so far, as a month's does.
N_RUNS = 4  # With other actions, of which some may not read the table at all.
WINDOW = 2  # Steps over which an effect is looked for, since one may fetch what the next shows.
LEEWAY = 0.25  # Of its whole advance: how far the index may differ between runs.
MOST_NUMBERS = 2**22  # In all the scenarios of one decision.


class Records:
    """The recorded series of the present episode."""

    def __init__(self, probe: Probe, survey: Survey) -> None:
        self._probe = probe
        self._survey = survey
        self._series: list[Series] = []
        self._cleared: dict[Path, int] = {}  # The content with which each other table has been examined.
        self._recent: list[tuple[Moment, Any]] = []

    @property
    def paths(self) -> list[Path]:
        return [series.path for series in self._series]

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
        probe, survey = self._probe, self._survey
        runs = Runs(probe, steps_left)
        paths = probe.paths(probe.now.snapshot)
        exempt = survey.exempt | survey.named(paths)
        self._series = []
        self._recent = []
        for path, table in probe.read(probe.now.snapshot, paths).items():
            # A table that a reset draws entry by entry has a law, and is a belief like any other.
            has_law = path in survey.drawn and 2 * survey.n_draws >= len(table.codes)
            content = hash(table.codes.tobytes())
            if path in exempt or has_law or self._cleared.get(path) == content:
                continue
            if (series := _as_series(probe, runs, path, table)) is None:
                self._cleared[path] = content
            else:
                self._series.append(series)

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
        count = int(np.clip(MOST_NUMBERS // self.size, 1, count)) if self._series else 1
        seeds = rng.integers(2**62, size=count).tolist()
        return [
            {each.path: each.continued(self._probe, moment, seed) for each in self._series} for seed in seeds
        ]


class Runs:
    """Rollouts from the real state, by different actions and on the same noise, of at most `most_steps`."""

    def __init__(self, probe: Probe, most_steps: int | None) -> None:
        self._probe = probe
        self._most_steps = most_steps or LONGEST_RUN
        self._runs: dict[int, list[list[Step]]] = {}

    def _of(self, length: int) -> list[list[Step]]:
        length = min(length, self._most_steps)
        if length not in self._runs:
            self._runs[length] = [
                self._probe.roll_out(self._probe.now, length, seed) for seed in range(N_RUNS)
            ]
        return self._runs[length]

    def length(self, length: int) -> int:
        """The steps that at least two runs have lasted, less a last one that may read a table's end."""
        return max(0, sorted(map(len, self._of(length)))[-2] - 1)

    def windows(self, length: int, share: float) -> list[list[Step]]:
        """From each run that gets so far, the steps at that `share` of the way."""
        time = int(share * max(0, self.length(length) - WINDOW))
        return [run[time : time + WINDOW] for run in self._of(length) if len(run) >= time + WINDOW]


def _as_series(probe: Probe, runs: Runs, path: Path, table: Table) -> Series | None:
    axes = [axis for axis, size in enumerate(table.codes.shape) if size >= FEWEST_ROWS]
    if not axes or is_written_out(table.values, probe.sources()):
        return None
    for axis, sign in itertools.product(axes, (1, -1)):
        series = Series(probe, path, axis, sign)
        lines = [series.origin.values[:, column] for column in series.recorded_columns()]
        if all(is_written_out(line, probe.sources()) for line in lines):
            continue
        if (n_shown := _rows_past(probe, runs, series)) is not None:
            series.n_shown = n_shown
            return series if series.recorded_columns() else None
    return None


def _rows_past(probe: Probe, runs: Runs, series: Series) -> int | None:
    """Those that earlier steps would have read; or None, unless the index only grows, for any actions."""
    for length in (RUN_STEPS, LONGEST_RUN):
        late = _counts(probe, series, runs.windows(length, 1.0))
        if len(late) < 2 or max(late) - min(late) > LEEWAY * max(late):
            return None
        earlier = (_counts(probe, series, runs.windows(length, share)) for share in (0.0, 0.2, 0.5))
        counts = [each for each in (*earlier, late) if each]
        advance = min(late) - min(counts[0])
        if any(min(second) < min(first) for first, second in itertools.pairwise(counts)):
            return None
        if any(max(each) - min(each) > LEEWAY * advance for each in counts):
            return None
        if advance > 0:
            stride = advance / max(1, runs.length(length) - WINDOW)
            firsts = filter(None, (series.count_read(probe, steps) for steps in runs.windows(length, 0.0)))
            return max(0, min(firsts, default=0) - max(1, round(WINDOW * stride)))
        if max(late) >= len(series.origin.codes) - 1:
            return None
    return None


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
