"""Under noise, what a search found must win again, in rollouts on fresh common random numbers."""

from dataclasses import dataclass

import numpy as np

from stepswarm.planner.racing.finalists import race_finalists
from stepswarm.planner.racing.first_actions import Openings, RolloutPolicy, entrants
from stepswarm.planner.racing.race import INCUMBENT, final_race, race
from stepswarm.planner.rollouts.policies import random_policy, user_value
from stepswarm.planner.rollouts.replay import stack_plans
from stepswarm.planner.settings.context import NO_LIMIT, Context
from stepswarm.planner.settings.sizing import shape_search, usual_horizon
from stepswarm.planner.simulation.simulator import Root
from stepswarm.planner.support.arrays import Floats, Integers
from stepswarm.planner.swarm.history import Path
from stepswarm.planner.swarm.search import Finalists
from stepswarm.planner.vote.unique import unique_actions


@dataclass(frozen=True)
class PlanRaceTuning:
    # The search's best plans that race, and then its best first actions. More would each get too few tries.
    plans: int = 4
    # Steps that count once noise has separated the plans. Later differences are mostly drift.
    steps_after_noise: int = 16
    # Later differences count after all if their mean is so many standard deviations from 0.
    clear_cut_z: int = 3


TUNING = PlanRaceTuning()


class Plans(Openings):
    """`plans` (steps, plans, width), as many as `budget` can try twice. Only the steps that count are run.

    Attributes:
        returns: Those of the incumbent's tries that ran to the end of its plan.
    """

    def __init__(self, context: Context, root: Root, plans: Floats, budget: int) -> None:
        tail = RolloutPolicy(random_policy, len(plans), context.settings.discount, user_value(context))
        super().__init__(context, root, None, tail, plans[:, : budget // (2 * len(plans))])
        self.returns = np.zeros(0)

    def _rewards(self, numbers: Integers, n_tries: int) -> Floats:
        settings = self._context.settings
        rewards = super()._rewards(numbers, n_tries)
        by_plan = np.zeros((self.depth, len(numbers), n_tries))
        by_plan[: len(rewards)] = rewards.reshape(-1, len(numbers), n_tries)
        is_first = len(self.returns) == 0
        if self.depth == len(self.given):
            self.returns = np.append(self.returns, settings.worth(by_plan[: len(rewards), INCUMBENT]))
        if n_tries > 2 and settings.accumulate_rewards:
            self.depth = _steps_that_count(by_plan)
        if is_first and settings.accumulate_rewards:
            # On common noise, rollouts often merge. Steps after the last difference would only cost tries.
            differs = (by_plan != by_plan[:, :1]).any(axis=(1, 2))
            self.depth = min(self.depth, len(differs) - int(differs[::-1].argmax()))
        return rewards


def race_plans(
    context: Context, root: Root, found: Finalists, incumbent: Path | None, plan_budget: int
) -> Finalists:
    """Race the best plans, then race first actions that share the winner's continuation."""
    values = found.ballot.values
    distinct = np.unique(-values, return_index=True)[1][: TUNING.plans - 1]
    paths = [found.path(int(finalist)) for finalist in distinct]
    if incumbent is not None:
        paths.insert(1, incumbent)
    # A path that noise ended early may well go on, so every try runs to the search's horizon.
    length = max(usual_horizon(context), *(len(path.actions) for path in paths))
    if context.settings.step_epochs is not None:
        length = shape_search(context, root, context.budget, length)[1]
    plans = stack_plans(context, [path.actions for path in paths], min(length, root.steps_left or NO_LIMIT))
    budget = min(plan_budget, context.remaining)
    standings = race(context, Plans(context, root, plans, budget), budget) if len(paths) > 1 else None
    winner = INCUMBENT if standings is None else standings.winner
    kept = paths[winner]

    favourites = unique_actions(found.ballot.first_actions[np.argsort(-values)]).actions[: TUNING.plans]
    first_actions = entrants(context, root, np.vstack([plans[0, winner], favourites]), len(plans))
    variants = plans[:, [winner]].repeat(len(first_actions), axis=1)
    variants[0] = first_actions
    candidates = Plans(context, root, variants, context.remaining)
    if (standings := final_race(context, candidates)) is None:
        return found

    def path(walker: int) -> Path:
        return kept._replace(actions=variants[: len(kept.actions), standings.walkers[walker]])

    raced = race_finalists(context, root, standings, first_actions, candidates.rollouts, candidates.returns)
    return raced._replace(path=path, coverage=found.coverage)


def _steps_that_count(rewards: Floats) -> int:
    """How much of `rewards` (steps, plans, tries) is a fair comparison of the plans.

    A rollout cannot react, but the agent will. So rewards that come long after noise has first separated
    the plans mostly measure a drift that would be corrected. They count only if they are clear-cut.
    """
    gaps = rewards - rewards[:, :1]
    rounding = 1e-9 * abs(rewards).max()
    is_separated = (abs(gaps - gaps[..., :1]) > rounding).any(axis=(1, 2))
    length = int(is_separated.argmax()) + TUNING.steps_after_noise
    late = gaps[length:].sum(axis=0)
    is_clear = (abs(late.mean(axis=1)) > TUNING.clear_cut_z * late.std(axis=1) + rounding).any()
    return len(rewards) if is_clear or not is_separated.any() else min(length, len(rewards))
