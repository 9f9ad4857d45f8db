"""Backing values up over the sampled graph; graph.py gives the equations."""

from typing import NamedTuple

import numpy as np

from stepswarm.planner.graph.graph import (
    ALLOWED,
    COUNT,
    EDGES,
    FIRST_EDGE,
    NEXT_EDGE,
    NODES,
    POLICY,
    TARGET,
    TRIES,
    UNKNOWN,
    Graph,
)
from stepswarm.planner.support.arrays import Flags, Floats, Integers
from stepswarm.planner.support.compiler import kernel

MAX_SWEEPS = 1024
MAX_WORK = 2**26  # Pairs and edges visited in one backup: about a tenth of a second.
CURIOSITY = 1e-3  # What an untried action is worth, as a share of the largest reward.


class Reachable(NamedTuple):
    """The part of a graph that the root leads to, in breadth-first order and packed for sweeping.

    Attributes:
        nodes, depths: (nodes,) each one's number in the graph, and its distance from the root.
        unfinished: (nodes,) whether it has an allowed action that was never tried.
        pair_starts: (nodes + 1,) where its tried pairs begin in the next three arrays.
        actions, rewards: (pairs,) the action, and its mean reward.
        ends: (pairs,) whether a try has ended the episode.
        edge_starts: (pairs + 1,) where a pair's edges begin in the next two arrays.
        targets, shares: (edges,) positions in `nodes`, and how often each followed.
    """

    nodes: Integers
    depths: Integers
    unfinished: Flags
    pair_starts: Integers
    actions: Integers
    rewards: Floats
    ends: Flags
    edge_starts: Integers
    targets: Integers
    shares: Floats


def back_up(graph: Graph, root: int, steps_left: int | None, discount: float) -> tuple[Integers, Floats]:
    """The actions tried at `root`, and their values. Also updates the policy that walkers follow."""
    part = Reachable(*_pack(graph, root))
    if part.pair_starts[1] == 0:
        return part.actions, part.rewards
    horizon = min(
        steps_left or MAX_SWEEPS, MAX_SWEEPS, max(64, MAX_WORK // (len(part.rewards) + len(part.shares)))
    )
    # The typical reward is what a state's best lasting action pays.
    starts = part.pair_starts[:-1][np.diff(part.pair_starts) > 0]
    incomes = np.maximum.reduceat(np.where(part.ends, -np.inf, part.rewards), starts)
    incomes = incomes[np.isfinite(incomes)]
    income = float(np.median(incomes)) if len(incomes) else 0.0
    scale = float(abs(part.rewards).max()) or 1.0

    values, best_pairs = _sweep(part, horizon, discount, income, scale)
    graph.nodes[part.nodes, POLICY] = np.where(best_pairs >= 0, part.actions[best_pairs] + 1, 0)
    return part.actions[: len(values)], values


@kernel
def _pack(
    graph: Graph, root: int
) -> tuple[Integers, Integers, Flags, Integers, Integers, Floats, Flags, Integers, Integers, Floats]:
    n_nodes, n_edges, n_actions = graph.sizes[NODES] + 1, graph.sizes[EDGES], graph.pairs.shape[1]
    pairs, edges = graph.pairs, graph.edges
    positions, order = np.full(n_nodes, -1), np.full(n_nodes, root)
    depths, unfinished = np.zeros(n_nodes, dtype=np.int64), np.zeros(n_nodes, dtype=np.bool_)
    pair_starts, edge_starts = np.zeros(n_nodes + 1, np.int64), np.zeros(n_nodes * n_actions + 1, np.int64)
    actions, rewards = np.zeros(n_nodes * n_actions, dtype=np.int64), np.zeros(n_nodes * n_actions)
    ends = np.zeros(n_nodes * n_actions, dtype=np.bool_)
    targets, shares = np.zeros(n_edges, dtype=np.int64), np.zeros(n_edges)

    positions[root] = 0
    position, found, pair, packed = 0, 1, 0, 0
    while position < found:
        node = order[position]
        for action in range(n_actions):
            tries = pairs[node, action, TRIES]
            if tries == 0:
                continue
            edge, continued = pairs[node, action, FIRST_EDGE], 0
            while edge != UNKNOWN:
                target = edges[edge, TARGET]
                if positions[target] < 0:
                    positions[target], order[found], depths[found] = found, target, depths[position] + 1
                    found += 1
                targets[packed], shares[packed] = positions[target], edges[edge, COUNT] / tries
                packed += 1
                continued += edges[edge, COUNT]
                edge = edges[edge, NEXT_EDGE]
            actions[pair], rewards[pair], ends[pair] = (
                action,
                graph.rewards[node, action] / tries,
                continued < tries,
            )
            pair += 1
            edge_starts[pair] = packed
        unfinished[position] = pair - pair_starts[position] < max(1, graph.nodes[node, ALLOWED])
        position += 1
        pair_starts[position] = pair
    return (
        order[:found],
        depths[:found],
        unfinished[:found],
        pair_starts[: found + 1],
        actions[:pair],
        rewards[:pair],
        ends[:pair],
        edge_starts[: pair + 1],
        targets[:packed],
        shares[:packed],
    )


@kernel
def _sweep(
    part: Reachable, horizon: int, discount: float, income: float, scale: float
) -> tuple[Floats, Integers]:
    """The values of the root's pairs, and each node's best pair (-1 where an untried action is best)."""
    _, depths, unfinished, pair_starts, _, rewards, ends, edge_starts, targets, shares = part
    values, updated = np.zeros(len(depths)), np.zeros(len(depths))
    root_values, best_pairs = np.zeros(pair_starts[1]), np.full(len(depths), -1)
    unexplored, count, can_end = 0.0, len(depths), ends.any()
    for remaining in range(1, horizon + 1):
        unexplored = income + discount * unexplored
        # A node matters only with as many steps as are left on reaching it.
        while depths[count - 1] > horizon - remaining:
            count -= 1
        least, most = (0.0, 0.0) if can_end else (np.inf, -np.inf)
        for node in range(count):
            best, best_pair = unexplored + CURIOSITY * scale if unfinished[node] else -np.inf, -1
            for pair in range(pair_starts[node], pair_starts[node + 1]):
                future = 0.0
                for edge in range(edge_starts[pair], edge_starts[pair + 1]):
                    future += shares[edge] * values[targets[edge]]
                value = rewards[pair] + discount * future
                if node == 0:
                    root_values[pair] = value
                if value > best:
                    best, best_pair = value, pair
            updated[node], best_pairs[node] = best, best_pair
            least, most = min(least, best - values[node]), max(most, best - values[node])
            if unfinished[node]:
                growth = income * discount ** (remaining - 1)
                least, most = min(least, growth), max(most, growth)
        values, updated = updated, values
        # Once every value grows by the same amount, further sweeps change no choice.
        if most - least <= 1e-12 * abs(values[0]):
            break
    return root_values, best_pairs
