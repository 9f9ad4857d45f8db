"""The interface between the planner and what proposes actions: a source makes offers."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

from stepswarm.planner.racing.first_actions import RolloutPolicy
from stepswarm.planner.rollouts.policies import user_policy, user_value
from stepswarm.planner.rollouts.rollout import Observer, Policy
from stepswarm.planner.settings import sources
from stepswarm.planner.settings.context import Context
from stepswarm.planner.settings.sizing import TUNING as SIZING
from stepswarm.planner.simulation.simulator import Root
from stepswarm.planner.swarm.search import Finalists, OpenLoop, PartialPolicy

SWITCH_Z = 2.0  # Standard errors by which an offer must beat the incumbent, or an action the user's policy.


def _no_gap() -> float:
    return 0.0


class Offer(NamedTuple):
    """A way to play from the root.

    Attributes:
        source: The name of what proposed it.
        key: What the `Schedule` credits, if it wins.
        tail: A policy, whose first action is still to be raced. None stands for the incumbent's.
        partial: What comes before that policy, where it knows an action: a plan, or a table.
        finalists: The walkers that are to vote, if a swarm has searched.
        worst_gap: Gives the largest loss that training has lately seen, which a race may miss.
        observer: What `tail` reads, if that is not what the networks do. The offer must then be the only one.
    """

    source: str
    key: str
    tail: RolloutPolicy | None = None
    partial: PartialPolicy | None = None
    finalists: Finalists | None = None
    worst_gap: Callable[[], float] = _no_gap
    observer: Observer | None = None


def final_offer(
    context: Context, root: Root, source: str, policy: Policy, observer: Observer | None = None
) -> Offer:
    """That of a policy which has been judged on whole episodes. A shorter race could only mislead it."""
    # The rollouts only serve the decision's report, so very long ones are not worth their time.
    depth = (
        SIZING.endless_steps if (root.steps_left or 0) <= SIZING.endless_steps else SIZING.learning_horizon
    )
    tail = RolloutPolicy(policy, depth, context.settings.discount, None, is_final=True)
    return Offer(source, source, tail, observer=observer)


class Source(Protocol):
    """A plan, a table, a network or the user's policy."""

    @property
    def name(self) -> str: ...

    def offers(self, root: Root) -> list[Offer]:
        """Improve within what is left of the budget, and propose. It may find that it has nothing."""


class Challenger(Source, Protocol):
    """A search over whole episodes, which takes the learners' place once it has beaten their leader."""

    def challenge(self, root: Root, rival: Policy, observer: Any) -> bool:
        """Returns whether it has beaten `rival`, which reads the inputs of `observer`."""


class UserSource(NamedTuple):
    """The user's policy. It also offers the rest of the `last` winner, if that was a plan which beat it."""

    context: Context
    last: Offer | None
    name: str = sources.POLICY

    def offers(self, root: Root) -> list[Offer]:
        # The promise to play no worse than this policy holds as far as it is followed.
        discount = self.context.settings.discount
        tail = RolloutPolicy(user_policy, SIZING.endless_steps, discount, user_value(self.context), SWITCH_Z)
        offers = [Offer(self.name, self.name, tail)]
        plan = self.last and self.last.partial
        if isinstance(plan, OpenLoop) and len(plan.actions) > 1:
            offers.append(Offer(sources.PLAN, sources.SEARCH, tail, OpenLoop(plan.actions[1:])))
        return offers
