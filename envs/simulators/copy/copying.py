"""A whole private env, to play episodes in."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import gymnasium as gym

from stepswarm.envs.inspection.wrappers import read_stack
from stepswarm.envs.simulators.base import Env
from stepswarm.envs.simulators.copy.engine import Engine
from stepswarm.envs.simulators.copy.stepper import Stepper
from stepswarm.planner.simulation.actions import ActionCodec


@contextmanager
def private_copy(env: Env) -> Iterator[Env]:
    """A copy that neither renders nor records, and has to be reset. Use it only inside the block."""
    stepper = Stepper(env, Engine(env), ActionCodec(env.action_space), whole=True)
    stepper.recipe.constants.locks = False
    private: Any = stepper.replicate(needs_reset=False).layers[0]
    for limit in reversed(read_stack(env, whole=True).limits):
        private = gym.wrappers.TimeLimit(private, limit._max_episode_steps)
    with stepper.sandbox(0.5, learn=False):
        yield private
