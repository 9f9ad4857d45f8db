"""A test of luck, in plain Python. Importing this module registers `Gamble-v0`."""

from typing import Any

import gymnasium as gym
import numpy as np

SURE, GAMBLE = 0, 1


class Gamble(gym.Env[Any, Any]):
    """Each round, a sure 1; or 10 with probability `odds`, and else -10.

    Args:
        delay: Steps between a choice and its payoff, during which actions do nothing.
        drift: Whether the state also has a random continuous part, so that it never repeats.
    """

    def __init__(self, odds: float = 0.3, delay: int = 0, drift: bool = False, rounds: int = 20) -> None:
        self.odds, self.delay, self.drift, self.rounds = odds, delay, drift, rounds
        self.action_space = gym.spaces.Discrete(2)
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (2,), np.float64)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.time, self.choice, self.position = 0, SURE, 0.0
        return np.array([0.0, 1.0]), {}

    @property
    def choosing(self) -> bool:
        return self.time % (self.delay + 1) == 0

    def step(self, action: int) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if self.choosing:
            self.choice = action
        self.time += 1
        reward = 0.0
        if self.choosing:
            reward = 1.0 if self.choice == SURE else 10.0 if self.np_random.random() < self.odds else -10.0
        if self.drift:
            self.position += self.np_random.normal()
        over = self.time >= self.rounds * (self.delay + 1)
        return np.array([self.position, self.choosing]), reward, over, False, {}


if "Gamble-v0" not in gym.registry:
    gym.register("Gamble-v0", f"{__name__}:Gamble")
