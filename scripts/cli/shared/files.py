"""Output files that are refused before the work: those that cannot be written, or must not be."""

import argparse
import itertools
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from stepswarm.agents.evaluation.entries.agents import AgentEntry
from stepswarm.agents.evaluation.entries.envs import read_envs, split_env
from stepswarm.agents.evaluation.entries.fingerprints import Digester
from stepswarm.agents.evaluation.entries.notation import split_entries
from stepswarm.scripts.cli.shared.arguments import UsageError, env_keywords

OUTPUTS = ("export", "plot", "report", "save", "video")


def check_output(flag: str, path: Path, suffixes: Sequence[str], coming: str | None = None) -> None:
    """`coming` is a folder that the command will have made by the time that it writes."""
    if path.suffix.lower() not in suffixes:
        raise UsageError(f"{flag} must end in {' or '.join(suffixes)}, not {str(path)!r}")
    if path.is_dir():
        raise UsageError(f"{flag} {str(path)!r} is a folder")
    folder = path.resolve().parent
    if not folder.is_dir():
        if coming is None or folder != Path(coming).resolve():
            raise UsageError(f"{flag} {str(path)!r}: there is no folder {str(path.parent)!r}")
    elif not os.access(folder, os.W_OK) or (path.exists() and not os.access(path, os.W_OK)):
        raise UsageError(f"{flag} {str(path)!r} is not writable")


def refuse_overwriting(arguments: argparse.Namespace) -> None:
    """Raise if a file that the command would write is one that it reads."""
    given = vars(arguments)
    outputs = [(f"--{flag}", Path(path)) for flag in OUTPUTS for path in _listed(given.get(flag))]
    outputs += [("--out", Path(folder, "report.html")) for folder in _listed(given.get("out"))]
    if not (outputs := [(flag, path) for flag, path in outputs if path.is_file()]):
        return
    digester = Digester()
    digester.digest([value for name, value in given.items() if name not in (*OUTPUTS, "out")])
    # An env or an agent may name a file in its own settings, or in its code.
    for text in _listed(given.get("env")) + _listed(given.get("envs")):
        digester.digest(split_env(text, {}))
        read_envs(text, env_keywords(arguments), None)[text].digests(digester)
    for text in split_entries(_listed(given.get("agents"))):
        AgentEntry.read(text).digests(digester)
    for (flag, path), source in itertools.product(outputs, digester.files):
        if path.samefile(source):
            raise UsageError(f"{flag} {str(path)!r} would overwrite a file that this command reads")


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]
