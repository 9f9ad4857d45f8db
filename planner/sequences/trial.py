"""A whole episode as the receding-horizon sources would play it, which a sequence has to beat."""

from typing import NamedTuple

import numpy as np

from stepswarm.planner.graph.search import TableSource
from stepswarm.planner.plans.search import PlanSource
from stepswarm.planner.rollouts.policies import WithFallback, random_policy
from stepswarm.planner.rollouts.rollout import StateBatch, rollout
from stepswarm.planner.rollouts.siblings import rollout_siblings
from stepswarm.planner.settings.context import Context
from stepswarm.planner.settings.sizing import TUNING as SIZING
from stepswarm.planner.simulation.simulator import Root
from stepswarm.planner.support.arrays import Floats
from stepswarm.planner.swarm.history import Path


class Trial(NamedTuple):
    path: Path
    is_tabulated: bool


def play_path(context: Context, root: Root, plan: Floats) -> Path:
    """What becomes of `plan` (steps, width), on a deterministic simulator."""
    played = rollout(context, StateBatch.at(root), plan[:, None].copy(), np.zeros((len(plan), 1)))
    taken = slice(played.steps[0])
    return Path(played.actions[taken, 0], played.rewards[taken, 0], bool(played.ended[0]))


def best_constant(context: Context, root: Root, menu: Floats, budget: int) -> Path | None:
    """The best episode in which one of `menu` (actions, width) is held, as far as masks allow.

    It is None if none ends, or if they could take more than `budget`.
    """
    length = root.steps_left or SIZING.endless_steps
    if length * (len(menu) + 1) > budget:
        return None
    plans = np.tile(menu, (length, 1, 1))
    played = rollout_siblings(context, StateBatch.at(root), len(menu), random_policy, length, plans)
    scores = [context.settings.sign * context.settings.worth(rewards) for rewards in played.rewards.T]
    is_whole = played.ended | (played.steps == root.steps_left)
    best = int(np.argmax(np.where(is_whole, scores, -np.inf)))
    return play_path(context, root, played.actions[: played.steps[best], best]) if is_whole[best] else None


def run_trial(
    context: Context, root: Root, menu: Floats | None, length: int, budget: int, n_followed: int
) -> Trial | None:
    """It is None if the episode does not end within about twice `length` steps, or within the budget.

    Args:
        menu: (actions, width) those of a table, if one may be tried.
        budget, n_followed: The most steps for each search, and those for which its result is followed.
    """
    table = None if menu is None or root.key is None else TableSource(context, menu)
    plans = PlanSource(context, lambda root, length: None)
    most_steps = root.steps_left or max(2 * length, SIZING.endless_steps)
    budget = min(budget, context.remaining // (2 + 2 * length // n_followed))
    actions = np.zeros((0, context.codec.width))
    here = root
    while len(actions) < most_steps and context.remaining > 2 * (budget + most_steps) and not context.overdue:
        with context.apart(budget):
            offers = table.offers(here) if table else []
            table = table if offers else None
            offer = (offers or plans.offers(here))[0]
        assert offer.finalists is not None
        assert offer.partial is not None
        depth = n_followed
        if table is None:
            path = offer.finalists.best_path()
            depth = min(depth, len(path.actions))
            plans.keep(path, depth)
        played = rollout_siblings(
            context, StateBatch.at(here), 1, WithFallback(offer.partial, random_policy), depth
        )
        actions = np.concatenate([actions, played.actions[:, 0]])
        if not played.lasts[-1, 0]:
            return Trial(play_path(context, root, actions), table is not None)
        here = played.last.as_root(here)
    return None
