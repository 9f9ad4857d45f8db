"""Tables that are a part of an env's code: they follow a rule, or are written out in its source."""

import functools
import linecache
import re
from collections.abc import Iterable
from typing import Any

import numpy as np

from stepswarm.envs.simulators.hidden import contents
from stepswarm.planner.support.arrays import Floats

MOST_PERIODS = 8  # Of a timetable, such as night, day and peak.
LONGEST_CYCLE = 336  # A week of half hours.
LONGEST_RECURRENCE = 5  # That of two sines and a constant.
FEWEST_MATCHED = 5  # Different numbers in a row. Fewer would match some part of a file by accident.
MOST_WRITTEN = 2**14  # Numbers in a table that anyone writes out.
NUMBER = re.compile(r"(?<![\w.])(-?\d[\d_]*\.?\d*(?:e[-+]?\d+)?|-?\.\d+|True|False)", re.IGNORECASE)
TEXT = re.compile(r"""["']([^"'\n]*)["']""")


def follows_a_rule(line: Floats, is_numeric: bool = True) -> bool:
    """Whether `line` (entries,) is a few periods that may recur, or a formula."""
    periods = range(2, min(len(line) // 3, LONGEST_CYCLE) + 1)
    if len(line) < 3 or any(np.array_equal(line[period:], line[:-period]) for period in periods):
        return True
    edges = np.flatnonzero(np.diff(line))
    if len(edges) < MOST_PERIODS and len(line) >= 4 * len(edges) and (np.diff(edges) > 1).all():
        return True
    if len(line) < 3 * LONGEST_RECURRENCE or not is_numeric:
        return bool(np.ptp(np.diff(line)) <= 1e-6 * np.ptp(line))
    windows = np.lib.stride_tricks.sliding_window_view(line[:4096], LONGEST_RECURRENCE + 1)
    weights = np.linalg.lstsq(windows[:, :-1], windows[:, -1])[0]
    return bool(np.abs(windows[:, :-1] @ weights - windows[:, -1]).max() <= 1e-5 * np.ptp(line))


def is_written_out(entries: Any, files: Iterable[str]) -> bool:
    """Whether one of `files` lists `entries` in order. Numbers may be in another unit, or repeated."""
    if entries.size > MOST_WRITTEN:
        return False
    sources = ["".join(linecache.getlines(file)) for file in files]
    if all(isinstance(entry, (str, bytes)) for entry in entries.flat):
        rows = np.char.decode(entries, "latin-1") if entries.dtype.kind == "S" else entries.astype(str)
        letters = "".join(rows.flat)
        return any(letters in "".join(TEXT.findall(source)) for source in sources)
    numbers = entries.ravel() if entries.dtype.kind in "biuf" else contents.flatten(entries.tolist())
    numbers = _without_repeats(np.nan_to_num(numbers.astype(float)))
    # Only the middle half is looked for, since code often pads a table or cuts its ends.
    margin = max(0, min(len(numbers) // 4, (len(numbers) - FEWEST_MATCHED) // 2))
    middle = numbers[margin : len(numbers) - margin]
    return len(middle) >= FEWEST_MATCHED and any(_holds(_numbers_in(source), middle) for source in sources)


@functools.lru_cache(maxsize=64)
def _numbers_in(source: str) -> Floats:
    words = (word.lower().replace("true", "1").replace("false", "0") for word in NUMBER.findall(source))
    return _without_repeats(np.array([float(word.replace("_", "")) for word in words]))


def _without_repeats(numbers: Floats) -> Floats:
    return np.asarray(numbers[np.diff(numbers, prepend=np.nan) != 0])


def _holds(written: Floats, numbers: Floats) -> bool:
    """Whether a stretch of `written` is `numbers`, up to a scale and an offset."""
    steps = np.diff(written)
    wanted = np.diff(numbers)
    starts = np.arange(max(0, len(steps) - len(wanted) + 1))
    with np.errstate(all="ignore"):
        for place, step in enumerate(wanted):
            starts = starts[np.isclose(steps[starts + place] / steps[starts], step / wanted[0], 1e-3, 0)]
            if len(starts) == 0:
                return False
    return True
