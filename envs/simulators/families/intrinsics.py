"""A fused multiply-add for Numba, which the classic-control kernels' polynomials need."""

from collections.abc import Callable
from typing import Any, cast

import numba
from llvmlite import ir
from numba import extending


def _multiply_add(typing: Any, first: Any, second: Any, addend: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        shape = ir.FunctionType(values[0].type, [value.type for value in values])
        return builder.call(builder.module.declare_intrinsic("llvm.fmuladd", [values[0].type], shape), values)

    return numba.float64(numba.float64, numba.float64, numba.float64), emit


# For compiled code only: one instruction, with one rounding, where the processor has it.
multiply_add: Callable[[float, float, float], float] = cast(Any, extending).intrinsic(_multiply_add)
