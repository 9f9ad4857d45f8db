"""A policy as it was given, for each episode: what it remembers of one must not reach the next."""

import types
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

from stepswarm.agents.evaluation.entries.copies import private_value
from stepswarm.agents.evaluation.seeding import reseed
from stepswarm.agents.trained import is_model
from stepswarm.envs.inspection.reach import Binding, Reach, attributes_of, module_of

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
            if (value := place.get()) is not (own := private_value(value, memo)):
                place.set(own)
            stack.callback(_put_back, place, value)
        for function in (each for each in functions if each.__defaults__):
            stack.callback(setattr, function, "__defaults__", function.__defaults__)
            function.__defaults__ = private_value(function.__defaults__, memo)
        private = private_value(policy, memo)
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
