"""Variations on the kept plan, for the walkers that follow it.

A follower either nudges the plan's continuous actions, or makes up to three edits. An edit cuts out a span
of steps, holds one action through it, or leaves it to fresh draws.
"""

import math

import numpy as np
from numpy.typing import NDArray

from stepswarm.planner.simulation.actions import ActionCodec, nearest, read_grid
from stepswarm.planner.support.arrays import Flags, Floats
from stepswarm.planner.support.chance import Stream, exponential, fill_uniform, new_stream
from stepswarm.planner.support.compiler import in_place, inlined

SMALLEST_NUDGE = 0.01
MOST_EDITS = 3
NUDGE, STYLE, SIZE, CURSOR, FIRST_EDIT = range(5)  # Rows of the scratch arrays. An edit takes three.
CUT, HOLD = 0, 1  # Of four equally likely kinds of edit. The other two leave the span to fresh draws.
OFF_PLAN = 2**30


def follow_plan(
    scripts: Floats, count: int, plan: Floats, smooth: Flags, codec: ActionCodec, rng: np.random.Generator
) -> None:
    """Turn the first `count` scripts into variations of `plan` (steps, width), the very first into the plan.

    Args:
        scripts: (steps, walkers, width) fresh draws, which remain wherever the plan is not used.
        smooth: (width,) the components that can be nudged.
    """
    scratch, plan = np.empty((FIRST_EDIT + 3 * MOST_EDITS, count)), plan[: len(scripts)].copy()
    edits = np.empty(scratch.shape, np.int32)
    _follow(scripts, plan, smooth, codec.centre, codec.grid, new_stream(rng), scratch, edits)


@in_place
def _follow(
    scripts: Floats,
    plan: Floats,
    smooth: Flags,
    centre: Floats,
    grid: Floats,
    stream: Stream,
    scratch: Floats,
    edits: NDArray[np.int32],
) -> None:
    _draw_variations(scratch, edits, len(plan), smooth, stream)
    nudges, styles, cursors = scratch[NUDGE], scratch[STYLE], edits[CURSOR]
    for step in range(len(scripts)):
        _place_cursors(edits, step)
        for column in range(len(smooth)):
            component, middle, can_nudge = read_grid(grid, column), centre[column], smooth[column]
            for walker in range(len(cursors)):
                fresh, on_plan = scripts[step, walker, column], cursors[walker] < len(plan)
                action = plan[np.uint32(min(cursors[walker], len(plan) - 1)), column]
                if can_nudge:
                    # Either move towards the fresh draw, or add it as noise.
                    origin = action if styles[walker] < 0.5 else middle
                    action = nearest(action + nudges[walker] * (fresh - origin), component)
                scripts[step, walker, column] = action if on_plan else fresh


@inlined
def _draw_variations(
    scratch: Floats, edits: NDArray[np.int32], plan_length: int, smooth: Flags, stream: Stream
) -> None:
    can_nudge = False
    for column in range(len(smooth)):
        can_nudge |= smooth[column]
    for row in range(len(scratch)):
        fill_uniform(stream, scratch[row])
    nudges, sizes, largest_power = scratch[NUDGE], scratch[SIZE], math.log(plan_length / 4 + 2)
    for walker in range(len(nudges)):
        nudge = exponential(sizes[walker] * math.log(SMALLEST_NUDGE))
        nudges[walker] = nudge if (walker > 0) & can_nudge & (nudges[walker] < 0.5) else 0.0
    for edit in range(MOST_EDITS):
        row = FIRST_EDIT + 3 * edit
        starts, spans, kinds = scratch[row], scratch[row + 1], scratch[row + 2]
        for walker in range(len(nudges)):
            is_made = (
                (walker > 0) & (nudges[walker] == 0) & (edit <= MOST_EDITS * sizes[walker] * sizes[walker])
            )
            # Early steps are edited most: they are about to be played.
            edits[row, walker] = np.int32(plan_length * starts[walker] * starts[walker])
            edits[row + 1, walker] = np.int32(exponential(spans[walker] * largest_power)) * is_made
            edits[row + 2, walker] = np.int32(4 * kinds[walker])


@inlined
def _place_cursors(edits: NDArray[np.int32], step: int) -> None:
    """Find the step of the plan that each follower takes at `step`. Narrow numbers fill more vector lanes."""
    cursors = edits[CURSOR]
    for walker in range(len(cursors)):
        cursors[walker] = step
    for row in range(FIRST_EDIT, len(edits), 3):
        starts, spans, kinds = edits[row], edits[row + 1], edits[row + 2]
        for walker in range(len(cursors)):
            cursor, start, span, kind = cursors[walker], starts[walker], spans[walker], kinds[walker]
            cut, back = np.int32(cursor + span), np.int32(cursor - span)
            replaced = np.int32(OFF_PLAN) if back < start else cursor
            edited = cut if kind == CUT else max(back, start) if kind == HOLD else replaced
            cursors[walker] = cursor if cursor < start else edited
