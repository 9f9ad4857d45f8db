"""Deciding where states do not repeat: warm-start from the last plan, and sometimes look further."""

import math
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass

import numpy as np

from stepswarm.planner.plans.editing import TUNING as EDITING
from stepswarm.planner.plans.editing import Editor, can_edit
from stepswarm.planner.plans.guide import PlanGuide
from stepswarm.planner.plans.long_horizon import near_or_far
from stepswarm.planner.plans.plan_race import race_plans
from stepswarm.planner.plans.quasi_newton import QuasiNewton, can_descend
from stepswarm.planner.plans.sliding_window import can_optimise, held, optimise_windows
from stepswarm.planner.plans.throttling import Throttle
from stepswarm.planner.plans.tie_break import break_tie, is_flat_cost
from stepswarm.planner.racing.offers import Offer
from stepswarm.planner.rollouts.replay import replay
from stepswarm.planner.rollouts.rollout import score
from stepswarm.planner.settings import sizing, sources
from stepswarm.planner.settings.context import NO_LIMIT, Context
from stepswarm.planner.simulation.simulator import Root
from stepswarm.planner.support.arrays import Floats
from stepswarm.planner.swarm.history import Path
from stepswarm.planner.swarm.islands import search_on_islands
from stepswarm.planner.swarm.search import Coverage, Finalists, OpenLoop, Search


@dataclass(frozen=True)
class PlanTuning:
    # A plan that loses a larger share of its predicted rewards brings the next search forward.
    tolerated_shortfall: float = 0.05
    # Decisions between two long-horizon searches, since each takes most of a budget.
    far_every: int = 4
    # The share of the budget that it takes.
    far_share: float = 0.75
    # Its horizon, in far horizons and in turn. A small budget's is too short for some payoffs.
    reaches: tuple[int, ...] = (1, 1, 2)
    # Optimisations before the first, since a rough near plan would lose to a far one that is no better.
    refinements_before_far: int = 2
    # The share of optimisation that goes on edits. It is halved where Newton steps also apply.
    edit_share: float = 0.5
    # The share of the rest that goes on Newton steps. The evolution strategy gets what is left.
    newton_share: float = 0.75
    # The search's share of a budget under noise. The races need the rest.
    stochastic_share: float = 0.4
    # The share for the race between plans. More goes on first actions, as only one of those is played.
    plan_race_share: float = 0.15
    # The fewest walkers in a round, where paths end the episode and the budget goes in rounds.
    fewest_round_walkers: int = 48
    # Rounds under a mask, where each gains little.
    masked_rounds: int = 10
    # With so many draws for each possible path, none is left untried, and the rounds stop.
    exhausting_draws: int = 16


TUNING = PlanTuning()


class PlanSource:
    """Searches at each step of one episode.

    It keeps where the episode began, and one plan. That is simulated afresh from each new root, so a
    surprise cannot mislead it.

    Args:
        warm_start: Gives another plan (steps, width) to start from, for a root and a length; or None.
    """

    name = sources.PLAN

    def __init__(self, context: Context, warm_start: Callable[[Root, int], Floats | None]) -> None:
        self._context = context
        self._warm_start = warm_start
        self._throttle = Throttle(context)
        self._editor = Editor(context)
        self._newton = QuasiNewton(context)
        self._plan: Floats | None = None
        self._plan_ends = False
        self._predicted = np.zeros(0)
        self._until_far = self._n_far_searches = self._n_optimisations = 0
        self._was_flat = self._was_flat_cost = False
        self._first_features: Floats | None = None

    def keep(self, path: Path, n_played: int = 1) -> None:
        """Remember the rest of the path whose first actions are about to be played."""
        keeps = self._context.settings.uses("warm_start") and len(path.actions) > n_played
        self._plan = path.actions[n_played:] if keeps else None
        self._plan_ends = keeps and path.ended
        self._predicted = path.rewards[n_played:]

    def _start_from(self, root: Root, plan: Floats) -> None:
        """Start from `plan` (steps, width), if it does better than the one that was kept."""
        context = self._context
        if self._plan is not None and 8 * (length := max(len(plan), len(self._plan))) <= context.remaining:
            plans = np.stack([held(context, each, length) for each in (self._plan, plan)], axis=1)
            plan = plans[:, score(context, *replay(context, root, plans[: root.steps_left], 1)).argmax()]
        self._plan = plan

    def look_further(self) -> None:
        """Look far ahead in the next search, since something else is taking care of what lies near."""
        self._until_far = 0
        self._n_optimisations = max(self._n_optimisations, TUNING.refinements_before_far)

    def follow(self, root: Root) -> Finalists | None:
        """The last plan as the only finalist; or None if a rollout from `root` shows it going wrong."""
        context = self._context
        plan = self._plan
        if plan is None or len(plan) > min(context.remaining // 2, root.steps_left or NO_LIMIT):
            return None
        if root.mask is not None and not root.mask[context.codec.mask_entries(plan[0])].all():
            return None
        rewards, steps = replay(context, root, plan[:, None], 1)
        predicted = score(context, self._predicted[:, None, None], np.full((1, 1), len(plan))).item()
        shortfall = predicted - score(context, rewards, steps).item()
        # Noise moves every replay a little, so in a stochastic simulator only an early ending is a surprise.
        is_short = shortfall > TUNING.tolerated_shortfall * abs(self._predicted).sum()
        if steps.item() < len(plan) or (is_short and not context.simulator.random):
            return None
        path = Path(plan, self._predicted, self._plan_ends)
        worth = float(context.settings.worth(rewards[:, 0, 0]))
        return Finalists.of_path(path, worth, Coverage(len(plan), int(path.ended), 0), self.name)

    def offers(self, root: Root) -> list[Offer]:
        context = self._context
        if (plan := self._warm_start(root, sizing.usual_horizon(context))) is not None:
            self._start_from(root, plan)
        found = self._search(root)
        plan = found.best_path().actions
        offers = [Offer(self.name, sources.SEARCH, None, OpenLoop(plan), found)]
        if context.simulator.suggests:
            # A plan's last steps are the least searched, and may leave the user's policy nothing to save.
            offers.append(offers[0]._replace(partial=OpenLoop(plan[: 1 + len(plan) // 4])))
        return offers

    def _search(self, root: Root) -> Finalists:
        """Search with the whole budget; or while the plan is settled, with a little of it."""
        if not can_optimise(self._context, root):
            return self._search_in_full(root)
        if budget := self._throttle.light_budget(horizon := self._horizon()):
            finalists = self._run(root, budget, horizon, self._plan)
            if self._throttle.note(finalists, self._predicted):
                return finalists
        finalists = self._search_in_full(root)
        self._throttle.note(finalists, self._predicted)
        return finalists

    def _search_in_full(self, root: Root) -> Finalists:
        context = self._context
        settings = self._context.settings
        budget = context.remaining
        # Sizes that the user gave come first, and races get what is left.
        share = TUNING.stochastic_share if context.reevaluates else 1
        allowance = min(budget, max(int(share * budget), settings.least_budget))
        horizon = self._horizon()
        reach = (
            sizing.far_horizon(context.budget) * TUNING.reaches[self._n_far_searches % len(TUNING.reaches)]
        )
        reach = min(reach, root.steps_left or NO_LIMIT)
        far_budget = int(TUNING.far_share * allowance)
        least = horizon * (settings.n_walkers or 1)
        can_look_far = reach > horizon and least < far_budget <= allowance - settings.least_budget
        far_budget *= can_look_far and self._is_far_search_due(root)

        if self._was_flat_cost and self._is_far_search_due(root) and not context.reevaluates:
            # Nothing lies near, so the whole budget goes on carrying the furthest path further.
            far = self._run(root, allowance, sizing.far_horizon(context.budget), self._plan)
            finalists = self._vary_far_path(root, far, reach)
            self._was_flat = finalists.is_flat
        else:
            finalists = self._search_near(root, allowance - far_budget, horizon)
            if self._first_features is None and finalists.starts is not None:
                with np.errstate(all="ignore"):
                    self._first_features = finalists.starts.mean(axis=1)
            self._was_flat = finalists.is_flat
            wait = TUNING.far_every if far_budget else self._until_far
            self._until_far = 0 if self._was_flat else wait - 1
            if far_budget and context.remaining > least and not context.overdue:
                finalists = self._search_far(root, finalists, min(far_budget, context.remaining), reach)
        if context.reevaluates and not context.overdue:
            kept = None if self._plan is None else Path(self._plan, self._predicted, self._plan_ends)
            finalists = race_plans(context, root, finalists, kept, int(TUNING.plan_race_share * budget))
        if settings.uses("tie_break") and self._first_features is not None:
            self._was_flat_cost = self._was_flat and is_flat_cost(finalists)
            break_tie(finalists, self._first_features)
        return finalists

    def _search_far(self, root: Root, near: Finalists, budget: int, reach: int) -> Finalists:
        """`near`, or the better finalists of a search `reach` steps ahead."""
        context = self._context
        self._n_far_searches = self._n_far_searches + 1
        # Effort that only costs nearby narrows the range of actions, and yet may reach a far goal.
        with context.within(context.codec.span) if self._n_far_searches % 2 else nullcontext():
            far = self._run(root, budget, reach, None)
        if self._was_flat and not context.reevaluates and not near.best_path().ended:
            far = self._vary_far_path(root, far, reach)
        return near_or_far(context, root, near, far, reach)

    def _horizon(self) -> int:
        """The near horizon, or the length of a longer plan; one that ends may be stretched a little."""
        kept = 0 if self._plan is None else len(self._plan)
        stretched = int(EDITING.stretch * kept) + EDITING.extra_steps
        wanted = max(sizing.usual_horizon(self._context), stretched if self._plan_ends else kept)
        return min(wanted, max(TUNING.reaches) * sizing.far_horizon(self._context.budget))

    def _is_far_search_due(self, root: Root) -> bool:
        context = self._context
        settings = self._context.settings
        if (
            not settings.uses("long_horizon")
            or settings.step_epochs is not None
            or context.simulator.estimates
        ):
            return False
        rough = can_optimise(context, root) and self._n_optimisations < TUNING.refinements_before_far
        return self._was_flat or (self._until_far <= 0 and not rough and sizing.timescale(context).looks_far)

    def _search_near(self, root: Root, budget: int, horizon: int) -> Finalists:
        context = self._context
        before = self._context.spent
        if (can_optimise(context, root) or can_edit(context, root)) and not self._was_flat:
            spare = sizing.optimising_budget(context, root, budget, horizon)
            self._refine(root, sizing.shape_search(context, root, budget - spare, horizon)[1], before + spare)
        return self._run_in_rounds(root, before + budget, horizon)

    def _refine(self, root: Root, length: int, stop_at: int) -> None:
        """Improve the plan by each kind of local search that suits its actions."""
        context = self._context
        plan = self._plan
        optimises = can_optimise(context, root)
        descends = can_descend(context, root)
        if can_edit(context, root):
            share = TUNING.edit_share / (1 + descends) if optimises else 1
            plan = self._editor.improve(root, plan, length, int(share * (stop_at - context.spent)))
        if descends:
            plan = held(context, plan, length)
            plan = self._newton.improve(root, plan, int(TUNING.newton_share * (stop_at - context.spent)))
        if optimises:
            plan = optimise_windows(
                context, root, held(context, plan, length), stop_at - context.spent, self._n_optimisations
            )
        self._plan = plan
        self._n_optimisations = self._n_optimisations + 1

    def _run_in_rounds(self, root: Root, stop_at: int, horizon: int) -> Finalists:
        """One search; or where paths end the episode, several, each around the best path of the last.

        Whole episodes leave nothing to find further on, and rounds of variations refine them fastest.
        """
        context = self._context
        plan = self._plan
        settings = context.settings
        given = sizing.swarm_steps(settings, horizon) * settings.is_shaped
        least = max(TUNING.fewest_round_walkers * horizon, given)
        is_free = settings.uses("warm_start")
        is_whole = is_free and not context.reevaluates and (self._plan_ends or horizon == root.steps_left)
        # A mask turns each edit into a repair, so that progress comes in small steps.
        n_rounds = TUNING.masked_rounds if is_whole and root.mask is not None else 1
        size = max(least, (stop_at - context.spent) // n_rounds)
        found = first = self._run(root, min(size, stop_at - context.spent), horizon, plan)
        while is_free and not context.overdue and not context.reevaluates:
            depth, n_endings, n_survivors, _ = found.coverage
            left = stop_at - context.spent
            if not (n_rounds > 1 or (n_survivors == 0 and found.best_path().ended)):
                break
            n_paths_covered = (1 + n_endings) / TUNING.exhausting_draws
            is_exhausted = depth * math.log(context.codec.n_actions) < math.log(n_paths_covered)
            if is_exhausted or left < max(context.budget // 16, depth, given):
                break
            size = min(left, max(size * (n_rounds > 1), context.budget // TUNING.masked_rounds, given))
            # Of equals, a variation takes over, so that the rounds can cross a plateau.
            values = found.ballot.values
            best = context.rng.choice(np.flatnonzero(values == values.max()))
            found = self._run(root, size, horizon if n_rounds > 1 else depth, found.path(int(best)).actions)
        return found if found is first else found._replace(starts=first.starts)

    def _vary_far_path(self, root: Root, far: Finalists, reach: int) -> Finalists:
        """A few far walkers can all end early. What they leave unspent goes on variations of the best."""
        context = self._context
        least = max(context.budget // 8, reach * (context.settings.n_walkers or 1))
        while context.remaining > least and (path := far.best_path()).ended and not context.overdue:
            far = self._run(root, context.remaining, reach, path.actions)
        return far

    def _run(self, root: Root, budget: int, horizon: int, plan: Floats | None) -> Finalists:
        n_walkers, horizon, stride = sizing.shape_search(self._context, root, budget, horizon)

        def run_swarm(context: Context, count: int) -> Finalists:
            search = Search(root, PlanGuide(context, count, horizon, stride, plan, root.mask is not None))
            did_reevaluate = context.reevaluates
            starts = None
            if self._first_features is None and search.step():
                starts = search.walkers.features.copy()
            # A simulator that turns out to be random needs the rest of the budget for races.
            while context.reevaluates == did_reevaluate and search.step(leap=True):
                pass
            return search.finalists(starts)

        return search_on_islands(self._context, n_walkers, run_swarm)
