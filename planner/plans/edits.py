"""Edits of a sequence of actions. Which kinds apply follows from the action space alone."""

import math
from typing import NamedTuple

import numpy as np

from stepswarm.planner.settings.context import Context
from stepswarm.planner.simulation.actions import HIGH, ActionCodec, nearest, read_grid
from stepswarm.planner.support.arrays import Flags, Floats, Integers
from stepswarm.planner.support.compiler import in_place, inlined

# Kinds of edit. Each acts on a stretch of steps, and some also on a second stretch of the same length.
REVERSE = 0  # Takes the steps in the opposite order.
MOVE = 1  # Takes them earlier or later.
SWAP = 2  # Exchanges the two stretches.
COPY = 3  # Repeats the second stretch.
INSERT = 4  # Holds a new action, and puts off what follows.
REMOVE = 5  # Leaves the steps out.
HOLD = 6  # Moves their actions towards a new one, or all the way.
SET = 7  # Holds a new value of one number.
EXCHANGE = 8  # Exchanges two numbers.
SHIFT = 9  # Adds an amount to one number.
TRANSFER = 10  # Gives an amount of one number to the same one in the second stretch.
TRADE = 11  # Gives it to another number in the same stretch.
POSTPONE = 12  # A transfer of every number.
N_KINDS = 13
PLACE, DISTANCE, LENGTH, COLUMN, OTHER_COLUMN, AMOUNT, COIN = range(7)  # Columns of an edit's uniform draws.


class EditTuning(NamedTuple):
    """A tuple, so that kernels can read it."""

    # The least amount, as a share of a number's range. Amounts are log-uniform from there.
    smallest_amount: float = 0.004
    # Places that are compared, to find one with an amount to give. In a schedule most have none.
    sources: int = 4
    # The share of new actions whose numbers are all 0 or all at a bound, as where a fixed cost is saved.
    plain_share: float = 0.4


TUNING = EditTuning()


def suited_kinds(codec: ActionCodec) -> Flags:
    """(kinds,) those that can change an action of this space."""
    suits = np.ones(N_KINDS, np.bool_)
    suits[[SHIFT, TRANSFER, TRADE, POSTPONE]] = codec.any_ordered or (codec.high - codec.low).max() > 1
    suits[[SET, EXCHANGE, TRADE, POSTPONE]] &= codec.width > 1
    return suits


def edit(context: Context, plans: Floats, n_steps: Integers, kinds: Integers) -> None:
    """Make one edit in each of `plans` (steps, walkers, width), within its first `n_steps` (walkers,)."""
    codec = context.codec
    count = len(n_steps)
    draws = context.rng.random((count, COIN + 1))
    fresh = context.sampler(count, 1, context.rng)[0]
    is_plain = context.rng.random(count) < TUNING.plain_share
    fresh[is_plain] = codec.snap(np.vstack([codec.zero, codec.span]))[
        context.rng.integers(3, size=is_plain.sum())
    ]
    _edit_all(plans, n_steps, kinds, draws, fresh, codec.grid, context.span)


@in_place
def _edit_all(
    plans: Floats,
    n_steps: Integers,
    kinds: Integers,
    draws: Floats,
    fresh: Floats,
    grid: Floats,
    span: Floats,
) -> None:
    for walker in range(len(n_steps)):
        plan = plans[:, walker]
        kind = kinds[walker]
        own = draws[walker]
        size = n_steps[walker]
        first = int(own[PLACE] * size)
        # Half of the distances are uniform, and half log-uniform, so that all time scales are tried.
        share = 2 * own[DISTANCE]
        distance = 1 + int(share * (size - 1)) if share < 1 else _log_uniform(share - 1, size - 1)
        second = (first + distance) % size
        length = _log_uniform(own[LENGTH] ** 3, size - max(first, second))
        if kind <= COPY:
            _rearrange(plan, kind, first, second, length, own[COIN] < 0.5)
            continue
        if kind == INSERT:
            _rotate(plan, first, len(plan), len(plan) - first - length)
        if kind == REMOVE:
            _rotate(plan, first, len(plan), length)
        elif kind <= HOLD:
            # Holding the action before extends a run.
            row = plan[second if own[COIN] < 0.2 else max(0, first - 1)] if own[COIN] < 0.5 else fresh[walker]
            share = min(1, 2 * own[AMOUNT]) if kind == HOLD else 1
            for step in range(first, first + length):
                for column in range(len(row)):
                    moved = plan[step, column] + share * (row[column] - plan[step, column])
                    plan[step, column] = nearest(moved, read_grid(grid, column))
        else:
            _change_numbers(plan, kind, first, second, length, size, own, fresh[walker], grid, span)


@inlined
def _log_uniform(draw: float, most: int) -> int:
    """From 1 to `most`."""
    return min(most, int(math.exp(draw * math.log(most + 1))))


@inlined
def _rearrange(plan: Floats, kind: int, first: int, second: int, length: int, is_forward: bool) -> None:
    start = min(first, second)
    stop = max(first, second) + 1
    length = min(length, stop - start - 1)
    if kind == REVERSE:
        _reverse(plan, start, stop)
    elif kind == MOVE:
        _rotate(plan, start, stop, length if is_forward else stop - start - length)
    else:
        for offset in range(length):
            for column in range(plan.shape[1]):
                replaced = plan[first + offset, column]
                plan[first + offset, column] = plan[second + offset, column]
                if kind == SWAP:
                    plan[second + offset, column] = replaced


@inlined
def _change_numbers(
    plan: Floats,
    kind: int,
    first: int,
    second: int,
    length: int,
    n_steps: int,
    draws: Floats,
    fresh: Floats,
    grid: Floats,
    span: Floats,
) -> None:
    width = len(fresh)
    column = int(draws[COLUMN] * width)
    other = (column + 1 + int(draws[OTHER_COLUMN] * (width - 1))) % width
    share = min(1, 2 * TUNING.smallest_amount ** draws[AMOUNT])
    if kind >= TRANSFER:
        first, column = _source(plan[:n_steps], span, draws[PLACE])
        length = min(length, n_steps - first)
    if kind in (TRANSFER, POSTPONE):
        other = column
    else:
        second = first
    for step in range(length):
        for offset in range(width if kind == POSTPONE else 1):
            own = (column + offset) % width
            partner = (other + offset) % width
            component = read_grid(grid, own)
            before = plan[first + step, own]
            amount = max(share * (span[1, own] - span[0, own]), component[2])
            if kind == SET:
                wanted = fresh[own]
            elif kind == EXCHANGE:
                wanted = plan[second + step, partner]
            elif kind == SHIFT:
                wanted = before + math.copysign(amount, draws[COIN] - 0.5)
            else:
                wanted = before - min(amount, grid[partner, HIGH] - plan[second + step, partner])
            after = nearest(wanted, component)
            plan[first + step, own] = after
            if kind != SET and kind != SHIFT:
                given = plan[second + step, partner] + before - after
                plan[second + step, partner] = nearest(given, read_grid(grid, partner))


@inlined
def _source(plan: Floats, span: Floats, draw: float) -> tuple[int, int]:
    """The step and the column to take an amount from: of a few, the one where there is most to take."""
    best = (0, 0)
    most = -math.inf
    for _ in range(TUNING.sources):
        step, column = divmod(int(draw * plan.size), plan.shape[1])
        draw = (draw * 9973 + 0.618) % 1
        height = (plan[step, column] - span[0, column]) / (span[1, column] - span[0, column]) * (1 + draw)
        if height > most:
            best = (step, column)
            most = height
    return best


@inlined
def _reverse(plan: Floats, start: int, stop: int) -> None:
    for offset in range((stop - start) // 2):
        for column in range(plan.shape[1]):
            earlier = plan[start + offset, column]
            plan[start + offset, column] = plan[stop - 1 - offset, column]
            plan[stop - 1 - offset, column] = earlier


@inlined
def _rotate(plan: Floats, start: int, stop: int, count: int) -> None:
    """Put the first `count` steps from `start` to `stop` behind the others."""
    _reverse(plan, start, start + count)
    _reverse(plan, start + count, stop)
    _reverse(plan, start, stop)
