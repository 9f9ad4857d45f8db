"""Deciding with feedback: try the policies, improve the learnt ones, and race first actions.

No fit is trusted. A `Trial` decides between the learnt policies, the user's, random play, and the advice of a
rival search over plans or a graph. Whichever loses is worked on ever more seldom.
"""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from stepswarm.planner.learning.filtering import Recorder
from stepswarm.planner.learning.first_actions import FirstActions, RolloutPolicy
from stepswarm.planner.learning.league import TUNING as PORTFOLIO
from stepswarm.planner.learning.league import League, Turns
from stepswarm.planner.learning.learner import Learner
from stepswarm.planner.learning.memory import Filter
from stepswarm.planner.learning.rollouts import Course, Policy, user_value
from stepswarm.planner.learning.trial import TUNING as EVALUATION
from stepswarm.planner.learning.trial import Advised, Feedback, Given, Trial, Uniform
from stepswarm.planner.learning.verdict import Batch, finalists_of
from stepswarm.planner.race import INCUMBENT, Standings
from stepswarm.planner.settings import sources
from stepswarm.planner.settings.context import Context
from stepswarm.planner.settings.sizing import loan, plain_budget
from stepswarm.planner.simulation.simulator import Root
from stepswarm.planner.support.arrays import Floats, Stored, part, under
from stepswarm.planner.swarm.search import Advice, Finalists, Script

# With the learners, the keys of a trial's policies.
GIVEN, UNIFORM, ADVICE, START_OF_PLAN, LAST_PLAN = "given", "uniform", "advice", "start of plan", "last plan"


@dataclass(frozen=True)
class FeedbackTuning:
    # With fewer steps, an evaluation of policies tells nothing.
    least_budget: int = 64
    # The share of a budget for plans while the actors warm up, when training pays most.
    warmup_rival_share: float = 0.3
    # The share for plans or the table otherwise.
    rival_share: float = 0.7
    # The share that evaluates the policies.
    evaluation_share: float = 0.1
    # The share of the rest that goes on training, at first. The race gets what is left.
    training_share: float = 0.9
    # Steps of training after which that share is halved, since the gains then shrink.
    halving_steps: int = 600_000
    # Between two searches of `replan_every`, a decision takes the budget over this.
    following_divisor: int = 16
    # Standard errors by which plans must beat an actor that has not yet proved better.
    warmup_switch_z: float = 0.7
    # The same for a first action against the actor's own.
    race_switch_z: float = 1.2
    # Steps in a rollout of the race. It is twice that of training, to lean less on the critic.
    race_depth: int = 16
    # The same with no critic, where the rollout has to see more itself.
    unvalued_depth: int = 28


TUNING = FeedbackTuning()


class FeedbackSearch:
    """Searches at each step of one episode, and keeps what it has learnt between them.

    It starts from what was `stored`.

    Attributes:
        tail: The key of the policy that the last race followed; or None if the rival's advice was played.
    """

    def __init__(self, context: Context, root: Root, stored: Stored) -> None:
        self._context = context
        self._stored = part("league", stored)
        self._first_left = root.steps_left
        own = Filter.restored(part("memory", stored), context.codec)
        self._course = Course(context, root, self._stored.get("origin") if own is None else own.origin)
        self._course.filter = own
        self._recorder = Recorder(self._course)
        self._league: League | None = None
        self._rival_turns = Turns()
        self._debt = 0
        self._instalment = 0
        self._script: Floats | None = None  # What is left of the plan that last beat the user's policy.
        self.tail: Any = None
        self._was_uniform = False
        self._has_graph = root.key is not None

    def search(self, root: Root, rival: Callable[[Root], Finalists], learns: Callable[[], bool]) -> Finalists:
        """`rival` is a search of another kind. `learns()` says whether learning is still of use."""
        context = self._context
        suggests = self._context.simulator.suggests
        self._enter(root)
        self._league = self._current_league() if learns() else None
        self._was_uniform = self.tail is UNIFORM and self._league is not None
        self.tail = None
        due = self._league.due() if self._league else []
        budget = context.remaining
        found = None
        if suggests and 0 < budget < TUNING.least_budget:
            return self._report(self._try([], {}, budget), GIVEN)
        if not (due or suggests or self._was_uniform) or budget < TUNING.least_budget:
            return rival(root)
        if self._rival_turns.is_due() or self._league is None:
            share = (
                TUNING.warmup_rival_share if self._is_young and not self._has_graph else TUNING.rival_share
            )
            with context.limited(
                max(min(int(share * budget), plain_budget(context)), context.settings.least_budget)
            ):
                found = rival(root)
            if 8 * context.remaining < TUNING.least_budget or context.overdue or not (learns() or suggests):
                return found
        self._has_graph = self._has_graph if found is None else found.advice is not None
        advice = {} if found is None else self._advice(found)
        trial = (
            self._learn(due, advice, budget)
            if due
            else self._try([], advice, context.remaining // (2 if suggests else 8))
        )
        return self._decide(trial, due, found, advice)

    def train(self, root: Root) -> None:
        """Spend what is left of the budget on learning."""
        context = self._context
        self._course.enter(root)
        league = self._league = self._current_league()
        usual, due = context.remaining // 32, league.due() or list(league.turns)
        if due and usual >= TUNING.least_budget // 8:
            trial = self._try(due, {}, usual)

            def retry(steps: int) -> Trial:
                return self._try(due, {}, max(usual, steps)) if context.remaining >= usual else trial

            self._record(league.teach(due, trial, context.remaining - usual, retry))
            league.note(due, league.leader)

    def stored(self) -> Stored:
        """What has been learnt since it started, if anything."""
        leader = self._league and self._league.leader
        if not (self._league and leader and leader.actor.fit.has_samples):
            return {}
        own = self._course.filter
        origin = (
            self._course.origin if own is None else np.pad(own.origin, (0, own.n_inputs - len(own.origin)))
        )
        controller = leader.actor.controller(leader.actor.fit.mixing(origin))
        found = under("league", self._league.stored()) | under("controller", controller._asdict())
        return found if own is None else found | under("memory", own.stored())

    def note(self, action: Floats) -> None:
        """`action` (width,) was chosen at the last root."""
        self._course.played = action

    def follow(self, root: Root) -> Finalists | None:
        """A race on the last one's policy, with a small part of the budget; or None if that is too little."""
        self._enter(root)
        if 8 * (budget := self._context.remaining // TUNING.following_divisor) < TUNING.least_budget:
            return None
        with self._context.limited(budget):
            return self._race(self._try([], {}, budget // 2), self.tail, [])

    def feedback(self) -> Feedback | None:
        """What the last decision was to be followed by, or else to fall back on, if there is any."""
        leader = self._league.leader if self._league and self._league.experience else None
        if self.tail is UNIFORM or not (leader or self._context.simulator.suggests):
            return None
        return Feedback(
            copy.copy(self._course), leader.actor.frozen() if leader and self.tail is not GIVEN else None
        )

    @property
    def _is_young(self) -> bool:
        return self._league is not None and self._league.experience < PORTFOLIO.warmup_steps

    @property
    def _worst_gap(self) -> float:
        return self._league.leader.worst_gap if self._league and self._league.leader else 0.0

    def _current_league(self) -> League:
        """Networks start afresh once the memory, which is among their inputs, has other entries."""
        with self._context.charged_to(sources.NETWORK):
            has_changed = self._recorder.refresh()
        if has_changed:
            self._stored = {}
            self._league = None
        return self._league or League(self._course, self._stored)

    def _record(self, trial: Trial) -> Trial:
        """Keep the leader's histories in `trial`, to fit the filter to."""
        if self._league and self._league.leader:
            self._recorder.record(trial.rollouts, trial.walkers(self._league.leader))
        return trial

    def _enter(self, root: Root) -> None:
        context = self._context
        context.check_mask(root)
        if not self._course.enter(root):
            return
        repaid = min(self._debt, self._instalment, 2 * context.remaining // 3)
        context.budget = context.budget - repaid
        self._debt = self._debt - repaid

    def _advice(self, found: Finalists) -> dict[str, Advice]:
        if found.advice is not None:
            return {ADVICE: found.advice}
        plans = {ADVICE: found.best_path().actions}
        if self._context.simulator.suggests:
            # A plan's last steps are the least searched, and may leave the policy nothing to save.
            plans[START_OF_PLAN] = plans[ADVICE][: 1 + len(plans[ADVICE]) // 4]
            plans |= {} if self._script is None else {LAST_PLAN: self._script}
        return {key: Script(plan) for key, plan in plans.items()}

    def _try(self, due: list[Learner], advice: dict[str, Advice], budget: int) -> Trial:
        context = self._context
        leader = self._league and self._league.leader
        policies: dict[Any, Policy] = {GIVEN: Given(context)} if context.simulator.suggests else {}
        policies |= {learner: learner.actor for learner in (leader, *due) if learner}
        if leader and (advice or self._was_uniform or self.tail is UNIFORM):
            policies[UNIFORM] = Uniform(context)
        policies |= {key: Advised(each, next(iter(policies.values()))) for key, each in advice.items()}
        with context.charged_to(sources.RACE):
            return Trial(self._course, policies, min(budget, context.remaining))

    def _learn(self, due: list[Learner], advice: dict[str, Advice], budget: int) -> Trial:
        """Learning pays at every later step, so it gets most at the start, and less once much is known."""
        context = self._context
        league = self._league
        root = self._course.root
        assert league is not None
        usual = max(
            min(int(TUNING.evaluation_share * budget), context.remaining // 4),
            TUNING.least_budget // 8,
        )
        trial = self._try(due, advice, usual)
        left = min(1, (root.steps_left or 1) / self._first_left) if self._first_left else 1
        share = TUNING.training_share * left / (1 + (league.experience / TUNING.halving_steps) ** 2)
        if advice and self._is_young and league.experience and trial.margin(ADVICE, league.leader) > 0:
            share = 1  # There will probably be no race.
        lesson = int(share * max(0, context.remaining - usual * self._is_young))
        if league.experience == 0:
            self._debt, self._instalment = loan(context, root)
            context.budget = context.budget + self._debt
            lesson = lesson + self._debt

        def retry(steps: int) -> Trial:
            return self._try(due, advice, max(usual, steps)) if context.remaining >= usual else trial

        with context.charged_to(sources.NETWORK):
            return self._record(league.teach(due, trial, lesson, retry))

    def _decide(
        self, trial: Trial, due: list[Learner], found: Finalists | None, advice: dict[str, Advice]
    ) -> Finalists:
        best: Any = self._league and self._league.leader
        if best and (advice or self._was_uniform):
            caution = -EVALUATION.switch_z if self._was_uniform else EVALUATION.switch_z
            best = UNIFORM if trial.margin(UNIFORM, best, caution) > 0 else best
        if self._context.simulator.suggests and not (
            best and trial.margin(best, GIVEN, EVALUATION.switch_z, self._worst_gap) > 0
        ):
            best = GIVEN
        key = self._winning_advice(trial, advice, best)
        if found is not None:
            self._rival_turns.note(key is not None)
        if self._league is not None:
            self._league.note(due, key or best)
        script = advice[key] if key else None
        self._script = script.actions[1:] if isinstance(script, Script) and len(script.actions) > 1 else None
        if found is not None and key is not None:
            return self._report(trial, key) if key == LAST_PLAN else found
        others = [learner.actor.favourite(self._course.start) for learner in due]
        others += [] if found is None else [found.ballot.first_actions[found.ballot.values.argmax()]]
        return self._race(trial, best, others)

    def _winning_advice(self, trial: Trial, advice: dict[str, Advice], best: Any) -> str | None:
        """The key of the advice that is to be played in place of the policy `best`, if any."""
        if (key := max(advice, key=lambda each: trial.margin(each, best), default=None)) is None:
            return None
        if best is GIVEN:
            # A tie as far as the trial could see says nothing of what follows.
            margin = trial.margin(key, best, EVALUATION.switch_z)
            return key if margin > 0 or (margin == 0 and not trial.rollouts.lasts[-1].any()) else None
        # A trial undersells a plan, which would be revised at each step. A graph is the incumbent.
        # A learner's age is no proof against a rival that has gone on winning.
        is_proven = not self._is_young and self._rival_turns.is_losing
        caution = EVALUATION.switch_z if is_proven else TUNING.warmup_switch_z
        is_incumbent = not isinstance(advice[key], Script) and not self._rival_turns.is_losing
        # The rival wins an exact tie, since it searches further for a first reward.
        return (
            key if trial.margin(key, best, -EVALUATION.switch_z if is_incumbent else caution) >= 0 else None
        )

    def _race(self, trial: Trial, best: Any, others: list[Floats]) -> Finalists:
        """Between the first action of the policy whose key is `best`, its variations, and `others`."""
        context = self._context
        course = self._course
        self.tail = best
        first = trial.rollouts.actions[0][trial.walkers(best)[0]]
        worst_gap = self._worst_gap
        if isinstance(best, Learner):
            depth = min(TUNING.race_depth, course.steps_left)
            first = best.actor.favourite(course.start)
            tail = RolloutPolicy(
                best.actor, depth, course.discount, best.value, TUNING.race_switch_z, worst_gap
            )
        elif best is UNIFORM:
            depth = min(TUNING.unvalued_depth, course.steps_left)
            gains = context.settings.sign * trial.expected(best)[0] > 0
            tail = RolloutPolicy(
                Uniform(context), depth, course.discount, user_value(context), 0.0, skips_idle=gains
            )
        else:
            tail = RolloutPolicy(
                Given(context),
                trial.depth,
                context.settings.discount,
                user_value(context),
                EVALUATION.switch_z,
                worst_gap,
            )
        candidates = FirstActions(course, tail, np.array([first, *others]))
        if (standings := candidates.race()) is None:
            return self._report(trial, best)
        batch = Batch(candidates.actions, candidates.members, candidates.rollouts)
        found = finalists_of(course, standings, batch, trial.expected(best), len(trial.rollouts.actions))
        return found._replace(source=_source_of(best))

    def _report(self, trial: Trial, key: Any) -> Finalists:
        """The first action of one walker in `trial`, unopposed."""
        rollouts = trial.rollouts.of(trial.walkers(key)[:1])
        alone = np.array([INCUMBENT])
        standings = Standings(np.zeros(1), np.zeros(1), INCUMBENT, alone)
        batch = Batch(rollouts.actions[0], alone, rollouts)
        found = finalists_of(self._course, standings, batch, trial.expected(key), len(rollouts.actions))
        return found._replace(source=_source_of(key))


def _source_of(key: Any) -> str:
    """The source of one of a trial's policies."""
    if isinstance(key, Learner):
        return sources.NETWORK
    return {GIVEN: sources.POLICY, UNIFORM: sources.RANDOM}.get(key, sources.PLAN)
