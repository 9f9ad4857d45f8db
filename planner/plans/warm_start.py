"""The warm start: the rest of the last decision's plan, and variations of it.

A variation either nudges the plan's continuous actions, or makes a few edits. An edit cuts out a span of
steps, holds one action through it, or leaves it to fresh draws.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from stepswarm.planner.sampling.samplers import SpaceSampler
from stepswarm.planner.settings.context import Context
from stepswarm.planner.simulation.actions import nearest, read_grid
from stepswarm.planner.support.arrays import Flags, Floats
from stepswarm.planner.support.compiler import in_place, inlined
from stepswarm.planner.support.random_numbers import Stream, exponential, fill_uniform, new_stream
from stepswarm.planner.swarm.cloning import Group
from stepswarm.planner.swarm.proposals import Proposal

NUDGE, STYLE, SIZE, CURSOR, FIRST_EDIT = range(5)  # Rows of the scratch arrays. An edit takes three.
CUT, HOLD = 0, 1  # Of four equally likely kinds of edit. The other two leave the span to fresh draws.
OFF_PLAN = 2**30


class WarmStartTuning(NamedTuple):
    """A tuple, so that kernels can read it."""

    # One walker replays the plan unchanged, so that a search never ends worse than it began.
    leader: Group = (0, 0, 0)
    # Groups that vary it. Edits that pay late need no selection, and small gains need much.
    followers: tuple[Group, ...] = ((1, 0, 0), (1, 2, 0.5))
    # The group that changes its order under masks. It does not clone, since an order is judged whole.
    reorderers: Group = (12, 0, 0)
    # An action is moved by about the plan's length over this.
    move_parts: int = 2
    # The least change to a number, as a share of its range. Optimisation makes the finer ones.
    smallest_change: float = 0.01
    # Edits in one variation. With more, it would be no better than a fresh draw.
    most_edits: int = 3


TUNING = WarmStartTuning()


class Reordering(Proposal):
    """Members play `plan` (steps, width) with an action or two moved elsewhere.

    Where masks allow each action only so often, as in a schedule, any other edit breaks all that follows.
    """

    groups = (TUNING.reorderers,)

    def __init__(self, context: Context, plan: Floats) -> None:
        self.context = context
        self._plan = plan

    def prepare(self, sequences: Floats) -> None:
        rng = self.context.rng
        plan = self._plan[: len(sequences)]
        places = np.tile(np.arange(len(plan), dtype=np.float64), (sequences[:, self.members].shape[1], 1))
        for _ in range(TUNING.most_edits):
            moved = rng.integers(len(plan), size=len(places))
            places[np.arange(len(places)), moved] += rng.normal(0, len(plan) / TUNING.move_parts, len(places))
        sequences[: len(plan), self.members] = plan[places.argsort(axis=1).T]


class WarmStart(Proposal):
    """The first walker replays `plan` (steps, width), and the other members vary it. It must come first."""

    groups = (TUNING.leader, *TUNING.followers)

    def __init__(self, context: Context, plan: Floats) -> None:
        self.context = context
        self._plan = plan

    def prepare(self, sequences: Floats) -> None:
        context = self.context
        codec = self.context.codec
        plan = self._plan[: len(sequences)].copy()
        # A user's sampler may leave out actions on purpose, so its draws are never blended.
        smooth = codec.ordered & isinstance(context.sampler, SpaceSampler)
        scratch = np.empty((FIRST_EDIT + 3 * TUNING.most_edits, self.members.stop))
        edits = np.empty(scratch.shape, np.int32)
        stream = new_stream(context.rng)
        _vary(sequences, plan, smooth, (context.centre, codec.grid), stream, scratch, edits)


@in_place
def _vary(
    sequences: Floats, plan: Floats, smooth: Flags, space: Any, stream: Stream, scratch: Floats, edits: Any
) -> None:
    centre, grid = space
    _draw_variations(scratch, edits, len(plan), smooth, stream)
    nudges = scratch[NUDGE]
    styles = scratch[STYLE]
    cursors = edits[CURSOR]
    for step in range(len(sequences)):
        _place_cursors(edits, step)
        for column in range(len(smooth)):
            component = read_grid(grid, column)
            middle = centre[column]
            can_nudge = smooth[column]
            for walker in range(len(cursors)):
                fresh = sequences[step, walker, column]
                on_plan = cursors[walker] < len(plan)
                action = plan[np.uint32(min(cursors[walker], len(plan) - 1)), column]
                if can_nudge:
                    # Either move towards the fresh draw, or add it as noise.
                    origin = action if styles[walker] < 0.5 else middle
                    action = nearest(action + nudges[walker] * (fresh - origin), component)
                sequences[step, walker, column] = action if on_plan else fresh


@inlined
def _draw_variations(scratch: Floats, edits: Any, plan_length: int, smooth: Flags, stream: Stream) -> None:
    can_nudge = False
    for column in range(len(smooth)):
        can_nudge |= smooth[column]
    for row in range(len(scratch)):
        fill_uniform(stream, scratch[row])
    nudges = scratch[NUDGE]
    sizes = scratch[SIZE]
    largest_power = math.log(plan_length / 4 + 2)
    for walker in range(len(nudges)):
        nudge = exponential(sizes[walker] * math.log(TUNING.smallest_change))
        nudges[walker] = nudge if (walker > 0) & can_nudge & (nudges[walker] < 0.5) else 0.0
    for edit in range(TUNING.most_edits):
        row = FIRST_EDIT + 3 * edit
        starts = scratch[row]
        spans = scratch[row + 1]
        kinds = scratch[row + 2]
        for walker in range(len(nudges)):
            is_wanted = edit <= TUNING.most_edits * sizes[walker] * sizes[walker]
            is_made = (walker > 0) & (nudges[walker] == 0) & is_wanted
            # Early steps are edited most: they are about to be played.
            edits[row, walker] = np.int32(plan_length * starts[walker] * starts[walker])
            edits[row + 1, walker] = np.int32(exponential(spans[walker] * largest_power)) * is_made
            edits[row + 2, walker] = np.int32(4 * kinds[walker])


@inlined
def _place_cursors(edits: Any, step: int) -> None:
    """Find which step of the plan each variation takes at `step`. Narrow numbers fill more vector lanes."""
    cursors = edits[CURSOR]
    for walker in range(len(cursors)):
        cursors[walker] = step
    for row in range(FIRST_EDIT, len(edits), 3):
        starts = edits[row]
        spans = edits[row + 1]
        kinds = edits[row + 2]
        for walker in range(len(cursors)):
            cursor = cursors[walker]
            start = starts[walker]
            span = spans[walker]
            kind = kinds[walker]
            cut = np.int32(cursor + span)
            back = np.int32(cursor - span)
            replaced = np.int32(OFF_PLAN) if back < start else cursor
            edited = cut if kind == CUT else max(back, start) if kind == HOLD else replaced
            cursors[walker] = cursor if cursor < start else edited
