"""Measuring an agent's learnt policies alone, and comparing them with its own play."""

import dataclasses
import math

from stepswarm.agents.performance import Performance, performance_of
from stepswarm.planner import Root, Settings, Simulator, StepSwarm
from stepswarm.planner.decision import Outlook
from stepswarm.planner.forecast.episodes import Allowance, Episodes, EpisodeSampler
from stepswarm.planner.forecast.plan import Limits
from stepswarm.planner.forecast.scenarios import Intention
from stepswarm.planner.limits.wrappers import Priced
from stepswarm.planner.standalone.own_play import TUNING as OWN_PLAY
from stepswarm.planner.standalone.own_play import is_far_below, own_scores
from stepswarm.planner.standalone.shortlist import Choice
from stepswarm.planner.support.errors import UserValueError
from stepswarm.planner.support.penalties import shown

QUICK_STEPS = 2**21  # That a choice takes where steps are quick: about a second's worth.
SLOW_BUDGETS = 8  # The same elsewhere, in default budgets.
LIMITED_FACTOR = 8  # On both under limits on costs, whose rare events need more episodes.
ANYWAY = "To take it as it is, give check=False."


class Exporter:
    """For the policies of `swarm`, which must keep to `limits` within `allowance`.

    Attributes:
        sampler: It plays from `start`: a frozen simulator, and a root that may list other starts.
        steps: Those that one measurement may take.
    """

    def __init__(
        self,
        swarm: StepSwarm,
        start: tuple[Simulator, Root],
        settings: Settings,
        limits: Limits,
        allowance: Allowance,
        seed: int,
    ) -> None:
        simulator, root = start
        self._swarm = swarm
        self._settings = settings
        self._limits = limits
        self.allowance = allowance
        self.sampler = EpisodeSampler(simulator, root, settings, seed)
        self.steps = measuring_steps(simulator, root)

    def choose(self, may_count: bool, steps: int | None = None, seconds: float = math.inf) -> Choice:
        """The best policy. It is chosen again only after more training, or if it may not count steps."""
        shortlist = self._swarm.shortlist
        choice = shortlist.choice
        if choice is not None and self.sampler.root.starts and not choice.episodes.from_resets:
            choice = None
        if choice is not None and (may_count or not choice.feedback.has_clock):
            return choice
        steps = self.steps if steps is None else min(steps, self.steps)
        return shortlist.choose(self.sampler, self.allowance, steps, may_count, seconds)

    def report(self, episodes: Episodes) -> Performance:
        return performance_of(episodes, self._settings.sign, self._limits, self.allowance)

    def checked(self, choice: Choice, performance: Performance) -> Performance:
        """`performance`, with the planner's return. Raises if it is far below that, or breaks a limit."""
        more = "Call prepare() for longer"
        if performance.within_limits is False:
            raise UserValueError(
                f"no policy was found that keeps the limits alone: the best has {performance}. {more}, "
                f"or loosen them. {ANYWAY}"
            )
        if (opening := self._opening()) is None:
            return performance
        # The planner is too slow to play from many starts, so both are measured from one.
        sampler = EpisodeSampler(opening.simulator, opening.root, self._settings, self.sampler.seed)
        own = own_scores(sampler, opening.intention, self.steps)
        alone = choice.episodes
        if alone.from_resets:
            alone = sampler.sample(Intention.of_feedback(choice.feedback), self.steps // 4, OWN_PLAY.episodes)
        planned, earned = (shown(self._settings.sign * float(each.scores.mean())) for each in (own, alone))
        if is_far_below(alone, own, sampler, self.steps // 4):
            remedy = (
                more
                if choice.is_improving is not False
                else "More training has not helped, so keep the agent"
            )
            raise UserValueError(
                f"the policy alone is far below the planner: from one start it gets {earned:.4g}, where the "
                f"planner gets {planned:.4g}. {remedy}. {ANYWAY}"
            )
        return performance._replace(planner_return=planned)

    def _opening(self) -> Outlook | None:
        """That of the first decision at the swarm's start. If there was none, a private planner makes it."""
        swarm = self._swarm
        assert swarm.start is not None
        simulator, root = swarm.start
        if swarm.opening is None and not isinstance(simulator, Priced):
            private = StepSwarm(simulator, self._settings, seed=self.sampler.seed)
            private.restore(swarm.stored())
            swarm.opening = private.decide(dataclasses.replace(root, starts=None)).outlook
        return swarm.opening


def measuring_steps(simulator: Simulator, root: Root) -> int:
    """They afford some whole episodes of each policy, however long those are."""
    steps = QUICK_STEPS if simulator.is_quick else SLOW_BUDGETS * simulator.default_budget
    least = (root.steps_left or 0) * (2048 if simulator.is_quick else 32)
    return max(steps * (LIMITED_FACTOR if isinstance(simulator, Priced) else 1), min(least, 16 * steps))
