"""Tuples, lists, deques, dicts and iterators."""

import enum
import functools
import operator
from collections import deque
from collections.abc import Callable, Hashable
from typing import Any

from stepswarm.envs.simulators.compiled.library import arrays, prelude
from stepswarm.envs.simulators.compiled.library.numbers import as_number, node_of
from stepswarm.envs.simulators.compiled.symbolic import values as v
from stepswarm.envs.simulators.compiled.symbolic.graph import Node
from stepswarm.envs.simulators.compiled.symbolic.layouts import CONSTANTS, DICTS, QUEUE_IS_FULL
from stepswarm.envs.simulators.compiled.symbolic.machine import Machine
from stepswarm.envs.simulators.compiled.symbolic.work import spend

MOST_ITEMS = 2**16
# They work on a real copy, and never look at the items.
REARRANGING = (
    "append",
    "appendleft",
    "clear",
    "extend",
    "extendleft",
    "insert",
    "pop",
    "popleft",
    "reverse",
    "rotate",
)


def items(m: Machine, value: Any, *, consume: bool = True) -> Any:
    """What iterating over `value` gives: a tuple, or a union of tuples."""
    if type(value) in (tuple, v.Queue):
        return value
    if isinstance(value, v.Union):
        return m.each(lambda option: items(m, option, consume=consume), value)
    if isinstance(value, v.Lazy):
        if consume and value.used is not None:
            if m.get(value.used) is not False:
                raise v.Unsupported("an iterator is used twice", "make a list of it")
            m.set(value.used, True)
        return value.items()
    if isinstance(value, v.Container):
        content = m.get(value.cell)
        if value.type in DICTS:
            return m.each(lambda record: record.kind, content)
        return items(m, content)
    if isinstance(value, v.Record) and value.kind is range:
        return m.each(lambda *bounds: items(m, v.really(range, *bounds)), *map(m.choices, value.values))
    if isinstance(value, v.Record) and value.kind is not slice:
        return value.values
    if isinstance(value, v.Array):
        return tuple(arrays.get_item(m, value, row) for row in range(v.really(len, value.positions)))
    if isinstance(value, (str, bytes, range, frozenset, enum.EnumType)):
        if len(value) > MOST_ITEMS:
            raise v.Unsupported("a loop is too long", "loop over a range, and read arrays by index")
        spend(0, copied=4 * len(value))
        return tuple(value)
    if isinstance(value, v.Foreign):
        return _foreign_items(m, value)
    if isinstance(value, v.Object) and hasattr(value.type, "__iter__"):
        return items(m, m.call(m.attribute(value, "__iter__")))
    if value is None or v.is_number(value):
        raise v.Raised(TypeError)
    raise v.refusal("iterating over a", value)


def _foreign_items(m: Machine, value: v.Foreign) -> Any:
    content = m.evaluate_early(tuple, value)
    if not isinstance(content, v.Foreign):
        return items(m, content)

    def first(count: int) -> tuple[Any, ...]:
        return tuple(m.evaluate_early(operator.getitem, content, place) for place in range(count))

    return m.each(first, m.choices(m.evaluate_early(len, content)))


def padded(m: Machine, content: Any) -> tuple[Any, list[Any]]:
    """The length of a tuple or of a union of them, and the item at each place that it may have."""
    if type(content) is tuple:
        return len(content), list(content)
    if isinstance(content, v.Queue):
        return v.scalar(content.tag, int), list(content.slots)
    found: list[Any] = []
    for label, option in content.options.items():
        if 1 in (m.possible(test := content.tag.equals(label)) or ()):
            shared = (v.merge(test, *pair) for pair in zip(option, found, strict=False))
            found = [*shared, *(option[len(found) :] or found[len(option) :])]
    return m.each(len, content), found


def length(m: Machine, value: Any) -> Any:
    if isinstance(value, v.Array):
        return v.really(len, value.positions)
    if isinstance(value, v.Object):
        return m.call(m.attribute(value, "__len__"))
    if isinstance(value, v.Foreign):
        return m.evaluate_early(len, value)
    if isinstance(value, v.Lazy) and value.used is not None:
        raise v.Raised(TypeError)
    if isinstance(value, (range, str)):
        return len(value)
    content = items(m, value)
    return v.scalar(content.tag, int) if isinstance(content, v.Queue) else m.each(len, content)


def truth(m: Machine, value: Any) -> Node:
    """Whether `value` counts as true."""
    if isinstance(value, v.Scalar):
        return value.node.flag()
    if isinstance(value, v.Union):
        node: Node = m.each(lambda option: truth(m, option), value)
        return node.flag()
    if isinstance(value, v.Opaque):
        return m.unknown(value).limit((0, 1))
    if isinstance(value, v.Foreign):
        return truth(m, m.evaluate_early(bool, value))
    if isinstance(value, v.Array):
        if value.positions.size != 1:
            raise v.Raised(ValueError)
        return truth(m, arrays.only_element(m, value))
    if isinstance(value, v.Object):
        names = [name for name in ("__bool__", "__len__") if hasattr(value.type, name)]
        return truth(m, m.call(m.attribute(value, names[0]))) if names else m.graph.true
    if isinstance(value, (v.Container, v.Record)) or (isinstance(value, v.Lazy) and value.used is None):
        return truth(m, length(m, value))
    v.type_of(value)
    return m.graph.constant(bool(value))


def is_constant(value: Any) -> bool:
    if type(value) is tuple:
        spend(2 * len(value))
        return all(map(is_constant, value))
    return type(value) in v.NUMBERS or isinstance(value, CONSTANTS)


def make_dict(m: Machine, pairs: Any, kind: type = dict) -> v.Container:
    found = {key_of(m, key): value for key, value in pairs}
    return m.container(v.Record(tuple(found), tuple(found.values())), kind)


def key_of(m: Machine, key: Any) -> Hashable:
    """`key` as a constant. Parameters in it are pinned."""
    if type(key) is tuple:
        return tuple(key_of(m, part) for part in key)
    if isinstance(key, v.Scalar) and key.node.is_uniform:
        key = m.choices(key)
    if not is_constant(key):
        raise v.Unsupported("a dict or set has keys that depend on the state", "use an array")
    constant: Hashable = key
    return constant


def require_hashable(key: Any) -> None:
    if isinstance(key, (v.Array, v.Container)):
        raise v.Raised(TypeError)
    for part in key if type(key) is tuple else ():
        require_hashable(part)


def _find(m: Machine, keys: tuple[Any, ...], key: Any) -> Any:
    """The place of `key` among `keys`, or -1."""
    if is_constant(key):
        return keys.index(key) if key in keys else -1
    require_hashable(key)
    place: Any = -1
    for number, other in enumerate(keys):
        place = v.merge(truth(m, m.call(operator.eq, key, other)), number, place)
    return place


def _index(m: Machine, index: Any, count: int) -> Any:
    """`index` as a constant, or as a node that is in range."""
    if isinstance(index, (v.Array, v.Scalar)):
        arrays.on_samples(operator.index, index)
    if isinstance(index, v.Array):
        index = arrays.only_element(m, index)
    if isinstance(index, v.Scalar):
        return arrays.checked_index(m, index, count)
    v.type_of(index)
    return v.really(range(count).__getitem__, index)


def _get(m: Machine, content: tuple[Any, ...], index: Any) -> Any:
    if not isinstance(index := _index(m, index, len(content)), Node):
        return content[index]
    if (
        len(kinds := {v.type_of(each) if v.is_number(each) else None for each in content}) == 1
        and None not in kinds
    ):
        return v.scalar(m.pick(index, {at: node_of(m, each) for at, each in enumerate(content)}), kinds.pop())
    *others, last = map(int, m.possible(index) or range(len(content)))
    return functools.reduce(lambda no, at: v.merge(index.equals(at), content[at], no), others, content[last])


def _put(m: Machine, content: tuple[Any, ...], index: Any, value: Any) -> tuple[Any, ...]:
    at = m.graph.constant(_index(m, index, len(content)))
    return tuple(v.merge(at.equals(place), value, old) for place, old in enumerate(content))


def get_item(m: Machine, owner: Any, key: Any) -> Any:
    if isinstance(owner, v.Opaque):
        return owner.part()
    if isinstance(owner, v.Foreign):
        return m.evaluate_early(operator.getitem, owner, key)
    if isinstance(key, v.Opaque) and not isinstance(owner, v.Object):
        return v.Opaque(key.part().reason, v.Access.READ)
    if isinstance(owner, v.Array):
        return arrays.get_item(m, owner, key)
    if isinstance(owner, v.Object):
        return m.call(m.attribute(owner, "__getitem__"), key)
    if isinstance(owner, enum.EnumType):
        return v.really(operator.getitem, owner, key)
    if (kind := v.type_of(owner)) in DICTS:

        def look_up(record: v.Record) -> Any:
            place = _find(m, record.kind, key)
            return m.fork(node_of(m, place) < 0, _missing, lambda: _get(m, record.values, place))

        return m.each(look_up, m.get(owner.cell))
    if isinstance(owner, (v.Lazy, frozenset)) or (kind is deque and v.type_of(key) is slice):
        raise v.Raised(TypeError)
    if v.type_of(key) is not slice:
        return m.each(lambda content: _get(m, content, key), items(m, owner))

    def cut(content: tuple[Any, ...]) -> Any:
        if (window := arrays.long_window(m, key, len(content))) is not None:
            return tuple(_get(m, content, v.scalar(window[0] + place, int)) for place in range(window[1]))
        return arrays.each_slice(m, key, len(content), lambda span: v.really(content.__getitem__, span))

    found = m.each(cut, items(m, owner))
    if kind in (str, bytes):
        return m.each("".join if kind is str else bytes, found)
    return m.container(found) if kind is list else found


def _missing() -> None:
    raise v.Raised(KeyError)


def set_item(m: Machine, owner: Any, key: Any, value: Any) -> None:
    """With the `value` UNSET, delete."""
    if isinstance(owner, v.Array):
        return arrays.set_item(m, owner, key, value)
    if isinstance(owner, v.Opaque):
        owner.change()
    elif isinstance(owner, v.Foreign):
        m.evaluate_early(operator.setitem, owner, key, value)
    elif isinstance(owner, v.Object):
        m.call(m.attribute(owner, "__setitem__"), key, value)
    elif not isinstance(owner, v.Container):
        raise v.refusal("setting an item of a", owner)
    elif owner.type in DICTS:
        m.set(owner.cell, m.each(lambda record: _with_entry(m, record, key, value), m.get(owner.cell)))
    elif v.type_of(key) is slice:
        new = () if value is v.UNSET else items(m, value)

        def replace(old: tuple[Any, ...], new: Any) -> None:
            change = functools.partial(_change, m, owner, old)
            name = "__delitem__" if value is v.UNSET else "__setitem__"
            given = () if value is v.UNSET else (new,)
            arrays.each_slice(m, key, len(old), lambda span: change(name, span, *given))

        m.each(replace, m.get(owner.cell), new)
    elif value is v.UNSET:
        rearrange("__delitem__", m, owner, key)
    else:
        m.set(owner.cell, m.each(lambda content: _put(m, content, key, value), m.get(owner.cell)))


def _with_entry(m: Machine, record: v.Record, key: Any, value: Any) -> v.Record:
    if is_constant(key) or value is v.UNSET:
        entries = dict(zip(record.kind, record.values, strict=True))
        if value is v.UNSET:
            v.really(entries.pop, key_of(m, key))
        else:
            entries[key] = value
        return v.Record(tuple(entries), tuple(entries.values()))
    place = _find(m, record.kind, key)
    if _is_uniform(key) and m.consult(node_of(m, place)) < 0:
        return _with_entry(m, record, key_of(m, key), value)
    m.require(node_of(m, place) >= 0, "a dict gains a key that depends on the state")
    return v.Record(record.kind, _put(m, record.values, place, value))


def _is_uniform(key: Any) -> bool:
    if type(key) is tuple:
        return all(map(_is_uniform, key))
    return key.node.is_uniform if isinstance(key, v.Scalar) else is_constant(key)


def _change(m: Machine, owner: v.Container, content: tuple[Any, ...], name: str, *arguments: Any) -> Any:
    real = deque(content, owner.maxlen) if owner.type is deque else list(content)
    result = v.really(getattr(real, name), *arguments)
    m.set(owner.cell, tuple(real))
    return result


def rearrange(name: str, m: Machine, owner: v.Container, *arguments: Any) -> Any:
    """A method of a list or deque that is among REARRANGING."""
    if name in ("append", "extend") and m.peek(m.state, owner.cell) is v.UNREAD:
        # A log that no step reads is no part of the state.
        return m.set(owner.cell, v.UNREAD)

    if isinstance(queue := m.get(owner.cell), v.Queue):
        if name == "append":
            return _enqueue(m, owner.cell, queue, *arguments)
        if name == "popleft" or (name == "pop" and is_constant(arguments) and arguments == (0,)):
            return _dequeue(m, owner.cell, queue)

    def run(content: tuple[Any, ...]) -> Any:
        change = functools.partial(_change, m, owner, content, name)
        given = list(arguments)
        if name.startswith("extend"):
            return m.each(change, items(m, *given))
        if name.startswith("append") or not given:
            return change(*given)
        place = m.choices(as_number(given[0]), -len(content), len(content))
        return m.each(lambda at: change(at, *given[1:]), place)

    return m.each(run, m.get(owner.cell))


def _enqueue(m: Machine, cell: v.Cell, queue: v.Queue, item: Any) -> None:
    m.require(queue.tag < len(queue.slots), QUEUE_IS_FULL)
    slots = tuple(v.merge(queue.tag.equals(place), item, old) for place, old in enumerate(queue.slots))
    m.set(cell, v.Queue.of(queue.tag + 1, slots))


def _dequeue(m: Machine, cell: v.Cell, queue: v.Queue) -> Any:
    m.require(queue.tag > 0, "an index is out of range")
    m.set(cell, v.Queue.of(queue.tag - 1, queue.slots[1:] + queue.slots[-1:]))
    return queue.slots[0]


def _view(part: Callable[[v.Record], Any]) -> v.Intrinsic:
    return v.Intrinsic(lambda m, owner: v.Lazy(lambda: m.each(part, m.get(owner.cell))))


def shallow_copy(m: Machine, owner: v.Container) -> v.Container:
    return m.container(m.get(owner.cell), owner.type, owner.maxlen)


SEQUENCE_METHODS: dict[str, Any] = {"index": prelude.index, "count": prelude.count}
LIST_METHODS = SEQUENCE_METHODS | {
    name: v.Intrinsic(functools.partial(rearrange, name)) for name in REARRANGING
}
LIST_METHODS |= {"copy": v.Intrinsic(shallow_copy), "remove": prelude.remove, "sort": prelude.sort}
DICT_METHODS: dict[str, Any] = {
    "keys": _view(lambda record: record.kind),
    "values": _view(lambda record: record.values),
    "items": _view(lambda record: tuple(zip(record.kind, record.values, strict=True))),
    "copy": v.Intrinsic(shallow_copy),
    "clear": v.Intrinsic(lambda m, owner: m.set(owner.cell, v.Record((), ()))),
    "get": prelude.get,
    "pop": prelude.pop,
    "setdefault": prelude.setdefault,
    "update": prelude.update,
}
