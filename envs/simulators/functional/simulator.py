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
from stepswarm.envs.simulators.hidden.belief import MOST_LATENTS, Belief
from stepswarm.envs.simulators.hidden.report import Report, Reporter
from stepswarm.planner import Outcome, Root
from stepswarm.planner.simulation.actions import ARRAY_SPACES
from stepswarm.planner.support.arrays import Floats, Integers, States

if TYPE_CHECKING:
    from stepswarm.envs.simulators.functional.device import Device
    from stepswarm.envs.simulators.functional.probe import JaxProbe

N_PARTICLES = 256  # Draws from a belief, in one decision.
# By env: the sources of its functions, and their program.
_PROGRAMS: weakref.WeakKeyDictionary[Env, tuple[list[Any], Any]] = weakref.WeakKeyDictionary()


class JaxSimulator(EnvSimulator):
    """A state is a handle in a `Pool`."""

    name = "jax"
    random = False
    transient = ("_device", "_probe", "_belief", "_system")
    _device: "Device"
    _probe: "JaxProbe"
    _belief: Belief

    def __init__(self, env: Env) -> None:
        super().__init__(env)
        self._system: System | None = None
        self._reporter = Reporter()
        self._hidden: dict[str, str] = {}
        self._has_particles = False
        self._steps = 0  # Those for the belief that have not been reported.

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
        return self._hidden

    def _read(
        self, observation: Any, info: Info | None, budget: int
    ) -> tuple[System, Any, int | None, int | None]:
        """The env now, its state as (words,), its time, and the steps left. The belief follows it."""
        from stepswarm.envs.simulators.functional.device import Device
        from stepswarm.envs.simulators.functional.probe import JaxProbe
        from stepswarm.envs.simulators.functional.program import Program, shared

        base = self.env.unwrapped
        stack = read_stack(self.env)
        reader = reader_of(self.env)
        if reader is None:
            raise SimulatorError("the env's step is no longer its pure JAX function")
        system = reader(base)
        before = self._system
        stack.require_reset(system.state is not None)
        sources, program = _PROGRAMS.get(base, ([], None))
        is_same = len(sources) == len(system.sources) and all(map(operator.is_, sources, system.sources))
        if not is_same or program.cost_names != self.options.costs:
            program = shared(Program(system, self.codec.space, self.options.costs))
            _PROGRAMS[base] = system.sources, program
        if (
            before is None
            or program is not self._device.program
            or system.parameters is not before.parameters
        ):
            pool = self._device.pool if before and program is self._device.program else None
            self.learning_helps = not program.is_picture
            self._device = Device(program, program.parameters(system), program.is_picture, pool)
            self.state_bytes = max(2048, self._device.pool.words[0].nbytes)
            self._probe = JaxProbe(program, self.codec, system)
            self._belief = Belief(self._probe, self.options)
        self._system = system
        words = program.words(system.state, observation)
        elapsed = stack.elapsed if system.elapsed is None else int(system.elapsed)
        limits = [stack.steps_left]
        limits += [] if system.limit is None else [max(0, int(system.limit) - (elapsed or 0))]
        steps_left = min((each for each in limits if each is not None), default=None)
        if self.options.sees != "state" and steps_left != 0:
            if observation is None and not program.has_noisy_observation:
                (observation,) = self._device.observe(self._device.pool.put(words[None]))
            report = self._reporter.report(self.env, observation, info)
            self._follow(words, report._replace(elapsed=elapsed, steps_left=steps_left), budget)
        self.random = program.is_random or self._has_particles
        return system, words, elapsed, steps_left

    def _follow(self, words: Any, report: Report, budget: int) -> None:
        probe = self._probe
        before = self._probe.steps
        probe.words = words
        if not self.shows_player(self.env):
            report = report._replace(observation=None, shown={})
        self._belief.follow(report, budget)
        self._steps += probe.steps - before
        self._has_particles = self._belief.is_uncertain
        self._hidden, _, self.plans_on_belief, self.marginals, *_ = self._belief.findings()

    def verify(self, budget: int, observation: Any = None, info: Info | None = None) -> int:
        self._read(observation, info, budget)
        steps = super().verify(budget, observation, info)
        steps = steps + self._steps
        self._steps = 0
        return steps

    def capture(self, observation: Any = None, info: Info | None = None) -> Root:
        _, words, elapsed, steps_left = self._read(observation, info, self.default_budget // 4)
        state = self._put_particles() if self._has_particles else self._device.pool.put(words[None])
        device = self._device
        key = mask = None
        if self._is_keyed or device.program.has_masks:
            still = self.advance(
                state, np.zeros((1, 1, self.codec.width)), np.zeros(1, np.int64), np.zeros((1, 1))
            )
            key = None if still.keys is None else int(still.keys[0])
            mask = None if still.masks is None else read_mask(self.codec, self.observe(state)[0], None, None)
        return Root(state, steps_left, elapsed, mask, key, observation)

    def _put_particles(self) -> States:
        """A root that stands for draws from the belief. They share one future of each recorded series."""
        probe = self._probe
        particles = self._belief.particles(N_PARTICLES)
        self._device = self._device.with_parameters(probe.parameters(particles[0]))
        pool = self._device.pool
        words = np.array([probe.pack({**probe.now.snapshot, **values}) for values in particles])
        state = pool.put(words[:1])
        # As a new number, or the entry itself would hold the slot for ever.
        pool.particles[int(state.astype(np.int64)[0])] = pool.put(words)
        return state

    @property
    def _is_keyed(self) -> bool:
        return not self._has_particles and bool(self.codec.whole.all())

    def latents(self, states: States, noise: Floats) -> Floats | None:
        if not self._has_particles:
            return None
        device = self._device
        layout = device.program.layout
        numbers = [number for _, number in self._belief.latent_paths]
        words = device.pool.get(device.in_particles(states, noise))
        rows = [
            [np.zeros(1), *(np.ravel(arrays[each]) for each in numbers)]
            for arrays in map(layout.unpack, words)
        ]
        return np.nan_to_num([np.concatenate(parts)[:MOST_LATENTS] for parts in rows])

    def advance(self, states: States, actions: Floats, lengths: Integers, noise: Floats) -> Outcome:
        self.check_batch(states, (), actions, lengths, noise)
        outcome = self._device.advance(states, actions, lengths, noise)
        if outcome.masks is not None:
            outcome.ended[:] |= (outcome.steps > 0) & ~self.codec.has_action(outcome.masks)
        return outcome if self._is_keyed else outcome._replace(keys=None)

    def observe(self, states: States) -> list[Any]:
        return self._device.observe(states)

    def difference(self, expected: States, found: States) -> str | None:
        layout = self._device.program.layout
        margin = max(ROUNDING, self.options.tolerance)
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
        self.note_played(action)

    def note_played(self, action: Any) -> None:
        self._reporter.actions = [action]

    def note_reset(self) -> None:
        self._reporter.episode += 1
