"""Checks of numeric arguments, with errors that name the argument."""

import math
from numbers import Integral, Real
from typing import NoReturn

import numpy as np

from stepswarm.planner.support.arrays import Floats
from stepswarm.planner.support.errors import UserTypeError, UserValueError


class NotApplicableError(UserTypeError):
    """An agent cannot handle this kind of environment. A comparison shows the message, and goes on."""


def check_integer(name: str, value: object, *, minimum: int, maximum: int | None = None) -> int:
    """Return `value` as an int, if it is a whole number in range."""
    if isinstance(value, bool) or not isinstance(value, (int, Integral)):
        raise UserTypeError(f"{name} must be a whole number, not {value!r}")
    number = int(value)
    if number < minimum:
        raise UserValueError(f"{name} must be at least {minimum}, not {number}")
    if maximum is not None and number > maximum:
        raise UserValueError(f"{name} must be at most {maximum:,}, not {number:,}")
    return number


def check_real(name: str, value: object, *, minimum: float = -math.inf, maximum: float = math.inf) -> float:
    """Return `value` as a float, if it is a finite number in range."""
    if isinstance(value, bool) or not isinstance(value, Real):
        raise UserTypeError(f"{name} must be a number, not {value!r}")
    number = float(value)
    if not (math.isfinite(number) and minimum <= number <= maximum):
        raise UserValueError(
            f"{name} must be a finite number from {minimum:g} to {maximum:g}, not {number:g}"
        )
    return number


def check_flag(name: str, value: object) -> bool:
    """Return `value` as a bool. The text "false" would otherwise count as true."""
    if value not in (True, False):
        raise UserTypeError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def check_seed(seed: object) -> int | None:
    """Return `seed`, if it is None or a whole number that NumPy accepts."""
    return None if seed is None else check_integer("seed", seed, minimum=0)


def refuse_rewards(rewards: Floats) -> NoReturn:
    culprit = rewards.flat[np.nan_to_num(abs(rewards), nan=np.inf, posinf=np.inf).argmax()]
    shown = "NaN" if math.isnan(culprit) else culprit
    raise UserValueError(
        f"a simulated step gave a reward of {shown}: rewards and their sums must be finite, "
        "but for -inf, which marks a forbidden state"
    )
