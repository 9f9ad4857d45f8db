"""The policies that training has passed through, and the choice among them on whole episodes."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from stepswarm.planner.forecast.episodes import Allowance, Episodes, EpisodeSampler
from stepswarm.planner.forecast.scenarios import Intention
from stepswarm.planner.learning.feedback import Feedback
from stepswarm.planner.racing.finalists import mean_and_error
from stepswarm.planner.racing.offers import SWITCH_Z
from stepswarm.planner.standalone.calibration import Line, calibrate, safer_lines


@dataclass(frozen=True)
class ShortlistTuning:
    # The most earlier policies that are kept. Each has had twice the training of the one before.
    earlier: int = 3
    # The most episodes that compare each, on common random numbers.
    episodes: int = 512
    # Under a limit, the violations that such a sample should hold, so that it is known to about a fifth.
    events: int = 16
    # The factor on both for the winner's own sample, whose error is a margin below the limit.
    final_factor: int = 16
    # A smaller gain, as a share of the return, is worth neither a clock nor more training.
    least_gain: float = 0.01


TUNING = ShortlistTuning()


class Choice(NamedTuple):
    """A policy, with `episodes` that had no part in choosing it.

    Attributes:
        is_improving: Whether the last doubling of the training gained; or None, if that is not known.
    """

    feedback: Feedback
    episodes: Episodes
    is_improving: bool | None


class Shortlist:
    """`latest` gives the policies as they are now, the likeliest best first.

    Attributes:
        best: The last to be chosen, or one that was loaded.
        choice: The last one, unless there has been training since.
        steps: Those of all training so far.
    """

    def __init__(self, latest: Callable[[], list[Feedback]], best: Feedback | None) -> None:
        self._latest = latest
        self._newest: list[Feedback] = []
        self._earlier: list[tuple[int, Feedback]] = []
        self.best = best
        self.choice: Choice | None = None
        self.steps = 0

    def note(self, steps: int, is_start: bool) -> None:
        """After so many more `steps`. Later play trains for later states, so a start's policy is kept."""
        self.steps += steps
        self.choice = None
        if is_start or not self._earlier or self.steps >= 2 * self._earlier[-1][0]:
            self._earlier += [(self.steps, each) for each in self._latest()[:1]]
            del self._earlier[: -TUNING.earlier]

    def close(self) -> None:
        """Keep the latest policies, since their learners are about to go."""
        self._newest = self._latest() or self._newest

    def candidates(self) -> list[Feedback]:
        """The likeliest best come first."""
        if self.choice is not None:
            return [self.choice.feedback]
        self.close()
        earlier = [feedback for _, feedback in reversed(self._earlier)]
        return self._newest + ([] if self.best is None else [self.best]) + earlier

    def choose(
        self,
        sampler: EpisodeSampler,
        allowance: Allowance,
        steps: int,
        may_count: bool = True,
        seconds: float = math.inf,
    ) -> Choice:
        """The best of the candidates, within `steps`. It has a clock only if that `may_count`, and gains."""
        choice = self._choose(sampler, allowance, steps, may_count, seconds)
        if self.choice is not None:
            choice = choice._replace(is_improving=self.choice.is_improving)
        if may_count:
            self.choice = choice
            self.best = choice.feedback
        return choice

    def _choose(
        self, sampler: EpisodeSampler, allowance: Allowance, steps: int, may_count: bool, seconds: float
    ) -> Choice:
        deadline = time.perf_counter() + seconds
        stop_at = sampler.spent + steps
        candidates = self.candidates()
        if not may_count:
            candidates = [each.without_clock() for each in candidates]
        is_limited = np.isfinite(allowance.amounts).any()
        is_open = allowance.amounts > 0
        rarest = (allowance.amounts[is_open] / allowance.units[is_open].clip(1e-300)).min(initial=1)
        most = int(max(TUNING.episodes, TUNING.events / rarest))
        each = steps // 2 // (len(candidates) + 1)
        # A margin for the error of these smaller samples would compare the candidates at another limit.
        at_mean = allowance._replace(caution=0)
        lines: dict[Feedback, Line] = {}
        tried: dict[Feedback, Episodes] = {}
        for candidate in candidates:
            if is_limited:
                lines[candidate], tried[candidate] = _best_line(sampler, candidate, at_mean, each, most)
            else:
                tried[candidate] = sampler.sample(Intention.of_feedback(candidate), each, most)
            if time.perf_counter() > deadline:
                break
        winner = min(tried, key=lambda candidate: at_mean.rank(tried[candidate]))
        is_improving = self._is_improving(candidates, tried)
        if is_limited:
            sampler.seed += 1
            most *= TUNING.final_factor
            line, episodes = calibrate(sampler, lines[winner], allowance, stop_at - sampler.spent, most)
            return Choice(line.at(line.place), episodes, is_improving)
        if winner.has_clock:
            plain = winner.without_clock()
            if not _gains(tried[winner], sampler.sample(Intention.of_feedback(plain), each, most)):
                winner = plain
        sampler.seed += 1
        episodes = sampler.sample(Intention.of_feedback(winner), stop_at - sampler.spent, 2 * most)
        return Choice(winner, episodes, is_improving)

    def _is_improving(self, candidates: list[Feedback], tried: dict[Feedback, Episodes]) -> bool | None:
        """Whether the best beats all that had at most half of the training."""
        n_old = sum(2 * steps <= self.steps for steps, _ in self._earlier)
        old = [tried[each] for each in candidates[len(candidates) - n_old :] if each in tried]
        if not old or self.choice is not None:
            return None
        best = max(tried.values(), key=lambda episodes: episodes.scores.mean())
        return all(_gains(best, episodes) for episodes in old)


def _best_line(
    sampler: EpisodeSampler, feedback: Feedback, allowance: Allowance, steps: int, most: int
) -> tuple[Line, Episodes]:
    lines = safer_lines(sampler, feedback, allowance, steps // 4, TUNING.episodes)
    found = [calibrate(sampler, line, allowance, 3 * steps // 4 // len(lines), most) for line in lines]
    return min(found, key=lambda each: allowance.rank(each[1]))


def _gains(new: Episodes, old: Episodes) -> bool:
    count = min(len(new.scores), len(old.scores))
    gain, error = mean_and_error(new.scores[:count] - old.scores[:count])
    return bool(gain > max(SWITCH_Z * np.nan_to_num(error), TUNING.least_gain * abs(old.scores.mean())))
