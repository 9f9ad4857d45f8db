"""The policy in a Stable-Baselines3 `.zip`, rebuilt from its JSON and its weights.

The library's own `load` unpickles, and so would run whatever a file held. Beside each pickle the JSON has a
readable copy, which serves for any policy that is made of the library's own parts.
"""

import io
import json
import re
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from stepswarm.agents.trained import LOST_STATISTICS
from stepswarm.envs.simulators.base import Env
from stepswarm.planner.support.checks import NotApplicableError
from stepswarm.planner.support.errors import UserValueError
from stepswarm.planner.support.extras import import_extra

MAX_BYTES = 2**32  # Unpacked.
LIBRARIES = ("stable_baselines3", "sb3_contrib")
OWN_CODE = "load it in Python, with any wrappers that it needs, and give it as module:name"


class ModelFile:
    """Raises `ValueError` for a file that holds no model."""

    def __init__(self, path: str) -> None:
        self.path = path
        torch = import_extra("torch", "sb3")
        import_extra("stable_baselines3", "sb3")
        with Path(path).open("rb") as file:
            try:
                with zipfile.ZipFile(file) as members:
                    if sum(member.file_size for member in members.infolist()) > MAX_BYTES:
                        raise UserValueError(f"it unpacks to over {MAX_BYTES >> 30} GB")
                    data = json.loads(members.read("data"))
                    weights = io.BytesIO(members.read("policy.pth"))
                self._weights = torch.load(weights, map_location="cpu", weights_only=True)
                self._kind = _policy_class(data["policy_class"])
                self._options = _options(data)
                self._spaces = {name: dict(data[name]) for name in ("observation_space", "action_space")}
                self.training_steps = int(data["num_timesteps"])
            except Exception as error:  # Zip, JSON and PyTorch raise many kinds at damaged bytes.
                raise UserValueError(
                    f"cannot load the model {path}: {' '.join(str(error).split())[:300]}"
                ) from None
        # An off-policy learner's file does not tell, but its statistics are usually saved beside it.
        folders = Path(path).parent, Path(path).with_suffix("")
        beside = [
            each
            for folder in folders
            for each in folder.glob("*.pkl")
            if re.search("(?i)vec_?norm", each.name)
        ]
        self._was_normalised = bool(beside if "buffer_size" in data else data.get("_last_original_obs"))

    def policy(self, env: Env) -> Any:
        """An object with `predict`. Raises `NotApplicableError` unless it was trained on the env's spaces."""
        if self._was_normalised:
            raise NotApplicableError(LOST_STATISTICS)
        observed = _channels_first(env.observation_space)
        for name, space in zip(self._spaces, (observed, env.action_space), strict=True):
            saved = self._spaces[name]
            keys = ("_shape", "n", "nvec", *(("low_repr", "high_repr") if name == "action_space" else ()))
            for key in (key for key in keys if key in saved):
                if _numbers(saved[key]) != _numbers(getattr(space, key, None)):
                    raise NotApplicableError(
                        f"the model's {name} has {key.strip('_')} {saved[key]}, but the env's is {space}: "
                        + OWN_CODE
                    )
        try:
            policy = self._kind(observed, env.action_space, lambda progress: 0.0, **self._options)
            policy.load_state_dict(self._weights)
        except (AssertionError, RuntimeError, TypeError) as error:
            reason = " ".join(str(error).split())[:200]
            raise NotApplicableError(f"the model does not fit the env ({reason}): {OWN_CODE}") from None
        policy.num_timesteps = self.training_steps
        return policy


def _numbers(value: Any) -> list[float]:
    return [float(each) for each in re.findall(r"-?(?:inf|\d+\.?\d*(?:e[+-]?\d+)?)", str(value))]


def _channels_first(space: Any) -> Any:
    """`space`, with its images as the library holds them."""
    if isinstance(space, spaces.Dict):
        return spaces.Dict({key: _channels_first(part) for key, part in space.items()})
    checks = import_extra("stable_baselines3.common.preprocessing", "sb3")
    if not checks.is_image_space(space) or checks.is_image_space_channels_first(space):
        return space
    return spaces.Box(0, 255, (space.shape[2], *space.shape[:2]), np.uint8)


def _find_class(module: str, name: str, homes: tuple[str, ...], base: type) -> Any:
    found = getattr(import_extra(module, "sb3"), name, None) if module.startswith(homes) else None
    if not (isinstance(found, type) and issubclass(found, base)):
        raise UserValueError(f"it needs {module}.{name}, which is no part of the library: {OWN_CODE}")
    return found


def _policy_class(entry: dict[str, Any]) -> Any:
    name = re.findall(r"<function (\w+)\.__init__", entry.get("__init__", "")) or ["?"]
    base = import_extra("stable_baselines3.common.policies", "sb3").BasePolicy
    return _find_class(entry["__module__"], name[0], tuple(f"{each}." for each in LIBRARIES), base)


def _options(data: dict[str, Any]) -> dict[str, Any]:
    """The policy's keywords, less those of its optimiser."""
    options = {
        key: value for key, value in data["policy_kwargs"].items() if not key.startswith((":", "optimizer_"))
    }
    homes = (
        "torch.nn.modules.activation",
        "torch.nn.modules.linear",
        "stable_baselines3.common.torch_layers",
    )
    for key, value in options.items():
        if isinstance(value, str) and (match := re.fullmatch(r"<class '(.*)\.(\w+)'>", value)):
            options[key] = _find_class(match[1], match[2], homes, import_extra("torch", "sb3").nn.Module)
    return options | ({"use_sde": True} if data.get("use_sde") else {})
