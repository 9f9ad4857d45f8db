"""Comparing two networks on whole episodes."""

from stepswarm.planner.learning.observer import HistoryObserver
from stepswarm.planner.racing.finalists import mean_and_error
from stepswarm.planner.racing.offers import SWITCH_Z
from stepswarm.planner.rollouts.rollout import Policy, side_by_side, whole_scores

EPISODES = 384  # Of each. On common random numbers they show a gain of about a percent.


def proven_gain(observer: HistoryObserver, old: Policy, new: Policy, depth: int) -> float:
    """What `new` gains or loses in `depth` steps, as a share of the return; or 0, if that may be noise."""
    scores = whole_scores(
        observer.context, observer.root, observer, side_by_side([old, new]), 2, EPISODES, depth
    )
    gain, error = mean_and_error(scores[1] - scores[0])
    return gain / (float(abs(scores[0]).mean()) or abs(gain)) if abs(gain) > SWITCH_Z * error else 0.0
