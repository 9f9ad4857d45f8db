"""A finished program: it predicts, and can be saved and exported."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy

from stepswarm.envs.files import write_file
from stepswarm.envs.inputs import as_numbers
from stepswarm.envs.programs.data import Data, Label
from stepswarm.envs.programs.export import formulas as exports
from stepswarm.envs.programs.export import saving
from stepswarm.envs.programs.listing import Listing
from stepswarm.envs.programs.operations import Repertoire
from stepswarm.envs.programs.uncertainty import Constant, Model, Uncertainty
from stepswarm.planner.support.arrays import Floats
from stepswarm.planner.support.checks import check_real
from stepswarm.planner.support.errors import UserTypeError, UserValueError
from stepswarm.planner.support.extras import import_extra


@dataclass(frozen=True, eq=False, repr=False)
class Program:
    """Instructions over named columns, and a linear readout. Get one from a search, or from `load`.

    Attributes:
        columns: The names of all the columns that it was fitted on.
        target: The name of what it predicts.
        classes: The labels in order, or None for regression.
    """

    columns: tuple[str, ...]
    target: str
    classes: tuple[Label, ...] | None
    _listing: Listing
    _weights: Floats  # (terms, outputs)
    _uncertainty: Uncertainty | None = None

    @property
    def size(self) -> int:
        """Its instructions, its terms, and its inner constants other than halves from -6 to 6."""
        return self._listing.size

    @property
    def inputs(self) -> tuple[str, ...]:
        """The columns that it reads."""
        return tuple(self.columns[index] for index in self._listing.used_columns)

    @property
    def constants(self) -> dict[str, Constant]:
        """The fitted numbers of `form`, by name, as tuples (value, error). Snapped ones are left out."""
        known = self._known()
        return dict(
            zip(known.names, map(Constant, self._model.values.tolist(), known.errors.tolist()), strict=True)
        )

    @property
    def form(self) -> str:
        """The formula's right-hand side with the names of its `constants`, to give as `form=`."""
        names = [None if place < 0 else self._known().names[place] for place in self._known().places]
        return exports.to_text(self._listing, self._weights, self.columns, names)[0]

    @property
    def noise(self) -> str:
        """How the errors grow with the value: "absolute", "relative", or "mixed" for both."""
        return self._known().noise.kind

    def predict_interval(
        self, X: Any, level: float = 0.95, *, sample_weight: Any = None
    ) -> tuple[Floats, Floats]:
        """(rows,) twice: the bounds within which a new measurement falls with the chance `level`.

        They allow for the noise and for the constants' errors, and take the form to be right.

        Args:
            sample_weight: (rows,) of the new rows, if the fit had some. By default, a typical one.
        """
        known = self._known()
        columns = self._read(X)
        chance = (1 + check_real("level", level, minimum=0, maximum=1)) / 2
        weights = as_numbers(
            "sample_weight", known.typical_weight if sample_weight is None else sample_weight
        )
        if weights.shape not in ((), columns.shape[1:]) or weights.min(initial=1) <= 0:
            raise UserValueError(f"sample_weight must have {columns.shape[1]} numbers above zero")
        values = self._outputs(columns)[0]
        with np.errstate(all="ignore"):
            noise = known.scatter * known.noise.sizes(values) * np.sqrt(known.typical_weight / weights)
            doubt = np.linalg.norm(self._model.slopes(columns) @ known.factor, axis=1)
            half = scipy.special.stdtrit(max(known.freedom, 1), chance) * np.hypot(noise, doubt)
            return values - half, values + half

    def predict(self, X: Any) -> Any:
        """(rows,) numbers or labels. A number is NaN or infinite where the formula is undefined.

        A data frame or a dict is read by name, and needs only the `inputs`. An array has all `columns`.
        """
        if self.classes is None:
            return self._outputs(self._read(X))[0]
        return np.array(self.classes)[self.predict_proba(X).argmax(axis=1)]

    def predict_proba(self, X: Any) -> Floats:
        """(rows, classes) probabilities."""
        if self.classes is None:
            raise UserTypeError("a regression has no class probabilities: use predict")
        logits = self._outputs(self._read(X))
        if not (defined := np.isfinite(logits).all(axis=0)).all():
            raise UserValueError(
                f"the program is undefined at X[{defined.argmin()}]: it gives NaN or overflows"
            )
        return np.asarray(scipy.special.softmax(logits, axis=0).T)

    def to_sympy(self) -> Any:
        """An expression in `sympy.Symbol(column)`; with classes, a list of one logit for each."""
        expressions = exports.to_sympy(self._listing, self._weights, self.columns)
        return expressions[0] if self.classes is None else expressions

    def to_latex(self) -> str:
        """The right-hand side, for math mode; with classes, an `aligned` block of logits."""
        return exports.to_latex(self._listing, self._weights, self.columns, self.classes)

    def to_python(self) -> str:
        """The source of a function `formula` of the `inputs`, which needs only NumPy."""
        return exports.to_python(self._listing, self._weights, self.columns, self.classes)

    def to_torch(self) -> Any:
        """A float64 module from (rows, columns) to (rows,), or to logits (rows, classes).

        Its parameters are `constants` and `readout`.
        """
        import_extra("torch", "torch")
        from stepswarm.envs.programs.export.torch_module import ProgramModule

        return ProgramModule(self._listing, self._weights, squeeze=self.classes is None)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write versioned JSON. Your own functions are stored by name alone."""
        write_file(path, json.dumps(self._document(), indent=1, ensure_ascii=False) + "\n")

    def _document(self) -> dict[str, Any]:
        parts = self.columns, self.target, self.classes, self._listing, self._weights, self._uncertainty
        return saving.to_document(*parts)

    @classmethod
    def load(cls, path: str | os.PathLike[str], *, operations: Repertoire = ()) -> "Program":
        """Read a saved program. `operations` has any functions of your own that it calls."""
        return cls(*saving.load(path, operations))

    def __str__(self) -> str:
        """The formula, or one for each class's logit. This needs SymPy."""
        sides = [self.target] if self.classes is None else [f"logit[{label}]" for label in self.classes]
        formulas = exports.to_text(self._listing, self._weights, self.columns)
        return "\n".join(f"{side} = {formula}" for side, formula in zip(sides, formulas, strict=True))

    def __repr__(self) -> str:
        return f"<Program of size {self.size} for {self.target!r} from {list(self.inputs)}>"

    @property
    def _model(self) -> Model:
        return Model(self._listing, np.append(self._listing.constants, self._weights), self._known().places)

    def _known(self) -> Uncertainty:
        if self._uncertainty is None:
            raise UserValueError(
                "this program has no standard errors: only the chosen formula of a regression has"
            )
        return self._uncertainty

    def _weigh(self, data: Data) -> Data:
        """`data` with the weights that this program's noise gives its rows."""
        if self._uncertainty is None or data.n_rows == 0:
            return data
        predictions = self._outputs(data.columns)[0]
        noise = self._uncertainty.noise
        return data._replace(weights=noise.weights(predictions, data.targets[0], data.row_weights))

    def _read(self, X: Any) -> Floats:
        """(columns, rows)"""
        if not (isinstance(X, Mapping) or hasattr(X, "columns")):
            table = as_numbers("X", X)
            table = table[:, None] if table.ndim == 1 and len(self.columns) == 1 else table
            if table.ndim != 2 or table.shape[1] != len(self.columns):
                raise UserValueError(f"X must have shape (rows, {len(self.columns)}), not {table.shape}")
            return np.ascontiguousarray(table.T)
        keys = {str(key): key for key in X}
        columns = np.zeros((len(self.columns), np.size(X[next(iter(X))]) if keys else 0))
        for index, name in zip(self._listing.used_columns, self.inputs, strict=True):
            if name not in keys:
                raise UserValueError(f"X has no column {name!r}: the program reads {list(self.inputs)}")
            values = np.atleast_1d(as_numbers(f"X[{name!r}]", X[keys[name]]))
            if values.shape != columns.shape[1:]:
                raise UserValueError(f"X[{name!r}] must have shape {columns.shape[1:]}, not {values.shape}")
            columns[index] = values
        return columns

    def _outputs(self, columns: Floats) -> Floats:
        """(outputs, rows) from `columns` (columns, rows)."""
        return self._listing.outputs(self._weights, columns)


def row_losses(outputs: Floats, data: Data) -> Floats:
    """(rows,) weighted squared errors or cross-entropies of `outputs` (outputs, rows); inf if undefined."""
    with np.errstate(all="ignore"):
        if data.classes is None:
            losses = np.square((outputs[0] - data.targets[0]) * data.row_weights)
        else:
            losses = -(scipy.special.log_softmax(outputs, axis=0) * data.targets).sum(axis=0)
    return np.where(np.isnan(losses), np.inf, losses)


def measure(outputs: Floats, data: Data, training: Data) -> dict[str, float]:
    """Cross-entropy and accuracy; or weighted squared error over the variance in `training`, and the RMSE."""
    loss = float(row_losses(outputs, data).mean())
    if data.classes is None:
        return {
            "loss": loss / spread(training),
            "rmse": float(row_losses(outputs, data._replace(weights=None)).mean()) ** 0.5,
        }
    right = (outputs.argmax(axis=0) == data.targets.argmax(axis=0)) & np.isfinite(outputs).all(axis=0)
    return {"loss": loss, "accuracy": float(right.mean())}


def spread(data: Data) -> float:
    """The mean loss of the best constant, or 1 if the target is constant."""
    mean = np.average(data.targets, axis=1, weights=np.square(data.row_weights), keepdims=True)
    return (float(row_losses(mean, data).mean()) or 1.0) if np.ptp(data.targets) > 0 else 1.0
