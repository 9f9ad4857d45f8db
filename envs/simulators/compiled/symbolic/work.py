"""A limit on the work of tracing. It is counted and not timed, so an env compiles on all machines or on none.

A unit is about the cost of one Python call, under a microsecond. Whatever can repeat without bound calls
`spend`, if it can before it starts.
"""

import operator
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from numbers import Integral
from typing import Any, TypeVar

COPIED_IN_A_UNIT = 64  # Items that C copies, as in `tuple(items)`.
WORD_BITS = 64
Item = TypeVar("Item")


class TooMuchWork(Exception):
    """Tracing has used up its allowance."""


@dataclass(slots=True)
class Allowance:
    left: int


_ALLOWANCE = ContextVar[Allowance | None]("allowance", default=None)


@contextmanager
def spending(allowance: Allowance) -> Iterator[None]:
    """Outside this block, `spend` does nothing."""
    token = _ALLOWANCE.set(allowance)
    try:
        yield
    finally:
        _ALLOWANCE.reset(token)


def spend(units: int, copied: int = 0) -> None:
    """Count `units`, and the work of copying `copied` items. Raises `TooMuchWork`."""
    allowance = _ALLOWANCE.get()
    if allowance is not None:
        allowance.left -= units + copied // COPIED_IN_A_UNIT
        if allowance.left < 0:
            raise TooMuchWork


def operator_cost(function: Any, arguments: tuple[Any, ...]) -> int:
    """In items copied, for the operators whose result can be far larger than their constant `arguments`."""
    if function not in (operator.mul, operator.pow, operator.lshift):
        return 0
    left, right = arguments
    if type(left) is int and type(right) is int:
        if function is operator.mul:
            return left.bit_length() * right.bit_length() // WORD_BITS**2
        if function is operator.lshift:
            return max(0, right) // WORD_BITS
        bits = left.bit_length() * max(0, right) if abs(left) > 1 else 0
        return (bits // WORD_BITS) ** 2
    for items, count in ((left, right), (right, left)):
        if isinstance(items, (tuple, str, bytes)) and isinstance(count, Integral):
            return len(items) * max(0, int(count))
    return 0


def counted(items: Iterable[Item]) -> Iterator[Item]:
    """`items`, which may be endless, at the cost of a call each."""
    for item in items:
        spend(2)
        yield item
