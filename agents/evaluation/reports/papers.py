"""Returns by env and agent, as a table for a paper. Labels stay text."""

import math
import re
from collections.abc import Callable, Sequence
from typing import Any

from stepswarm.agents.evaluation.reports.tables import Row, format_number, format_return
from stepswarm.planner.support.extras import import_extra

PAGE_WIDTH, CELL_WIDTH = 90, 14  # In characters.
# pandas escapes the rest. These come out as other signs in LaTeX's default font encoding.
LATEX_SIGNS = str.maketrans({"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"})
LATEX_NUMBERS = str.maketrans({"±": r"\pm", ",": "{,}"})


def format_latex(rows: Sequence[Row]) -> str:
    def number(text: str, is_best: bool) -> str:
        text = re.sub(r"e([+-]\d+)", lambda power: rf"\times 10^{{{int(power[1])}}}", text)
        text = text.translate(LATEX_NUMBERS).replace(" to ", r"\ \mathrm{to}\ ").replace(" (", r"\ (")
        text = re.sub(r"all (\d+) equal", r"\\mathrm{all\\ \1\\ equal}", text)
        return rf"$\mathbf{{{text}}}$" if is_best else f"${text}$"

    def label(text: str) -> str:
        # In braces, or a leading [ or * would be read as part of the line break before it.
        return "{" + text.translate(LATEX_SIGNS) + "}"

    import_extra("jinja2", "report")
    frame = _frame(rows, number)
    styled = frame.style.format_index(label, escape="latex").format_index(label, escape="latex", axis=1)
    return str(styled.to_latex(column_format="l" + "r" * frame.shape[1], hrules=True))


def format_markdown(rows: Sequence[Row]) -> str:
    def label(text: str) -> str:
        return re.sub(r"[\\`*_\[\]<>|&$~]", r"\\\g<0>", text)

    import_extra("tabulate", "report")
    frame = _frame(rows, lambda text, is_best: f"**{text}**" if is_best else text)
    alignment = ["left", *["right"] * frame.shape[1]]
    return str(
        frame.rename(index=label, columns=label).to_markdown(disable_numparse=True, colalign=alignment) + "\n"
    )


def _frame(rows: Sequence[Row], number: Callable[[str, bool], str]) -> Any:
    """A row for each env; or for each agent, if those would not fit across a page."""
    budgets = dict[str, set[int | None]]()
    best = dict[str, float]()
    for row in rows:
        budgets.setdefault(row["agent"], set()).add(row["budget"])
        if row["episodes"] and not row["failed_episodes"]:
            best[row["env"]] = max(best.get(row["env"], -math.inf), row["mean_return"])
    cells: dict[str, dict[str, str]] = {}
    for row in rows:
        agent = row["agent"] + f" @ {format_number(row['budget'])}" * (len(budgets[row["agent"]]) > 1)
        n_failed = row["failed_episodes"]
        text = "n/a" if row["not_applicable"] else "failed"
        if row["episodes"]:
            text = number(format_return(row), not n_failed and row["mean_return"] == best[row["env"]])
            text += f" ({n_failed} failed)" * bool(n_failed)
        cells.setdefault(agent, {})[row["env"]] = text
    frame = import_extra("pandas", "report").DataFrame(cells)
    frame = frame.rename(index=_one_line, columns=_one_line)
    return frame.T if _width(frame) > max(PAGE_WIDTH, _width(frame.T)) else frame


def _width(frame: Any) -> int:
    return max(map(len, frame.index)) + sum(max(CELL_WIDTH, len(label)) for label in frame.columns)


def _one_line(label: str) -> str:
    return " ".join(label.split())
