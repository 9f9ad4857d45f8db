"""Any MuJoCo env, through its own `step`. mujoco_rollout.py is a faster way for six of them."""

import copy
import importlib
from typing import Any

import numpy as np

from stepswarm.envs.simulators.base import Env
from stepswarm.envs.simulators.general.engine import Engine, family_of
from stepswarm.envs.simulators.general.freezer import Freezer
from stepswarm.envs.simulators.general.simulator import GeneralSimulator

# An env may read these before it steps. They lag behind `qpos`, so they cannot be recomputed from it.
POSITIONS = ("xpos", "xipos", "site_xpos", "geom_xpos", "subtree_com")


class MujocoEngine(Engine):
    name = "mujoco"
    default_budget = 1024
    attributes = ("model", "data", "mujoco_renderer")
    repeats = False

    def __init__(self, wrapped: Env) -> None:
        super().__init__(wrapped)
        self.step_seconds = float(wrapped.get_wrapper_attr("dt"))
        self._mujoco: Any = importlib.import_module("mujoco")
        # Unlike `qpos` and `qvel` alone, this includes the solver's warm start.
        self._contents = self._mujoco.mjtState.mjSTATE_INTEGRATION

    @classmethod
    def applies(cls, wrapped: Env) -> bool:
        return family_of(wrapped, "gymnasium.envs.mujoco.mujoco_env")

    def attach(self, real: Any, env: Any, freezer: Freezer) -> None:
        env.model, env.mujoco_renderer = copy.copy(real.model), None
        env.data = self._mujoco.MjData(env.model)
        self._mujoco.mj_copyData(env.data, env.model, real.data)

    def save(self, env: Any) -> Any:
        state = np.empty(self._mujoco.mj_stateSize(env.model, self._contents))
        self._mujoco.mj_getState(env.model, env.data, state, self._contents)
        return state, *(getattr(env.data, name).copy() for name in POSITIONS)

    def load(self, env: Any, state: Any) -> None:
        self._mujoco.mj_setState(env.model, env.data, state[0], self._contents)
        for name, positions in zip(POSITIONS, state[1:], strict=True):
            getattr(env.data, name)[:] = positions


class MujocoSimulator(GeneralSimulator):
    engine_class = MujocoEngine
