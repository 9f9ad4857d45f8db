"""The guide for states that repeat: walkers take one step at a time, and pool what they meet.

Explorers clone towards rarely visited states. Followers are ε-greedy rollouts that restart from the root.
"""

from typing import Any, NamedTuple

import numpy as np

from stepswarm.planner.graph import graph as g
from stepswarm.planner.graph.graph import UNKNOWN
from stepswarm.planner.sampling.samplers import SpaceSampler
from stepswarm.planner.settings.context import NO_LIMIT, Context
from stepswarm.planner.simulation.simulator import Outcome, Root
from stepswarm.planner.support.arrays import Flags, Floats, Integers, Places
from stepswarm.planner.support.compiler import in_place, with_methods
from stepswarm.planner.support.errors import UserValueError
from stepswarm.planner.support.random_numbers import Stream, fill_uniform, logarithm, new_stream
from stepswarm.planner.swarm.cloning import Group
from stepswarm.planner.swarm.guide import Guide
from stepswarm.planner.swarm.history import NO_PARENT
from stepswarm.planner.swarm.walkers import Walkers

MAX_ACTIONS = 1024
NO_ACTION = MAX_ACTIONS  # For a walker whose mask forbade its choice.
Menu = tuple[Floats, Integers]  # The fields `menu` and `entries` of `Pooling`.
NO_MASKS = np.zeros((1, 0), dtype=np.bool_)


class GraphGuideTuning(NamedTuple):
    """A tuple, so that kernels can read it."""

    # One group clones towards rare states, and the other samples the greedy policy.
    groups: tuple[Group, ...] = ((1, 2, 0), (1, 0, 0))
    # The probability that the second group takes the best known action. Other actions need samples too.
    greedy_probability: float = 0.8


TUNING = GraphGuideTuning()


@with_methods
class Pooling(NamedTuple):
    """The core of a `GraphGuide`. Each array is (walkers,), unless a shape is given.

    Attributes:
        menu: (actions, width) all that walkers may take.
        entries: (actions, components) the entries of a mask that must allow each action.
        sign: -1 under `minimize`.
        lifetimes: The time at which a follower starts again.
        places, targets, choices: The node where each walker stands, the one it moved to, and by which action.
        actions, lengths: (1, walkers, width) and ones, as `propose` returns them.
        numbers: Scratch: draws, and then novelty.
        discoveries: (2,) the explorers' steps that found a new state, and all of their steps.
        first_actions: The choices of the first epoch.
    """

    graph: g.Graph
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
    first_actions: Integers

    def propose(self, walkers: Any, epoch: int) -> tuple[Floats, Integers]:
        _choose(self)
        for walker in range(len(self.choices) if epoch == 0 else 0):
            self.first_actions[walker] = self.choices[walker]
        return self.actions, self.lengths

    def rate(self, walkers: Any, outcome: Any) -> tuple[Floats, Floats]:
        _pool(self, outcome.keys, outcome.rewards, outcome.steps, outcome.ended, outcome.masks)
        return self.numbers, walkers.features

    def restart(self, walkers: Any, sources: Integers) -> None:
        _restart(self, sources, walkers.records.times, walkers.records.ended)


class GraphGuide(Guide):
    """Steers `n_walkers` from `root` by the actions on `menu`, and adds what they meet to `graph`."""

    core_obeys = True

    def __init__(
        self, context: Context, root: Root, graph: g.Graph, menu: Menu, n_walkers: int, n_epochs: int
    ) -> None:
        super().__init__(context, TUNING.groups, n_walkers, n_epochs, root.steps_left or NO_LIMIT)
        assert root.key is not None
        context.check_mask(root)
        rng = context.rng
        entries = menu[1]
        node = g.locate(graph, int(root.key), True)
        mask = NO_MASKS[0] if root.mask is None else root.mask
        g.link_actions(graph, node, mask.copy(), entries, rng.random())
        # Log-uniform lifetimes put most samples near the root, where they matter most.
        lifetimes = n_epochs ** rng.random(n_walkers)
        n_explorers = int(self.cloning.edges[1])
        rules = context.settings.sign, node, n_explorers, lifetimes, new_stream(rng)
        places = np.full((3, n_walkers), node, np.uint32)
        room = np.empty((1, n_walkers, context.codec.width))
        arrays: list[Any] = [room, np.ones(n_walkers, np.int64), np.empty(n_walkers), np.zeros(2, np.int64)]
        self.first_actions = np.zeros(n_walkers, np.int64)
        arrays.append(self.first_actions)
        self._pooling = Pooling(graph, menu[0], entries, *rules, places[0], places[1], places[2], *arrays)
        # Only a user's sampler can leave a walker with no allowed action on the menu.
        self.core = self._pooling if isinstance(context.sampler, SpaceSampler) else None

    @property
    def discovery_rate(self) -> float:
        """The share of the explorers' steps that reached a state not seen before."""
        n_found, n_steps = self._pooling.discoveries.tolist()
        return float(n_found / max(1, n_steps))

    def draw(self, walkers: Walkers, epoch: int) -> tuple[Floats, Integers]:
        return self._pooling.propose(walkers, epoch)

    def propose(self, walkers: Walkers, epoch: int) -> tuple[Floats, Integers]:
        actions, lengths = super().propose(walkers, epoch)
        if walkers.masks is not None:
            self._pooling.choices[(actions != self._pooling.actions).any(axis=(0, 2))] = NO_ACTION
        return actions, lengths

    def rate(self, walkers: Walkers, outcome: Outcome) -> tuple[Floats, Floats]:
        if outcome.keys is None:
            raise UserValueError(f"the {self.context.simulator.name} simulator gave a key for the root only")
        masks = NO_MASKS if outcome.masks is None else outcome.masks
        return self._pooling.rate(walkers, outcome._replace(masks=masks))

    def restart(self, walkers: Walkers, sources: Integers) -> None:
        self._pooling.restart(walkers, sources)


@in_place
def _choose(pooling: Pooling) -> None:
    """Give each walker the best known action, or else the one whose turn it is where the walker stands."""
    nodes = pooling.graph.nodes
    pairs = pooling.graph.pairs
    draws = pooling.numbers
    fill_uniform(pooling.stream, draws)
    for walker in range(len(draws)):
        node = pooling.places[walker]
        turn = nodes[node, g.TURN]
        favourite = nodes[node, g.POLICY] - 1
        greedy = (
            (walker >= pooling.n_explorers) & (draws[walker] < TUNING.greedy_probability) & (favourite >= 0)
        )
        # Sums stand in for branches, which could not be predicted.
        keep = -np.int64(greedy)
        pooling.choices[walker] = turn + (keep & (favourite - turn))
        nodes[node, g.TURN] = turn + (~keep & (pairs[node, np.uint32(turn), g.NEXT_TURN] - turn))
    for column in range(pooling.menu.shape[1]):
        for walker in range(len(draws)):
            pooling.actions[0, walker, column] = pooling.menu[pooling.choices[walker], column]


@in_place
def _pool(
    pooling: Pooling, keys: Integers, rewards: Floats, steps: Integers, ended: Flags, masks: Flags
) -> None:
    """Record an `Outcome`, and put the novelty of where each walker now stands in `numbers`."""
    graph = pooling.graph
    targets = pooling.targets
    novelty = pooling.numbers
    for walker in range(len(targets)):
        n_known = graph.sizes[g.NODES]
        targets[walker] = target = g.UNKNOWN if ended[walker] else g.node_of(graph, keys[walker], True)
        if graph.sizes[g.NODES] > n_known:
            pooling.discoveries[0] += walker < pooling.n_explorers
            fill_uniform(pooling.stream, novelty[:1])
            g.link_actions(graph, target, masks[min(walker, len(masks) - 1)], pooling.entries, novelty[0])
        origin = pooling.places[walker]
        choice = pooling.choices[walker]
        if origin != UNKNOWN and steps[walker] > 0 and choice != NO_ACTION:
            g.record(graph, origin, choice, pooling.sign * rewards[0, walker], targets[walker], ended[walker])
    pooling.discoveries[1] += pooling.n_explorers
    for walker in range(len(targets)):
        novelty[walker] = graph.nodes[targets[walker], g.VISITS]
    for walker in range(len(targets)):
        novelty[walker] = -logarithm(1 + novelty[walker])


@in_place
def _restart(pooling: Pooling, sources: Integers, times: Integers, ended: Flags) -> None:
    """Restart followers that have ended or grown old, and explorers with nobody living to copy."""
    for walker in range(len(sources)):
        source = np.uint32(sources[walker])
        is_over = ended[walker] | (times[walker] >= pooling.lifetimes[walker])
        target = pooling.targets[source]
        restarts = ended[source] | (is_over & (walker >= pooling.n_explorers))
        sources[walker] = NO_PARENT if restarts else np.int64(source)
        pooling.places[walker] = pooling.root_node if restarts else np.int64(target)
