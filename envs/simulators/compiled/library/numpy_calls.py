"""What stands in for NumPy's functions, and for the methods of arrays."""

import dataclasses
import functools
import itertools
from typing import Any

import numpy as np
from scipy import special

from stepswarm.envs.simulators.compiled.library import arrays, numbers, numpy_prelude, sequences
from stepswarm.envs.simulators.compiled.symbolic import values as v
from stepswarm.envs.simulators.compiled.symbolic.graph import Node
from stepswarm.envs.simulators.compiled.symbolic.layouts import MOST_ROWS
from stepswarm.envs.simulators.compiled.symbolic.machine import Machine
from stepswarm.envs.simulators.compiled.symbolic.ranges import MOST_WHOLE
from stepswarm.envs.simulators.compiled.symbolic.work import spend


def _type(dtype: Any) -> Any:
    return None if dtype is None else np.dtype(dtype).type


def _with_counts(m: Machine, function: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    """`function`, for each real value that arguments such as shapes and axes can have."""

    def choices(value: Any) -> Any:
        if (known := arrays.concrete(m, value)) is not v.UNSET:
            return known
        if isinstance(value, v.Scalar) and value.type not in v.FLOATS:
            return m.choices(value)
        if type(value) is tuple and len(value) == 1:
            return choices(value[0])
        raise v.Unsupported("a shape or an axis depends on the state", "give arrays a fixed shape")

    def call(*given: Any) -> Any:
        return function(*given[: len(arguments)], **dict(zip(keywords, given[len(arguments) :], strict=True)))

    return m.each(call, *map(choices, (*arguments, *keywords.values())))


def _array(m: Machine, object: Any, dtype: Any = None, *, copy: Any = True, ndmin: int = 0) -> Any:
    copy = arrays.concrete(m, copy)
    if not copy and isinstance(object, v.Union):
        return m.each(lambda option: _array(m, option, dtype, copy=copy, ndmin=ndmin), object)
    if not copy and isinstance(object, v.Array) and _type(dtype) in (None, object.type):
        if ndmin <= object.positions.ndim:
            return object
        return arrays.reshaped(m, object, lambda positions: np.array(positions, copy=None, ndmin=ndmin))
    if copy is not None and not copy:
        raise v.Raised(ValueError)

    def make(found: v.Block) -> v.Array:
        kind = np.dtype(found.type).type
        return m.array(np.array(found.nodes, dtype=np.object_, ndmin=ndmin), kind)

    return m.each(make, arrays.block(m, object, _type(dtype)))


def _as_array(m: Machine, a: Any, dtype: Any = None) -> Any:
    return _array(m, a, dtype, copy=None)


def _contiguous(m: Machine, a: Any, dtype: Any = None) -> Any:
    is_strided = isinstance(a, v.Array) and not a.positions.flags.c_contiguous
    return _array(m, a, dtype, copy=is_strided or None, ndmin=1)


def _as_type(m: Machine, a: Any, dtype: Any, *, copy: Any = True) -> Any:
    if not isinstance(a, v.Array):
        return _cast(_type(dtype), m, a)
    return _array(m, a, dtype, copy=arrays.concrete(m, copy) or None)


def _full(m: Machine, shape: Any, fill_value: Any, dtype: Any = None) -> Any:
    def make(found: v.Block) -> Any:
        def of_shape(shape: Any) -> v.Array | v.Opaque:
            nodes = v.really(np.broadcast_to, found.nodes, shape)
            if nodes.size > MOST_ROWS and not m.builds_large_arrays:
                m.has_skipped_array = True
                reason = v.Unsupported(f"it makes an array of over {MOST_ROWS:,} numbers", "work on fewer")
                return v.Opaque(m.located(reason), v.Access.ANY, is_object=True)
            return m.array(nodes, np.dtype(found.type).type)

        return _with_counts(m, of_shape, (shape,), {})

    return m.each(make, arrays.block(m, fill_value, _type(dtype)))


def _filled(value: int, m: Machine, shape: Any, dtype: Any = None) -> Any:
    return _full(m, shape, value, dtype or float)


def _full_like(m: Machine, a: Any, fill_value: Any, dtype: Any = None) -> Any:
    return arrays.on_blocks(m, lambda like: _full(m, like.nodes.shape, fill_value, dtype or like.type), a)


def _rearranged(function: Any, m: Machine, a: Any, *arguments: Any, **keywords: Any) -> Any:
    """For a function that moves the elements of one array about."""

    def move(array: v.Array) -> Any:
        def call(*given: Any, **named: Any) -> Any:
            if any(isinstance(each, str) and each.upper() in "AK" for each in (*given, *named.values())):
                raise v.Unsupported("it depends on the order of an array in memory", "use the order 'C'")
            return arrays.reshaped(m, array, lambda positions: function(positions, *given, **named))

        return _with_counts(m, call, arguments, keywords)

    return m.each(move, _as_array(m, a))


def _joined(function: Any, m: Machine, parts: Any, axis: Any = v.UNSET, *, dtype: Any = None) -> Any:
    """For a function that puts several arrays together."""
    keywords = {} if axis is v.UNSET else {"axis": arrays.concrete(m, axis)}
    typed = {} if dtype is None else {"dtype": dtype}

    def join(*blocks: v.Block) -> Any:
        kind = arrays.on_samples(lambda *each: function(each, **keywords, **typed), *blocks).dtype.type
        nodes = [arrays.converted(m, each, kind).nodes for each in blocks]
        return m.array(function(nodes, **keywords), kind)

    return m.each(lambda parts: arrays.on_blocks(m, join, *parts), sequences.items(m, parts))


def _append(m: Machine, arr: Any, values: Any, axis: Any = None) -> Any:
    return _joined(np.concatenate, m, (_as_array(m, arr), _as_array(m, values)), axis)


def _reduce(function: Any, name: str, m: Machine, a: Any, axis: Any = None, **keywords: Any) -> Any:
    """`function`, which applies the ufunc called `name` along an axis."""
    options = {key: arrays.concrete(m, value) for key, value in (keywords | {"axis": axis}).items()}
    if unknown := options.keys() - {"axis", "dtype", "keepdims"}:
        raise v.Unsupported(f"the argument {min(unknown)} is not supported")

    def reduce(found: v.Block) -> Any:
        sample = v.really(function, np.ones(found.nodes.shape, found.type), **options)
        if found.nodes.size == 0:
            return from_real(m, sample)
        kind = sample.dtype.type
        along = options["axis"]
        if kind in v.FLOATS and name in ("add", "multiply"):
            # NumPy adds many numbers in pairs, and takes several axes in the order that they have in memory.
            is_line = along is None and found.nodes.ndim <= 1
            m.is_exact &= found.nodes.size < 8 and (is_line or isinstance(along, int))
        combine = np.frompyfunc(numbers.compute(m, getattr(np, name), name, (kind, kind))[0], 2, 1)
        nodes = arrays.converted(m, found, kind).nodes
        nodes = nodes.ravel() if along is None else np.atleast_1d(nodes)
        if function in (np.cumsum, np.cumprod):
            return m.array(combine.accumulate(nodes, along or 0), kind)
        for each in np.atleast_1d(0 if along is None else along):
            nodes = combine.reduce(nodes, each, keepdims=True)
        if name == "add" and kind in v.FLOATS:
            nodes = v.elementwise(Node.add_zero, nodes)
        return arrays.result(m, nodes.reshape(sample.shape), kind)

    return arrays.on_blocks(m, reduce, a)


def _product(function: Any, m: Machine, first: Any, second: Any) -> Any:
    def multiply(first: v.Block, second: v.Block) -> Any:
        kind = np.result_type(np.dtype(first.type), np.dtype(second.type)).type
        m.is_exact &= kind not in v.FLOATS
        nodes = v.elementwise(m.graph.constant, v.really(function, first.nodes, second.nodes))
        if kind not in v.INTEGERS:
            return arrays.result(m, arrays.converted(m, v.Block(nodes, float), kind).nodes, kind)
        if any(node.range.magnitude >= MOST_WHOLE or node.is_constant for node in nodes.flat):
            # No partial sum is larger than the sum of the terms' absolute values.
            for size in np.ravel(function(np.abs(first.nodes), np.abs(second.nodes))):
                m.require_below(m.graph.constant(size), MOST_WHOLE)
        return arrays.result(m, v.elementwise(lambda x: numbers.wrap(m, x.add_zero(), kind), nodes), kind)

    return arrays.on_blocks(m, multiply, first, second)


def _choose(m: Machine, tests: Any, choices: Any) -> Any:
    def select(tests: v.Block, no: v.Block, yes: v.Block) -> Any:
        kind = np.where(True, yes.type(1), no.type(1)).dtype.type
        nodes = v.really(
            np.broadcast_arrays, tests.nodes, *(arrays.converted(m, each, kind).nodes for each in (yes, no))
        )
        return m.array(v.elementwise(lambda test, *both: test.select(*both), *nodes), kind)

    choices = sequences.items(m, choices)
    if tests.type is not np.bool_ or len(choices) != 2:
        raise v.Unsupported("np.choose is not supported", "use np.where")
    return arrays.on_blocks(m, select, tests, *choices)


def _round(m: Machine, a: Any, decimals: Any = 0) -> Any:
    digits = arrays.concrete(m, decimals)

    def round_all(found: v.Block) -> Any:
        kind = arrays.on_samples(np.round, found, digits).dtype.type
        nodes = v.elementwise(lambda node: numbers.rounded(m, node, int(digits), kind), found.nodes)
        return arrays.result(m, nodes, kind)

    return arrays.on_blocks(m, round_all, a)


def _ufunc(function: Any, m: Machine, *values: Any, out: Any = None, dtype: Any = None) -> Any:
    n_inputs = getattr(function, "nin", 1)  # SciPy may wrap its ufuncs.
    out = (*values, out)[n_inputs]
    values = values[:n_inputs]
    if dtype is not None:
        arrays.on_blocks(m, functools.partial(_check_type, function, _type(dtype)), *values)
        values = tuple(_as_array(m, value, dtype) for value in values)
    found = arrays.ufunc(m, function, function.__name__, *values)
    if out is None:
        return found
    m.each(lambda array: arrays.store_output(m, array, found), out)
    return out


def _check_type(function: Any, kind: Any, *blocks: v.Block) -> None:
    """A ufunc's `dtype` is that of its result, which is not always the one that it computes in."""
    arrays.on_samples(function, *blocks, dtype=kind)
    if kind is np.bool_:
        raise v.Unsupported("the argument dtype=bool is not supported", "use astype()")


def _cast(kind: Any, m: Machine, value: Any = 0) -> Any:
    def finish(found: v.Block) -> Any:
        return arrays.result(m, arrays.converted(m, found, kind).nodes, kind)

    return m.each(finish, arrays.block(m, value, None if v.is_number(value) else kind))


def _is_scalar(m: Machine, element: Any) -> bool:
    return issubclass(v.type_of(element), (int, float, str, bytes, np.generic))


def _error_state(m: Machine, **settings: Any) -> Any:
    if any(each not in ("ignore", "warn", "print") for each in settings.values()):
        raise v.Unsupported("NumPy is told to raise on errors", "test the numbers with `if`")
    return np.errstate


def _valid_where(m: Machine, array: v.Array, flags: v.Array, doubt: str) -> v.Array:
    made = m.array(arrays.block(m, array).nodes, array.type)
    made.cell.valid = tuple(arrays.block(m, flags).nodes.flat)
    made.cell.doubt = doubt
    return made


def _flat(m: Machine, a: Any) -> Any:
    """NumPy's `flat` writes to the array even where `ravel` copies it, so a copy cannot be written."""
    line = m.call(np.ravel, a)
    if isinstance(a, v.Array) and line.cell is a.cell:
        return line
    return dataclasses.replace(line, positions=np.broadcast_to(line.positions, line.positions.shape))


def _item(m: Machine, a: Any, *place: Any) -> Any:
    a = sequences.get_item(m, m.call(np.ravel, a) if len(place) == 1 else a, place) if place else a
    value = arrays.only_element(m, a) if isinstance(a, v.Array) else a
    return numbers.cast(m, value, type(v.type_of(value)(0).item()))


def _fact(function: Any, m: Machine, a: Any, *arguments: Any) -> Any:
    """For a function of an array's shape and type alone."""
    if isinstance(a, v.Array):
        return function(np.broadcast_to(a.type(0), a.positions.shape), *arguments)
    return arrays.on_blocks(m, lambda found: function(np.zeros(found.nodes.shape, found.type), *arguments), a)


def from_real(m: Machine, value: Any) -> Any:
    """The traced value for a real one that nothing else refers to."""
    spend(4)
    if isinstance(value, np.ndarray) and value.dtype.type in v.NUMBERS:
        return m.array(v.elementwise(functools.partial(v.constant, m.graph), value), value.dtype.type)
    if isinstance(value, (np.ndindex, itertools.combinations, itertools.permutations, list, tuple)):
        parts = tuple(from_real(m, part) for part in value)
        if isinstance(value, (list, tuple)):
            return m.container(parts) if isinstance(value, list) else parts
        return m.iterator(lambda: parts)
    if not sequences.is_constant(value):
        raise v.Unsupported(
            f"values of the type {getattr(value, 'dtype', type(value).__name__)} are not supported"
        )
    return value


def _named(names: str, home: Any = np) -> list[Any]:
    return [getattr(home, name) for name in names.split()]


MOVING = (
    "reshape ravel transpose squeeze expand_dims swapaxes moveaxis flip fliplr flipud rot90 roll tile repeat"
)
MOVING += " delete diagonal broadcast_to atleast_1d atleast_2d split array_split"
REDUCING = {"sum": "add", "prod": "multiply", "max": "maximum", "min": "minimum", "amax": "maximum"}
REDUCING |= {
    "amin": "minimum",
    "any": "logical_or",
    "all": "logical_and",
    "cumsum": "add",
    "cumprod": "multiply",
}
UFUNCS = [
    each for each in vars(np).values() if isinstance(each, np.ufunc) and each.__name__ in numbers.FORMULAS
]
INTRINSICS: dict[Any, Any] = {
    **{
        each: functools.partial(_ufunc, each)
        for each in (*UFUNCS, *_named("erf erfc expit gammaln ndtr log1p expm1", special))
    },
    **{each: functools.partial(_rearranged, each) for each in _named(MOVING)},
    **{
        each: functools.partial(_joined, each)
        for each in _named("concatenate stack hstack vstack column_stack")
    },
    **{getattr(np, name): functools.partial(_reduce, getattr(np, name), by) for name, by in REDUCING.items()},
    **{each: functools.partial(_product, each) for each in _named("matmul dot inner")},
    **{each: functools.partial(_fact, each) for each in _named("shape ndim size")},
    **{kind: functools.partial(_cast, kind) for kind in v.NUMBERS if issubclass(kind, np.generic)},
    **{each: functools.partial(_filled, each is np.ones) for each in _named("zeros ones empty")},
    **dict.fromkeys(_named("zeros_like empty_like"), lambda m, a, dtype=None: _full_like(m, a, 0, dtype)),
    **dict.fromkeys(_named("asarray asanyarray"), _as_array),
    np.ascontiguousarray: _contiguous,
    np.array: _array,
    np.copy: lambda m, a: _array(m, a),
    **dict.fromkeys(_named("round around"), _round),
    np.ones_like: lambda m, a, dtype=None: _full_like(m, a, 1, dtype),
    np.full: _full,
    np.full_like: _full_like,
    np.choose: _choose,
    np.append: _append,
    np.isscalar: _is_scalar,
    np.errstate: _error_state,
    numpy_prelude.valid_where: _valid_where,
}
AS_NAMED = _named("where argwhere nonzero flatnonzero count_nonzero clip mean argmax argmin argsort diff")
AS_NAMED += _named("outer cross interp searchsorted array_equal isclose allclose")
AS_NAMED += _named("pad insert take diag trace ptp average digitize isin nan_to_num")
REWRITTEN: dict[Any, Any] = {
    **{function: getattr(numpy_prelude, function.__name__) for function in AS_NAMED},
    np.var: numpy_prelude.variance,
    np.std: numpy_prelude.deviation,
    np.sort: numpy_prelude.sorted_array,
    np.linalg.norm: numpy_prelude.norm,
    np.linalg.solve: numpy_prelude.solve,
    np.linalg.inv: numpy_prelude.inverse,
}
PURE = _named("arange linspace eye identity tril triu meshgrid unique median percentile ndindex dtype")
PURE += _named("can_cast issubdtype broadcast_shapes") + _named("cholesky pinv det matrix_power", np.linalg)
AS_METHODS = "sum prod max min any all cumsum mean var std argmax argmin argsort dot round nonzero copy"
METHODS: dict[str, Any] = {
    **{name: getattr(np, name) for name in f"{AS_METHODS} ravel squeeze swapaxes repeat diagonal".split()},
    **{
        name: v.Intrinsic(functools.partial(_rearranged, getattr(np.ndarray, name)))
        for name in ("reshape", "flatten", "transpose")
    },
    "astype": v.Intrinsic(_as_type),
    "clip": numpy_prelude.clip_method,
    "item": v.Intrinsic(_item),
    "sort": numpy_prelude.sort_in_place,
    "fill": numpy_prelude.fill,
    "tolist": numpy_prelude.to_list,
}


def attribute(m: Machine, a: Any, name: str) -> Any:
    """Of an array, or of one of NumPy's numbers."""
    if name in ("shape", "ndim", "size", "dtype"):
        return _fact(getattr, m, a, name)
    if name in ("T", "flat"):
        return m.call(np.transpose, a) if name == "T" else _flat(m, a)
    if name == "copy" and not isinstance(a, v.Array):
        return v.Bound(v.type_of(a), a)
    return v.Bound(METHODS[name], a) if name in METHODS else v.UNSET
