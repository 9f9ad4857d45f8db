"""A belief as a row of panels: each hidden attribute's mean, and one standard deviation around it."""

from typing import TYPE_CHECKING

import numpy as np

from stepswarm.agents.pictures import style
from stepswarm.planner.decision import Marginal

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MOST_PANELS = 5  # More would leave no room for their names and scales.
MOST_BARS = 16  # A longer attribute is drawn as a band.
MOST_POINTS = 2000  # Of a band. More could not be told apart.
NAME_ROOM = 80  # Characters across the whole row.


def draw_belief(figure: "Figure", belief: dict[str, Marginal], share: float) -> None:
    """Draw the first attributes of `belief` in the lowest `share` of `figure`."""
    names = list(belief)[:MOST_PANELS]
    heading = "Belief: mean ± standard deviation"
    if len(belief) > len(names):
        heading += f"  ·  {len(belief) - len(names):,} more not shown"
    figure.text(0.02, 0.86 * share, heading, size=style.FONT_SIZE, gid="belief heading")
    width = 0.96 / max(2, len(names))
    for place, name in enumerate(names):
        box = (0.08 + place * width, 0.16 * share, width - 0.07, 0.5 * share)
        axes = figure.add_axes(box, facecolor=style.FLOOR, gid="belief")
        title = style.shorten(name, NAME_ROOM // max(2, len(names)))
        axes.set_title(title, size=style.FONT_SIZE - 1, loc="right", parse_math=False)
        _draw_marginal(axes, belief[name])


def _draw_marginal(axes: "Axes", marginal: Marginal) -> None:
    """Against the index into the flattened attribute."""
    size = np.size(marginal.mean)
    indices = np.arange(0, size, 1 + size // MOST_POINTS)
    mean = np.ravel(marginal.mean)[indices]
    spread = np.ravel(marginal.spread)[indices]
    is_finite = np.isfinite(mean) & np.isfinite(spread)
    mean = np.where(is_finite, mean, np.nan)
    if size <= MOST_BARS:
        axes.errorbar(indices, mean, spread, fmt="o", color=style.PATH, markersize=4, capsize=3)
        axes.set_xlim(-0.5, max(1, size) - 0.5)
    else:
        axes.fill_between(indices, mean - spread, mean + spread, color=style.PATH, alpha=0.3, gid="band")
        axes.plot(indices, mean, color=style.PATH, linewidth=1)
    axes.locator_params(axis="x", integer=True, nbins=4)
    axes.locator_params(axis="y", nbins=3)
    axes.tick_params(labelsize=style.FONT_SIZE - 2, bottom=size > 1, labelbottom=size > 1)
