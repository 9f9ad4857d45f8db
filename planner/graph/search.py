"""Deciding where states repeat: walkers sample transitions, and pooled values rank the first actions."""

from typing import NamedTuple

import numpy as np

from stepswarm.planner.graph import graph as graphs
from stepswarm.planner.graph.backups import back_up
from stepswarm.planner.graph.guide import MAX_ACTIONS, GraphGuide
from stepswarm.planner.graph.parts import can_share, merge_part, new_part
from stepswarm.planner.sampling.samplers import SpaceSampler
from stepswarm.planner.settings.context import NO_LIMIT, Context
from stepswarm.planner.settings.sizing import near_horizon
from stepswarm.planner.simulation.simulator import Root
from stepswarm.planner.support.arrays import Floats, Integers
from stepswarm.planner.swarm.islands import count_islands, run_islands, unite_surveys
from stepswarm.planner.swarm.search import Search, Survey
from stepswarm.planner.swarm.tree import Tree
from stepswarm.planner.vote.voting import Ballot

TRIAL_SHARE = 0.25
MOST_DISCOVERIES = 0.4  # States repeat if no more than this share of explorers' steps find a new one.


def action_menu(context: Context) -> Floats | None:
    """(actions, width) the actions that walkers can take, or None if they are too many to pool."""
    if isinstance(context.sampler, SpaceSampler):
        return context.codec.all_rows(MAX_ACTIONS)
    menu = np.unique(context.sampler(16 * MAX_ACTIONS, 1, context.rng)[0], axis=0)
    return menu if len(menu) <= MAX_ACTIONS else None


class Pooled(NamedTuple):
    """The first actions with their pooled values, and the last search that sampled for them."""

    ballot: Ballot
    survey: Survey


class GraphSearch:
    """Searches at each step of one episode, for as long as states are seen to repeat.

    It keeps a `Graph`. That holds sampled facts about the simulator, which stay true whatever action
    the user plays.
    """

    def __init__(self, context: Context, menu: Floats) -> None:
        self._context, self._menu = context, menu
        self._entries = np.ascontiguousarray(context.codec.mask_entries(menu))
        self._graph = graphs.empty_graph(len(menu), context.simulator.n_states)
        self._repeats: bool | None = None
        self._growing = True
        self._survey = Survey(0, 0, 0)

    def knows(self, root: Root) -> bool:
        """Whether any walker has been where `root` is."""
        return self._node(root) != graphs.UNKNOWN

    def _node(self, root: Root) -> int:
        assert root.key is not None
        return graphs.locate(self._graph, int(root.key), False)

    def search(self, root: Root) -> Pooled | None:
        """The ballot; or None if states do not repeat, which costs at most a trial to find out."""
        context, settings = self._context, self._context.settings
        if graphs.is_crowded(self._graph):
            self._graph = graphs.empty_graph(len(self._menu), context.simulator.n_states)
        few_states = (context.simulator.n_states or NO_LIMIT) <= max(context.budget, 4096)
        if self._repeats is None and not few_states:
            trial = min(int(TRIAL_SHARE * context.remaining), context.remaining - settings.least_budget)
            self._repeats = trial >= 16 and self._sample(root, trial, False)[1] <= MOST_DISCOVERIES
        if self._repeats is False:
            return None

        n_walkers, discovery_rate = self._sample(root, context.remaining, True)
        self._repeats = few_states or discovery_rate <= MOST_DISCOVERIES
        self._growing = discovery_rate > 0
        return Pooled(self._ballot(root, self._node(root), n_walkers), self._survey)

    def follow(self, root: Root) -> Pooled | None:
        """The ballot from what is already pooled; or None unless every action at `root` has been tried."""
        node = self._node(root)
        n_tried = np.count_nonzero(self._graph.pairs[node, :, graphs.TRIES])
        if not self._repeats or n_tried < max(1, self._graph.nodes[node, graphs.ALLOWED]):
            return None
        return Pooled(self._ballot(root, node, int(n_tried)), self._survey._replace(tree=None))

    def route(self, root: Root, action: Floats, tree: Tree) -> Integers:
        """Nodes of the last search's `tree` along the way that `action` (width,) is likeliest to open."""
        steps = graphs.likely_route(
            self._graph, self._node(root), int((self._menu == action).all(axis=1).argmax())
        )
        nodes: list[int] = []
        endings = np.zeros(0, dtype=np.int64)
        for key, choice in steps:
            here = (tree._keys == key) & ~tree.ended
            if not here.any():
                return np.array(nodes)
            nodes.append(int(here.argmax()))
            taken = (tree.actions == self._menu[choice]).all(axis=1) & (choice >= 0)
            endings = np.flatnonzero(tree.ended & here[tree.parents] & taken)
        return np.append(nodes, endings[np.argsort(tree.rewards[endings])[-1:]])

    def _ballot(self, root: Root, node: int, n_seats: int) -> Ballot:
        actions, values = back_up(self._graph, node, root.steps_left, self._context.settings.discount)
        ranking = (-values).argsort()
        if root.mask is not None:
            # A mask from `info` may forbid what was tried in the same state before.
            ranking = ranking[root.mask[self._entries[actions[ranking]]].all(axis=1)]
        if len(ranking) == 0:
            raise ValueError("action_mask allows none of the actions that the sampler draws")
        seats = ranking[np.arange(n_seats) % len(ranking)]
        return Ballot(self._menu[actions[seats]], values[seats])

    def _is_exploring(self, root: Root) -> bool:
        """While there are states to find, each walker has to know at once what all the others have seen."""
        return self._growing or not self._graph.pairs[self._node(root), :, graphs.TRIES].any()

    def _sample(self, root: Root, budget: int, as_given: bool) -> tuple[int, float]:
        """Add to the graph. Returns the number of walkers, and the explorers' rate of discovery."""
        context, settings = self._context, self._context.settings
        n_walkers, n_epochs = (settings.n_walkers, settings.step_epochs) if as_given else (None, None)
        # Depth finds new states; once there are none, width is cheaper.
        depth = near_horizon(budget) * (2 if self._growing and as_given else 1)
        n_walkers = n_walkers or max(1, min(budget // (n_epochs or depth), context.simulator.most_states))
        n_epochs, whole = n_epochs or max(1, budget // n_walkers), self._graph

        def sample(context: Context, count: int, graph: graphs.Graph) -> tuple[graphs.Graph, Survey, float]:
            guide = GraphGuide(context, root, graph, self._menu, self._entries, count, n_epochs)
            search = Search(root, guide)
            search.finish()
            return graph, search.survey(), guide.discovery_rate

        n_islands = count_islands(context, n_walkers)
        if (
            n_islands == 1
            or self._is_exploring(root)
            or not can_share(whole, n_walkers * n_epochs, n_islands)
        ):
            _, self._survey, discovery_rate = sample(context, n_walkers, whole)
            return n_walkers, discovery_rate
        islands = run_islands(
            context, n_walkers, lambda branch, count: sample(branch, count, new_part(whole))
        )
        parts, surveys, rates = zip(*islands, strict=True)
        for part in parts:
            merge_part(whole, part)
        self._survey = unite_surveys(surveys)
        return n_walkers, max(rates)
