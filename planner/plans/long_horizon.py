"""Weighing a rough search far ahead against a careful one nearby."""

import numpy as np

from stepswarm.planner.rollouts.replay import replay, stack_plans
from stepswarm.planner.rollouts.rollout import score
from stepswarm.planner.settings.context import Context
from stepswarm.planner.settings.sizing import usual_horizon
from stepswarm.planner.simulation.simulator import Root
from stepswarm.planner.support.arrays import Floats
from stepswarm.planner.swarm.history import Path
from stepswarm.planner.swarm.search import Finalists
from stepswarm.planner.swarm.values import steady_return


def near_or_far(context: Context, root: Root, near: Finalists, far: Finalists, reach: int) -> Finalists:
    """`far`, which looked `reach` steps ahead, if it beats `near` with a terminal value; or else `near`."""
    near_path = near.best_path()
    far_path = far.best_path()
    reach = max(len(near_path.actions), reach if far_path.ended else len(far_path.actions))
    if context.simulator.random and context.simulator.luck_matters:
        n_tries = min(8, context.remaining // (6 * reach))
        if n_tries < 2:
            return far if near.is_flat else near
        plans = stack_plans(context, [near_path.actions, far_path.actions], reach)
        rewards, steps = replay(context, root, plans, n_tries)
        length = len(near_path.actions)
        near_rewards = rewards[:length, :, 0].mean(axis=1)
        near_ended = bool(steps[:, 0].max() <= length)
        scores = score(context, rewards, steps)[:, 1]
        proven = scores.mean() - 2 * scores.std() / np.sqrt(n_tries)
        if proven <= _best_total(context, near_rewards, near_ended, reach):
            return near
    elif far.ballot.values.max() <= _best_total(context, near_path.rewards, near_path.ended, reach):
        return near

    def path(finalist: int) -> Path:
        # Past the point where a path has reached its steady reward, the near search does better.
        whole = far.path(finalist)
        totals = _extrapolate(context, whole.rewards, whole.ended, reach)
        settled = totals >= totals[-1]
        settled[: usual_horizon(context) - 1] = False
        length = len(totals) if whole.ended or not settled.any() else int(settled.argmax()) + 1
        return Path(whole.actions[:length], whole.rewards[:length], whole.ended)

    return Finalists(far.ballot, path, far.expected, far.coverage)


def _best_total(context: Context, rewards: Floats, ended: bool, reach: int) -> float:
    """A near path's best extrapolated score. Its last steps, the least searched, would undersell it."""
    totals = _extrapolate(context, rewards, ended, reach)
    return float(totals[-1] if ended else totals[len(totals) // 3 :].max())


def _extrapolate(context: Context, rewards: Floats, ended: bool, reach: int) -> Floats:
    """(steps,) a path's score at `reach`, if it were cut at each step and given a terminal value."""
    settings = context.settings
    rewards, times = settings.sign * rewards, np.arange(len(rewards))
    weights = settings.discount**times
    if not settings.accumulate_rewards:
        return rewards * weights
    window = max(1, min(len(rewards), usual_horizon(context)) // 4)
    rates = np.convolve(rewards, np.full(window, 1 / window))[: len(rewards)]
    rates[-1] *= not ended
    beyond = steady_return(rates, reach - 1 - times, settings.discount)
    totals = (rewards * weights).cumsum() + settings.discount * weights * beyond
    # Rounding must not pass for a gain.
    return np.asarray(totals + 1e-9 * abs(totals))
