"""Walkers that practise: each branches, becomes its best child, and in time restarts from a root."""

from collections import deque
from dataclasses import dataclass

import numpy as np

from stepswarm.planner.practice.replay import Replay, Span
from stepswarm.planner.practice.skill import Places, Skill
from stepswarm.planner.settings.context import Context
from stepswarm.planner.settings.sizing import timescale
from stepswarm.planner.support.arrays import Integers

MOST_ROOTS = 1024


@dataclass(frozen=True)
class CollectorTuning:
    # Walkers that collect samples. With more, each would get less far on a budget.
    walkers: int = 12
    # Action repeats whose targets are computed together.
    chunk: int = 16
    # The fewest and the most actions that are tried at a state. With more, too few states are seen.
    children: tuple[int, int] = (5, 13)
    # Their first and last standard deviation, as a share of half the range.
    spread: tuple[float, float] = (0.45, 0.22)
    # The rate at which the chance of an ending is averaged. It is low, since endings are rare.
    hazard_averaging: float = 0.005
    # The chance that a walker which ends goes back a little, where there is most to learn.
    retry_share: float = 0.6
    # The fewest and the most action repeats that it goes back.
    retry_repeats: tuple[int, int] = (4, 20)
    # The share of restarts that first take their worst actions, to see states off the best path.
    stray_share: float = 0.4
    # The share of restarts from the latest root. The others keep earlier states from being forgotten.
    root_share: float = 0.5
    # A walker's mean life, in horizons, so that most samples are of a gait and not of its start.
    life_horizons: int = 6


TUNING = CollectorTuning()


class Practice:
    """Goes on from one decision to the next, so that its walkers get far ahead of any root."""

    def __init__(self, context: Context, skill: Skill) -> None:
        self._context = context
        self._skill = skill
        self._replay = Replay(context.rng)
        # The actor's own action, and mirrored pairs.
        self._n_children = int(np.clip(3 + 2 * (skill.coordinates.size // 2), *TUNING.children))
        self.forget_roots()

    def forget_roots(self) -> None:
        self._roots = list[Places]()
        self._records = list[Span]()
        self._straying = np.zeros(TUNING.walkers, np.int64)
        self._walkers: Places | None = None
        self._lives = np.zeros(0, np.int64)
        self._trail = deque[Places](maxlen=TUNING.retry_repeats[1])

    def add_root(self, root: Places) -> None:
        if len(self._roots) >= min(MOST_ROOTS, self._context.simulator.most_states):
            del self._roots[1::2]
        self._roots.append(root)

    def train(self, budget: int, n_unguided: int = 0) -> None:
        """So many walkers take the actor's own action, and so show it the trouble that it gets into alone."""
        context = self._context
        skill = self._skill
        stop_at = context.spent + budget
        cost = TUNING.walkers * self._n_children * skill.hold
        while context.spent + cost <= stop_at and not context.overdue:
            self._records.append(self._branch(n_unguided))
            if len(self._records) == TUNING.chunk:
                self._replay.learn(skill, Span(*map(np.stack, zip(*self._records, strict=True))))
                self._records = []

    def _branch(self, n_unguided: int) -> Span:
        context = self._context
        skill = self._skill
        count = TUNING.walkers
        if self._walkers is None:
            self._walkers = self._roots[-1].take(np.zeros(count, np.int64))
            self._lives = self._new_lives(count)
        parents = self._walkers
        shape = (count, self._n_children)
        children = skill.branch(context, parents, self._n_children, skill.aged(*TUNING.spread))
        worths = skill.worth(children.scores, children.ended, children.places.inputs).reshape(shape)
        strays = self._straying > 0
        self._straying = self._straying - 1
        worst = np.where(children.ended.reshape(shape), np.inf, worths).argmin(axis=1)
        taken = np.where(strays, worst, worths.argmax(axis=1))
        strays[:n_unguided] |= taken[:n_unguided] != 0
        taken[:n_unguided] = 0
        best = self._n_children * np.arange(count) + taken
        self._walkers = walkers = children.places.take(best)
        self._lives -= 1
        self._trail.append(parents)
        goes_on = ~children.ended[best] & (self._lives > 0) & (walkers.left > 0)
        for walker in np.flatnonzero(~goes_on).tolist():
            for own, fresh in zip(walkers, self._restart(walker, children.ended[best[walker]]), strict=True):
                if own is not None:
                    own[walker] = True if fresh is None else fresh[0]
        skill.rate += (0.02 if skill.experience else 1) * (float(children.scores[best].mean()) - skill.rate)
        skill.hazard += TUNING.hazard_averaging * (float(children.ended[best].mean()) - skill.hazard)
        skill.experience += int(children.steps.sum())
        points = skill.coordinates.points(children.rows).astype(np.float32).reshape(*shape, -1)
        scores = children.scores.astype(np.float32).reshape(shape)
        ended = children.ended.reshape(shape)
        reached = children.places.inputs.reshape(*shape, -1)
        return Span(parents.inputs, points, scores, ended, reached, goes_on & ~strays)

    def _restart(self, walker: int, has_ended: bool) -> Places:
        """Just before an ending, where there is most to learn; or else at a root."""
        rng = self._context.rng
        if has_ended and self._lives[walker] > 0 and rng.random() < TUNING.retry_share:
            back = min(len(self._trail), int(rng.integers(*TUNING.retry_repeats)))
            return self._trail[-back].take(np.full(1, walker))
        self._lives[walker] = self._new_lives(1)[0]
        # A body strays enough by stumbling.
        if not timescale(self._context).is_sustained and rng.random() < TUNING.stray_share:
            self._straying[walker] = rng.random() / (1 - self._skill.discount)
        if rng.random() < TUNING.root_share:
            return self._roots[-1]
        # Early roots come first, or the start would be forgotten.
        return self._roots[int(len(self._roots) * rng.random() ** 2)]

    def _new_lives(self, count: int) -> Integers:
        """In segments."""
        longest = int(2 * TUNING.life_horizons / (1 - self._skill.discount))
        return 1 + self._context.rng.integers(longest, size=count)
