"""In the child process, Python's ordinary ways to write, print and log do nothing, so that a step goes on.

What another program or machine would do cannot be dropped, so a step that calls on one is refused.
"""

import builtins
import inspect
import io
import logging
import os
import shutil
import socket
import sqlite3
import ssl
import subprocess
import sys
import tempfile
import traceback
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from stepswarm.envs.inspection.conventions import SimulatorError
from stepswarm.envs.inspection.reach import Binding, package_of
from stepswarm.envs.simulators.copy.patches import Patches
from stepswarm.envs.simulators.isolation.confinement import Rights

WRITING_FLAGS = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC | os.O_APPEND
EDITS = ("chmod", "link", "mkdir", "remove", "rmdir", "symlink", "truncate", "unlink", "utime")
TEMPORARY = ("mkdtemp", "mkstemp", "NamedTemporaryFile", "TemporaryFile")
MOST_DROPPED = 256  # Names of files that are remembered, to notice a step that reads one back.
IMPORTING = "importlib._bootstrap"


class StartsPrograms(BaseException):
    """An env that may start other programs has done so, and needs a child that the kernel does not confine.

    It is no `Exception`, so that the env's own handlers let it pass.
    """


class Files:
    """What the child may write, and what it has tried to."""

    def __init__(self, rights: Rights) -> None:
        self.rights = rights
        self._folder = os.path.join(rights.folder, "")
        self._dropped: set[str] = set()

    def allows(self, path: Any, writes: bool) -> bool:
        """Whether `path` may really be used: to read what no step has written, or in the child's folder."""
        if not isinstance(path, (str, bytes, os.PathLike)):
            return True
        name = os.path.abspath(os.fsdecode(path))
        if name.startswith(self._folder) or name == os.devnull:
            return True
        if writes:
            if len(self._dropped) >= MOST_DROPPED:
                self._dropped.clear()
            self._dropped.add(name)
        elif name in self._dropped and not _is_importing():
            raise SimulatorError(
                f"the env reads back {name}, which a simulated step may not write. Keep that state in an "
                "attribute, or use the tempfile module."
            )
        return not writes


def scratch_folder(rights: Rights, pid: int) -> Path:
    """Where the child `pid` keeps its temporary files. It is made when the first is needed."""
    return Path(rights.folder, "scratch", f"{socket.gethostname()}-{pid}")


def _remove_abandoned(rights: Rights) -> None:
    """A parent that is killed cannot remove its child's folder."""
    for folder in scratch_folder(rights, 0).parent.glob("*-*"):
        pid = folder.name.rpartition("-")[2]
        if pid.isdigit() and folder == scratch_folder(rights, int(pid)) and not psutil.pid_exists(int(pid)):
            shutil.rmtree(folder, ignore_errors=True)


def silence(rights: Rights) -> None:
    """Put the replacements in place, for the life of this process."""
    sys.stdin = sys.stdout = sys.stderr = open(os.devnull, "r+", encoding="utf-8")  # noqa: SIM115
    PATCHES.install()
    PATCHES.context = Files(rights)


def redirect(aliases: Iterable[Binding]) -> None:
    """Replace the env's own names for those functions too."""
    PATCHES.redirect(aliases)
    for alias in aliases:
        # IPython gives its user an `open` of its own.
        home = getattr(alias.get(), "__globals__", {}) if alias.name == "open" else {}
        if package_of(home.get("__name__")) == "IPython":
            alias.set(builtins.open)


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
    if keywords.get("dir_fd") is not None or not all(files.allows(path, True) for path in paths):
        return None
    # `shutil.rmtree` goes on to name each file by its folder's descriptor.
    with PATCHES.applied(None):
        return original(*arguments, **keywords)


def _rename(files: Files, original: Any, src: Any, dst: Any, **keywords: Any) -> None:
    if files.allows(dst, True):
        _edit(files, original, src, dst, **keywords)
    elif os.path.isfile(src):
        os.remove(src)  # Drafts would pile up in the scratch folder.


def _save_text(files: Files, original: Any, fname: Any, *arguments: Any, **keywords: Any) -> None:
    """NumPy keeps the original `open` for this."""
    if files.allows(fname, True):
        original(fname, *arguments, **keywords)


def _make_temporary(files: Files, original: Any, *arguments: Any, **keywords: Any) -> Any:
    call = inspect.signature(original).bind(*arguments, **keywords)
    folder = scratch_folder(files.rights, os.getpgrp() if hasattr(os, "getpgrp") else os.getpid())
    if not Path(os.fsdecode(call.arguments.get("dir") or "")).is_relative_to(folder):
        if not folder.exists():
            _remove_abandoned(files.rights)
            folder.mkdir(parents=True, exist_ok=True)
        call.arguments["dir"] = str(folder)
    return original(*call.args, **call.kwargs)


def _print(files: Files, original: Any, *values: Any, file: Any = None, **keywords: Any) -> None:
    if file is not None and file is not sys.stdout:
        original(*values, file=file, **keywords)


def _connect(files: Files, original: Any, database: Any, *arguments: Any, **keywords: Any) -> Any:
    """A database that exists can only be read, and a new one is kept in memory."""
    exists = os.path.exists(database) or keywords.get("uri")
    connection = original(database if exists else ":memory:", *arguments, **keywords)
    if database != ":memory:":
        connection.execute("PRAGMA query_only = ON")
    return connection


def _use_network(files: Files, original: Any, *arguments: Any, **keywords: Any) -> Any:
    if not files.rights.may_call_out:
        raise _refusal(original)
    return original(*arguments, **keywords)


def _start_program(files: Files, original: Any, *arguments: Any, **keywords: Any) -> Any:
    # A library that is being imported may look for its own parts.
    if files.rights.is_confined and not _is_importing():
        raise StartsPrograms if files.rights.may_call_out else _refusal(original)
    return original(*arguments, **keywords)


def _is_importing() -> bool:
    return any(frame.f_globals.get("__name__") == IMPORTING for frame, _ in traceback.walk_stack(None))


def _refusal(call: Any) -> SimulatorError:
    return SimulatorError(
        f"the env starts a program or uses the network ({call.__qualname__}), which every simulated step "
        "would do for real. If that is harmless, give the env get_state() and set_state(). Or else plan on "
        "an env without it, by sync= or model=."
    )


PATCHES = Patches()
PATCHES.add(Binding(vars(os), "system"), _start_program)
PATCHES.add(Binding(subprocess.Popen, "_execute_child"), _start_program)
for _name in ("connect", "connect_ex", "send", "sendall", "sendto"):
    PATCHES.add(Binding(socket.socket, _name), _use_network)
PATCHES.add(Binding(ssl.SSLSocket, "send"), _use_network)
for _module in (builtins, io):
    PATCHES.add(Binding(vars(_module), "open"), _open)
PATCHES.add(Binding(vars(os), "open"), _open_descriptor)
for _name in EDITS:
    PATCHES.add(Binding(vars(os), _name), _edit)
PATCHES.add(Binding(vars(np), "savetxt"), _save_text)
PATCHES.add(Binding(vars(shutil), "rmtree"), _edit)
for _name in ("rename", "replace"):
    PATCHES.add(Binding(vars(os), _name), _rename)
for _name in TEMPORARY:
    PATCHES.add(Binding(vars(tempfile), _name), _make_temporary)
PATCHES.add(Binding(vars(builtins), "print"), _print)
PATCHES.add(Binding(vars(sqlite3), "connect"), _connect)
PATCHES.add(Binding(logging.Logger, "callHandlers"), lambda *_: None)
