"""The race between offers, each as a whole policy from the root."""

from dataclasses import dataclass

import numpy as np

from stepswarm.planner.racing.finalists import race_finalists
from stepswarm.planner.racing.first_actions import FirstActions, RolloutPolicy
from stepswarm.planner.racing.offers import SWITCH_Z, Offer
from stepswarm.planner.racing.race import INCUMBENT, Standings, race
from stepswarm.planner.rollouts.policies import WithFallback, user_value
from stepswarm.planner.rollouts.rollout import (
    Observer,
    Policy,
    Rollouts,
    StateBatch,
    score,
    valued_rewards,
)
from stepswarm.planner.rollouts.siblings import rollout_policies
from stepswarm.planner.rollouts.starts import at_starts
from stepswarm.planner.settings import sources
from stepswarm.planner.settings.context import NO_LIMIT, Context
from stepswarm.planner.settings.sizing import TUNING as SIZING
from stepswarm.planner.simulation.simulator import Root
from stepswarm.planner.support.arrays import Floats, Integers
from stepswarm.planner.swarm.search import Finalists
from stepswarm.planner.swarm.values import is_whole


@dataclass(frozen=True)
class EvaluationTuning:
    # Rollouts of each offer that the budget must afford, before they go past the learning horizon.
    fewest_tries: int = 4
    # The most rollouts of an offer in a round. They show a difference of a few percent.
    most_tries: int = 512
    # `SWITCH_Z` for a plan that is not doubted. A rollout undersells it, since it will be revised.
    plan_switch_z: float = 0.7


TUNING = EvaluationTuning()


class Evaluation:
    """A race between `offers`, of which the first is the incumbent. It takes at most `budget` steps.

    Args:
        doubts_plans: Whether a plan has to prove itself as clearly as any other challenger.

    Attributes:
        depth: The steps that were allowed to each rollout.
        winner: The offer to play.
    """

    most_tries = TUNING.most_tries

    def __init__(
        self,
        context: Context,
        root: Root,
        observer: Observer | None,
        offers: list[Offer],
        budget: int,
        doubts_plans: bool,
    ) -> None:
        self._context = context
        self._root = root
        self._observer = observer
        self.offers = offers
        self._base = next(offer.tail for offer in offers if offer.tail is not None)
        each = budget // len(offers)
        farthest = max(SIZING.learning_horizon, *(offer.tail.depth for offer in offers if offer.tail))
        n_tries = TUNING.fewest_tries if context.simulator.random else 1
        affordable = max(each // n_tries, min(each, SIZING.learning_horizon))
        self.depth = min(root.steps_left or NO_LIMIT, farthest, affordable)
        self.most_walkers = context.simulator.most_states // self.depth
        # A final policy has no rival, and one batch is enough for its report.
        if self._base.is_final:
            self.most_tries = max(1, min(self.most_tries, each // self.depth))
        self._first_batch: list[Rollouts] = []

        is_plan = np.array([offer.source == sources.PLAN for offer in offers])
        switch_z = np.where(is_plan & (not doubts_plans), TUNING.plan_switch_z, SWITCH_Z)
        worst_gaps = np.array([offer.worst_gap() for offer in offers])
        standings = race(context, self, budget, switch_z, worst_gaps, n_rounds=1)
        assert standings is not None
        self.standings = standings
        self.winner = self._break_tie(standings)

    def __len__(self) -> int:
        return len(self.offers)

    def sample(self, numbers: Integers, n_tries: int) -> Floats:
        context = self._context
        offers = [self.offers[number] for number in numbers]
        policies = [self._tail(offer).policy for offer in offers]
        # A network trains from the states that it has met.
        tracks = [
            not self._first_batch and (offer.source == sources.NETWORK or bool(context.settings.history))
            for offer in offers
        ]
        start = at_starts(context, self._root, n_tries, self._observer)
        batch = rollout_policies(context, start, policies, self.depth, self._observer, tracks)
        self._first_batch = self._first_batch or batch
        return np.array([score(context, self._rewards(rollouts), rollouts.steps) for rollouts in batch])

    def refine(self, gains: Floats) -> None:
        """The sources have done that already."""

    def rollouts(self, key: str) -> Rollouts:
        """Those of the first offer with `key` in the first batch, with every state on the way."""
        return self._first_batch[[offer.key for offer in self.offers].index(key)]

    def finalists(self) -> Finalists:
        """The winner's own; or else those of a race between first actions, with the rest of the budget."""
        winner = self.winner
        if winner.finalists is not None:
            return winner.finalists
        context = self._context
        root = self._root
        rollouts = self._first_batch[self._place(winner)]
        tail = self._tail(winner)
        if tail.depth > SIZING.learning_horizon:
            tail = tail._replace(depth=self.depth)  # As far as the budget afforded here.
        returns = context.settings.worth(self._rewards(rollouts))
        tail = tail._replace(skips_idle=tail.skips_idle and context.settings.sign * returns.mean() > 0)
        found = None
        if not tail.is_final:
            favourites = [self._first_action(offer) for offer in (winner, *self.offers)]
            candidates = FirstActions(context, root, self._observer, tail, np.array(favourites))
            found = candidates.finalists(returns, max(offer.worst_gap() for offer in self.offers))
        if found is None:
            walkers = np.full(context.settings.n_walkers or len(returns), INCUMBENT)
            standings = Standings(np.zeros(1), np.zeros(1), INCUMBENT, walkers, walkers[:1])
            found = race_finalists(context, root, standings, rollouts.actions[0], rollouts, returns)
        coverage = found.coverage._replace(depth=max(found.coverage.depth, len(rollouts.rewards)))
        has_seen_all = is_whole(context, root, self.depth, 1 - rollouts.ended.mean())
        return found._replace(coverage=coverage, source=winner.source, is_whole=has_seen_all)

    @property
    def winning_policy(self) -> Policy:
        return self._tail(self.winner).policy

    def _place(self, offer: Offer) -> int:
        return [each is offer for each in self.offers].index(True)

    def _tail(self, offer: Offer) -> RolloutPolicy:
        tail = offer.tail or self._base
        if offer.partial is None:
            return tail
        policy: Policy = WithFallback(offer.partial, tail.policy)
        return tail._replace(policy=policy)

    def _first_action(self, offer: Offer) -> Floats:
        """(width,) the offer's best action at the root, or else the one that a rollout took."""
        if offer.tail is not None and offer.tail.mode is not None:
            return offer.tail.mode(StateBatch.at(self._root, 1, self._observer))
        return np.asarray(self._first_batch[self._place(offer)].actions[0, 0])

    def _break_tie(self, standings: Standings) -> Offer:
        """A search wins an exact tie with the incumbent, since it looks further for a first reward."""
        # A tie as far as the rollouts went is no reason to leave the user's policy.
        is_open = self._context.simulator.suggests and any(each.lasts[-1].any() for each in self._first_batch)
        if standings.winner == INCUMBENT and not is_open:
            for offer, gain, error in zip(self.offers, standings.gains, standings.errors, strict=True):
                if offer.finalists is not None and gain == 0 and error == 0:
                    return offer
        return self.offers[standings.winner]

    def _rewards(self, rollouts: Rollouts) -> Floats:
        """(steps, walkers) with any terminal value of the user's."""
        context = self._context
        return valued_rewards(context, self._root, rollouts, user_value(context), context.settings.discount)
