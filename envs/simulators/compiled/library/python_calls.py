"""What stands in for Python's built-in functions, and for those of `math` and a few other modules."""

import bisect
import copy
import dataclasses
import functools
import itertools
import logging
import math
import operator
import typing
import warnings
from collections import OrderedDict, defaultdict, deque
from typing import Any

import gymnasium as gym
import numpy as np

from stepswarm.envs.inspection.reach import attributes_of
from stepswarm.envs.simulators.compiled.library import (
    arrays,
    casadi_prelude,
    draws,
    frames,
    numbers,
    operators,
    prelude,
    scipy_prelude,
    sequences,
    stand_ins,
)
from stepswarm.envs.simulators.compiled.symbolic import values as v
from stepswarm.envs.simulators.compiled.symbolic.graph import LIBRARY
from stepswarm.envs.simulators.compiled.symbolic.layouts import nodes_of
from stepswarm.envs.simulators.compiled.symbolic.machine import Machine
from stepswarm.envs.simulators.compiled.symbolic.work import counted, spend

DATA_CLASSES = {*v.NUMBERS, np.integer, np.floating, np.generic, np.ndarray, str, tuple, list, dict, slice}


def single(m: Machine, function: Any, value: Any) -> Any:
    """A number; or the only element of an array. It raises if `function` takes no value of that type."""
    if isinstance(value, v.Array) or v.is_number(value):
        arrays.on_samples(function, value)
    return arrays.only_element(m, value) if isinstance(value, v.Array) else numbers.as_number(value)


def _cast(kind: type, m: Machine, value: Any = 0) -> Any:
    if isinstance(value := single(m, kind, value), v.Object):
        return m.call(m.attribute(value, f"__{kind.__name__}__"))
    if not (v.is_number(value) or sequences.is_constant(value)):
        raise v.refusal(f"{kind.__name__}() of a", value)
    return numbers.cast(m, value, kind)


def _math(function: Any, name: str, m: Machine, *values: Any) -> Any:
    if any(isinstance(value, (str, bytes)) for value in values):
        raise v.Raised(TypeError)
    floats = [m.call(float, value) for value in values]
    if name == "log" and len(floats) == 2:
        return operators.operate("truediv", m, *(m.call(math.log, each) for each in floats))
    if name == "hypot" and len(floats) != 2:
        return m.call(prelude.length_of, *floats)
    return numbers.calculate(m, function, name, *floats)


def _round(m: Machine, number: Any, ndigits: Any = None) -> Any:
    if ndigits is None:
        return _whole(round, "rint", m, number)
    if not v.is_number(number):
        raise v.refusal("round() of a", number)
    digits = arrays.concrete(m, ndigits)
    sample = arrays.on_samples(round, number, digits)
    if not isinstance(number, v.Scalar):
        return sample
    return v.scalar(numbers.rounded(m, number.node, int(digits), type(sample)), type(sample))


def _whole(function: Any, name: str, m: Machine, value: Any) -> Any:
    value = single(m, function, value)
    if v.is_number(value) and not isinstance(value, v.Scalar):
        return v.really(function, value)
    node = numbers.node_of(m, value)
    return numbers.cast(m, v.scalar(node.apply(name), float) if value.type in v.FLOATS else value, int)


def _range(m: Machine, *bounds: Any) -> Any:
    bounds = tuple(single(m, operator.index, each) for each in bounds)
    if not any(isinstance(each, v.Scalar) for each in bounds):
        return v.really(range, *bounds)
    bounds = tuple(numbers.cast(m, each, int) for each in bounds)
    return v.Record(range, (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3])


def _lazily(function: Any, m: Machine, *sources: Any, **keywords: Any) -> v.Lazy:
    """An iterator over `function(*sources)`, for a function that only moves items about."""
    fixed = {name: arrays.concrete(m, value) for name, value in keywords.items()}
    for source in sources:
        if _is_iterator(source):
            sequences.items(m, dataclasses.replace(source, items=tuple))  # It is used up from here on.

    def items() -> Any:
        contents = [sequences.items(m, source, consume=False) for source in sources]
        return m.each(lambda *each: v.really(tuple, counted(function(*each, **fixed))), *contents)

    return m.iterator(items)


def _is_iterator(value: Any) -> bool:
    return isinstance(value, v.Lazy) and value.used is not None


def _reversed(m: Machine, sequence: Any) -> v.Lazy:
    if _is_iterator(sequence) or isinstance(sequence, frozenset):
        raise v.Raised(TypeError)
    return _lazily(reversed, m, sequence)


def _next(m: Machine, iterator: Any, *default: Any) -> Any:
    if not _is_iterator(iterator):
        raise v.refusal("next() of a", iterator)
    return m.call(prelude.first_of, iterator, *default)


def _enumerate(m: Machine, iterable: Any, start: Any = 0) -> v.Lazy:
    start = numbers.cast(m, single(m, operator.index, start), int)

    def number(content: tuple[Any, ...]) -> Any:
        return [(operators.operate("add", m, start, place), item) for place, item in enumerate(content)]

    return _lazily(number, m, iterable)


def _deque(m: Machine, iterable: Any = (), maxlen: Any = None) -> Any:
    if (limit := arrays.concrete(m, maxlen)) is v.UNSET:
        raise v.Unsupported("a deque's maxlen depends on the state")
    made = m.container((), deque, limit)
    sequences.rearrange("extend", m, made, iterable)
    return made


def _ordered_dict(m: Machine, /, *sources: Any, **entries: Any) -> Any:
    return dataclasses.replace(m.call(dict, *sources, **entries), type=OrderedDict)


def _is_instance(m: Machine, value: Any, kinds: Any) -> bool:
    # A number that is whole on some paths is traced as a float on all.
    is_float = isinstance(value, v.Scalar) and value.type in (float, np.float64)
    if is_float and issubclass(int, kinds) != issubclass(float, kinds):
        raise v.Unsupported("it asks whether a number is an int or a float", "convert it with float()")
    kind = v.type_of(value)
    if isinstance(value, v.Object) and kind.__module__ in (
        draws.__name__,
        frames.__name__,
        stand_ins.__name__,
    ):
        raise v.Unsupported("it asks for the class of a table, a random generator or the like")
    # Sets are traced as frozen sets, and functions and iterators as classes of the tracer.
    is_disguised = kind is frozenset or kind.__module__.startswith(__name__.rsplit(".", 2)[0])
    classes = kinds if isinstance(kinds, tuple) else (kinds,)
    if is_disguised and not set(classes) <= DATA_CLASSES:
        raise v.Unsupported("it asks for the class of a set, a function or an iterator")
    return issubclass(kind, kinds)


def _is_callable(m: Machine, value: Any) -> Any:
    if isinstance(value, v.Foreign):
        return m.evaluate_early(hasattr, value, "__call__")
    kind = v.type_of(value)
    if isinstance(value, (v.Array, v.Container, v.Lazy, v.Object, v.Record, v.Scalar)):
        return any("__call__" in vars(base) for base in kind.__mro__)
    return callable(value) or not (sequences.is_constant(value) or type(value) is tuple)


def _approximately(m: Machine, value: Any) -> Any:
    m.is_exact &= getattr(value, "type", None) not in v.FLOATS
    return value


def _within_tolerance(m: Machine, tolerance: Any) -> None:
    if (known := arrays.concrete(m, tolerance)) is v.UNSET:
        raise v.Unsupported("an integrator's tolerance depends on the state", "give it a fixed one")
    m.tolerance = max(m.tolerance, float(known))


def _for_each_key(m: Machine, function: Any, key: Any) -> Any:
    def choices(part: Any) -> Any:
        return m.choices(part) if isinstance(part, v.Scalar) and part.type not in v.FLOATS else part

    def call(*parts: Any) -> Any:
        return m.call(function, sequences.key_of(m, parts if type(key) is tuple else parts[0]))

    return m.each(call, *map(choices, key if type(key) is tuple else (key,)))


def _type(m: Machine, value: Any) -> Any:
    _is_instance(m, value, (int, set))
    return v.type_of(value)


def _getattr(m: Machine, owner: Any, name: Any, default: Any = v.UNSET) -> Any:
    return m.attribute(owner, sequences.key_of(m, name), default)


def _hasattr(m: Machine, owner: Any, name: str) -> Any:
    if isinstance(owner, v.Foreign):
        return m.evaluate_early(hasattr, owner, name)
    return operators.negate(m, operators.are_identical(m, _getattr(m, owner, name, _hasattr), _hasattr))


def duplicate(copies: dict[int, Any] | None, m: Machine, value: Any) -> Any:
    """`copy.copy`; or with the `copies` made so far by id, `copy.deepcopy`."""
    spend(6)
    if isinstance(value, v.Union):
        # A copy that one path has made does not exist on the others.
        return m.each(lambda option: duplicate(None if copies is None else dict(copies), m, option), value)
    if copies is None:
        return _rebuilt(m, value, lambda each: each)
    if id(value) not in copies:
        # The original is kept, so that its id is not used again.
        copies[id(value)] = value, _rebuilt(m, value, functools.partial(duplicate, copies, m))
    return copies[id(value)][1]


def _rebuilt(m: Machine, value: Any, part: Any) -> Any:
    if isinstance(value, v.Array):
        return m.array(nodes_of(m, value), value.type)
    if isinstance(value, v.Container):
        return m.container(part(m.get(value.cell)), value.type, value.maxlen)
    if isinstance(value, v.Object):
        if any(hasattr(value.type, name) for name in ("__copy__", "__deepcopy__", "step")):
            raise v.refusal("copying a", value)
        fields: Any = m.call(attributes_of, value).cell.initial
        cells = {name: m.cell(part(each)) for name, each in zip(fields.kind, fields.values, strict=True)}
        return v.Object(value.type, None, m.state.birth, None, cells)
    if isinstance(value, v.Record):
        return v.Record(value.kind, tuple(map(part, value.values)))
    return tuple(map(part, value)) if type(value) is tuple else value


def _replace(m: Machine, original: Any, /, **changes: Any) -> Any:
    names = [field.name for field in dataclasses.fields(original.type) if field.init]
    return m.call(original.type, **{name: m.attribute(original, name) for name in names} | changes)


def _text(m: Machine, *values: Any) -> Any:
    return str(*values) if len(values) < 2 and all(map(sequences.is_constant, values)) else operators.TEXT


def _set(m: Machine, iterable: Any = ()) -> Any:
    return m.each(
        lambda content: frozenset(sequences.key_of(m, key) for key in content), sequences.items(m, iterable)
    )


MATH_NAMES = {name: name for name in (*LIBRARY, "sin", "cos", "sqrt", "fabs", "copysign", "exp2")}
MATH_NAMES |= {name: name for name in ("isnan", "isinf", "isfinite", "radians", "degrees")}
INTRINSICS: dict[Any, Any] = {
    **{kind: functools.partial(_cast, kind) for kind in (int, float)},
    **{getattr(math, name): functools.partial(_math, getattr(math, name), name) for name in MATH_NAMES},
    **{
        getattr(math, name): functools.partial(_whole, getattr(math, name), name)
        for name in ("floor", "ceil", "trunc")
    },
    **{
        getattr(operator, f"__{name}__"): functools.partial(operators.operate, name)
        for name in operators.UFUNCS
    },
    **{each: functools.partial(_lazily, each) for each in (zip, iter)},
    **{
        each: functools.partial(_lazily, each)
        for each in (itertools.product, itertools.chain, itertools.pairwise)
    },
    math.pow: lambda m, *values: operators.operate("pow", m, *(m.call(float, each) for each in values)),
    abs: functools.partial(operators.operate, "abs"),
    pow: functools.partial(operators.operate, "pow"),
    bool: lambda m, value=False: v.scalar(sequences.truth(m, value), bool),
    round: _round,
    len: sequences.length,
    range: _range,
    enumerate: _enumerate,
    reversed: _reversed,
    next: _next,
    slice: lambda m, *bounds: v.Record(
        slice, ((None, *bounds, None) if len(bounds) == 1 else (*bounds, None)[:3])
    ),
    tuple: lambda m, iterable=(): sequences.items(m, iterable),
    list: lambda m, iterable=(): m.container(sequences.items(m, iterable)),
    deque: _deque,
    OrderedDict: _ordered_dict,
    set: _set,
    frozenset: _set,
    isinstance: _is_instance,
    type: _type,
    callable: _is_callable,
    getattr: _getattr,
    hasattr: _hasattr,
    str: _text,
    repr: lambda m, value: operators.TEXT,
    format: lambda m, *values: operators.TEXT,
    copy.copy: functools.partial(duplicate, None),
    copy.deepcopy: lambda m, value: duplicate({}, m, value),
    dataclasses.replace: _replace,
    warnings.catch_warnings: lambda m: np.errstate,
    typing.cast: lambda m, kind, value: value,
    prelude.matches: operators.matches,
    prelude.approximately: _approximately,
    scipy_prelude.within_tolerance: _within_tolerance,
    stand_ins.for_each_key: _for_each_key,
}
QUIET = (
    print,
    warnings.warn,
    gym.logger.warn,
    logging.debug,
    logging.info,
    logging.warning,
    logging.error,
)
REWRITTEN: dict[Any, Any] = {
    **dict.fromkeys(QUIET, prelude.nothing),
    **dict.fromkeys((warnings.filterwarnings, warnings.simplefilter), prelude.filter_warnings),
    dict: prelude.new_dict,
    min: prelude.smallest,
    max: prelude.largest,
    sum: prelude.total,
    any: prelude.any_of,
    all: prelude.all_of,
    map: prelude.mapped,
    filter: prelude.filtered,
    sorted: prelude.ordered,
    divmod: prelude.quotient_and_rest,
    defaultdict: stand_ins.DefaultDict,
    bisect.bisect_left: stand_ins.bisect_left,
    bisect.bisect_right: stand_ins.bisect_right,
    bisect.insort_left: stand_ins.insort_left,
    bisect.insort_right: stand_ins.insort_right,
    math.fsum: prelude.exact_total,
    math.prod: prelude.product,
    math.isclose: prelude.is_near,
    math.dist: prelude.distance,
    gym.spaces.Discrete.contains: prelude.discrete_contains,
    gym.spaces.Box.contains: prelude.box_contains,
}
# By package and qualified name, since importing these would be slow.
REWRITTEN_BY_NAME: dict[tuple[str, str], Any] = {
    ("casadi", "GenMX.sym"): casadi_prelude.Symbol,
    ("casadi", "GenSX.sym"): casadi_prelude.Symbol,
    ("casadi", "integrator"): casadi_prelude.Solver,
    ("pygame", "Rect"): stand_ins.Rect,
    ("scipy", "solve_ivp"): scipy_prelude.solve_ivp,
    ("scipy", "odeint"): scipy_prelude.odeint,
    ("scipy", "rng_integers"): scipy_prelude.rng_integers,
    ("scipy", "rv_generic.freeze"): scipy_prelude.Frozen,
    ("scipy", "rv_generic.rvs"): scipy_prelude.rvs,
    ("scipy", "rv_discrete.rvs"): scipy_prelude.rvs,
    ("scipy", "rv_continuous.pdf"): scipy_prelude.pdf,
    ("scipy", "rv_continuous.cdf"): scipy_prelude.cdf,
    ("scipy", "rv_continuous.sf"): scipy_prelude.sf,
}
# These have no effects, so they can simply be called, where the arguments depend on parameters alone.
PURE = (
    math.comb,
    math.factorial,
    math.gcd,
    math.isqrt,
    math.gamma,
    itertools.combinations,
    itertools.permutations,
)
