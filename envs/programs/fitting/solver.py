"""Compiled least squares from many starts, fast enough to fit every candidate of a search.

It is Levenberg-Marquardt with variable projection, and derivatives by a backward pass. A constant that has
no start (NaN) is drawn where it is first read, to suit the values that it meets there: a shift from among
them, and a factor from their size.
"""

import math
from typing import NamedTuple

import numpy as np

from stepswarm.envs.programs.fitting.vectors import dot, remove
from stepswarm.envs.programs.fitting.views import View
from stepswarm.envs.programs.listing import Listing
from stepswarm.envs.programs.operations import LARGEST, Operation
from stepswarm.planner.support.arrays import Floats, Integers
from stepswarm.planner.support.compiler import summing_kernel

NAMES = (
    "add", "subtract", "multiply", "divide", "power", "sin", "cos", "tan", "square", "sqrt", "arcsin",
    "arctan", "tanh", "exp", "log", "abs", "min", "max",
)  # fmt: skip
CODES = {name: code for code, name in enumerate(NAMES)}
ADD, SUBTRACT, MULTIPLY, DIVIDE, POWER, SIN, COS, TAN, SQUARE, SQRT, ARCSIN, ARCTAN, TANH, EXP, LOG = range(
    15
)
ABS, MIN = 15, 16


class Tape(NamedTuple):
    """A listing for the solver. Its registers are the columns, the numbers, and then the instructions.

    Attributes:
        code: (instructions, 3) an operation and two registers.
        terms: (terms,) registers. The first `n_given` have a weight of 1.
        numbers: (numbers,) the free constants, and then the fixed ones.
    """

    code: Integers
    terms: Integers
    numbers: Floats
    n_free: int
    n_given: int


def record(listing: Listing, places: list[int], n_given: int = 0) -> Tape:
    """`places` has, for each of the listing's constants, which free one it is, or -1 if it is fixed."""
    n_free = max(places, default=-1) + 1
    n_columns = listing.n_columns
    numbers = [0.0] * n_free + [1.0]
    registers = []
    for place, value in zip(places, listing.constants, strict=True):
        if place < 0:
            numbers.append(value)
        else:
            numbers[place] = value
        registers.append(n_columns + (place if place >= 0 else len(numbers) - 1))
    code: list[tuple[int, int, int]] = []

    def write(operation: Operation, *operands: int) -> int:
        code.append((CODES[operation.name], operands[0], operands[-1]))
        return n_columns + len(numbers) + len(code) - 1

    terms = [
        term if isinstance(term, int) else n_columns + n_free
        for term in listing.run(range(n_columns), registers, write)
    ]
    table = np.array(code, dtype=np.int64).reshape(-1, 3)
    return Tape(table, np.array(terms, dtype=np.int64), np.array(numbers), n_free, n_given)


def fit_tape(
    tape: Tape, view: View, starts: Floats, rng: np.random.Generator, steps: int, tolerance: float
) -> tuple[float, Floats, Floats]:
    """The lowest loss, with its free constants (free,) and the weights of the terms that are not given.

    Args:
        starts: (groups, starts, free); the best start of each group is followed for at most `steps`.
        tolerance: A step that lowers the loss by a smaller share is the last.
    """
    luck = rng.random((*starts.shape, 4))
    return _fit(*tape, view.columns, view.targets[0], view.weights, starts, luck, steps, tolerance)


@summing_kernel
def _fit(
    code: Integers, terms: Integers, numbers: Floats, n_free: int, n_given: int, columns: Floats,
    target: Floats, weights: Floats, starts: Floats, luck: Floats, steps: int, tolerance: float,
) -> tuple[float, Floats, Floats]:  # fmt: skip
    first, n_rows = columns.shape
    values = np.empty((first + len(numbers) + len(code), n_rows))
    count = len(terms) - n_given
    for register in range(first + len(numbers)):
        for row in range(n_rows):
            values[register, row] = columns[register, row] if register < first else numbers[register - first]
    slopes = np.empty(values.shape)
    basis = np.empty((count + 1, n_rows))
    amounts = np.empty(count)
    normal = np.empty((n_free, n_free + 1))
    work = np.empty((n_free, n_free + 1))
    lowest = math.inf
    best = np.zeros(n_free)
    best_amounts = np.zeros(count)
    point = np.zeros(n_free)
    trial = np.zeros(n_free)
    sizes = np.empty(n_free)
    for group in range(len(starts)):
        loss = math.inf
        for start in range(starts.shape[1]):
            _forward(code, values, first, starts[group, start], luck[group, start])
            tried = _project(values, terms, n_given, target, weights, basis, amounts)
            if tried < loss:
                loss = tried
                for free in range(n_free):
                    point[free] = values[first + free, 0]
        if not loss < math.inf:
            continue
        damping = 1e-3
        gain = 1.0
        for free in range(n_free):
            trial[free] = point[free]
        for step in range(steps + 1):
            _forward(code, values, first, trial, luck[group, 0])
            tried = _project(values, terms, n_given, target, weights, basis, amounts)
            if step > 0 and not tried < loss:
                damping *= 10
                if damping > 1e6:
                    break
            else:
                if step > 0:
                    gain = 1 - tried / loss
                    damping = damping / 8
                loss = tried
                for free in range(n_free):
                    point[free] = trial[free]
                if loss < lowest:
                    lowest = loss
                    best = point.copy()
                    best_amounts = amounts.copy()
                if n_free == 0 or (gain < tolerance and damping < 1e-3) or loss < 1e-31:
                    break
                _backward(code, values, slopes, terms, n_given, amounts, weights)
                _linearise(slopes[first : first + n_free], basis, normal, sizes)
            _damped_step(normal, work, damping, trial)
            for free in range(n_free):
                trial[free] = point[free] + trial[free] / sizes[free]
    return lowest, best, best_amounts


@summing_kernel
def _forward(code: Integers, values: Floats, first: int, point: Floats, luck: Floats) -> None:
    n_rows = values.shape[1]
    written = len(values) - len(code)
    for free in range(len(point)):
        for row in range(n_rows):
            values[first + free, row] = point[free]
    for place in range(len(code)):
        for side in range(2):
            free = code[place, 1 + side] - first
            if 0 <= free < len(point) and math.isnan(values[first + free, 0]):
                drawn = _draw(code, values, place, side, luck[free])
                for row in range(n_rows):
                    values[first + free, row] = drawn
        kind = code[place, 0]
        a = values[code[place, 1]]
        b = values[code[place, 2]]
        out = values[written + place]
        if kind == POWER and first <= code[place, 2] < written:
            kind = SQUARE if b[0] == 2 else SQRT if b[0] == 0.5 else POWER
        if kind <= SUBTRACT:
            sign = 1.0 if kind == ADD else -1.0
            for row in range(n_rows):
                out[row] = a[row] + sign * b[row]
        elif kind in (MULTIPLY, SQUARE):
            b = a if kind == SQUARE else b
            for row in range(n_rows):
                out[row] = a[row] * b[row]
        elif kind == DIVIDE:
            for row in range(n_rows):
                out[row] = a[row] / b[row]
        else:
            for row in range(n_rows):
                out[row] = _apply(kind, a[row], b[row])


@summing_kernel
def _apply(kind: int, a: float, b: float) -> float:
    if kind == EXP:
        return math.exp(a)
    if kind == POWER:
        return math.pow(a, b)
    if kind == SQRT:
        return math.sqrt(a)
    if kind == LOG:
        return math.log(a)
    if kind <= TAN:
        return math.sin(a) if kind == SIN else math.cos(a) if kind == COS else math.tan(a)
    if kind <= TANH:
        return math.tanh(a) if kind == TANH else math.atan(a) if kind == ARCTAN else math.asin(a)
    return abs(a) if kind == ABS else a if (a < b) == (kind == MIN) else b


@summing_kernel
def _slope(kind: int, a: float, out: float) -> float:
    """Of an operation with one operand."""
    if kind == EXP:
        return out
    if kind <= TAN:
        return math.cos(a) if kind == SIN else -math.sin(a) if kind == COS else 1 + out * out
    if kind <= SQRT:
        return 2 * a if kind == SQUARE else 0.5 / out if out > 0 else 0.0
    if kind <= TANH:
        return 1 - out * out if kind == TANH else 1 / (1 + a * a) if kind == ARCTAN else 1 / math.cos(out)
    return 1 / a if kind == LOG else math.copysign(1.0, a)


@summing_kernel
def _draw(code: Integers, values: Floats, place: int, side: int, luck: Floats) -> float:
    kind = code[place, 0]
    other = values[code[place, 2 - side]]
    written = len(values) - len(code)
    sample: float = other[int(luck[0] * len(other))]
    factor: float = (luck[1] / (1 - luck[1])) ** 0.9
    sign = 1.0 if luck[2] < 0.5 else -1.0
    if math.isnan(sample) or (kind == POWER and side == 0):
        return factor if luck[2] < 0.75 else -factor
    if kind == POWER:
        return sign * math.pow(factor, 0.6)
    low = sample
    high = sample
    size = 0.0
    for value in other:
        low = min(low, value)
        high = max(high, value)
        size = size + abs(value) / len(other)
    if kind <= SUBTRACT:
        # A centre among the values, a pole beyond them, or an offset of their size.
        origin = (low if luck[2] < 0.7 else high) - (high - low) * factor * (0.3 if luck[2] < 0.7 else -0.3)
        origin = sample if luck[3] < 0.3 else origin if luck[3] < 0.6 else -sample * factor
        return -origin if kind == ADD else origin
    if kind > DIVIDE:
        return sample
    size = abs(sample) if luck[3] < 0.3 and sample != 0 else (high - low) / 3 if luck[3] < 0.6 else size
    factor = factor / (size if size > 0 else 1.0)
    read = written + place
    # What the product is for: to stand beside another summand, or to be an angle.
    for later in range(place + 1, len(code)):
        if read in (code[later, 1], code[later, 2]):
            beside = code[later, 1] + code[later, 2] - read
            if SIN <= code[later, 0] <= COS:
                factor = 2 * len(other) ** luck[1] / (high - low)
            if code[later, 0] > SUBTRACT:
                break
            if beside < written + place and 0 < abs(values[beside, int(luck[0] * len(other))]) < LARGEST:
                factor *= abs(values[beside, int(luck[0] * len(other))])
                sign = 1.0 if luck[2] < 0.7 else -1.0
            read = written + later
    if kind == DIVIDE:
        return sign / factor if side == 1 else sign * factor * size * size
    return sign * factor


@summing_kernel
def _project(
    values: Floats, terms: Integers, n_given: int, target: Floats, weights: Floats, basis: Floats,
    amounts: Floats,
) -> float:  # fmt: skip
    """Solve for the terms' `amounts`. `basis` gets their orthonormal directions, and last the residual."""
    count = len(amounts)
    n_rows = len(target)
    triangle = np.zeros((count + 1, count + 1))
    for term in range(count + 1):
        vector = basis[term]
        length = 0.0
        if term < count:
            source = values[terms[n_given + term]]
            for row in range(n_rows):
                vector[row] = source[row] * weights[row]
                length += source[row] * source[row]
            if not 1 / LARGEST < length < LARGEST:
                return math.inf
        else:
            for row in range(n_rows):
                vector[row] = target[row]
            for given in range(n_given):
                for row in range(n_rows):
                    vector[row] -= values[terms[given], row] * weights[row]
        before = dot(vector, vector)
        for _ in range(2):
            for earlier in range(term):
                triangle[earlier, term] += remove(vector, basis[earlier])
        length = dot(vector, vector)
        if term == count:
            for back in range(count - 1, -1, -1):
                amounts[back] = triangle[back, count] / triangle[back, back]
                for earlier in range(back):
                    triangle[earlier, count] -= amounts[back] * triangle[earlier, back]
            return length if length < math.inf else math.inf
        # Terms that all but cancel would print as noise.
        if not length > 1e-16 * before:
            return math.inf
        triangle[term, term] = math.sqrt(length)
        for row in range(n_rows):
            vector[row] *= 1 / triangle[term, term]
    return math.inf


@summing_kernel
def _backward(
    code: Integers, values: Floats, slopes: Floats, terms: Integers, n_given: int, amounts: Floats,
    weights: Floats,
) -> None:  # fmt: skip
    """`slopes` (registers, rows) gets the slope of the weighted output in each register."""
    n_rows = values.shape[1]
    written = len(values) - len(code)
    for register in range(len(slopes)):
        for row in range(n_rows):
            slopes[register, row] = 0.0
    for term in range(len(terms)):
        amount = 1.0 if term < n_given else amounts[term - n_given]
        for row in range(n_rows):
            slopes[terms[term], row] += amount * weights[row]
    for place in range(len(code) - 1, -1, -1):
        kind = code[place, 0]
        a = values[code[place, 1]]
        b = values[code[place, 2]]
        out = values[written + place]
        to_a = slopes[code[place, 1]]
        to_b = slopes[code[place, 2]]
        slope = slopes[written + place]
        if kind <= SUBTRACT:
            sign = 1.0 if kind == ADD else -1.0
            for row in range(n_rows):
                to_a[row] += slope[row]
                to_b[row] += sign * slope[row]
        elif kind == MULTIPLY:
            for row in range(n_rows):
                to_a[row] += slope[row] * b[row]
                to_b[row] += slope[row] * a[row]
        elif kind == DIVIDE:
            for row in range(n_rows):
                to_a[row] += slope[row] / b[row]
                to_b[row] -= slope[row] / b[row] * out[row]
        elif kind == POWER:
            for row in range(n_rows):
                if a[row] != 0:
                    to_a[row] += slope[row] * b[row] * out[row] / a[row]
                    to_b[row] += slope[row] * out[row] * math.log(abs(a[row]))
        elif kind >= MIN:
            for row in range(n_rows):
                (to_a if out[row] == a[row] else to_b)[row] += slope[row]
        else:
            for row in range(n_rows):
                to_a[row] += slope[row] * _slope(kind, a[row], out[row])


@summing_kernel
def _linearise(slopes: Floats, basis: Floats, normal: Floats, sizes: Floats) -> None:
    """The normal equations (free, free + 1) for what the terms cannot do, with each slope at length 1."""
    for free in range(len(slopes)):
        before = dot(slopes[free], slopes[free])
        for direction in range(len(basis) - 1):
            remove(slopes[free], basis[direction])
        length = dot(slopes[free], slopes[free])
        # A constant that only repeats a weight must stay put, and not follow the rounding errors.
        moves = 1e-20 * before < length < math.inf
        sizes[free] = math.sqrt(length) if moves else 1.0
        for row in range(slopes.shape[1]):
            slopes[free, row] = slopes[free, row] / sizes[free] if moves else 0.0
        for other in range(free + 1):
            normal[free, other] = normal[other, free] = dot(slopes[free], slopes[other])
        normal[free, len(slopes)] = dot(slopes[free], basis[len(basis) - 1])


@summing_kernel
def _damped_step(normal: Floats, work: Floats, damping: float, step: Floats) -> None:
    """By Gauss-Jordan elimination, which needs no pivots here."""
    count = len(step)
    for down in range(count):
        for right in range(count + 1):
            work[down, right] = normal[down, right] + (damping + 1e-15) * (down == right)
    for pivot in range(count):
        for down in range(count):
            factor = work[down, pivot] / work[pivot, pivot] * (down != pivot)
            for right in range(pivot, count + 1):
                work[down, right] -= factor * work[pivot, right]
    for down in range(count):
        step[down] = work[down, count] / work[down, down]
