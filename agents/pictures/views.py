"""A view is a backdrop, and a place on it for each node of a search."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from stepswarm.planner import Tree
from stepswarm.planner.support.arrays import Flags, Floats, Integers

BATCH = 256  # Observations held at once: a one-hot maze has very long ones.


class View(ABC):
    """Reads its env, and never changes it.

    Attributes:
        tiled: Whether places are tiles, on which many nodes coincide.
        actions: The names of the unwrapped env's Discrete actions, where they are known.
    """

    tiled = False
    actions: Sequence[str] = ()

    @abstractmethod
    def locate(self, tree: Tree, nodes: Integers) -> Floats:
        """(nodes, 2) across and up. NaN where a node has no place."""

    @abstractmethod
    def draw(self, axes: Any, tree: Tree | None, places: Floats) -> None:
        """Draw the backdrop, and fix the limits. `places` (any number, 2) are those that will be shown."""

    def joins(self, starts: Floats, ends: Floats) -> Flags:
        """(steps,) whether a straight line shows each step from `starts` to `ends` (steps, 2) truly."""
        return np.ones(len(starts), dtype=np.bool_)


def read_nodes(tree: Tree, nodes: Integers, read: Callable[[Any], Any], width: int) -> Floats:
    """(nodes, width) what `read` makes of each node's observation. NaN where there is none."""
    rows = np.full((len(nodes), width), np.nan)
    for first in range(0, len(nodes), BATCH):
        for row, observation in enumerate(tree.observations(nodes[first : first + BATCH]), start=first):
            if observation is not None:
                rows[row] = read(observation)
    return np.where(np.isfinite(rows), rows, np.nan)


def round_limits(values: Floats, low: float = -np.inf, high: float = np.inf) -> tuple[float, float]:
    """An axis's limits: each bound if it is a real one, or else a round number beyond `values`.

    Round numbers seldom change from one decision to the next, which keeps an animation calm.
    """
    finite = values[np.isfinite(values)]
    least, most = (float(finite.min()), float(finite.max())) if len(finite) else (0.0, 0.0)
    # Many spaces give the largest float for "no bound".
    has_low = abs(low) < 1e30
    has_high = abs(high) < 1e30
    least = float(low) if has_low else least
    most = float(high) if has_high else most
    unit = 2.0 ** np.ceil(np.log2(max(most - least, 1e-6 * abs(most)) or 1.0) - 1)
    least = least if has_low else float(np.floor(least / unit) * unit)
    most = most if has_high else float(np.ceil(most / unit) * unit)
    return (least, most) if least < most else (least - unit, least + unit)


def set_limits(axes: Any, across: tuple[float, float], up: tuple[float, float]) -> None:
    """With a margin, so that a mark on a bound is seen whole."""
    for setter, (low, high) in ((axes.set_xlim, across), (axes.set_ylim, up)):
        setter(low - 0.03 * (high - low), high + 0.03 * (high - low))
