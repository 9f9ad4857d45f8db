"""Step counters that serve only to cut an episode short.

Many envs count their own steps. Left in a state's key, the counter would make every state new, and
nothing learnt at one time could be used at another. So each counter is tried at other values. If that
changes nothing but `truncated`, it is left out of the key and read as a time limit.
"""

import copy
import itertools
from typing import NamedTuple

import numpy as np

from stepswarm.envs.simulators.base import SimulatorError
from stepswarm.envs.simulators.general.replica import Place, Snapshot
from stepswarm.envs.simulators.general.stepper import Stepper
from stepswarm.envs.simulators.general.verification import Transition

FARTHEST = 2**24
TRIED_VALUES = (*range(128), *(2**power + power for power in range(7, 24)), FARTHEST)
STEPS_PER_CLOCK = len(TRIED_VALUES) + FARTHEST.bit_length() + 1


class Clock(NamedTuple):
    """An attribute that grows by `tick` at each step. A step from `last` or later truncates."""

    place: Place
    tick: int
    last: int | None

    def read(self, snapshot: Snapshot) -> int:
        return int(snapshot.attributes[self.place[0]][self.place[1]])

    def steps_left(self, snapshot: Snapshot) -> int | None:
        if self.last is None:
            return None
        return max(0, 1 - (self.read(snapshot) - self.last) // self.tick)


def find_counters(transitions: list[Transition]) -> list[Clock]:
    """The whole-number attributes that grew by the same amount at each of several steps."""
    counters = []
    for index, attributes in enumerate(transitions[0].before.attributes if transitions else []):
        for name in attributes:
            values = [attributes[name], *(step.after.attributes[index].get(name) for step in transitions)]
            if all(type(value) is int for value in values):
                ticks = {later - earlier for earlier, later in itertools.pairwise(values)}
                if len(ticks) == 1 and min(ticks) > 0:
                    counters.append(Clock((index, name), min(ticks), None))
    return counters


def find_clocks(stepper: Stepper, transitions: list[Transition], budget: int) -> list[Clock]:
    """The counters that matter to truncation alone, as far as `budget` steps can show."""
    clocks, stop_at = [], stepper.steps + budget
    with stepper.dice.batch(0.0):
        for counter in find_counters(transitions):
            if stop_at - stepper.steps < STEPS_PER_CLOCK:
                break
            try:
                clock = _examine(stepper, transitions, counter)
            except SimulatorError:
                continue  # The env indexes with it, so it matters.
            if clock is not None:
                clocks.append(clock)
    return clocks


def _examine(stepper: Stepper, transitions: list[Transition], counter: Clock) -> Clock | None:
    replica, ignored = transitions[0].before.replica, {counter.place}

    def try_at(transition: Transition, value: int) -> tuple[bool, bool]:
        """Whether the step is the same with the counter at `value`, and whether it truncates."""
        changed = copy.copy(transition.before)
        changed.attributes = [dict(attributes) for attributes in changed.attributes]
        changed.attributes[counter.place[0]][counter.place[1]] = value
        move, expected = stepper.play(changed, [transition.action], [transition.noise]), transition.move
        after = replica.save()
        same = (
            (move.rewards, move.terminated) == (expected.rewards, expected.terminated)
            and (move.mask is None or np.array_equal(move.mask, np.asarray(expected.mask)))
            and counter.read(after) == value + counter.tick
            and replica.identity(after, ignored) == replica.identity(transition.after, ignored)
        )
        return same, move.truncated

    # A step that ends the episode says nothing about truncation.
    lasting = [step for step in transitions if not (step.move.terminated or step.move.truncated)]
    if not lasting or not all(
        try_at(transitions[index % len(transitions)], value)[0] for index, value in enumerate(TRIED_VALUES)
    ):
        return None
    low, high = counter.read(lasting[0].before), FARTHEST
    if not try_at(lasting[0], high)[1]:
        return counter
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if try_at(lasting[0], middle)[1] else (middle, high)
    return counter._replace(last=high)
