"""The names in a function's code, and what it does with them."""

import ast
import dis
import functools
import types
from typing import NamedTuple, TypeGuard

from stepswarm.envs.inspection.rendering import nodes_unless_rendering
from stepswarm.envs.inspection.scopes import body_of, local_uses
from stepswarm.envs.inspection.source import NoSourceError, find_definition, nested_code

ADDING = ("append", "add", "extend", "write", "writerow")


class Mentions(NamedTuple):
    """The names in one function's code, nested functions included.

    Attributes:
        names: The attributes, globals and strings.
        assigned: The attributes and globals that it sets or deletes.
        globals, imports: Names and modules, in a fixed order.
        modified: What it is seen to change in place, and the captured variables that it assigns.
        read: What it may load for any purpose but to add to it.
        loaded: As `read`, but for what it only augments, as by `+=`.
        consulted: What it may load for any purpose but to call a method and drop the result.
    """

    names: frozenset[str]
    assigned: frozenset[str]
    globals: tuple[str, ...]
    imports: tuple[str, ...]
    modified: frozenset[str]
    read: frozenset[str]
    loaded: frozenset[str]
    consulted: frozenset[str]


def mentions_of(function: types.FunctionType, *, renders: bool = True) -> Mentions:
    """Unless it `renders`, what runs only with a `render_mode` is left out."""
    code = function.__code__
    return _mentions(code, code.co_filename, function.__globals__.get("__name__"), renders)


@functools.lru_cache(maxsize=8192)
def _mentions(code: types.CodeType, file: str, module: str | None, renders: bool) -> Mentions:
    try:
        definition = find_definition(code, module)
    except NoSourceError:
        return _without_source(code)
    body = body_of(definition)
    local = set(local_uses(definition))
    whole = _in_tree(code, [node for part in body for node in ast.walk(part) if node not in local])
    if renders or "render_mode" not in whole.names:
        return whole._replace(names=_all_names(code))
    running = _in_tree(code, [node for node in nodes_unless_rendering(body) if node not in local])
    return running._replace(names=_all_names(code) - (whole.names - running.names))


def _all_names(code: types.CodeType) -> frozenset[str]:
    texts = (text for each in nested_code(code) for text in (*each.co_names, *each.co_consts))
    return frozenset(text for text in texts if isinstance(text, str) and text.isidentifier())


def _in_tree(code: types.CodeType, nodes: list[ast.AST]) -> Mentions:
    """What `nodes` mention. They are a part of the source of `code`, without its local variables."""
    known = {name for each in nested_code(code) for name in each.co_names}.union(code.co_freevars)
    added_to = {node.value for node in nodes if isinstance(node, ast.Attribute) and node.attr in ADDING}
    augmented = {node.target for node in nodes if isinstance(node, ast.AugAssign)}
    with_items_set = {
        _container(node)
        for node in nodes
        if isinstance(node, ast.Subscript) and not isinstance(node.ctx, ast.Load)
    }
    told = {
        _receiver(node.value.func)
        for node in nodes
        if isinstance(node, ast.Expr) and _is_method_call(node.value)
    }
    consulted = set[str]()
    loaded = set[str]()
    names = set[str]()
    assigned = set[str]()
    modified = set[str]()
    read = set[str]()
    global_names = list[str]()
    imports = list[str]()
    for node in nodes:
        if isinstance(node, (ast.Attribute, ast.Name)):
            spellings = _as_compiled(node.id if isinstance(node, ast.Name) else node.attr, known)
            is_captured = isinstance(node, ast.Name) and not set(spellings).isdisjoint(code.co_freevars)
            is_loaded = isinstance(node.ctx, ast.Load)
            names.update(spellings)
            if isinstance(node, ast.Name) and not is_captured:
                global_names += spellings
            if not is_loaded:
                (modified if is_captured else assigned).update(spellings)
            if node in added_to or node in with_items_set:
                modified.update(spellings)
            if (is_loaded and node not in added_to) or node in augmented:
                read.update(spellings)
            if is_loaded and node not in added_to:
                loaded.update(spellings)
            if node not in told:
                consulted.update(spellings)
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            names.add(node.value)
        elif isinstance(node, ast.Import):
            imports += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            imports += [node.module] if node.module else []
            names.update(alias.name for alias in node.names)
            read.update(alias.name for alias in node.names)
            consulted.update(alias.name for alias in node.names)
    return Mentions(
        names=frozenset(names.union(imports)),
        assigned=frozenset(assigned),
        globals=tuple(dict.fromkeys(global_names)),
        imports=tuple(dict.fromkeys(imports)),
        modified=frozenset(modified),
        read=frozenset(read),
        loaded=frozenset(loaded),
        consulted=frozenset(consulted),
    )


def _as_compiled(name: str, known: set[str]) -> list[str]:
    """Those of `known` that `name` may be. In a class, Python puts the class's name before `__private`."""
    if name.startswith("__") and not name.endswith("__"):
        return sorted(each for each in known if each.endswith(name))
    return [name] if name in known else []


def _is_method_call(node: ast.expr) -> TypeGuard[ast.Call]:
    return isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute)


def _receiver(node: ast.expr) -> ast.expr:
    """The `bar` of `bar.update`."""
    return node.value if isinstance(node, ast.Attribute) else node


def _container(node: ast.expr) -> ast.expr:
    """The `table` of `table[row][column]`."""
    return _container(node.value) if isinstance(node, ast.Subscript) else node


def _without_source(code: types.CodeType) -> Mentions:
    """All may be read, and nothing is known to change in place.

    `co_names` alone would not do. If `self.market` also stood for a global `market` that holds the same
    object, every copy of the env would share it. So each name's own instruction says what kind it is.
    """
    instructions = [each for part in nested_code(code) for each in dis.get_instructions(part)]

    def operands(*operations: str) -> tuple[str, ...]:
        return tuple(dict.fromkeys(each.argval for each in instructions if each.opname in operations))

    names = _all_names(code)
    return Mentions(
        names=names,
        assigned=frozenset(operands("STORE_ATTR", "STORE_GLOBAL", "DELETE_ATTR", "DELETE_GLOBAL")),
        globals=operands("LOAD_GLOBAL", "STORE_GLOBAL", "DELETE_GLOBAL"),
        imports=operands("IMPORT_NAME"),
        modified=frozenset(operands("STORE_DEREF")).intersection(code.co_freevars),
        read=names.union(code.co_freevars),
        loaded=names.union(code.co_freevars),
        consulted=names.union(code.co_freevars),
    )
