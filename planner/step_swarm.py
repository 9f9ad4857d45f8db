"""One decision at a time: search from the root, close the vote, and ask the root model."""

import dataclasses
from collections.abc import Hashable
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np

from stepswarm.planner.arrays import Floats
from stepswarm.planner.context import Context
from stepswarm.planner.graph_search import GraphSearch, action_menu
from stepswarm.planner.guide import PaperGuide
from stepswarm.planner.pace import Pace
from stepswarm.planner.plan_search import PlanSearch
from stepswarm.planner.settings import Settings
from stepswarm.planner.simulator import Root, Simulator
from stepswarm.planner.sizing import decision_budget
from stepswarm.planner.swarm import Finalists, Swarm
from stepswarm.planner.voting import ROOT_MODELS, Ballot, action_keys, close_on_value, tally

# Of two equal rewards the sooner one wins. Otherwise a planner could put its goal off for ever.
MOST_PATIENCE = 1 - 1e-6


@dataclass(frozen=True, eq=False)
class Decision:
    """An action, with its evidence.

    Attributes:
        action: A member of the action space.
        votes: Walkers by first action, most first. A Discrete action is its own key; any other is keyed
            by the tuple of its flattened numbers.
        simulated_steps: All that the decision spent, checks and re-tries included.
        simulator: The simulator's name.
    """

    action: Any
    votes: dict[Hashable, int]
    simulated_steps: int
    simulator: str


def sole_decision(context: Context, row: Floats) -> Decision:
    """The decision for `row` (width,), with a single vote."""
    votes = {action_keys(row[None], context.codec)[0]: 1}
    return Decision(context.codec.decode(row), votes, context.spent, context.simulator.name)


def any_decision(context: Context, root: Root) -> Decision:
    """Any legal action, once episode or budget is over. An autoresetting env needs one to ignore."""
    rows = context.sampler(1, 1, context.rng)[0]
    if root.mask is not None:
        rows = context.codec.obey(root.mask[None], rows, context.rng)
    return sole_decision(context, rows[0])


class StepSwarm:
    """Chooses an action for any root. Between the roots of one episode, it keeps what it has learnt."""

    def __init__(self, simulator: Simulator, settings: Settings | None = None, *, seed: int | None = None):
        settings = settings or Settings()
        if settings.algorithm != "fmc":
            settings = dataclasses.replace(settings, discount=min(settings.discount, MOST_PATIENCE))
        self._context = Context(simulator, settings, seed)
        model = settings.root_model
        self._root_model = ROOT_MODELS[model] if isinstance(model, str) else model
        pools = settings.uses("pooling") and settings.accumulate_rewards
        self._menu = action_menu(self._context) if pools else None
        self._pace = Pace(self._context)
        self.reset()

    def reset(self) -> None:
        """Forget the episode. `decide` does so itself when a root does not follow the last one."""
        self._plans = PlanSearch(self._context)
        self._graph: GraphSearch | None = None
        self._first_root: Root | None = None
        self._last_root: Root | None = None
        self._until_search = 0

    @property
    def spent(self) -> int:
        """Simulated steps of the last decision, even if an error cut it short."""
        return self._context.spent

    def decide(self, root: Root, *, spent: int = 0) -> Decision:
        """Choose an action at `root`. `spent` steps of this decision's budget are already gone."""
        context, settings = self._context, self._context.settings
        context.open_account(decision_budget(settings, context.simulator), spent)
        if root.steps_left == 0 or context.remaining == 0:
            self.reset()
            return any_decision(context, root)
        self._enter(root)

        found = self._follow(root) if self._until_search > 0 else None
        self._until_search = settings.replan_every - 1 if found is None else self._until_search - 1
        if found is None:
            self._pace.start(root)
            found = self._search(root)
            self._pace.stop()
        ballot = found.ballot if isinstance(found, Finalists) else found

        sources = (
            close_on_value(ballot, context.rng) if settings.uses("closing") else np.arange(len(ballot.values))
        )
        closed = Ballot(ballot.first_actions[sources], ballot.values[sources])
        chosen = self._elect(closed)
        if isinstance(found, Finalists):
            self._plans.keep(found.path(int(sources[chosen])))
        action = context.codec.decode(closed.first_actions[chosen])
        return Decision(action, tally(closed, context.codec, chosen), context.spent, context.simulator.name)

    def _search(self, root: Root) -> Finalists | Ballot:
        context = self._context
        if context.settings.algorithm == "fmc":
            swarm = Swarm._guided(root, PaperGuide(context, context.remaining, root.steps_left))
            swarm.run()
            return swarm._finalists()
        if self._graph is not None and (pooled := self._graph.search(root)) is not None:
            return pooled
        self._graph = None
        return self._plans.search(root)

    def _follow(self, root: Root) -> Finalists | Ballot | None:
        """What the last search says about `root`, if it can still be trusted."""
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
        first, last = self._first_root, self._last_root
        if first is None or last is None or (root.key is None) != (last.key is None):
            return False
        if root.elapsed is not None and last.elapsed is not None:
            return root.elapsed > 0 and root.elapsed >= last.elapsed
        # With no clock, a return to the start or a state never foreseen is taken for a new episode.
        if root.key is not None and root.key == first.key:
            return False
        return self._graph is None or self._graph.knows(root)

    def _elect(self, ballot: Ballot) -> int:
        chosen: object = self._root_model(ballot, self._context.rng)
        if not isinstance(chosen, Integral) or not 0 <= int(chosen) < len(ballot.values):
            raise ValueError(
                f"root_model must return a walker's index below {len(ballot.values)}, not {chosen!r}"
            )
        return int(chosen)
