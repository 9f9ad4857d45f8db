"""Keeping a simulation away from the user's files: what it would write, print or log is dropped.

What another program or machine would do cannot be dropped, so a step that calls on one is refused.
"""

import builtins
import csv
import io
import logging
import os
import socket
import sqlite3
import ssl
import subprocess
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from stepswarm.envs.inspection.conventions import SimulatorError
from stepswarm.envs.inspection.reach import Binding, package_of
from stepswarm.envs.simulators.copy.patches import Patches

CSV_WRITER = type(csv.writer(io.StringIO()))
WRITING_FLAGS = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC | os.O_APPEND
EDITS = (
    "chmod",
    "link",
    "mkdir",
    "remove",
    "rename",
    "replace",
    "rmdir",
    "symlink",
    "truncate",
    "unlink",
    "utime",
)
CALLS_OUT: tuple[tuple[Any, str], ...] = (
    (vars(os), "system"),
    (subprocess.Popen, "_execute_child"),
    (socket.socket, "connect connect_ex send sendall sendto"),
    (ssl.SSLSocket, "send"),
)
IMPORTING = "importlib._bootstrap"


def is_output(value: Any) -> bool:
    """Whether `value` is a file that is open for writing, or a CSV writer."""
    if isinstance(value, io.IOBase) and not isinstance(value, (io.StringIO, io.BytesIO, Sink)):
        return value.closed or value.writable()
    return type(value) is CSV_WRITER


class Sink(io.RawIOBase):
    """Stands in for an output, and takes anything."""

    name = os.devnull

    def writable(self) -> bool:
        return True

    def write(self, content: Any) -> int:
        return len(content)

    def writerow(self, row: Any) -> None:
        return

    writerows = writerow

    def close(self) -> None:
        return

    def tell(self) -> int:
        return 0


class Files:
    """The files that one simulator's steps have tried to write.

    Attributes:
        may_call_out: Whether they may start programs and use the network.
    """

    def __init__(self, may_call_out: bool) -> None:
        self.may_call_out = may_call_out
        self._dropped: set[str] = set()
        self._scratch: set[str] = set()

    @contextmanager
    def protected(self, aliases: list[Binding], outputs: list[Binding]) -> Iterator[None]:
        """Simulate inside this. `outputs` hold open files, and `aliases` functions such as `open`."""
        replaced: list[tuple[Binding, Any]]
        replaced = [(binding, _Muted(value)) for binding in outputs if is_output(value := binding.get())]
        # IPython gives its user an `open` of its own.
        replaced += [(alias, _open_as_built_in) for alias in aliases if _is_ipythons_open(alias)]
        originals = [(binding, binding.get()) for binding, _ in replaced]
        try:
            for binding, value in replaced:
                binding.set(value)
            with PATCHES.applied(self, aliases):
                yield
        finally:
            for binding, value in originals:
                binding.set(value)

    def allows(self, path: Any, writes: bool) -> bool:
        """Whether the simulation may really use `path`: to read what it has not written, or as scratch."""
        if not isinstance(path, (str, bytes, os.PathLike)):
            return True
        name = os.path.abspath(os.fsdecode(path))
        caller = sys._getframe(3).f_globals.get("__name__")
        if caller == "tempfile" and not os.path.exists(name):
            self._scratch.add(name)
        if caller == "tempfile" or name in self._scratch or self._is_in_scratch(name):
            return True
        if writes:
            self._dropped = self._dropped | {name} if len(self._dropped) < 256 else {name}
        elif name in self._dropped:
            raise SimulatorError(
                f"the env reads back {name}, which a simulated step may not write. Keep that state in an "
                "attribute, or use the tempfile module."
            )
        return not writes

    def _is_in_scratch(self, name: str) -> bool:
        return bool(self._scratch) and not self._scratch.isdisjoint(map(str, Path(name).parents))


class _Muted:
    """An output that other threads can still write to."""

    def __init__(self, output: Any) -> None:
        self._output = output

    def __getattr__(self, name: str) -> Any:
        return getattr(self._output if PATCHES.local.context is None else Sink(), name)


def _is_ipythons_open(alias: Binding) -> bool:
    code = getattr(alias.get(), "__globals__", {}) if alias.name == "open" else {}
    return package_of(code.get("__name__")) == "IPython"


def _open_as_built_in(*arguments: Any, **keywords: Any) -> Any:
    return open(*arguments, **keywords)


def _open(files: Files, original: Any, file: Any, mode: str = "r", *arguments: Any, **keywords: Any) -> Any:
    if files.allows(file, not set(mode).isdisjoint("wax+")):
        return original(file, mode, *arguments, **keywords)
    if "r" in mode:
        raise SimulatorError(f"the env edits {file} in place, which a simulated step may not do")
    return original(os.devnull, mode.replace("x", "w"), *arguments, **keywords)


def _open_descriptor(files: Files, original: Any, path: Any, flags: int, *rest: Any, **keywords: Any) -> Any:
    if files.allows(path, bool(flags & WRITING_FLAGS)):
        return original(path, flags, *rest, **keywords)
    return original(os.devnull, os.O_RDWR)


def _edit(files: Files, original: Any, *arguments: Any, **keywords: Any) -> Any:
    paths = [*arguments[:2], *(keywords.get(name) for name in ("path", "src", "dst"))]
    if (folder := keywords.get("dir_fd")) is not None:
        # `shutil.rmtree` names each file by its folder's descriptor.
        is_scratch = any(os.path.isdir(name) and os.path.samefile(name, folder) for name in files._scratch)
        return original(*arguments, **keywords) if is_scratch else None
    for path in paths:
        if not files.allows(path, True):
            return None
    return original(*arguments, **keywords)


def _print(files: Files, original: Any, *values: Any, file: Any = None, **keywords: Any) -> None:
    if file is not None and file is not sys.stdout and file is not sys.stderr:
        original(*values, file=file, **keywords)


def _connect(files: Files, original: Any, database: Any, *arguments: Any, **keywords: Any) -> Any:
    connection = original(
        database if os.path.exists(database) or keywords.get("uri") else ":memory:", *arguments, **keywords
    )
    if database != ":memory:":
        connection.execute("PRAGMA query_only = ON")
    return connection


def _call_out(files: Files, original: Any, *arguments: Any, **keywords: Any) -> Any:
    callers = (frame.f_globals.get("__name__") for frame, _ in traceback.walk_stack(sys._getframe(2)))
    # A library that a step imports may look for its own parts, as the real step would have it do.
    if files.may_call_out or next(filter(_is_ours_or_importing, callers), None) == IMPORTING:
        return original(*arguments, **keywords)
    raise SimulatorError(
        f"the env starts a program or uses the network ({original.__qualname__}), which every simulated step "
        "would do for real. If that is harmless, give the env get_state() and set_state(). Or else plan on "
        "an env without it, by sync= or model=."
    )


def _is_ours_or_importing(module: str | None) -> bool:
    return module == IMPORTING or (package_of(module) == "stepswarm" and module != Patches.__module__)


PATCHES = Patches()
for _owner, _names in CALLS_OUT:
    for _name in _names.split():
        PATCHES.add(Binding(_owner, _name), _call_out)
for _module in (builtins, io):
    PATCHES.add(Binding(vars(_module), "open"), _open)
for _name in EDITS:
    PATCHES.add(Binding(vars(os), _name), _edit)
PATCHES.add(Binding(vars(os), "open"), _open_descriptor)
PATCHES.add(Binding(vars(builtins), "print"), _print, follows=True)  # Ray replaces it.
PATCHES.add(Binding(vars(sqlite3), "connect"), _connect)
PATCHES.add(Binding(logging.Logger, "callHandlers"), lambda *_: None)
