"""A search's history as a tree, with one node for each simulated step."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from stepswarm.planner.simulation.simulator import Root, Simulator
from stepswarm.planner.support.arrays import Flags, Floats, Integers, States
from stepswarm.planner.support.checks import check_integer, check_seed
from stepswarm.planner.support.compiler import kernel
from stepswarm.planner.support.errors import UserValueError
from stepswarm.planner.swarm.history import NO_PARENT, Path

MAX_BYTES = 2**32
ROOT = 0


class Transitions(NamedTuple):
    """A batch of steps. Each field has one entry for each.

    Attributes:
        actions: (batch, width) flattened, as in a `Path`.
        ended: Whether the step ended the episode. A time limit does not count.
        nodes: Where each step led.
    """

    observations: list[Any]
    actions: Floats
    rewards: Floats
    next_observations: list[Any]
    ended: Flags
    nodes: Integers


class Tree:
    """Parallel arrays, in which node 0 is the root and a parent comes before its children.

    Pruning renumbers the nodes, so a number holds only until the search goes on.

    Attributes:
        parents: (nodes,) -1 for the root.
        actions, rewards: (nodes, width) and (nodes,) the step that led to each node.
        states: (nodes, ...) in the simulator's format.
        scores, times: (nodes,) the score since the root, negated under `minimize`, and the steps since it.
        ended: (nodes,) whether the episode ended there.
        replaced, copied: (nodes,) whether the walker there became a clone, and whether it was cloned.
        chosen: The nodes along the best path, or along a decision's plan, from the root on.
    """

    parents: Integers
    actions: Floats
    rewards: Floats
    states: States
    scores: Floats
    times: Integers
    ended: Flags
    replaced: Flags
    copied: Flags
    _keys: Integers

    def __init__(self, simulator: Simulator, root: Root) -> None:
        self._simulator = simulator
        self._first_observation = root.observation
        self._store: dict[str, States] = {
            "parents": np.full(1, NO_PARENT),
            "actions": np.zeros((1, simulator.codec.width)),
            "states": root.state.copy(),
            "_keys": np.full(1, root.key or 0),
            "times": np.zeros(1, dtype=np.int64),
            **{name: np.zeros(1) for name in ("rewards", "scores")},
            **{name: np.zeros(1, dtype=np.bool_) for name in ("ended", "replaced", "copied")},
        }
        self.chosen: Integers = np.full(1, ROOT)
        self._show(1)

    def __len__(self) -> int:
        return len(self.parents)

    def __repr__(self) -> str:
        return f"<Tree of {len(self):,} nodes, {self.times.max()} steps deep>"

    def lineage(self, node: int) -> Integers:
        """The nodes from the root to `node`."""
        return _lineage(self.parents, check_integer("node", node, minimum=0, maximum=len(self) - 1))

    def branch(self, node: int) -> Path:
        """The path from the root to `node`."""
        nodes = self.lineage(node)[1:]
        return Path(self.actions[nodes], self.rewards[nodes], bool(self.ended[node]))

    def best_path(self) -> Path:
        return self.branch(int(self.chosen[-1]))

    def leaves(self) -> Integers:
        """The nodes with no children."""
        return np.flatnonzero(np.bincount(self.parents[1:], minlength=len(self)) == 0)

    def observations(self, nodes: ArrayLike) -> list[Any]:
        """What the env shows at each of `nodes`."""
        numbers = np.arange(len(self))[np.atleast_1d(nodes)]
        observations = self._simulator.observe(self.states[numbers])
        if self._first_observation is not None:
            for position in np.flatnonzero(numbers == ROOT):
                observations[position] = self._first_observation
        return observations

    def batches(self, size: int, *, seed: int | None = None) -> Iterator[Transitions]:
        """Every step once, in random batches of `size`. The last may be smaller.

        If what the env showed at the root is unknown, the steps from there are left out.
        """
        size = check_integer("size", size, minimum=1)
        order = 1 + np.random.default_rng(check_seed(seed)).permutation(len(self) - 1)
        if self.observations(ROOT)[0] is None:
            order = order[self.parents[order] != ROOT]
        return (self._transitions(order[start : start + size]) for start in range(0, len(order), size))

    def _transitions(self, nodes: Integers) -> Transitions:
        before = self.observations(self.parents[nodes])
        after = self.observations(nodes)
        return Transitions(before, self.actions[nodes], self.rewards[nodes], after, self.ended[nodes], nodes)

    def _follow(self, actions: Floats) -> Integers:
        """The lineage that takes the most of `actions` (steps, width) in a row, from the root."""
        matches = (self.actions == actions[np.clip(self.times - 1, 0, len(actions) - 1)]).all(axis=1)
        return self.lineage(_deepest_match(self.parents, self.times, matches & (self.times <= len(actions))))

    def _add(self, **columns: Any) -> Integers:
        """Append nodes, and return their numbers. A column that is left out is zero."""
        start = len(self)
        stop = len(self) + len(columns["parents"])
        if stop > len(self._store["parents"]):
            node_bytes = sum(column[:1].nbytes for column in self._store.values())
            if stop * (node_bytes + self._simulator.state_bytes) > MAX_BYTES:
                raise UserValueError(
                    f"the history would pass its limit of {MAX_BYTES >> 30} GB: "
                    "use history='pruned', or a smaller budget"
                )
            self._resize(np.arange(start), stop + stop // 2)
        for name, values in columns.items():
            self._store[name][start:stop] = values
        self._show(stop)
        return np.arange(start, stop)

    def _graft(self, node: int, other: "Tree") -> None:
        """Add all of `other`, whose root stands where `node` does."""
        columns = {name: getattr(other, name)[1:] for name in self._store}
        columns["parents"] = np.where(columns["parents"] == ROOT, node, columns["parents"] + len(self) - 1)
        columns["times"] = columns["times"] + self.times[node]
        columns["scores"] = columns["scores"] + self.scores[node]
        self._add(**columns)

    def _prune(self, tips: Integers) -> Integers:
        """Keep `tips` and their ancestors. Returns (old nodes,) the new number of each that is kept."""
        kept = _ancestry(self.parents, tips)
        numbers: Integers = kept.cumsum() - 1
        self._resize(np.flatnonzero(kept), 2 * int(numbers[-1] + 1))
        self.parents[1:] = numbers[self.parents[1:]]
        self.chosen = numbers[self.chosen[kept[self.chosen]]]
        return numbers

    def _resize(self, nodes: Integers, capacity: int) -> None:
        for name, column in self._store.items():
            self._store[name] = np.zeros((capacity, *column.shape[1:]), dtype=column.dtype)
            self._store[name][: len(nodes)] = column[nodes]
        self._show(len(nodes))

    def _show(self, count: int) -> None:
        vars(self).update({name: column[:count] for name, column in self._store.items()})


@kernel
def _lineage(parents: Integers, node: int) -> Integers:
    nodes = [node]
    while nodes[-1] != ROOT:
        nodes.append(parents[nodes[-1]])
    return np.array(nodes[::-1])


@kernel
def _deepest_match(parents: Integers, times: Integers, matches: Flags) -> int:
    deepest = ROOT
    matches[ROOT] = True
    for node in range(1, len(parents)):
        matches[node] &= matches[parents[node]]
        if matches[node] and times[node] > times[deepest]:
            deepest = node
    return deepest


@kernel
def _ancestry(parents: Integers, tips: Integers) -> Flags:
    kept = np.zeros(len(parents), dtype=np.bool_)
    kept[ROOT] = True
    for node in tips:
        while not kept[node]:
            kept[node], node = True, parents[node]
    return kept
