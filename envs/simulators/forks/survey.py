"""What an env holds that its player may not know: random generators, and tables that may be recorded."""

import gc
import types
from collections.abc import Iterator
from typing import Any

import gymnasium as gym
import numpy as np

from stepswarm.envs.inspection.reach import ATOMS, attributes_of, is_users, module_of, package_of
from stepswarm.envs.simulators.copy.proxies import is_seedable
from stepswarm.envs.simulators.hidden import contents
from stepswarm.envs.simulators.hidden.rules import follows_a_rule, is_written_out
from stepswarm.envs.simulators.hidden.series import FEWEST_ROWS

DESCRIPTIONS = (gym.spaces.Space, gym.envs.registration.EnvSpec)


def reachable(layers: list[Any]) -> list[Any]:
    """All that `layers` hold, through running generators too; and the globals that their code names."""
    found = {id(layer): layer for layer in layers}
    waiting = list(layers)
    while waiting:
        for part in _parts(waiting.pop()):
            if type(part) not in ATOMS and id(part) not in found:
                found[id(part)] = part
                waiting.append(part)
    return list(found.values())


def _parts(value: Any) -> Iterator[Any]:
    if isinstance(value, types.FunctionType):
        yield from value.__closure__ or ()
        yield value.__defaults__
        if _is_followed(value.__module__, type(None)):
            yield from (value.__globals__.get(name) for name in _names(value.__code__))
    elif isinstance(value, types.GeneratorType):
        # Its own referents include all of its module's globals.
        yield from (part for part in gc.get_referents(value) if not isinstance(part, types.FrameType))
    elif isinstance(value, type):
        for base in value.__mro__:
            yield from vars(base).values() if _is_followed(base.__module__, base) else ()
    elif isinstance(value, types.ModuleType):
        yield from vars(value).values() if is_users(value.__name__) else ()
    elif isinstance(value, np.ndarray):
        yield from value.flat if value.dtype.hasobject else ()
    elif not (is_seedable(value) or isinstance(value, (*DESCRIPTIONS, types.FrameType))):
        yield from gc.get_referents(value)


def _is_followed(module: str | None, kind: type) -> bool:
    """Whether code in `module` is the env's own, and not a library's."""
    return is_users(module) or (issubclass(kind, gym.Env) and package_of(module) != "gymnasium")


def _names(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            yield from _names(inner)


def recorded_table(objects: list[Any]) -> str | None:
    """The class of a table among `objects` that follows no rule and is not written out in their source."""
    files = {each.__code__.co_filename for each in objects if isinstance(each, types.FunctionType)}
    owners = [each for each in objects if isinstance(each, gym.Env) or is_users(module_of(each))]
    held = {
        id(part) for owner in owners if not isinstance(owner, type) for part in attributes_of(owner).values()
    }
    for each in objects:
        # A library's own lists, such as a queue of events, hold no data of the user's.
        is_table = isinstance(each, np.ndarray) or (isinstance(each, (list, tuple)) and _is_data(each, held))
        if is_table and np.size(each if isinstance(each, np.ndarray) else range(len(each))) >= FEWEST_ROWS:
            numbers = np.nan_to_num(contents.flatten(each))
            if not (follows_a_rule(numbers) or is_written_out(numbers, files)):
                return type(each).__name__
    return None


def _is_data(items: Any, held: set[int]) -> bool:
    return id(items) in held or contents.as_numbers(items) is not None
