"""What the data leaves open in a fitted formula, to first order in its constants."""

from typing import NamedTuple

import numpy as np

from stepswarm.envs.programs.listing import Listing
from stepswarm.envs.programs.noise import Noise
from stepswarm.planner.support.arrays import Floats

FIXED = -1


class Constant(NamedTuple):
    """`error` is the standard error: infinite if the data cannot tell this constant from the others."""

    value: float
    error: float


class Model(NamedTuple):
    """A regression as a function of its free constants.

    Attributes:
        numbers: (numbers,) the listing's constants, and then its terms' weights.
        places: For each number, which free constant it is, or FIXED. Several may be the same one.
    """

    listing: Listing
    numbers: Floats
    places: tuple[int, ...]

    @property
    def values(self) -> Floats:
        """(free,)"""
        return self.numbers[[self.places.index(place) for place in range(max(self.places) + 1)]]

    def at(self, values: Floats) -> "Model":
        numbers = np.where(
            np.array(self.places) == FIXED, self.numbers, np.append(values, 0)[list(self.places)]
        )
        return Model(self.listing.with_constants(numbers), numbers, self.places)

    @property
    def weights(self) -> Floats:
        """(terms, 1)"""
        return self.numbers[-len(self.listing.terms) :, None].copy()

    def predict(self, columns: Floats) -> Floats:
        """(rows,) from `columns` (columns, rows)."""
        return np.asarray(self.listing.outputs(self.weights, columns)[0])

    def slopes(self, columns: Floats) -> Floats:
        """(rows, free) the Jacobian, by central differences."""
        values = self.values
        size = np.nanmax(abs(self.predict(columns)), initial=1e-300)
        slopes = np.empty((columns.shape[1], len(values)))
        for place, unit in enumerate(np.eye(len(values))):
            step = 1e-5 * (abs(values[place]) or 1e-3)
            for _ in range(3):
                with np.errstate(all="ignore"):
                    change = self.at(values + step * unit).predict(columns)
                    change -= self.at(values - step * unit).predict(columns)
                # A centre far from zero needs a step that is far smaller than itself.
                if (excess := np.nanmax(abs(change), initial=0) / size / 1e-4) < 10 or excess == np.inf:
                    break
                step /= excess
            else:
                step *= excess
            slopes[:, place] = change / (2 * step)
        return slopes


class Uncertainty(NamedTuple):
    """
    Attributes:
        names: Of the free constants.
        places: As in `Model`.
        errors: (free,) standard errors.
        factor: (free, rank) whose product with its transpose is the covariance.
        scatter: The standard deviation of an error, over `noise.sizes`, in a row of typical weight.
        typical_weight: The geometric mean of the `sample_weight` that was given.
        freedom: Rows less free constants.
    """

    names: tuple[str, ...]
    places: tuple[int, ...]
    errors: Floats
    factor: Floats
    noise: Noise
    scatter: float
    typical_weight: float
    freedom: int
