"""How often a comparison's 95% interval covers the true mean, on returns of known distributions."""

from collections.abc import Callable

import numpy as np

from stepswarm.agents.evaluation.reports.tables import format_table
from stepswarm.agents.intervals import bounded_mean_of
from stepswarm.planner.support.arrays import Floats

ROWS = 2000
SIZES = (5, 10, 30, 100)
# How to draw so many returns, and their true mean.
LAWS: dict[str, tuple[Callable[[np.random.Generator, int], Floats], float]] = {
    "Normal": (lambda rng, size: rng.normal(size=size), 0),
    "Lognormal, with a sigma of 1": (lambda rng, size: rng.lognormal(size=size), np.exp(0.5)),
    "0 or 1, at even odds": (lambda rng, size: np.where(rng.random(size) < 0.5, 1.0, 0.0), 0.5),
    "1 with a chance of 95%": (lambda rng, size: np.where(rng.random(size) < 0.95, 1.0, 0.0), 0.95),
    "Near 100, but near -100 with a chance of 5%": (
        lambda rng, size: rng.normal(100, 5, size) - 200 * (rng.random(size) < 0.05),
        90,
    ),
}


def coverage(law: str, size: int, rng: np.random.Generator) -> float:
    """The share, among the rows that have an interval."""
    draw, mean = LAWS[law]
    estimates = [bounded_mean_of(draw(rng, size).tolist(), [None] * size) for _ in range(ROWS)]
    covers = [low <= mean <= high for _, low, high in estimates if low is not None and high is not None]
    return float(np.mean(covers))


def main() -> None:
    rng = np.random.default_rng(0)
    rows = [[law, *(f"{coverage(law, size, rng):.0%}" for size in SIZES)] for law in LAWS]
    print(format_table(["Returns", *(f"{size} episodes" for size in SIZES)], rows))


if __name__ == "__main__":
    main()
