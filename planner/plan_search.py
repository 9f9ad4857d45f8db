"""Deciding where states do not repeat: keep a plan, refine it, and now and then scout further ahead."""

import numpy as np

from stepswarm.planner.arrays import Floats
from stepswarm.planner.context import NO_LIMIT, Context
from stepswarm.planner.history import Path
from stepswarm.planner.plan_guide import PlanGuide
from stepswarm.planner.polishing import can_polish, polish
from stepswarm.planner.retries import race, replay, score
from stepswarm.planner.samplers import draw_scripts
from stepswarm.planner.simulator import Root
from stepswarm.planner.sizing import far_horizon, shape_search, usual_horizon
from stepswarm.planner.swarm import Finalists, Swarm
from stepswarm.planner.voting import Ballot

POLISH_SHARE = 0.75
POLISHES_BEFORE_SCOUTING = 2  # A rough near plan would lose to a far one that is no better.
SCOUT_EVERY = 4
SCOUT_SHARE = 0.75
# Shares of the budget in a random simulator: for searching, and then for choosing among whole plans.
SEARCH_SHARE, PLAN_RACE_SHARE = 0.4, 0.15
RIVAL_PLANS, RIVAL_ACTIONS = 4, 8
TOLERATED_SHORTFALL = 0.05


class PlanSearch:
    """Searches at each step of one episode.

    All that it keeps is one plan, no longer than the farthest horizon. The plan is a proposal, never a
    belief: it is simulated afresh from each new root, so it cannot mislead after a surprise.
    """

    def __init__(self, context: Context) -> None:
        self._context = context
        self._plan: Floats | None = None
        self._plan_ends = False
        self._promised = np.zeros(0)
        self._until_scout = self._n_scouts = self._n_polishes = 0
        self._was_flat = False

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
        path = Path(plan, self._promised, self._plan_ends)
        return Finalists(Ballot(plan[:1], np.zeros(1)), lambda finalist: path)

    def search(self, root: Root) -> Finalists:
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
        flat = self._was_flat = np.ptp(finalists.ballot.values) == 0
        self._until_scout = 0 if flat else SCOUT_EVERY - 1 if scout_budget else self._until_scout - 1
        if scout_budget and context.remaining > horizon * (settings.n_walkers or 1) and not context.overdue:
            self._n_scouts += 1
            finalists = self._scout(root, min(scout_budget, context.remaining), reach, finalists)
        if context.retrying and not context.overdue:
            finalists = self._retry(root, finalists, int(PLAN_RACE_SHARE * budget))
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
            spare = min(int(POLISH_SHARE * budget), budget - context.settings.least_budget)
            length = shape_search(context, root, budget - spare, horizon)[1]
            self._plan = polish(context, root, self._plan, length, spare, self._n_polishes)
            self._n_polishes += 1
        return self._run(root, budget - (context.spent - before), horizon, self._plan)

    def _run(self, root: Root, budget: int, horizon: int, plan: Floats | None) -> Finalists:
        context = self._context
        swarm = Swarm._guided(root, PlanGuide(context, *shape_search(context, root, budget, horizon), plan))
        # A simulator that turns out to be random needs the rest of the budget for re-tries.
        was_retrying = context.retrying
        while swarm.step() and context.retrying == was_retrying:
            pass
        return swarm._finalists()

    def _scout(self, root: Root, budget: int, reach: int, near: Finalists) -> Finalists:
        """Search `reach` steps ahead, and prefer that result if it beats the near plan's outlook."""
        context = self._context
        far = self._run(root, budget, reach, None)
        near_path, far_path = _best_path(near), _best_path(far)
        reach = max(len(near_path.actions), reach if far_path.ended else len(far_path.actions))
        if context.simulator.random and context.simulator.luck_matters:
            n_tries = min(8, context.remaining // (6 * reach))
            if n_tries < 2:
                return far if np.ptp(near.ballot.values) == 0 else near
            plans = self._stack([near_path.actions, far_path.actions], reach)
            rewards, steps = replay(context, root, plans, n_tries)
            length = len(near_path.actions)
            near_rewards, near_ended = rewards[:length, :, 0].mean(axis=1), bool(steps[:, 0].max() <= length)
            scores = score(context, rewards, steps)[:, 1]
            proven = scores.mean() - 2 * scores.std() / np.sqrt(n_tries)
            if proven <= self._promise(near_rewards, near_ended, reach):
                return near
        else:
            promise = self._promise(near_path.rewards, near_path.ended, reach)
            gain = far.ballot.values.max() - promise
            if gain <= 0:
                # Where walkers die and the survivors score alike, a path known to last longer is the safer.
                lasts = (
                    self._was_flat and far.saw_ending and not far_path.ended and -gain <= 3e-9 * abs(promise)
                )
                return far if lasts else near

        def path(finalist: int) -> Path:
            # Past the point where a path has reached its steady income, the near search does better.
            whole = far.path(finalist)
            outlooks = self._outlooks(whole.rewards, whole.ended, reach)
            settled = outlooks >= outlooks[-1]
            settled[: usual_horizon(context) - 1] = False
            length = len(outlooks) if whole.ended or not settled.any() else int(settled.argmax()) + 1
            return Path(whole.actions[:length], whole.rewards[:length], whole.ended)

        return Finalists(far.ballot, path)

    def _promise(self, rewards: Floats, ended: bool, reach: int) -> float:
        """A near path's best outlook. Its last steps, the least searched, would undersell it."""
        outlooks = self._outlooks(rewards, ended, reach)
        return float(outlooks[-1] if ended else outlooks[len(outlooks) // 3 :].max())

    def _outlooks(self, rewards: Floats, ended: bool, reach: int) -> Floats:
        """(steps,) a path's score at `reach`, if from each step on it kept earning at its recent rate."""
        settings = self._context.settings
        rewards = -rewards if settings.minimize else rewards
        weights = settings.discount ** np.arange(reach)
        if not settings.accumulate_rewards:
            return rewards * weights[: len(rewards)]
        window = max(1, min(len(rewards), usual_horizon(self._context)) // 4)
        rates = np.convolve(rewards, np.full(window, 1 / window))[: len(rewards)]
        rates[-1] *= not ended
        ahead = weights.sum() - weights.cumsum()[: len(rewards)]
        outlooks = (rewards * weights[: len(rewards)]).cumsum() + rates * ahead
        # Rounding must not pass for a gain.
        return np.asarray(outlooks + 1e-9 * abs(outlooks))

    def _retry(self, root: Root, found: Finalists, plan_budget: int) -> Finalists:
        """Race the best plans, then race first actions that share the winner's continuation."""
        context, values = self._context, found.ballot.values
        distinct = np.unique(-values, return_index=True)[1][: RIVAL_PLANS - 1]
        paths = [found.path(int(finalist)) for finalist in distinct]
        if self._plan is not None:
            paths.insert(1, Path(self._plan, self._promised, self._plan_ends))
        # A path that luck ended early may well go on, so every try runs to the search's horizon.
        length = max(usual_horizon(context), *(len(path.actions) for path in paths))
        if context.settings.step_epochs is not None:
            length = shape_search(context, root, context.budget, length)[1]
        plans = self._stack([path.actions for path in paths], min(length, root.steps_left or NO_LIMIT))
        winner = int(race(context, root, plans, plan_budget).argmin())

        first_actions = self._rival_actions(root, plans[0, winner], found.ballot)
        variants = plans[:, [winner]].repeat(len(first_actions), axis=1)
        variants[0] = first_actions
        worth = -race(context, root, variants, context.remaining)
        seats = np.resize(np.argsort(-worth), len(values))
        kept = paths[winner]
        return Finalists(
            Ballot(first_actions[seats], worth[seats]),
            lambda walker: kept._replace(actions=variants[: len(kept.actions), seats[walker]]),
        )

    def _rival_actions(self, root: Root, favourite: Floats, ballot: Ballot) -> Floats:
        """(actions, width) `favourite`, then other allowed first actions: the search's best, then any."""
        context = self._context
        drawn = context.sampler(8 * RIVAL_ACTIONS, 1, context.rng)[0]
        # Luck may have filled the search's top places with one kind of action.
        ranked = ballot.first_actions[np.argsort(-ballot.values)]
        found = ranked[np.sort(np.unique(ranked, axis=0, return_index=True)[1])[: RIVAL_ACTIONS // 2]]
        rows = np.concatenate([favourite[None], found, drawn])
        if root.mask is not None:
            rows = context.codec.obey(np.tile(root.mask, (len(rows), 1)), rows, context.rng)
        firsts = np.unique(Ballot(rows, rows[:, 0]).parties, return_index=True)[1]
        return rows[np.sort(firsts)[:RIVAL_ACTIONS]]

    def _stack(self, plans: list[Floats], length: int) -> Floats:
        """(length, plans, width) `plans`, cut short or filled up with one shared random script."""
        context = self._context
        filler = draw_scripts(context.sampler, length, 1, context.longest_hold(length), context.rng)
        stacked = filler.repeat(len(plans), axis=1)
        for column, plan in enumerate(plans):
            stacked[: len(plan), column] = plan[:length]
        return stacked


def _best_path(finalists: Finalists) -> Path:
    return finalists.path(int(finalists.ballot.values.argmax()))
