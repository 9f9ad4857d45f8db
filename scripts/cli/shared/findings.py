"""A search's result as text."""

import math
from typing import Any

from stepswarm.agents.evaluation.reports.tables import format_table
from stepswarm.envs.programs.data import Data
from stepswarm.envs.programs.program import Program

LONGEST_SHOWN = 90


def format_findings(
    final: Program,
    summary: dict[str, Any],
    rows: list[dict[str, Any]],
    ties: list[int],
    training: Data,
    held: Data,
) -> str:
    def cell(row: dict[str, Any], key: str) -> str:
        if key.endswith("accuracy"):
            return f"{row[key]:.1%}"
        return f"{row[key]:.3g}" if row[key] < math.inf else "undefined"

    def brief(row: dict[str, Any]) -> str:
        text = (
            row["formula"].removeprefix(f"{training.target} = ")
            if training.classes is None
            else "of " + ", ".join(row["inputs"] or ["nothing"])
        )
        return str(text if len(text) <= LONGEST_SHOWN else text[: LONGEST_SHOWN - 3] + "...")

    lines = [str(final), "", *_constants(final)]
    if held.n_rows:
        lines.append("Its numbers are fitted on all rows. The figures below are from before that.")
    for prefix, part, data in (("", "Training", training), ("held_out_", "Held-out", held)):
        if data.n_rows:
            other = "rmse" if training.classes is None else "accuracy"
            scores = ", ".join(f"{name} {cell(summary, prefix + name)}" for name in ("loss", other))
            lines.append(f"{part} {scores}, on {data.n_rows:,} rows")
    keys = [key for key in ("loss", "held_out_loss", "held_out_accuracy") if key in summary]
    headings = ["formula", "size", *(key.replace("held_out_", "held-out ") for key in keys)]
    cells = [
        [
            brief(row),
            "* " * (row is summary) + "~ " * (row["size"] in ties) + str(row["size"]),
            *(cell(row, key) for key in keys),
        ]
        for row in rows
    ]
    is_weighted = training.weights is not None or (
        final._uncertainty is not None and final.noise != "absolute"
    )
    loss = f"the {'weighted ' * is_weighted}mean squared error over the target's variance"
    legend = f"Loss is {loss if training.classes is None else 'cross-entropy'}."
    if len(rows) > 1:
        lines += ["", format_table(headings, cells)]
        legend += " * is the choice, made on the training rows alone."
    lines += ["", legend]
    if ties:
        lines.append("Those marked ~ fit about equally well: this data cannot tell them from the choice.")
    return "\n".join(lines)


def _constants(program: Program) -> list[str]:
    if program._uncertainty is None or not program.constants:
        return []
    cells = [
        [name, f"{value:.7g}", f"{error:.5g}" if error < math.inf else "undetermined"]
        for name, (value, error) in program.constants.items()
    ]
    table = format_table(["constant", "value", "standard error"], cells)
    noise = {"mixed": "relative, with a floor"}.get(program.noise, program.noise)
    return [f"As {program.form}, with errors taken as {noise}:", "", table, ""]
