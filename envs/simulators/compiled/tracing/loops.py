"""Keeping a loop as a loop: its body is traced once, on variables that stand for all that it changes."""

from collections.abc import Callable
from typing import Any

from stepswarm.envs.simulators.compiled.symbolic import values as v
from stepswarm.envs.simulators.compiled.symbolic.graph import Loop, Node
from stepswarm.envs.simulators.compiled.symbolic.layouts import Layout, Packer
from stepswarm.envs.simulators.compiled.symbolic.machine import Exits, Machine, State
from stepswarm.envs.simulators.compiled.symbolic.work import spend
from stepswarm.envs.simulators.compiled.tracing.objects import ObjectModel

MOST_TURNS = 100_000  # In one step, so that a kernel always returns.
MOST_ATTEMPTS = 8
GOES_ON, BREAKS, RETURNS = range(3)
COUNT, FAULT, ENDING = range(3)  # A loop's first variables.


def roll(m: ObjectModel, turn: Callable[[], None], older: int, breaks: Exits, returns: Exits) -> bool:
    """Trace all the remaining turns as one `Loop`; or return False and change nothing, if its values grow.

    Args:
        turn: Traces a turn, which may add to `breaks` and `returns`.
        older: The lineage from before the first turn. What was made since is taken by its content.
    """
    entry = m.state
    outer = (m.loop, m.fault, m.seed, m.draws)
    layouts = dict[v.Cell, Layout]()
    returned = v.Cell(birth=entry.birth, is_local=True)
    marks = (len(breaks), len(returns), m.n_exits)
    for _ in range(MOST_ATTEMPTS):
        loop = Loop(m.loop)
        before = dict(layouts)
        try:
            _enter(m, loop, entry, layouts, older)
            start = dict(m.state.cells)
            spend(len(start))
            _trace_turn(m, loop, turn, (breaks, returns), returned)
            end = m.state
            changed = [
                cell
                for cell, value in end.cells.items()
                if cell.birth & entry.lineage and value is not start.get(cell, cell.initial)
            ]
            unread = {cell: v.UNREAD for cell in changed if m.peek(entry, cell) is v.UNREAD}
            _widen(m, entry, [cell for cell in changed if cell not in unread], layouts, older)
            if layouts == before:
                loop.nexts += _flatten(m, layouts, older)
                break
        except (v.Unsupported, v.Raised):
            layouts = before = {}
            loop.nexts.clear()
            break
        finally:
            loop.draws = m.draws
            m.loop, m.fault, m.seed, m.draws = outer
            m.state = entry
            del breaks[marks[0] :], returns[marks[1] :]
            m.n_exits = marks[2]
    else:
        for cell, layout in layouts.items():
            if cell.owner is not None and layout != before.get(cell):
                m.leave_out_if_list(cell.owner, layout)
    if len(loop.nexts) != len(loop.variables) or not loop.nexts or layouts != before:
        return False

    whole = Node(m.graph, "loop", (), loop)
    whole.loop = m.loop
    m.draws += [whole] * bool(loop.draws)
    results = [m.graph.node("result", (whole,), (loop, place)) for place in range(len(loop.variables))]
    m.fault = results[FAULT]
    entry.n_draws = end.n_draws
    _inflate(m, layouts, results, older)
    entry.cells |= unread
    if returned in layouts:
        m.fork(results[ENDING].equals(RETURNS), lambda: m.leave(returns, m.get(returned)), lambda: None)
    m.leave(breaks)
    return True


def _enter(m: Machine, loop: Loop, entry: State, layouts: dict[v.Cell, Layout], older: int) -> None:
    m.state = m.assuming(entry, m.graph.true)
    graph = m.graph
    loop.enters = graph.all(entry.tests)
    loop.firsts = [graph.false, m.fault, graph.false, *_flatten(m, layouts, older)]
    for place in range(len(loop.firsts)):
        loop.variables.append(variable := graph.node("variable", (), (loop, place)))
        variable.loop = loop
    _inflate(m, layouts, loop.variables, older)
    m.loop = loop
    m.fault = loop.variables[FAULT]
    m.draws = []
    m.seed = m.seed.apply("mix", loop.variables[COUNT])


def _trace_turn(
    m: Machine, loop: Loop, turn: Callable[[], None], exits: tuple[Exits, Exits], returned: v.Cell
) -> None:
    start = m.state
    n_breaks, n_returns = map(len, exits)
    m.require(loop.variables[COUNT] < MOST_TURNS, f"a loop runs over {MOST_TURNS:,} times")
    turn()
    ends: Exits = [(state, m.graph.constant(BREAKS)) for state, _ in exits[0][n_breaks:]]
    for state, value in exits[1][n_returns:]:
        state.cells[returned] = value
        ends.append((state, m.graph.constant(RETURNS)))
    if m.state is None or not ends:
        raise v.Unsupported("a loop never ends, or never goes on")
    ending = m.join([*ends, (m.state, m.graph.constant(GOES_ON))], start)
    loop.goes_on = ending.equals(GOES_ON) & m.fault.equals(0)
    loop.nexts = [loop.variables[COUNT] + 1, m.fault, ending]


def _widen(m: Machine, entry: State, cells: list[v.Cell], layouts: dict[v.Cell, Layout], older: int) -> None:
    """Make `layouts` fit what `cells` hold at the start of the loop, and after a turn."""
    end = m.state
    for state in (entry, end):
        m.state = m.assuming(state, m.graph.true)
        for cell in cells:
            if (value := _value(m, cell)) is not v.UNSET or not cell.is_local:
                layout = Packer(m, older).layout(value)
                layouts[cell] = layouts[cell] | layout if cell in layouts else layout


def _value(m: Machine, cell: v.Cell) -> Any:
    value = m.peek(m.state, cell)
    # An iterator or a local function is new in each turn, and seldom outlives it.
    return v.UNSET if cell.is_local and type(value).__name__ in ("Lazy", "Closure") else value


def _flatten(m: Machine, layouts: dict[v.Cell, Layout], older: int) -> list[Node]:
    nodes = list[Node]()
    seen = set[Any]()
    queued = set[Any]()
    for cell, layout in layouts.items():
        packer = Packer(m, older)
        value = _value(m, cell)
        nodes += (
            [m.graph.false] * layout.size
            if value is v.UNSET and cell.is_local
            else packer.flatten(layout, value)
        )
        is_shared = packer.is_shared or not seen.isdisjoint(packer.holders)
        seen.update(packer.holders)
        queued.update(packer.queued)
        if is_shared or not seen.isdisjoint(queued):
            raise v.Unsupported("two variables share a value")
    return nodes


def _inflate(m: Machine, layouts: dict[v.Cell, Layout], nodes: list[Node], older: int) -> None:
    start = ENDING + 1
    for cell, layout in layouts.items():
        m.state.cells[cell] = Packer(m, older).inflate(layout, nodes[start:])
        start += layout.size
