"""Deciding where states repeat: walkers sample transitions, and pooled values rank the first actions."""

import functools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from stepswarm.planner.graph import graph as graphs
from stepswarm.planner.graph.backups import back_up
from stepswarm.planner.graph.guide import MAX_ACTIONS, GraphGuide
from stepswarm.planner.graph.parts import can_share, merge_part, new_part
from stepswarm.planner.racing.offers import Offer
from stepswarm.planner.sampling.samplers import SpaceSampler
from stepswarm.planner.settings import sources
from stepswarm.planner.settings.context import NO_LIMIT, Context
from stepswarm.planner.settings.sizing import near_horizon, plain_budget
from stepswarm.planner.simulation.simulator import Root
from stepswarm.planner.support.arrays import Flags, Floats, Integers
from stepswarm.planner.support.errors import UserValueError
from stepswarm.planner.swarm.history import Path
from stepswarm.planner.swarm.islands import count_islands, run_islands, unite_coverages
from stepswarm.planner.swarm.search import Coverage, Finalists, Search
from stepswarm.planner.swarm.tree import Tree
from stepswarm.planner.vote.voting import Ballot


@dataclass(frozen=True)
class GraphTuning:
    # The share of the first budget that tests whether states repeat. The rest can still find a plan.
    test_share: float = 0.25
    # If a larger share of the explorers' steps finds a new state, a table pools too little.
    most_discoveries: float = 0.4
    # So it does if a step finds more untried actions than this, as it could never catch up with them.
    most_new_actions: int = 16
    # Tries of the average action, above which no network could be more precise than the table.
    ample_tries: int = 256


TUNING = GraphTuning()


def _no_path(finalist: int) -> Path:
    raise LookupError("a pooled value belongs to no one path")


def action_menu(context: Context) -> Floats | None:
    """(actions, width) the actions that walkers can take, or None if they are too many to pool."""
    if isinstance(context.sampler, SpaceSampler):
        return context.codec.all_rows(MAX_ACTIONS)
    menu = np.unique(context.sampler(16 * MAX_ACTIONS, 1, context.rng)[0], axis=0)
    return menu if len(menu) <= MAX_ACTIONS else None


class GreedyPolicy(NamedTuple):
    """A `PartialPolicy` that takes each node's best of `menu` (actions, width).

    Attributes:
        choices: (nodes,) one more than that action's place, or 0 where there is none.
    """

    graph: graphs.Graph
    menu: Floats
    choices: Integers

    def __call__(self, times: Integers, keys: Integers | None) -> tuple[Floats, Flags]:
        nodes = np.zeros(len(times), np.int64) if keys is None else graphs.locate_all(self.graph, keys)
        choices = self.choices[np.minimum(nodes, len(self.choices) - 1)] - 1
        return self.menu[choices], choices >= 0

    def frozen(self) -> "GreedyPolicy":
        """One that further sampling leaves as it is. The last entry stands for all later nodes."""
        return self._replace(choices=np.append(self.choices[: self.graph.sizes[graphs.NODES] + 1], 0))


class TableSource:
    """Searches at each step of one episode, for as long as states are seen to repeat.

    It keeps a `Graph`. That holds sampled facts about the simulator, which stay true whatever action
    the user plays.
    """

    name = sources.TABLE

    def __init__(self, context: Context, menu: Floats) -> None:
        self._context = context
        self._menu = menu
        self._entries = np.ascontiguousarray(context.codec.mask_entries(menu))
        self._graph = graphs.empty_graph(len(menu), context.simulator.n_states)
        self._repeats: bool | None = None
        self._most_discoveries = min(TUNING.most_discoveries, TUNING.most_new_actions / len(menu))
        self._growing = True
        self._is_ample = context.simulator.n_states is not None
        self._coverage = Coverage(0, 0, 0)

    @property
    def is_ample(self) -> bool:
        """Whether it is a known table, or has so many tries of each action that no regression could help."""
        if not self._is_ample and self._repeats:
            tries = self._graph.pairs[: self._graph.sizes[graphs.NODES] + 1, :, graphs.TRIES]
            self._is_ample = tries.sum() >= TUNING.ample_tries * np.count_nonzero(tries)
        return self._is_ample

    def knows(self, root: Root) -> bool:
        """Whether any walker has been where `root` is."""
        return self._node(root) != graphs.UNKNOWN

    def _node(self, root: Root) -> int:
        assert root.key is not None
        return graphs.locate(self._graph, int(root.key), False)

    def offers(self, root: Root) -> list[Offer]:
        """The greedy policy; or nothing if states do not repeat, which costs at most a trial to find out."""
        with self._context.limited(plain_budget(self._context)):
            found = self._search(root)
        return [] if found is None else [Offer(self.name, sources.SEARCH, None, found.policy, found)]

    def _search(self, root: Root) -> Finalists | None:
        context = self._context
        settings = self._context.settings
        if graphs.is_crowded(self._graph):
            self._graph = graphs.empty_graph(len(self._menu), context.simulator.n_states)
        few_states = (context.simulator.n_states or NO_LIMIT) <= max(context.budget, 4096)
        if self._repeats is None and not few_states:
            spare = context.remaining - settings.least_budget
            trial = min(int(TUNING.test_share * context.remaining), spare)
            self._repeats = trial >= 16 and self._sample(root, trial, False)[1] <= self._most_discoveries
        if self._repeats is False:
            return None

        first_actions, discovery_rate = self._sample(root, context.remaining, True)
        self._repeats = few_states or discovery_rate <= self._most_discoveries
        self._growing = discovery_rate > 0
        return self._rank(root, first_actions, self._coverage)

    def follow(self, root: Root) -> Finalists | None:
        """The ballot from what is already pooled; or None unless every action at `root` has been tried."""
        node = self._node(root)
        n_tried = np.count_nonzero(self._graph.pairs[node, :, graphs.TRIES])
        if not self._repeats or n_tried < max(1, self._graph.nodes[node, graphs.ALLOWED]):
            return None
        return self._rank(root, np.zeros(0, np.int64), self._coverage._replace(tree=None))

    def route(self, root: Root, action: Floats, tree: Tree) -> Integers:
        """Nodes of the last search's `tree` along the way that `action` (width,) is likeliest to open."""
        first = int((self._menu == action).all(axis=1).argmax())
        nodes: list[int] = []
        endings = np.zeros(0, dtype=np.int64)
        for key, choice in graphs.likely_route(self._graph, self._node(root), first):
            here = (tree._keys == key) & ~tree.ended
            if not here.any():
                return np.array(nodes)
            nodes.append(int(here.argmax()))
            taken = (tree.actions == self._menu[choice]).all(axis=1) & (choice >= 0)
            endings = np.flatnonzero(tree.ended & here[tree.parents] & taken)
        return np.append(nodes, endings[np.argsort(tree.rewards[endings])[-1:]])

    def _rank(self, root: Root, carried: Integers, coverage: Coverage) -> Finalists:
        """The walkers that `carried` these first actions vote. The worst clone onto any that none carried."""
        discount = self._context.settings.discount
        actions, values, errors, is_whole = back_up(self._graph, self._node(root), root.steps_left, discount)
        ranking = (-values).argsort()
        if root.mask is not None:
            # A mask from `info` may forbid what was tried in the same state before.
            ranking = ranking[root.mask[self._entries[actions[ranking]]].all(axis=1)]
        if len(ranking) == 0:
            raise UserValueError("action_mask allows none of the actions that the sampler draws")
        counts = np.bincount(carried, minlength=len(self._menu))[actions[ranking]]
        voters = np.append(ranking, ranking.repeat(np.maximum(0, counts - 1)))
        voters = np.resize(voters, len(carried) or len(voters))
        ballot = Ballot(self._menu[actions[voters]], values[voters])
        expected = (self._context.settings.sign * ballot.values).item
        found = Finalists(ballot, _no_path, expected, coverage, errors=functools.partial(errors, voters))
        greedy = GreedyPolicy(self._graph, self._menu, self._graph.nodes[:, graphs.POLICY])
        return found._replace(policy=greedy, source=sources.TABLE, is_whole=is_whole and not root.is_cut)

    def _sample(self, root: Root, budget: int, as_given: bool) -> tuple[Integers, float]:
        """Add to the graph. Returns the walkers' first actions, and the explorers' rate of discovery."""
        context = self._context
        settings = self._context.settings
        n_walkers, n_epochs = (settings.n_walkers, settings.step_epochs) if as_given else (None, None)
        # Depth finds new states; once there are none, width is cheaper.
        depth = near_horizon(budget) * (2 if self._growing and as_given else 1)
        n_walkers = n_walkers or max(1, min(budget // (n_epochs or depth), context.simulator.most_states))
        n_epochs = n_epochs or max(1, budget // n_walkers)
        whole = self._graph

        def sample(
            context: Context, count: int, graph: graphs.Graph
        ) -> tuple[graphs.Graph, Coverage, GraphGuide]:
            guide = GraphGuide(context, root, graph, (self._menu, self._entries), count, n_epochs)
            search = Search(root, guide)
            search.finish()
            return graph, search.coverage(), guide

        n_islands = count_islands(context, n_walkers)
        # While there are states to find, each walker has to know at once what all the others have seen.
        is_alone = n_islands == 1 or self._growing or not whole.pairs[self._node(root), :, graphs.TRIES].any()
        if is_alone or not can_share(whole, n_walkers * n_epochs, n_islands):
            _, self._coverage, guide = sample(context, n_walkers, whole)
            return guide.first_actions, guide.discovery_rate
        islands = run_islands(context, n_walkers, lambda own, count: sample(own, count, new_part(whole)))
        parts, coverages, guides = zip(*islands, strict=True)
        for part in parts:
            merge_part(whole, part)
        self._coverage = unite_coverages(coverages)
        first_actions = np.concatenate([guide.first_actions for guide in guides])
        return first_actions, max(guide.discovery_rate for guide in guides)
