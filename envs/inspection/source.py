"""The syntax tree of running code.

The file is compiled again, and its tree is used only if that gives the same code object, apart from where it
stands in the file. So a file that was edited after its import is never mistaken for what runs.
"""

import __future__

import ast
import functools
import linecache
import sys
import types
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
FUTURE_FLAGS = __future__.annotations.compiler_flag  # The only such import that still changes code.


class NoSourceError(LookupError):
    """The source of some code is not to be had. The message completes "its source ..."."""


class Source(NamedTuple):
    """What running code was compiled from.

    Attributes:
        statement: The statement at the top level of the file that holds it.
        code: The same code, with its positions in `statement`.
    """

    statement: ast.stmt
    code: types.CodeType


def find_source(code: types.CodeType, module: str | None) -> Source:
    """The source of `code`, which runs in the module of that name. Raises `NoSourceError`."""
    return _find_source(code, code.co_filename, module)


def find_definition(code: types.CodeType, module: str | None) -> Any:
    """The `FunctionDef` or `Lambda` of a function's `code`. Raises `NoSourceError`."""
    return _definition_of(*find_source(code, module))


def nested_code(code: types.CodeType) -> Iterator[types.CodeType]:
    """`code`, and that of all the functions, classes and comprehensions in it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from nested_code(constant)


@functools.lru_cache(maxsize=4096)
def _find_source(code: types.CodeType, file: str, module: str | None) -> Source:
    """`file` is a part of the cache's key, since code objects are equal whatever their files."""
    namespace = getattr(sys.modules.get(str(module)), "__dict__", {})
    # IPython's autoreload compiles a property with no file's name, so its module's file is tried too.
    for path in dict.fromkeys([file, namespace.get("__file__") or file]):
        # Python's cached text fits code from before an edit, and the file itself fits code that was reloaded.
        for is_reread in (False, True):
            if is_reread:
                linecache.checkcache(path)
            text = "".join(linecache.getlines(path, namespace))
            if text and (source := _match(code, path, text)) is not None:
                return source
    raise NoSourceError(
        "has changed since it was imported" if linecache.getlines(file) else "cannot be found"
    )


def _match(code: types.CodeType, file: str, text: str) -> Source | None:
    wanted = _without_places(code)
    for compile_text in _compilers(code):
        # A notebook's cell inherits the `__future__` imports of earlier ones.
        candidates = _sources_by_name(compile_text, file, text, code.co_flags & FUTURE_FLAGS)
        same = [each for each in candidates.get(code.co_name, ()) if _without_places(each.code) == wanted]
        if same:
            in_place = [each for each in same if each.code == code]
            return (in_place or same)[0]
    return None


def _without_places(code: types.CodeType) -> types.CodeType:
    """Equal for code that does the same, wherever it stands."""
    constants = tuple(
        _without_places(each) if isinstance(each, types.CodeType) else each for each in code.co_consts
    )
    return code.replace(co_consts=constants, co_firstlineno=1, co_linetable=b"")


Compiler = Callable[[str, str, int], list[types.CodeType]]


def _compilers(code: types.CodeType) -> list[Compiler]:
    """The ways in which `code` may have been compiled."""
    if any("@pytest_ar" in each.co_names for each in nested_code(code)):
        return [_compile_as_pytest]
    return [_compile_file, _compile_statements]


def _compile(statements: list[ast.stmt], file: str, flags: int) -> types.CodeType:
    flags |= ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
    code: types.CodeType = compile(ast.Module(statements, []), file, "exec", flags, dont_inherit=True)
    return code


def _compile_file(file: str, text: str, flags: int) -> list[types.CodeType]:
    return [_compile(_parse(text), file, flags)]


def _compile_statements(file: str, text: str, flags: int) -> list[types.CodeType]:
    """As a notebook does. A call such as `np.sin(x)` compiles differently apart from its import."""
    return [_compile([statement], file, flags) for statement in _parse(text)]


def _compile_as_pytest(file: str, text: str, flags: int) -> list[types.CodeType]:
    """With its `assert` statements rewritten, as in a test's module."""
    tree = ast.parse(text)
    sys.modules["_pytest.assertion.rewrite"].rewrite_asserts(tree, text.encode(), file)
    return [_compile(tree.body, file, flags)]


@functools.lru_cache(maxsize=128)
def _parse(text: str) -> list[ast.stmt]:
    return ast.parse(text).body


@functools.lru_cache(maxsize=128)
def _sources_by_name(compile_text: Compiler, file: str, text: str, flags: int) -> dict[str, list[Source]]:
    """Empty if the text does not compile, as in the middle of an edit."""
    found: dict[str, list[Source]] = {}
    # Python has shown the file's warnings already, and pytest's function is private.
    with warnings.catch_warnings(action="ignore"), suppress(Exception):
        statements = _parse(text)
        for module in compile_text(file, text, flags):
            for code in list(nested_code(module))[1:]:
                holders = [each for each in statements if _has_line(each, code.co_firstlineno)]
                # Statements that share a line count as one.
                statement = holders[0] if len(holders) == 1 else ast.If(ast.Constant(True), holders, [])
                found.setdefault(code.co_name, []).append(Source(statement, code))
    return found


def _first_line(node: Any) -> int:
    return int(min(each.lineno for each in (node, *getattr(node, "decorator_list", ()))))


def _has_line(statement: Any, line: int) -> bool:
    return bool(line <= statement.end_lineno and _first_line(statement) <= line)


@functools.lru_cache(maxsize=4096)
def _definition_of(statement: ast.stmt, code: types.CodeType) -> Any:
    found = [
        node
        for node in ast.walk(statement)
        if isinstance(node, FUNCTIONS)
        and getattr(node, "name", "<lambda>") == code.co_name
        and _first_line(node) == code.co_firstlineno
    ]
    if len(found) > 1:
        # Of several lambdas on a line, it is the innermost whose body holds any of the code.
        found = [node for node in found if _holds_any(node.body, code)]
    if not found:
        raise NoSourceError("cannot be found")
    return found[-1]


def _holds_any(body: Any, code: types.CodeType) -> bool:
    start = (body.lineno, body.col_offset)
    end = (body.end_lineno, body.end_col_offset)
    return any(
        start <= (line, column) and (end_line, end_column) <= end
        for line, end_line, column, end_column in code.co_positions()
        if column is not None
    )
