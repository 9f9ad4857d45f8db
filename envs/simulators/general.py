"""The general simulator, in the user's process. The copy that it steps is in a child: see `hosted.py`."""

import copy
import dataclasses
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, Self

import numpy as np

from stepswarm.envs.inspection.wrappers import read_stack
from stepswarm.envs.simulators import hosted
from stepswarm.envs.simulators.base import (
    Env,
    EnvSimulator,
    Info,
    Options,
    SimulatorError,
    StaleRoot,
    default_cores,
)
from stepswarm.envs.simulators.copy.engine import Engine
from stepswarm.envs.simulators.copy.hooks import HookedEngine
from stepswarm.envs.simulators.copy.workers import can_fork
from stepswarm.envs.simulators.hidden.report import Report, Reporter, masks_in
from stepswarm.envs.simulators.isolation.remote import Record, Remote
from stepswarm.envs.simulators.starts import Reset, starts_of
from stepswarm.planner import Outcome, Root
from stepswarm.planner.simulation.simulator import Starts
from stepswarm.planner.support.arrays import Floats, Integers, States
from stepswarm.planner.support.errors import UserValueError

UNFETCHED: Any = object()  # A view that only the child has.
LOST = -1  # The number of no state.


class Handle:
    """Stands for a state in the child process, which frees the state once nothing holds this."""

    __slots__ = ("__weakref__", "number", "view")

    def __init__(self, number: int, view: Any = UNFETCHED) -> None:
        self.number = number
        self.view = view

    def __reduce__(self) -> Any:
        return Handle, (LOST,) if self.view is UNFETCHED else (LOST, self.view)


class RootHandle(Handle):
    """It can be captured again from `record`, if the child of that `generation` has ended."""

    __slots__ = ("belief", "generation", "info", "observation", "record")
    belief: "SavedBelief | None"
    generation: int
    record: Record | None
    observation: Any
    info: Info | None


class SavedBelief(NamedTuple):
    """What the child of one `generation` had `saved` after `report`, in the state of `record`."""

    saved: bytes
    report: Report
    generation: int
    record: Record


class Handles:
    """Numbers the states of one simulator, and notes which are no longer held."""

    _lock = threading.Lock()
    _next = 0  # Common to all simulators, so that none takes another's state for its own.

    def __init__(self) -> None:
        self._numbers: dict[weakref.ref[Handle], int] = {}
        self._dropped: list[weakref.ref[Handle]] = []

    @classmethod
    def reserve(cls, count: int) -> int:
        """The first of `count` new numbers."""
        with cls._lock:
            cls._next += count
            return cls._next - count

    def watch(self, handles: list[Handle]) -> None:
        # The callback runs no Python, in which a Ctrl-C would be lost.
        note = self._dropped.append
        self._numbers.update({weakref.ref(handle, note): handle.number for handle in handles})

    def released(self) -> list[int]:
        dropped = self._dropped[:]
        del self._dropped[: len(dropped)]
        return [self._numbers.pop(reference, LOST) for reference in dropped]


class GeneralSimulator(EnvSimulator):
    """Steps a private copy of the env, wrappers included, in a child process. A state is a `Handle`.

    Attributes:
        engine_class: A subclass for a family of envs names its engine here.
        remote: The child process.
        is_followed: Whether the belief has to be told of each real step.
    """

    engine_class: type[Engine] = Engine
    transient: tuple[str, ...] = ("_engine", "_handles")

    def __init__(self, env: Env) -> None:
        super().__init__(env)
        self._engine = engine = self.engine_class(env)
        self.name = engine.name
        self.exact = engine.exact
        self.default_budget = engine.default_budget
        self.random = False
        self.luck_matters = engine.luck_matters
        self.step_seconds = engine.step_seconds
        self.remote = Remote(env, engine)
        self._handles = Handles()
        self._hidden: dict[str, str] = {}
        self._advised: list[Any] = []
        self._reporter = Reporter()
        self._saved: SavedBelief | None = None
        self._is_still = self._has_reported = False
        self.is_followed = True
        self._n_workers: int | None = None
        self._default_cores = default_cores() if can_fork() else 1
        self._copy_budget = engine.default_budget
        self._is_frozen = False

    @classmethod
    def applies(cls, env: Env) -> bool:
        return cls.engine_class.applies(env)

    def configure(self, options: Options) -> None:
        super().configure(options)
        if options.observes:
            self._engine.whole = self._engine.shows_observation = True
        self.remote = Remote(self.env, self._engine, [options.resample], is_isolated=options.is_isolated)

    @property
    def hidden(self) -> dict[str, str]:
        return self._hidden

    def setup(self) -> hosted.Setup:
        """The first argument for a function in the child that needs its simulator."""
        advised = self._advised
        self._advised = []
        return hosted.Setup(
            self.engine_class,
            self.options,
            self.remote.generation,
            self._n_workers or (self._default_cores if self.options.is_isolated else 1),
            self._n_workers is None,
            self.codec.constraints,
            advised,
            self._handles.released(),
        )

    def _steps_hide(self) -> bool | None:
        """As `Report.steps_hide`."""
        return None

    def _call(
        self, function: Any, number: int, observation: Any, info: Info | None, reports: bool = True
    ) -> Any:
        """A call that reads the env, and returns the simulator's facts with its result."""
        read_stack(self.env).require_reset(self._engine.is_reset(self.env.unwrapped))
        remote = self.remote
        saved = self._saved
        arguments = (number, observation, masks_in(info))
        report = None
        if reports and not self._has_reported and (self._engine.resets or self.options.resample is not None):
            report = self._reporter.report(self.env, observation, info, self._steps_hide())
            self._has_reported = self._is_still
        facts, result = remote.call(function, self.setup()._replace(report=report), *arguments)
        if saved is not None and saved.generation != remote.generation:
            # A new child has not seen the episode. It starts from the last state that an earlier one knew.
            remote.call(hosted.recall, saved.report, saved.saved, record=saved.record)
            report = report or self._reporter.report(self.env, observation, info, self._steps_hide())
            facts, again = remote.call(function, self.setup()._replace(report=report), *arguments)
            result = result + again if isinstance(again, int) else again
        self.random, self.state_bytes, self._copy_budget, self._hidden, findings = facts
        if self.compiled is None and self.name == Engine.name:
            self.default_budget = self._copy_budget
        if findings is not None:
            self.is_followed = findings.is_active
            self.plans_on_belief = findings.is_complete
            self.marginals = findings.marginals
            self.read_constructors = findings.read_constructors
            self._saved = None
            if findings.saved is not None and report is not None and remote.record is not None:
                self._saved = SavedBelief(
                    findings.saved, copy.deepcopy(report), remote.generation, remote.record
                )
        return result

    def verify(self, budget: int, observation: Any = None, info: Info | None = None) -> int:
        steps: int = self._call(hosted.verify, budget, observation, info)
        self._verified |= read_stack(self.env).steps_left != 0
        return steps

    def verify_again(self, budget: int, observation: Any, info: Info | None) -> int:
        """Repeat the check of the copy, from the env's present state. Returns the steps simulated."""
        steps: int = self._call(hosted.verify_again, budget, observation, info, reports=False)
        return steps

    @contextmanager
    def standing_still(self) -> Iterator[None]:
        self._is_still = True
        try:
            with self.remote.held():
                yield
        finally:
            self._is_still = self._has_reported = False

    def capture(self, observation: Any = None, info: Info | None = None) -> Root:
        handle = RootHandle(Handles.reserve(1))
        handle.observation = observation
        handle.info = masks_in(info)
        root: Root = self._call(hosted.capture, handle.number, observation, handle.info)
        handle.generation = self.remote.generation
        handle.record = self.remote.record
        handle.belief = self._saved
        (handle.view,) = root.state
        if handle.view is None and self._shows_what_is_given():
            handle.view = observation
        self._handles.watch([handle])
        return dataclasses.replace(root, state=np.array([handle]), observation=observation)

    def starts(self, seeds: list[int]) -> Starts | None:
        """Where simulated resets with these `seeds` lead, if nothing is hidden; or None, if that fails."""
        first = Handles.reserve(len(seeds))
        resets: list[Reset] = self.remote.call(hosted.resets, self.setup(), first, seeds)
        handles = [Handle(number, reset.state) for number, reset in enumerate(resets, first)]
        self._handles.watch(handles)
        return starts_of(np.fromiter(handles, object, len(handles)), resets) if resets else None

    def _shows_what_is_given(self) -> bool:
        whole = read_stack(self.env, whole=True).simulated
        return len(read_stack(self.env, whole=self._engine.whole).simulated) == len(whole)

    def renew(self, root: Root) -> Root:
        fresh = self.capture(root.observation, getattr(root.state[0], "info", None) or {})
        if type(root.state[0]) is not RootHandle or fresh.elapsed != root.elapsed:
            raise SimulatorError(
                "the simulator has had to drop its states, and the env is no longer in the one to start "
                "from. Start again from the env's present state."
            )
        return fresh if root.mask is None else dataclasses.replace(fresh, mask=root.mask)

    def observe(self, states: States) -> list[Any]:
        numbers = [handle.number for handle in states if handle.view is UNFETCHED]
        fetched = iter(self.remote.resume(hosted.observe, numbers, are_plain=True) if numbers else ())
        return [next(fetched) if handle.view is UNFETCHED else handle.view for handle in states]

    @property
    def observes_as_player(self) -> bool:
        return self._engine.shows_observation and self._shows_what_is_given()

    def frozen(self) -> Self:
        twin = super().frozen()
        twin._is_frozen = True
        return twin

    def latents(self, states: States, noise: Floats) -> Floats | None:
        if not self._hidden:
            return None
        if self._is_frozen and len(states) and type(states[0]) is RootHandle:
            self._revive(states[0])
        numbers = [handle.number for handle in states.tolist()]
        found: Floats | None = self.remote.resume(hosted.latents, numbers, noise, are_plain=True)
        return found

    def shown(self, states: States) -> Any:
        return self.observe(states)[0] if self._engine.shows_observation else None

    def difference(self, expected: States, found: States) -> str | None:
        try:
            numbers = [expected[0].number, found[0].number]
            difference: str | None = self.remote.resume(hosted.difference, numbers, are_plain=True)
        except StaleRoot as stale:
            return str(stale)
        return difference

    def advance(self, states: States, actions: Floats, lengths: Integers, noise: Floats) -> Outcome:
        self.check_batch(states, (), actions, lengths, noise)
        if self._is_frozen and len(states) and type(states[0]) is RootHandle:
            self._revive(states[0])
        moving = np.flatnonzero(lengths > 0)
        numbers = [handle.number for handle in states.tolist()]
        first = Handles.reserve(len(moving))
        gives_views = self.options.observes or self.options.keeps_history
        request = numbers, first, self._handles.released(), gives_views, actions, lengths, noise
        reply = self.remote.resume(hosted.advance, *request, are_plain=True)
        self.random, self.state_bytes, views = reply[:3]
        reached = range(first, first + len(moving))
        handles = list(map(Handle, reached) if views is None else map(Handle, reached, views))
        self._handles.watch(handles)
        states = states.copy()
        states[moving] = np.fromiter(handles, object, len(handles))
        return Outcome(states, *reply[3:])

    def _revive(self, root: RootHandle) -> None:
        """A decision's plan may be read after its child has ended. It then gets a child of its own."""
        if root.record is None or (self.remote.is_running and root.generation == self.remote.generation):
            return
        self.remote = self.remote.twin()
        self._handles = Handles()
        self._advised = []
        arguments = root.number, root.observation, root.info
        setup = self.setup()._replace(report=root.belief and root.belief.report)
        if root.belief is not None:
            self.remote.call(hosted.verify, setup, 0, *arguments[1:], record=root.record)
            self.remote.call(hosted.recall, root.belief.report, root.belief.saved, record=root.record)
        self.remote.call(hosted.capture, self.setup(), *arguments, record=root.record)
        self._is_frozen = False

    def advised(self, action: Any) -> None:
        # A compiled step with no hidden state never asks its copy, so the list must not grow.
        self._advised = [*self._advised[-1:], action]
        self.note_played(action)
        self.remote.note_decision()

    def note_played(self, action: Any) -> None:
        self._reporter.actions = [action]

    def note_reset(self) -> None:
        self._reporter.episode += 1

    def use_workers(self, count: int) -> None:
        if count > 1 and not can_fork():
            raise UserValueError("workers above 1 needs a system that can fork, such as Linux or macOS")
        self._n_workers = count

    def take_over(self, earlier: EnvSimulator) -> None:
        if type(earlier) is type(self) and earlier.env is self.env and earlier.remote.start_afresh():
            self.remote = earlier.remote
        else:
            earlier.close()

    def close(self) -> None:
        if not self.options.is_isolated:
            self.remote.resume(hosted.close)
        self.remote.close()


class HookedSimulator(GeneralSimulator):
    engine_class = HookedEngine
