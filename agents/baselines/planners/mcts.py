"""Monte Carlo tree search: UCT (Kocsis and Szepesvari, 2006) with chance outcomes and random rollouts.

Simulations run in waves, so that the simulator gets batches. Where actions or outcomes are too many to
list, they are added as visits grow (double progressive widening). `tree.py` has the formulas.
"""

import dataclasses
import math
from collections.abc import Hashable
from typing import Any

import numpy as np

from stepswarm.agents.baselines.planners import tree as trees
from stepswarm.agents.baselines.planners.base import BaselineAgent, BaselinePlanner
from stepswarm.agents.baselines.planners.tree import ROOT
from stepswarm.envs.simulators.base import Env
from stepswarm.planner import Decision, Root, Simulator
from stepswarm.planner.decision import sole_decision
from stepswarm.planner.sampling.samplers import draw_sequences
from stepswarm.planner.settings.sizing import longest_hold
from stepswarm.planner.support.arrays import Flags, Floats, Integers, States
from stepswarm.planner.support.checks import check_real
from stepswarm.planner.toolkit import Context, Intention, StateBatch, rollout, score
from stepswarm.planner.vote.voting import action_keys

MOST_LISTED_ACTIONS, WIDENED_SLOTS = 128, 32
MOST_SLOTS = 2**22  # In a whole tree: about 170 MB. A search stops there.
IDLE_WAVES = 8  # So many in a row that need no step mean that the tree holds all that matters.


class MCTSPlanner(BaselinePlanner):
    def __init__(self, context: Context, horizon: int | None, exploration: float) -> None:
        super().__init__(context, horizon)
        self._exploration = exploration
        self._menu = context.codec.all_rows(MOST_LISTED_ACTIONS)
        self._n_slots = WIDENED_SLOTS if self._menu is None else len(self._menu)

    def reset(self) -> None:
        super().reset()
        self._size = 0
        self._ranked: dict[Hashable, int] = {}

    @property
    def _most_nodes(self) -> int:
        return min(MOST_SLOTS // self._n_slots, 2 * self.context.simulator.most_states)

    def search(self, root: Root, horizon: int) -> Decision:
        context = self.context
        self._enter(root)
        self._spans = spans = (context.settings.discount ** np.arange(horizon)).cumsum()[::-1].copy()
        width = min(math.isqrt(context.remaining // horizon), context.simulator.most_states)
        idle, most_nodes = 0, self._most_nodes
        for _ in range(context.budget // (2 * width) + 1):
            count, before = min(width, context.remaining // horizon), context.spent
            if count == 0 or idle == IDLE_WAVES or self._size > most_nodes:
                break
            self._run_wave(root, count, spans)
            idle = idle + 1 if context.spent == before else 0
        return self._vote(root)

    def _enter(self, root: Root) -> None:
        """Make `root` the top of the tree, keeping what lies below it if the last search foresaw it."""
        top = self._find(root) if 0 < self._size <= self._most_nodes // 2 else None
        if top is None:
            self._tree = trees.empty_tree(2, self._n_slots)
            self._tree.figures[ROOT] = 0, np.inf, -np.inf
            self._states = root.state.repeat(2, axis=0)
            self._masks = None if root.mask is None else np.tile(root.mask, (2, 1))
            self._rows = np.zeros((2, self._n_slots if self._menu is None else 0, self.context.codec.width))
            self._size = ROOT
            self._furnish(root.state, None if root.mask is None else root.mask[None])
        else:
            self._tree, kept = trees.subtree(self._tree, self._size, top)
            self._states, self._rows, self._size = self._states[kept], self._rows[kept], len(kept)
            self._masks = None if self._masks is None else self._masks[kept]
            self._states[ROOT] = root.state[0]

    def _find(self, root: Root) -> int | None:
        nodes = self._tree.nodes[: self._size]
        children = np.flatnonzero((nodes[:, trees.PARENT] == ROOT) & (nodes[:, trees.ENDED] == 0))
        if root.key is not None:
            same = nodes[children, trees.KEY] == root.key
        elif root.state.dtype.names is not None:
            same = self._states[children] == root.state
        elif root.state.dtype != object:
            close = np.isclose(self._states[children], root.state, rtol=1e-6, atol=1e-9)
            same = close.all(axis=tuple(range(1, close.ndim)))
        else:
            return None
        if (self._masks is None) != (root.mask is None):
            return None
        if self._masks is not None:
            same &= (self._masks[children] == root.mask).all(axis=1)
        matches = children[same]
        return (
            int(matches[self._tree.slots[matches, :, trees.VISITS].sum(axis=1).argmax()])
            if same.any()
            else None
        )

    def _make_room(self, count: int) -> None:
        if self._size + count <= len(self._states):
            return

        def grown(array: Any) -> Any:
            larger = np.zeros((2 * self._size + 16 * count, *array.shape[1:]), dtype=array.dtype)
            larger[: len(array)] = array
            return larger

        self._tree = trees.Tree(*map(grown, self._tree))
        self._states, self._rows = grown(self._states), grown(self._rows)
        self._masks = None if self._masks is None else grown(self._masks)

    def _furnish(self, states: States, masks: Flags | None) -> None:
        """Give the newest nodes their states and their actions."""
        context, codec, count = self.context, self.context.codec, len(states)
        new = slice(self._size, self._size + count)
        self._states[new], self._size = states, new.stop
        if self._masks is not None:
            self._masks[new] = masks
        if self._menu is None:
            rows = context.sampler(count * self._n_slots, 1, context.rng)[0]
            if masks is not None:
                rows = codec.obey(masks.repeat(self._n_slots, axis=0), rows, context.rng)
            self._rows[new] = rows.reshape(count, self._n_slots, codec.width)
        elif masks is not None:
            allowed = masks[:, codec.mask_entries(self._menu)].all(axis=2)
            self._tree.slots[new, :, trees.CHOSEN] = np.where(allowed, 0, trees.FORBIDDEN)

    def _actions(self, nodes: Integers | int, slots: Integers) -> Floats:
        return self._rows[nodes, slots] if self._menu is None else self._menu[slots]

    def _run_wave(self, root: Root, count: int, spans: Floats) -> None:
        context, wave = self.context, trees.new_wave(count, len(spans))
        self._make_room(count)
        while True:
            power = 0.0 if not context.simulator.random else 0.5 if root.key is None else 1.0
            draws = context.rng.random(count)
            movers = trees.descend(self._tree, wave, self._exploration, self._menu is None, power, draws)
            if len(movers) == 0:
                break
            nodes, slots = wave.path[wave.depths[movers], movers].T
            actions, noise = self._actions(nodes, slots)[None], context.noise.random((1, len(movers)))
            outcome = context.advance(self._states[nodes], actions, np.ones_like(movers), noise)
            score(context, outcome.rewards[:, None], outcome.steps[None])  # Refuses a reward that is NaN.
            keys = outcome.keys
            if root.key is None or keys is None:
                keys = context.rng.integers(2**62, size=len(movers)) * context.simulator.random
            new = trees.attach(self._tree, self._size, wave, movers, outcome.rewards[0], outcome.ended, keys)
            if len(new):
                self._furnish(outcome.states[new], None if outcome.masks is None else outcome.masks[new])
        beyond = self._roll_out(root, wave, len(spans))
        trees.back_up(self._tree, wave, beyond, context.settings.discount, spans)

    def _roll_out(self, root: Root, wave: trees.Wave, horizon: int) -> Floats:
        """(simulations,) the return of random play, from the end of each path to the horizon."""
        context = self.context
        living = self._tree.nodes[wave.places, trees.ENDED] == 0
        lengths = (horizon - wave.depths) * living
        shape = (max(1, int(lengths.max())), len(lengths))
        actions = draw_sequences(context.sampler, *shape, longest_hold(context, horizon), context.rng)
        masks = None if self._masks is None else self._masks[wave.places]
        start = StateBatch(self._states[wave.places], wave.depths, lengths, masks)
        _, rewards, steps, ended, _, track = rollout(context, start, actions, context.noise.random(shape))
        beyond: Floats = score(context, rewards[:, None], steps[None])[0]
        living &= ~ended
        if context.simulator.estimates and horizon != root.end and living.any():
            beyond[living] += context.settings.discount ** steps[living] * context.simulator.estimate(
                track.states[-1][living]
            )
        return beyond

    def _vote(self, root: Root) -> Decision:
        context, visits = self.context, self._tree.slots[ROOT, :, trees.VISITS]
        means = self._tree.totals[ROOT] / np.maximum(visits, 1)
        ranked = np.lexsort((context.rng.random(len(visits)), -means, -visits))[: np.count_nonzero(visits)]
        rows, self._ranked = context.simulator.allowed(root, self._actions(ROOT, ranked)), {}
        for key, slot in zip(action_keys(rows, context.codec), ranked.tolist(), strict=True):
            # Widening may have drawn one action twice.
            self._ranked.setdefault(key, slot)
        votes = {key: int(visits[slot]) for key, slot in self._ranked.items()}
        intention = Intention.of_actions(self._principal_variation(int(ranked[0])))
        return dataclasses.replace(sole_decision(context, root, intention), votes=votes)

    def _principal_variation(self, slot: int) -> Floats:
        """(steps, width) from the root's `slot` on, the most visited action in the likeliest outcome."""
        nodes, slots, node, rows = self._tree.nodes, self._tree.slots, ROOT, list[Floats]()
        while len(rows) < len(self._spans) and slots[node, slot, trees.VISITS]:
            rows.append(self._actions(node, np.array([slot]))[0])
            node = child = slots[node, slot, trees.CHILD]
            while (child := nodes[child, trees.SIBLING]) != trees.NONE:
                node = child if nodes[child, trees.COUNT] > nodes[node, trees.COUNT] else node
            slot = int(slots[node, :, trees.VISITS].argmax())
        return np.array(rows)

    def action_values(self) -> dict[Hashable, float]:
        if not self._ranked:
            return {}
        values = trees.greedy_values(self._tree, self._size, self.context.settings.discount, self._spans)
        return {key: float(values[slot]) for key, slot in self._ranked.items()}


class MCTSAgent(BaselineAgent):
    """UCT, playing the most visited action. Votes are visits. `BaselineAgent` has the other arguments.

    Args:
        exploration: The weight of UCB1's bonus, against values that are scaled to run from 0 to 1.
    """

    _planner: MCTSPlanner

    def __init__(
        self, env: Env, *, seed: int | None = None, exploration: float = 0.5, **options: Any
    ) -> None:
        self.exploration = check_real("exploration", exploration, minimum=0)
        super().__init__(env, seed=seed, **options)

    @property
    def action_values(self) -> dict[Hashable, float]:
        """For the last decision, keyed as its votes are: the return over the horizon of taking each action,
        and then following the tree's most visited ones.
        """
        return self._planner.action_values()

    def _make_planner(self, simulator: Simulator, seed: int | None) -> MCTSPlanner:
        return MCTSPlanner(self._context(simulator, seed), self.horizon, self.exploration)
