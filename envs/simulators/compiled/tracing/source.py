"""The syntax tree of a function, checked against the code that is running."""

import ast
import dis
import functools
import linecache
import types
from collections.abc import Iterator
from typing import Any

from stepswarm.envs.simulators.compiled.symbolic.values import Unsupported

FUNCTIONS = (ast.FunctionDef, ast.Lambda)
COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
TELLING = ("BINARY_OP", "COMPARE_OP", "LOAD_CONST")


@functools.lru_cache(maxsize=1024)
def _find(code: types.CodeType, file: str, text: str) -> Any:
    tree, compiled = _parse(file, text)
    same = [
        each
        for each in _nested(compiled)
        if (each.co_name, each.co_firstlineno) == (code.co_name, code.co_firstlineno)
    ]
    # pytest rewrites the asserts in a test's module, and so its code.
    is_rewritten = any(name.startswith("@py") for name in (*code.co_names, *code.co_varnames))
    if not (same and (is_rewritten or _summary(code) in map(_summary, same))):
        return None
    spans = [
        (line, column) for line, _, column, end in code.co_positions() if line and column is not None and end
    ]
    found = [
        node
        for node in ast.walk(tree)
        if isinstance(node, FUNCTIONS)
        and getattr(node, "name", "<lambda>") == code.co_name
        and min(each.lineno for each in (node, *getattr(node, "decorator_list", ()))) == code.co_firstlineno
    ]
    # Of several lambdas on a line, it is the innermost that holds all the code.
    holding = [
        node
        for node in found
        if all(
            (node.lineno, node.col_offset) <= span < (node.end_lineno, node.end_col_offset) for span in spans
        )
    ]
    return found[0] if len(found) == 1 else holding[-1] if holding else None


def definition(function: Any) -> Any:
    """The `FunctionDef` or `Lambda` of a real function."""
    code = function.__code__
    text = "".join(linecache.getlines(code.co_filename, function.__globals__))
    if (node := _find(code, code.co_filename, text) if text else None) is None:
        why = "has changed since it was imported" if text else "cannot be found"
        raise Unsupported(
            f"the source of {function.__qualname__} {why}", "import it from a file, in a new process"
        )
    return node


@functools.lru_cache(maxsize=32)
def _parse(file: str, text: str) -> tuple[ast.Module, types.CodeType]:
    tree = ast.parse(text, file)
    return tree, compile(tree, file, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)


def _nested(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _nested(constant)


def _summary(code: types.CodeType) -> list[Any]:
    """What an edit would change, and the way of compiling would not."""
    operations = (
        each for part in _nested(code) for each in dis.get_instructions(part) if each.opname in TELLING
    )
    values = [each.argval for each in operations if not isinstance(each.argval, types.CodeType)]
    return [code.co_names, code.co_varnames, values]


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
