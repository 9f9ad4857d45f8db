"""The parts of a function that run only when the env has a `render_mode`. A copy of an env has none."""

import ast
import operator
from collections import Counter
from collections.abc import Iterator
from typing import Any

UNKNOWN: Any = object()
ENV_NAMES = ("self", "env", "unwrapped")
COMPARISONS: dict[type, Any] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Is: operator.is_,
    ast.IsNot: operator.is_not,
    ast.In: lambda item, items: item in items,
    ast.NotIn: lambda item, items: item not in items,
}


def nodes_unless_rendering(body: list[Any]) -> list[ast.AST]:
    """As `ast.walk` on each of `body`, without the nodes that cannot run while `render_mode` is None."""
    return list(_Walk(body).block(body))


class _Walk:
    def __init__(self, body: list[Any]) -> None:
        nodes = [node for statement in body for node in ast.walk(statement)]
        stored = Counter(
            node.id for node in nodes if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load)
        )
        stored.update(node.arg for node in nodes if isinstance(node, ast.arg))
        self._constant_names = {name for name, count in stored.items() if count == 1}
        self._body = body
        self._known: dict[str, Any] = {}  # Variables that are assigned once, as by `mode = self.render_mode`.

    def block(self, statements: list[Any]) -> Iterator[ast.AST]:
        for statement in statements:
            yield from self._nodes(statement)
            if statements is self._body:
                self._note_assignment(statement)
            if self._leaves(statement):
                return

    def _note_assignment(self, statement: ast.AST) -> None:
        if isinstance(statement, ast.Assign):
            for target in statement.targets:
                if isinstance(target, ast.Name) and target.id in self._constant_names:
                    self._known[target.id] = self._value(statement.value)

    def _leaves(self, statement: ast.AST) -> bool:
        """Whether the statement after it in its block never runs."""
        if isinstance(statement, ast.If) and (holds := self._truth(statement.test)) is not None:
            return any(map(self._leaves, statement.body if holds else statement.orelse))
        return isinstance(statement, (ast.Return, ast.Raise, ast.Break, ast.Continue))

    def _nodes(self, node: ast.AST) -> Iterator[ast.AST]:
        yield node
        for part in self._parts(node):
            if isinstance(part, ast.AST):
                yield from self._nodes(part)
            elif isinstance(part, list):
                yield from self.block([each for each in part if isinstance(each, ast.AST)])

    def _parts(self, node: ast.AST) -> list[Any]:
        """The fields of `node` that may run."""
        if isinstance(node, (ast.If, ast.IfExp)) and (holds := self._truth(node.test)) is not None:
            return [node.test, node.body if holds else node.orelse]
        if isinstance(node, ast.While) and self._truth(node.test) is False:
            return [node.test, node.orelse]
        if isinstance(node, ast.BoolOp):
            deciding = isinstance(node.op, ast.Or)
            for count, operand in enumerate(node.values, 1):
                if self._truth(operand) is deciding:
                    return node.values[:count]
        if isinstance(node, ast.Match) and self._value(node.subject) is None:
            return [node.subject, *(case for case in node.cases if _may_match_none(case.pattern))]
        return [part for _, part in ast.iter_fields(node)]

    def _truth(self, test: ast.expr) -> bool | None:
        """None where it depends on more than the render mode."""
        if isinstance(test, ast.BoolOp):
            deciding = isinstance(test.op, ast.Or)
            truths = [self._truth(operand) for operand in test.values]
            if deciding in truths:
                return deciding
            return None if None in truths else not deciding
        value = self._value(test)
        return None if value is UNKNOWN else bool(value)

    def _value(self, node: ast.expr) -> Any:
        if _is_render_mode(node):
            return None
        if isinstance(node, ast.Constant):
            return node.value
        if isinstance(node, ast.Name):
            return self._known.get(node.id, UNKNOWN)
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
            holds = self._truth(node.operand)
            return UNKNOWN if holds is None else not holds
        if isinstance(node, ast.Compare) and len(node.ops) == 1:
            return self._compare(node.left, type(node.ops[0]), node.comparators[0])
        return UNKNOWN

    def _compare(self, left: ast.expr, kind: type, right: ast.expr) -> Any:
        values = [self._value(left)]
        if kind not in (ast.In, ast.NotIn):
            other = self._value(right)
            values.append(other)
        elif isinstance(right, (ast.Tuple, ast.List, ast.Set)):
            other = [self._value(each) for each in right.elts]
            values += other
        else:
            return UNKNOWN
        if kind not in COMPARISONS or UNKNOWN in values or None not in values:
            return UNKNOWN
        return COMPARISONS[kind](values[0], other)


def _is_render_mode(node: ast.expr) -> bool:
    match node:
        case ast.Attribute(owner, "render_mode"):
            return _is_env(owner)
        case ast.Call(ast.Name("getattr"), [owner, ast.Constant("render_mode"), ast.Constant(None)]):
            return _is_env(owner)
    return False


def _is_env(node: ast.expr) -> bool:
    if isinstance(node, ast.Attribute):
        return node.attr in ENV_NAMES and _is_env(node.value)
    return isinstance(node, ast.Name) and node.id in ENV_NAMES


def _may_match_none(pattern: ast.pattern) -> bool:
    if isinstance(pattern, ast.MatchOr):
        return any(map(_may_match_none, pattern.patterns))
    return not (isinstance(pattern, ast.MatchValue) and isinstance(pattern.value, ast.Constant))
