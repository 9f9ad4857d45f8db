"""Comparing two networks on whole episodes."""

from stepswarm.planner.learning.observer import HistoryObserver
from stepswarm.planner.racing.finalists import mean_and_error
from stepswarm.planner.racing.offers import SWITCH_Z
from stepswarm.planner.rollouts.rollout import Policy, score
from stepswarm.planner.rollouts.siblings import rollout_policies
from stepswarm.planner.rollouts.starts import at_starts

EPISODES = 384  # Of each. On common random numbers they show a gain of about a percent.


def proven_gain(observer: HistoryObserver, old: Policy, new: Policy, depth: int) -> float:
    """What `new` gains or loses in `depth` steps, as a share of the return; or 0, if that may be noise."""
    context = observer.context
    start = at_starts(context, observer.root, EPISODES, observer)
    both = rollout_policies(context, start, [old, new], depth, observer, [False, False])
    scores = [score(context, rollouts.rewards, rollouts.steps) for rollouts in both]
    gain, error = mean_and_error(scores[1] - scores[0])
    return gain / (float(abs(scores[0]).mean()) or abs(gain)) if abs(gain) > SWITCH_Z * error else 0.0
