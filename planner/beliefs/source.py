"""Conditional plans as a source. They take the learners' place if they beat them on whole episodes."""

from dataclasses import dataclass

import numpy as np

from stepswarm.planner.beliefs.model import Model, Transitions
from stepswarm.planner.beliefs.plans import ConditionalPlans
from stepswarm.planner.learning.observer import HistoryObserver
from stepswarm.planner.racing.finalists import mean_and_error
from stepswarm.planner.racing.offers import SWITCH_Z, Offer, final_offer
from stepswarm.planner.reserve import Reserve
from stepswarm.planner.rollouts.rollout import Policy, StateBatch
from stepswarm.planner.rollouts.siblings import whole_scores
from stepswarm.planner.settings import sources
from stepswarm.planner.settings.context import Context
from stepswarm.planner.settings.sizing import TUNING as SIZING
from stepswarm.planner.simulation.simulator import Outcome, Root
from stepswarm.planner.support.arrays import Floats, Singles


@dataclass(frozen=True)
class BeliefTuning:
    # The most actions. Each is tried in every state.
    most_actions: int = 32
    # What tabulating costs, for each sampled step.
    sample_nanoseconds: float = 500.0
    # What a unit of the plans' `work` costs.
    work_nanoseconds: float = 0.25
    # Seconds of that work before the challenge, which are enough to show whether information pays.
    challenge_seconds: float = 0.5
    # The same after it is won.
    first_seconds: float = 2.5
    # The same at each later decision, whose belief the trials may never have met.
    later_seconds: float = 0.1
    # Trials stop once so many have not raised the root's value.
    patience: int = 48
    # Episodes of each side in the challenge.
    episodes: int = 512


TUNING = BeliefTuning()


class Follower:
    """A `Policy` that follows a conditional plan, and its `Observer`. A walker's only input is its plan."""

    def __init__(self, model: Model, plans: ConditionalPlans, first: int) -> None:
        self._model = model
        self._actions = np.array(plans.actions)
        self._successors = np.array(plans.successors)
        self.root_inputs = np.full((1, 1), first, np.float32)

    def act(self, context: Context, batch: StateBatch, draws: Floats) -> Floats:
        return np.asarray(self._model.menu[self._actions[batch.inputs[:, 0].astype(np.int64)]])

    def __call__(self, before: StateBatch, actions: Floats, outcome: Outcome) -> Singles:
        following = self._successors[
            before.inputs[:, 0].astype(np.int64), self._model.symbols(outcome.features)
        ]
        return np.asarray(following[:, None], np.float32)


class BeliefSource:
    """That of one episode. It offers nothing until it has won its challenge."""

    name = sources.CONDITIONAL_PLAN

    def __init__(self, context: Context, reserve: Reserve) -> None:
        self._context = context
        self._reserve = reserve
        self._found: tuple[Model, ConditionalPlans] | None = None

    def challenge(self, root: Root, rival: Policy, observer: HistoryObserver) -> bool:
        """Returns whether it has beaten `rival`, which reads the inputs of `observer`."""
        context = self._context
        menu = context.codec.all_rows(TUNING.most_actions)
        if menu is None or root.mask is not None or observer.particles() is None:
            return False
        depth = min(root.steps_left or SIZING.learning_horizon, SIZING.learning_horizon)
        judging = 2 * TUNING.episodes * depth
        with self._reserve.drawn(depth, TUNING.sample_nanoseconds):
            model = Model(context, menu)
            with context.limited(context.remaining // 2):
                if context.remaining < 2 * judging or not model.build(root, depth):
                    return False
            # Values have no clock, so the steps that are left count as a chance of ending.
            plans = ConditionalPlans(model, min(context.settings.discount, 1 - 1 / depth), context.rng)
            if (table := model.from_root(root)) is None:
                return False
            follower = self._improved(model, plans, table, TUNING.challenge_seconds)
            own = whole_scores(context, root, follower, follower.act, 1, TUNING.episodes, depth)
            other = whole_scores(context, root, observer, rival, 1, TUNING.episodes, depth)
        gain, error = mean_and_error(own[0] - other[0])
        if gain > SWITCH_Z * error:
            self._improved(model, plans, table, TUNING.first_seconds)
            self._found = model, plans
        return self._found is not None

    def offers(self, root: Root) -> list[Offer]:
        """The best plan; or none, once the table lacks the present states."""
        context = self._context
        if self._found is None or root.mask is not None or context.remaining < 4 * len(self._found[0].menu):
            return []
        model, plans = self._found
        table = model.from_root(root)
        if table is None:
            self._found = None
            return []
        follower = self._improved(model, plans, table, TUNING.later_seconds)
        return [final_offer(context, root, self.name, follower.act, follower)]

    def _improved(
        self, model: Model, plans: ConditionalPlans, table: Transitions, seconds: float
    ) -> Follower:
        stop_at = plans.work + 1e9 * seconds / TUNING.work_nanoseconds
        best = -np.inf
        n_failures = 0
        while plans.work < stop_at and n_failures < TUNING.patience and not self._context.overdue:
            value = plans.trial(table)
            n_failures = 0 if value > best else n_failures + 1
            best = max(best, value + 1e-3 * abs(value) * (value > best))
        return Follower(model, plans, plans.plan_at(table))
