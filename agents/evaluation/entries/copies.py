"""Copies of what a user gives a comparison, so that a change in one episode does not reach the next."""

import copy
import types
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from stepswarm.agents.trained import is_model
from stepswarm.envs.inspection.reach import ATOMS, Reach, attributes_of, set_attribute
from stepswarm.envs.tabular.mdp import MDP


def private_keywords(keywords: Mapping[str, Any]) -> dict[str, Any]:
    """Copies of the values. Those that share a part still do."""
    memo = _shared_parts(keywords)
    return {name: private_value(value, memo) for name, value in keywords.items()}


def private_builder(builder: Callable[..., Any]) -> Callable[..., Any]:
    """`builder`, with copies of any arguments that `functools.partial` has bound to it."""
    if not isinstance(builder, partial):
        return builder
    bound = builder.args, builder.keywords
    arguments, keywords = private_value(bound, _shared_parts(bound))
    return partial(builder.func, *arguments, **keywords)


def _shared_parts(value: Any) -> dict[int, Any]:
    """By id, the parts of `value` that no episode changes, or whose identity is their meaning."""
    return {id(part): part for part in Reach([], (), [value]).objects if _is_shared(part)}


def _is_shared(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return not value.flags.writeable
    return type(value) is object or isinstance(value, MDP) or is_model(value)


def private_value(value: Any, memo: dict[int, Any]) -> Any:
    """A deep copy, which shares whatever cannot be copied, such as a module or an inference session."""
    if type(value) in ATOMS or type(value) is object or isinstance(value, types.ModuleType):
        return value
    with suppress(Exception):
        attempt = dict(memo)
        copied = copy.deepcopy(value, attempt)
        memo.update(attempt)
        return copied
    if isinstance(value, types.MethodType):
        return types.MethodType(value.__func__, private_value(value.__self__, memo))
    if type(value) is tuple:
        return tuple(private_value(part, memo) for part in value)
    memo[id(value)] = value
    with suppress(Exception):
        shallow = copy.copy(value)
        memo[id(value)] = shallow
        for name, part in attributes_of(value).items():
            set_attribute(shallow, name, private_value(part, memo))
        if isinstance(value, (dict, list, deque)):
            for key, part in value.items() if isinstance(value, dict) else enumerate(value):
                shallow[key] = private_value(part, memo)
    return memo[id(value)]
