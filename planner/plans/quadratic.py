"""A small dense quadratic programme, by SciPy's non-negative least squares."""

import numpy as np

from stepswarm.planner.support.arrays import Floats


def solve_quadratic(curvature: Floats, slopes: Floats, matrix: Floats, room: Floats) -> Floats | None:
    """The `x` that maximises `slopes @ x - x @ curvature @ x / 2` with `matrix @ x <= room`; or None.

    It is Lawson and Hanson's least-distance problem, on ever more of the rows that have been violated.
    """
    from scipy.optimize import nnls

    values, vectors = np.linalg.eigh(curvature)
    root = vectors / np.sqrt(np.maximum(values / values.max(), 1e-9))
    move = free = root @ (root.T @ slopes) / values.max()
    rows = np.zeros(len(room), np.bool_)
    scale = np.linalg.norm(root.T @ slopes) / values.max()
    while (violated := (matrix @ move > room + 1e-9) & ~rows).any():
        rows |= violated | (room < 1e-6)
        system = np.vstack([-(matrix[rows] @ root).T, (matrix[rows] @ free - room[rows]) / scale])
        target = np.eye(len(system))[-1]
        try:
            residual = system @ nnls(system, target, maxiter=10 * len(system))[0] - target
        except RuntimeError:  # It ran out of iterations.
            return None
        if residual[-1] > -1e-9:
            return None
        move = free - scale * root @ residual[:-1] / residual[-1]
    return np.asarray(move)
