"""Migrating knowledge of format version 1, whose networks read a dict in the order that `step` listed it."""

import copy
import sys
from typing import Any

import numpy as np
from gymnasium import spaces

from stepswarm.envs.inspection.conventions import mask_source, read_mask, reset_env, step_env
from stepswarm.envs.inspection.wrappers import read_stack, sampling_space
from stepswarm.envs.simulators.base import Env
from stepswarm.envs.simulators.choice import copy_class
from stepswarm.envs.simulators.copy.features import listed_positions
from stepswarm.envs.simulators.copy.verification import random_action
from stepswarm.envs.simulators.functional.simulator import JaxSimulator
from stepswarm.envs.simulators.private import with_private_copy
from stepswarm.planner.simulation.actions import ActionCodec
from stepswarm.planner.support.arrays import Integers, Stored


def migrate(arrays: Stored, env: Env, is_observed: bool) -> Stored:
    """`arrays`, for features that are sorted by key."""
    if not is_observed:
        if not copy_class(env).engine_class.shows_observation:
            return arrays  # The features are an emulator's or a grid's own state.
        env = read_stack(env).simulated[0]
    if not has_several_keys(env.observation_space):
        return arrays
    observation = with_private_copy(env, _first_step)
    if JaxSimulator.applies(env):
        # JAX's simulator read the keys in the order of a pytree.
        observation = sys.modules["jax"].tree.map(np.asarray, observation)
    positions = listed_positions(observation)
    return {name: _reordered(name, arrays, positions) for name in arrays}


def has_several_keys(space: spaces.Space[Any]) -> bool:
    """Whether a dict in `space` can be listed in more than one order."""
    if isinstance(space, spaces.Dict):
        return len(space) > 1 or any(map(has_several_keys, space.values()))
    return isinstance(space, spaces.Tuple) and any(map(has_several_keys, space))


def _first_step(env: Env) -> Any:
    """The observation after one step of a new episode."""
    codec = ActionCodec(sampling_space(env))
    observation, info = reset_env(env, 0)
    mask = read_mask(codec, observation, info, mask_source(env))
    action = random_action(codec, mask, observation, np.random.default_rng(0))
    return copy.deepcopy(step_env(env, action)[0])


def _reordered(name: str, arrays: Stored, positions: Integers) -> Any:
    array = arrays[name].copy()
    owner, _, field = name.rpartition(".")
    if field in ("origin", "scaling", "standard"):
        _reorder_features(array, positions)
    elif field == "numbers":
        # Each row has three matrices. The first reads the inputs, and the last the units and then the inputs.
        n_inputs, n_units, n_outputs = arrays[f"{owner}.facts"][:3].astype(int)
        for row in array:
            first = row[: n_units * n_inputs].reshape(n_units, n_inputs)
            last = row[n_units * (n_inputs + n_units + 1) :].reshape(n_outputs, n_units + n_inputs)
            _reorder_features(first, positions)
            _reorder_features(last[:, n_units:], positions)
    return array


def _reorder_features(columns: Any, positions: Integers) -> None:
    """In place. The features come first, before any inputs that tell the time, and the constant."""
    columns[..., : len(positions)] = columns[..., positions]
