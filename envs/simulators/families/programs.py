"""The compiled simulator for `Program-v0`."""

from typing import Any, cast

import numpy as np

from stepswarm.envs.inspection.wrappers import is_stock, read_stack
from stepswarm.envs.programs.env import ProgramEnv
from stepswarm.envs.simulators.base import Env, EnvSimulator, Info
from stepswarm.planner import Outcome, Root
from stepswarm.planner.support.arrays import Flags, Floats, Integers, States
from stepswarm.planner.support.errors import UserValueError

FEATURE_ROWS = 16


class ProgramSimulator(EnvSimulator):
    """A state is the register machine's. Programs are far apart if their residuals or logits are."""

    name = "program"
    random = False
    holds_help = False

    def __init__(self, env: Env) -> None:
        super().__init__(env)
        self._base = cast(ProgramEnv, env.unwrapped)
        # A step costs in proportion to the rows, and far more where heads have to be fitted.
        cost = 1 if self._base.rules.data.classes is None else 16
        self.default_budget = int(np.clip(2**22 // self._base.rules.data.n_rows // cost, 256, 16_384))

    @classmethod
    def applies(cls, env: Env) -> bool:
        return is_stock(env, ProgramEnv)

    def capture(self, observation: Any = None, info: Info | None = None) -> Root:
        stack = read_stack(self.env)
        state = self._base.state
        stack.require_reset(state is not None)
        assert state is not None
        time = int(state["times"][0])
        room = self._base.max_len - time
        steps_left = room if stack.steps_left is None else min(room, stack.steps_left)
        return Root(state.copy(), steps_left, time, self._masks(state)[0])

    def advance(self, states: States, actions: Floats, lengths: Integers, noise: Floats) -> Outcome:
        rules = self._base.rules
        self.check_batch(states, (), actions, lengths, noise)
        if states.dtype != rules.blank.dtype:
            raise UserValueError("these states are not those of this program env")
        if not self.codec.contains(actions).all():
            raise UserValueError(f"an action is outside {self.codec.space}")
        states, rewards, steps, ended = rules.advance(states, actions, lengths)
        outputs = states["outputs"]
        features = outputs[:, :, : max(2, FEATURE_ROWS // outputs.shape[1])].reshape(len(states), -1).copy()
        return Outcome(states, rewards, steps, ended, features, None, self._masks(states))

    def _masks(self, states: States) -> Flags:
        machine = self._base.rules.machine
        written = np.arange(-len(machine.columns), machine.capacity) < states["counts"][:, None]
        return np.concatenate(
            [np.ones((len(states), len(machine.operations)), np.bool_), written, written], axis=1
        )
