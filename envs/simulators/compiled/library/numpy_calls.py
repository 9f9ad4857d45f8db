"""What stands in for NumPy's functions, and for the methods of arrays."""

import functools
import itertools
from typing import Any

import numpy as np
from scipy import special

from stepswarm.envs.simulators.compiled.library import arrays, numbers, numpy_prelude, sequences
from stepswarm.envs.simulators.compiled.symbolic import values as v
from stepswarm.envs.simulators.compiled.symbolic.machine import Machine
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


def _array(m: Machine, object: Any, dtype: Any = None, copy: Any = True, ndmin: int = 0) -> Any:
    if isinstance(object, v.Array) and not copy and _type(dtype) in (None, object.type) and not ndmin:
        return object

    def make(found: v.Block) -> v.Array:
        kind = np.dtype(found.type).type
        return m.array(np.array(found.nodes, dtype=np.object_, ndmin=ndmin), kind)

    return m.each(make, arrays.block(m, object, _type(dtype)))


def _as_array(m: Machine, a: Any, dtype: Any = None) -> Any:
    return _array(m, a, dtype, copy=False)


def _full(m: Machine, shape: Any, fill_value: Any, dtype: Any = None) -> Any:
    def make(found: v.Block) -> Any:
        def of_shape(shape: Any) -> v.Array:
            return m.array(v.really(np.broadcast_to, found.nodes, shape), np.dtype(found.type).type)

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
            return arrays.reshaped(m, array, lambda positions: function(positions, *given, **named))

        return _with_counts(m, call, arguments, keywords)

    return m.each(move, _as_array(m, a))


def _joined(function: Any, m: Machine, parts: Any, axis: Any = v.UNSET, dtype: Any = None) -> Any:
    """For a function that puts several arrays together."""
    keywords = {} if axis is v.UNSET else {"axis": arrays.concrete(m, axis)}

    def join(*blocks: v.Block) -> Any:
        kind = _type(dtype) or np.result_type(*(np.dtype(each.type) for each in blocks)).type
        return m.array(
            v.really(function, [arrays.converted(each, kind).nodes for each in blocks], **keywords), kind
        )

    return m.each(lambda parts: arrays.on_blocks(m, join, *parts), sequences.items(m, parts))


def _reduce(function: Any, name: str, m: Machine, a: Any, axis: Any = None, **keywords: Any) -> Any:
    """`function`, which applies the ufunc called `name` along an axis."""
    options = {key: arrays.concrete(m, value) for key, value in (keywords | {"axis": axis}).items()}
    if unknown := options.keys() - {"axis", "dtype", "keepdims"}:
        raise v.Unsupported(f"the argument {min(unknown)} is not supported")

    def reduce(found: v.Block) -> Any:
        sample = v.really(function, np.ones(found.nodes.shape, found.type), **options)
        if found.nodes.size == 0:
            return from_real(m, sample)
        kind = np.int64 if sample.dtype == np.uint64 else sample.dtype.type
        m.is_exact &= kind not in v.FLOATS or found.nodes.size < 8  # NumPy then adds in pairs.
        combine = np.frompyfunc(numbers.compute(m, getattr(np, name), name, (kind, kind))[0], 2, 1)
        nodes, along = np.atleast_1d(arrays.converted(found, kind).nodes), options["axis"]
        if function in (np.cumsum, np.cumprod):
            return m.array(combine.accumulate(nodes.ravel() if along is None else nodes, along or 0), kind)
        for each in range(nodes.ndim) if along is None else np.atleast_1d(along):
            nodes = combine.reduce(nodes, each, keepdims=True)
        return arrays.result(m, nodes.reshape(sample.shape), kind)

    return arrays.on_blocks(m, reduce, a)


def _product(function: Any, m: Machine, first: Any, second: Any) -> Any:
    def multiply(first: v.Block, second: v.Block) -> Any:
        kind = np.result_type(np.dtype(first.type), np.dtype(second.type)).type
        m.is_exact &= kind not in v.FLOATS
        nodes = np.asarray(v.really(function, first.nodes, second.nodes), dtype=object)
        source = float if kind in v.FLOATS else int
        return arrays.result(
            m, v.elementwise(lambda x: numbers.convert(m.graph.constant(x), source, kind), nodes), kind
        )

    return arrays.on_blocks(m, multiply, first, second)


def _choose(m: Machine, tests: Any, choices: Any) -> Any:
    def select(tests: v.Block, no: v.Block, yes: v.Block) -> Any:
        kind = np.where(True, yes.type(1), no.type(1)).dtype.type
        nodes = v.really(
            np.broadcast_arrays, tests.nodes, *(arrays.converted(each, kind).nodes for each in (yes, no))
        )
        return m.array(v.elementwise(lambda test, *both: test.select(*both), *nodes), kind)

    if tests.type is not np.bool_ or len(choices) != 2:
        raise v.Unsupported("np.choose is not supported", "use np.where")
    return arrays.on_blocks(m, select, tests, *choices)


def _round(m: Machine, a: Any, decimals: Any = 0) -> Any:
    digits = arrays.concrete(m, decimals)

    def round_all(found: v.Block) -> Any:
        kind = np.dtype(found.type).type
        nodes = v.elementwise(lambda node: numbers.rounded(node, digits, is_exact=False), found.nodes)
        return arrays.result(m, arrays.converted(v.Block(nodes, float), kind).nodes, kind)

    return arrays.on_blocks(m, round_all, a)


def _ufunc(function: Any, m: Machine, *values: Any, out: Any = None, dtype: Any = None) -> Any:
    values, out = values[: function.nin], (*values, out)[function.nin]
    values = tuple(value if dtype is None else _as_array(m, value, dtype) for value in values)
    found = arrays.ufunc(m, function, function.__name__.replace("gammaln", "lgamma"), *values)
    if out is not None:
        arrays.set_item(m, out, ..., found)
    return found if out is None else out


def _cast(kind: Any, m: Machine, value: Any = 0) -> Any:
    return m.each(lambda found: arrays.result(m, found.nodes, kind), arrays.block(m, value, kind))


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
        return m.array(v.elementwise(m.graph.constant, value), value.dtype.type)
    if isinstance(value, (np.ndindex, itertools.combinations, itertools.permutations, list, tuple)):
        parts = tuple(from_real(m, part) for part in value)
        return m.container(parts) if isinstance(value, list) else parts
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
        for each in (*UFUNCS, *_named("erf erfc expit gammaln", special))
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
    **dict.fromkeys(_named("asarray asanyarray ascontiguousarray"), _as_array),
    **dict.fromkeys(_named("array copy"), _array),
    **dict.fromkeys(_named("round around"), _round),
    np.ones_like: lambda m, a, dtype=None: _full_like(m, a, 1, dtype),
    np.full: _full,
    np.full_like: _full_like,
    np.choose: _choose,
    np.append: lambda m, arr, values, axis=None: _joined(np.concatenate, m, (arr, values), axis),
    np.isscalar: lambda m, value: v.is_number(value),
    np.errstate: lambda m, **_: np.errstate,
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
AS_METHODS = "sum prod max min any all cumsum mean var std argmax argmin argsort clip dot round nonzero copy"
METHODS: dict[str, Any] = {
    **{name: getattr(np, name) for name in f"{AS_METHODS} ravel squeeze swapaxes repeat diagonal".split()},
    **{
        name: v.Intrinsic(functools.partial(_rearranged, getattr(np.ndarray, name)))
        for name in ("reshape", "flatten", "transpose")
    },
    "astype": v.Intrinsic(
        lambda m, a, dtype, copy=True: (
            _array(m, a, dtype, copy) if isinstance(a, v.Array) else _cast(_type(dtype), m, a)
        )
    ),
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
        return m.call(np.transpose if name == "T" else np.ravel, a)
    if name == "copy" and not isinstance(a, v.Array):
        return v.Bound(v.type_of(a), a)
    return v.Bound(METHODS[name], a) if name in METHODS else v.UNSET
