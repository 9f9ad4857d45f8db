"""The best program of each size, and the choice among them. Only training rows are used."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from stepswarm.envs.programs.admission import has_pole, is_sound
from stepswarm.envs.programs.criterion import TIE, Complexity, correlation_saving, fitting_length
from stepswarm.envs.programs.data import Data
from stepswarm.envs.programs.estimation import Estimator, estimate, model_of, round_to
from stepswarm.envs.programs.fitting.constants import EXACT, fit_constants, solve
from stepswarm.envs.programs.fitting.dimensions import dimension_numbers
from stepswarm.envs.programs.fitting.heads import fit_head
from stepswarm.envs.programs.fitting.units import with_scales
from stepswarm.envs.programs.fitting.views import View, look
from stepswarm.envs.programs.listing import Listing
from stepswarm.envs.programs.noise import Noise, likeliest_noise
from stepswarm.envs.programs.operations import LARGEST
from stepswarm.envs.programs.program import Program, row_losses, spread
from stepswarm.envs.programs.snapping import tidy
from stepswarm.envs.programs.uncertainty import FIXED
from stepswarm.planner.support.arrays import Floats

LEAST_PRICE = 0.001
MOST_EVIDENCE = 10_000  # In rows. With more, a flaw that no one could see would buy another term.
FRAGILE_LENGTH = 20.0
N_FINALISTS = 12  # Formulas whose constants are snapped before the choice.
NEAR = 20.0  # How far behind the best they may be.
N_PROBES = 2048
NEW_WEIGHTS = 0.1  # The scatter in ln(weight) at which a change of the weights is worth rating all again.


class Candidate(NamedTuple):
    """A program with its loss on the training rows.

    Attributes:
        loss: The share of weighted variance that it leaves unexplained, or its cross-entropy.
    """

    program: Program
    loss: float


class Entry(NamedTuple):
    """
    Attributes:
        n_even: How many rows of evenly sized errors would tell as much as its own.
        deviance: With classes, that of its head; or else the `fitting_length` of its constants.
        fragile: 1 if it is undefined or wild next to the data, and 3 if it has a pole among the rows.
        saving: The `correlation_saving` of its errors, with the rows sorted by their columns.
    """

    program: Program
    loss: float
    n_even: float
    complexity: Complexity
    deviance: float = 0.0
    fragile: int = 0
    saving: float = 0.0

    @property
    def listing(self) -> Listing:
        return self.program._listing


class Front:
    """Rates listings on `data`, and keeps the best of each size by the criterion.

    Args:
        everywhere: (columns, rows) on which a program has to be defined.
        admits: Whether a listing keeps to the user's limits.

    Attributes:
        data: With the weights that `noise` gives the rows.
        deadline: On `time.perf_counter`. After it, a fit of classes stops where it is.
    """

    def __init__(
        self, data: Data, everywhere: Floats, admits: Callable[[Listing], bool], rng: np.random.Generator
    ) -> None:
        self._given = data
        self._everywhere = everywhere
        self._admits = admits
        self._entries: dict[int, Entry] = {}
        self._order = np.lexsort(data.columns[2::-1])
        self._finalists: list[Entry] = []
        self.deadline = math.inf
        self.noise = Noise()
        self._weigh(data.row_weights)
        self.n_independent = min(
            data.take(np.arange(min(data.n_rows, 2 * MOST_EVIDENCE))).n_independent(), MOST_EVIDENCE
        )
        # Points between rows, and a little beyond them. A column of few values has nothing in between.
        first, second = (data.columns[:, rng.integers(data.n_rows, size=N_PROBES)] for _ in range(2))
        probes = first + 0.3 * rng.random(N_PROBES) * (second - first)
        reach = np.minimum(0.15 * abs(probes), 0.25 * np.ptp(data.columns, axis=1, keepdims=True))
        discrete = [len(np.unique(column[:N_PROBES])) <= 3 for column in data.columns]
        # All columns move the same way, since many a law ends where one column passes another.
        probes += reach * rng.uniform(-1, 1, N_PROBES)
        self._probes = np.where(np.array(discrete)[:, None], first, probes)

    @property
    def entries(self) -> list[Entry]:
        """From the smallest up: those that no smaller one matches, the choice, and its ties."""
        favoured = [self.chosen(), *self.ties()]
        return [
            entry
            for size, entry in sorted(self._entries.items())
            if _beats(entry.loss, self.bar(size - 1)) or any(entry is each for each in favoured)
        ]

    @property
    def n_even(self) -> float:
        return min(self._entries.values(), key=lambda entry: entry.loss).n_even

    @property
    def price(self) -> float:
        """What a unit of size must buy, in deviance a row, to be more than luck."""
        return max(LEAST_PRICE, (math.log(self.n_even) + 2) / self.n_even)

    def cost(self, entry: Entry) -> float:
        """The criterion: a description length, in deviance."""
        complexity = entry.complexity
        fragility = FRAGILE_LENGTH * entry.fragile
        if self.data.classes is None:
            n_rows = min(self.n_independent, self.n_even)
            # The correlation has a high price, so that a short table's misfit still counts in full.
            saving = max(0.0, n_rows * entry.saving - 4 * math.log(n_rows))
            return complexity.description_length(entry.loss, n_rows) + entry.deviance + fragility - saving
        n_inner = complexity.n_constants - len(entry.listing.terms)
        # Near-separable classes leave a search much room for luck, so structure counts twice.
        return entry.deviance + 2 * complexity.length + n_inner * math.log(self.data.n_rows) + fragility

    def chosen(self) -> Entry:
        """By the criterion; but of exact fits, the smallest."""
        entries = [entry for _, entry in sorted(self._entries.items())]
        best = min(entries, key=self.cost)
        if best.loss >= EXACT or self.data.classes is not None:
            return best
        return next(entry for entry in entries if entry.loss < EXACT and self.cost(entry) < math.inf)

    def ties(self) -> list[Entry]:
        """The other entries that the data supports about as well as the choice."""
        best = self.chosen()
        others = (
            entry
            for _, entry in sorted(self._entries.items())
            if abs(entry.loss / (best.loss + EXACT) - 1) > 1e-4
        )
        return [entry for entry in others if best.loss >= EXACT and self.cost(entry) < self.cost(best) + TIE]

    def cheapest(self, price: float) -> Entry:
        """The best if each unit of size costs `price`, in deviance a row."""

        def cost(entry: Entry) -> float:
            deviance = math.log(entry.loss + EXACT) if self.data.classes is None else 2 * entry.loss
            return deviance + price * (entry.program.size + 4 * entry.fragile)

        return min(self._entries.values(), key=cost)

    def bar(self, size: int) -> float:
        """The loss to beat at `size`."""
        return min((entry.loss for other, entry in self._entries.items() if other <= size), default=math.inf)

    def offer(self, listing: Listing) -> None:
        if self._admits(listing) and (entry := rate(listing, self.data, self.deadline)) is not None:
            self._consider(entry)

    def snap(self, most: int) -> None:
        """Let the `most` leading formulas compete with their constants at the simple values that fit."""
        for entry in self._finalists[:most]:
            if not self._is_finalist(entry):
                continue
            before = model_of(entry.program)
            estimator = Estimator(self.data, "absolute", before)
            after = estimator.snapped(estimator.model, rise=0.0)
            estimator.model = tidy(after)
            n_snapped = len(before.values) - len(after.values)
            if n_snapped and self._admits(estimator.model.listing):
                values = after.numbers[np.equal(after.places, FIXED) & np.not_equal(before.places, FIXED)]
                program, loss = score(estimator.program(), self.data)
                self._consider(
                    Entry(program, loss, entry.n_even, entry.complexity.snapped(n_snapped, values))
                )

    def _is_finalist(self, entry: Entry) -> bool:
        if self.data.classes is not None or entry.loss < EXACT:
            return False
        bars = [self.cost(each) for each in self._finalists]
        return not bars or self.cost(entry) <= min([min(bars) + NEAR, *bars[N_FINALISTS - 1 :]])

    def _has_place(self, entry: Entry) -> bool:
        size = entry.listing.size
        # The margin keeps rounding from passing for progress.
        if size in self._entries and not self.cost(entry) < self.cost(self._entries[size]) - 0.01:
            return False
        # The first, a constant, is always there to fall back on.
        return _beats(entry.loss, self.bar(size)) or self.cost(entry) < self.cost(self.chosen()) + TIE

    def _consider(self, entry: Entry) -> None:
        listing = entry.listing
        if entry.complexity.n_constants >= max(2, self.n_independent):
            return
        has_errors = self.data.classes is None and entry.loss >= EXACT
        if has_errors:
            errors = entry.program._outputs(self.data.columns)[0] - self.data.targets[0]
            entry = entry._replace(saving=correlation_saving((errors * self.data.row_weights)[self._order]))
        if not self._has_place(entry) and not self._is_finalist(entry):
            return
        if has_errors:
            entry = entry._replace(deviance=fitting_length(model_of(entry.program), self.data))
        outputs = entry.program._outputs(self._probes)
        targets = self.data.targets
        bound = 10 * np.ptp(targets) + abs(targets).max() if self.data.classes is None else LARGEST
        is_tame = abs(outputs).max() <= bound * (1 + 1e-9)
        entry = entry._replace(fragile=3 if has_pole(listing, self.data.columns) else int(not is_tame))
        has_place = self._has_place(entry)
        is_finalist = self._is_finalist(entry)
        if not (has_place or is_finalist) or not is_sound(listing, self._everywhere):
            return
        if has_place:
            self._entries[listing.size] = entry
        if is_finalist:
            # The same loss means the same function, however it is written.
            ranked = sorted([*self._finalists, entry], key=self.cost, reverse=True)
            distinct = {f"{each.loss:.3e}": each for each in ranked}
            self._finalists = sorted(distinct.values(), key=self.cost)[:N_FINALISTS]

    def review_noise(self, loss: str) -> bool:
        """Weigh the rows as the best formulas' errors suggest. Returns whether that changed the weights.

        The ties have a say, since a formula that neglects the small values makes its errors look even.
        """
        given = self._given.row_weights
        targets = self._given.targets[0]

        def judged(entry: Entry) -> tuple[float, Noise, Floats]:
            predictions = entry.program._outputs(self.data.columns)[0]
            noise = likeliest_noise(loss, predictions, targets, given)
            deviance = noise.deviance(predictions, targets, given) + noise.price
            return deviance + entry.complexity.length + TIE * entry.complexity.n_constants, noise, predictions

        _, noise, predictions = min(map(judged, [self.chosen(), *self.ties()]), key=lambda each: each[0])
        weights = noise.weights(predictions, targets, given)
        if np.log(weights / self.data.row_weights).std() < NEW_WEIGHTS:
            return False
        self.noise, entries, self._entries = noise, sorted(self._entries.items()), {}
        self._finalists = []
        self._weigh(weights)
        for _, entry in entries:
            self.offer((fit_constants(entry.listing, self.view) or entry).listing)
        return True

    def _weigh(self, weights: Floats) -> None:
        self.data = self._given._replace(weights=weights / weights.max())
        self.view = look("sum", self.data.columns, self.data.targets, weights=self.data.weights)


def _beats(loss: float, bar: float) -> bool:
    return (loss + EXACT) * (1 + 1e-3) < bar + EXACT


def rate(listing: Listing, data: Data, deadline: float, start: Program | None = None) -> Entry | None:
    """`listing` with the best readout for `data`, or None if it is undefined there.

    With classes, the fit goes from the weights of `start` until it converges or `deadline` has passed.
    """
    design = View("sum", data.columns, data.targets, data.row_weights).design(listing)
    if (solution := solve(design, data.targets * data.row_weights)) is None:
        return None
    head = None
    if data.classes is not None:
        head = fit_head(design, data.targets, deadline, None if start is None else start._weights)
    program = Program(data.names, data.target, data.classes, listing, (head or solution).weights)
    known = dimension_numbers(data.dimensions)
    complexity = Complexity.of(listing, known)
    if head is not None:
        loss = float(row_losses(head.weights.T @ design, data).mean())
        return Entry(program, loss, data.n_rows, complexity, head.deviance)
    with np.errstate(all="ignore"):
        losses = np.square(solution.weights.T @ design - data.targets * data.row_weights)
        n_even = np.nan_to_num(3 / np.square(losses / losses.sum()).sum(), nan=data.n_rows)
    loss = float(losses.mean()) / spread(data)
    # An inexact fit gains nothing by the luck of its units.
    if loss >= EXACT:
        complexity = max(complexity, Complexity.of(with_scales(listing, known), known))
    return Entry(program, loss, min(data.n_rows, max(50.0, float(n_even))), complexity)


def refit(program: Program, data: Data, loss: str, deadline: float = math.inf) -> Program:
    """The same formula, with its numbers fitted to `data`. It must be defined on all of those rows."""
    if data.classes is None:
        return estimate(program, data, loss)
    entry = rate(program._listing, data, deadline, program)
    assert entry is not None
    return with_few_digits(entry.program, data).program


def score(program: Program, data: Data) -> Candidate:
    unit = spread(data) if data.classes is None else 1.0
    return Candidate(program, float(row_losses(program._outputs(data.columns), data).mean()) / unit)


def with_few_digits(program: Program, data: Data) -> Candidate:
    """Round every number as far as the loss allows, so that the printed formula is the program itself."""
    listing = program._listing
    most = 1.0005 * score(program, data).loss + 1e-3 * EXACT
    for digits in (*range(4, 16), 17):
        # A simple constant has too few digits to change.
        shorter = listing.with_constants(round_to(listing.constants, digits))
        weights = round_to(program._weights, digits)
        rounded = score(Program(data.names, data.target, data.classes, shorter, weights), data)
        if rounded.loss <= most:
            break
    return rounded
