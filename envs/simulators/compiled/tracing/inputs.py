"""What a step reads of the live env. Tracing notes each read, and a `Reader` repeats them at every decision.

Numbers become parameters, so they can change with no new compilation. Of all else, the reader checks that
it is as it was. Reading runs none of the user's code.
"""

import functools
import logging
import operator
import random
import sys
import types
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from stepswarm.envs.inspection.contents import content_digest, is_self_contained
from stepswarm.envs.inspection.reach import attributes_of, package_of
from stepswarm.envs.inspection.wrappers import Stack
from stepswarm.envs.simulators.compiled.library import casadi_prelude, draws, frames, stand_ins
from stepswarm.envs.simulators.compiled.library.sequences import MOST_ITEMS, is_constant
from stepswarm.envs.simulators.compiled.symbolic import layouts
from stepswarm.envs.simulators.compiled.symbolic import values as v
from stepswarm.envs.simulators.compiled.symbolic.layouts import Layout, Mismatch
from stepswarm.envs.simulators.compiled.symbolic.machine import Machine
from stepswarm.envs.simulators.compiled.symbolic.work import spend

CONTENT = ("content", None)  # The last step of the place of a container's cell.
MOST_NUMBERS = 2**24
GENERATORS = {
    np.random.Generator: draws.GeneratorDraws,
    np.random.RandomState: draws.RandomStateDraws,
    random.Random: draws.PythonDraws,
}
DESCRIPTORS = (property, staticmethod, classmethod, types.MemberDescriptorType, types.ModuleType)
LOGGER = v.Opaque(v.Unsupported("a logger is used for more than logging"))
ANY, NUMBER, SAME, EQUAL, TYPE, INSTANCE, LAYER, ALIAS, CODE, LENGTH, KEYS, SHAPE, NUMBERS, TEXTS = range(14)
STATE, UNSHARED, DIGEST = range(14, 17)


def member_of(kind: type, name: str) -> Any:
    for base in kind.__mro__:
        if name in base.__dict__:
            return base.__dict__[name]
    return v.UNSET


def _closure(function: Any, index: int) -> Any:
    try:
        return function.__closure__[index].cell_contents
    except ValueError:
        return v.UNSET


def _numbered(table: Any) -> Any:
    return sys.modules["pandas"].RangeIndex(len(table))


def _column(table: Any, name: Any) -> Any:
    """As NumPy's array; or as pandas' own, which is not read, if NumPy's would turn `pd.NA` into NaN."""
    column = table if name is None else table[name]
    has_gaps = not isinstance(column.dtype, np.dtype) and column.dtype.kind in "biuf" and column.hasnans
    return column.array if has_gaps else column.to_numpy()


STEPS: dict[str, Any] = {
    "attribute": lambda owner, name: owner.__dict__.get(name, v.UNSET),
    "slot": lambda owner, name: attributes_of(owner).get(name, v.UNSET),
    "names": lambda owner, _: frozenset(attributes_of(owner)),
    "member": member_of,
    "global": lambda names, name: names.get(name, v.UNSET),
    "item": operator.getitem,
    "closure": _closure,
    "special": getattr,
    "columns": lambda table, _: (*getattr(table, "columns", ()), table.index.equals(_numbered(table))),
    "column": _column,
    "factory": lambda tally, _: stand_ins.factory_of(tally),
    "filled": stand_ins.filled,
    "pieces": stand_ins.pieces_of,
    "listing": casadi_prelude.listing_of,
    "content": lambda owner, _: owner,
}


class Read(NamedTuple):
    """Apply `step` with `key` to an earlier value, or take `key` itself; then `check` against `detail`."""

    parent: int
    step: Any
    key: Any
    check: int
    detail: Any


class Reader(NamedTuple):
    """The reads of one program.

    Attributes:
        kinds: The classes of the simulated layers.
        size: Of the memory of parameters.
        mutated: The first rows of the state's parts that change in place, and so must share nothing.
    """

    kinds: list[type]
    reads: list[Read]
    size: int
    mutated: frozenset[int]

    def read(self, stack: Stack) -> tuple[Any, list[Any]]:
        """The parameters (size,) and the state's rows. Raises `Mismatch` if the env is of another form."""
        if list(map(type, stack.simulated)) != self.kinds:
            raise Mismatch
        values = list(stack.simulated)
        memory = np.zeros(self.size)
        rows = list[Any]()
        own = list[int]()
        others = list[int]()
        for parent, step, key, check, detail in self.reads:
            values.append(value := key if step is None else step(values[parent], key))
            if check == NUMBER:
                fits = type(value) is detail[0] or (detail[0] is float and type(value) is int)
                if not fits or layouts.is_too_large(value):
                    raise Mismatch
                memory[detail[1]] = value
            elif check == SAME:
                fits = value is detail
            elif check == STATE:
                layouts.read(detail, value, rows, own if len(rows) in self.mutated else others)
                continue
            elif check == UNSHARED:
                fits = type(value) is detail
                own.append(layouts.holder_of(value))
            else:
                fits = _fits(check, value, detail, values, stack, memory)
                if check in (TYPE, SHAPE):
                    others.append(layouts.holder_of(value))
            if not fits:
                raise Mismatch
        if own and (len(set(own)) < len(own) or not set(own).isdisjoint(others)):
            raise Mismatch("two attributes share a value that the step changes in place")
        return memory, rows


def _fits(check: int, value: Any, detail: Any, values: list[Any], stack: Stack, memory: Any) -> Any:
    if check == CODE:
        return getattr(value, "__code__", None) is detail[0] and value.__globals__ is detail[1]
    if check == EQUAL:
        return type(value) is type(detail) and value == detail
    if check == TYPE:
        return (
            type(value) is detail[0] and getattr(value, "maxlen", None) == detail[1]
            if detail[0] in layouts.SEQUENCES
            else type(value) is detail[0]
        )
    if check == DIGEST:
        return content_digest(value) == detail
    if check == TEXTS:
        return type(value) is np.ndarray and np.array_equal(value, detail)
    if check == SHAPE:
        return type(value) is np.ndarray and (value.shape, value.dtype) == detail
    if check == NUMBERS:
        kind, start, count = detail
        if kind is None:
            memory[start : start + count] = value.ravel()
            return not layouts.is_too_large(value)
        if len(value) != count or {*map(type, value)} != {kind}:
            return False
        memory[start : start + count] = list(value)
        return not _has_too_large(value, kind)
    if check in (LENGTH, KEYS):
        return (
            (type(value), len(value) if check == LENGTH else tuple(value)) == detail
            if type(value) is detail[0]
            else False
        )
    if check == LAYER:
        return _position(stack, value) == detail
    return check == ANY or (value is values[detail] if check == ALIAS else isinstance(value, detail))


def _has_too_large(numbers: Any, kind: type) -> bool:
    return kind not in v.FLOATS and (layouts.is_too_large(min(numbers)) or layouts.is_too_large(max(numbers)))


def _position(stack: Stack, value: Any) -> int | None:
    """The simulated layer that `value` is, or that stands for it."""
    position = 0
    for layer in stack.layers:
        if layer is value:
            return position
        position += layer is stack.simulated[position]
    return None


def draws_for(value: Any) -> Any:
    """What stands in for a generator, or for one of the global generator's functions; or None."""
    owner = (
        getattr(value, "__self__", value)
        if isinstance(value, (types.MethodType, types.BuiltinMethodType))
        else value
    )
    for real, ours in GENERATORS.items():
        if isinstance(owner, real) and not isinstance(owner, random.SystemRandom):
            if owner is value:
                return v.Object(ours)
            if hasattr(ours, value.__name__):
                return v.Bound(getattr(ours, value.__name__), v.Object(ours))
    return None


def _instance(kind: type, **attributes: Any) -> v.Object:
    return v.Object(kind, cells={name: v.Cell(value) for name, value in attributes.items()})


class Inputs:
    """Gives traced values for places in the live env.

    Args:
        state: The layout of each place that steps change.
        tally_keys: By the place of a defaultdict, the keys that steps use. It outlasts a restart.

    Attributes:
        rows: The first row of each of those that has been read.
    """

    def __init__(
        self,
        machine: Machine,
        stack: Stack,
        state: dict[v.Place, Layout],
        tally_keys: dict[v.Place, tuple[Any, ...]],
    ) -> None:
        self.tally_keys = tally_keys
        self._machine = machine
        self._stack = stack
        self.state = state
        self.layers = [v.Object(type(layer), (place,)) for place, layer in enumerate(stack.simulated)]
        self.reads = list[Read]()
        self.rows = dict[v.Place, int]()
        self.n_rows = 0
        self._reals: list[Any] = list(stack.simulated)
        self._numbers: dict[v.Place, int] = {(place,): place for place in range(len(self._reals))}
        self._values: dict[v.Place, Any] = {(place,): layer for place, layer in enumerate(self.layers)}
        self._first: dict[int, v.Place] = {}

    def reader(self) -> Reader:
        mutated = frozenset(self.rows[place] for place in self._machine.mutated)
        return Reader([each.type for each in self.layers], self.reads, len(self._machine.memory), mutated)

    def real(self, place: v.Place) -> Any:
        if place in self._numbers:
            return self._reals[self._numbers[place]]
        return place[0].value if len(place) == 1 else STEPS[place[-1][0]](self.real(place[:-1]), place[-1][1])

    def _note(self, place: v.Place, check: int, detail: Any = None) -> None:
        spend(20)
        if len(place) > 1 and place[:-1] not in self._numbers:
            self._note(place[:-1], ANY)
        step: tuple[int, Any, Any] = (
            (self._numbers[place[:-1]], STEPS[place[-1][0]], place[-1][1])
            if len(place) > 1
            else (0, None, place[0].value)
        )
        self.reads.append(Read(*step, check, detail))
        self._reals.append(self.real(place))
        self._numbers[place] = len(self._reals) - 1

    def _store(self, numbers: Any) -> int:
        memory = self._machine.memory
        if len(memory) + len(numbers) > MOST_NUMBERS:
            raise v.Unsupported(
                f"it reads over {MOST_NUMBERS:,} numbers", "keep only the data of one episode"
            )
        spend(0, copied=2 * len(numbers))
        memory.frombytes(np.asarray(numbers, dtype=np.float64).tobytes())
        return len(memory) - len(numbers)

    def cell(self, place: v.Place) -> v.Cell:
        return v.Cell(place=place, load=lambda: self.value(place))

    def value(self, place: v.Place) -> Any:
        if place not in self._values:
            if place in self._machine.left_out:
                self._values[place] = self._leave_out(place)
            elif place in self.state:
                self._values[place] = self._read_state(place)
            else:
                self._values[place] = self._read(place, self.real(place))
        return self._values[place]

    def note_content(self, place: v.Place) -> bool:
        """Have the reader check that all that the object at `place` holds stays the same, if it can."""
        digest = content_digest(self.real(place))
        self._note((*place, CONTENT), DIGEST, digest)
        return digest is not None

    def store_table(self, table: Any) -> int:
        """Put an array of our own among the parameters, and return where it starts."""
        span = self._machine.get(self.value((v.Fixed((table,)), ("item", 0))).cell)
        return int(span.start)

    def _leave_out(self, place: v.Place) -> v.Opaque:
        real = self.real(place)
        kind = type(real)
        reason = self._machine.left_out[place]
        if kind in (*layouts.SEQUENCES, *layouts.DICTS, set, np.ndarray) or stand_ins.factory_of(real):
            self._note(place, UNSHARED, kind)
            return v.Opaque(reason, v.Access.READ if v.is_outside(place) else v.Access.CONTAINER)
        if is_constant(real):
            self._note(place, ANY)
            return v.Opaque(reason, v.Access.READ if real is None else v.Access.ANY)
        if is_self_contained(real):
            self._note(place, UNSHARED, kind)
            return v.Opaque(reason, v.Access.ANY, is_object=True)
        self._note(place, ANY)
        return v.Opaque(reason, v.Access.READ)

    def _read_state(self, place: v.Place) -> Any:
        layout = self.state[place]
        m = self._machine
        self._note(place, STATE, layout)
        self.rows[place] = self.n_rows
        self.n_rows = self.n_rows + layout.size
        nodes = [m.graph.node("state", (), row) for row in range(self.rows[place], self.n_rows)]
        return layouts.Packer(m).inflate(layout, nodes, place)

    def _read(self, place: v.Place, real: Any) -> Any:
        m = self._machine
        kind: Any = type(real)
        if place[-1] == CONTENT:
            return self._read_content(place, real)
        if kind in v.NUMBERS and layouts.is_too_large(real):
            self._note(place, EQUAL, real)
            return real
        if kind in v.NUMBERS:
            self._note(place, NUMBER, (kind, start := self._store([real])))
            return v.Scalar(m.load(start).flag() if kind in (bool, np.bool_) else m.load(start), kind)
        if (position := _position(self._stack, real)) is not None:
            self._note(place, LAYER, position)
            return self.layers[position]
        if (stand_in := draws_for(real)) is not None:
            # A simulation replaces the global generator's functions while it lasts.
            self._note(
                place,
                *(
                    (INSTANCE, next(g for g in GENERATORS if isinstance(real, g)))
                    if isinstance(stand_in, v.Object)
                    else (ANY,)
                ),
            )
            return stand_in
        if kind is types.FunctionType:
            self._note(place, CODE, (real.__code__, real.__globals__))
            return v.Function(real, place)
        if kind is types.MethodType:
            self._note(place, TYPE, (kind,))
            return v.Bound(*(self.value((*place, ("special", name))) for name in ("__func__", "__self__")))
        if kind is functools.partial:
            self._note(place, TYPE, (kind,))
            parts = [self.value((*place, ("special", name))) for name in ("func", "args", "keywords")]
            return _instance(stand_ins.Partial, _function=parts[0], _arguments=parts[1], _keywords=parts[2])
        if (
            kind in (str, bytes, range, frozenset, np.str_)
            or isinstance(real, np.dtype)
            or (kind is set and all(map(is_constant, real)))
        ):
            self._note(place, EQUAL, real.copy() if kind is set else real)
            return v.SetInOrder(real) if kind is set else real
        if (
            isinstance(real, (*layouts.CONSTANTS, *DESCRIPTORS, logging.Logger))
            or real is ...
            or (callable(real) and hasattr(real, "__name__") and not layouts.is_traceable(kind))
        ):
            self._note(place, SAME, real)
            return LOGGER if isinstance(real, logging.Logger) else real
        if kind is tuple or (isinstance(real, tuple) and hasattr(kind, "_fields")):
            self._note(place, LENGTH, (kind, len(real)))
            parts = self.value((*place, CONTENT))
            return parts if kind is tuple else v.Record(kind, parts)
        if id(real) in self._first:
            self._note(place, ALIAS, self._numbers[self._first[id(real)]])
            return self._values[self._first[id(real)]]
        if place[-1][0] != "column":  # That is a new view each time, whose id may be used again.
            self._first[id(real)] = place
        if kind is np.ndarray and real.dtype.type in v.NUMBERS:
            self._note(place, SHAPE, (real.shape, real.dtype))
            return v.Array(
                self.cell((*place, CONTENT)), np.arange(real.size).reshape(real.shape), real.dtype.type
            )
        if kind is np.ndarray and real.dtype.kind in "US":
            self._note(place, TEXTS, real.copy())
            labels, codes = np.unique(real, return_inverse=True)
            content = tuple(map(m.graph.constant, codes.flat))
            cell = v.Cell(content, place=v.UNWRITABLE)
            return v.Array(cell, np.arange(real.size).reshape(real.shape), v.Labels(tuple(labels.tolist())))
        maxlen = real.maxlen if kind is layouts.SEQUENCES[1] else None
        self._note(place, TYPE, (kind, maxlen))
        if kind in (*layouts.SEQUENCES, *layouts.DICTS):
            return v.Container(self.cell((*place, CONTENT)), kind, maxlen)
        if layouts.is_traceable(kind) or stand_ins.is_distribution(kind):
            return v.Object(kind, place)
        if stand_ins.factory_of(real) is not None:
            return self._read_tally(place)
        if stand_ins.pieces_of(real) is not None:
            names = ("_breaks", "_coefficients", "_ends", "_outside")
            pieces = self.value((*place, ("pieces", None)))
            return _instance(stand_ins.Piecewise, **dict(zip(names, pieces, strict=True)))
        if (listing := casadi_prelude.listing_of(real)) is not None:
            self._note((*place, ("listing", None)), EQUAL, listing)
            return _instance(casadi_prelude.Function, _listing=listing)
        if package_of(kind.__module__) == "pandas" and kind.__name__ in ("DataFrame", "Series"):
            return self._read_table(place, kind.__name__ == "Series")
        return self._read_foreign(place, real)

    def _read_foreign(self, place: v.Place, real: Any) -> v.Foreign | v.Opaque:
        what = f"an array of {real.dtype}" if type(real) is np.ndarray else f"a {type(real).__name__}"
        reason = v.Unsupported(f"it uses {what}", "keep the data in numbers, arrays, lists or dicts")
        if not is_self_contained(real):
            return v.Opaque(reason)
        if isinstance(real, Iterator):
            return v.Opaque(reason, v.Access.ANY, is_object=True)
        is_sized = hasattr(real, "__len__") and getattr(real, "shape", None) != ()
        return v.Foreign(type(real), frozenset({place}), length=len(real) if is_sized else 0)

    def _read_tally(self, place: v.Place) -> v.Object:
        self._note((*place, ("factory", None)), SAME, stand_ins.factory_of(self.real(place)))
        entries = self.value((*place, ("filled", self.tally_keys.get(place, ()))))
        return _instance(stand_ins.Tally, _entries=entries, _place=v.Fixed(place))

    def _read_table(self, place: v.Place, is_series: bool) -> Any:
        *names, is_numbered = labels = self.real((*place, ("columns", None)))
        self._note((*place, ("columns", None)), EQUAL, labels)
        if not (is_constant(labels) and len(set(names)) == len(names)):
            return self._read_foreign(place, self.real(place))
        first = 0 if is_numbered else self.value((*place, ("special", "index")))
        arrays = tuple(self.value((*place, ("column", name))) for name in ([None] if is_series else names))
        if is_series:
            return _instance(frames.Series, values=arrays[0], _first=first)
        kinds = [each.type if isinstance(each, v.Array) else None for each in arrays]
        are_numbers = all(kind in (*v.FLOATS, *v.INTEGERS) for kind in kinds)
        row_type = np.result_type(*kinds).type if kinds and are_numbers else None
        # A column of floats is preferred, since whole numbers may be too large to read.
        counted = max(
            range(len(kinds)), key=lambda at: (kinds[at] in v.FLOATS, kinds[at] is not None), default=0
        )
        return _instance(
            frames.Frame,
            _names=tuple(names),
            _arrays=arrays,
            _first=first,
            _row_type=row_type,
            _counted=counted,
        )

    def _read_content(self, place: v.Place, real: Any) -> Any:
        if isinstance(real, np.ndarray):
            layouts.refuse_too_large(real)
            self._note(place, NUMBERS, (None, start := self._store(real.ravel()), real.size))
            return v.Span(start, real.size)
        if len(real) > MOST_ITEMS:
            reason = v.Unsupported(
                f"a {type(real).__name__} has over {MOST_ITEMS:,} items", "make it an array"
            )
            self._machine.leave_out(place[:-1], reason)
        if isinstance(real, dict):
            if not all(map(is_constant, real)):
                raise v.Unsupported("a dict has keys that are not numbers, text or tuples")
            self._note(place, KEYS, (type(real), tuple(real)))
            return v.Record(tuple(real), tuple(self.value((*place[:-1], ("item", key))) for key in real))
        kinds = {*map(type, real)}
        kind: Any = kinds.pop() if len(kinds) == 1 else None
        if kind in (*v.FLOATS, int, np.int64) and not _has_too_large(real, kind):
            self._note(place, NUMBERS, (kind, start := self._store(list(real)), len(real)))
            return tuple(v.Scalar(self._machine.load(start + at), kind) for at in range(len(real)))
        self._note(place, LENGTH, (type(real), len(real)))
        return tuple(self.value((*place[:-1], ("item", at))) for at in range(len(real)))
