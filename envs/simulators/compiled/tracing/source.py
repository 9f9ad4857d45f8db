"""The syntax tree of a function that is to be traced, and its variables."""

import ast
import functools
from typing import Any

from stepswarm.envs.inspection.scopes import own_nodes, variables_of
from stepswarm.envs.inspection.source import NoSourceError, find_definition
from stepswarm.envs.simulators.compiled.symbolic.values import Unsupported


def definition(function: Any) -> Any:
    """The `FunctionDef` or `Lambda` of a real function."""
    try:
        node = find_definition(function.__code__, function.__globals__.get("__name__"))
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
    if any(isinstance(node, (ast.Yield, ast.YieldFrom)) for node in own_nodes(function)):
        raise Unsupported("it calls a generator function", "return a list")
    return variables_of(function)
