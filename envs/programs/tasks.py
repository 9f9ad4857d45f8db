"""Ready-made program tasks. Each holds out a quarter of its rows, and takes `ProgramEnv`'s options."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from stepswarm.envs.programs.env import ProgramEnv
from stepswarm.planner.support.checks import check_integer

DEFAULTS: dict[str, Any] = {"held_out": 0.25, "drop_duplicates": True}
# Each input lies between 1 and 3.
FORMULAS: dict[str, tuple[int, Callable[..., Any]]] = {
    "Polynomial": (1, lambda x: x**4 - 2 * x**3 + x),
    "Gravity": (3, lambda first, second, distance: first * second / distance**2),
    "Distance": (4, lambda x0, y0, x1, y1: np.sqrt((x1 - x0) ** 2 + (y1 - y0) ** 2)),
    "Oscillator": (2, lambda rate, time: np.cos(rate * time) / np.exp(time)),
}


def blobs(n_classes: int = 3, n_rows: int = 160, seed: int = 0, **options: Any) -> ProgramEnv:
    """Two Gaussian blobs a class, on opposite sides of a circle, so that no line separates the classes."""
    n_classes = check_integer("n_classes", n_classes, minimum=2, maximum=16)
    n_rows = check_integer("n_rows", n_rows, minimum=2 * n_classes, maximum=10**6)
    blob = np.arange(n_rows) % (2 * n_classes)
    angles = np.pi * blob / n_classes
    noise = np.random.default_rng(check_integer("seed", seed, minimum=0)).normal(size=(n_rows, 2))
    points = np.column_stack([np.cos(angles), np.sin(angles)]) + 0.6 / n_classes * noise
    return ProgramEnv(points, blob % n_classes, task="classification", **DEFAULTS | options)


def parity(n_bits: int = 6, **options: Any) -> ProgramEnv:
    """Every string of bits, labelled "even" or "odd"."""
    n_bits = check_integer("n_bits", n_bits, minimum=2, maximum=16)
    bits = np.array(list(itertools.product((0, 1), repeat=n_bits)))
    defaults: dict[str, Any] = DEFAULTS | {"operations": ["and", "or", "xor", "not"], "max_len": 2 * n_bits}
    return ProgramEnv(bits, np.where(bits.sum(axis=1) % 2, "odd", "even"), **defaults | options)


def formula(name: str, n_rows: int = 96, seed: int = 0, **options: Any) -> ProgramEnv:
    n_columns, function = FORMULAS[name]
    shape = (check_integer("n_rows", n_rows, minimum=2, maximum=10**6), n_columns)
    points = np.random.default_rng(check_integer("seed", seed, minimum=0)).uniform(1, 3, shape)
    return ProgramEnv(points, function(*points.T), **DEFAULTS | options)
