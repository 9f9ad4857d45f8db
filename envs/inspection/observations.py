"""The order of an observation's parts. A dict's are sorted by key, whatever order it lists them in."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any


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
