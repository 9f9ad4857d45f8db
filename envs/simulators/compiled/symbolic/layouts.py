"""Values as rows of numbers. A layout lists the forms that a value may take, and those of its parts."""

import enum
import functools
import math
import sys
import types
from collections import OrderedDict, deque
from collections.abc import Hashable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from stepswarm.envs.inspection.observations import sorted_keys
from stepswarm.envs.inspection.reach import attributes_of, package_of
from stepswarm.envs.simulators.compiled.symbolic import values as v
from stepswarm.envs.simulators.compiled.symbolic.graph import Node
from stepswarm.envs.simulators.compiled.symbolic.machine import Machine
from stepswarm.envs.simulators.compiled.symbolic.ranges import MOST_STORED, MOST_WHOLE
from stepswarm.envs.simulators.compiled.symbolic.work import spend

MOST_FORMS = 24
MOST_ROWS = 2048
LONGEST_DEQUE = 100  # A deque with a maxlen up to this may have any length.
QUEUE_SLOTS = 32  # For a list that has no bound of its own.
QUEUE_IS_FULL = f"a list grows past {QUEUE_SLOTS} items"
SEQUENCES = (list, deque)
DICTS = (dict, OrderedDict)
CONSTANTS = (type(None), str, bytes, frozenset, range, enum.Enum, type, np.dtype, type(v.UNSET))
# Their Python is only the surface of compiled code.
LIBRARIES = frozenset(
    {"casadi", "jax", "matplotlib", "networkx", "numba", "numpy", "pandas", "scipy", "sklearn", "torch"}
)
LONG_INTEGERS = (int, np.int64, np.uint64)
FIXED_SIZE = "give it a fixed size, as with an array or a deque with maxlen"
NUMBER, NODE, CONSTANT, TUPLE, ARRAY, CONTAINER, OBJECT, QUEUE = range(8)


class Mismatch(Exception):
    """A value of the live env is not of the form that the step was compiled for."""


class Form(NamedTuple):
    """One way for a value to be. `detail` is a constant, a shape, keys or the like.

    Attributes:
        listed: For a dict whose parts are sorted by key, its keys in the order that the env gives them.
    """

    kind: int
    type: Any
    detail: Any = None
    parts: tuple["Layout", ...] = ()
    listed: tuple[Any, ...] | None = None

    @property
    def head(self) -> tuple[Any, ...]:
        """Equal for forms that differ only in their parts, or as two wide numbers do."""
        is_wide = self.kind == NUMBER and self.type in v.WIDE
        return self.kind, None if is_wide else self.type, self.detail, len(self.parts)


@dataclass(frozen=True)
class Layout:
    """With several forms, a first row says which holds, and they share the other rows."""

    forms: tuple[Form, ...]

    @functools.cached_property
    def size(self) -> int:
        return (len(self.forms) > 1) + max(map(_size, self.forms))

    @functools.cached_property
    def labels(self) -> dict[Hashable, int]:
        return {form.head: label for label, form in enumerate(self.forms)}

    def __or__(self, other: "Layout") -> "Layout":
        spend(10 * (len(self.forms) + len(other.forms)))
        forms = {form.head: form for form in self.forms}
        for form in other.forms:
            old = forms.get(form.head, form)
            parts = tuple(first | second for first, second in zip(old.parts, form.parts, strict=True))
            forms[form.head] = form._replace(type=v.joined_type(old.type, form.type), parts=parts)
        n_forms = len({form.head[:3] if _is_bounded(form) else form.head for form in forms.values()})
        if n_forms > MOST_FORMS or (layout := Layout(tuple(forms.values()))).size > MOST_ROWS:
            raise v.Unsupported("a value keeps changing its size or kind, or is too large", FIXED_SIZE)
        return layout


def _is_bounded(form: Form) -> bool:
    return form.kind == CONTAINER and form.type is deque and 0 < (form.detail or 0) <= LONGEST_DEQUE


def with_all_lengths(layout: Layout) -> Layout:
    """`layout`, in which a bounded deque that has grown several times may have any length up to its bound.

    That spares a pass of tracing for each length. Likewise, a queue's slots all get the forms of each.
    """
    if is_queue(layout):
        return queue_layout(layout.forms[0].type, layout.forms[0].parts[1:])
    queues = [form for form in layout.forms if _is_bounded(form)]
    if len(queues) < 4 or len({form.detail for form in queues}) > 1:
        return layout
    item = functools.reduce(Layout.__or__, {part: None for form in queues for part in form.parts})
    lengths = range(min(len(form.parts) for form in queues), queues[0].detail + 1)
    return layout | Layout(tuple(queues[0]._replace(parts=(item,) * length) for length in lengths))


def queue_layout(kind: type, items: Iterable[Layout]) -> Layout:
    """That of a list or deque of up to QUEUE_SLOTS of any of `items`. Its first part is its length."""
    item = functools.reduce(Layout.__or__, dict.fromkeys(items))
    return Layout((Form(QUEUE, kind, None, (Layout((Form(NODE, None),)), *[item] * QUEUE_SLOTS)),))


def is_queue(layout: Layout) -> bool:
    return len(layout.forms) == 1 and layout.forms[0].kind == QUEUE


def _size(form: Form) -> int:
    if form.kind == ARRAY:
        return int(math.prod(form.detail))
    return 1 if form.kind in (NUMBER, NODE) else sum(part.size for part in form.parts)


@functools.cache
def is_traceable(kind: Any) -> bool:
    """Whether instances keep all that they hold in attributes, and their methods can be read."""
    bases = [base for base in kind.__mro__ if base not in (object, types.SimpleNamespace)]
    packages = {package_of(base.__module__) for base in bases} - {"abc", "typing"}
    is_native = any(isinstance(vars(base).get("__new__"), types.BuiltinFunctionType) for base in bases)
    is_foreign = not packages.isdisjoint(LIBRARIES | sys.stdlib_module_names)
    return not (is_native or is_foreign or isinstance(kind.__getattribute__, types.FunctionType))


def is_too_large(value: Any) -> bool:
    """Whether it is a whole number, or an array of them, that the state and the parameters cannot hold."""
    if type(value) is np.ndarray:
        if value.dtype.type not in LONG_INTEGERS or value.size == 0:
            return False
        return bool(value.max() >= MOST_STORED or value.min() <= -MOST_STORED)
    return type(value) in LONG_INTEGERS and abs(int(value)) >= MOST_STORED


def refuse_too_large(value: Any) -> None:
    if is_too_large(value):
        raise v.Unsupported("it holds a whole number past 2**44", "count from a nearer origin, or use floats")


def _split_real(value: Any) -> tuple[Form, Any]:
    """A real value's form, with no parts yet; and its parts."""
    kind: Any = type(value)
    refuse_too_large(value)
    if kind in v.NUMBERS:
        return Form(NUMBER, kind), ()
    if kind is np.ndarray and value.dtype.type in v.NUMBERS:
        return Form(ARRAY, value.dtype.type, value.shape), ()
    if kind is tuple or (isinstance(value, tuple) and hasattr(kind, "_fields")):
        return Form(TUPLE, kind), value
    if kind in SEQUENCES:
        return Form(CONTAINER, kind, getattr(value, "maxlen", None)), value
    if kind in DICTS:
        return Form(CONTAINER, kind, tuple(value)), list(value.values())
    if isinstance(value, CONSTANTS):
        return Form(CONSTANT, kind, value), ()
    if not is_traceable(kind):
        raise v.Unsupported(f"the state holds a {kind.__name__}")
    names = tuple(sorted(attributes := attributes_of(value)))
    return Form(OBJECT, kind, names), [attributes[name] for name in names]


def layout_of_real(value: Any) -> Layout:
    form, parts = _split_real(value)
    layout = Layout((form._replace(parts=tuple(map(layout_of_real, parts))),))
    return layout | layout


def read(layout: Layout, value: Any, rows: list[Any], holders: list[int]) -> None:
    """Append a real value's numbers to `rows`, and the ids of its mutable parts to `holders`."""
    form = layout.forms[0]
    kind = type(value)
    if kind is form.type and form.kind == NUMBER and len(layout.forms) == 1 and not is_too_large(value):
        rows.append(value)
        return
    if form.kind == QUEUE:
        if kind is not form.type or getattr(value, "maxlen", None) is not None or len(value) > QUEUE_SLOTS:
            raise Mismatch
        rows.append(len(value))
        holders.append(holder_of(value))
        for item in value:
            read(form.parts[-1], item, rows, holders)
        rows += [0] * (form.parts[-1].size * (QUEUE_SLOTS - len(value)))
        return
    if kind in DICTS and any(each.listed is not None for each in layout.forms):
        value = kind((key, value[key]) for key in sorted_keys(value))
    try:
        found, parts = _split_real(value)
    except v.Unsupported:
        raise Mismatch from None
    label = layout.labels.get(found._replace(parts=parts).head)
    stop = len(rows) + layout.size
    if label is None or v.joined_type(found.type, (form := layout.forms[label]).type) is not form.type:
        raise Mismatch
    rows += [label] * (len(layout.forms) > 1)
    if form.kind >= ARRAY:
        holders.append(holder_of(value))
    rows += [value] if form.kind == NUMBER else value.ravel().tolist() if form.kind == ARRAY else []
    for part, each in zip(form.parts, parts, strict=True):
        read(part, each, rows, holders)
    rows += [0] * (stop - len(rows))


def holder_of(value: Any) -> int:
    """Equal for values of which a change to one may change the other."""
    return id(value.base if type(value) is np.ndarray and value.base is not None else value)


def build(layout: Layout, rows: Any) -> Any:
    """The real value that `rows` (size,) stand for."""
    form, rows = (layout.forms[int(rows[0])], rows[1:]) if len(layout.forms) > 1 else (layout.forms[0], rows)
    if form.kind in (NUMBER, CONSTANT):
        return form.detail if form.kind == CONSTANT else form.type(rows[0])
    if form.kind == ARRAY:
        return rows[: _size(form)].astype(form.type).reshape(form.detail)
    parts = [build(part, rows[start:]) for part, start in _starts(form)]
    if form.kind == OBJECT:
        made = object.__new__(form.type)
        for name, part in zip(form.detail, parts, strict=True):
            object.__setattr__(made, name, part)
        return made
    if form.type in DICTS:
        entries = dict(zip(form.detail, parts, strict=True))
        return form.type((key, entries[key]) for key in form.listed or form.detail)
    return getattr(form.type, "_make", form.type)(parts)


def _starts(form: Form) -> Iterator[tuple[Layout, int]]:
    start = 0
    for part in form.parts:
        yield part, start
        start += part.size


class Packer:
    """Turns traced values into nodes and back.

    Args:
        older: The lineage of the cells whose containers count as constants, and not by their content.
        sorts_keys: Whether a dict's parts are sorted by key, as an observation's features are.
        keeps_queues: Whether a `Queue` has one form, and not one for each length.

    Attributes:
        holders: The cells of all that has been flattened by content.
        queued: Those of the items of queues, instead. Such items cannot be changed, so slots may share them.
        is_shared: Whether a value may have held one of them twice.
    """

    def __init__(
        self, machine: Machine, older: int = 0, *, sorts_keys: bool = False, keeps_queues: bool = False
    ) -> None:
        self._keeps_queues = keeps_queues or bool(older)
        self._is_in_queue = False
        self.queued = list[Any]()
        self._machine = machine
        self._older = older
        self.holders = list[Any]()
        self.is_shared = False
        self._sorts_keys = sorts_keys
        self._checked = set[tuple[Node, tuple[Node, ...]]]()

    def _split(self, value: Any, take: Any) -> Any:
        """`take(form, parts)`, for each form that `value` can have here."""
        spend(10)
        m = self._machine
        older = self._older
        if isinstance(value, v.Queue) and self._keeps_queues:
            return take(Form(QUEUE, None), (value.tag, *value.slots))
        if isinstance(value, v.Union):
            return m.each(lambda option: self._split(option, take), value)
        if isinstance(value, Node) or v.is_number(value):
            form = Form(NODE, None) if isinstance(value, Node) else Form(NUMBER, v.type_of(value))
            return take(form, [v.constant(m.graph, getattr(value, "node", value))])
        if type(value) is tuple or isinstance(value, v.Record):
            return take(Form(TUPLE, v.type_of(value)), getattr(value, "values", value))
        holder = value.cell if isinstance(value, (v.Array, v.Container)) else value
        if isinstance(holder, (v.Cell, v.Object)) and not holder.birth & older:
            (self.queued if self._is_in_queue else self.holders).append(holder)
            if isinstance(value, v.Array):
                return take(Form(ARRAY, value.type, value.positions.shape), list(nodes_of(m, value).flat))
            if isinstance(value, v.Container):
                content = m.get(value.cell)
                if isinstance(content, v.Queue) and self._keeps_queues:
                    return take(Form(QUEUE, value.type), (content.tag, *content.slots))
                return m.each(functools.partial(self._content, value, take), content)
            if value.place is not None:
                raise v.Unsupported("the state refers to another part of the env", "store its index")
            names = tuple(name for name in sorted(value.cells) if m.get(value.cells[name]) is not v.UNSET)
            return take(Form(OBJECT, value.type, names), [m.get(value.cells[name]) for name in names])
        if isinstance(value, CONSTANTS):
            return take(Form(CONSTANT, type(value), value), ())
        if not older:
            raise v.refusal("keeping a", value)
        return take(Form(CONSTANT, None, v.Fixed(value)), ())

    def _content(self, container: v.Container, take: Any, content: Any) -> Any:
        if isinstance(content, v.Record) and self._sorts_keys:
            entries = dict(zip(content.kind, content.values, strict=True))
            keys = tuple(sorted_keys(entries))
            form = Form(CONTAINER, container.type, keys, listed=content.kind)
            return take(form, [entries[key] for key in keys])
        if isinstance(content, v.Record):
            return take(Form(CONTAINER, container.type, content.kind), content.values)
        return take(Form(CONTAINER, container.type, container.maxlen), content)

    def layout(self, value: Any) -> Layout:
        found: list[Layout] = []

        def take(form: Form, parts: Any) -> None:
            has_parts = form.kind not in (NUMBER, NODE, ARRAY)
            found.append(Layout((form._replace(parts=tuple(map(self.layout, parts if has_parts else ()))),)))

        self._split(value, take)
        return functools.reduce(Layout.__or__, found, found[0])

    def flatten(self, layout: Layout, value: Any) -> tuple[Node, ...]:
        graph = self._machine.graph

        def take(form: Form, parts: Any) -> tuple[Node, ...]:
            has_parts = form.kind not in (NUMBER, NODE, ARRAY)
            label = layout.labels[form._replace(parts=tuple(parts) if has_parts else ()).head]
            nodes = [graph.constant(label)] * (len(layout.forms) > 1) + ([] if has_parts else parts)
            if not has_parts and form.type in LONG_INTEGERS and not self._older:
                self._keep_small(parts)
            if form.kind == QUEUE:
                nodes += self._flatten_queue(layout.forms[label], *parts)
                parts = ()
            start = len(self.holders)
            for part, each in zip(layout.forms[label].parts, parts, strict=False):
                stop = len(self.holders)
                nodes += self.flatten(part, each)
                self.is_shared |= not set(self.holders[stop:]).isdisjoint(self.holders[start:stop])
            return (*nodes, *[graph.false] * (layout.size - len(nodes)))

        nodes: tuple[Node, ...] = self._split(value, take)
        return nodes

    def _flatten_queue(self, form: Form, length: Node, *slots: Any) -> list[Node]:
        """Slots that are not in use hold zeros, so that equal queues have equal rows."""
        nodes = [length]
        with self._in_queue():
            for place, (part, item) in enumerate(zip(form.parts[1:], slots, strict=True)):
                nodes += [(length > place).select(node, 0) for node in self.flatten(part, item)]
        return nodes

    @contextmanager
    def _in_queue(self) -> Iterator[None]:
        before = self._is_in_queue
        self._is_in_queue = True
        try:
            yield
        finally:
            self._is_in_queue = before

    def _keep_small(self, nodes: list[Node]) -> None:
        """Fail the step if it stores a whole number that the next one would take to be smaller."""
        m = self._machine
        waiting = list(nodes)
        while waiting:
            node = waiting.pop()
            if node.range.magnitude <= MOST_STORED or (node, m.state.tests) in self._checked:
                continue
            self._checked.add((node, m.state.tests))
            # A sum that may go to any of many elements is checked once, even where it goes to none.
            if node.operation == "select" and node.range.magnitude < MOST_WHOLE:
                waiting += node.arguments[1:]
            else:
                m.require_below(node, MOST_STORED)

    def inflate(self, layout: Layout, nodes: Any, owner: v.Place | None = None) -> Any:
        """The traced value that `nodes` stand for. Its cells are a part of the state at `owner`, if given."""
        if len(layout.forms) == 1:
            return self._inflate(layout.forms[0], nodes, owner)
        options = {label: self._inflate(form, nodes[1:], owner) for label, form in enumerate(layout.forms)}
        return v.Union(nodes[0].within(0, len(options) - 1), options)

    def _inflate(self, form: Form, nodes: Any, owner: v.Place | None) -> Any:
        m = self._machine
        spend(6, copied=len(nodes))
        fixed = v.UNWRITABLE if self._is_in_queue else None
        cell = functools.partial(v.Cell, birth=1 if owner else m.state.birth, place=fixed, owner=owner)
        numbers = [node.flag() if form.type in (bool, np.bool_) else node for node in nodes[: _size(form)]]
        if form.kind in (NUMBER, NODE):
            return numbers[0] if form.kind == NODE else v.scalar(numbers[0], form.type)
        if form.kind == CONSTANT:
            return form.detail.value if isinstance(form.detail, v.Fixed) else form.detail
        if form.kind == ARRAY:
            return v.Array(cell(tuple(numbers)), np.arange(len(numbers)).reshape(form.detail), form.type)
        with self._in_queue() if form.kind == QUEUE else nullcontext():
            parts = tuple(self.inflate(part, nodes[start:], owner) for part, start in _starts(form))
        if form.kind == QUEUE:
            queue = v.Queue.of(parts[0], parts[1:])
            return queue if form.type is None else v.Container(cell(queue), form.type)
        if form.kind == TUPLE:
            return parts if form.type is tuple else v.Record(form.type, parts)
        if form.kind == OBJECT:
            cells = {name: cell(part) for name, part in zip(form.detail, parts, strict=True)}
            return v.Object(form.type, None, cell().birth, owner, cells)
        if form.type in DICTS:
            return v.Container(cell(v.Record(form.detail, parts)), form.type)
        return v.Container(cell(parts), form.type, form.detail)


def nodes_of(m: Machine, array: v.Array) -> Any:
    """The array's elements, as an array of nodes."""
    content = m.get(array.cell)
    shift = array.shift
    if array.positions.size > 16 * MOST_ROWS:
        raise v.Unsupported("it computes on a whole large array", "read only the entries that the step needs")

    def element(content: Any, position: int) -> Node:
        if isinstance(content, v.Span):
            return m.load(content.start + position if shift is None else shift + (content.start + position))
        if shift is None:
            node: Node = content[position]
            return node
        return m.pick(shift, {each: content[position + each] for each in array.shifts})

    if array.cell.valid:
        flags = (element(array.cell.valid, int(position)).flag() for position in array.positions.flat)
        m.require(m.graph.all(flags), array.cell.doubt)
    nodes = v.elementwise(lambda position: element(content, int(position)), array.positions)
    return v.elementwise(Node.flag, nodes) if array.type is np.bool_ else nodes
