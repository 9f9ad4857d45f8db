"""A whole private env, to play episodes in."""

from collections.abc import Callable
from contextlib import closing
from typing import Any

import gymnasium as gym

from stepswarm.envs.inspection.wrappers import read_stack
from stepswarm.envs.simulators.base import Env
from stepswarm.envs.simulators.copy.engine import Engine
from stepswarm.envs.simulators.copy.stepper import Stepper
from stepswarm.envs.simulators.isolation.host import Host
from stepswarm.envs.simulators.isolation.remote import Remote
from stepswarm.planner.simulation.actions import ActionCodec


def with_private_copy(env: Env, function: Callable[..., Any], *arguments: Any) -> Any:
    """`function(copy, *arguments)`, in a child. The copy never renders or records, and has to be reset."""
    with closing(Remote(env, Engine(env))) as remote:
        return remote.call(_call_on_copy, function, arguments)


def _call_on_copy(host: Host, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
    env = host.env
    stepper = Stepper(env, Engine(env), ActionCodec(env.action_space), whole=True)
    stepper.copy_options.constants.locks = False
    private = stepper.replicate(needs_reset=False).layers[0]
    for limit in reversed(read_stack(env, whole=True).limits):
        private = gym.wrappers.TimeLimit(private, limit._max_episode_steps)
    with stepper.proxies.batch(0.5, learn=False):
        stepper.proxies.roll_all(0.5)
        return function(private, *arguments)
