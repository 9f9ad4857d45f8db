"""From an env to a `Program`: the step is traced until it is clear which of its values are state."""

import functools
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np

from stepswarm.envs.inspection.conventions import COST, MASK, MASK_ATTRIBUTES
from stepswarm.envs.inspection.wrappers import Stack
from stepswarm.envs.simulators.compiled.library import arrays, prelude
from stepswarm.envs.simulators.compiled.library.numbers import node_of
from stepswarm.envs.simulators.compiled.library.sequences import items, padded, truth
from stepswarm.envs.simulators.compiled.symbolic import layouts
from stepswarm.envs.simulators.compiled.symbolic import values as v
from stepswarm.envs.simulators.compiled.symbolic.graph import FLAGS, FOLDS, LIBRARY, Node, TooLarge, ancestors
from stepswarm.envs.simulators.compiled.symbolic.layouts import DICTS, Layout, Packer
from stepswarm.envs.simulators.compiled.symbolic.machine import Restart
from stepswarm.envs.simulators.compiled.symbolic.work import Allowance, TooMuchWork, spend, spending
from stepswarm.envs.simulators.compiled.tracing import failures
from stepswarm.envs.simulators.compiled.tracing.classes import with_class_checks
from stepswarm.envs.simulators.compiled.tracing.early import CallInChild
from stepswarm.envs.simulators.compiled.tracing.inputs import CONTENT, Reader
from stepswarm.envs.simulators.compiled.tracing.interpreter import Interpreter
from stepswarm.envs.simulators.compiled.tracing.objects import Findings
from stepswarm.planner.simulation.actions import ActionCodec, subspaces

MOST_PASSES = 64
MOST_OBSERVED = 512
MOST_WORK = 7_000_000  # Over all passes, in the units of `spend`: from two to ten seconds.
SMOOTH = frozenset({*LIBRARY, "sin", "cos", "sqrt", "mix"})
ONE_TO_ONE = frozenset({"add", "subtract", "multiply", "divide", "negative", "single", "same", "add_zero"})
ROUNDING = frozenset({*FLAGS, "floor", "ceil", "trunc", "rint", "floor_divide"})
# The cost of an operation for one walker. Calls to the C library and gathers do not use vector instructions.
PLAIN_NANOSECONDS = 0.04
NANOSECONDS = dict.fromkeys(LIBRARY, 8.0) | dict.fromkeys(("load", "sin", "cos", "mod", "floor_divide"), 1.0)
# A state of more rows outgrows the processor's cache, and moving each further row then has this cost.
CACHED_ROWS = 256
ROW_NANOSECONDS = 10.0
LOOP_TURNS = 8  # Assumed of a loop whose length depends on the state.


@dataclass(frozen=True, eq=False)
class Program:
    """One step, as nodes.

    Attributes:
        n_read: The first rows of a state, which `reader` gives. The rest are only ever shown.
        rows: The next state.
        cost_names, cost_rows: Some entries of `info`; and the rows that hold them, if the step gives any.
        ends: Whether the episode ends, other than by `clocks`.
        fault: 0, or one more than the place of what went wrong in `failures`.
        shown, masks, key: Functions of the next state. The first is the observation, in `layout`.
        not_shown: Why the observation is not built, or None. `shown` is then the state that has an effect.
        clocks: By row, what the step counters that alone decide `truncated` grow by.
        pins, draws, chances, is_exact, tolerance: As in `Machine`.
        has_singles: Whether it rounds anything to float32.
        may_hide: Whether a draw reaches a row that has an effect, and that the observation does not repeat.
    """

    reader: Reader
    codec: ActionCodec
    n_read: int
    rows: list[Node]
    cost_names: tuple[str, ...]
    cost_rows: slice | None
    reward: Node
    ends: Node
    truncated: Node
    fault: Node
    failures: list[str]
    shown: list[Node]
    layout: Layout | None
    not_shown: v.Unsupported | None
    masks: list[Node]
    key: Node | None
    clocks: dict[int, Node]
    pins: dict[Node, float]
    draws: list[Node]
    chances: set[Node]
    is_exact: bool
    tolerance: float
    has_singles: bool
    may_hide: bool

    def __deepcopy__(self, memo: Any) -> "Program":
        return self  # It never changes.

    @functools.cached_property
    def step_nanoseconds(self) -> float:
        """Roughly what a step takes for one walker of a large batch, from the count of its operations."""
        nodes = ancestors([*self.rows, self.reward, self.ends, self.fault, *self.masks])
        total = ROW_NANOSECONDS * max(0, len(self.rows) - CACHED_ROWS)
        for node in nodes:
            if not node.is_uniform:
                turns = 1 if node.loop is None else LOOP_TURNS**node.loop.depth
                total += turns * NANOSECONDS.get(node.operation, PLAIN_NANOSECONDS)
        return total


def trace(
    stack: Stack, codec: ActionCodec, cost_names: tuple[str, ...] = (COST,), child: CallInChild | None = None
) -> Program:
    """Raises `Unsupported`, with the line at which tracing stopped. Early evaluation needs a `child`."""
    if (failure := failures.recall(stack, codec.space)) is not None:
        raise _too_long(failure.site)
    findings = Findings()
    allowance = Allowance(MOST_WORK)
    passes = list[failures.Premises]()
    first_reason = None
    for _ in range(MOST_PASSES):
        m = Interpreter(stack, findings, child)
        try:
            with spending(allowance):
                program = _trace_once(m, codec, cost_names, findings.state)
        except v.Unsupported as error:
            if m.has_skipped_array:
                findings = Findings(builds_large_arrays=True)
                passes.append(failures.Premises.of(m))
                continue
            reason = _located(v.Unsupported(error.what, error.instead), error.site or m.site)
            if first_reason is not None or not findings.queues:
                raise first_reason or reason from None
            first_reason = reason
            findings = Findings(
                findings.builds_large_arrays, findings.read, state=findings.state | findings.queues
            )
            program = None
        except (TooLarge, TooMuchWork):
            failures.remember(codec.space, [*passes, failures.Premises.of(m)], m.site)
            raise _too_long(m.site) from None
        except (MemoryError, OverflowError, RecursionError) as error:
            raise _too_long(m.site) from error
        except v.Raised as error:
            raise _located(v.Unsupported(f"it would always raise {error.name}"), m.site) from error
        except Exception as error:  # Unusual code can fail in our stand-ins for libraries in any way.
            fault = v.Unsupported(f"StepSwarm's compiler failed here with {error!r:.100}", "reword the line")
            raise _located(fault, m.site) from error
        if program is not None:
            return program
        passes.append(failures.Premises.of(m))
    raise v.Unsupported("its state keeps changing its form", layouts.FIXED_SIZE)


def _trace_once(
    m: Interpreter, codec: ActionCodec, cost_names: tuple[str, ...], state: dict[v.Place, Layout]
) -> Program | None:
    """None if this pass has added to `state`, or to what must be read, and so another is needed."""
    outputs = None
    try:
        outputs = _step(m, codec, cost_names)
    except Restart:
        pass
    except v.Raised:
        if not m.lacks_keys:
            raise
    if m.lacks_keys:
        return None
    try:
        if _note_state(m, state, outputs is not None) and outputs is not None:
            return _assemble(m, codec, cost_names, *outputs)
    except Restart:
        pass
    return None


def _located(reason: v.Unsupported, site: str) -> v.Unsupported:
    reason.site = site
    return reason


def _too_long(site: str) -> v.Unsupported:
    return _located(v.Unsupported("the step is too long", "let it work on fewer numbers"), site)


def _action(m: Interpreter, space: Any, columns: Any) -> Any:
    """As `ActionCodec.decode`."""
    if isinstance(space, (gym.spaces.Dict, gym.spaces.Tuple)):
        parts = {key: _action(m, part, columns) for key, part in subspaces(space).items()}
        is_dict = isinstance(space, gym.spaces.Dict)
        return (
            m.container(v.Record(tuple(parts), tuple(parts.values())), dict)
            if is_dict
            else tuple(parts.values())
        )
    nodes = v.elementwise(lambda _: next(columns), np.zeros(space.shape))
    if space.dtype.type not in v.NUMBERS:
        raise v.Unsupported(f"its actions are of the type {space.dtype}", "use float32, float64 or int64")
    return (
        v.scalar(nodes.item(), int)
        if isinstance(space, gym.spaces.Discrete)
        else m.array(nodes, space.dtype.type)
    )


def _step(m: Interpreter, codec: ActionCodec, cost_names: tuple[str, ...]) -> tuple[Any, ...]:
    """The observation, reward, terminated, truncated, masks and costs."""
    columns = [m.graph.node("action", (), column) for column in range(codec.width)]
    for node, low, high, is_whole in zip(columns, codec.low, codec.high, codec.whole, strict=True):
        if is_whole and high - low < 128:
            node.limit(np.arange(low, high + 1))
    step = m.attribute(m.inputs.layers[0], "step")
    if isinstance(function := getattr(step, "function", None), v.Function):
        m.site = f"{function.real.__code__.co_filename}, line {function.real.__code__.co_firstlineno}"
    observation, reward, terminated, truncated, info = items(
        m, m.call(step, _action(m, codec.space, iter(columns)))
    )
    reward = m.each(_only_node, arrays.block(m, reward, np.float64))
    terminated = truth(m, terminated)
    truncated = truth(m, truncated)
    masks = list[Node]()
    if codec.n_choices:
        m.fork(
            terminated | truncated, lambda: None, lambda: masks.extend(_masks(m, codec, observation, info))
        )
    return observation, reward, terminated, truncated, masks, _costs(m, info, cost_names)


def _only_node(reward: v.Block) -> Any:
    if reward.nodes.size != 1:
        raise v.Raised(TypeError)
    return reward.nodes.item()


def _entry(m: Interpreter, holder: Any, key: str) -> Any:
    is_dict = isinstance(holder, v.Container) and holder.type in DICTS
    return m.call(prelude.get, holder, key) if is_dict else None


def _costs(m: Interpreter, info: Any, names: tuple[str, ...]) -> list[Node]:
    """As `read_costs`. There are none if the step never gives any."""

    def number(found: Any) -> Node:
        if isinstance(found, v.Opaque):
            raise found.reason
        is_numeric = isinstance(found, v.Array) or v.is_number(found)
        nodes = arrays.block(m, found if is_numeric else 0.0 if found is None else np.nan, np.float64).nodes
        return nodes.item() if nodes.size == 1 else number("")

    if isinstance(info, v.Opaque):
        raise info.reason  # It may hold a cost or a mask.
    entries = [m.each(functools.partial(_entry, m, key=name), info) for name in names]
    if all(entry is None for entry in entries):
        return []
    return [m.each(number, entry) for entry in entries]


def _masks(m: Interpreter, codec: ActionCodec, observation: Any, info: Any) -> Iterable[Node]:
    """As `read_mask`."""

    def entry(holder: Any) -> Any:
        return _entry(m, holder, MASK)

    def flatten(mask: Any) -> tuple[Node, ...]:
        if mask is None:
            return (m.graph.true,) * codec.n_choices
        if isinstance(mask, v.Array) or v.is_number(mask):
            return tuple(arrays.block(m, mask, np.bool_).nodes.flat)
        return tuple(node for part in items(m, mask) for node in m.each(flatten, part))

    def settled(mask: Any) -> Any:
        """A parameter may say whether there is a mask at all."""
        is_switched = isinstance(mask, v.Union) and mask.tag.is_uniform
        return mask.options[int(m.pin(mask.tag))] if is_switched else mask

    mask = settled(m.each(entry, info)) or settled(m.each(entry, observation))
    for name in MASK_ATTRIBUTES:
        for layer in m.inputs.layers if mask is None else ():
            if (source := m.attribute(layer, name, None)) is not None:
                mask = m.call(source) if isinstance(source, (v.Bound, v.Function)) else source
                break
    if mask is None:
        return ()
    flat = m.each(flatten, mask)
    if (
        not isinstance(codec.space, (gym.spaces.Discrete, gym.spaces.MultiDiscrete))
        or len(flat) != codec.n_choices
    ):
        raise v.Unsupported(
            "its action mask is not of a simple form", "use a Discrete or MultiDiscrete space"
        )
    return [node.flag() for node in flat]


def _final(m: Interpreter, place: v.Place) -> Any:
    """What `place` holds after the step."""
    spend(len(m.written) // 8)
    cell = next((cell for cell in m.written if cell.place == place), None)
    return m.inputs.value(place) if cell is None else m.get(cell)


@contextmanager
def _leaving_out(m: Interpreter, place: v.Place) -> Iterator[None]:
    """If the state at `place` cannot be kept, trace again without it. It may be only a log."""
    try:
        yield
    except v.Unsupported as error:
        name = next(key for kind, key in reversed(place[1:]) if kind != "filled")
        reason = v.Unsupported(f"in the attribute {name}, {error.what}", error.instead)
        m.leave_out(place, error if error.site else reason)


def _require_known(nodes: list[Node]) -> None:
    """Raise why one of `nodes` cannot be computed, if it cannot."""
    for node in ancestors(nodes):
        if node.operation == "unknown":
            raise node.detail


def _note_state(m: Interpreter, state: dict[v.Place, Layout], is_complete: bool) -> bool:
    """Add to `state` what steps both read and change. Returns whether it had all that already."""
    changed = [cell.place for cell in m.written if cell.place in m.read]
    for place in (place[:-1] if place[-1] == CONTENT else place for place in changed if place):
        starts = (place[:stop] for stop in range(len(place) + 1))
        if not any(start in state or start in m.left_out for start in starts):
            spend(len(state) // 4)
            for inner in [other for other in state if other[: len(place)] == place]:
                del state[inner]
            with _leaving_out(m, place):
                state[place] = layouts.layout_of_real(m.inputs.real(place))
    for place in list(m.inputs.rows) if is_complete else ():
        if place in state:
            with _leaving_out(m, place):
                state[place] = _widened(m, place, state[place])
    return state == m.inputs.state


def _widened(m: Interpreter, place: v.Place, before: Layout) -> Layout:
    """The layout of `place`, with the forms that it has after the step. Raises `Unsupported`."""
    value = _final(m, place)
    if layouts.is_queue(before):
        if not (
            isinstance(value, v.Container) and (value.type, value.maxlen) == (before.forms[0].type, None)
        ):
            raise v.Unsupported("a list changes its kind")
        m.state.cells[value.cell] = _as_queue(m, m.get(value.cell), before)
    after = Packer(m, keeps_queues=layouts.is_queue(before)).layout(value)
    # A list that every step adds to would soon fill any number of slots.
    if len(after.forms) >= layouts.MOST_FORMS and any(not form.parts for form in after.forms):
        m.leave_out_if_list(place, after)
    return layouts.with_all_lengths(before | after)


def _as_queue(m: Interpreter, content: Any, layout: Layout) -> v.Queue:
    """A list's `content`, with as many slots as `layout` has."""
    length, slots = padded(m, content)
    m.require(node_of(m, length) <= layouts.QUEUE_SLOTS, layouts.QUEUE_IS_FULL)
    item = layout.forms[0].parts[-1]
    slots += [Packer(m).inflate(item, [m.graph.false] * item.size)] * layouts.QUEUE_SLOTS
    return v.Queue.of(node_of(m, length), tuple(slots[: layouts.QUEUE_SLOTS]))


def _next_rows(m: Interpreter) -> list[Node]:
    rows = list[Node]()
    holders = dict[v.Place, set[Any]]()
    shared = set[v.Place]()
    queued = set[Any]()
    for place in m.inputs.rows:
        packer = Packer(m, keeps_queues=layouts.is_queue(m.inputs.state[place]))
        own = packer.flatten(m.inputs.state[place], _final(m, place))
        if any(node.is_unknown for node in own):
            with _leaving_out(m, place):
                _require_known(list(own))
        rows += own
        holders[place] = set(packer.holders)
        queued.update(packer.queued)
        shared |= {place} if packer.is_shared else set()
    for place in m.mutated:
        spend(sum(map(len, holders.values())) // 8 + len(holders) // 4)
        others = (cell for other, cells in holders.items() if other != place for cell in cells)
        is_parameter = any(cell.place for cell in holders[place])
        if place in shared or is_parameter or not holders[place].isdisjoint([*others, *queued]):
            raise v.Unsupported(f"{place[-1][1]} changes in place, and is shared", "assign it a copy")
    return rows


def _rows_behind(nodes: list[Node], rows: list[Node]) -> list[int]:
    """The rows of the state that `nodes` depend on, at this step or a later one."""
    seen = dict[Node, None]()
    while nodes:
        found = [node for node in ancestors(nodes, seen) if node not in seen]
        seen |= dict.fromkeys(found)
        nodes = [rows[node.detail] for node in found if node.operation == "state"]
    return sorted(node.detail for node in seen if node.operation == "state")


def _find_clocks(truncated: Node, rows: list[Node]) -> dict[int, Node]:
    clocks = {}
    for node in ancestors([truncated]):
        if node.operation == "state":
            after = rows[node.detail]
            if (
                after.operation != "add"
                or after.arguments[0] is not node
                or not after.arguments[1].is_uniform
            ):
                return {}
            clocks[node.detail] = after.arguments[1]
        elif not (node.is_uniform or node.operation in FOLDS):
            return {}
    return clocks


def _can_repeat(nodes: list[Node]) -> bool:
    """False if any of `nodes` varies smoothly, as a position under gravity or a normal draw does."""
    seen = set[Node]()
    waiting = list(nodes)
    while waiting:
        node = waiting.pop()
        if node in seen or node.is_uniform or node.operation in ROUNDING:
            continue
        if node.operation in SMOOTH:
            return False
        seen.add(node)
        if node.operation in ("variable", "result"):
            waiting += [node.detail[0].firsts[node.detail[1]], node.detail[0].nexts[node.detail[1]]]
        else:
            waiting += node.arguments[node.operation == "select" :]
    return True


def _displayed_by(node: Node) -> list[Node]:
    """`node`, and those from which it follows by a change of unit, origin or precision."""
    varying = [each for each in node.arguments if not each.is_uniform]
    if node.operation in ONE_TO_ONE and len(varying) == 1:
        return [node, *_displayed_by(varying[0])]
    return [node]


def _may_hide(observed: list[Node], outputs: list[Node], rows: list[Node]) -> bool:
    displayed = {each for node in observed for each in _displayed_by(node)}
    others = [rows[row] for row in _rows_behind([*observed, *outputs], rows) if rows[row] not in displayed]
    return any(node.operation == "noise" for node in ancestors(others, dict.fromkeys(displayed)))


def _of_next_state(m: Interpreter, nodes: list[Node], rows: list[Node]) -> list[Node]:
    """`nodes` as functions of the next state, so that they need not be computed at every step.

    One that depends on more becomes a further row of the state.
    """
    known: dict[Node, Any] = {
        node: m.graph.node("after", (), row) for row, node in enumerate(rows) if not node.is_uniform
    }
    for node in ancestors(nodes, known):
        if node not in known:
            arguments = [known[each] for each in node.arguments]
            is_function = node.operation in (*FOLDS, "load", "residual") and None not in arguments
            known[node] = (
                node
                if node.is_uniform
                else m.graph.apply(node.operation, *arguments)
                if is_function
                else None
            )
    for node in nodes:
        if known[node] is None:
            known[node] = m.graph.node("after", (), len(rows))
            rows.append(node)
    return [known[node] for node in nodes]


def _observed(m: Interpreter, observation: Any) -> tuple[Layout, list[Node]]:
    """The layout and the numbers of the observation. Raises `Unsupported`."""
    layout = Packer(m, sorts_keys=True).layout(observation)
    if layout.size > MOST_OBSERVED:
        raise v.Unsupported(f"its observation has over {MOST_OBSERVED} numbers", "draw it in a wrapper")
    observed = list(Packer(m, sorts_keys=True).flatten(layout, observation))
    _require_known(observed)
    return layout, observed


def _assemble(
    m: Interpreter,
    codec: ActionCodec,
    cost_names: tuple[str, ...],
    observation: Any,
    reward: Node,
    terminated: Node,
    truncated: Node,
    masks: list[Node],
    costs: list[Node],
) -> Program:
    graph = m.graph
    layout: Layout | None
    rows = _next_rows(m)
    _require_known([*rows, reward, terminated, truncated, *masks, *costs, m.fault, *m.draws])
    ends = terminated | (
        graph.all(~each for each in masks)
        if isinstance(codec.space, gym.spaces.Discrete) and masks
        else graph.false
    )
    for _, span in codec.mask_slices() if masks and codec.width > 1 else ():
        ends |= graph.all(~each for each in masks[span])
    clocks = _find_clocks(truncated, rows)
    ends |= graph.false if clocks else truncated
    relevant = _rows_behind([reward, ends, *masks, *costs], rows)
    try:
        layout, observed = _observed(m, observation)
        not_shown = None
    except v.Unsupported as error:
        if len(relevant) > MOST_OBSERVED:
            raise
        layout = None
        observed = [rows[row] for row in relevant] or [graph.false]
        not_shown = m.located(error)
    key = None
    if codec.all_whole and _can_repeat([rows[row] for row in relevant]):
        key = m.load(0)
        for row in relevant:
            key = key.apply("mix", graph.node("after", (), row))
    may_hide = _may_hide(observed, [reward, ends, *masks, *costs], rows)
    n_read = len(rows)
    shown = _of_next_state(m, observed, rows)
    masks = _of_next_state(m, masks, rows)
    cost_rows = slice(len(rows), len(rows) + len(costs)) if costs else None
    rows = rows + costs
    fault = m.uniform_fault.flag().select(m.uniform_fault, m.fault)
    outputs = ancestors([*rows, reward, ends])
    is_exact = m.is_exact and not any(node.operation in SMOOTH - {"sqrt"} for node in outputs)
    has_singles = any(node.operation == "single" for node in ancestors([*outputs, *shown]))
    step = rows or [graph.false], cost_names, cost_rows, reward, ends, truncated, fault, list(m.failures)
    facts = clocks, m.pins, m.draws, m.chances, is_exact, m.tolerance, has_singles, may_hide
    return Program(
        with_class_checks(m.inputs.reader()),
        codec,
        n_read,
        *step,
        shown,
        layout,
        not_shown,
        masks,
        key,
        *facts,
    )
