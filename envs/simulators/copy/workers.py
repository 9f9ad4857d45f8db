"""Stepping snapshots in several processes.

Workers are forked for a copy, so they inherit it and everything that it shares, whether or not
that can be pickled. Only snapshots and actions cross the pipes.
"""

import gc
import math
import multiprocessing
import pickle
import signal
import time
import weakref
from collections.abc import Sequence
from multiprocessing.connection import Connection, wait
from typing import Any

from stepswarm.envs.simulators.base import SimulatorError, StaleRoot
from stepswarm.envs.simulators.copy.env_copy import EnvCopy, Snapshot
from stepswarm.envs.simulators.copy.stepper import Job, Move, Stepper

LEAST_SHARED_STEP_SECONDS = 2e-4  # A decision on quicker steps is too short to repay its forks.
LEAST_SHARED_SECONDS = 2e-3  # For a batch, which has to wake each worker.
SENDINGS_A_JOB = 3  # A job is shared if it takes longer than sending its state so many times.


def can_fork() -> bool:
    return "fork" in multiprocessing.get_all_start_methods()


class Payoff:
    """Whether workers would save time. It goes by the clock, which is safe since they change no result."""

    def __init__(self) -> None:
        self._step_seconds = 0.0
        self._sending_seconds: float | None = None

    def run(self, stepper: Stepper, jobs: Sequence[Job]) -> list[tuple[Move, Snapshot]]:
        """`stepper.run(jobs)`, timed."""
        n_before = stepper.steps
        started = time.process_time()
        results = stepper.run(jobs)
        if len(jobs) > 1:
            self._step_seconds = (time.process_time() - started) / max(1, stepper.steps - n_before)
            if self._sending_seconds is None and self._step_seconds > LEAST_SHARED_STEP_SECONDS:
                self._sending_seconds = _time_to_send(results[-1])
        return results

    def is_worth_sharing(self, jobs: Sequence[Job]) -> bool:
        if self._sending_seconds is None:
            return False
        seconds = self._step_seconds * sum(len(actions) for _, actions, _ in jobs)
        return seconds > max(LEAST_SHARED_SECONDS, SENDINGS_A_JOB * self._sending_seconds * len(jobs))


def _time_to_send(result: tuple[Move, Snapshot]) -> float:
    move, snapshot = result
    started = time.process_time()
    try:
        snapshot.env_copy.unpack(snapshot.env_copy.pack(snapshot))
        pickle.loads(pickle.dumps(move))
    except Exception:  # An object's own pickling code may raise anything.
        return math.inf
    return time.process_time() - started


class Workers:
    """This process and `count` - 1 others, which step snapshots of `env_copies`, as `Stepper.run` does."""

    def __init__(self, stepper: Stepper, env_copies: list[EnvCopy], count: int) -> None:
        self._env_copies = env_copies
        self._stepper = stepper
        self._pipes: list[Connection] = []
        self._processes: list[Any] = []
        # Also runs if the agent is dropped without being closed, and when Python exits.
        self.close = weakref.finalize(self, _stop, self._processes, self._pipes)
        context = multiprocessing.get_context("fork")
        for _ in range(count - 1):
            ours, theirs = context.Pipe()
            self._pipes.append(ours)
            process = context.Process(target=self._serve, args=(theirs,), daemon=True)
            process.start()
            self._processes.append(process)
            theirs.close()

    def adopt(self, env_copies: list[EnvCopy]) -> bool:
        """Go on with `env_copies`, if the workers have them, or one that can stand in for the only one."""
        if not self.close.alive:
            return False
        if not set(env_copies) <= set(self._env_copies):
            self._check(patience=0)
            setups = [each.setup for each in (*env_copies, *self._env_copies)]
            if len(setups) > 2 or setups[0] is None or setups[0] != setups[1]:
                return False
            self._env_copies = env_copies
        return True

    def _check(self, patience: float) -> None:
        """Raise if a worker has died, or dies within `patience` seconds."""
        ended = wait([process.sentinel for process in self._processes], timeout=patience)
        for process in self._processes:
            if process.sentinel in ended:
                process.join()  # Its pipes close a moment before it has an exit code.
                code = process.exitcode
                self.close()
                raise SimulatorError(f"a worker process died, with exit code {code}")

    def run(self, jobs: Sequence[Job]) -> list[tuple[Move, Snapshot]]:
        stepper = self._stepper
        count = len(self._pipes) + 1
        places = {env_copy: place for place, env_copy in enumerate(self._env_copies)}
        try:
            for index, pipe in enumerate(self._pipes, start=1):
                packed = [
                    (places[job[0].env_copy], job[0].env_copy.pack(job[0]), *job[1:])
                    for job in jobs[index::count]
                ]
                pipe.send((packed, list(stepper.proxies.used)))
            own, stale = _attempt(stepper, jobs[::count])
            replies = [self._receive(pipe) for pipe in self._pipes]
        except (EOFError, OSError):
            self._check(patience=5)
            self.close()
            raise
        except BaseException:
            # After Ctrl-C or an error, other replies may be on their way, and could not be told apart.
            self.close()
            raise
        results: list[Any] = [None] * len(jobs)
        for _, reason, writes, steps, masked, usage in replies:
            stale = stale or reason
            stepper.writes.update(writes)
            stepper.steps += steps
            stepper.masked |= masked
            stepper.proxies.note_usage(usage)
        if stale is not None:
            raise StaleRoot(stale)
        results[::count] = own
        for index, (moves, *_) in enumerate(replies, start=1):
            results[index::count] = [
                (move, job[0].env_copy.unpack(packed))
                for job, (move, packed) in zip(jobs[index::count], moves, strict=True)
            ]
        return results

    def _receive(self, pipe: Connection) -> Any:
        if pipe not in wait([pipe, *(process.sentinel for process in self._processes)]):
            raise EOFError
        reply = pipe.recv()
        if isinstance(reply, str):
            raise SimulatorError(reply)
        return reply

    def _serve(self, pipe: Connection) -> None:
        # Ctrl-C is the parent's to handle. With its ends of the pipes closed, we also notice if it is killed.
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        self.close.detach()
        gc.freeze()  # A collection would touch, and so copy, all the memory that we share with the parent.
        for inherited in self._pipes:
            inherited.close()
        stepper = self._stepper
        try:
            while True:
                jobs, usage = pipe.recv()
                stepper.proxies.note_usage(usage)
                stepper.steps = 0
                try:
                    results, stale = _attempt(
                        stepper,
                        [(self._env_copies[place].unpack(packed), *rest) for place, packed, *rest in jobs],
                    )
                    moves = [(move, snapshot.env_copy.pack(snapshot)) for move, snapshot in results]
                    reply = pickle.dumps(
                        (
                            moves,
                            stale,
                            stepper.writes,
                            stepper.steps,
                            stepper.masked,
                            list(stepper.proxies.used),
                        )
                    )
                except Exception as error:
                    reply = pickle.dumps(f"in a worker process: {error}")
                pipe.send_bytes(reply)
        except (EOFError, OSError):
            return


def _attempt(stepper: Stepper, jobs: Sequence[Job]) -> tuple[list[tuple[Move, Snapshot]], str | None]:
    """The results; or none, and why the root is stale."""
    try:
        return stepper.run(jobs), None
    except StaleRoot as stale:
        return [], str(stale)


def _stop(processes: list[Any], pipes: list[Connection]) -> None:
    for process in processes:
        process.kill()
    for process in processes:
        process.join()
    for pipe in pipes:
        pipe.close()
    processes.clear()
