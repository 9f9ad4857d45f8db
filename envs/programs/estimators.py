"""Formula search as scikit-learn estimators. Importing this imports scikit-learn."""

from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from stepswarm.envs.programs.data import read_data
from stepswarm.envs.programs.operations import Repertoire
from stepswarm.envs.programs.search.synthesis import MAX_SIZE, OPERATIONS, Synthesis
from stepswarm.planner.support.arrays import Floats


class _ProgramEstimator(BaseEstimator):  # type: ignore[misc]
    def __init__(
        self,
        time_limit: float | None = 5.0,
        *,
        max_rounds: int | None = None,
        operations: Repertoire = OPERATIONS,
        max_size: int = MAX_SIZE,
        random_state: Any = None,
    ) -> None:
        """
        Args:
            time_limit: Seconds to search for, not counting compilation. An exact fit ends it sooner.
            max_rounds: The most swarms to run. With `time_limit=None`, a seed then fixes the result.
            operations: Names, names of groups, and functions; see docs/programs.md.
            max_size: The largest `Program.size`.
        """
        self.time_limit = time_limit
        self.max_rounds = max_rounds
        self.operations = operations
        self.max_size = max_size
        self.random_state = random_state

    def _search(self, X: Floats, y: Any, task: str, target: object) -> Self:
        data = read_data(X, y, task)
        data = data._replace(
            names=tuple(map(str, getattr(self, "feature_names_in_", data.names))),
            target=target if isinstance(target, str) else data.target,
        )
        seed = self.random_state
        if seed is not None and not isinstance(seed, Integral):
            seed = check_random_state(seed).randint(2**31)
        search = Synthesis(data, operations=self.operations, max_size=self.max_size, seed=seed)
        chosen, self.front_ = search.run(self.time_limit, self.max_rounds)
        self.program_, self.n_rounds_ = chosen.program, search.n_rounds
        return self

    def _checked(self, X: Any) -> Any:
        check_is_fitted(self)
        return validate_data(self, X, reset=False, dtype=np.float64)


class ProgramRegressor(RegressorMixin, _ProgramEstimator):  # type: ignore[misc]
    """Finds a short formula of low squared error.

    Attributes:
        program_: The chosen `Program`. Print it to see the formula.
        front_: The best of each size, from the smallest up, as named tuples (program, loss).
        n_rounds_: The swarms that were run.
    """

    def fit(self, X: Any, y: Any) -> Self:
        table, target = validate_data(self, X, y, y_numeric=True, dtype=np.float64, ensure_min_samples=2)
        return self._search(table, target, "regression", getattr(y, "name", None))

    def predict(self, X: Any) -> Any:
        """(rows,) NaN or infinite where the formula is undefined."""
        table = self._checked(X)
        return self.program_.predict(table)


class ProgramClassifier(ClassifierMixin, _ProgramEstimator):  # type: ignore[misc]
    """Finds short formulas for the classes' logits. It has `classes_`, and the regressor's attributes."""

    def fit(self, X: Any, y: Any) -> Self:
        table, labels = validate_data(self, X, y, dtype=np.float64, ensure_min_samples=2)
        check_classification_targets(labels)
        self._search(table, labels, "classification", getattr(y, "name", None))
        self.classes_ = np.unique(labels)
        return self

    def predict_proba(self, X: Any) -> Floats:
        table = self._checked(X)
        return self.program_.predict_proba(table)

    def predict(self, X: Any) -> Any:
        indices = self.predict_proba(X).argmax(axis=1)
        return self.classes_[indices]
