"""Python's operators, on any traced values."""

import dataclasses
import operator
from collections import deque
from typing import Any

import numpy as np

from stepswarm.envs.simulators.compiled.library import arrays, prelude, sequences
from stepswarm.envs.simulators.compiled.library.numbers import as_number, calculate, node_of
from stepswarm.envs.simulators.compiled.symbolic import values as v
from stepswarm.envs.simulators.compiled.symbolic.layouts import DICTS
from stepswarm.envs.simulators.compiled.symbolic.machine import Machine

TEXT = v.Opaque(
    v.Unsupported("text is made from numbers", "use such text only to print it"), v.Access.ANY, True
)
# Each operator's ufunc.
UFUNCS = {
    **{"add": "add", "sub": "subtract", "mul": "multiply", "truediv": "divide", "floordiv": "floor_divide"},
    **{"mod": "remainder", "pow": "power", "lshift": "left_shift", "rshift": "right_shift"},
    **{"and": "bitwise_and", "or": "bitwise_or", "xor": "bitwise_xor", "matmul": "matmul"},
    **{"eq": "equal", "ne": "not_equal", "lt": "less", "le": "less_equal", "gt": "greater"},
    **{"ge": "greater_equal", "neg": "negative", "pos": "positive", "invert": "invert", "abs": "absolute"},
}
MIRRORED = {"eq": "eq", "ne": "ne", "lt": "gt", "le": "ge", "gt": "lt", "ge": "le"}


def _is_array(value: Any) -> bool:
    return (
        all(map(_is_array, value.options.values()))
        if isinstance(value, v.Union)
        else isinstance(value, v.Array)
    )


def _family(value: Any) -> Any:
    """Sequences of one family can be joined and compared."""
    kind = v.type_of(value)
    return (
        tuple
        if issubclass(kind, tuple)
        else dict
        if kind in DICTS
        else kind
        if kind in (list, deque)
        else None
    )


def operate(name: str, m: Machine, *values: Any) -> Any:
    """The operator that Python calls `__name__`."""
    if opaque := [each.part() for each in values if isinstance(each, v.Opaque)]:
        return next((each for each in opaque if each.access is v.Access.READ), opaque[0])
    if any(map(_is_array, values)) and all(_is_array(each) or v.is_number(each) for each in values):
        return _on_arrays(m, name, values)
    return m.each(lambda *each: _operate(m, name, each), *values)


def _on_arrays(m: Machine, name: str, values: tuple[Any, ...]) -> Any:
    if name == "matmul":
        return m.call(np.matmul, *values)
    if name == "pow" and isinstance(values[0], v.Array) and values[0].type is np.bool_:
        raise v.Unsupported("an array of booleans is raised to a power", "convert it with astype()")
    return arrays.ufunc(m, getattr(np, UFUNCS[name]), UFUNCS[name], *values)


def _operate(m: Machine, name: str, values: tuple[Any, ...]) -> Any:
    function = getattr(operator, f"__{name}__")
    first = values[0]
    last = values[-1]
    if any(isinstance(each, v.Opaque) for each in values):
        return operate(name, m, *values)
    if any(isinstance(each, v.Foreign) for each in values):
        return m.evaluate_early(function, *values)
    if all(v.is_number(as_number(each)) for each in values):
        return calculate(m, function, UFUNCS[name], *values)
    if isinstance(first, v.Object) or isinstance(last, v.Object):
        return _on_objects(m, name, values)
    if all(map(sequences.is_constant, values)):
        return v.really(function, *values)
    if isinstance(first, str) and name in ("mod", "mul"):
        return TEXT
    kinds = [v.type_of(each) for each in values]
    # One of NumPy's numbers takes a list for an array, but leaves `*` to the list.
    has_numpy_number = any(issubclass(kind, np.generic) for kind in kinds)
    if np.ndarray in kinds or (has_numpy_number and any(map(_family, values)) and name != "mul"):
        return _on_arrays(m, name, values)
    families = [_family(each) for each in values]
    if name in ("eq", "ne"):
        is_equal = families[0] is families[1] is not None and m.call(prelude.are_equal, *values)
        if not all(
            family or v.is_number(each) or sequences.is_constant(each)
            for family, each in zip(families, values, strict=True)
        ):
            raise v.refusal("comparing a", *values)
        return is_equal if name == "eq" else negate(m, is_equal)
    if name in MIRRORED and families[0] is families[1] in (tuple, list):
        return m.call(prelude.compare_in_order, function, *values)
    if name == "or" and families == [dict, dict]:
        return m.call(prelude.united, first, last)
    if name == "add" and families[0] is families[1] in (tuple, list):
        parts = [sequences.items(m, each) for each in values]
    elif name == "mul" and {*families} in ({None, tuple}, {None, list}):
        parts = [sequences.items(m, each) if _family(each) else m.choices(each) for each in values]
    elif type(None) in kinds:
        raise v.Raised(TypeError)
    else:
        raise v.refusal(f"the operator {name} on a", *values)
    content = m.each(lambda *each: v.really(function, *each), *parts)
    return m.container(content) if list in families else content


def _on_objects(m: Machine, name: str, values: tuple[Any, ...]) -> Any:
    first = values[0]
    last = values[-1]
    if (
        name in ("eq", "ne")
        and dataclasses.is_dataclass(kind := v.type_of(first))
        and _is_generated(kind.__eq__)
    ):
        names = [field.name for field in dataclasses.fields(kind) if field.compare]
        if v.type_of(last) is not kind:
            return name == "ne"
        return operate(name, m, *(tuple(m.attribute(each, field) for field in names) for each in values))
    reflected = f"__{MIRRORED.get(name, f'r{name}')}__"
    for own, method, others in ((first, f"__{name}__", values[1:]), (last, reflected, values[:1])):
        if isinstance(own, v.Object) and getattr(own.type, method, None) is not getattr(object, method, None):
            return m.each(_implemented, m.call(m.attribute(own, method), *others))
    if name in ("eq", "ne"):
        return first is last if name == "eq" else negate(m, operate("eq", m, *values))
    raise v.refusal(f"the operator {name} on a", *values)


def _implemented(value: Any) -> Any:
    """Python would go on to the other operand's method."""
    if value is NotImplemented:
        raise v.Raised(BaseException)
    return value


def _is_generated(method: Any) -> bool:
    return hasattr(method, "__code__") and method.__code__.co_filename == "<string>"


def operate_in_place(name: str, m: Machine, target: Any, value: Any) -> Any:
    """As `operate`, for an augmented assignment."""

    def change(target: Any) -> Any:
        if isinstance(target, v.Array) and isinstance(value, v.Opaque):
            arrays.set_item(m, target, ..., value)
        elif isinstance(target, v.Array):
            arrays.store_output(m, target, operate(name, m, target, value))
        elif isinstance(target, v.Opaque) and target.access is v.Access.READ:
            raise target.reason
        elif isinstance(target, v.Foreign):
            return m.evaluate_early(getattr(operator, f"__i{name}__"), target, value)
        elif isinstance(target, v.Object) and hasattr(target.type, f"__i{name}__"):
            return m.call(m.attribute(target, f"__i{name}__"), value)
        elif isinstance(target, v.Container):
            if name not in ("add", "or"):
                raise v.refusal(f"the operator {name}= on a", target)
            m.call(m.attribute(target, "extend" if name == "add" else "update"), value)
        else:
            return operate(name, m, target, value)
        return target

    return m.each(change, target)


def negate(m: Machine, value: Any) -> Any:
    return v.scalar(~sequences.truth(m, value), bool)


def are_identical(m: Machine, first: Any, second: Any) -> Any:
    def decide(first: Any, second: Any) -> Any:
        for each in (first, second):
            if isinstance(each, v.Opaque) and not (each.is_object or each.access is v.Access.NONE):
                return each.part()
        if any(isinstance(each, v.Foreign) for each in (first, second)):
            return m.evaluate_early(operator.is_, first, second)
        if not (v.is_number(first) and v.is_number(second)):
            return first is second or (
                isinstance(first, v.Function) and first.real is getattr(second, "real", second)
            )
        kinds = {v.type_of(first), v.type_of(second)}
        if bool not in kinds:
            raise v.Unsupported("`is` compares numbers", "write ==")
        return len(kinds) == 1 and calculate(m, operator.eq, "equal", first, second)

    return m.each(decide, first, second)


def matches(m: Machine, first: Any, second: Any) -> Any:
    """`first is second or first == second`, as containers compare items. Numbers have no identity here."""
    if first is second and isinstance(first, (v.Array, v.Container, v.Object)):
        return True
    if all(v.is_number(each) and v.type_of(each) in v.FLOATS for each in (first, second)):
        left = node_of(m, first)
        right = node_of(m, second)
        m.require(left.equals(left) | right.equals(right), "NaN is compared with NaN in a container")
    return v.scalar(sequences.truth(m, operate("eq", m, first, second)), bool)


def contains(m: Machine, values: Any, wanted: Any) -> Any:
    def decide(values: Any) -> Any:
        if isinstance(values, v.Opaque):
            return values.part()
        if isinstance(values, v.Foreign):
            return m.evaluate_early(operator.contains, values, wanted)
        if isinstance(values, v.Object) and hasattr(values.type, "__contains__"):
            return m.call(bool, m.call(m.attribute(values, "__contains__"), wanted))
        if sequences.is_constant(values) and sequences.is_constant(wanted):
            return v.really(operator.contains, values, wanted)
        if isinstance(values, str):
            return m.each(lambda part: v.really(operator.contains, values, sequences.key_of(m, part)), wanted)
        if isinstance(values, frozenset) or v.type_of(values) in DICTS:
            sequences.require_hashable(wanted)
        return m.call(prelude.contains, values, wanted)

    return m.each(decide, values)
