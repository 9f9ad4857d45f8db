"""MDPs as `.npz`, format version 1. docs/formats.md describes it. Nothing is pickled."""

import json
import os
import zipfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from stepswarm.envs.files import replacing
from stepswarm.envs.tabular.formats.from_arrays import read_names, read_start
from stepswarm.envs.tabular.table import Names, Outcomes, Table, assemble, check_size
from stepswarm.planner.support.arrays import Floats
from stepswarm.planner.support.checks import check_integer
from stepswarm.planner.support.errors import UserValueError

FORMAT, VERSION = "stepswarm-mdp", 1
MAX_BYTES = 10 * 2**30  # Unpacked.
TYPES = dict(zip(Outcomes._fields, (np.int64, np.float64, np.int64, np.float64, np.bool_), strict=True))


class Parts(NamedTuple):
    """All that an MDP is."""

    table: Table
    start: Floats
    states: Names
    actions: Names


def to_arrays(parts: Parts) -> dict[str, Any]:
    table, start, states, actions = parts
    header = {"format": FORMAT, "version": VERSION, "n_states": len(states), "n_actions": len(actions)}
    for key, names in (("states", states), ("actions", actions)):
        header[key] = None if isinstance(names, range) else names
    return table.outcomes()._asdict() | {
        "header": np.frombuffer(json.dumps(header).encode(), dtype=np.uint8),
        "terminal": table.terminal,
        "initial_distribution": start,
    }


def save(path: str | os.PathLike[str], parts: Parts) -> None:
    if Path(path).suffix.lower() != ".npz":
        raise UserValueError(f"an MDP is saved to a file that ends in .npz, not {str(path)!r}")
    arrays = to_arrays(parts)
    with replacing(path) as draft:
        np.savez(draft, **arrays)


def load(path: str | os.PathLike[str]) -> Parts:
    with Path(path).open("rb") as file:
        try:
            with zipfile.ZipFile(file) as members:
                if sum(member.file_size for member in members.infolist()) > MAX_BYTES:
                    raise UserValueError(f"it unpacks to over {MAX_BYTES >> 30} GB")
            file.seek(0)
            with np.load(file, allow_pickle=False) as arrays:
                return _read(arrays)
        except Exception as error:  # Zip, zlib, JSON and NumPy raise many kinds at damaged bytes.
            raise UserValueError(f"cannot load the MDP {path}: {error}") from None


def _read(arrays: Any) -> Parts:
    header = json.loads(arrays["header"].tobytes()) if "header" in arrays else None
    if not isinstance(header, dict) or header.get("format") != FORMAT:
        raise UserValueError(
            "MDP.save did not write it. For arrays of your own, use MDP(transitions, rewards)"
        )
    if header["version"] != VERSION:
        raise UserValueError(f"it has format version {header['version']!r}, and this release reads {VERSION}")
    n_states, n_actions = (check_integer(key, header[key], minimum=1) for key in ("n_states", "n_actions"))
    check_size(n_states, n_actions)
    outcomes = Outcomes._make(
        arrays[key].astype(kind, casting="safe", copy=False) for key, kind in TYPES.items()
    )
    terminal, pairs = arrays["terminal"].astype(np.bool_), outcomes.pairs
    if any(column.shape != (pairs.size,) for column in outcomes) or terminal.shape != (n_states,):
        raise UserValueError("the shapes of its arrays do not agree")
    if ((pairs < 0) | (pairs >= n_states * n_actions)).any():
        raise UserValueError("it has a state or an action out of range")
    states = read_names("states", header["states"], n_states)
    actions = read_names("actions", header["actions"], n_actions)
    start = read_start(arrays["initial_distribution"], states)
    return Parts(assemble(outcomes, states, actions, terminal, start > 0), start, states, actions)
