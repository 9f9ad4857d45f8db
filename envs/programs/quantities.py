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
# "mass [kg]", "m[kg]", "m (kg)" and "mass(kg)"; but not "f(t)" or "log10(P)".
HEADER = re.compile(r"(.*?)\s*(?:\[([^][]+)]|(?:(?<=\s)|(?<=\w{4})(?<!sqrt|tanh|og10|log2))\((.+)\))\s*")
INDEX = re.compile(r"\[\s*\d+\s*]|\S[\[(][ijknt]\s*([-+]\s*\d+)?[])]")  # As in "x[1]" and "price[t-1]".
BARE_EXPONENT = re.compile(r"(?<=[^\W\d_])(-?\d)\b")  # As in "m/s2" and "kg m-3".


def with_units(data: Data, units: Units | None) -> Data:
    """`data` with the `dimensions` that `units` gives, or else the headers."""
    if data.classes is not None:
        if units:
            raise UserValueError(f"units are for a regression, and {data.target!r} has classes")
        return data
    names = [*data.names, data.target]
    stems = [match[1] if (match := HEADER.fullmatch(name)) else name for name in names]
    given = _by_place(units, names, stems)
    known = {}
    for place, name in enumerate(names):
        if place not in given:
            dimension = _from_header(name, stems)
        elif (unit := given[place]) is None:
            continue
        elif (dimension := _dimension(unit)) is None:
            raise UserValueError(f"units has {unit!r} for {name!r}, which is no unit like 'kg' or 'm/s**2'")
        if dimension is not None:
            known[place] = dimension
    if not known:
        return data
    bases = sorted(set().union(*known.values())) or [""]
    dimensions = np.full((len(names), len(bases)), np.nan)
    for place, dimension in known.items():
        dimensions[place] = [dimension.get(base, 0) for base in bases]
    return data._replace(dimensions=dimensions)


def _by_place(units: Units | None, names: list[str], stems: list[str]) -> dict[int, str | None]:
    """`stems` are the `names` without their brackets, by which `units` may name them too."""
    if isinstance(units, (list, tuple)) and len(names) - len(units) in (0, 1):
        return dict(enumerate(units))
    if not isinstance(units, Mapping | None):
        raise UserValueError(f"units must be a dict, or a list with one for each of {names[:30]}")
    given = {}
    for key, unit in (units or {}).items():
        if key not in names and stems.count(key) != 1:
            raise UserValueError(f"units names {key!r}, which is not one of the columns {names[:30]}")
        given[(names if key in names else stems).index(key)] = unit
    return given


def _from_header(name: str, stems: list[str]) -> dict[str, float] | None:
    # Brackets that tell two columns apart hold labels.
    if not (match := HEADER.fullmatch(name)) or INDEX.search(name) or stems.count(match[1]) > 1:
        return None
    try:
        return _dimension(match[2] or match[3])
    except UserImportError as error:
        warnings.warn(f"Units in headers are not read. {error}", stacklevel=1)
        return None


def _dimension(unit: object) -> dict[str, float] | None:
    """The exponent of each base dimension, or None if `unit` is no unit."""
    registry = _registry()
    text = str(unit).strip()
    for spelling in ("" if text == "-" else text, BARE_EXPONENT.sub(r"**\1", text)):
        try:
            return {base: float(each) for base, each in registry.parse_units(spelling).dimensionality.items()}
        except Exception:  # Pint's parser raises many kinds, among them AssertionError and TokenError.
            continue
    return None


@functools.cache
def _registry() -> Any:
    # With whole numbers, a text such as 9**9**9 would be computed in full.
    return import_extra("pint", "programs").UnitRegistry(non_int_type=Decimal)
