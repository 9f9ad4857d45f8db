"""Changes to a formula. New constants are FRESH.

A fit only creeps towards the limit of a constant, with constants that nearly cancel, so these are tried:

    x + c, x * c, x ** c  ->  x           at c = 0 or 1
    x ** c                ->  ln x + b    as c goes to 0
    (x + b) ** c          ->  exp(a x)    as b and c go to infinity
    exp(c x)              ->  x + b       as c goes to 0
"""

import functools
import itertools
import random
from collections.abc import Collection, Iterator

from stepswarm.envs.programs.fitting.dimensions import Product, find_products
from stepswarm.envs.programs.fitting.units import FRESH, is_free
from stepswarm.envs.programs.listing import INTERCEPT, Builder, Listing, Operand
from stepswarm.envs.programs.operations import Operation
from stepswarm.planner.support.arrays import Floats

Step = tuple[str, tuple[float | None, ...]]
ITSELF = None
REDRAWS = 20
# One operation on a value, with how often it is drawn.
STEPS: dict[Step, float] = {
    ("add", (ITSELF, FRESH)): 6.0,
    ("add", (ITSELF, 1.0)): 1.0,
    ("subtract", (1.0, ITSELF)): 3.0,
    ("divide", (1.0, ITSELF)): 4.0,
    ("multiply", (ITSELF, FRESH)): 0.7,
    ("power", (ITSELF, FRESH)): 2.5,
    ("power", (ITSELF, 3.0)): 0.4,
    ("square", (ITSELF,)): 3.0,
    ("sqrt", (ITSELF,)): 1.0,
    ("exp", (ITSELF,)): 5.0,
    ("log", (ITSELF,)): 2.0,
    # Near zero exp(x) is like 1, and only its difference from 1 can take the place of x.
    ("expm1", (ITSELF, 1.0)): 0.5,
    ("expm1", (1.0, ITSELF)): 0.5,
    ("sin", (ITSELF,)): 0.5,
    ("cos", (ITSELF,)): 0.3,
    ("tanh", (ITSELF,)): 0.2,
    ("arctan", (ITSELF,)): 0.15,
    ("abs", (ITSELF,)): 0.7,
    ("min", (ITSELF, FRESH)): 0.7,
    ("max", (ITSELF, FRESH)): 0.7,
}
PARTS = {"expm1": ("exp", "subtract")}  # Of a step that is no operation itself.
SHIFT: Step = ("add", (ITSELF, FRESH))
LIMITS: dict[str, list[list[Step]]] = {"exp": [[SHIFT]], "add": [[]], "multiply": [[]]}
LIMITS["power"] = [[], [("log", (ITSELF,)), SHIFT], [("exp", (ITSELF,))]]
JOINS = {"multiply": 3.0, "divide": 3.0, "add": 2.0, "subtract": 1.0}


class Mutator:
    """Changes listings over `n_columns`, with the operations `names`, among which is multiply."""

    def __init__(self, n_columns: int, names: Collection[str], dimensions: Floats | None, seed: int) -> None:
        self._n_columns = n_columns
        self._random = random.Random(seed)
        self._steps = [step for step in STEPS if set(PARTS.get(step[0], step[:1])) <= set(names)]
        self._step_shares = [STEPS[step] for step in self._steps]
        self._joins = [name for name in JOINS if name in names]
        self._join_shares = [JOINS[name] for name in self._joins]
        self._builder = Builder(n_columns)
        self._chains = set[tuple[int, tuple[Step, ...], bool]]()
        usable = dimensions if {"divide", "power"} <= set(names) else None
        self._groups, self._scales = ([], []) if usable is None else find_products(usable)

    def invent(self) -> Listing:
        """A small formula from nothing."""
        self._builder = Builder(self._n_columns)
        if self._scales and self._sometimes(0.7):
            shape = self._piece() if self._groups else 1.0
            return self._builder.finish([self._builder.simplified("multiply", self._scale(), shape)])
        is_joined = self._sometimes(0.35)
        # A chain of steps that has been tried alone is drawn again.
        for _ in range(REDRAWS):
            steps = self._random.choices(
                self._steps, self._step_shares, k=self._random.choice((1, 2, 3, 3, 4))
            )
            chain = (self._column(), tuple(steps), self._sometimes(0.25))
            if is_joined or chain not in self._chains:
                break
        self._chains.update([] if is_joined else [chain])
        term = self._follow(chain[0], steps)
        term = self._join(term) if is_joined else term
        return self._builder.finish([term, INTERCEPT] if chain[2] else [term])

    def mutate(self, listing: Listing) -> Listing:
        self._builder = builder = Builder(self._n_columns)
        if self._sometimes(0.25):
            return builder.finish(self._change_terms(listing))
        countdown = self._random.randrange(
            sum(len(operands) for _, operands in listing.instructions) + len(listing.terms)
        )

        def visit(operand: Operand) -> Operand:
            nonlocal countdown
            countdown -= 1
            return self._change(operand) if countdown == -1 else operand

        terms = builder.copy(
            listing, lambda operation, *operands: builder.write(operation, *map(visit, operands))
        )
        return builder.finish(list(map(visit, terms)))

    def limits(self, listing: Listing) -> Iterator[Listing]:
        """`listing` with one constant at a limit, in each way."""
        for place, (operation, operands) in enumerate(listing.instructions):
            if operation.name == "exp" or is_free(operands[-1]):
                for steps in LIMITS.get(operation.name, []):
                    if all(step in self._steps for step in steps):
                        yield self._replaced(listing, place, steps)

    def neighbours(self, listing: Listing) -> Iterator[Listing]:
        """`listing` with each step in place of each instruction, or as a further factor of exp(y)."""
        for place, (_, operands) in enumerate(listing.instructions):
            if len(operands) == 1 or any(isinstance(each, float) for each in operands):
                yield from (self._replaced(listing, place, [step]) for step in self._steps)
        registers = range(self._n_columns + len(listing.instructions))
        for register, step in itertools.product(registers, self._steps):
            self._builder = builder = Builder(self._n_columns)
            terms = builder.copy(listing)
            if not any(map(self._is_logarithm, terms)):
                return
            yield builder.finish([*terms, builder.write("log", self._step(register, step))])

    def _is_logarithm(self, operand: Operand) -> bool:
        source = self._builder.source(operand)
        return source is not None and source.operation.name == "log"

    def _replaced(self, listing: Listing, place: int, steps: list[Step]) -> Listing:
        def change(*operands: Operand) -> Operand:
            start = operands[-1] if isinstance(operands[0], float) else operands[0]
            return functools.reduce(self._step, steps, start)

        self._builder = Builder(self._n_columns)
        return self._builder.replace(listing, place, change)

    def _change(self, operand: Operand) -> Operand:
        source = self._builder.source(operand)
        draw = self._random.random()
        if isinstance(operand, float):
            if draw < 0.3:
                return self._piece()
            if not is_free(operand):
                return FRESH
            nearest = round(2 * operand) / 2 if abs(operand) < 6 else 1.0
            return nearest if draw < 0.7 else self._random.choice((1.0, -1.0))
        if source is not None and draw < 0.3:
            inner = self._random.choice(
                [each for each in source.operands if isinstance(each, int)] or [operand]
            )
            return self._grow(inner, self._random.choice((0, 0, 1, 1, 2)))
        if draw < 0.36:
            return self._piece()
        return (
            self._join(operand) if draw < 0.55 else self._grow(operand, self._random.choice((1, 1, 1, 1, 2)))
        )

    def _change_terms(self, listing: Listing) -> list[Operand]:
        builder = self._builder
        draw = self._random.random()
        terms = builder.copy(listing)
        place = self._random.randrange(len(terms))
        if draw < 0.25 and len(terms) > 1:
            return terms[:place] + terms[place + 1 :]
        if draw < 0.5 and len(terms) > 1 and "add" in self._joins:
            # Two terms become one, with equal weights or inside something more.
            first = terms.pop(place)
            second = terms.pop(self._random.randrange(len(terms)))
            if "subtract" in self._joins and self._sometimes(0.4):
                return [*terms, builder.write("subtract", first, second)]
            total = builder.write("add", first, self._scaled(second))
            return [*terms, self._join(total) if self._sometimes(0.5) else self._grow(total, 1)]
        if draw < 0.75:
            copies = range(self._random.choice((1, 1, 2)))
            return [*terms, *(builder.copy(listing, self._write_afresh)[place] for _ in copies)]
        if draw < 0.82:
            return [*terms, INTERCEPT]
        if self._scales and self._sometimes(0.7):
            return [*terms, self._scale()]
        # Beside a logarithm, another one is a further factor of exp(y).
        piece = self._piece()
        return [*terms, builder.write("log", piece) if self._is_logarithm(terms[place]) else piece]

    def _write_afresh(self, operation: Operation, *operands: Operand) -> Operand:
        return self._builder.write(operation, *(FRESH if is_free(each) else each for each in operands))

    def _scaled(self, operand: Operand) -> Operand:
        return FRESH if isinstance(operand, float) else self._builder.write("multiply", operand, FRESH)

    def _join(self, operand: Operand) -> Operand:
        name = self._random.choices(self._joins, self._join_shares)[0]
        other = self._piece()
        if name == "add":
            other = self._scaled(other)
        swapped = name == "divide" and self._sometimes(0.3)
        return self._builder.write(name, *((other, operand) if swapped else (operand, other)))

    def _piece(self) -> Operand:
        """A column, a dimensionless group or a part of the formula, after a few steps."""
        n_written = len(self._builder.instructions)
        if n_written and self._sometimes(0.15):
            return self._grow(self._n_columns + self._random.randrange(n_written), self._random.randint(0, 1))
        start: Operand = self._column()
        if self._groups and self._sometimes(0.7):
            power = self._random.choice((1.0, -1.0))
            start = self._product(self._random.choice(self._groups), power)
        return self._grow(start, self._random.choice((0, 0, 0, 1, 1, 1, 2, 2, 3)))

    def _scale(self) -> Operand:
        """A product of columns that has the target's unit."""
        scale = self._random.choice(self._scales)
        return self._builder.simplified("power", self._product(scale, 1.0), scale.power)

    def _product(self, product: Product, sign: float) -> Operand:
        return self._builder.ratio(
            (self._builder.simplified("power", column, abs(exponent)), sign * exponent > 0)
            for column, exponent in product.factors.items()
        )

    def _grow(self, operand: Operand, count: int) -> Operand:
        return self._follow(operand, self._random.choices(self._steps, self._step_shares, k=count))

    def _follow(self, operand: Operand, steps: list[Step]) -> Operand:
        for name, pattern in steps:
            # Far from zero, a square shows nothing new until it has a centre.
            if name == "square" and "add" in self._joins and self._sometimes(0.5):
                operand = self._builder.write("add", operand, FRESH)
            # A sum of reciprocals is as common as a plain one, and no single step leads towards it.
            in_reciprocal = name in ("add", "subtract") and "divide" in self._joins and self._sometimes(0.4)
            operand = self._builder.write("divide", 1.0, operand) if in_reciprocal else operand
            operand = self._step(operand, (name, pattern))
            operand = self._builder.write("divide", 1.0, operand) if in_reciprocal else operand
        return operand

    def _step(self, operand: Operand, step: Step) -> Operand:
        name, pattern = step
        *before, last = PARTS.get(name, [name])
        for inner in before:
            operand = self._builder.write(inner, operand)
        return self._builder.write(last, *(operand if each is ITSELF else each for each in pattern))

    def _column(self) -> int:
        return self._random.randrange(self._n_columns)

    def _sometimes(self, chance: float) -> bool:
        return self._random.random() < chance
