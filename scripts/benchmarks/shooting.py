"""Random shooting in JAX, compiled whole, on hand-written models. States are (numbers, ...)."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from stepswarm.envs.simulators.base import Env
from stepswarm.scripts.benchmarks.problems import StockParams
from stepswarm.scripts.benchmarks.rivals import Player, import_peer

LARGEST_DEMAND = 20  # Of a period. A larger one comes less than once in ten million.


def cart_pole(state: Any, action: Any, draw: Any) -> tuple[Any, Any, Any]:
    numpy = import_peer("jax.numpy")
    _, speed, angle, spin = state
    cosine = numpy.cos(angle)
    sine = numpy.sin(angle)
    drive = (20.0 * action - 10.0 + 0.05 * spin**2 * sine) / 1.1
    spin_rate = (9.8 * sine - cosine * drive) / (0.5 * (4 / 3 - 0.1 * cosine**2 / 1.1))
    moved = state + 0.02 * numpy.stack([speed, drive - 0.05 * spin_rate * cosine / 1.1, spin, spin_rate])
    return moved, 1.0, (abs(moved[0]) <= 2.4) & (abs(moved[2]) <= math.radians(12))


def pendulum(state: Any, action: Any, draw: Any) -> tuple[Any, Any, Any]:
    numpy = import_peer("jax.numpy")
    angle, spin = state
    cost = ((angle + math.pi) % (2 * math.pi) - math.pi) ** 2 + 0.1 * spin**2 + 0.001 * action**2
    spin = numpy.clip(spin + 0.05 * (15 * numpy.sin(angle) + 3 * action), -8, 8)
    return numpy.stack([angle + 0.05 * spin, spin]), -cost, True


def acrobot(state: Any, action: Any, draw: Any) -> tuple[Any, Any, Any]:
    numpy = import_peer("jax.numpy")

    def rates(at: Any) -> Any:
        first, second, first_spin, second_spin = at
        cosine = numpy.cos(second)
        sine = numpy.sin(second)
        inertia = 3.5 + cosine
        coupling = 1.25 + 0.5 * cosine
        outer = 4.9 * numpy.sin(first + second)
        inner = 14.7 * numpy.sin(first) + outer - sine * second_spin * (0.5 * second_spin + first_spin)
        torque = action - 1.0 + coupling / inertia * inner - 0.5 * first_spin**2 * sine - outer
        second_rate = torque / (1.25 - coupling**2 / inertia)
        return numpy.stack(
            [first_spin, second_spin, -(coupling * second_rate + inner) / inertia, second_rate]
        )

    # One step of Runge and Kutta's method.
    one = rates(state)
    two = rates(state + 0.1 * one)
    three = rates(state + 0.1 * two)
    four = rates(state + 0.2 * three)
    first, second, first_spin, second_spin = state + 0.2 / 6 * (one + 2 * two + 2 * three + four)
    spins = first_spin.clip(-4 * math.pi, 4 * math.pi), second_spin.clip(-9 * math.pi, 9 * math.pi)
    goes_on = -numpy.cos(first) - numpy.cos(first + second) <= 1
    return numpy.stack([first, second, *spins]), -1.0 * goes_on, goes_on


def lost_sales(state: Any, action: Any, draw: Any) -> tuple[Any, Any, Any]:
    numpy = import_peer("jax.numpy")
    costs = StockParams()
    chances = import_peer("scipy.stats").poisson.cdf(range(LARGEST_DEMAND), costs.mean_demand)
    demand = (draw[..., None] > chances).sum(axis=-1)
    left = numpy.maximum(0, state[0] - demand)
    cost = costs.holding * left + costs.penalty * numpy.maximum(0, demand - state[0])
    ordered = numpy.broadcast_to(action, left.shape).astype(state.dtype)
    return numpy.stack([left + state[1], *state[2:], ordered]), -cost, True


def _angles(observation: Any, count: int) -> Any:
    """The state of an observation that begins with the cosine and the sine of so many angles."""
    numpy = import_peer("jax.numpy")
    angles = numpy.arctan2(observation[1 : 2 * count : 2], observation[: 2 * count : 2])
    return numpy.concatenate([angles, observation[2 * count :]])


class Model(NamedTuple):
    """An env in JAX.

    Attributes:
        step: From a state, an action and a uniform draw, to the next state, the reward, and whether the
            episode goes on.
        n_angles: Those that an observation begins with.
    """

    step: Callable[[Any, Any, Any], tuple[Any, Any, Any]]
    n_angles: int = 0


def jax_shooting(
    env: Env,
    model: Model,
    shots: int,
    length: int,
    repeat: int = 1,
    scenarios: int = 1,
    precision: type = np.float32,
) -> Player:
    """Plays the best of `shots` random plans. Steps after an ending count too, because it computes them.

    Args:
        repeat: The steps for which a plan holds each action.
        scenarios: Those of noise, on all of which each plan is tried.
    """
    jax = import_peer("jax")
    numpy = jax.numpy
    space: Any = env.action_space

    def step(carried: Any, given: Any) -> tuple[Any, None]:
        states, is_alive, returns = carried
        states, rewards, goes_on = model.step(states, *given)
        return (states, is_alive & goes_on, returns + is_alive * rewards), None

    def decide(key: Any, observation: Any) -> tuple[Any, Any]:
        key, for_plans, for_noise = jax.random.split(key, 3)
        shares = jax.random.uniform(for_plans, (length // repeat, shots), np.float32).repeat(repeat, axis=0)
        plans = numpy.floor(shares * space.n) if space.shape == () else space.high * (2 * shares - 1)
        draws = jax.random.uniform(for_noise, (len(plans), scenarios, 1), np.float32)
        state = _angles(observation, model.n_angles).astype(precision)
        states = numpy.tile(state[:, None, None], (1, scenarios, shots))
        start = states, numpy.ones(states.shape[1:], bool), numpy.zeros(states.shape[1:], precision)
        returns = jax.lax.scan(step, start, (plans.astype(precision), draws))[0][2]
        return key, plans[0, returns.sum(axis=0).argmax()]

    key = jax.random.key(0)
    with jax.enable_x64(precision is np.float64):
        compiled = jax.jit(decide).lower(key, env.observation_space.sample()).compile()

    def play(observation: Any) -> tuple[Any, int]:
        nonlocal key
        key, action = compiled(key, observation)
        return int(action) if space.shape == () else np.array([action]), shots * length * scenarios

    return play
