"""Under noise, searches over whole episodes challenge what leads. The first to win plays from then on."""

from stepswarm.planner.beliefs.source import BeliefSource
from stepswarm.planner.learning.portfolio import Portfolio
from stepswarm.planner.racing.offers import Challenger, Offer
from stepswarm.planner.reserve import Reserve
from stepswarm.planner.rollouts.rollout import Policy
from stepswarm.planner.schedule import TUNING as SCHEDULE
from stepswarm.planner.sequences.scenario import ScenarioSource
from stepswarm.planner.settings.context import Context
from stepswarm.planner.simulation.simulator import Root


class Champion:
    """That of one episode.

    Attributes:
        source: The challenger that has won, for as long as it has offers and the simulator stays the same.
        is_due: Whether a challenge is still to be made: at first, and after that source has given up.
    """

    def __init__(self, context: Context, reserve: Reserve) -> None:
        self._context = context
        self._reserve = reserve
        self.source: Challenger | None = None
        self.is_due = True
        self._parameters = context.simulator.parameters

    def challenge(self, root: Root, portfolio: Portfolio, rival: Policy) -> None:
        """Under masks the order of actions is the likeliest difficulty, so the sequence is tried first."""
        context = self._context
        challengers: list[Challenger] = [BeliefSource(context, self._reserve), portfolio.evolved]
        place = len(challengers) if root.mask is None else 0
        challengers.insert(place, ScenarioSource(context, self._reserve))
        for challenger in challengers:
            with context.charged_to(challenger.name):
                if challenger.challenge(root, rival, portfolio.observer):
                    self.source = challenger
                    self._parameters = context.simulator.parameters
                    return

    def offers(self, root: Root) -> list[Offer]:
        if self.source is None or self._context.remaining < SCHEDULE.least_race:
            return []
        with self._context.charged_to(self.source.name):
            is_valid = self._context.simulator.parameters == self._parameters
            offers = self.source.offers(root) if is_valid else []
        if not offers:
            self.source = None
            self.is_due = True
            self._reserve.renew()
        return offers
