"""An action sampler that adapts by CMA-ES, through the `cma` library.

The strategy's Gaussian lives in unbounded coordinates, in which each action's range is -1 to 1. Draws are
reflected into that range, so none is wasted. The strategy is told ranks only, so no score can harm it.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces

from stepswarm.planner.sampling.samplers import AdaptiveSampler, Learner, Sampler, draw_holds
from stepswarm.planner.sampling.strategy import new_strategy
from stepswarm.planner.simulation.actions import ActionCodec
from stepswarm.planner.support.arrays import Floats, Integers
from stepswarm.planner.support.checks import NotApplicableError, check_real
from stepswarm.planner.support.errors import UserValueError

RANKINGS = ("score", "virtual_reward")
NAMES = {"cma": "score", "cma_virtual_reward": "virtual_reward"}
MAX_WIDTH = 1000  # The covariance matrix has its square.
LARGEST_GENERATION = 256  # The library loops over a generation in Python.
SMALLEST_GENERATION = 4
BEND = 0.1  # Half the width of the zone in which a reflection is rounded off.


@dataclass(frozen=True, kw_only=True)
class CMASampler(AdaptiveSampler):
    """Draws Box actions from a Gaussian, which moves after each epoch towards those of the best walkers.

    Attributes:
        rank_by: "score", or "virtual_reward", which also favours walkers that are far from others.
        spread: The first standard deviation, as a share of each action's range.
    """

    rank_by: str = "score"
    spread: float = 0.3

    def __post_init__(self) -> None:
        if self.rank_by not in RANKINGS:
            raise UserValueError(f"rank_by must be 'score' or 'virtual_reward', not {self.rank_by!r}")
        check_real("spread", self.spread, minimum=1e-12, maximum=1)

    def check(self, codec: ActionCodec) -> None:
        if not isinstance(codec.space, spaces.Box) or codec.whole.any():
            raise NotApplicableError(f"the CMA-ES sampler needs a Box of real actions, not {codec.space}")
        if codec.width > MAX_WIDTH:
            raise UserValueError(
                f"the CMA-ES sampler takes at most {MAX_WIDTH:,} numbers, not {codec.width:,}"
            )

    def start(self, codec: ActionCodec, centre: Floats) -> Learner:
        return _Strategy(self, codec, centre)


def read_sampler(sampler: Sampler | AdaptiveSampler | str | None) -> Sampler | AdaptiveSampler | None:
    """What a user gave as `sampler=`, checked, with a name replaced by its sampler."""
    if isinstance(sampler, str) and sampler in NAMES:
        return CMASampler(rank_by=NAMES[sampler])
    if sampler is None or isinstance(sampler, AdaptiveSampler):
        return sampler
    if isinstance(sampler, type) or not callable(sampler):
        raise (ValueError if isinstance(sampler, str) else TypeError)(
            f"sampler must be {', '.join(map(repr, NAMES))}, a CMASampler(), or a function "
            f"(count, longest_hold, rng), not {sampler!r}"
        )
    return sampler


class _Strategy:
    """One search's Gaussian. An action with an infinite range is taken in its own units, and clipped."""

    def __init__(self, sampler: CMASampler, codec: ActionCodec, centre: Floats) -> None:
        self._sampler = sampler
        self._codec = codec
        self._centre = centre
        self._free = np.flatnonzero(codec.high > codec.low)
        reach = (codec.high / 2 - codec.low / 2)[self._free]
        self._bounded = np.isfinite(reach)
        self._middle, self._reach = codec.centre[self._free], np.where(self._bounded, reach, 1.0)
        self._strategy: Any = None
        self._drawn = np.zeros((0, len(self._free)))

    def __call__(self, count: int, longest_hold: int, rng: np.random.Generator) -> tuple[Floats, Integers]:
        rows = np.tile(self._centre, (count, 1))
        if count and len(self._free):
            if self._strategy is None or self._is_degenerate():
                self._strategy = self._new_strategy(count, rng)
            self._drawn = np.array(self._strategy.ask(count))
            units = np.where(self._bounded, _reflect(self._drawn), self._drawn)
            rows[:, self._free] = self._middle + self._reach * units
        return self._codec.snap(rows), draw_holds(count, longest_hold, rng)

    def learn(self, scores: Floats, virtual_rewards: Floats) -> None:
        merits = scores if self._sampler.rank_by == "score" else virtual_rewards
        if self._strategy is None or len(merits) < self._strategy.popsize or merits.min() == merits.max():
            return
        # Evenly spaced ranks stand for a swarm that is larger than a generation.
        size = self._strategy.popsize
        ranked = np.argsort(-merits, kind="stable")[np.linspace(0, len(merits) - 1, size).astype(np.int64)]
        self._strategy.tell(list(self._drawn[ranked]), np.arange(size, dtype=np.float64).tolist())

    def _new_strategy(self, count: int, rng: np.random.Generator) -> Any:
        size = min(max(count, SMALLEST_GENERATION), LARGEST_GENERATION)
        mean = (self._centre[self._free] - self._middle) / self._reach
        return new_strategy(mean, 2 * self._sampler.spread, size, rng)

    def _is_degenerate(self) -> bool:
        """Whether the Gaussian has shrunk to rounding, or grown so that its reflections hide every slope."""
        stds = self._strategy.stds
        return not (stds.max() > 1e-15 and stds.min() < 1e3 and stds.max() < 1e12)


def _reflect(numbers: Floats) -> Floats:
    """`numbers` folded into [-1, 1]. The folds are parabolas, which make a best action at a bound smooth."""
    edge = 1 + BEND
    folded = np.where(abs(numbers) <= edge, numbers, abs((numbers - edge) % (4 * edge) - 2 * edge) - edge)
    return np.asarray(folded - np.sign(folded) * np.maximum(abs(folded) - (1 - BEND), 0) ** 2 / (4 * BEND))
