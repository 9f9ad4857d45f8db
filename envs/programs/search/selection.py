"""A readout that keeps only the registers that pay for themselves.

    cost = ln(loss) + price * size

Each new register is tried as one more term, and in place of each present term. If that lowers the cost it
is adopted, terms that no longer pay are dropped, and so are the instructions that nothing reads. Otherwise
it stays for a few steps as scratch, for later instructions to build on.

A trial takes only dot products. With r the residual, f the new feature, and g its part outside the span of
the terms, adding it lowers the loss by (f.r)^2 / g.g. The dual u of a term is the unit vector of that span
that is orthogonal to all other terms; with b = u.target and c = u.f, a swap gives the loss

    r.r + b^2 - (f.r + b c)^2 / (g.g + c^2)
"""

import math
from typing import NamedTuple

import numpy as np

from stepswarm.envs.programs.fitting.vectors import dot, remove
from stepswarm.envs.programs.machine import Registers
from stepswarm.planner.support.arrays import Flags, Floats, Integers
from stepswarm.planner.support.compiler import summing_kernel

MAX_TERMS = 8
LEAST_NOVELTY = 1e-13  # Of a feature's squared length. Less than this may be rounding.
LEAST_LOSS = 1e-22


class Goal(NamedTuple):
    """What all walkers fit.

    Attributes:
        basis: (directions, rows) orthonormal: the intercept and the columns, which cost nothing.
        targets: (outputs, rows) what the basis leaves unexplained.
        weights: (rows,) multiply each feature.
        price: The fall in ln(loss) that one unit of size has to buy.
        most_kept: The longest program, not counting scratch.
        most_terms: At most MAX_TERMS.
    """

    basis: Floats
    targets: Floats
    weights: Floats
    price: float
    most_kept: int
    most_terms: int


class Selection(NamedTuple):
    """The walkers' readouts.

    Attributes:
        n_kept: (walkers,) the instructions that the terms need. Any later ones are scratch.
        n_terms, losses, sizes: (walkers,)
        needs: (walkers, capacity) for each instruction, a bit for itself and each that it depends on.
        terms: (walkers, MAX_TERMS) instructions.
        features, directions, duals: (walkers, MAX_TERMS, rows); the directions are orthonormal.
        loads: (walkers, MAX_TERMS, outputs) each dual times each target.
        residuals: (walkers, outputs, rows)
    """

    n_kept: Integers
    n_terms: Integers
    losses: Floats
    sizes: Floats
    needs: Integers
    terms: Integers
    features: Floats
    directions: Floats
    duals: Floats
    loads: Floats
    residuals: Floats


def blank_selection(goal: Goal, capacity: int) -> Selection:
    """For one walker with no terms."""
    n_outputs, n_rows = goal.targets.shape
    return Selection(
        n_kept=np.zeros(1, dtype=np.int64),
        n_terms=np.zeros(1, dtype=np.int64),
        losses=np.full(1, np.square(goal.targets).sum() + LEAST_LOSS),
        sizes=np.zeros(1),
        needs=np.zeros((1, capacity), dtype=np.int64),
        terms=np.zeros((1, MAX_TERMS), dtype=np.int64),
        features=np.zeros((1, MAX_TERMS, n_rows)),
        directions=np.zeros((1, MAX_TERMS, n_rows)),
        duals=np.zeros((1, MAX_TERMS, n_rows)),
        loads=np.zeros((1, MAX_TERMS, n_outputs)),
        residuals=goal.targets[None].copy(),
    )


@summing_kernel
def consider(
    goal: Goal,
    n_columns: int,
    registers: Registers,
    selection: Selection,
    walkers: Integers,
    written: Flags,
    features: Floats,
    prune: bool,
) -> None:
    """Try the last register of each of `walkers` (moved,), whose `features` (moved, rows) get overwritten.

    Without `prune`, dead instructions stay, and so no register changes its number.
    """
    basis = goal.basis
    weights = goal.weights
    price = goal.price
    counts = registers.counts
    code = registers.code
    constants = registers.constants
    _, n_terms, losses, sizes, needs, terms, _, directions, duals, loads, residuals = selection
    n_outputs, n_rows = goal.targets.shape
    overlaps = np.empty(n_outputs)
    for place, walker in enumerate(walkers):
        if not written[place]:
            continue
        last = counts[walker] - 1
        count = n_terms[walker]
        loss = losses[walker]
        needs[walker, last] = 1 << last
        for side in (1, 2):
            if code[walker, last, side] >= n_columns:
                needs[walker, last] |= needs[walker, code[walker, last, side] - n_columns]

        length = 0.0
        for row in range(n_rows):
            features[place, row] *= weights[row]
            length += features[place, row] ** 2
        if not 1e-280 < length < math.inf:
            continue
        novelty = length
        for direction in range(len(basis)):
            overlap = 0.0
            for row in range(n_rows):
                overlap += features[place, row] * basis[direction, row]
            novelty -= overlap * overlap
        for term in range(count):
            overlap = 0.0
            for row in range(n_rows):
                overlap += features[place, row] * directions[walker, term, row]
            novelty -= overlap * overlap
        novelty = max(novelty, 0.0) + 1e-15 * length
        for output in range(n_outputs):
            overlap = 0.0
            for row in range(n_rows):
                overlap += features[place, row] * residuals[walker, output, row]
            overlaps[output] = overlap

        lowest = -1e-4
        chosen = -1
        # Replacing the term past the last one is adding.
        for replaced in range(min(count + 1, goal.most_terms)):
            share = 0.0
            if replaced < count:
                for row in range(n_rows):
                    share += features[place, row] * duals[walker, replaced, row]
            if novelty + share * share < LEAST_NOVELTY * length:
                continue
            trial = loss
            for output in range(n_outputs):
                load = loads[walker, replaced, output] if replaced < count else 0.0
                trial += load * load - (overlaps[output] + load * share) ** 2 / (novelty + share * share)
            if trial > 3 * loss:
                continue
            needed = needs[walker, last]
            for term in range(count):
                needed |= needs[walker, terms[walker, term]] * (term != replaced)
            size, n_needed = _size(needed, code, constants, walker)
            size += max(count, replaced + 1)
            change = math.log(max(trial / loss, 1e-12)) + price * (size - sizes[walker])
            if change < lowest and n_needed <= goal.most_kept:
                lowest = change
                chosen = replaced
        if chosen >= 0:
            terms[walker, chosen] = last
            n_terms[walker] = max(count, chosen + 1)
            _adopt(goal, registers, selection, walker, chosen, features[place])
            if prune:
                remove_dead(n_columns, registers, selection, walker)


@summing_kernel
def _size(needed: int, code: Integers, constants: Floats, walker: int) -> tuple[float, int]:
    """The size of the instructions whose bits are set in `needed`, and their number."""
    n_needed = n_constants = instruction = 0
    while needed >> instruction:
        if needed >> instruction & 1:
            n_needed += 1
            n_constants += constants[walker, instruction] % 0.5 != 0
        instruction += 1
    return n_needed + 0.5 * n_constants, n_needed


@summing_kernel
def _adopt(
    goal: Goal, registers: Registers, selection: Selection, walker: int, term: int, new: Floats
) -> None:
    """Give `term` the feature `new` (rows,), then drop the terms that no longer pay, worst first."""
    features = selection.features[walker]
    terms = selection.terms[walker]
    needs = selection.needs[walker]
    for _ in range(2):
        for direction in goal.basis:
            remove(new, direction)
    _scale(features[term], new, 1 / math.sqrt(dot(new, new)))
    while True:
        count = selection.n_terms[walker]
        loss = _refit(goal, selection, walker)
        size = 0.0
        lowest = 0.0
        dropped = -1
        # With -1, no term is left out.
        for left_out in range(-1, count):
            needed = 0
            for other in range(count):
                needed |= needs[terms[other]] * (other != left_out)
            rest = _size(needed, registers.code, registers.constants, walker)[0] + count - (left_out >= 0)
            if left_out < 0:
                size = rest
                continue
            loads = selection.loads[walker, left_out]
            change = math.log1p(dot(loads, loads) / loss) + goal.price * (rest - size)
            if change < lowest and left_out != term:
                lowest = change
                dropped = left_out
        selection.losses[walker] = loss
        selection.sizes[walker] = size
        if dropped < 0:
            return
        terms[dropped] = terms[count - 1]
        term = dropped if term == count - 1 else term
        _scale(features[dropped], features[count - 1], 1.0)
        selection.n_terms[walker] -= 1


@summing_kernel
def _refit(goal: Goal, selection: Selection, walker: int) -> float:
    """Directions, duals, loads and residuals from the features, by Gram-Schmidt. Returns the loss."""
    count = selection.n_terms[walker]
    features = selection.features[walker]
    directions = selection.directions[walker]
    duals = selection.duals[walker]
    triangle = np.zeros((count, count))
    for term in range(count):
        _scale(directions[term], features[term], 1.0)
        for _ in range(2):
            for earlier in range(term):
                triangle[earlier, term] += remove(directions[term], directions[earlier])
        triangle[term, term] = math.sqrt(dot(directions[term], directions[term])) + 1e-100
        _scale(directions[term], directions[term], 1 / triangle[term, term])
    for term in range(count - 1, -1, -1):
        _scale(duals[term], directions[term], 1 / triangle[term, term])
        for later in range(term + 1, count):
            factor = triangle[term, later] / triangle[term, term]
            for row in range(duals.shape[1]):
                duals[term, row] -= factor * duals[later, row]
    for term in range(count):
        _scale(duals[term], duals[term], 1 / math.sqrt(dot(duals[term], duals[term])))
    loss = LEAST_LOSS
    for output, target in enumerate(goal.targets):
        residual = selection.residuals[walker, output]
        _scale(residual, target, 1.0)
        for term in range(count):
            selection.loads[walker, term, output] = dot(duals[term], target)
            remove(residual, directions[term])
        loss += dot(residual, residual)
    return loss


@summing_kernel
def remove_dead(n_columns: int, registers: Registers, selection: Selection, walker: int) -> None:
    """Close up the instructions that the terms need. Their values move with them."""
    code = registers.code[walker]
    values = registers.values[walker]
    needs = selection.needs[walker]
    terms = selection.terms[walker, : selection.n_terms[walker]]
    needed = count = 0
    for term in terms:
        needed |= needs[term]
    places = np.empty(len(code), dtype=np.int64)
    for old in range(registers.counts[walker]):
        if needed >> old & 1:
            places[old] = count
            needs[count] = 1 << count
            code[count, 0] = code[old, 0]
            for side in (1, 2):
                code[count, side] = code[old, side]
                if code[old, side] >= n_columns:
                    operand = places[code[old, side] - n_columns]
                    code[count, side] = n_columns + operand
                    needs[count] |= needs[operand]
            registers.constants[walker, count] = registers.constants[walker, old]
            _scale(values[count], values[old], 1.0)
            count += 1
    for index in range(len(terms)):
        terms[index] = places[terms[index]]
    registers.counts[walker] = selection.n_kept[walker] = count


@summing_kernel
def _scale(out: Floats, vector: Floats, factor: float) -> None:
    for row in range(len(out)):
        out[row] = factor * vector[row]
