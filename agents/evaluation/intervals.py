"""Means and their 95% intervals."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from stepswarm.planner.arrays import Floats

CONFIDENCE = 0.95
RESAMPLES = 2000


class Estimate(NamedTuple):
    """A mean, which is None for no samples, and its interval, which is None for fewer than two."""

    mean: float | None = None
    low: float | None = None
    high: float | None = None


def mean_of(samples: Sequence[float]) -> Estimate:
    """With Student's t interval."""
    if len(samples) < 2:
        return Estimate(*samples)
    from scipy import stats  # It takes most of a second to import.

    mean = float(np.mean(samples))
    margin = float(
        stats.t.ppf((1 + CONFIDENCE) / 2, len(samples) - 1) * np.std(samples, ddof=1) / len(samples) ** 0.5
    )
    return Estimate(mean, mean - margin, mean + margin)


def interquartile_mean(scores: Floats) -> Estimate:
    """Of `scores` (runs, tasks), with a percentile bootstrap that resamples runs within each task."""
    from scipy import stats

    def statistic(*columns: Any, axis: int = -1) -> Any:
        return stats.trim_mean(np.concatenate(columns, axis=axis), 0.25, axis=axis)

    mean = float(statistic(*scores.T))
    if len(scores) < 2:
        return Estimate(mean)
    options = {"n_resamples": RESAMPLES, "confidence_level": CONFIDENCE, "method": "percentile", "batch": 100}
    low, high = stats.bootstrap(tuple(scores.T), statistic, rng=0, **options).confidence_interval
    return Estimate(mean, float(low), float(high))
