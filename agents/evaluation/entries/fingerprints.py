"""Digests that tie stored episodes to what produced them: code, data, weights and files.

A digest is the same in every process. It errs towards changing, since that only costs playing again.
"""

import functools
import hashlib
import os
import platform
import sys
import types
from collections import deque
from collections.abc import Iterable, Mapping
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from stepswarm.envs.inspection.reach import ATOMS, MISSING, Binding, Reach, package_of
from stepswarm.envs.simulators.copy.proxies import is_generator

PACKAGES = ("stepswarm", "gymnasium", "numba", "numpy", "ale-py", "box2d", "minigrid", "mujoco", "torch")
DEEPEST = 40
LONGEST_PATH = 1024
NAMED = (type, types.ModuleType, types.BuiltinFunctionType)


class Digester:
    """Digests values of any kind.

    Attributes:
        files: Those that have been named by any text in the values.
        logs: The names of attributes that are only added to, and so are left out.
    """

    def __init__(self) -> None:
        self.files: set[Path] = set()
        self.logs: set[str] = set()
        self._known: dict[int, tuple[Any, bytes]] = {}

    def digest(self, value: Any, depth: int = 0) -> bytes:
        if isinstance(value, (str, os.PathLike)):
            if len(text := str(value)) < LONGEST_PATH and os.path.isfile(text):
                self.files.add(Path(text))
            return repr(text).encode()
        if type(value) in ATOMS or value is MISSING:
            return b"" if value is MISSING else repr(value).encode()
        if id(value) not in self._known:
            self._known[id(value)] = value, b"itself"
            hashed = hashlib.sha256(type(value).__name__.encode())
            for part in self._parts(value, depth + 1) if depth < DEEPEST else ():
                hashed.update(part)
                hashed.update(b",")
            self._known[id(value)] = value, hashed.digest()
        return self._known[id(value)][1]

    def _parts(self, value: Any, depth: int) -> Iterable[Any]:
        def each(parts: Iterable[Any]) -> list[bytes]:
            return [self.digest(part, depth) for part in parts]

        if isinstance(value, np.ndarray) and not value.dtype.hasobject:
            return repr((value.dtype, value.shape)).encode(), value.tobytes()
        if isinstance(value, (set, frozenset)):
            return sorted(each(value))
        if isinstance(value, dict):
            return each(item for item in value.items() if item[0] not in self.logs)
        if isinstance(value, (list, tuple, deque)):
            return each(value)
        if isinstance(value, types.CodeType):
            return each([value.co_code, value.co_consts, value.co_names])
        if isinstance(value, types.FunctionType):
            return each([value.__code__, value.__defaults__, value.__kwdefaults__])
        if isinstance(value, NAMED):
            package = sys.modules.get(package_of(getattr(value, "__module__", value.__name__)))
            return each([value.__name__.rpartition(".")[2], str(getattr(package, "__version__", ""))])
        if is_generator(value) or isinstance(value, gym.Env):
            return ()
        return each(_content(value))

    def code(self, reach: Reach) -> dict[str, bytes]:
        """By name, the functions in `reach` and the data that they read, less what they change themselves."""
        found = {
            f"{number} {each.name}": self.digest(each.get())
            for number, each in enumerate(filter(functools.partial(_is_input, reach), reach.bindings))
        }
        functions = (each for each in reach.objects if isinstance(each, types.FunctionType))
        return found | {"functions": b"".join(sorted(set(map(self.digest, functions))))}

    def contents(self) -> dict[str, bytes]:
        """By path, digests of the `files` that are not empty."""
        found = {}
        for path in sorted(self.files):
            with suppress(OSError), path.open("rb") as file:
                if path.stat().st_size:
                    found[f"file {path}"] = hashlib.file_digest(file, "sha256").digest()
        return found


def _is_input(reach: Reach, binding: Binding) -> bool:
    return binding.name not in reach.assigned | reach.modified and binding.get() is not MISSING


def _content(value: Any) -> list[Any]:
    """What an object holds, as far as it can tell. A handle to something outside Python cannot."""
    try:
        if package_of(type(value).__module__) == "torch" and hasattr(value, "detach"):
            return [value.detach().cpu().double().numpy()]
        if hasattr(type(value), "get_parameters"):  # Stable-Baselines3's models, without their buffers.
            return [type(value), value.get_parameters()["policy"]]
        if hasattr(type(value), "state_dict"):
            return [type(value), repr(value) if callable(value) else None, value.state_dict()]
        if isinstance(value, (property, classmethod, staticmethod)):
            return []  # Their functions are found by `Reach`.
        if isinstance(value, types.MethodType):
            return [value.__func__, value.__self__]
        reduced = value.__reduce_ex__(4)
        return (
            [reduced]
            if isinstance(reduced, str)
            else [*reduced[:3], *(list(each or ()) for each in reduced[3:5])]
        )
    except Exception:  # An object may refuse in any way.
        return [type(value)]


def fingerprint(parts: Mapping[str, bytes]) -> str:
    return Digester().digest(sorted(parts.items())).hex()[:24]


def package_versions() -> dict[str, str]:
    """With "revision", a digest of our own source."""
    versions = {"python": platform.python_version()}
    for name in PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions | {"revision": _revision()}


@functools.cache
def _revision() -> str:
    folders = (Path(sys.modules[f"stepswarm.{name}"].__path__[0]) for name in ("planner", "envs", "agents"))
    paths = (path for folder in folders for path in sorted(folder.rglob("*.py")))
    return hashlib.sha256("".join(path.read_text(encoding="utf-8") for path in paths).encode()).hexdigest()[
        :12
    ]
