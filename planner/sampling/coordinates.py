"""Actions of any space as real numbers."""

import numpy as np

from stepswarm.planner.simulation.actions import ActionCodec
from stepswarm.planner.support.arrays import Flags, Floats, Integers
from stepswarm.planner.support.checks import NotApplicableError

MAX_LOGITS = 1024


class Coordinates:
    """Real numbers for actions, so that one Gaussian serves every space.

    A Box component runs from -1 to 1 across the working range. A discrete one has a number for each of its
    values, and takes the value whose number is the largest.

    Attributes:
        size: The numbers for one action.
        is_choice: (size,) those that stand for a discrete value.
        span: That range.
    """

    def __init__(self, codec: ActionCodec, span: Floats) -> None:
        self.span = span
        if codec.n_choices > MAX_LOGITS:
            raise NotApplicableError(
                f"it handles at most {MAX_LOGITS:,} discrete choices, not {codec.n_choices:,}"
            )
        self._codec = codec
        self._n_ordered = int(codec.ordered.sum())
        self.size = self._n_ordered + codec.n_choices
        self.is_choice = np.arange(self.size) >= self._n_ordered
        low, high = span[:, codec.ordered]
        self._centre = (low + high) / 2
        self._reach = np.where(high > low, (high - low) / 2, 1)
        bounds = (np.array([codec.low, codec.high])[:, codec.ordered] - self._centre) / self._reach
        self._limits = np.hstack([bounds, np.outer((-2, 2), np.ones(codec.n_choices))])

    def clip(self, points: Floats) -> Floats:
        return np.clip(points, self._limits[0], self._limits[1], out=points)

    def rows(self, points: Floats, mask: Flags | None) -> Floats:
        """(steps, samples, width) the actions for `points` (steps, samples, size). `mask` binds the first."""
        codec = self._codec
        n_ordered = self._n_ordered
        rows = np.empty((*points.shape[:2], codec.width))
        rows[..., codec.ordered] = self._centre + self._reach * points[..., :n_ordered]
        for column, entries in codec.mask_slices():
            logits = points[..., n_ordered:][..., entries]
            rows[..., column] = codec.low[column] + logits.argmax(axis=2)
            if mask is not None:
                allowed = np.where(mask[..., entries], logits[0], -np.inf)
                rows[0, :, column] = codec.low[column] + allowed.argmax(axis=1)
        return codec.snap(rows) if n_ordered else rows

    def readout(self) -> tuple[Floats, Integers, Floats]:
        """`rows` as a matrix (outputs, size + 1), and the edges and levels of a `Controller`."""
        codec = self._codec
        entries = dict(self._codec.mask_slices())
        eye = np.eye(self.size, self.size + 1)
        eye[: self._n_ordered] *= self._reach[:, None]
        eye[: self._n_ordered, -1] = self._centre
        blocks = []
        levels = []
        for column, place in enumerate(codec.ordered.cumsum()):
            is_choice = column in entries
            blocks.append(eye[self._n_ordered :][entries[column]] if is_choice else eye[place - 1 : place])
            levels.append(codec.low[column] + np.arange(len(blocks[-1])) if is_choice else np.full(1, np.nan))
        return np.vstack(blocks), np.cumsum([0, *map(len, blocks)]), np.concatenate(levels)

    def points(self, rows: Floats) -> Floats:
        """(..., size) for the actions `rows` (..., width). A discrete value has 1, and its rivals 0."""
        points = np.zeros((*rows.shape[:-1], self.size))
        points[..., : self._n_ordered] = (rows[..., self._codec.ordered] - self._centre) / self._reach
        np.put_along_axis(points, self._n_ordered + self._codec.mask_entries(rows), 1, axis=-1)
        return points
