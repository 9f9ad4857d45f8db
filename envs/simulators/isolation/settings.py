"""The settings of the user's process that bear on what a step computes."""

import decimal
import importlib
import os
import sys
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from stepswarm.envs.simulators.isolation.host import Host

TORCH_DEFAULTS = ("float32", True)


class Settings(NamedTuple):
    """Those that are sent to the child.

    Attributes:
        folder: The working folder, or None if it has been removed.
        decimals: The precision and rounding of the `decimal` module.
        torch: PyTorch's default type, and whether it records gradients.
    """

    folder: str | None
    variables: dict[str, str]
    paths: list[str]
    arguments: list[str]
    recursion_limit: int
    numpy_errors: dict[str, Any]
    decimals: tuple[int, str]
    torch: tuple[str, bool]


def read_settings() -> Settings:
    folder = None
    variables = dict(os.environ)
    with suppress(FileNotFoundError):
        folder = os.getcwd()
    jax: Any = sys.modules.get("jax")
    if hasattr(jax, "config"):
        variables["JAX_ENABLE_X64"] = str(int(jax.config.jax_enable_x64))
        variables["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # The user's process holds most of a GPU.
    context = decimal.getcontext()
    return Settings(
        folder=folder,
        variables=variables,
        paths=list(sys.path),
        arguments=list(sys.argv),
        recursion_limit=sys.getrecursionlimit(),
        numpy_errors=dict(np.geterr()),
        decimals=(context.prec, context.rounding),
        torch=_read_torch(),
    )


def _read_torch() -> tuple[str, bool]:
    torch: Any = sys.modules.get("torch")
    if not hasattr(torch, "is_grad_enabled"):
        return TORCH_DEFAULTS
    return str(torch.get_default_dtype()).removeprefix("torch."), torch.is_grad_enabled()


def apply_settings(host: Host, settings: Settings) -> None:
    if settings.folder is not None:
        os.chdir(settings.folder)
    os.environ.clear()
    os.environ.update(settings.variables)
    sys.path[:] = settings.paths
    sys.argv[:] = settings.arguments
    sys.setrecursionlimit(settings.recursion_limit)
    np.seterr(**settings.numpy_errors)
    context = decimal.getcontext()
    context.prec, context.rounding = settings.decimals
    if settings.torch != _read_torch():
        torch = importlib.import_module("torch")
        torch.set_default_dtype(getattr(torch, settings.torch[0]))
        torch.set_grad_enabled(settings.torch[1])
