"""Envs whose observations are dicts, with keys in other orders than their spaces have."""

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Tuple


def box(size):
    return Box(-9, 9, (size,), np.float64)


class Chase(gym.Env):
    """Move to the goal at 2, for a return of -14 in 20 steps. The space sorts the keys."""

    action_space = Box(-1, 1, (1,), np.float32)
    observation_space = Dict({"position": box(1), "goal": box(2)})

    def __init__(self, noise=0.0):
        self.noise = noise

    def show(self):
        return {"position": np.array([self.position]), "goal": np.array([2.0, -5.0])}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = -2.0
        return self.show(), {}

    def step(self, action):
        push = 0.5 * float(action[0])
        if self.noise:
            push += self.noise * self.np_random.normal()
        self.position = min(9.0, max(-9.0, self.position + push))
        return self.show(), -abs(self.position - 2), False, False, {}


class UnsortedChase(Chase):
    """Its space does not sort the keys."""

    observation_space = Dict([("position", box(1)), ("goal", box(2))])


class FickleChase(Chase):
    """The order of the keys depends on the state."""

    def show(self):
        if self.position < -1:
            return {"goal": np.array([2.0, -5.0]), "position": np.array([self.position])}
        return super().show()


class NestedChase(Chase):
    observation_space = Tuple([box(1), Dict([("world", Chase.observation_space), ("gap", box(1))])])

    def show(self):
        return np.ones(1), {"world": super().show(), "gap": np.array([(2 - self.position) / 2])}
