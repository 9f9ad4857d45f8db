"""Observations of any space as coordinates for distances. A dict's parts are sorted by key."""

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np

from stepswarm.envs.inspection.observations import leaves
from stepswarm.planner.support.arrays import Floats, Integers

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


def listed_positions(observation: Any) -> Integers:
    """(features,) where each would stand if dicts were read in the order in which they list their keys."""
    counter = itertools.count()

    def numbered(part: Any) -> Any:
        if isinstance(part, Mapping):
            return {key: numbered(each) for key, each in part.items()}
        if isinstance(part, (tuple, list)):
            return [numbered(each) for each in part]
        return np.fromiter(counter, np.int64, len(_numbers(part)))

    return _flatten(numbered(observation)).astype(np.int64)


def _flatten(observation: Any) -> Floats:
    return np.concatenate([np.zeros(0), *map(_numbers, leaves(observation))])


def _numbers(leaf: Any) -> Floats:
    values = np.ravel(leaf)
    if values.dtype.kind not in "biuf":
        return np.zeros(0)
    return np.array(values[:: 1 + (len(values) - 1) // MAX_FEATURES or 1], dtype=np.float64)
