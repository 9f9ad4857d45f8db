"""The parts of an observation. A dict's are sorted by key, whatever order it lists them in."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np


def sorted_keys(keys: Iterable[Any]) -> list[Any]:
    listed = list(keys)
    try:
        return sorted(listed)
    except TypeError:  # Keys of several types do not compare.
        return sorted(listed, key=repr)


def leaves(observation: Any, order: Callable[[Iterable[Any]], list[Any]] = sorted_keys) -> list[Any]:
    """The arrays and numbers in nested dicts and tuples. With `order=list`, they come as they are listed."""
    if isinstance(observation, Mapping):
        observation = [observation[key] for key in order(observation)]
    if isinstance(observation, (tuple, list)):
        return [leaf for part in observation for leaf in leaves(part, order)]
    return [observation]


def has_missing(observation: Any) -> bool:
    """Whether any of its numbers is NaN."""
    arrays = map(np.asarray, leaves(observation))
    return any(each.dtype.kind == "f" and np.isnan(each).any() for each in arrays)


def fill_missing(observation: Any, predicted: Any) -> Any:
    """`observation`, with each NaN replaced by the number in its place in `predicted`."""
    if not has_missing(observation):
        return observation
    if isinstance(observation, Mapping):
        return {key: fill_missing(part, predicted[key]) for key, part in observation.items()}
    if isinstance(observation, (tuple, list)):
        parts = list(map(fill_missing, observation, predicted))
        return parts if isinstance(observation, list) else tuple(parts)
    values = np.asarray(observation)
    if np.size(predicted) != values.size:
        return observation
    return np.where(np.isnan(values), np.reshape(predicted, values.shape), values).astype(values.dtype)[()]
