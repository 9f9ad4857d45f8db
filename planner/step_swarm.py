"""One decision at a time: search from the root, clone on value alone, and take the vote."""

import dataclasses
import functools
import time
from numbers import Integral
from typing import Any

import numpy as np

from stepswarm.planner.decision import Decision, Outlook, any_decision, rank_candidates
from stepswarm.planner.forecast.scenarios import Intention
from stepswarm.planner.graph.search import GraphSearch, action_menu
from stepswarm.planner.learning.rollouts import root_features
from stepswarm.planner.learning.search import FeedbackSearch
from stepswarm.planner.limits.wrappers import Priced
from stepswarm.planner.pace import Pace
from stepswarm.planner.plans.search import PlanSearch
from stepswarm.planner.practice.search import PracticeSearch
from stepswarm.planner.runs.root_walker import Callback, Drive, RootWalker, Run
from stepswarm.planner.settings import sources
from stepswarm.planner.settings.context import Context
from stepswarm.planner.settings.settings import MAX_DISCOUNT, Settings
from stepswarm.planner.settings.sizing import TUNING as SIZING
from stepswarm.planner.settings.sizing import decision_budget, plain_budget, usual_horizon
from stepswarm.planner.settings.sources import choose_sources
from stepswarm.planner.simulation.simulator import Root, Simulator
from stepswarm.planner.support.arrays import Floats, Stored, part
from stepswarm.planner.support.checks import check_flag
from stepswarm.planner.support.errors import UserTypeError, UserValueError
from stepswarm.planner.support.penalties import shown
from stepswarm.planner.swarm.guide import FMCGuide
from stepswarm.planner.swarm.history import Path
from stepswarm.planner.swarm.scaling import ActionScale
from stepswarm.planner.swarm.search import Finalists, Script, Search
from stepswarm.planner.vote.voting import ROOT_MODELS, Ballot, close_on_value, tally


class StepSwarm:
    """Chooses an action for any root. It keeps what it learns from one root, and one episode, to the next."""

    _only_improving = False

    def __init__(self, simulator: Simulator, settings: Settings | None = None, *, seed: int | None = None):
        settings = settings or Settings()
        if settings.algorithm != "fmc":
            settings = dataclasses.replace(settings, discount=min(settings.discount, MAX_DISCOUNT))
        self._context = Context(simulator, settings, seed)
        model = settings.root_model
        self._root_model = ROOT_MODELS[model] if isinstance(model, str) else model
        self._menu = action_menu(self._context) if choose_sources(self._context).table else None
        self._pace = Pace(self._context)
        self.restore({})

    def restore(self, stored: Stored) -> None:
        """Start from what `stored` gave. Raises `ValueError` or `LookupError` if it does not fit."""
        self._practice = PracticeSearch(self._context, part("skill", stored))
        self._kept = stored
        self._feedback: FeedbackSearch | None = None
        self.reset()

    def stored(self) -> Stored:
        """All that has been learnt, with the latest policy as the part "controller"."""
        skill = self._practice.skill
        practised = skill.stored() if skill is not None and skill.n_spans else {}
        return self._kept | practised | (self._feedback.stored() if self._feedback else {})

    def train(self, root: Root, budget: int, seconds: float) -> None:
        """Learn from `root`, with no decision."""
        context = self._context
        root = root.within(self._context.settings.horizon)
        context.set_budget(budget)
        context.deadline = time.perf_counter() + seconds
        if self._last_root is None or root.state is not self._last_root.state:
            self._enter(root)
            self._scale.adapt(root)
        if context.luck_matters:
            self._feedback = self._feedback or FeedbackSearch(context, root, self._kept)
            self._feedback.train(root)
        else:
            self._practice.train(root)

    def reset(self) -> None:
        """Forget the episode, but not the policies and values. `decide` does so itself at a new one."""
        self._plans = PlanSearch(self._context)
        self._scale = ActionScale(self._context)
        # Each episode finds its own prices for costs, and an old policy would be slow to follow them.
        if self._feedback is not None and not isinstance(self._context.simulator, Priced):
            self._kept = self._kept | self._feedback.stored()
        self._feedback = None
        self._practice.reset()
        self._graph: GraphSearch | None = None
        self._first_root: Root | None = None
        self._last_root: Root | None = None
        self._path: Path | None = None
        self._until_search = 0

    def features(self, root: Root) -> Floats:
        """(1, features) what a network reads of `root`."""
        return root_features(self._context, root)

    @property
    def spent(self) -> int:
        """Simulated steps of the last decision, even if an error cut it short."""
        return self._context.spent

    def decide(self, root: Root, *, spent: int = 0) -> Decision:
        """Choose an action at `root`. `spent` steps of this decision's budget are already gone."""
        context = self._context
        settings = self._context.settings
        context.set_budget(decision_budget(settings, context.simulator), spent)
        root = root.within(settings.horizon)
        if root.steps_left == 0 or context.remaining == 0:
            self.reset()
            return any_decision(context, root)
        self._enter(root)

        found = None
        if self._until_search > 0:
            with context.charged_to(sources.PLAN):
                found = self._follow(root)
        self._until_search = settings.replan_every - 1 if found is None else self._until_search - 1
        if found is None:
            self._pace.start(root)
            found = self._search(root)
            self._pace.stop()
        return self._vote(root, found)

    def _vote(self, root: Root, found: Finalists) -> Decision:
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
        self._adopt(root, found, winner)
        if self._feedback is not None:
            self._feedback.note(first)

        expected = shown(found.expected(winner))
        errors = found.errors if context.simulator.random else functools.partial(np.zeros, count)
        ranking = context.codec, ballot, context.settings.sign, winner, expected, errors
        return Decision(
            action=context.codec.decode(first),
            votes=tally(closed, context.codec, int(chosen)),
            simulated_steps=context.spent,
            simulator=context.simulator.name,
            depth=found.coverage.depth,
            ended_share=found.coverage.ended_share,
            expected_return=expected,
            tree=found.coverage.tree,
            _rank=functools.partial(rank_candidates, *ranking),
            outlook=Outlook(context.simulator.frozen(), root, self._intention(found, first)),
            source=found.source,
            _charges=context.charges,
        )

    def _allowed(self, root: Root, ballot: Ballot) -> Ballot:
        """`ballot`, with each action as the simulator repairs it."""
        parties, _, actions = ballot._census
        rows = self._context.simulator.allowed(root, actions)
        return ballot if rows is actions else Ballot(rows[parties], ballot.values)

    def _intention(self, found: Finalists, first: Floats) -> Intention:
        """To take `first`, and then what was found; under chance, with a policy in place of the rest."""
        search = self._feedback
        path = self._path if found.advice is None else None
        feedback = search.feedback() if search is not None and self._context.simulator.random else None
        if path is not None and feedback is None:
            return Intention(first, len(path.actions), Script(path.actions))
        # A plan is revised at each step, so all but its start says little of what will be done.
        advice = found.advice if search is None or search.tail is None else None
        return Intention(first, SIZING.learning_horizon, advice, feedback)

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

    def _adopt(self, root: Root, found: Finalists, winner: int) -> None:
        """Keep the winner's plan as the next warm start, and mark it in the search's history."""
        tree = found.coverage.tree
        if self._feedback is not None and self._feedback.tail is not None:
            self._plans.look_further()
        if found.advice is None:
            self._path = found.path(winner)
            self._plans.keep(self._path)
            self._scale.note(self._path.actions)
            if tree is not None:
                tree.chosen = tree._follow(self._path.actions)
        elif tree is not None and self._graph is not None:
            tree.chosen = self._graph.route(root, found.ballot.first_actions[winner], tree)

    def _search(self, root: Root) -> Finalists:
        context = self._context
        if context.settings.algorithm == "fmc":
            with context.charged_to(sources.PLAN):
                search = Search(root, FMCGuide(context, context.remaining, root.steps_left))
                search.finish()
            return search.finalists()
        if choose_sources(context).gait and self._practice.applies(root):
            with context.charged_to(sources.NETWORK):
                found = self._practice.search(root)
            if found is not None:
                return found
        self._scale.adapt(root)
        if self._learns() or choose_sources(context).policy:
            self._feedback = self._feedback or FeedbackSearch(context, root, self._kept)
            return self._feedback.search(root, self._search_plainly, self._learns)
        self._feedback = None
        return self._search_plainly(root)

    def _learns(self) -> bool:
        """Whether a network applies under chance, and could know more than the table does."""
        is_tabulated = self._graph is not None and self._graph.is_ample
        return not is_tabulated and choose_sources(self._context).feedback

    def _search_plainly(self, root: Root) -> Finalists:
        """Over the graph while states repeat, and otherwise over plans."""
        context = self._context
        if self._graph is not None:
            with context.limited(plain_budget(context)), context.charged_to(sources.TABLE):
                pooled = self._graph.search(root)
            if pooled is not None:
                return pooled
        self._graph = None
        with context.charged_to(sources.PLAN):
            if (plan := self._practice.suggest(root, usual_horizon(context))) is not None:
                self._plans.offer(root, plan)
            return self._plans.search(root)

    def _follow(self, root: Root) -> Finalists | None:
        """Reuse the last search, if `root` is a state that it foresaw."""
        if self._feedback is not None and self._feedback.tail is not None:
            return self._feedback.follow(root)
        return self._plans.follow(root) if self._graph is None else self._graph.follow(root)

    def _enter(self, root: Root) -> None:
        if not self._follows(root):
            self.reset()
            self._first_root = root
            if self._menu is not None and root.key is not None:
                self._graph = GraphSearch(self._context, self._menu)
        self._last_root = root

    def _follows(self, root: Root) -> bool:
        """Whether `root` is a later step of the episode in progress."""
        first = self._first_root
        last = self._last_root
        if first is None or last is None or (root.key is None) != (last.key is None):
            return False
        if root.elapsed is not None and last.elapsed is not None:
            # The count stands still in a twin whose state is set, and in an env that only lends its spaces.
            return root.elapsed >= last.elapsed
        # With no clock, a return to the start or a state never foreseen is taken for a new episode.
        if root.key is not None and root.key == first.key:
            return False
        return self._graph is None or self._feedback is not None or self._graph.knows(root)


class StepToBest(StepSwarm):
    """A `StepSwarm` whose `run` moves the root walker along the best walker's whole path at each epoch.

    In a random simulator it takes that walker's actions, and does not inherit its luck.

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
        without = (*settings.without, "pooling", "keeping", "actor", "critic")
        settings = dataclasses.replace(settings, root_model="best", without=without)
        super().__init__(simulator, settings, seed=seed)
        self._only_improving = check_flag("only_improving", only_improving)

    def _choose_move(self, root: Root) -> tuple[Decision, Floats]:
        decision = self.decide(root)
        assert self._path is not None
        return decision, self._path.actions
