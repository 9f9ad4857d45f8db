"""Rolling out what a planner means to do, apart from its own random streams."""

import copy
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from stepswarm.planner.learning.feedback import Feedback, FeedbackObserver
from stepswarm.planner.learning.observer import HistoryObserver
from stepswarm.planner.limits.wrappers import VIOLATIONS, Priced
from stepswarm.planner.rollouts.policies import WithFallback, random_policy
from stepswarm.planner.rollouts.rollout import Observer, Policy, Rollouts
from stepswarm.planner.rollouts.siblings import rollout_siblings
from stepswarm.planner.rollouts.starts import at_starts
from stepswarm.planner.settings.context import NO_LIMIT, Context
from stepswarm.planner.settings.settings import Settings
from stepswarm.planner.settings.sizing import TUNING as SIZING
from stepswarm.planner.simulation.simulator import Root, Simulator
from stepswarm.planner.support.arrays import Flags, Floats
from stepswarm.planner.swarm.search import OpenLoop, PartialPolicy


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

    @classmethod
    def of_feedback(cls, feedback: Feedback) -> "Intention":
        """To follow `feedback`, which has seen nothing before the root."""
        return cls(None, SIZING.learning_horizon, None, feedback, FeedbackObserver(feedback))

    def observer_at(self, context: Context, root: Root) -> Any:
        """A copy of the observer that has entered `root`, or None."""
        observer = copy.copy(self.observer)
        if isinstance(observer, (HistoryObserver, FeedbackObserver)):
            observer.context = context
            observer.enter(root)
        return observer

    def played(self, context: Context, root: Root, row: Floats) -> "Intention":
        """A policy as it is to go on, once the action `row` (width,) has been played at `root`."""
        observer = self.observer_at(context, root)
        if observer is not None:
            observer.played = row
        return self._replace(first=None, observer=observer)


class Scenarios(NamedTuple):
    """`rollouts` from `root` in `simulator`, and the steps that they took."""

    simulator: Simulator
    root: Root
    rollouts: Rollouts
    steps: int

    @property
    def costs(self) -> Floats:
        """(scenarios, costs) the totals of each."""
        costs = self.rollouts.costs
        return np.zeros((len(self.rollouts.steps), 1)) if costs is None else costs.sum(axis=0)

    @property
    def violated(self) -> Flags:
        """(scenarios,) which met any cost; or where costs are limited, a bad ending."""
        if isinstance(self.simulator, Priced):
            return np.asarray(self.rollouts.last.states["tally"][:, VIOLATIONS] > 0)
        return np.asarray(self.costs.any(axis=1))


def roll_scenarios(
    simulator: Simulator,
    root: Root,
    intention: Intention,
    count: int,
    seed: int | Sequence[int],
    n_siblings: int = 1,
    *,
    tracks: bool = False,
) -> Scenarios:
    """`count` rollouts for each sibling, or one if all are alike. Equal seeds give common random numbers."""
    context = Context(simulator, Settings(), int(np.random.SeedSequence(seed).generate_state(1)[0]))
    observer = intention.observer_at(context, root)
    policy = intention.policy
    if intention.partial is not None:
        policy = WithFallback(intention.partial, policy)
    depth = min(intention.length, root.steps_left or NO_LIMIT)
    count = max(1, min(count, simulator.most_states // (depth if tracks else 1)))
    count = count if simulator.random or root.starts else 1
    first = None if intention.first is None else np.tile(intention.first, (1, n_siblings * count, 1))
    start = at_starts(context, root, count, observer)
    needs_costs = tracks or isinstance(simulator, Priced)
    rollouts = rollout_siblings(
        context, start, n_siblings, policy, depth, first, observer, tracks, needs_costs=needs_costs
    )
    return Scenarios(simulator, root, rollouts, context.spent)
