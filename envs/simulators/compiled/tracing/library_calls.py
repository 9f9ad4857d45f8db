"""Calls of a library. Each is traced if it can be, or else evaluated early, or else left out.

One that is left out gives an opaque value. It must be one that changes nothing that is traced.
"""

import types
from collections.abc import Callable
from typing import Any

from stepswarm.envs.inspection.contents import is_self_contained
from stepswarm.envs.simulators.compiled.library import sequences
from stepswarm.envs.simulators.compiled.library.stand_ins import is_distribution
from stepswarm.envs.simulators.compiled.symbolic import values as v
from stepswarm.envs.simulators.compiled.symbolic.machine import Machine
from stepswarm.envs.simulators.compiled.tracing.early import (
    READING,
    EarlyEvaluator,
    Unevaluated,
    only_computes,
)

# What an argument is, in rising order of what a call could do with it.
VALUE, MUTABLE, CODE = range(3)
# These reach the caller's variables.
INTROSPECTING = (eval, exec, globals, locals, vars, id, __import__)
# With one of these keywords, a function that otherwise only computes may change an argument.
IN_PLACE = ("out", "copy", "inplace", "overwrite")
NUMERIC = (bool, float, int, len, round, abs, sum)


def call(
    m: Machine,
    early: EarlyEvaluator,
    attempt: Callable[[], Any],
    function: Any,
    arguments: tuple[Any, ...],
    keywords: dict[str, Any],
) -> Any:
    """The result of a library's `function`. `attempt` traces the call, or raises `Unsupported`."""
    may_change = m.is_result_unused or any(name.startswith(IN_PLACE) for name in keywords)
    before = (m.state, m.n_exits, m.fault, m.uniform_fault, m.site)
    n_draws = len(m.draws)
    try:
        return attempt()
    except v.Unsupported as error:
        reason = m.located(error)
        operands = _rank(m, (*arguments, *keywords.values())) if m.state is not None else CODE
        if operands == CODE or len(m.draws) > n_draws or any(function is each for each in INTROSPECTING):
            raise
        if getattr(function, "__name__", "") == "rvs" or not is_self_contained(function):
            raise
    m.state, m.n_exits, m.fault, m.uniform_fault, m.site = before
    computes = only_computes(function)

    def without_tracing(*given: Any) -> Any:
        try:
            # A function with no arguments, such as a clock, reads something else.
            if computes and (given or keywords):
                return early.call(function, *given, **keywords)
            roots = _roots((*given, *keywords.values()))
        except Unevaluated as unevaluated:
            roots = unevaluated.roots
        if not computes or may_change:
            if operands == MUTABLE:
                raise reason
            _leave_out_objects(m, roots, (*given, *keywords.values()), reason)
        is_new = operands == VALUE or function in NUMERIC or function.__module__ != "builtins"
        return v.Opaque(reason, v.Access.ANY if is_new and not roots else v.Access.READ)

    return m.each(without_tracing, *arguments)


def on_foreign(
    m: Machine, early: EarlyEvaluator, function: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]
) -> Any:
    """The result of a library's object as a `function`, or of an operator on one."""

    def evaluate(*given: Any) -> Any:
        operands = (function, *given, *keywords.values())
        foreign = [each for each in operands if isinstance(each, v.Foreign)]
        name = getattr(foreign[0].type, "__name__", "library object")
        what = f"a {name} is changed, or is used with more than constants and small whole numbers"
        reason = m.located(v.Unsupported(what, "keep the data in numbers, arrays, lists or dicts"))
        try:
            return early.call(function, *given, **keywords)
        except Unevaluated:
            pass
        if _rank(m, operands[1:]) > (VALUE if isinstance(function, v.Foreign) else MUTABLE):
            raise reason
        is_reading = any(function is each for each in READING)
        if not (is_reading and all(only_computes(each.type) for each in foreign)):
            _leave_out_objects(m, _roots(operands), operands, reason)
        return v.Opaque(reason, v.Access.READ)

    return m.each(evaluate, *arguments)


def on_opaque(
    m: Machine, function: v.Opaque, arguments: tuple[Any, ...], keywords: dict[str, Any]
) -> v.Opaque:
    """The result of calling something that is not computed, such as a method of a log."""
    function.change()
    operands = (*arguments, *keywords.values())
    if function.access is v.Access.CONTAINER:
        for each in operands:
            if isinstance(each, v.Lazy):
                sequences.items(m, each)
    elif _rank(m, operands) > VALUE:
        raise function.reason
    else:
        _leave_out_objects(m, _roots(operands), operands, function.reason)
    return function.part()


def _roots(operands: tuple[Any, ...]) -> frozenset[v.Place]:
    return frozenset(root for each in operands if isinstance(each, v.Foreign) for root in each.roots)


def _leave_out_objects(
    m: Machine, roots: frozenset[v.Place], operands: tuple[Any, ...], reason: v.Unsupported
) -> None:
    """A call may have changed the library's objects among `operands`, so none of their uses is computed."""
    for place in roots:
        m.leave_out(place, reason)
    if any(isinstance(each, v.Foreign) for each in operands):
        raise reason


def _rank(m: Machine, value: Any) -> int:
    """VALUE, MUTABLE or CODE: the highest among `value` and its parts."""
    if isinstance(value, v.Opaque):
        return {v.Access.NONE: CODE, v.Access.READ: MUTABLE}.get(value.access, VALUE)
    if isinstance(value, v.Array):
        return MUTABLE
    if isinstance(value, v.Container):
        content = m.peek(m.state, value.cell)
        return MUTABLE if content is v.UNREAD else max(MUTABLE, _rank(m, content))
    if isinstance(value, v.Union):
        return _rank(m, tuple(value.options.values()))
    if isinstance(value, v.Record):
        return _rank(m, tuple(value.values))
    if type(value) is tuple:
        return max((_rank(m, part) for part in value), default=VALUE)
    if isinstance(value, v.Object):
        return VALUE if is_distribution(value.type) else CODE
    if isinstance(value, (v.Scalar, v.Foreign)) or sequences.is_constant(value):
        return VALUE
    real = value.real if isinstance(value, v.Function) else value
    is_plain = isinstance(real, (types.FunctionType, types.BuiltinFunctionType)) and only_computes(real)
    return VALUE if is_plain else CODE
