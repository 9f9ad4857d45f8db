"""Problems in which information has to be fetched or paid for."""

import numpy as np
from gymnasium.spaces import Box, Discrete, MultiDiscrete

from stepswarm.envs.simulators.base import Env, Info
from stepswarm.scripts.benchmarks.problems import Reset, Step
from stepswarm.scripts.benchmarks.working.stocks import Rule


class LightDark(Env):
    """Stop at 0. A reading of the place is exact only at 10 (Sunberg and Kochenderfer, 2018)."""

    steps = 100
    moves = (-10, -1, 1, 10)
    STOP = 4

    def __init__(self) -> None:
        self.action_space = Discrete(5)
        self.observation_space = Box(-np.inf, np.inf, (1,), np.float64)

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> Reset:
        super().reset(seed=seed)
        self.place = int(self.np_random.integers(-30, 31))
        return np.zeros(1), {}

    def step(self, action: int) -> Step:
        if action == self.STOP:
            return np.zeros(1), 100.0 if self.place == 0 else -100.0, True, False, {}
        self.place = min(60, max(-60, self.place + self.moves[action]))
        reading = self.place + (abs(self.place - 10) + 0.0001) * self.np_random.normal()
        return np.array([reading]), -1.0, False, False, {}


def by_way_of(target: int, env: Env) -> Rule:
    """With an exact filter, head for `target` until the place is nearly certain, and then for 0."""
    places = np.arange(-60, 61)
    moves = np.array(LightDark.moves)
    spreads = abs(places - 10) + 0.0001
    belief = (abs(places) <= 30) / 61
    last: int | None = None

    def rule(seen: np.ndarray) -> int:
        nonlocal belief, last
        if last is not None:
            moved = np.bincount(np.clip(places + moves[last], -60, 60) + 60, belief, len(places))
            belief = moved * np.exp(-0.5 * ((seen[0] - places) / spreads) ** 2) / spreads
            belief /= belief.sum()
        if belief[60] > 0.9:
            return LightDark.STOP
        tens, ones = np.divmod(abs(places + moves[:, None] - (0 if belief.max() > 0.9 else target)), 10)
        last = int(np.argmin((tens + np.minimum(ones, 11 - ones)) @ belief))
        return last

    return rule


class RockSample(Env):
    """RockSample(7, 8) of Smith and Simmons (2004): move, sample, or check a rock from afar."""

    steps = 100
    rocks = np.array([(2, 0), (0, 1), (3, 1), (6, 3), (2, 4), (3, 4), (5, 5), (1, 6)])
    moves = np.array([(0, 1), (1, 0), (0, -1), (-1, 0)])
    NORTH, EAST, SOUTH, WEST, SAMPLE, CHECK = range(6)
    NO_READING = 2

    def __init__(self) -> None:
        self.action_space = Discrete(13)
        self.observation_space = MultiDiscrete([8, 7, 3])

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> Reset:
        super().reset(seed=seed)
        self.place = np.array([0, 3])
        self.good = self.np_random.random(8) < 0.5
        return np.append(self.place, self.NO_READING), {}

    def accuracy(self, rock: int, place: np.ndarray) -> float:
        return float((1 + 2 ** (-np.linalg.norm(self.rocks[rock] - place) / 20)) / 2)

    def step(self, action: int) -> Step:
        reward = 0.0
        reading = self.NO_READING
        if action < self.SAMPLE:
            place = self.place + self.moves[action]
            if place[0] == 7:
                return np.append(place, reading), 10.0, True, False, {}
            if place.min() < 0 or place[1] == 7:
                reward = -100.0
            else:
                self.place = place
        elif action == self.SAMPLE:
            reward = -100.0
            for rock in range(8):
                if (self.rocks[rock] == self.place).all():
                    reward = 10.0 if self.good[rock] else -10.0
                    self.good[rock] = False
        else:
            is_right = self.np_random.random() < self.accuracy(action - self.CHECK, self.place)
            reading = int(self.good[action - self.CHECK] == is_right)
        return np.append(self.place, reading), reward, False, False, {}


def check_and_fetch(env: Env) -> Rule:
    """Take the rocks in a fixed order. Check each until the readings agree, and fetch it if it seems good."""
    field = RockSample()
    waiting = [1, 0, 2, 4, 5, 6, 3]
    log_odds = np.zeros(8)

    def rule(seen: np.ndarray) -> int:
        if seen[2] != field.NO_READING:
            accuracy = min(0.999, field.accuracy(waiting[0], seen[:2]))
            log_odds[waiting[0]] += (2 * seen[2] - 1) * np.log(accuracy / (1 - accuracy))
        while waiting and log_odds[waiting[0]] < -1:
            waiting.pop(0)
        if not waiting:
            return field.EAST
        if log_odds[waiting[0]] < 1:
            return field.CHECK + waiting[0]
        east, north = field.rocks[waiting[0]] - seen[:2]
        if east:
            return field.EAST if east > 0 else field.WEST
        if north:
            return field.NORTH if north > 0 else field.SOUTH
        waiting.pop(0)
        return field.SAMPLE

    return rule
