"""The simulator for an env that neither pickle nor `copy.deepcopy` can copy, such as a SimPy model.

A fork is an exact copy of anything. The user's process is forked at each decision, and each rollout runs in
a fork of that. A state whose process has moved on is reached again by replaying its steps from the root.
"""

import pickle
import weakref
from collections import Counter, deque
from typing import Any, NamedTuple

import numpy as np

from stepswarm.envs.inspection.difference import first_difference
from stepswarm.envs.inspection.wrappers import read_stack
from stepswarm.envs.simulators.base import ROUNDING, Env, EnvSimulator, Info, SimulatorError, default_cores
from stepswarm.envs.simulators.copy.features import stack_features
from stepswarm.envs.simulators.copy.stepper import Move
from stepswarm.envs.simulators.forks import hosted
from stepswarm.envs.simulators.forks.hosted import MOST_WORKERS, ROOT, Job
from stepswarm.envs.simulators.hidden.report import masks_in
from stepswarm.envs.simulators.isolation import child, transport
from stepswarm.envs.simulators.isolation.host import Failure, Request
from stepswarm.envs.simulators.isolation.remote import default_rights
from stepswarm.planner import Outcome, Root
from stepswarm.planner.support.arrays import Floats, Integers, States

SURVEYED_STEPS = 64
KEPT_ROOTS = 2  # The last decision's plan may still be read.


class History(NamedTuple):
    """The steps from the root to a state: those to an `earlier` one, and then `rows` (steps, width)."""

    earlier: "History | None"
    rows: Floats
    noise: list[float]


class ForkState:
    """A state of `family`. It showed `view`, and the process `worker` holds it unless that is None."""

    def __init__(self, family: "Family", history: History | None, worker: int | None, view: Any) -> None:
        self.family = family
        self.history = history
        self.worker = worker
        self.view = view


class Family:
    """The processes that descend from one fork of the user's."""

    def __init__(self, env: Env, codec: Any) -> None:
        self._child: child.Child | None = child.Child(default_rights())
        self._child.start({hosted.ENV: env, hosted.CODEC: codec})
        self._free = list(range(MOST_WORKERS))
        self._holders: dict[int, weakref.ref[ForkState]] = {}  # By worker, the least recently used first.

    def __reduce__(self) -> Any:
        return type(None), ()

    def call(self, function: Any, *arguments: Any) -> Any:
        if self._child is None or not self._child.is_ours:
            raise SimulatorError(
                "the fork that held these states has ended: plan from the env's present state"
            )
        try:
            request = pickle.dumps(Request([pickle.dumps((function, arguments))], []))
            reply = transport.unpack(self._child.ask(request), {})
            if type(reply) is Failure:
                raise reply.error
        except BaseException as error:
            self.stop()
            if isinstance(error, child.Deadlocked):
                raise SimulatorError(
                    "a fork of the env has died, or waits for a thread that it lacks"
                ) from None
            raise
        return reply

    def advance(
        self, states: list[ForkState], steps: list[tuple[Floats, list[float]]], n_cores: int
    ) -> tuple[list[tuple[Move, ForkState]], int]:
        """Take `steps` from each of `states`. Returns the moves with their states, and the steps replayed."""
        n_left = Counter(map(id, states))
        dropped = self._drop(MOST_WORKERS - len(states), {state.worker for state in states})
        jobs = []
        for state, (rows, noise) in zip(states, steps, strict=True):
            n_left[id(state)] -= 1
            if state.worker is None:
                jobs.append(Job(ROOT, self._free.pop(), *_all_steps(History(state.history, rows, noise))))
            elif state.worker == ROOT or n_left[id(state)]:
                jobs.append(Job(state.worker, self._free.pop(), rows, noise))
            else:
                jobs.append(Job(state.worker, state.worker, rows, noise))
                del self._holders[state.worker]
                state.worker = None
        moves = self.call(hosted.run, jobs, dropped, n_cores)
        results = []
        n_replayed = 0
        for state, (rows, noise), job, move in zip(states, steps, jobs, moves, strict=True):
            n_earlier = len(job.noise) - len(noise)
            n_replayed += n_earlier
            if len(move.rewards) <= n_earlier:
                raise SimulatorError(
                    "a fork of the env does not replay: its episode has ended at another step"
                )
            reached = ForkState(self, History(state.history, rows, noise), job.worker, move.features)
            self._holders[job.worker] = weakref.ref(reached)
            results.append((move._replace(rewards=move.rewards[n_earlier:]), reached))
        return results, n_replayed

    def _drop(self, most: int, needed: set[int | None]) -> list[int]:
        """Give up the workers whose states are no longer held; and the oldest, until `most` are left."""
        dropped = []
        for is_forced in (False, True):
            for worker, holder in list(self._holders.items()):
                state = holder()
                if state is None or (is_forced and len(self._holders) > most and worker not in needed):
                    dropped.append(worker)
                    del self._holders[worker]
                    if state is not None:
                        state.worker = None
        self._free += dropped
        return dropped

    def keep_only_root(self) -> None:
        if self._child is not None and self._child.is_ours:
            self.call(hosted.run, [], self._drop(0, set()), 1)

    def stop(self) -> None:
        if self._child is not None:
            self._child.stop()
        self._child = None


def _all_steps(last: History) -> tuple[Floats, list[float]]:
    parts = [last]
    while parts[-1].earlier is not None:
        parts.append(parts[-1].earlier)
    parts.reverse()
    return np.concatenate([part.rows for part in parts]), [draw for part in parts for draw in part.noise]


class ForkSimulator(EnvSimulator):
    """A state is a `ForkState`. Nothing in a fork can be drawn anew, so hidden state has to be granted."""

    name = "fork"
    default_budget = 4096
    step_nanoseconds = 300_000
    most_states = MOST_WORKERS // 2
    transient = ("_families",)

    def __init__(self, env: Env) -> None:
        super().__init__(env)
        self.random = False
        self._families = deque[Family]()
        self._n_cores = default_cores()
        self._is_masked = False

    @property
    def observes_as_player(self) -> bool:
        return True

    def use_workers(self, count: int) -> None:
        self._n_cores = count

    def _fork(self) -> Family:
        read_stack(self.env).require_reset()
        if not child.can_fork(lambda: set()):
            raise SimulatorError("the env can only be simulated in forks, and those need Linux")
        while len(self._families) >= KEPT_ROOTS:
            self._families.popleft().stop()
        for family in self._families:
            family.keep_only_root()
        self._families.append(Family(self.env, self.codec))
        return self._families[-1]

    def verify(self, budget: int, observation: Any = None, info: Info | None = None) -> int:
        if self._verified or read_stack(self.env).steps_left == 0:
            return 0
        arguments = self.options.costs, observation, masks_in(info), SURVEYED_STEPS
        findings: hosted.Findings = self._fork().call(hosted.begin, *arguments)[1]
        if self.options.sees != "state" and (findings.is_random or findings.table):
            held = "random events" if findings.is_random else f"recorded data ({findings.table})"
            raise SimulatorError(
                f"the env can only be simulated in forks, and may hold {held} that it has not yet shown. "
                'A fork cannot draw those anew. Give sees="state" to grant them: the results are then '
                'labelled "secrets too".'
            )
        self.random = findings.is_random
        return findings.steps + super().verify(max(0, budget - findings.steps), observation, info)

    def capture(self, observation: Any = None, info: Info | None = None) -> Root:
        family = self._fork()
        mask, _ = family.call(hosted.begin, self.options.costs, observation, masks_in(info), None)
        self._is_masked = mask is not None
        stack = read_stack(self.env, whole=True)
        state = np.array([ForkState(family, None, ROOT, observation)])
        return Root(state, stack.steps_left, stack.elapsed, mask, None, observation)

    def advance(self, states: States, actions: Floats, lengths: Integers, noise: Floats) -> Outcome:
        self.check_batch(states, (), actions, lengths, noise)
        count = len(states)
        reached = states.copy()
        rewards = np.zeros(noise.shape)
        steps = np.zeros(count, np.int64)
        ended = np.zeros(count, np.bool_)
        masks = np.ones((count, self.codec.n_choices), np.bool_) if self._is_masked else None
        costs = None
        n_replayed = 0
        moving = np.flatnonzero(lengths > 0).tolist()
        for start in range(0, len(moving), self.most_states):
            walkers = moving[start : start + self.most_states]
            asked = [(actions[: lengths[at], at].copy(), noise[: lengths[at], at].tolist()) for at in walkers]
            results, replayed = states[walkers[0]].family.advance(list(states[walkers]), asked, self._n_cores)
            n_replayed += replayed
            for walker, (move, reached[walker]) in zip(walkers, results, strict=True):
                steps[walker] = len(move.rewards)
                rewards[: steps[walker], walker] = move.rewards
                ended[walker] = move.terminated or move.truncated
                if masks is not None and move.mask is not None:
                    masks[walker] = move.mask
                if move.costs is not None:
                    costs = np.zeros((count, len(move.costs))) if costs is None else costs
                    costs[walker] = move.costs
        features = stack_features(self.observe(reached))
        return Outcome(reached, rewards, steps, ended, features, None, masks, costs, None, n_replayed)

    def observe(self, states: States) -> list[Any]:
        return [state.view for state in states]

    def shown(self, states: States) -> Any:
        return states[0].view

    def difference(self, expected: States, found: States) -> str | None:
        return first_difference(
            expected[0].view, found[0].view, "the observation", max(ROUNDING, self.tolerance)
        )

    def close(self) -> None:
        while self._families:
            self._families.pop().stop()
