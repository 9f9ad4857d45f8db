"""A data set as the program machinery holds it."""

import math
from typing import Any, NamedTuple

import numpy as np

from stepswarm.envs.inputs import as_numbers
from stepswarm.envs.programs.operations import LARGEST
from stepswarm.planner.support.arrays import Floats, Integers
from stepswarm.planner.support.checks import check_real
from stepswarm.planner.support.errors import UserValueError

TASKS = ("regression", "classification")
MAX_COLUMNS = 10_000
MAX_CELLS = 200_000_000
MAX_CLASSES = 50
Label = str | int | float | bool


class Data(NamedTuple):
    """Rows to fit, or to test on.

    Attributes:
        columns: (columns, rows)
        targets: (1, rows); or with classes, (classes, rows), with a single 1 in each row.
        classes: The labels in order, or None for regression.
        weights: (rows,) what each row's error is multiplied by, if not all by 1.
        dimensions: (columns + 1, bases) exponents in the units of the columns and the target; NaN if unknown.
    """

    names: tuple[str, ...]
    target: str
    columns: Floats
    targets: Floats
    classes: tuple[Label, ...] | None
    weights: Floats | None = None
    dimensions: Floats | None = None

    @property
    def row_weights(self) -> Floats:
        return np.ones(self.n_rows) if self.weights is None else self.weights

    @property
    def n_rows(self) -> int:
        return len(self.targets[0])

    def take(self, rows: Integers) -> "Data":
        columns = self.columns.take(rows, axis=1)
        targets = self.targets.take(rows, axis=1)
        weights = None if self.weights is None else self.weights[rows]
        return self._replace(columns=columns, targets=targets, weights=weights)

    def weighted(self, sample_weight: Any) -> "Data":
        """With each squared error multiplied by `sample_weight` (rows,). Rows of weight 0 are left out."""
        weights = as_numbers("sample_weight", sample_weight)
        weights = np.full(self.n_rows, weights) if weights.ndim == 0 else weights
        if weights.shape != (self.n_rows,):
            raise UserValueError(f"sample_weight must have shape ({self.n_rows},), not {weights.shape}")
        if weights.min() < 0:
            raise UserValueError(
                f"sample_weight[{weights.argmin()}] is {weights.min():g}: none may be negative"
            )
        if np.count_nonzero(weights) < 2:
            raise UserValueError("sample_weight must be above zero in at least 2 rows")
        return self._replace(weights=np.sqrt(weights)).take(np.flatnonzero(weights))

    def n_independent(self) -> int:
        """Its rows. Where equal inputs always have equal targets, repeats are copies, and count once."""
        n_distinct = len(np.unique(self.originals()))
        n_inputs = len(np.unique(self._replace(targets=0 * self.targets).originals()))
        return n_distinct if n_distinct == n_inputs else self.n_rows

    def originals(self) -> Integers:
        """(rows,) the first row that equals each."""
        rows = np.column_stack([*self.columns, self.targets.argmax(axis=0), self.targets[0]]) + 0.0
        _, firsts, kinds = np.unique(
            rows.view(f"V{rows[0].nbytes}")[:, 0], return_index=True, return_inverse=True
        )
        return firsts[kinds]

    def split(self, held_out: float, rng: np.random.Generator | None) -> tuple["Data", "Data"]:
        """The training rows, and the share `held_out` of each class's distinct rows, rounded down.

        With no `rng`, that share of all rows is taken from the end.
        """
        if check_real("held_out", held_out, minimum=0, maximum=0.9) == 0:
            return self, self.take(np.arange(0))
        if rng is None:
            edge = self.n_rows - math.floor(held_out * self.n_rows)
            return self.take(np.arange(edge)), self.take(np.arange(edge, self.n_rows))
        held = np.zeros(self.n_rows, dtype=np.bool_)
        groups = self.targets.argmax(axis=0)
        originals = self.originals()
        for group in range(len(self.targets)):
            members = rng.permutation(np.unique(originals[groups == group]))
            held[members[: math.floor(held_out * len(members))]] = True
        held = held[originals]
        return self.take(np.flatnonzero(~held)), self.take(np.flatnonzero(held))


def read_data(X: Any, y: Any, task: str | None = None) -> Data:
    """Check `X` (rows, columns) and `y` (rows,). With no `task`, text labels mean classification."""
    if task not in (None, *TASKS):
        raise UserValueError(f"task must be 'regression' or 'classification', not {task!r}")
    if math.prod(getattr(X, "shape", ())) > MAX_CELLS:
        raise UserValueError(f"X can have at most {MAX_CELLS:,} cells")
    table = as_numbers("X", X)
    labels = np.asarray(y)
    table = table[:, None] if table.ndim == 1 else table
    if table.ndim != 2 or table.shape[0] < 2 or table.shape[1] < 1:
        raise UserValueError(f"X must have shape (rows, columns) with at least 2 rows, not {table.shape}")
    check_width(table.shape[1])
    if labels.shape not in ((len(table),), (len(table), 1)):
        raise UserValueError(
            f"y must have one number for each of X's {len(table)} rows, not shape {labels.shape}"
        )
    labels = labels.ravel()
    if task == "classification" or (
        task is None and labels.dtype.kind in "OUS" and all(map(is_word, labels))
    ):
        classes, targets = _one_hot(labels)
    else:
        classes = None
        targets = as_numbers("y", labels)[None]
    if max(table.max(), -table.min(), abs(targets).max()) >= LARGEST:
        raise UserValueError(f"X and y must be smaller than {LARGEST:g}")
    names = tuple(map(str, getattr(X, "columns", ())))
    if len(set(names)) < table.shape[1]:
        names = tuple(f"x{index}" for index in range(table.shape[1]))
    name = getattr(y, "name", None)
    return Data(
        names, name if isinstance(name, str) else "y", np.ascontiguousarray(table.T), targets, classes
    )


def check_width(n_columns: int) -> None:
    if n_columns > MAX_COLUMNS:
        raise UserValueError(f"X can have at most {MAX_COLUMNS:,} columns, not {n_columns:,}")


def unit_rows(values: Floats) -> Floats:
    """Each line centred and scaled to length 1, so that dot products are correlations."""
    centred = values - values.mean(axis=-1, keepdims=True)
    return np.asarray(centred / np.maximum(np.linalg.norm(centred, axis=-1, keepdims=True), 1e-300))


def is_word(value: object) -> bool:
    """Whether `value` is text that is no number."""
    try:
        float(value if isinstance(value, str) else 0)
    except ValueError:
        return True
    return False


def _one_hot(labels: Any) -> tuple[tuple[Label, ...], Floats]:
    for row, label in enumerate(labels.tolist()):
        if not isinstance(label, (str, int, float, np.number, np.bool_)) or label != label:
            raise UserValueError(f"y[{row}] is {label!r}: a label must be text or a number")
    try:
        classes, indices = np.unique(labels, return_inverse=True)
    except TypeError:
        raise UserValueError("y mixes text and numbers as labels") from None
    if len(classes) > MAX_CLASSES:
        raise UserValueError(
            f"y has {len(classes):,} classes, and the limit is {MAX_CLASSES}. Is it a regression?"
        )
    plain = tuple(label.item() if isinstance(label, np.generic) else label for label in classes)
    return plain, (indices == np.arange(len(classes))[:, None]).astype(np.float64)
