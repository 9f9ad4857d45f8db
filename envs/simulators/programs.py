"""The compiled simulator for `Program-v0`."""

from typing import Any, cast

import numpy as np

from stepswarm.envs.programs import machine
from stepswarm.envs.programs.env import ProgramEnv
from stepswarm.envs.simulators.base import Env, EnvSimulator, Info
from stepswarm.envs.simulators.wrappers import is_stock, read_stack
from stepswarm.planner import Outcome, Root
from stepswarm.planner.arrays import Flags, Floats, Integers

FEATURE_ROWS = 16


class ProgramSimulator(EnvSimulator):
    """A state is the register machine's. Programs are far apart if their residuals are."""

    name = "program"
    random = False
    holds_help = False

    def __init__(self, env: Env) -> None:
        super().__init__(env)
        self._base = cast(ProgramEnv, env.unwrapped)
        # A step costs in proportion to the rows.
        self.default_budget = int(np.clip(2**22 // self._base.task.columns.shape[1], 256, 16_384))

    @classmethod
    def applies(cls, env: Env) -> bool:
        return is_stock(env, ProgramEnv)

    def capture(self, observation: Any = None, info: Info | None = None) -> Root:
        stack, state = read_stack(self.env), self._base.state
        stack.require_reset(state is not None)
        assert state is not None
        count = int(state[machine.COUNT, 0])
        room = self._base.max_len - count
        steps_left = room if stack.steps_left is None else min(room, stack.steps_left)
        return Root(state[None].copy(), steps_left, count, self._masks(state[None])[0])

    def advance(self, states: Floats, actions: Floats, lengths: Integers, noise: Floats) -> Outcome:
        task = self._base.task
        shape = (machine.WRITTEN + 2 * self._base.max_len, task.columns.shape[1])
        self.check_batch(states, shape, actions, lengths, noise)
        if not self.codec.contains(actions).all():
            raise ValueError(f"an action is outside {self.codec.space}")
        states, rewards, steps, ended = machine.advance(task, states, actions, lengths)
        features = states[:, machine.RESIDUAL, :FEATURE_ROWS].copy()
        return Outcome(states, rewards, steps, ended, features, None, self._masks(states))

    def _masks(self, states: Floats) -> Flags:
        task = self._base.task
        n_written = len(task.columns) + states[:, machine.COUNT, :1]
        written = np.arange(len(task.columns) + self._base.max_len) < n_written
        return np.concatenate(
            [np.ones((len(states), len(task.operations)), np.bool_), written, written], axis=1
        )
