"""In a random simulator, what a search found has to win again on fresh noise."""

import numpy as np

from stepswarm.planner.arrays import Floats
from stepswarm.planner.context import NO_LIMIT, Context
from stepswarm.planner.history import Path
from stepswarm.planner.retries import race, stack_plans
from stepswarm.planner.search import Finalists
from stepswarm.planner.simulator import Root
from stepswarm.planner.sizing import shape_search, usual_horizon
from stepswarm.planner.voting import Ballot

RIVAL_PLANS, RIVAL_ACTIONS = 4, 8


def hold_finals(
    context: Context, root: Root, found: Finalists, incumbent: Path | None, plan_budget: int
) -> Finalists:
    """Race the best plans, then race first actions that share the winner's continuation."""
    values = found.ballot.values
    distinct = np.unique(-values, return_index=True)[1][: RIVAL_PLANS - 1]
    paths = [found.path(int(finalist)) for finalist in distinct]
    if incumbent is not None:
        paths.insert(1, incumbent)
    # A path that luck ended early may well go on, so every try runs to the search's horizon.
    length = max(usual_horizon(context), *(len(path.actions) for path in paths))
    if context.settings.step_epochs is not None:
        length = shape_search(context, root, context.budget, length)[1]
    plans = stack_plans(context, [path.actions for path in paths], min(length, root.steps_left or NO_LIMIT))
    winner = int(race(context, root, plans, plan_budget)[0].argmin())

    first_actions = _rival_actions(context, root, plans[0, winner], found.ballot)
    variants = plans[:, [winner]].repeat(len(first_actions), axis=1)
    variants[0] = first_actions
    gaps, mean_rewards = race(context, root, variants, context.remaining)
    seats, kept = np.resize(np.argsort(gaps), len(values)), paths[winner]

    def expected(walker: int) -> float:
        # The search's own figure is that of its luckiest path.
        rewards = mean_rewards[:, seats[walker]]
        return context.worth(kept.rewards if np.isnan(rewards[0]) else rewards)

    return Finalists(
        Ballot(first_actions[seats], -gaps[seats]),
        lambda walker: kept._replace(actions=variants[: len(kept.actions), seats[walker]]),
        expected,
        found.survey,
    )


def _rival_actions(context: Context, root: Root, favourite: Floats, ballot: Ballot) -> Floats:
    """(actions, width) `favourite`, then other allowed first actions: the search's best, then any."""
    drawn = context.sampler(8 * RIVAL_ACTIONS, 1, context.rng)[0]
    # Luck may have filled the search's top places with one kind of action.
    ranked = ballot.first_actions[np.argsort(-ballot.values)]
    found = ranked[np.sort(np.unique(ranked, axis=0, return_index=True)[1])[: RIVAL_ACTIONS // 2]]
    rows = np.concatenate([favourite[None], found])
    rows = np.concatenate([_spread_out(rows, drawn) if context.codec.any_ordered else rows, drawn])
    if root.mask is not None:
        rows = context.codec.obey(np.tile(root.mask, (len(rows), 1)), rows, context.rng)
    firsts = np.unique(Ballot(rows, rows[:, 0]).parties, return_index=True)[1]
    return rows[np.sort(firsts)[:RIVAL_ACTIONS]]


def _spread_out(rivals: Floats, drawn: Floats) -> Floats:
    """`rivals`, filled up from `drawn` (actions, width), each time with the action least like those taken."""
    rows = np.concatenate([rivals, drawn])
    spans = np.ptp(rows, axis=0)
    scaled, nearest = rows / np.where(spans > 0, spans, 1), np.full(len(rows), np.inf)
    taken: list[int] = []
    for turn in range(RIVAL_ACTIONS):
        taken.append(turn if turn < len(rivals) else int(nearest.argmax()))
        nearest = np.minimum(nearest, ((scaled - scaled[taken[-1]]) ** 2).sum(axis=1))
    return rows[taken]
