"""A comparison's rows as text."""

import math
from collections.abc import Sequence
from importlib import metadata
from typing import Any, NamedTuple

from stepswarm.agents.intervals import AMPLE_SAMPLES

Row = dict[str, Any]
LISTED_FAILURES = 5  # For each row.


class Grid(NamedTuple):
    """Cells as text. Columns after the first `n_labels` hold numbers."""

    headings: Sequence[str]
    rows: Sequence[Sequence[str]]
    n_labels: int


def format_table(headings: Sequence[str], rows: Sequence[Sequence[str]], n_labels: int = 1) -> str:
    """A Markdown table that also reads well in a terminal. Columns after the labels align right."""
    widths = [max(3, *map(len, column)) for column in zip(headings, *rows, strict=True)]
    rule = [
        "-" * width if index < n_labels else "-" * (width - 1) + ":" for index, width in enumerate(widths)
    ]
    lines = (
        [
            cell.ljust(widths[index]) if index < n_labels else cell.rjust(widths[index])
            for index, cell in enumerate(row)
        ]
        for row in (headings, rule, *rows)
    )
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def format_number(value: float | None, digits: int = 4) -> str:
    """So many significant digits, with no exponent at everyday sizes."""
    if value is None:
        return "-"
    return f"{value:,.0f}" if 10 ** (digits - 1) <= abs(value) < 1e12 else f"{value + 0.0:.{digits}g}"


def format_estimate(mean: float | None, low: float | None, high: float | None) -> str:
    if mean is None or low is None or high is None:
        return format_number(mean)
    if math.isclose(mean - low, high - mean, rel_tol=1e-3, abs_tol=1e-12 * abs(mean)):
        return f"{format_number(mean)} ± {format_number(high - mean, 2)}"
    return f"{format_number(mean)} ({format_number(low, 3)} to {format_number(high, 3)})"


def format_return(row: Row) -> str:
    if row["all_equal"]:
        return f"{format_number(row['mean_return'])} (all {row['episodes']} equal)"
    return format_estimate(row["mean_return"], row["interval_low"], row["interval_high"])


def _format_episodes(row: Row) -> str:
    tried = f" of {row['episodes'] + row['failed_episodes']}" if row["failed_episodes"] else ""
    return f"{row['episodes']}{tried}{'*' if row['too_few'] else ''}"


def metric_names(rows: Sequence[Row]) -> list[str]:
    return [key.removeprefix("info.") for key in rows[0] if key.startswith("info.")]


def parameter_keys(rows: Sequence[Row]) -> list[str]:
    """Of a sweep, such as "env.g" and "agent.horizon"."""
    return [key for key in rows[0] if key.startswith(("env.", "agent."))]


def results_grid(rows: Sequence[Row]) -> Grid:
    """A column that would be empty in every row is left out."""
    labels: dict[str, list[str]] = {
        kind: [row.get(f"base_{kind}") or row[kind] for row in rows] for kind in ("env", "agent")
    }
    labels |= {
        key: ["-" if row[key] is None else str(row[key]) for row in rows] for key in parameter_keys(rows)
    }
    columns: dict[str, list[str]] = {
        **labels,
        "budget": [format_number(row["budget"]) for row in rows],
        "episodes": list(map(_format_episodes, rows)),
        "mean return": ["n/a" if row["not_applicable"] else format_return(row) for row in rows],
        f"vs {rows[0]['baseline']}": [
            format_estimate(row["difference"], row["difference_low"], row["difference_high"]) for row in rows
        ],
        **{
            f"info[{name}]": [
                format_estimate(*(row[f"{key}.{name}"] for key in ("info", "info_low", "info_high")))
                for row in rows
            ]
            for name in metric_names(rows)
        },
        "with any cost": ["-" if row.get("risk") is None else f"{row['risk']:.1%}" for row in rows],
        "prediction error": [format_number(row.get("prediction_error"), 2) for row in rows],
        "optimum": [format_number(row["optimum"]) for row in rows],
        "regret/act": [format_number(row["regret_per_decision"], 2) for row in rows],
        "sim. steps/act": [format_number(row["simulated_steps_per_decision"]) for row in rows],
        "ms/act": [format_number(row["milliseconds_per_decision"], 3) for row in rows],
        "training steps": [format_number(row["training_steps"] or None) for row in rows],
        "training s": [format_number(row["training_seconds"] or None, 3) for row in rows],
        "training runs": [format_number(row["training_runs"]) for row in rows],
        "sees": [row["sees"] or "-" for row in rows],
    }
    shown = {name: cells for name, cells in columns.items() if name in labels or set(cells) != {"-"}}
    return Grid(list(shown), list(zip(*shown.values(), strict=True)), len(labels))


def scores_grid(scores: Sequence[Row]) -> Grid:
    cells = [
        [row["agent"], format_number(row["budget"]), str(row["envs"])]
        + [
            "-" if row[key] is None else f"{row[key]:.3f}"
            for key in ("interquartile_mean", "interval_low", "interval_high")
        ]
        for row in scores
    ]
    return Grid(["agent", "budget", "envs", "IQM score", "95% from", "to"], cells, 1)


def remarks(rows: Sequence[Row]) -> list[str]:
    """Why rows are empty, what qualifies their figures, and which episodes failed."""
    missing = (name for name in metric_names(rows) if all(row[f"info.{name}"] is None for row in rows))
    lines = [f"No step reported a number for the metric {name!r} in its info" for name in missing]
    if any(row["too_few"] for row in rows):
        lines.append(
            f"* Under {AMPLE_SAMPLES} episodes or training runs may miss a rare outcome, such as a crash"
        )
    for row in rows:
        if row["not_applicable"]:
            lines.append(f"{row['agent']} is not applicable to {row['env']}: {row['not_applicable']}")
        if row["exact"] is False:
            lines.append(f"{row['agent']} planned on an approximate simulator of {row['env']}")
        if row["version"] not in (None, metadata.version("stepswarm")):
            lines.append(f"The episodes of {row['env']} were played by StepSwarm {row['version']}")
        if not row["paired"] and row["difference"] is not None:
            lines.append(
                f"{row['env']} does not repeat an episode for its seed, so its differences are not paired"
            )
        where = f"{row['agent']} on {row['env']}" + (f" at budget {row['budget']:,}" if row["budget"] else "")
        for failure in row["failures"][:LISTED_FAILURES]:
            lines.append(f"{where} failed with seed {failure['seed']}: {failure['reason']}")
        if row["failed_episodes"] > LISTED_FAILURES:
            lines.append(f"{where} failed with {row['failed_episodes'] - LISTED_FAILURES} more seeds")
    return list(dict.fromkeys(lines))


RESULTS_KEY = "± gives a 95% interval. Differences are paired by seed."
SCORES_KEY = (
    "Interquartile mean across envs, where 0 is random play, and 1 the optimum or else the best mean."
)


def sections(rows: Sequence[Row], scores: Sequence[Row]) -> list[Grid | str]:
    """The tables, each followed by its key."""
    parts: list[Grid | str] = [results_grid(rows)]
    if any(row["episodes"] > 1 for row in rows):
        parts.append(RESULTS_KEY)
    return [*parts, scores_grid(scores), SCORES_KEY] if scores else parts


def format_text(rows: Sequence[Row], scores: Sequence[Row]) -> str:
    parts = [part if isinstance(part, str) else format_table(*part) for part in sections(rows, scores)]
    return "\n\n".join(filter(None, [*parts, "\n".join(remarks(rows))]))
