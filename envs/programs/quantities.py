"""The physical units of the columns and the target, read with Pint from `units=` and from the headers."""

import functools
import re
import warnings
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any

import numpy as np

from stepswarm.envs.programs.data import Data
from stepswarm.planner.support.errors import UserImportError, UserValueError
from stepswarm.planner.support.extras import import_extra

Units = Mapping[str, str | None] | Sequence[str | None]
LONGEST = 100
# "mass [kg]", "mass[kg]", "mass (kg)" and "mass(kg)"; but not "f(t)", "log(P)" or "x[1]".
HEADER = re.compile(
    r"(.*?)\s*(?:\[(?!\s*\d+\s*])([^][]+)]|(?:(?<=\s)|(?<=\w{4})(?<!sqrt|tanh|og10|log2))\((.+)\))\s*"
)
BARE_EXPONENT = re.compile(r"(?<=[^\W\d_])(-?\d)\b")  # As in "m/s2" and "kg m-3".


def with_units(data: Data, units: Units | None) -> Data:
    """`data` with the `dimensions` that `units` gives, or else the headers."""
    names = [*data.names, data.target]
    if data.classes is not None:
        if units:
            raise UserValueError(f"units are for a regression, and {data.target!r} has classes")
        return data
    given, found = _by_name(units, names), {}
    for place, name in enumerate(names):
        if name not in given:
            found[place] = _from_header(name, names)
        elif given[name] is not None:
            found[place] = _dimension(given[name])
            if found[place] is None:
                raise UserValueError(
                    f"units gives {name!r} the unknown unit {given[name]!r}: write one such as 'kg' or 'm/s**2'"
                )
    known = {place: dimension for place, dimension in found.items() if dimension is not None}
    if not known:
        return data
    bases = sorted(set().union(*known.values())) or [""]
    dimensions = np.full((len(names), len(bases)), np.nan)
    for place, dimension in known.items():
        dimensions[place] = [dimension.get(base, 0) for base in bases]
    return data._replace(dimensions=dimensions)


def stem(name: str) -> str:
    """A header without the brackets at its end."""
    return match[1] if (match := HEADER.fullmatch(name)) else name


def _by_name(units: Units | None, names: list[str]) -> dict[str, str | None]:
    if isinstance(units, (list, tuple)) and len(names) - len(units) in (0, 1):
        return dict(zip(names, units, strict=False))
    if not isinstance(units, Mapping | None):
        raise UserValueError(
            f"units must be a dict by column, or a list for X's {len(names) - 1} columns and then y, not {units!r}"
        )
    given = {}
    for key, unit in (units or {}).items():
        meant = [key] if key in names else [name for name in names if stem(name) == key]
        if len(meant) != 1:
            raise UserValueError(f"units names {key!r}, which is not one of the columns {names[:30]}")
        given[meant[0]] = unit
    return given


def _from_header(name: str, names: list[str]) -> dict[str, float] | None:
    match = HEADER.fullmatch(name)
    # "speed(t)" beside a column t is a function of it.
    if match is None or (match[3] in names and f"{match[1]}(" in name):
        return None
    try:
        return _dimension(match[2] or match[3])
    except UserImportError as error:
        warnings.warn(f"Units in headers are not read. {error}", stacklevel=1)
        return None


def _dimension(unit: object) -> dict[str, float] | None:
    """The exponent of each base dimension, or None if `unit` is no unit."""
    registry, text = _registry(), str(unit).strip()
    if len(text) > LONGEST:
        return None
    for spelling in ("" if text == "-" else text, BARE_EXPONENT.sub(r"**\1", text)):
        try:
            return dict(registry.parse_units(spelling).dimensionality)
        except Exception:  # Pint's parser raises many kinds, among them AssertionError and TokenError.
            continue
    return None


@functools.cache
def _registry() -> Any:
    # With whole numbers, a text such as 9**9**9 would be computed in full.
    return import_extra("pint", "programs").UnitRegistry(non_int_type=Decimal)
