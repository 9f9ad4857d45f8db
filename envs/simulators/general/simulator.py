"""The general simulator."""

import dataclasses
from typing import Any

import numpy as np

from stepswarm.envs.simulators.base import Env, EnvSimulator, Info, SimulatorError, StaleRoot
from stepswarm.envs.simulators.general.engine import Engine, HookedEngine
from stepswarm.envs.simulators.general.features import stack_features
from stepswarm.envs.simulators.general.keys import Keys
from stepswarm.envs.simulators.general.replica import Place, Snapshot
from stepswarm.envs.simulators.general.stepper import Job, Move, Stepper, Transition
from stepswarm.envs.simulators.general.verification import STEPS_PER_TRANSITION, verify
from stepswarm.envs.simulators.general.workers import Workers, can_fork
from stepswarm.envs.simulators.wrappers import read_stack
from stepswarm.planner import Outcome, Root
from stepswarm.planner.arrays import Floats, Integers, States

CHECKED_STEPS = 24


class GeneralSimulator(EnvSimulator):
    """Steps a private copy of the env, wrappers included. A state is a `Snapshot`.

    Attributes:
        engine_class: A subclass for a family of envs names its engine here.
    """

    engine_class: type[Engine] = Engine

    def __init__(self, env: Env) -> None:
        super().__init__(env)
        engine = self.engine_class(env)
        self.name, self.exact, self.default_budget = engine.name, engine.exact, engine.default_budget
        self.random, self.luck_matters, self.step_seconds = False, engine.luck_matters, engine.step_seconds
        self._stepper = Stepper(env, engine, self.codec)
        self._keys = Keys(self._stepper)
        self._keyed = engine.repeats and bool(self.codec.whole.all())
        self._last_reading = 0
        self._n_workers = 1
        self._workers: Workers | None = None

    @classmethod
    def applies(cls, env: Env) -> bool:
        return cls.engine_class.applies(env)

    def verify(self, budget: int, observation: Any = None, info: Info | None = None) -> int:
        stepper, keys, before = self._stepper, self._keys, self._stepper.steps
        stack = read_stack(self.env)
        stack.require_reset(stepper.engine.is_reset(self.env.unwrapped))
        if stack.steps_left == 0:
            return 0
        if keys.clocks:
            # A new episode may have another time limit, and so may one that outlives its limit.
            live = [vars(layer) for layer in stack.simulated]
            self._verified = keys.clocks[0].read(live) >= self._last_reading and keys.steps_left(live) != 0
        if not self._verified:
            transitions = verify(stepper, info, min(CHECKED_STEPS, budget // STEPS_PER_TRANSITION))
            if self._keyed:
                with stepper.dice.batch(0.0):
                    keys.find_clocks(transitions, budget - (stepper.steps - before))
        elif keys.clocks:
            with stepper.dice.batch(0.0):
                keys.audit(budget)
        self._verified, self.random = True, bool(stepper.dice.used)
        return stepper.steps - before

    def capture(self, observation: Any = None, info: Info | None = None) -> Root:
        stack, stepper, keys = read_stack(self.env), self._stepper, self._keys
        if not self._verified:
            self.verify(self.default_budget // 4, observation, info)
        root = stepper.replicate().root
        mask = stepper.root_mask(root.replica, info) if stepper.masked or info is not None else None
        if stepper.masked and mask is None:
            if info is None:
                raise SimulatorError(
                    "the env reports action masks: call act(obs, info), so that they are obeyed"
                )
            mask = np.ones(self.codec.n_choices, dtype=np.bool_)
        stepper.masked = mask is not None

        limits = (stack.steps_left, keys.steps_left(root.attributes))
        steps_left, elapsed = (
            min((limit for limit in limits if limit is not None), default=None),
            stack.elapsed,
        )
        if keys.clocks:
            self._last_reading = keys.clocks[0].read(root.attributes)
            elapsed = self._last_reading if elapsed is None else elapsed
        key = keys.of(root) if self._keyed else None
        return Root(np.array([root]), steps_left, elapsed, mask, key, observation)

    def renew(self, root: Root) -> Root:
        info: Info | None = None if root.mask is None and not self._stepper.masked else {}
        fresh = self.capture(root.observation, info)
        if root.state[0].view is not None or fresh.elapsed != root.elapsed:
            raise SimulatorError(
                "a step has changed what the simulator took for a constant, and the env is no longer in the "
                "state to start from. Start again from the env's present state."
            )
        return fresh if root.mask is None else dataclasses.replace(fresh, mask=root.mask)

    def observe(self, states: States) -> list[Any]:
        return [snapshot.view for snapshot in states]

    def advance(self, states: States, actions: Floats, lengths: Integers, noise: Floats) -> Outcome:
        self.check_batch(states, (), actions, lengths, noise)
        stepper, (n_steps, count) = self._stepper, noise.shape
        steps_before, was_masked = stepper.steps, stepper.masked
        decoded = self.codec.decode_all(actions.swapaxes(0, 1).reshape(count * n_steps, -1))
        draws, moving = noise.T.tolist(), np.flatnonzero(lengths > 0).tolist()
        jobs = [
            (states[walker], decoded[walker * n_steps : walker * n_steps + length], draws[walker][:length])
            for walker, length in zip(moving, lengths[moving].tolist(), strict=True)
        ]
        results, changed = self._run(jobs)
        self.random = bool(stepper.dice.used)
        if stepper.masked != was_masked:
            raise StaleRoot("the env has begun to report action masks", stepper.steps - steps_before)
        if changed:
            stepper.changing.update(changed)
            raise StaleRoot(
                f"a step has changed {changed[0][1]!r}, taken for a constant", stepper.steps - steps_before
            )

        keyed = self._keyed and n_steps == 1
        states, rewards, features = states.copy(), [[0.0] * n_steps] * count, [None] * count
        steps, ended, keys = [0] * count, [False] * count, [0] * count
        masks = np.ones((count, self.codec.n_choices), dtype=np.bool_) if stepper.masked else None
        for walker, job, (move, snapshot) in zip(moving, jobs, results, strict=True):
            steps[walker] = taken = len(move.rewards)
            states[walker], features[walker], snapshot.view = snapshot, move.features, move.features
            rewards[walker] = move.rewards + [0.0] * (n_steps - taken)
            # The root's `steps_left` already stands for a clock that runs out, so that is not an ending.
            ended[walker] = move.terminated or (
                move.truncated and self._keys.steps_left(snapshot.attributes) != 0
            )
            if masks is not None and move.mask is not None:
                masks[walker] = move.mask
            if keyed and not ended[walker]:
                keys[walker] = self._keys.of(snapshot)
            if keyed:
                self._keys.notice(Transition(job[0], job[1][0], job[2][0], move, snapshot))
        arrays = np.array(rewards).T.copy(), np.array(steps), np.array(ended), stack_features(features)
        return Outcome(states, *arrays, np.array(keys) if keyed else None, masks)

    def advised(self, action: Any) -> None:
        self._stepper.engine.advised(action)

    def use_workers(self, count: int) -> None:
        if count > 1 and not can_fork():
            raise ValueError("workers above 1 needs a system that can fork, such as Linux or macOS")
        self._n_workers = count

    def close(self) -> None:
        if self._workers is not None:
            self._workers.close()
            self._workers = None

    def _run(self, jobs: list[Job]) -> tuple[list[tuple[Move, Snapshot]], list[Place]]:
        replicas = {snapshot.replica for snapshot, _, _ in jobs}
        if self._n_workers == 1 or len(replicas) != 1 or len(jobs) == 1:
            return self._stepper.run(jobs)
        (replica,) = replicas
        if self._workers is None or not self._workers.adopt(replica):
            self.close()
            self._workers = Workers(self._stepper, replica, self._n_workers)
        return self._workers.run(jobs)


class HookedSimulator(GeneralSimulator):
    engine_class = HookedEngine
