"""Finding the size of sensible actions, where a Box is far too wide or has no bounds.

Random sequences are played at many scales about the action nearest to 0, all on the same noise. Each has a
best scale, and of equals the smallest. One whose best is to do nothing says nothing. The working range covers
what nearly all the others ask for, with a wide margin.
"""

import functools

import numpy as np

from stepswarm.planner import tuning
from stepswarm.planner.sampling.samplers import SpaceSampler
from stepswarm.planner.settings.context import NO_LIMIT, Context
from stepswarm.planner.settings.sizing import timescale
from stepswarm.planner.simulation.simulator import Root
from stepswarm.planner.support.arrays import Floats
from stepswarm.planner.swarm.rollouts import draw_plans, replay, score
from stepswarm.planner.swarm.survival import safe_span

N_SCALES, LARGEST_SCALE = 6, 1e9
FEWEST, MOST_SEQUENCES, LONGEST = 6, 24, 12  # Sequences, and steps in each.
MOST_NUMBERS = 2**20  # In all the actions of a probe.


class ActionScale:
    """Sets `Context.span` for one episode. It scales it down once at most, and may widen it later."""

    def __init__(self, context: Context) -> None:
        self._context = context
        codec = context.codec
        self._whole = codec.span
        self._is_bounded = bool(np.isfinite(codec.high - codec.low).all())
        self._scale: float | None = None
        self._until_probe = 0
        self._applies = codec.any_ordered and isinstance(context.sampler, SpaceSampler)
        self._may_die = codec.width >= tuning.WIDE_ACTION and isinstance(context.sampler, SpaceSampler)
        self._is_cramped = False
        self._until_survey = 0
        if self._applies or self._may_die:
            context.set_span(self._whole)

    @functools.cached_property
    def _zero(self) -> Floats:
        return self._context.codec.snap(np.zeros(self._context.codec.width))

    def adapt(self, root: Root) -> None:
        """Before a search, probe if that is due and the budget allows."""
        if self._is_bounded and timescale(self._context).is_sustained:
            return  # Random moves only hurt a body, which yet needs its whole strength for a gait.
        self._until_probe = self._until_probe - 1
        self._until_survey = self._until_survey - 1
        if self._may_die and self._until_survey <= 0:
            self._seek_safety(root)
        is_settled = self._is_cramped or (self._is_bounded and (self._scale or 0) >= 1)
        if not self._applies or self._until_probe > 0 or is_settled:
            return
        self._until_probe = tuning.PROBE_EVERY
        top = tuning.SCALE_RATIO * (self._scale or 1.0)
        wanted = self._probe(root, top := min(top, 1.0) if self._is_bounded else top)
        if wanted is None and self._scale is None:
            wanted = self._probe(root, top * tuning.SCALE_RATIO ** (1 - N_SCALES))
        while not self._is_bounded and wanted == top < LARGEST_SCALE:
            top *= tuning.SCALE_RATIO ** (N_SCALES - 2)
            wanted = self._probe(root, top) or wanted
        if wanted is not None and wanted > (self._scale or 0):
            scale = tuning.SCALE_MARGIN * wanted
            self._set(1.0 if self._scale is None and tuning.NARROWEST_GAIN < scale < 1 else scale)

    def _seek_safety(self, root: Root) -> None:
        """A safe region moves with the state, so once one is needed it is sought at each decision."""
        span = safe_span(self._context, root)
        if span is not None or self._is_cramped:
            self._context.set_span(self._whole if span is None else span)
            self._scale = None
        self._is_cramped = span is not None
        self._until_survey = tuning.PROBE_EVERY if span is None else 1

    def note(self, actions: Floats) -> None:
        """If the chosen `actions` (steps, width) lie well outside the range, widen that to hold them."""
        if self._scale is None or (self._is_bounded and self._scale >= 1):
            return
        reaches = np.where(actions > self._zero, self._whole[1], self._whole[0]) - self._zero
        sizes = ((actions - self._zero) / np.where(reaches != 0, reaches, np.inf))[
            :, self._context.codec.ordered
        ]
        needed = float(sizes.max())
        if sizes[0].max() > self._scale:
            self._until_probe = 0
        if needed > tuning.SCALE_RATIO * self._scale:
            self._set(needed)

    def _set(self, scale: float) -> None:
        self._scale = scale
        is_whole = self._is_bounded and scale >= 1
        self._context.set_span(self._whole if is_whole else self._scaled(self._whole, scale))

    def _scaled(self, rows: Floats, scale: float | Floats) -> Floats:
        codec = self._context.codec
        return codec.snap(np.where(codec.ordered, self._zero + scale * (rows - self._zero), rows))

    def _probe(self, root: Root, top: float) -> float | None:
        """The scale, up to `top`, that covers what nearly all sequences ask for; or None if none asks."""
        context = self._context
        spare = self._context.remaining - self._context.settings.least_budget
        each = int(tuning.PROBE_SHARE * spare) // (N_SCALES + 1)
        length = min(max(each // FEWEST, FEWEST), LONGEST, root.steps_left or NO_LIMIT)
        count = min(max(each // length, FEWEST), MOST_SEQUENCES)
        n_steps = (N_SCALES + 1) * length * count
        if 3 * n_steps > spare or n_steps * context.codec.width > MOST_NUMBERS:
            return None
        with context.within(self._whole):
            plans = draw_plans(context, length, count)
        scales = np.append(0, top * tuning.SCALE_RATIO ** np.arange(1.0 - N_SCALES, 1))
        rows = self._scaled(plans[:, :, None], scales[:, None]).reshape(length, -1, context.codec.width)
        scores = score(context, *replay(context, root, rows, 1))[0].reshape(count, -1)
        # A change that is tiny beside the gain is rounding, or an action that has all but saturated.
        slack = 0.02 * (scores.max(axis=1) - scores[:, 0])
        best = scales[(scores >= (scores.max(axis=1) - slack)[:, None]).argmax(axis=1)]
        asking = np.sort(best[best > 0])
        return float(asking[-1 - len(asking) // 8]) if len(asking) >= 2 else None
