"""Keys for states, leaving out step counters that serve only to cut an episode short.

Many envs count their own steps. Left in the key, a counter would make every state new, and nothing
learnt at one time could be used at another. So each counter is tried at other values. If that changes
nothing but `truncated`, it is a clock: it leaves the key, and is read as a time limit.

A counter may matter only somewhere that the first check never reached. So each kind of transition that
a search meets is also replayed at other times, before the next decision.
"""

import copy
import itertools
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np

from stepswarm.envs.simulators.base import SimulatorError
from stepswarm.envs.simulators.copy.copy_options import Place
from stepswarm.envs.simulators.copy.env_copy import Snapshot
from stepswarm.envs.simulators.copy.stepper import Stepper, Transition

MAX_KEYS = 2**16  # Identities remembered. One that is forgotten only looks like a new state.
MAX_UNAUDITED = 1024
FARTHEST = 2**24
TRIED_VALUES = (*range(128), *(2**power + power for power in range(7, 24)), FARTHEST)
STEPS_PER_CLOCK = len(TRIED_VALUES) + FARTHEST.bit_length() + 1


class Clock(NamedTuple):
    """An attribute that grows by `tick` at each step. A step from `last` or later truncates."""

    place: Place
    tick: int
    last: int | None = None

    def read(self, attributes: list[dict[str, Any]]) -> int:
        return int(attributes[self.place[0]][self.place[1]])

    def steps_left(self, attributes: list[dict[str, Any]]) -> int | None:
        return None if self.last is None else max(0, 1 - (self.read(attributes) - self.last) // self.tick)


class Keys:
    """Numbers the states of one general simulator."""

    def __init__(self, stepper: Stepper, first: int) -> None:
        self._stepper = stepper
        self.clocks: list[Clock] = []
        self._disproved: set[Place] = set()
        self._trusted: set[Place] = set()
        self._numbers: dict[Hashable, int] = {}
        self._next_number = itertools.count(first)
        self._seen: set[Hashable] = set()
        self._unaudited: list[Transition] = []

    def of(self, snapshot: Snapshot) -> int:
        if snapshot.key is None:
            if len(self._numbers) >= MAX_KEYS:
                self.forget()
            identity = snapshot.env_copy.identity(snapshot, {clock.place for clock in self.clocks})
            snapshot.key = self._numbers.setdefault(identity, next(self._next_number))
        return snapshot.key

    def unique(self) -> int:
        """A key that no state has."""
        return next(self._next_number)

    def forget(self) -> None:
        """Give every state a new key from now on."""
        self._numbers.clear()
        self._seen.clear()

    def steps_left(self, attributes: list[dict[str, Any]]) -> int | None:
        limits = (clock.steps_left(attributes) for clock in self.clocks)
        return min((limit for limit in limits if limit is not None), default=None)

    def find_clocks(self, transitions: list[Transition], budget: int) -> None:
        """Take for clocks the counters that matter to truncation alone, as far as `budget` steps can show."""
        self.clocks = []
        self._unaudited = []
        stop_at = self._stepper.steps + budget
        # A step that ends the episode says nothing about truncation.
        lasting = [step for step in transitions if not (step.move.terminated or step.move.truncated)]
        self._trusted = set()
        if transitions and (
            known := self._stepper.engine.clock((env_copy := transitions[0].before.env_copy).base)
        ):
            self.clocks.append(Clock((len(env_copy.layers) - 1, known[0]), 1, known[1] - 1))
            self._trusted.add(self.clocks[0].place)
        for counter in _counters(transitions) if lasting else []:
            if (
                counter.place in self._disproved | self._trusted
                or stop_at - self._stepper.steps < STEPS_PER_CLOCK
            ):
                continue
            trials = zip(itertools.cycle(transitions), TRIED_VALUES)
            if all(self._try(counter, transition, value)[0] for transition, value in trials):
                self.clocks.append(counter._replace(last=self._find_limit(counter, lasting[0])))

    @property
    def is_auditing(self) -> bool:
        """Whether any clock is still on trial, so that transitions are worth a `notice`."""
        return len(self.clocks) > len(self._trusted)

    def notice(self, transition: Transition, room: int) -> None:
        """Queue a transition for the audit, if none like it has been seen and fewer than `room` wait."""
        before, action, _, move, after = transition
        kind = (self.of(before), repr(action), move.rewards[0], None if move.terminated else self.of(after))
        if (
            len(self._unaudited) < min(room, MAX_UNAUDITED)
            and kind not in self._seen
            and len(self._seen) < MAX_KEYS
        ):
            self._seen.add(kind)
            self._unaudited.append(transition)

    def audit(self, budget: int) -> None:
        """Replay queued transitions at other times, and put back in the key any clock that matters."""
        stop_at = self._stepper.steps + budget
        while self.clocks and self._unaudited and stop_at - self._stepper.steps >= 2 * len(self.clocks):
            transition = self._unaudited.pop()
            for clock in [clock for clock in self.clocks if clock.place not in self._trusted]:
                now = clock.read(transition.before.attributes)
                if not all(self._try(clock, transition, value)[0] for value in (now + clock.tick, now // 2)):
                    self._disproved.add(clock.place)
            self.clocks = [clock for clock in self.clocks if clock.place not in self._disproved]

    def _find_limit(self, clock: Clock, transition: Transition) -> int | None:
        low = clock.read(transition.before.attributes)
        high = FARTHEST
        if not self._try(clock, transition, high)[1]:
            return None
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (low, middle) if self._try(clock, transition, middle)[1] else (middle, high)
        return high

    def _try(self, clock: Clock, transition: Transition, value: int) -> tuple[bool, bool]:
        """Whether the step is the same with the clock at `value`, and whether it truncates."""
        before, action, noise, expected, after = transition
        changed = copy.copy(before)
        env_copy = before.env_copy
        changed.attributes = [dict(attributes) for attributes in before.attributes]
        changed.attributes[clock.place[0]][clock.place[1]] = value
        try:
            move = self._stepper.replay(changed, [action], [noise])
        except SimulatorError:
            return False, False  # The env indexes with it, say.
        reached = env_copy.save()
        same = (
            (move.rewards, move.terminated) == (expected.rewards, expected.terminated)
            and repr(move.costs) == repr(expected.costs)
            and (move.mask is None or np.array_equal(move.mask, np.asarray(expected.mask)))
            and clock.read(reached.attributes) == value + clock.tick
            and env_copy.identity(reached, {clock.place}) == env_copy.identity(after, {clock.place})
        )
        return same, move.truncated


def _counters(transitions: list[Transition]) -> list[Clock]:
    """The whole-number attributes that grew by the same amount at every step."""
    counters = []
    for index, attributes in enumerate(transitions[0].before.attributes):
        for name, first in attributes.items():
            values: list[Any] = [first, *(step.after.attributes[index].get(name) for step in transitions)]
            if all(type(value) is int for value in values):
                ticks = {later - earlier for earlier, later in itertools.pairwise(values)}
                if len(ticks) == 1 and min(ticks) > 0:
                    counters.append(Clock((index, name), min(ticks)))
    return counters
