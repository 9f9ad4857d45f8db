"""The walkers, as parallel arrays."""

import math

import numpy as np

from stepswarm.planner.arrays import Flags, Floats, Integers, kernel
from stepswarm.planner.history import NO_PARENT
from stepswarm.planner.settings import Settings
from stepswarm.planner.simulator import Outcome, Root


class Walkers:
    """All of a swarm's walkers. Cloning is indexing.

    Attributes:
        states: (walkers, ...) in the simulator's format.
        scores: (walkers,) discounted reward so far, negated under `minimize`.
        times: (walkers,) steps since the root.
        first_actions: (walkers, width) the action with which each left the root.
        parents: (walkers,) the walker of the last epoch that each descends from, or NO_PARENT.
        ended: (walkers,) whether the episode, or the search's horizon, ended there.
        keys, masks: As in `Outcome`.
    """

    def __init__(self, root: Root, count: int, width: int) -> None:
        self._root = root
        self.states = np.repeat(root.state, count, axis=0)
        self.scores = np.zeros(count)
        self.times = np.zeros(count, dtype=np.int64)
        self.first_actions = np.zeros((count, width))
        self.parents = np.full(count, NO_PARENT)
        self.ended = np.zeros(count, dtype=np.bool_)
        self.keys = None if root.key is None else np.full(count, root.key)
        self.masks = None if root.mask is None else np.tile(root.mask, (count, 1))

    def absorb(self, actions: Floats, outcome: Outcome, horizon: int, settings: Settings) -> None:
        """Take on the result of moving by `actions` (steps, walkers, width)."""
        self.states, self.keys, self.masks = outcome.states, outcome.keys, outcome.masks
        _note_first_actions(self.first_actions, self.times, actions)
        add_rewards(self.scores, self.times, outcome.rewards, outcome.steps, settings)
        _move_clocks(self.times, self.ended, outcome.steps, outcome.ended, horizon)

    def clone(self, sources: Integers) -> None:
        """Make each walker a copy of its entry in `sources` (walkers,); NO_PARENT stands for the root."""
        self.parents = sources
        self.states = self.states.take(sources, axis=0)
        if self.keys is not None:
            self.keys = self.keys.take(sources)
        if self.masks is not None:
            self.masks = self.masks.take(sources, axis=0)
        restarted = _clone_records(sources, self.scores, self.times, self.ended, self.first_actions)
        if len(restarted):
            self.states[restarted] = self._root.state
            if self.keys is not None:
                self.keys[restarted] = self._root.key
            if self.masks is not None:
                self.masks[restarted] = True if self._root.mask is None else self._root.mask


def add_rewards(
    scores: Floats, times: Integers, rewards: Floats, steps: Integers, settings: Settings
) -> None:
    """Add `rewards` (steps, walkers), earned from `times` on, to `scores` (walkers,)."""
    sign = -1.0 if settings.minimize else 1.0
    if not _add_rewards(scores, times, rewards, steps, sign, settings.discount, settings.accumulate_rewards):
        culprit = rewards.flat[np.nan_to_num(abs(rewards), nan=np.inf, posinf=np.inf).argmax()]
        shown = "NaN" if math.isnan(culprit) else culprit
        raise ValueError(f"a simulated step gave a reward of {shown}: rewards and their sums must be finite")


@kernel
def _add_rewards(
    scores: Floats,
    times: Integers,
    rewards: Floats,
    steps: Integers,
    sign: float,
    discount: float,
    summed: bool,
) -> bool:
    finite, time, start_weight = True, 0, sign
    for walker in range(len(scores)):
        # Walkers mostly share one time, so the power is seldom recomputed.
        if times[walker] != time:
            time = times[walker]
            start_weight = sign * discount**time
        weight, score = start_weight, scores[walker]
        for step in range(steps[walker]):
            score = score * summed + weight * rewards[step, walker]
            weight *= discount
        scores[walker] = score
        finite &= math.isfinite(score)
    return finite


@kernel
def _note_first_actions(first_actions: Floats, times: Integers, actions: Floats) -> None:
    for walker in range(len(times)):
        if times[walker] == 0:
            for column in range(actions.shape[2]):
                first_actions[walker, column] = actions[0, walker, column]


@kernel
def _move_clocks(times: Integers, ended: Flags, steps: Integers, endings: Flags, horizon: int) -> None:
    for walker in range(len(times)):
        times[walker] += steps[walker]
        ended[walker] |= endings[walker] | (times[walker] >= horizon)


@kernel
def _clone_records(
    sources: Integers, scores: Floats, times: Integers, ended: Flags, first: Floats
) -> Integers:
    """Clone in place, and return the walkers that go back to the root."""
    old_scores, old_times, old_ended, old_first = scores.copy(), times.copy(), ended.copy(), first.copy()
    restarted, count = np.empty(len(sources), dtype=np.int64), 0
    for walker, source in enumerate(sources):
        if source == NO_PARENT:
            scores[walker], times[walker], ended[walker] = 0.0, 0, False
            restarted[count] = walker
            count += 1
        else:
            scores[walker], times[walker] = old_scores[source], old_times[source]
            ended[walker] = old_ended[source]
            for column in range(first.shape[1]):
                first[walker, column] = old_first[source, column]
    return restarted[:count]
