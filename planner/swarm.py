"""The swarm: walkers move, finished paths are banked, and the unfit become copies of the fit."""

from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np

from stepswarm.planner.arrays import Flags, Floats, Integers, kernel
from stepswarm.planner.cloning import choose_sources, culled
from stepswarm.planner.context import Context
from stepswarm.planner.guide import Guide, PaperGuide
from stepswarm.planner.history import Bank, History, Path
from stepswarm.planner.plan_guide import PlanGuide
from stepswarm.planner.settings import Settings
from stepswarm.planner.simulator import Outcome, Root, Simulator
from stepswarm.planner.sizing import MAX_STATE_BYTES, decision_budget, far_horizon, shape_search
from stepswarm.planner.voting import Ballot
from stepswarm.planner.walkers import Walkers


class Finalists(NamedTuple):
    """What a search puts to the vote, with a way to get the path behind each entry of the ballot.

    Attributes:
        saw_ending: Whether any walker met the end of its episode.
        starts: (walkers, features) where the search's first epoch led.
        ends: (finalists, features) where each path stands, unless it has ended.
    """

    ballot: Ballot
    path: Callable[[int], Path]
    saw_ending: bool = False
    starts: Floats | None = None
    ends: Floats | None = None

    def best_path(self) -> Path:
        return self.path(int(self.ballot.values.argmax()))


class Swarm:
    """One search from `root`, run at once or an epoch at a time.

    Attributes:
        walkers: The walkers as they stand.
    """

    def __init__(
        self, simulator: Simulator, root: Root, settings: Settings | None = None, *, seed: int | None = None
    ) -> None:
        context = Context(simulator, settings or Settings(), seed)
        if root.steps_left == 0:
            raise ValueError("the root's episode is over: it has no steps left")
        budget = decision_budget(context.settings, simulator)
        context.open_account(budget)
        if context.settings.algorithm == "fmc":
            guide: Guide = PaperGuide(context, budget, root.steps_left)
        else:
            guide = PlanGuide(context, *shape_search(context, root, budget, far_horizon(budget)), plan=None)
        self._start(root, guide)

    @classmethod
    def _guided(cls, root: Root, guide: Guide) -> Self:
        """A swarm within a planner's decision, on that planner's random streams and account."""
        swarm = cls.__new__(cls)
        swarm._start(root, guide)
        return swarm

    def _start(self, root: Root, guide: Guide) -> None:
        context = guide.context
        context.check_mask(root)
        if guide.n_walkers * root.state.nbytes > MAX_STATE_BYTES:
            raise ValueError(
                f"n_walkers={guide.n_walkers:,} states of {root.state.nbytes:,} bytes each would pass "
                f"the limit of {MAX_STATE_BYTES >> 30} GB"
            )
        self._guide, self._context, self._spent_before = guide, context, context.spent
        self._steps_left = root.steps_left
        self._history = History()
        self._first_features = self._last_features = np.zeros((guide.n_walkers, 0))
        self._bank = Bank(guide.n_walkers, context.codec.width)
        self.walkers = Walkers(root, guide.n_walkers, context.codec.width)

    @property
    def epoch(self) -> int:
        """Epochs run so far."""
        return len(self._history)

    @property
    def simulated_steps(self) -> int:
        return self._context.spent - self._spent_before

    def step(self) -> bool:
        """Run one epoch. Returns False, and does nothing, once epochs, budget, time or walkers run out."""
        guide, context, walkers, epoch = self._guide, self._context, self.walkers, self.epoch
        settings = context.settings
        if epoch >= guide.n_epochs or (epoch > 0 and context.overdue):
            return False

        actions, wanted = guide.propose(walkers)
        if walkers.masks is not None:
            actions = guide.obey(walkers.masks, actions[0])[None]
        lengths, total = _allot(
            wanted, len(actions), walkers.times, walkers.ended, guide.horizon, context.remaining
        )
        if total == 0:
            return False
        outcome = context.advance(walkers.states, actions, lengths, guide.noise(len(actions)))
        walkers.absorb(actions, outcome, guide.horizon, settings)
        if context.simulator.estimates or context.simulator.step_seconds is not None:
            self._add_estimates(outcome, epoch + 1 == guide.n_epochs or context.remaining == 0)
        self._history.append(walkers.parents, actions, outcome)
        self._last_features = outcome.features
        if epoch == 0:
            self._first_features = outcome.features
        if settings.uses("banking"):
            self._bank.deposit(walkers.ended, walkers.scores, walkers.first_actions, epoch)

        merits = guide.review(walkers, outcome)
        if settings.uses("cloning"):
            draws = context.rng.random((3, guide.n_walkers))
            standardize = settings.uses("standardizing")
            dropped = culled(merits, walkers.ended) if settings.cull else walkers.ended
            sources = choose_sources(
                merits, outcome.features, dropped, guide.edges, guide.exponents, standardize, draws
            )
        else:
            sources = np.arange(guide.n_walkers)
        guide.recall(walkers, sources)
        walkers.clone(sources)
        return True

    def _add_estimates(self, outcome: Outcome, is_last: bool) -> None:
        """Credit what lies beyond to each walker that the search stops, while its episode goes on."""
        walkers, settings = self.walkers, self._context.settings
        stopped = (walkers.ended | is_last) & ~outcome.ended & (outcome.steps > 0)
        stopped &= walkers.times != self._steps_left
        if stopped.any() and not self._context.simulator.estimates:
            # A jointed body that is still up can be expected to earn as much again.
            walkers.scores[stopped] += max(0, walkers.scores[stopped].mean())
        elif stopped.any():
            weights = settings.discount ** walkers.times[stopped] * (-1 if settings.minimize else 1)
            walkers.scores[stopped] += weights * self._context.simulator.estimate(walkers.states[stopped])

    def run(self) -> Path:
        """Run the remaining epochs, and return the best path."""
        while self.step():
            pass
        return self.best_path()

    def best_path(self) -> Path:
        """The highest-scoring path so far, finished or not."""
        if self.epoch == 0:
            raise RuntimeError("the swarm has no path yet: call step() or run() first")
        return self._finalists().best_path()

    def _finalists(self) -> Finalists:
        """One path for each walker's place: the walker's own, or a better one that finished there."""
        walkers, bank = self.walkers, self._bank
        banked = bank.scores > walkers.scores
        # A walker that the budget never let move carries no action.
        places = np.flatnonzero(banked | (walkers.times > 0))
        ballot = Ballot(
            np.where(banked[:, None], bank.first_actions, walkers.first_actions)[places],
            np.maximum(bank.scores, walkers.scores)[places],
        )

        def path(finalist: int) -> Path:
            place = places[finalist]
            if banked[place]:
                return self._history.path(bank.epochs[place], place)
            return self._history.path(self.epoch - 1, walkers.parents[place])

        ends = self._last_features[walkers.parents[places]]
        return Finalists(ballot, path, self._history.has_ending(), self._first_features, ends)


@kernel
def _allot(
    wanted: Integers, most: int, times: Integers, ended: Flags, horizon: int, budget: int
) -> tuple[Integers, int]:
    """The steps that each walker may take, within the horizon and the budget, and their total."""
    lengths, total = np.zeros(len(wanted), dtype=np.int64), 0
    for walker in range(len(wanted)):
        if not ended[walker]:
            lengths[walker] = min(wanted[walker], most, horizon - times[walker], budget - total)
            total += lengths[walker]
    return lengths, total
