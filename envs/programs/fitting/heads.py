"""A linear head for each class, fitted to cross-entropy by Newton's method.

Classes that can be separated would drive the logits to infinity, so the fit minimises

    sum over rows of cross-entropy + ridge / 2 * |weights|^2
"""

import math
import time
from typing import NamedTuple

import numpy as np

from stepswarm.planner.support.arrays import Floats
from stepswarm.planner.support.compiler import kernel

RIDGE = 0.1
NEWTON_STEPS = 50
QUICK_NEWTON = 2e7  # Multiplications in a step of Newton's method, below which the clock is not read.
LOGIT_VARIANCE = 30.0  # The first guess, from which the ridge starts.
RIDGE_UPDATES = 3


class Head(NamedTuple):
    """`weights` is (terms, classes). `deviance` is -2 ln(marginal likelihood), by Laplace's approximation."""

    weights: Floats
    deviance: float


def fit_head(design: Floats, targets: Floats, deadline: float, start: Floats | None = None) -> Head:
    """A ridge on the standardised `design` (terms, rows), as strong as the evidence asks (MacKay, 1992).

    A slow fit goes from the weights `start` until it converges or `deadline` has passed.
    """
    change = np.eye(len(design))
    flat = np.flatnonzero((np.ptp(design, axis=1) == 0) & (design[:, 0] != 0))
    for place in flat[:1]:
        change[:, place] -= np.where(change[place] == 0, design.mean(axis=1) / design[place, 0], 0)
    sizes = np.sqrt(np.square(change @ design).mean(axis=1, keepdims=True))
    change /= np.where(sizes > 1e-12 * abs(design).max(axis=1, keepdims=True), sizes, 1.0)
    basis = change @ design
    ridge = len(design) / LOGIT_VARIANCE
    weights: Floats = np.zeros((len(targets), len(basis)))
    if start is not None:
        weights[:] = np.linalg.solve(change.T, start).T
    is_quick = design.shape[1] * weights.size**2 < QUICK_NEWTON
    entropy = math.inf
    for update in range(1 + RIDGE_UPDATES if is_quick else NEWTON_STEPS):
        before = entropy
        weights, entropy, hessian = fit_weights(
            basis, targets, weights, ridge, NEWTON_STEPS if is_quick else 1
        )
        if is_quick and update < RIDGE_UPDATES:
            n_determined = weights.size - ridge * np.trace(np.linalg.inv(hessian))
            ridge = float(np.clip(n_determined / (np.square(weights).sum() + 1e-9), ridge / 5, ridge * 5))
        elif is_quick or abs(before - entropy) < 1e-6 or time.perf_counter() > deadline:
            break
    volume = np.linalg.slogdet(hessian / ridge)[1]
    return Head(
        (weights @ change).T, 2 * entropy * design.shape[1] + ridge * np.square(weights).sum() + volume
    )


@kernel
def fit_logits(basis: Floats, targets: Floats, start: Floats, most_steps: int) -> tuple[Floats, float]:
    """The best logits (classes, rows) in the span of `basis`, from `start`, and their mean cross-entropy.

    `basis` (directions, rows) is orthogonal, with lengths of 1 or 0, so the ridge is on the logits.
    """
    weights = np.dot(start, basis.T.copy())
    weights, entropy, _ = fit_weights(basis, targets, weights, RIDGE / targets.shape[1], most_steps)
    return np.dot(weights, basis), entropy


@kernel
def fit_weights(
    basis: Floats, targets: Floats, weights: Floats, ridge: float, most_steps: int
) -> tuple[Floats, float, Floats]:
    """Newton's steps from `weights` (classes, features): new ones, the mean cross-entropy, and the Hessian.

    Args:
        basis: (features, rows)
        targets: (classes, rows) with a single 1 in each row.
    """
    n_classes, n_rows = targets.shape
    count = len(basis)
    across = basis.T.copy()
    chances, entropy, cost = _rate(weights, basis, targets, ridge)
    hessian = np.empty((n_classes * count, n_classes * count))
    weighted = np.empty_like(basis)
    for _ in range(most_steps):
        gradient = (np.dot(chances - targets, across) + ridge * weights).ravel()
        for first in range(n_classes):
            for second in range(first + 1):
                for direction in range(count):
                    for row in range(n_rows):
                        curvature = chances[first, row] * ((first == second) - chances[second, row])
                        weighted[direction, row] = curvature * basis[direction, row]
                block = np.dot(weighted, across)
                for down in range(count):
                    block[down, down] += ridge * (first == second)
                    for right in range(count):
                        hessian[first * count + down, second * count + right] = block[down, right]
                        hessian[second * count + right, first * count + down] = block[down, right]
        step = np.linalg.solve(hessian, gradient)
        promised = np.dot(step, gradient)
        length = 1.0
        while True:
            trial = weights - length * step.reshape(weights.shape)
            chances, entropy, new_cost = _rate(trial, basis, targets, ridge)
            if new_cost <= cost + 1e-9 or length < 1e-6:
                break
            length /= 2
        weights = trial
        cost = new_cost
        if promised < 1e-7:
            break
    return weights, entropy / n_rows, hessian


@kernel
def _rate(weights: Floats, basis: Floats, targets: Floats, ridge: float) -> tuple[Floats, float, float]:
    """The probabilities (classes, rows), and the total cross-entropy, without and with the ridge."""
    chances = np.dot(weights, basis)
    entropy = 0.0
    for row in range(chances.shape[1]):
        top = -math.inf
        total = 0.0
        for label in range(len(chances)):
            top = max(top, chances[label, row])
        for label in range(len(chances)):
            entropy -= targets[label, row] * (chances[label, row] - top)
            chances[label, row] = math.exp(chances[label, row] - top)
            total += chances[label, row]
        for label in range(len(chances)):
            chances[label, row] /= total
        entropy += math.log(total)
    flat = weights.ravel()
    return chances, entropy, entropy + ridge / 2 * np.dot(flat, flat)
