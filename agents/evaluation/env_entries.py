"""From what a user calls an env to a way of making it, in any process."""

import importlib
import os
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import gymnasium as gym

from stepswarm.agents.evaluation.notation import describe, labelled, search_current_folder, split_call
from stepswarm.envs.simulators.base import Env
from stepswarm.envs.simulators.choice import require_env
from stepswarm.envs.simulators.wrappers import read_stack
from stepswarm.envs.tabular.mdp import MDP
from stepswarm.planner.extras import install_message

DEFAULT_MAX_STEPS = 10_000
# Gymnasium knows these ids only once their package is imported.
PACKAGES = {"ALE/": "ale_py", "MiniGrid-": "minigrid", "BabyAI-": "minigrid"}
TABULAR = "stepswarm/Tabular-v0"
MDP_SUFFIXES = (".csv", ".npz", ".tab", ".tsv", ".txt")
EXTRAS = {"ale_py": "atari", "minigrid": "minigrid", "mujoco": "mujoco", "Box2D": "box2d"}


@dataclass(frozen=True)
class EnvEntry:
    """An id or a function, with its keywords.

    Attributes:
        spec: The id's registration, for a process in which the user's script has not run.
    """

    source: str | Callable[..., Env]
    keywords: dict[str, Any]
    max_steps: int | None = None
    spec: gym.envs.registration.EnvSpec | None = None

    def make(self) -> Env:
        """The env, with a time limit: `max_steps`, or its own, or else a generous one."""
        env = self._make_by_id(self.source) if isinstance(self.source, str) else self.source(**self.keywords)
        require_env(env)
        limited = any(isinstance(layer, gym.wrappers.TimeLimit) for layer in read_stack(env).layers)
        if self.max_steps is None and limited:
            return env
        # As a wrapper, the limit is one that planners can see.
        return gym.wrappers.TimeLimit(env, self.max_steps or DEFAULT_MAX_STEPS)

    def _make_by_id(self, name: str) -> Env:
        if ":" in name:
            search_current_folder()
        try:
            for prefix, package in PACKAGES.items():
                if name.startswith(prefix):
                    importlib.import_module(package)
            if self.spec is not None:
                gym.registry[name] = self.spec
            with warnings.catch_warnings():
                # An id that is out of date either works, or gets an error that says so.
                warnings.filterwarnings("ignore", ".*is out of date")
                return gym.make(name, **self.keywords)
        except Exception as error:  # A constructor may raise anything at a bad argument.
            raise ValueError(f"cannot make {name!r}: {_explain(error)}") from error

    def description(self) -> Any:
        is_tabular = self.source == TABULAR
        keywords = {name: _unpacked(value) if is_tabular else value for name, value in self.keywords.items()}
        return describe({"source": self.source, "keywords": keywords})


def _unpacked(value: Any) -> Any:
    """Sparse matrices as their arrays, which `describe` can tell apart."""
    if isinstance(value, (list, tuple)):
        return list(map(_unpacked, value))
    return [value.shape, *value.tocoo().coords, value.tocoo().data] if hasattr(value, "tocoo") else value


def read_envs(envs: Any, keywords: Mapping[str, Any], max_steps: int | None) -> dict[str, EnvEntry]:
    entries = {}
    for label, source in labelled("envs", envs).items():
        if isinstance(source, MDP):
            entries[label] = EnvEntry(TABULAR, {**keywords, "mdp": source}, max_steps)
        elif isinstance(source, (str, os.PathLike)):
            name, merged = split_env(str(source), keywords)
            if _is_file(name):
                entries[label] = _file_entry(name, merged, max_steps)
                continue
            entries[label] = EnvEntry(name, merged, max_steps, gym.registry.get(name))
        elif callable(source):
            entries[label] = EnvEntry(source, dict(keywords), max_steps)
        else:
            raise TypeError(
                f"each env must be an id, an MDP or its file, or a function that makes one, not {source!r}"
            )
    return entries


def split_env(text: str, keywords: Mapping[str, Any]) -> tuple[str, dict[str, Any]]:
    """The id or the file in "Env-v0(name=value)", and `keywords` with its own added."""
    # A file's name can have brackets, as in "mdp (1).csv".
    name, own = (text, {}) if _is_file(text) else split_call(text)
    return name, {**keywords, **own}


def imports_module(text: str) -> bool:
    """Whether making this env may import a module that the text names."""
    return ":" in text and not text.lower().endswith(MDP_SUFFIXES)


def _is_file(name: str) -> bool:
    return name.lower().endswith(MDP_SUFFIXES) or (name not in gym.registry and os.path.isfile(name))


def _file_entry(name: str, keywords: dict[str, Any], max_steps: int | None) -> EnvEntry:
    """The file is read once, here, and not for each episode."""
    reading = {key: keywords.pop(key) for key in ("decimal", "encoding") if key in keywords}
    return EnvEntry(TABULAR, keywords | {"mdp": MDP.load(name, **reading)}, max_steps)


def _explain(error: BaseException) -> str:
    for cause in (error, error.__cause__):
        if isinstance(cause, ImportError) and cause.name in EXTRAS:
            return install_message(cause.name, EXTRAS[cause.name])
    explained = isinstance(error, (gym.error.Error, ImportError, TypeError, ValueError))
    return str(error) if explained else f"bad value {error}"
