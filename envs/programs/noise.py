"""How the size of an error depends on the value, and the weights that follow."""

import math
from typing import NamedTuple

import numpy as np

from stepswarm.envs.programs.data import Data
from stepswarm.planner.support.arrays import Floats
from stepswarm.planner.support.errors import UserValueError

LOSSES = ("auto", "absolute", "relative", "robust")
FREEDOM = 4  # Of the Student's t errors that the robust loss assumes.
# The deviance that relative noise has to gain on absolute noise, and a floor on having none.
RELATIVE_PRICE, FLOOR_PRICE = 10.0, 4.0
PRECISE = 1e-3  # If no relative error is larger, no row is neglected, and there is no more to learn.


class Noise(NamedTuple):
    """An error's size goes as hypot(value, floor): it is relative at a floor of 0, and absolute at inf."""

    floor: float = math.inf
    robust: bool = False

    @property
    def kind(self) -> str:
        return "absolute" if self.floor == math.inf else "mixed" if self.floor else "relative"

    @property
    def price(self) -> float:
        return {"absolute": 0.0, "relative": RELATIVE_PRICE, "mixed": RELATIVE_PRICE + FLOOR_PRICE}[self.kind]

    def sizes(self, values: Floats) -> Floats:
        return np.ones(len(values)) if self.floor == math.inf else np.hypot(values, self.floor)

    def weights(self, predictions: Floats, targets: Floats, given: Floats) -> Floats:
        """(rows,) what to multiply each error by, `given` (rows,) included."""
        if self.floor == 0:
            # A poor formula must not set the weights by which the better ones are judged.
            predictions_near = np.clip(abs(predictions), abs(targets) / 3, 3 * abs(targets))
            weights = given / np.where(predictions_near > 0, predictions_near, np.inf)
        else:
            weights = given / self.sizes(predictions)
        if self.robust:
            errors = weights * (targets - predictions)
            weights = weights * np.sqrt((FREEDOM + 1) / (FREEDOM + np.square(errors / _scatter(errors))))
        return np.asarray(weights)

    def deviance(self, predictions: Floats, targets: Floats, given: Floats) -> float:
        """Twice the negative log-likelihood, but for a constant, at the best overall size of the errors."""
        with np.errstate(all="ignore"):
            sizes = self.sizes(predictions) / given
            errors = (targets - predictions) / sizes
            scale = _scatter(errors) if self.robust else np.sqrt(np.square(errors).mean())
            tails = (FREEDOM + 1) * np.log1p(np.square(errors / scale) / FREEDOM).sum() if self.robust else 0
            return float(np.nan_to_num(2 * np.log(scale * sizes).sum() + tails, nan=np.inf, neginf=np.inf))


def check_loss(loss: str, data: Data) -> str:
    if loss not in LOSSES:
        raise UserValueError(f"loss must be one of {', '.join(map(repr, LOSSES))}, not {loss!r}")
    if loss == "relative" and not data.targets.all():
        raise UserValueError(
            f"loss 'relative' divides by {data.target!r}, which is 0 in some rows: use 'auto'"
        )
    return loss


def likeliest_noise(loss: str, predictions: Floats, targets: Floats, given: Floats) -> Noise:
    """The noise that `loss` names, or else the likeliest. Unequal `given` weights say it all already."""
    plain = Noise(robust=loss == "robust")
    sizes = abs(predictions[predictions != 0])
    if loss == "relative":
        return Noise(0.0)
    if loss == "absolute" or np.ptp(given) > 0 or len(sizes) == 0:
        return plain
    if (abs(targets - predictions) <= PRECISE * abs(targets) + 1e-12 * sizes.max()).all():
        return plain
    floors = np.geomspace(max(sizes.min(), 1e-12 * sizes.max()), sizes.max(), 12).tolist()
    options = [plain._replace(floor=floor) for floor in (math.inf, *[0.0] * bool(targets.all()), *floors)]
    return min(options, key=lambda noise: noise.deviance(predictions, targets, given) + noise.price)


def _scatter(errors: Floats) -> float:
    """The standard deviation of the errors that are not outliers."""
    return float(1.4826 * np.median(abs(errors)) + 1e-9 * abs(errors).max() + 1e-300)
