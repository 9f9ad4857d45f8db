"""A finite MDP as a sparse table of outcomes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from stepswarm.envs.inputs import as_numbers
from stepswarm.planner.arrays import Flags, Floats, Integers, kernel

TOLERANCE = 1e-5  # On a sum of probabilities: wide enough for float32.
ToyText = Mapping[int, Mapping[int, Sequence[tuple[float, int, float, bool]]]]


@dataclass(frozen=True, eq=False)
class Table:
    """The outcomes of state s and action a lie from starts[s * n_actions + a] up to the next start.

    Attributes:
        starts: (states * actions + 1,)
        probabilities, next_states, rewards, ends: (outcomes,) Ending belongs to an outcome, not to a
            state, and one next state may appear twice with different rewards.
        thresholds: (outcomes,) cumulative probabilities within each state and action.
    """

    n_states: int
    n_actions: int
    starts: Integers
    probabilities: Floats
    next_states: Integers
    rewards: Floats
    ends: Flags
    thresholds: Floats = field(init=False)

    def __post_init__(self) -> None:
        pairs = self.pairs
        for fault, complaint in (
            (~(self.probabilities >= 0), "a negative or NaN probability"),
            (~np.isfinite(self.rewards), "a NaN or infinite reward"),
            ((self.next_states < 0) | (self.next_states >= self.n_states), "a next state out of range"),
        ):
            if fault.any():
                raise ValueError(f"{self._name(int(pairs[fault.argmax()]))} has {complaint}")
        sums = np.bincount(pairs, self.probabilities, minlength=len(self.starts) - 1)
        worst = int(abs(sums - 1).argmax())
        if abs(sums[worst] - 1) > TOLERANCE:
            raise ValueError(
                f"the transition probabilities of {self._name(worst)} sum to {sums[worst]:g}, not 1"
            )
        object.__setattr__(self, "probabilities", self.probabilities / sums[pairs])
        object.__setattr__(self, "thresholds", _accumulate(self.starts, self.probabilities))
        for array in (
            self.starts,
            self.probabilities,
            self.thresholds,
            self.next_states,
            self.rewards,
            self.ends,
        ):
            array.flags.writeable = False

    def _name(self, pair: int) -> str:
        return f"state {pair // self.n_actions}, action {pair % self.n_actions}"

    @property
    def pairs(self) -> Integers:
        """(outcomes,) s * n_actions + a for each outcome."""
        return np.repeat(np.arange(len(self.starts) - 1), np.diff(self.starts))

    @property
    def is_random(self) -> bool:
        return len(self.probabilities) > len(self.starts) - 1

    def sample(self, state: int, action: int, draw: float) -> tuple[int, float, bool]:
        """The next state, reward and ending for a `draw` that is uniform in [0, 1)."""
        start, stop = self.starts[state * self.n_actions + action :][:2]
        outcome = start + np.searchsorted(self.thresholds[start : stop - 1], draw, side="right")
        return int(self.next_states[outcome]), float(self.rewards[outcome]), bool(self.ends[outcome])


@kernel
def _accumulate(starts: Integers, probabilities: Floats) -> Floats:
    thresholds = probabilities.copy()
    for pair in range(len(starts) - 1):
        for outcome in range(starts[pair] + 1, starts[pair + 1]):
            thresholds[outcome] += thresholds[outcome - 1]
    return thresholds


def from_arrays(transitions: Any, rewards: Any, terminal_states: Any, terminate_on_reward: bool) -> Table:
    """The table for `TabularEnv`'s arguments."""
    transitions, rewards = as_numbers("transitions", transitions), as_numbers("rewards", rewards)
    shape = transitions.shape
    if len(shape) != 3 or shape[0] != shape[2] or transitions.size == 0:
        raise ValueError(f"transitions must have shape (states, actions, states), not {shape}")
    if rewards.shape not in (shape[:1], shape[:2], shape):
        raise ValueError(f"rewards must have shape {shape[:1]}, {shape[:2]} or {shape}, not {rewards.shape}")
    terminal = terminal_flags(terminal_states, shape[0])

    # Nothing follows a terminal state, so its rows may hold anything.
    stuck = np.flatnonzero(terminal)
    transitions[stuck] = 0
    transitions[stuck, :, stuck] = 1
    states, actions, next_states = np.nonzero(transitions)
    index = (next_states,) if rewards.ndim == 1 else (states, actions, next_states)[: rewards.ndim]
    paid = np.where(terminal[states], 0.0, rewards[index])
    starts = np.concatenate([[0], np.count_nonzero(transitions, axis=2).cumsum()])
    ends = terminal[next_states] | (terminate_on_reward & (paid != 0))
    probabilities = transitions[states, actions, next_states]
    return Table(shape[0], shape[1], starts, probabilities, np.ascontiguousarray(next_states), paid, ends)


def terminal_flags(terminal_states: Any, n_states: int) -> Flags:
    """(states,) from state numbers, or from one Boolean for each state."""
    given = np.array(list(terminal_states) if np.iterable(terminal_states) else [terminal_states])
    if terminal_states is None or given.size == 0:
        return np.zeros(n_states, dtype=np.bool_)
    if given.dtype == np.bool_ and given.shape == (n_states,):
        return given
    if given.ndim != 1 or given.dtype.kind not in "iu" or given.min() < 0 or given.max() >= n_states:
        raise ValueError(
            f"terminal_states must be state numbers below {n_states}, or {n_states} Booleans, "
            f"not {terminal_states!r}"
        )
    return np.isin(np.arange(n_states), given)


def from_toy_text(outcomes: ToyText, n_states: int, n_actions: int) -> Table:
    """The table for the `P` of one of Gymnasium's toy-text envs."""
    lists = [
        [outcome for outcome in outcomes[state][action] if outcome[0] != 0]
        for state in range(n_states)
        for action in range(n_actions)
    ]
    starts = np.concatenate([[0], np.cumsum([len(entries) for entries in lists])])
    columns = np.array([outcome for entries in lists for outcome in entries], dtype=np.float64).T.copy()
    return Table(
        n_states, n_actions, starts, columns[0], columns[1].astype(np.int64), columns[2], columns[3] != 0
    )


def copy_toy_text(outcomes: ToyText) -> ToyText:
    """A copy that later edits to `outcomes` do not reach. A deep copy would be a hundred times as slow."""
    return {state: {action: list(row) for action, row in rows.items()} for state, rows in outcomes.items()}
