"""The walkers that a learner branches from. Each goes on from one of its branches, and in time restarts."""

from collections import deque
from dataclasses import dataclass

import numpy as np

from stepswarm.planner.rollouts.rollout import Rollouts, StateBatch
from stepswarm.planner.support.arrays import Flags, Integers


@dataclass(frozen=True)
class CollectorTuning:
    # The probability that a walker whose episode ends goes back a little, where there is most to learn.
    retry_share: float = 0.6
    # The fewest and the most branchings that it goes back.
    retry_branchings: tuple[int, int] = (4, 20)
    # The share of restarts from the present root. The others keep the rest of the pool from being forgotten.
    root_share: float = 0.5


TUNING = CollectorTuning()


class Collector:
    """Its walkers restart from one of `root`, or from `pool`.

    Attributes:
        went_on: (walkers,) which stand where their last branching led them.
    """

    went_on: Flags

    def __init__(self, rng: np.random.Generator, root: StateBatch, pool: StateBatch) -> None:
        self._rng = rng
        self.root = root
        self.pool = pool
        self._walkers = pool.take(slice(0))
        self._lives = np.zeros(0, np.int64)
        self._trail = deque[StateBatch](maxlen=TUNING.retry_branchings[1])

    def walkers(self, count: int, life: float) -> StateBatch:
        """A batch of `count` walkers. New ones come from the pool, and last `life` branchings on average."""
        if count != len(self._lives):
            picks = self._rng.integers(len(self.pool.times), size=count)
            self._walkers = StateBatch.join([self._walkers, self.pool.take(picks)]).take(slice(count))
            self._lives = np.append(self._lives, self._new_lives(count, life))[:count]
            self.went_on = np.zeros(count, np.bool_)
            self._trail.clear()
        self._trail.append(self._walkers)
        return self._walkers

    def advance(self, rollouts: Rollouts, chosen: Integers, life: float) -> None:
        """Each walker becomes the one in `rollouts` that is `chosen` (walkers,), at a step of its track."""
        rng = self._rng
        count = len(chosen)
        back = 1 + rng.integers(len(rollouts.track.times))
        self._walkers = rollouts.track.take((-back, chosen))
        self._lives -= 1
        self.went_on = rollouts.lasts[-back, chosen] & (self._lives > 0)
        if self.went_on.all():
            return
        retries = ~self.went_on & rollouts.ended[chosen] & (self._lives > 0)
        retries &= rng.random(count) < TUNING.retry_share
        restarts = ~(self.went_on | retries)
        earlier = self._trail[-min(len(self._trail), int(rng.integers(*TUNING.retry_branchings)))]
        fresh = self.pool.take(rng.integers(len(self.pool.times), size=count))
        roots = self.root.take(rng.integers(len(self.root.times), size=count))
        options = StateBatch.join([self._walkers, earlier, fresh, roots])
        is_at_root = restarts & (rng.random(count) < TUNING.root_share)
        places = np.arange(count) + count * (retries + 2 * restarts + is_at_root)
        self._walkers = options.take(places)
        self._lives = np.where(restarts, self._new_lives(count, life), self._lives)

    def _new_lives(self, count: int, life: float) -> Integers:
        return 1 + self._rng.integers(int(2 * life), size=count)
