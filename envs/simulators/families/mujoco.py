"""Any env that holds MuJoCo data, through its own `step`. mujoco_rollout.py is faster for eight of them."""

import copy
import importlib
import operator
import re
from numbers import Real
from types import SimpleNamespace
from typing import Any

import gymnasium as gym
import numpy as np

from stepswarm.envs.inspection.holdings import OURS, holdings, holds
from stepswarm.envs.inspection.reach import STEPPING, Reach, attributes_of, module_of, package_of
from stepswarm.envs.inspection.wrappers import read_stack
from stepswarm.envs.simulators.base import Env
from stepswarm.envs.simulators.copy.buffers import LARGE_BYTES, region_of
from stepswarm.envs.simulators.copy.engine import Call, Engine, Export
from stepswarm.envs.simulators.copy.hooks import HookedEngine
from stepswarm.envs.simulators.copy.proxies import GeneratorProxies
from stepswarm.envs.simulators.copy.serializer import Serializer
from stepswarm.envs.simulators.families.mujoco_data import Sender, WholeData, needs_whole_data
from stepswarm.envs.simulators.general import GeneralSimulator

# An env may read these before it steps. They lag behind `qpos`, so they cannot be recomputed from it.
POSITIONS = ("data.xpos", "data.xipos", "data.site_xpos", "data.geom_xpos", "data.subtree_com")
STRUCTURES = ("model", "data", "model.opt")
ACCESSOR = re.compile(r"_Mj(Data|Model)(\w+)Views")  # The class of `data.body("torso")` and its like.
NOT_COPIED = ("MjModel", "MjData", "MujocoRenderer", "Renderer")
# The fields behind an accessor whose name is not their prefix, as in `data.sensor("touch").data`.
ACCESSED = {"sensor": "data.sensordata", "tendon": "data.ten_", "camera": "data.cam_"}
GOAL_WALKERS = 16
GOAL_BUDGET = 4096


class MujocoEngine(Engine):
    """A state is the physics, and every field of the model and the data that the env names or refers to."""

    name = "mujoco"
    default_budget = 1024
    repeats = False

    def __init__(self, wrapped: Env) -> None:
        super().__init__(wrapped)
        base = wrapped.unwrapped
        space = wrapped.unwrapped.observation_space
        self._mujoco: Any = importlib.import_module("mujoco")
        self.attributes = tuple(name for name, value in attributes_of(base).items() if _is_engines(value))
        if isinstance(space, gym.spaces.Dict) and "desired_goal" in space.spaces:
            # A goal is to be searched for, as far off as an episode lasts. A gait's horizon would not do.
            steps = (wrapped.spec and wrapped.spec.max_episode_steps) or GOAL_BUDGET
            self.default_budget = int(np.clip(GOAL_WALKERS * steps, self.default_budget, GOAL_BUDGET))
        elif isinstance(seconds := getattr(base, "dt", None), Real):
            self.step_seconds = float(seconds)
        self._fields: dict[int, list[str]] = {}
        self._senders: dict[int, Sender] = {}
        self._inner: Reach | None = None

    @classmethod
    def applies(cls, wrapped: Env) -> bool:
        base = wrapped.unwrapped
        is_usual = type(getattr(base, "__dict__", {}).get("data")).__name__ == "MjData"
        return holds(base, "mujoco", "MjData") and (is_usual or not HookedEngine.applies(wrapped))

    def export(self, real: Any) -> Export:
        """Data is sent with its model. The env's other parts of MuJoCo's are found again from those."""
        export = Export()
        objects = Reach([real], ()).objects
        views = [each for each in objects if _is_borrowed(each)]
        accessors = [each for each in objects if ACCESSOR.fullmatch(type(each).__name__)]
        chains = holdings(real, self._mujoco.MjData)
        names = self._names(Reach(read_stack(self.wrapped, whole=True).simulated), chains)
        for number, chain in enumerate(chains):
            data = chain[-1]
            if number not in self._senders:
                self._fields[number] = Physics(self._mujoco, data, Serializer(GeneratorProxies())).fields()
                self._senders[number] = Sender(self._mujoco)
            own = [path.removeprefix("data.") for path in self._fields[number] if path.startswith("data.")]
            pristine = self._senders[number].call_for(data, own, names)
            has_shells = any(hasattr(each, "__setstate__") for each in chain[1:-1])
            export.rebuilt[id(data)] = Call(copy.copy, (pristine,)) if has_shells else pristine
            if has_shells:
                # They may recompute the data as they are rebuilt around it.
                export.last.append(Call(self._mujoco.mj_copyData, (data, data.model, pristine)))
            owner = SimpleNamespace(model=data.model, data=data)
            viewed = [
                path
                for path in self._fields[number]
                if any(region_of(view, [_read(owner, path)]) is not None for view in views)
            ]
            for path in ("model", "model.opt", *viewed):
                part = _read(owner, path)
                export.regions.append(part)  # Which also keeps its id from being reused.
                export.rebuilt.setdefault(id(part), Call(_read, (data, path.removeprefix("data."))))
            for accessor in accessors:
                export.rebuilt.setdefault(
                    id(accessor), Call(_access, (data, type(accessor).__name__, accessor.id))
                )
        for name in self.attributes:
            if not isinstance(getattr(real, name), (self._mujoco.MjModel, self._mujoco.MjData)):
                export.attributes[name] = None
        return export

    def _names(self, reach: Reach, chains: list[Any]) -> set[str]:
        """All that the env's code mentions, or that of a library which it adapts, such as dm_control."""
        if self._inner is None:
            self._inner = Reach(_owners(chains), STEPPING)
        return reach.names | self._inner.names

    def prepare(self, real: Any, env: Any, serializer: Serializer, reach: Reach) -> None:
        chains = holdings(real, self._mujoco.MjData)
        names = self._names(reach, chains)
        objects = Reach([real], ()).objects
        parts = []
        for number, chain in enumerate(chains):
            parts.append(own := Physics(self._mujoco, chain[-1], serializer))
            if number not in self._fields:
                self._fields[number] = own.fields()
            own.choose(self._fields[number], names, objects, serializer)
        for value in [part for owner in _owners(chains) for part in attributes_of(owner).values()]:
            if _is_engines(value) and id(value) not in serializer.labels:
                serializer.pin(
                    value, copy.copy(value) if isinstance(value, self._mujoco.MjModel) else None, id(value)
                )
        for name in self.attributes:
            setattr(env, name, serializer.stand_ins.get(serializer.label(getattr(real, name))))
        setattr(env, OURS, parts)

    def attach(self, real: Any, env: Any, serializer: Serializer) -> None:
        chains = holdings(env, self._mujoco.MjData)
        for own in getattr(env, OURS):
            chain = next((chain for chain in chains if chain[-1] is own.data), [])
            # These rebuild themselves around the data when they are copied, slowly, and may recompute it.
            own.shells = [
                each
                for each in chain[1:-1]
                if hasattr(each, "__setstate__") and not isinstance(each, gym.Env)
            ]
            own.finish()

    def owns(self, real: Any) -> set[str]:
        return {*self.attributes, OURS}

    def managed(self, env: Any) -> list[Any]:
        parts = getattr(env, OURS)
        return [parts, *(each for own in parts for each in (*own.kept, *own.arrays, *own.shells))]

    def regions(self, env: Any) -> list[Any]:
        return [array for own in getattr(env, OURS) for array in own.arrays]

    def save(self, env: Any) -> Any:
        return [own.save() for own in getattr(env, OURS)]

    def load(self, env: Any, state: Any) -> None:
        for own, saved in zip(getattr(env, OURS), state, strict=True):
            own.load(saved)


class Physics:
    """A copy of one model and its data, with the parts that attributes may refer to, or steps change."""

    def __init__(self, mujoco: Any, original: Any, serializer: Serializer) -> None:
        self._mujoco = mujoco
        self._original = SimpleNamespace(model=original.model, data=original)
        self.model = serializer.stand_ins.get(serializer.labels.get(id(original.model))) or copy.copy(
            original.model
        )
        self.data = mujoco.MjData(self.model)
        mujoco.mj_copyData(self.data, self.model, original)
        self.kept = [_read(self, path) for path in STRUCTURES]
        self.shells = list[Any]()
        for path, own in zip(STRUCTURES, self.kept, strict=True):
            serializer.pin(_read(self._original, path), own, id(own))
        # Unlike `qpos` and `qvel` alone, this includes the solver's warm start.
        self._contents = mujoco.mjtState.mjSTATE_INTEGRATION
        self._size = mujoco.mj_stateSize(self.model, self._contents)

    def fields(self) -> list[str]:
        """The paths of all arrays of a fixed size, and of the options' numbers."""
        # A new `MjData` has no room yet for contacts, whose arrays come and go.
        owners = {"model": self.model, "data": self._mujoco.MjData(self.model), "model.opt": self.model.opt}
        return [
            f"{path}.{name}"
            for path, owner in owners.items()
            for name in dir(owner)
            if not name.startswith("_") and _is_field(getattr(owner, name), path)
        ]

    def choose(self, fields: list[str], names: set[str], objects: list[Any], serializer: Serializer) -> None:
        """Keep those of `fields` that the code `names`, or of which one of the env's `objects` is a view."""
        real = self._original
        paths = dict.fromkeys(POSITIONS)
        # The code that reads a held accessor, such as `self.touch.data`, need not name its kind.
        accessors = [match for value in objects if (match := ACCESSOR.fullmatch(type(value).__name__))]
        kinds = names | {match[2].lower() for match in accessors}
        prefixes = tuple(prefix for kind, prefix in ACCESSED.items() if kind in kinds)
        paths |= {path: None for path in fields if path.startswith(prefixes) or _is_named(path, kinds)}
        for value in objects:
            if (match := ACCESSOR.fullmatch(type(value).__name__)) and id(value) not in serializer.labels:
                self.kept.append(getattr(_read(self, match[1].lower()), match[2].lower())(value.id))
                serializer.pin(value, self.kept[-1], id(value))
            elif (
                isinstance(value, np.ndarray)
                and value.size
                and value.base is not None
                and not _is_pythons(value)
            ):
                paths |= {path: None for path in fields if region_of(value, [_read(real, path)]) is not None}
        arrays = {path: array for path in paths if isinstance(array := _read(self, path), np.ndarray)}
        for path, array in arrays.items():
            serializer.regions.append(_read(real, path))
            serializer.pin(serializer.regions[-1], array, id(array))
        self.arrays = list(arrays.values())
        self._options = [path.rpartition(".")[2] for path in paths if path not in arrays]
        # Textures and meshes are large, and `data` is as much the name of one as of the env's attribute.
        self.paths = [path for path in paths if path not in arrays or arrays[path].nbytes <= LARGE_BYTES]
        self._saved = [arrays[path] for path in self.paths if path in arrays and arrays[path].flags.writeable]
        # A step that begins with its second half needs all that the first half leaves.
        self._is_split = "mj_step2" in names
        self._saves_all = needs_whole_data(self._mujoco, self.model, names)

    def finish(self) -> None:
        """Undo whatever copying the shells did to the data, and let go of the original."""
        if self.shells:
            self._mujoco.mj_copyData(self.data, self.model, self._original.data)
        del self._original

    def save(self) -> Any:
        self._mujoco.mj_getState(self.model, self.data, state := np.empty(self._size), self._contents)
        options = [getattr(self.model.opt, name) for name in self._options]
        whole = WholeData(self._mujoco, self.model, self.data) if self._saves_all else None
        return state, [array.copy() for array in self._saved], options, whole

    def load(self, state: Any) -> None:
        if state[3] is not None:
            self._mujoco.mj_copyData(self.data, self.model, state[3].data)
        self._mujoco.mj_setState(self.model, self.data, state[0], self._contents)
        for array, saved in zip(self._saved, state[1], strict=True):
            array[...] = saved
        for name, value in zip(self._options, state[2], strict=True):
            setattr(self.model.opt, name, value)
        if self._is_split:
            self._mujoco.mj_step1(self.model, self.data)


def _owners(chains: list[Any]) -> list[Any]:
    return [each for chain in chains for each in chain[:-1] if hasattr(each, "__dict__")]


def _is_engines(value: Any) -> bool:
    return type(value).__name__ in NOT_COPIED and package_of(module_of(value)) in ("mujoco", "gymnasium")


def _is_pythons(array: Any) -> bool:
    return isinstance(array.base, np.ndarray) and array.base.flags.owndata


def _is_borrowed(value: Any) -> bool:
    """Whether `value` is an array whose memory may be MuJoCo's."""
    return (
        isinstance(value, np.ndarray) and value.size > 0 and value.base is not None and not _is_pythons(value)
    )


def _access(data: Any, kind: str, number: int) -> Any:
    """The accessor of the class `kind`, such as that of `data.body(number)`."""
    match = ACCESSOR.fullmatch(kind)
    assert match is not None
    return getattr(data if match[1] == "Data" else data.model, match[2].lower())(number)


def _read(owner: Any, path: str) -> Any:
    return operator.attrgetter(path)(owner)


def _is_field(value: Any, owner: str) -> bool:
    return value.size > 0 if isinstance(value, np.ndarray) else owner == "model.opt" and not callable(value)


def _is_named(path: str, names: set[str]) -> bool:
    """Whether the env's code mentions a field: by its name, or as `model.body("torso").mass` does."""
    name = path.rpartition(".")[2]
    kind, _, part = name.partition("_")
    kinds = ("joint",) if kind in ("jnt", "dof") else (kind,)
    return name in names or (part in names and not names.isdisjoint(kinds))


class MujocoSimulator(GeneralSimulator):
    engine_class = MujocoEngine
