"""Means and their 95% intervals."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from stepswarm.planner.support.arrays import Floats, Integers

CONFIDENCE = 0.95
RESAMPLES = 2000
AMPLE_SAMPLES = 30  # Fewer often miss an outcome that is rare, and their interval is then too narrow.
Groups = Sequence[Hashable]  # For each sample, its training run; or None, where it stands alone.


class Estimate(NamedTuple):
    """A mean, which is None for no samples, and its interval, which is None where they give none."""

    mean: float | None = None
    low: float | None = None
    high: float | None = None


def numbered(groups: Groups) -> Integers:
    """(samples,) groups from 0 up, in which each None has one of its own."""
    numbers: dict[Hashable, int] = {}
    keys = (object() if group is None else group for group in groups)
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys], dtype=np.int64)


def are_equal(samples: Sequence[float]) -> bool:
    return len(samples) > 1 and bool(np.ptp(samples) <= 1e-12 * abs(samples[0]))


def mean_of(samples: Sequence[float], groups: Groups) -> Estimate:
    """With Student's t interval, in which the samples of a group count as one (a cluster-robust error).

    Equal samples give no interval, since they say nothing of what else can happen.
    """
    if len(samples) == 0:
        return Estimate()
    mean = float(np.mean(samples))
    totals = np.bincount(numbered(groups), np.subtract(samples, mean))
    if (count := len(totals)) < 2 or are_equal(samples):
        return Estimate(mean)
    from scipy import special  # `scipy.stats` would take most of a second to import.

    error = np.sqrt(count / (count - 1) * np.square(totals).sum()) / len(samples)
    margin = float(special.stdtrit(count - 1, (1 + CONFIDENCE) / 2) * error)
    return Estimate(mean, mean - margin, mean + margin)


def bounded_mean_of(samples: Sequence[float], groups: Groups) -> Estimate:
    """`mean_of`, within the bounds that the samples themselves show.

    Those are 0, if no sample has the other sign, and a lowest or highest sample that recurs. Independent
    samples of just two values are successes and failures, and get Clopper and Pearson's exact interval.
    """
    mean, low, high = mean_of(samples, groups)
    if low is None or high is None:
        return Estimate(mean)
    values, counts = np.unique(samples, return_counts=True)
    if len(values) == 2 < len(samples) == len(set(numbered(groups))):
        from scipy import stats

        shares = stats.binomtest(int(counts[1]), len(samples)).proportion_ci(CONFIDENCE)
        return Estimate(mean, *(float(values[0] + share * (values[1] - values[0])) for share in shares))
    lowest = values[0] if counts[0] > 1 else 0 if values[0] >= 0 else -np.inf
    highest = values[-1] if counts[-1] > 1 else 0 if values[-1] <= 0 else np.inf
    return Estimate(mean, float(max(low, lowest)), float(min(high, highest)))


def interquartile_mean(scores: Floats, groups: Sequence[Groups]) -> Estimate:
    """Of `scores` (episodes, envs), with a percentile bootstrap that resamples each env's `groups`."""
    from scipy import stats

    def statistic(columns: list[Floats]) -> float:
        return float(stats.trim_mean(np.concatenate(columns), 0.25))

    mean, rng, numbers = statistic(list(scores.T)), np.random.default_rng(0), list(map(numbered, groups))
    if min(each.max() for each in numbers) == 0:
        return Estimate(mean)

    def resampled(column: Floats, members: Integers) -> Floats:
        count = members.max() + 1
        return column.repeat(np.bincount(rng.integers(count, size=count), minlength=count)[members])

    means = [statistic(list(map(resampled, scores.T, numbers))) for _ in range(RESAMPLES)]
    low, high = np.quantile(means, [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2])
    return Estimate(mean, float(low), float(high)) if low < high else Estimate(mean)
