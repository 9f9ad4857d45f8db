"""Where walkers get their actions, and how long they hold them."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from stepswarm.planner.simulation.actions import ActionCodec, nearest, read_grid
from stepswarm.planner.support.arrays import Floats, Integers
from stepswarm.planner.support.compiler import in_place
from stepswarm.planner.support.errors import UserValueError
from stepswarm.planner.support.random_numbers import Stream, exponential, fill_uniform, new_stream


@dataclass(frozen=True)
class SamplerTuning:
    # The share by which draws pass a Box's range before clipping, since good controls often saturate.
    overshoot: float = 1 / 3


TUNING = SamplerTuning()


class Sampler(Protocol):
    """Any function or object with this signature can be given as `sampler=`."""

    def __call__(self, count: int, longest_hold: int, rng: np.random.Generator) -> tuple[Floats, Integers]:
        """Draw actions (count, width), and hold times (count,) of at least one step.

        `longest_hold` suggests a limit that suits the search's horizon.
        """


class SpaceSampler:
    """The default: any action within `span` (2, width), held for a log-uniform time.

    A Box component lands on each of its own bounds a fifth of the time, because the best controls often
    saturate. Where `span` ends before the Box does, draws pass it a little.
    """

    def __init__(self, codec: ActionCodec, span: Floats | None = None) -> None:
        self._codec = codec
        low, high = codec.span if span is None else span
        margin = np.where(codec.whole, 0.5, TUNING.overshoot * (high - low))
        self._ranges = np.column_stack([low - margin, high - low + 2 * margin])

    def __call__(self, count: int, longest_hold: int, rng: np.random.Generator) -> tuple[Floats, Integers]:
        rows = np.empty((count, self._codec.width))
        _draw_rows(new_stream(rng), self._ranges, self._codec.grid, np.empty(count), rows)
        return rows, draw_holds(count, longest_hold, rng)


@in_place
def _draw_rows(stream: Stream, ranges: Floats, grid: Floats, draws: Floats, rows: Floats) -> None:
    """Fill `rows` (count, width) from the start and span of each of `ranges`. `draws` (count,) is scratch."""
    for column in range(len(grid)):
        start = ranges[column, 0]
        span = ranges[column, 1]
        component = read_grid(grid, column)
        fill_uniform(stream, draws)
        for index in range(len(rows)):
            rows[index, column] = nearest(start + span * draws[index], component)


class CheckedSampler:
    """A user's sampler, with its output checked before a kernel can see it."""

    def __init__(self, sampler: Sampler, codec: ActionCodec) -> None:
        self._sampler = sampler
        self._codec = codec

    def __call__(self, count: int, longest_hold: int, rng: np.random.Generator) -> tuple[Floats, Integers]:
        actions, holds = self._sampler(count, longest_hold, rng)
        rows = np.asarray(actions, dtype=np.float64)
        holds = np.asarray(holds)
        width = self._codec.width
        if rows.shape[:1] != (count,) or rows.size != count * width:
            raise UserValueError(f"sampler must return actions of shape {(count, width)}, not {rows.shape}")
        rows = rows.reshape(count, width)
        legal = self._codec.contains(rows)
        if not legal.all():
            raise UserValueError(f"sampler returned {rows[~legal][0]}, which is outside {self._codec.space}")
        if holds.shape != (count,) or not np.issubdtype(holds.dtype, np.integer) or (holds < 1).any():
            raise UserValueError(f"sampler must return {count} hold times, each a whole number of at least 1")
        return self._codec.snap(rows), holds.astype(np.int64)


def draw_holds(count: int, longest_hold: int, rng: np.random.Generator) -> Integers:
    """(count,) log-uniform hold times, from 1 to `longest_hold`."""
    holds = np.empty(count, dtype=np.int64)
    _draw_holds(new_stream(rng), math.log(longest_hold + 1), np.empty(count), holds)
    return holds


@in_place
def _draw_holds(stream: Stream, largest_power: float, draws: Floats, holds: Integers) -> None:
    fill_uniform(stream, draws)
    for index in range(len(holds)):
        holds[index] = np.int32(exponential(draws[index] * largest_power))


def draw_sequences(
    sampler: Sampler, n_steps: int, n_walkers: int, longest_hold: int, rng: np.random.Generator
) -> Floats:
    """(steps, walkers, width) an action for every step, each repeated for its hold time."""
    mean_hold = max(1.0, longest_hold / math.log1p(longest_hold) - 0.5)
    sequences = None
    filled = 0
    size = n_steps * n_walkers
    while sequences is None or filled < size:
        rows, holds = sampler(int(1.1 * (size - filled) / mean_hold) + 8, longest_hold, rng)
        sequences = np.full((n_steps, n_walkers, rows.shape[1]), np.nan) if sequences is None else sequences
        filled = _lay_out(rows, holds, sequences, filled)
    return sequences


@in_place
def _lay_out(rows: Floats, holds: Integers, sequences: Floats, filled: int) -> int:
    """Go on filling `sequences`, one walker after another. Returns how many actions they then hold.

    Each action is written only where it starts. At the end, NaN gives way to the action of the step before.
    """
    n_steps, n_walkers, width = sequences.shape
    for column in range(width):
        actions = sequences[:, :, column]
        walker, step = divmod(filled, n_steps)
        for index in range(len(holds)):
            if walker == n_walkers:
                break
            actions[np.uint32(step), np.uint32(walker)] = rows[index, column]
            step += min(holds[index], n_steps)
            # A hold that passes the end of one sequence goes on in the next.
            passed = step >= n_steps
            walker = walker + passed
            step = step - passed * n_steps
            if passed and walker < n_walkers:
                actions[0, walker] = rows[index, column]
    for later in range(1, n_steps if walker == n_walkers else 0):
        before = sequences[later - 1].flat
        row = sequences[later].flat
        for index in range(n_walkers * width):
            held = before[index]
            fresh = row[index]
            row[index] = held if math.isnan(fresh) else fresh
    return int(walker * n_steps + step)


class Learner(Sampler, Protocol):
    """A `Sampler` for one search, which is told of each draw's result before it is asked for the next."""

    def learn(self, scores: Floats, virtual_rewards: Floats) -> None:
        """Both are (count,), for the walkers that took the last draw. Higher is better, and -inf is worst."""


class AdaptiveSampler(ABC):
    """Given as `sampler=`, it starts a `Learner` for each search. It has no state, so it can be shared."""

    @abstractmethod
    def check(self, codec: ActionCodec) -> None:
        """Raise an error if no learner can be started for these actions."""

    @abstractmethod
    def start(self, codec: ActionCodec, centre: Floats) -> Learner:
        """A learner whose first draws lie around the action `centre` (width,)."""
