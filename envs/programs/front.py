"""The best program of each size, and the choice among them. Only training rows are used."""

import math
import time
from typing import NamedTuple

import numpy as np

from stepswarm.envs.programs.data import Data
from stepswarm.envs.programs.fitting.constants import EXACT, fit_constants, solve
from stepswarm.envs.programs.fitting.heads import NEWTON_STEPS, fit_logits
from stepswarm.envs.programs.fitting.views import View, look
from stepswarm.envs.programs.listing import Listing, is_simple
from stepswarm.envs.programs.operations import LARGEST
from stepswarm.envs.programs.program import Program, row_losses, spread
from stepswarm.planner.support.arrays import Floats

LEAST_PRICE = 0.001
FRAGILE_SIZE = 4  # Counted against a program that is undefined, or wild, right next to the data.
N_PROBES = 2048
QUICK_NEWTON = 2e7  # Multiplications in a step of Newton's method, below which the clock is not read.


class Candidate(NamedTuple):
    """A program with its loss on the training rows.

    Attributes:
        loss: The share of variance that it leaves unexplained, or its cross-entropy.
    """

    program: Program
    loss: float


class Entry(NamedTuple):
    """`n_even` is how many rows of evenly sized errors would tell as much as its own."""

    program: Program
    loss: float
    n_even: float
    fragile: bool = False

    @property
    def listing(self) -> Listing:
        return self.program._listing


class Front:
    """Rates listings on `data`, and keeps those that no smaller one matches.

    Args:
        everywhere: (columns, rows) on which a program has to be defined.

    Attributes:
        deadline: On `time.perf_counter`. After it, a fit of classes stops where it is.
    """

    def __init__(self, data: Data, everywhere: Floats, max_size: int, rng: np.random.Generator) -> None:
        self.data, self._everywhere, self._max_size = data, everywhere, max_size
        self._entries: dict[int, Entry] = {}
        self.deadline = math.inf
        # Points between rows, and a little beyond them. A column of few values has nothing in between.
        first, second = (data.columns[:, rng.integers(data.n_rows, size=N_PROBES)] for _ in range(2))
        probes = (first + 0.3 * rng.random(N_PROBES) * (second - first)) * rng.uniform(
            0.85, 1.15, first.shape
        )
        discrete = [len(np.unique(column[:N_PROBES])) <= 3 for column in data.columns]
        self._probes = np.where(np.array(discrete)[:, None], first, probes)

    @property
    def entries(self) -> list[Entry]:
        """From the smallest to the most accurate."""
        return [self._entries[size] for size in sorted(self._entries)]

    @property
    def price(self) -> float:
        """What a unit of size must buy, in deviance a row, to be more than luck."""
        n_even = self.entries[-1].n_even
        return max(LEAST_PRICE, (math.log(n_even) + 2) / n_even)

    def best(self, price: float | None = None) -> Entry:
        price, n_rows = price or self.price, self.data.n_rows

        def cost(entry: Entry) -> float:
            size = entry.program.size
            deviance = math.log(entry.loss + EXACT) if self.data.classes is None else 2 * entry.loss
            # With nearly as many parts as there are rows, anything fits.
            return deviance + price * (size + FRAGILE_SIZE * entry.fragile) * n_rows / max(
                n_rows - size, 1e-9
            )

        return min(self.entries, key=cost)

    def bar(self, size: int) -> float:
        """The loss to beat at `size`."""
        return min((entry.loss for other, entry in self._entries.items() if other <= size), default=math.inf)

    def offer(self, listing: Listing) -> None:
        size = listing.size
        if size > self._max_size or (entry := rate(listing, self.data, self.deadline)) is None:
            return
        # The margin keeps rounding from passing for progress.
        if not (entry.loss + EXACT) * (1 + 1e-3) < self.bar(size) + EXACT:
            return
        registers = range(listing.n_columns, listing.n_columns + len(listing.instructions))
        if not all(
            abs(values).max() < LARGEST
            for values in listing._replace(terms=tuple(registers)).run(self._everywhere)
        ):
            return
        outputs, targets = entry.program._outputs(self._probes), self.data.targets
        bound = 10 * np.ptp(targets) + abs(targets).max() if self.data.classes is None else LARGEST
        self._entries = {
            other: kept
            for other, kept in self._entries.items()
            if other < size or (other > size and kept.loss < entry.loss)
        } | {size: entry._replace(fragile=not abs(outputs).max() <= bound)}


def rate(listing: Listing, data: Data, deadline: float, start: Program | None = None) -> Entry | None:
    """`listing` with the best readout for `data`, or None if it is undefined there.

    With classes, the fit goes from the logits of `start` until it converges or `deadline` has passed.
    """
    design = View("sum", data.columns, data.targets, np.ones(data.n_rows)).design(listing)
    solution = solve(design, data.targets)
    if solution is not None and data.classes is not None:
        basis, entropy = np.ascontiguousarray(solution.basis), math.inf
        if len(basis) == 0:
            return None
        logits = np.zeros_like(data.targets) if start is None else start._outputs(data.columns)
        at_once = NEWTON_STEPS if data.n_rows * (len(basis) * len(logits)) ** 2 < QUICK_NEWTON else 1
        for _ in range(NEWTON_STEPS // at_once):
            before, (logits, entropy) = entropy, fit_logits(basis, data.targets, logits, at_once)
            if abs(before - entropy) < 1e-6 or time.perf_counter() > deadline:
                break
        solution = solve(design, logits)
    if solution is None:
        return None
    program = Program(data.names, data.target, data.classes, listing, solution.weights)
    with np.errstate(all="ignore"):
        losses = row_losses(solution.weights.T @ design, data)
        if data.classes is not None:
            return Entry(program, float(losses.mean()), data.n_rows)
        n_even = np.nan_to_num(3 / np.square(losses / losses.sum()).sum(), nan=data.n_rows)
    return Entry(program, float(losses.mean()) / spread(data), min(data.n_rows, max(50.0, float(n_even))))


def refit(program: Program, data: Data, deadline: float = math.inf) -> Candidate:
    """The same formula, with its numbers fitted to `data`. It must be defined on all of those rows."""
    listing = program._listing
    if data.classes is None and (fit := fit_constants(listing, look("sum", data.columns, data.targets))):
        listing = fit.listing
    entry = rate(listing, data, deadline, program)
    assert entry is not None
    return with_few_digits(entry, data)


def with_few_digits(entry: Entry, data: Data) -> Candidate:
    """Round every number as far as the loss allows, so that the printed formula is the program itself."""
    program, listing = entry.program, entry.listing
    unit = spread(data) if data.classes is None else 1.0
    for digits in (*range(4, 16), 17):
        constants = [
            value if is_simple(value) else float(f"{value:.{digits}g}") for value in listing.constants
        ]
        weights = np.array([[float(f"{value:.{digits}g}") for value in row] for row in program._weights])
        rounded = Program(data.names, data.target, data.classes, listing.with_constants(constants), weights)
        loss = float(row_losses(rounded._outputs(data.columns), data).mean()) / unit
        if loss <= 1.0005 * entry.loss + 1e-3 * EXACT:
            break
    return Candidate(rounded, loss)
