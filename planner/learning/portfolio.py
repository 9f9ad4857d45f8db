"""The network as a source on a stochastic simulator: a learner for each kind of actor, and random play.

No fit is trusted. Each of them is only an offer, which has to win the race.
"""

import copy
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from stepswarm.planner.learning.actors import Categorical, Gaussian
from stepswarm.planner.learning.collector import Collector
from stepswarm.planner.learning.evolved import EVOLVED, EvolvedSource
from stepswarm.planner.learning.feedback import Feedback
from stepswarm.planner.learning.filtering import FilterTrainer
from stepswarm.planner.learning.gated import Gated
from stepswarm.planner.learning.gradient import TUNING as GRADIENT
from stepswarm.planner.learning.gradient import GradientLearner
from stepswarm.planner.learning.judging import EPISODES, proven_gain
from stepswarm.planner.learning.learner import TUNING as LEARNING
from stepswarm.planner.learning.memory import Filter
from stepswarm.planner.learning.observer import HistoryObserver
from stepswarm.planner.racing.evaluation import Evaluation
from stepswarm.planner.racing.first_actions import RolloutPolicy
from stepswarm.planner.racing.offers import SWITCH_Z, Offer
from stepswarm.planner.reserve import Reserve
from stepswarm.planner.rollouts.policies import random_policy, user_value
from stepswarm.planner.rollouts.rollout import Policy, StateBatch
from stepswarm.planner.rollouts.starts import at_starts, restarts
from stepswarm.planner.schedule import TUNING as SCHEDULE
from stepswarm.planner.schedule import Schedule
from stepswarm.planner.settings import sources
from stepswarm.planner.settings.context import Context
from stepswarm.planner.settings.sizing import TUNING as SIZING
from stepswarm.planner.simulation.simulator import Root
from stepswarm.planner.support.arrays import Stored, part, under

GAUSSIAN = "gaussian"
KINDS: dict[str, type[Gaussian | Categorical]] = {
    GAUSSIAN: Gaussian,
    "categorical": Categorical,
    "gated": Gated,
}


@dataclass(frozen=True)
class PortfolioTuning:
    # An actor that trails is trained at every decision until it has had so many simulated steps.
    least_steps: int = 10_000
    # Standard errors by which a first action must beat the actor's own.
    switch_z: float = 1.2
    # Steps in a rollout of random play in that race. It has no critic, and so has to see more itself.
    random_depth: int = 28
    # The share of the return that doubling its training must have changed, for training to go further.
    least_change: float = 0.01


TUNING = PortfolioTuning()


class Portfolio:
    """The learners of one episode. They start from what was `stored`.

    The Gaussian actor, if there is one, leads at first. When it has lost, it restarts from the leader.

    Attributes:
        learners: By the name of their actor's kind. There are none where no actor suits the actions.
        leader: The name of the best, by the races so far.
        evolved: It takes the learners' place, if it beats them on whole episodes.
    """

    name = sources.NETWORK

    def __init__(
        self, context: Context, schedule: Schedule, reserve: Reserve, root: Root, stored: Stored
    ) -> None:
        self._context = context
        self._schedule = schedule
        self._stored = part("league", stored)
        own = Filter.restored(part("memory", stored), context.codec)
        self.observer = HistoryObserver(
            context, root, self._stored.get("origin") if own is None else own.origin
        )
        self.observer.filter = own
        self._filter_trainer = FilterTrainer(self.observer)
        self.evolved = EvolvedSource(self.observer, reserve, part(EVOLVED, self._stored))
        self._earlier: Policy | None = None
        self.learners: dict[str, GradientLearner] = {}
        self.leader = ""
        self._trainees: list[str] = []
        self._restart_at = 2 * TUNING.least_steps

    @property
    def experience(self) -> int:
        return max((learner.experience for learner in self.learners.values()), default=0)

    @property
    def is_warming_up(self) -> bool:
        return self.experience < LEARNING.warmup_steps

    @property
    def is_new(self) -> bool:
        """Whether it has neither been trained nor been given anything."""
        return not (self.learners or self._stored)

    def enter(self, root: Root) -> None:
        """Go on from `root`, at every decision, and fit the memory's filter if that is due."""
        self.observer.enter(root)
        with self._context.charged_to(self.name):
            has_changed = self._filter_trainer.refresh()
        # Networks start afresh once the memory, which is among their inputs, has other entries.
        if has_changed:
            self._stored = {}
        if has_changed or not self.learners:
            self._start(root)

    def is_due(self) -> bool:
        winner = self._schedule.winner
        return bool(self._due()) or (winner is not None and winner.key == sources.RANDOM)

    def _due(self) -> list[str]:
        """The learners to train at this decision. Each is first given time to show what it can do."""
        return [
            name
            for name, learner in self.learners.items()
            if self._schedule.is_due(name)
            or learner.experience < (LEARNING.warmup_steps if name == self.leader else TUNING.least_steps)
        ]

    def offers(self, root: Root, trains_all: bool = False) -> list[Offer]:
        """The leader's comes first. With `trains_all`, they are only for training, and none sits out."""
        self._trainees = self._due()
        if trains_all and not self._trainees:
            self._trainees = list(self.learners)
        offers = [self._offer(name) for name in dict.fromkeys([self.leader, *self._trainees])]
        if self._schedule.is_due(sources.RANDOM) and not trains_all:
            value = user_value(self._context)
            tail = RolloutPolicy(
                random_policy, TUNING.random_depth, self.observer.discount, value, skips_idle=True
            )
            offers.append(Offer(sources.RANDOM, sources.RANDOM, tail))
        return offers

    @property
    def leading_policy(self) -> Policy:
        return self.learners[self.leader]

    def _most_trained(self) -> Policy:
        return max(self.learners.values(), key=lambda learner: learner.experience).actor.frozen()

    def is_changing(self) -> bool:
        """Whether the most trained actor has changed since this was last asked, or in its last round."""
        earlier = self._earlier
        self._earlier = self._most_trained()
        depth = min(self.observer.root.steps_left or SIZING.learning_horizon, SIZING.learning_horizon)
        if earlier is None or self._context.remaining < 2 * EPISODES * depth:
            return False
        return abs(proven_gain(self.observer, earlier, self._earlier, depth)) > TUNING.least_change

    def leading_offer(self) -> Offer:
        return self._offer(self.leader)

    def _offer(self, name: str) -> Offer:
        learner = self.learners[name]
        # A race's rollouts are twice as long as those of training, to lean less on the critic.
        tail = RolloutPolicy(
            learner,
            2 * GRADIENT.depth,
            self.observer.discount,
            learner.value,
            TUNING.switch_z,
            mode=learner.mode,
        )
        return Offer(self.name, name, tail, worst_gap=learner.recent_worst_gap)

    def _start(self, root: Root) -> None:
        suited = {
            name: kind for name, kind in KINDS.items() if kind.suits(self._context, root.mask is not None)
        }
        self._earlier = None
        self.learners = {name: GradientLearner(self.observer, kind) for name, kind in suited.items()}
        self.leader = next(iter(self.learners), "")
        for name, learner in self.learners.items():
            if own := part(name, self._stored):
                # A mask that has come or gone changes an actor's shape. It then starts afresh.
                with suppress(LookupError, ValueError):
                    learner.restore(own)
                    self.leader = name if own["leads"].any() else self.leader
        self._restart_at = 2 * max(TUNING.least_steps, self.experience)

    def restart(self) -> None:
        """Train all learners afresh, since the sampling range has changed."""
        for learner in self.learners.values():
            learner.restart()
        self._trainees = list(self.learners)
        self._earlier = None
        self._restart_at = 2 * TUNING.least_steps

    @property
    def will_train(self) -> bool:
        return bool(self._trainees)

    def train_round(self, evaluation: Evaluation, budget: int) -> int:
        """Train from the states of `evaluation`, with enough of `budget` to double the experience.

        Returns the steps that a new evaluation deserves, or 0 if the policies have hardly changed.
        """
        context = self._context
        self._choose_leader(evaluation)
        before = sum(self.learners[name].experience for name in self._trainees)
        size = min(max(before, LEARNING.warmup_steps), budget)
        size = budget if 3 * size >= 2 * budget else size
        spare = int(SCHEDULE.evaluation_share * size) if 2 * size > before else 0
        each = (size - spare) // len(self._trainees)
        if spare:
            self._earlier = self._most_trained()
        self._restart_gaussian(evaluation)
        for name in self._trainees:
            self.learners[name].train(self._collector(evaluation, name), each)
        self._trainees = list(filter(self._goes_on, self._trainees)) if size < budget else []
        return 0 if context.overdue else spare

    def _goes_on(self, name: str) -> bool:
        """Whether a learner gets another round. A trailing categorical one stops after half a warm-up."""
        return name in (GAUSSIAN, self.leader) or 2 * self.learners[name].experience < LEARNING.warmup_steps

    def close(self, evaluation: Evaluation) -> None:
        """Take note of a decision's last `evaluation`, whose histories the filter can be fitted to."""
        self._trainees = []
        if any(offer.key == self.leader for offer in evaluation.offers):
            self._choose_leader(evaluation)
            self._filter_trainer.record(evaluation.rollouts(self.leader))

    def _choose_leader(self, evaluation: Evaluation) -> None:
        """The winner, if that is a learner; or else one that is clearly ahead of the leader."""
        keys = [offer.key for offer in evaluation.offers]
        gains, errors, *_ = evaluation.standings
        own = keys.index(self.leader)
        leads = gains - gains[own] - SWITCH_Z * np.hypot(errors, errors[own])
        ahead = [key for key, lead in zip(keys, leads, strict=True) if lead > 0]
        self.leader = next(
            key for key in (evaluation.winner.key, *ahead, self.leader) if key in self.learners
        )

    def _restart_gaussian(self, evaluation: Evaluation) -> None:
        leader = self.learners[self.leader]
        if GAUSSIAN in self._trainees and self.leader != GAUSSIAN and leader.experience >= self._restart_at:
            self.learners[GAUSSIAN].imitate(leader, evaluation.rollouts(self.leader))
            self._restart_at = 2 * leader.experience

    def _collector(self, evaluation: Evaluation, name: str) -> Collector:
        """It restarts from the states that the learner's policy has just met, up to the learning horizon."""
        rollouts = evaluation.rollouts(name)
        context = self._context
        start = at_starts(context, self.observer.root, len(rollouts.steps), self.observer)
        track = rollouts.track.take(slice(SIZING.learning_horizon))
        is_live = np.append(start.left > 0, rollouts.lasts[: len(track.times)])
        pool = StateBatch.join([start, track.flattened()]).take(np.flatnonzero(is_live))
        return Collector(context.rng, restarts(context, self.observer.root, self.observer), pool)

    def frozen(self, source: str) -> tuple[Policy, HistoryObserver] | None:
        """Copies of the leader's actor and of the observer, if they are to follow an action from `source`."""
        if not self.experience or source in (sources.POLICY, sources.RANDOM):
            return None
        return self.learners[self.leader].actor.frozen(), copy.copy(self.observer)

    def policies(self) -> list[Feedback]:
        """Each actor alone, that has learnt anything since it started. The one that plays comes first."""
        learners = sorted(self.learners.items(), key=lambda item: item[0] != self.leader)
        actors = [learner.actor for _, learner in learners if learner.actor_fit.has_samples]
        if self.evolved.actor is not None:
            actors.insert(0, self.evolved.actor)
        observer = self.observer
        controllers = (
            actor.controller().for_history(observer.origin, observer.first_root) for actor in actors
        )
        return [Feedback(each, observer.filter, self._context.codec) for each in controllers]

    def stored(self) -> Stored:
        """What has been learnt since it started, if anything."""
        leader = self.learners.get(self.leader)
        if leader is None or not leader.actor_fit.has_samples:
            return {}
        own = self.observer.filter
        league = {"origin": self.observer.origin}
        for name, learner in self.learners.items():
            league |= under(name, learner.stored() | {"leads": np.array([int(name == self.leader)])})
        if self.evolved.actor is not None:
            league |= under(EVOLVED, self.evolved.actor.network.stored())
        found = under("league", league)
        return found if own is None else found | under("memory", own.stored())
