"""The batched simulator for `Function-v0`."""

from typing import Any, cast

import numpy as np

from stepswarm.envs.functions.env import FunctionEnv
from stepswarm.envs.inspection.wrappers import is_stock, read_stack
from stepswarm.envs.simulators.base import Env, EnvSimulator, Info
from stepswarm.planner import Outcome, Root
from stepswarm.planner.support.arrays import Floats, Integers, States


class FunctionSimulator(EnvSimulator):
    """A state is the env's own. A step is one evaluation, unless it leaves the box."""

    name = "function"
    random = False
    holds_help = False
    response_steps = 4

    def __init__(self, env: Env) -> None:
        super().__init__(env)
        self._base = cast(FunctionEnv, env.unwrapped)
        self.default_budget = 8192 if self._base.objective.batched else 2048

    @classmethod
    def applies(cls, env: Env) -> bool:
        return is_stock(env, FunctionEnv)

    def capture(self, observation: Any = None, info: Info | None = None) -> Root:
        stack = read_stack(self.env)
        state = self._base.state
        stack.require_reset(state is not None)
        assert state is not None
        return Root(state[None].copy(), stack.steps_left, stack.elapsed)

    def observe(self, states: States) -> list[Any]:
        return list(states[:, :-1].copy())

    def advance(self, states: States, actions: Floats, lengths: Integers, noise: Floats) -> Outcome:
        self.check_batch(states, (self.codec.width + 1,), actions, lengths, noise)
        states = states.copy()
        rewards = np.zeros(noise.shape)
        steps = np.zeros(len(states), dtype=np.int64)
        ended = np.zeros(len(states), dtype=np.bool_)
        for time in range(lengths.max(initial=0)):
            moving = np.flatnonzero((time < lengths) & ~ended)
            moved = self._base.move(states[moving], actions[time, moving])
            states[moving], rewards[time, moving], ended[moving] = moved
            steps[moving] += 1
        return Outcome(states, rewards, steps, ended, states[:, :-1].copy())
