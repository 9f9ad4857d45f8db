"""Programs as JSON, format version 1. docs/formats.md describes it. Nothing in a file is ever run."""

import json
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from stepswarm.envs.programs.data import MAX_CLASSES, MAX_COLUMNS, Label
from stepswarm.envs.programs.listing import Instruction, Listing, Operand
from stepswarm.envs.programs.noise import Noise
from stepswarm.envs.programs.operations import BUILT_IN, Network, Operation, Repertoire, read_operations
from stepswarm.envs.programs.uncertainty import FIXED, Uncertainty
from stepswarm.planner.support.arrays import Floats
from stepswarm.planner.support.errors import UserValueError

FORMAT, VERSION = "stepswarm-program", 1
MAX_BYTES = 2**24
MAX_INSTRUCTIONS = 10_000
Parts = tuple[tuple[str, ...], str, tuple[Label, ...] | None, Listing, Floats, Uncertainty | None]


def to_document(
    columns: tuple[str, ...],
    target: str,
    classes: tuple[Label, ...] | None,
    listing: Listing,
    weights: Floats,
    uncertainty: Uncertainty | None,
) -> dict[str, Any]:
    def operand(value: Operand) -> dict[str, Operand]:
        return {"register" if isinstance(value, int) else "constant": value}

    used = [operation for operation, _ in listing.instructions]
    document: dict[str, Any] = {
        "format": FORMAT,
        "version": VERSION,
        "columns": columns,
        "target": target,
        "classes": classes,
        # The weights themselves, since NumPy may draw other numbers from a seed one day.
        "networks": {
            each.name: each.function.weights.tolist() for each in used if isinstance(each.function, Network)
        },
        "instructions": [
            {"operation": operation.name, "operands": list(map(operand, operands))}
            for operation, operands in listing.instructions
        ],
        "terms": [
            operand(term) | {"weights": row}
            for term, row in zip(listing.terms, weights.tolist(), strict=True)
        ],
    }
    if uncertainty is not None:
        document["uncertainty"] = uncertainty._asdict() | {
            "errors": list(map(_finite, uncertainty.errors.tolist())),
            "factor": uncertainty.factor.tolist(),
            "noise": {"floor": _finite(uncertainty.noise.floor), "robust": uncertainty.noise.robust},
            "scatter": _finite(uncertainty.scatter),
        }
    return document


def load(path: str | os.PathLike[str], operations: Repertoire) -> Parts:
    own = {operation.name: operation for operation in (read_operations(operations) if operations else ())}
    with opened(path, "program", FORMAT, VERSION) as document:
        return from_document(document, own)


@contextmanager
def opened(path: str | os.PathLike[str], noun: str, kind: str, version: int) -> Iterator[dict[str, Any]]:
    """The JSON at `path`, of the format `kind`. What the block finds wrong is reported for that file."""
    if Path(path).stat().st_size > MAX_BYTES:
        raise UserValueError(f"{path} is not a saved {noun}: it is over {MAX_BYTES >> 20} MB")
    try:
        document = json.loads(Path(path).read_bytes())
        if not isinstance(document, dict) or document.get("format") != kind:
            raise UserValueError(f'it lacks "format": "{kind}"')
        if document["version"] != version:
            raise UserValueError(
                f"it has format version {document['version']!r}, and this release reads {version}"
            )
        yield document
    except KeyError as error:
        raise UserValueError(f"cannot load the {noun} {path}: it lacks {error}") from None
    except (AttributeError, OverflowError, RecursionError, TypeError, ValueError) as error:
        raise UserValueError(f"cannot load the {noun} {path}: {error}") from None


def from_document(document: dict[str, Any], own: dict[str, Operation]) -> Parts:
    columns, classes = _list(document, "columns", str, MAX_COLUMNS), document["classes"]
    if classes is not None:
        classes = _list(document, "classes", Label, MAX_CLASSES)
    known = own | BUILT_IN
    for name, weights in document["networks"].items():
        known[name] = Operation(name, 2, Network(_numbers(weights, 4, f"network {name!r}")))

    instructions: list[Instruction] = []
    for entry in _list(document, "instructions", dict, MAX_INSTRUCTIONS):
        name, n_registers = entry["operation"], len(columns) + len(instructions)
        if name not in known:
            raise UserValueError(
                f"it calls {name!r}: give that function to Program.load, in operations=[...]"
            )
        if len(entry["operands"]) != known[name].arity:
            raise UserValueError(f"{name!r} takes {known[name].arity} operands, not {len(entry['operands'])}")
        operands = tuple(_operand(each, n_registers) for each in entry["operands"])
        instructions.append(Instruction(known[name], operands))

    entries = _list(document, "terms", dict, MAX_COLUMNS + MAX_INSTRUCTIONS)
    terms = tuple(_operand(entry, len(columns) + len(instructions)) for entry in entries)
    weights = _numbers(
        [entry["weights"] for entry in entries], 1 if classes is None else len(classes), "terms"
    )
    listing, stored = Listing(len(columns), tuple(instructions), terms), document.get("uncertainty")
    uncertainty = None if stored is None else _read_uncertainty(stored, len(listing.constants) + weights.size)
    return columns, str(document["target"]), classes, listing, weights, uncertainty


def _read_uncertainty(entry: dict[str, Any], n_numbers: int) -> Uncertainty:
    def number(value: float | None) -> float:
        return math.inf if value is None else float(value)

    names, places = _list(entry, "names", str, n_numbers), _list(entry, "places", int, n_numbers)
    errors, factor = (
        np.array(list(map(number, entry["errors"]))),
        np.array(entry["factor"], dtype=np.float64, ndmin=2),
    )
    factor = factor if names else np.zeros((0, 0))
    if (len(places), set(places) - {FIXED}, len(errors), factor.shape[:-1]) != (
        n_numbers, set(range(len(names))), len(names), (len(names),)
    ):  # fmt: skip
        raise UserValueError("its 'uncertainty' does not match its constants")
    noise = Noise(number(entry["noise"]["floor"]), bool(entry["noise"]["robust"]))
    figures = number(entry["scatter"]), float(entry["typical_weight"]), int(entry["freedom"])
    return Uncertainty(names, places, errors, factor, noise, *figures)


def _finite(value: float) -> float | None:
    """JSON has no infinity."""
    return value if math.isfinite(value) else None


def _list(document: dict[str, Any], key: str, kind: Any, longest: int) -> tuple[Any, ...]:
    values = document[key]
    if not (isinstance(values, list) and len(values) <= longest and all(isinstance(v, kind) for v in values)):
        raise UserValueError(f"{key!r} must be a list of at most {longest:,} entries of the right kind")
    return tuple(values)


def _numbers(rows: Any, width: int, what: str) -> Floats:
    array = np.array(rows, dtype=np.float64)
    if array.shape[1:] != (width,) or not np.isfinite(array).all():
        raise UserValueError(f"the weights of {what} must be rows of {width} finite numbers")
    return array


def _operand(entry: dict[str, Any], n_registers: int) -> Operand:
    if "constant" in entry and math.isfinite(entry["constant"]):
        return float(entry["constant"])
    if type(entry.get("register")) is int and 0 <= entry["register"] < n_registers:
        return int(entry["register"])
    raise UserValueError(f"{entry!r} is neither a finite constant nor a register below {n_registers}")
