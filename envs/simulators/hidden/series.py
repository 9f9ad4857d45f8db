"""Recorded series: tables that steps read at an index which advances whatever the action.

A row has been read if rearranging the rows from it on changes what a step shows or pays. The rows after the
last that has been read are the future, and are replaced by a continuation of the past.
"""

import bisect
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from stepswarm.envs.forecasts import Forecast
from stepswarm.envs.simulators.hidden import contents
from stepswarm.envs.simulators.hidden.contents import Table
from stepswarm.envs.simulators.hidden.fields import Path
from stepswarm.envs.simulators.hidden.probe import Moment, Probe, Step, Values
from stepswarm.envs.simulators.hidden.rules import follows_a_rule

FEWEST_ROWS = 5


class Series:
    """The table at `path`, with time along `axis`, and backwards if `sign` is -1.

    Rows are counted from the start of `origin`, since steps may take them off the table.

    Attributes:
        n_shown: The rows that are past.
    """

    def __init__(self, probe: Probe, path: Path, axis: int, sign: int) -> None:
        self.path = path
        self.axis = axis
        self._sign = sign
        self.n_shown = 0
        self.origin = Table(*map(self._lines, probe.read(probe.now.snapshot, [path])[path]))
        self._present: tuple[Any, list[int], list[Any]] | None = None

    def _lines(self, entries: Any) -> Any:
        """(rows, columns) in the order of time."""
        lines = np.moveaxis(entries, self.axis, 0)[:: self._sign]
        return lines.reshape(len(lines), -1).copy()

    def _rebuilt(self, value: Any, shape: tuple[int, ...], lines: Any) -> Any:
        others = [size for axis, size in enumerate(shape) if axis != self.axis]
        return contents.rebuild(
            value, np.moveaxis(lines.reshape(len(lines), *others)[:: self._sign], 0, self.axis)
        )

    def recorded_columns(self) -> Iterator[int]:
        """Those whose future follows no rule. The rest are logs, or a part of the env's code."""
        for column, line in enumerate(self.origin.codes.T):
            codes = np.nan_to_num(line.astype(float))
            future = codes[min(self.n_shown, len(codes) - FEWEST_ROWS) :]
            if not (np.ptp(future) == 0 or follows_a_rule(codes, self.origin.is_numeric)):
                yield column

    def rearranged(self, probe: Probe, moment: Moment, row: int = 0) -> Iterator[Values]:
        """Edits of the table of `moment`, each with the rows from `row` on in another order."""
        (value,) = probe.values(moment.snapshot, [self.path])
        table = probe.table(value)
        if table.codes.ndim <= self.axis or table.codes.size == 0:
            return
        lines, codes = map(self._lines, table)
        start = max(0, row - (len(self.origin.codes) - len(lines)))
        for order in _rearrangements(codes[start:]):
            edited = lines.copy()
            edited[start:] = np.take_along_axis(lines[start:], order, axis=0)
            yield {self.path: self._rebuilt(value, table.codes.shape, edited)}

    def is_read(self, probe: Probe, steps: Sequence[Step], row: int, n_tries: int | None = None) -> bool:
        """Whether any row from `row` on has an effect on `steps`, which follow each other."""
        edits = itertools.islice(self.rearranged(probe, steps[0].before, row), n_tries)
        return any(probe.is_affected(steps, each) for each in edits)

    def count_read(self, probe: Probe, steps: Sequence[Step], least: int = 0) -> int:
        """One more than the last row that `steps` read; or `least`, if that is more."""
        stride = 1
        total = len(self.origin.codes)
        while least < total and self.is_read(probe, steps, least + stride - 1):
            least = least + stride
            stride = 4 * stride
        rows = range(least, min(total, least + stride - 1))
        return least + bisect.bisect(rows, False, key=lambda row: not self.is_read(probe, steps, row))

    def follow(self, probe: Probe, steps: Sequence[Step]) -> None:
        """Take in the last real `steps`."""
        self.n_shown = self.count_read(probe, steps, self.n_shown)
        self._present = None

    def continued(self, probe: Probe, moment: Moment, seed: int) -> Any:
        """The table of `moment`, with a future of its own. Series with one `seed` share their shocks."""
        (value,) = probe.values(moment.snapshot, [self.path])
        table = probe.table(value)
        if table.codes.ndim <= self.axis or table.codes.size == 0:
            return value
        lines = self._lines(table.values)
        n_taken = max(0, len(self.origin.values) - len(lines))
        if lines.shape[1:] != self.origin.values.shape[1:]:
            return value
        past = np.concatenate([self.origin.values[:n_taken], lines])[: self.n_shown]
        future = lines[max(0, self.n_shown - n_taken) :]
        draws = np.random.default_rng(seed).random(len(future))
        if self._present is None or self._present[0] is not value:
            columns = list(self.recorded_columns())
            self._present = (
                value,
                columns,
                [_forecast(past[:, column], lines[:, column]) for column in columns],
            )
        for column, forecast in zip(*self._present[1:], strict=True):
            future[:, column] = forecast(draws)
        return self._rebuilt(value, table.codes.shape, lines)


def _forecast(past: Any, line: Any) -> Any:
    """A function from uniform draws to a future of `past`, the first entries of a column such as `line`."""
    kind = np.array(line[:1].tolist()).dtype.kind if np.isscalar(line[0]) else "O"
    if len(past) == 0:
        # Nothing has been shown, not even a scale.
        past = (
            np.array([int(kind == "f")])
            if kind in "biuf"
            else np.array(sorted(line, key=repr)[:1], line.dtype)
        )
    if kind not in "iuf":
        return lambda draws: past[(draws * len(past)).astype(np.int64)]
    numbers = np.array(past, dtype=float)
    forecast = Forecast(numbers[:, None])
    if kind == "f":
        return lambda draws: forecast.continued(draws)[:, 0]
    # A whole number may be a category or an index, so it stays within what has been seen.
    return lambda draws: (
        np.rint(forecast.continued(draws)[:, 0]).clip(numbers.min(), numbers.max()).astype(np.int64)
    )


def _rearrangements(codes: Any) -> Iterator[Any]:
    """Orders (rows, columns) for `codes`. They keep its mean and its range, by which an env may scale it."""
    if len(codes) > 1:
        for shift in dict.fromkeys((len(codes) // 2, 1)):
            yield np.broadcast_to(np.roll(np.arange(len(codes)), shift)[:, None], codes.shape)
        rising = np.argsort(codes, axis=0, kind="stable")
        yield rising
        yield rising[::-1]
