"""Whether an error came from a wrapper and an env that disagree on the interface, told by where it arose."""

import ast
import inspect
import linecache
import textwrap
import traceback
from collections.abc import Iterator
from typing import Any, NamedTuple

import gymnasium as gym
from gymnasium.utils.passive_env_checker import env_step_passive_checker


class Unpacking(NamedTuple):
    """How many values a wrapper wanted, and how many it was given, if that is known."""

    wanted: int
    given: int | None


def has_refused_keywords(env: Any, error: Exception) -> bool:
    """Whether `error` is from a `reset` that was never entered, as it takes no seed or no options."""
    if not isinstance(error, TypeError):
        return False
    entered = {id(frame.f_locals.get("self")) for frame, _ in traceback.walk_tb(error.__traceback__)}
    refusing = next((layer for layer in _layers(env) if id(layer) not in entered), None)
    if refusing is None:
        return False
    try:
        inspect.signature(refusing.reset).bind(seed=None, options=None)
    except TypeError:
        return True
    return False


def failed_unpacking(error: Exception, method: str) -> Unpacking | None:
    """What a wrapper failed to unpack from the inner env's `method`; or None, if `error` arose elsewhere."""
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    if frame.f_code is env_step_passive_checker.__code__:
        result = frame.f_locals.get("result")
        return Unpacking(5, len(result)) if isinstance(result, tuple) and len(result) != 5 else None
    wrapper = frame.f_locals.get("self")
    if not isinstance(wrapper, gym.Wrapper):
        return None
    place = traceback.extract_tb(error.__traceback__)[-1]
    module = _parse("".join(linecache.getlines(place.filename)))
    assignments = [node for node in ast.walk(module) if isinstance(node, ast.Assign)]
    results = {ast.unparse(node.targets[0]) for node in assignments if _calls(node.value, method)}
    for node in assignments:
        if not (_calls(node.value, method) or ast.unparse(node.value) in results):
            continue
        for target in node.targets:
            span = target.lineno, target.col_offset, target.end_col_offset
            if isinstance(target, ast.Tuple) and span == (place.lineno, place.colno, place.end_colno):
                return Unpacking(len(target.elts), _count_returned(wrapper.env, method))
    return None


def _calls(node: ast.expr, method: str) -> bool:
    return isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.func.attr == method


def _count_returned(env: Any, method: str) -> int | None:
    """The length of the tuples that the source of `method` returns, in the first layer that spells any out.

    The values themselves are gone, and calling `method` again would change the user's env.
    """
    for layer in _layers(env):
        try:
            source = inspect.getsource(getattr(layer, method))
        except (OSError, TypeError):
            return None
        returns = [node for node in ast.walk(_parse(textwrap.dedent(source))) if isinstance(node, ast.Return)]
        tuples = [node.value.elts for node in returns if isinstance(node.value, ast.Tuple)]
        if any(isinstance(item, ast.Starred) for items in tuples for item in items):
            return None
        if counts := set(map(len, tuples)):
            return counts.pop() if len(counts) == 1 and counts != {5} else None
    return None


def _parse(source: str) -> ast.Module:
    try:
        return ast.parse(source)
    except SyntaxError:  # A part of a file need not parse alone.
        return ast.parse("")


def _layers(env: Any) -> Iterator[Any]:
    while isinstance(env, gym.Wrapper):
        yield env
        env = env.env
    yield env
