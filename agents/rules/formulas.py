"""Programs in the place of a policy's network."""

import dataclasses
from collections.abc import Iterator, Sequence

import numpy as np

from stepswarm.envs.programs import Program
from stepswarm.envs.programs.listing import INTERCEPT
from stepswarm.planner.support.arrays import Floats


def count_operations(program: Program) -> int:
    """Those of one of its formulas, written out: each product by a weight and each sum counts too."""
    listing = program._listing
    zeros = [0] * (listing.n_columns + len(listing.constants))
    terms = listing.run(zeros[: listing.n_columns], zeros, lambda _, *operands: 1 + sum(operands))
    return sum(1 if isinstance(term, float) else 2 + term for term in terms) - 1


class Formulas:
    """A `Control` with one of `programs` for each number of an action. One with classes scores choices.

    Attributes:
        numbers: (numbers,) each program's inner constants, and then its weights.
    """

    idle = np.zeros(0)

    def __init__(self, programs: Sequence[Program]) -> None:
        self.programs = tuple(programs)
        self.n_shown = len(programs[0].columns)
        levels = [np.array(each.classes or [np.nan], float) for each in programs]
        self.levels = np.concatenate(levels)
        self.edges = np.cumsum([0, *map(len, levels)])
        self.numbers = np.concatenate(
            [np.append(each._listing.constants, each._weights) for each in programs]
        )

    def outputs(self, read: Floats) -> Floats:
        return self.outputs_by(self.numbers[:, None], read)

    def outputs_by(self, numbers: Floats, read: Floats) -> Floats:
        """(samples, outputs) by `numbers` (numbers, samples or 1). One that is undefined is 0."""
        outputs = []
        with np.errstate(all="ignore"):
            for program, constants, weights in self._split(numbers):
                terms = program._listing.run(read.T, constants)
                total = sum(weight * term for weight, term in zip(weights, terms, strict=True))
                outputs.append(np.broadcast_to(total, (weights.shape[1], len(read))))
        return np.asarray(np.nan_to_num(np.concatenate(outputs).T))

    def _split(self, numbers: Floats) -> Iterator[tuple[Program, Floats, Floats]]:
        """Each program with its constants (constants, ...) and weights (terms, outputs, ...)."""
        for program in self.programs:
            sizes = np.cumsum([len(program._listing.constants), program._weights.size])
            constants, weights, numbers = np.split(numbers, sizes)
            yield program, constants, weights.reshape(*program._weights.shape, *numbers.shape[1:])

    def with_numbers(self, numbers: Floats) -> "Formulas":
        programs = [
            dataclasses.replace(
                program, _listing=program._listing.with_constants(constants), _weights=weights
            )
            for program, constants, weights in self._split(numbers)
        ]
        return Formulas(programs)

    def shifted(self, shifts: Floats) -> "Formulas":
        programs = []
        for program, own in zip(self.programs, np.split(shifts, self.edges[1:-1]), strict=True):
            program = with_intercept(program)
            is_intercept = [isinstance(term, float) for term in program._listing.terms]
            programs.append(
                dataclasses.replace(program, _weights=program._weights + np.outer(is_intercept, own))
            )
        return Formulas(programs)


def with_intercept(program: Program) -> Program:
    """`program`, with a constant term of 0 if it had none, and with no standard errors."""
    listing = program._listing
    weights = program._weights
    if not any(isinstance(term, float) for term in listing.terms):
        listing = listing._replace(terms=(*listing.terms, INTERCEPT))
        weights = np.pad(weights, ((0, 1), (0, 0)))
    return dataclasses.replace(program, _listing=listing, _weights=weights, _uncertainty=None)
