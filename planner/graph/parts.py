"""Islands cannot write to one graph at once. So each samples into its own part, to be merged later."""

import numpy as np

from stepswarm.planner.graph import graph as g
from stepswarm.planner.support.compiler import in_place

SPARE_EDGES = 256


def can_share(graph: g.Graph, n_steps: int, n_parts: int) -> bool:
    """Whether parts are cheap beside `n_steps` of sampling, and `graph` is sure to have room for them all."""
    n_nodes, n_actions = graph.rewards.shape
    room = _edges_in_part(graph)
    fits = min(n_nodes * n_nodes * n_actions, graph.sizes[g.EDGES] + n_parts * room + 1) <= len(graph.edges)
    return bool(fits and n_parts * (n_nodes * n_actions + room) <= n_steps)


def new_part(graph: g.Graph) -> g.Graph:
    """The nodes of `graph`, with their visits and best actions, but none of its samples."""
    pairs = np.zeros_like(graph.pairs)
    pairs[:, :, g.NEXT_TURN] = graph.pairs[:, :, g.NEXT_TURN]
    room = _edges_in_part(graph)
    sizes = np.array([graph.sizes[g.NODES], 0])
    sums = np.zeros((2, *graph.rewards.shape))
    edges = np.zeros((room, 3), dtype=np.int64)
    known = graph.table.copy(), graph.nodes.copy()
    return g.Graph(sizes, *known, pairs, sums[0], sums[1], edges, np.zeros(room))


def _edges_in_part(graph: g.Graph) -> int:
    return int(2 * graph.sizes[g.EDGES] + SPARE_EDGES)


@in_place
def merge_part(graph: g.Graph, part: g.Graph) -> None:
    """Add all the samples of `part`; or none, if it ran out of room and so left out the rare outcomes."""
    if part.sizes[g.EDGES] + 1 == len(part.edges):
        return
    for own in range(1, part.sizes[g.NODES] + 1):
        node = g.node_of(graph, part.nodes[own, g.KEY], True)
        if node == g.UNKNOWN:
            continue
        for column in (g.ALLOWED, g.TURN):
            graph.nodes[node, column] = part.nodes[own, column]
        for action in range(graph.pairs.shape[1]):
            graph.pairs[node, action, g.NEXT_TURN] = part.pairs[own, action, g.NEXT_TURN]
            edge = part.pairs[own, action, g.FIRST_EDGE]
            while edge != g.UNKNOWN:
                reached = part.edges[edge, g.TARGET]
                count = part.edges[edge, g.COUNT]
                key = part.nodes[reached, g.KEY]
                target = g.UNKNOWN if reached == g.UNKNOWN else g.node_of(graph, key, True)
                shared = g.edge_to(graph, np.uint32(node), np.uint32(action), np.uint32(target))
                graph.edges[shared, g.COUNT] += count
                graph.edge_rewards[shared] += part.edge_rewards[edge]
                graph.nodes[target, g.VISITS] += count
                edge = part.edges[edge, g.NEXT_EDGE]
            graph.pairs[node, action, g.TRIES] += part.pairs[own, action, g.TRIES]
            graph.rewards[node, action] += part.rewards[own, action]
            graph.squares[node, action] += part.squares[own, action]
