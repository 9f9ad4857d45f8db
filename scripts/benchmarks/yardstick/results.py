"""Returns by task and seed: their file, and the paired comparison of two sets of them."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy import stats

from stepswarm.planner.support.errors import UserValueError

VERSION = 1
STORED = Path(__file__).with_name("stored.json")
Returns = dict[str, dict[int, float]]


def read(path: Path) -> Returns:
    document = json.loads(path.read_text(encoding="utf-8"))
    if document.get("version") != VERSION:
        raise UserValueError(f"{path} is not a file of the yardstick's returns, in version {VERSION}")
    return {
        name: {int(seed): total for seed, total in totals.items()}
        for name, totals in document["returns"].items()
    }


def write(path: Path, returns: Returns) -> None:
    """With a line for each task, so that a diff names those that have changed."""
    lines = [
        f"{json.dumps(name)}: {json.dumps(dict(sorted(totals.items())))}" for name, totals in returns.items()
    ]
    body = ",\n".join(lines)
    path.write_text(f'{{"version": {VERSION}, "returns": {{\n{body}\n}}}}\n', encoding="utf-8")


class Gain(NamedTuple):
    """A mean paired difference, and half the width of its 95% interval. Both are in percent."""

    mean: float
    margin: float

    def is_loss(self, tolerance: float = 0.0) -> bool:
        """Whether the loss is beyond both `tolerance` and the interval."""
        return -self.mean > max(tolerance, self.margin)

    def __str__(self) -> str:
        return f"{self.mean:+.1f}% ± {self.margin:.1f}"


def paired_gain(new: Sequence[float], stored: Sequence[float]) -> Gain:
    """Relative to the mean size of a stored return. A single pair has an endless interval."""
    differences = 100 * np.subtract(new, stored) / (np.abs(stored).mean() or 1)
    if len(differences) < 2:
        return Gain(float(differences.mean()), np.inf)
    margin = stats.sem(differences) * stats.t.ppf(0.975, len(differences) - 1)
    return Gain(float(differences.mean()), float(margin))


def mean_gain(gains: Sequence[Gain]) -> Gain:
    """Over independent rows, which count alike."""
    means, margins = np.transpose(gains)
    return Gain(float(means.mean()), float(np.linalg.norm(margins) / len(gains)))
