"""Guessing a plant's limits from samples, where they are bounds on single features of its state.

A simulator only says that a step was a violation. A bound with a position tells a local optimiser how far it
may go. It lies between the furthest safe sample and the nearest violation, so each try halves the doubt.
"""

import numpy as np

from stepswarm.planner.support.arrays import Flags, Floats

MOST_KEPT, MOST_BOUNDS = 1024, 32
SETTLED = 2e-4  # Of a feature's safe range. Within a smaller gap, the safe end is taken.


class StateLimits:
    """A side is a feature, or for a lower bound its negative."""

    def __init__(self, n_features: int) -> None:
        self.n_features = n_features
        self._safe = np.full(2 * n_features, -np.inf)
        self._violations = np.zeros((0, 2 * n_features))

    def note(self, features: Floats, is_violation: Flags) -> None:
        """Take in `features` (samples, features)."""
        sides = np.nan_to_num(np.hstack([features, -features]))
        self._safe = np.maximum(self._safe, sides[~is_violation].max(axis=0, initial=-np.inf))
        found = np.vstack([self._violations, sides[is_violation]])
        if not np.isfinite(self._safe).all():
            return
        beyond = (found - self._safe) / self._ranges
        # The nearest violations say most. One within the safe bounds has some other cause.
        distances = np.where(beyond.max(axis=1, initial=0) > 0, beyond.max(axis=1, initial=0), np.inf)
        order = np.argsort(distances)[: min(MOST_KEPT, int(np.isfinite(distances).sum()))]
        self._violations = found[order]

    @property
    def _ranges(self) -> Floats:
        return np.asarray(np.maximum(1e-12, self._safe + np.roll(self._safe, self.n_features)))

    def bounds(self) -> Floats:
        """(2 * features,) for a few sides that explain the violations; and infinity for the others."""
        explains = self._violations > self._safe
        bounds = np.full(len(self._safe), np.inf)
        left = np.ones(len(explains), np.bool_)
        chosen = list[int]()
        while left.any() and len(chosen) < MOST_BOUNDS:
            chosen.append(int(explains[left].sum(axis=0).argmax()))
            left &= ~explains[:, chosen[-1]]
        is_alone = explains[:, chosen].sum(axis=1) == 1
        for side in chosen:
            if len(own := self._violations[is_alone & explains[:, side], side]):
                gap = own.min() - self._safe[side]
                least = SETTLED * self._ranges[side]
                bounds[side] = self._safe[side] + (gap / 2 if gap > least else -least / 4)
        return bounds
