"""The guide for states that repeat: walkers take one step at a time, and pool what they meet."""

from typing import Any, NamedTuple

import numpy as np

from stepswarm.planner.arrays import Flags, Floats, Integers, Places
from stepswarm.planner.chance import Stream, fill_uniform, logarithm, new_stream
from stepswarm.planner.compiler import in_place, with_methods
from stepswarm.planner.context import NO_LIMIT, Context
from stepswarm.planner.graph import (
    ALLOWED,
    NODES,
    POLICY,
    PROPOSED,
    UNKNOWN,
    VISITS,
    Graph,
    locate,
    node_of,
    record,
)
from stepswarm.planner.guide import Band, Guide
from stepswarm.planner.history import NO_PARENT
from stepswarm.planner.samplers import SpaceSampler
from stepswarm.planner.simulator import Outcome, Root
from stepswarm.planner.walkers import Walkers

ACTION_BITS = 10
MAX_ACTIONS = 2**ACTION_BITS
NO_ACTION = MAX_ACTIONS  # For a walker whose mask allows nothing on the menu.
# Explorers clone towards rarely visited states. Followers sample what the best known policy will meet.
EXPLORERS, FOLLOWERS = Band(1, 2, 0), Band(1, 0, 0)
FOLLOWER_GREED = 0.8  # The chance that one takes the best known action.


@with_methods
class Pooling(NamedTuple):
    """The core of a `GraphGuide`. Each array is (walkers,), unless a shape is given.

    Attributes:
        menu: (actions, width)
        entries: (actions, components) the entries of a mask that must allow each action.
        sign: -1 under `minimize`.
        lifetimes: The time at which a follower starts again.
        places, targets, choices: The node where each walker stands, the one it moved to, and by which action.
        actions, lengths: (1, walkers, width) and ones, as `propose` returns them.
        numbers: (2, walkers) scratch: draws, and then novelty.
        discoveries: (2,) the explorers' steps that found a new state, and all of their steps.
    """

    graph: Graph
    menu: Floats
    entries: Integers
    sign: float
    root_node: int
    n_explorers: int
    lifetimes: Floats
    stream: Stream
    places: Places
    targets: Places
    choices: Places
    actions: Floats
    lengths: Integers
    numbers: Floats
    discoveries: Integers

    def propose(self, walkers: Any, epoch: int) -> tuple[Floats, Integers]:
        _choose(self, walkers.masks)
        return self.actions, self.lengths

    def review(self, walkers: Any, outcome: Any) -> tuple[Floats, Floats]:
        _pool(self, outcome.keys, outcome.rewards, outcome.steps, outcome.ended)
        return self.numbers[0], walkers.features

    def recall(self, walkers: Any, sources: Integers) -> None:
        _recall(self, sources, walkers.records.times, walkers.records.ended)


class GraphGuide(Guide):
    """Steers `n_walkers` from `root` by the actions on `menu`, and adds what they meet to `graph`."""

    def __init__(
        self, context: Context, root: Root, graph: Graph, menu: Floats, n_walkers: int, n_epochs: int
    ) -> None:
        super().__init__(context, (EXPLORERS, FOLLOWERS), n_walkers, n_epochs, root.steps_left or NO_LIMIT)
        assert root.key is not None
        self.root_node = locate(graph, np.int64(root.key), True)
        places = np.full((3, n_walkers), self.root_node, dtype=np.uint32)
        self._pooling = Pooling(
            graph,
            menu,
            np.ascontiguousarray(context.codec.mask_entries(menu)),
            -1.0 if context.settings.minimize else 1.0,
            self.root_node,
            int(self.cloning.edges[1]),
            # Log-uniform lifetimes put most samples near the root, where they matter most.
            n_epochs ** context.rng.random(n_walkers),
            new_stream(context.rng),
            *places,
            np.empty((1, n_walkers, context.codec.width)),
            np.ones(n_walkers, dtype=np.int64),
            np.empty((2, n_walkers)),
            np.zeros(2, dtype=np.int64),
        )
        # Only a user's sampler can leave a walker with no allowed action on the menu.
        self.core = self._pooling if isinstance(context.sampler, SpaceSampler) else None

    @property
    def discovery_rate(self) -> float:
        """The share of the explorers' steps that reached a state not seen before."""
        n_found, n_steps = self._pooling.discoveries.tolist()
        return float(n_found / max(1, n_steps))

    def draft(self, walkers: Walkers, epoch: int) -> tuple[Floats, Integers]:
        _choose(self._pooling, np.zeros((0, 0), dtype=np.bool_) if walkers.masks is None else walkers.masks)
        return self._pooling.actions, self._pooling.lengths

    def review(self, walkers: Walkers, outcome: Outcome) -> tuple[Floats, Floats]:
        if outcome.keys is None:
            raise ValueError(f"the {self.context.simulator.name} simulator gave a key for the root only")
        return self._pooling.review(walkers, outcome)

    def recall(self, walkers: Walkers, sources: Integers) -> None:
        self._pooling.recall(walkers, sources)


@in_place
def _choose(pooling: Pooling, masks: Flags) -> None:
    """Give each walker an allowed action: the best known one, or else the least tried.

    `masks` is (walkers, choices). With no columns, it allows all.
    """
    nodes, pairs, entries = pooling.graph.nodes, pooling.graph.pairs, pooling.entries
    n_actions, n_components = len(entries), entries.shape[1] if masks.shape[1] else 0
    greeds, turns = pooling.numbers[0], pooling.numbers[1]
    fill_uniform(pooling.stream, greeds)
    fill_uniform(pooling.stream, turns)
    for walker in range(len(turns)):
        node, greedy = (
            pooling.places[walker],
            (walker >= pooling.n_explorers) & (greeds[walker] < FOLLOWER_GREED),
        )
        favourite, turn = nodes[node, POLICY] * greedy - 1, int(turns[walker] * n_actions)
        # The lowest rank wins: it holds the tries, then a random turn to break ties, then the action.
        lowest, n_allowed = NO_LIMIT, 0
        for action in range(n_actions):
            allowed = True
            for component in range(n_components):
                allowed &= masks[walker, np.uint32(entries[action, component])]
            turn = (turn + 1) * (turn + 1 < n_actions)
            tries = (pairs[node, action, PROPOSED] + 1) * (action != favourite)
            rank = (tries << ACTION_BITS | turn) << ACTION_BITS | action
            lowest, n_allowed = min(lowest, rank | NO_LIMIT * (not allowed)), n_allowed + allowed
        choice = np.uint32(lowest & (MAX_ACTIONS - 1))
        # Counted at once, so that walkers on the same node spread over its actions.
        pairs[node, choice, PROPOSED] += n_allowed > 0
        nodes[node, ALLOWED], pooling.choices[walker] = n_allowed, choice if n_allowed else NO_ACTION
    for column in range(pooling.menu.shape[1]):
        for walker in range(len(turns)):
            pooling.actions[0, walker, column] = pooling.menu[pooling.choices[walker] % MAX_ACTIONS, column]


@in_place
def _pool(pooling: Pooling, keys: Integers, rewards: Floats, steps: Integers, ended: Flags) -> None:
    """Record an `Outcome`, and put the novelty of where each walker now stands in `numbers[0]`."""
    graph, targets, novelty = pooling.graph, pooling.targets, pooling.numbers[0]
    for walker in range(len(targets)):
        n_known = graph.sizes[NODES]
        targets[walker] = UNKNOWN if ended[walker] else node_of(graph, keys[walker], True)
        if graph.sizes[NODES] > n_known and walker < pooling.n_explorers:
            pooling.discoveries[0] += 1
        origin, choice = pooling.places[walker], pooling.choices[walker]
        if origin != UNKNOWN and steps[walker] > 0 and choice != NO_ACTION:
            record(graph, origin, choice, pooling.sign * rewards[0, walker], targets[walker], ended[walker])
    pooling.discoveries[1] += pooling.n_explorers
    for walker in range(len(targets)):
        novelty[walker] = graph.nodes[targets[walker], VISITS]
    for walker in range(len(targets)):
        novelty[walker] = -logarithm(1 + novelty[walker])


@in_place
def _recall(pooling: Pooling, sources: Integers, times: Integers, ended: Flags) -> None:
    """Restart followers that have ended or grown old, and explorers with nobody living to copy."""
    for walker in range(len(sources)):
        source, is_over = (
            np.uint32(sources[walker]),
            ended[walker] | (times[walker] >= pooling.lifetimes[walker]),
        )
        restarts, target = (
            ended[source] | (is_over & (walker >= pooling.n_explorers)),
            pooling.targets[source],
        )
        sources[walker] = NO_PARENT if restarts else np.int64(source)
        pooling.places[walker] = pooling.root_node if restarts else np.int64(target)
