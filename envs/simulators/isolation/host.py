"""The life of the child process: it cuts itself off, and then answers requests until its parent ends."""

import gc
import os
import pickle
import signal
import socket
import sys
import threading
import time
import traceback
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import psutil
from threadpoolctl import threadpool_limits

from stepswarm.envs.simulators.base import SimulatorError
from stepswarm.envs.simulators.copy import proxies
from stepswarm.envs.simulators.copy.process import PROCESS
from stepswarm.envs.simulators.copy.serializer import LOCKS
from stepswarm.envs.simulators.isolation import confinement, files, transport
from stepswarm.envs.simulators.isolation.channel import Channel
from stepswarm.envs.simulators.isolation.confinement import Rights

PROGRESS_SECONDS = 0.1  # Between two reports that steps are being taken.
WATCH_SECONDS = 0.5  # Between two looks at the parent.


class Host:
    """What the functions that are called in the child share. Each takes it as its first argument.

    Attributes:
        env: The mirror of the user's env.
        objects: Whatever those functions keep between calls, by name.
        known: The objects that both processes have, by label.
    """

    def __init__(self, env: Any = None, known: dict[Any, Any] | None = None) -> None:
        self.env = env
        self.objects: dict[str, Any] = {}
        self.known = known or {}


class Request(NamedTuple):
    """Calls to make in turn, each packed as (function, arguments). The reply is the last one's result.

    Attributes:
        forgotten: Labels that are no longer needed.
    """

    calls: list[bytes]
    forgotten: list[Any]


class Failure(NamedTuple):
    """The reply to a request that raised `error`."""

    error: BaseException
    traceback: str


class NotReceived(SimulatorError):
    """The child could not rebuild something that was sent to it."""


def run_forked(
    end: socket.socket, lifeline: socket.socket, rights: Rights, parent: int, inherited: dict[Any, Any]
) -> None:
    os.setsid()
    # A collection would copy all shared pages, and run the finalizers of the user's objects.
    gc.freeze()
    sys.settrace(None)
    sys.setprofile(None)
    signal.set_wakeup_fd(-1)
    for number in signal.valid_signals():
        if callable(signal.getsignal(number)):
            signal.signal(number, signal.SIG_DFL)
    confinement.detach_from_parent({end.fileno(), lifeline.fileno()})
    _do_without_threads(inherited.values())
    # Nothing that was inherited is ever freed, since its finalizer may act on something of the user's.
    _serve(end, lifeline, rights, parent, dict(inherited))


def run_spawned(ends: list[Any], rights: Rights, parent: int) -> None:
    """`ends` are the channel and the lifeline, as descriptors or in the form that Windows shares."""
    end, lifeline = (
        socket.socket(fileno=each) if isinstance(each, int) else getattr(socket, "fromshare")(each)  # noqa: B009
        for each in ends
    )
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    try:
        _serve(end, lifeline, rights, parent, {})
    finally:
        os._exit(1)


def _do_without_threads(inherited: Iterable[Any]) -> None:
    """A fork has none of its parent's other threads. Nothing may wait for them."""
    for value in inherited:
        if type(value) in LOCKS:
            value._at_fork_reinit()
        elif isinstance(value, ThreadPoolExecutor):
            ThreadPoolExecutor.__init__(value, value._max_workers)
    if "torch" in sys.modules:
        sys.modules["torch"].set_num_threads(1)
    threadpool_limits(1, "openmp")


def _serve(
    end: socket.socket, lifeline: socket.socket, rights: Rights, parent: int, known: dict[Any, Any]
) -> None:
    _end_with_parent(lifeline, parent)
    end.settimeout(None)
    channel = Channel(end)
    host = Host(known=known)
    confinement.confine(rights)
    files.silence(rights)
    proxies.PATCHES.install()
    PROCESS.is_child = True
    PROCESS.note_progress = _Progress(channel).note
    while True:
        channel.send(_answer(host, pickle.loads(channel.receive())))


def _end_with_parent(lifeline: socket.socket, parent: int) -> None:
    if sys.platform == "linux":
        import fcntl

        # The kernel kills our process group when the other end closes, even if a step holds the interpreter.
        fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpgrp())
        fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)

    def watch() -> None:
        # Elsewhere, and if a process that the user has forked holds the other end too.
        process = psutil.Process(parent) if sys.platform == "win32" else None
        while os.getppid() == parent if process is None else process.is_running():
            time.sleep(WATCH_SECONDS)
        if process is None:
            os.killpg(0, signal.SIGKILL)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


class _Progress:
    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._due = 0.0
        self._pid = os.getpid()

    def note(self) -> None:
        if (now := time.monotonic()) >= self._due:
            self._due = now + PROGRESS_SECONDS
            # A worker that was forked from the child must not write between its messages.
            if os.getpid() == self._pid:
                self._channel.send(b"")


def _answer(host: Host, request: Request) -> bytes:
    for label in request.forgotten:
        host.known.pop(label, None)
    result = None
    try:
        for call in request.calls:
            try:
                function, arguments = transport.unpack(call, host.known)
            except Exception as error:  # An object's own unpickling code may raise anything.
                raise NotReceived(f"{error!r} in the child process") from error
            result = function(host, *arguments)
        return transport.pack_reply(result, host.known)
    except BaseException as error:  # The env may even call `sys.exit`.
        return _pack_failure(error, host.known)


def _pack_failure(error: BaseException, known: dict[Any, Any]) -> bytes:
    text = "".join(traceback.format_exception(error))
    if isinstance(error, (Exception, files.StartsPrograms)):
        try:
            reply = transport.pack_reply(Failure(error, text), known)
            transport.unpack(reply, known)
            return reply
        except Exception:  # Many exceptions cannot be pickled, or rebuilt from their arguments.
            pass
    return transport.pack_reply(Failure(SimulatorError(f"a copy of the env raised {error!r}"), text), known)
