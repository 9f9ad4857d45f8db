"""Where walkers get their actions, and how long they hold them."""

from typing import Protocol

import numpy as np

from stepswarm.planner.actions import ActionCodec
from stepswarm.planner.arrays import Floats, Integers


class Sampler(Protocol):
    """Any function or object with this signature can be given as `sampler=`."""

    def __call__(self, count: int, longest_hold: int, rng: np.random.Generator) -> tuple[Floats, Integers]:
        """Draw actions (count, width), and hold times (count,) of at least one step.

        `longest_hold` suggests a limit that suits the search's horizon.
        """


class SpaceSampler:
    """The default: any action of the space, held for a log-uniform time.

    A bounded Box component lands on each bound a fifth of the time, because the best controls often
    saturate. An unbounded one is standard normal, folded where it has one bound.
    """

    OVERSHOOT = 1 / 3

    def __init__(self, codec: ActionCodec) -> None:
        self._codec = codec
        self._unbounded = ~np.isfinite(codec.high - codec.low)
        low, high = np.where(self._unbounded, 0.0, codec.low), np.where(self._unbounded, 0.0, codec.high)
        margin = np.where(codec.whole, 0.5, self.OVERSHOOT * (high - low))
        self._start, self._span = low - margin, high - low + 2 * margin

    def __call__(self, count: int, longest_hold: int, rng: np.random.Generator) -> tuple[Floats, Integers]:
        codec = self._codec
        rows = self._start + self._span * rng.random((count, codec.width))
        if self._unbounded.any():
            normal = rng.standard_normal(rows.shape)
            folded = np.where(np.isfinite(codec.low), codec.low + abs(normal), codec.high - abs(normal))
            rows = np.where(self._unbounded, np.where(np.isfinite(folded), folded, normal), rows)
        return codec.snap(rows), draw_holds(count, longest_hold, rng)


class CheckedSampler:
    """A user's sampler, with its output checked before a kernel can see it."""

    def __init__(self, sampler: Sampler, codec: ActionCodec) -> None:
        self._sampler, self._codec = sampler, codec

    def __call__(self, count: int, longest_hold: int, rng: np.random.Generator) -> tuple[Floats, Integers]:
        actions, holds = self._sampler(count, longest_hold, rng)
        rows, holds, width = np.asarray(actions, dtype=np.float64), np.asarray(holds), self._codec.width
        if rows.shape[:1] != (count,) or rows.size != count * width:
            raise ValueError(f"sampler must return actions of shape {(count, width)}, not {rows.shape}")
        rows = rows.reshape(count, width)
        legal = self._codec.contains(rows)
        if not legal.all():
            raise ValueError(f"sampler returned {rows[~legal][0]}, which is outside {self._codec.space}")
        if holds.shape != (count,) or not np.issubdtype(holds.dtype, np.integer) or (holds < 1).any():
            raise ValueError(f"sampler must return {count} hold times, each a whole number of at least 1")
        return self._codec.snap(rows), holds.astype(np.int64)


def draw_holds(count: int, longest_hold: int, rng: np.random.Generator) -> Integers:
    """(count,) log-uniform hold times, from 1 to `longest_hold`."""
    return np.asarray(np.exp(rng.random(count) * np.log(longest_hold + 1)), dtype=np.int64)


def draw_scripts(
    sampler: Sampler, n_steps: int, n_walkers: int, longest_hold: int, rng: np.random.Generator
) -> Floats:
    """(steps, walkers, width) an action for every step, each repeated for its hold time."""
    needed, pieces = n_steps * n_walkers, []
    mean_hold = longest_hold / np.log1p(longest_hold) if longest_hold > 1 else 1.0
    while needed > 0:
        rows, holds = sampler(int(1.2 * needed / mean_hold) + 8, longest_hold, rng)
        holds = np.minimum(holds, n_steps)
        used = int(np.searchsorted(holds.cumsum(), needed)) + 1
        pieces.append(np.repeat(rows[:used], holds[:used], axis=0)[:needed])
        needed -= len(pieces[-1])
    return np.ascontiguousarray(np.concatenate(pieces).reshape(n_walkers, n_steps, -1).swapaxes(0, 1))
