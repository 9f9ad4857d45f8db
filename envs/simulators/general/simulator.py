"""The general simulator."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from stepswarm.envs.simulators.base import Env, EnvSimulator, Info, SimulatorError, StaleRoot
from stepswarm.envs.simulators.general.clocks import Clock, find_clocks
from stepswarm.envs.simulators.general.engine import Engine, HookedEngine
from stepswarm.envs.simulators.general.features import stack_features
from stepswarm.envs.simulators.general.replica import Replica, Snapshot
from stepswarm.envs.simulators.general.stepper import Stepper
from stepswarm.envs.simulators.general.verification import STEPS_PER_TRANSITION, verify
from stepswarm.envs.simulators.wrappers import read_stack
from stepswarm.planner import Outcome, Root
from stepswarm.planner.arrays import Floats, Integers, States

ENGINES: list[type[Engine]] = [HookedEngine, Engine]
CHECKED_STEPS = 24
MAX_KEYS = 2**16  # Identities remembered. One that is forgotten only looks like a new state.


class GeneralSimulator(EnvSimulator):
    """Steps a private copy of the env, wrappers included. A state is a `Snapshot`."""

    def __init__(self, env: Env) -> None:
        super().__init__(env)
        engine = next(engine for engine in ENGINES if engine.applies(env.unwrapped))()
        self.name, self.exact, self.default_budget = engine.name, engine.exact, engine.default_budget
        self.random = engine.draws
        self._stepper = Stepper(env, engine, self.codec)
        self._verified = False
        self._clocks: list[Clock] = []
        self._keys: dict[Hashable, int] = {}
        self._n_keys = 0

    def verify(self, budget: int, info: Info | None = None) -> int:
        stepper, before = self._stepper, self._stepper.steps
        if self._verified or read_stack(self.env).steps_left == 0:
            return 0
        transitions = verify(stepper, info, min(CHECKED_STEPS, budget // STEPS_PER_TRANSITION))
        if stepper.engine.repeats and self.codec.whole.all():
            self._clocks = find_clocks(stepper, transitions, budget - (stepper.steps - before))
        self._verified, self.random = True, bool(stepper.dice.used)
        return stepper.steps - before

    def capture(self, observation: Any = None, info: Info | None = None) -> Root:
        stack, stepper = read_stack(self.env), self._stepper
        replica = stepper.replicate()
        mask = stepper.root_mask(replica, info)
        if stepper.masked and mask is None:
            if info is None:
                raise SimulatorError(
                    "the env reports action masks: call act(obs, info), so that they can be obeyed"
                )
            mask = np.ones(self.codec.n_choices, dtype=np.bool_)
        elif info is None and not stepper.masked:
            mask = None
        limits = [stack.steps_left, *(clock.steps_left(replica.root) for clock in self._clocks)]
        steps_left = min((limit for limit in limits if limit is not None), default=None)
        elapsed = (
            self._clocks[0].read(replica.root) if stack.elapsed is None and self._clocks else stack.elapsed
        )
        state = np.empty(1, dtype=object)
        state[0] = replica.root
        return Root(
            state, steps_left, elapsed, mask, self._key(replica.root) if stepper.engine.repeats else None
        )

    def advance(self, states: States, actions: Floats, lengths: Integers, noise: Floats) -> Outcome:
        self.check_batch(states, (), actions, lengths, noise)
        stepper, (n_steps, count) = self._stepper, noise.shape
        steps_before, keyed = (
            stepper.steps,
            stepper.engine.repeats and n_steps == 1 and self.codec.whole.all(),
        )
        decoded = self.codec.decode_all(actions.swapaxes(0, 1).reshape(count * n_steps, -1))
        draws = noise.T.tolist()
        states, rewards = states.copy(), np.zeros((count, n_steps))
        steps, ended, keys = np.zeros(count, np.int64), np.zeros(count, np.bool_), np.zeros(count, np.int64)
        masks = np.ones((count, self.codec.n_choices if stepper.masked else 0), dtype=np.bool_)
        features: list[Any] = [None] * count
        replicas: set[Replica] = set()
        with stepper.dice.batch(draws[0][0]):
            for walker, length in enumerate(lengths.tolist()):
                if length <= 0:
                    continue
                replica, start = states[walker].replica, walker * n_steps
                replicas.add(replica)
                move = stepper.play(states[walker], decoded[start : start + length], draws[walker][:length])
                states[walker] = snapshot = replica.save()
                steps[walker] = taken = len(move.rewards)
                rewards[walker, :taken], features[walker] = move.rewards, move.features
                if move.terminated or (move.truncated and not self._out_of_time(snapshot)):
                    ended[walker] = True
                elif keyed:
                    keys[walker] = self._key(snapshot)
                if move.mask is not None:
                    if not masks.size:
                        raise StaleRoot(
                            "the env has begun to report action masks", stepper.steps - steps_before
                        )
                    masks[walker] = move.mask
        self.random = bool(stepper.dice.used)
        if changed := [place for replica in replicas for place in replica.changed_constants()]:
            stepper.changing.update(changed)
            raise StaleRoot(
                f"a step changed {changed[0][1]!r}, taken for a constant", stepper.steps - steps_before
            )
        return Outcome(
            states,
            np.ascontiguousarray(rewards.T),
            steps,
            ended,
            stack_features(features),
            keys if keyed else None,
            masks if masks.size else None,
        )

    def close(self) -> None:
        self._stepper.engine.close()

    def _out_of_time(self, snapshot: Snapshot) -> bool:
        """Whether a clock has run out. The root's `steps_left` reports that, so it is not an ending."""
        return any(clock.steps_left(snapshot) == 0 for clock in self._clocks)

    def _key(self, snapshot: Snapshot) -> int:
        if len(self._keys) >= MAX_KEYS:
            self._keys.clear()
        self._n_keys += 1
        identity = snapshot.replica.identity(snapshot, {clock.place for clock in self._clocks})
        return self._keys.setdefault(identity, self._n_keys)
