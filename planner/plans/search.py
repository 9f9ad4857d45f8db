"""Deciding where states do not repeat: keep a plan, refine it, and now and then scout further ahead."""

import numpy as np

from stepswarm.planner.plans.guide import PlanGuide
from stepswarm.planner.plans.homing import favour_home
from stepswarm.planner.plans.polishing import can_polish, polish
from stepswarm.planner.plans.resting import Rest
from stepswarm.planner.plans.retrying import hold_finals
from stepswarm.planner.plans.scouting import near_or_far
from stepswarm.planner.settings.context import NO_LIMIT, Context
from stepswarm.planner.settings.sizing import far_horizon, polish_budget, shape_search, usual_horizon
from stepswarm.planner.simulation.simulator import Root
from stepswarm.planner.support.arrays import Floats
from stepswarm.planner.swarm.history import Path
from stepswarm.planner.swarm.islands import search_on_islands
from stepswarm.planner.swarm.rollouts import replay, score
from stepswarm.planner.swarm.search import Finalists, Search, Survey
from stepswarm.planner.vote.voting import Ballot

POLISHES_BEFORE_SCOUTING = 2  # A rough near plan would lose to a far one that is no better.
SCOUT_EVERY = 4
SCOUT_SHARE = 0.75
# Shares of the budget in a random simulator: for searching, and then for choosing among whole plans.
SEARCH_SHARE, PLAN_RACE_SHARE = 0.4, 0.15
TOLERATED_SHORTFALL = 0.05


class PlanSearch:
    """Searches at each step of one episode.

    It keeps where the episode began, and one plan, no longer than the farthest horizon. The plan is a
    proposal, never a belief: it is simulated afresh from each new root, so a surprise cannot mislead it.
    """

    def __init__(self, context: Context) -> None:
        self._context, self._rest = context, Rest(context)
        self._plan: Floats | None = None
        self._plan_ends = False
        self._promised = np.zeros(0)
        self._until_scout = self._n_scouts = self._n_polishes = 0
        self._was_flat = False
        self._home: Floats | None = None

    def keep(self, path: Path) -> None:
        """Remember the rest of the path whose first action is about to be played."""
        keeps = self._context.settings.uses("keeping") and len(path.actions) > 1
        self._plan, self._plan_ends = path.actions[1:] if keeps else None, keeps and path.ended
        self._promised = path.rewards[1:]

    def follow(self, root: Root) -> Finalists | None:
        """The kept plan as the only finalist; or None if a replay from `root` shows it going wrong."""
        context, plan = self._context, self._plan
        if plan is None or len(plan) > min(context.remaining // 2, root.steps_left or NO_LIMIT):
            return None
        if root.mask is not None and not root.mask[context.codec.mask_entries(plan[0])].all():
            return None
        rewards, steps = replay(context, root, plan[:, None], 1)
        promised = score(context, self._promised[:, None, None], np.full((1, 1), len(plan))).item()
        shortfall = promised - score(context, rewards, steps).item()
        # Chance moves every replay a little, so in a random simulator only an early ending is a surprise.
        if steps.item() < len(plan) or (
            not context.simulator.random and shortfall > TOLERATED_SHORTFALL * abs(self._promised).sum()
        ):
            return None
        path, worth = Path(plan, self._promised, self._plan_ends), context.worth(rewards[:, 0, 0])
        survey = Survey(len(plan), int(path.ended), 0)
        return Finalists(Ballot(plan[:1], np.zeros(1)), lambda _: path, lambda _: worth, survey)

    def search(self, root: Root) -> Finalists:
        if not can_polish(self._context, root):
            return self._search_in_full(root)
        horizon = self._horizon()
        if budget := self._rest.light_budget(horizon):
            finalists = self._run(root, budget, horizon, self._plan)
            if self._rest.note(finalists, self._promised):
                return finalists
        finalists = self._search_in_full(root)
        self._rest.note(finalists, self._promised)
        return finalists

    def _search_in_full(self, root: Root) -> Finalists:
        context, settings = self._context, self._context.settings
        budget = context.remaining
        # Sizes that the user gave come first, and re-tries get what is left.
        allowance = (
            min(budget, max(int(SEARCH_SHARE * budget), settings.least_budget))
            if context.retrying
            else budget
        )
        horizon = self._horizon()
        reach = min(far_horizon(context.budget) * (1 + self._n_scouts % 3 // 2), root.steps_left or NO_LIMIT)
        scout_budget = int(SCOUT_SHARE * allowance) if reach > horizon and self._is_time_to_scout(root) else 0
        if (
            scout_budget <= horizon * (settings.n_walkers or 1)
            or allowance - scout_budget < settings.least_budget
        ):
            scout_budget = 0

        finalists = self._search_near(root, allowance - scout_budget, horizon)
        if self._home is None and finalists.starts is not None:
            with np.errstate(all="ignore"):
                self._home = finalists.starts.mean(axis=1)
        flat = self._was_flat = finalists.is_flat
        self._until_scout = 0 if flat else SCOUT_EVERY - 1 if scout_budget else self._until_scout - 1
        if scout_budget and context.remaining > horizon * (settings.n_walkers or 1) and not context.overdue:
            self._n_scouts += 1
            far = self._run(root, min(scout_budget, context.remaining), reach, None)
            if flat and not context.retrying and not finalists.best_path().ended:
                far = self._scout_again(root, far, reach)
            finalists = near_or_far(context, root, finalists, far, reach)
        if context.retrying and not context.overdue:
            kept = None if self._plan is None else Path(self._plan, self._promised, self._plan_ends)
            finalists = hold_finals(context, root, finalists, kept, int(PLAN_RACE_SHARE * budget))
        if settings.uses("homing") and self._home is not None:
            finalists = favour_home(finalists, self._home)
        return finalists

    def _horizon(self) -> int:
        """The near horizon, or the length of a longer plan; one that ends may be stretched a little."""
        kept = 0 if self._plan is None else len(self._plan)
        wanted = max(usual_horizon(self._context), int(1.1 * kept) + 4 if self._plan_ends else kept)
        return min(wanted, 2 * far_horizon(self._context.budget))

    def _is_time_to_scout(self, root: Root) -> bool:
        context, settings = self._context, self._context.settings
        if not settings.uses("scouting") or settings.step_epochs is not None or context.simulator.estimates:
            return False
        rough = can_polish(context, root) and self._n_polishes < POLISHES_BEFORE_SCOUTING
        return self._was_flat or (
            self._until_scout <= 0 and not rough and context.simulator.step_seconds is None
        )

    def _search_near(self, root: Root, budget: int, horizon: int) -> Finalists:
        context, before = self._context, self._context.spent
        if can_polish(context, root) and not self._was_flat:
            spare = polish_budget(context, root, budget, horizon)
            length = shape_search(context, root, budget - spare, horizon)[1]
            self._plan = polish(context, root, self._plan, length, spare, self._n_polishes)
            self._n_polishes += 1
        return self._run(root, budget - (context.spent - before), horizon, self._plan)

    def _scout_again(self, root: Root, far: Finalists, reach: int) -> Finalists:
        """A few scouts can all die early. What they leave unspent goes on searches around their best path."""
        context = self._context
        least = max(context.budget // 8, reach * (context.settings.n_walkers or 1))
        while context.remaining > least and (path := far.best_path()).ended and not context.overdue:
            far = self._run(root, context.remaining, reach, path.actions)
        return far

    def _run(self, root: Root, budget: int, horizon: int, plan: Floats | None) -> Finalists:
        n_walkers, horizon, stride = shape_search(self._context, root, budget, horizon)

        def run_swarm(context: Context, count: int) -> Finalists:
            search = Search(root, PlanGuide(context, count, horizon, stride, plan))
            was_retrying, starts = context.retrying, None
            if self._home is None and search.step():
                starts = search.walkers.features.copy()
            # A simulator that turns out to be random needs the rest of the budget for re-tries.
            while context.retrying == was_retrying and search.step(leap=True):
                pass
            return search.finalists(starts)

        return search_on_islands(self._context, n_walkers, run_swarm)
