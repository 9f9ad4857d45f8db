"""The race: successive halving on common random numbers, against an incumbent.

A race is a swarm whose walkers each carry one candidate, and roll it out from the root. Its rounds are the
swarm's epochs. After a round, the walkers of the worse candidates clone onto the better ones, so that the
last round compares the incumbent with one challenger. The incumbent wins unless beaten beyond the noise.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from stepswarm.planner.settings import sources
from stepswarm.planner.settings.context import Context
from stepswarm.planner.support.arrays import Floats, Integers

INCUMBENT = 0


@dataclass(frozen=True)
class RaceTuning:
    # Standard errors behind the incumbent, beyond which a candidate drops out at once.
    elimination_z: float = 2.5
    # Walkers in a batch, which then stays in the processor's cache.
    most_walkers: int = 4096
    # A round ends once what is left of it is under this share of its last batch.
    least_batch_share: float = 1 / 8


TUNING = RaceTuning()


class Candidates(Protocol):
    """What a race compares. The first is the incumbent.

    Attributes:
        depth: The most steps that one rollout takes.
        most_tries: Those of a candidate in one round, so that a race between equals ends.
        most_walkers: Those that a batch has room for.
    """

    depth: int
    most_tries: int
    most_walkers: int

    def __len__(self) -> int: ...

    def sample(self, numbers: Integers, n_tries: int) -> Floats:
        """(numbers, tries) the scores of those candidates. All get the same noise in each try."""

    def refine(self, gains: Floats) -> None:
        """It may add candidates, given (candidates,) the gains on the incumbent that are probably real."""


class Standings(NamedTuple):
    """How a race ended.

    Attributes:
        gains, errors: (candidates,) the mean score above the incumbent's, and its standard error.
        walkers: (walkers,) the candidate that each carries: those of the last batch, and one for each
            candidate that had dropped out. Any of `n_walkers` that the budget could not move are clones.
        last_batch: The candidates of that batch, in order.
    """

    gains: Floats
    errors: Floats
    winner: int
    walkers: Integers
    last_batch: Integers

    @property
    def values(self) -> Floats:
        """(candidates,) 0 for the winner, and less for all others, even those that lead within the noise."""
        values = np.minimum(self.gains - self.gains[self.winner], -np.finfo(np.float64).tiny)
        values[self.winner] = 0
        return np.asarray(values)


class _Gains:
    """Running sums of each candidate's score less the incumbent's, over `counts` (candidates,) tries."""

    def __init__(self, n_candidates: int, is_stochastic: bool) -> None:
        self._is_stochastic = is_stochastic
        self._totals = np.zeros((3, n_candidates))

    @property
    def counts(self) -> Floats:
        return np.asarray(self._totals[0])

    def widen(self, n_candidates: int) -> None:
        self._totals = np.hstack([self._totals, np.zeros((3, n_candidates - len(self.counts)))])

    def add(self, numbers: Integers, scores: Floats) -> None:
        gaps = scores - scores[INCUMBENT]
        self._totals[0, numbers] += gaps.shape[1]
        self._totals[1, numbers] += gaps.sum(axis=1)
        self._totals[2, numbers] += (gaps**2).sum(axis=1)

    def estimates(self) -> tuple[Floats, Floats]:
        """Means and standard errors. Under noise, a single try may be wrong by all of its size."""
        counts = np.maximum(1, self.counts)
        means = self._totals[1] / counts
        variances = np.maximum(0, self._totals[2] / counts - means**2)
        errors = np.sqrt(variances / np.maximum(1, counts - 1))
        return means, np.where(self._is_stochastic & (counts == 1), abs(means), errors)


def race(
    context: Context,
    candidates: Candidates,
    budget: int,
    switch_z: float | Floats = 0.0,
    worst_gap: float | Floats = 0.0,
    *,
    n_walkers: int | None = None,
    n_rounds: int | None = None,
) -> Standings | None:
    """Spend at most `budget` steps on finding the best of `candidates`; or None if each cannot be tried.

    Args:
        switch_z: The standard errors by which the incumbent must be beaten.
        worst_gap: A loss that may be too rare for the race to see. It counts as seen once.
        n_walkers, n_rounds: The walkers in a batch, and the rounds, if those are not left to the race.
    """
    if not 0 < len(candidates) * candidates.depth <= budget:
        return None
    stop_at = context.spent + budget
    gains = _Gains(len(candidates), context.simulator.random)
    running = np.arange(len(candidates))
    n_rounds = _count_rounds(context, candidates, budget, n_rounds)
    last_batch = running
    for rounds_left in range(n_rounds, 0, -1):
        with context.charged_to(sources.RACE):
            walkers = _run_round(context, candidates, running, gains, stop_at, rounds_left, n_walkers)
        last_batch = walkers if len(walkers) else last_batch
        if context.overdue or rounds_left == 1:
            break
        means, errors = gains.estimates()
        running = _survivors(running, means, errors, rounds_left - 1)
        if rounds_left == n_rounds and (means > errors).any():
            n_before = len(candidates)
            candidates.refine(means - errors)
            gains.widen(len(candidates))
            running = np.append(running, np.arange(n_before, len(candidates)))
        if len(running) == 1:
            break
    return _standings(gains, last_batch, switch_z, worst_gap, n_walkers)


def final_race(
    context: Context, candidates: Candidates, switch_z: float = 0.0, worst_gap: float = 0.0
) -> Standings | None:
    """The `race` whose walkers vote. It takes the rest of the budget, in the shape that the user gave."""
    settings = context.settings
    return race(
        context,
        candidates,
        context.remaining,
        switch_z,
        worst_gap,
        n_walkers=settings.n_walkers,
        n_rounds=settings.step_epochs,
    )


def _count_rounds(context: Context, candidates: Candidates, budget: int, n_epochs: int | None) -> int:
    """One for each halving; or `n_epochs`, as far as each can try all candidates."""
    if not context.simulator.random:
        return min(n_epochs or 2, 2)  # The second tries the refinements.
    n_halvings = math.ceil(math.log2(max(2, len(candidates))))
    affordable = budget // (len(candidates) * candidates.depth)
    return min(n_epochs or n_halvings, max(n_halvings, affordable))


def _run_round(
    context: Context,
    candidates: Candidates,
    running: Integers,
    gains: _Gains,
    stop_at: int,
    rounds_left: int,
    n_walkers: int | None,
) -> Integers:
    """Try the `running` candidates in batches. Returns what each walker of the last carried, if any ran."""
    round_stop = context.spent + (stop_at - context.spent) // rounds_left
    tries_left = candidates.most_tries if context.simulator.random else 1
    most = min(TUNING.most_walkers, candidates.most_walkers) // len(running)
    if n_walkers is not None:
        most = math.ceil(n_walkers / len(running))
    walkers = running[:0]
    # A batch is sized for the worst case. Walkers that end early leave room for another.
    while (cost := len(running) * candidates.depth) <= stop_at - context.spent:
        fewest = int(gains.counts[running].min() == 0)
        n_tries = min(max(fewest, (round_stop - context.spent) // cost), max(1, most), tries_left)
        if n_tries == 0:
            break
        gains.add(running, candidates.sample(running, n_tries))
        tries_left -= n_tries
        walkers = np.tile(running, n_tries)
        if context.overdue or round_stop - context.spent < TUNING.least_batch_share * n_tries * cost:
            break
    return walkers


def _survivors(running: Integers, means: Floats, errors: Floats, rounds_left: int) -> Integers:
    """The incumbent and the most promising others. They shrink by one factor each round, to two in all."""
    challengers = running[1:]
    challengers = challengers[(means + TUNING.elimination_z * errors)[challengers] > 0]
    n_kept = round(len(running) * (2 / len(running)) ** (1 / rounds_left))
    best_first = np.argsort(-(means + errors)[challengers])
    return np.append(INCUMBENT, challengers[best_first[: max(1, n_kept - 1)]])


def _standings(
    gains: _Gains,
    last_batch: Integers,
    switch_z: float | Floats,
    worst_gap: float | Floats,
    n_walkers: int | None,
) -> Standings:
    means, errors = gains.estimates()
    finalists = np.unique(last_batch)
    counts = np.maximum(1, gains.counts)
    # As with Student's t, a standard error from few tries needs a wider margin.
    doubts = np.hypot(errors * (1 + 2 / counts), worst_gap / counts)
    proven = (means - switch_z * doubts)[finalists]
    winner = int(finalists[proven.argmax()]) if proven.max() > 0 else INCUMBENT
    tried = np.flatnonzero(gains.counts)
    beaten = tried[tried != winner]
    walkers = np.concatenate([[winner], beaten[np.argsort(-means[beaten])], last_batch[len(finalists) :]])
    walkers = np.resize(walkers, n_walkers or len(walkers))
    return Standings(means, errors, winner, walkers, last_batch[: len(finalists)])
