"""Python's values while a step is traced. Constants and tuples stand for themselves.

What can change lives in a `Cell`, whose content each path of execution has its own version of. Where paths
meet, alike values merge into one, and the rest into a `Union`: symbolic execution with type-driven state
merging (Torlak and Bodik, 2014).
"""

import enum
import sys
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from stepswarm.envs.simulators.compiled.symbolic.graph import Graph, Node
from stepswarm.envs.simulators.compiled.symbolic.ranges import MOST_WHOLE
from stepswarm.envs.simulators.compiled.symbolic.work import operator_cost, spend

Place = tuple[Any, ...]  # A root, and the steps from there to a value of the live env.


class Unset:
    """The class of `UNSET`, which is pickled by its name."""

    def __reduce__(self) -> str:
        return "UNSET"


UNSET = Unset()
UNREAD = type("Unread", (), {})()
INTEGERS = (np.int8, np.int16, np.int32, np.int64, np.uint8, np.uint16, np.uint32, np.uint64)
WIDE = (bool, int, np.int64, float, np.float64)  # Of two that merge, the later one serves for both.
NUMBERS = frozenset({*WIDE, *INTEGERS, np.bool_, np.float32})
FLOATS = (float, np.float32, np.float64)
SIMPLY = "use numbers, arrays, lists and dicts, with `math` and the usual NumPy functions"


class Unsupported(Exception):
    """Code that cannot be compiled, and what to write in its place."""

    def __init__(self, what: str, instead: str = SIMPLY) -> None:
        super().__init__(what, instead)
        self.what = what
        self.instead = instead
        self.site = ""

    def __str__(self) -> str:
        return f"{self.site and self.site + ': '}{self.what}. To have it compiled, {self.instead}."


class Raised(Exception):
    """The traced code raises here. No traced handler catches the `kind` BaseException, which means any."""

    def __init__(self, kind: type[BaseException]) -> None:
        self.kind = kind
        self.name = "an error" if kind is BaseException else kind.__name__


@dataclass(frozen=True, eq=False)
class Scalar:
    """A number of Python's or NumPy's `type`."""

    node: Node
    type: Any


@dataclass(frozen=True, eq=False)
class Union:
    """The one of `options` whose key is the value of `tag`."""

    tag: Node
    options: dict[int, Any]


@dataclass(frozen=True, eq=False)
class Queue(Union):
    """The content of a list of any length: the first `tag` of `slots`. Its options share their items."""

    slots: tuple[Any, ...]

    @classmethod
    def of(cls, length: Node, slots: tuple[Any, ...]) -> "Queue":
        options = {count: slots[:count] for count in range(len(slots) + 1)}
        return cls(length.within(0, len(slots)), options, slots)


@dataclass(frozen=True, eq=False)
class Record:
    """A named tuple, whose `kind` is its class; a slice; or a dict's content, whose `kind` is its keys."""

    kind: Any
    values: tuple[Any, ...]


@dataclass(frozen=True, eq=False)
class Block:
    """The content of an array, or of what NumPy would turn into one: an array of nodes, all of one `type`."""

    nodes: Any
    type: Any


class Access(enum.Enum):
    """What a step may do with an `Opaque`, and still change nothing that is traced."""

    NONE = enum.auto()  # It may run the user's code.
    READ = enum.auto()  # It may be a part of something traced.
    CONTAINER = enum.auto()  # It may be changed, and keeps what it is given. Its items may only be read.
    ANY = enum.auto()  # It shares nothing.


@dataclass(frozen=True, eq=False)
class Opaque:
    """A value that is not computed. What is made from it is opaque too.

    Tracing fails with `reason` only if the result of the step depends on it.

    Attributes:
        is_object: Whether it is known to be an object of its own, and so not None.
    """

    reason: Unsupported
    access: Access = Access.NONE
    is_object: bool = False

    def part(self) -> "Opaque":
        """An item of it, or the result of an operation on it."""
        if self.access is Access.NONE:
            raise self.reason
        return Opaque(self.reason, Access.ANY if self.access is Access.ANY else Access.READ)

    def change(self) -> None:
        """Raise unless a change to it can be left out."""
        if self.access in (Access.NONE, Access.READ):
            raise self.reason


@dataclass(frozen=True, eq=False)
class Foreign:
    """A library's object, which is used by early evaluation.

    Attributes:
        type: Its class, or None if that depends on the state.
        roots: The places of the env's objects that it comes from.
        number: By which the child process knows it; or None, for the object at the only root.
        length: Its greatest `len`, or 0.
        has_indices: Whether it depends on the state.
    """

    type: Any
    roots: frozenset[Place]
    number: int | None = None
    length: int = 0
    has_indices: bool = False


@dataclass(eq=False)
class Cell:
    """A variable, an attribute, or the content of a container.

    Attributes:
        birth: The bit of the path that made it. Other paths cannot see it.
        place, load: Where a part of the live env lies, and a function that gives `initial` when it is needed.
        owner: The place of the state that it is a part of.
        valid, doubt: For an array, a flag for each element, which fails the step with `doubt` if it is read.
    """

    initial: Any = UNSET
    birth: int = 1
    place: Place | None = None
    load: Callable[[], Any] | None = None
    owner: Place | None = None
    is_local: bool = False
    valid: tuple[Node, ...] = ()
    doubt: str = ""


@dataclass(frozen=True, eq=False)
class Container:
    """A list or deque, which holds a tuple; or a dict, which holds a `Record`."""

    cell: Cell
    type: type
    maxlen: int | None = None


@dataclass(frozen=True, eq=False)
class Lazy:
    """An iterator or a dict's view, which reads its sources only when it is used.

    Attributes:
        items: Gives them all, as they are now.
        used: For an iterator, whether it has been.
    """

    items: Callable[[], Any]
    used: Cell | None = None


@dataclass(frozen=True, eq=False)
class Span:
    """The content of an array that lies among the parameters."""

    start: int
    size: int


@dataclass(frozen=True, eq=False)
class Array:
    """A view of the nodes in `cell`, at `positions` plus `shift`, which is one of `shifts`."""

    cell: Cell
    positions: Any
    type: Any
    shift: Node | None = None
    shifts: Any = (0,)


@dataclass(eq=False)
class Object:
    """An instance of a class written in Python. One of the live env has a `place`."""

    type: type
    place: Place | None = None
    birth: int = 1
    owner: Place | None = None
    cells: dict[str, Cell] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Function:
    """A function of the live env, found at `place`."""

    real: Any
    place: Place


@dataclass(frozen=True, eq=False)
class Bound:
    """`function`, with its first argument given."""

    function: Any
    receiver: Any


@dataclass(frozen=True, eq=False)
class Intrinsic:
    """A function of ours, which takes the machine first."""

    run: Callable[..., Any]


class SetInOrder(frozenset[Any]):
    """A set of the live env. A plain copy could give its members in another order."""

    def __init__(self, members: Any) -> None:
        self._order = tuple(members)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._order)


class Labels(NamedTuple):
    """The type of an array of texts, such as a map. Its nodes are places in `texts`."""

    texts: tuple[Any, ...]


class Fixed(NamedTuple):
    """The root of a place outside the env: a class, a function or a module's globals. Equal by identity."""

    value: Any

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Fixed) and other.value is self.value


UNWRITABLE: Place = (Fixed(None),)  # For a cell that no step may set.


def is_outside(place: Place) -> bool:
    """Whether copies of the env would share what lies at `place`."""
    return isinstance(place[0], Fixed) or any(
        kind in ("closure", "special", "column") for kind, _ in place[1:]
    )


def is_number(value: Any) -> bool:
    return type(value) in NUMBERS or type(value) is Scalar


def constant(graph: Graph, number: Any) -> Node:
    """The node for a real number."""
    if isinstance(number, (int, np.integer)) and abs(int(number)) > MOST_WHOLE:
        raise Unsupported("a whole number is too large", "keep whole numbers below 2**52")
    return graph.constant(number)


def type_of(value: Any) -> Any:
    """The class that Python would report."""
    if isinstance(value, Foreign) and value.type is None:
        raise Unsupported("a library gives values of several kinds", "keep the data in arrays")
    if isinstance(value, (Scalar, Container, Object, Foreign)):
        return value.type
    if isinstance(value, Opaque):
        raise value.reason
    if isinstance(value, SetInOrder):
        return frozenset
    return (
        value.kind if isinstance(value, Record) else np.ndarray if isinstance(value, Array) else type(value)
    )


def refusal(action: str, *values: Any) -> Unsupported:
    """For doing `action` with `values`."""
    kinds = " and ".join(type_of(value).__name__ for value in values)
    return Unsupported(f"{action} {kinds} is not supported")


def joined_type(first: Any, second: Any) -> Any:
    return first if first is second else max(first, second, key=WIDE.index)


def likeness(value: Any) -> Any:
    """Equal for values that merge into one."""
    if is_number(value):
        return "number" if (kind := type_of(value)) in WIDE else kind
    if type(value) is tuple:
        return tuple, len(value)
    if isinstance(value, Record):
        return Record, value.kind, len(value.values)
    if isinstance(value, Block):
        is_wide = value.type in WIDE and not value.nodes.shape
        return Block, value.nodes.shape, "number" if is_wide else value.type
    return (type(value), value) if type(value) in (str, bytes, frozenset, range) else id(value)


def merge(test: Node, yes: Any, no: Any) -> Any:
    """The value that is `yes` where `test` holds, and else `no`."""
    spend(4)
    if yes is no or test.is_constant:
        return yes if test.detail else no
    if isinstance(yes, Node):
        return test.select(yes, no)
    if isinstance(yes, Queue) and isinstance(no, Queue):
        return Queue.of(test.select(yes.tag, no.tag), merge(test, yes.slots, no.slots))
    if isinstance(yes, Union) or isinstance(no, Union) or likeness(yes) != likeness(no):
        return _unite(test, yes, no)
    if is_number(yes):
        node = test.select(*(constant(test.graph, getattr(each, "node", each)) for each in (yes, no)))
        return scalar(node, joined_type(type_of(yes), type_of(no)))
    if isinstance(yes, tuple):
        return tuple(merge(test, *pair) for pair in zip(yes, no, strict=True))
    if isinstance(yes, Record):
        return Record(yes.kind, merge(test, yes.values, no.values))
    if isinstance(yes, Block):
        return Block(elementwise(test.select, yes.nodes, no.nodes), joined_type(yes.type, no.type))
    return yes


def _unite(test: Node, yes: Any, no: Any) -> Any:
    options = dict[int, Any]()
    labels = dict[Hashable, int]()
    tags = []
    for side in (no, yes):
        union = side if isinstance(side, Union) else Union(test.graph.false, {0: side})
        spend(4 * len(union.options))
        renamed = {}
        for old, option in union.options.items():
            renamed[old] = label = labels.setdefault(likeness(option), len(labels))
            if label in options:
                is_this = union.tag.equals(old)
                option = merge(is_this if side is no else test & is_this, option, options[label])
            options[label] = option
        tag = union.tag
        for old, label in renamed.items():
            tag = tag if old == label else union.tag.equals(old).select(label, tag)
        tags.append(tag)
    return Union(test.select(tags[1], tags[0]), options) if len(options) > 1 else options[0]


def scalar(node: Node, kind: Any) -> Any:
    """A plain number, if `node` is constant."""
    if isinstance(kind, Labels):
        return kind.texts[int(node.detail)] if node.is_constant else Union(node, dict(enumerate(kind.texts)))
    if node.is_constant and (kind in FLOATS or _is_in_range(node.detail, kind)):
        with np.errstate(over="ignore"):
            return kind(node.detail)
    return Scalar(node, kind)


def _is_in_range(number: float, kind: Any) -> bool:
    """It is not, only on a path that has failed."""
    if kind in INTEGERS and not np.iinfo(kind).min <= number <= np.iinfo(kind).max:
        return False
    return abs(number) <= MOST_WHOLE


def elementwise(function: Callable[..., Any], *arrays: Any) -> Any:
    """An array of `function` on the objects in `arrays`, which are broadcast."""
    arrays = np.broadcast_arrays(*arrays)
    spend(8 + 2 * arrays[0].size)
    result = np.empty(arrays[0].size, dtype=object)
    for place, row in enumerate(zip(*(array.flat for array in arrays), strict=True)):
        result[place] = function(*row)
    return result.reshape(arrays[0].shape)


def really(function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
    """Call a harmless function, whose errors are those of the traced code."""
    spend(4, copied=operator_cost(function, arguments))
    try:
        with np.errstate(all="ignore"):
            result = function(*arguments, **keywords)
    except (ArithmeticError, LookupError, TypeError, ValueError) as error:
        raise Raised(type(error)) from error
    # A word of memory for each item. A view of an array takes none.
    spend(0, copied=sys.getsizeof(result) // 8)
    return result
