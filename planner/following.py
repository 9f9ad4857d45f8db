"""Variations on the kept plan, for the walkers that follow it.

A follower either nudges the plan's continuous actions, or makes up to three edits. An edit cuts out a span
of steps, holds one action through it, or leaves it to fresh draws.
"""

import math

import numpy as np

from stepswarm.planner.actions import ActionCodec, nearest, read_grid
from stepswarm.planner.arrays import Flags, Floats
from stepswarm.planner.chance import Stream, exponential, fill_uniform, new_stream
from stepswarm.planner.compiler import in_place, inlined

SMALLEST_NUDGE = 0.01
MOST_EDITS = 3
NUDGE, STYLE, SIZE, CURSOR, FIRST_EDIT = range(5)  # Rows of the scratch array. An edit takes three.
OFF_PLAN = 1e18


def follow_plan(
    scripts: Floats, count: int, plan: Floats, smooth: Flags, codec: ActionCodec, rng: np.random.Generator
) -> None:
    """Turn the first `count` scripts into variations of `plan` (steps, width), the very first into the plan.

    Args:
        scripts: (steps, walkers, width) fresh draws, which remain wherever the plan is not used.
        smooth: (width,) the components that can be nudged.
    """
    scratch, plan = np.empty((FIRST_EDIT + 3 * MOST_EDITS, count)), plan[: len(scripts)].copy()
    _follow(scripts, plan, smooth, codec.centre, codec.grid, new_stream(rng), scratch)


@in_place
def _follow(
    scripts: Floats,
    plan: Floats,
    smooth: Flags,
    centre: Floats,
    grid: Floats,
    stream: Stream,
    scratch: Floats,
) -> None:
    _draw_variations(scratch, len(plan), smooth, stream)
    nudges, styles, cursors = scratch[NUDGE], scratch[STYLE], scratch[CURSOR]
    for step in range(len(scripts)):
        _place_cursors(scratch, step)
        for column in range(len(smooth)):
            component, middle, can_nudge = read_grid(grid, column), centre[column], smooth[column]
            for walker in range(len(cursors)):
                fresh, on_plan = scripts[step, walker, column], cursors[walker] < len(plan)
                action = plan[np.uint32(cursors[walker] if on_plan else 0.0), column]
                if can_nudge:
                    # Either move towards the fresh draw, or add it as noise.
                    origin = action if styles[walker] < 0.5 else middle
                    action = nearest(action + nudges[walker] * (fresh - origin), component)
                scripts[step, walker, column] = action if on_plan else fresh


@inlined
def _draw_variations(scratch: Floats, plan_length: int, smooth: Flags, stream: Stream) -> None:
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
        starts, spans = scratch[FIRST_EDIT + 3 * edit], scratch[FIRST_EDIT + 3 * edit + 1]
        for walker in range(len(nudges)):
            is_made = (
                (walker > 0) & (nudges[walker] == 0) & (edit <= MOST_EDITS * sizes[walker] * sizes[walker])
            )
            # Early steps are edited most: they are about to be played.
            starts[walker] = np.floor(plan_length * starts[walker] * starts[walker])
            spans[walker] = np.floor(exponential(spans[walker] * largest_power)) * is_made


@inlined
def _place_cursors(scratch: Floats, step: int) -> None:
    """Find the step of the plan that each follower takes at `step`."""
    cursors = scratch[CURSOR]
    for walker in range(len(cursors)):
        cursors[walker] = step
    for row in range(FIRST_EDIT, len(scratch), 3):
        starts, spans, kinds = scratch[row], scratch[row + 1], scratch[row + 2]
        for walker in range(len(cursors)):
            cursor, start, span, kind = cursors[walker], starts[walker], spans[walker], kinds[walker]
            held, replaced = max(cursor - span, start), OFF_PLAN if cursor < start + span else cursor
            edited = cursor + span if kind < 0.25 else held if kind < 0.5 else replaced
            cursors[walker] = cursor if cursor < start else edited
