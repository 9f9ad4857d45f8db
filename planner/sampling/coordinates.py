"""Actions of any space as real numbers."""

import numpy as np

from stepswarm.planner.simulation.actions import ActionCodec
from stepswarm.planner.support.arrays import Flags, Floats, Integers
from stepswarm.planner.support.checks import NotApplicableError

MAX_LOGITS = 1024
CHOICE_STEP = 0.9  # A discrete value's rivals lie 1 behind it, so noise of this size tries them often.


class Coordinates:
    """Real numbers for actions, so that one Gaussian serves every space.

    A Box component runs from -1 to 1 across the sampling range. A discrete one has a number for each of its
    values, and takes the value whose number is the largest.

    Attributes:
        size: The numbers for one action.
        least_steps: (size,) noise that is smaller than this seldom changes the action.
        span: That range.
    """

    def __init__(self, codec: ActionCodec, span: Floats, *, as_quantities: bool = False) -> None:
        """With `as_quantities`, discrete components are taken to be ordered too."""
        self.span = span
        self._codec = codec
        self._choices = [] if as_quantities else list(codec.mask_slices())
        n_choices = 0 if as_quantities else codec.n_choices
        if n_choices > MAX_LOGITS:
            raise NotApplicableError(f"it handles at most {MAX_LOGITS:,} discrete choices, not {n_choices:,}")
        self._ordered = codec.ordered | as_quantities
        self._n_ordered = int(self._ordered.sum())
        self.size = self._n_ordered + n_choices
        low, high = span[:, self._ordered]
        self._centre = (low + high) / 2
        self._reach = np.where(high > low, (high - low) / 2, 1)
        bounds = (np.array([codec.low, codec.high])[:, self._ordered] - self._centre) / self._reach
        self._limits = np.hstack([bounds, np.outer((-2, 2), np.ones(n_choices))])
        self.least_steps = np.append(
            codec.whole[self._ordered] / self._reach, np.full(n_choices, CHOICE_STEP)
        )

    def clip(self, points: Floats) -> Floats:
        return np.clip(points, self._limits[0], self._limits[1], out=points)

    def rows(self, points: Floats, mask: Flags | None) -> Floats:
        """(steps, samples, width) the actions for `points` (steps, samples, size). `mask` binds the first."""
        codec = self._codec
        n_ordered = self._n_ordered
        if not self._choices:
            return codec.snap(self._centre + self._reach * points)
        rows = np.empty((*points.shape[:2], codec.width))
        rows[..., self._ordered] = self._centre + self._reach * points[..., :n_ordered]
        for column, entries in self._choices:
            logits = points[..., n_ordered:][..., entries]
            rows[..., column] = codec.low[column] + logits.argmax(axis=2)
            if mask is not None:
                allowed = np.where(mask[..., entries], logits[0], -np.inf)
                rows[0, :, column] = codec.low[column] + allowed.argmax(axis=1)
        return codec.snap(rows) if n_ordered else rows

    def readout(self) -> tuple[Floats, Integers, Floats]:
        """`rows` as a matrix (outputs, size + 1), and the edges and levels of a `Controller`."""
        codec = self._codec
        entries = dict(self._choices)
        eye = np.eye(self.size, self.size + 1)
        eye[: self._n_ordered] *= self._reach[:, None]
        eye[: self._n_ordered, -1] = self._centre
        blocks = []
        levels = []
        for column, place in enumerate(self._ordered.cumsum()):
            is_choice = column in entries
            blocks.append(eye[self._n_ordered :][entries[column]] if is_choice else eye[place - 1 : place])
            levels.append(codec.low[column] + np.arange(len(blocks[-1])) if is_choice else np.full(1, np.nan))
        return np.vstack(blocks), np.cumsum([0, *map(len, blocks)]), np.concatenate(levels)

    def points(self, rows: Floats) -> Floats:
        """(..., size) for the actions `rows` (..., width). A discrete value has 1, and its rivals 0."""
        points = np.zeros((*rows.shape[:-1], self.size))
        points[..., : self._n_ordered] = (rows[..., self._ordered] - self._centre) / self._reach
        if self._choices:
            np.put_along_axis(points, self._n_ordered + self._codec.mask_entries(rows), 1, axis=-1)
        return points
