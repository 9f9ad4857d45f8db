"""A finite MDP as a sparse table of outcomes, and the checks that every source of one goes through."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from stepswarm.planner.support.arrays import Flags, Floats, Integers
from stepswarm.planner.support.compiler import in_place
from stepswarm.planner.support.errors import UserValueError

TOLERANCE = 1e-5  # On a sum of probabilities: wide enough for float32.
MAX_PAIRS, MAX_OUTCOMES = 2**26, 2**28
ToyText = Mapping[int, Mapping[int, Sequence[tuple[float, int, float, bool]]]]
Names = Sequence[str] | range


class Outcomes(NamedTuple):
    """(outcomes,) arrays in any order. `pairs` is state * n_actions + action."""

    pairs: Integers
    probabilities: Floats
    next_states: Integers
    rewards: Floats
    ends: Flags


@dataclass(frozen=True, eq=False)
class Table:
    """The outcomes of state s and action a lie from starts[s * n_actions + a] up to the next start.

    An action that a state lacks has one outcome: to stay, for the table's lowest reward or else 0. So the
    table has no gaps, and ignoring a mask never pays. In a terminal state every action stays, and ends.

    Attributes:
        starts: (states * actions + 1,)
        probabilities, next_states, rewards, ends: (outcomes,) Ending belongs to an outcome, not to a
            state, and one next state may appear twice with different rewards.
        masks: (states, actions) the actions that each state has, or None if it has all.
        terminal: (states,)
        thresholds: (outcomes,) cumulative probabilities within each state and action.
    """

    n_states: int
    n_actions: int
    starts: Integers
    probabilities: Floats
    next_states: Integers
    rewards: Floats
    ends: Flags
    masks: Flags | None
    terminal: Flags
    thresholds: Floats = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "thresholds", self.probabilities.copy())
        _accumulate(self.starts, self.thresholds)
        for array in vars(self).values():
            if isinstance(array, np.ndarray):
                array.flags.writeable = False

    @property
    def pairs(self) -> Integers:
        """(outcomes,) s * n_actions + a for each outcome."""
        return np.repeat(np.arange(len(self.starts) - 1), np.diff(self.starts))

    @property
    def is_random(self) -> bool:
        return len(self.probabilities) > len(self.starts) - 1

    def span(self, state: int, action: int) -> slice:
        pair = state * self.n_actions + action
        return slice(self.starts[pair], self.starts[pair + 1])

    def outcomes(self) -> Outcomes:
        """Those that were given, without the ones that fill gaps. `assemble` makes the same table of them."""
        every = Outcomes(self.pairs, self.probabilities, self.next_states, self.rewards, self.ends)
        given = ~self.terminal.repeat(self.n_actions) & (True if self.masks is None else self.masks.ravel())
        return every if given.all() else _take(every, given[every.pairs])

    def sample(self, state: int, action: int, draw: float) -> tuple[int, float, bool]:
        """The next state, reward and ending for a `draw` that is uniform in [0, 1)."""
        span = self.span(state, action)
        outcome = span.start + np.searchsorted(self.thresholds[span][:-1], draw, side="right")
        return int(self.next_states[outcome]), float(self.rewards[outcome]), bool(self.ends[outcome])

    def sample_many(
        self, states: Integers, actions: Integers, draws: Floats
    ) -> tuple[Integers, Floats, Flags]:
        """`sample` for (count,) arrays, by bisecting all at once."""
        pairs = states * self.n_actions + actions
        low = self.starts[pairs]
        high = self.starts[pairs + 1] - 1
        while (open_ := low < high).any():
            middle = (low + high) // 2
            above = open_ & (draws >= self.thresholds[middle])
            low = np.where(above, middle + 1, low)
            high = np.where(above, high, middle)
        return self.next_states[low], self.rewards[low], self.ends[low]


@in_place
def _accumulate(starts: Integers, thresholds: Floats) -> None:
    for pair in range(len(starts) - 1):
        for outcome in range(starts[pair] + 1, starts[pair + 1]):
            thresholds[outcome] += thresholds[outcome - 1]


def check_size(n_states: int, n_actions: int, n_outcomes: int = 0) -> None:
    if n_states * n_actions > MAX_PAIRS or n_outcomes > MAX_OUTCOMES:
        raise UserValueError(
            f"an MDP has at most {MAX_PAIRS:,} states x actions, and {MAX_OUTCOMES:,} outcomes. This one has "
            f"{n_states:,} x {n_actions:,}" + (f", and {n_outcomes:,}" if n_outcomes else "")
        )


def assemble(
    outcomes: Outcomes,
    states: Names,
    actions: Names,
    terminal: Flags | None = None,
    origins: Flags | None = None,
) -> Table:
    """Check `outcomes`, and make a table that may share their arrays. A reward of -inf forbids its action.

    Args:
        terminal: (states,) those that end the episode when entered. Their own outcomes are ignored.
        origins: (states,) where an episode can start. By default, in any state that has an action.
    """
    n_states = len(states)
    n_actions = len(actions)
    check_size(n_states, n_actions, len(outcomes.pairs))
    terminal = np.zeros(n_states, dtype=np.bool_) if terminal is None else terminal
    kept = (outcomes.probabilities != 0) & ~terminal.repeat(n_actions)[outcomes.pairs]
    if (forbidden := kept & (outcomes.rewards == -np.inf)).any():
        kept &= ~np.isin(outcomes.pairs, outcomes.pairs[forbidden])
    outcomes = _checked(outcomes if kept.all() else _take(outcomes, kept), states, actions)
    outcomes = outcomes._replace(ends=outcomes.ends | terminal[outcomes.next_states])

    counts = np.bincount(outcomes.pairs, minlength=n_states * n_actions)
    present = counts.reshape(n_states, n_actions) > 0
    if (stuck := ~present.any(axis=1) & ~terminal).any():
        _refuse_dead_ends(outcomes, stuck, origins, states, actions)
    # A state that can only stay, for nothing, and end, is terminal too. Toy text writes them so.
    idle = outcomes.ends & (outcomes.rewards == 0)
    idle[idle] = outcomes.next_states[idle] == outcomes.pairs[idle] // n_actions
    terminal = (
        (np.bincount(outcomes.pairs[idle], minlength=len(counts)) == counts).reshape(present.shape).all(1)
    )
    if idle.any():
        outcomes = _take(outcomes, ~terminal.repeat(n_actions)[outcomes.pairs])
        present[terminal] = False

    gaps = np.flatnonzero(~present)
    counts[gaps] = 1
    ending = terminal[gaps // n_actions]
    penalties = np.where(ending, 0.0, outcomes.rewards.min(initial=0.0))
    fillers = Outcomes(gaps, np.ones(len(gaps)), gaps // n_actions, penalties, ending)
    if len(gaps) or (outcomes.pairs[1:] < outcomes.pairs[:-1]).any():
        order = np.argsort(np.concatenate([outcomes.pairs, gaps]), kind="stable")
        columns = [np.concatenate(parts)[order] for parts in zip(outcomes[1:], fillers[1:], strict=True)]
    else:
        columns = [np.ascontiguousarray(column) for column in outcomes[1:]]
    probabilities, next_states, rewards, ends = columns
    starts = np.concatenate([[0], counts.cumsum()])
    masks = present | terminal[:, None]
    return Table(
        n_states, n_actions, starts, probabilities, next_states, rewards, ends,
        None if masks.all() else masks, terminal,
    )  # fmt: skip


def _take(outcomes: Outcomes, kept: Flags) -> Outcomes:
    return Outcomes._make(column[kept] for column in outcomes)


def _name(pair: Any, states: Names, actions: Names) -> str:
    return f"state {states[pair // len(actions)]!r}, action {actions[pair % len(actions)]!r}"


def _checked(outcomes: Outcomes, states: Names, actions: Names) -> Outcomes:
    """`outcomes`, with probabilities that sum to 1 as nearly as float64 can."""
    pairs, probabilities, next_states, rewards, _ = outcomes
    for fault, complaint in (
        (~(probabilities >= 0), "a negative or NaN probability"),
        (~np.isfinite(rewards), "a NaN or infinite reward"),
        ((next_states < 0) | (next_states >= len(states)), "a next state out of range"),
    ):
        if fault.any():
            raise UserValueError(f"{_name(pairs[fault.argmax()], states, actions)} has {complaint}")
    sums = np.bincount(pairs, probabilities)
    counts = np.bincount(pairs)
    errors = abs(sums - 1) * (counts > 0)
    if (wrong := errors > TOLERANCE).any():
        name = _name(wrong.argmax(), states, actions)
        total = sums[wrong.argmax()]
        raise UserValueError(f"the transition probabilities of {name} sum to {total:g}, not 1")
    # Leaving rounding alone lets a saved table load bit for bit.
    off = errors > counts * np.finfo(np.float64).eps
    return (
        outcomes._replace(probabilities=probabilities / np.where(off, sums, 1.0)[pairs])
        if off.any()
        else outcomes
    )


def _refuse_dead_ends(
    outcomes: Outcomes, stuck: Flags, origins: Flags | None, states: Names, actions: Names
) -> None:
    """Raise if an episode can reach one of the `stuck` states, and not end there."""
    complaint = "has no action, and is not terminal"
    if origins is not None and (origins & stuck).any():
        raise UserValueError(f"state {states[int((origins & stuck).argmax())]!r} is a start, but {complaint}")
    entering = stuck[outcomes.next_states] & ~outcomes.ends
    if origins is not None and entering.any():
        from scipy.sparse import csgraph, csr_matrix

        onward = ~outcomes.ends
        shape = (len(states), len(states))
        links = (outcomes.pairs[onward] // len(actions), outcomes.next_states[onward])
        graph = csr_matrix((np.ones(onward.sum(), dtype=np.float32), links), shape)
        distances = csgraph.dijkstra(graph, indices=np.flatnonzero(origins), min_only=True)
        entering &= np.isfinite(distances)[outcomes.pairs // len(actions)]
    if entering.any():
        pair = outcomes.pairs[entering.argmax()]
        state = outcomes.next_states[entering.argmax()]
        raise UserValueError(
            f"state {states[state]!r} {complaint}, but {_name(pair, states, actions)} leads to it"
        )


def from_toy_text(outcomes: ToyText, n_states: int, n_actions: int) -> Table:
    """The table for a `P` like those of Gymnasium's toy-text envs."""
    rows = [
        (state * n_actions + action, *outcome)
        for state in range(n_states)
        for action in range(n_actions)
        for outcome in outcomes.get(state, {}).get(action, ())
    ]
    if not rows or any(len(row) != 5 for row in rows):
        raise UserValueError("each P[state][action] must list (probability, next state, reward, terminated)")
    pairs, shares, reached, rewards, ends = np.array(rows, dtype=np.float64).T.copy()
    listed = Outcomes(pairs.astype(np.int64), shares, reached.astype(np.int64), rewards, ends != 0)
    return assemble(listed, range(n_states), range(n_actions))


def copy_toy_text(outcomes: ToyText) -> ToyText:
    """A copy that later edits to `outcomes` do not reach. A deep copy would be a hundred times as slow."""
    return {state: {action: list(row) for action, row in rows.items()} for state, rows in outcomes.items()}
