"""Playing tasks in local processes or on Ray. Each result is handed back as soon as it is known."""

import _thread
import functools
import os
import secrets
import sys
import tempfile
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import BrokenExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any
from unittest import mock

from stepswarm.agents.evaluation.tasks import Failure, Outcome, Task, play
from stepswarm.envs.streams import tolerant_streams
from stepswarm.planner.support.errors import UserValueError
from stepswarm.planner.support.extras import import_extra

Results = Generator[tuple[Task, Outcome], None, None]
Runner = Callable[[Sequence[Task]], Results]
WATCH_SECONDS = 0.5
DIED = "the process that played this episode died"
RAY_RETRIES, RAY_WINDOW = 2, 1024
# Read when Ray is imported or started: stay on the loopback address, and send no usage statistics.
QUIET_RAY = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}
_TOKEN = secrets.token_hex(32)  # One for the process, because Ray remembers the first that it reads.


@contextmanager
def open_runner(jobs: int, ray: str | None, on_step: Callable[[Task], None]) -> Iterator[Runner]:
    """A function that plays tasks: here, in `jobs` processes, or on Ray, which it joins when first needed."""
    with ExitStack() as stack:
        connect = functools.cache(lambda: stack.enter_context(_connected(ray or "")))

        def run(tasks: Sequence[Task]) -> Results:
            if ray is not None:
                yield from _run_on_ray(tasks, connect())
            elif jobs > 1:
                yield from _run_locally(tasks, jobs)
            else:
                for task in tasks:
                    yield from ((task, outcome) for outcome in play(task, functools.partial(on_step, task)))

        yield run


def _run_locally(tasks: Sequence[Task], jobs: int) -> Results:
    import joblib

    waiting = dict(enumerate(tasks))
    folder = os.getcwd()
    options = {"batch_size": 1, "max_nbytes": None, "initializer": _follow_parent, "initargs": (os.getpid(),)}

    def run(numbers: list[int]) -> Results:
        parallel = joblib.Parallel(jobs, return_as="generator_unordered", **options)
        for number, outcomes in parallel(
            joblib.delayed(_numbered)(number, tasks[number], folder) for number in numbers
        ):
            task = waiting.pop(number)
            yield from ((task, outcome) for outcome in outcomes)

    while waiting:
        try:
            yield from run(list(waiting))
        except BrokenExecutor:
            # One death ends the whole pool. The episodes that were under way are played again one by one.
            for number in list(waiting)[: 2 * jobs]:
                try:
                    yield from run([number])
                except BrokenExecutor as error:
                    died = type(error).__name__ == "TerminatedWorkerError"
                    task = waiting.pop(number)
                    yield task, (task.seeds[0], Failure(DIED if died else str(error)))


def _follow_parent(parent: int) -> None:
    """Have this worker end when `parent` does, even by a signal that cannot be caught."""

    def watch() -> None:
        with suppress(psutil.Error):
            process = psutil.Process(parent)
            while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                time.sleep(WATCH_SECONDS)
        for child in psutil.Process().children(recursive=True):
            with suppress(psutil.Error):
                child.kill()
        os._exit(1)

    import psutil

    # `threading` does not count this one. A simulator leaves the global generators alone if it has company.
    _thread.start_new_thread(watch, ())


def _numbered(number: int, task: Task, folder: str) -> tuple[int, list[Outcome]]:
    # joblib keeps its processes from one comparison to the next, and the user may have moved since.
    os.chdir(folder)
    return number, _play_all(task)


def _play_all(task: Task) -> list[Outcome]:
    # A worker inherits the command's streams, whose reader may have gone.
    with tolerant_streams():
        return list(play(task))


def _run_on_ray(tasks: Sequence[Task], ray: Any) -> Results:
    remote = ray.remote(max_retries=RAY_RETRIES)(_play_all)
    waiting = list(reversed(tasks))
    running = dict[Any, Task]()
    try:
        while waiting or running:
            while waiting and len(running) < RAY_WINDOW:
                task = waiting.pop()
                running[remote.remote(task)] = task
            (done,), _ = ray.wait(list(running))
            task = running.pop(done)
            try:
                outcomes = ray.get(done)
            except ray.exceptions.WorkerCrashedError:
                outcomes = [(task.seeds[0], Failure(DIED))]
            except ray.exceptions.RayError as error:
                outcomes = [(task.seeds[0], Failure(str(error).strip().splitlines()[-1]))]
            yield from ((task, outcome) for outcome in outcomes)
    finally:
        for reference in running:
            ray.cancel(reference, force=True)


@contextmanager
def _connected(address: str) -> Iterator[Any]:
    """Ray, connected. A connection that the user has already made is used, and left open."""
    if sys.modules.get("ray") and sys.modules["ray"].is_initialized():
        yield sys.modules["ray"]
    elif address == "local":
        with private_ray() as ray:
            yield ray
    else:
        ray = import_extra("ray", "ray")
        try:
            ray.init(address, log_to_driver=False, logging_level="ERROR")
        except (ConnectionError, RuntimeError) as error:
            raise UserValueError(f"cannot connect to Ray at {address!r}: {error}") from error
        try:
            yield ray
        finally:
            ray.shutdown()


@contextmanager
def private_ray() -> Iterator[Any]:
    """Ray, connected to a new cluster on this machine that contacts no other."""
    with tempfile.TemporaryDirectory() as home, mock.patch.dict(os.environ, QUIET_RAY):
        ray = import_extra("ray", "ray")
        # A count of 0 turns off the detection of an accelerator, which may ask a cloud's metadata service.
        names = import_extra("ray._private.accelerators", "ray").get_all_accelerator_resource_names()
        # Even with statistics off, Ray asks three clouds where it is, unless this file is in its home.
        Path(home, "ray_bootstrap_config.yaml").write_text("max_workers: 0\n")
        # Ray would put a new access token in that home, but workers get the real home back.
        if "RAY_AUTH_TOKEN_PATH" not in os.environ:
            os.environ.setdefault("RAY_AUTH_TOKEN", _TOKEN)
        for_workers = {"HOME": str(Path.home()), "PYTHONPATH": os.pathsep.join(sys.path)}
        try:
            with mock.patch.dict(os.environ, HOME=home):
                ray.init(
                    "local",
                    include_dashboard=False,
                    num_gpus=0,
                    resources={name: 0 for name in names if name != "GPU"},
                    runtime_env={"env_vars": for_workers},
                    log_to_driver=False,
                    logging_level="ERROR",
                )
            yield ray
        finally:
            ray.shutdown()
