"""Which view an env gets: by its class, or else by its spaces."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import gymnasium as gym
from gymnasium import spaces
from gymnasium.envs import classic_control, toy_text

from stepswarm.agents.pictures import grids, planes
from stepswarm.agents.pictures.timelines import TimelineView, scores_differ, telling_column
from stepswarm.agents.pictures.views import View
from stepswarm.envs.inspection.wrappers import VIEWERS, read_stack
from stepswarm.envs.simulators.base import Env
from stepswarm.envs.simulators.model import ModelSimulator
from stepswarm.envs.tabular.env import TabularEnv
from stepswarm.envs.tabular.maze import FourRoomsEnv, MazeEnv
from stepswarm.planner import Decision
from stepswarm.planner.support.checks import check_integer
from stepswarm.planner.support.errors import UserValueError

LONGEST_OBSERVATION = 1024  # A longer one is an image or the like, in which no one number tells much.
FEW_STATES = 20  # Each then has a level of its own in the picture.
TASK_VIEWS: dict[type, Callable[[Any], View]] = {
    MazeEnv: grids.MazeView,
    FourRoomsEnv: grids.MazeView,
    toy_text.FrozenLakeEnv: grids.LakeView,
    toy_text.CliffWalkingEnv: grids.CliffView,
    toy_text.TaxiEnv: grids.TaxiView,
    classic_control.MountainCarEnv: planes.MountainCarView,
    classic_control.Continuous_MountainCarEnv: planes.MountainCarView,
    classic_control.PendulumEnv: planes.PendulumView,
    classic_control.CartPoleEnv: planes.CartPoleView,
    classic_control.AcrobotEnv: planes.AcrobotView,
}


def choose_view(decision: Decision, env: Env, coordinates: object, steady: bool) -> View:
    """With `steady`, the choice does not depend on what the search found."""
    stack = read_stack(env)
    tree = decision.tree
    # A simulator leaves out the outer wrappers that change only the observation. A model cannot.
    layers = stack.layers if decision.simulator == ModelSimulator.name else stack.simulated
    space = layers[0].observation_space
    size = math.prod(space.shape or ()) if isinstance(space, (spaces.Box, spaces.Discrete)) else 0
    if coordinates is not None:
        columns = _read_coordinates(coordinates, size)
        if len(columns) == 2:
            return planes.PlaneView(space, (columns[0], columns[1]))
        return _timeline(space, columns[0])

    untouched = space == env.unwrapped.observation_space and not any(
        type(layer).step in VIEWERS for layer in layers
    )
    if untouched and (view := _task_view(env)) is not None:
        return view
    if isinstance(env.unwrapped, TabularEnv) and isinstance(space, spaces.Box):
        return TimelineView()  # One number of a one-hot observation is nearly always 0.
    if isinstance(env.unwrapped, TabularEnv) and env.unwrapped.table.n_states <= FEW_STATES:
        return TimelineView(0, "state")
    if size == 2:
        return planes.PlaneView(space)
    if tree is None or steady or not 0 < size <= LONGEST_OBSERVATION or scores_differ(tree):
        return TimelineView()
    return _timeline(space, telling_column(tree, size))


def _timeline(space: spaces.Space[Any], column: int) -> View:
    return TimelineView(column, f"observation[{column}]" if space.shape else "observation")


def _task_view(env: Env) -> View | None:
    # Not for a subclass, which may observe something else.
    kind = TASK_VIEWS.get(type(env.unwrapped))
    return None if kind is None else kind(env.unwrapped)


def action_names(env: Env) -> Sequence[object]:
    """What each Discrete action is called, or nothing if that is unknown."""
    base = env.unwrapped
    layers = read_stack(env).layers
    if env.action_space != base.action_space or any(isinstance(each, gym.ActionWrapper) for each in layers):
        return ()
    if isinstance(base, TabularEnv):
        return base.mdp.actions
    view = _task_view(env)
    return () if view is None else view.actions


def _read_coordinates(given: object, size: int) -> list[int]:
    if size == 0:
        raise UserValueError("coordinates needs an env whose observation space is a Box or Discrete")
    listed = given if isinstance(given, (tuple, list)) else [given]
    columns = [check_integer("coordinates", column, minimum=0, maximum=size - 1) for column in listed]
    if len(columns) not in (1, 2) or len(set(columns)) < len(columns):
        raise UserValueError(
            f"coordinates must be an index into the observation, or two that differ, not {given!r}"
        )
    return columns
