"""Colours and marks. Each kind of mark has its own shape, so that none depends on colour alone."""

from typing import Any

PATH, PLAN, INK, FAINT = "#3f7cc4", "#ff9d00", "#181c24", "#6b7280"
WALL, FLOOR, HAZARD, GOAL = "#343840", "#faf9f5", "#f3b7b0", "#9bdcb2"
FONT_SIZE = 10

# By the name of the tree's flag.
MARKS: dict[str, dict[str, Any]] = {
    "replaced": {"label": "dropped", "marker": "v", "color": "#7d838f", "linewidths": 0},
    "copied": {"label": "cloned", "marker": "o", "color": "#7b2fb5", "linewidths": 0},
    "ended": {"label": "ended", "marker": "x", "color": "#c4161c", "linewidths": 1.3},
}


def shorten(text: str, longest: int) -> str:
    """One line of at most `longest` characters."""
    line = " ".join(text.split())
    return line if len(line) <= longest else line[: longest - 1] + "…"
