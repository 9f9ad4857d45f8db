"""Six MuJoCo envs on `mujoco.rollout`, which steps a whole batch in threads.

It returns physics alone, so rewards and endings are worked out here, for all walkers at once.

`rollout` does not hand back the solver's warm start. The first step from a root has the real one; later
steps start from an estimate, and so agree with the env to the solver's tolerance and not bit for bit.
"""

import copy
import dataclasses
import importlib
import os
from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple, cast

import numpy as np

from stepswarm.envs.inspection.wrappers import is_stock, read_stack
from stepswarm.envs.simulators.base import Env, EnvSimulator, Info, Options
from stepswarm.envs.simulators.families.mujoco import MujocoSimulator
from stepswarm.planner import Outcome, Root, Simulator
from stepswarm.planner.support.arrays import Flags, Floats, Integers

MOST_DEFAULT_THREADS = 8


class Motion(NamedTuple):
    """One env step of a batch.

    Attributes:
        positions, velocities: (walkers, joints) after the step.
        speed: (walkers,) along the first joint, over the step.
        effort: (walkers,) the action's squared length.
        tip: (walkers, 3) the first site's position, where a task needs it.
    """

    positions: Floats
    velocities: Floats
    speed: Floats
    effort: Floats
    tip: Floats


def _between(values: Floats, bounds: tuple[float, float]) -> Flags:
    return (bounds[0] < values) & (values < bounds[1])


def _run(env: Any, motion: Motion) -> tuple[Floats, Flags]:
    reward = env._forward_reward_weight * motion.speed - env._ctrl_cost_weight * motion.effort
    return reward, np.zeros(len(reward), dtype=np.bool_)


def _run_upright(env: Any, motion: Motion) -> tuple[Floats, Flags]:
    positions = motion.positions
    healthy = _between(positions[:, 1], env._healthy_z_range) & _between(
        positions[:, 2], env._healthy_angle_range
    )
    if hasattr(env, "_healthy_state_range"):
        healthy &= _between(np.hstack([positions[:, 2:], motion.velocities]), env._healthy_state_range).all(
            axis=1
        )
    return _run(env, motion)[0] + healthy * env._healthy_reward, ~healthy & bool(
        env._terminate_when_unhealthy
    )


def _balance(env: Any, motion: Motion) -> tuple[Floats, Flags]:
    upright = abs(motion.positions[:, 1]) <= 0.2
    return upright.astype(np.float64), ~upright


def _balance_two(env: Any, motion: Motion) -> tuple[Floats, Flags]:
    along, height, spins = motion.tip[:, 0], motion.tip[:, 2], motion.velocities[:, 1:3]
    cost = 0.01 * along**2 + (height - 2) ** 2 + spins**2 @ (0.001, 0.005)
    return env._healthy_reward * (height > 1) - cost, height <= 1


TASKS: dict[str, Callable[[Any, Motion], tuple[Floats, Flags]]] = {
    f"gymnasium.envs.mujoco.{name}_v5": task
    for name, task in {
        "half_cheetah": _run,
        "swimmer": _run,
        "hopper": _run_upright,
        "walker2d": _run_upright,
        "inverted_pendulum": _balance,
        "inverted_double_pendulum": _balance_two,
    }.items()
}


class RolloutSimulator(EnvSimulator):
    """A state is MuJoCo's full physics (time, positions, velocities and so on), then the warm start."""

    name = "mujoco-rollout"
    random = False
    default_budget = 2048
    observes_as_env = False

    def __init__(self, env: Env) -> None:
        super().__init__(env)
        self._mujoco: Any = importlib.import_module("mujoco")
        self._physics = self._mujoco.mjtState.mjSTATE_FULLPHYSICS
        self._base = cast(Any, env.unwrapped)
        self._task = TASKS[type(self._base).__module__]
        self._model = copy.copy(self._base.model)
        self.step_seconds = float(self._base.dt)
        self._pool: Any = None
        self.use_workers(min(os.cpu_count() or 1, MOST_DEFAULT_THREADS))

    @classmethod
    def applies(cls, env: Env) -> bool:
        base: Any = env.unwrapped
        if type(base).__module__ not in TASKS or not is_stock(env, type(base)):
            return False
        # `rollout` would drop a push that the user has applied.
        return not (base.data.qfrc_applied.any() or base.data.xfrc_applied.any() or base.model.nmocap)

    def use_workers(self, count: int) -> None:
        self.close()
        self._data = [self._mujoco.MjData(self._model) for _ in range(count)]

    def close(self) -> None:
        if self._pool is not None:
            self._pool.close()
            self._pool = None

    def capture(self, observation: Any = None, info: Info | None = None) -> Root:
        stack, base = read_stack(self.env), self._base
        stack.require_reset()
        self._model = copy.copy(base.model)
        physics = np.empty(self._mujoco.mj_stateSize(base.model, self._physics))
        self._mujoco.mj_getState(base.model, base.data, physics, self._physics)
        state = np.concatenate([physics, base.data.qacc_warmstart])[None]
        return Root(state, stack.steps_left, stack.elapsed, observation=observation)

    def observe(self, states: Floats) -> list[Any]:
        """The joints' positions and velocities, of which the env's observation is a selection."""
        return list(states[:, 1 : 1 + self._model.nq + self._model.nv].copy())

    def difference(self, expected: Floats, found: Floats) -> str | None:
        # The warm start is only an estimate.
        return super().difference(expected[:, : -self._model.nv], found[:, : -self._model.nv])

    def exact_twin(self, root: Root) -> tuple[Simulator, Root]:
        if root.state.dtype == object:
            return self._twin, root
        # Only the env itself has the rest of the solver's state.
        if not np.array_equal(root.state, self.capture().state):
            return self, root
        state = self._twin.capture().state
        return self._twin, dataclasses.replace(root, state=state)

    @cached_property
    def _twin(self) -> MujocoSimulator:
        twin = MujocoSimulator(self.env)
        twin.configure(Options(sees="state"))  # A stock env has no secrets to look for.
        return twin

    def advance(self, states: Floats, actions: Floats, lengths: Integers, noise: Floats) -> Outcome:
        model = self._model
        self.check_batch(
            states, (self._mujoco.mj_stateSize(model, self._physics) + model.nv,), actions, lengths, noise
        )
        states, rewards = states.copy(), np.zeros(noise.shape)
        steps, ended = np.zeros(len(states), dtype=np.int64), np.zeros(len(states), dtype=np.bool_)
        # One env step a call, so that no walker is simulated past its ending.
        for step in range(len(actions)):
            moving = np.flatnonzero((step < lengths) & ~ended)
            if len(moving) == 0:
                break
            states[moving], motion = self._move(states[moving], actions[step, moving])
            rewards[step, moving], ended[moving] = self._task(self._base, motion)
            steps[moving] += 1
        return Outcome(states, rewards, steps, ended, self._features(states))

    def _features(self, states: Floats) -> Floats:
        """(walkers, numbers) the bare env's observations. The force of a joint's limit is taken to be 0."""
        base, model = self._base, self._model
        positions, speeds = np.hsplit(states[:, 1 : 1 + model.nq + model.nv], [model.nq])
        speeds = speeds.clip(-10, 10) if self._task in (_run_upright, _balance_two) else speeds
        if self._task is _balance_two:
            angles = positions[:, 1:]
            return np.hstack([positions[:, :1], np.sin(angles), np.cos(angles), speeds, 0 * speeds[:, :1]])
        return np.hstack([positions[:, model.nq + model.nv - base.observation_space.shape[0] :], speeds])

    def _move(self, states: Floats, controls: Floats) -> tuple[Floats, Motion]:
        model, frames, n_speeds = self._model, self._base.frame_skip, self._model.nv
        speeds = slice(1 + model.nq, 1 + model.nq + n_speeds)
        # Sites are not among `rollout`'s outputs. A task that needs one takes its last frame itself.
        needs_tip = self._task is _balance_two
        physics, warm_start = states[:, :-n_speeds].copy(), states[:, -n_speeds:].copy()
        if frames > needs_tip:
            if self._pool is None:
                threads = len(self._data) if len(self._data) > 1 else 0
                self._pool = importlib.import_module("mujoco.rollout").Rollout(nthread=threads)
            held = controls[:, None].repeat(frames - needs_tip, axis=1)
            track = self._pool.rollout(model, self._data, physics, held, initial_warmstart=warm_start)[0]
            before = track[:, -2] if track.shape[1] > 1 else physics
            physics = track[:, -1].copy()
            warm_start = (physics[:, speeds] - before[:, speeds]) / model.opt.timestep
        tip = np.zeros((len(states), 3))
        for walker in range(len(states) if needs_tip else 0):
            data = self._data[0]
            self._mujoco.mj_setState(model, data, physics[walker], self._physics)
            data.ctrl, data.qacc_warmstart = controls[walker], warm_start[walker]
            self._mujoco.mj_step(model, data)
            self._mujoco.mj_getState(model, data, physics[walker], self._physics)
            tip[walker], warm_start[walker] = data.site_xpos[0], data.qacc_warmstart

        speed = (physics[:, 1] - states[:, 1]) / (model.opt.timestep * frames)
        # In float32, as the env does with the action that it is given.
        effort = np.square(controls.astype(np.float32)).sum(axis=1)
        motion = Motion(physics[:, 1 : speeds.start], physics[:, speeds], speed, effort, tip)
        return np.hstack([physics, warm_start]), motion
