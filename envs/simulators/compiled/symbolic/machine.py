"""Following all paths through a step at once: forking at a test, and merging where the paths meet."""

import functools
import math
from abc import ABC, abstractmethod
from array import array as numbers
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NoReturn

import numpy as np

from stepswarm.envs.simulators.compiled.symbolic.graph import Graph, Loop, Node, evaluate, is_certain
from stepswarm.envs.simulators.compiled.symbolic.values import (
    UNREAD,
    UNSET,
    Array,
    Cell,
    Container,
    Lazy,
    Opaque,
    Place,
    Raised,
    Record,
    Scalar,
    Union,
    Unsupported,
    is_outside,
    merge,
)
from stepswarm.envs.simulators.compiled.symbolic.work import spend

MOST_REPEATS = 32  # Of a count that only the running step knows, such as the length of a new list.
Exits = list[tuple["State", Any]]  # Paths that have left a loop or a function, each with a value.


class Restart(Exception):
    """Tracing has learnt something that it needed to know earlier."""


@dataclass(eq=False)
class State:
    """One path, or several that have merged.

    Attributes:
        tests: Flags that all hold on it.
        facts: For a node with few values, which of them are still possible.
        n_draws: By stream, the most random numbers that it may have drawn.
        birth, lineage: Its own bit, and those of all the paths that led to it.
    """

    cells: dict[Cell, Any] = field(default_factory=dict)
    tests: tuple[Node, ...] = ()
    facts: dict[Node, Any] = field(default_factory=dict)
    n_draws: dict[str, int] = field(default_factory=dict)
    birth: int = 1
    lineage: int = 1


class Machine(ABC):
    """The state of a symbolic execution.

    Attributes:
        state: The present path. It is None after a `return` or the like, until the paths meet.
        memory: The parameters that have been read.
        read: The places whose first content is needed. It outlasts a restart.
        left_out: The places whose values cannot be followed, each with the reason. It does too.
        written, mutated: Cells of the live env that were set, and places of state that changed in place.
        pins: Nodes of parameters, with the values that the graph is valid for.
        consulted: All the nodes of parameters whose present values have steered the tracing.
        fault: 0, or one more than the place in `failures` of what went wrong in a running step.
        seed, draws: What random numbers are made from, and the nodes that log them.
        chances: For each draw, whether the parameters allow it to happen.
        is_exact: Whether all results agree with Python's to the last bit.
        tolerance: By how much results may differ beyond rounding, relatively or absolutely.
        site: The file and line being traced.
        builds_large_arrays, has_skipped_array: Unless the first, a new large array is opaque, as an image
            may be; and the second says whether there was one.
        is_result_unused: Whether the call that is about to be traced is a statement, made for its effects.
    """

    def __init__(self, read: set[Place], left_out: dict[Place, Unsupported]) -> None:
        self.graph = Graph()
        self.read = read
        self.left_out = left_out
        self.state: Any = State()
        self.memory = numbers("d", [0.0])  # The first is kept for a digest of the rest.
        self.written = dict[Cell, None]()
        self.mutated = set[Place]()
        self.pins = dict[Node, float]()
        self.fault = self.uniform_fault = self.graph.false
        self.failures = dict[str, int]()
        self.site = ""
        self.is_result_unused = False
        self.builds_large_arrays = False
        self.has_skipped_array = False
        self.seed = self.graph.node("noise")
        self.draws = list[Node]()
        self.chances = set[Node]()
        self.loop: Loop | None = None
        self.consulted: list[Node] = []
        self.is_exact = True
        self.tolerance = 0.0
        self._n_states = 0
        self.n_exits = 0
        self.n_changes = 0

    @abstractmethod
    def call(self, function: Any, /, *arguments: Any, **keywords: Any) -> Any:
        """Trace a call."""

    @abstractmethod
    def attribute(self, owner: Any, name: Any, default: Any = UNSET) -> Any:
        """Trace `getattr`."""

    @abstractmethod
    def evaluate_early(self, function: Any, /, *arguments: Any) -> Any:
        """Trace an operation such as `len`, which has a library's object among its arguments."""

    def located(self, reason: Unsupported) -> Unsupported:
        """A copy of `reason`. If it has no site, it gets the present one."""
        copy = Unsupported(reason.what, reason.instead)
        copy.site = reason.site or self.site
        return copy

    def unknown(self, value: Opaque) -> Node:
        """A node for a number that is not computed. No result of the step may depend on it."""
        return Node(self.graph, "unknown", (), self.located(value.part().reason))

    def leave_out(self, place: Place, reason: Unsupported) -> NoReturn:
        """Trace again, with an opaque value at `place`."""
        if place in self.left_out:
            raise reason
        self.left_out[place] = self.located(reason)
        raise Restart

    def cell(self, initial: Any) -> Cell:
        return Cell(initial, self.state.birth)

    def container(self, content: Any, kind: type = list, maxlen: int | None = None) -> Container:
        return Container(self.cell(content), kind, maxlen)

    def array(self, nodes: Any, kind: Any) -> Array:
        spend(2, copied=4 * nodes.size)
        return Array(self.cell(tuple(nodes.flat)), np.arange(nodes.size).reshape(nodes.shape), kind)

    def peek(self, state: State, cell: Cell) -> Any:
        """The content of `cell`, or UNREAD for a part of the live env that nothing has needed."""
        if cell in state.cells:
            return state.cells[cell]
        if cell.load is not None:
            if cell.place not in self.read:
                return UNREAD
            cell.initial = cell.load()
            cell.load = None
        return cell.initial

    def get(self, cell: Cell) -> Any:
        if (value := self.peek(self.state, cell)) is not UNREAD:
            if type(value) is tuple:
                spend(0, copied=len(value))
            elif type(value) is Record:
                spend(len(value.values) // 4)
            return value
        assert cell.place is not None
        self.read.add(cell.place)
        if cell in self.state.cells:
            raise Restart
        return self.peek(self.state, cell)

    def set(self, cell: Cell, value: Any) -> None:
        if cell.place is not None:
            if value is not UNREAD and is_outside(cell.place):
                raise Unsupported("it changes data outside the env", "keep all state in the env's attributes")
            self.written[cell] = None
        elif cell.owner is not None:
            self.mutated.add(cell.owner)
        self.state.cells[cell] = value
        self.n_changes += not cell.is_local

    def possible(self, node: Node) -> list[float] | None:
        """The values that `node` can have on this path, if they are few."""
        if node.table is None:
            return None
        spend(3, copied=8 * len(node.table))
        allowed = self.state.facts.get(node.base)
        return sorted(set((node.table if allowed is None else node.table[allowed]).tolist()))

    def consult(self, node: Node) -> float:
        """The present value of a uniform node."""
        self.consulted.append(node)
        return float(evaluate(node, self.memory))

    def pin(self, node: Node) -> float:
        """The present value of a uniform node. Another value will need another compilation."""
        if node.is_constant:
            return float(node.detail)
        return self.pins.setdefault(node, self.consult(node))

    def choices(self, value: Any, low: int = 0, high: int = MOST_REPEATS) -> Any:
        """A whole number as a constant, or as a union of them. If nothing bounds it, `low` and `high` do."""
        if not isinstance(value, Scalar):
            return value
        node = value.node
        kind = value.type
        if (values := self.possible(node)) is None or len(values) > 1:
            if node.is_uniform:
                return kind(self.pin(node))
            if values is None:
                self.require((node >= low) & (node <= high), f"a count is not from {low} to {high}")
                node = node.within(low, high)
                values = list(range(low, high + 1))
            return Union(node, {int(each): kind(each) for each in values})
        return kind(values[0])

    def require(self, test: Node, otherwise: str) -> None:
        """A running step fails unless `test` holds here."""
        if self.possible(test) == [1] or is_certain(test):
            return
        fails = self.graph.all(self.state.tests) & ~test
        if fails.is_unknown:
            return  # It is in code that is left out.
        code = self.failures.setdefault(f"{self.site}: {otherwise}", len(self.failures) + 1)
        if fails.is_uniform and self.loop is None:
            self.uniform_fault = fails.select(code, self.uniform_fault)
        else:
            self.fault = fails.select(code, self.fault)

    def require_below(self, node: Node, limit: float) -> None:
        """For a whole number, or one that is about to become whole."""
        self.require(abs(node) < limit, f"a whole number passes 2**{math.log2(limit):.0f}, or is not finite")

    def describe(self, error: Raised) -> str:
        return f"the step raises {error.name}"

    def fail(self, why: str) -> None:
        """End this path."""
        self.require(self.graph.false, why)
        self.state = None

    def assuming(self, before: State, test: Node) -> State:
        spend(4, copied=len(before.cells) + len(before.facts) + len(before.tests) + self._n_states // 8)
        self._n_states += 1
        birth = 1 << self._n_states
        facts = dict(before.facts)
        waiting = [(test, True)]
        while waiting:
            spend(4)
            node, holds = waiting.pop()
            if node.base is not None:
                facts[node.base] = facts.get(node.base, True) & ((node.table != 0) == holds)
            if node.operation == ("and" if holds else "or") or node.operation == "not":
                waiting += [(each, holds != (node.operation == "not")) for each in node.arguments]
        tests = (*before.tests, test)
        return State(dict(before.cells), tests, facts, dict(before.n_draws), birth, before.lineage | birth)

    def mark(self) -> int:
        """The lineage of all the cells made so far. Those made from now on are not of it."""
        before = self.state
        self.state = self.assuming(before, self.graph.true)
        self.state.tests = before.tests
        return int(before.lineage)

    def without_effects(self, run: Callable[[], Any]) -> Any:
        """`run()`, which may be traced more often than Python would run it."""
        cells = self.state.cells
        n_draws = len(self.draws)
        older = self.mark()
        value = run()
        now = self.state.cells
        spend(len(now) // 4)
        shared = (cell for cell in now if cell.birth & older and not cell.is_local)
        if len(self.draws) > n_draws or any(
            now[cell] is not cells.get(cell, cell.initial) for cell in shared
        ):
            raise Unsupported("a generator that may stop early draws or changes something", "make it a list")
        return value

    def iterator(self, items: Callable[[], Any]) -> Lazy:
        return Lazy(items, Cell(False, self.state.birth, is_local=True))

    def branch(self, cases: Sequence[tuple[Node, Callable[[], Any]]]) -> Any:
        """Trace each case under its test, of which exactly one holds, and merge the results."""
        cases = [case for case in cases if 1 in (self.possible(case[0]) or ())]
        if len(cases) == 1:
            return cases[0][1]()
        before = self.state
        n_exits = self.n_exits
        ends = []
        site = self.site
        for test, run in cases:
            start = self.assuming(before, test)
            self.state = start
            self.site = site
            try:
                value = run()
            except Raised as error:
                self.fail(self.describe(error))
            except Unsupported as error:
                # Code that the parameters have turned off need not be compiled.
                if not (test.is_uniform and not self.consult(test)):
                    raise
                self.state = start
                self.fail(error.what)
            else:
                ends += [] if self.state is None else [(self.state, value)]
        if not ends and self.n_exits == n_exits:
            self.state = before
            raise Raised(BaseException)
        return self.join(ends, before if self.n_exits == n_exits else None)

    def fork(self, test: Node, yes: Callable[[], Any], no: Callable[[], Any]) -> Any:
        if test.is_constant:
            return yes() if test.detail else no()
        return self.branch([(test, yes), (~test, no)])

    def each(self, function: Callable[..., Any], *values: Any) -> Any:
        """`function(*values)`, for each possibility of those that are unions."""
        spend(5 + len(values) // 8)
        for place, value in enumerate(values):
            if isinstance(value, Union):
                call = functools.partial(self.each, function, *values[:place])
                cases = [
                    (value.tag.equals(label), functools.partial(call, option, *values[place + 1 :]))
                    for label, option in value.options.items()
                ]
                return self.branch(cases)
        return function(*values)

    def leave(self, exits: Exits, value: Any = None) -> None:
        """End this path for now, as `return` and `break` do."""
        exits.append((self.state, value))
        self.state = None
        self.n_exits = self.n_exits + 1

    @contextmanager
    def gathering(self, exits: Exits) -> Iterator[None]:
        """Afterwards, the paths in `exits` and the present one have merged, and `exits` holds their value."""
        before = self.state
        n_exits = self.n_exits
        try:
            yield
        except Raised as error:
            if not exits:
                raise
            self.fail(self.describe(error))
        finally:
            self.n_exits -= len(exits)
        ends = exits + ([] if self.state is None else [(self.state, None)])
        exits[:] = [(before, self.join(ends, before if self.n_exits == n_exits else None))]

    def join(self, ends: Exits, start: State | None) -> Any:
        """Merge `ends` into the present path, and return their value. They are all that `start` led to."""
        self.state, value = ends[-1] if ends else (None, None)
        for other, its_value in reversed(ends[:-1]):
            own = self.state
            shared = 0
            spend(8 + len(own.cells) + len(other.cells) + len(other.facts) + len(other.tests))
            while other.tests[shared : shared + 1] == own.tests[shared : shared + 1] != ():
                shared += 1
            test = self.graph.all(other.tests[shared:])
            rest = self.graph.all(own.tests[shared:])
            self._n_states += 1
            birth = 1 << self._n_states
            streams = other.n_draws | own.n_draws
            self.state = State(
                {cell: self._merge(test, other, own, cell) for cell in other.cells | own.cells},
                (*own.tests[:shared], test | rest),
                {
                    node: allowed | own.facts[node]
                    for node, allowed in other.facts.items()
                    if node in own.facts
                },
                {name: max(count, other.n_draws.get(name, 0)) for name, count in streams.items()},
                birth,
                own.lineage | other.lineage | birth,
            )
            value = merge(test, its_value, value)
        if start is not None and self.state is not None:
            self.state.tests = start.tests
        return value

    def _merge(self, test: Node, yes: State, no: State, cell: Cell) -> Any:
        if cell in yes.cells and yes.cells[cell] is no.cells.get(cell):
            return yes.cells[cell]
        if not (yes.lineage & cell.birth and no.lineage & cell.birth):
            return self.peek(yes if yes.lineage & cell.birth else no, cell)
        first = self.peek(yes, cell)
        second = self.peek(no, cell)
        if first is UNREAD or second is UNREAD:
            return UNREAD
        if cell.is_local and (first is UNSET or second is UNSET):
            return second if first is UNSET else first
        return merge(test, first, second)

    def load(self, position: Node | int) -> Node:
        """The parameter at `position`."""
        return self.graph.apply("load", position)

    def pick(self, index: Node, nodes: dict[int, Node]) -> Node:
        """The one of `nodes` whose key is `index`."""
        keys = list(nodes)
        *others, last = nodes.values()
        if len(others) > 3 and all(
            n.operation == "load" and n.arguments[0].is_constant for n in nodes.values()
        ):
            offsets = np.array([node.arguments[0].detail for node in nodes.values()]) - keys
            if np.ptp(offsets) == 0:
                return self.load(index + offsets[0])
        # An element that has just been written at this index is read with no choice.
        if last.operation == "select" and all(
            node.operation == "select" and node.arguments[:2] == (index.equals(key), last.arguments[1])
            for key, node in nodes.items()
        ):
            return last.arguments[1]
        possible = self.possible(index)
        for key, node in zip(keys, others, strict=False):
            last = index.equals(key).select(node, last) if possible is None or key in possible else last
        return last
