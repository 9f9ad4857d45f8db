"""The file that `stepswarm search --save` writes: all that is needed to play an episode again.

docs/formats.md describes the format. It is plain JSON, and reading it runs and imports nothing.
"""

import json
from pathlib import Path
from typing import Any, NamedTuple

from stepswarm.envs.files import write_file
from stepswarm.planner.support.checks import check_integer, check_real
from stepswarm.planner.support.errors import UserTypeError
from stepswarm.scripts.cli.shared.arguments import UsageError

FORMAT, FORMAT_VERSION = "stepswarm-actions", 1


class ActionFile(NamedTuple):
    """An episode's actions, with the env and the seed in which they earned `total_reward`."""

    env: str
    env_args: dict[str, Any]
    max_steps: int | None
    seed: int
    total_reward: float
    actions: list[Any]


def check_storable(env_args: dict[str, Any]) -> None:
    """Refuse a keyword that would come back from JSON as another value. A tuple may become a list."""
    for name, value in env_args.items():
        try:
            survives = json.loads(json.dumps(value, allow_nan=False)) == _with_lists(value)
        except (TypeError, ValueError):
            survives = False
        if not survives:
            raise UsageError(f"--save cannot store the env argument {name}={value!r} as JSON")


def _with_lists(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _with_lists(part) for key, part in value.items()}
    return list(map(_with_lists, value)) if isinstance(value, (list, tuple)) else value


def write_actions(path: Path, content: ActionFile) -> None:
    record = {"format": FORMAT, "format_version": FORMAT_VERSION}
    record |= {"return" if key == "total_reward" else key: value for key, value in content._asdict().items()}
    # A line for each key, where `indent` would give one to each number.
    lines = [f"  {json.dumps(key)}: {json.dumps(value, allow_nan=False)}" for key, value in record.items()]
    write_file(path, "{\n" + ",\n".join(lines) + "\n}\n")


def read_actions(path: Path) -> ActionFile:
    try:
        record = json.loads(path.read_bytes())
    except OSError as error:
        raise UsageError(f"--replay cannot read {str(path)!r}: {error.strerror}") from None
    except (RecursionError, ValueError):
        record = None
    if not (isinstance(record, dict) and record.get("format") == FORMAT):
        raise UsageError(f"{path} is not a file of actions, as stepswarm search --save writes")
    try:
        version = check_integer("format_version", record["format_version"], minimum=1)
        if version > FORMAT_VERSION:
            raise UsageError(f"{path} has format version {version}, which needs a newer StepSwarm")
        for key, kind, name in (("env", str, "a string"), ("env_args", dict, "an object")):
            if not isinstance(record[key], kind):
                raise UserTypeError(f"{key} must be {name}")
        if not (isinstance(record["actions"], list) and record["actions"]):
            raise UserTypeError("actions must be a list that is not empty")
        limit = record["max_steps"]
        return ActionFile(
            record["env"],
            record["env_args"],
            None if limit is None else check_integer("max_steps", limit, minimum=1),
            check_integer("seed", record["seed"], minimum=0),
            check_real("return", record["return"]),
            record["actions"],
        )
    except KeyError as error:
        raise UsageError(f"{path} lacks the key {error}") from None
    except (OverflowError, TypeError, ValueError) as error:
        raise UsageError(f"{path} is damaged: {error}") from None
