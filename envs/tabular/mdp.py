"""`MDP`: a finite Markov decision process, with its exact answers."""

import functools
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from stepswarm.envs.inputs import as_numbers
from stepswarm.envs.inspection.conventions import require_env
from stepswarm.envs.tabular.formats import archive
from stepswarm.envs.tabular.formats import from_arrays as arrays
from stepswarm.envs.tabular.formats.archive import Parts
from stepswarm.envs.tabular.formats.from_csv import read_csv
from stepswarm.envs.tabular.from_env import require_table
from stepswarm.envs.tabular.solvers import chains
from stepswarm.envs.tabular.solvers.bellman import Dynamics, read_dynamics
from stepswarm.envs.tabular.solvers.endings import Endless
from stepswarm.envs.tabular.solvers.solve import Problem, Solution, solve
from stepswarm.envs.tabular.table import Names, Table, assemble, from_toy_text
from stepswarm.planner.support.arrays import Flags, Floats, Integers
from stepswarm.planner.support.checks import check_flag, check_integer, check_real, check_seed
from stepswarm.planner.support.errors import UserValueError

MAX_HORIZON, MAX_DISCOUNT = 10**6, 1 - 1e-8
MAX_SAMPLED = 2**28  # Numbers in one array of samples.


class Transitions(NamedTuple):
    """(count,) arrays. One-hot observations are (count, states), and one-hot actions (count, actions)."""

    observations: Any
    actions: Any
    log_probabilities: Floats
    next_observations: Any
    rewards: Floats
    terminated: Flags


class MDP:
    """A finite MDP, sparse inside and never changed. docs/tabular.md has examples.

    Wherever one state or action is asked for, a text is its name and a whole number is its position.

    Args:
        transitions: A (states, actions, states) array; a sparse (states * actions, states) matrix; or a list
            of sparse (states, states) matrices, one for each action. A row of zeros is an action that the
            state lacks.
        rewards: (states,) paid on entering a state; (states, actions); or in the form of `transitions`.
            -inf forbids the action.
        initial_state: A state, or (states,) probabilities.
        layout: "ASS" if the action comes first, as in pymdptoolbox; or "SAS".
        terminal_states: Those that end the episode when entered: a list of them, or one Boolean for each.
        terminate_on_reward: Also end it at the first reward that is not zero.
        states, actions: Names.
    """

    def __init__(
        self,
        transitions: Any,
        rewards: Any,
        initial_state: Any = 0,
        *,
        layout: str | None = None,
        terminal_states: Any = None,
        terminate_on_reward: bool = False,
        states: Any = None,
        actions: Any = None,
    ) -> None:
        ends_on_reward = check_flag("terminate_on_reward", terminate_on_reward)
        layout = arrays.read_layout(layout)
        entries = arrays.read_entries("transitions", transitions, layout)
        states = arrays.read_names("states", states, entries.n_states)
        actions = arrays.read_names("actions", actions, entries.n_actions)
        outcomes = arrays.to_outcomes(entries, arrays.read_rewards(rewards, entries, layout), ends_on_reward)
        start = arrays.read_start(initial_state, states)
        terminal = arrays.read_terminal(terminal_states, states)
        self._parts = Parts(assemble(outcomes, states, actions, terminal, start > 0), start, states, actions)

    @classmethod
    def _of(cls, parts: Parts) -> Self:
        mdp = cls.__new__(cls)
        mdp._parts = parts
        return mdp

    @classmethod
    def from_env(cls, env: Any) -> "MDP":
        """The MDP of one of our tabular envs, or of any with a toy-text style `P`.

        It starts by the env's `initial_state_distrib`, or if there is none, in state 0.
        """
        require_env(env)
        require_table(env)
        base: Any = env.unwrapped
        if isinstance(own := getattr(base, "mdp", None), MDP):
            return own
        table = from_toy_text(base.P, int(base.observation_space.n), int(base.action_space.n))
        states = range(table.n_states)
        start = arrays.read_start(getattr(base, "initial_state_distrib", 0), states)
        return cls._of(Parts(table, start, states, range(table.n_actions)))

    @classmethod
    def load(
        cls, path: str | os.PathLike[str], *, decimal: str | None = None, encoding: str = "utf-8"
    ) -> Self:
        """Read a saved `.npz`, or else a CSV with a row for each outcome, which starts in its first state.

        The columns are state, action, next_state, probability, reward, and optionally terminal.
        `decimal` is "." or ",", for a file that leaves that open.
        """
        if Path(path).suffix.lower() == ".npz":
            return cls._of(archive.load(path))
        if decimal not in (None, ".", ","):
            raise UserValueError(f"decimal must be '.' or ',', not {decimal!r}")
        outcomes, states, actions, first = read_csv(path, decimal, encoding)
        try:
            table = assemble(outcomes, states, actions)
        except ValueError as error:
            raise UserValueError(f"{path}: {error}") from None
        return cls._of(Parts(table, arrays.read_start(first, states), states, actions))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a versioned `.npz`."""
        archive.save(path, self._parts)

    def with_rewards(self, rewards: Any) -> Self:
        """The same MDP with other rewards: (states,), (states, actions) or (states, actions, states)."""
        table, _, states, actions = self._parts
        old = table.outcomes()
        entries = arrays.Entries(len(states), len(actions), old.pairs, old.next_states, old.probabilities)
        new = old._replace(rewards=arrays.read_rewards(rewards, entries, None))
        return self._of(self._parts._replace(table=assemble(new, states, actions, table.terminal)))

    def with_start(self, initial_state: Any) -> Self:
        """The same MDP, starting in a state or by (states,) probabilities."""
        return self._of(self._parts._replace(start=arrays.read_start(initial_state, self.states)))

    @property
    def states(self) -> Names:
        """Their names, or a range if they have none."""
        return self._parts.states

    @property
    def actions(self) -> Names:
        return self._parts.actions

    @property
    def n_states(self) -> int:
        return len(self.states)

    @property
    def n_actions(self) -> int:
        return len(self.actions)

    @property
    def initial_distribution(self) -> Floats:
        """(states,)"""
        return np.broadcast_to(self._parts.start, self.n_states)

    @property
    def terminal(self) -> Flags:
        """(states,) where nothing more can happen."""
        return self._table.terminal

    @property
    def action_mask(self) -> Flags:
        """(states, actions) the actions that each state has."""
        masks = self._table.masks
        return np.broadcast_to(True if masks is None else masks, (self.n_states, self.n_actions))

    @property
    def P(self) -> "ToyTextView":
        """P[state][action] lists (probability, next state, reward, terminated), as in toy text."""
        return ToyTextView(self._table)

    def transition(self, state: int | str, action: int | str) -> Floats:
        """(states,) the probability of each next state."""
        place = arrays.index_of("state", state, self.states)
        move = arrays.index_of("action", action, self.actions)
        if not self.action_mask[place, move]:
            raise UserValueError(f"state {self.states[place]!r} has no action {self.actions[move]!r}")
        table = self._table
        span = self._table.span(place, move)
        return np.asarray(np.bincount(table.next_states[span], table.probabilities[span], self.n_states))

    def solve(
        self,
        discount: float | None = None,
        *,
        horizon: int | None = None,
        entropy_weight: float = 0.0,
        tolerance: float | None = None,
    ) -> Solution:
        """Optimal values and policy, for a `discount`, a `horizon`, or both.

        Args:
            entropy_weight: If above 0, the soft (maximum-entropy) values and policy.
            tolerance: The largest `error_bound` to accept; one that float64 cannot meet is an error. By
                default it is 1e-10 of the rewards that matter, or as near to that as float64 allows.
        """
        discount, horizon = _check_outlook(discount, horizon)
        weight = check_real("entropy_weight", entropy_weight, minimum=0)
        tolerance = None if tolerance is None else check_real("tolerance", tolerance, minimum=0)
        with self._naming_states():
            return solve(Problem(self._dynamics, discount, weight), horizon, tolerance)

    def evaluate(self, policy: Any, discount: float | None = None, *, horizon: int | None = None) -> Floats:
        """(states,) the exact expected return of `policy`.

        That is (states,) action numbers or (states, actions) probabilities; or with a horizon, one of
        those for each step, such as `Solution.policy_by_step`.
        """
        discount, horizon = _check_outlook(discount, horizon)
        with self._naming_states():
            return chains.policy_values(self._dynamics, self._read_policy(policy, horizon), discount, horizon)

    def visitation(
        self,
        policy: Any,
        discount: float | None = None,
        *,
        horizon: int | None = None,
        normalise: bool = True,
    ) -> Floats:
        """(states, actions) how often `policy` takes each action, step t counting discount ** t.

        The frequencies sum to 1. Without `normalise` they are expected counts.
        """
        discount, horizon = _check_outlook(discount, horizon)
        rules = self._read_policy(policy, horizon)
        with self._naming_states():
            visits = chains.expected_visits(self._dynamics, rules, self._parts.start, discount, horizon)
        return visits / float(visits.sum()) if check_flag("normalise", normalise) else visits

    def sample(
        self, visitation: Any, count: int, *, policy: Any = None, one_hot: bool = False, seed: Any = None
    ) -> Transitions:
        """Independent transitions, drawn in proportion to `visitation` (states, actions).

        Args:
            policy: Gives the log-probabilities. By default, the one that `visitation` implies.
            seed: A whole number or a NumPy generator.
        """
        weights = as_numbers("visitation", visitation)
        shape = (self.n_states, self.n_actions)
        if weights.shape != shape or weights.min() < 0 or not weights.any():
            raise UserValueError(f"visitation must have shape {shape}, no negative entry, and a sum above 0")
        width = max(shape) if check_flag("one_hot", one_hot) else 1
        count = check_integer("count", count, minimum=0, maximum=MAX_SAMPLED // width)
        implied = weights / weights.sum(axis=1, keepdims=True).clip(min=np.finfo(np.float64).tiny)
        if len(lacking := np.argwhere((weights > 0) & ~self.action_mask)):
            state = self.states[lacking[0, 0]]
            action = self.actions[lacking[0, 1]]
            raise UserValueError(
                f"visitation has action {action!r} in state {state!r}, which does not have it"
            )
        shares = (
            implied if policy is None else chains.probabilities(self._read_policy(policy, None)[0], shape[1])
        )

        rng = seed if isinstance(seed, np.random.Generator) else np.random.default_rng(check_seed(seed))
        states, actions = np.divmod(
            rng.choice(weights.size, count, p=weights.ravel() / weights.sum()), shape[1]
        )
        reached, rewards, ends = self._table.sample_many(states, actions, rng.random(count))
        with np.errstate(divide="ignore"):
            logs = np.log(shares[states, actions])
        if one_hot:
            states, actions, reached = map(encode_one_hot, (states, actions, reached), (*shape, shape[0]))
        return Transitions(states, actions, logs, reached, rewards, ends)

    def __repr__(self) -> str:
        return f"<MDP of {self.n_states:,} states and {self.n_actions:,} actions>"

    def __deepcopy__(self, memo: object) -> Self:
        # Gymnasium copies an env's arguments for each wrapper.
        return self

    def __getstate__(self) -> dict[str, Parts]:
        return {"_parts": self._parts}

    @property
    def _table(self) -> Table:
        return self._parts.table

    @functools.cached_property
    def _dynamics(self) -> Dynamics:
        return read_dynamics(self._table, self._table.masks)

    @functools.cached_property
    def _start_thresholds(self) -> Floats:
        return np.asarray((cumulative := self._parts.start.cumsum()) / cumulative[-1])

    def _draw_starts(self, draws: Floats) -> Integers:
        return self._start_thresholds.searchsorted(draws, side="right")

    @contextmanager
    def _naming_states(self) -> Iterator[None]:
        try:
            yield
        except Endless as error:
            raise UserValueError(
                f"from state {self.states[error.state]!r}, {error}: give a discount below 1, or a horizon"
            ) from None

    def _read_policy(self, policy: Any, horizon: int | None) -> Any:
        return chains.read_policy(policy, self._dynamics, self.states, self.actions, horizon)


class ToyTextView(Mapping[int, dict[int, list[tuple[float, int, float, bool]]]]):
    """A table as nested lists, made on demand: a million states of them would fill the memory."""

    def __init__(self, table: Table) -> None:
        self._table = table

    def __getitem__(self, state: int) -> dict[int, list[tuple[float, int, float, bool]]]:
        table = self._table
        if not (isinstance(state, (int, np.integer)) and 0 <= state < table.n_states):
            raise KeyError(state)
        columns = (table.probabilities, table.next_states, table.rewards, table.ends)
        return {
            action: list(
                zip(*(column[table.span(int(state), action)].tolist() for column in columns), strict=True)
            )
            for action in range(table.n_actions)
        }

    def __iter__(self) -> Iterator[int]:
        return iter(range(len(self)))

    def __len__(self) -> int:
        return self._table.n_states


def encode_one_hot(indices: Integers, width: int) -> Any:
    """(count, width) float32."""
    rows = np.zeros((len(indices), width), dtype=np.float32)
    rows[np.arange(len(indices)), indices] = 1
    return rows


def _check_outlook(discount: float | None, horizon: int | None) -> tuple[float, int | None]:
    factor = 1.0 if discount is None else check_real("discount", discount, minimum=0, maximum=1)
    if horizon is not None:
        return factor, check_integer("horizon", horizon, minimum=1, maximum=MAX_HORIZON)
    if discount is None or MAX_DISCOUNT < factor < 1:
        raise UserValueError(f"give a horizon, or a discount: at most {MAX_DISCOUNT}, or 1 if episodes end")
    return factor, None
