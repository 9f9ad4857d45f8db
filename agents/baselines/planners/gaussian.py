"""Gaussians over action sequences, for CEM and MPPI."""

from functools import lru_cache

import numpy as np

from stepswarm.planner.simulation.actions import ActionCodec
from stepswarm.planner.support.arrays import Flags, Floats
from stepswarm.planner.support.checks import NotApplicableError

MAX_LOGITS = 1024


class Coordinates:
    """Real numbers for actions, so that one Gaussian serves every space.

    A bounded Box component runs from -1 to 1. A discrete one has a number for each of its values, and
    takes the value whose number is the largest.

    Attributes:
        size: The numbers for one action.
    """

    def __init__(self, codec: ActionCodec) -> None:
        if codec.n_choices > MAX_LOGITS:
            raise NotApplicableError(
                f"it handles at most {MAX_LOGITS:,} discrete choices, not {codec.n_choices:,}"
            )
        self._codec, self._n_ordered = codec, int(codec.ordered.sum())
        self.size = self._n_ordered + codec.n_choices
        low, high = codec.low[codec.ordered], codec.high[codec.ordered]
        bounded = np.isfinite(high - low)
        self._reach = np.where(bounded, (high - low) / 2, 1.0)
        self._centre = codec.centre[codec.ordered]
        self._limits = np.concatenate([np.where(bounded, 1.0, np.inf), np.full(codec.n_choices, 2.0)])

    def clip(self, points: Floats) -> Floats:
        return np.clip(points, -self._limits, self._limits, out=points)

    def rows(self, points: Floats, mask: Flags | None) -> Floats:
        """(steps, samples, width) the actions for `points` (steps, samples, size). `mask` binds the first."""
        codec, n_ordered = self._codec, self._n_ordered
        rows = np.empty((*points.shape[:2], codec.width))
        rows[..., codec.ordered] = self._centre + self._reach * points[..., :n_ordered]
        for column, entries in codec.mask_slices():
            logits = points[..., n_ordered:][..., entries]
            rows[..., column] = codec.low[column] + logits.argmax(axis=2)
            if mask is not None:
                allowed = np.where(mask[entries], logits[0], -np.inf)
                rows[0, :, column] = codec.low[column] + allowed.argmax(axis=1)
        return codec.snap(rows) if n_ordered else rows


def shifted(points: Floats, horizon: int) -> Floats:
    """(horizon, ...) `points` from their second step on, with the last one held."""
    return points[np.minimum(np.arange(1, horizon + 1), len(points) - 1)]


def coloured_noise(shape: tuple[int, ...], colour: float, rng: np.random.Generator) -> Floats:
    """Noise of variance 1 whose power along the first axis falls as 1 / frequency ** `colour`."""
    white = rng.standard_normal(shape).reshape(shape[0], -1)
    return np.asarray(_colouring(shape[0], colour) @ white).reshape(shape)


@lru_cache(maxsize=8)
def _colouring(n_steps: int, colour: float) -> Floats:
    """(steps, steps) the filter as a matrix, which at these lengths is quicker than a transform."""
    gains = np.maximum(np.fft.rfftfreq(n_steps), 1 / n_steps) ** (-colour / 2)
    matrix = np.fft.irfft(gains[:, None] * np.fft.rfft(np.eye(n_steps), axis=0), n_steps, axis=0)
    return np.asarray(matrix / np.linalg.norm(matrix[0]))
