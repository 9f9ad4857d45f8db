"""A file of measurements, read as `stepswarm synthesize` is told to."""

import argparse
from collections.abc import Sequence
from typing import Any

import numpy as np

from stepswarm.agents.evaluation.entries.notation import split_entries
from stepswarm.envs.cells import Sheet
from stepswarm.envs.programs.data import Data, check_width, read_data
from stepswarm.envs.programs.forms import named_columns
from stepswarm.envs.programs.quantities import with_units
from stepswarm.envs.sheets import read_sheet
from stepswarm.planner.support.errors import UserValueError
from stepswarm.scripts.cli.shared.arguments import UsageError
from stepswarm.scripts.cli.shared.output import note

FEWEST_ROWS = 3


def open_sheet(arguments: argparse.Namespace, known: list[str], **options: Any) -> Sheet:
    given = arguments.no_header
    header = None if given is None else split_entries(given)
    return read_sheet(
        arguments.file, known, decimal=arguments.decimal, encoding=arguments.encoding, header=header,
        worksheet=arguments.sheet, skip_rows=arguments.skip_rows, **options,
    )  # fmt: skip


def complete_rows(sheet: Sheet, names: Sequence[str], drop: bool, labels: str | None = None) -> Sheet:
    """The rows with a value in each of `names`. In the column `labels`, NA may be a class unless `drop`."""
    missing = sheet.missing([name for name in names if drop or name != labels])
    if not (rows := missing.any(axis=1)).any():
        return sheet
    if not drop:
        name = missing[rows].iloc[0].idxmax()
        cell = sheet.cells[name][rows].iloc[0]
        what = f"{cell!r}, not a finite number" if cell else "empty"
        raise UserValueError(f"{sheet.where(rows, name)} is {what}; --drop-missing leaves such rows out")
    counts = ", ".join(f"{count:,} in {name!r}" for name, count in missing.sum().items() if count)
    note(f"Dropped {rows.sum():,} of {len(rows):,} rows for missing values: {counts}")
    return sheet.keep(~rows)


def read_measurements(arguments: argparse.Namespace) -> tuple[Data, int]:
    """The data, and the number of rows that were dropped."""
    bars = [] if arguments.sigma is None else [arguments.sigma]
    named = list(dict.fromkeys([arguments.target, *bars, *arguments.ignore]))
    whole = open_sheet(arguments, named, check_width=lambda count: check_width(count - len(named)))
    target, *others = map(whole.require, named)
    bars = list(map(whole.require, bars))
    names = [name for name in whole.names if name != target and name not in others]
    if arguments.form is not None:
        names = named_columns(arguments.form, names) or names
    if not names:
        raise UsageError(f"{whole.path} has no column to build a formula from, besides {target!r}")
    sheet = complete_rows(whole, [*names, *bars, target], arguments.drop_missing, target)
    if len(sheet.cells) < FEWEST_ROWS:
        raise UsageError(
            f"a formula needs at least {FEWEST_ROWS} rows, and {sheet.path} has {len(sheet.cells)}"
        )
    filled = sheet.keep(~sheet.missing([target])[target])
    is_numeric = not filled.cells.empty and filled.has_numbers(target)
    task = arguments.task or ("regression" if is_numeric else "classification")
    table = np.column_stack([sheet.numbers(name, "; --ignore leaves a column out") for name in names])
    if task == "regression":
        values = complete_rows(sheet, [target], False).numbers(target)
    elif bars or arguments.loss != "auto":
        raise UsageError(f"--sigma and --loss are for a regression, and {target!r} has classes")
    else:
        values = _labels(sheet, target, arguments.task is not None)
    data = read_data(table, values, task)._replace(names=tuple(names), target=target)
    data = with_units(data, _units(arguments, whole, [*names, target]))
    for name in bars:
        if arguments.loss == "relative":
            raise UsageError("--sigma gives each error's size already, so --loss relative cannot")
        if (wrong := (sizes := sheet.numbers(name)) <= 0).any():
            raise UserValueError(
                f"{sheet.where(wrong, name)} is {sizes[wrong][0]:g}: an error bar must be above zero"
            )
        data = data._replace(weights=1 / sizes)
    if constant := [name for name, column in zip(names, data.columns, strict=True) if np.ptp(column) == 0]:
        note(f"Constant, and so of no use: {', '.join(map(repr, constant))}")
    if not np.ptp(data.targets, axis=1).any():
        note(f"{target!r} is the same in every row, so there is nothing to search for.")
    return data, len(whole.cells) - len(sheet.cells)


def _units(arguments: argparse.Namespace, sheet: Sheet, used: list[str]) -> dict[str, str | None]:
    """Those of `--units` by column, but for the columns of `sheet` that are not `used`."""
    units: dict[str, str | None] = {}
    for entry in split_entries(arguments.units):
        name, sign, unit = (part.strip() for part in entry.rpartition("="))
        if not sign:
            raise UsageError(f"--units takes COLUMN=UNIT, such as v=m/s, not {entry!r}")
        if (column := sheet.find(name)) is None or column in used:
            units[column or name] = unit or None
    return units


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
