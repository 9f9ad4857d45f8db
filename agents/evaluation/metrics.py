"""Numbers from each step's `info`, summed up over an episode."""

import math
import statistics
from collections.abc import Callable, Iterable, Sequence

from stepswarm.envs.inspection.conventions import COST, Info, read_number
from stepswarm.planner.support.errors import UserTypeError

SUMMARIES: dict[str, Callable[[Sequence[float]], float]] = {
    "sum": math.fsum,
    "mean": statistics.fmean,
    "min": min,
    "max": max,
    "last": lambda values: values[-1],
}


def read_metrics(metrics: str | Iterable[str]) -> tuple[str, ...]:
    names = tuple(metrics) if isinstance(metrics, Iterable) and not isinstance(metrics, str) else (metrics,)
    if not all(isinstance(name, str) and name for name in names):
        raise UserTypeError(f'metrics must be keys of info, such as "waste" or "level:max", not {metrics!r}')
    return tuple(dict.fromkeys(names))


class Meter:
    """Collects the cost, and each of `metrics`: a key, which may end in ":mean" or another of `SUMMARIES`."""

    def __init__(self, metrics: Iterable[str]) -> None:
        self._values: dict[str, list[float]] = {name: [] for name in (COST, *metrics)}

    def note(self, info: Info | None) -> None:
        for name, values in self._values.items():
            if info and (key := _split(name)[0]) in info and math.isfinite(value := read_number(info[key])):
                values.append(value)

    def summaries(self) -> dict[str, float]:
        """For each that some step has reported."""
        return {name: SUMMARIES[_split(name)[1]](values) for name, values in self._values.items() if values}


def _split(name: str) -> tuple[str, str]:
    key, _, summary = name.rpartition(":")
    return (key, summary) if key and summary in SUMMARIES else (name, "sum")
