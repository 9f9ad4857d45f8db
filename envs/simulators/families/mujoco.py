"""Any MuJoCo env, through its own `step`. mujoco_rollout.py is a faster way for six of them."""

import copy
import functools
import importlib
import operator
import re
from typing import Any

import numpy as np

from stepswarm.envs.inspection.reach import Reach
from stepswarm.envs.simulators.base import Env
from stepswarm.envs.simulators.copy.buffers import LARGE_BYTES, region_of
from stepswarm.envs.simulators.copy.engine import Engine, family_of
from stepswarm.envs.simulators.copy.freezer import Freezer
from stepswarm.envs.simulators.general import GeneralSimulator

# An env may read these before it steps. They lag behind `qpos`, so they cannot be recomputed from it.
POSITIONS = ("data.xpos", "data.xipos", "data.site_xpos", "data.geom_xpos", "data.subtree_com")
STRUCTURES = ("model", "data", "model.opt")
ACCESSOR = re.compile(r"_Mj(Data|Model)(\w+)Views")  # The class of `data.body("torso")` and its like.


class MujocoEngine(Engine):
    """A state is the physics, and every field of the model and the data that the env names or refers to."""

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

    @functools.cached_property
    def _fields(self) -> list[str]:
        """The paths of all arrays of a fixed size, and of the options' numbers."""
        env: Any = self.wrapped.unwrapped
        # A new `MjData` has no room yet for contacts, whose arrays come and go.
        owners = {"model": env.model, "data": self._mujoco.MjData(env.model), "model.opt": env.model.opt}
        return [
            f"{path}.{name}"
            for path, owner in owners.items()
            for name in dir(owner)
            if not name.startswith("_") and _is_field(getattr(owner, name), path)
        ]

    def prepare(self, real: Any, env: Any, freezer: Freezer, reach: Reach) -> None:
        env.model, env.mujoco_renderer = copy.copy(real.model), None
        env.data = self._mujoco.MjData(env.model)
        self._mujoco.mj_copyData(env.data, env.model, real.data)
        kept = [_read(env, path) for path in STRUCTURES]
        for path, own in zip(STRUCTURES, kept, strict=True):
            freezer.pin(_read(real, path), own, id(own))
        paths = dict.fromkeys([*POSITIONS, *(path for path in self._fields if _is_named(path, reach))])
        for value in Reach([real], ()).objects:
            if match := ACCESSOR.fullmatch(type(value).__name__):
                kept.append(getattr(_read(env, match[1].lower()), match[2].lower())(value.id))
                freezer.pin(value, kept[-1], id(value))
            elif isinstance(value, np.ndarray) and value.base is not None and value.size:
                paths |= {
                    path: None for path in self._fields if region_of(value, [_read(real, path)]) is not None
                }
        arrays = {path: array for path in paths if isinstance(array := _read(env, path), np.ndarray)}
        for path, array in arrays.items():
            freezer.regions.append(_read(real, path))
            freezer.pin(freezer.regions[-1], array, id(array))
        env._physics = _Physics(kept, list(paths), arrays)

    def owns(self, real: Any) -> set[str]:
        return {*self.attributes, "_physics"}

    def managed(self, env: Any) -> list[Any]:
        return [env._physics, *env._physics.kept, *env._physics.arrays]

    def regions(self, env: Any) -> list[Any]:
        return list(env._physics.arrays)

    def save(self, env: Any) -> Any:
        state, physics = np.empty(self._mujoco.mj_stateSize(env.model, self._contents)), env._physics
        self._mujoco.mj_getState(env.model, env.data, state, self._contents)
        options = [getattr(env.model.opt, name) for name in physics.options]
        return state, [array.copy() for array in physics.saved], options

    def load(self, env: Any, state: Any) -> None:
        self._mujoco.mj_setState(env.model, env.data, state[0], self._contents)
        for array, saved in zip(env._physics.saved, state[1], strict=True):
            array[...] = saved
        for name, value in zip(env._physics.options, state[2], strict=True):
            setattr(env.model.opt, name, value)

    def parameters(self, env: Any) -> dict[str, Any]:
        return {path: _read(env, path) for path in env._physics.paths if path.startswith("model.")}


class _Physics:
    """The parts of a copy's model and data that its attributes may refer to, or its steps change."""

    def __init__(self, kept: list[Any], paths: list[str], arrays: dict[str, Any]) -> None:
        self.kept, self.arrays = kept, list(arrays.values())
        self.options = [path.rpartition(".")[2] for path in paths if path not in arrays]
        # Textures and meshes are large, and `data` is as much the name of one as of the env's attribute.
        self.paths = [path for path in paths if path not in arrays or arrays[path].nbytes <= LARGE_BYTES]
        self.saved = [arrays[path] for path in self.paths if path in arrays and arrays[path].flags.writeable]


def _read(env: Any, path: str) -> Any:
    return operator.attrgetter(path)(env)


def _is_field(value: Any, owner: str) -> bool:
    return value.size > 0 if isinstance(value, np.ndarray) else owner == "model.opt" and not callable(value)


def _is_named(path: str, reach: Reach) -> bool:
    """Whether the env's code mentions a field: by its name, or as `model.body("torso").mass` does."""
    name = path.rpartition(".")[2]
    kind, _, part = name.partition("_")
    kinds = ("joint",) if kind in ("jnt", "dof") else (kind,)
    return name in reach.names or (part in reach.names and not reach.names.isdisjoint(kinds))


class MujocoSimulator(GeneralSimulator):
    engine_class = MujocoEngine
