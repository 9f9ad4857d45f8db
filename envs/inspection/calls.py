"""A name for a call in running code, which comments, layout and the version of Python do not change."""

import ast
import functools
import itertools
import re
import types
from contextlib import suppress
from typing import Any

from stepswarm.envs.inspection.source import NoSourceError, find_source

# Python 3.11 runs these as functions of their own, and later versions do not.
COMPREHENSION = re.compile(r"(\.<locals>)?\.<(list|set|dict)comp>")


def name_call(frame: types.FrameType) -> tuple[str, int]:
    """The function and the text of the call that `frame` is making, and how many like it come before.

    With no source, it is the function and the call's place in it.
    """
    code = frame.f_code
    return _name_call(code, code.co_filename, frame.f_globals.get("__name__"), frame.f_lasti)


@functools.lru_cache(maxsize=4096)
def _name_call(code: types.CodeType, file: str, module: str | None, offset: int) -> tuple[str, int]:
    function = COMPREHENSION.sub("", code.co_qualname)
    with suppress(NoSourceError):
        source = find_source(code, module)
        end = _end_of(source.code, offset)
        for call in _calls_in(source.statement):
            if _end(call) == end:
                text = ast.unparse(call)
                calls = _calls_in(_function_around(call, source.statement))
                earlier = [each for each in calls if _end(each) < end and ast.unparse(each) == text]
                return f"{function}: {text}", len(earlier)
    ends = sorted({(line or 0, column or 0) for _, line, _, column in code.co_positions()})
    return code.co_qualname, ends.index(_end_of(code, offset))


def _end_of(code: types.CodeType, offset: int) -> tuple[int, int]:
    """The line and column at which the source of the instruction at `offset` ends."""
    _, line, _, column = next(itertools.islice(code.co_positions(), offset // 2, None))
    return line or 0, column or 0


def _end(node: Any) -> tuple[int, int]:
    return node.end_lineno, node.end_col_offset


def _calls_in(tree: ast.AST) -> list[ast.Call]:
    return [node for node in ast.walk(tree) if isinstance(node, ast.Call)]


def _function_around(call: ast.Call, statement: ast.stmt) -> ast.AST:
    """The innermost `def` that holds `call`, or else `statement`."""
    functions = (node for node in ast.walk(statement) if isinstance(node, ast.FunctionDef))
    return [statement, *(each for each in functions if call in _calls_in(each))][-1]
