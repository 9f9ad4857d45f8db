"""`stepswarm synthesize`: from a file to a formula, or from a saved formula to predictions."""

import argparse
import csv
import io
import math
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from stepswarm.agents.evaluation.entries.notation import split_commas
from stepswarm.agents.evaluation.reports.report import inert
from stepswarm.agents.evaluation.reports.tables import format_table
from stepswarm.envs.files import replacing, write_file
from stepswarm.envs.programs.data import TASKS, Data, check_width, read_data
from stepswarm.envs.programs.front import Candidate, refit
from stepswarm.envs.programs.operations import GROUPS
from stepswarm.envs.programs.program import Program, measure
from stepswarm.envs.programs.search.synthesis import GRACE, MAX_SIZE, OPERATIONS, Findings, Synthesis
from stepswarm.envs.sheets import Sheet, read_sheet
from stepswarm.planner.support.extras import import_extra
from stepswarm.scripts.cli.shared.arguments import Parser, UsageError, add_file_options, number, whole_number
from stepswarm.scripts.cli.shared.output import Answer, catching_interrupt, note
from stepswarm.scripts.cli.shared.plots import draw_fit

DEFAULT_SECONDS = 30.0
FEWEST_ROWS = 3
FEWEST_TO_SPLIT = 8
LONGEST_SHOWN = 90
WRITERS: dict[str, Callable[[Program], str]] = {
    ".py": Program.to_python,
    ".tex": lambda program: program.to_latex() + "\n",
}
SUFFIXES = {"save": (), "export": tuple(WRITERS), "plot": (".png", ".svg", ".pdf")}


def add_flags(parser: Parser) -> None:
    add = parser.add_argument
    add("file", metavar="FILE", help="a CSV file with a header")
    mode = parser.add_mutually_exclusive_group(required=True)
    mode.add_argument("--target", metavar="COLUMN", help="the column to explain")
    mode.add_argument("--apply", metavar="PROGRAM", help="print a saved program's predictions, as CSV")
    add("--time-limit", type=number(0.001, 1e7), metavar="SECONDS", help="for the search (default: 30)")
    add("--max-rounds", type=whole_number(1), metavar="N", help="a limit under which a seed fixes the result")
    add("--task", choices=TASKS, help="by default, a target of words means classification")
    for flag, metavar, text in (
        ("--ignore", "COLUMN", "columns to leave out"),
        ("--operations", "NAME", f"operations, or any of {', '.join(GROUPS)} (default: the first four)"),
    ):
        add(flag, nargs="+", action="extend", default=[], metavar=metavar, help=text)
    add("--max-size", type=whole_number(1), default=MAX_SIZE, metavar="N", help=f"(default: {MAX_SIZE})")
    add("--held-out", type=number(0, 0.9), default=0.25, metavar="SHARE", help="of rows (default: 0.25)")
    add("--seed", type=whole_number(0), default=0, metavar="N", help="for split and search (default: 0)")
    for flag, text in (
        ("--save", "write the program as JSON, for --apply"),
        ("--export", "write the formula as .py or .tex; repeatable"),
        ("--plot", "draw the fit as .png, .svg or .pdf"),
    ):
        add(flag, type=Path, action="append", default=[], metavar="FILE", help=text)
    add_file_options(parser)


def synthesize(arguments: argparse.Namespace) -> Answer:
    if arguments.apply is not None:
        return _apply(arguments)
    _check_outputs(arguments)
    data = _read_data(arguments)
    if (n_distinct := len(np.unique(data.originals()))) < FEWEST_TO_SPLIT:
        rows_meant = "rows" if n_distinct == data.n_rows else "distinct rows"
        note(f"With only {n_distinct} {rows_meant} none is held out, so nothing tests the formula.")
    share = arguments.held_out if n_distinct >= FEWEST_TO_SPLIT else 0.0
    training, held = data.split(share, np.random.default_rng(arguments.seed))
    (chosen, front), interrupted = _search(arguments, training, data)

    rows = [_describe(candidate, training, held) for candidate in front]
    summary, final = rows[front.index(chosen)], chosen.program
    if held.n_rows:
        final = refit(final, data, time.perf_counter() + GRACE * (_seconds(arguments) or math.inf)).program
    failed = not _write_outputs(arguments, final, lambda: draw_fit(chosen.program, training, held, rows))
    result = {"target": data.target, "classes": data.classes, **summary}
    result |= {"formula": str(final), "latex": final.to_latex(), "size": final.size}
    result |= {"training_rows": training.n_rows, "held_out_rows": held.n_rows, "interrupted": interrupted}
    text = _format(final, summary, rows, training, held)
    return Answer(_finite(result) | {"front": list(map(_finite, rows))}, text, int(failed))


def _check_outputs(arguments: argparse.Namespace) -> None:
    """Refuse now what would otherwise fail after the search."""
    import_extra("sympy", "programs")
    if arguments.plot:
        import_extra("matplotlib", "programs")
    for flag, suffixes in SUFFIXES.items():
        for path in getattr(arguments, flag):
            if suffixes and path.suffix.lower() not in suffixes:
                raise UsageError(f"--{flag} must end in {' or '.join(suffixes)}, not {str(path)!r}")
            if path.is_dir():
                raise UsageError(f"--{flag} {str(path)!r} is a folder")


def _read_sheet(arguments: argparse.Namespace, known: list[str], **options: Any) -> Sheet:
    return read_sheet(
        arguments.file, known, decimal=arguments.decimal, encoding=arguments.encoding, **options
    )


def _read_data(arguments: argparse.Namespace) -> Data:
    named = list(dict.fromkeys([arguments.target, *arguments.ignore]))
    sheet = _read_sheet(arguments, named, check_width=lambda count: check_width(count - len(named)))
    target, *ignored = map(sheet.require, named)
    names = [name for name in sheet.names if name != target and name not in ignored]
    if not names:
        raise UsageError(f"{sheet.path} has no column to build a formula from, besides {target!r}")
    if len(sheet.cells) < FEWEST_ROWS:
        raise UsageError(
            f"a formula needs at least {FEWEST_ROWS} rows, and {sheet.path} has {len(sheet.cells)}"
        )
    task = arguments.task or ("regression" if sheet.has_numbers(target) else "classification")
    table = np.column_stack([sheet.numbers(name, "; --ignore leaves a column out") for name in names])
    values = (
        sheet.numbers(target) if task == "regression" else _labels(sheet, target, arguments.task is not None)
    )
    data = read_data(table, values, task)._replace(names=tuple(names), target=target)
    if constant := [name for name, column in zip(names, data.columns, strict=True) if np.ptp(column) == 0]:
        note(f"Constant, and so of no use: {', '.join(map(repr, constant))}")
    if not np.ptp(data.targets, axis=1).any():
        note(f"{target!r} is the same in every row, so there is nothing to search for.")
    return data


def _labels(sheet: Sheet, name: str, as_written: bool) -> Any:
    """Unless `as_written`, words that differ only in case are refused: one may be a slip for the other."""
    labels, first = sheet.texts(name), dict[str, str]()
    for label in () if as_written else labels.value_counts().index:
        if len(label) > 1 and (twin := first.setdefault(label.casefold(), label)) != label:
            raise UsageError(
                f"{sheet.where(labels == label, name)} is {label!r}, which differs from {twin!r} only in "
                "case. If they are one class, spell them alike; if they are two, give --task classification."
            )
    return labels.to_numpy(dtype=object)


def _seconds(arguments: argparse.Namespace) -> float | None:
    return arguments.time_limit or (DEFAULT_SECONDS if arguments.max_rounds is None else None)


def _search(arguments: argparse.Namespace, training: Data, data: Data) -> tuple[Findings, bool]:
    operations = [name for entry in arguments.operations for name in split_commas(entry)] or OPERATIONS
    search = Synthesis(
        training,
        operations=operations,
        max_size=arguments.max_size,
        seed=arguments.seed,
        everywhere=data.columns,
    )
    seconds = _seconds(arguments)
    layout = "{l_bar}{bar}| {n:.0f}/{total:g} " + ("s" if seconds else "rounds") + "{postfix}"
    with (
        catching_interrupt() as interrupt,
        tqdm(
            total=seconds or arguments.max_rounds,
            desc="searching",
            bar_format=layout,
            leave=False,
            mininterval=0.5,
        ) as bar,
    ):

        def report(elapsed: float) -> None:
            best = search.front.best()
            bar.set_postfix_str(f"loss {best.loss:.3g} at size {best.program.size}", refresh=False)
            bar.update((min(elapsed, seconds) if seconds else search.n_rounds) - bar.n)

        findings = search.run(seconds, arguments.max_rounds, stop=interrupt.is_set, report=report)
    if interrupt.is_set():
        note("Interrupted: this is the best so far.")
    return findings, interrupt.is_set()


def _describe(candidate: Candidate, training: Data, held: Data) -> dict[str, Any]:
    program = candidate.program
    row: dict[str, Any] = {"formula": str(program), "size": program.size, "inputs": program.inputs}
    for prefix, data in (("", training), ("held_out_", held)):
        if data.n_rows:
            row |= {
                prefix + name: value
                for name, value in measure(program._outputs(data.columns), data, training).items()
            }
    return row


def _finite(row: dict[str, Any]) -> dict[str, Any]:
    """JSON has no infinity."""
    return {
        key: None if isinstance(value, float) and not math.isfinite(value) else value
        for key, value in row.items()
    }


def _format(
    final: Program, summary: dict[str, Any], rows: list[dict[str, Any]], training: Data, held: Data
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

    lines = [str(final), ""]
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
        [brief(row), "* " * (row is summary) + str(row["size"]), *(cell(row, key) for key in keys)]
        for row in rows
    ]
    loss = (
        "the mean squared error over the target's variance" if training.classes is None else "cross-entropy"
    )
    return "\n".join(
        [
            *lines,
            "",
            format_table(headings, cells),
            "",
            f"Loss is {loss}. * is the choice, made on the training rows alone.",
        ]
    )


def _write_outputs(arguments: argparse.Namespace, program: Program, draw: Callable[[], Any]) -> bool:
    """Whether all were written. The result is worth printing even if not."""

    def plot(path: Path) -> None:
        with replacing(path) as draft:
            draw().savefig(draft, dpi=110)

    writers: dict[str, Callable[[Path], object]] = {
        "save": program.save,
        "export": lambda path: write_file(path, WRITERS[path.suffix.lower()](program)),
        "plot": plot,
    }
    succeeded = True
    for flag, write in writers.items():
        for path in getattr(arguments, flag):
            try:
                path.parent.mkdir(parents=True, exist_ok=True)
                write(path)
                note(f"Wrote {path}")
            except OSError as error:
                note(f"stepswarm: error: cannot write {path}: {error}")
                succeeded = False
    return succeeded


def _apply(arguments: argparse.Namespace) -> Answer:
    if arguments.save or arguments.export or arguments.plot:
        raise UsageError("--apply prints predictions, and takes none of --save, --export and --plot")
    program = Program.load(arguments.apply)
    sheet = _read_sheet(arguments, [*program.columns, program.target])
    columns = np.zeros((len(program.columns), len(sheet.cells)))
    for name in program.inputs:
        columns[program.columns.index(name)] = sheet.numbers(sheet.require(name))
    outputs, numbers = program._outputs(columns), sheet.cells.index.tolist()
    defined = np.asarray(np.isfinite(outputs).all(axis=0))
    values = outputs[0] if program.classes is None else np.array(program.classes)[outputs.argmax(axis=0)]
    predictions = [
        value if is_defined else None for value, is_defined in zip(values.tolist(), defined, strict=True)
    ]
    if not defined.all():
        first = numbers[defined.argmin()]
        note(f"The formula is undefined in {(~defined).sum():,} rows, first in row {first}.")
    buffer = io.StringIO()
    rows = zip(["row", *numbers], map(inert, [program.target, *predictions]), strict=True)
    csv.writer(buffer, lineterminator="\n").writerows(rows)
    return Answer(
        {"target": program.target, "rows": numbers, "predictions": predictions},
        buffer.getvalue().rstrip("\n"),
    )
