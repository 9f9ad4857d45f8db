"""The processes that hold an env's states. Each is a fork of the last, and the first of the user's process.

The child keeps the root, which it never steps. A worker holds one later state, and moves on from it.
"""

import copy
import itertools
import os
import pickle
import signal
from collections.abc import Callable
from multiprocessing.connection import Connection, Pipe
from typing import Any, NamedTuple

import numpy as np

from stepswarm.envs.inspection.conventions import mask_source, read_costs, read_mask, reset_env, step_env
from stepswarm.envs.inspection.wrappers import read_stack
from stepswarm.envs.simulators.base import Info, SimulatorError
from stepswarm.envs.simulators.copy.process import PROCESS
from stepswarm.envs.simulators.copy.proxies import GeneratorProxies, is_seedable
from stepswarm.envs.simulators.copy.stepper import Move
from stepswarm.envs.simulators.copy.verification import random_action
from stepswarm.envs.simulators.forks.survey import reachable, recorded_table
from stepswarm.envs.simulators.isolation.host import Host
from stepswarm.planner.simulation.actions import ActionCodec
from stepswarm.planner.support.arrays import Flags, Floats

ROOT = -1  # In place of a worker's number, the child.
ENV, CODEC = range(2)  # The labels of what the child inherits.
FORK, STEP, EXIT = range(3)
MOST_WORKERS = 192  # Alive at once. Each holds a few megabytes of its own, and takes two descriptors.


class Job(NamedTuple):
    """`worker`, which is `source` or a new fork of it, takes the actions `rows` (steps, width)."""

    source: int
    worker: int
    rows: Floats
    noise: list[float]


class Findings(NamedTuple):
    """What a fork has shown, in `steps`: whether the env draws at random, and any table of recorded data."""

    steps: int
    is_random: bool
    table: str | None


class Server:
    """The env as it was inherited, with generators that follow the planner's noise."""

    def __init__(self, env: Any, codec: ActionCodec, cost_names: tuple[str, ...]) -> None:
        self._layers = read_stack(env, whole=True).simulated
        for outer, inner in itertools.pairwise(self._layers):
            outer.env = inner
        base = self._layers[-1]
        vars(base)["render_mode"] = None
        self._proxies = GeneratorProxies()
        if getattr(base, "_np_random", None) is None:
            base._np_random = self._proxies.generator
        self._borrow_generators()
        self._codec = codec
        self._cost_names = cost_names
        self._mask_source = mask_source(self._layers[0])
        # A confined process cannot pass a descriptor on, so each inherits the connections of all.
        self._ours, self._theirs = zip(*(Pipe() for _ in range(MOST_WORKERS)), strict=True)
        signal.signal(
            signal.SIGCHLD, signal.SIG_IGN
        )  # So that nothing need wait for a worker that has ended.

    def _borrow_generators(self) -> None:
        self._proxies.borrow(filter(is_seedable, reachable(self._layers)))

    def run(self, jobs: list[Job], dropped: list[int], n_cores: int) -> list[Move]:
        for number in dropped:
            self._ours[number].send((EXIT,))
        for number in dropped:
            self._receive(self._ours[number])
        # All forks come first, since a worker that has stepped no longer holds the state.
        for job in jobs:
            if job.worker != job.source:
                self._fork(job.source, job.worker)
        moves = []
        for start in range(0, len(jobs), n_cores):
            for job in jobs[start : start + n_cores]:
                self._ours[job.worker].send((STEP, job.rows.tolist(), job.noise))
            moves += [self._receive(self._ours[job.worker]) for job in jobs[start : start + n_cores]]
        return moves

    def _fork(self, source: int, worker: int) -> None:
        if source != ROOT:
            self._ours[source].send((FORK, worker))
        elif os.fork() == 0:
            self._serve(worker)

    def _receive(self, connection: Connection) -> Any:
        try:
            reply = connection.recv()
        except (EOFError, OSError):
            raise SimulatorError("a fork of the env has died in a step") from None
        if isinstance(reply, str):
            raise SimulatorError(reply)
        return reply

    def _serve(self, worker: int) -> None:
        """The life of a worker, and of its forks."""
        try:
            with self._proxies.batch(0.0, learn=False):
                while True:
                    kind, *details = self._theirs[worker].recv()
                    if kind == STEP:
                        self._theirs[worker].send_bytes(_reply(self._play, *details))
                    elif kind == EXIT:
                        self._theirs[worker].send(None)
                        os._exit(0)
                    elif os.fork() == 0:
                        (worker,) = details
        finally:
            os._exit(0)

    def _play(self, rows: list[Any], noise: list[float]) -> Move:
        rewards = []
        for action, draw in zip(self._codec.decode_all(np.array(rows)), noise, strict=True):
            self._proxies.roll(draw)
            PROCESS.note_progress()  # The child only waits meanwhile, which would look like a deadlock.
            observation, reward, terminated, truncated, info = step_env(self._layers[0], action)
            rewards.append(reward)
            if terminated or truncated:
                break
        mask = (
            None if terminated or truncated else read_mask(self._codec, observation, info, self._mask_source)
        )
        terminated |= mask is not None and not self._codec.has_action(mask[None])[0]
        return Move(rewards, observation, terminated, truncated, mask, read_costs(info, self._cost_names))

    def in_fork(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """`function(*arguments)`, in a fork that then ends."""
        ours, theirs = Pipe()
        with ours:
            with theirs:
                if os.fork() == 0:
                    try:
                        theirs.send_bytes(_reply(function, *arguments))
                    finally:
                        os._exit(0)
            return self._receive(ours)

    def root_mask(self) -> Flags | None:
        return (
            None
            if self._mask_source is None
            else self.in_fork(read_mask, self._codec, None, None, self._mask_source)
        )

    def reseed_at_each_step(self) -> None:
        self._proxies.use_all()

    def survey(self, observation: Any, mask: Flags | None, n_steps: int) -> Findings:
        """Take random steps from here, and again after a reset. It changes the env, so it needs `in_fork`."""
        table = recorded_table(reachable(self._layers))
        rng = np.random.default_rng(0)
        steps = 0
        with self._proxies.batch(0.0):
            steps += self._walk(observation, mask, n_steps // 2, rng)
            observation, info = reset_env(self._layers[0], None)
        is_random = bool(self._proxies.used)
        # The reset may have made new generators, which have been drawn from already.
        known = set(map(id, self._proxies.generators()))
        is_random |= any(is_seedable(each) and id(each) not in known for each in reachable(self._layers))
        with self._proxies.batch(0.0):
            steps += self._walk(
                observation, read_mask(self._codec, observation, info, self._mask_source), n_steps // 2, rng
            )
        return Findings(steps, is_random or bool(self._proxies.used), table)

    def _walk(self, observation: Any, mask: Flags | None, n_steps: int, rng: np.random.Generator) -> int:
        for step in range(n_steps):
            row = self._codec.encode(random_action(self._codec, mask, observation, rng))
            move = self._play([row], [rng.random()])
            if move.terminated or move.truncated:
                return step + 1
            observation = copy.copy(move.features)
            mask = move.mask
        return n_steps


def _reply(function: Callable[..., Any], *arguments: Any) -> bytes:
    try:
        return pickle.dumps(function(*arguments))
    except Exception as error:  # The env's own code may raise anything.
        return pickle.dumps(f"a fork of the env failed with {error!r}")


def begin(
    host: Host, cost_names: tuple[str, ...], observation: Any, info: Info | None, n_steps: int | None
) -> tuple[Flags | None, Findings | None]:
    """The root's mask; and with `n_steps`, what a survey of that length finds."""
    codec = host.known[CODEC]
    server = host.objects["server"] = Server(host.known[ENV], codec, cost_names)
    mask = read_mask(codec, observation, info, None)
    mask = server.root_mask() if mask is None else mask
    findings = None if n_steps is None else server.in_fork(server.survey, observation, mask, n_steps)
    server.reseed_at_each_step()
    return mask, findings


def run(host: Host, jobs: list[Job], dropped: list[int], n_cores: int) -> list[Move]:
    server: Server = host.objects["server"]
    return server.run(jobs, dropped, n_cores)
