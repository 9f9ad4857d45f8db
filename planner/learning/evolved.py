"""The evolved network as a source. It challenges the learners where an episode outlasts their horizon."""

from dataclasses import dataclass

import numpy as np

from stepswarm.planner.learning.actors import Gaussian
from stepswarm.planner.learning.judging import EPISODES, proven_gain
from stepswarm.planner.learning.observer import HistoryObserver
from stepswarm.planner.learning.policy_search import TUNING as SEARCH
from stepswarm.planner.learning.policy_search import WALKERS, PolicySearch
from stepswarm.planner.racing.offers import Offer, final_offer
from stepswarm.planner.reserve import Reserve
from stepswarm.planner.rollouts.rollout import Policy
from stepswarm.planner.rounds import Rounds
from stepswarm.planner.sampling.coordinates import MAX_LOGITS
from stepswarm.planner.settings import sources
from stepswarm.planner.settings.sizing import TUNING as SIZING
from stepswarm.planner.simulation.simulator import Root
from stepswarm.planner.support.arrays import Stored

EVOLVED = "evolved"
MOST_NUMBERS = 2**14  # In the actions of an episode. A generation then holds about 400 MB.


@dataclass(frozen=True)
class EvolvedTuning:
    # Generations in the first round. After fewer, it could not show whether it beats a learner.
    first_generations: int = 16
    # What the network and Python's part of a rollout cost, for each step of a walker.
    step_nanoseconds: float = 70.0


TUNING = EvolvedTuning()


class EvolvedSource:
    """That of one episode. It starts from the weights that were `stored`, if there are any.

    Attributes:
        actor: The best so far, once one has beaten the rival on whole episodes.
    """

    name = sources.NETWORK

    def __init__(self, observer: HistoryObserver, reserve: Reserve, stored: Stored) -> None:
        self._observer = observer
        self._reserve = reserve
        self._stored = stored
        self._horizon = 0
        self.actor: Gaussian | None = None

    def challenge(self, root: Root, rival: Policy, observer: HistoryObserver) -> bool:
        """Search in rounds, for as long as each beats `rival` or the last round's winner."""
        context = self._observer.context
        self.actor = None
        length = self._reserve.episode_length(root, MOST_NUMBERS, TUNING.first_generations * WALKERS) or 0
        if length <= SIZING.learning_horizon or context.codec.n_choices > MAX_LOGITS:
            return False
        # A good policy may make an episode last longer than a random one does.
        self._horizon = root.steps_left or max(2 * length, SIZING.endless_steps)
        first_size = TUNING.first_generations * WALKERS * length
        judging = 2 * EPISODES * self._horizon
        with self._reserve.drawn(length, TUNING.step_nanoseconds):
            if context.remaining < judging:
                return False
            actor = self._first_actor(root)
            # One that was prepared is played as it is, so that the first action need not wait.
            is_prepared = bool(self._stored) and self._judge(actor, rival) > 0 and self._reserve.grant is None
            if not is_prepared and context.remaining >= first_size + judging:
                search = PolicySearch(self._observer, actor, self._horizon)
                rounds = Rounds(context, first_size, patience=1)
                rounds.run(search.generation, lambda: self._judge(actor, self.actor or rival), judging)
        return self.actor is not None

    def _first_actor(self, root: Root) -> Gaussian:
        context = self._observer.context
        codec = context.codec
        # The sampling range suits what pays soon, which may be to do nothing.
        span = np.where(np.isfinite(codec.high - codec.low), codec.span, context.span)
        with context.within(span):
            as_quantities = Gaussian.suits(context, root.mask is not None)
            actor = Gaussian(context, self._observer.n_inputs, SEARCH.units, as_quantities=as_quantities)
        if self._stored and tuple(self._stored["facts"][:3]) == actor.network.shape:
            actor.network.restore(self._stored)
        return actor

    def _judge(self, actor: Gaussian, incumbent: Policy) -> float:
        """Keep `actor` if it beats `incumbent` beyond the noise. Returns its `proven_gain`."""
        gain = proven_gain(self._observer, incumbent, actor, self._horizon)
        if gain > 0:
            self.actor = actor.frozen()
        return gain

    def offers(self, root: Root) -> list[Offer]:
        assert self.actor is not None
        self._observer.enter(root)
        return [final_offer(self._observer.context, root, self.name, self.actor, self._observer)]
