"""Edits of a sequence of actions. Which kinds apply follows from the action space alone."""

import math
from typing import NamedTuple

import numpy as np

from stepswarm.planner.settings.context import Context
from stepswarm.planner.simulation.actions import ActionCodec, nearest, read_grid
from stepswarm.planner.support.arrays import Flags, Floats, Integers
from stepswarm.planner.support.compiler import in_place, inlined

# Kinds of edit. Each acts on a stretch of steps, and some also on a second stretch of the same length.
REVERSE = 0  # Takes the steps in the opposite order.
MOVE = 1  # Takes them earlier or later.
SWAP = 2  # Exchanges the two stretches.
COPY = 3  # Repeats the second stretch.
INSERT = 4  # Holds a new action, and puts off what follows.
REMOVE = 5  # Leaves the steps out.
HOLD = 6  # Holds a new action in their place.
SET = 7  # Holds a new value of one number.
EXCHANGE = 8  # Exchanges two numbers.
SHIFT = 9  # Adds an amount to one number.
TRANSFER = 10  # Does so, and takes the amount from that number in the second stretch.
TRADE = 11  # Does so, and takes the amount from another number.
N_KINDS = 12
PLACE, DISTANCE, LENGTH, COLUMN, OTHER_COLUMN, AMOUNT, COIN = range(7)  # Columns of an edit's uniform draws.


class EditTuning(NamedTuple):
    """A tuple, so that kernels can read it."""

    # The least amount, as a share of a number's range. Amounts are log-uniform from there.
    smallest_amount: float = 0.004
    # The share of new actions that do nothing, since a fixed cost is saved only if all numbers are 0.
    idle_share: float = 0.15


TUNING = EditTuning()


def suited_kinds(codec: ActionCodec) -> Flags:
    """(kinds,) those that can change an action of this space."""
    suits = np.ones(N_KINDS, np.bool_)
    suits[[SHIFT, TRANSFER, TRADE]] = codec.any_ordered or (codec.high - codec.low).max() > 1
    suits[[SET, EXCHANGE, TRADE]] &= codec.width > 1
    return suits


def edit(context: Context, plans: Floats, n_steps: Integers, kind: int) -> None:
    """Make one edit in each of `plans` (steps, walkers, width), within its first `n_steps` (walkers,)."""
    codec = context.codec
    count = len(n_steps)
    draws = context.rng.random((count, COIN + 1))
    fresh = context.sampler(count, 1, context.rng)[0]
    fresh[context.rng.random(count) < TUNING.idle_share] = codec.zero
    _edit_all(plans, n_steps, kind, draws, fresh, codec.grid, context.span)


@in_place
def _edit_all(
    plans: Floats, n_steps: Integers, kind: int, draws: Floats, fresh: Floats, grid: Floats, span: Floats
) -> None:
    for walker in range(len(n_steps)):
        plan = plans[:, walker]
        own = draws[walker]
        size = n_steps[walker]
        first = int(own[PLACE] * size)
        # Half of the distances are uniform, and half log-uniform, so that all time scales are tried.
        share = 2 * own[DISTANCE]
        distance = 1 + int(share * (size - 1)) if share < 1 else _log_uniform(share - 1, size - 1)
        second = (first + distance) % size
        length = _log_uniform(own[LENGTH] ** 2, size - max(first, second))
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
            for step in range(first, first + length):
                for column in range(len(row)):
                    plan[step, column] = row[column]
        else:
            _change_numbers(plan, kind, first, second, length, own, fresh[walker], grid, span)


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
    draws: Floats,
    fresh: Floats,
    grid: Floats,
    span: Floats,
) -> None:
    width = len(fresh)
    column = int(draws[COLUMN] * width)
    other = (column + 1 + int(draws[OTHER_COLUMN] * (width - 1))) % width
    if kind == TRANSFER:
        other = column
    else:
        second = first
    component = read_grid(grid, column)
    other_component = read_grid(grid, other)
    amount = (span[1, column] - span[0, column]) * TUNING.smallest_amount ** draws[AMOUNT]
    amount = math.copysign(max(amount, component[2]), draws[COIN] - 0.5)
    for offset in range(length):
        before = plan[first + offset, column]
        partner = plan[second + offset, other]
        wanted = fresh[column] if kind == SET else partner if kind == EXCHANGE else before + amount
        after = nearest(wanted, component)
        plan[first + offset, column] = after
        if kind != SET and kind != SHIFT:
            plan[second + offset, other] = nearest(partner + before - after, other_component)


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
