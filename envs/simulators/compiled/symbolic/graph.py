"""A step as a data-flow graph. Every value is a float64; whole numbers are exact, and flags are 0 or 1."""

import itertools
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
from scipy import special

from stepswarm.envs.simulators.compiled.symbolic import ranges
from stepswarm.envs.simulators.compiled.symbolic.work import spend

MAX_NODES = 40_000
MAX_VALUES = 128  # A node with no more possible values than this has them listed.


def _named(names: str) -> dict[str, Callable[..., Any]]:
    return {name: getattr(np, name) for name in names.split()}


LIBRARY = _named("exp expm1 log log1p log2 log10 tan sinh cosh tanh hypot cbrt fmod")  # By their names in C.
LIBRARY |= _named("asin acos atan atan2 asinh acosh atanh")
LIBRARY |= {"pow": np.power, "erf": special.erf, "erfc": special.erfc, "lgamma": special.gammaln}
COMPARING = ("less", "at_most", "equal")
FLAGS = (*COMPARING, "and", "or", "not")


def _on_bits(function: Any) -> Callable[[Any, Any], Any]:
    return lambda left, right: function(np.int64(left), np.int64(right))


FOLDS: dict[str, Callable[..., Any]] = {
    **_named("add subtract multiply divide negative fabs sqrt"),
    **_named("floor ceil trunc rint mod floor_divide sin cos"),
    **{name: _on_bits(getattr(np, name)) for name in ("bitwise_and", "bitwise_or", "bitwise_xor")},
    **{"less": np.less, "at_most": np.less_equal, "equal": np.equal, "select": np.where},
    **{"and": np.logical_and, "or": np.logical_or, "not": np.logical_not},
    "single": np.float32,
    "add_zero": lambda value: value + 0.0,
    **{"same": np.positive, "copysign": np.copysign, **LIBRARY},
}


class TooLarge(Exception):
    """The graph has passed MAX_NODES."""


class Loop:
    """Repeats while `goes_on`. Each of `variables` starts from `firsts`, and takes `nexts` after each turn.

    Attributes:
        enters: Whether there is a first turn.
        draws: The nodes that log the body's random draws.
    """

    def __init__(self, parent: "Loop | None") -> None:
        self.depth: int = 1 + (0 if parent is None else parent.depth)
        self.variables: list[Node] = []
        self.firsts: list[Node] = []
        self.nexts: list[Node] = []
        self.draws: list[Node] = []
        self.enters: Node
        self.goes_on: Node


class Node:
    """One operation. Equal ones are the same object.

    Attributes:
        detail: A constant's value, an input's row, or the like.
        loop: The innermost loop on whose variables it depends.
        is_uniform: Whether it depends on parameters alone, and so is the same for all walkers.
        base, table: If it has few possible values: its value for each of those of `base`.
        range: What else is known of its values.
        is_unknown: Whether it depends on a value that is not computed, other than through a loop.
    """

    __slots__ = (
        "arguments",
        "base",
        "detail",
        "graph",
        "is_uniform",
        "is_unknown",
        "loop",
        "number",
        "operation",
        "range",
        "table",
    )

    def __init__(self, graph: "Graph", operation: str, arguments: tuple["Node", ...], detail: Any) -> None:
        self.graph = graph
        self.operation = operation
        self.arguments = arguments
        self.detail = detail
        self.number = next(graph.numbers)
        if self.number > MAX_NODES:
            raise TooLarge
        loops = [argument.loop for argument in arguments if argument.loop is not None]
        self.loop: Loop | None = max(loops, key=lambda loop: loop.depth, default=None)
        is_pure = operation in FOLDS or operation in ("constant", "load")
        self.is_uniform: bool = is_pure and all(argument.is_uniform for argument in arguments)
        self.is_unknown: bool = operation == "unknown" or any(each.is_unknown for each in arguments)
        self.base: Node | None = None
        self.table: Any = np.array([detail]) if operation == "constant" else None
        if operation == "constant":
            self.range = ranges.of_values([detail])
        else:
            self.range = ranges.of_operation(operation, [argument.range for argument in arguments])

    @property
    def is_constant(self) -> bool:
        return self.operation == "constant"

    def limit(self, values: Iterable[float]) -> "Node":
        """Declare all the values that it can have."""
        return self.tabulate(self, np.array(list(values), dtype=np.float64))

    def tabulate(self, base: "Node", table: Any) -> "Node":
        """Declare its value for each of those of `base`."""
        self.base = base
        self.table = table
        self.range = ranges.of_values(table.tolist())
        return self

    def add_zero(self) -> "Node":
        """Its sum with 0.0, which differs from it only for -0.0. `node + 0` ignores that difference."""
        return self.apply("add_zero") if self.range.has_minus_zero else self

    def apply(self, operation: str, *others: "Node | float") -> "Node":
        return self.graph.apply(operation, self, *others)

    def select(self, yes: "Node | float", no: "Node | float") -> "Node":
        return self.apply("select", yes, no)

    def equals(self, other: "Node | float") -> "Node":
        return self.apply("equal", other)

    def within(self, low: int, high: int) -> "Node":
        """This whole number; or `low`, if it is not from `low` to `high`."""
        inside = ((self >= low) & (self <= high)).select(self, low)
        if inside.table is not None or high - low >= MAX_VALUES:
            return inside
        return self.graph.node("same", (inside,), (low, high)).limit(range(low, high + 1))

    def flag(self) -> "Node":
        """Whether it is not zero."""
        is_flag = self.table is not None and {*self.table.tolist()} <= {0, 1}
        return self if is_flag and not self.range.has_minus_zero else ~self.equals(0)

    def __add__(self, other: "Node | float") -> "Node":
        return self.apply("add", other)

    def __sub__(self, other: "Node | float") -> "Node":
        return self.apply("subtract", other)

    def __mul__(self, other: "Node | float") -> "Node":
        return self.apply("multiply", other)

    def __truediv__(self, other: "Node | float") -> "Node":
        return self.apply("divide", other)

    def __abs__(self) -> "Node":
        return self.apply("fabs")

    def __lt__(self, other: "Node | float") -> "Node":
        return self.apply("less", other)

    def __le__(self, other: "Node | float") -> "Node":
        return self.apply("at_most", other)

    def __gt__(self, other: "Node | float") -> "Node":
        return self.graph.apply("less", other, self)

    def __ge__(self, other: "Node | float") -> "Node":
        return self.graph.apply("at_most", other, self)

    def __and__(self, other: "Node") -> "Node":
        return self.apply("and", other)

    def __or__(self, other: "Node") -> "Node":
        return self.apply("or", other)

    def __invert__(self) -> "Node":
        return self.apply("not")


class Graph:
    """Makes nodes, folding what it can."""

    def __init__(self) -> None:
        self.numbers = itertools.count()
        self._known = dict[Any, Node]()
        self.false, self.true = self.constant(0), self.constant(1)

    def node(self, operation: str, arguments: tuple[Node, ...] = (), detail: Any = None) -> Node:
        spend(2)
        key = operation, arguments, detail.hex() if type(detail) is float else detail
        if key not in self._known:
            self._known[key] = Node(self, operation, arguments, detail)
        return self._known[key]

    def constant(self, value: Any) -> Node:
        return value if isinstance(value, Node) else self.node("constant", (), float(value))

    def all(self, flags: Iterable[Node]) -> Node:
        result = self.true
        for flag in flags:
            result &= flag
        return result

    def apply(self, operation: str, *values: Node | float) -> Node:
        spend(5)
        arguments = tuple(map(self.constant, values))
        if (key := (operation, arguments, None)) not in self._known:
            self._known[key] = self._simplify(operation, *arguments) or self._fold(operation, arguments)
        return self._known[key]

    def _simplify(self, operation: str, first: Node, *others: Node) -> Node | None:
        true = self.true
        false = self.false
        if operation == "select":
            yes, no = others
            if first.is_constant or yes is no:
                return yes if first.detail else no
            if first.operation == "not":
                return first.arguments[0].select(no, yes)
            if no.operation == "select" and no.arguments[0] is first:
                return first.select(yes, no.arguments[2])
            if _share_a_case(yes, no):
                # Both paths have written to one element of an array, so only the new values need a choice.
                return yes.arguments[0].select(first.select(yes.arguments[1], no.arguments[1]), no.arguments[2])
            yes = true if yes is first else yes
            no = false if no is first else no
            if all(each in (true, false) or each.operation in FLAGS for each in (yes, no)):
                if no.is_constant:
                    return first & yes if no is false else ~first | yes
                if yes.is_constant:
                    return ~first & no if yes is false else first | no
            return None
        if operation in ("and", "or"):
            neutral = true if operation == "and" else false
            (second,) = others
            if first is neutral or first is second or (second.is_constant and second is not neutral):
                return second
            return first if second is neutral or first.is_constant else None
        if operation in ("not", "single") and first.operation == operation:
            return first.arguments[0] if operation == "not" else first
        if operation in ("add", "subtract", "multiply", "divide"):
            neutral = false if operation in ("add", "subtract") else true
            if first is neutral and operation in ("add", "multiply"):
                return others[0]
            return first if others[0] is neutral else None
        return None

    def _fold(self, operation: str, arguments: tuple[Node, ...]) -> Node:
        spend(40)
        tables = [each.table for each in arguments]
        bases = {each.base for each in arguments if each.base}
        table = None
        if operation in FOLDS and all(each is not None for each in tables):
            if len(bases) <= 1 or math.prod(map(len, tables)) <= 64 * MAX_VALUES:
                grids = tables if len(bases) <= 1 else np.meshgrid(*tables, sparse=True)
                table = fold(operation, *grids).ravel()
            # Bits are compared, since 0.0 and -0.0 are equal.
            if table is not None and (not bases or table.tobytes() == table[:1].tobytes() * len(table)):
                return self.constant(table[0])
        node = Node(self, operation, arguments, None)
        if table is not None and np.isfinite(table).all():
            if len(bases) == 1:
                node.tabulate(bases.pop(), table)
            elif len(values := np.unique(table.view(np.int64)).view(np.float64)) <= MAX_VALUES:
                node.limit(values)
        return node.limit((0, 1)) if node.table is None and operation in FLAGS else node


def _share_a_case(first: Node, second: Node) -> bool:
    """Whether both are selections by one test, with one result where it fails."""
    return first.operation == second.operation == "select" and first.arguments[::2] == second.arguments[::2]


def fold(operation: str, *arguments: Any) -> Any:
    spend(12, copied=4 * np.broadcast(*arguments).size)
    with np.errstate(all="ignore"):
        return np.asarray(FOLDS[operation](*arguments), dtype=np.float64)


def is_certain(test: Node, holds: bool = True) -> bool:
    """Whether ranges show that a flag always `holds`, or that it never does."""
    if test.is_constant:
        return bool(test.detail) == holds
    if test.operation in COMPARING:
        left, right = test.arguments
        if left.range.is_finite and right.is_constant and right.detail == math.inf:
            return holds == (test.operation != "equal")
        return ranges.decide(test.operation, left.range, right.range) is holds
    if test.operation == "not":
        return is_certain(test.arguments[0], not holds)
    if test.operation == ("and" if holds else "or"):
        return all(each.operation != test.operation and is_certain(each, holds) for each in test.arguments)
    return False


def ancestors(nodes: Iterable[Node], given: Mapping[Node, Any] | None = None) -> list[Node]:
    """`nodes` and all that they are computed from, in order. Nothing behind those `given` is included."""
    found = set[Node]()
    waiting = list(nodes)
    while waiting:
        if (node := waiting.pop()) in found:
            continue
        found.add(node)
        if given is not None and node in given:
            continue
        waiting += node.arguments
        if node.operation == "loop":
            waiting += [node.detail.enters, node.detail.goes_on, *node.detail.draws]
        elif node.operation in ("variable", "result"):
            loop, place = node.detail
            waiting += [loop.variables[place], loop.firsts[place], loop.nexts[place]]
    spend(2 * len(found))
    return sorted(found, key=lambda node: node.number)


def evaluate(node: Node, memory: Any, given: Mapping[Node, Any] | None = None) -> Any:
    """The value of a node that depends only on the parameters in `memory`, and on those `given`."""
    values = dict(given or {})
    for each in ancestors([node], given):
        if each not in values:
            arguments = [values[argument] for argument in each.arguments]
            if each.operation == "load":
                values[each] = np.take(memory, np.int64(arguments[0]), mode="clip")
            else:
                values[each] = each.detail if each.is_constant else fold(each.operation, *arguments)
    return values[node]
