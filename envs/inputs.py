"""Checks that our environments share."""

from typing import Any

import numpy as np

from stepswarm.planner.support.arrays import Floats
from stepswarm.planner.support.errors import UserValueError


def as_numbers(name: str, value: Any, *, minus_infinity: bool = False) -> Floats:
    """`value` as a new array of finite floats, or an error that names it and the first bad entry."""
    try:
        array = np.array(value, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise UserValueError(f"{name} must be a rectangular array of numbers: {error}") from None
    if not (good := array < np.inf if minus_infinity else np.isfinite(array)).all():
        index = np.argwhere(~np.atleast_1d(good))[0]
        entry = np.atleast_1d(array)[tuple(index)]
        raise UserValueError(
            f"{name}{index.tolist()} is {'NaN' if np.isnan(entry) else entry}: it must be finite"
        )
    return array


def check_render_mode(render_mode: str | None, modes: Any = ("ansi",)) -> str | None:
    if render_mode not in (None, *modes):
        raise UserValueError(
            f"render_mode must be {', '.join(map(repr, modes))} or None, not {render_mode!r}"
        )
    return render_mode
