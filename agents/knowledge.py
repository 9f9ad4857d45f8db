"""What an agent has learnt, as `.npz`, format version 4. docs/formats.md describes it."""

import json
import os
import zipfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from stepswarm.agents import knowledge_v1
from stepswarm.agents.performance import Performance
from stepswarm.envs.files import replacing
from stepswarm.envs.inspection.conventions import MASK, mask_source
from stepswarm.envs.simulators.base import Env
from stepswarm.planner.support.arrays import Stored, part, under
from stepswarm.planner.support.errors import UserValueError

FORMAT, VERSION = "stepswarm-knowledge", 4
MAX_BYTES = 2**28  # Unpacked.


class Knowledge(NamedTuple):
    """A planner's `arrays`, for an env with these `spaces`.

    Attributes:
        steps: Those that `prepare` has simulated.
        is_observed: Whether the networks' inputs are what the player sees.
        performance: That of the policy alone, if it has been measured.
        has_masks: Whether the env had action masks.
    """

    arrays: Stored
    spaces: dict[str, Any]
    steps: int = 0
    is_observed: bool = True
    performance: Performance | None = None
    has_masks: bool = False


def declares_masks(env: Env) -> bool:
    """Whether it has a method or an observation for them. Those in `info` show only in an episode."""
    space = env.observation_space
    return mask_source(env) is not None or (isinstance(space, spaces.Dict) and MASK in space.spaces)


def describe_spaces(observations: spaces.Space[Any], actions: spaces.Space[Any]) -> dict[str, Any]:
    """As JSON data. An observation's bounds are left out, since they may change with the physics."""
    return {"action": _describe(actions, True), "observation": _describe(observations, False)}


def check_spaces(described: dict[str, Any], wanted: dict[str, Any]) -> None:
    for kind, space in wanted.items():
        stored = described[kind]
        # An action's numbers are in the order of its space's keys, so that order must agree too.
        if stored != space or (kind == "action" and json.dumps(stored) != json.dumps(space)):
            raise UserValueError(
                f"it is for the {kind} space {str(stored)[:200]}, and not {str(space)[:200]}"
            )


def _describe(space: Any, with_bounds: bool) -> Any:
    if isinstance(space, spaces.Dict):
        return {str(key): _describe(part, with_bounds) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return [_describe(part, with_bounds) for part in space]
    names = ("n", "nvec", "start", *("low", "high") * with_bounds)
    facts = {name: np.ravel(getattr(space, name)).tolist() for name in names if hasattr(space, name)}
    return f"{type(space).__name__}{space.shape}" + "".join(f" {name}={each}" for name, each in facts.items())


def save(path: str | os.PathLike[str], knowledge: Knowledge) -> None:
    if Path(path).suffix.lower() != ".npz":
        raise UserValueError(f"knowledge is saved to a file that ends in .npz, not {str(path)!r}")
    header = {"format": FORMAT, "version": VERSION, **knowledge._asdict()}
    header["performance"] = knowledge.performance and knowledge.performance._asdict()
    arrays = header.pop("arrays")
    with replacing(path) as draft:
        np.savez(draft, header=np.frombuffer(json.dumps(header).encode(), np.uint8), **arrays)


def load(path: str | os.PathLike[str], env: Env) -> Knowledge:
    with Path(path).open("rb") as file:
        try:
            with zipfile.ZipFile(file) as members:
                if sum(member.file_size for member in members.infolist()) > MAX_BYTES:
                    raise UserValueError(f"it unpacks to over {MAX_BYTES >> 20} MB")
            file.seek(0)
            with np.load(file, allow_pickle=False) as arrays:
                return _read(dict(arrays), env)
        except Exception as error:  # Zip, zlib, JSON and NumPy raise many kinds at damaged bytes.
            raise UserValueError(f"cannot load {path}: {error}") from None


def _read(arrays: Stored, env: Env) -> Knowledge:
    wanted = describe_spaces(env.observation_space, env.action_space)
    header = json.loads(arrays.pop("header").tobytes()) if "header" in arrays else None
    if not isinstance(header, dict) or header.get("format") != FORMAT:
        raise UserValueError("an agent's save() did not write it")
    if (version := header["version"]) not in range(1, VERSION + 1):
        raise UserValueError(f"it has format version {version!r}, and this release reads up to {VERSION}")
    check_spaces(header["spaces"], wanted)
    for name, array in arrays.items():
        if array.dtype.kind not in "fi" or not (name == "controller.levels" or np.isfinite(array).all()):
            raise UserValueError(f"{name} must hold finite numbers")
    is_observed = bool(header["is_observed"])
    if version == 1:
        arrays = knowledge_v1.migrate(arrays, env, is_observed)
    origin = arrays.get("memory.origin")
    # The policy shared the learners' filter, and read its memory unless it had only the features.
    if version == 3 and origin is not None and arrays["controller.standard"].shape[1] - 1 != len(origin):
        arrays = arrays | under("controller_memory", part("memory", arrays))
    measured = header.get("performance")
    performance = None if measured is None else Performance(**measured)
    has_masks = bool(header.get("has_masks")) or declares_masks(env)
    return Knowledge(arrays, wanted, int(header["steps"]), is_observed, performance, has_masks)
