"""Islands cannot write to one graph at once. So each samples into its own part, to be merged later."""

import numpy as np

from stepswarm.planner.graph.graph import (
    ALLOWED,
    COUNT,
    EDGES,
    FIRST_EDGE,
    KEY,
    NEXT_EDGE,
    NEXT_TURN,
    NODES,
    TARGET,
    TRIES,
    TURN,
    UNKNOWN,
    VISITS,
    Graph,
    edge_to,
    node_of,
)
from stepswarm.planner.support.compiler import in_place

SPARE_EDGES = 256


def can_share(graph: Graph, n_steps: int, n_parts: int) -> bool:
    """Whether parts are cheap beside `n_steps` of sampling, and `graph` is sure to have room for them all."""
    n_nodes, n_actions = graph.rewards.shape
    room = _edges_in_part(graph)
    fits = min(n_nodes * n_nodes * n_actions, graph.sizes[EDGES] + n_parts * room + 1) <= len(graph.edges)
    return bool(fits and n_parts * (n_nodes * n_actions + room) <= n_steps)


def new_part(graph: Graph) -> Graph:
    """The nodes of `graph`, with their visits and best actions, but none of its samples."""
    pairs = np.zeros_like(graph.pairs)
    pairs[:, :, NEXT_TURN] = graph.pairs[:, :, NEXT_TURN]
    return Graph(
        np.array([graph.sizes[NODES], 0]),
        graph.table.copy(),
        graph.nodes.copy(),
        pairs,
        np.zeros_like(graph.rewards),
        np.zeros((_edges_in_part(graph), 3), dtype=np.int64),
    )


def _edges_in_part(graph: Graph) -> int:
    return int(2 * graph.sizes[EDGES] + SPARE_EDGES)


@in_place
def merge_part(graph: Graph, part: Graph) -> None:
    """Add all the samples of `part`; or none, if it ran out of room and so left out the rare outcomes."""
    if part.sizes[EDGES] + 1 == len(part.edges):
        return
    for own in range(1, part.sizes[NODES] + 1):
        node = node_of(graph, part.nodes[own, KEY], True)
        if node == UNKNOWN:
            continue
        graph.nodes[node, ALLOWED], graph.nodes[node, TURN] = part.nodes[own, ALLOWED], part.nodes[own, TURN]
        for action in range(graph.pairs.shape[1]):
            graph.pairs[node, action, NEXT_TURN] = part.pairs[own, action, NEXT_TURN]
            edge = part.pairs[own, action, FIRST_EDGE]
            while edge != UNKNOWN:
                reached, count = part.edges[edge, TARGET], part.edges[edge, COUNT]
                target = UNKNOWN if reached == UNKNOWN else node_of(graph, part.nodes[reached, KEY], True)
                shared = edge_to(graph, np.uint32(node), np.uint32(action), np.uint32(target))
                graph.edges[shared, COUNT] += count
                graph.nodes[target, VISITS] += count
                edge = part.edges[edge, NEXT_EDGE]
            graph.pairs[node, action, TRIES] += part.pairs[own, action, TRIES]
            graph.rewards[node, action] += part.rewards[own, action]
