"""Finding a library's objects wherever an env keeps them."""

import sys
import types
import weakref
from collections import deque
from itertools import islice
from typing import Any

import gymnasium as gym

from stepswarm.envs.inspection.reach import ATOMS, SAMPLED_ITEMS, attributes_of

MOST_OBJECTS = 4096
DEEPEST = 6
OPAQUE = (type, types.ModuleType, types.FunctionType, gym.spaces.Space, gym.envs.registration.EnvSpec)
OURS = "_engine_parts"  # The attribute in which an engine keeps its own records, on a copy.

# By env: for each class, the types of the env's attributes, and whether it then held one.
_VERDICTS: weakref.WeakKeyDictionary[Any, dict[type, tuple[list[type], bool]]] = weakref.WeakKeyDictionary()


def holdings(env: Any, kind: type) -> list[list[Any]]:
    """For each instance of `kind` that `env` holds, the objects on the shortest way from `env` to it."""
    found = []
    seen = {id(env)}
    waiting = deque([[env]])
    while waiting and len(seen) < MOST_OBJECTS:
        *_, owner = chain = waiting.popleft()
        if isinstance(owner, kind):
            found.append(chain)
        elif len(chain) <= DEEPEST:
            for part in _parts(owner):
                if type(part) not in ATOMS and id(part) not in seen and not isinstance(part, OPAQUE):
                    seen.add(id(part))
                    waiting.append([*chain, part])
    return found


def _parts(owner: Any) -> list[Any]:
    if isinstance(owner, (list, tuple, dict)):
        return list(islice(owner.values() if isinstance(owner, dict) else owner, SAMPLED_ITEMS))
    return [part for name, part in attributes_of(owner).items() if name != OURS]


def holds(env: Any, module: str, name: str) -> bool:
    """Whether `env` holds an instance of a class. It is quick enough to ask at each decision."""
    if (kind := getattr(sys.modules.get(module), name, None)) is None:
        return False
    try:
        verdicts = _VERDICTS.setdefault(env, {})
    except TypeError:  # A dataclass, say, cannot be hashed.
        verdicts = {}
    outline = list(map(type, attributes_of(env).values()))
    if kind not in verdicts or verdicts[kind][0] != outline:
        verdicts[kind] = outline, bool(holdings(env, kind))
    return verdicts[kind][1]
