"""The child process's side of early evaluation: a library's function, called for each value of some indices.

A result that is plain data goes back as rows of numbers. Any other stays here, as a `Table` for later calls.
"""

import copy
import functools
import itertools
import sys
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from stepswarm.envs.inspection.contents import content_digest
from stepswarm.envs.simulators.compiled.library.stand_ins import is_distribution, pieces_of
from stepswarm.envs.simulators.compiled.symbolic import layouts
from stepswarm.envs.simulators.compiled.symbolic.values import Unsupported
from stepswarm.envs.simulators.copy import proxies
from stepswarm.envs.simulators.copy.process import PROCESS
from stepswarm.planner.support.arrays import Floats, Integers

MOST_CALLS = 2**18  # For one table.
MOST_NUMBERS = 2**21  # In the rows of one table.
MOST_BYTES = 2**27  # In the arrays that the calls for one table return.
LONGEST_ITERATOR = 2**12
OUTSIDE_EVENTS = ("open", "socket.", "subprocess.", "os.system", "os.remove", "os.mkdir", "os.rename")
CODE_FILES = (".py", ".pyc", ".so", ".pyd")  # An import may open these.


class Index(NamedTuple):
    """In a request, a whole number that depends on the state."""

    number: int


class Kept(NamedTuple):
    """In a request, the result of an earlier one."""

    number: int


class Request(NamedTuple):
    """A call to make for all combinations of values of its indices.

    Attributes:
        call: The function, its arguments, and its keywords. `Index` and `Kept` may stand anywhere in these.
        ranges: By the number of each index, the values to try.
        may_change: Whether to check that the call leaves its operands as they were.
    """

    call: tuple[Any, tuple[Any, ...], dict[str, Any]]
    ranges: dict[int, list[int]]
    may_change: bool


class Table(NamedTuple):
    """A result for each combination of values of `indices` at which there was no error."""

    indices: tuple[int, ...]
    results: dict[tuple[int, ...], Any]


class Answer(NamedTuple):
    """What a request gave.

    Attributes:
        number: By which later requests know the results.
        indices, keys: Those of the table; `keys` is (results, indices).
        type: The class of all the results, or None if they differ.
        length: The greatest `len` among them.
        layout, rows: If they are plain data that nothing else holds, their numbers (results, layout.size).
        are_iterators: Whether they were iterators, and have been made tuples.
        value: The only result, if the tracer has a stand-in for its class.
    """

    number: int
    indices: tuple[int, ...]
    keys: Integers
    type: Any
    length: int
    layout: layouts.Layout | None
    rows: Floats | None
    are_iterators: bool
    value: Any


class Raises(NamedTuple):
    """The call raises for all values of its indices."""

    kind: type[BaseException]


class NotConstant(Exception):
    """The call changes something, or its result does not follow from its arguments alone."""


class _Watch:
    """An audit hook that keeps a call from files, sockets and programs, and notes that it tried."""

    def __init__(self) -> None:
        self.is_on = False
        self.has_refused = False

    def __call__(self, event: str, arguments: tuple[Any, ...]) -> None:
        if self.is_on and event.startswith(OUTSIDE_EVENTS):
            path = str(arguments[0]) if arguments else ""
            if not (path.endswith(CODE_FILES) or "__pycache__" in path):
                self.has_refused = True
                raise PermissionError(event)


@functools.cache
def _watch() -> _Watch:
    sys.addaudithook(watch := _Watch())
    return watch


def keep(host: Any, value: Any) -> int:
    """Keep a copy of `value`, and return its number."""
    tables = host.objects.setdefault("tables", [])
    tables.append(Table((), {(): copy.deepcopy(value)}))
    return len(tables) - 1


def tabulate(host: Any, request: Request) -> Answer | Raises:
    """Raises `NotConstant`."""
    tables = host.objects.setdefault("tables", [])
    kept = {leaf.number: tables[leaf.number] for leaf in _leaves(request.call) if type(leaf) is Kept}
    indices, bindings = _combinations(list(kept.values()), request.ranges)

    def operands() -> bytes | None:
        return content_digest([request.call, [each.results for each in kept.values()]])

    def generators() -> list[bytes]:
        return [proxies.state_digest(each) for each in proxies.global_generators().values()]

    before = (operands(), generators()) if request.may_change else None
    watch = _watch()
    watch.has_refused = False
    watch.is_on = True
    try:
        first, error, are_iterators = _call_for_each(request.call, kept, indices, bindings)
        # A second call shows whether the results vary, and whether they are new objects.
        second = _call_for_each(request.call, kept, indices, list(first))[0]
    finally:
        watch.is_on = False
    if watch.has_refused or first.keys() != second.keys():
        raise NotConstant
    if before is not None and (before[0] is None or before != (operands(), generators())):
        raise NotConstant
    if not first:
        return Raises(error if error.__module__ == "builtins" else BaseException)
    tables.append(Table(indices, first))
    results = list(first.values())
    layout, rows = _as_rows(results, list(second.values()))
    if layout is None and request.may_change and content_digest(first) != content_digest(second):
        raise NotConstant
    kinds = set(map(type, results))
    # Some classes, such as that of a method, cannot be sent.
    kind = next(filter(content_digest, kinds.pop().__mro__)) if len(kinds) == 1 else None
    is_wanted = not indices and (is_distribution(type(results[0])) or pieces_of(results[0]) is not None)
    keys = np.array(list(first), np.int64).reshape(len(first), len(indices))
    length = max(map(size_of, results))
    value = results[0] if is_wanted else None
    return Answer(len(tables) - 1, indices, keys, kind, length, layout, rows, are_iterators, value)


def size_of(value: Any) -> int:
    """The length of `value`, or of the object whose method it is; or 0."""
    try:
        return len(getattr(value, "__self__", value))
    except TypeError:
        return 0


def _leaves(value: Any) -> Iterator[Any]:
    if type(value) in (tuple, list, dict):
        for part in value.values() if type(value) is dict else value:
            yield from _leaves(part)
    else:
        yield value


def _substituted(value: Any, replace: Callable[[Any], Any]) -> Any:
    if type(value) in (Index, Kept):
        return replace(value)
    if type(value) is dict:
        return {key: _substituted(part, replace) for key, part in value.items()}
    if type(value) in (tuple, list):
        return type(value)(_substituted(part, replace) for part in value)
    return value


def _combinations(
    tables: list[Table], ranges: dict[int, list[int]]
) -> tuple[tuple[int, ...], list[tuple[int, ...]]]:
    """All indices; and the values of them that are in `ranges`, and for which all `tables` have a result."""
    indices: tuple[int, ...] = ()
    rows: list[tuple[int, ...]] = [()]
    factors = [(table.indices, list(table.results)) for table in tables]
    known = {index for table in tables for index in table.indices}
    factors += [((index,), [(each,) for each in ranges[index]]) for index in ranges if index not in known]
    for own, keys in factors:
        shared = [index for index in own if index in indices]
        new = [place for place, index in enumerate(own) if index not in indices]
        rests: dict[tuple[int, ...], list[tuple[int, ...]]] = {}
        for key in keys:
            common = tuple(key[own.index(index)] for index in shared)
            rests.setdefault(common, []).append(tuple(key[place] for place in new))
        places = [indices.index(index) for index in shared]
        joined = (row + rest for row in rows for rest in rests.get(tuple(row[at] for at in places), ()))
        rows = list(itertools.islice(joined, MOST_CALLS + 1))
        if len(rows) > MOST_CALLS:
            raise NotConstant
        indices += tuple(own[place] for place in new)
    return indices, rows


def _call_for_each(
    call: Any, kept: dict[int, Table], indices: tuple[int, ...], bindings: list[tuple[int, ...]]
) -> tuple[dict[tuple[int, ...], Any], type[BaseException], bool]:
    """The results by binding, the class of the last error, and whether the results were iterators."""
    results = {}
    error: type[BaseException] = BaseException
    are_iterators = False
    n_bytes = 0
    values: dict[int, int] = {}

    def replace(leaf: Index | Kept) -> Any:
        if type(leaf) is Index:
            return values[leaf.number]
        table = kept[leaf.number]
        return table.results[tuple(values[index] for index in table.indices)]

    for binding in bindings:
        PROCESS.note_progress()
        values.update(zip(indices, binding, strict=True))
        function, arguments, keywords = _substituted(call, replace)
        try:
            result = function(*arguments, **keywords)
            if isinstance(result, Iterator):
                are_iterators = True
                result = tuple(itertools.islice(result, LONGEST_ITERATOR + 1))
        except Exception as raised:  # A library may raise anything.
            error = type(raised)
            continue
        if isinstance(result, np.ndarray) and result.flags.owndata:
            n_bytes += result.nbytes
        if n_bytes > MOST_BYTES or (are_iterators and len(result) > LONGEST_ITERATOR):
            raise NotConstant
        results[binding] = result
    return results, error, are_iterators


def _as_rows(first: list[Any], second: list[Any]) -> tuple[layouts.Layout | None, Floats | None]:
    """The layout and the numbers of `first`, if those are plain and share nothing with `second`."""
    try:
        layout = _joined_layout(first)
        if layout.size * len(first) > MOST_NUMBERS:
            return None, None
        rows: tuple[list[Any], list[Any]] = ([], [])
        holders: tuple[list[int], list[int]] = ([], [])
        for results, numbers, parts in zip((first, second), rows, holders, strict=True):
            for result in results:
                layouts.read(layout, result, numbers, parts)
    except (Unsupported, layouts.Mismatch, RecursionError):
        return None, None
    table, again = np.array(rows, np.float64).reshape(2, len(first), layout.size)
    if not np.array_equal(table, again, equal_nan=True):
        raise NotConstant
    # A step that changed a shared part would change the library's object.
    return (layout, table) if set(holders[0]).isdisjoint(holders[1]) else (None, None)


def _joined_layout(results: list[Any]) -> layouts.Layout:
    """Raises `Unsupported` as soon as the results are of too many kinds."""
    layout = _layout_of(results[0])
    seen = {layout}
    for kind in map(_layout_of, results):
        if kind not in seen:
            seen.add(kind)
            layout |= kind
    return layout


def _layout_of(result: Any) -> layouts.Layout:
    kind: type = type(result)
    return _number_layout(kind) if kind in (bool, float) else layouts.layout_of_real(result)


@functools.cache
def _number_layout(kind: type) -> layouts.Layout:
    return layouts.layout_of_real(kind(0))
