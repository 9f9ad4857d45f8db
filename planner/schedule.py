"""How an episode's budget is shared out: over decisions, and in each over the sources.

A source that wins is worked on at every decision, and one that loses ever more seldom.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from stepswarm.planner.limits.wrappers import Priced
from stepswarm.planner.racing.offers import Offer
from stepswarm.planner.settings import sources
from stepswarm.planner.settings.context import NO_LIMIT, Context
from stepswarm.planner.settings.sizing import TUNING as SIZING
from stepswarm.planner.settings.sizing import plain_budget
from stepswarm.planner.simulation.simulator import Root


@dataclass(frozen=True)
class ScheduleTuning:
    # The most decisions that a losing source sits out, since the state may come to favour it.
    longest_pause: int = 15
    # The share of a budget for a search that has rivals. While a network warms up, the search gets the rest.
    search_share: float = 0.7
    # The share for the race between offers. The same share of a large round of training goes on it.
    evaluation_share: float = 0.1
    # The share of what is then left that goes on training, at first. The last race gets the rest.
    training_share: float = 0.9
    # Steps of training after which that share is halved, since the gains then shrink.
    halving_steps: int = 600_000
    # The share of each later default budget that a new network takes at once, as early learning pays longest.
    loan_share: float = 0.55
    # The most steps that it takes in that way on a quick simulator, which is about two seconds' worth.
    largest_loan: int = 1_500_000
    # The most default budgets in a decision while a network warms up, on a slow simulator. More would stall.
    warmup_budgets: int = 4
    # The fewest budgets in a gait's loan, since a short episode's gait is no easier to learn.
    least_gait_budgets: int = 300
    # What fitting the networks costs, for each step of training.
    training_nanoseconds: float = 300.0
    # Steps of further training between two races, which choose the learner to train.
    training_chunk: int = 2**18
    # With fewer steps, a race between offers tells nothing.
    least_race: int = 8


TUNING = ScheduleTuning()


class Schedule:
    """That of the episode that begins at `root`.

    Attributes:
        winner: The offer that won the last race.
        has_raced: Whether a policy has ever been among the offers.
    """

    def __init__(self, context: Context, root: Root) -> None:
        self._context = context
        self.winner: Offer | None = None
        self.has_raced = False
        self._n_races = 0
        self._pauses: dict[str, int] = {}
        self._due_at: dict[str, int] = {}
        self._first_left = root.steps_left
        self._loan = 0
        self._debt = 0
        self._instalment = 0

    def open_budget(
        self, root: Root, budget: int, spent: int, network_is_new: bool, gait_warms_up: bool
    ) -> None:
        """Set the decision's budget from the usual one. Only a default varies. No source can add to it."""
        context = self._context
        settings = context.settings
        simulator = context.simulator
        # What a new network left unspent is not owed.
        self._debt -= min(self._loan, context.remaining)
        self._loan = 0
        if settings.budget is None and settings.time_limit is None:
            repaid = min(self._debt, self._instalment, max(0, budget - spent) * 2 // 3)
            self._debt -= repaid
            budget -= repaid
            # Under limits on costs, the first decision is repeated instead.
            if network_is_new and not (simulator.suggests or isinstance(simulator, Priced)):
                self._borrow(root, budget)
            elif gait_warms_up:
                budget = max(budget, TUNING.warmup_budgets * simulator.default_budget)
        context.set_budget(budget + self._loan, spent)

    def _borrow(self, root: Root, budget: int) -> None:
        """Under noise a network is learnt for a part of the episode, and with none for all of it."""
        context = self._context
        horizon = SIZING.learning_horizon if context.luck_matters else SIZING.endless_steps
        n_later = min(root.steps_left or NO_LIMIT, horizon) - 1
        most = TUNING.largest_loan
        if context.luck_matters and not context.simulator.is_quick:
            most = (TUNING.warmup_budgets - 1) * budget
        self._instalment = min(int(TUNING.loan_share * budget), most // max(1, n_later))
        self._loan = n_later * self._instalment
        if not context.luck_matters:
            self._loan = max(self._loan, min(n_later, TUNING.least_gait_budgets) * budget)
        self._debt = self._loan

    @property
    def has_loan(self) -> bool:
        return self._loan > 0

    @contextmanager
    def spending_loan(self) -> Iterator[None]:
        """The loan is the block's whole budget. The decision then goes on with its usual one."""
        context = self._context
        loan = self._loan
        self._loan = 0
        context.budget -= loan
        with context.apart(loan, is_extra=True):
            yield
            self._debt -= context.remaining

    @property
    def usual_left(self) -> int:
        """What is left of the budget, apart from a loan, which is for training alone."""
        return self._context.remaining - self._loan

    def search_budget(self, has_rivals: bool, is_warming_up: bool) -> int:
        """The steps for a search over plans or the table."""
        context = self._context
        if not has_rivals:
            return self.usual_left
        share = 1 - TUNING.search_share if is_warming_up else TUNING.search_share
        return max(min(int(share * self.usual_left), plain_budget(context)), context.settings.least_budget)

    def evaluation_budget(self, will_train: bool) -> int:
        """The steps for a race between offers."""
        context = self._context
        steps = self.usual_left // 2
        if will_train or not context.simulator.suggests:
            steps = min(int(TUNING.evaluation_share * (context.budget - self._loan)), steps // 2)
        return min(max(steps, TUNING.least_race), context.remaining)

    def training_budget(self, root: Root, experience: int, evaluation: int) -> int:
        """The steps for training, after so many of `evaluation`. It pays most at the start."""
        left = min(1, root.steps_left / self._first_left) if root.steps_left and self._first_left else 1
        share = TUNING.training_share * left / (1 + (experience / TUNING.halving_steps) ** 2)
        return int(share * max(0, self.usual_left - evaluation)) + self._loan

    def is_due(self, key: str) -> bool:
        return self._due_at.get(key, 0) <= self._n_races

    def is_losing(self, key: str) -> bool:
        return self._pauses.get(key, 0) > 0

    def in_order(self, offers: list[Offer]) -> list[Offer]:
        """`offers`, with the incumbent first: the user's policy, or else the last to win. A plan is never."""
        last = self.winner and self.winner.key
        return sorted(
            offers,
            key=lambda offer: (
                offer.source != sources.POLICY,
                offer.source == sources.PLAN,
                offer.key != last,
            ),
        )

    def note(self, winner: Offer) -> None:
        self.winner = winner._replace(finalists=None)

    def credit(self, offers: list[Offer], winner: Offer) -> None:
        """Close a decision. A loser sits out 0, 1, 3, 7 and then 15 of the next."""
        self.note(winner)
        self.has_raced |= any(offer.tail is not None for offer in offers)
        self._n_races += 1
        for key in {offer.key for offer in offers}:
            pause = 0 if key == winner.key else self._pauses.get(key, 0)
            self._due_at[key] = self._n_races + pause
            self._pauses[key] = 0 if key == winner.key else min(2 * pause + 1, TUNING.longest_pause)
