"""Calling functions in a child process, on its mirror of the user's env."""

import io
import pickle
import threading
import types
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import gymnasium as gym

from stepswarm.envs.simulators.base import Env, SimulatorError, StaleRoot
from stepswarm.envs.simulators.copy.engine import Engine
from stepswarm.envs.simulators.copy.hooks import HookedEngine
from stepswarm.envs.simulators.copy.serializer import has_own_deep_copy
from stepswarm.envs.simulators.isolation import child, mirror, transport, updates
from stepswarm.envs.simulators.isolation.confinement import Rights
from stepswarm.envs.simulators.isolation.files import StartsPrograms
from stepswarm.envs.simulators.isolation.host import Failure, Host, NotReceived, Request
from stepswarm.envs.simulators.isolation.mirror import Survey, Version
from stepswarm.envs.simulators.isolation.settings import apply_settings, read_settings
from stepswarm.planner.support.cache import source_folder

Function = Callable[..., Any]


class ChildTraceback(Exception):
    """Where in the child process an error arose."""


class Record(NamedTuple):
    """The env's attributes at one moment, packed, and by label the objects that those refer to."""

    packed: bytes
    labelled: dict[Any, Any]

    def __reduce__(self) -> Any:
        """A duplicate refers to the duplicate of the env."""
        labelled = {
            label: value if isinstance(value, gym.Env) else transport.Shared(value)
            for label, value in self.labelled.items()
        }
        return Record, (self.packed, labelled)


def default_rights() -> Rights:
    """A child may write only to our cache."""
    folder = source_folder("stepswarm.envs").parents[1].absolute()
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
    return Rights(str(folder), may_call_out=False)


class Remote:
    """The user's side of one child process, which starts at the first call and again after any mishap.

    Args:
        others: Functions of the user's, apart from the env's, that the child will call.
        is_isolated: False to make the calls in this process, on the env itself.

    Attributes:
        generation: How many children have been started. All that one kept is lost with it.
        n_changes: How many calls have found something changed outside the env's attributes.
        record: The env as the child last received it, or None.
    """

    def __init__(
        self, env: Env, engine: Engine, others: Sequence[Any] = (), *, is_isolated: bool = True
    ) -> None:
        self._env = env
        self._engine = engine
        self._others = list(others)
        self._local = None if is_isolated else Host(env)
        self._rights = default_rights()._replace(may_call_out=isinstance(engine, HookedEngine))
        self.generation = self.n_changes = 0
        self.record: Record | None = None
        self._child: child.Child | None = None
        self._lock = threading.RLock()
        self._may_fork = True
        self._inherits_state = False  # Whether the env holds what can be copied, but not sent.
        self._is_fork = False
        self._is_busy = self._is_held = self._is_current = self._is_outdated = False
        self._rules = transport.Rules()
        self._known: dict[Any, Any] = {}
        self._versions: dict[Any, Version] = {}
        self._found_code: dict[int, Any] = {}
        self._cache_counts: dict[int, int] = {}
        # What the child has failed to receive, with the reason: objects by id, attributes by (layer, name).
        self._refused: dict[int, tuple[Any, str]] = {}
        self._withheld: dict[tuple[int, str], str] = {}

    def __reduce__(self) -> Any:
        """A duplicate starts a child of its own."""
        return _duplicate, (self._env, type(self._engine), self._others, self._local is None, self.generation)

    def twin(self) -> "Remote":
        """One for the same env, with no child yet."""
        return _duplicate(*self.__reduce__()[1])

    @property
    def is_running(self) -> bool:
        """Whether what earlier calls have left in the child is still there."""
        return self._local is not None or (
            self._child is not None and self._child.is_ours and not self._is_busy
        )

    @contextmanager
    def held(self) -> Iterator[None]:
        """The env does not change within this block, so it is read only once."""
        self._is_held = True
        self._is_current = False
        try:
            yield
        finally:
            self._is_held = False

    def note_decision(self) -> None:
        """The user's program goes on, and may change things that cannot be sent."""
        self._is_outdated = True

    def call(self, function: Function, *arguments: Any, record: Record | None = None) -> Any:
        """`function(host, *arguments)`, with the child's env as the user's is now, or as in `record`."""
        if self._local is not None:
            return function(self._local, *arguments)
        with self._lock:
            while True:
                if self._is_held and self._is_current and self.is_running and record is None:
                    survey = None
                else:
                    others = [*self._others, *self._found_code.values()]
                    survey = mirror.survey(self._env, self._engine, others, self._refused)
                was_running = self.is_running
                try:
                    return self._update_and_call(survey, record, function, arguments)
                except _Restart:
                    continue
                except NotReceived:
                    # A new child also has the modules that the user has reloaded.
                    if survey is None or not (self._find_refused(survey) or was_running):
                        raise

    def resume(self, function: Function, *arguments: Any, are_plain: bool = False) -> Any:
        """`function(host, *arguments)` on what earlier calls have left, or `StaleRoot` if that is lost.

        Arguments that `are_plain` are only numbers and arrays, which are packed more quickly.
        """
        if self._local is not None:
            return function(self._local, *arguments)
        with self._lock:
            if self.is_running:
                with suppress(_Restart):
                    if are_plain:
                        return self._exchange([pickle.dumps((function, arguments), 5)], {})
                    return self._update_and_call(None, None, function, arguments)
            raise StaleRoot("the child process that held these states has ended")

    def start_afresh(self) -> bool:
        """Have a spawned child, which is slow to start, drop all that it keeps. False if there is none."""
        if self._local is not None or self._is_fork or not self.is_running:
            return False
        self.generation += 1
        with suppress(SimulatorError):
            self.resume(_forget, are_plain=True)
        return self.is_running

    def close(self) -> None:
        """Stop the child."""
        if self._child is not None:
            self._child.stop()
        self._child = None
        self._known = {}
        self._versions = {}
        self._is_busy = self._is_current = False

    def _update_and_call(
        self, survey: Survey | None, record: Record | None, function: Function, arguments: Any
    ) -> Any:
        if survey is None:
            packed, packer = self._pack((function, arguments), self._known)
            return self._exchange([packed], self._known | packer.met)
        needs_fork = survey.needs_fork or self._inherits_state
        if not self.is_running or (self._is_fork and needs_fork and self._is_outdated):
            self.close()
            self._is_fork = self._may_fork and child.can_fork(survey.packages)
        self._rules = survey.rules
        self._is_outdated = False
        inherits = self._child is None and self._is_fork
        known = None if inherits else dict(self._known)
        needed = {label: value for each in survey.versions.values() for label, value in each.met.items()}
        calls = []
        is_present = record is None

        def add(call: Any, labelled: dict[Any, Any] | None = None, as_they_are: bool = False) -> Any:
            packed, packer = self._pack(call, known, labelled, as_they_are)
            calls.append(packed)
            needed.update(packer.met)
            if known is not None:
                known.update(packer.met)
            return packer

        changed = [each for key, each in survey.versions.items() if not self._has(key, each)]
        if changed and not inherits:
            # They come first, since unpacking the rest may import modules.
            for settings in (each.entry.value for each in changed if each.entry.kind == updates.SETTINGS):
                add((apply_settings, (settings,)))
            add((updates.set_entries, (self._to_send(changed),)))
        for each in changed:
            self._look_for_code(survey, each.met, each.closures)
        # The child fills its own caches, which must not outlast what they were computed from.
        caches = survey.caches()
        counts = {id(each): sum(each.cache_info()[:2]) for each in caches}
        if counts and (
            changed or any(count < self._cache_counts.get(key, 0) for key, count in counts.items())
        ):
            add((updates.clear_caches, (caches,)))
        if aliases := [each.entry[1:3] for each in changed if _may_be_alias(each.entry)]:
            add((updates.set_aliases, (aliases,)))
        if record is None:
            self._withhold(survey)
            packer = add(survey.env_call())
            self._look_for_code(survey, packer.met, packer.closures)
            if not self._inherits_state and any(map(has_own_deep_copy, packer.unpicklable)):
                self._inherits_state = True
                if self._is_fork and not inherits:
                    self.close()
                    raise _Restart
            record = Record(calls[-1], packer.met)
            if packer.has_own_pickling:
                add((updates.set_originals, (survey.layers, survey.contents)), as_they_are=True)
        else:
            labelled = {label: _wrapped(value) for label, value in record.labelled.items()}
            add((_do_nothing, (labelled,)), labelled)
            calls.append(record.packed)
            for table in (needed, {} if known is None else known):
                table.update(record.labelled)
        add((function, arguments))
        if self._child is None:
            self._start(needed if inherits else None)
        # Classes and modules are kept, since objects in earlier states refer to them.
        lasting = {label: value for label, value in self._known.items() if _is_lasting(value)}
        if known is not None:
            needed = {label: value for label, value in needed.items() if label in known}
        self.record = record
        self._cache_counts = counts
        self.n_changes += bool(changed)
        result = self._exchange(calls, lasting | needed, survey.versions)
        self._is_current = is_present
        return result

    def _look_for_code(self, survey: Survey, met: dict[Any, Any], closures: Sequence[Any]) -> None:
        """Survey again if packing has met code of the user's whose globals are not yet followed."""
        found = survey.unreached(met.values(), closures)
        if found.keys() - self._found_code.keys():
            self._found_code |= found
            self._is_current = False
            raise _Restart

    def _has(self, key: Any, version: Version) -> bool:
        return key in self._versions and self._versions[key].mark == version.mark

    def _to_send(self, versions: Iterable[Version]) -> list[updates.Entry]:
        entries = (each.entry if self._is_fork else mirror.for_spawned_child(each) for each in versions)
        return [entry for entry in entries if entry is not None]

    def _withhold(self, survey: Survey) -> None:
        for layer, attributes in zip(survey.layers, survey.contents, strict=True) if self._withheld else ():
            for name, value in attributes.items():
                if reason := self._withheld.get((id(layer), name)):
                    attributes[name] = mirror.withheld(value, reason)

    def _pack(
        self,
        call: Any,
        known: dict[Any, Any] | None,
        labelled: dict[Any, Any] | None = None,
        as_they_are: bool = False,
    ) -> tuple[bytes, transport.Packer]:
        file = io.BytesIO()
        packer = transport.Packer(file, self._rules, known, as_they_are)
        try:
            packer.pack(call, labelled)
        except Exception as error:  # An object's own pickling code may raise anything.
            raise NotReceived(f"the env cannot be sent to a child process: {error!r}") from error
        return file.getvalue(), packer

    def _start(self, inherited: dict[Any, Any] | None) -> None:
        self._is_busy = True
        self.generation += 1
        self._child = child.Child(self._rights)
        self._child.start(inherited)
        self._known = inherited or {}

    def _exchange(
        self, calls: list[bytes], known: dict[Any, Any], versions: dict[Any, Version] | None = None
    ) -> Any:
        """Make the `calls`. After them the child has the objects `known`, and the entries in `versions`."""
        assert self._child is not None
        forgotten = list(self._known.keys() - known.keys()) if known else []
        # If Ctrl-C leaves this set, a message may be cut short, and the next call starts another child.
        self._is_busy = True
        try:
            reply = transport.unpack(
                self._child.ask(pickle.dumps(Request(calls, forgotten))), known or self._known
            )
        except child.Deadlocked:
            self._may_fork = False
            self.close()
            raise _Restart from None
        except BaseException:
            self.close()
            raise
        if type(reply) is Failure and isinstance(reply.error, (NotReceived, StartsPrograms)):
            self.close()
            if isinstance(reply.error, StartsPrograms):
                self._rights = self._rights._replace(is_confined=False)
                raise _Restart
        else:
            self._known = known or self._known
            if versions is not None:
                self._versions = versions
                self._is_current = False
            self._is_busy = False
        if type(reply) is Failure:
            raise reply.error from ChildTraceback(f"\n{reply.traceback}")
        return reply

    def _find_refused(self, survey: Survey) -> bool:
        """Send each value and attribute alone, and note those that fail. False if none is new."""
        values = [part for entry in self._to_send(survey.versions.values()) for part in entry.data()]
        attributes = {
            (id(layer), name): value
            for layer, contents in zip(survey.layers, survey.contents, strict=True)
            for name, value in contents.items()
        }
        inherited = {label: value for each in survey.versions.values() for label, value in each.met.items()}
        for value in attributes.values():
            with suppress(NotReceived):
                inherited |= self._pack(value, None)[1].met
        self.close()
        self._start(inherited if self._is_fork else None)
        n_before = len(self._refused) + len(self._withheld)
        try:
            self._exchange([pickle.dumps((apply_settings, (read_settings(),)))], {})
            for value in values:
                if (reason := self._try_to_send(value)) is not None:
                    self._refused[id(value)] = value, reason
            for key, value in attributes.items():
                if (reason := self._try_to_send(value)) is not None:
                    self._withheld[key] = reason
        finally:
            self.close()
        return len(self._refused) + len(self._withheld) > n_before

    def _try_to_send(self, value: Any) -> str | None:
        """Why the child cannot be sent `value`; or None, if it can."""
        try:
            packed = self._pack(value, self._known)[0]
        except NotReceived as error:
            return str(error.__cause__)
        reason: str | None = self._exchange([pickle.dumps((_try_to_unpack, (packed,)))], {})
        return reason


class _Restart(Exception):
    """The call has to be prepared again, as for another kind of child."""


def _duplicate(
    env: Env, engine: type[Engine], others: list[Any], is_isolated: bool, generation: int
) -> Remote:
    remote = Remote(env, engine(env), others, is_isolated=is_isolated)
    remote.generation = generation
    return remote


def _may_be_alias(entry: updates.Entry) -> bool:
    """Whether `entry` may be the env's own name for a function such as `os.remove`."""
    value = entry.value
    is_function = isinstance(value, (types.FunctionType, types.BuiltinFunctionType))
    return entry.kind == updates.NAME and is_function and type(entry.target) is transport.Namespace


def _is_lasting(value: Any) -> bool:
    return isinstance(value, (type, types.ModuleType, dict))


def _wrapped(value: Any) -> Any:
    return transport.Namespace(value) if type(value) is dict else value


def _forget(host: Host) -> None:
    if "simulator" in host.objects:
        host.objects["simulator"].close()
    host.objects.clear()


def _do_nothing(host: Host, value: Any) -> None:
    return


def _try_to_unpack(host: Host, packed: bytes) -> str | None:
    try:
        transport.unpack(packed, dict(host.known))
    except Exception as error:  # An object's own unpickling code may raise anything.
        return str(error) or repr(error)
    return None
