"""Early evaluation: a library's function is called while the step is compiled, in a child process.

A call on constants gives a constant. One on whole numbers that depend on the state is made for each small
value of those, and becomes a table. `tabulating.py` is the child's side.
"""

import operator
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from stepswarm.envs.inspection.contents import is_self_contained
from stepswarm.envs.inspection.reach import package_of
from stepswarm.envs.simulators.compiled.library import arrays, sequences
from stepswarm.envs.simulators.compiled.library.stand_ins import is_distribution
from stepswarm.envs.simulators.compiled.symbolic import values as v
from stepswarm.envs.simulators.compiled.symbolic.graph import MAX_VALUES, Node
from stepswarm.envs.simulators.compiled.symbolic.layouts import DICTS, Packer
from stepswarm.envs.simulators.compiled.symbolic.machine import Machine
from stepswarm.envs.simulators.compiled.symbolic.work import spend
from stepswarm.envs.simulators.compiled.tracing import tabulating
from stepswarm.envs.simulators.compiled.tracing.inputs import Inputs
from stepswarm.envs.simulators.compiled.tracing.tabulating import Answer, Index, Kept, Raises, Request

# `function(host, *arguments)` in a child process. It raises `NotConstant` if that fails.
CallInChild = Callable[..., Any]
# The packages that only compute. Tracing follows branches that no real step may take, so no other is called.
COMPUTING = frozenset({"networkx", "numpy", "pandas", "scipy", "shapely", "sklearn", "sympy"})
COMPUTING |= {"builtins", "calendar", "collections", "datetime", "decimal", "fractions", "itertools"}
COMPUTING |= {"json", "math", "re", "statistics", "string"}
INDEX_RANGE = 2**14  # An index that nothing bounds is tried from 0 up to this.
JOINT_RANGE = 64  # With several indices, each is tried up to this, or to the length of what it indexes.
# These read an object and change nothing but its caches.
READING = (getattr, hasattr, len, bool, tuple, operator.getitem, operator.contains)


class Unevaluated(Exception):
    """A call cannot be made early. It may have changed the objects of the env that lie at `roots`."""

    def __init__(self, roots: frozenset[v.Place]) -> None:
        self.roots = roots


def only_computes(function: Any) -> bool:
    """Whether `function`, or a class, belongs to one of the packages that only compute."""
    module = "numpy" if isinstance(function, np.ufunc) else getattr(function, "__module__", None)
    return package_of(module).lstrip("_") in COMPUTING


class EarlyEvaluator:
    """Makes the early calls of one pass of tracing."""

    def __init__(self, machine: Machine, inputs: Inputs, child: CallInChild | None) -> None:
        self._machine = machine
        self._inputs = inputs
        self._child = child
        self._roots: dict[v.Place, int] = {}
        self._indices: dict[int, Node] = {}

    def call(self, function: Any, *arguments: Any, **keywords: Any) -> Any:
        """The traced result, for operands among which is no union. Raises `Unevaluated`."""
        found = _Operands(self._machine, self._inputs)
        call = found.convert(function), found.convert(arguments), found.convert(keywords)
        roots = frozenset(found.roots)
        may_change = not any(function is each for each in READING)
        computes = all(only_computes(type(self._inputs.real(place))) for place in roots)
        if self._child is None or not found.are_known or (may_change and not computes):
            raise Unevaluated(roots)
        try:
            call = self._with_numbers(call)
            ranges = {index.number: self._range(index, found) for index in found.indices}
            self._indices |= {index.number: index for index in found.indices}
            answer = self._child(tabulating.tabulate, Request(call, ranges, may_change))
        except tabulating.NotConstant:
            raise Unevaluated(roots) from None
        if isinstance(answer, Raises):
            raise v.Raised(answer.kind)
        if answer.layout is None and answer.type is np.ndarray and not roots:
            raise Unevaluated(roots)  # A new large array, such as an image, is made to be written to.
        spend(400 + 4 * len(answer.keys))
        return self._traced(answer, roots)

    def _with_numbers(self, value: Any) -> Any:
        """`value`, with the child's number in place of each library object. New ones are sent."""
        if type(value) is dict:
            return {key: self._with_numbers(part) for key, part in value.items()}
        if type(value) in (tuple, list):
            return type(value)(map(self._with_numbers, value))
        if not isinstance(value, v.Foreign):
            return value
        if value.number is not None:
            return Kept(value.number)
        (place,) = value.roots
        if place not in self._roots:
            assert self._child is not None
            if not self._inputs.note_content(place):
                raise tabulating.NotConstant
            self._roots[place] = self._child(tabulating.keep, self._inputs.real(place))
        return Kept(self._roots[place])

    def _range(self, index: Node, operands: "_Operands") -> list[int]:
        if (values := self._machine.possible(index)) is not None:
            return [int(value) for value in values]
        is_joint = len(operands.indices) > 1 or operands.has_tables
        stop = max(JOINT_RANGE if is_joint else INDEX_RANGE, operands.length + 1)
        if operands.length and not is_joint:
            stop = operands.length + INDEX_RANGE // 16
        return list(range(-1, stop))

    def _traced(self, answer: Answer, roots: frozenset[v.Place]) -> Any:
        m = self._machine
        if answer.value is not None:
            return self._inputs.value((v.Fixed((answer.value,)), ("item", 0)))
        rows = np.zeros((len(answer.keys), 0)) if answer.rows is None else answer.rows
        nodes = self._look_up(answer, rows) if answer.indices else list(map(m.graph.constant, rows[0]))
        if answer.layout is None:
            value = v.Foreign(answer.type, roots, answer.number, answer.length, bool(answer.indices))
        else:
            value = Packer(m).inflate(answer.layout, nodes)
        return m.iterator(lambda: sequences.items(m, value)) if answer.are_iterators else value

    def _look_up(self, answer: Answer, rows: Any) -> list[Node]:
        """The row of the present indices. The step fails if the table has none."""
        m = self._machine
        low = answer.keys.min(axis=0)
        shape = answer.keys.max(axis=0) - low + 1
        if int(np.prod(shape, dtype=object)) * (1 + rows.shape[1]) > tabulating.MOST_NUMBERS:
            raise v.Unsupported("a library is asked about too many whole numbers", "index an array")
        # A first column says which rows exist.
        table = np.zeros((*shape, 1 + rows.shape[1]))
        table[tuple((answer.keys - low).T)] = np.column_stack([np.ones(len(rows)), rows])
        start = self._inputs.store_table(table)
        offset = m.graph.false
        is_inside = m.graph.true
        for number, first, count in zip(answer.indices, low.tolist(), shape.tolist(), strict=True):
            index = self._indices[number] - first
            is_inside &= (index >= 0) & (index < count)
            offset = offset * count + index.within(0, count - 1)
        position = offset * table.shape[-1] + start
        m.require(is_inside & m.load(position).flag(), "a library call raises, or its argument is too large")
        nodes = []
        for place, column in enumerate(rows.T, start=1):
            values = np.unique(column)
            node = m.load(position + place)
            if len(values) == 1:
                node = m.graph.constant(values[0])
            elif len(values) <= MAX_VALUES and np.isfinite(values).all():
                node = m.graph.node("same", (node,), answer.number).limit(values)
            nodes.append(node)
        return nodes


class _Operands:
    """Turns traced values into what a request holds.

    Attributes:
        are_known: False once a value has been met that is neither a constant nor a whole number.
        indices: The whole numbers that depend on the state.
        roots: The places of the env's library objects that the values are, or come from.
        length, has_tables: The greatest length among those values, and whether any has indices of its own.
    """

    def __init__(self, machine: Machine, inputs: Inputs) -> None:
        self._machine = machine
        self._inputs = inputs
        self.are_known = True
        self.indices: dict[Node, None] = {}
        self.roots: set[v.Place] = set()
        self.length = 0
        self.has_tables = False

    def convert(self, value: Any) -> Any:
        m = self._machine
        if isinstance(value, v.Object) and value.place is not None and is_distribution(value.type):
            value = v.Foreign(value.type, frozenset({value.place}))
        if isinstance(value, v.Foreign):
            self.roots |= value.roots
            self.length = max(self.length, value.length)
            self.has_tables |= value.has_indices
            return value
        if isinstance(value, v.Scalar) and value.type in (int, *v.INTEGERS) and not value.node.is_uniform:
            self.indices[value.node] = None
            return Index(value.node.number)
        if type(value) is tuple:
            return tuple(map(self.convert, value))
        if type(value) is dict:
            return {key: self.convert(part) for key, part in value.items()}
        if isinstance(value, v.Record) and value.kind in (slice, range):
            bounds = arrays.concrete(m, value.values)
            return self._unknown() if bounds is v.UNSET else value.kind(*bounds)
        if isinstance(value, v.Container) and value.type in (list, dict):
            content = m.get(value.cell)
            if isinstance(content, v.Union):
                return self._unknown()
            if value.type in DICTS:
                return self.convert(dict(zip(content.kind, content.values, strict=True)))
            return list(self.convert(content))
        real = value.real if isinstance(value, v.Function) else arrays.concrete(m, value)
        if isinstance(real, (types.FunctionType, type)) and real not in READING:
            is_known = only_computes(real)
        else:
            is_known = real is not v.UNSET and package_of(type(real).__module__) != "stepswarm"
            is_known = is_known and (sequences.is_constant(real) or is_self_contained(real))
        return real if is_known else self._unknown()

    def _unknown(self) -> None:
        self.are_known = False
