"""Point-based value iteration on a sampled model.

A conditional plan is an action, and for each symbol that may then be seen, another plan. Its value in each
state is one vector. A backup at a belief makes a new plan from the best action and the best of the old plans.
Beliefs come from trials, in which a walker acts on its belief, or at random, or as if it knew its state.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse

from stepswarm.planner.beliefs.model import Model, Transitions
from stepswarm.planner.support.arrays import Floats, Integers

ROOT = np.zeros(1, np.int64)


@dataclass(frozen=True)
class PointTuning:
    # Vectors that are kept. A new one replaces the one that has been unused for longest.
    vectors: int = 512
    # The most steps in a trial.
    depth: int = 40
    # The highest probability that a trial's action is a random one. Each trial draws its own.
    random_share: float = 0.4
    # The probability at each step that a walker is told its state. That makes the plans that information is
    # for.
    reveal_chance: float = 0.03
    # States with a smaller share of a belief are dropped from it.
    least_weight: float = 1e-4


TUNING = PointTuning()


class Belief(NamedTuple):
    """The `weights` of some `states`, which are origins in `table`."""

    table: Transitions
    states: Integers
    weights: Floats


class Backup(NamedTuple):
    """A step ahead from a belief.

    Attributes:
        values: (actions,)
        successors: (actions, symbols) the best vector to go on with.
        entries, weights: (entries,) those of the belief's table that start from it, and their probabilities.
    """

    values: Floats
    successors: Integers
    entries: Integers
    weights: Floats


class ConditionalPlans:
    """They start as those that repeat one action.

    Attributes:
        actions, successors: For each plan ever made, its action and (symbols,) the plans that follow.
        work: Multiplications so far, as a measure of the time taken.
    """

    def __init__(self, model: Model, discount: float, rng: np.random.Generator) -> None:
        self._model = model
        self._discount = discount
        self._rng = rng
        table = model.table
        n_actions = len(model.menu)
        self._by_action = [np.flatnonzero(table.actions == action) for action in range(n_actions)]
        blind, self._informed_actions = _bounds(table, discount)
        self._plans = np.arange(TUNING.vectors) % n_actions
        self._vectors = np.ascontiguousarray(blind[:, self._plans], np.float32)
        self._last_used = np.zeros(TUNING.vectors, np.int64)
        self.actions = list(range(n_actions))
        self.successors = [np.full(model.n_symbols, action) for action in range(n_actions)]
        self.work = 0

    def plan_at(self, root: Transitions) -> int:
        """A new plan, which is the best one at the root."""
        backup = self._back_up(Belief(root, ROOT, np.ones(1)))
        action = int(backup.values.argmax())
        return self._add_plan(action, backup.successors[action])

    def trial(self, root: Transitions) -> float:
        """Walk from the root, and back up the beliefs on the way, the last first. Gives the root's value."""
        rng = self._rng
        belief = Belief(root, ROOT, np.ones(1))
        state = 0
        random_share = TUNING.random_share * rng.random() ** 2
        informed_share = rng.random() ** 2
        met = []
        for depth in range(TUNING.depth):
            backup = self._back_up(belief)
            action = int(backup.values.argmax())
            if rng.random() < random_share:
                action = int(rng.integers(len(backup.values)))
            elif depth and rng.random() < informed_share:
                action = int(self._informed_actions[state])
            table = belief.table
            entries = backup.entries[table.actions[backup.entries] == action]
            weights = backup.weights[table.actions[backup.entries] == action]
            own = entries[table.origins[entries] == state]
            place = table.chances[own].cumsum().searchsorted(rng.random())
            if place == len(own):
                break
            state = int(table.reached[own[place]])
            weights = weights * (table.symbols[entries] == table.symbols[own[place]])
            if rng.random() < TUNING.reveal_chance:
                weights *= table.reached[entries] == state
            totals = np.bincount(table.reached[entries], weights / weights.sum())
            totals[state] = max(totals[state], TUNING.least_weight)
            states = np.flatnonzero(totals >= TUNING.least_weight)
            belief = Belief(self._model.table, states, totals[states].astype(np.float64))
            met.append(belief)
        for belief in reversed(met):
            self._improve(belief)
        return float(self._back_up(Belief(root, ROOT, np.ones(1))).values.max())

    def _back_up(self, belief: Belief) -> Backup:
        table = belief.table
        shape = (len(self._model.menu), self._model.n_symbols)
        counts = np.diff(table.starts)[belief.states]
        entries = np.arange(counts.sum()) + (table.starts[belief.states] - counts.cumsum() + counts).repeat(
            counts
        )
        weights = table.chances[entries] * belief.weights.repeat(counts)
        pairs, rows = np.unique(
            table.actions[entries] * shape[1] + table.symbols[entries], return_inverse=True
        )
        reached = sparse.coo_array(
            (weights.astype(np.float32), (rows, table.reached[entries])), (len(pairs), len(self._vectors))
        )
        scores = reached.tocsr() @ self._vectors
        self.work += (len(entries) + 1000) * TUNING.vectors
        best = scores.argmax(axis=1)
        self._last_used[best] = len(self.actions)
        actions = pairs // shape[1]
        ahead = np.bincount(actions, scores.max(axis=1, initial=-np.inf), shape[0])
        # A symbol that this belief cannot lead to is followed by the plan that is best on the whole.
        overall = (actions == np.arange(shape[0])[:, None]).astype(np.float32) @ scores
        successors = overall.argmax(axis=1).repeat(shape[1])
        successors[pairs] = best
        values = belief.weights @ table.rewards[belief.states] + self._discount * ahead
        return Backup(values, successors.reshape(shape), entries, weights)

    def _improve(self, belief: Belief) -> None:
        backup = self._back_up(belief)
        action = int(backup.values.argmax())
        known = belief.weights.astype(np.float32) @ self._vectors[belief.states]
        if backup.values[action] <= known.max() + 1e-4 * abs(known.max()):
            return
        table = belief.table
        entries = self._by_action[action]
        successors = backup.successors[action]
        ahead = (
            table.chances[entries] * self._vectors[table.reached[entries], successors[table.symbols[entries]]]
        )
        vector = table.rewards[:, action] + self._discount * np.bincount(
            table.origins[entries], ahead, len(self._vectors)
        )
        self.work += 100 * len(entries)
        place = self._last_used.argmin()
        self._plans[place] = self._add_plan(action, successors)
        self._vectors[:, place] = vector
        self._last_used[place] = len(self.actions)

    def _add_plan(self, action: int, successors: Integers) -> int:
        self.actions.append(action)
        self.successors.append(self._plans[successors])
        return len(self.actions) - 1


def _bounds(table: Transitions, discount: float) -> tuple[Floats, Integers]:
    """(states, actions) the values of repeating each action; and (states,) the best in a known state."""
    n_states, n_actions = table.rewards.shape
    pairs = table.origins * n_actions + table.actions
    to_state = sparse.csr_array((table.chances, (pairs, table.reached)), (table.rewards.size, n_states))
    to_pair = sparse.csr_array(
        (table.chances, (pairs, table.reached * n_actions + table.actions)), (table.rewards.size,) * 2
    )
    blind = informed = table.rewards
    for _ in range(int(5 / (1 - discount))):
        blind = table.rewards + discount * (to_pair @ blind.ravel()).reshape(blind.shape)
        informed = table.rewards + discount * (to_state @ informed.max(axis=1)).reshape(blind.shape)
    return blind, informed.argmax(axis=1)
