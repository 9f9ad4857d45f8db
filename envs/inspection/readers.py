"""What wrappers may read from the layers inside them: attributes, and entries of `info`.

The result errs towards too much, since a wrapper that is simulated in vain costs only speed.
"""

import ast
import functools
import inspect
import textwrap
import types
import weakref
from collections.abc import Iterator
from typing import Any

import gymnasium as gym

from stepswarm.envs.inspection.reach import SAMPLED_ITEMS, STEPPING, Binding, Reach, attributes_of

# Every wrapper has these, so reading one needs no particular wrapper.
COMMON = frozenset({*dir(gym.Wrapper), *vars(gym.Wrapper(gym.Env())), "_saved_kwargs"})
ELSEWHERE = ("self", "unwrapped")  # An attribute of these is not one of an inner wrapper.

# By the id of the innermost reader, and `resets`: the ids of the code that was read, and its names.
_FOUND: dict[tuple[int, bool], tuple[list[int], frozenset[str]]] = {}


def names_read(readers: list[Any], resets: bool) -> frozenset[str]:
    """The names and strings that the wrappers `readers` may look up in a step; with `resets`, or a reset."""
    key = id(readers[-1]), resets
    code = [id(part) for reader in readers for part in _code_of(reader)]
    known = _FOUND.get(key)
    if known is None:
        weakref.finalize(readers[-1], _FOUND.pop, key, None)
    if known is None or known[0] != code:
        known = _FOUND[key] = code, _find_names(readers, resets)
    return known[1]


def _code_of(reader: Any) -> list[Any]:
    """What a user may replace, to change what `reader` reads."""
    return [reader, *vars(type(reader)).values(), *filter(callable, vars(reader).values())]


def _find_names(readers: list[Any], resets: bool) -> frozenset[str]:
    detached = list(map(_detached, readers))
    reach = Reach(detached, (*STEPPING, "reset") if resets else STEPPING)
    forwards = any(hasattr(type(reader), "__getattr__") for reader in readers)
    names = set[str]()
    values = [binding.get() for binding in reach.bindings if not binding.name.startswith("__")]
    for thing in reach.objects:
        if isinstance(thing, Binding):
            continue
        if isinstance(thing, types.FunctionType):
            if reach.follows(thing.__globals__.get("__name__")):
                names |= _mentioned(thing.__code__) - (set() if forwards else _own_names(thing.__code__))
                values += inspect.getclosurevars(thing).nonlocals.values()
        elif isinstance(thing, (list, tuple, set, frozenset, dict)) and len(thing) <= SAMPLED_ITEMS:
            values += [*thing, *thing.values()] if isinstance(thing, dict) else thing
        elif reach.follows(type(thing).__module__) and not isinstance(thing, type):
            values += attributes_of(thing).values()
    # A name may also be held as data, as in `info[self.key]`.
    names |= {value for value in values if isinstance(value, str)}
    return frozenset(names - COMMON)


def _detached(reader: Any) -> Any:
    """A shallow copy that holds no env, so that the env's own code is not taken for the wrapper's."""
    own = object.__new__(type(reader))
    for name, value in vars(reader).items():
        if name not in COMMON - {"step"} and not isinstance(value, gym.Env):
            vars(own)[name] = value
    return own


def _mentioned(code: types.CodeType) -> set[str]:
    return {*code.co_names, *_strings(code.co_consts)}


def _strings(constants: Any) -> Iterator[str]:
    for constant in constants:
        if isinstance(constant, str):
            yield constant
        elif isinstance(constant, types.CodeType):
            yield from _mentioned(constant)
        elif isinstance(constant, (tuple, frozenset)):
            yield from _strings(constant)


@functools.lru_cache(maxsize=1024)
def _own_names(code: types.CodeType) -> set[str]:
    """Those that the source uses only as attributes of `self` or of the unwrapped env."""
    try:
        tree = ast.parse(textwrap.dedent(inspect.getsource(code)))
    except (OSError, SyntaxError):
        return set()
    own = set[str]()
    others = set(_strings(each for each in code.co_consts if not isinstance(each, types.CodeType)))
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute):
            owner = ast.unparse(node.value).rpartition(".")[2]
            (own if owner in ELSEWHERE else others).add(node.attr)
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            others.add(node.value)
    return own - others
