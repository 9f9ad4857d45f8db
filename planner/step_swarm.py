"""One decision at a time: the sources make offers, the offers race, and the winning walkers vote."""

import dataclasses
import functools
import math
import time
from contextlib import AbstractContextManager, nullcontext
from numbers import Integral
from typing import Any

import numpy as np

from stepswarm.planner.decision import Decision, Outlook, any_decision, rank_candidates
from stepswarm.planner.episode import Episode
from stepswarm.planner.graph.search import action_menu
from stepswarm.planner.learning.feedback import Feedback
from stepswarm.planner.learning.gait import GaitSource
from stepswarm.planner.learning.memory import Filter
from stepswarm.planner.learning.observer import root_features
from stepswarm.planner.limits.wrappers import Priced
from stepswarm.planner.pace import Pace
from stepswarm.planner.runs.root_walker import Callback, Drive, RootWalker, Run
from stepswarm.planner.settings import sources
from stepswarm.planner.settings.context import Context
from stepswarm.planner.settings.settings import MAX_DISCOUNT, Settings
from stepswarm.planner.simulation.simulator import Root, Simulator
from stepswarm.planner.standalone.shortlist import Shortlist
from stepswarm.planner.support.arrays import Floats, Stored, part
from stepswarm.planner.support.checks import check_flag
from stepswarm.planner.support.errors import UserTypeError, UserValueError
from stepswarm.planner.support.penalties import shown
from stepswarm.planner.support.threads import one_blas_thread
from stepswarm.planner.swarm.guide import FMCGuide
from stepswarm.planner.swarm.search import Finalists, Search
from stepswarm.planner.swarm.values import is_whole
from stepswarm.planner.vote.voting import ROOT_MODELS, Ballot, close_on_value, tally


class StepSwarm:
    """Chooses an action for any root. It keeps what it learns from one root, and one episode, to the next.

    Attributes:
        shortlist: The policies that it has learnt.
        start: A frozen simulator, and the root at which the last episode or training began.
        opening: The outlook of the decision there, if it made one.
    """

    start: tuple[Simulator, Root] | None
    opening: Outlook | None
    _only_improving = False
    _until_search = 0

    def __init__(self, simulator: Simulator, settings: Settings | None = None, *, seed: int | None = None):
        settings = settings or Settings()
        if settings.algorithm != "fmc":
            settings = dataclasses.replace(settings, discount=min(settings.discount, MAX_DISCOUNT))
        self._context = Context(simulator, settings, seed)
        model = settings.root_model
        self._root_model = ROOT_MODELS[model] if isinstance(model, str) else model
        self._menu = action_menu(self._context) if settings.uses("table") else None
        self._pace = Pace(self._context)
        self.restore({})

    def decide(self, root: Root, *, spent: int = 0) -> Decision:
        """Choose an action at `root`. `spent` steps of this decision's budget are already gone."""
        context = self._context
        root = root.within(context.settings.horizon)
        episode = self._enter(root)
        episode.open_budget(root, spent)
        with episode.shielding.applied(root) as shielded, self._thread_limit():
            decision = self._decide(episode, shielded)
        if decision.outlook is not None:
            if episode.is_at_start:
                self.start = context.simulator.frozen(), root
                self.opening = decision.outlook
            # Under limits on costs a first decision is repeated, and is no more worth keeping than others.
            self.shortlist.note(
                context.total, episode.is_at_start and not isinstance(context.simulator, Priced)
            )
        return decision

    def _decide(self, episode: Episode, root: Root) -> Decision:
        context = self._context
        if root.steps_left == 0 or context.remaining == 0:
            self.reset()
            return any_decision(context, root)
        if self._until_search > 0 and (found := episode.follow(root)) is not None:
            self._until_search -= 1
            return self._vote(episode, root, found)

        self._until_search = context.settings.replan_every - 1
        self._pace.start(root)
        if context.settings.algorithm == "fmc":
            found = self._search_as_published(root)
        else:
            offers = episode.offers(root)
            found = episode.race(root, offers)
        self._pace.stop()
        return self._vote(episode, root, found)

    def restore(self, stored: Stored) -> None:
        """Start from what `stored` gave. Raises `ValueError` or `LookupError` if it does not fit."""
        self._gait = GaitSource(self._context, part("skill", stored))
        self._kept = {name: array for name, array in stored.items() if not name.startswith("controller")}
        self._episode: Episode | None = None
        # The learners read this only in a decision, but damage has to show now.
        Filter.restored(part("memory", stored), self._context.codec)
        best = Feedback.restored(stored, self._context.codec) if stored else None
        self.shortlist = Shortlist(self._policies, best)
        self.start = None
        self.opening = None
        self.reset()

    def stored(self) -> Stored:
        """All that has been learnt. The policy alone is the one chosen, or else the latest."""
        portfolio = self._episode and self._episode.portfolio
        if not (policies := self.shortlist.candidates()):
            return {}
        return (
            self._kept
            | self._gait.stored()
            | (portfolio.stored() if portfolio else {})
            | policies[0].stored()
        )

    def _policies(self) -> list[Feedback]:
        portfolio = self._episode and self._episode.portfolio
        return portfolio.policies() if portfolio else self._gait.policies()

    def train(self, root: Root, budget: int, seconds: float, most_steps: float = 0) -> None:
        """Learn from `root` within `budget`; or within `most_steps`, if whole episodes are searched."""
        context = self._context
        root = root.within(context.settings.horizon)
        context.set_budget(budget)
        context.deadline = time.perf_counter() + seconds
        episode = self._episode
        if episode is None or root.state is not episode.last_root.state:
            episode = self._enter(root)
        self.begin_at(root)
        with self._thread_limit():
            episode.prepare(root, most_steps, seconds)
        self.shortlist.note(context.total, False)

    def _thread_limit(self) -> AbstractContextManager[None]:
        """Only noise brings matrix products. A simulator that is not compiled may need threads of its own."""
        simulator = self._context.simulator
        return one_blas_thread() if simulator.random and simulator.is_quick else nullcontext()

    def begin_at(self, root: Root) -> None:
        """Measure the learnt policies from `root` from now on."""
        self.start = self._context.simulator.frozen(), root.within(self._context.settings.horizon)
        self.opening = None
        self.shortlist.choice = None

    def reset(self) -> None:
        """Forget the episode, but not the policies and values. `decide` does so itself at a new one."""
        portfolio = self._episode and self._episode.portfolio
        if portfolio:
            self.shortlist.close()
        # Each episode finds its own multipliers for costs, and an old policy would be slow to follow them.
        if portfolio and not isinstance(self._context.simulator, Priced):
            self._kept = self._kept | portfolio.stored()
        self._episode = None
        self._gait.reset()
        self._until_search = 0

    def features(self, root: Root) -> Floats:
        """(1, features) what a network reads of `root`."""
        return root_features(self._context, root)

    @property
    def spent(self) -> int:
        """Simulated steps of the last decision, even if an error cut it short."""
        return self._context.total

    def _enter(self, root: Root) -> Episode:
        if self._episode is None or not self._episode.goes_on_at(root):
            self.reset()
            self._episode = Episode(self._context, root, self._menu, self._gait, self._kept)
        self._episode.last_root = root
        return self._episode

    def _search_as_published(self, root: Root) -> Finalists:
        with self._context.charged_to(sources.PLAN):
            search = Search(root, FMCGuide(self._context, self._context.remaining, root.steps_left))
            search.finish()
        return search.finalists()

    def _vote(self, episode: Episode, root: Root, found: Finalists) -> Decision:
        """The walkers clone on value alone, and the root model picks one of them."""
        context = self._context
        ballot = self._allowed(root, found.ballot)
        count = len(ballot.values)
        parents = np.arange(count)
        closed = ballot
        if context.settings.uses("closing"):
            parents, closed = close_on_value(ballot, context.rng)
        chosen: Any = self._root_model(closed, context.rng)
        if not isinstance(chosen, (int, Integral)) or not 0 <= int(chosen) < count:
            raise UserValueError(f"root_model must return a walker's index below {count}, not {chosen!r}")
        winner = int(parents[int(chosen)])
        first = ballot.first_actions[winner]
        intention = episode.adopt(root, found, winner, first)

        expected = shown(found.expected(winner))
        # No later reward could make up for a forbidden state.
        is_known = math.isinf(expected) or self._is_whole(root, found, winner)
        errors = found.errors if context.simulator.random else functools.partial(np.zeros, count)
        ranking = context.codec, ballot, context.settings.sign, winner, expected, errors
        return Decision(
            action=context.codec.decode(first),
            votes=tally(closed, context.codec, int(chosen)),
            simulated_steps=context.total,
            simulator=context.simulator.name,
            depth=found.coverage.depth,
            ended_share=found.coverage.ended_share,
            expected_return=expected if is_known else None,
            tree=found.coverage.tree,
            _rank=functools.partial(rank_candidates, *ranking),
            outlook=Outlook(context.simulator.frozen(), root, intention),
            source=found.source,
            _charges=context.charges,
        )

    def _is_whole(self, root: Root, found: Finalists, winner: int) -> bool:
        if found.is_whole is not None:
            return found.is_whole
        path = found.path(winner)
        # Where every step pays, a plan that ends early is only the longest that has been found so far.
        is_cut_short = path.ended and len(path.rewards) != root.steps_left and found.source == sources.PLAN
        if is_cut_short and len(path.rewards) > 1 and (self._context.settings.sign * path.rewards > 0).all():
            return False
        return is_whole(self._context, root, len(path.rewards), not path.ended)

    def _allowed(self, root: Root, ballot: Ballot) -> Ballot:
        """`ballot`, with each action as the simulator repairs it."""
        parties, _, actions = ballot._unique
        rows = self._context.simulator.allowed(root, actions)
        return ballot if rows is actions else Ballot(rows[parties], ballot.values)

    def run(
        self,
        start: Root | RootWalker | None = None,
        *,
        max_epochs: int | None = None,
        reward_limit: float | None = None,
        show_pbar: bool = False,
        report_interval: int = 1,
        callback: Callback | None = None,
    ) -> Run:
        """Decide and move a root walker, again and again, in the simulator alone.

        Args:
            start: By default, the present state of the simulator's env, which is not changed.
            max_epochs: The most decisions. By default, the episode's time limit, or else 1,000.
            reward_limit: Stop once the score is at least this; under `minimize`, at most.
            show_pbar, report_interval: Show progress, and update it every so many epochs.
            callback: Called as `callback(root_walker, decision)` after each epoch. True stops the run.
        """
        if not (start is None or isinstance(start, (Root, RootWalker))):
            raise UserTypeError(f"start must be a Root or a RootWalker, not {type(start).__name__}")
        context = self._context
        own = self._context.simulator
        start = start or own.capture()
        walker = start if isinstance(start, RootWalker) else RootWalker(start, start.observation)
        context.simulator, root = own.exact_twin(walker.root)
        try:
            seen = walker.observation
            seen = context.simulator.observe(root.state)[0] if seen is None else seen
            walker = dataclasses.replace(walker, root=root, observation=seen)
            self.reset()
            drive = Drive(context, walker, self._choose_move, self.reset, self._only_improving)
            return drive.run(max_epochs, reward_limit, show_pbar, report_interval, callback)
        finally:
            context.simulator = own
            self.reset()

    def _choose_move(self, root: Root) -> tuple[Decision, Floats]:
        decision = self.decide(root)
        return decision, self._context.codec.encode(decision.action)[None]


class StepToBest(StepSwarm):
    """A `StepSwarm` whose `run` moves the root walker along the best walker's whole path at each epoch.

    In a stochastic simulator it takes that walker's actions, and does not inherit its luck.

    Args:
        only_improving: Stay put, unless the move would better the root walker's score.
    """

    def __init__(
        self,
        simulator: Simulator,
        settings: Settings | None = None,
        *,
        seed: int | None = None,
        only_improving: bool = False,
    ) -> None:
        settings = settings or Settings()
        # Pooled values belong to no walker's path, and a plan that is walked at once leaves nothing to keep.
        without = (*settings.without, "table", "warm_start", "actor", "critic")
        settings = dataclasses.replace(settings, root_model="best", without=without)
        super().__init__(simulator, settings, seed=seed)
        self._only_improving = check_flag("only_improving", only_improving)

    def _choose_move(self, root: Root) -> tuple[Decision, Floats]:
        decision = self.decide(root)
        assert self._episode is not None
        assert self._episode.path is not None
        return decision, self._episode.path.actions
