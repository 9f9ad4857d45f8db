"""The rewards, endings and observations of Gymnasium's MuJoCo envs, for a whole batch of states at once."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from stepswarm.planner.support.arrays import Flags, Floats

Data = dict[str, Floats]  # Fields of `MjData` by name, each with walkers along a new first axis.


class Task(NamedTuple):
    """One env.

    Attributes:
        judge: The rewards and endings (walkers,), from the env, the data before and after, and the controls.
        see: The observations (walkers, numbers).
        fields: Those that it reads besides `qpos` and `qvel`.
    """

    judge: Callable[[Any, Data, Data, Floats], tuple[Floats, Flags]]
    see: Callable[[Any, Data], Floats]
    fields: tuple[str, ...] = ()


def _between(values: Floats, bounds: tuple[float, float]) -> Flags:
    return (bounds[0] < values) & (values < bounds[1])


def _progress(env: Any, distance: Floats, controls: Floats) -> Floats:
    # In float32, as the env does with the action that it is given.
    effort = np.square(controls.astype(np.float32)).sum(axis=1)
    return np.asarray(env._forward_reward_weight * distance / env.dt - env._ctrl_cost_weight * effort)


def _while_healthy(env: Any, rewards: Floats, healthy: Flags) -> tuple[Floats, Flags]:
    return rewards + healthy * env._healthy_reward, ~healthy & bool(env._terminate_when_unhealthy)


def _run(env: Any, before: Data, after: Data, controls: Floats) -> tuple[Floats, Flags]:
    distance = after["qpos"][:, 0] - before["qpos"][:, 0]
    return _progress(env, distance, controls), np.zeros(len(controls), np.bool_)


def _run_upright(env: Any, before: Data, after: Data, controls: Floats) -> tuple[Floats, Flags]:
    height, angle = after["qpos"][:, 1:3].T
    healthy = _between(height, env._healthy_z_range) & _between(angle, env._healthy_angle_range)
    if hasattr(env, "_healthy_state_range"):
        state = np.hstack([after["qpos"][:, 2:], after["qvel"]])
        healthy &= _between(state, env._healthy_state_range).all(axis=1)
    return _while_healthy(env, _run(env, before, after, controls)[0], healthy)


def _run_on_four(env: Any, before: Data, after: Data, controls: Floats) -> tuple[Floats, Flags]:
    body = env.model.body(env._main_body).id
    low, high = env._healthy_z_range
    height = after["qpos"][:, 2]
    distance = after["xpos"][:, body, 0] - before["xpos"][:, body, 0]
    impact = env._contact_cost_weight * np.square(after["cfrc_ext"].clip(*env._contact_force_range)).sum(
        (1, 2)
    )
    is_finite = np.isfinite(after["qpos"]).all(axis=1) & np.isfinite(after["qvel"]).all(axis=1)
    healthy = is_finite & (low <= height) & (height <= high)
    return _while_healthy(env, _progress(env, distance, controls) - impact, healthy)


def _run_on_two(env: Any, before: Data, after: Data, controls: Floats) -> tuple[Floats, Flags]:
    masses = env.model.body_mass
    distance = ((after["xipos"] - before["xipos"])[:, :, 0] * masses).sum(axis=1) / masses.sum()
    impact = (env._contact_cost_weight * np.square(after["cfrc_ext"]).sum((1, 2))).clip(
        *env._contact_cost_range
    )
    healthy = _between(after["qpos"][:, 2], env._healthy_z_range)
    return _while_healthy(env, _progress(env, distance, controls) - impact, healthy)


def _balance(env: Any, before: Data, after: Data, controls: Floats) -> tuple[Floats, Flags]:
    upright = abs(after["qpos"][:, 1]) <= 0.2
    return upright.astype(np.float64), ~upright


def _balance_two(env: Any, before: Data, after: Data, controls: Floats) -> tuple[Floats, Flags]:
    along, _, height = after["site_xpos"][:, 0].T
    spins = after["qvel"][:, 1:3]
    cost = 0.01 * along**2 + (height - 2) ** 2 + spins**2 @ (0.001, 0.005)
    return env._healthy_reward * (height > 1) - cost, height <= 1


def _ending(env: Any, *parts: Floats) -> Floats:
    """Side by side, less the first positions if the env leaves those out."""
    rows = np.hstack([part.reshape(len(part), -1) for part in parts])
    return rows[:, rows.shape[1] - env.observation_space.shape[0] :]


def _see_joints(env: Any, data: Data) -> Floats:
    return _ending(env, data["qpos"], data["qvel"])


def _see_clipped(env: Any, data: Data) -> Floats:
    return _ending(env, data["qpos"], data["qvel"].clip(-10, 10))


def _see_four(env: Any, data: Data) -> Floats:
    forces = [data["cfrc_ext"][:, 1:].clip(*env._contact_force_range)] * env._include_cfrc_ext_in_observation
    return _ending(env, data["qpos"], data["qvel"], *forces)


def _see_two(env: Any, data: Data) -> Floats:
    firsts = {"cinert": 1, "cvel": 1, "qfrc_actuator": 6, "cfrc_ext": 1}
    names = [name for name in firsts if getattr(env, f"_include_{name}_in_observation") is True]
    return _ending(env, data["qpos"], data["qvel"], *(data[name][:, firsts[name] :] for name in names))


def _see_poles(env: Any, data: Data) -> Floats:
    cart, angles = np.hsplit(data["qpos"], [1])
    force = data["qfrc_constraint"][:, :1]
    return _ending(env, cart, np.sin(angles), np.cos(angles), data["qvel"].clip(-10, 10), force.clip(-10, 10))


TASKS = {
    f"gymnasium.envs.mujoco.{name}_v5": task
    for name, task in {
        "half_cheetah": Task(_run, _see_joints),
        "swimmer": Task(_run, _see_joints),
        "hopper": Task(_run_upright, _see_clipped),
        "walker2d": Task(_run_upright, _see_clipped),
        "ant": Task(_run_on_four, _see_four, ("xpos", "cfrc_ext")),
        "humanoid": Task(_run_on_two, _see_two, ("xipos", "cinert", "cvel", "qfrc_actuator", "cfrc_ext")),
        "inverted_pendulum": Task(_balance, _see_joints),
        "inverted_double_pendulum": Task(_balance_two, _see_poles, ("site_xpos", "qfrc_constraint")),
    }.items()
}
