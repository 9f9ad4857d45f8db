"""Formula search as scikit-learn estimators. Importing this imports scikit-learn."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from stepswarm.envs.programs.admission import Nesting
from stepswarm.envs.programs.data import Data, read_data
from stepswarm.envs.programs.operations import Repertoire
from stepswarm.envs.programs.quantities import Units, with_units
from stepswarm.envs.programs.search.requests import Request, find
from stepswarm.envs.programs.search.synthesis import MAX_SIZE, OPERATIONS
from stepswarm.planner.support.arrays import Floats
from stepswarm.planner.support.checks import check_flag, check_integer


class _ProgramEstimator(BaseEstimator):  # type: ignore[misc]
    # What an estimator has that was pickled without these.
    nesting: Nesting | None = None
    n_jobs: int | None = None
    warm_start = False
    n_rounds_: int

    def __init__(
        self,
        time_limit: float | None = 5.0,
        *,
        max_rounds: int | None = None,
        operations: Repertoire = OPERATIONS,
        max_size: int = MAX_SIZE,
        nesting: Nesting | None = None,
        n_jobs: int | None = None,
        warm_start: bool = False,
        random_state: Any = None,
    ) -> None:
        """
        Args:
            time_limit: Seconds to search for, not counting compilation. An exact fit ends it sooner.
            max_rounds: The most rounds to run. With `time_limit=None`, a seed then fixes the result.
            operations: Names, names of groups, and functions; see docs/programs.md.
            max_size: The largest `Program.size`.
            nesting: How deep operations may lie within others: {"sin": {"sin": 0}} allows no sine in a sine.
            n_jobs: Processes that search, each within the limits. -1 is one for each core.
            warm_start: Whether `fit` goes on from the `front_` of the last.
        """
        self.time_limit = time_limit
        self.max_rounds = max_rounds
        self.operations = operations
        self.max_size = max_size
        self.nesting = nesting
        self.n_jobs = n_jobs
        self.warm_start = warm_start
        self.random_state = random_state

    def _named(self, data: Data, target: object) -> Data:
        return data._replace(
            names=tuple(map(str, getattr(self, "feature_names_in_", data.names))),
            target=target if isinstance(target, str) else data.target,
        )

    def _search(self, data: Data) -> Self:
        seed = self.random_state
        if seed is not None and not isinstance(seed, Integral):
            seed = check_random_state(seed).randint(2**31)
        earlier = getattr(self, "front_", []) if check_flag("warm_start", self.warm_start) else []
        n_before = self.n_rounds_ if earlier else 0
        given = {name: getattr(self, name) for name in Request._fields if hasattr(self, name)}
        # The same seed would only repeat the rounds of the last fit.
        given["seed"] = None if seed is None else check_integer("seed", seed, minimum=0) + n_before
        request = Request(**given)
        (chosen, self.front_, self.ties_), n_rounds = find(data, request, [each.program for each in earlier])
        self.program_ = chosen.program
        self.n_rounds_ = n_before + n_rounds
        return self

    def _checked(self, X: Any) -> Any:
        check_is_fitted(self)
        return validate_data(self, X, reset=False, dtype=np.float64)


class ProgramRegressor(RegressorMixin, _ProgramEstimator):  # type: ignore[misc]
    """Finds a short formula of low squared error, or fits one that you give.

    Attributes:
        program_: The chosen `Program`. Print it to see the formula; `constants` has the standard errors.
        front_: The best of each size, from the smallest up, as named tuples (program, loss).
        ties_: Those of `front_` that the data supports about as well as `program_`.
        n_rounds_: The rounds that were run.
    """

    loss = "auto"
    form: str | None = None
    initial_form: str | None = None
    guesses: Mapping[str, float] | None = None
    units: Units | None = None

    def __init__(
        self,
        time_limit: float | None = 5.0,
        *,
        max_rounds: int | None = None,
        operations: Repertoire = OPERATIONS,
        max_size: int = MAX_SIZE,
        nesting: Nesting | None = None,
        loss: str = "auto",
        form: str | None = None,
        initial_form: str | None = None,
        guesses: Mapping[str, float] | None = None,
        units: Units | None = None,
        n_jobs: int | None = None,
        warm_start: bool = False,
        random_state: Any = None,
    ) -> None:
        """The other arguments are those of `ProgramClassifier`.

        Args:
            loss: "absolute", "relative" or "robust" errors. "auto" tells the first two apart by likelihood.
            form: A formula to fit with no search, such as "a*x0/(b + x0)".
            initial_form: One for the search to start from.
            guesses: Starting values for any of the form's constants.
            units: Such as {"mass": "kg", "y": "m/s**2"}, or a list for the columns and then y. A column
                named "mass [kg]" needs no entry, and None leaves a unit unknown.
        """
        super().__init__(
            time_limit, max_rounds=max_rounds, operations=operations, max_size=max_size, nesting=nesting,
            n_jobs=n_jobs, warm_start=warm_start, random_state=random_state,
        )  # fmt: skip
        self.loss = loss
        self.form = form
        self.initial_form = initial_form
        self.guesses = guesses
        self.units = units

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """`sample_weight` (rows,) multiplies the squared errors. For error bars, give 1 / sigma**2."""
        table, target = validate_data(self, X, y, y_numeric=True, dtype=np.float64, ensure_min_samples=2)
        data = self._named(read_data(table, target, "regression"), getattr(y, "name", None))
        data = with_units(data, self.units)
        return self._search(data if sample_weight is None else data.weighted(sample_weight))

    def predict_interval(
        self, X: Any, level: float = 0.95, *, sample_weight: Any = None
    ) -> tuple[Floats, Floats]:
        """The bounds of a new measurement, as `Program.predict_interval` gives them."""
        table = self._checked(X)
        return self.program_.predict_interval(table, level, sample_weight=sample_weight)

    def predict(self, X: Any) -> Any:
        """(rows,) NaN or infinite where the formula is undefined."""
        table = self._checked(X)
        return self.program_.predict(table)


class ProgramClassifier(ClassifierMixin, _ProgramEstimator):  # type: ignore[misc]
    """Finds short formulas for the classes' logits. It has `classes_`, and the regressor's attributes."""

    def fit(self, X: Any, y: Any) -> Self:
        table, labels = validate_data(self, X, y, dtype=np.float64, ensure_min_samples=2)
        check_classification_targets(labels)
        self._search(self._named(read_data(table, labels, "classification"), getattr(y, "name", None)))
        self.classes_ = np.unique(labels)
        return self

    def predict_proba(self, X: Any) -> Floats:
        table = self._checked(X)
        return self.program_.predict_proba(table)

    def predict(self, X: Any) -> Any:
        indices = self.predict_proba(X).argmax(axis=1)
        return self.classes_[indices]
