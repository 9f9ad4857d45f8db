"""The learned probabilities of sub-options, and a run of options under them."""

from typing import NamedTuple

import numpy as np

from stepswarm.agents.baselines.learners.option_memory import NOWHERE, Option, Sample, Tree
from stepswarm.planner.support.arrays import Flags, Floats, Integers

TEMPERATURE = 0.2  # In steps.
BALANCE = 1.0  # The cost, in steps, of a subgoal at one end of the way rather than in its middle.
OVERRUN_RATE = 0.1


class Candidates(NamedTuple):
    """(candidates,) places, or actions if `primitive`, with the chance of each."""

    choices: Integers
    probabilities: Floats
    primitive: bool


class OptionPolicy:
    """Tables over places, learned from samples alone.

    Attributes:
        distances: (places, places) the fewest steps known to lead from one to the other.
        overruns: (places + 1, places) by previous subgoal and subgoal, the mean steps beyond those expected.
        arrivals: (places, actions, places) how often each action led where.
    """

    def __init__(self, n_places: int, n_actions: int) -> None:
        self.distances = np.where(np.eye(n_places), 0.0, np.inf)
        self.overruns = np.zeros((n_places + 1, n_places))
        self.arrivals = np.zeros((n_places, n_actions, n_places), dtype=np.float32)

    def candidates(self, place: int, previous: int, parent: int, allowed: Flags, taken: Floats) -> Candidates:
        """The places between here and the `parent` subgoal; or if there are none, the primitive actions.

        `taken` (actions,) counts this episode's tries here, which have not been learnt from yet.
        """
        out = self.distances[place]
        onward = self.distances[:, parent]
        whole = out[parent] if parent not in (NOWHERE, place) else np.inf
        choices = np.flatnonzero((out < whole) & (onward < whole))
        primitive = False
        if whole < np.inf and len(choices):
            there = out[choices]
            rest = onward[choices]
            costs = there + rest + self.overruns[previous, choices] + BALANCE * abs(there - rest) / whole
        else:
            choices = np.flatnonzero(allowed)
            primitive = True
            arrivals = self.arrivals[place, choices]
            tries = arrivals.sum(axis=1)
            far = len(out)
            # With no known way, the least tried action is the most likely to find one.
            costs = (
                tries + taken[choices]
                if whole == np.inf
                else (arrivals @ onward.clip(max=far) + (tries == 0) * far) / tries.clip(1)
            )
        weights = np.exp((costs.min() - costs.astype(np.float64)) / TEMPERATURE)
        return Candidates(choices, weights / weights.sum(), primitive)

    def learn(self, sample: Sample, *, is_new: bool) -> None:
        """Shorten the ways through the midpoint. Counts and means take each option only once, when new."""
        child = sample.child
        distances = self.distances
        initial = sample.initial
        midpoint = sample.midpoint
        terminal = sample.terminal
        first = len(sample.child_trajectory) - 1
        second = len(sample.parent_trajectory) - 1 - first
        np.minimum(distances[midpoint], second + distances[terminal], out=distances[midpoint])
        known = min(first, distances[initial, midpoint])
        np.minimum(distances[initial], known + distances[midpoint], out=distances[initial])
        if is_new and child.action is not None:
            self.arrivals[initial, child.action, midpoint] += 1
        elif is_new:
            overrun = first + min(distances[midpoint, child.subgoal], child.expected + 1) - child.expected
            cell = child.previous, child.subgoal
            self.overruns[cell] += OVERRUN_RATE * (max(0.0, overrun) - self.overruns[cell])


class Run:
    """One episode under a policy: a stack of running options, from the goal down to a primitive move."""

    def __init__(self, policy: OptionPolicy, place: int, goal: int) -> None:
        self._policy = policy
        self.goal = goal
        self.places = [place]
        self.stack = [Option(goal, 0)]
        self._taken = np.zeros(policy.arrivals.shape[:2])

    def choose(self, allowed: Flags, rng: np.random.Generator, *, explore: bool = False) -> int:
        """Sample sub-options until one is primitive. Each is nearer than its parent, so that this ends."""
        place = self.places[-1]
        step = len(self.places) - 1
        while (parent := self.stack[-1]).action is None:
            previous = parent.children[-1].subgoal if parent.children else NOWHERE
            choices, shares, primitive = self._policy.candidates(
                place, previous, NOWHERE if explore else parent.subgoal, allowed, self._taken[place]
            )
            choice = int(choices[shares.cumsum()[:-1].searchsorted(rng.random(), side="right")])
            parent.children.append(
                Option(NOWHERE, step, previous, action=choice)
                if primitive
                else Option(choice, step, previous, expected=self._policy.distances[place, choice])
            )
            self.stack.append(parent.children[-1])
        self._taken[place, parent.action] += 1
        return parent.action

    def arrive(self, place: int) -> None:
        """End the primitive move, and each option that is done, or that this move did not bring nearer."""
        distances = self._policy.distances
        before = self.places[-1]
        self.places.append(place)
        for depth, option in enumerate(self.stack[1:], start=1):
            if (
                option.action is not None
                or not 0 < distances[place, option.subgoal] < distances[before, option.subgoal]
            ):
                self._end_from(depth)
                return

    def finish(self) -> Tree:
        root = self.stack[0]
        self._end_from(0)
        return Tree(root, self.places)

    def _end_from(self, depth: int) -> None:
        for option in self.stack[depth:]:
            option.end = len(self.places) - 1
        del self.stack[depth:]
