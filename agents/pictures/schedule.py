"""A plan as panels over time: its actions, each against its limits, and what they are predicted to do."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from stepswarm.agents.pictures import style
from stepswarm.planner import Plan
from stepswarm.planner.forecast.plan import BAND, cost_columns
from stepswarm.planner.support.arrays import Floats

MOST_LINES, MOST_LIMITS = 6, 3  # In a panel. More numbers become a heat map, and more limits share a panel.
LIMIT = {"color": style.MARKS["ended"]["color"], "linestyle": "--", "linewidth": 1.2, "baseline": None}
Panel = tuple[str, Callable[[Any], None]]


def schedule_panels(plan: Plan) -> list[Panel]:
    """For each, its label and a function that draws it on some axes."""
    columns = {name: np.array(values, np.float64) for name, values in plan.columns().items()}
    bands = [plan.quantiles(level) for level in BAND] if plan.n_scenarios > 1 else []

    def panel(part: str) -> Iterator[Panel]:
        if lines := {name: each for name, each in columns.items() if name.startswith(part)}:
            draw = (
                partial(_draw_lines, lines, bands) if len(lines) <= MOST_LINES else partial(_draw_map, lines)
            )
            yield part, draw

    panels = [*panel("action"), *_constraint_panels(plan), *panel("observation"), *panel("reward")]
    limits = cost_columns(plan.limits.cost)
    for name, costs in cost_columns(plan.costs).items():
        panels.append(
            (
                f"{style.shorten(name, 22)} so far",
                partial(_draw_costs, costs * plan.reached, limits.get(name)),
            )
        )
    return panels


def _draw_lines(lines: dict[str, Floats], bands: list[dict[str, Floats]], axes: Any) -> None:
    for place, (name, values) in enumerate(lines.items()):
        axes.stairs(values, baseline=None, color=f"C{place}", linewidth=1.6, label=style.shorten(name, 22))
        if bands:
            axes.stairs(bands[1][name], baseline=bands[0][name], fill=True, color=f"C{place}", alpha=0.18)
    if len(lines) > 1:
        legend = axes.legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False, fontsize=7)
        for text in legend.get_texts():
            text.set_parse_math(False)


def _draw_map(lines: dict[str, Floats], axes: Any) -> None:
    values = np.array(list(lines.values()))
    extent = 0, values.shape[1], len(values) - 0.5, -0.5
    image = axes.imshow(values, aspect="auto", cmap="Blues", extent=extent, interpolation="nearest")
    axes.figure.colorbar(image, cax=axes.inset_axes((1.015, 0, 0.02, 1))).ax.tick_params(labelsize=7)
    axes.yaxis.get_major_locator().set_params(integer=True)


def _constraint_panels(plan: Plan) -> list[Panel]:
    values, lower, upper = plan.constrained()
    count = values.shape[1]
    spans = [slice(place, place + 1) for place in range(count)] if count <= MOST_LIMITS else [slice(None)]
    labels = (
        [f"constraint {place}" for place in range(count)] if 1 < count <= MOST_LIMITS else ["constraints"]
    )
    return [
        (label, partial(_draw_constraints, values[:, span].T, np.hstack([lower[:, span], upper[:, span]]).T))
        for label, span in zip(labels, spans, strict=False)
    ]


def _draw_constraints(values: Floats, limits: Floats, axes: Any) -> None:
    for line in values:
        axes.stairs(line, baseline=None, color=style.PATH, linewidth=1.6)
    for line in limits[np.isfinite(limits).any(axis=1)]:
        axes.stairs(np.where(np.isfinite(line), line, np.nan), **LIMIT, gid="limit")


def _draw_costs(costs: Floats, limit: float | None, axes: Any) -> None:
    axes.stairs(costs.cumsum(), baseline=None, color=style.PATH, linewidth=1.6)
    if limit is not None:
        axes.stairs(np.full(len(costs), limit), **LIMIT, gid="limit")
