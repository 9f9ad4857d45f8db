"""Users' agents and envs, in a module that other processes can import."""

import os
import signal
from pathlib import Path

import gymnasium as gym


class Constant:
    """An agent that does not descend from ours."""

    def __init__(self, env, *, seed=None, action=0):
        self.action = action

    def act(self, obs, info=None):
        return self.action

    def reset(self, seed=None):
        pass


def lean(observation):
    return int(observation[2] + observation[3] > 0)


class Accident(gym.Wrapper):
    """At seed 2, raises an error or signals its own process; once only, if it has a `marker` file."""

    def __init__(self, sent=None, marker=None):
        super().__init__(gym.make("CartPole-v1"))
        self.sent, self.marker = sent, marker

    def reset(self, *, seed=None, options=None):
        self.doomed = seed == 2
        return super().reset(seed=seed)

    def step(self, action):
        if self.doomed and not (self.marker and Path(self.marker).exists()):
            if self.marker:
                Path(self.marker).touch()
            if self.sent is None:
                raise RuntimeError("the cable snapped")
            os.kill(os.getpid(), getattr(signal, self.sent))
        return super().step(action)


if "Accident-v0" not in gym.registry:
    gym.register("Accident-v0", lambda **options: Accident(**options))


class Clock(gym.Env):
    """It shows nothing, and ends after `length` steps."""

    action_space, observation_space, length = gym.spaces.Discrete(2), gym.spaces.Discrete(2), 40

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return 0, {}

    def step(self, action):
        self.time += 1
        return 0, float(self.pay(action)), self.time >= self.length, False, {}

    def pay(self, action):
        return action
