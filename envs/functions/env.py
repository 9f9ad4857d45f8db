"""`stepswarm/Function-v0`: walk downhill on a function, within a box.

A state is a row: the point's coordinates, then the value there. Rewards are falls in height, where

    height = asinh(value), or FORBIDDEN_HEIGHT outside the box and where the value is not finite.

No float's asinh passes 711. So whatever the function's scale, sums of rewards stay finite, and a path that
ends scores below every path that does not.
"""

from typing import Any

import gymnasium as gym
import numpy as np

from stepswarm.envs.functions.objective import Function, Objective, read_bounds
from stepswarm.envs.inputs import as_numbers, check_render_mode
from stepswarm.planner.support.arrays import Flags, Floats
from stepswarm.planner.support.checks import check_real
from stepswarm.planner.support.errors import UserValueError

FORBIDDEN_HEIGHT = 1000.0
START_TRIES = 100
ROUNDING = 8 * np.finfo(np.float64).eps


class FunctionEnv(gym.Env[Any, Any]):
    """A point moves through a box, and is paid for lowering a function.

    Action: the move along each coordinate, from -1 to 1, in units of `max_step` times the box's width.
    Observation: the point. `info["value"]` is the function's value there, or infinity at an ending.
    Reward: the fall in asinh(value), which is like the value near 0, and like its logarithm far from 0.
    Ending: a move out of the box, or to a value that is NaN or infinite. The point stays where it was, and
        the reward is asinh(value) - 1000.

    Args:
        function: The name of a test function, or `function(point, *args)`, with `point` as (dimensions,).
        bounds: A (low, high) pair for each coordinate, one pair for all, or a `scipy.optimize.Bounds`.
            A named function has its customary box.
        dimensions: By default as in `bounds` or `x0`, or else 2.
        shift: A number or (dimensions,). It moves a named function, and not its box.
        vectorized: Whether `function` takes (points, dimensions), and returns (points,).
        x0: Where episodes start. By default, at a random point with a finite value.
        max_step: The longest move along a coordinate, as a share of the box's width.
    """

    metadata = {"render_modes": ["ansi"], "render_fps": 4}  # noqa: RUF012

    def __init__(
        self,
        function: Function = "rastrigin",
        bounds: Any = None,
        *,
        dimensions: int | None = None,
        shift: Any = None,
        vectorized: bool = False,
        args: Any = (),
        x0: Any = None,
        max_step: float = 0.1,
        render_mode: str | None = None,
    ) -> None:
        # As in SciPy, one pair of bounds serves for all the coordinates of the start.
        if (
            dimensions is None
            and x0 is not None
            and (bounds is None or len(read_bounds(bounds, None)[0]) == 1)
        ):
            dimensions = max(1, as_numbers("x0", x0).size)
        self.objective = objective = Objective(function, bounds, dimensions, shift, vectorized, args)
        self.x0 = None if x0 is None else objective.read_point("x0", x0)
        self.max_step = check_real("max_step", max_step, minimum=1e-12, maximum=1)
        self.render_mode = check_render_mode(render_mode)
        self.action_space = gym.spaces.Box(-1, 1, objective.low.shape, np.float64)
        self.observation_space = gym.spaces.Box(objective.low, objective.high, dtype=np.float64)
        self.state: Floats | None = None

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        objective = self.objective
        for _ in range(START_TRIES):
            point = self.np_random.uniform(objective.low, objective.high) if self.x0 is None else self.x0
            value = float(objective(point[None])[0])
            if value < np.inf or self.x0 is not None:
                break
        self.state = np.append(point, value)
        return point.copy(), {"value": value}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if self.state is None:
            raise gym.error.ResetNeeded("call env.reset() before env.step()")
        row = np.asarray(action, dtype=np.float64)
        if not self.action_space.contains(row):
            raise UserValueError(f"action {action!r} is not in {self.action_space}")
        states, rewards, ended = self.move(self.state[None], row[None])
        self.state = states[0]
        info = {"value": np.inf if ended[0] else float(self.state[-1])}
        return self.state[:-1].copy(), float(rewards[0]), bool(ended[0]), False, info

    def move(self, states: Floats, actions: Floats) -> tuple[Floats, Floats, Flags]:
        """Step `states` (walkers, dimensions + 1) by `actions` (walkers, dimensions).

        Returns the new states, the rewards (walkers,), and which walkers ended (walkers,).
        """
        objective = self.objective
        aims = states[:, :-1] + actions * (self.max_step * objective.widths)
        points = np.minimum(np.maximum(aims, objective.low), objective.high)
        # A move that is aimed at a bound can pass it by rounding alone.
        slack = ROUNDING * np.maximum(abs(objective.low), abs(objective.high))
        inside = (abs(aims - points) <= slack).all(axis=1)
        values = np.full(len(states), np.inf)
        values[inside] = objective(points[inside])
        ended = values == np.inf
        moved = np.where(ended[:, None], states, np.column_stack([points, values]))
        return moved, _heights(states[:, -1]) - _heights(values), ended

    def render(self) -> Any:
        if self.render_mode is None or self.state is None:
            return None
        return f"f({', '.join(f'{number:.6g}' for number in self.state[:-1])}) = {self.state[-1]:.6g}\n"


def _heights(values: Floats) -> Floats:
    return np.minimum(np.arcsinh(values), FORBIDDEN_HEIGHT)
