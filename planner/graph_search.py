"""Deciding where states repeat: walkers sample transitions, and pooled values rank the first actions."""

from typing import NamedTuple

import numpy as np

from stepswarm.planner import graph as graphs
from stepswarm.planner.arrays import Flags, Floats, Integers, kernel
from stepswarm.planner.backups import back_up
from stepswarm.planner.context import NO_LIMIT, Context
from stepswarm.planner.guide import Band, Guide
from stepswarm.planner.history import NO_PARENT
from stepswarm.planner.samplers import SpaceSampler
from stepswarm.planner.simulator import Outcome, Root
from stepswarm.planner.sizing import near_horizon
from stepswarm.planner.swarm import Survey, Swarm
from stepswarm.planner.tree import Tree
from stepswarm.planner.voting import Ballot
from stepswarm.planner.walkers import Walkers

MAX_ACTIONS = 1024
# Explorers clone towards rarely visited states. Followers sample what the best known policy will meet.
EXPLORERS, FOLLOWERS = Band(1, 2, 0), Band(1, 0, 0)
FOLLOWER_GREED = 0.8
TRIAL_SHARE = 0.25
MOST_DISCOVERIES = 0.4  # States repeat if no more than this share of explorers' steps find a new one.


def action_menu(context: Context) -> Floats | None:
    """(actions, width) the actions that walkers can take, or None if they are too many to pool."""
    if isinstance(context.sampler, SpaceSampler):
        return context.codec.all_rows(MAX_ACTIONS)
    menu = np.unique(context.sampler(16 * MAX_ACTIONS, 1, context.rng)[0], axis=0)
    return menu if len(menu) <= MAX_ACTIONS else None


class GraphGuide(Guide):
    """Steers walkers one step at a time, and pools what they meet.

    Attributes:
        discovery_rate: The share of the explorers' steps that reached a state not seen before.
    """

    def __init__(
        self, context: Context, root: Root, graph: graphs.Graph, menu: Floats, n_walkers: int, n_epochs: int
    ) -> None:
        super().__init__(context, (EXPLORERS, FOLLOWERS), n_walkers, n_epochs, root.steps_left or NO_LIMIT)
        self._graph, self._menu, self._entries = graph, menu, context.codec.mask_entries(menu)
        self._n_explorers = int(self.edges[1])
        following = np.arange(n_walkers) >= self._n_explorers
        self._greed = np.where(following, FOLLOWER_GREED, 0.0)
        # Log-uniform lifetimes put most samples near the root, where they matter most.
        self._lifetimes = np.where(following, n_epochs ** context.rng.random(n_walkers), np.inf)
        self._lengths, self._nobody = np.ones(n_walkers, dtype=np.int64), np.zeros(n_walkers, dtype=np.bool_)
        self._no_masks = np.zeros((0, 0), dtype=np.bool_)
        self._sign = -1.0 if context.settings.minimize else 1.0
        self._places = graphs.locate(graph, np.full(n_walkers, root.key), self._nobody, True)
        self.root_node = int(self._places[0])
        self._choices = self._lengths
        self._n_discoveries = self._n_explored = 0

    @property
    def discovery_rate(self) -> float:
        return self._n_discoveries / max(1, self._n_explored)

    def propose(self, walkers: Walkers) -> tuple[Floats, Integers]:
        masks = self._no_masks if walkers.masks is None else walkers.masks
        draws = self.context.rng.random((2, self.n_walkers))
        self._choices = graphs.choose(self._graph, self._places, masks, self._entries, self._greed, draws)
        return self._menu.take(self._choices, axis=0)[None], self._lengths

    def obey(self, masks: Flags, rows: Floats) -> Floats:
        # Only a user's sampler can leave a walker with no allowed action on the menu.
        return rows if self._choices.min() >= 0 else super().obey(masks, rows)

    def review(self, walkers: Walkers, outcome: Outcome) -> Floats:
        if outcome.keys is None:
            raise ValueError(f"the {self.context.simulator.name} simulator gave a key for the root only")
        graph, known = self._graph, int(self._graph.sizes[graphs.NODES])
        origins = self._places * outcome.steps
        self._places = graphs.locate(graph, outcome.keys, outcome.ended, True)
        # Nodes are numbered as they are found, and explorers come first.
        self._n_discoveries += max(0, int(self._places[: self._n_explorers].max()) - known)
        self._n_explored += self._n_explorers
        rewards = self._sign * outcome.rewards[0]
        return graphs.record(graph, origins, self._choices, rewards, outcome.ended, self._places)

    def recall(self, walkers: Walkers, sources: Integers) -> None:
        self._places = _recall(
            sources, self._places, self.root_node, walkers.times, walkers.ended, self._lifetimes
        )


@kernel
def _recall(
    sources: Integers, places: Integers, root: int, times: Integers, ended: Flags, lifetimes: Floats
) -> Integers:
    """Restart followers that have ended or grown old, and explorers with nobody living to copy."""
    new_places = np.full(len(sources), root)
    for walker, source in enumerate(sources):
        following = lifetimes[walker] < np.inf
        if ended[source] or (following and (ended[walker] or times[walker] >= lifetimes[walker])):
            sources[walker] = NO_PARENT
        else:
            new_places[walker] = places[source]
    return new_places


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
        self._graph = graphs.empty_graph(len(menu), context.simulator.n_states)
        self._repeats: bool | None = None
        self._growing = True
        self._survey = Survey(0, 0.0)

    def knows(self, root: Root) -> bool:
        """Whether any walker has been where `root` is."""
        return self._node(root) != graphs.UNKNOWN

    def _node(self, root: Root) -> int:
        return int(graphs.locate(self._graph, np.full(1, root.key), np.zeros(1, dtype=np.bool_), False)[0])

    def search(self, root: Root) -> Pooled | None:
        """The ballot; or None if states do not repeat, which costs at most a trial to find out."""
        context, settings = self._context, self._context.settings
        if graphs.is_crowded(self._graph):
            self._graph = graphs.empty_graph(len(self._menu), context.simulator.n_states)
        few_states = (context.simulator.n_states or NO_LIMIT) <= max(context.budget, 4096)
        if self._repeats is None and not few_states:
            trial = min(int(TRIAL_SHARE * context.remaining), context.remaining - settings.least_budget)
            self._repeats = (
                trial >= 16 and self._sample(root, trial, False).discovery_rate <= MOST_DISCOVERIES
            )
        if self._repeats is False:
            return None

        guide = self._sample(root, context.remaining, True)
        self._repeats = few_states or guide.discovery_rate <= MOST_DISCOVERIES
        self._growing = guide.discovery_rate > 0
        if not self._graph.pairs[guide.root_node, :, graphs.TRIES].any():
            raise ValueError("action_mask allows none of the actions that the sampler draws")
        return Pooled(self._ballot(root, guide.root_node, guide.n_walkers), self._survey)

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
        seats = np.resize(np.argsort(-values), n_seats)
        return Ballot(self._menu[actions[seats]], values[seats])

    def _sample(self, root: Root, budget: int, as_given: bool) -> GraphGuide:
        context, settings = self._context, self._context.settings
        n_walkers, n_epochs = (settings.n_walkers, settings.step_epochs) if as_given else (None, None)
        # Depth finds new states; once there are none, width is cheaper.
        depth = near_horizon(budget) * (2 if self._growing and as_given else 1)
        n_walkers = n_walkers or max(1, budget // (n_epochs or depth))
        guide = GraphGuide(
            context, root, self._graph, self._menu, n_walkers, n_epochs or max(1, budget // n_walkers)
        )
        swarm = Swarm._guided(root, guide)
        while swarm.step():
            pass
        self._survey = swarm._survey()
        return guide
