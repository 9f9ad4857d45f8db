"""`stepswarm synthesize`: from a file to a formula, or from a saved formula to predictions."""

import argparse
import csv
import io
import math
import re
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from stepswarm.agents.evaluation.entries.notation import split_entries
from stepswarm.agents.evaluation.reports.report import inert
from stepswarm.envs.files import replacing, write_file
from stepswarm.envs.programs.data import TASKS, Data
from stepswarm.envs.programs.front import Candidate, refit
from stepswarm.envs.programs.noise import LOSSES, likeliest_noise
from stepswarm.envs.programs.operations import GROUPS
from stepswarm.envs.programs.program import Program, measure
from stepswarm.envs.programs.search.requests import Request, find
from stepswarm.envs.programs.search.synthesis import GRACE, MAX_SIZE, OPERATIONS, Findings, Synthesis
from stepswarm.planner.support.extras import import_extra
from stepswarm.scripts.cli.shared.arguments import Parser, UsageError, add_file_options, number, whole_number
from stepswarm.scripts.cli.shared.findings import format_findings
from stepswarm.scripts.cli.shared.measurements import complete_rows, open_sheet, read_measurements
from stepswarm.scripts.cli.shared.output import Answer, catching_interrupt, note
from stepswarm.scripts.cli.shared.plots import draw_fit

DEFAULT_SECONDS = 30.0
HELD_OUT = 0.25
FEWEST_TO_SPLIT = 8
WRITERS: dict[str, Callable[[Program], str]] = {
    ".py": Program.to_python,
    ".tex": lambda program: program.to_latex() + "\n",
}
SUFFIXES = {"save": (), "export": tuple(WRITERS), "plot": (".png", ".svg", ".pdf")}


def add_flags(parser: Parser) -> None:
    add = parser.add_argument
    add("file", metavar="FILE", help="a table: CSV, compressed or not, or .xlsx")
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
    add(
        "--nesting", nargs="+", action="extend", default=[], metavar="OUTER:INNER=N", help="such as sin:sin=0"
    )
    add("--loss", choices=LOSSES, default="auto", help="how errors count (default: auto, by likelihood)")
    add("--sigma", metavar="COLUMN", help="the target's error bars")
    add(
        "--units", nargs="+", action="extend", default=[], metavar="COLUMN=UNIT",
        help="such as v=m/s; a header such as 'v [m/s]' gives its own",
    )  # fmt: skip
    form = parser.add_mutually_exclusive_group().add_argument
    form("--form", metavar="FORMULA", help="fit the constants of a formula, such as 'a*x/(b + x)'")
    form("--initial-form", metavar="FORMULA", help="search, starting from this formula")
    add(
        "--guess", nargs="+", action="extend", default=[], metavar="NAME=VALUE", help="for a form's constants"
    )
    add("--warm-start", action="append", default=[], metavar="PROGRAM", help="search on from a saved program")
    add("--jobs", type=whole_number(1), default=1, metavar="N", help="processes that search (default: 1)")
    add("--ordered", action="store_true", help="the rows are in time order: hold out the last")
    add("--held-out", type=number(0, 0.9), metavar="SHARE", help="of rows (default: 0.25; with --form, 0)")
    add("--seed", type=whole_number(0), default=0, metavar="N", help="for split and search (default: 0)")
    for flag, text in (
        ("--save", "write the program as JSON, for --apply"),
        ("--export", "write the formula as .py or .tex; repeatable"),
        ("--plot", "draw the fit as .png, .svg or .pdf"),
    ):
        add(flag, type=Path, action="append", default=[], metavar="FILE", help=text)
    add("--drop-missing", action="store_true", help="leave out rows with a missing value, and count them")
    add(
        "--no-header",
        nargs="*",
        metavar="NAME",
        help="the file has none: name its columns (default: x1 x2 ...)",
    )
    add("--skip-rows", type=whole_number(0), default=0, metavar="N", help="rows to pass over at the top")
    add("--sheet", metavar="NAME", help="of a workbook (default: the first)")
    add_file_options(parser)


def synthesize(arguments: argparse.Namespace) -> Answer:
    if arguments.apply is not None:
        return _apply(arguments)
    _check_outputs(arguments)
    data, n_dropped = read_measurements(arguments)
    training, held = _split(arguments, data)
    (chosen, front, ties), interrupted = _search(arguments, training, data)

    rows = [_describe(candidate, chosen.program, training, held) for candidate in front]
    summary, final = rows[front.index(chosen)], chosen.program
    if held.n_rows:
        deadline = time.perf_counter() + GRACE * (_seconds(arguments) or math.inf)
        if arguments.form is None:
            final = refit(final, data, arguments.loss, deadline)
        else:
            guesses = {name: constant.value for name, constant in final.constants.items()}
            final = find(data, _request(arguments)._replace(guesses=guesses))[0].chosen.program
    if arguments.form is not None and arguments.loss == "auto":
        _note_noise(final, data)
    failed = not _write_outputs(
        arguments, final, lambda: draw_fit(final, training, held, rows, summary["size"])
    )
    result = {"target": data.target, "classes": data.classes, **summary}
    result |= {"formula": str(final), "latex": final.to_latex(), "size": final.size}
    result |= {"training_rows": training.n_rows, "held_out_rows": held.n_rows, "dropped_rows": n_dropped}
    result |= {"tied_sizes": [each.program.size for each in ties], "interrupted": interrupted}
    if final._uncertainty is not None:
        constants = {name: _finite(each._asdict()) for name, each in final.constants.items()}
        result |= {"form": final.form, "constants": constants, "noise": final.noise}
    text = format_findings(final, summary, rows, result["tied_sizes"], training, held)
    return Answer(_finite(result) | {"front": list(map(_finite, rows))}, text, int(failed))


def _split(arguments: argparse.Namespace, data: Data) -> tuple[Data, Data]:
    """A given form involves no choice to test, so by default it is fitted on all rows at once."""
    is_searched = arguments.form is None or arguments.ordered
    share = HELD_OUT * is_searched if arguments.held_out is None else arguments.held_out
    if share and (n_distinct := len(np.unique(data.originals()))) < FEWEST_TO_SPLIT:
        rows_meant = "rows" if n_distinct == data.n_rows else "distinct rows"
        note(f"With only {n_distinct} {rows_meant} none is held out, so nothing tests the formula.")
        share = 0.0
    return data.split(share, None if arguments.ordered else np.random.default_rng(arguments.seed))


def _note_noise(program: Program, data: Data) -> None:
    predictions = program._outputs(data.columns)[0]
    if likeliest_noise("auto", predictions, data.targets[0], data.row_weights).kind != "absolute":
        note("This is ordinary least squares. The errors grow with the value: see --loss relative.")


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


def _seconds(arguments: argparse.Namespace) -> float | None:
    return arguments.time_limit or (DEFAULT_SECONDS if arguments.max_rounds is None else None)


def _request(arguments: argparse.Namespace) -> Request:
    nesting: dict[str, dict[str, int]] = {}
    for entry in split_entries(arguments.nesting):
        if not (match := re.fullmatch(r"(\w+):(\w+)=(\d+)", entry)):
            raise UsageError(f"--nesting takes OUTER:INNER=N, such as sin:sin=0, not {entry!r}")
        nesting.setdefault(match[1], {})[match[2]] = int(match[3])
    guesses = {}
    for entry in split_entries(arguments.guess):
        name, _, value = entry.partition("=")
        try:
            guesses[name.strip()] = float(value)
        except ValueError:
            raise UsageError(f"--guess takes NAME=VALUE, such as b=4.5, not {entry!r}") from None
    return Request(
        _seconds(arguments), arguments.max_rounds, split_entries(arguments.operations) or OPERATIONS,
        arguments.max_size, nesting, arguments.jobs, arguments.seed, arguments.loss, arguments.form,
        arguments.initial_form, guesses,
    )  # fmt: skip


def _search(arguments: argparse.Namespace, training: Data, data: Data) -> tuple[Findings, bool]:
    request, earlier = _request(arguments), list(map(Program.load, arguments.warm_start))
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
            disable=arguments.form is not None,
        ) as bar,
    ):

        def report(search: Synthesis, elapsed: float) -> None:
            best = search.front.chosen()
            bar.set_postfix_str(f"loss {best.loss:.3g} at size {best.program.size}", refresh=False)
            bar.update((min(elapsed, seconds) if seconds else search.n_rounds) - bar.n)

        findings, _ = find(
            training, request, earlier, everywhere=data.columns, stop=interrupt.is_set, report=report
        )
    if interrupt.is_set():
        note("Interrupted: this is the best so far.")
    return findings, interrupt.is_set()


def _describe(candidate: Candidate, chosen: Program, training: Data, held: Data) -> dict[str, Any]:
    """All candidates are measured with the weights that the `chosen` one's noise gives the rows."""
    program, training, held = candidate.program, chosen._weigh(training), chosen._weigh(held)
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
    sheet = open_sheet(arguments, [*program.columns, program.target])
    sheet = complete_rows(sheet, list(map(sheet.require, program.inputs)), arguments.drop_missing)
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
