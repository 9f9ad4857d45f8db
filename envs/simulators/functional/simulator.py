"""The simulator of a JAX env."""

import operator
import weakref
from typing import TYPE_CHECKING, Any

import gymnasium as gym
import numpy as np

from stepswarm.envs.inspection.conventions import read_mask
from stepswarm.envs.inspection.wrappers import read_stack
from stepswarm.envs.simulators.base import ROUNDING, Env, EnvSimulator, Info, SimulatorError
from stepswarm.envs.simulators.functional.systems import System, is_converter, reader_of
from stepswarm.planner import Outcome, Root
from stepswarm.planner.simulation.actions import ARRAY_SPACES
from stepswarm.planner.support.arrays import Floats, Integers, States

if TYPE_CHECKING:
    from stepswarm.envs.simulators.functional.device import Device
    from stepswarm.envs.simulators.functional.secrets import Secrets

# By env: the sources of its functions, and their program.
_PROGRAMS: weakref.WeakKeyDictionary[Env, tuple[list[Any], Any]] = weakref.WeakKeyDictionary()


class JaxSimulator(EnvSimulator):
    """A state is a handle in a `Pool`."""

    name = "jax"
    random = False
    transient = ("_device", "_secrets", "_system", "_last")
    _device: "Device"

    def __init__(self, env: Env) -> None:
        super().__init__(env)
        self._secrets: Secrets | None = None
        self._last: tuple[Any, int | None] | None = None  # The last root's words, and its time.
        self._advised: Floats | None = None
        self._system: System | None = None
        self._steps = 0  # Those for secrets that have not been reported.

    @classmethod
    def applies(cls, env: Env) -> bool:
        return reader_of(env) is not None and isinstance(
            env.action_space, (gym.spaces.Discrete, *ARRAY_SPACES)
        )

    @classmethod
    def shows_player(cls, env: Env) -> bool:
        return all(map(is_converter, read_stack(env, whole=True).simulated[:-1]))

    @property
    def hidden(self) -> dict[str, str]:
        names = [] if self._secrets is None else self._secrets.names
        return dict.fromkeys(names, "drawn at reset and not shown, so drawn anew")

    def _read(self) -> tuple[System, Any, int | None]:
        """The env as it is now, its state as (words,), and its time. Secrets are brought up to date."""
        from stepswarm.envs.simulators.functional.device import Device
        from stepswarm.envs.simulators.functional.program import Program, shared
        from stepswarm.envs.simulators.functional.secrets import Secrets

        base, stack, reader = self.env.unwrapped, read_stack(self.env), reader_of(self.env)
        if reader is None:
            raise SimulatorError("the env's step is no longer its pure JAX function")
        system, before = reader(base), self._system
        stack.require_reset(system.state is not None)
        sources, program = _PROGRAMS.get(base, ([], None))
        if len(sources) != len(system.sources) or not all(map(operator.is_, sources, system.sources)):
            program = shared(Program(system, self.codec.space))
            _PROGRAMS[base] = system.sources, program
        if (
            before is None
            or program is not self._device.program
            or system.parameters is not before.parameters
        ):
            parameters, is_same = program.parameters(system), before and program is self._device.program
            secrets = None if self.options.sees == "state" else Secrets(program, self.codec, parameters)
            self._steps += 0 if secrets is None else secrets.steps
            self._secrets, self._last = secrets if secrets and len(secrets.places) else None, None
            pool = self._device.pool if is_same else None
            self.learning_helps = not program.is_picture
            self._device = Device(program, parameters, program.is_picture and self._secrets is None, pool)
            self.random = program.is_random or self._secrets is not None
            self.state_bytes = max(2048, self._device.pool.words[0].nbytes)
        self._system, words = system, program.words(system.state)
        elapsed = stack.elapsed if system.elapsed is None else int(system.elapsed)
        if self._secrets is not None:
            self._follow(self._secrets, words, elapsed)
        return system, words, elapsed

    def _follow(self, secrets: "Secrets", words: Any, elapsed: int | None) -> None:
        last, self._last, before = self._last, (words, elapsed), secrets.steps
        if last is not None and last[1] == elapsed and np.array_equal(last[0], words):
            return
        # With no clock, a new episode shows in that the secrets are others.
        is_new = last is None or (
            (last[0] != words)[secrets.places].any()
            if elapsed is None or last[1] is None
            else elapsed <= last[1]
        )
        if is_new:
            secrets.begin(words)
        secrets.follow(words, last and last[0], None if is_new else self._advised)
        self._steps += secrets.steps - before

    def verify(self, budget: int, observation: Any = None, info: Info | None = None) -> int:
        steps = super().verify(budget, observation, info)
        if self._secrets is not None or self._system is None:
            self._read()
        steps, self._steps = steps + self._steps, 0
        return steps

    def capture(self, observation: Any = None, info: Info | None = None) -> Root:
        (system, words, elapsed), secrets, device = self._read(), self._secrets, self._device
        if device.program.keeps_observation:
            words = device.program.words(system.state, observation)
        if secrets is None:
            state = device.pool.put(words[None])
        else:
            worlds = secrets.worlds(words)
            state = device.pool.put(worlds[:1])
            # As a new number, or the entry itself would hold the slot for ever.
            device.pool.worlds[int(state.astype(np.int64)[0])] = device.pool.put(worlds)
        limits = [read_stack(self.env).steps_left]
        limits += [] if system.limit is None else [max(0, int(system.limit) - (elapsed or 0))]
        steps_left = min((each for each in limits if each is not None), default=None)
        key = mask = None
        if self._is_keyed or device.program.has_masks:
            still = self.advance(
                state, np.zeros((1, 1, self.codec.width)), np.zeros(1, np.int64), np.zeros((1, 1))
            )
            key = None if still.keys is None else int(still.keys[0])
            mask = None if still.masks is None else read_mask(self.codec, self.observe(state)[0], None, None)
        return Root(state, steps_left, elapsed, mask, key, observation)

    @property
    def _is_keyed(self) -> bool:
        return self._secrets is None and bool(self.codec.whole.all())

    def advance(self, states: States, actions: Floats, lengths: Integers, noise: Floats) -> Outcome:
        self.check_batch(states, (), actions, lengths, noise)
        outcome = self._device.advance(states, actions, lengths, noise)
        if outcome.masks is not None:
            outcome.ended[:] |= (outcome.steps > 0) & ~self.codec.has_action(outcome.masks)
        return outcome if self._is_keyed else outcome._replace(keys=None)

    def observe(self, states: States) -> list[Any]:
        return self._device.observe(states)

    def difference(self, expected: States, found: States) -> str | None:
        layout, margin = self._device.program.layout, max(ROUNDING, self.options.tolerance)
        rows = self._device.pool.get(np.concatenate([expected, found]))
        for owner in np.unique(layout.owners[rows[0] != rows[1]]):
            if self._device.program.keeps_observation and not layout.names[owner].startswith(".env_state"):
                continue  # A root has its observation only if the caller gave it.
            first, second = (layout.unpack(row)[owner] for row in rows)
            allowed = margin * (first.dtype.kind == "f")
            if not np.allclose(first, second, allowed, allowed, equal_nan=True):
                return f"state{layout.names[owner]} is {second.tolist()!s:.200}, not {first.tolist()!s:.200}"
        return None

    def advised(self, action: Any) -> None:
        self._advised = self.codec.encode(action)
