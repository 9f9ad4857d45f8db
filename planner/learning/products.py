"""Matrix products for small networks. At these sizes they are over twice as fast as BLAS, and use one thread.

Samples run along the last axis, whose length must be a multiple of `LANES`.
"""

from typing import Any

import numba
from llvmlite import ir
from numba import extending
from numba.core import cgutils

from stepswarm.planner.support.arrays import Singles
from stepswarm.planner.support.compiler import in_place

LANES = 16
_VECTOR = ir.VectorType(ir.FloatType(), LANES)
_ANY_ORDER = ("contract", "reassoc")
_hooks: Any = extending


class _Lanes(numba.types.Type):
    """`LANES` numbers in registers. Numba's own loops would pass each partial sum through memory."""


_lanes: Any = _Lanes("lanes")
_hooks.register_model(_Lanes)(lambda manager, kind: _hooks.models.PrimitiveModel(manager, kind, _VECTOR))


def _pointer(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, values[0])
    place = cgutils.get_item_pointer(context, builder, signature.args[0], array, values[1:3])  # type: ignore[no-untyped-call]
    return place, builder.bitcast(place, _VECTOR.as_pointer())


@_hooks.intrinsic  # type: ignore[untyped-decorator]
def _zeros(typing: Any) -> Any:
    return _lanes(), lambda *_: ir.Constant(_VECTOR, None)


@_hooks.intrinsic  # type: ignore[untyped-decorator]
def _load(typing: Any, array: Any, row: Any, column: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_pointer(context, builder, signature, values)[1], align=4)

    return _lanes(array, numba.intp, numba.intp), emit


@_hooks.intrinsic  # type: ignore[untyped-decorator]
def _repeat(typing: Any, array: Any, row: Any, column: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        number, whole = builder.load(_pointer(context, builder, signature, values)[0]), ir.IntType(32)
        first = builder.insert_element(ir.Constant(_VECTOR, None), number, whole(0))
        return builder.shuffle_vector(first, first, ir.Constant(ir.VectorType(whole, LANES), None))

    return _lanes(array, numba.intp, numba.intp), emit


@_hooks.intrinsic  # type: ignore[untyped-decorator]
def _store(typing: Any, array: Any, row: Any, column: Any, lanes: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        builder.store(values[3], _pointer(context, builder, signature, values)[1], align=4)

    return numba.void(array, numba.intp, numba.intp, _lanes), emit


@_hooks.intrinsic  # type: ignore[untyped-decorator]
def _add_product(typing: Any, total: Any, first: Any, second: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.fadd(values[0], builder.fmul(*values[1:], flags=_ANY_ORDER), flags=_ANY_ORDER)

    return _lanes(_lanes, _lanes, _lanes), emit


@_hooks.intrinsic  # type: ignore[untyped-decorator]
def _total(typing: Any, lanes: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        shape = ir.FunctionType(ir.FloatType(), [ir.FloatType(), _VECTOR])
        name = f"llvm.vector.reduce.fadd.v{LANES}f32"
        function = cgutils.get_or_insert_function(builder.module, shape, name)  # type: ignore[no-untyped-call]
        return builder.call(function, [ir.FloatType()(0), values[0]], fastmath=_ANY_ORDER)

    return numba.float32(_lanes), emit


@in_place
def multiply(weights: Singles, inputs: Singles, outputs: Singles) -> None:
    """Set `outputs` (rows, samples) to `weights` (at least rows, terms) @ `inputs` (terms, samples)."""
    last = len(outputs) - 1
    for first in range(0, last + 1, 4):
        # Four rows share each load. Past the end, the last is done again.
        second = min(first + 1, last)
        third = min(first + 2, last)
        fourth = min(first + 3, last)
        for sample in range(0, outputs.shape[1], LANES):
            one = two = three = four = _zeros()
            for term in range(len(inputs)):
                numbers = _load(inputs, term, sample)
                one = _add_product(one, _repeat(weights, first, term), numbers)
                two = _add_product(two, _repeat(weights, second, term), numbers)
                three = _add_product(three, _repeat(weights, third, term), numbers)
                four = _add_product(four, _repeat(weights, fourth, term), numbers)
            _store(outputs, first, sample, one)
            _store(outputs, second, sample, two)
            _store(outputs, third, sample, three)
            _store(outputs, fourth, sample, four)


@in_place
def correlate(errors: Singles, inputs: Singles, gradient: Singles) -> None:
    """Set `gradient` (rows, terms) to `errors` (rows, samples) @ `inputs` (terms, samples) transposed."""
    for top in range(0, len(errors), 2):
        bottom = min(top + 1, len(errors) - 1)
        for left in range(0, len(inputs), 2):
            right = min(left + 1, len(inputs) - 1)
            one = two = three = four = _zeros()
            for sample in range(0, errors.shape[1], LANES):
                upper = _load(errors, top, sample)
                lower = _load(errors, bottom, sample)
                former = _load(inputs, left, sample)
                latter = _load(inputs, right, sample)
                one = _add_product(one, upper, former)
                two = _add_product(two, upper, latter)
                three = _add_product(three, lower, former)
                four = _add_product(four, lower, latter)
            gradient[top, left], gradient[top, right] = _total(one), _total(two)
            gradient[bottom, left], gradient[bottom, right] = _total(three), _total(four)
