"""A policy as it was given, for each episode: what it remembers of one must not reach the next."""

import copy
import types
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import numpy as np

from stepswarm.agents.evaluation.seeding import reseed
from stepswarm.agents.trained import is_model
from stepswarm.envs.inspection.reach import ATOMS, Binding, Reach, attributes_of, module_of, set_attribute

ENTRIES = ("__init__", "__call__", "act", "predict", "reset")
LARGE_BYTES = 2**22  # A larger array is taken for data, and is shared.


def reach_of(source: Any) -> Reach:
    """All that an agent's class, a builder or a policy can reach."""
    return Reach([], ENTRIES, [source])


@contextmanager
def private_policy(policy: Any, seed: int) -> Iterator[Any]:
    """A copy of `policy`. Within the block, the globals and closures that its code names are copies too.

    Its generators are seeded. A list that it only appends to is a log, and stays the user's.
    """
    reach = reach_of(policy)
    functions = [each for each in reach.objects if isinstance(each, types.FunctionType)]
    functions = [each for each in functions if reach.follows(each.__module__)]
    places = [*reach.bindings, *(Binding(vars(each), name) for each in functions for name in vars(each))]
    named = [(place.name, place.get()) for place in places]
    named += [
        item
        for each in reach.objects
        if reach.follows(module_of(each))
        for item in attributes_of(each).items()
    ]
    logs = reach.modified - reach.read
    shared = [value for name, value in named if name in logs]
    memo = {id(each): each for each in [*shared, *filter(_is_data, reach.objects)]}
    with ExitStack() as stack:
        for place in places:
            if (value := place.get()) is not (own := _copy(value, memo)):
                place.set(own)
            stack.callback(_put_back, place, value)
        for function in (each for each in functions if each.__defaults__):
            stack.callback(setattr, function, "__defaults__", function.__defaults__)
            function.__defaults__ = _copy(function.__defaults__, memo)
        private = _copy(policy, memo)
        reseed((memo[id(each)] for each in reach.objects if memo.get(id(each), each) is not each), seed)
        yield private


def _put_back(place: Binding, value: Any) -> None:
    if place.get() is not value:
        place.set(value)


def _is_data(value: Any) -> bool:
    # A Stable-Baselines3 model is handed its memory at each call.
    return (
        is_model(value)
        or type(value) is object
        or (isinstance(value, np.ndarray) and value.nbytes > LARGE_BYTES)
    )


def _copy(value: Any, memo: dict[int, Any]) -> Any:
    """A deep copy, which shares whatever cannot be copied, such as a module or an inference session."""
    if type(value) in ATOMS or type(value) is object or isinstance(value, types.ModuleType):
        return value
    with suppress(Exception):
        attempt = dict(memo)
        copied = copy.deepcopy(value, attempt)
        memo.update(attempt)
        return copied
    if isinstance(value, types.MethodType):
        return types.MethodType(value.__func__, _copy(value.__self__, memo))
    memo[id(value)] = value
    with suppress(Exception):
        shallow = copy.copy(value)
        memo[id(value)] = shallow
        for name, part in attributes_of(value).items():
            set_attribute(shallow, name, _copy(part, memo))
    return memo[id(value)]
