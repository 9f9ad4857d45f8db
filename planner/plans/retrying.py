"""Under chance, what a search found must win again, in rollouts on fresh common random numbers."""

import functools
from typing import NamedTuple

import numpy as np

from stepswarm.planner.race import INCUMBENT, race
from stepswarm.planner.settings.context import NO_LIMIT, Context
from stepswarm.planner.settings.sizing import shape_search, usual_horizon
from stepswarm.planner.simulation.simulator import Root
from stepswarm.planner.support.arrays import Floats, Integers
from stepswarm.planner.support.compiler import kernel
from stepswarm.planner.swarm.history import Path
from stepswarm.planner.swarm.rollouts import replay, score, stack_plans
from stepswarm.planner.swarm.search import Finalists
from stepswarm.planner.vote.census import take_census
from stepswarm.planner.vote.voting import Ballot


class PlanRaceTuning(NamedTuple):
    """A tuple, so that kernels can read it."""

    # Plans in the first race. More would each get too few tries.
    plans: int = 4
    # First actions in the second race, for the same reason.
    first_actions: int = 8
    # Steps that count once chance has separated the plans. Later differences are mostly drift.
    steps_after_chance: int = 16
    # Later differences count after all if their mean is so many standard deviations from 0.
    clear_cut_z: int = 3


TUNING = PlanRaceTuning()


class Plans:
    """The `Candidates` of a race: `plans` (steps, plans, width), as many as `budget` can try twice.

    Attributes:
        returns: Those of the incumbent's first tries, which run to the end of its plan.
    """

    def __init__(self, context: Context, root: Root, plans: Floats, budget: int) -> None:
        self._context = context
        self._root = root
        self.depth = len(plans)
        self._plans = plans[:, : budget // (2 * self.depth)]
        self.returns = np.zeros(0)

    def __len__(self) -> int:
        return int(self._plans.shape[1])

    def sample(self, numbers: Integers, n_tries: int) -> Floats:
        context = self._context
        rewards, steps = replay(context, self._root, self._plans[: self.depth, numbers], n_tries)
        is_first = len(self.returns) == 0
        if self.depth == len(self._plans):
            self.returns = np.append(self.returns, context.settings.worth(rewards[:, :, INCUMBENT]))
        if n_tries > 2 and context.settings.accumulate_rewards:
            self.depth = _steps_that_count(rewards)
        if is_first and context.settings.accumulate_rewards:
            self.depth = min(self.depth, _steps_that_differ(rewards))
        return score(context, rewards, np.minimum(steps, self.depth)).T

    def refine(self, gains: Floats) -> None:
        """The search has varied these already."""


def race_finalists(
    context: Context, root: Root, found: Finalists, incumbent: Path | None, plan_budget: int
) -> Finalists:
    """Race the best plans, then race first actions that share the winner's continuation."""
    distinct = np.unique(-found.ballot.values, return_index=True)[1][: TUNING.plans - 1]
    paths = [found.path(int(finalist)) for finalist in distinct]
    if incumbent is not None:
        paths.insert(1, incumbent)
    # A path that luck ended early may well go on, so every try runs to the search's horizon.
    length = max(usual_horizon(context), *(len(path.actions) for path in paths))
    if context.settings.step_epochs is not None:
        length = shape_search(context, root, context.budget, length)[1]
    plans = stack_plans(context, [path.actions for path in paths], min(length, root.steps_left or NO_LIMIT))
    budget = min(plan_budget, context.remaining)
    standings = race(context, Plans(context, root, plans, budget), budget) if len(paths) > 1 else None
    winner = INCUMBENT if standings is None else standings.winner
    kept = paths[winner]

    first_actions = _rival_actions(context, root, plans[0, winner], found.ballot)
    variants = plans[:, [winner]].repeat(len(first_actions), axis=1)
    variants[0] = first_actions
    candidates = Plans(context, root, variants, context.remaining)
    if (standings := race(context, candidates, context.remaining)) is None:
        return found
    carried = standings.walkers

    def path(walker: int) -> Path:
        return kept._replace(actions=variants[: len(kept.actions), carried[walker]])

    returns = candidates.returns
    expected = returns.mean() + context.settings.sign * standings.gains[carried]
    error = returns.std(ddof=1) / np.sqrt(len(returns)) if len(returns) > 1 else np.nan
    errors = functools.partial(np.hypot, standings.errors[carried], error)
    ballot = Ballot(first_actions[carried], standings.values[carried])
    return Finalists(ballot, path, expected.item, found.coverage, errors=errors)


def _rival_actions(context: Context, root: Root, favourite: Floats, ballot: Ballot) -> Floats:
    """(actions, width) `favourite`, then other allowed first actions: the search's best, then any."""
    drawn = context.sampler(8 * TUNING.first_actions, 1, context.rng)[0]
    # Luck may have filled the search's top places with one kind of action.
    found = take_census(ballot.first_actions[np.argsort(-ballot.values)]).actions[: TUNING.first_actions // 2]
    rows = np.concatenate([favourite[None], found])
    rows = np.concatenate([_spread_out(rows, drawn) if context.codec.any_ordered else rows, drawn])
    if root.mask is not None:
        rows = context.codec.obey(np.tile(root.mask, (len(rows), 1)), rows, context.rng)
    return take_census(rows).actions[: TUNING.first_actions]


def _spread_out(rivals: Floats, drawn: Floats) -> Floats:
    """`rivals`, filled up from `drawn` (actions, width), each time with the action least like those taken."""
    rows = np.concatenate([rivals, drawn])
    spans = np.ptp(rows, axis=0)
    scaled = rows / np.where(spans > 0, spans, 1)
    nearest = np.full(len(rows), np.inf)
    taken: list[int] = []
    for turn in range(TUNING.first_actions):
        taken.append(turn if turn < len(rivals) else int(nearest.argmax()))
        nearest = np.minimum(nearest, ((scaled - scaled[taken[-1]]) ** 2).sum(axis=1))
    return rows[taken]


def _steps_that_differ(rewards: Floats) -> int:
    """The steps of `rewards` (steps, tries, plans) up to the last at which plans differ; or else all.

    On common noise, rollouts often merge. Further steps would only cost tries.
    """
    differs = (rewards != rewards[:, :, :1]).any(axis=(1, 2))
    return len(rewards) - int(differs[::-1].argmax())


@kernel
def _steps_that_count(rewards: Floats) -> int:
    """How much of `rewards` (steps, tries, plans) is a fair comparison of the plans.

    A rollout cannot react, but the agent will. So rewards that come long after chance has first separated
    the plans mostly measure a drift that would be corrected. They count only if they are clear-cut.
    """
    length = len(rewards)
    late = np.zeros(rewards.shape[1:])
    rounding = 1e-9 * np.abs(rewards).max()
    for step in range(len(rewards)):
        for trial, plan in np.ndindex(late.shape):
            gap = rewards[step, trial, plan] - rewards[step, trial, 0]
            late[trial, plan] += gap * (step >= length)
            if abs(gap - (rewards[step, 0, plan] - rewards[step, 0, 0])) > rounding:
                length = min(length, step + TUNING.steps_after_chance)
    for gaps in late.T:
        length = len(rewards) if abs(gaps.mean()) > TUNING.clear_cut_z * gaps.std() + rounding else length
    return length
