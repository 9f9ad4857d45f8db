"""Finding the size of sensible actions, where a Box is far too wide or has no bounds.

Random sequences are played at many scales about the action nearest to 0, all on the same noise. For each,
the best scale is the smallest with the highest return. Those for which it is 0 are left out. The sampling
range is set to three times the 7/8 quantile of the rest.
"""

from dataclasses import dataclass

import numpy as np

from stepswarm.planner.rollouts.replay import draw_plans, replay
from stepswarm.planner.rollouts.rollout import score
from stepswarm.planner.rollouts.safe_range import safe_span
from stepswarm.planner.sampling.samplers import SpaceSampler
from stepswarm.planner.settings.context import NO_LIMIT, Context
from stepswarm.planner.settings.sizing import timescale
from stepswarm.planner.simulation.simulator import Root
from stepswarm.planner.support.arrays import Floats

LARGEST_SCALE = 1e9  # For an action with no bounds.
MOST_NUMBERS = 2**20  # In all the actions of a probe.


@dataclass(frozen=True)
class ScaleTuning:
    # The ratio between two scales that are probed. Six of them then span three decades.
    ratio: float = 4.0
    # The sampling range, as a multiple of the best scale, since later states may need larger actions.
    margin: float = 3.0
    # A range that keeps more of the Box than this gains too little to risk losing its edges.
    widest_share: float = 1 / 3
    # Where the range's edge begins, as a share of it. The best scale lies far inside.
    edge: float = 0.75
    # A policy with a larger share of its numbers there is held back by the range.
    crowded_share: float = 0.25
    # Decisions between two probes, until the Box proves right.
    probe_every: int = 16
    # The share of a budget that a probe takes, which leaves the search nearly whole.
    probe_share: float = 1 / 12
    # With fewer numbers in an action, cloning finds the safe region by itself.
    wide_action: int = 3
    # Scales in one probe, besides 0.
    n_scales: int = 6
    # The fewest sequences in a probe, and the fewest steps in each. With fewer, one accident sets the scale.
    fewest: int = 6
    # The most sequences. A high quantile of their best scales is then steady.
    most_sequences: int = 24
    # The most steps in each, by when an action's effect has shown.
    longest: int = 12


TUNING = ScaleTuning()


class ActionScale:
    """Sets `Context.span` for one episode. It scales it down once at most, and may widen it later."""

    def __init__(self, context: Context) -> None:
        self._context = context
        codec = context.codec
        self._whole = codec.span
        self._zero = codec.zero
        self._is_bounded = bool(np.isfinite(codec.high - codec.low).all())
        self._scale: float | None = None
        self._until_probe = 0
        self._applies = codec.any_ordered and isinstance(context.sampler, SpaceSampler)
        self._may_die = codec.width >= TUNING.wide_action and isinstance(context.sampler, SpaceSampler)
        self._is_cramped = False
        self._until_survey = 0
        if self._applies or self._may_die:
            context.set_span(self._whole)

    def adapt(self, root: Root) -> None:
        """Before a search, probe if that is due and the budget allows."""
        if self._is_bounded and timescale(self._context).is_continuing:
            return  # Random actions would favour a tiny range, but a gait needs the whole Box.
        self._until_probe = self._until_probe - 1
        self._until_survey = self._until_survey - 1
        if self._may_die and self._until_survey <= 0:
            self._seek_safety(root)
        is_settled = self._is_cramped or self._is_whole
        if not self._applies or self._until_probe > 0 or is_settled:
            return
        self._until_probe = TUNING.probe_every
        top = TUNING.ratio * (self._scale or 1.0)
        wanted = self._probe(root, top := min(top, 1.0) if self._is_bounded else top)
        if wanted is None and self._scale is None:
            least = top * TUNING.ratio ** (1 - TUNING.n_scales)
            wanted = self._probe(root, least)
            if wanted == least:
                # These would have taken more, so they show no upper limit. The first may have been unlucky.
                wanted = self._probe(root, top)
        while not self._is_bounded and wanted == top < LARGEST_SCALE:
            top *= TUNING.ratio ** (TUNING.n_scales - 2)
            wanted = self._probe(root, top) or wanted
        if wanted is not None and wanted > (self._scale or 0):
            scale = TUNING.margin * wanted
            self._set(1.0 if self._scale is None and TUNING.widest_share < scale < 1 else scale)

    def _seek_safety(self, root: Root) -> None:
        """A safe region moves with the state, so once one is needed it is sought at each decision."""
        span = safe_span(self._context, root)
        if span is not None or self._is_cramped:
            self._context.set_span(self._whole if span is None else span)
            self._scale = None
        self._is_cramped = span is not None
        self._until_survey = TUNING.probe_every if span is None else 1

    def note(self, actions: Floats) -> None:
        """If the chosen `actions` (steps, width) lie well outside the range, widen that to hold them."""
        if self._scale is None or self._is_whole:
            return
        sizes = self._sizes(actions)
        needed = float(sizes.max())
        if sizes[0].max() > self._scale:
            self._until_probe = 0
        if needed > TUNING.ratio * self._scale:
            self._set(needed)

    def is_outgrown(self, actions: Floats) -> bool:
        """Whether a policy's `actions` (samples, width) crowd the range's edge. If so, it is widened."""
        if self._scale is None or self._is_whole:
            return False
        if (self._sizes(actions) > TUNING.edge * self._scale).mean() <= TUNING.crowded_share:
            return False
        self._set(TUNING.ratio**2 * self._scale)
        return True

    @property
    def _is_whole(self) -> bool:
        return self._is_bounded and (self._scale or 0) >= 1

    def _sizes(self, actions: Floats) -> Floats:
        """(samples, real numbers) the scale that each number of `actions` (samples, width) needs."""
        reaches = np.where(actions > self._zero, self._whole[1], self._whole[0]) - self._zero
        sizes = (actions - self._zero) / np.where(reaches != 0, reaches, np.inf)
        return np.asarray(sizes[:, self._context.codec.ordered])

    def _set(self, scale: float) -> None:
        self._scale = scale
        self._context.set_span(self._whole if self._is_whole else self._scaled(self._whole, scale))

    def _scaled(self, rows: Floats, scale: float | Floats) -> Floats:
        codec = self._context.codec
        return codec.snap(np.where(codec.ordered, self._zero + scale * (rows - self._zero), rows))

    def _probe(self, root: Root, top: float) -> float | None:
        """The scale, up to `top`, that covers what nearly all sequences ask for; or None if none asks."""
        context = self._context
        spare = self._context.remaining - self._context.settings.least_budget
        each = int(TUNING.probe_share * spare) // (TUNING.n_scales + 1)
        length = min(max(each // TUNING.fewest, TUNING.fewest), TUNING.longest, root.steps_left or NO_LIMIT)
        count = min(max(each // length, TUNING.fewest), TUNING.most_sequences)
        n_steps = (TUNING.n_scales + 1) * length * count
        if 3 * n_steps > spare or n_steps * context.codec.width > MOST_NUMBERS:
            return None
        with context.within(self._whole):
            plans = draw_plans(context, length, count)
        scales = np.append(0, top * TUNING.ratio ** np.arange(1.0 - TUNING.n_scales, 1))
        rows = self._scaled(plans[:, :, None], scales[:, None]).reshape(length, -1, context.codec.width)
        scores = score(context, *replay(context, root, rows, 1))[0].reshape(count, -1)
        # A change that is tiny beside the gain is rounding, or an action that has all but saturated.
        slack = 0.02 * (scores.max(axis=1) - scores[:, 0])
        best = scales[(scores >= (scores.max(axis=1) - slack)[:, None]).argmax(axis=1)]
        asking = np.sort(best[best > 0])
        return float(asking[-1 - len(asking) // 8]) if len(asking) >= 2 else None
