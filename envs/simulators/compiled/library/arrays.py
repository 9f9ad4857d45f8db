"""NumPy's arrays: making them, indexing them, and computing on each element."""

import dataclasses
import functools
import math
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np

from stepswarm.envs.simulators.compiled.library import numpy_prelude
from stepswarm.envs.simulators.compiled.library.numbers import as_number, compute, convert, node_of
from stepswarm.envs.simulators.compiled.symbolic import values as v
from stepswarm.envs.simulators.compiled.symbolic.graph import Node
from stepswarm.envs.simulators.compiled.symbolic.layouts import DICTS, FIXED_SIZE, MOST_ROWS, nodes_of
from stepswarm.envs.simulators.compiled.symbolic.machine import Machine
from stepswarm.envs.simulators.compiled.symbolic.work import spend

SHORT = 32  # A slice of so short a sequence is traced for each place where it may start.


def block(m: Machine, value: Any, kind: Any = None) -> Any:
    """`value` as a `Block`, or as a union of them; converted, if `kind` is given."""
    spend(4)
    if isinstance(value, v.Union):
        return m.each(lambda option: block(m, option, kind), value)
    if isinstance(value, v.Object) and hasattr(value.type, "__array__"):
        return block(m, m.call(m.attribute(value, "__array__")), kind)
    if isinstance(value, v.Array):
        found = v.Block(nodes_of(m, value), value.type)
    elif issubclass(v.type_of(value), (tuple, range)) or (
        isinstance(value, v.Container) and value.type not in DICTS
    ):
        return m.each(lambda parts: _stack(m, parts, kind), m.call(tuple, value))
    else:
        found = v.Block(np.array(node_of(m, value), dtype=object), v.type_of(as_number(value)))
        if found.type in v.INTEGERS and kind not in (None, found.type):
            # NumPy may raise for a single number that is out of range, as it does for Python's.
            found = v.Block(found.nodes, int)
    return found if kind is None else converted(m, found, kind)


def _stack(m: Machine, parts: tuple[Any, ...], kind: Any) -> Any:
    blocks = [block(m, part, kind) for part in parts]
    if kind is None:
        # A part whose type depends on the path counts as its widest, or the possibilities would multiply.
        options = (each.options.values() if isinstance(each, v.Union) else [each] for each in blocks)
        kinds = [option.type for each in options for option in each]
        kind = np.result_type(*map(np.dtype, kinds or [float])).type
        blocks = [m.each(lambda option: converted(m, option, kind), each) for each in blocks]

    def stack(*blocks: v.Block) -> v.Block:
        nodes = v.really(np.stack, [each.nodes for each in blocks]) if blocks else np.zeros(0, dtype=object)
        return v.Block(nodes, kind)

    return m.each(stack, *blocks)


def converted(m: Machine, found: v.Block, kind: Any) -> v.Block:
    return v.Block(v.elementwise(lambda node: convert(m, node, found.type, kind), found.nodes), kind)


def on_samples(function: Callable[..., Any], *values: Any, **keywords: Any) -> Any:
    """The real `function`, on ones of the shapes and types of `values`. It raises what those alone decide."""

    def sample(value: Any) -> Any:
        if isinstance(value, v.Array):
            return np.broadcast_to(value.type(1), value.positions.shape)
        if isinstance(value, v.Block):
            return np.ones(value.nodes.shape, value.type) if value.nodes.shape else value.type(1)
        return value.type(1) if isinstance(value, v.Scalar) else value

    return v.really(function, *map(sample, values), **keywords)


def store_output(m: Machine, out: v.Array, value: Any) -> None:
    """As a ufunc fills `out`: it neither drops an axis nor casts to another kind of number."""

    def check(found: v.Block) -> None:
        shape = out.positions.shape
        if v.really(np.broadcast_shapes, found.nodes.shape, shape) != shape:
            raise v.Raised(ValueError)
        if not np.can_cast(found.type, out.type, "same_kind"):
            raise v.Raised(TypeError)

    on_blocks(m, check, value)
    set_item(m, out, ..., value)


def result(m: Machine, nodes: Any, kind: Any) -> Any:
    """A new array; or a number, if `nodes` has no dimensions."""
    nodes = np.asarray(nodes, dtype=object)
    return m.array(nodes, kind) if nodes.shape else v.scalar(nodes.item(), kind)


def on_blocks(m: Machine, function: Callable[..., Any], *values: Any) -> Any:
    return m.each(function, *(block(m, value) for value in values))


def ufunc(m: Machine, function: Any, name: str, *values: Any) -> Any:
    """`function`, called `name` by NumPy, on each element of `values`."""

    def apply(*blocks: v.Block) -> Any:
        formula, kind = compute(m, function, name, tuple(each.type for each in blocks))
        nodes = v.really(np.broadcast_arrays, *(each.nodes for each in blocks))
        return result(m, v.elementwise(formula, *nodes), kind)

    return on_blocks(m, apply, *values)


def only_element(m: Machine, array: v.Array) -> Any:
    if array.positions.size != 1:
        raise v.Raised(TypeError)
    return v.scalar(nodes_of(m, array).item(), array.type)


def checked_index(m: Machine, index: v.Scalar, count: int) -> Node:
    """From 0 up to `count`, whatever `index` turns out to be. One that is out of range fails the step."""
    if index.type in v.FLOATS or count == 0:
        raise v.Raised(TypeError if count else IndexError)
    node = (index.node < 0).select(index.node + count, index.node)
    m.require((node >= 0) & (node < count), "an index is out of range")
    return node.within(0, count - 1)


def each_slice(m: Machine, key: v.Record, count: int, function: Callable[[slice], Any]) -> Any:
    """`function`, for each slice that `key` may turn out to be in a sequence of `count`."""
    width = _window(m, key)
    if any(v.is_number(each) and v.type_of(each) in v.FLOATS for each in key.values):
        raise v.Raised(TypeError)

    def bound(value: Any) -> Any:
        low = -count - 1 - (width or 0)
        if isinstance(value, v.Scalar) and not value.node.is_uniform and m.possible(value.node) is None:
            if count > 256:
                raise v.Unsupported("a slice of a long array has a length that varies", FIXED_SIZE)
            node = value.node
            value = v.Scalar((node > count).select(count, (node < low).select(low, node)), value.type)
        return m.choices(value, low, count)

    def run(*bounds: Any) -> Any:
        return m.each(lambda *each: function(slice(*each)), *map(bound, bounds))

    if width is not None:
        return m.each(lambda start: function(slice(start, start + width)), bound(key.values[0]))
    return m.each(run, *key.values)


def long_window(m: Machine, key: v.Record, count: int) -> tuple[Node, int] | None:
    """The start and length of a slice that moves along a long sequence, whose ends it must not pass."""
    if count <= SHORT or (width := _window(m, key)) is None or width > count:
        return None
    start = key.values[0].node
    m.require((start >= 0) & (start <= count - width), "a slice passes an end of its array")
    return start.within(0, count - width), width


def _terms(node: Node, sign: int, terms: Counter[Node]) -> Counter[Node]:
    spend(2)
    if node.operation in ("add", "subtract") and not node.is_uniform:
        _terms(node.arguments[0], sign, terms)
        return _terms(node.arguments[1], sign if node.operation == "add" else -sign, terms)
    terms[node] += sign
    return terms


def _window(m: Machine, key: v.Record) -> int | None:
    """The length of a slice that moves, if that is fixed."""
    start, stop, step = key.values
    if step is not None or not (isinstance(start, v.Scalar) and isinstance(stop, v.Scalar)):
        return None
    if start.type in v.FLOATS or stop.type in v.FLOATS:
        return None
    terms = {node: n for node, n in _terms(stop.node, 1, _terms(start.node, -1, Counter())).items() if n}
    if start.node.is_uniform or not all(node.is_uniform for node in terms):
        return None
    width = int(sum(n * m.pin(node) for node, n in terms.items()))
    return width if width >= 0 else None


def concrete(m: Machine, value: Any) -> Any:
    """The real value of one that depends on parameters alone, which are then pinned; or UNSET."""
    spend(2)
    if isinstance(value, (v.Array, v.Scalar)):
        nodes = block(m, value).nodes
        if not all(node.is_uniform for node in nodes.flat):
            return v.UNSET
        numbers = v.elementwise(m.pin, nodes)
        return numbers.astype(value.type) if isinstance(value, v.Array) else value.type(numbers.item())
    if type(value) is tuple or (isinstance(value, v.Container) and value.type not in DICTS):
        content = m.call(tuple, value)
        parts = [concrete(m, part) for part in content] if type(content) is tuple else [v.UNSET]
        return (
            v.UNSET
            if any(part is v.UNSET for part in parts)
            else tuple(parts)
            if type(value) is tuple
            else parts
        )
    is_ours = type(value).__module__ == v.__name__
    return v.UNSET if is_ours else value


def _select(m: Machine, array: v.Array, parts: tuple[Any, ...], use: Callable[..., Any]) -> Any:
    """`use(view, is_copy)`, on the part of `array` that the index `parts` stand for."""
    positions = array.positions
    shift = array.shift
    shifts = array.shifts
    key = list[Any]()
    axes = [0 if part is None or part is ... else _n_axes(part) for part in parts]
    axis = 0
    content = m.get(array.cell)
    is_table = isinstance(content, v.Span) and content.size > MOST_ROWS
    for place, part in enumerate(parts):
        part = as_number(part)
        offset = None
        if isinstance(part, v.Array) and part.positions.shape == ():
            part = only_element(m, part)
        if axes[place] and axis >= positions.ndim:
            raise v.Raised(IndexError)
        count = positions.shape[axis] if axes[place] else 0
        room = 0
        if isinstance(part, v.Scalar) and part.type not in (bool, np.bool_):
            offset = checked_index(m, part, count)
            room = count
            part = 0
        elif isinstance(part, v.Record) and part.kind is slice:
            if (window := long_window(m, part, count)) is None:
                return each_slice(m, part, count, functools.partial(_with_slice, m, array, parts, place, use))
            offset = window[0]
            room = count - window[1] + 1
            part = slice(window[1])
        elif (part := concrete(m, part)) is v.UNSET:
            raise v.Unsupported("this kind of index is not supported", "index one element at a time")
        if offset is not None:
            stride = positions.strides[axis] // positions.itemsize
            shift = offset * stride if shift is None else shift + offset * stride
            shifts = () if is_table else np.add.outer(shifts, stride * np.arange(room)).ravel().tolist()
        axis += positions.ndim - sum(axes) if part is ... else axes[place]
        key.append(part)
    found = v.really(positions.__getitem__, tuple(key))
    is_copy = not (
        isinstance(found, np.ndarray) and found.base is not None and np.may_share_memory(found, positions)
    )
    return use(v.Array(array.cell, np.asarray(found), array.type, shift, shifts), is_copy)


def _n_axes(part: Any) -> int:
    if v.is_number(part) and v.type_of(part) in (bool, np.bool_):
        return 0
    return int(part.positions.ndim) if isinstance(part, v.Array) and part.type is np.bool_ else 1


def _with_slice(m: Machine, array: v.Array, parts: tuple[Any, ...], place: int, use: Any, span: slice) -> Any:
    return _select(m, array, (*parts[:place], span, *parts[place + 1 :]), use)


def _varying(m: Machine, key: Any) -> Any:
    """`key` as an array, if it is an array or list of indices that depend on the state; or else None."""
    if not (isinstance(key, v.Container) or (isinstance(key, v.Array) and key.positions.ndim)):
        return None
    return m.call(np.asarray, key) if concrete(m, key) is v.UNSET else None


def _parts(key: Any) -> Any:
    return (
        key
        if type(key) is tuple
        else key.values
        if isinstance(key, v.Record) and key.kind is not slice
        else (key,)
    )


def get_item(m: Machine, array: v.Array, key: Any) -> Any:
    parts = _parts(key)
    if len(parts) == 1 and (indices := _varying(m, parts[0])) is not None:
        return m.call(numpy_prelude.gather, array, indices)

    def use(view: v.Array, is_copy: bool) -> Any:
        return result(m, nodes_of(m, view), array.type) if is_copy else view

    return m.each(lambda *parts: _select(m, array, parts, use), *parts)


def set_item(m: Machine, array: v.Array, key: Any, value: Any) -> None:
    if not array.positions.flags.writeable:
        raise v.Raised(ValueError)
    if isinstance(value, v.Opaque):
        value = v.Scalar(m.unknown(value), array.type)
    parts = _parts(key)
    if len(parts) == 1 and isinstance(parts[0], v.Array) and parts[0].type is np.bool_:
        _check_mask(m, array, parts[0], value)
    if len(parts) == 1 and (indices := _varying(m, parts[0])) is not None:
        m.call(numpy_prelude.scatter, array, indices, value)
        return
    if isinstance(content := m.get(array.cell), v.Span):
        if content.size > MOST_ROWS:
            reason = v.Unsupported(
                "it writes to a large array", "keep what changes in a small array of its own"
            )
            if array.cell.place is None or v.is_outside(array.cell.place):
                raise reason
            m.leave_out(array.cell.place[:-1], reason)
        # It is a part of the state, as the next pass will know. This one goes on, to find the other parts.
        array.cell.initial = tuple(m.load(content.start + place) for place in range(content.size))
    store = functools.partial(_store, m, block(m, value, array.type))
    m.each(lambda *parts: _select(m, array, parts, store), *parts)


def _check_mask(m: Machine, array: v.Array, mask: v.Array, value: Any) -> None:
    if mask.cell is array.cell and not np.array_equal(mask.positions, array.positions):
        raise v.Unsupported("a mask is a view of the array that it changes", "copy the mask")

    def check(found: v.Block) -> None:
        if mask.positions.ndim == array.positions.ndim and found.nodes.ndim > 1:
            raise v.Raised(TypeError)

    on_blocks(m, check, value)


def _store(m: Machine, blocks: Any, view: v.Array, is_copy: bool) -> None:
    def store(new: v.Block) -> None:
        content = list(m.get(view.cell))
        shape = view.positions.shape
        nodes = new.nodes
        if is_copy and not shape:
            on_samples(float, new)
        if math.prod(nodes.shape[: max(0, nodes.ndim - len(shape))]) == 1:
            nodes = nodes.reshape(nodes.shape[max(0, nodes.ndim - len(shape)) :])
        pairs = list(zip(view.positions.flat, v.really(np.broadcast_to, nodes, shape).flat, strict=True))
        for shift in view.shifts or ():
            test = m.graph.true if view.shift is None else view.shift.equals(shift)
            for position, node in pairs:
                content[position + shift] = test.select(node, content[position + shift])
        m.set(view.cell, tuple(content))

    m.each(store, blocks)


def reshaped(m: Machine, array: v.Array, function: Callable[[Any], Any]) -> Any:
    """`function(array)`, which moves elements about and gives a view where NumPy does."""
    positions = v.really(function, array.positions)
    if isinstance(positions, tuple):
        raise v.Unsupported("it rearranges several arrays in one call", "take one at a time")
    if isinstance(positions, list):
        return m.container(tuple(reshaped(m, array, lambda _, each=each: each) for each in positions))  # type: ignore[misc]
    view = dataclasses.replace(array, positions=np.asarray(positions))
    if np.may_share_memory(positions, array.positions):
        return view
    return (
        m.array(nodes_of(m, view), array.type) if isinstance(positions, np.ndarray) else only_element(m, view)
    )
