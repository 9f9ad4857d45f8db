"""SciPy's constraints on an action's numbers, and the repair of actions that break them."""

import functools
import pickle
from collections.abc import Sequence
from typing import Any

import numpy as np

from stepswarm.planner.limits.projection import System, project
from stepswarm.planner.simulation.actions import SPLITTER, ActionCodec
from stepswarm.planner.support.arrays import Flags, Floats
from stepswarm.planner.support.errors import UserTypeError, UserValueError

KINDS = "a LinearConstraint, NonlinearConstraint or Bounds of scipy.optimize, or a list of them"
FINEST = 1e-9  # The relative rounding that is allowed for, even in doubles.
SIZING_ACTIONS = 9  # Those at which the size of a nonlinear function is measured.
CURVE_MARGIN, MOST_TANGENTS = 1e-6, 24
STARTS, STARTS_IN_A_SEARCH = 256, 8  # Random ones, for an action that cannot be repaired.
MOST_REMEMBERED = 4096
MOST_TRIED_NUMBERS = 2**22  # In the actions that a repair under masks tries at once.


class Constraints:
    """What the user gave as `constraints=`: SciPy's, or a function of the observation that returns them.

    Attributes:
        fixed: The feasible set, unless it depends on the observation.
    """

    def __init__(self, given: Any, codec: ActionCodec) -> None:
        self._function = given
        self._codec = codec
        self._known = dict[bytes, FeasibleSet]()
        self.fixed = None if callable(given) else FeasibleSet(given, codec)
        if self.fixed is not None:
            self.fixed.require_an_action("")

    @property
    def is_quick(self) -> bool:
        """Whether a repair calls none of the user's code."""
        return self.fixed is not None and not self.fixed.curves

    def forget(self) -> None:
        """Ask the function afresh, since it may read limits that have been changed."""
        self._known = {}

    def at(self, observation: Any) -> "FeasibleSet":
        if self.fixed is not None:
            return self.fixed
        if observation is None:
            raise UserValueError("constraints depend on the observation, so act() must be given one")
        key = observation.tobytes() if type(observation) is np.ndarray else pickle.dumps(observation)
        if key not in self._known:
            self._known = self._known if len(self._known) < MOST_REMEMBERED else {}
            given = self._function(observation.copy() if type(observation) is np.ndarray else observation)
            self._known[key] = FeasibleSet(given, self._codec)
        return self._known[key]

    def repair(
        self, rows: Floats, observations: Sequence[Any], masks: Flags | None = None
    ) -> tuple[Floats, Flags]:
        """The feasible action nearest to each of `rows` (actions, width), and whether there is one.

        `observations` has one for each, or one for all; or none, if the constraints are `fixed`.
        `rows` keep to `masks` (actions, choices), and so do the results.
        """
        choices = np.zeros(len(rows), np.int64)
        sets = [self.fixed] if self.fixed is not None else list(map(self.at, observations))
        places = {each: place for place, each in enumerate(dict.fromkeys(sets))}
        choices[:] = [places[each] for each in sets]
        given = rows
        rows = np.array(rows, dtype=np.float64, order="C")
        sets = list(places)
        holds = project(rows, _stack(sets), choices, self._codec.grid, sets[0].precision)
        holds &= np.array([not each.curves for each in sets])[choices]
        for place in sorted(set(choices[~holds].tolist())):
            group = np.flatnonzero(~holds & (choices == place))
            rows[group], holds[group] = sets[place].repair(rows[group], is_thorough=len(sets) == 1)
        if masks is not None:
            is_barred = ~_is_allowed(self._codec, rows, masks)
            for place in np.unique(choices[is_barred]):
                group = np.flatnonzero(is_barred & (choices == place))
                rows[group], holds[group] = sets[place].repair_choices(given[group], masks[group])
        return rows, holds

    def repair_at(self, rows: Floats, observation: Any, mask: Flags | None) -> Floats:
        """`repair` in one state, which is known to have an action. It never fails."""
        if mask is None:
            return self.repair(rows, [observation])[0]
        rows, holds = self.repair(rows, [observation], np.tile(mask, (len(rows), 1)))
        if not holds.all():
            rows[~holds] = self.at(observation).require_an_action("", mask)
        return rows

    def __call__(self, rows: Floats, observations: Sequence[Any], masks: Flags | None = None) -> Floats:
        """For a check of the simulator, which may not know the observation at its start."""
        is_blind = self.fixed is None and any(each is None for each in observations)
        return rows if is_blind else self.repair(rows, observations, masks)[0]


class FeasibleSet:
    """The actions that satisfy some of SciPy's constraints.

    Attributes:
        system: The linear ones.
        conditioned: The same set, in a form on which projection converges quickly.
        curves: The others.
        precision: The relative rounding in a sum of an action's numbers.
    """

    def __init__(self, given: Any, codec: ActionCodec) -> None:
        from scipy import optimize, sparse

        self._codec = codec
        self.curves = list[Curve]()
        lines = [np.zeros((0, codec.width + 2))]
        self.precision = max(FINEST, codec.grid[:, SPLITTER].max() * 2.0**-50)
        for each in given if isinstance(given, (list, tuple)) else [] if given is None else [given]:
            if isinstance(each, optimize.NonlinearConstraint):
                self.curves.append(Curve(each, codec))
            elif isinstance(each, (optimize.LinearConstraint, optimize.Bounds)):
                matrix: Any = np.eye(codec.width) if isinstance(each, optimize.Bounds) else each.A
                if matrix.shape[1] != codec.width or each.lb.size not in (1, matrix.shape[0]):
                    raise UserValueError(
                        f"constraints must have a column for each of the {codec.width} numbers of an action"
                    )
                lines.append(block := np.empty((matrix.shape[0], codec.width + 2)))
                block[:, :-2] = matrix.toarray() if sparse.issparse(matrix) else matrix
                block[:, -2], block[:, -1] = each.lb.ravel(), each.ub.ravel()
            else:
                raise UserTypeError(
                    f"constraints must be {KINDS}; or a function that returns those. Got {each!r}"
                )
        table = np.concatenate(lines)
        if np.isnan(table).any() or np.isinf(table[:, :-2]).any():
            raise UserValueError("constraints must have finite coefficients, and bounds that are not NaN")
        self.system: System = table[:, :-2], table[:, -2], table[:, -1]
        table = table if codec.whole.any() else _with_orthogonal_equalities(table, codec)
        self.conditioned: System = table[:, :-2], table[:, -2], table[:, -1]

    @functools.cached_property
    def stacked(self) -> System:
        """`conditioned`, with a first axis of one."""
        matrix, lower, upper = (part[None].copy() for part in self.conditioned)
        return matrix, lower, upper

    def require_an_action(self, where: str, mask: Flags | None = None) -> Floats:
        """(width,) one that is feasible, and that `mask` allows."""
        rows = self._spares
        if mask is not None and len(rows):
            masks = np.tile(mask, (len(rows), 1))
            rows, holds = self.repair_choices(self._codec.obey(masks, rows, np.random.default_rng(0)), masks)
            rows = rows[holds]
            where = f" and the action mask{where}"
        if len(rows) == 0:
            verdict = "was found that satisfies" if self.curves or mask is not None else "satisfies"
            raise UserValueError(
                f"no feasible action: none in {self._codec.space} {verdict} constraints{where}"
            )
        return np.asarray(rows[0])

    def repair_choices(self, rows: Floats, masks: Flags) -> tuple[Floats, Flags]:
        """As `Constraints.repair`, by local search: one choice at a time changes to an allowed value."""
        codec = self._codec
        slices = codec.mask_slices()
        columns = np.concatenate([np.full(span.stop - span.start, column) for column, span in slices])
        values = np.concatenate(
            [codec.low[column] + np.arange(span.stop - span.start) for column, span in slices]
        )
        rows = rows.copy()
        gaps = self._violations(rows)
        left = np.flatnonzero(gaps)
        size = max(1, MOST_TRIED_NUMBERS // (codec.n_choices * codec.width))
        while len(left):
            some = left[:size]
            tried = rows[some, None].repeat(codec.n_choices, axis=1)
            tried[:, np.arange(codec.n_choices), columns] = values
            found = np.where(
                masks[some], self._violations(tried.reshape(-1, codec.width)).reshape(len(some), -1), np.inf
            )
            best = np.lexsort((abs(values - rows[some][:, columns]), found))[:, 0]
            least = found[np.arange(len(some)), best]
            has_gained = least < gaps[some]
            rows[some[has_gained]] = tried[has_gained, best[has_gained]]
            gaps[some[has_gained]] = least[has_gained]
            left = np.append(left[size:], some[has_gained & (least > 0)])
        return rows, gaps == 0

    def _violations(self, rows: Floats) -> Floats:
        """(actions,) the sum of the relative amounts by which `rows` pass their bounds, beyond rounding."""
        values, lower, upper = self.measure(rows)
        scales = np.maximum(abs(np.nan_to_num([lower, upper], posinf=0, neginf=0)).max(axis=0), 1e-300)
        scales[: len(self.system[0])] += abs(self.system[0]).max(axis=1, initial=0)
        scales[scales == 1e-300] = 1
        gaps = np.nan_to_num(np.maximum(lower - values, values - upper), nan=np.inf) / scales
        return np.asarray(np.where(gaps > self.precision, gaps, 0).sum(axis=1))

    def measure(self, rows: Floats) -> tuple[Floats, Floats, Floats]:
        """What is constrained (actions, constraints) in `rows`, and its lower and upper bounds."""
        parts = [(rows @ self.system[0].T, *self.system[1:]), *(each.measure(rows) for each in self.curves)]
        values, lower, upper = (np.concatenate(each, axis=-1) for each in zip(*parts, strict=True))
        return values, lower, upper

    def linearised(self, row: Floats) -> System:
        """The linear constraints, and the others' tangents at `row` (width,)."""
        tangents = (each.tangents(row[None], *each.measure(row[None])) for each in self.curves)
        parts = [self.system, *([each[0] for each in system] for system in tangents)]
        matrix, lower, upper = map(np.concatenate, zip(*parts, strict=True))
        return matrix, lower, upper

    def repair(self, rows: Floats, *, is_thorough: bool) -> tuple[Floats, Flags]:
        """As `Constraints.repair`. Where that fails, the nearest of some feasible actions stands in."""
        rows, holds = self._follow_tangents(rows)
        if not holds.all() and len(spares := self._spares if is_thorough else self._find(STARTS_IN_A_SEARCH)):
            lost = rows[~holds]
            distances = (spares**2).sum(axis=1) - 2 * np.nan_to_num(lost) @ spares.T
            rows[~holds] = spares[distances.argmin(axis=1)]
            holds[:] = True
        return rows, holds

    @functools.cached_property
    def _spares(self) -> Floats:
        return self._find(STARTS)

    def _find(self, n_starts: int) -> Floats:
        """(actions, width) some feasible ones. If all constraints are linear, none means that none exists."""
        from scipy import optimize

        codec = self._codec
        if (self.system[1] > self.system[2]).any():
            return np.zeros((0, codec.width))
        draws = np.random.default_rng(0).uniform(codec.span[0], codec.span[1], (n_starts, codec.width))
        rows, holds = self._follow_tangents(codec.snap(np.vstack([draws, np.zeros(codec.width)])))
        if not holds.any() and len(self.system[0]) and (len(self.system[0]) > 1 or codec.whole.any()):
            bounds = optimize.Bounds(codec.low, codec.high)
            lines = optimize.LinearConstraint(*self.system)
            found = optimize.milp(
                np.zeros(codec.width), constraints=lines, integrality=codec.whole, bounds=bounds
            )
            if found.x is not None:
                rows, holds = self._follow_tangents(codec.snap(found.x[None]))
        return rows[holds]

    def _follow_tangents(self, rows: Floats) -> tuple[Floats, Flags]:
        """Newton's method: project `rows` on the linear constraints and the others' tangents, repeatedly."""
        grid = self._codec.grid
        rows = rows.copy()
        holds = project(rows, _stack([self]), np.zeros(len(rows), np.int64), grid, self.precision)
        left = np.flatnonzero(holds & bool(self.curves))
        holds = holds & (not self.curves)
        is_inside = np.ones(len(left), np.bool_)
        for _ in range(MOST_TANGENTS):
            if len(left) == 0:
                break
            measures = [each.measure(rows[left]) for each in self.curves]
            verdicts = [curve.holds(*each) for curve, each in zip(self.curves, measures, strict=True)]
            holds[left] = is_inside & np.all(verdicts, axis=0)
            points = rows[left[~holds[left]]]
            is_left = ~holds[left]
            left = left[is_left]
            parts = [tuple(np.broadcast_to(each, (len(left), *each.shape)) for each in self.system)]
            for curve, (values, lower, upper) in zip(self.curves, measures, strict=True) if len(left) else ():
                parts.append(curve.tangents(points, values[is_left], lower, upper))
            systems: Any = tuple(
                np.ascontiguousarray(np.concatenate(each, axis=1)) for each in zip(*parts, strict=True)
            )
            is_inside = project(points, systems, np.arange(len(left)), grid, self.precision)
            rows[left] = np.where(np.isfinite(points), self._codec.snap(points), rows[left])
        return rows, holds


class Curve:
    """A `NonlinearConstraint`. If its function takes actions as columns too, it is given all at once."""

    def __init__(self, given: Any, codec: ActionCodec) -> None:
        self._given = given
        self._codec = codec
        self._takes_columns = True

    def measure(self, rows: Floats) -> tuple[Floats, Floats, Floats]:
        values = self._values(rows)
        try:
            lower, upper = (
                np.broadcast_to(each, values.shape[1:]) for each in (self._given.lb, self._given.ub)
            )
        except ValueError:
            raise UserValueError(
                f"a function in constraints returns {values.shape[1]} numbers, which its bounds do not fit"
            ) from None
        return values, lower.astype(np.float64), upper.astype(np.float64)

    def holds(self, values: Floats, lower: Floats, upper: Floats) -> Flags:
        """(actions,) for what `measure` gave. An equality holds within a share of its bound or its size."""
        is_equal = lower == upper
        scales = np.where(lower == 0, self._sizes, abs(lower)) if (lower[is_equal] == 0).any() else abs(lower)
        slack = np.where(is_equal, CURVE_MARGIN * scales, 0)
        return np.asarray(((values >= lower - slack) & (values <= upper + slack)).all(axis=1))

    @functools.cached_property
    def _sizes(self) -> Floats:
        """(constraints,) the median size of each number, over some random actions."""
        low, high = self._codec.span
        draws = np.random.default_rng(0).uniform(low, high, (SIZING_ACTIONS, self._codec.width))
        return np.asarray(np.median(np.nan_to_num(abs(self._values(self._codec.snap(draws)))), axis=0))

    def _values(self, rows: Floats) -> Floats:
        def singly(some: Floats) -> Floats:
            return np.array([self._given.fun(row) for row in some.copy()], np.float64).reshape(len(some), -1)

        with np.errstate(all="ignore"):
            if self._takes_columns and len(rows) > max(16, rows.shape[1]):
                expected = singly(rows[:: len(rows) // 4])
                try:
                    values = np.asarray(self._given.fun(rows.T.copy()), np.float64)
                    values = values.reshape(expected.shape[1], len(rows)).T
                    if np.allclose(values[:: len(rows) // 4], expected, 1e-12, 0, equal_nan=True):
                        return values
                except Exception:  # The user's code may raise anything when it is given a matrix.
                    pass
                self._takes_columns = False
            return singly(rows)

    def tangents(self, rows: Floats, values: Floats, lower: Floats, upper: Floats) -> System:
        """A system for each of `rows`. It lies a little inside, as a tangent to a convex set lies outside."""
        codec = self._codec
        steps = np.where(codec.whole, 1, 1e-6 * (1 + abs(rows))) * np.where(rows > codec.centre, -1, 1)
        moved = self._values((rows[:, None] + steps[:, None] * np.eye(codec.width)).reshape(-1, codec.width))
        slopes = (moved.reshape(len(rows), codec.width, -1) - values[:, None]) / steps[..., None]
        slopes = np.nan_to_num(slopes.swapaxes(1, 2), posinf=0, neginf=0)
        values = np.nan_to_num(values, posinf=0, neginf=0)
        margin = CURVE_MARGIN * abs(values) + 0.01 * abs(values - values.clip(lower, upper))
        margin = np.minimum(margin * (not codec.all_whole), (upper - lower) / 2)
        offsets = np.einsum("acw,aw->ac", slopes, rows) - values
        return slopes, lower + margin + offsets, upper - margin + offsets


def _is_allowed(codec: ActionCodec, rows: Floats, masks: Flags) -> Flags:
    return np.asarray(np.take_along_axis(masks, codec.mask_entries(rows), axis=1).all(axis=1))


def _with_orthogonal_equalities(table: Floats, codec: ActionCodec) -> Floats:
    """`table` (constraints, width + 2), with each equality less its parts along the earlier ones.

    Projection takes one constraint at a time, and would zigzag between two that are nearly parallel.
    """
    sizes = codec.high - codec.low
    weights = np.where((sizes > 0) & np.isfinite(sizes), sizes, 1) ** 2
    table = table.copy()
    earlier: list[Floats] = []
    for line in np.flatnonzero(table[:, -2] == table[:, -1]):
        row = table[line]
        for other in earlier:
            row = row - other * (weights * row[:-2] @ other[:-2]) / (weights * other[:-2] @ other[:-2])
        # One that depends on the earlier ones stays as it is, since only rounding would be left of it.
        if abs(row[:-2]).max() > FINEST * abs(table[line, :-2]).max():
            table[line] = row
            earlier.append(row)
    return table


def _stack(sets: Sequence[FeasibleSet]) -> System:
    """Their linear systems along a first axis, filled up with constraints that always hold."""
    if len(sets) == 1:
        return sets[0].stacked
    shape = len(sets), max(len(each.system[0]) for each in sets)
    stacked = np.zeros((*shape, sets[0].system[0].shape[1])), np.full(shape, -np.inf), np.full(shape, np.inf)
    for place, each in enumerate(sets):
        for array, part in zip(stacked, each.conditioned, strict=True):
            array[place, : len(part)] = part
    return stacked
