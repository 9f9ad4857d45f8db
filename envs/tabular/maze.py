"""`stepswarm/Maze-v0` and `stepswarm/FourRooms-v0`: grids, as tabular envs."""

from typing import Any

import numpy as np

from stepswarm.envs.inputs import as_numbers
from stepswarm.envs.tabular.drawing import draw_maze
from stepswarm.envs.tabular.env import TabularEnv
from stepswarm.envs.tabular.formats.archive import Parts
from stepswarm.envs.tabular.formats.maps import FLOOR, FOUR_ROOMS, HAZARD, MOVES, WALL, generate_map, read_map
from stepswarm.envs.tabular.mdp import MDP
from stepswarm.envs.tabular.solvers import chains
from stepswarm.envs.tabular.table import Outcomes, assemble
from stepswarm.planner.support.arrays import Floats, Integers
from stepswarm.planner.support.checks import check_integer, check_real
from stepswarm.planner.support.errors import UserValueError

MAX_STATES = 2**22
Position = tuple[int, int]


class MazeEnv(TabularEnv):
    """Move up, right, down or left until the goal or a hazard ends the episode. Walls and edges block.

    A state is a position and a goal: see `encode`. Each episode draws a start and a goal that differ, and
    that a safe way connects.

    Args:
        map: Text, a list of rows, or a .txt file. `#` is a wall and `H` a hazard. A dot, a space, and any
            other letter or digit are types of floor. With no map, one is generated.
        size, seed: Of a generated map: tiles a side, or (rows, columns).
        loops, hazards: In a generated map, the share of inner walls removed, and of tiles that are hazards.
        start, goal: The types of tile among which each is drawn, such as "S", or "S." for two types.
        slip: The chance of moving to one side or the other instead.
        step_reward, goal_reward, hazard_reward: For a step onto floor, onto the goal, and into a hazard.

    Attributes:
        tiles: (rows, columns) the map's characters.
        cells: (cells, 2) the row and column of each tile that is not a wall.
    """

    metadata = {"render_modes": ["ansi", "rgb_array"], "render_fps": 8}  # noqa: RUF012

    def __init__(
        self,
        map: Any = None,
        *,
        size: int | Position = 15,
        seed: int = 0,
        loops: float = 0.1,
        hazards: float = 0.0,
        start: str = "S",
        goal: str = "G",
        slip: float = 0.0,
        step_reward: float = -0.01,
        goal_reward: float = 1.0,
        hazard_reward: float = -1.0,
        one_hot: bool = False,
        render_mode: str | None = None,
    ) -> None:
        self.tiles = generate_map(size, seed, loops, hazards) if map is None else read_map(map)
        self.cells = np.argwhere(self.tiles != WALL)
        self._numbers = np.full(self.tiles.shape, -1)
        self._numbers[self.tiles != WALL] = np.arange(len(self.cells))
        starts = self._cells_of("start", start)
        self._goals = self._cells_of("goal", goal)
        if len(self._goals) * len(self.cells) > MAX_STATES:
            raise UserValueError(f"a maze's open tiles x its possible goals can be at most {MAX_STATES:,}")
        for array in (self.tiles, self.cells, self._numbers, self._goals):
            array.flags.writeable = False
        rewards = {"step_reward": step_reward, "goal_reward": goal_reward, "hazard_reward": hazard_reward}
        mdp = self._build(
            self._start_shares(starts),
            check_real("slip", slip, minimum=0, maximum=1),
            [check_real(name, value) for name, value in rewards.items()],
        )
        super().__init__(mdp=mdp, one_hot=one_hot, render_mode=render_mode)
        self._values: Floats | None = None
        self._policy: Floats | None = None

    def encode(self, position: Position, goal: Position | None = None) -> int:
        """The state at (row, column) `position`. `goal` can be left out if there is only one."""
        wanted = self._goals if goal is None else self._cell("goal", goal)
        matches = np.flatnonzero(self._goals == wanted)
        if len(matches) != 1:
            raise UserValueError(
                f"goal must be one of the maze's {len(self._goals)} possible goals, not {goal!r}"
            )
        return int(matches[0]) * len(self.cells) + self._cell("position", position)

    def decode(self, state: int) -> tuple[Position, Position]:
        """The position and the goal, each as (row, column)."""
        number = check_integer("state", state, minimum=0, maximum=self.mdp.n_states - 1)
        (row, column), (goal_row, goal_column) = self.cells[list(self._split(number))].tolist()
        return (row, column), (goal_row, goal_column)

    def overlay(self, values: Any = None, policy: Any = None) -> None:
        """Have `render` show (states,) `values` as colours and a `policy` as arrows, for the present goal."""
        shades = None if values is None else as_numbers("values", values)
        if shades is not None and shades.shape != (self.mdp.n_states,):
            raise UserValueError(f"values must have shape ({self.mdp.n_states},), not {shades.shape}")
        rule = None if policy is None else self.mdp._read_policy(policy, None)[0]
        self._values = shades
        self._policy = None if rule is None else chains.probabilities(rule, len(MOVES))

    def render(self) -> Any:
        if self.render_mode == "rgb_array":
            return self._draw()
        if self.render_mode is None:
            return None
        position, goal = self.decode(self._shown_state())
        tiles = np.where(np.isin(self.tiles, (WALL, HAZARD)), self.tiles, FLOOR)
        tiles[goal] = "G"
        tiles[position] = "@"
        return "".join("".join(row) + "\n" for row in tiles.tolist())

    def _draw(self) -> Any:
        state = self._shown_state()
        n_cells = len(self.cells)
        layer = slice(state - state % n_cells, state - state % n_cells + n_cells)
        values, policy = (None if each is None else each[layer] for each in (self._values, self._policy))
        return draw_maze(self.tiles, self.cells, *self._split(state), values, policy)

    def _shown_state(self) -> int:
        return int(self.initial_distribution.argmax()) if self.state is None else self.state

    def _split(self, state: int) -> tuple[int, int]:
        """The cells of the position and of the goal."""
        return state % len(self.cells), int(self._goals[state // len(self.cells)])

    def _cell(self, name: str, position: Position) -> int:
        inside = len(position) == 2 and all(
            0 <= at < side for at, side in zip(position, self.tiles.shape, strict=True)
        )
        if not inside or self._numbers[tuple(position)] < 0:
            raise UserValueError(
                f"{name} must be the (row, column) of a tile that is not a wall, not {position!r}"
            )
        return int(self._numbers[tuple(position)])

    def _cells_of(self, name: str, types: str) -> Integers:
        wanted = set(str(types).upper().replace(" ", FLOOR))
        found = np.flatnonzero(np.isin(self.tiles[self.tiles != WALL], list(wanted)))
        if len(found) == 0 or wanted & {WALL, HAZARD}:
            present = ", ".join(
                repr(tile) for tile in np.unique(self.tiles).tolist() if tile not in (WALL, HAZARD)
            )
            raise UserValueError(
                f"{name}={types!r} must name a type of floor in the map, which has {present or 'none'}"
            )
        return found

    def _start_shares(self, starts: Integers) -> Floats:
        """(states,) even over the pairs of a start and a goal that are apart, but connected."""
        from scipy import ndimage

        regions = ndimage.label(~np.isin(self.tiles, (WALL, HAZARD)))[0][self.tiles != WALL]
        possible = np.zeros((len(self._goals), len(self.cells)))
        goals = self._goals[:, None]
        possible[:, starts] = (regions[starts] == regions[goals]) & (starts != goals)
        if not possible.any():
            raise UserValueError(
                "in this map no safe way leads from a start to a different tile that is a goal"
            )
        return np.asarray(possible.ravel() / possible.sum())

    def _build(self, start: Floats, slip: float, rewards: list[float]) -> MDP:
        n_cells = len(self.cells)
        n_goals = len(self._goals)
        rows, columns = (self.cells + 1 + np.array([*MOVES.values()])[:, None]).T
        beside = np.pad(self._numbers, 1, constant_values=-1)[rows, columns]
        neighbours = np.where(beside < 0, np.arange(n_cells)[:, None], beside)
        turns, shares = ([0, 1, -1], [1 - slip, slip / 2, slip / 2]) if slip else ([0], [1.0])
        # (goals, cells, actions, turns)
        reached = neighbours[:, (np.arange(len(MOVES))[:, None] + turns) % len(MOVES)]
        next_states = (n_cells * np.arange(n_goals)[:, None, None, None] + reached).ravel()
        won = (np.arange(n_cells) == self._goals[:, None]).ravel()
        lost = np.tile(self.tiles[self.tiles != WALL] == HAZARD, n_goals)
        pairs = np.arange(len(won) * len(MOVES))
        outcomes = Outcomes(
            pairs.repeat(len(turns)), np.tile(shares, len(pairs)), next_states,
            np.array(rewards)[won + 2 * lost][next_states], (won | lost)[next_states],
        )  # fmt: skip
        places = [f"{row},{column}" for row, column in self.cells.tolist()]
        states = tuple(
            places if n_goals == 1 else (f"{at} to {places[goal]}" for goal in self._goals for at in places)
        )
        return MDP._of(
            Parts(assemble(outcomes, states, tuple(MOVES), won | lost), start, states, tuple(MOVES))
        )


class FourRoomsEnv(MazeEnv):
    """Four rooms joined by doorways, with start and goal anywhere. It takes `MazeEnv`'s options."""

    def __init__(self, **options: Any) -> None:
        super().__init__(FOUR_ROOMS, **{"start": FLOOR, "goal": FLOOR, **options})
