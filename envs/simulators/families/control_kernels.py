"""The five classic-control systems, compiled.

Each `_step` function maps (parameters, state, action, noise) to (state, reward, ended). A state is four
numbers, of which the smaller systems use two. The functions are free of library calls, which would
stop the loop over walkers from using vector instructions.

Where Gymnasium computes in float32, so do these: a plan that reaches a goal by a hair must reach it in
the real env too. With `exact`, they call the library after all, and give Gymnasium's results to the last
bit. Only Acrobot, whose terms are gathered differently, still differs by rounding.
"""

import math
from collections.abc import Callable

import numpy as np

from stepswarm.envs.simulators.families.intrinsics import multiply_add
from stepswarm.planner.simulation.compiled import Batch
from stepswarm.planner.support.arrays import Floats
from stepswarm.planner.support.compiler import addressable, in_place, inlined, template

Parameters = tuple[float, ...]  # Padded to N_PARAMETERS, so that one compiled search serves every system.
Exact = float | None  # Numba compiles a version for None, and another when it is first given EXACT.
State = tuple[float, float, float, float]
Step = tuple[State, float, bool]
Model = tuple[Parameters, Exact]

N_PARAMETERS = 14
# The exponent of a square. As a constant it would become a product, which the library rounds differently.
EXACT = 2.0
SINE_SERIES = tuple((-1) ** power / math.factorial(2 * power + 1) for power in range(8))
COSINE_SERIES = tuple((-1) ** power / math.factorial(2 * power) for power in range(1, 9))
# Pi / 2 in two parts. The first has 26 bits, so its multiples are exact.
QUARTER_TURN = round(math.pi * 2**24) / 2**25
QUARTER_TURN_REST = (math.pi / 2 - QUARTER_TURN) + math.cos(math.pi / 2)


@inlined
def _polynomial(terms: tuple[float, ...], x: float) -> float:
    square = x * x
    low = multiply_add(square, multiply_add(terms[3], x, terms[2]), multiply_add(terms[1], x, terms[0]))
    high = multiply_add(square, multiply_add(terms[7], x, terms[6]), multiply_add(terms[5], x, terms[4]))
    return multiply_add(square * square, high, low)


@inlined
def cosine_and_sine(angle: float, exact: Exact) -> tuple[float, float]:
    """Both, to within 1e-15: a Taylor series around the nearest quarter turn."""
    if exact is not None:
        return math.cos(angle), math.sin(angle)
    quarters = np.rint(angle * (2 / math.pi))
    rest = multiply_add(quarters, -QUARTER_TURN_REST, multiply_add(quarters, -QUARTER_TURN, angle))
    square = rest * rest
    cosine = multiply_add(square, _polynomial(COSINE_SERIES, square), 1.0)
    sine = rest * _polynomial(SINE_SERIES, square)
    quadrant = quarters - 4 * np.floor(quarters * 0.25)
    if (quadrant == 1) | (quadrant == 3):
        cosine, sine = -sine, cosine
    return (-cosine, -sine) if quadrant >= 2 else (cosine, sine)


@inlined
def _clip(value: float, low: float, high: float) -> float:
    return low if value < low else high if value > high else value


@inlined
def _wrap(angle: float) -> float:
    return float(angle - 2 * math.pi * np.rint(angle * (0.5 / math.pi)))


@inlined
def _divide(value: float, constant: float, exact: Exact) -> float:
    return value * (1 / constant) if exact is None else value / constant


@inlined
def _square(value: float, exact: Exact) -> float:
    return value * value if exact is None else math.pow(value, exact)


@inlined
def _cart_pole_step(parameters: Parameters, exact: Exact, state: State, action: float, noise: float) -> Step:
    gravity, pole_mass, total_mass, length, pole_moment, push, tick = parameters[:7]
    max_angle, max_position, explicit_euler, pays_for_failure = parameters[7:11]
    position, speed, angle, spin = state

    cosine, sine = cosine_and_sine(angle, exact)
    drive = _divide((push if action == 1 else -push) + pole_moment * spin**2 * sine, total_mass, exact)
    inertia = length * (4 / 3 - _divide(pole_mass * cosine**2, total_mass, exact))
    spin_rate = (gravity * sine - cosine * drive) / inertia
    new_speed = speed + tick * (drive - _divide(pole_moment * spin_rate * cosine, total_mass, exact))
    new_spin = spin + tick * spin_rate
    position += tick * (speed if explicit_euler else new_speed)
    angle += tick * (spin if explicit_euler else new_spin)

    fell = (abs(position) > max_position) | (abs(angle) > max_angle)
    return (position, new_speed, angle, new_spin), (0.0 - fell if pays_for_failure else 1.0), fell


@inlined
def _pendulum_step(parameters: Parameters, exact: Exact, state: State, action: float, noise: float) -> Step:
    gravity, mass, length, tick, max_spin, max_torque = parameters[:6]
    angle, spin, _, _ = state

    torque = np.float32(_clip(action, -max_torque, max_torque))
    tilt = _wrap(angle) if exact is None else (angle + math.pi) % (2 * math.pi) - math.pi
    effort = torque * torque if exact is None else torque ** np.float32(exact)
    cost = _square(tilt, exact) + 0.1 * _square(spin, exact) + float(np.float32(0.001) * effort)
    drive = float(np.float32(3 / (mass * length**2)) * torque)
    spin += (3 * gravity / (2 * length) * cosine_and_sine(angle, exact)[1] + drive) * tick
    spin = _clip(spin, -max_spin, max_spin)
    return (angle + spin * tick, spin, 0.0, 0.0), -cost, False


@inlined
def _acrobot_slope(parameters: Parameters, exact: Exact, state: State, torque: float) -> State:
    upper_mass, lower_mass, upper_length, upper_centre, lower_centre, inertia, as_in_book = parameters[:7]
    shoulder, elbow, shoulder_spin, elbow_spin = state
    gravity = 9.8

    shoulder_cosine, shoulder_sine = cosine_and_sine(shoulder, exact)
    elbow_cosine, elbow_sine = cosine_and_sine(elbow, exact)
    coupling = lower_mass * upper_length * lower_centre
    bend = coupling * elbow_cosine
    swing = coupling * elbow_sine
    lower_inertia = lower_mass * lower_centre**2 + inertia
    cross_inertia = lower_inertia + bend
    upper_inertia = upper_mass * upper_centre**2 + lower_mass * upper_length**2 + inertia
    lightness = 1 / (upper_inertia + cross_inertia + bend)
    lower_sine = shoulder_sine * elbow_cosine + shoulder_cosine * elbow_sine
    lower_load = lower_mass * lower_centre * gravity * lower_sine
    upper_load = (upper_mass * upper_centre + lower_mass * upper_length) * gravity * shoulder_sine
    load = upper_load + lower_load - swing * elbow_spin * (elbow_spin + 2 * shoulder_spin)

    moment = torque + cross_inertia * lightness * load - lower_load - as_in_book * swing * shoulder_spin**2
    elbow_rate = moment / (lower_inertia - cross_inertia**2 * lightness)
    return shoulder_spin, elbow_spin, -(cross_inertia * elbow_rate + load) * lightness, elbow_rate


@inlined
def _along(point: State, slope: State, distance: float) -> State:
    return (
        point[0] + distance * slope[0],
        point[1] + distance * slope[1],
        point[2] + distance * slope[2],
        point[3] + distance * slope[3],
    )


@inlined
def _acrobot_step(parameters: Parameters, exact: Exact, state: State, action: float, noise: float) -> Step:
    tick, max_shoulder_spin, max_elbow_spin, torque_noise, back, idle, forward = parameters[7:]
    torque = (back if action == 0 else idle if action == 1 else forward) + torque_noise * (2 * noise - 1)

    # Classical Runge-Kutta: each stage looks ahead along the slope of the one before.
    first = _acrobot_slope(parameters, exact, state, torque)
    second = _acrobot_slope(parameters, exact, _along(state, first, tick / 2), torque)
    third = _acrobot_slope(parameters, exact, _along(state, second, tick / 2), torque)
    fourth = _acrobot_slope(parameters, exact, _along(state, third, tick), torque)
    total = _along(_along(_along(first, second, 2.0), third, 2.0), fourth, 1.0)
    shoulder, elbow, shoulder_spin, elbow_spin = _along(state, total, tick / 6)

    shoulder_spin = _clip(shoulder_spin, -max_shoulder_spin, max_shoulder_spin)
    elbow_spin = _clip(elbow_spin, -max_elbow_spin, max_elbow_spin)
    raised = -cosine_and_sine(shoulder, exact)[0] - cosine_and_sine(shoulder + elbow, exact)[0] > 1
    return (_wrap(shoulder), _wrap(elbow), shoulder_spin, elbow_spin), raised - 1.0, raised


@inlined
def _mountain_car_step(
    parameters: Parameters, exact: Exact, state: State, action: float, noise: float
) -> Step:
    left, right, max_speed, goal, goal_speed, power, gravity = parameters[:7]
    position, speed, _, _ = state

    speed += (action - 1) * power - gravity * cosine_and_sine(3 * position, exact)[0]
    speed = _clip(speed, -max_speed, max_speed)
    position = _clip(position + speed, left, right)
    if (position == left) & (speed < 0):
        speed = 0.0
    return (position, speed, 0.0, 0.0), -1.0, (position >= goal) & (speed >= goal_speed)


@inlined
def _single(value: float) -> float:
    return float(np.float64(np.float32(value)))


@inlined
def _continuous_car_step(
    parameters: Parameters, exact: Exact, state: State, action: float, noise: float
) -> Step:
    left, right, max_speed, goal, goal_speed, power, min_action, max_action = parameters[:8]
    position, speed, _, _ = state

    push = _single(_clip(action, min_action, max_action) * _single(power))
    # The state is float64 after a reset, and float32 from then on.
    phase = _single(3 * position) if position == _single(position) else 3 * position
    pull = _single(0.0025 * cosine_and_sine(phase, exact)[0])
    speed = _single(_clip(speed + _single(push - pull), -max_speed, max_speed))
    position = _single(_clip(position + speed, left, right))
    if (position == _single(left)) & (speed < 0):
        speed = 0.0
    arrived = (position >= _single(goal)) & (speed >= _single(goal_speed))
    return (position, speed, 0.0, 0.0), 100.0 * arrived - action**2 * 0.1, arrived


@template
def _advance(
    move: Callable[[Parameters, Exact, State, float, float], Step],
    model: Model,
    batch: Batch,
    actions: Floats,
) -> None:
    parameters, exact = model
    first = batch.states[0]
    second = batch.states[1]
    third = batch.states[2]
    fourth = batch.states[3]
    lengths = batch.lengths
    steps = batch.steps
    ended = batch.ended
    for walker in range(len(steps)):
        steps[walker] = 0
        ended[walker] = False
    for step in range(len(actions)):
        controls = actions[step].flat
        noise = batch.noise[step]
        rewards = batch.rewards[step]
        for walker in range(len(steps)):
            state = first[walker], second[walker], third[walker], fourth[walker]
            moved, reward, ends = move(parameters, exact, state, controls[walker], noise[walker])
            # A stopped walker's vector lane is discarded: a branch around it would be slower.
            moving = (step < lengths[walker]) & (not ended[walker])
            first[walker], second[walker], third[walker], fourth[walker] = moved if moving else state
            rewards[walker] = reward if moving else 0.0
            ended[walker] |= moving & ends
            steps[walker] += moving


@in_place
def describe(states: Floats, n_angles: int, features: Floats) -> None:
    """Fill `features` with the rows of `states`, the first `n_angles` of them each as a cosine and a sine."""
    for row in range(n_angles):
        angles = states[row]
        cosines = features[2 * row]
        sines = features[2 * row + 1]
        for walker in range(len(angles)):
            cosines[walker], sines[walker] = cosine_and_sine(angles[walker], None)
    for row in range(n_angles, len(features) - n_angles):
        values = states[row]
        copies = features[row + n_angles]
        for walker in range(len(values)):
            copies[walker] = values[walker]


@addressable
def cart_pole(model: Model, batch: Batch, actions: Floats) -> None:
    _advance(_cart_pole_step, model, batch, actions)
    describe(batch.states, 0, batch.features)


@addressable
def pendulum(model: Model, batch: Batch, actions: Floats) -> None:
    _advance(_pendulum_step, model, batch, actions)
    describe(batch.states, 1, batch.features)


@addressable
def acrobot(model: Model, batch: Batch, actions: Floats) -> None:
    _advance(_acrobot_step, model, batch, actions)
    describe(batch.states, 2, batch.features)


@addressable
def mountain_car(model: Model, batch: Batch, actions: Floats) -> None:
    _advance(_mountain_car_step, model, batch, actions)
    describe(batch.states, 0, batch.features)


@addressable
def continuous_car(model: Model, batch: Batch, actions: Floats) -> None:
    _advance(_continuous_car_step, model, batch, actions)
    describe(batch.states, 0, batch.features)
