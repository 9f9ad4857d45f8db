"""Weighing a rough search far ahead against a careful one nearby."""

import numpy as np

from stepswarm.planner.settings.context import Context
from stepswarm.planner.settings.sizing import usual_horizon
from stepswarm.planner.simulation.simulator import Root
from stepswarm.planner.support.arrays import Floats
from stepswarm.planner.swarm.history import Path
from stepswarm.planner.swarm.rollouts import replay, score, stack_plans
from stepswarm.planner.swarm.search import Finalists


def near_or_far(context: Context, root: Root, near: Finalists, far: Finalists, reach: int) -> Finalists:
    """`far`, which looked `reach` steps ahead, if it beats the near plan's outlook; or else `near`."""
    flat = near.is_flat
    near_path, far_path = near.best_path(), far.best_path()
    reach = max(len(near_path.actions), reach if far_path.ended else len(far_path.actions))
    if context.simulator.random and context.simulator.luck_matters:
        n_tries = min(8, context.remaining // (6 * reach))
        if n_tries < 2:
            return far if flat else near
        plans = stack_plans(context, [near_path.actions, far_path.actions], reach)
        rewards, steps = replay(context, root, plans, n_tries)
        length = len(near_path.actions)
        near_rewards, near_ended = rewards[:length, :, 0].mean(axis=1), bool(steps[:, 0].max() <= length)
        scores = score(context, rewards, steps)[:, 1]
        proven = scores.mean() - 2 * scores.std() / np.sqrt(n_tries)
        if proven <= _promise(context, near_rewards, near_ended, reach):
            return near
    else:
        promise = _promise(context, near_path.rewards, near_path.ended, reach)
        gain = far.ballot.values.max() - promise
        if gain <= 0:
            # Where walkers die and the survivors score alike, a path known to last longer is the safer.
            lasts = flat and far.saw_ending and not far_path.ended and -gain <= 3e-9 * abs(promise)
            return far if lasts else near

    def path(finalist: int) -> Path:
        # Past the point where a path has reached its steady income, the near search does better.
        whole = far.path(finalist)
        outlooks = _outlooks(context, whole.rewards, whole.ended, reach)
        settled = outlooks >= outlooks[-1]
        settled[: usual_horizon(context) - 1] = False
        length = len(outlooks) if whole.ended or not settled.any() else int(settled.argmax()) + 1
        return Path(whole.actions[:length], whole.rewards[:length], whole.ended)

    return Finalists(far.ballot, path, far.expected, far.survey)


def _promise(context: Context, rewards: Floats, ended: bool, reach: int) -> float:
    """A near path's best outlook. Its last steps, the least searched, would undersell it."""
    outlooks = _outlooks(context, rewards, ended, reach)
    return float(outlooks[-1] if ended else outlooks[len(outlooks) // 3 :].max())


def _outlooks(context: Context, rewards: Floats, ended: bool, reach: int) -> Floats:
    """(steps,) a path's score at `reach`, if from each step on it kept earning at its recent rate."""
    settings = context.settings
    rewards = -rewards if settings.minimize else rewards
    weights = settings.discount ** np.arange(reach)
    if not settings.accumulate_rewards:
        return rewards * weights[: len(rewards)]
    window = max(1, min(len(rewards), usual_horizon(context)) // 4)
    rates = np.convolve(rewards, np.full(window, 1 / window))[: len(rewards)]
    rates[-1] *= not ended
    ahead = weights.sum() - weights.cumsum()[: len(rewards)]
    outlooks = (rewards * weights[: len(rewards)]).cumsum() + rates * ahead
    # Rounding must not pass for a gain.
    return np.asarray(outlooks + 1e-9 * abs(outlooks))
