"""A sweep's charts: for each env, return against each parameter."""

from collections.abc import Sequence
from typing import Any

from stepswarm.agents.evaluation.reports.charts import margins, new_charts, set_title
from stepswarm.agents.evaluation.reports.tables import Row, format_number, parameter_keys

TRAINING = ("agent.training_steps", "agent.prepare")
MARKERS = "osD^vP"
LOGARITHMIC = 15  # The ratio of the largest value to the smallest, above which the axis is so.
MOST_TICKS = 7  # Up to so many values get a tick each.


def draw_sweeps(rows: Sequence[Row]) -> Any:
    """A matplotlib figure. Both kinds of training share a chart, of learning curves."""
    if trained := [key for key in TRAINING if key in rows[0]]:
        rows = [
            {key: value for key, value in row.items() if key not in trained}
            | {"agent.training steps": next((row[key] for key in trained if row[key] is not None), None)}
            for row in rows
        ]
    keys = parameter_keys(rows)
    envs = list(dict.fromkeys(row["base_env"] for row in rows))
    agents = list(dict.fromkeys(row["base_agent"] for row in rows))
    figure, grid = new_charts(len(envs), len(keys), 6.4, 3.4)
    for env, charts in zip(envs, grid, strict=True):
        played = [row for row in rows if row["base_env"] == env and row["episodes"]]
        for key, axes in zip(keys, charts, strict=True):
            _draw(axes, played, key, [other for other in keys if other != key], agents)
            set_title(axes, env)
    return figure


def _draw(axes: Any, rows: Sequence[Row], key: str, others: list[str], agents: list[str]) -> None:
    """A line for each agent and each combination of the `others`. It is level if `key` is not the agent's."""
    lines: dict[tuple[str, str], list[Row]] = {}
    for row in rows:
        parts = [f"{other.partition('.')[2]}={row[other]}" for other in others if row[other] is not None]
        sizes = {each["budget"] for each in rows if each["agent"] == row["agent"]}
        parts += [f"budget={format_number(row['budget'])}"] * (len(sizes) > 1)
        lines.setdefault((row["base_agent"], ", ".join([row["base_agent"], *parts])), []).append(row)
    values = list(dict.fromkeys(row[key] for row in rows if row[key] is not None))
    is_numeric = all(type(value) in (int, float) for value in values)
    places = {value: value if is_numeric else place for place, value in enumerate(values)}
    handles = []
    for number, ((agent, _), points) in enumerate(lines.items()):
        rank = [each for each, _ in lines][:number].count(agent)
        colour = f"C{agents.index(agent) % 10}"
        dashes = ("-", "--", "-.", ":")[rank % 4]
        if points[0][key] is None:
            handles.append(
                axes.axhline(points[0]["mean_return"], color=colour, linestyle=dashes, linewidth=1)
            )
            continue
        points.sort(key=lambda row: places[row[key]])
        across = [places[row[key]] for row in points]
        means = [row["mean_return"] for row in points]
        style = {"color": colour, "linestyle": dashes, "marker": MARKERS[rank % len(MARKERS)], "capsize": 3}
        handles.append(axes.errorbar(across, means, yerr=margins(points), markersize=4, **style))
    if is_numeric and values and 0 < LOGARITHMIC * min(values) < max(values):
        axes.set_xscale("log")
    if not is_numeric or len(values) <= MOST_TICKS:
        texts = [format_number(value) if is_numeric else str(value)[:20] for value in values]
        axes.set_xticks(list(places.values()), texts, parse_math=False)
        axes.minorticks_off()
    legend = axes.legend(
        handles,
        [label for _, label in lines],
        frameon=False,
        fontsize=8,
        loc="upper left",
        bbox_to_anchor=(1, 1),
    )
    for text in legend.get_texts():
        text.set_parse_math(False)
    axes.set_xlabel(key.partition(".")[2], parse_math=False)
    axes.set_ylabel("mean return, with 95% interval")
