"""Following a NumPy function call by call, to say it again in another library."""

from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from stepswarm.envs.programs.operations import Operation, OwnFunction
from stepswarm.planner.support.errors import UserTypeError

# It takes the name of a NumPy ufunc and its operands, which may be floats. An unknown name is a KeyError.
Translator = Callable[..., Any]


class UntraceableError(UserTypeError):
    """A user's function does more than apply NumPy's element-wise functions."""


class _Traced(NDArrayOperatorsMixin):
    def __init__(self, value: Any, translate: Translator) -> None:
        self.value = value
        self._translate = translate

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        if method != "__call__" or options:
            return NotImplemented
        values = [each.value if isinstance(each, _Traced) else float(each) for each in operands]
        return _Traced(self._translate(ufunc.__name__, *values), self._translate)

    def __bool__(self) -> NoReturn:
        raise UserTypeError("it branches on a value")

    def __array__(self, *_: Any, **__: Any) -> NoReturn:
        raise UserTypeError("it needs a real array")


def trace(translate: Translator, operation: Operation, *operands: Any) -> Any:
    """What `operation` makes of `operands`, in the terms of `translate`."""
    function = (
        operation.function.function if isinstance(operation.function, OwnFunction) else operation.function
    )
    try:
        return function(*(_Traced(operand, translate) for operand in operands)).value
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise UntraceableError(
            f"the function {operation.name!r} cannot be exported: write it with arithmetic and NumPy's "
            "common element-wise functions, such as np.exp and np.maximum"
        ) from error
