"""Deciding with a skill, and practising with what is left of each budget."""

from dataclasses import dataclass

import numpy as np

from stepswarm.planner.learning.rollouts import root_features
from stepswarm.planner.practice.beam import beam_search
from stepswarm.planner.practice.skill import TUNING as GAITS
from stepswarm.planner.practice.skill import Places, Skill
from stepswarm.planner.practice.walkers import Practice
from stepswarm.planner.settings.context import NO_LIMIT, Context
from stepswarm.planner.settings.sizing import timescale
from stepswarm.planner.simulation.simulator import Root
from stepswarm.planner.support.arrays import Floats, Stored
from stepswarm.planner.swarm.history import Path
from stepswarm.planner.swarm.search import Finalists
from stepswarm.planner.vote.voting import Ballot


@dataclass(frozen=True)
class GaitSearchTuning:
    # In a shorter episode, plans alone do better than learning a gait.
    long_episode: int = 300
    # On a smaller budget they do too.
    least_budget: int = 512
    # The fewest steps for a beam search with a gait that has been learnt.
    least_beam_budget: int = 16
    # A decision's default budget is so many times as large until the critic is ready.
    warmup_budgets: int = 4
    # The least share of it that goes on training, while plans are played.
    warmup_share: float = 0.25
    # The most steps for which a body that cannot fall plays the zero action, and only trains.
    idle_steps: int = 30
    # In `prepare`, the most walkers that follow the actor alone, so that it learns to recover.
    unguided_walkers: int = 8
    # The first and last share of a budget for the beam search.
    beam_share: tuple[float, float] = (0.25, 0.1)
    # Expansions that the beam search gets before any go on training.
    least_expansions: int = 256
    # With so many for each number of an action, the beam search is used with an untrained critic.
    blind_expansions: int = 200
    # After the beam search predicts a fall, plans are searched for so many action repeats.
    plan_repeats: int = 8
    # A gait has stalled while it earns under this share of the episode's best rate.
    stall_share: float = 0.15
    # After so many horizons of that, plans take over for the rest of the episode.
    longest_stall: float = 1.5


TUNING = GaitSearchTuning()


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
            self._is_long = (root.steps_left or NO_LIMIT) + (root.elapsed or 0) >= TUNING.long_episode
        is_due = self.skill is not None or (self._is_long and context.budget >= TUNING.least_budget)
        return is_due and not self._has_stalled and context.remaining >= TUNING.least_beam_budget

    def train(self, root: Root) -> None:
        """Spend what is left of the budget on practice."""
        skill, practice, _ = self._enter(root)
        # A body that topples meets trouble enough, and tries it again.
        n_unguided = int(skill.stands * skill.maturity * TUNING.unguided_walkers)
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
            context.budget = max(context.budget, TUNING.warmup_budgets * usual)
        spare = context.remaining
        n_segments = max(TUNING.least_expansions, int(skill.aged(*TUNING.beam_share) * spare))
        # Plans drive a body that topples too hard, and a large search needs little of the critic.
        self._leads |= skill.is_ready or (
            skill.topples and n_segments >= TUNING.blind_expansions * context.codec.width
        )
        self._wariness, found = self._wariness - 1, self._hold(root)
        # Plans and a young critic lunge, and may leave a body down for good. It waits for as long as it can.
        rests = not skill.is_ready and self._waited < (skill.poise if skill.topples else TUNING.idle_steps)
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
                self._wariness = TUNING.plan_repeats * skill.hold
                found = found if context.remaining < max(usual / 4, settings.least_budget) else None
        if found is None:
            kept = max(usual, settings.least_budget)
            spare = min(
                context.remaining - settings.least_budget,
                int(TUNING.warmup_share * context.remaining),
            )
            practice.train(max(context.remaining - kept, spare))
        else:
            practice.train(int(context.remaining / max(1, skill.experience / GAITS.ample_steps) ** 2))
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
        return self._stall > TUNING.longest_stall

    def _note_progress(self, skill: Skill, path: Path) -> None:
        if len(path.rewards) > skill.hold:
            rate = self._context.settings.sign * float(path.rewards.mean())
            self._best_rate = max(self._best_rate, rate)
            is_slow = abs(rate) < TUNING.stall_share * self._best_rate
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
