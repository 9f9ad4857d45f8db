"""A grid over env arguments or agent settings, as further envs or agents."""

import itertools
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, TypeVar

from stepswarm.agents.evaluation.entries.notation import describe
from stepswarm.planner.support.errors import UserTypeError, UserValueError

MAX_POINTS = 10_000
Entry = TypeVar("Entry")
Sweep = Mapping[str, Iterable[Any]]


class Variant(NamedTuple):
    """The label that an env or agent was given, and by name the swept values that apply to it."""

    base: str
    parameters: dict[str, Any]

    @property
    def label(self) -> str:
        values = ", ".join(f"{name}={value}" for name, value in self.parameters.items())
        return f"{self.base} [{values}]" if values else self.base


def read_sweep(
    what: str,
    sweep: Sweep | None,
    fixed: Mapping[str, Any],
    read: Callable[[dict[str, Any]], dict[str, Entry]],
    keywords: Callable[[Entry], Mapping[str, Any]],
) -> tuple[dict[str, Entry], dict[str, Variant]]:
    """By label, an entry for each point of the grid. One that no swept value reaches is there once.

    Args:
        read: Gives the entries for `fixed` with a point's values added.
        keywords: Those that an entry has ended up with.
    """
    axes = _read_axes(what, {} if sweep is None else sweep, fixed)
    points = [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]
    grid = [read({**fixed, **point}) for point in points]

    def reaches(key: str, base: str) -> bool:
        name = key.rpartition(".")[2]
        found = (keywords(each[base]) for each in grid)
        return all(
            name in own and describe(own[name]) == describe(point[key])
            for own, point in zip(found, points, strict=True)
        )

    swept = {base: [key for key in axes if reaches(key, base)] for base in grid[0]}
    for key in axes:
        if not any(key in keys for keys in swept.values()):
            raise UserValueError(f"{what} has {key!r}, but all that take it have a value of their own")
    entries = dict[str, Entry]()
    variants = dict[str, Variant]()
    for base, keys in swept.items():
        for point, found in zip(points, grid, strict=True):
            variant = Variant(base, {key.rpartition(".")[2]: _plain(point[key]) for key in keys})
            if variants.setdefault(variant.label, variant).base != base:
                raise UserValueError(f"{what} makes the label {variant.label!r}, which is taken")
            entries.setdefault(variant.label, found[base])
    return entries, variants


def _read_axes(what: str, sweep: Sweep, fixed: Mapping[str, Any]) -> dict[str, list[Any]]:
    if not isinstance(sweep, Mapping):
        raise UserTypeError(f"{what} must be a dict from names to lists of values, not {sweep!r}")
    axes = {}
    for key, values in sweep.items():
        if isinstance(values, (str, Mapping)) or not isinstance(values, Iterable):
            raise UserTypeError(f"{what}[{key!r}] must be a list of values, not {values!r}")
        if key in fixed:
            raise UserValueError(f"{key!r} is both fixed and in {what}")
        axes[key] = list(itertools.islice(values, MAX_POINTS + 1))
        if not axes[key] or len({str(_plain(value)) for value in axes[key]}) < len(axes[key]):
            raise UserValueError(f"{what}[{key!r}] needs at least one value, and no two that read alike")
    if math.prod(map(len, axes.values())) > MAX_POINTS:
        raise UserValueError(f"{what} can have at most {MAX_POINTS:,} combinations")
    return axes


def _plain(value: Any) -> Any:
    """A number, or a text that is the same in every process."""
    plain = getattr(value, "__name__", None) or describe(value)
    return str(plain) if isinstance(plain, (list, dict)) or plain is None else plain
