"""Whole episodes of an intention, and a confidence bound on what they cost.

For n samples with the mean m and the standard error s, the bound is m + 1.645 s + 3 u / n. The last term is
the rule of three, for an outcome of the size u that is too rare to have been seen. On outcomes of 0 and 1 the
bound lies above Clopper and Pearson's exact one at 95%.
"""

from typing import NamedTuple

import numpy as np

from stepswarm.planner.forecast.scenarios import Intention, roll_scenarios
from stepswarm.planner.limits.wrappers import VIOLATIONS, Priced
from stepswarm.planner.settings.settings import Settings
from stepswarm.planner.settings.sizing import TUNING as SIZING
from stepswarm.planner.simulation.simulator import Root, Simulator
from stepswarm.planner.support.arrays import Floats
from stepswarm.planner.support.threads import one_blas_thread

BOUND_Z = 1.645
MOST_WALKERS = 4096  # In one batch, which then stays in the processor's cache.
MOST_NUMBERS = 2**24  # In the actions of one batch.


class Episodes(NamedTuple):
    """What became of some walkers. With siblings, each array has a first axis for them.

    Attributes:
        scores: (episodes,) the returns, with the sign by which more is better.
        tallies: (episodes, limits) each cost, and then the violations. It is empty unless costs are limited.
        is_whole: Whether all have reached the end of the episode.
        from_resets: Whether they began at a root's `starts`, and not all in one state.
    """

    scores: Floats
    tallies: Floats
    is_whole: bool
    from_resets: bool = False

    @property
    def needs(self) -> Floats:
        """(episodes, limits) what the limits apply to. Of the violations, only whether there were any."""
        needs = self.tallies.copy()
        needs[..., VIOLATIONS:] = needs[..., VIOLATIONS:] > 0
        return needs


class Allowance(NamedTuple):
    """What may be needed from a root on.

    Attributes:
        amounts: (limits,) infinite where there is no limit.
        units: (limits,) the size of a rare outcome; or 0, where there is no noise.
        caution: The factor on the margin of a bound. At 0, only the means count.
    """

    amounts: Floats
    units: Floats
    caution: float = 1.0

    def bounds(self, needs: Floats) -> Floats:
        """(limits,) above the means of `needs` (episodes, limits)."""
        return self._bounds(needs, self.units)

    def _bounds(self, needs: Floats, units: Floats) -> Floats:
        means = needs.mean(axis=0)
        errors = needs.std(axis=0) / np.sqrt(max(1, len(needs) - 1))
        rare = np.maximum(units, needs.max(axis=0) - means)
        return np.asarray(means + self.caution * (BOUND_Z * errors + 3 * rare / len(needs)))

    def holds(self, needs: Floats) -> bool:
        return bool((self.bounds(needs) <= self.amounts).all())

    def excess(self, needs: Floats) -> float:
        """How far the bounds pass the amounts. Too small an amount to show is kept if nothing was needed."""
        can_show = 3 * self.units / len(needs) <= self.amounts
        bounds = self._bounds(needs, self.units * can_show)
        scales = np.where(self.amounts > 0, self.amounts, np.maximum(1, self.units))
        return float((np.maximum(0, bounds - np.maximum(0, self.amounts)) / scales).sum())

    def rank(self, episodes: Episodes) -> tuple[float, float]:
        """Lowest for the best score among those that keep to it; or else for the least excess."""
        return self.excess(episodes.needs), -float(episodes.scores.mean())


UNLIMITED = Allowance(np.zeros(0), np.zeros(0))


class EpisodeSampler:
    """Plays from `root` or its `starts`, in a frozen `simulator`, apart from any planner's random streams.

    Attributes:
        seed: Samples of equal size get common random numbers, for as long as it is not changed.
        depth: The most steps in an episode.
        length: The steps that an episode is expected to take at most.
        spent: Steps simulated so far.
    """

    def __init__(self, simulator: Simulator, root: Root, settings: Settings, seed: int) -> None:
        self.simulator = simulator
        self.root = root
        self.settings = settings
        self.seed = seed
        self.depth = root.steps_left or SIZING.endless_steps
        self.length = self.depth
        self.spent = 0

    @property
    def _varies(self) -> bool:
        return self.simulator.random or self.root.starts is not None

    def sample(self, intention: Intention, steps: int, most: int, n_siblings: int = 1) -> Episodes:
        """At `most` so many episodes for each sibling, within `steps` in all. Too few cut them short."""
        if steps < 2 * n_siblings * self.length or not self._varies:
            return self.play(intention, 1, min(self.depth, steps // n_siblings), n_siblings)
        # Episodes that share a start are not independent. Only rare costs under noise are worth that.
        if self.root.starts and not (self.simulator.random and isinstance(self.simulator, Priced)):
            most = min(most, len(self.root.starts.states))
        stop_at = self.spent + steps
        count = min(most, steps // n_siblings // self.length)
        found = self.play(intention, count, min(self.depth, steps // n_siblings // count), n_siblings)
        # The first sample shows how soon episodes end by themselves.
        if min(most, (stop_at - self.spent) // n_siblings // self.length) > 2 * count:
            return self.sample(intention, stop_at - self.spent, most, n_siblings)
        return found

    @one_blas_thread()
    def play(self, intention: Intention, count: int, depth: int, n_siblings: int = 1) -> Episodes:
        """`count` episodes for each sibling, of up to `depth` steps."""
        simulator = self.simulator
        intention = intention._replace(length=max(1, depth))
        most = min(MOST_WALKERS, simulator.most_states, MOST_NUMBERS // (self.depth * simulator.codec.width))
        size = max(1, most // n_siblings)
        scores = []
        tallies = []
        longest = 0
        has_ended = True
        for first in range(0, count if self._varies else 1, size):
            seed = self.seed, first
            played = roll_scenarios(
                simulator, self.root, intention, min(size, count - first), seed, n_siblings
            )
            rollouts = played.rollouts
            self.spent += played.steps
            longest = max(longest, len(rollouts.rewards))
            has_ended &= bool(rollouts.ended.all())
            scores.append(self.settings.sign * self.settings.worth(rollouts.rewards).reshape(n_siblings, -1))
            states = rollouts.last.states
            tally = states["tally"] if isinstance(simulator, Priced) else np.zeros((len(states), 0))
            tallies.append(tally.reshape(*scores[-1].shape, tally.shape[1]))
        if has_ended:
            self.length = min(self.length, longest + longest // 2 + 1)
        elif depth >= self.length:
            self.length = min(self.depth, 2 * self.length)
        siblings = slice(None) if n_siblings > 1 else 0
        is_whole = has_ended or longest == self.root.end
        from_resets = self.root.starts is not None
        return Episodes(np.hstack(scores)[siblings], np.hstack(tallies)[siblings], is_whole, from_resets)
