"""Deciding with a skill, and practising with what is left of each budget."""

import numpy as np

from stepswarm.planner import tuning
from stepswarm.planner.learning.rollouts import root_features
from stepswarm.planner.practice.beam import beam_search
from stepswarm.planner.practice.skill import Places, Skill
from stepswarm.planner.practice.walkers import Practice
from stepswarm.planner.settings.context import NO_LIMIT, Context
from stepswarm.planner.settings.sizing import timescale
from stepswarm.planner.simulation.simulator import Root
from stepswarm.planner.support.arrays import Floats, Stored
from stepswarm.planner.swarm.history import Path
from stepswarm.planner.swarm.search import Finalists
from stepswarm.planner.vote.voting import Ballot


class PracticeSearch:
    """Keeps one skill through all episodes. It has none until it practises, unless one was `stored`."""

    def __init__(self, context: Context, stored: Stored) -> None:
        self._context = context
        self.skill = Skill.restored(stored, context) if stored else None
        self._practice: Practice | None = None
        self.reset()

    def reset(self) -> None:
        self._held: tuple[Finalists, Path, int] | None = None
        self._is_long: bool | None = None
        self._elapsed: int | None = None
        self._leads = False
        self._wariness = 0
        self._waited = 0
        self._best_rate = 0.0
        self._stall = 0.0
        if self._practice is not None:
            self._practice.forget_roots()

    def applies(self, root: Root) -> bool:
        """Whether there is a skill that has not stalled, or time and budget to learn one."""
        context = self._context
        if self._is_long is None:
            self._is_long = (root.steps_left or NO_LIMIT) + (root.elapsed or 0) >= tuning.LONG_EPISODE
        is_due = self.skill is not None or (self._is_long and context.budget >= tuning.LEAST_PRACTICE_BUDGET)
        return is_due and not self._has_stalled and context.remaining >= tuning.LEAST_BEAM_BUDGET

    def train(self, root: Root) -> None:
        """Spend what is left of the budget on practice."""
        skill, practice, _ = self._enter(root)
        # A body that topples meets trouble enough, and tries it again.
        n_unguided = int(skill.stands * skill.maturity * tuning.UNGUIDED_WALKERS)
        practice.train(self._context.remaining, n_unguided)

    def __getstate__(self) -> dict[str, object]:
        """The last search's finalists cannot be pickled, so a duplicate searches again."""
        return vars(self) | {"_held": None}

    def search(self, root: Root) -> Finalists | None:
        """One decision in each segment searches. All practise, though less as experience grows.

        Returns None where a search over plans is safer, and leaves it a usual budget.
        """
        context = self._context
        skill, practice, place = self._enter(root)
        settings = context.settings
        usual = context.simulator.default_budget
        # A fall or a somersault in the first steps would cost the whole episode.
        if settings.budget is settings.time_limit is None and not skill.is_ready:
            context.budget = max(context.budget, tuning.YOUNG_BUDGET * usual)
        spare = context.remaining
        n_segments = max(tuning.AMPLE_BEAM, int(skill.aged(*tuning.BEAM_SHARE) * spare))
        # Plans drive a body that topples too hard, and a large search needs little of the critic.
        self._leads |= skill.is_ready or (
            skill.topples and n_segments >= tuning.BLIND_BEAM * context.codec.width
        )
        self._wariness, found = self._wariness - 1, self._hold(root)
        # Plans and a young critic lunge, and may leave a body down for good. It waits for as long as it can.
        rests = not skill.is_ready and self._waited < (skill.poise if skill.topples else tuning.PATIENCE)
        if found is None and (rests or (self._leads and self._wariness < 0)):
            self._waited = self._waited + skill.hold if rests else NO_LIMIT
            size = skill.hold if rests else min(max(n_segments, settings.least_budget) * skill.hold, spare)
            found = beam_search(context, skill, root, place, size, skill.rest if rests else self._plan(skill))
            path = found.best_path()
            self._held = (found, path, 0)
            self._elapsed = root.elapsed
            self._note_progress(skill, path)
            if path.ended and skill.rate > 0 and not skill.is_ready:
                self._held = None
                self._wariness = tuning.WARY_SEGMENTS * skill.hold
                found = found if context.remaining < max(usual / 4, settings.least_budget) else None
        if found is None:
            kept = max(usual, settings.least_budget)
            spare = min(
                context.remaining - settings.least_budget,
                int(tuning.YOUNG_PRACTICE_SHARE * context.remaining),
            )
            practice.train(max(context.remaining - kept, spare))
        else:
            practice.train(int(context.remaining / max(1, skill.experience / tuning.AMPLE_PRACTICE) ** 2))
        return found

    def suggest(self, root: Root, length: int) -> Floats | None:
        """(steps, width) what the actor would do from `root`, if there is one and the budget allows."""
        context = self._context
        skill = self.skill
        rows = list[Floats]()
        if skill is None or 4 * (length + skill.hold) > context.remaining - context.settings.least_budget:
            return None
        if timescale(context).is_sustained and (self._has_stalled or not skill.is_ready):
            return None
        place = self._place(skill, root)
        while len(rows) < length and place.left[0]:
            child = skill.branch(context, place, 1, 0.0)
            rows = rows + [child.rows[0]] * int(child.steps[0])
            place = child.places
            if child.ended[0]:
                break
        return np.array(rows[:length])

    @property
    def _has_stalled(self) -> bool:
        """Whether the skill has long earned next to nothing, so that plans take over for this episode."""
        return self._stall > tuning.LONGEST_STALL

    def _note_progress(self, skill: Skill, path: Path) -> None:
        if len(path.rewards) > skill.hold:
            rate = self._context.settings.sign * float(path.rewards.mean())
            self._best_rate = max(self._best_rate, rate)
            is_slow = abs(rate) < tuning.STALL_SHARE * self._best_rate
            self._stall = is_slow * (self._stall + 1 - skill.final_discount)

    def _plan(self, skill: Skill) -> Floats:
        """(segments, size) what is left of the last search's best path."""
        if self._held is None:
            return skill.rest[:0]
        return skill.coordinates.points(self._held[1].actions[skill.hold :: skill.hold])

    def _hold(self, root: Root) -> Finalists | None:
        """The last search's action, while its segment lasts and the clock shows that the episode goes on."""
        if self._held is None or self.skill is None or root.elapsed is None:
            return None
        found, path, age = self._held
        if (age := age + 1) >= min(self.skill.hold, len(path.actions)) or root.elapsed - age != self._elapsed:
            return None
        self._held = (found, path, age)
        rest = Path(path.actions[age:], path.rewards[age:], path.ended)
        expected = found.expected(int(found.ballot.values.argmax())) - path.rewards[:age].sum()
        ballot = Ballot(rest.actions[:1], np.zeros(1))
        return Finalists(ballot, lambda _: rest, lambda _: expected, found.coverage, source=found.source)

    def _place(self, skill: Skill, root: Root) -> Places:
        left = np.full(1, root.steps_left or NO_LIMIT)
        masks = None if root.mask is None else root.mask[None]
        return Places(root.state, skill.inputs(root_features(self._context, root)), left, masks)

    def _enter(self, root: Root) -> tuple[Skill, Practice, Places]:
        context = self._context
        if self.skill is None:
            self.skill = Skill.new(context, root)
            self.skill.try_resting(context, self._place(self.skill, root))
        self._practice = self._practice or Practice(context, self.skill)
        self._practice.add_root(place := self._place(self.skill, root))
        return self.skill, self._practice, place
