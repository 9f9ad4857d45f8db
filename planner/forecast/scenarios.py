"""Rolling out what a planner means to do, apart from its own random streams."""

import copy
from typing import NamedTuple

import numpy as np

from stepswarm.planner.learning.observer import HistoryObserver
from stepswarm.planner.limits.wrappers import VIOLATIONS, Priced
from stepswarm.planner.rollouts.policies import WithFallback, random_policy
from stepswarm.planner.rollouts.rollout import Observer, Policy, Rollouts, StateBatch, rollout_siblings
from stepswarm.planner.settings.context import NO_LIMIT, Context
from stepswarm.planner.settings.settings import Settings
from stepswarm.planner.simulation.simulator import Root, Simulator
from stepswarm.planner.support.arrays import Flags, Floats
from stepswarm.planner.support.penalties import shown
from stepswarm.planner.swarm.search import OpenLoop, PartialPolicy
from stepswarm.planner.swarm.values import return_beyond


class Intention(NamedTuple):
    """What a planner means to do for `length` steps: `partial` where that knows an action, and else `policy`.

    Attributes:
        first: (width,) the action that comes before either; or None, once it has been played.
        observer: What a network among them reads.
    """

    first: Floats | None
    length: int
    partial: PartialPolicy | None = None
    policy: Policy = random_policy
    observer: Observer | None = None

    @classmethod
    def of_actions(cls, rows: Floats) -> "Intention":
        """To take `rows` (steps, width) in order."""
        return cls(rows[0], len(rows), OpenLoop(rows))

    def remainder(self) -> "Intention":
        """As seen from the next root. If nothing else is left, the last action is held."""
        partial = self.partial
        if isinstance(partial, OpenLoop) and len(partial.actions) > 1:
            partial = OpenLoop(partial.actions[1:])
        elif isinstance(partial, OpenLoop) and self.policy is not random_policy:
            partial = None
        return self._replace(first=None, length=max(1, self.length - 1), partial=partial)


class Scenarios(NamedTuple):
    """`rollouts` from `root` in `simulator`, and the steps that they took."""

    simulator: Simulator
    root: Root
    rollouts: Rollouts
    steps: int

    @property
    def costs(self) -> Floats:
        """(scenarios,) the total of each."""
        costs = self.rollouts.costs
        return np.zeros(self.rollouts.moved.shape[1]) if costs is None else costs.sum(axis=0)

    @property
    def violated(self) -> Flags:
        """(scenarios,) which met any cost; or where costs are limited, a bad ending."""
        if isinstance(self.simulator, Priced):
            return np.asarray(self.rollouts.track[-1].states["tally"][:, VIOLATIONS] > 0)
        return self.costs > 0

    def expected_return(self, settings: Settings, steps_left: int | None) -> float:
        """The mean return, if the last rewards go on for the rest of `steps_left`."""
        rewards = self.rollouts.rewards.mean(axis=1)
        goes_on = self.rollouts.lasts[-1].any()
        return shown(float(settings.worth(rewards) + goes_on * return_beyond(settings, rewards, steps_left)))


def roll_scenarios(
    simulator: Simulator, root: Root, intention: Intention, count: int, seed: int, *, tracks: bool
) -> Scenarios:
    """`count` rollouts, or one if the simulator has no noise. Equal seeds give common random numbers."""
    context = Context(simulator, Settings(), seed)
    observer = copy.copy(intention.observer)
    if isinstance(observer, HistoryObserver):
        observer.context = context
        observer.enter(root)
    policy = intention.policy
    if intention.partial is not None:
        policy = WithFallback(intention.partial, policy)
    depth = min(intention.length, root.steps_left or NO_LIMIT)
    count = max(1, min(count, simulator.most_states // (depth if tracks else 1))) if simulator.random else 1
    first = None if intention.first is None else np.tile(intention.first, (1, count, 1))
    start = StateBatch.at(root, count, observer)
    rollouts = rollout_siblings(context, start, 1, policy, depth, first, observer, tracks)
    return Scenarios(simulator, root, rollouts, context.spent)
