"""From a table to a formula, one register at a time.

Pickled estimators name `estimators`, `front`, `program`, `listing` and `operations`, and Minari data sets
name `env` and `tasks`, so those stay where they are. It may import no simulator.
"""

from typing import TYPE_CHECKING, Any

from stepswarm.envs.programs.program import Program
from stepswarm.planner.support.extras import import_extra

if TYPE_CHECKING:
    from stepswarm.envs.programs.estimators import ProgramClassifier, ProgramRegressor

__all__ = ["Program", "ProgramClassifier", "ProgramRegressor"]


def __getattr__(name: str) -> Any:
    """The estimators are imported on first use, since they need scikit-learn."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    import_extra("sklearn", "programs")
    from stepswarm.envs.programs import estimators

    return getattr(estimators, name)
