"""Attributes and calls: Python's object model, on traced values."""

import dataclasses
import enum
import functools
import inspect
import sys
import types
import zlib
from abc import abstractmethod
from collections import deque
from typing import Any

import numpy as np

from stepswarm.envs.inspection.reach import attributes_of, is_users, package_of, slots_of
from stepswarm.envs.inspection.wrappers import Stack
from stepswarm.envs.simulators.compiled.library import (
    arrays,
    casadi_prelude,
    draws,
    frames,
    numpy_calls,
    numpy_prelude,
    prelude,
    python_calls,
    scipy_prelude,
    sequences,
    stand_ins,
)
from stepswarm.envs.simulators.compiled.library.operators import TEXT
from stepswarm.envs.simulators.compiled.symbolic import layouts
from stepswarm.envs.simulators.compiled.symbolic import values as v
from stepswarm.envs.simulators.compiled.symbolic.graph import Node
from stepswarm.envs.simulators.compiled.symbolic.layouts import DICTS, LIBRARIES, Layout, is_traceable
from stepswarm.envs.simulators.compiled.symbolic.machine import Machine
from stepswarm.envs.simulators.compiled.tracing import library_calls
from stepswarm.envs.simulators.compiled.tracing.early import CallInChild, EarlyEvaluator
from stepswarm.envs.simulators.compiled.tracing.inputs import LOGGER, Inputs, draws_for, member_of

INTRINSICS = python_calls.INTRINSICS | numpy_calls.INTRINSICS
REWRITTEN = python_calls.REWRITTEN | numpy_calls.REWRITTEN
PURE = frozenset({*python_calls.PURE, *numpy_calls.PURE})
# The stand-ins that raise errors of the same classes as the real functions do.
RAISE_ALIKE = (bool, float, getattr, int, iter, len, list, tuple)
DECLINED = "an error in a library call, unless its values are only too unusual to compile"
STAND_INS = {
    each.__name__
    for each in (prelude, numpy_prelude, scipy_prelude, casadi_prelude, draws, frames, stand_ins)
}
SLICE_PARTS = ("start", "stop", "step")
INSTANCE_DICT = v.Opaque(v.Unsupported("it reads `__dict__`"))
LOGGING = ("debug", "info", "warning", "warn", "error", "critical", "log", "exception")


@dataclasses.dataclass(frozen=True, eq=False)
class Super:
    after: type
    receiver: Any


def is_library(module: str | None) -> bool:
    return package_of(module) in LIBRARIES or (
        package_of(module) in sys.stdlib_module_names and not is_users(module)
    )


def is_ours(module: str | None) -> bool:
    """Whether it is one of the modules that stand in for libraries, which need no checks."""
    return module in STAND_INS


def _is_traced_library(function: Any) -> bool:
    """Whether it is a distribution's own formula in `scipy.stats`, or a method of a frozen one."""
    is_private = function.__name__.startswith("_") or "_frozen." in function.__qualname__
    return is_private and function.__module__.startswith("scipy.stats.")


def _is_librarys(function: Any) -> bool:
    """Whether `function` is a real function or class whose source is not the user's."""
    if isinstance(function, types.FunctionType):
        return is_library(function.__module__)
    if isinstance(function, type):
        return not (is_traceable(function) or issubclass(function, (tuple, enum.Enum))) or function is tuple
    return callable(function) and not hasattr(function, "py_func")


def _may_raise_otherwise(function: Any) -> bool:
    """Whether it is a stand-in that may raise an error which the real function would not."""
    real = function.real if isinstance(function, v.Function) else function
    if isinstance(real, (v.Intrinsic, enum.EnumType)) or is_ours(getattr(real, "__module__", None)):
        return True
    return callable(real) and real in INTRINSICS and real not in RAISE_ALIKE


def _is_column(owner: v.Object, name: str, names: Any) -> bool:
    """For a table or a row. pandas' own attributes come before columns."""
    pandas = sys.modules["pandas"]
    return name in names and not hasattr(
        pandas.DataFrame if owner.type is frames.Frame else pandas.Series, name
    )


@dataclasses.dataclass
class Findings:
    """What passes of tracing have found out, for the next one.

    Attributes:
        read, left_out, builds_large_arrays: As in `Machine`.
        state, tally_keys: As in `Inputs`.
        queues: For the lists that are left out for their many lengths, the layouts to try if they are needed.
    """

    builds_large_arrays: bool = False
    read: set[v.Place] = dataclasses.field(default_factory=set)
    left_out: dict[v.Place, v.Unsupported] = dataclasses.field(default_factory=dict)
    state: dict[v.Place, Layout] = dataclasses.field(default_factory=dict)
    tally_keys: dict[v.Place, tuple[Any, ...]] = dataclasses.field(default_factory=dict)
    queues: dict[v.Place, Layout] = dataclasses.field(default_factory=dict)


class ObjectModel(Machine):
    """Looks attributes up, and dispatches calls.

    Attributes:
        lacks_keys: Whether a defaultdict has been asked for a key that this pass did not give it.
    """

    def __init__(self, stack: Stack, findings: Findings, child: CallInChild | None) -> None:
        super().__init__(findings.read, findings.left_out)
        self.inputs = Inputs(self, stack, dict(findings.state), findings.tally_keys)
        self.lacks_keys = False
        self._queues = findings.queues
        self.builds_large_arrays = findings.builds_large_arrays
        self._early = EarlyEvaluator(self, self.inputs, child)
        # As in a copy of the env, nothing is drawn on screen, and the generator is the planner's.
        base = self.inputs.layers[-1]
        base.cells = {"render_mode": self.cell(None), "_np_random": self.cell(v.Object(draws.GeneratorDraws))}

    @abstractmethod
    def run(self, function: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        """Trace the body of a function that is written in Python."""

    def evaluate_early(self, function: Any, /, *arguments: Any) -> Any:
        return library_calls.on_foreign(self, self._early, function, arguments, {})

    def leave_out_if_list(self, place: v.Place, growing: Layout) -> None:
        """If a list with no bound lies at `place`, trace again without it. It is a log, or else a queue."""
        real = self.inputs.real(place)
        items = max((form.parts for form in growing.forms), key=len)
        if items and type(real) in layouts.SEQUENCES and getattr(real, "maxlen", None) is None:
            self._queues[place] = layouts.queue_layout(type(real), items[-1:])
            self.leave_out(place, v.Unsupported("a list keeps changing its size", layouts.FIXED_SIZE))

    def own_cell(self, owner: v.Object, name: str) -> v.Cell:
        if name not in owner.cells:
            step = "slot" if slots_of(owner.type) else "attribute", name
            fresh = v.Cell(birth=owner.birth, owner=owner.owner)
            owner.cells[name] = fresh if owner.place is None else self.inputs.cell((*owner.place, step))
        return owner.cells[name]

    def member(self, kind: type, name: str) -> Any:
        """What `kind` or a class that it inherits from holds under `name`, or UNSET."""
        if is_ours(kind.__module__):
            return member_of(kind, name)
        return self.inputs.value((v.Fixed(kind), ("member", name)))

    def attribute(self, owner: Any, name: Any, default: Any = v.UNSET) -> Any:
        def settle(found: Any) -> Any:
            if found is v.UNSET and default is v.UNSET:
                raise v.Raised(AttributeError)
            return default if found is v.UNSET else found

        def look_up(owner: Any) -> Any:
            found = self._attribute(owner, name)
            may_lack = isinstance(found, v.Union) and any(each is v.UNSET for each in found.options.values())
            return self.each(settle, found) if may_lack else settle(found)

        return self.each(look_up, owner)

    def _attribute(self, owner: Any, name: str) -> Any:
        if isinstance(owner, v.Object):
            return self._of_object(owner, name)
        if isinstance(owner, v.Foreign):
            try:
                return self.evaluate_early(getattr, owner, name)
            except v.Raised as error:
                if error.kind is not AttributeError:
                    raise
                return v.UNSET
        if owner is INSTANCE_DICT and name == "copy":
            return v.Intrinsic(lambda _: v.Opaque(INSTANCE_DICT.reason, v.Access.CONTAINER))
        if isinstance(owner, v.Opaque) and owner is not LOGGER:
            return dataclasses.replace(owner.part(), access=owner.access)
        if isinstance(owner, v.Function) and name in ("__name__", "__qualname__"):
            return self.inputs.value((*owner.place, ("special", name)))
        if isinstance(owner, Super):
            order = v.type_of(owner.receiver).__mro__
            home = next((base for base in order[order.index(owner.after) + 1 :] if name in vars(base)), None)
            if home in (None, object):
                return prelude.nothing if name == "__init__" else v.UNSET
            return self._bind(self.member(home, name), owner.receiver)
        if isinstance(owner, types.ModuleType):
            if not is_library(owner.__name__) and package_of(owner.__name__) != "gymnasium":
                return self.inputs.value((v.Fixed(vars(owner)), ("global", name)))
            return self._of_library(owner, name)
        if isinstance(owner, enum.Enum) and name in ("name", "value", "_value_"):
            return numpy_calls.from_real(self, getattr(owner, name))
        if isinstance(owner, type):
            if (
                name == "__name__"
                or name in getattr(owner, "__members__", ())
                or is_library(owner.__module__)
            ):
                return self._of_library(owner, name)
            found = self.member(owner, name)
            return self._bind(found, owner) if isinstance(found, (staticmethod, classmethod)) else found
        if owner is LOGGER and name in LOGGING:
            return prelude.nothing
        kind = v.type_of(owner)
        if name in getattr(kind, "_fields", ()):
            return owner.values[kind._fields.index(name)]
        if name == "_replace" and isinstance(owner, v.Record):
            fields = dict(zip(kind._fields, owner.values, strict=True))
            return v.Intrinsic(lambda m, **changes: m.call(kind, **fields | changes))
        if (
            isinstance(owner, (enum.Enum, v.Record))
            and not is_library(getattr(getattr(kind, name, None), "__module__", "builtins"))
        ) or isinstance(member_of(kind, name), property):
            return self._bind(self.member(kind, name), owner)
        if (found := self._of_built_in(owner, kind, name)) is v.UNSET and (
            hasattr(kind, name) or kind is frozenset
        ):
            raise v.Unsupported(f"{kind.__name__.removeprefix('frozen')}.{name} is not supported")
        return found

    def _of_library(self, owner: Any, name: str) -> Any:
        """An attribute of a library's module or class. It is taken never to change."""
        found = getattr(owner, name, v.UNSET)
        if stand_ins.is_distribution(type(found)):
            return self.inputs.value((v.Fixed((found,)), ("item", 0)))
        if isinstance(found, np.ndarray):
            return numpy_calls.from_real(self, found)
        return draws_for(found) or found

    def _of_built_in(self, owner: Any, kind: type, name: str) -> Any:
        if kind is np.ndarray or (kind in v.NUMBERS and issubclass(kind, np.generic)):
            return numpy_calls.attribute(self, owner, name)
        if kind is deque and name == "maxlen":
            return owner.maxlen
        if kind is slice and name in SLICE_PARTS:
            return owner.values[SLICE_PARTS.index(name)]
        if isinstance(owner, np.dtype) and name in ("kind", "type", "itemsize"):
            return getattr(owner, name)
        if isinstance(owner, str) and hasattr(str, name):
            return v.Bound(v.Intrinsic(functools.partial(_on_text, name)), owner)
        methods = sequences.DICT_METHODS if kind in DICTS else sequences.LIST_METHODS
        is_sequence = isinstance(owner, v.Container) or issubclass(kind, tuple)
        return (
            v.Bound(methods[name], owner)
            if is_sequence and name in methods and hasattr(kind, name)
            else v.UNSET
        )

    def _of_object(self, owner: v.Object, name: str) -> Any:
        if name in ("__class__", "__dict__"):
            return owner.type if name == "__class__" else INSTANCE_DICT
        if isinstance(member_of(owner.type, name), property):
            return self._bind(self.member(owner.type, name), owner)

        def inherit(own: Any) -> Any:
            if own is not v.UNSET:
                return own
            shared = self.member(owner.type, name)
            if shared is not v.UNSET and not (shared is None and is_ours(owner.type.__module__)):
                return self._bind(shared, owner)
            is_table = owner.type in (frames.Frame, frames.Row)
            if is_table and _is_column(owner, name, self.get(owner.cells["_names"])):
                return sequences.get_item(self, owner, name)
            if is_ours(owner.type.__module__) and not hasattr(owner.type, "__getattr__"):
                described = {frames.__name__: "a table's", draws.__name__: "the random draw"}
                what = described.get(owner.type.__module__, "a library object's")
                raise v.Unsupported(f"{what} {name} is not supported")
            if (fallback := self.member(owner.type, "__getattr__")) is v.UNSET:
                return v.UNSET
            return self.call(fallback, owner, name)

        own = self.get(self.own_cell(owner, name))
        may_lack = isinstance(own, v.Union) and any(each is v.UNSET for each in own.options.values())
        return self.each(inherit, own) if may_lack else inherit(own)

    def _bind(self, found: Any, receiver: Any) -> Any:
        if isinstance(found, (v.Function, types.FunctionType)):
            return v.Bound(found, receiver)
        if isinstance(found, property):
            return self.call(found.fget, receiver)
        if isinstance(found, (staticmethod, classmethod)):
            kind = receiver if isinstance(receiver, type) else v.type_of(receiver)
            return found.__func__ if isinstance(found, staticmethod) else v.Bound(found.__func__, kind)
        if isinstance(found, types.MemberDescriptorType):
            return v.UNSET
        if hasattr(found.type if isinstance(found, v.Object) else type(found), "__get__"):
            raise v.refusal("an attribute that is a", found)
        return found

    def assign(self, owner: Any, name: str, value: Any) -> None:
        """Trace `setattr`."""
        if isinstance(owner, v.Opaque):
            return owner.change()
        if isinstance(owner, v.Foreign):
            self.evaluate_early(setattr, owner, name, value)
            return
        if not isinstance(owner, v.Object):
            if isinstance(owner, (type, types.ModuleType)):
                raise v.Unsupported(
                    "it changes data outside the env", "keep all state in the env's attributes"
                )
            raise v.refusal("setting an attribute of a", owner)
        if owner.type is stand_ins.Rect and not name.startswith("_"):
            raise v.Unsupported(f"setting a Rect's {name} is not supported")
        if isinstance(found := member_of(owner.type, name), property):
            self.call(self.member(owner.type, name).fset, owner, value)
        elif isinstance(owner.type.__setattr__, types.FunctionType) or (
            hasattr(found, "__set__") and not isinstance(found, types.MemberDescriptorType)
        ):
            raise v.Unsupported(f"{owner.type.__name__} has its own way to set attributes", "use plain ones")
        else:
            self.set(self.own_cell(owner, name), value)

    def call(self, function: Any, /, *arguments: Any, **keywords: Any) -> Any:
        try:
            return self._call(function, arguments, keywords)
        except v.Raised as error:
            if _may_raise_otherwise(function):
                if error.kind is AssertionError:
                    error.name = DECLINED
                error.kind = (
                    BaseException  # So that the step fails, and takes no handler that Python would not.
                )
            raise

    def _call(self, function: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        if isinstance(function, v.Union):
            return self.each(lambda each: self.call(each, *arguments, **keywords), function)
        if isinstance(function, v.Bound):
            return self.call(function.function, function.receiver, *arguments, **keywords)
        if isinstance(function, v.Intrinsic):
            return function.run(self, *arguments, **keywords)
        if isinstance(function, v.Object):
            return self.call(self.attribute(function, "__call__"), *arguments, **keywords)
        if isinstance(function, v.Opaque):
            return library_calls.on_opaque(self, function, arguments, keywords)
        if isinstance(function, v.Foreign):
            return library_calls.on_foreign(self, self._early, function, arguments, keywords)
        real = function.real if isinstance(function, v.Function) else function
        if not _is_librarys(real):
            return self._trace_call(function, real, arguments, keywords)
        attempt = functools.partial(self._trace_call, function, real, arguments, keywords)
        return library_calls.call(self, self._early, attempt, real, arguments, keywords)

    def _trace_call(
        self, function: Any, real: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]
    ) -> Any:
        if real in REWRITTEN:
            return self.call(REWRITTEN[real], *arguments, **keywords)
        name = package_of(getattr(real, "__module__", None)), getattr(real, "__qualname__", "")
        if name in python_calls.REWRITTEN_BY_NAME:
            return self.call(python_calls.REWRITTEN_BY_NAME[name], *arguments, **keywords)
        if (intrinsic := INTRINSICS.get(real) or OWN.get(real)) is not None:
            if isinstance(real, np.ufunc) or real is np.array:
                return intrinsic(self, *arguments, **keywords)
            return self.each(lambda *each: intrinsic(self, *each, **keywords), *arguments)
        if real in PURE:
            return self.each(lambda *each: self._call_pure(real, each, keywords), *arguments)
        if isinstance(real, type):
            return self._construct(real, arguments, keywords)
        if hasattr(real, "py_func"):  # One that the user has given to Numba.
            return self.call(real.py_func, *arguments, **keywords)
        if _is_librarys(real) and not (isinstance(real, types.FunctionType) and _is_traced_library(real)):
            raise v.Unsupported(f"it calls {getattr(real, '__name__', type(real).__name__)}")
        if isinstance(function, types.FunctionType):
            function = v.Function(function, (v.Fixed(function),))
        return self.run(function, arguments, keywords)

    def _call_pure(self, function: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        given = [arrays.concrete(self, each) for each in arguments]
        named = {name: arrays.concrete(self, each) for name, each in keywords.items()}
        if any(each is v.UNSET for each in (*given, *named.values())):
            raise v.Unsupported(f"it calls {function.__name__} on values that depend on the state")
        return numpy_calls.from_real(self, v.really(function, *given, **named))

    def _construct(self, kind: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        if issubclass(kind, BaseException):
            return kind
        if issubclass(kind, enum.Enum):
            members = sequences.make_dict(self, [(member.value, member) for member in kind])
            return self.each(
                lambda key: key if isinstance(key, kind) else sequences.get_item(self, members, key),
                *arguments,
            )
        if issubclass(kind, tuple) and hasattr(kind, "_fields"):
            return v.Record(kind, tuple(v.really(kind, *arguments, **keywords)))
        if not is_traceable(kind) or kind.__new__ is not object.__new__:
            raise v.Unsupported(f"it makes a {kind.__name__}")
        made = v.Object(kind, None, self.state.birth)
        if hasattr(kind, "__dataclass_fields__") and kind.__init__.__code__.co_filename == "<string>":
            fields = dataclasses.fields(kind)
            given = v.really(inspect.signature(kind).bind, *arguments, **keywords).arguments
            for field in fields:
                if field.name not in given:
                    factory = field.default_factory
                    given[field.name] = (
                        numpy_calls.from_real(self, field.default)
                        if factory is dataclasses.MISSING
                        else self.call(factory)
                    )
                self.set(self.own_cell(made, field.name), given[field.name])
            self.call(self.attribute(made, "__post_init__", prelude.nothing))
        elif kind.__init__ is not object.__init__:
            self.call(self.attribute(made, "__init__"), *arguments, **keywords)
        return made


def _on_text(name: str, m: Machine, text: str, *arguments: Any, **keywords: Any) -> Any:
    if keywords or not sequences.is_constant(arguments):
        return TEXT
    return numpy_calls.from_real(m, v.really(getattr(text, name), *arguments))


def _vars(m: ObjectModel, owner: v.Object) -> v.Container:
    """A copy of an object's attributes."""
    names = set(owner.cells) | (
        set() if owner.place is None else m.inputs.value((*owner.place, ("names", None)))
    )
    pairs = [(name, m.get(m.own_cell(owner, name))) for name in sorted(names)]
    return sequences.make_dict(m, [(name, value) for name, value in pairs if value is not v.UNSET])


def _next_uniform(m: Machine, _: Any, stream: str) -> v.Scalar:
    """The n-th draw of a stream is the same on every path, so walkers that act differently share it."""
    state = m.state
    count = state.n_draws[stream] = state.n_draws.get(stream, 0) + 1
    node = m.seed.apply("mix", (zlib.crc32(stream.encode()) + 1) * 2**20 + count)
    m.draws.append(log := Node(m.graph, "draw", (m.graph.all(state.tests), node), None))
    log.loop = m.loop
    m.chances.add(m.graph.all(test for test in state.tests if test.is_uniform))
    return v.Scalar(node, float)


def _include_key(m: ObjectModel, tally: v.Object, key: Any) -> Any:
    place = m.get(tally.cells["_place"]).value
    keys = m.inputs.tally_keys.get(place, ())
    if key in m.get(m.get(tally.cells["_entries"]).cell).kind:
        return key
    if key not in keys:
        m.inputs.tally_keys[place] = (*keys, key)
    # The other keys of this pass are gathered before the next one.
    m.lacks_keys = True
    raise v.Raised(BaseException)


OWN: dict[Any, Any] = {
    stand_ins.include_key: _include_key,
    attributes_of: _vars,
    setattr: lambda m, owner, name, value: m.assign(owner, sequences.key_of(m, name), value),
    super: lambda m, after, receiver: Super(after, receiver),
    draws.Draws.next_uniform: _next_uniform,
}
