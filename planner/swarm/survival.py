"""Finding where walkers survive, if nearly all random actions end the episode at once.

Among many dimensions, chance never finds a small safe region. So plain actions, and those of any survivors,
are held for some steps. Around the best that lasts, draws are then shrunk until most of them last too.
"""

import numpy as np

from stepswarm.planner import tuning
from stepswarm.planner.settings.context import NO_LIMIT, Context
from stepswarm.planner.simulation.simulator import Root
from stepswarm.planner.support.arrays import Floats
from stepswarm.planner.swarm.rollouts import draw_plans, replay, score

LENGTH, N_DRAWS, N_LEVELS, N_SURVIVORS, N_SPANS = 4, 12, 9, 4, 10
WIDEST = 4096


def plain_actions(context: Context, n_levels: int) -> Floats:
    """(actions, width) doing nothing; and all numbers at one level, from the lower bounds to the upper."""
    codec = context.codec
    return codec.snap(np.vstack([np.zeros(codec.width), np.linspace(codec.span[0], codec.span[1], n_levels)]))


def safe_span(context: Context, root: Root) -> Floats | None:
    """(2, width) a range of actions in which most walkers last; or None, if none is needed or found."""
    codec = context.codec
    length = min(LENGTH, root.steps_left or NO_LIMIT)
    most = (length + 1) * (N_DRAWS * (1 + N_SPANS) + 1 + N_LEVELS + N_SURVIVORS)
    is_dear = 2 * most > context.remaining - context.settings.least_budget or codec.width > WIDEST
    if length < 2 or root.mask is not None or is_dear:
        return None

    def play(plans: Floats) -> tuple[Floats, Floats]:
        rewards, steps = replay(context, root, plans, 1)
        return score(context, rewards, steps)[0], steps[0] / length

    with context.within(codec.span):
        draws = draw_plans(context, length, N_DRAWS)
    scores, lives = play(draws)
    if (lives == 1).mean() > tuning.FEW_SURVIVORS:
        return None
    anchors = np.vstack([plain_actions(context, N_LEVELS), draws[0, np.argsort(-lives)[:N_SURVIVORS]]])
    held, lasts = play(np.tile(anchors, (length, 1, 1)))
    # An ending may be a goal.
    if not (is_safe := (lasts == 1) & (held > np.median(scores))).any():
        return None
    anchor = np.median(anchors[is_safe], axis=0) if is_safe[1 : 1 + N_LEVELS].sum() > 2 else None
    anchor = codec.snap(anchors[np.where(is_safe, held, -np.inf).argmax()] if anchor is None else anchor)
    for share in tuning.SAFE_RATIO ** np.arange(1, N_SPANS + 1):
        span = codec.snap(anchor + share * (codec.span - anchor))
        with context.within(span):
            if (span == anchor).all() or (play(draw_plans(context, length, N_DRAWS))[1] == 1).mean() >= 0.5:
                break
    return span
