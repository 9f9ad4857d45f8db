"""The tree of `MCTSAgent`, as parallel arrays.

A node is a state. Its slots are actions, and each slot has a list of the outcomes seen so far. An action
is chosen by UCB1, on values scaled by the lowest and highest returns that have passed through the node:

    (value - lowest) / (highest - lowest) + exploration * sqrt(ln(node's visits) / slot's visits)

A return is stored as a rate, divided by the discounted steps that were left to the horizon. So it stays
comparable when the subtree is reused, and the horizon has moved on.
"""

import math
from typing import NamedTuple

import numpy as np

from stepswarm.planner.support.arrays import Flags, Floats, Integers
from stepswarm.planner.support.compiler import kernel

NONE = 0  # Node 0 is never used, so that zeroed arrays hold no links.
ROOT = 1
PARENT, SIBLING, KEY, COUNT, ENDED = range(5)  # Columns of `Tree.nodes`.
REWARD, LOWEST, HIGHEST = range(3)  # Columns of `Tree.figures`.
CHOSEN, VISITS, STEPPED, CHILD = range(4)  # Columns of `Tree.slots`.
FORBIDDEN = -1  # In place of CHOSEN.
DESCENDING, STEPPING, AT_LEAF, FINISHED = range(4)  # What a simulation is doing.


class Tree(NamedTuple):
    """The statistics of all nodes. The planner keeps their states.

    Attributes:
        nodes: (nodes, 5) COUNT is how often the simulator gave this outcome.
        figures: (nodes, 3) REWARD is the one first paid on the way in.
        slots: (nodes, slots, 4) CHOSEN includes simulations in progress, and VISITS does not.
        totals: (nodes, slots) the sum of the rates backed up.
    """

    nodes: Integers
    figures: Floats
    slots: Integers
    totals: Floats


class Wave(NamedTuple):
    """Simulations that run together.

    Attributes:
        status, depths, places: (simulations,) `places` are the nodes where they stand.
        path: (steps, simulations, 2) the node and the slot of each step taken in the tree.
        rewards: (steps, simulations)
    """

    status: Integers
    depths: Integers
    places: Integers
    path: Integers
    rewards: Floats


def empty_tree(capacity: int, n_slots: int) -> Tree:
    return Tree(
        np.zeros((capacity, 5), dtype=np.int64),
        np.zeros((capacity, 3)),
        np.zeros((capacity, n_slots, 4), dtype=np.int64),
        np.zeros((capacity, n_slots)),
    )


def new_wave(count: int, horizon: int) -> Wave:
    status, depths = np.zeros((2, count), dtype=np.int64)
    path = np.zeros((horizon, count, 2), dtype=np.int64)
    return Wave(status, depths, np.full(count, ROOT), path, np.zeros((horizon, count)))


def subtree(tree: Tree, size: int, top: int) -> tuple[Tree, Integers]:
    """The tree below `top`, renumbered, and the old number of each of its nodes."""
    kept = _descendants(tree.nodes, size, top)
    numbers = np.zeros(size, dtype=np.int64)
    numbers[kept] = np.arange(len(kept))
    result = Tree._make(array[kept] for array in tree)
    for links in (result.nodes[:, PARENT], result.nodes[:, SIBLING], result.slots[..., CHILD]):
        links[:] = numbers[links]
    return result, kept


@kernel
def _descendants(nodes: Integers, size: int, top: int) -> Integers:
    inside = np.zeros(size, dtype=np.bool_)
    inside[top] = True
    # A child always has a higher number than its parent.
    for node in range(top + 1, size):
        inside[node] = inside[nodes[node, PARENT]]
    inside[NONE] = True
    return np.flatnonzero(inside)


@kernel
def descend(
    tree: Tree, wave: Wave, exploration: float, widens: bool, outcome_power: float, draws: Floats
) -> Integers:
    """Move simulations down the tree, and return those that now need a step of the simulator.

    Args:
        widens: Whether a node offers only as many slots as the root of its visits, and not all.
        outcome_power: A slot is stepped until it has its visits to this power of samples. Otherwise one
            of its known outcomes is drawn: 0 suits a deterministic simulator, and 1 always steps.
        draws: (simulations,) uniform in [0, 1).
    """
    nodes, slots = tree.nodes, tree.slots
    for walker, draw in enumerate(draws):
        while wave.status[walker] == DESCENDING:
            node, depth = wave.places[walker], wave.depths[walker]
            if depth == len(wave.path) or nodes[node, ENDED]:
                wave.status[walker] = FINISHED
                break
            draw = (draw * 997 + 0.618) % 1
            slot = _select(tree, node, exploration, widens, draw)
            wave.path[depth, walker, 0], wave.path[depth, walker, 1] = node, slot
            record = slots[node, slot]
            record[CHOSEN] += 1
            if record[CHILD] == NONE or record[STEPPED] < record[CHOSEN] ** outcome_power:
                wave.status[walker] = STEPPING
                break
            child, rest = record[CHILD], int(draw * 991 % 1 * record[STEPPED])
            while rest >= nodes[child, COUNT]:
                child, rest = nodes[child, SIBLING], rest - nodes[child, COUNT]
            wave.rewards[depth, walker] = tree.figures[child, REWARD]
            wave.places[walker], wave.depths[walker] = child, depth + 1
    return np.flatnonzero(wave.status == STEPPING)


@kernel
def _select(tree: Tree, node: int, exploration: float, widens: bool, draw: float) -> int:
    slots, visits = tree.slots[node], 0
    for slot in range(len(slots)):
        visits += max(0, slots[slot, CHOSEN])
    offered = min(len(slots), 2 + int(math.sqrt(visits))) if widens else len(slots)
    lowest, highest = tree.figures[node, LOWEST], tree.figures[node, HIGHEST]
    best, best_bound, logarithm = 0, -np.inf, math.log(visits + 1)
    for turn in range(offered):
        slot = (turn + int(draw * offered)) % offered
        chosen, finished = slots[slot, CHOSEN], slots[slot, VISITS]
        if chosen == 0:
            return slot
        if chosen != FORBIDDEN:
            value = 0.5
            if finished > 0 and highest > lowest:
                value = (tree.totals[node, slot] / finished - lowest) / (highest - lowest)
            # Simulations in progress shrink the bonus, which spreads a wave over the slots.
            bound = value + exploration * math.sqrt(logarithm / chosen)
            if bound > best_bound:
                best, best_bound = slot, bound
    return best


@kernel
def attach(
    tree: Tree, size: int, wave: Wave, movers: Integers, rewards: Floats, ended: Flags, keys: Integers
) -> Integers:
    """File the outcome of each of `movers` by its key, and return the positions of those that were new.

    New nodes are numbered from `size` on, in that order. The caller has made room for them.
    """
    nodes, new, count = tree.nodes, np.empty(len(movers), dtype=np.int64), 0
    for position, walker in enumerate(movers):
        depth = wave.depths[walker]
        node = wave.path[depth, walker, 0]
        record = tree.slots[node, wave.path[depth, walker, 1]]
        child = record[CHILD]
        while child != NONE and (
            nodes[child, KEY] != keys[position] or nodes[child, ENDED] != ended[position]
        ):
            child = nodes[child, SIBLING]
        wave.status[walker] = DESCENDING
        if child == NONE:
            child, new[count] = size + count, position
            count += 1
            nodes[child, PARENT], nodes[child, SIBLING], record[CHILD] = node, record[CHILD], child
            nodes[child, KEY], nodes[child, ENDED] = keys[position], ended[position]
            figures = tree.figures[child]
            figures[REWARD], figures[LOWEST], figures[HIGHEST] = rewards[position], np.inf, -np.inf
            wave.status[walker] = FINISHED if ended[position] else AT_LEAF
        nodes[child, COUNT] += 1
        record[STEPPED] += 1
        wave.rewards[depth, walker] = rewards[position]
        wave.places[walker], wave.depths[walker] = child, depth + 1
    return new[:count]


@kernel
def back_up(tree: Tree, wave: Wave, beyond: Floats, discount: float, spans: Floats) -> None:
    """Credit each path with its return.

    Args:
        beyond: (simulations,) the return from the path's end on.
        spans: (steps,) the discounted number of steps from each depth to the horizon.
    """
    for walker, worth in enumerate(beyond):
        for depth in range(wave.depths[walker] - 1, -1, -1):
            node, slot = wave.path[depth, walker, 0], wave.path[depth, walker, 1]
            worth = wave.rewards[depth, walker] + discount * worth
            rate, figures = worth / spans[depth], tree.figures[node]
            tree.slots[node, slot, VISITS] += 1
            tree.totals[node, slot] += rate
            figures[LOWEST], figures[HIGHEST] = min(figures[LOWEST], rate), max(figures[HIGHEST], rate)


@kernel
def greedy_values(tree: Tree, size: int, discount: float, spans: Floats) -> Floats:
    """(slots,) the root's mean returns, less what exploring has cost below it.

    That is the value of taking each slot, and from then on the most visited one at each node.
    """
    nodes, slots = tree.nodes, tree.slots
    depths, regrets = np.zeros(size, dtype=np.int64), np.zeros(size)
    for node in range(ROOT + 1, size):
        depths[node] = depths[nodes[node, PARENT]] + 1
    values = np.zeros(slots.shape[1])
    for node in range(size - 1, ROOT - 1, -1):
        visits = slots[node, :, VISITS]
        if depths[node] < len(spans) and visits.any():
            totals = tree.totals[node] * spans[depths[node]]
            for slot in range(len(values)):
                total, child = totals[slot], slots[node, slot, CHILD]
                while child != NONE:
                    total, child = total + discount * regrets[child], nodes[child, SIBLING]
                values[slot] = total / max(1, visits[slot])
            regrets[node] = values[visits.argmax()] * visits.sum() - totals.sum()
    return values
