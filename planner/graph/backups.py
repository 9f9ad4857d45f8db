"""Bellman backups over the sampled graph; graph.py gives the equations."""

import functools
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from stepswarm.planner.graph import graph as g
from stepswarm.planner.support.arrays import Flags, Floats, Integers
from stepswarm.planner.support.compiler import in_place
from stepswarm.planner.support.penalties import ordinary_size
from stepswarm.planner.swarm.values import NEGLIGIBLE_SHARE, steady_return

MAX_SWEEPS, N_RESAMPLES = 1024, 100
MAX_WORK = 2**26  # Pairs and edges visited in one backup: about a tenth of a second.


@dataclass(frozen=True)
class BackupTuning:
    # The bonus of an untried action, in ordinary rewards. It is small, so that it only wins ties.
    untried_bonus: float = 1e-3


TUNING = BackupTuning()


class Reachable(NamedTuple):
    """The part of a graph that the root leads to, in breadth-first order and packed for sweeping.

    Attributes:
        nodes, depths: (nodes,) each one's number in the graph, and its distance from the root.
        unfinished: (nodes,) whether it has an allowed action that was never tried.
        pair_starts: (nodes + 1,) where its tried pairs begin in the next three arrays.
        actions, tries, rewards, squares: (pairs,) with the mean of the rewards, and of their squares.
        ends: (pairs,) whether a try has ended the episode.
        edge_starts: (pairs + 1,) where a pair's edges begin in the next three arrays.
        targets, shares, parts: (edges,) positions in `nodes`, how often each followed, and its mean reward.
    """

    nodes: Integers
    depths: Integers
    unfinished: Flags
    pair_starts: Integers
    actions: Integers
    tries: Floats
    rewards: Floats
    squares: Floats
    ends: Flags
    edge_starts: Integers
    targets: Integers
    shares: Floats
    parts: Floats


class Backup(NamedTuple):
    """The `actions` that were tried at a root, and their `values`.

    Attributes:
        errors: Computes the standard errors of some of the values, given their places.
        is_whole: Whether the best policy keeps to tried actions until the episode ends.
    """

    actions: Integers
    values: Floats
    errors: Any
    is_whole: bool


def back_up(graph: g.Graph, root: int, steps_left: int | None, discount: float) -> Backup:
    """The values at `root`. It also updates the policy that walkers follow."""
    part = _reachable(graph, root)
    if part.pair_starts[1] == 0:
        return Backup(part.actions, part.rewards, None, False)
    affordable = max(64, MAX_WORK // (len(part.rewards) + len(part.shares)))
    horizon = min(steps_left or MAX_SWEEPS, MAX_SWEEPS, affordable)
    # An untried action is taken to go on paying what the typical state's best lasting action does.
    starts = part.pair_starts[:-1][np.diff(part.pair_starts) > 0]
    rates = np.maximum.reduceat(np.where(part.ends, -np.inf, part.rewards), starts)
    rates = np.sort(rates[np.isfinite(rates)])
    median = (rates[(len(rates) - 1) // 2] + rates[len(rates) // 2]) / 2 if len(rates) else 0.0
    untried = steady_return(median, np.arange(horizon + 1), discount)
    untried += TUNING.untried_bonus * (ordinary_size(part.rewards) or 1.0)

    values, best_pairs = _sweep(part, discount, untried)
    graph.nodes[part.nodes, g.POLICY] = np.where(best_pairs >= 0, part.actions[best_pairs] + 1, 0)
    errors = functools.partial(_bootstrap, part, discount, untried)
    by_edge = part.edge_starts, part.targets, part.shares
    lost, lasting = _follow(best_pairs, by_edge, discount, horizon, np.zeros((2, len(best_pairs))))
    is_whole = lost + lasting * (horizon != steps_left) <= NEGLIGIBLE_SHARE
    return Backup(part.actions[: len(values)], values, errors, is_whole)


@in_place
def _follow(
    best_pairs: Integers, by_edge: Any, discount: float, horizon: int, room: Floats
) -> tuple[float, float]:
    """The discounted probabilities that the best policy meets an untried action, and that it lasts."""
    edge_starts, targets, shares = by_edge
    here = room[0]
    there = room[1]
    here[0] = 1.0
    lost = 0.0
    lasting = 1.0
    for _ in range(horizon):
        lasting = 0.0
        for node in range(len(best_pairs)):
            pair = best_pairs[node]
            if pair < 0:
                lost += here[node]
            elif here[node] > 0:
                for edge in range(edge_starts[pair], edge_starts[pair + 1]):
                    flow = discount * here[node] * shares[edge]
                    there[targets[edge]] += flow
                    lasting += flow
            here[node] = 0.0
        here, there = there, here
        if lost > NEGLIGIBLE_SHARE or lost + lasting <= NEGLIGIBLE_SHARE:
            break
    return lost, lasting


def _bootstrap(part: Reachable, discount: float, untried: Floats, picks: Integers) -> Floats:
    """The spread of the root's values at `picks`, over Bayesian bootstrap samples of all outcomes."""
    rng = np.random.default_rng(0)
    owners = np.arange(len(part.tries)).repeat(np.diff(part.edge_starts))
    by_pair = functools.partial(np.bincount, owners, minlength=len(part.tries))
    samples = []
    ending = np.where(part.ends, 1 - by_pair(part.shares), 0)
    last = (part.rewards - by_pair(part.shares * part.parts)) / np.where(part.ends, ending, np.inf)
    # What the outcomes leave unexplained of a reward's variance.
    noise = np.maximum(part.squares - by_pair(part.shares * part.parts**2) - ending * last**2, 0) / part.tries
    for _ in range(N_RESAMPLES):
        weights = rng.gamma(part.shares * part.tries[owners])
        ended = rng.gamma(ending * part.tries)
        totals = by_pair(weights) + ended
        rewards = rng.normal((by_pair(weights * part.parts) + ended * last) / totals, np.sqrt(noise))
        sample = part._replace(rewards=rewards, shares=weights / totals[owners])
        samples.append(_sweep(sample, discount, untried)[0])
    return np.asarray(np.std(samples, axis=0, ddof=1)[picks])


def _reachable(graph: g.Graph, root: int) -> Reachable:
    n_nodes, n_edges = graph.sizes.tolist()
    n_nodes, n_pairs = n_nodes + 1, (n_nodes + 1) * graph.pairs.shape[1]
    by_node = np.zeros((4, n_nodes + 1), np.int64)
    by_pair = np.zeros((2, n_pairs + 1), np.int64)
    flags = np.empty((2, n_pairs), np.bool_)
    sums = np.empty((3, n_pairs))
    targets = np.empty(n_edges, np.int64)
    shares = np.empty((2, n_edges))
    found, pairs, edges = _pack(tuple(graph)[2:], root, (by_node, by_pair, flags, sums, targets, shares))
    return Reachable(
        *(by_node[0, :found], by_node[1, :found], flags[0, :found], by_node[2, : found + 1]),
        *(by_pair[0, :pairs], sums[0, :pairs], sums[1, :pairs], sums[2, :pairs], flags[1, :pairs]),
        *(by_pair[1, : pairs + 1], targets[:edges], shares[0, :edges], shares[1, :edges]),
    )


@in_place
def _pack(graph: Any, root: int, room: Any) -> tuple[int, int, int]:
    """Fill `room`, and return the numbers of nodes, pairs and edges in it. Positions are kept plus one."""
    nodes, pairs, rewards, squares, edges, edge_rewards = graph
    by_node, by_pair, flags, sums, targets, shares = room
    order = by_node[0]
    depths = by_node[1]
    pair_starts = by_node[2]
    positions = by_node[3]
    actions = by_pair[0]
    edge_starts = by_pair[1]
    unfinished = flags[0]
    ends = flags[1]

    order[0] = root
    positions[root] = 1
    position = 0
    found = 1
    pair = 0
    packed = 0
    while position < found:
        node = order[position]
        for action in range(pairs.shape[1]):
            tries = pairs[node, action, g.TRIES]
            if tries == 0:
                continue
            edge = pairs[node, action, g.FIRST_EDGE]
            continued = 0
            while edge != g.UNKNOWN:
                target = edges[edge, g.TARGET]
                if positions[target] == 0:
                    positions[target], order[found], depths[found] = found + 1, target, depths[position] + 1
                    found += 1
                count = edges[edge, g.COUNT]
                targets[packed] = positions[target] - 1
                shares[0, packed] = count / tries
                shares[1, packed] = edge_rewards[edge] / count
                packed = packed + 1
                continued = continued + count
                edge = edges[edge, g.NEXT_EDGE]
            actions[pair] = action
            ends[pair] = continued < tries
            sums[0, pair] = tries
            sums[1, pair] = rewards[node, action] / tries
            sums[2, pair] = squares[node, action] / tries
            pair += 1
            edge_starts[pair] = packed
        unfinished[position] = pair - pair_starts[position] < max(1, nodes[node, g.ALLOWED])
        position += 1
        pair_starts[position] = pair
    return found, pair, packed


def _sweep(part: Reachable, discount: float, untried: Floats) -> tuple[Floats, Integers]:
    """The root pairs' values, and each node's best pair, or -1 where `untried` (steps left + 1,) is best."""
    root_values = np.zeros(part.pair_starts[1])
    best_pairs = np.full(len(part.nodes), -1)
    by_node = (part.depths, part.unfinished, part.pair_starts)
    by_edge = (part.edge_starts, part.targets, part.shares)
    room = np.zeros((2, len(part.nodes))), root_values, best_pairs
    growth, n_left = _iterate(by_node, part.rewards, by_edge, bool(part.ends.any()), discount, untried, room)
    return root_values + growth * (discount ** np.arange(1, n_left + 1)).sum(), best_pairs


@in_place
def _iterate(
    by_node: Any, rewards: Floats, by_edge: Any, can_end: bool, discount: float, untried: Floats, room: Any
) -> tuple[float, int]:
    """Once every value grows by the same amount, returns that, and the sweeps that would only add it."""
    depths, unfinished, pair_starts = by_node
    edge_starts, targets, shares = by_edge
    both, root_values, best_pairs = room
    values = both[0]
    updated = both[1]
    horizon = len(untried) - 1
    count = len(depths)
    for remaining in range(1, horizon + 1):
        # A node matters only with as many steps as are left on reaching it.
        while depths[count - 1] > horizon - remaining:
            count -= 1
        least, most = (0.0, 0.0) if can_end else (np.inf, -np.inf)
        for node in range(count):
            best = untried[remaining] if unfinished[node] else -np.inf
            best_pair = -1
            for pair in range(pair_starts[node], pair_starts[node + 1]):
                future = 0.0
                for edge in range(edge_starts[pair], edge_starts[pair + 1]):
                    future += shares[edge] * values[targets[edge]]
                value = rewards[pair] + discount * future
                if node == 0:
                    root_values[pair] = value
                if value > best:
                    best = value
                    best_pair = pair
            updated[node] = best
            best_pairs[node] = best_pair
            least = min(least, best - values[node])
            most = max(most, best - values[node])
            if unfinished[node]:
                growth = untried[remaining] - untried[remaining - 1]
                least = min(least, growth)
                most = max(most, growth)
        values, updated = updated, values
        if most - least <= 1e-12 * abs(values[0]):
            return most, horizon - remaining
    return 0.0, 0
