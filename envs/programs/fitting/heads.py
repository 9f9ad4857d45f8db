"""A linear head for each class, fitted to cross-entropy by Newton's method.

Classes that can be separated would drive the logits to infinity, so the fit minimises

    sum over rows of cross-entropy + RIDGE / 2 * mean over rows of |logits|^2

This depends on the span of the features alone, and not on their units.
"""

import math

import numpy as np

from stepswarm.planner.support.arrays import Floats
from stepswarm.planner.support.compiler import kernel

RIDGE = 0.1
NEWTON_STEPS = 50


@kernel
def fit_logits(basis: Floats, targets: Floats, start: Floats, most_steps: int) -> tuple[Floats, float]:
    """The best logits (classes, rows) in the span of `basis`, and their mean cross-entropy.

    Args:
        basis: (directions, rows) each of length 1 or 0, and orthogonal.
        targets: (classes, rows) with a single 1 in each row.
        start: (classes, rows) logits to start from.
        most_steps: Of Newton's method.
    """
    (n_classes, n_rows), count = targets.shape, len(basis)
    ridge, across = RIDGE / n_rows, basis.T.copy()
    weights = np.dot(start, across)
    chances, entropy, cost = _rate(weights, basis, targets, ridge)
    hessian, weighted = np.empty((n_classes * count, n_classes * count)), np.empty_like(basis)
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
        promised, length = np.dot(step, gradient), 1.0
        while True:
            trial = weights - length * step.reshape(weights.shape)
            chances, entropy, new_cost = _rate(trial, basis, targets, ridge)
            if new_cost <= cost + 1e-9 or length < 1e-6:
                break
            length /= 2
        weights, cost = trial, new_cost
        if promised < 1e-7:
            break
    return np.dot(weights, basis), entropy / n_rows


@kernel
def _rate(weights: Floats, basis: Floats, targets: Floats, ridge: float) -> tuple[Floats, float, float]:
    """The probabilities (classes, rows), and the total cross-entropy, without and with the ridge."""
    chances, entropy = np.dot(weights, basis), 0.0
    for row in range(chances.shape[1]):
        top, total = -math.inf, 0.0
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
