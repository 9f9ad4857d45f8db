"""Rounds that judge each formula with all of its constants fitted.

The swarm tries instructions far faster, but with their constants as drawn, so it cannot see a law whose
shape hangs on one: a peak's centre, or a half-saturation. Here each candidate is a mutation of an earlier
one, fitted from several starts and ranked by the criterion.
"""

import heapq
import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass

import numpy as np

from stepswarm.envs.programs.criterion import Complexity
from stepswarm.envs.programs.fitting.dimensions import dimension_numbers
from stepswarm.envs.programs.fitting.solver import CODES, COS, SIN, fit_tape, record
from stepswarm.envs.programs.fitting.units import is_free, with_scales
from stepswarm.envs.programs.fitting.views import View, look
from stepswarm.envs.programs.listing import Listing
from stepswarm.envs.programs.search.mutations import Mutator
from stepswarm.planner.support.arrays import Floats

CANDIDATES = 400  # In a round.
PARENTS = 40
INVENTED_SHARE = 0.2
STARTS, STEPS = 6, 10
# Formulas compete with those of as many constants and a like length. On precise data, contrived ones would
# else crowd out the plain ones from which the law is one step away.
MOST_KEPT, LIKE_LENGTH = 10, 5.0
MOST_CONSTANTS = 14
PROMISING = 15.0  # A candidate this near the best with as many constants is fitted to the end.


@dataclass
class Member:
    listing: Listing
    loss: float
    cost: float
    n_children: int = 0
    is_new: bool = True
    is_expanded: bool = False  # Whether all its neighbours have been judged.


class Refinement:
    """A pool of formulas over some of the data's columns.

    Args:
        columns: Those that formulas may read, of `n_columns`.
        dimensions: As in `Data`.
        admits: Whether a listing over all the columns may be a result.
    """

    def __init__(
        self,
        n_columns: int,
        columns: list[int],
        names: Collection[str],
        dimensions: Floats | None,
        admits: Callable[[Listing], bool],
        rng: np.random.Generator,
    ) -> None:
        self._n_columns = n_columns
        self.columns = columns
        self._admits = admits
        self._rng = rng
        dimensions = None if dimensions is None else dimensions[[*columns, -1]]
        self._known = dimension_numbers(dimensions)
        self._mutator = Mutator(len(columns), names, dimensions, int(rng.integers(2**62)))
        self._pool: dict[tuple[int, int], list[Member]] = defaultdict(list)
        self._tries: Counter[bytes] = Counter()

    @staticmethod
    def compile() -> None:
        """Run the solver once, so that compiling or loading it takes no time from a search."""
        line = record(Listing(1, (), (0,)), [])
        view = look("sum", np.ones((1, 2)), np.ones((1, 2)))
        fit_tape(line, view, np.zeros((1, 1, 0)), np.random.default_rng(0), 1, 1.0)

    def look_at(self, view: View, n_rows: float) -> None:
        """Judge in `view` from now on, where the rows are worth `n_rows`."""
        self._view = view._replace(columns=view.columns[self.columns])
        self._n_rows = n_rows
        members = [member for group in self._pool.values() for member in group]
        self._pool.clear()
        self._tries = Counter(dict.fromkeys(self._tries, 1))
        for member in members:
            self._judge(member.listing, member.n_children)

    def adopt(self, listing: Listing) -> None:
        """Add a listing over all the columns, if the solver can take it."""
        known = all(operation.name in CODES for operation, _ in listing.instructions)
        if known and set(listing.used_columns) <= set(self.columns):
            places = {column: place for place, column in enumerate(self.columns)}
            self._judge_new(listing.moved(map(places.get, range(self._n_columns)), len(self.columns)))

    def run(self, is_over: Callable[[], bool]) -> list[Listing]:
        """One round. Returns the new leaders among the formulas with each number of constants."""
        waiting = [each for group in self._pool.values() for each in group if not each.is_expanded]
        # At a dearer size, so that plain formulas have their turn too.
        price = self._n_rows * self._rng.random() ** 2 / 2
        for member in heapq.nsmallest(1, waiting, key=lambda each: each.cost + price * each.listing.size):
            member.is_expanded = True
            for neighbour in self._mutator.neighbours(member.listing):
                self._judge_new(neighbour)
        for _ in range(CANDIDATES // PARENTS):
            if is_over():
                break
            for parent in self._parents():
                if parent is None:
                    self._judge_new(self._mutator.invent())
                else:
                    parent.n_children += 1
                    self._judge_new(self._mutator.mutate(parent.listing))
        lowest = math.inf
        leaders = []
        for _, keys in itertools.groupby(sorted(self._pool), key=lambda key: key[0]):
            alike = [member for key in keys for member in self._pool[key]]
            for member in heapq.nsmallest(2, alike, key=lambda each: each.cost):
                if member.is_new and member.cost < lowest + PROMISING:
                    leaders.append(member.listing)
                    member.is_new = False
                lowest = min(lowest, member.cost)
        for leader in leaders:
            for limit in self._mutator.limits(leader):
                self._judge_new(limit)
        return list(map(self._widened, leaders))

    def _parents(self) -> list[Member | None]:
        """The best are likeliest, overall and among their like, and less so with each child."""
        members = [(rank, each) for group in self._pool.values() for rank, each in enumerate(group)]
        if not members:
            return [None] * PARENTS
        ranks, costs, counts = np.array([(rank, each.cost, each.n_children) for rank, each in members]).T
        sizes, lengths = np.array([key for key, group in self._pool.items() for _ in group]).T
        beyond = np.maximum(sizes - sizes[costs.argmin()], 0)
        plain = 0.4**beyond * 0.55 ** np.maximum(lengths - 1, 0) / (2 + ranks)
        best = 1 / (2 + costs.argsort().argsort()) ** 1.2
        shares = (best / best.sum() + plain / plain.sum()) / (1 + counts / 40)
        chosen = self._rng.choice(len(members), PARENTS, p=shares / shares.sum())
        invented = self._rng.random(PARENTS) < INVENTED_SHARE
        return [None if fresh else members[index][1] for index, fresh in zip(chosen, invented, strict=True)]

    def _judge_new(self, listing: Listing) -> None:
        self._judge(with_scales(listing, self._known))

    def _judge(self, listing: Listing, n_children: int | None = None) -> None:
        """Fit and rank a candidate; or with `n_children`, a member again, from where it was."""
        complexity = Complexity.of(listing, self._known)
        constants = listing.constants
        if (
            complexity.n_constants > MOST_CONSTANTS
            or complexity.description_length(1, self._n_rows) == math.inf
        ):
            return
        free = [place for place, value in enumerate(constants) if is_free(value)]
        tape = record(
            listing, [free.index(place) if place in free else -1 for place in range(len(constants))]
        )
        start = tape.numbers[: len(free)]
        if n_children is None:
            key = tape.code.tobytes() + tape.terms.tobytes() + tape.numbers[len(free) :].tobytes()
            # Another try may draw a better start: the likelier, the more constants there are.
            if self._rng.random() * (1 + 6 / (1 + len(free))) ** self._tries[key] > 1:
                return
            self._tries[key] += 1 if free else 9
            # A frequency has many more local minima than other constants.
            waves = ((tape.code[:, 0] == SIN) | (tape.code[:, 0] == COS)).any()
            starts = np.full((2, STARTS * (5 if waves else 1) if free else 1, len(free)), np.nan)
            starts[0] = start
        else:
            starts = start[None, None].copy()
        loss, found, _ = fit_tape(tape, self._view, starts, self._rng, STEPS, 1e-2)
        group = self._pool[complexity.n_constants, int(complexity.length / LIKE_LENGTH)]
        cost = complexity.description_length(loss, self._n_rows)
        if not loss < math.inf or (len(group) == MOST_KEPT and cost > group[-1].cost + PROMISING):
            return
        loss, found, _ = fit_tape(tape, self._view, found[None, None], self._rng, 4 * STEPS, 1e-6)
        for place, value in zip(free, found.tolist(), strict=True):
            constants[place] = value
        listing = listing.with_constants(constants)
        cost = Complexity.of(listing, self._known).description_length(loss, self._n_rows)
        member = Member(listing, loss, cost, n_children or 0)
        if len(group) == MOST_KEPT and cost > group[-1].cost:
            return
        # The same loss means the same function, however it is written.
        low = (1 - 1e-4) * loss
        high = (1 + 1e-4) * loss
        twins = [each for others in self._pool.values() for each in others if low <= each.loss <= high]
        if any(each.cost < cost + 0.1 for each in twins) or not self._admits(self._widened(member.listing)):
            return
        for others in self._pool.values() if twins else ():
            others[:] = [each for each in others if not any(each is twin for twin in twins)]
        group[:] = heapq.nsmallest(MOST_KEPT, [*group, member], key=lambda each: each.cost)

    def _widened(self, listing: Listing) -> Listing:
        return listing.moved(self.columns, self._n_columns)
