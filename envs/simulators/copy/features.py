"""Observations of any space as coordinates for distances."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from stepswarm.planner.support.arrays import Floats

MAX_FEATURES = 512  # An image is sampled down to about this many numbers.


def stack_features(observations: list[Any]) -> Floats:
    """(walkers, features) from one observation for each walker; None stands for one that did not move."""
    first = observations[0]
    if type(first) is int or (type(first) is np.ndarray and first.size <= MAX_FEATURES):
        try:
            return np.array(observations, dtype=np.float64).reshape(len(observations), -1)
        except (TypeError, ValueError):
            pass  # Their shapes differ, or they are not numbers.
    rows = [_flatten(observation) for observation in observations]
    features = np.zeros((len(rows), max(map(len, rows))))
    for walker, row in enumerate(rows):
        features[walker, : len(row)] = row
    return features


def _flatten(observation: Any) -> Floats:
    if isinstance(observation, Mapping):
        observation = list(observation.values())
    if isinstance(observation, (tuple, list)):
        return np.concatenate([np.zeros(0), *map(_flatten, observation)])
    values = np.ravel(observation)
    if values.dtype.kind not in "biuf":
        return np.zeros(0)
    return np.array(values[:: 1 + (len(values) - 1) // MAX_FEATURES or 1], dtype=np.float64)
