"""Reading an MDP's parts from dense arrays and from SciPy's sparse matrices."""

import re
from collections import Counter
from typing import Any, NamedTuple

import numpy as np

from stepswarm.envs.inputs import as_numbers
from stepswarm.envs.tabular.table import TOLERANCE, Names, Outcomes, check_size
from stepswarm.planner.support.arrays import Flags, Floats, Integers
from stepswarm.planner.support.checks import check_integer
from stepswarm.planner.support.errors import UserValueError

SHAPES = {"SAS": "(states, actions, states)", "ASS": "(actions, states, states)"}


class Entries(NamedTuple):
    """The entries of a (states, actions, states) array that are not zero, as (entries,) arrays."""

    n_states: int
    n_actions: int
    pairs: Integers
    next_states: Integers
    values: Floats


def read_layout(layout: object) -> str | None:
    plain = None if layout is None else re.sub(r"\W", "", str(layout)).upper()
    if plain is not None and plain not in SHAPES:
        raise UserValueError(
            f"layout must be 'SAS' for {SHAPES['SAS']} or 'ASS' for {SHAPES['ASS']}, not {layout!r}"
        )
    return plain


def _is_sparse(value: Any) -> bool:
    return hasattr(value, "tocoo")


def _is_sparse_list(value: Any) -> bool:
    listed = isinstance(value, (list, tuple)) or (isinstance(value, np.ndarray) and value.dtype == object)
    return listed and np.iterable(value) and any(map(_is_sparse, value))


def read_entries(name: str, value: Any, layout: str | None) -> Entries:
    """The layout follows from `layout` and from the type of `value`, and never from its shape."""
    if _is_sparse_list(value):
        from scipy import sparse

        if len({np.shape(matrix) for matrix in value}) > 1:
            raise UserValueError(f"the matrices of {name} must all have one shape")
        shape = (len(value), *np.shape(value[0]))
        layout = layout or "ASS"
        value = sparse.vstack([sparse.coo_matrix(matrix) for matrix in value], format="coo")
    else:
        if getattr(value, "ndim", None) == 3:
            check_size(*value.shape[:2])
        value = value.tocoo() if _is_sparse(value) else as_numbers(name, value)
        layout = layout or "SAS"
        shape = value.shape
        if _is_sparse(value) and len(shape) == 2:
            n_actions, remainder = divmod(shape[0], max(1, shape[1]))
            if remainder:
                raise UserValueError(
                    f"a sparse {name} must have shape (states * actions, states), not {shape}"
                )
            shape = (shape[1], n_actions, shape[1]) if layout == "SAS" else (n_actions, shape[1], shape[1])
    if len(shape) != 3 or shape[layout.index("S")] != shape[2] or 0 in shape:
        other = len(shape) == 3 and layout == "SAS" and shape[1] == shape[2]
        hint = f"; for {SHAPES['ASS']}, give layout='ASS'" if other else ""
        raise UserValueError(f"{name} must have shape {SHAPES[layout]}, not {shape}{hint}")

    n_states = shape[2]
    n_actions = shape[layout.index("A")]
    check_size(n_states, n_actions)
    flat = value if value.ndim == 2 else value.reshape(-1, n_states)
    rows, columns = (flat.row, flat.col) if _is_sparse(flat) else np.nonzero(flat)
    numbers = flat.data if _is_sparse(flat) else flat[rows, columns]
    rows = rows.astype(np.int64)
    pairs = rows if layout == "SAS" else rows % n_states * n_actions + rows // n_states
    return Entries(n_states, n_actions, pairs, columns.astype(np.int64), numbers.astype(np.float64))


def read_rewards(rewards: Any, transitions: Entries, layout: str | None) -> Floats:
    """(entries,) the reward for each of `transitions`."""
    n_states, n_actions, pairs, next_states, _ = transitions
    if _is_sparse(rewards) and rewards.shape == (n_states, n_actions):
        rewards = rewards.toarray()
    if _is_sparse(rewards) or _is_sparse_list(rewards):
        from scipy import sparse

        paid = read_entries("rewards", rewards, layout)
        if paid[:2] != transitions[:2]:
            raise UserValueError(
                f"rewards must be for {n_states} states and {n_actions} actions, not {paid[:2]}"
            )
        matrix = sparse.csr_matrix(
            (paid.values, (paid.pairs, paid.next_states)), (n_states * n_actions, n_states)
        )
        return np.asarray(matrix[pairs, next_states]).ravel() if len(pairs) else np.zeros(0)

    array = as_numbers("rewards", rewards, minus_infinity=True)
    whole = (n_actions, n_states, n_states) if layout == "ASS" else (n_states, n_actions, n_states)
    if array.shape == (n_states,) and layout == "ASS":
        raise UserValueError(
            "with layout='ASS', rewards of shape (states,) are ambiguous: pymdptoolbox pays them on leaving "
            "a state, and we on entering it. For the first, give np.tile(rewards[:, None], n_actions)"
        )
    if array.shape not in ((n_states,), (n_states, n_actions), whole):
        raise UserValueError(
            f"rewards must have shape {(n_states,)}, {(n_states, n_actions)} or {whole}, not {array.shape}"
        )
    if array.ndim < 3:
        return array.ravel()[next_states if array.ndim == 1 else pairs]
    by_state = array.swapaxes(0, 1) if layout == "ASS" else array
    return np.asarray(by_state[pairs // n_actions, pairs % n_actions, next_states])


def to_outcomes(transitions: Entries, rewards: Floats, terminate_on_reward: bool) -> Outcomes:
    ends = terminate_on_reward & (rewards != 0)
    return Outcomes(transitions.pairs, transitions.values, transitions.next_states, rewards, ends)


def read_names(what: str, names: Any, count: int) -> Names:
    if names is None:
        return range(count)
    texts = tuple(map(str, names)) if np.iterable(names) and not isinstance(names, str) else ()
    if len(texts) != count:
        raise UserValueError(f"{what} must be a list of {count} names")
    if len(set(texts)) < count:
        raise UserValueError(f"{what} has the name {Counter(texts).most_common(1)[0][0]!r} twice")
    return texts


def index_of(what: str, given: Any, names: Names) -> int:
    """A text is a name, and a whole number is a position."""
    if not isinstance(given, str):
        return check_integer(what, given, minimum=0, maximum=len(names) - 1)
    if isinstance(names, range):
        return (
            index_of(what, int(given), names) if given.isdecimal() else check_integer(what, given, minimum=0)
        )
    if given not in names:
        shown = ", ".join(map(repr, names[:10])) + (", ..." if len(names) > 10 else "")
        raise UserValueError(f"{what} {given!r} is not one of {shown}")
    return names.index(given)


def read_start(initial_state: Any, states: Names) -> Floats:
    """(states,) probabilities."""
    if np.ndim(initial_state) == 0:
        return np.eye(1, len(states), index_of("initial_state", initial_state, states)).ravel()
    shares = as_numbers("initial_state", initial_state)
    if shares.shape != (len(states),) or shares.min() < 0 or abs(shares.sum() - 1) > TOLERANCE:
        raise UserValueError(f"initial_state must be a state, or {len(states)} probabilities that sum to 1")
    return shares if abs(shares.sum() - 1) < 1e-14 else shares / float(shares.sum())


def read_terminal(terminal_states: Any, states: Names) -> Flags:
    """(states,) from names, from numbers, or from one Boolean for each state."""
    n_states = len(states)
    several = np.iterable(terminal_states) and not isinstance(terminal_states, str)
    given = np.array(list(terminal_states) if several else [terminal_states])
    if terminal_states is None or given.size == 0:
        return np.zeros(n_states, dtype=np.bool_)
    if given.dtype == np.bool_ and given.shape == (n_states,):
        return given
    if given.dtype.kind == "U" and given.ndim == 1:
        given = np.array([index_of("terminal_states", name, states) for name in given.tolist()])
    if given.ndim != 1 or given.dtype.kind not in "iu" or given.min() < 0 or given.max() >= n_states:
        raise UserValueError(
            f"terminal_states must be names, state numbers below {n_states}, or {n_states} Booleans, "
            f"not {terminal_states!r}"
        )
    return np.isin(np.arange(n_states), given)
