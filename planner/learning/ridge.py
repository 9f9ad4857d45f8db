"""Ridge regression on the inputs and on random rectified units, in closed form.

Each group of samples has output weights of its own. Each output of each group takes the penalty that does
best on held-out samples, so it may come out as zero, as linear, or as curved.
"""

from typing import NamedTuple

import numpy as np

from stepswarm.planner.learning.network import FARTHEST
from stepswarm.planner.support.arrays import Flags, Floats, Integers, Singles

N_UNITS = 64  # Each costs time at every simulated step.
UNIT_INPUTS = 3  # A unit that reads few inputs can stand for their product.
MOST_INPUTS = 128  # That a fit reads, since its cost grows with their cube.
NONE = 1e-8  # A penalty that only keeps collinear inputs solvable in single precision.
FULL = 1e9  # A penalty that sets its weights to zero.
# For each sample, on the linear term and on the units. The simplest comes first.
PENALTIES = (
    (NONE, FULL),
    (1, 1),
    (0.1, 0.1),
    (NONE, 0.1),
    (0.01, 0.01),
    (NONE, 1e-3),
    (NONE, 1e-5),
)
CAUTION = 2.0  # Standard errors by which a fit must beat the simpler ones on the held-out samples.


class Ridge(NamedTuple):
    """A fitted regression.

    Attributes:
        scaling: (2, inputs) what is taken off each input, and what it is then multiplied by.
        units: (units, inputs + 1) the last column holds constants.
        weights: (groups, outputs, inputs + 1 + units)
    """

    scaling: Singles
    units: Singles
    weights: Singles

    def __call__(self, inputs: Singles, groups: Integers) -> Singles:
        """(outputs, samples) for `inputs` (inputs, samples), which are in `groups` (samples,)."""
        n_groups, n_outputs, n_terms = self.weights.shape
        outputs = self.weights.reshape(-1, n_terms) @ _terms(self.scaling, self.units, inputs)
        if n_groups == 1:
            return outputs
        outputs = outputs.reshape(n_groups, n_outputs, len(groups))
        return outputs[groups, :, np.arange(len(groups))].T


def fit_ridge(inputs: Singles, targets: Singles, groups: Integers, n_groups: int, is_held: Flags) -> Ridge:
    """Fit `targets` (outputs, samples) at `inputs` (inputs, samples). Those `is_held` choose the penalty."""
    centre = inputs.mean(axis=1, dtype=np.float64)
    spread = inputs.std(axis=1, dtype=np.float64)
    varies = spread > 1e-6 * abs(centre) + 1e-30
    gain = varies / np.where(varies, spread, 1)
    read = np.arange(len(inputs))
    if len(inputs) > MOST_INPUTS:
        read = _most_correlated(inputs[:, ~is_held], gain, targets[:, ~is_held])
    is_read = np.isin(np.arange(len(inputs)), read)
    inputs = inputs[read]
    scaling = np.array([centre[read], gain[read]], np.float32)
    units = _random_units(varies[read])
    n_linear = len(inputs) + 1
    weights = np.zeros((n_groups, len(targets), n_linear + N_UNITS), np.float32)
    for group in np.unique(groups[~is_held]):
        fitted = (groups == group) & ~is_held
        held = (groups == group) & is_held
        terms = _terms(scaling, units, inputs[:, fitted]).astype(np.float64)
        gram = terms @ terms.T / terms.shape[1]
        products = terms @ targets[:, fitted].T / terms.shape[1]
        held_terms = _terms(scaling, units, inputs[:, held])
        held_targets = targets[:, held]
        best = np.square(held_targets, dtype=np.float64)
        for penalties in PENALTIES:
            diagonal = np.diag(np.repeat(penalties, [n_linear, N_UNITS]))
            solution = np.linalg.solve(gram + diagonal, products).T.astype(np.float32)
            errors = np.square(solution @ held_terms - held_targets, dtype=np.float64)
            gaps = best - errors
            is_better = gaps.sum(axis=1) > CAUTION * np.sqrt(np.square(gaps).sum(axis=1))
            weights[group, is_better] = solution[is_better]
            best[is_better] = errors[is_better]
    scaling = np.array([centre, gain * is_read], np.float32)
    return Ridge(scaling, _widened(units, is_read), _widened(weights, is_read))


def _most_correlated(inputs: Singles, gain: Floats, targets: Singles) -> Integers:
    """The `MOST_INPUTS` rows of `inputs` that correlate most with some target. `gain` standardizes them."""
    centred = targets - targets.sum(axis=1, keepdims=True) / max(1, targets.shape[1])
    directions = centred / (np.linalg.norm(centred, axis=1, keepdims=True) + 1e-30)
    strengths = abs(inputs @ directions.T).max(axis=1, initial=0) * gain
    return np.sort(np.argsort(-strengths, kind="stable")[:MOST_INPUTS])


def _widened(weights: Singles, is_read: Flags) -> Singles:
    """`weights`, whose first columns are of the inputs that are read, with zeros for the other inputs."""
    is_kept = np.append(is_read, np.ones(weights.shape[-1] - is_read.sum(), bool))
    widened = np.zeros((*weights.shape[:-1], len(is_kept)), np.float32)
    widened[..., is_kept] = weights
    return widened


def _random_units(varies: Flags) -> Singles:
    """(units, inputs + 1) that read only inputs that vary. They are the same at every fit."""
    rng = np.random.default_rng(0)
    ranks = (rng.random((N_UNITS, len(varies))) - varies).argsort(axis=1).argsort(axis=1)
    slopes = rng.normal(0, UNIT_INPUTS**-0.5, ranks.shape) * (ranks < UNIT_INPUTS)
    return np.column_stack([slopes, rng.uniform(-1, 1, N_UNITS)]).astype(np.float32)


def _terms(scaling: Singles, units: Singles, inputs: Singles) -> Singles:
    """(inputs + 1 + units, samples) the standardized inputs, a constant, and the units."""
    size = len(inputs)
    terms = np.empty((size + 1 + len(units), inputs.shape[1]), np.float32)
    terms[:size] = ((inputs - scaling[0, :, None]) * scaling[1, :, None]).clip(-FARTHEST, FARTHEST)
    terms[size] = 1
    curved = terms[size + 1 :]
    np.matmul(units, terms[: size + 1], out=curved)
    np.maximum(curved, np.zeros(inputs.shape[1], np.float32), out=curved)
    return terms
