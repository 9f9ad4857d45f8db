"""A comparison's charts: for each env, returns, return against budget and time, and forecasts."""

import textwrap
from collections.abc import Sequence
from typing import Any

from stepswarm.agents.evaluation.reports.tables import Row, format_number
from stepswarm.planner.support.extras import import_extra

LONGEST_LABEL = 32


def draw_charts(rows: Sequence[Row], envs: Sequence[str]) -> Any:
    """A matplotlib figure with a row of charts for each of `envs`. It touches no global state."""
    agents = list(dict.fromkeys(row["agent"] for row in rows))
    colours = {agent: f"C{index % 10}" for index, agent in enumerate(agents)}
    height = max(3.0, 1.0 + 0.22 * sum(row["env"] == envs[0] for row in rows))
    shown = [row for row in rows if row["env"] in envs]
    has_budgets = len(shown) > len({(row["env"], row["agent"]) for row in shown})
    has_forecasts = any(row["forecasts"] for row in shown)
    figure, grid = new_charts(len(envs), 2 + has_budgets + has_forecasts, 4.3, height)
    for env, charts in zip(envs, grid, strict=True):
        played = [row for row in rows if row["env"] == env and row["episodes"]]
        _draw_returns(charts[0], played, colours)
        set_title(charts[0], env)
        if has_budgets:
            planned = [
                row | {"budget": row["budget"] or row["simulated_steps_per_decision"]} for row in played
            ]
            _draw_curves(charts[1], planned, "budget", "budget (simulated steps a decision)", colours)
        times = charts[1 + has_budgets]
        _draw_curves(times, played, "milliseconds_per_decision", "milliseconds a decision", colours)
        if has_forecasts:
            _draw_forecasts(charts[-1], played, colours)
    return figure


def new_charts(n_rows: int, n_columns: int, width: float, height: float) -> tuple[Any, Any]:
    """A figure, and its (rows, columns) axes, each of that size in inches."""
    inches = width * n_columns, height * n_rows
    figure = import_extra("matplotlib.figure", "report").Figure(inches, layout="constrained")
    grid = figure.subplots(n_rows, n_columns, squeeze=False)
    for axes in grid.flat:
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
    return figure, grid


def set_title(axes: Any, env: str) -> None:
    axes.set_title(textwrap.fill(env, 48), parse_math=False, loc="left", fontweight="bold")


def margins(rows: Sequence[Row]) -> list[list[float]]:
    """(2, rows) how far each interval reaches down, and up."""
    ends = ("interval_low", "interval_high")
    return [[0.0 if row[end] is None else abs(row[end] - row["mean_return"]) for row in rows] for end in ends]


def _draw_returns(axes: Any, rows: Sequence[Row], colours: dict[str, str]) -> None:
    for place, row in enumerate(rows):
        axes.errorbar(
            row["mean_return"], place, xerr=margins([row]), fmt="o", capsize=3, color=colours[row["agent"]]
        )
    labels = [
        row["agent"][:LONGEST_LABEL] + (f" @ {format_number(row['budget'])}" if row["budget"] else "")
        for row in rows
    ]
    axes.set_yticks(range(len(rows)), labels, parse_math=False)
    axes.set_ylim(max(1, len(rows)) - 0.5, -0.5)
    optimum = rows[0]["optimum"] if rows else None
    axes.set_xlabel("mean return, with 95% interval" + ("" if optimum is None else "; dashed: optimum"))
    if optimum is not None:
        axes.axvline(optimum, color="black", linestyle="--", linewidth=1)


def _draw_forecasts(axes: Any, rows: Sequence[Row], colours: dict[str, str]) -> None:
    """As an agent learns, what it expects should come to meet what it gets."""
    for agent, row in {row["agent"]: row for row in rows if row["forecasts"]}.items():
        steps, predicted, realised = zip(*row["forecasts"], strict=True)
        axes.plot(steps, realised, color=colours[agent])
        axes.plot(steps, predicted, color=colours[agent], linestyle=":", marker=".", markersize=3)
    axes.set(xlabel="step; dotted: predicted, solid: realised", ylabel="mean return from there on")


def _draw_curves(axes: Any, rows: Sequence[Row], key: str, label: str, colours: dict[str, str]) -> None:
    for agent, colour in colours.items():
        points = sorted((row for row in rows if row["agent"] == agent and row[key]), key=lambda row: row[key])
        if points:
            costs, means = ([row[name] for row in points] for name in (key, "mean_return"))
            axes.errorbar(costs, means, yerr=margins(points), marker="o", capsize=3, color=colour)
            axes.set_xscale("log")
    costs = sorted({row[key] for row in rows if row[key]})
    if costs and costs[-1] < 100 * costs[0]:
        # Over so short a range, a logarithmic axis would crowd its own labels.
        ticks = costs if key == "budget" and len(costs) <= 4 else [costs[0], costs[-1]]
        axes.set_xticks(ticks, [format_number(tick, 2) for tick in ticks])
        axes.tick_params(axis="x", which="minor", labelbottom=False)
    if rows and rows[0]["optimum"] is not None:
        axes.axhline(rows[0]["optimum"], color="black", linestyle="--", linewidth=1)
    axes.set(xlabel=label, ylabel="mean return")
