"""A test of precision, in plain Python. Importing this module registers `Regulator-v0`."""

from typing import Any

import gymnasium as gym
import numpy as np

START = np.array([1, -1, 0.5, 0, 0.3, -0.7])
SPEED = 0.2
OPTIMUM = -sum(float(np.linalg.norm(np.maximum(abs(START) - SPEED * step, 0))) for step in range(1, 6))


def slide(positions: Any, actions: Any) -> tuple[Any, Any]:
    moved = positions + SPEED * actions
    return moved, -np.sqrt((moved * moved).sum(axis=-1))


class Regulator(gym.Env[Any, Any]):
    """Six sliders, charged at each step for their distance from 0."""

    def __init__(self) -> None:
        self.action_space = gym.spaces.Box(-1, 1, START.shape, np.float64)
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, START.shape, np.float64)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.positions = START.copy()
        return self.positions, {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self.positions, reward = slide(self.positions, action)
        return self.positions, float(reward), False, False, {}


if "Regulator-v0" not in gym.registry:
    gym.register("Regulator-v0", f"{__name__}:Regulator", max_episode_steps=30)
