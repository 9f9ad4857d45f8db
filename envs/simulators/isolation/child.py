"""Starting, watching and stopping a child process, from the user's side."""

import os
import pickle
import shutil
import signal
import socket
import subprocess
import sys
import threading
import warnings
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

import psutil

from stepswarm.envs.simulators.base import SimulatorError
from stepswarm.envs.simulators.isolation import host
from stepswarm.envs.simulators.isolation.channel import Channel
from stepswarm.envs.simulators.isolation.confinement import Rights
from stepswarm.envs.simulators.isolation.files import scratch_folder

TIMEOUT_VARIABLE = "STEPSWARM_STEP_TIMEOUT"
TIMEOUT_SECONDS = 30.0  # For one step. A search takes thousands, so a slower env could hardly be planned on.
DEADLOCK_SECONDS = 4.0  # With no use of a processor, after which a fork is taken to wait for a lost thread.
TICK_SECONDS = 0.5  # Silence is counted in these, so that time spent suspended does not count.
BOOT = (
    "import pickle, sys; sys.path[:], start = pickle.load(sys.stdin.buffer); "
    f"import {host.__name__} as host; host.run_spawned(*pickle.loads(start))"
)


class ChildLost(SimulatorError):
    """The child has died, or hangs."""


class Deadlocked(Exception):
    """A fork waits for one of the parent's threads, none of which it has. A spawned child would not."""


def can_fork(packages: Callable[[], set[str]]) -> bool:
    """Whether a fork can step an env. `packages` gives those that the env uses.

    Once these libraries have started their threads or their devices, a fork cannot use them.
    """
    jax = sys.modules.get("jax._src.xla_bridge")
    cuda = sys.modules.get("torch.cuda")
    numba = sys.modules.get("numba.np.ufunc.parallel")
    started = {
        "jax": jax is not None and jax.backends_are_initialized(),
        "torch": cuda is not None and cuda.is_initialized(),
        "numba": getattr(numba, "_threading_layer", None) == "omp",
    }
    unsafe = {name for name, has_started in started.items() if has_started}
    unsafe |= {"jaxlib"} if "jax" in unsafe else set()
    return sys.platform == "linux" and (not unsafe or unsafe.isdisjoint(packages()))


def step_timeout() -> float:
    """The seconds for which a child may be silent."""
    text = os.environ.get(TIMEOUT_VARIABLE, TIMEOUT_SECONDS)
    with suppress(ValueError):
        if float(text) > 0:
            return float(text)
    raise ValueError(f"{TIMEOUT_VARIABLE} must be a positive number of seconds, not {text!r}")


@dataclass
class Running:
    """What has to be released when a child stops. It refers to no `Child`, so that one can be collected."""

    rights: Rights
    owner: int = field(default_factory=os.getpid)
    pid: int | None = None
    spawned: subprocess.Popen[bytes] | None = None
    sockets: list[socket.socket] = field(default_factory=list)

    def stop(self) -> int | None:
        """Kill the child and all that it has started, and return its exit code. This may be repeated."""
        code = None
        # A process that the user forks inherits this object, and not the child.
        if self.pid is not None and self.owner == os.getpid():
            with suppress(OSError, AttributeError):
                os.killpg(self.pid, signal.SIGKILL)
            if self.spawned is not None:
                self.spawned.kill()
                code = self.spawned.wait()
            else:
                with suppress(ProcessLookupError, ChildProcessError):
                    os.kill(self.pid, signal.SIGKILL)
                    code = os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])
            scratch = scratch_folder(self.rights, self.pid)
            self.pid = None
            shutil.rmtree(scratch, ignore_errors=True)
        for end in self.sockets:
            end.close()
        return code


class Child:
    """A process that answers requests. It ends with this object, and with the user's process."""

    def __init__(self, rights: Rights) -> None:
        self._running = Running(rights)
        self._timeout = step_timeout()
        self._silent_seconds = self._idle_seconds = self._processor_seconds = 0.0
        self._finalizer = weakref.finalize(self, self._running.stop)

    def start(self, inherited: dict[Any, Any] | None) -> None:
        """Fork, and give the child the `inherited` objects by label; or with None, spawn a new Python."""
        ours, theirs = socket.socketpair()
        # Nothing is ever sent on the second pair. The child learns from it that this process has ended.
        held, lifeline = socket.socketpair()
        self._running.sockets += [ours, held]
        ours.settimeout(min(TICK_SECONDS, self._timeout))
        child = weakref.proxy(self)
        self._channel = Channel(ours, lambda: child._note_silence())
        with theirs, lifeline, _signals_deferred():
            if inherited is None:
                self._spawn(theirs, lifeline)
            else:
                self._fork(theirs, lifeline, inherited)

    def _fork(self, end: socket.socket, lifeline: socket.socket, inherited: dict[Any, Any]) -> None:
        with warnings.catch_warnings():
            # Python and JAX warn of other threads. The child renews their locks, and a deadlock is noticed.
            warnings.filterwarnings("ignore", r".*\bfork\(\)")
            pid = os.fork()
            if pid == 0:
                try:
                    host.run_forked(end, lifeline, self._running.rights, self._running.owner, inherited)
                finally:
                    os._exit(1)
        self._running.pid = pid

    def _spawn(self, end: socket.socket, lifeline: socket.socket) -> None:
        is_windows = sys.platform == "win32"
        descriptors = [] if is_windows else [end.fileno(), lifeline.fileno()]
        # This process's hash seed cannot be read. A fixed one keeps the order of sets repeatable.
        variables = {"PYTHONHASHSEED": "0", **os.environ}
        python = sys.executable
        if is_windows:
            # A venv's Python starts another process, and sockets are shared with one process alone.
            variables["__PYVENV_LAUNCHER__"] = python
            python = vars(sys)["_base_executable"]
        spawned = self._running.spawned = subprocess.Popen(
            [python, "-P", "-c", BOOT],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            pass_fds=descriptors,
            env=variables,
            start_new_session=True,
        )
        self._running.pid = spawned.pid
        shared = [getattr(each, "share")(spawned.pid) for each in (end, lifeline) if is_windows]  # noqa: B009
        start = pickle.dumps((descriptors + shared, self._running.rights, os.getpid()))
        assert spawned.stdin is not None
        with spawned.stdin as pipe:
            pipe.write(pickle.dumps((sys.path, start)))

    @property
    def is_ours(self) -> bool:
        """False once it is stopped, and in a process that the user has forked since it was started."""
        return self._running.pid is not None and self._running.owner == os.getpid()

    def ask(self, request: bytes) -> bytes:
        """The reply. Raises `ChildLost` or `Deadlocked`."""
        try:
            self._silent_seconds = self._idle_seconds = 0.0
            self._channel.send(request)
            while not (reply := self._channel.receive()):
                self._silent_seconds = self._idle_seconds = 0.0
        except (EOFError, ConnectionError):
            raise ChildLost(
                f"the child process that simulates the env died, {_describe(self._running.stop())}. If a "
                'step of the env crashed it, simulator="unguarded" shows where.'
            ) from None
        return reply

    def _note_silence(self) -> None:
        tick = min(TICK_SECONDS, self._timeout)
        self._silent_seconds += tick
        if self._silent_seconds >= self._timeout:
            raise ChildLost(
                f"a copy of the env hangs: one step or reset has run for {self._timeout:g} seconds. It may "
                'be in an endless loop, or wait for another thread: simulator="unguarded" shows where. If '
                f"it is only slow, set the environment variable {TIMEOUT_VARIABLE} to more seconds."
            ) from None
        if self._running.spawned is None:
            with suppress(psutil.Error):
                used = sum(psutil.Process(self._running.pid).cpu_times()[:4])
                self._idle_seconds = self._idle_seconds + tick if used == self._processor_seconds else 0.0
                self._processor_seconds = used
        if self._idle_seconds >= DEADLOCK_SECONDS:
            raise Deadlocked

    def stop(self) -> None:
        self._running.stop()
        self._finalizer.detach()


def _describe(code: int | None) -> str:
    if code is not None and code < 0:
        return f"of the signal {-code} ({signal.strsignal(-code)})"
    return f"with exit code {code}"


@contextmanager
def _signals_deferred() -> Iterator[None]:
    """Run signal handlers only after this block.

    Python drops an exception that is raised in the hooks of a fork, and with it a Ctrl-C.
    """
    is_main = threading.current_thread() is threading.main_thread()
    handlers = {number: signal.getsignal(number) for number in signal.valid_signals() if is_main}
    handled: dict[int, Any] = {number: handler for number, handler in handlers.items() if callable(handler)}
    deferred: list[int] = []
    is_deferring = True

    def defer(number: int, frame: Any) -> None:
        if is_deferring:
            deferred.append(number)
        else:
            # Another handler has raised before this one was put back.
            signal.signal(number, handled[number])
            handled[number](number, frame)

    try:
        for number in handled:
            signal.signal(number, defer)
        yield
    finally:
        is_deferring = False
        for number, handler in handled.items():
            signal.signal(number, handler)
        for number in deferred:
            handled[number](number, None)
