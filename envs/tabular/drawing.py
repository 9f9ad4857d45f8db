"""A maze as an RGB image, with NumPy alone."""

from typing import Any

import numpy as np

from stepswarm.envs.tabular.formats.maps import HAZARD, MOVES
from stepswarm.planner.support.arrays import Floats, Integers

PIXELS, LARGEST_TILE = 600, 40
WALL_COLOUR, FLOOR_COLOUR, HAZARD_COLOUR = (52, 56, 64), (246, 244, 238), (214, 69, 56)
GOAL_COLOUR, AGENT_COLOUR, INK = (38, 158, 84), (255, 170, 0), (24, 28, 36)
HIGH_COLOUR = (88, 148, 226)  # The best value. The worst has the floor's colour.


def draw_maze(
    tiles: Any, cells: Integers, position: int, goal: int, values: Floats | None, policy: Floats | None
) -> Any:
    """(height, width, 3) uint8. `values` (cells,) shade the floor, and `policy` (cells, 4) draws arrows."""
    side = int(np.clip(PIXELS // max(tiles.shape), 2, LARGEST_TILE)) // 2 * 2
    deadly = tiles[*cells.T] == HAZARD
    floor = ~deadly & (np.arange(len(cells)) != goal)
    colours = np.where(deadly[:, None], HAZARD_COLOUR, FLOOR_COLOUR)
    if values is not None and np.ptp(values[floor]) > 0:
        shares = (values[floor] - values[floor].min()) / np.ptp(values[floor])
        colours[floor] = FLOOR_COLOUR + shares[:, None] * np.subtract(HIGH_COLOUR, FLOOR_COLOUR)
    colours[goal] = GOAL_COLOUR

    # (cells, side, side, 3), with coordinates from -1 to 1 within a tile.
    squares = np.tile(colours[:, None, None].astype(np.uint8), (1, side, side, 1))
    down, right = (2 * np.indices((side, side)) + 1) / side - 1
    if side >= 8:
        squares[:, 0], squares[:, :, 0] = 0.9 * squares[:, 0], 0.9 * squares[:, :, 0]
        # Shapes, so that nothing depends on telling red from green.
        squares[deadly[:, None, None] & (abs(abs(down) - abs(right)) < 0.15) & (abs(down) < 0.5)] = (
            FLOOR_COLOUR
        )
        squares[goal, abs(down) + abs(right) < 0.55] = FLOOR_COLOUR
    radius = np.hypot(down, right)
    squares[position, radius < 0.8] = INK
    squares[position, radius < 0.72] = AGENT_COLOUR
    for action, (rows, columns) in enumerate(MOVES.values()) if policy is not None and side >= 6 else ():
        assert policy is not None
        # A triangle whose area is the probability. An unlikely one sits nearer the edge, clear of the others.
        along = rows * down + columns * right
        across = abs(columns * down + rows * right)
        length = 0.9 * np.sqrt(policy[:, action] * floor)[:, None, None]
        depth = 0.85 - 0.4 * length - along
        squares[(depth < length) & (across < 0.42 * depth)] = INK

    image = np.full((*tiles.shape, side, side, 3), WALL_COLOUR, dtype=np.uint8)
    image[*cells.T] = squares
    return image.swapaxes(1, 2).reshape(side * tiles.shape[0], side * tiles.shape[1], 3)
