"""From a table to a formula, one register at a time."""

from typing import TYPE_CHECKING, Any

from stepswarm.envs.programs.program import Program
from stepswarm.planner.extras import import_extra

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
