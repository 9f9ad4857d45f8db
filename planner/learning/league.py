"""The learners of one episode, one for each kind of actor, and which of them leads."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from stepswarm.planner.learning.actors import Categorical, Gaussian
from stepswarm.planner.learning.learner import Learner
from stepswarm.planner.learning.rollouts import Course
from stepswarm.planner.learning.trial import TUNING as EVALUATION
from stepswarm.planner.learning.trial import Trial
from stepswarm.planner.support.arrays import Stored, part, under


@dataclass(frozen=True)
class PortfolioTuning:
    # The leading actor is trained at every decision until it has had so many simulated steps.
    warmup_steps: int = 100_000
    # The same for an actor that trails.
    least_steps: int = 10_000
    # The most decisions that a losing source sits out, since the state may come to favour it.
    longest_pause: int = 15
    # Steps that a winning actor needs, before it is worth imitating.
    first_restart: int = 20_000
    # The share of a large round of training that evaluates its result.
    evaluation_share: float = 0.1


TUNING = PortfolioTuning()


class Turns:
    """When to work on a contestant: at every decision while it leads, and ever more seldom while it loses."""

    def __init__(self) -> None:
        self._wait = self._pause = 0

    @property
    def is_losing(self) -> bool:
        return self._pause > 0

    def is_due(self) -> bool:
        """Ask once at each decision."""
        self._wait -= 1
        return self._wait < 0

    def note(self, leads: bool) -> None:
        self._wait = 0 if leads else self._pause
        self._pause = 0 if leads else min(2 * self._pause + 1, TUNING.longest_pause)


class League:
    """The Gaussian actor, if there is one, leads at first. When it has lost, it restarts from the winner.

    Attributes:
        turns: For each learner. There are none where no actor suits the actions.
        leader: The best, by the trials so far.
    """

    def __init__(self, course: Course, stored: Stored) -> None:
        self._course = course
        context = course.context
        self._context = context
        kinds = [
            kind for kind in (Gaussian, Categorical) if kind.suits(context, course.root.mask is not None)
        ]
        self.turns = {Learner(course, kind): Turns() for kind in kinds}
        self.leader = next(iter(self.turns), None)
        self._restart_at = TUNING.first_restart
        for learner in self.turns:
            if own := part(type(learner.actor).__name__.lower(), stored):
                # A mask that has come or gone changes an actor's shape. It then starts afresh.
                with suppress(LookupError, ValueError):
                    learner.restore(own)
                    self.leader = learner if own["leads"].any() else self.leader
                self._restart_at = max(self._restart_at, 2 * learner.experience)

    def stored(self) -> Stored:
        found = {"origin": self._course.origin}
        for learner in self.turns:
            leads = {"leads": np.array([int(learner is self.leader)])}
            found |= under(type(learner.actor).__name__.lower(), learner.stored() | leads)
        return found

    @property
    def experience(self) -> int:
        return max((learner.experience for learner in self.turns), default=0)

    def due(self) -> list[Learner]:
        """Those to train at this decision. Each is first given time to show what it can do."""
        least = {
            learner: TUNING.warmup_steps if learner is self.leader else TUNING.least_steps
            for learner in self.turns
        }
        return [each for each, turns in self.turns.items() if turns.is_due() or each.experience < least[each]]

    def note(self, due: list[Learner], played: object) -> None:
        for learner, turns in self.turns.items():
            if learner in due or learner is played:
                turns.note(learner is played)

    def teach(self, due: list[Learner], trial: Trial, budget: int, retry: Callable[[int], Trial]) -> Trial:
        """Spend `budget` in rounds that double the experience, and return the last trial.

        `retry(steps)` holds a new one, which may take that many steps if they are more than usual.
        """
        context = self._context
        stop_at = self._context.spent + budget
        first = next(iter(self.turns))
        while (leader := self.leader) is not None:
            before = sum(learner.experience for learner in due)
            size = min(max(before, TUNING.warmup_steps), stop_at - context.spent)
            if is_last := 3 * size >= 2 * (stop_at - context.spent):
                size = stop_at - context.spent
            spare = int(TUNING.evaluation_share * size) * (size >= TUNING.warmup_steps)
            if first in due and first is not leader and leader.experience >= self._restart_at:
                first.imitate(leader, trial.rollouts.of(trial.walkers(leader)))
                self._restart_at = 2 * leader.experience
            for learner in due:
                learner.train(trial.rollouts, trial.walkers(learner), (size - spare) // len(due))
            if 2 * size > before and not context.overdue:
                trial = retry(spare)
            for learner in due:
                # After a large trial, precision gets the benefit of the doubt.
                caution = 0 if spare and learner is first else EVALUATION.switch_z
                leader = learner if trial.margin(learner, leader, caution, leader.worst_gap) > 0 else leader
            self.leader = leader
            if is_last or context.overdue:
                break
            due = [
                each for each in due if each in (first, leader) or each.experience < TUNING.warmup_steps // 2
            ]
        return trial
