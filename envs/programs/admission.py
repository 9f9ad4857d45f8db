"""Which formulas may be results."""

from collections.abc import Mapping

import numpy as np

from stepswarm.envs.programs.listing import Listing
from stepswarm.envs.programs.operations import GROUPS, LARGEST, Operation
from stepswarm.planner.support.arrays import Floats
from stepswarm.planner.support.checks import check_integer
from stepswarm.planner.support.errors import UserValueError

Nesting = Mapping[str, Mapping[str, int]]
HALF_PERIODS = {"sin": np.pi, "cos": np.pi, "tan": np.pi / 2}


def read_nesting(nesting: Nesting | None, known: set[str]) -> list[tuple[set[str], set[str], int]]:
    """(outer operations, inner operations, the most of those on a path inside one of these)."""

    def members(name: str) -> set[str]:
        if name not in GROUPS and name not in known:
            raise UserValueError(f"nesting names {name!r}, which is no operation and no group")
        return set(GROUPS.get(name, [name]))

    rules = {} if nesting is None else nesting
    if not (isinstance(rules, Mapping) and all(isinstance(each, Mapping) for each in rules.values())):
        raise UserValueError(f"nesting must be like {{'sin': {{'sin': 0}}}}, not {nesting!r}")
    return [
        (members(outer), members(inner), check_integer(f"nesting[{outer!r}][{inner!r}]", most, minimum=0))
        for outer, limits in rules.items()
        for inner, most in limits.items()
    ]


def nests_within(listing: Listing, outer: set[str], inner: set[str], most: int) -> bool:
    depths = [0] * listing.n_columns
    for operation, operands in listing.instructions:
        depth = max((depths[each] for each in operands if isinstance(each, int)), default=0)
        if operation.name in outer and depth > most:
            return False
        depths.append(depth + (operation.name in inner))
    return True


def is_sound(listing: Listing, columns: Floats) -> bool:
    """Whether it is defined on `columns` (columns, rows), and has no wave too short for them to resolve."""
    for name, operands, values in _evaluated(listing, columns):
        size = np.abs(values).max()
        # What varies only in its last digits is rounding error, which a large weight would then fit.
        if not size < LARGEST or 0 < np.ptp(values) < 1e-11 * size:
            return False
        gaps = np.diff(np.unique(operands[0])) if name in HALF_PERIODS else ()
        if len(gaps) and np.quantile(gaps, 0.75) > HALF_PERIODS[name]:
            return False
    return True


def has_pole(listing: Listing, columns: Floats) -> bool:
    """Whether some divisor changes its sign among the rows of `columns` (columns, rows)."""
    divisors = (
        operands[name == "divide"]
        for name, operands, _ in _evaluated(listing, columns)
        if name == "divide" or (name == "power" and np.min(operands[1]) < 0)
    )
    return any(np.min(divisor) < 0 < np.max(divisor) for divisor in divisors)


def _evaluated(listing: Listing, columns: Floats) -> list[tuple[str, tuple[Floats, ...], Floats]]:
    """For each instruction, the name of its operation, its operands and its result."""
    steps = []

    def apply(operation: Operation, *operands: Floats) -> Floats:
        values: Floats = operation.function(*operands)
        steps.append((operation.name, operands, values))
        return values

    listing.run(columns, apply=apply)
    return steps
