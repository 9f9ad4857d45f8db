"""The usual test functions. Each maps points (points, dimensions) to values (points,), and its least is 0."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from stepswarm.planner.support.arrays import Floats


class Entry(NamedTuple):
    """A function, the range that each coordinate customarily has, and the fewest dimensions it needs."""

    function: Callable[[Floats], Floats]
    bounds: tuple[float, float]
    least_dimensions: int = 1


def sphere(points: Floats) -> Floats:
    return np.asarray((points**2).sum(axis=1))


def ellipsoid(points: Floats) -> Floats:
    return np.asarray((np.logspace(0, 6, points.shape[1]) * points**2).sum(axis=1))


def rosenbrock(points: Floats) -> Floats:
    heads, tails = points[:, :-1], points[:, 1:]
    return np.asarray((100 * (tails - heads**2) ** 2 + (1 - heads) ** 2).sum(axis=1))


def rastrigin(points: Floats) -> Floats:
    # 10 - 10 cos(2 pi x), in a form that does not cancel near the minimum.
    return np.asarray((points**2 + 20 * np.sin(np.pi * points) ** 2).sum(axis=1))


def ackley(points: Floats) -> Floats:
    radius, ripple = np.sqrt((points**2).mean(axis=1)), np.cos(2 * np.pi * points).mean(axis=1)
    return np.asarray(-20 * np.expm1(-0.2 * radius) - np.e * np.expm1(ripple - 1))


def griewank(points: Floats) -> Floats:
    waves = np.cos(points / np.sqrt(np.arange(1, points.shape[1] + 1)))
    return np.asarray(sphere(points) / 4000 + 1 - waves.prod(axis=1))


def levy(points: Floats) -> Floats:
    offsets = (points - 1) / 4
    heads, last = offsets[:, :-1], offsets[:, -1]
    middle = (heads**2 * (1 + 10 * np.sin(np.pi * heads + 1) ** 2)).sum(axis=1)
    ends = np.sin(np.pi * offsets[:, 0]) ** 2 + last**2 * (1 + np.sin(2 * np.pi * last) ** 2)
    return np.asarray(middle + ends)


CATALOGUE = {
    "sphere": Entry(sphere, (-5.12, 5.12)),
    "ellipsoid": Entry(ellipsoid, (-5.12, 5.12)),
    "rosenbrock": Entry(rosenbrock, (-5, 10), 2),
    "rastrigin": Entry(rastrigin, (-5.12, 5.12)),
    "ackley": Entry(ackley, (-32.768, 32.768)),
    "griewank": Entry(griewank, (-600, 600)),
    "levy": Entry(levy, (-10, 10)),
}
