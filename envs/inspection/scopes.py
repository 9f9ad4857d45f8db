"""Which names in a function's syntax tree are its own variables."""

import ast
from collections.abc import Iterator
from typing import Any

from stepswarm.envs.inspection.source import FUNCTIONS

COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
NAMED = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.ExceptHandler, ast.MatchAs, ast.MatchStar)


def body_of(function: Any) -> list[Any]:
    """The statements of a `FunctionDef`, or the one expression of a `Lambda`."""
    return function.body if isinstance(function.body, list) else [function.body]


def own_nodes(function: Any) -> Iterator[ast.AST]:
    """The nodes of its body, without the insides of nested definitions and the targets of comprehensions."""
    waiting = list(body_of(function))
    while waiting:
        node = waiting.pop()
        yield node
        if isinstance(node, ast.comprehension):
            waiting += [node.iter, *node.ifs]
        elif not isinstance(node, (*FUNCTIONS, ast.ClassDef)):
            waiting += ast.iter_child_nodes(node)


def variables_of(function: Any) -> frozenset[str]:
    """The arguments and local variables of a `FunctionDef` or `Lambda`."""
    given = function.args
    arguments = [*given.posonlyargs, *given.args, *given.kwonlyargs, given.vararg, given.kwarg]
    names = {each.arg for each in arguments if each is not None}
    shared = set[str]()
    for node in own_nodes(function):
        if isinstance(node, (ast.Global, ast.Nonlocal)):
            shared.update(node.names)
        elif isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            names.add(node.id)
        elif isinstance(node, NAMED) and node.name:
            names.add(node.name)
        elif isinstance(node, ast.alias):
            names.add(node.asname or node.name.partition(".")[0])
    return frozenset(names - shared)


def local_uses(node: Any, variables: frozenset[str] = frozenset()) -> Iterator[ast.Name]:
    """The names in `node` that stand for `variables`, or for those of a function or comprehension in it."""
    if isinstance(node, ast.Name) and node.id in variables:
        yield node
    inner = variables
    inside: list[Any] = []
    outside = list(ast.iter_child_nodes(node))
    if isinstance(node, FUNCTIONS):
        declared = {name for each in own_nodes(node) if isinstance(each, ast.Global) for name in each.names}
        inner = (variables - declared) | variables_of(node)
        inside = body_of(node)
        outside = [each for each in outside if each not in inside]
    elif isinstance(node, COMPREHENSIONS):
        targets = (each for clause in node.generators for each in ast.walk(clause.target))
        inner = variables | {each.id for each in targets if isinstance(each, ast.Name)}
        first = node.generators[0]
        inside = [first.target, *first.ifs, *(each for each in outside if each is not first)]
        outside = [first.iter]
    for part in inside:
        yield from local_uses(part, inner)
    for part in outside:
        yield from local_uses(part, variables)
