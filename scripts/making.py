"""From an id on the command line to an env."""

import importlib
import os
import sys
import warnings
from typing import Any

import gymnasium as gym

from stepswarm.envs.simulators.base import Env
from stepswarm.scripts.arguments import DEFAULT_MAX_STEPS, UsageError

# Gymnasium knows these ids only once their package is imported.
PACKAGES = {"ALE/": "ale_py", "MiniGrid-": "minigrid", "BabyAI-": "minigrid"}
EXTRAS = {"ale_py": "atari", "minigrid": "minigrid", "mujoco": "mujoco", "Box2D": "box2d"}


def make_env(name: str, keywords: dict[str, Any], max_steps: int | None) -> Env:
    """The env, with a time limit: `max_steps`, or its own, or else a generous one."""
    if ":" in name and os.getcwd() not in sys.path:
        # As with `python -m`, but last, so that a user's folder shadows no installed package.
        sys.path.append(os.getcwd())
    try:
        for prefix, package in PACKAGES.items():
            if name.startswith(prefix):
                importlib.import_module(package)
        with warnings.catch_warnings():
            # An id that is out of date either works, or gets an error that says so.
            warnings.filterwarnings("ignore", ".*is out of date")
            env = gym.make(name, **keywords)
    except Exception as error:  # A constructor may raise anything at a bad argument.
        raise UsageError(f"cannot make {name!r}: {_explain(error)}") from error
    if max_steps is None and env.spec is not None and env.spec.max_episode_steps is not None:
        return env
    # As a wrapper, the limit is one that planners can see.
    return gym.wrappers.TimeLimit(env, max_steps or DEFAULT_MAX_STEPS)


def _explain(error: BaseException) -> str:
    for cause in (error, error.__cause__):
        if isinstance(cause, ImportError) and cause.name in EXTRAS:
            return (
                f'it needs {cause.name}. In the StepSwarm folder, run: pip install ".[{EXTRAS[cause.name]}]"'
            )
    explained = isinstance(error, (gym.error.Error, ImportError, TypeError, ValueError))
    return str(error) if explained else f"bad value {error}"
