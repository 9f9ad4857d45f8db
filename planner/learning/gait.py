"""The network as a source on a deterministic simulator: a beam search, and training with the rest."""

from dataclasses import dataclass, replace

import numpy as np

from stepswarm.planner.learning.beam import beam_search
from stepswarm.planner.learning.collector import Collector
from stepswarm.planner.learning.feedback import Feedback
from stepswarm.planner.learning.greedy import TUNING as GREEDY
from stepswarm.planner.learning.greedy import GreedyLearner
from stepswarm.planner.learning.learner import TUNING as LEARNING
from stepswarm.planner.learning.linear import LinearPolicy, challenge
from stepswarm.planner.learning.observer import root_features, some_features
from stepswarm.planner.racing.offers import Offer
from stepswarm.planner.rollouts.rollout import StateBatch
from stepswarm.planner.rollouts.siblings import rollout_siblings
from stepswarm.planner.rollouts.starts import restarts
from stepswarm.planner.settings import sources
from stepswarm.planner.settings.context import Context
from stepswarm.planner.settings.sizing import timescale
from stepswarm.planner.simulation.simulator import Root
from stepswarm.planner.support.arrays import Floats, Stored, part, under
from stepswarm.planner.swarm.history import Path
from stepswarm.planner.swarm.search import Finalists

MOST_ROOTS = 1024  # That walkers restart from.


@dataclass(frozen=True)
class GaitTuning:
    # The most steps for which a body that cannot fall plays the zero action, and only trains.
    idle_steps: int = 30
    # The first and last share of a budget for the beam search. Beside plans, training gets the first.
    beam_share: tuple[float, float] = (0.25, 0.1)
    # Moves that the beam search gets before any steps go on training.
    least_moves: int = 256
    # With so many for each number of an action, the beam search can do without a trained critic.
    blind_moves: int = 200
    # A warm-up stops once doubling the experience changes the rate of rewards by a smaller share.
    settled_change: float = 0.005
    # Learners that a warm-up starts. Each keeps the first gait that it finds, which may be to stand still.
    starts: int = 3
    # The steps that each gets, by when its gait has shown.
    start_steps: int = 40_000


TUNING = GaitTuning()


class GaitSource:
    """Keeps one learner through all episodes. It has none until it trains, unless one was `stored`.

    A linear policy that has beaten the learner is judged again in each episode. While it leads, it plays in
    the learner's place, wherever it does not end the episode.
    """

    name = sources.NETWORK

    def __init__(self, context: Context, stored: Stored) -> None:
        self._context = context
        self.learner = GreedyLearner.restored(context, stored) if stored else None
        self._linear: LinearPolicy | None = None
        if self.learner is not None and (linear := part("linear", stored)):
            self._linear = LinearPolicy(self.learner)
            self._linear.actor.network.restore(linear)
        self.reset()

    def reset(self) -> None:
        self._collector: Collector | None = None
        self._found: Finalists | None = None
        self._path: Path | None = None
        self._found_at: int | None = None
        self._leads = False
        self._idle_steps = 0
        if self._linear is not None:
            self._linear.leads = None

    def __getstate__(self) -> dict[str, object]:
        """The last search's finalists cannot be pickled, so a duplicate searches again."""
        return vars(self) | {"_found": None}

    def stored(self) -> Stored:
        """What has been learnt, if anything."""
        if self.learner is None or not self.learner.n_chunks:
            return {}
        linear = {} if self._linear is None else self._linear.actor.network.stored()
        return self.learner.stored() | under("skill.linear", linear)

    def policies(self) -> list[Feedback]:
        """Each actor alone, if anything has been learnt."""
        if self.learner is None or not self.learner.n_chunks:
            return []
        actors = [each.actor for each in (self._linear, self.learner) if each is not None]
        return [Feedback(actor.controller(), None, self._context.codec) for actor in actors]

    @property
    def is_new(self) -> bool:
        """Whether its schedules are still less than half-way, and no linear policy has won."""
        return self._linear is None and (
            self.learner is None or self.learner.experience < GREEDY.anneal_steps
        )

    @property
    def is_ready(self) -> bool:
        return self.learner is not None and self.learner.is_ready

    def train(self, root: Root) -> None:
        """Spend what is left of the budget on training."""
        learner, collector = self._enter(root)
        learner.is_preparing = True
        learner.train(collector, self._context.remaining)

    def warm_up(self, root: Root) -> None:
        """Spend what is left of the budget before the first action. The leader of a challenge gets half."""
        context = self._context
        with context.limited(context.remaining // 2):
            if self.learner is None and context.remaining >= 2 * TUNING.starts * TUNING.start_steps:
                self._race_starts(root)
            is_settled = self._train_until_settled(root)
        self.challenge(root)
        if self._linear is None and not is_settled:
            self._train_until_settled(root)

    def _race_starts(self, root: Root) -> None:
        """Train several new learners briefly, and keep the one whose walkers earn most in a horizon."""
        starts = []
        for _ in range(TUNING.starts):
            self.learner = None
            self._collector = None
            learner, collector = self._enter(root)
            learner.train(collector, TUNING.start_steps)
            starts.append((learner, collector))
        self.learner, self._collector = max(starts, key=lambda start: start[0].typical_value)

    def _train_until_settled(self, root: Root) -> bool:
        """Double the experience until the rate of rewards stands still. Returns whether it did so in time."""
        context = self._context
        learner, collector = self._enter(root)
        learner.is_preparing = False
        while True:
            before = learner.rate
            steps = max(LEARNING.warmup_steps, learner.experience)
            is_last = steps > context.remaining or context.overdue
            learner.train(collector, steps)
            if is_last:
                return False
            if learner.is_ready and abs(learner.rate - before) <= TUNING.settled_change * abs(before):
                return True

    def challenge(self, root: Root) -> None:
        """Search for a linear policy. It is kept and refined, if it outearns the learner's walkers."""
        if self._context.settings.uses("whole_episodes"):
            self._linear = challenge(self._enter(root)[0], replace(root, starts=None)) or self._linear

    def offers(self, root: Root) -> list[Offer]:
        """One decision in each action repeat searches. All train, though less as experience grows.

        Where a search over plans is safer, it offers nothing, and leaves a usual budget for that.
        """
        context = self._context
        learner, collector = self._enter(root)
        learner.is_preparing = False
        if self._linear is not None and (found := self._linear.follow(root)):
            return [Offer(self.name, sources.SEARCH, finalists=found)]
        found = self._repeated(learner, root) or self._search(learner, root)
        if found is None:
            least = context.settings.least_budget
            share = min(int(TUNING.beam_share[0] * context.remaining), context.remaining - least)
            learner.train(
                collector, max(context.remaining - max(context.simulator.default_budget, least), share)
            )
            return []
        learner.train(
            collector, int(context.remaining / max(1, learner.experience / GREEDY.ample_steps) ** 2)
        )
        return [Offer(self.name, sources.SEARCH, finalists=found)]

    def warm_start(self, root: Root, length: int) -> Floats | None:
        """(steps, width) what the actor would do from `root`, if there is one and the budget allows."""
        context = self._context
        learner = self.learner
        if learner is None or 4 * length > context.remaining - context.settings.least_budget:
            return None
        if timescale(context).is_continuing and not learner.is_ready:
            return None
        learner.observer.enter(context, root)
        start = StateBatch.at(root, 1, learner.observer)
        return rollout_siblings(context, start, 1, learner, length, None, learner.observer).actions[:, 0]

    def _search(self, learner: GreedyLearner, root: Root) -> Finalists | None:
        context = self._context
        n_moves = max(TUNING.least_moves, int(learner.annealed(*TUNING.beam_share) * context.remaining))
        # Plans drive a body that can fall too hard, and a large search needs little of the critic.
        self._leads |= learner.is_ready or (
            learner.falls and n_moves >= TUNING.blind_moves * context.codec.width
        )
        if self._leads:
            budget = min(max(n_moves, context.settings.least_budget) * learner.repeat, context.remaining)
            kept = np.zeros((0, context.codec.width)) if self._path is None else self._path.actions
            self._found = beam_search(learner, root, budget, kept[learner.repeat :: learner.repeat])
        elif not learner.falls and self._idle_steps < TUNING.idle_steps:
            # An early lunge may leave a body down for good, so one that can stand waits for its critic.
            self._idle_steps += learner.repeat
            self._found = beam_search(learner, root, learner.repeat, context.centre[None])
        else:
            return None
        self._path = self._found.best_path()
        self._found_at = root.elapsed
        return self._found

    def _repeated(self, learner: GreedyLearner, root: Root) -> Finalists | None:
        """The last search's action, while its repeat lasts and the clock shows that the episode goes on."""
        found = self._found
        path = self._path
        if found is None or path is None or root.elapsed is None or self._found_at is None:
            return None
        age = root.elapsed - self._found_at
        if not 0 < age < min(learner.repeat, len(path.actions)):
            return None
        rest = Path(path.actions[age:], path.rewards[age:], path.ended)
        expected = found.expected(int(found.ballot.values.argmax())) - path.rewards[:age].sum()
        return Finalists.of_path(rest, expected, found.coverage, self.name)

    def _enter(self, root: Root) -> tuple[GreedyLearner, Collector]:
        context = self._context
        if self.learner is None:
            self.learner = GreedyLearner(
                context, len(some_features(context, root, root_features(context, root)))
            )
            self.learner.test_falling(StateBatch.at(root))
        self.learner.observer.enter(context, root)
        start = restarts(context, root, self.learner.observer)
        if self._collector is None:
            self._collector = Collector(context.rng, start, start)
        pool = self._collector.pool
        if len(pool.times) >= min(MOST_ROOTS, context.simulator.most_states):
            pool = pool.take(slice(None, None, 2))
        self._collector.pool = StateBatch.join([pool, start])
        self._collector.root = start
        return self.learner, self._collector
