"""Views of envs whose state, or the telling part of it, is a point in a plane."""

from typing import Any

import numpy as np
from gymnasium import spaces

from stepswarm.agents.pictures import style
from stepswarm.agents.pictures.views import View, read_nodes, round_limits, set_limits
from stepswarm.planner import Tree
from stepswarm.planner.support.arrays import Flags, Floats, Integers


class PlaneView(View):
    """Two numbers of a Box observation, within their bounds.

    Attributes:
        low, high: (2,) the bounds across and up, which may be infinite.
    """

    def __init__(self, space: spaces.Box, columns: tuple[int, int] = (0, 1)) -> None:
        self.columns = list(columns)
        self.labels = [f"observation[{column}]" for column in columns]
        self.low, self.high = (bound.ravel()[self.columns].astype(float) for bound in (space.low, space.high))

    def place(self, observation: Any) -> Any:
        return np.ravel(observation)[self.columns]

    def locate(self, tree: Tree, nodes: Integers) -> Floats:
        return read_nodes(tree, nodes, self.place, 2)

    def draw(self, axes: Any, tree: Tree | None, places: Floats) -> None:
        across, up = map(round_limits, places.T, self.low, self.high)
        set_limits(axes, across, up)
        axes.set(xlabel=self.labels[0], ylabel=self.labels[1])
        for line, bounds in zip(
            (axes.axvline, axes.axhline), np.stack([self.low, self.high], 1), strict=True
        ):
            for bound in bounds[np.abs(bounds) < 1e30]:
                line(bound, color=style.FAINT, linewidth=0.8, linestyle=":", zorder=1, gid="bound")
        self.decorate(axes)

    def decorate(self, axes: Any) -> None:
        """Draw what the task asks for."""
        return


def _region(axes: Any, across: tuple[float, float], up: tuple[float, float], colour: str, gid: str) -> None:
    axes.fill_between(across, *up, color=colour, linewidth=0, zorder=0.5, gid=gid)


def _caption(axes: Any, across: float, text: str) -> None:
    """Above the axes, where no path covers it."""
    place = {"transform": axes.get_xaxis_transform(), "ha": "center", "va": "bottom"}
    axes.text(across, 1.005, text, color=style.FAINT, size=style.FONT_SIZE - 1, **place)


class MountainCarView(PlaneView):
    actions = ("push left", "coast", "push right")

    def __init__(self, env: Any) -> None:
        super().__init__(env.observation_space)
        self.env = env
        self.labels = ["position", "velocity"]

    def decorate(self, axes: Any) -> None:
        goal = self.env.goal_position
        _region(axes, (goal, self.high[0]), (self.env.goal_velocity, self.high[1]), style.GOAL, "goal")
        _caption(axes, (goal + self.high[0]) / 2, "goal")
        _caption(axes, -np.pi / 6, "valley")
        # The hill's outline lies along the bottom, and has no part in the scale of velocities.
        positions = np.linspace(self.low[0], self.high[0], 80)
        heights = 0.13 + 0.1 * np.sin(3 * positions)
        axes.fill_between(
            positions, 0, heights, transform=axes.get_xaxis_transform(), color="#e4e1d6", zorder=0.4
        )


class PendulumView(PlaneView):
    def __init__(self, env: Any) -> None:
        super().__init__(env.observation_space, (0, 2))
        self.low[0] = -np.pi
        self.high[0] = np.pi
        self.labels = ["angle (radians)", "angular speed"]

    def place(self, observation: Any) -> Any:
        cosine, sine, speed = observation
        return np.arctan2(sine, cosine), speed

    def joins(self, starts: Floats, ends: Floats) -> Flags:
        # The left and right edges are the same angle.
        return np.asarray(np.abs(ends - starts)[:, 0] < np.pi)

    def decorate(self, axes: Any) -> None:
        axes.scatter(0, 0, s=700, color=style.GOAL, linewidths=0, zorder=0.5, gid="goal")
        for angle, text in ((-np.pi, "hanging"), (0, "upright"), (np.pi, "hanging")):
            _caption(axes, angle, text)


class CartPoleView(PlaneView):
    actions = ("push left", "push right")

    def __init__(self, env: Any) -> None:
        super().__init__(env.observation_space, (0, 2))
        self.safe = np.array([env.x_threshold, env.theta_threshold_radians])
        self.low, self.high = -self.safe * (1.1, 1.3), self.safe * (1.1, 1.3)

    def draw(self, axes: Any, tree: Tree | None, places: Floats) -> None:
        set_limits(axes, *zip(self.low, self.high, strict=True))
        axes.set(xlabel="cart's position", ylabel="pole's angle (radians)", facecolor=style.HAZARD)
        position, angle = self.safe
        _region(axes, (-position, position), (-angle, angle), style.FLOOR, "safe")


class AcrobotView(PlaneView):
    """Where the tip is. The env's own test of the goal takes each link to be 1 long."""

    def __init__(self, env: Any) -> None:
        super().__init__(env.observation_space)
        self.low = np.full(2, -2.0)
        self.high = np.full(2, 2.0)
        self.labels = ["tip, across", "tip, height"]

    def place(self, observation: Any) -> Any:
        first = complex(*observation[:2])
        second = complex(*observation[2:4])
        tip = first + first * second
        return tip.imag, -tip.real

    def decorate(self, axes: Any) -> None:
        _region(axes, (-2, 2), (1, 2), style.GOAL, "goal")
        _caption(axes, 0, "goal")
        axes.set_aspect("equal")
