"""The simple values that a fitted constant may have.

An exponent is a pure number, and often simple. So is the weight of a logarithm, which is an exponent of
exp(y). The factor of a summand is often 1, and two factors of one quantity are often the same. Any other
constant has units, and is simple only by luck, unless it is simple to many digits.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from stepswarm.envs.programs.listing import INTERCEPT, Builder, Listing, Operand
from stepswarm.envs.programs.operations import Operation
from stepswarm.envs.programs.uncertainty import FIXED, Model
from stepswarm.planner.support.arrays import Floats

FRACTIONS = (1 / 3, 2 / 3, 4 / 3, 5 / 3, 1 / 4, 3 / 4, 1 / 5)
MULTIPLES_OF_PI = (math.pi, 2 * math.pi, 4 * math.pi, math.pi / 2, 1 / math.pi, 0.5 / math.pi, 0.25 / math.pi)


class Snap(NamedTuple):
    """A move of the `number`th of a model's numbers to `value`, which is `distance` standard errors away."""

    distance: float
    number: int
    value: float
    is_likely: bool
    stays_free: bool = False

    def apply(self, model: Model) -> Model:
        places = np.array(model.places)
        moved = places == places[self.number]
        numbers = np.where(moved, self.value, model.numbers)
        free = np.where(moved, self.stays_free, places != FIXED).tolist()
        weights = numbers[-len(model.listing.terms) :].tolist()
        return as_model(model.listing.with_constants(numbers), weights, free)


class Role(NamedTuple):
    """What a number does. `multiplies` is a register, or None."""

    is_exponent: bool
    weighs_summand: bool
    multiplies: Operand | None


def find_snaps(model: Model, errors: Floats, critical: float) -> Iterator[Snap]:
    """Those within `critical` of the standard `errors` (free,)."""
    roles = _roles(model.listing)
    numbers = model.numbers.tolist()
    for number, (role, value, place) in enumerate(zip(roles, numbers, model.places, strict=True)):
        if place == FIXED:
            continue
        error = max(errors[place], 1e-12 * abs(value))
        if role.weighs_summand and abs(abs(value) - 1) <= critical * error < critical * 0.02:
            yield Snap(abs(abs(value) - 1) / error, number, math.copysign(1, value), True)
        elif (simple := _simple_value(value, error, critical, role.is_exponent)) is not None:
            is_likely = role.is_exponent or error < 1e-5 * abs(simple)
            yield Snap(abs(value - simple) / error, number, simple, is_likely)
        for other, its_role, its_place in zip(numbers, roles, model.places, strict=True):
            is_alike = its_place != FIXED and role.multiplies is not None
            is_alike &= role.multiplies == its_role.multiplies
            if is_alike and 0 < abs(value - other) < critical * error < abs(value) / 2:
                yield Snap(abs(value - other) / error, number, other, True, stays_free=True)


def as_model(listing: Listing, weights: list[float], free: list[bool]) -> Model:
    """`free` is for each constant and weight. Free ones that are equal factors of one register are one."""
    numbers = [*listing.constants, *weights]
    seen: dict[object, int] = {}
    places = []
    for number, role in enumerate(_roles(listing)):
        key = number if role.multiplies is None else (role.multiplies, numbers[number])
        places.append(seen.setdefault(key, len(seen)) if free[number] else FIXED)
    return Model(listing, np.array(numbers), tuple(places))


def tidy(model: Model) -> Model:
    """Without instructions that snapping has left idle, and with each constant as it is printed."""
    builder = Builder(model.listing.n_columns)
    count = len(model.listing.terms)
    fixed = {
        number
        for number, place in zip(model.numbers[:-count].tolist(), model.places, strict=False)
        if place < 0
    }

    def write(operation: Operation, *operands: Operand) -> Operand:
        if operation.name == "divide" and isinstance(operands[1], float) and operands[1] not in fixed:
            return builder.simplified("multiply", operands[0], 1 / operands[1])
        return builder.simplified(operation, *operands)

    terms = builder.copy(model.listing, write)
    weights = [
        weight * (term if isinstance(term, float) else 1)
        for weight, term in zip(model.weights[:, 0].tolist(), terms, strict=True)
    ]
    listing = builder.finish([term if isinstance(term, int) else INTERCEPT for term in terms])
    free = [value not in fixed for value in listing.constants] + [
        place >= 0 for place in model.places[-count:]
    ]
    return as_model(listing, weights, free)


def _roles(listing: Listing) -> list[Role]:
    """Of each constant, and then of each weight."""
    steps = dict(enumerate(listing.instructions, listing.n_columns))
    sums = [operands for operation, operands in steps.values() if operation.name in ("add", "subtract")]
    summands = {each for operands in sums for each in operands if isinstance(each, int)}
    roles = []
    for register, (operation, operands) in steps.items():
        is_factor = operation.name == "multiply"
        for side, operand in enumerate(operands):
            if isinstance(operand, float):
                is_exponent = operation.name == "power" and side == 1
                is_weight = register in summands and operation.name in ("multiply", "divide")
                roles.append(Role(is_exponent, is_weight, operands[0] if is_factor else None))
    for term in listing.terms:
        if isinstance(term, float):
            roles.append(Role(False, False, None))
        else:
            roles.append(Role(term in steps and steps[term].operation.name == "log", True, term))
    return roles


def _simple_value(value: float, error: float, critical: float, is_exponent: bool) -> float | None:
    """The simplest value within `critical` errors, if such values are too far apart to be met by chance."""
    half = round(2 * value) / 2
    options = [(half, 0.25 if is_exponent else 0.01)] if 0 < abs(half) <= 6 else []
    options += [(math.copysign(each, value), 0.02 if is_exponent else 1e-4) for each in FRACTIONS]
    options += [(math.copysign(each, value), 1e-3 * each) for each in MULTIPLES_OF_PI if not is_exponent]
    options += [(float(round(value)), 1e-4)] if round(value) else []
    return next(
        (each for each, widest in options if abs(value - each) <= critical * error < critical * widest), None
    )
