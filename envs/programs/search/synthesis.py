"""The search for a formula: round after round of the swarm, each in another view of a few rows.

A round starts from nothing or from one of the best programs so far. What it finds has its constants
fitted on more rows, is cut down to what pays, and is offered to the front. Between those, rounds of
`refinement` mutate formulas with all their constants fitted.
"""

import math
import time
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from stepswarm.envs.programs.admission import Nesting, is_sound, nests_within, read_nesting
from stepswarm.envs.programs.data import Data, unit_rows
from stepswarm.envs.programs.fitting.constants import EXACT, fit_constants, fit_readout, loosen, simplify
from stepswarm.envs.programs.fitting.views import NEEDS, RATES, View, look, write_out
from stepswarm.envs.programs.front import Candidate, Front, refit, score, with_few_digits
from stepswarm.envs.programs.listing import INTERCEPT, Instruction, Listing
from stepswarm.envs.programs.noise import check_loss
from stepswarm.envs.programs.operations import BUILT_IN, Repertoire, read_operations
from stepswarm.envs.programs.program import Program
from stepswarm.envs.programs.search.refinement import Refinement
from stepswarm.envs.programs.search.rounds import Rounds
from stepswarm.envs.programs.search.simulator import CAPACITY
from stepswarm.planner import Settings
from stepswarm.planner.support.arrays import Floats, Integers
from stepswarm.planner.support.checks import check_integer, check_real, check_seed
from stepswarm.planner.support.errors import UserValueError

OPERATIONS = ("arithmetic", "powers", "trigonometry", "exponentials")
MAX_SIZE = 40
RATED_ROWS = 4096  # Until the end, when all rows are.
GRACE = 0.2  # Of the time limit: what the last fit of classes, on all rows, may add to it.
NEWTON_RATE = 2e9  # A cautious guess at the multiplications a second in that fit.
ROUND_ROWS = 40
ROUND_COLUMNS = 12
LINEAR_COLUMNS = 64
LINK_SHARES = {"sum": 3.0, "product": 4.0, "root": 0.7, "reciprocal": 0.7}
LINK_SHARES |= dict.fromkeys(("logarithms", *RATES), 0.15)
WIDEST_LOGARITHM = 50.0  # The range of a target whose exponential is worth searching.
PRICES = (0.1, 0.6)  # The range of a round's price for size.
SEEDED_SHARE = 0.4
RELATIVE_SHARE = 0.6  # Of rounds that weigh errors relative to y, so that small values count too.
REFINED_ROWS = 200
REFINED_SHARES = {1: 0.9, 2: 0.6, 3: 0.25}  # Of rounds, by the number of columns. With more, fewer.
WIDE_SHARE = 0.08


class Findings(NamedTuple):
    """`front` has the best program of each size, from the smallest up. `chosen` and `ties` are among them."""

    chosen: Candidate
    front: list[Candidate]
    ties: list[Candidate]


class Synthesis:
    """A search on the training rows `data`. The same seed gives the same rounds in the same order.

    Args:
        everywhere: (columns, rows) on which a formula has to be defined. By default, the training rows.

    Attributes:
        n_rounds: Rounds run so far.
    """

    def __init__(
        self,
        data: Data,
        *,
        operations: Repertoire = OPERATIONS,
        max_size: int = MAX_SIZE,
        nesting: Nesting | None = None,
        loss: str = "auto",
        seed: int | None = None,
        settings: Settings | None = None,
        everywhere: Floats | None = None,
    ) -> None:
        self._data = data
        self._rng = np.random.default_rng(check_seed(seed))
        self._max_size = check_integer("max_size", max_size, minimum=1, maximum=200)
        repertoire = tuple({each.name: each for each in read_operations(operations)}.values())
        self._operations = BUILT_IN | {operation.name: operation for operation in repertoire}
        self._names = {operation.name for operation in repertoire}
        self._nesting = read_nesting(nesting, set(self._operations))
        self._loss = check_loss(loss, data)
        self._rounds = Rounds(repertoire, settings or Settings(), self._rng)
        self._sample = data.take(np.sort(self._rng.permutation(data.n_rows)[:RATED_ROWS]))
        self._varied = np.flatnonzero(np.ptp(self._sample.columns, axis=1) > 0)
        self._links = self._usable_links()
        self._everywhere = data.columns if everywhere is None else everywhere
        self.front = Front(self._sample, self._everywhere, self._admits, self._rng)
        self.front.offer(Listing(len(data.columns), (), (INTERCEPT,)))
        self._refinement: Refinement | None = None
        self._adopted: set[Program] = set()
        self._reviewed: list[Program] = []
        self.n_rounds = self._n_exact_rounds = self._n_refined = 0
        self._grace = 0.0
        self._review_noise()

    def adopt(self, listings: Iterable[Listing]) -> None:
        """Go on from programs of another search, if this one has their operations."""
        for listing in listings:
            if all(operation.name in self._operations for operation, _ in listing.instructions):
                own = (Instruction(self._operations[each.name], read) for each, read in listing.instructions)
                ordered = listing._replace(instructions=tuple(own))
                self._offer(ordered.moved(range(listing.n_columns), listing.n_columns), lambda: False)
        self._review_noise()

    def run(
        self,
        time_limit: float | None,
        max_rounds: int | None = None,
        *,
        stop: Callable[[], bool] = lambda: False,
        report: Callable[[float], None] = lambda seconds: None,
    ) -> Findings:
        """`search`, and then `conclude`."""
        self.search(time_limit, max_rounds, stop=stop, report=report)
        with threadpool_limits(1):
            return self.conclude()

    def search(
        self,
        time_limit: float | None,
        max_rounds: int | None = None,
        *,
        stop: Callable[[], bool] = lambda: False,
        report: Callable[[float], None] = lambda seconds: None,
    ) -> None:
        """Search until a limit is reached, `stop()` is true, or there is nothing left to gain."""
        if time_limit is None and max_rounds is None:
            raise UserValueError("time_limit and max_rounds cannot both be None")
        seconds = math.inf if time_limit is None else check_real("time_limit", time_limit, minimum=1e-6)
        most = math.inf if max_rounds is None else check_integer("max_rounds", max_rounds, minimum=0)
        # The matrices are small, and threads would only wait for each other.
        with threadpool_limits(1):
            self._rounds.compile()
            if self._sample.classes is None:
                Refinement.compile()
            start = time.perf_counter()
            self.front.deadline = start + seconds
            self._grace = GRACE * seconds

            def is_over() -> bool:
                return time.perf_counter() > start + seconds or stop()

            if not self._is_done():
                self._fit_linear(is_over)
            while self.n_rounds < most and not self._is_done() and not is_over():
                self._run_round(is_over)
                report(time.perf_counter() - start)

    @property
    def is_exact(self) -> bool:
        return self._sample.classes is None and self.front.chosen().loss < EXACT

    def _admits(self, listing: Listing) -> bool:
        return listing.size <= self._max_size and all(nests_within(listing, *rule) for rule in self._nesting)

    def _review_noise(self) -> None:
        def leaders() -> list[Program]:
            return [entry.program for entry in (self.front.chosen(), *self.front.ties())]

        if self._sample.classes is None and leaders() != self._reviewed:
            if self.front.review_noise(self._loss) and self._refinement is not None:
                self._refinement.look_at(*self._refined_view())
            self._reviewed = leaders()

    def _is_done(self) -> bool:
        """An exact fit ends the search, after some tries at a shorter one: the more, the longer it is."""
        best = self.front.chosen()
        if best.loss < EXACT and self._n_exact_rounds >= best.program.size**2 // 8:
            return True
        return len(self._varied) == 0 or not np.ptp(self._sample.targets, axis=1).any()

    def _usable_links(self) -> list[str]:
        target = self._sample.targets[0]
        nonzero = abs(target[target != 0])
        if self._sample.classes is not None or len(np.unique(nonzero)) < 3:
            return ["sum"]
        tame = nonzero.min() > 1e-50 and nonzero.max() < 1e50
        suits = dict.fromkeys(RATES, np.ptp(target) < WIDEST_LOGARITHM) | {
            "root": tame and target.min() * target.max() >= 0,
            "reciprocal": tame,
        }
        return [link for link in LINK_SHARES if suits.get(link, True) and NEEDS[link] <= self._names]

    def _fit_linear(self, is_over: Callable[[], bool]) -> None:
        """Offer the linear model and each smaller one, so that no result is worse than those."""
        columns = self._likely_columns(min(LINEAR_COLUMNS, self._sample.n_rows // 2 + 1), None)
        listing = Listing(len(self._data.columns), (), (INTERCEPT, *columns.tolist()))
        listings = []
        while len(listing.terms) > 0 and (fit := fit_readout(listing, self.front.view)) is not None:
            listings.append(listing)
            weakest = int((np.square(fit.solution.weights).sum(axis=1) / fit.solution.variances).argmin())
            listing = listing._replace(terms=listing.terms[:weakest] + listing.terms[weakest + 1 :])
        # Many classes are slow to fit, so the largest model comes first, and time may cut the rest.
        for listing in listings:
            self.front.offer(listing)
            if self._data.classes is not None and listing.size <= self._max_size and is_over():
                break

    def _likely_columns(self, count: int, seed: Listing | None, *, luck: float = 0.0) -> Integers:
        """Those that `seed` reads, and then those that go with the errors of `seed`, up to `count`."""
        if len(self._varied) <= count:
            return self._varied
        fit = fit_readout(seed or Listing(len(self._data.columns), (), (INTERCEPT,)), self.front.view)
        assert fit is not None
        columns = self._sample.columns[self._varied]
        centred = columns - columns.mean(axis=1, keepdims=True)
        centred /= abs(centred).max(axis=1, keepdims=True)
        # Squares show a column that matters without a trend: it moves the mean, or the size of the errors.
        residuals = fit.solution.residuals
        squares = np.square(centred)
        merits = _association(centred, residuals) + _association(
            squares, np.vstack([residuals, abs(residuals)])
        )
        ranks = np.log(merits + 1e-300) + luck * self._rng.gumbel(size=len(merits))
        needed = np.isin(self._varied, fit.listing.used_columns)
        return np.sort(self._varied[np.argsort(~needed * 1e6 - ranks)[: max(count, needed.sum() + 2)]])

    def _run_round(self, is_over: Callable[[], bool]) -> None:
        was_exact = self.is_exact
        n_swarms = self.n_rounds - self._n_refined
        # The swarm has the first rounds, since it finds most exact laws at once.
        refines = (
            self._sample.classes is None and "multiply" in self._names and n_swarms >= 2 and not was_exact
        )
        share = REFINED_SHARES.get(len(self._varied), WIDE_SHARE)
        # Dimensionless groups are fewer than the columns, and only refinement draws them.
        share = share if self._data.dimensions is None else max(share, REFINED_SHARES[2])
        if refines and self._n_refined + 1 <= self.n_rounds * share:
            self._refine(is_over)
            self._n_refined += 1
        else:
            self._run_swarm(n_swarms, is_over)
        self._review_noise()
        self.n_rounds += 1
        self._n_exact_rounds += was_exact

    def _refined_view(self) -> tuple[View, float]:
        count = min(REFINED_ROWS, self._sample.n_rows)
        part = self.front.data.take(np.linspace(0, self._sample.n_rows - 1, count).astype(np.int64))
        return look("sum", part.columns, part.targets, weights=part.weights), min(
            count, self.front.n_independent
        )

    def _refine(self, is_over: Callable[[], bool]) -> None:
        best = self.front.chosen().listing
        if self._refinement is None or not set(best.used_columns) <= set(self._refinement.columns):
            self._adopted.clear()
            self._refinement = Refinement(
                len(self._data.columns), self._likely_columns(ROUND_COLUMNS, best).tolist(), self._names,
                self._data.dimensions,
                lambda listing: self._admits(listing) and is_sound(listing, self._sample.columns), self._rng,
            )  # fmt: skip
            self._refinement.look_at(*self._refined_view())
        for entry in self.front.entries:
            if entry.program not in self._adopted:
                self._adopted.add(entry.program)
                self._refinement.adopt(entry.listing)
        for listing in self._refinement.run(is_over):
            self._offer(listing, is_over)

    def _offer(self, listing: Listing, is_over: Callable[[], bool]) -> None:
        """Offer it with its constants fitted on all rated rows, and cut down if it is then exact."""
        if self._sample.classes is None and (fit := fit_constants(listing, self.front.view)) is not None:
            listing = (
                simplify(fit, self.front.view, 0.1, is_over) if fit.solution.loss < EXACT else fit
            ).listing
        self.front.offer(listing)

    def _run_swarm(self, number: int, is_over: Callable[[], bool]) -> None:
        rng = self._rng
        best = self.front.chosen()
        shares = np.array([LINK_SHARES[link] for link in self._links])
        opening = [*self._links[:2][::-1], *(link for link in self._links if "log" in NEEDS[link])]
        link = opening[number] if number < len(opening) else rng.choice(self._links, p=shares / shares.sum())
        relative = self._sample.classes is None and rng.random() < RELATIVE_SHARE and len(self._links) > 1
        relative = relative and self._data.weights is None and self._loss != "robust"
        # Even errors of a logarithm are relative ones already.
        relative = relative and "log" not in NEEDS[link]
        seed = self.front.cheapest(self.front.price * 20 ** rng.random()).listing
        is_seeded = rng.random() < SEEDED_SHARE and len(seed.instructions) <= CAPACITY
        columns = self._likely_columns(ROUND_COLUMNS, seed if is_seeded else None, luck=1.0)

        # A few rows show an exact law. What is left in noisy data shows only in many.
        noisy = number > 3 and rng.random() < (0.6 if best.loss > 0.02 else 0.12)
        n_rows = (ROUND_ROWS + 8 * (len(columns) // 5)) * (rng.choice((4, 12)) if noisy else 1)
        rows = rng.permutation(self._sample.n_rows)
        rows = rows if link == "sum" or "log" in NEEDS[link] else rows[self._sample.targets[0, rows] != 0]
        few, more = (self._look(link, rows[:count], relative) for count in (n_rows, max(160, 2 * n_rows)))
        price = (
            PRICES[0] * (PRICES[1] / PRICES[0]) ** rng.random() * min(1, 1.5 * ROUND_ROWS / len(few.weights))
        )
        for listing in self._rounds.run(few, columns, price, seed if is_seeded else None, is_over):
            self._polish(listing, more, is_over)

    def _look(self, link: str, rows: Integers, relative: bool) -> View:
        part = self.front.data.take(rows)
        return look(link, part.columns, part.targets, weights=part.weights, relative=relative)

    def _polish(self, listing: Listing, view: View, is_over: Callable[[], bool]) -> None:
        """Fit and cut `listing` in its own view, and again as a formula for y if it looks good enough."""
        if (fit := fit_readout(listing, view)) is None:
            return
        price = max(self.front.price, 8 / len(view.weights))
        if fit.solution.loss > EXACT and not is_over():
            loose = fit_constants(loosen(listing, self._names), view, all_free=True, effort=20)
            if loose is not None and loose.cost(price / 2) < fit.cost(price / 2):
                fit = loose
        leads = fit.solution.loss < 3 * self.front.bar(fit.listing.size) + EXACT
        fit = simplify(fit, view, price, is_over, refit=leads)
        listing = write_out(
            fit.listing, view.link, fit.solution.weights[:, 0], self._sample.columns, self._names
        )
        if (fit := fit_readout(listing, self.front.view)) is None:
            return
        self.front.offer(listing)
        if self._data.classes is None and fit.solution.loss > 1.5 * self.front.bar(listing.size) + EXACT:
            return
        fit = fit_constants(listing, self.front.view) or fit
        # Dearer and dearer size fills in the smaller end of the front.
        for price in self.front.price * np.array([0.5, 2, 8, 32]):
            before = fit
            fit = simplify(fit, self.front.view, min(price, 2.0), is_over)
            if fit is not before or price < self.front.price:
                self.front.offer(fit.listing)

    def conclude(self) -> Findings:
        front = self.front
        data = self._data
        deadline = self.front.deadline + self._grace
        if data.n_rows > self._sample.n_rows and data.classes is None:
            front = Front(data, self._everywhere, self._admits, np.random.default_rng(0))
            for entry in self.front.entries:
                front.offer(entry.listing)
            front.review_noise(self._loss)
        # Each takes several fits, so the more rows there are, the fewer are snapped.
        front.snap(RATED_ROWS // front.data.n_rows)
        best = front.chosen().program
        candidates = {entry.program: with_few_digits(entry.program, front.data) for entry in front.entries}
        if data.classes is None:
            final = score(refit(best, data, self._loss), front.data)
            candidates[best] = final if self._admits(final.program._listing) else candidates[best]
        elif data.n_rows > front.data.n_rows:
            # Classes are slow to fit, so only the choice sees all rows, or as many as there is time for.
            cost = (len(best._weights) * len(data.targets)) ** 2 / NEWTON_RATE
            count = int(np.clip((deadline - time.perf_counter()) / cost, 0, data.n_rows))
            if count > front.data.n_rows:
                part = data.take(np.sort(np.random.default_rng(0).permutation(data.n_rows)[:count]))
                candidates[best] = score(refit(best, part, self._loss, deadline), part)
        # Snapping may have made the choice smaller.
        by_size = {each.program.size: each for each in [*candidates.values(), candidates[best]]}
        kept = [by_size[size] for size in sorted(by_size)]
        ties = [candidates[entry.program] for entry in front.ties()]
        return Findings(candidates[best], kept, [each for each in ties if each in kept])


def _association(first: Floats, second: Floats) -> Floats:
    """For each line of `first`, its largest squared correlation with a line of `second`."""
    return np.asarray(np.square(unit_rows(first) @ unit_rows(second).T).max(axis=1))
