"""Eight MuJoCo envs, with a whole batch stepped in threads. mujoco_tasks.py gives the rewards.

`mujoco.rollout` steps those that need only the joints. It does not hand back the solver's warm start. The
first step from a root has the real one; later steps start from an estimate, and so agree with the env to the
solver's tolerance and not bit for bit. The others need forces or places, which are read after each step.
"""

import copy
import dataclasses
import importlib
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import Any, cast

import numpy as np

from stepswarm.envs.inspection.wrappers import is_stock, read_stack
from stepswarm.envs.simulators.base import Env, EnvSimulator, Info, Options
from stepswarm.envs.simulators.families.mujoco import MujocoSimulator
from stepswarm.envs.simulators.families.mujoco_data import has_inputs, may_sleep
from stepswarm.envs.simulators.families.mujoco_tasks import TASKS, Data
from stepswarm.planner import Outcome, Root, Simulator
from stepswarm.planner.support.arrays import Floats, Integers

MOST_DEFAULT_THREADS = 8


class RolloutSimulator(EnvSimulator):
    """A state is MuJoCo's full physics (time, positions and so on), the task's fields, the warm start."""

    name = "mujoco-rollout"
    random = False
    default_budget = 2048
    reads_copies = True
    transient = ("_mujoco", "_task", "_pool", "_threads", "_data", "_twin")

    def __init__(self, env: Env) -> None:
        super().__init__(env)
        self._mujoco: Any = importlib.import_module("mujoco")
        self._physics = self._mujoco.mjtState.mjSTATE_FULLPHYSICS
        self._base = cast(Any, env.unwrapped)
        self._task = TASKS[type(self._base).__module__]
        self._model = copy.copy(self._base.model)
        self.step_seconds = float(self._base.dt)
        self._n_physics = self._mujoco.mj_stateSize(self._model, self._physics)
        self._layout: dict[str, tuple[slice, tuple[int, ...]]] = {}
        for start, names in (
            (1, ("qpos", "qvel")),
            (self._n_physics, (*self._task.fields, "qacc_warmstart")),
        ):
            for name in names:
                field = getattr(self._base.data, name)
                self._layout[name] = slice(start, start := start + field.size), field.shape
        self._size = start
        self._pool: Any = None
        self._threads: ThreadPoolExecutor | None = None
        self.use_workers(min(os.cpu_count() or 1, MOST_DEFAULT_THREADS))

    @classmethod
    def applies(cls, env: Env) -> bool:
        base: Any = env.unwrapped
        if type(base).__module__ not in TASKS or not is_stock(env, type(base)):
            return False
        # A state holds no input of the user's, such as a push or an equality that was switched on.
        return not (has_inputs(base.model, base.data) or may_sleep(sys.modules["mujoco"], base.model))

    def use_workers(self, count: int) -> None:
        self.close()
        self._data = [self._mujoco.MjData(self._model) for _ in range(count)]

    def close(self) -> None:
        if self._pool is not None:
            self._pool.close()
        if self._threads is not None:
            self._threads.shutdown()
        self._pool = self._threads = None

    def capture(self, observation: Any = None, info: Info | None = None) -> Root:
        stack = read_stack(self.env)
        base = self._base
        stack.require_reset()
        self._model = copy.copy(base.model)
        physics = np.empty(self._n_physics)
        self._mujoco.mj_getState(base.model, base.data, physics, self._physics)
        fields = [getattr(base.data, name).ravel() for name in self._task.fields]
        state = np.concatenate([physics, *fields, base.data.qacc_warmstart])[None]
        return Root(state, stack.steps_left, stack.elapsed, observation=observation)

    def observe(self, states: Floats) -> list[Any]:
        return list(self._task.see(self._base, self._read(states)))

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
        twin.configure(Options(sees="state"))  # A stock env has no hidden state to look for.
        return twin

    def advance(self, states: Floats, actions: Floats, lengths: Integers, noise: Floats) -> Outcome:
        self.check_batch(states, (self._size,), actions, lengths, noise)
        states = states.copy()
        rewards = np.zeros(noise.shape)
        steps = np.zeros(len(states), dtype=np.int64)
        ended = np.zeros(len(states), dtype=np.bool_)
        # One env step a call, so that no walker is simulated past its ending.
        for step in range(len(actions)):
            moving = np.flatnonzero((step < lengths) & ~ended)
            if len(moving) == 0:
                break
            before = states[moving]
            controls = actions[step, moving]
            states[moving] = after = (self._step if self._task.fields else self._roll)(before, controls)
            rewards[step, moving], ended[moving] = self._task.judge(
                self._base, self._read(before), self._read(after), controls
            )
            steps[moving] += 1
        return Outcome(states, rewards, steps, ended, self._task.see(self._base, self._read(states)))

    def _read(self, states: Floats) -> Data:
        return {name: states[:, part].reshape(-1, *shape) for name, (part, shape) in self._layout.items()}

    def _roll(self, states: Floats, controls: Floats) -> Floats:
        model = self._model
        speeds = self._layout["qvel"][0]
        if self._pool is None:
            threads = len(self._data) if len(self._data) > 1 else 0
            self._pool = importlib.import_module("mujoco.rollout").Rollout(nthread=threads)
        physics = states[:, : self._n_physics].copy()
        warm_start = states[:, self._n_physics :].copy()
        held = controls[:, None].repeat(self._base.frame_skip, axis=1)
        track = self._pool.rollout(model, self._data, physics, held, initial_warmstart=warm_start)[0]
        before = track[:, -2] if track.shape[1] > 1 else physics
        return np.hstack([track[:, -1], (track[:, -1, speeds] - before[:, speeds]) / model.opt.timestep])

    def _step(self, states: Floats, controls: Floats) -> Floats:
        mujoco = self._mujoco
        model = self._model
        after = np.empty_like(states)
        frames = self._base.frame_skip
        n_physics = self._n_physics
        walkers = iter(range(len(states)))

        def work(data: Any) -> None:
            data.eq_active[:] = model.eq_active0
            control = data.ctrl
            warm_start = data.qacc_warmstart
            fields = [*(getattr(data, name).reshape(-1) for name in self._task.fields), warm_start]
            for walker in walkers:
                mujoco.mj_setState(model, data, states[walker, :n_physics], self._physics)
                control[:], warm_start[:] = controls[walker], states[walker, -len(warm_start) :]
                mujoco.mj_step(model, data, frames)
                mujoco.mj_rnePostConstraint(model, data)
                mujoco.mj_getState(model, data, after[walker, :n_physics], self._physics)
                np.concatenate(fields, out=after[walker, n_physics:])

        if len(self._data) == 1 or len(states) == 1:
            work(self._data[0])
        else:
            self._threads = self._threads or ThreadPoolExecutor(len(self._data))
            list(self._threads.map(work, self._data))
        return after
