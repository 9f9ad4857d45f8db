"""The syntax tree of a function that is to be traced, and its variables."""

import ast
import functools
from typing import Any

from stepswarm.envs.inspection.source import FUNCTIONS, NoSourceError, find_definition
from stepswarm.envs.simulators.compiled.symbolic.values import Unsupported


def definition(function: Any) -> Any:
    """The `FunctionDef` or `Lambda` of a real function."""
    try:
        node = find_definition(function)
    except NoSourceError as error:
        raise Unsupported(
            f"the source of {function.__qualname__} {error}", "import it from a file, in a new process"
        ) from None
    if isinstance(node, ast.AsyncFunctionDef):
        raise Unsupported("it calls a coroutine function", "write it without `async`")
    return node


@functools.lru_cache(maxsize=1024)
def local_names(function: Any) -> frozenset[str]:
    """The variables of a `FunctionDef` or `Lambda`."""
    names, shared = {each.arg for each in ast.walk(function.args) if isinstance(each, ast.arg)}, set[str]()
    waiting = list(function.body) if isinstance(function.body, list) else [function.body]
    while waiting:
        node = waiting.pop()
        if isinstance(node, (ast.Yield, ast.YieldFrom, ast.Await)):
            raise Unsupported("it calls a generator function", "return a list")
        if isinstance(node, (ast.Global, ast.Nonlocal)):
            shared.update(node.names)
        elif isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            names.add(node.id)
        elif isinstance(node, (ast.FunctionDef, ast.ExceptHandler, ast.MatchAs)) and node.name:
            names.add(node.name)
        elif isinstance(node, ast.alias):
            names.add(node.asname or node.name.partition(".")[0])
        if isinstance(node, ast.comprehension):
            waiting += [node.iter, *node.ifs]
        elif not isinstance(node, FUNCTIONS):
            waiting += ast.iter_child_nodes(node)
    return frozenset(names - shared)
