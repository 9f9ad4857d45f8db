"""The sampled graph, a transposition table: an episode's simulated steps, pooled by state and action.

A lucky transition counts once among all the tries of its action, however often the walker that made
it is cloned. Values are backed up over the observed frequencies, for the steps that the episode has left:

    Q[h](s, a) = mean reward + discount * sum over s' of (times s' followed / tries) * V[h - 1](s')
    V[h](s)    = max over the tried a of Q[h](s, a)

An untried action gets a slightly optimistic terminal value, so where nothing better is known, it is tried.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from stepswarm.planner.support.arrays import Flags, Floats, Integers
from stepswarm.planner.support.compiler import in_place, inlined, kernel

MAX_NODES, MAX_PAIRS, MAX_EDGES = 2**17, 2**19, 2**20
UNKNOWN = 0  # The null node and the null edge, so that zeroed arrays are an empty graph.
NODES, EDGES = 0, 1  # Positions in `Graph.sizes`.
# Columns of `Graph.nodes`. ALLOWED counts actions, POLICY is the best one plus one, and TURN the next to try.
KEY, VISITS, ALLOWED, POLICY, TURN = range(5)
NEXT_TURN, TRIES, FIRST_EDGE = range(3)  # Columns of `Graph.pairs`. A node's allowed actions form a ring.
TARGET, COUNT, NEXT_EDGE = range(3)  # Columns of `Graph.edges`.


class Graph(NamedTuple):
    """Arrays of a fixed capacity: at most 60 MB, of which only the part in use is touched.

    Attributes:
        sizes: (2,) how many nodes and edges are in use.
        table: (slots,) a hash table from key to node.
        nodes: (nodes, 5)
        pairs: (nodes, actions, 3)
        rewards, squares: (nodes, actions) rewards and their squares, summed over tries.
        edges: (edges, 3) a linked list for each pair. A try that ended the episode has no edge.
        edge_rewards: (edges,) the part of `rewards` that was earned on each.
    """

    sizes: Integers
    table: Integers
    nodes: Integers
    pairs: Integers
    rewards: Floats
    squares: Floats
    edges: Integers
    edge_rewards: Floats


def empty_graph(n_actions: int, n_states: int | None) -> Graph:
    n_nodes = min(MAX_NODES, MAX_PAIRS // n_actions, 2 * (n_states or MAX_NODES) + 2)
    n_edges = min(MAX_EDGES, n_nodes * n_nodes * n_actions)
    graph = Graph(
        sizes=np.zeros(2, dtype=np.int64),
        table=np.zeros(2 << (n_nodes - 1).bit_length(), dtype=np.int64),
        nodes=np.zeros((n_nodes, 5), dtype=np.int64),
        pairs=np.zeros((n_nodes, n_actions, 3), dtype=np.int64),
        rewards=np.zeros((n_nodes, n_actions)),
        squares=np.zeros((n_nodes, n_actions)),
        edges=np.zeros((n_edges, 3), dtype=np.int64),
        edge_rewards=np.zeros(n_edges),
    )
    # A walker in a state that found no room still tries every action.
    graph.pairs[UNKNOWN, :, NEXT_TURN] = np.arange(1, n_actions + 1) % n_actions
    return graph


def is_crowded(graph: Graph) -> bool:
    """Whether the graph is so full that it would soon have to ignore new states."""
    return bool(graph.sizes[NODES] > 0.9 * len(graph.nodes) or graph.sizes[EDGES] > 0.9 * len(graph.edges))


def likely_route(graph: Graph, node: int, action: int) -> Iterator[tuple[int, int]]:
    """Each key and action on the way, if the best known actions follow, with their likeliest new result."""
    seen = {UNKNOWN}
    while node not in seen:
        seen.add(node)
        yield int(graph.nodes[node, KEY]), action
        counts = {}
        edge = graph.pairs[node, action, FIRST_EDGE]
        while action >= 0 and edge != UNKNOWN:
            target, counts[target], edge = graph.edges[edge].tolist()
        if sum(counts.values()) < graph.pairs[node, action, TRIES] and graph.rewards[node, action] > 0:
            return  # This step can end the episode with a prize.
        node = max(counts.keys() - seen, key=counts.__getitem__, default=UNKNOWN)
        action = int(graph.nodes[node, POLICY]) - 1


@in_place
def locate(graph: Graph, key: int, add: bool) -> int:
    """The node of `key`, added if `add` and there is room; else UNKNOWN."""
    return node_of(graph, key, add)


@kernel
def locate_all(graph: Graph, keys: Integers) -> Integers:
    """(walkers,) the node of each of `keys`, or UNKNOWN."""
    return np.array([node_of(graph, key, False) for key in keys])


@inlined
def node_of(graph: Graph, key: int, add: bool) -> int:
    """`locate`, for a loop."""
    sizes = graph.sizes
    table = graph.table
    nodes = graph.nodes
    last_slot = len(graph.table) - 1
    # Fibonacci hashing, then linear probing.
    slot = np.int64((np.uint64(key) * np.uint64(0x9E3779B97F4A7C15)) >> np.uint64(40)) & last_slot
    while table[slot] != UNKNOWN and nodes[np.uint32(table[slot]), KEY] != key:
        slot = (slot + 1) & last_slot
    if table[slot] == UNKNOWN and add and sizes[NODES] + 1 < len(nodes):
        sizes[NODES] += 1
        table[slot] = sizes[NODES]
        nodes[sizes[NODES], KEY] = key
    return int(table[slot])


@in_place
def link_actions(graph: Graph, node: int, mask: Flags, entries: Integers, draw: float) -> None:
    """Join the actions that `mask` (choices,) allows at `node` in a ring, and start its turns at random.

    `entries` (actions, components) must all be set in `mask` to allow an action. An empty mask allows all.
    """
    n_actions = len(entries)
    n_allowed = 0
    first = 0
    last = 0
    for turn in range(n_actions):
        action = (turn + int(draw * n_actions)) % n_actions
        allowed = True
        for component in range(entries.shape[1] if len(mask) else 0):
            allowed &= mask[entries[action, component]]
        if allowed:
            graph.pairs[node, last, NEXT_TURN] = action
            first = first if n_allowed else action
            last = action
            n_allowed = n_allowed + 1
    graph.pairs[node, last, NEXT_TURN] = graph.nodes[node, TURN] = first
    graph.nodes[node, ALLOWED] = n_allowed


@inlined
def record(
    graph: Graph, origin: np.uint32, action: np.uint32, reward: float, target: np.uint32, ended: bool
) -> None:
    """Pool one transition, if there is room."""
    if not ended:
        edge = edge_to(graph, origin, action, target)
        if edge == UNKNOWN:
            return
        graph.edges[edge, COUNT] += 1
        graph.edge_rewards[edge] += reward
        graph.nodes[target, VISITS] += 1
    graph.pairs[origin, action, TRIES] += 1
    graph.rewards[origin, action] += reward
    graph.squares[origin, action] += reward * reward


@inlined
def edge_to(graph: Graph, origin: np.uint32, action: np.uint32, target: np.uint32) -> np.uint32:
    """The pair's edge to `target`, added if there is room; else UNKNOWN."""
    sizes = graph.sizes
    pairs = graph.pairs
    edges = graph.edges
    edge = np.uint32(pairs[origin, action, FIRST_EDGE])
    while edge != UNKNOWN and edges[edge, TARGET] != target:
        edge = np.uint32(edges[edge, NEXT_EDGE])
    if edge == UNKNOWN and sizes[EDGES] + 1 < len(edges):
        sizes[EDGES] += 1
        edge = np.uint32(sizes[EDGES])
        edges[edge, TARGET], edges[edge, NEXT_EDGE] = target, pairs[origin, action, FIRST_EDGE]
        pairs[origin, action, FIRST_EDGE] = edge
    return edge
