"""A comparison as a file (a self-contained page, its charts, or its table), or as a notebook's output."""

import base64
import csv
import io
import json
import os
from collections.abc import Sequence
from html import escape
from pathlib import Path
from typing import Any

from stepswarm.agents.evaluation.entries.fingerprints import package_versions
from stepswarm.agents.evaluation.reports import tables
from stepswarm.agents.evaluation.reports.charts import draw_charts
from stepswarm.agents.evaluation.reports.papers import format_latex, format_markdown
from stepswarm.agents.evaluation.reports.sweep_charts import draw_sweeps
from stepswarm.agents.evaluation.reports.tables import Grid, Row
from stepswarm.envs.files import write_file
from stepswarm.planner.support.errors import UserValueError
from stepswarm.planner.support.extras import import_extra

NEEDS: dict[str, tuple[str, ...]] = dict.fromkeys((".html", ".png", ".pdf", ".svg"), ("matplotlib",))
NEEDS |= {".csv": (), ".tex": ("pandas", "jinja2"), ".md": ("pandas", "tabulate")}
DPI = 110
HEAD = """<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<title>StepSwarm comparison</title>
<style>
body { font: 15px/1.5 system-ui, sans-serif; margin: 2em 1em; color: #222 }
div { overflow-x: auto } img { max-width: 100% } p { color: #555 } p, pre { overflow-wrap: anywhere }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .25em .5em; text-align: right; border-bottom: 1px solid #e4e4e4 }
td { white-space: nowrap } td[style] { white-space: normal; overflow-wrap: anywhere; min-width: 6em }
th, tr.first td { border-top: 2px solid #999 } pre { white-space: pre-wrap }
</style>"""


def check_report_path(path: str | os.PathLike[str]) -> str:
    """The kind of report that `path` asks for, if it can be made."""
    suffix = Path(path).suffix.lower()
    if suffix not in NEEDS:
        raise UserValueError(f"a report must end in {', '.join(NEEDS)}, not {str(path)!r}")
    if Path(path).is_dir():
        raise UserValueError(f"the report {str(path)!r} is a folder")
    for module in NEEDS[suffix]:
        import_extra(module, "report")
    return suffix


def save_report(path: str | os.PathLike[str], rows: list[Row], scores: list[Row], settings: Any) -> None:
    suffix = check_report_path(path)
    envs = list(dict.fromkeys(row["env"] for row in rows))
    writers = {".csv": _csv, ".tex": format_latex, ".md": format_markdown}
    if suffix == ".html":
        content = _page(rows, scores, envs, settings).encode()
    elif suffix in writers:
        content = writers[suffix](rows).encode()
    else:
        content = _image(
            draw_sweeps(rows) if tables.parameter_keys(rows) else draw_charts(rows, envs), suffix
        )
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    write_file(path, content)


def _image(figure: Any, suffix: str) -> bytes:
    buffer = io.BytesIO()
    # Many journals refuse matplotlib's default Type 3 fonts.
    with import_extra("matplotlib", "report").rc_context({"pdf.fonttype": 42}):
        figure.savefig(buffer, format=suffix[1:], dpi=DPI)
    return buffer.getvalue()


def _csv(rows: Sequence[Row]) -> str:
    buffer = io.StringIO()
    keys = [key for key, value in rows[0].items() if not isinstance(value, list)]
    csv.writer(buffer).writerows([keys, *([inert(row[key]) for key in keys] for row in rows)])
    return buffer.getvalue()


def inert(value: Any) -> Any:
    """A spreadsheet would run text that starts like a formula."""
    is_formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if is_formula else value


def format_html(rows: Sequence[Row], scores: Sequence[Row]) -> str:
    """What `format_text` says, as a fragment that takes its style from the notebook."""
    parts = [
        f"<p>{escape(part)}</p>" if isinstance(part, str) else _table(part)
        for part in (*tables.sections(rows, scores), *tables.remarks(rows))
    ]
    # Jupyter would typeset whatever lies between two dollar signs, but for these classes.
    return "\n".join(['<div class="tex2jax_ignore mathjax_ignore">', *parts, "</div>"])


def _page(rows: Sequence[Row], scores: Sequence[Row], envs: Sequence[str], settings: Any) -> str:
    parts = ["<h1>Comparison of agents</h1>", format_html(rows, scores), "<h2>Charts</h2>"]

    def show(figure: Any, text: str) -> None:
        image = base64.b64encode(_image(figure, ".png")).decode()
        width = round(DPI * figure.get_figwidth())
        parts.append(f'<img alt="{escape(text)}" width="{width}" src="data:image/png;base64,{image}">')

    if tables.parameter_keys(rows):
        show(draw_sweeps(rows), "Return against each parameter")
    for env in envs:
        show(draw_charts(rows, [env]), f"Returns on {env}")
    details = json.dumps({"settings": settings, "packages": package_versions()}, indent=2, ensure_ascii=False)
    parts.append(f"<details><summary>Settings and versions</summary><pre>{escape(details)}</pre></details>")
    return "\n".join([HEAD, *parts, "</html>\n"])


def _table(grid: Grid) -> str:
    def cells(tag: str, texts: Sequence[str]) -> str:
        kinds = (
            ' style="text-align: left"' if column < grid.n_labels else "" for column in range(len(texts))
        )
        return "".join(
            f"<{tag}{kind}>{escape(text)}</{tag}>" for kind, text in zip(kinds, texts, strict=True)
        )

    lines = [f"<tr>{cells('th', grid.headings)}</tr>"]
    for index, row in enumerate(grid.rows):
        starts_env = grid.n_labels > 1 and row[0] != grid.rows[index - 1][0]
        lines.append(('<tr class="first">' if starts_env else "<tr>") + cells("td", row) + "</tr>")
    return "<div><table>\n" + "\n".join(lines) + "\n</table></div>"
