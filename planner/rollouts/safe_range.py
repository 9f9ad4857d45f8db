"""Finding where walkers survive, if nearly all random actions end the episode at once.

Among many dimensions, random draws never find a small safe region. So plain actions, and those of any
survivors, are held for some steps. Around the best that lasts, the range is shrunk until most draws last too.
"""

from dataclasses import dataclass

import numpy as np

from stepswarm.planner.rollouts.replay import draw_plans, replay
from stepswarm.planner.rollouts.rollout import score
from stepswarm.planner.settings.context import NO_LIMIT, Context
from stepswarm.planner.simulation.simulator import Root
from stepswarm.planner.support.arrays import Floats

WIDEST = 4096  # Numbers in an action. The trials of a wider one would take too much memory.


@dataclass(frozen=True)
class SurvivalTuning:
    # If a larger share of random walkers survives, cloning finds the safe region by itself.
    few_survivors: float = 0.2
    # The ratio between two ranges that are tried. Ten of them reach about a hundredth of the Box.
    ratio: float = 0.65
    # Ranges that are tried.
    n_ranges: int = 10
    # Steps that a walker must last, to count as a survivor. They are few, since the fatal moves show at once.
    length: int = 4
    # Random sequences in each range, which tell a share of survivors roughly.
    n_draws: int = 12
    # Constant actions that are tried as the middle of a range, evenly spaced over the Box.
    n_levels: int = 9
    # First actions of the longest-lived sequences, which are tried likewise.
    n_survivors: int = 4


TUNING = SurvivalTuning()


def plain_actions(context: Context, n_levels: int) -> Floats:
    """(actions, width) doing nothing; and all numbers at one level, from the lower bounds to the upper."""
    codec = context.codec
    return codec.snap(np.vstack([np.zeros(codec.width), np.linspace(codec.span[0], codec.span[1], n_levels)]))


def safe_span(context: Context, root: Root) -> Floats | None:
    """(2, width) a range of actions in which most walkers last; or None, if none is needed or found."""
    codec = context.codec
    length = min(TUNING.length, root.steps_left or NO_LIMIT)
    most = (length + 1) * (TUNING.n_draws * (1 + TUNING.n_ranges) + 1 + TUNING.n_levels + TUNING.n_survivors)
    is_dear = 2 * most > context.remaining - context.settings.least_budget or codec.width > WIDEST
    if length < 2 or root.mask is not None or is_dear:
        return None

    def play(plans: Floats) -> tuple[Floats, Floats]:
        rewards, steps = replay(context, root, plans, 1)
        return score(context, rewards, steps)[0], steps[0] / length

    with context.within(codec.span):
        draws = draw_plans(context, length, TUNING.n_draws)
    scores, lives = play(draws)
    if (lives == 1).mean() > TUNING.few_survivors:
        return None
    anchors = np.vstack(
        [plain_actions(context, TUNING.n_levels), draws[0, np.argsort(-lives)[: TUNING.n_survivors]]]
    )
    held, lasts = play(np.tile(anchors, (length, 1, 1)))
    # An ending may be a goal.
    if not (is_safe := (lasts == 1) & (held > np.median(scores))).any():
        return None
    anchor = np.median(anchors[is_safe], axis=0) if is_safe[1 : 1 + TUNING.n_levels].sum() > 2 else None
    anchor = codec.snap(anchors[np.where(is_safe, held, -np.inf).argmax()] if anchor is None else anchor)
    for share in TUNING.ratio ** np.arange(1, TUNING.n_ranges + 1):
        span = codec.snap(anchor + share * (codec.span - anchor))
        with context.within(span):
            if (span == anchor).all() or (
                play(draw_plans(context, length, TUNING.n_draws))[1] == 1
            ).mean() >= 0.5:
                break
    return span
