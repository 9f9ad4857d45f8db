"""Compiled simulators for Gymnasium's five classic-control envs."""

import copy
import functools
import math
import operator
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium.envs import classic_control

from stepswarm.envs.inspection.wrappers import is_stock, read_stack
from stepswarm.envs.simulators.base import Env, EnvSimulator, Info
from stepswarm.envs.simulators.families import control_kernels as kernels
from stepswarm.planner import Root, Simulator
from stepswarm.planner.simulation.compiled import Batch, CompiledSimulator
from stepswarm.planner.support.arrays import Floats
from stepswarm.planner.support.errors import UserValueError


class System(NamedTuple):
    """One system. `read` gives the live env's parameters, in the order that its kernel unpacks them."""

    kernel: Callable[[kernels.Model, Batch, Floats], None]
    read: Callable[[Any], Iterable[float]]
    n_actions: int | None
    size: int
    n_angles: int = 0
    nanoseconds: float = 8


def _attributes(env: Any, names: str) -> tuple[float, ...]:
    return _reader(names)(env)


@functools.cache
def _reader(names: str) -> Callable[[Any], tuple[float, ...]]:
    return operator.attrgetter(*names.split())


def _cart_pole(env: Any) -> Iterable[float]:
    names = (
        "gravity masspole total_mass length polemass_length force_mag tau theta_threshold_radians x_threshold"
    )
    return *_attributes(env, names), env.kinematics_integrator == "euler", bool(env._sutton_barto_reward)


def _pendulum(env: Any) -> Iterable[float]:
    return _attributes(env, "g m l dt max_speed max_torque")


def _acrobot(env: Any) -> Iterable[float]:
    links = _attributes(env, "LINK_MASS_1 LINK_MASS_2 LINK_LENGTH_1 LINK_COM_POS_1 LINK_COM_POS_2 LINK_MOI")
    limits = _attributes(env, "dt MAX_VEL_1 MAX_VEL_2")
    return *links, env.book_or_nips != "nips", *limits, max(0, env.torque_noise_max), *env.AVAIL_TORQUE[:3]


def _mountain_car(env: Any) -> Iterable[float]:
    return _attributes(env, "min_position max_position max_speed goal_position goal_velocity force gravity")


def _continuous_car(env: Any) -> Iterable[float]:
    return _attributes(
        env, "min_position max_position max_speed goal_position goal_velocity power min_action max_action"
    )


SYSTEMS: dict[type, System] = {
    classic_control.CartPoleEnv: System(kernels.cart_pole, _cart_pole, 2, size=4),
    classic_control.PendulumEnv: System(kernels.pendulum, _pendulum, None, size=2, n_angles=1),
    classic_control.AcrobotEnv: System(kernels.acrobot, _acrobot, 3, size=4, n_angles=2, nanoseconds=40),
    classic_control.MountainCarEnv: System(kernels.mountain_car, _mountain_car, 3, size=2),
    classic_control.Continuous_MountainCarEnv: System(kernels.continuous_car, _continuous_car, None, size=2),
}


class ClassicControlSimulator(EnvSimulator, CompiledSimulator):
    """A state is the env's `state`, padded with zeros to four numbers."""

    name = "classic-control"
    reads_copies = True

    def __init__(self, env: Env) -> None:
        super().__init__(env)
        self._system = system = SYSTEMS[type(env.unwrapped)]
        self.kernel = system.kernel
        self.step_nanoseconds = system.nanoseconds
        self.n_features = system.size + system.n_angles
        self._exact: kernels.Exact = None
        self._read_parameters(env.unwrapped)

    @classmethod
    def applies(cls, env: Env) -> bool:
        if not is_stock(env, *SYSTEMS):
            return False
        space = env.action_space
        n_actions = SYSTEMS[type(env.unwrapped)].n_actions
        if n_actions is None:
            return isinstance(space, gym.spaces.Box) and space.shape == (1,) and space.dtype == np.float32
        return isinstance(space, gym.spaces.Discrete) and (int(space.n), int(space.start)) == (n_actions, 0)

    def _read_parameters(self, base: Any) -> None:
        parameters = tuple(map(float, self._system.read(base)))
        self.model = parameters + (0.0,) * (kernels.N_PARAMETERS - len(parameters)), self._exact
        self.random = getattr(base, "torque_noise_max", 0) > 0

    @property
    def parameters(self) -> tuple[float, ...]:
        return tuple(self.model[0])

    def capture(self, observation: Any = None, info: Info | None = None) -> Root:
        stack = read_stack(self.env)
        live = getattr(stack.layers[-1], "state", None)
        stack.require_reset(live is not None)
        self._read_parameters(stack.layers[-1])
        state = np.zeros((1, 4))
        state[0, : self._system.size] = live
        if not all(map(math.isfinite, state[0].tolist())):
            raise UserValueError(f"the env's state is not finite: {live}")
        return Root(state, stack.steps_left, stack.elapsed)

    def observe(self, states: Floats) -> list[Any]:
        self.check_states(states)
        features = np.empty((self.n_features, len(states)))
        kernels.describe(np.ascontiguousarray(states.T, float), self._system.n_angles, features)
        return list(features.T.astype(np.float32, order="C"))

    def shown(self, states: Floats) -> Any:
        return self.observe(states)[0]

    def exact_twin(self, root: Root) -> tuple[Simulator, Root]:
        twin = copy.copy(self)
        twin._exact = kernels.EXACT
        twin.callable_by_address = False
        twin.model = self.model[0], kernels.EXACT
        return twin, root

    def check_states(self, states: Floats) -> None:
        if states.shape[1:] != (4,):
            raise UserValueError(f"a {self.name} state has shape (4,), not {states.shape[1:]}")

    def use_workers(self, count: int) -> None:
        self.threads = count
