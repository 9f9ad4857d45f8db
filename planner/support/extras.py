"""Optional packages: imported late, with the install command if one is missing."""

import importlib
from typing import Any

from stepswarm.planner.support.errors import UserImportError


def install_message(package: str, extra: str) -> str:
    return f'{package} is not installed. In the StepSwarm folder, run: pip install -e ".[{extra}]"'


def import_extra(module: str, extra: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise UserImportError(install_message(module.partition(".")[0], extra)) from error
