"""Views of envs that are played on tiles. A place is (column, row), with row 0 at the top."""

from abc import abstractmethod
from typing import Any

import numpy as np

from stepswarm.agents.pictures import style
from stepswarm.agents.pictures.views import View, read_nodes
from stepswarm.envs.tabular.formats import maps
from stepswarm.planner import Tree
from stepswarm.planner.support.arrays import Flags, Floats, Integers

GOAL = "G"
COLOURS = {maps.WALL: style.WALL, maps.HAZARD: style.HAZARD, GOAL: style.GOAL}
LETTERED_SIDE = 21  # On a larger grid, letters and tile edges would be too small to read.


class GridView(View):
    """An env whose observation is the number of its state, or that number one-hot."""

    tiled = True

    def __init__(self, env: Any) -> None:
        self.env = env

    @abstractmethod
    def tiles(self, state: int) -> Any:
        """(rows, columns) characters: a wall, a hazard, the goal, or else floor."""

    def position(self, states: Integers) -> tuple[Integers, Integers]:
        """The row and the column of each of `states`."""
        return np.divmod(states, self.tiles(0).shape[1])

    def present_state(self) -> int:
        return int(getattr(self.env, "s", 0))

    def root_state(self, tree: Tree | None) -> int:
        """The env may have moved on since the search, even to another goal."""
        states = np.zeros(0) if tree is None else _states(tree, np.arange(min(2, len(tree.parents))))
        return int(next(iter(states[np.isfinite(states)]), self.present_state()))

    def locate(self, tree: Tree, nodes: Integers) -> Floats:
        states = _states(tree, nodes)
        rows, columns = self.position(np.nan_to_num(states).astype(np.int64))
        return np.where(np.isnan(states)[:, None], np.nan, np.stack([columns, rows], axis=1))

    def joins(self, starts: Floats, ends: Floats) -> Flags:
        # A fall from the cliff leads back to the start.
        return np.asarray(np.abs(ends - starts).sum(axis=1) <= 1)

    def draw(self, axes: Any, tree: Tree | None, places: Floats) -> None:
        draw_tiles(axes, self.tiles(self.root_state(tree)))


def _states(tree: Tree, nodes: Integers) -> Floats:
    return read_nodes(tree, nodes, lambda seen: np.argmax(seen) if np.ndim(seen) else seen, 1)[:, 0]


def draw_tiles(axes: Any, tiles: Any) -> None:
    """`tiles` (rows, columns) are characters."""
    image = np.full((*tiles.shape, 3), list(bytes.fromhex(style.FLOOR[1:])), dtype=np.uint8)
    for tile, colour in COLOURS.items():
        image[tiles == tile] = list(bytes.fromhex(colour[1:]))
    axes.imshow(image, interpolation="nearest")
    n_rows, n_columns = tiles.shape
    if max(tiles.shape) <= LETTERED_SIDE:
        edges = {"color": "#00000018", "linewidth": 0.6, "zorder": 1}
        axes.hlines(np.arange(1, n_rows) - 0.5, -0.5, n_columns - 0.5, **edges)
        axes.vlines(np.arange(1, n_columns) - 0.5, -0.5, n_rows - 0.5, **edges)
        for row, column in np.argwhere(np.isin(tiles, (maps.HAZARD, GOAL))).tolist():
            label_tile(axes, row, column, tiles[row, column], 10 if max(tiles.shape) <= 12 else 6)
    axes.set(xlim=(-0.5, n_columns - 0.5), ylim=(n_rows - 0.5, -0.5), xticks=[], yticks=[])


def label_tile(axes: Any, row: int, column: int, text: str, size: float = 8) -> None:
    """In the top left corner. A word reaches over the paths, and so lies on a card."""
    card = {"facecolor": "white", "linewidth": 0, "pad": 1} if len(text) > 1 else None
    look = {"size": size, "color": style.INK, "bbox": card, "zorder": 8}
    axes.text(column - 0.45, row - 0.44, text, ha="left", va="top", **look)


class MazeView(GridView):
    def tiles(self, state: int) -> Any:
        tiles = np.where(np.isin(self.env.tiles, (maps.WALL, maps.HAZARD)), self.env.tiles, maps.FLOOR)
        tiles[self.env.decode(state)[1]] = GOAL
        return tiles

    def position(self, states: Integers) -> tuple[Integers, Integers]:
        rows, columns = self.env.cells[states % len(self.env.cells)].T
        return rows, columns

    def present_state(self) -> int:
        return int(self.env.state or 0)


class LakeView(GridView):
    actions = ("left", "down", "right", "up")

    def tiles(self, state: int) -> Any:
        return self.env.desc.astype(str)


class CliffView(GridView):
    actions = ("up", "right", "down", "left")

    def tiles(self, state: int) -> Any:
        tiles = np.where(self.env._cliff, maps.HAZARD, maps.FLOOR)
        tiles[-1, -1] = GOAL
        return tiles


class TaxiView(GridView):
    """Paths with and without the passenger share the tiles."""

    actions = ("south", "north", "east", "west", "pick up", "drop off")

    def tiles(self, state: int) -> Any:
        return np.full((self.env.max_row + 1, self.env.max_col + 1), maps.FLOOR)

    def position(self, states: Integers) -> tuple[Integers, Integers]:
        distinct, kinds = np.unique(states, return_inverse=True)
        rows, columns = np.array([[*self.env.decode(state)][:2] for state in distinct.tolist()])[kinds].T
        return rows, columns

    def draw(self, axes: Any, tree: Tree | None, places: Floats) -> None:
        super().draw(axes, tree, places)
        *_, passenger, destination = self.env.decode(self.root_state(tree))
        stops = {destination: ("destination", style.GOAL), passenger: ("passenger", "#ffe9a8")}
        for stop, (row, column) in enumerate(self.env.locs):
            if stop in stops:
                sides = column + np.array([-0.5, 0.5])
                axes.fill_between(sides, row - 0.5, row + 0.5, color=stops[stop][1], linewidth=0, zorder=0.5)
                label_tile(axes, row, column, stops[stop][0])
        # The map has a frame, and a character between each two tiles.
        rows, gaps = np.nonzero(self.env.desc[1:-1, 2:-1:2] == b"|")
        axes.vlines(gaps + 0.5, rows - 0.5, rows + 0.5, color=style.WALL, linewidth=4, gid="walls")
