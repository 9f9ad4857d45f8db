"""Maps of mazes, as (rows, columns) arrays of characters: typed, or generated from a seed."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from stepswarm.planner.support.checks import check_integer, check_real
from stepswarm.planner.support.errors import UserTypeError, UserValueError

WALL, HAZARD, FLOOR = "#", "H", "."
LONGEST_SIDE = 2001
MOVES = {"up": (-1, 0), "right": (0, 1), "down": (1, 0), "left": (0, -1)}
# The layout of Sutton, Precup and Singh (1999).
FOUR_ROOMS = """
#############
#.....#.....#
#.....#.....#
#...........#
#.....#.....#
#.....#.....#
##.####.....#
#.....###.###
#.....#.....#
#.....#.....#
#...........#
#.....#.....#
#############
"""


def read_map(given: Any) -> Any:
    """From text, a list of rows, or the path of a text file. Letter case does not matter."""
    if isinstance(given, os.PathLike) or (isinstance(given, str) and given.lower().endswith(".txt")):
        if Path(given).stat().st_size > 2 * LONGEST_SIDE**2:
            raise UserValueError(f"{given} is too large for a map of at most {LONGEST_SIDE:,} tiles a side")
        try:
            rows = _split_rows(Path(given).read_text(encoding="utf-8-sig"), 0)
        except UnicodeError:
            raise UserValueError(f"{given} is not UTF-8 text") from None
    elif isinstance(given, str):
        # Text that starts with a line break is a block in the source code, indented as that is.
        indents = (len(row) - len(row.lstrip()) for row in given.splitlines() if row.strip())
        rows = _split_rows(given, min(indents, default=0) if given.startswith("\n") else 0)
    elif np.iterable(given) and all(np.iterable(row) for row in given):
        rows = ["".join(map(str, row)) for row in given]
    else:
        raise UserTypeError(f"map must be text, a list of rows, or the path of a .txt file, not {given!r}")
    if not rows or not 0 < len(rows[0]) <= LONGEST_SIDE or len(rows) > LONGEST_SIDE:
        raise UserValueError(f"map must have from 1 to {LONGEST_SIDE:,} rows and columns")
    for number, row in enumerate(rows, start=1):
        if len(row) != len(rows[0]):
            raise UserValueError(f"row {number} of map has {len(row)} tiles, but row 1 has {len(rows[0])}")
        # A mistyped wall must not pass for floor.
        if odd := [tile for tile in row if not (tile in "#. " or (tile.isascii() and tile.isalnum()))]:
            raise UserValueError(
                f"row {number} of map has {odd[0]!r}: use # for a wall, and . or a letter for floor"
            )
    return np.array([list(row.upper().replace(" ", FLOOR)) for row in rows])


def _split_rows(text: str, indent: int) -> list[str]:
    """Spaces are floor, but for those past the width that all rows share. A shorter blank line is no row."""
    rows = [row[indent:] for row in text.splitlines()]
    drawn = [row for row in rows if row.strip()]
    width = max([*(len(row.rstrip()) for row in drawn), min(map(len, drawn), default=1)])
    return [row[:width] for row in rows if row.strip() or len(row) >= width]


def generate_map(size: Any, seed: int, loops: float, hazards: float) -> Any:
    """A random spanning tree of corridors, from S at the top left to G at the bottom right."""
    from scipy.sparse import coo_matrix, csgraph

    sides = tuple(size) if np.iterable(size) else (size, size)
    if len(sides) != 2:
        raise UserValueError(f"size must be a number or (rows, columns), not {size!r}")
    height, width = (check_integer("size", side, minimum=5, maximum=LONGEST_SIDE) for side in sides)
    loops, hazards = (
        check_real(*pair, minimum=0, maximum=1) for pair in (("loops", loops), ("hazards", hazards))
    )
    rng = np.random.default_rng(check_integer("seed", seed, minimum=0))

    places = np.arange(height * width).reshape(height, width)
    rooms = places[1:-1:2, 1:-1:2]
    first = np.concatenate([rooms[:, :-1].ravel(), rooms[:-1].ravel()])
    second = np.concatenate([rooms[:, 1:].ravel(), rooms[1:].ravel()])
    links = coo_matrix((1 + rng.random(len(first)), (first, second)), (places.size, places.size))
    tree = csgraph.minimum_spanning_tree(links).tocoo()
    tiles = np.full(places.size, WALL)
    tiles[rooms] = FLOOR
    tiles[(tree.row + tree.col) // 2] = FLOOR
    tiles[((first + second) // 2)[rng.random(len(first)) < loops]] = FLOOR

    # The tree's own way to the goal stays free of hazards.
    start = rooms[0, 0]
    goal = rooms[-1, -1]
    exposed = tiles == FLOOR
    before = csgraph.breadth_first_order(tree, start, directed=False)[1]
    place = goal
    while place != start:
        exposed[[place, (place + before[place]) // 2]] = False
        place = before[place]
    tiles[exposed & (rng.random(places.size) < hazards)] = HAZARD
    tiles[start] = "S"
    tiles[goal] = "G"
    return tiles.reshape(height, width)
