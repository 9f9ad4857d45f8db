"""Rolling out what a planner means to do, apart from its own random streams."""

import copy
from typing import Any, NamedTuple

import numpy as np

from stepswarm.planner.learning.rollouts import Course, Positions, Rollouts
from stepswarm.planner.learning.trial import Advised, Feedback, Uniform
from stepswarm.planner.limits.wrappers import VIOLATIONS, Priced
from stepswarm.planner.settings.context import NO_LIMIT, Context
from stepswarm.planner.settings.settings import Settings
from stepswarm.planner.simulation.simulator import Root, Simulator
from stepswarm.planner.support.arrays import Flags, Floats
from stepswarm.planner.support.penalties import shown
from stepswarm.planner.swarm.search import Advice, Script
from stepswarm.planner.swarm.values import return_beyond


class Intention(NamedTuple):
    """What a planner means to do for `length` steps: its `advice` where it has any, and else `feedback`.

    Attributes:
        first: (width,) the action that comes before either; or None, once it has been played.
        feedback: None stands for random play.
    """

    first: Floats | None
    length: int
    advice: Advice | None = None
    feedback: Feedback | None = None

    @classmethod
    def of_actions(cls, rows: Floats) -> "Intention":
        """To take `rows` (steps, width) in order."""
        return cls(rows[0], len(rows), Script(rows))

    def remainder(self) -> "Intention":
        """As seen from the next root. If nothing is left, the last action is held."""
        advice = self.advice
        if isinstance(advice, Script):
            advice = (
                Script(advice.actions[1:]) if len(advice.actions) > 1 else None if self.feedback else advice
            )
        return Intention(None, max(1, self.length - 1), advice, self.feedback)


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
    """`count` rollouts, or one if the simulator has no chance. Equal seeds give common random numbers."""
    context = Context(simulator, Settings(), seed)
    feedback = intention.feedback
    course = Course(context, root) if feedback is None else copy.copy(feedback.course)
    course.context = context
    course.enter(root)
    policy: Any = Uniform(context) if feedback is None else feedback.policy(context)
    policy = policy if intention.advice is None else Advised(intention.advice, policy)
    depth = min(intention.length, root.steps_left or NO_LIMIT)
    count = max(1, min(count, simulator.most_states // (depth if tracks else 1))) if simulator.random else 1
    start: Positions = course.start.take(np.zeros(count, np.int64))
    first = None if intention.first is None else intention.first[None, None]
    rollouts = course.roll_out(start, 1, policy, depth, first, tracks=tracks)
    return Scenarios(simulator, root, rollouts, context.spent)
