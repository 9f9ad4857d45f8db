"""Actions as rows of float64, so that one swarm serves every action space.

A row holds an action's own numbers in order: `Discrete(3, start=-1)` gives [-1], [0] or [1]. A flat
mask has one entry for each value of each Discrete, MultiDiscrete or MultiBinary component, in order.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from stepswarm.planner.support.arrays import Flags, Floats, Integers
from stepswarm.planner.support.checks import NotApplicableError
from stepswarm.planner.support.compiler import in_place, inlined, kernel
from stepswarm.planner.support.errors import UserValueError

Space = spaces.Space[Any]
ARRAY_SPACES = (spaces.Box, spaces.MultiDiscrete, spaces.MultiBinary)
LOW, HIGH, WHOLE, SPLITTER = range(4)  # Columns of `ActionCodec.grid`.


class ActionCodec:
    """Converts between the actions of one space and rows.

    Attributes:
        width: The length of a row.
        low, high: (width,) inclusive bounds, which may be infinite in a Box.
        centre: (width,) the middle of each range; of an infinite one, the value nearest to 0.
        zero: (width,) the action nearest to 0, which mostly does nothing.
        span: (2, width) the bounds; or in place of an infinite one, 1 from the centre.
        whole: (width,) the components that take whole numbers only.
        ordered: (width,) the components of a Box, where near values have near effects.
        all_whole, any_ordered: The last two, summed up.
        n_actions: How many there are, or infinity.
        grid: (width, 4) what `nearest` needs to know of each component.
        constraints: If the user gave any: from rows, observations and masks to the nearest feasible rows.
    """

    constraints: Callable[[Floats, Sequence[Any], Flags | None], Floats] | None = None

    def __init__(self, space: Space) -> None:
        self.space = space
        leaves = list(_leaves(space))
        self._outline = _outline(space)
        sizes = [math.prod(leaf.shape or ()) for leaf in leaves]
        self.width = sum(sizes)
        if self.width == 0:
            raise UserValueError(f"the action space {space} is empty")
        self.low, self.high = np.concatenate([_bounds(leaf) for leaf in leaves], axis=1)
        self.whole = np.repeat([not np.issubdtype(leaf.dtype, np.floating) for leaf in leaves], sizes)
        self.ordered = np.repeat([isinstance(leaf, spaces.Box) for leaf in leaves], sizes)
        self.all_whole, self.any_ordered = bool(self.whole.all()), bool(self.ordered.any())
        splitters = np.repeat([_splitter(leaf.dtype) for leaf in leaves], sizes)
        self.grid = np.column_stack([self.low, self.high, self.whole, splitters])
        bounded = np.isfinite(self.high - self.low)
        self.centre = self.snap(np.where(bounded, self.low, 0) / 2 + np.where(bounded, self.high, 0) / 2)
        self.zero = self.snap(np.zeros(self.width))
        bounds = np.array([self.low, self.high])
        self.span = np.where(np.isfinite(bounds), bounds, self.centre + np.array([[-1], [1]]))
        self.n_actions = math.prod((self.high - self.low + 1).tolist()) if self.all_whole else math.inf
        self._maskable = np.flatnonzero(~self.ordered)
        counts = (self.high - self.low + 1)[self._maskable].astype(np.int64)
        self._mask_edges = np.concatenate([[0], np.cumsum(counts)])
        self.n_choices = int(self._mask_edges[-1])

    def describes(self, space: Space) -> bool:
        """Whether `space`, which may have been edited in place, has the actions that this was built for."""
        return bool(_outline(space) == self._outline)

    def decode(self, row: Floats) -> Any:
        """The action of the space that `row` (width,) stands for."""
        return _decode(self.space, row)[0]

    def decode_all(self, rows: Floats) -> list[Any]:
        """The action for each of `rows` (actions, width)."""
        space = self.space
        if isinstance(space, spaces.Discrete):
            return list(rows[:, 0].astype(np.int64).tolist())
        if isinstance(space, ARRAY_SPACES):
            return [action.copy() for action in rows.astype(space.dtype).reshape(-1, *space.shape)]
        return [self.decode(row) for row in rows]

    def encode(self, action: Any) -> Floats:
        """(width,) the row for an action of the space."""
        return _encode(self.space, action)

    def snap(self, rows: Floats) -> Floats:
        """(..., width) the nearest legal rows, rounded as the env will receive them."""
        if rows.shape[-1:] != (self.width,):
            raise UserValueError(
                f"an action of {self.space} has {self.width} numbers, not shape {rows.shape[-1:]}"
            )
        rows = np.array(rows, dtype=np.float64, order="C")
        _snap(self.grid, rows.reshape(-1, self.width))
        return rows

    def contains(self, rows: Floats) -> Flags:
        """(...) whether each of `rows` (..., width) is an action of the space."""
        inside = np.isfinite(rows) & (rows >= self.low) & (rows <= self.high)
        return np.asarray((inside & (~self.whole | (rows == np.rint(rows)))).all(axis=-1))

    def is_in_range(self, rows: Floats) -> bool:
        """Whether every whole number of `rows` (..., width) lies within its bounds."""
        return _count_outside(self.grid, np.ascontiguousarray(rows, float).reshape(-1, self.width)) == 0

    def all_rows(self, limit: int) -> Floats | None:
        """(actions, width) every action, or None if there are more than `limit`."""
        if self.n_actions > limit:
            return None
        ranges = [np.arange(low, high + 1) for low, high in zip(self.low, self.high, strict=True)]
        return np.array(list(itertools.product(*ranges)))

    def mask_entries(self, rows: Floats) -> Integers:
        """(..., maskable components) the entries of a flat mask that must allow each of `rows`."""
        offsets = self._mask_edges[:-1] - self.low[self._maskable]
        return np.asarray(rows[..., self._maskable] + offsets).astype(np.int64)

    def mask_slices(self) -> list[tuple[int, slice]]:
        """Each maskable component's column in a row, and its entries in a flat mask."""
        spans = itertools.starmap(slice, itertools.pairwise(self._mask_edges.tolist()))
        return list(zip(self._maskable.tolist(), spans, strict=True))

    def has_action(self, masks: Flags) -> Flags:
        """(walkers,) whether each of `masks` (walkers, choices) allows any action."""
        return np.asarray(np.logical_or.reduceat(masks, self._mask_edges[:-1], axis=1).all(axis=1))

    def legalize(self, row: Floats, mask: Flags | None, observation: Any, rng: np.random.Generator) -> Floats:
        """`row` (width,), made to obey `mask`, and the `constraints` at `observation`."""
        masks = None if mask is None else mask[None]
        rows = row[None] if masks is None else self.obey(masks, row[None], rng)
        return np.asarray(
            (rows if self.constraints is None else self.constraints(rows, [observation], masks))[0]
        )

    def obey(self, masks: Flags, rows: Floats, rng: np.random.Generator) -> Floats:
        """`rows` (walkers, width), with each forbidden component redrawn among its allowed values."""
        if masks.shape != (len(rows), self.n_choices) or rows.shape[1:] != (self.width,):
            raise UserValueError(f"masks must have shape {(len(rows), self.n_choices)}, not {masks.shape}")
        draws = rng.random((len(rows), len(self._maskable)))
        return _obey(masks, rows, self._maskable, self._mask_edges, self.low, draws)


def _splitter(dtype: Any) -> float:
    spare_bits = 52 - np.finfo(dtype).nmant if np.issubdtype(dtype, np.floating) else 0
    return 2.0**spare_bits + 1 if spare_bits > 0 else 0.0


@inlined
def read_grid(grid: Floats, column: int) -> tuple[float, float, float, float]:
    return grid[column, LOW], grid[column, HIGH], grid[column, WHOLE], grid[column, SPLITTER]


@inlined
def nearest(value: float, component: tuple[float, float, float, float]) -> float:
    """The legal value of a component, as `read_grid` gives it, that is nearest to `value`."""
    low, high, whole, splitter = component
    value = low if value < low else high if value > high else value
    # Veltkamp's splitting rounds to the precision of any narrower float.
    scaled = value * splitter
    return float(np.rint(value) if whole else scaled - (scaled - value) if splitter else value)


@in_place
def _snap(grid: Floats, rows: Floats) -> None:
    for column in range(len(grid)):
        component = read_grid(grid, column)
        for index in range(len(rows)):
            rows[index, column] = nearest(rows[index, column], component)


@in_place
def _count_outside(grid: Floats, rows: Floats) -> int:
    count = 0
    for column in range(len(grid)):
        low, high, whole, _ = read_grid(grid, column)
        for index in range(len(rows) if whole else 0):
            count += (rows[index, column] < low) | (rows[index, column] > high)
    return count


@kernel
def _obey(
    masks: Flags, rows: Floats, columns: Integers, edges: Integers, low: Floats, draws: Floats
) -> Floats:
    rows = rows.copy()
    for walker in range(len(rows)):
        for position, column in enumerate(columns):
            allowed = masks[walker, edges[position] : edges[position + 1]]
            choice = int(rows[walker, column] - low[column])
            if not (0 <= choice < len(allowed) and allowed[choice]):
                skipped = int(draws[walker, position] * allowed.sum())
                for choice in range(len(allowed)):
                    skipped -= allowed[choice]
                    if skipped < 0:
                        rows[walker, column] = low[column] + choice
                        break
    return rows


def subspaces(space: Space) -> dict[Any, Space]:
    """The subspaces of a Dict or Tuple, by key or position."""
    if isinstance(space, spaces.Dict):
        return dict(space.spaces)
    if isinstance(space, spaces.Tuple):
        return dict(enumerate(space.spaces))
    raise NotApplicableError(
        f"the action space {space} is not supported: use Discrete, MultiDiscrete, MultiBinary or Box, "
        "or a Dict or Tuple of them"
    )


def _leaves(space: Space) -> Iterator[Any]:
    if isinstance(space, (spaces.Discrete, *ARRAY_SPACES)):
        yield space
    else:
        for part in subspaces(space).values():
            yield from _leaves(part)


def _outline(space: Any) -> Any:
    if isinstance(space, spaces.Discrete):
        return space.n, space.start
    if isinstance(space, spaces.Box):
        return space.shape, space.dtype, space.low.tobytes(), space.high.tobytes()
    if isinstance(space, ARRAY_SPACES):
        return type(space), space.shape, _bounds(space).tobytes()
    return [(key, _outline(part)) for key, part in subspaces(space).items()]


def _bounds(leaf: Any) -> Floats:
    if isinstance(leaf, spaces.Box):
        low = leaf.low
        high = leaf.high
    elif isinstance(leaf, spaces.MultiBinary):
        low = np.zeros(leaf.shape)
        high = np.ones(leaf.shape)
    else:
        low = leaf.start
        high = leaf.start + (leaf.n if isinstance(leaf, spaces.Discrete) else leaf.nvec) - 1
    return np.array([np.ravel(low), np.ravel(high)], dtype=np.float64)


def _decode(space: Space, row: Floats) -> tuple[Any, Floats]:
    """The action at the front of `row`, and the rest of the row."""
    if isinstance(space, spaces.Discrete):
        return int(row[0]), row[1:]
    if isinstance(space, ARRAY_SPACES):
        size = math.prod(space.shape)
        return row[:size].astype(space.dtype).reshape(space.shape), row[size:]
    action = {}
    for key, part in subspaces(space).items():
        action[key], row = _decode(part, row)
    return (action if isinstance(space, spaces.Dict) else tuple(action.values())), row


def _encode(space: Space, action: Any) -> Floats:
    if isinstance(space, (spaces.Discrete, *ARRAY_SPACES)):
        return np.array(action, dtype=np.float64).ravel()
    return np.concatenate([_encode(part, action[key]) for key, part in subspaces(space).items()])
