"""The simulator for an ordinary env: its own step, compiled; or where that cannot be, a copy."""

import copy
import dataclasses
import functools
from contextlib import closing
from typing import Any, Self

import numpy as np

from stepswarm.envs.inspection.conventions import MASK_ATTRIBUTES, mask_source, read_mask
from stepswarm.envs.inspection.reach import Reach
from stepswarm.envs.inspection.wrappers import Stack, read_stack
from stepswarm.envs.simulators.base import (
    Env,
    EnvSimulator,
    Info,
    Options,
    SimulatorError,
    StaleRoot,
    is_check_due,
)
from stepswarm.envs.simulators.compiled import copies
from stepswarm.envs.simulators.compiled.checking import Checker
from stepswarm.envs.simulators.compiled.step import CompiledStep, RootParticles, StepFailed
from stepswarm.envs.simulators.compiled.symbolic.layouts import Mismatch
from stepswarm.envs.simulators.compiled.symbolic.values import Unsupported
from stepswarm.envs.simulators.compiled.symbolic.work import TooMuchWork
from stepswarm.envs.simulators.compiled.tracing.inputs import INSTANCE, Reader
from stepswarm.envs.simulators.compiled.tracing.tabulating import NotConstant
from stepswarm.envs.simulators.copy import proxies
from stepswarm.envs.simulators.copy.engine import Engine
from stepswarm.envs.simulators.general import GeneralSimulator
from stepswarm.envs.simulators.hidden.constructor import CHANCE
from stepswarm.envs.simulators.isolation.child import ChildLost
from stepswarm.envs.simulators.isolation.mirror import digest_of
from stepswarm.envs.simulators.isolation.remote import Remote
from stepswarm.envs.simulators.starts import Reset, starts_of
from stepswarm.planner import Outcome, Root, Simulator
from stepswarm.planner.simulation.simulator import Starts
from stepswarm.planner.support.arrays import Floats, Integers, States

FIRST_CHECK, LATER_CHECK = 192, 16  # Steps compared with the copy.
LEARNING_BUDGET = 2**16  # Under noise, where each action needs many rollouts.
MOST_PARTICLES, FEWEST_PARTICLES = 256, 8  # Draws from a belief, in one decision.
PARTICLE_NUMBERS = 2**21  # The parameters of all those together, which are read anew at each decision.
WIDEST = 8  # With no noise, each number of an action gets a budget of its own, up to so many.
COMPILATIONS, DECISIONS_A_COMPILATION = 4, 50  # An env that needs more is copied.


class CompilingSimulator(GeneralSimulator):
    """A state is a row of numbers while the step is compiled, and a `Handle` once it is copied."""

    transient = (*GeneralSimulator.transient, "_step", "compiled")

    def __init__(self, env: Env) -> None:
        super().__init__(env)
        self.name = CompiledStep.name
        self.default_budget = CompiledStep.default_budget
        self._step: CompiledStep | None = None
        self._checker = Checker()
        self._standing: bytes | None = None
        self._reads_masks_purely = False
        self._n_generators = 0
        self._n_decisions = self._n_compilations = self._n_changes = self._owed = 0
        self._digest = b""

    def configure(self, options: Options) -> None:
        super().configure(options)
        if options.forces_copy:
            self.give_up(f"simulator={options.simulator!r} was given.")

    def verify(self, budget: int, observation: Any = None, info: Info | None = None) -> int:
        spent = 0
        if self.not_compiled is None and not self._verified:
            spent = self._verify_first(budget, observation, info)
        elif self.not_compiled is not None or self.is_followed:
            spent = super().verify(budget, observation, info)
        self._n_decisions += 1
        if is_check_due(self._n_decisions):
            self._owed = max(self._owed, LATER_CHECK)
        return spent + self._check_step(budget - spent, observation, info)

    def _verify_first(self, budget: int, observation: Any, info: Info | None) -> int:
        """Check the copy, against which the compiled step is checked. It also finds any hidden state."""
        (stack := self._stack()).require_reset()
        try:
            self._read(stack, None)
        except Unsupported as error:
            spent = super().verify(budget, observation, info)
            self.give_up(str(error))
            return spent
        return super().verify(budget // 2, observation, info)

    def _steps_hide(self) -> bool | None:
        is_known = self.not_compiled is None and self.observes_as_player
        return self._step.program.may_hide if self._step is not None and is_known else None

    @property
    def observes_as_player(self) -> bool:
        is_built = (
            self.not_compiled is not None or self._step is None or self._step.program.layout is not None
        )
        return is_built and super().observes_as_player

    @property
    def tolerance(self) -> float:
        is_compiled = self.not_compiled is None and self._step is not None
        return max(super().tolerance, self._step.program.tolerance if self._step and is_compiled else 0.0)

    @property
    def parameters(self) -> bytes | None:
        """Under a belief they include the particles, which change at every step."""
        return None if self.hidden else self._digest

    def _stack(self) -> Stack:
        return read_stack(self.env, whole=self._engine.whole)

    def verify_again(self, budget: int, observation: Any, info: Info | None) -> int:
        if self.not_compiled is not None:
            return super().verify_again(budget, observation, info)
        self._owed = max(self._owed, LATER_CHECK * (budget > 0))
        return self._check_step(budget, observation, info)

    def _check_step(self, budget: int, observation: Any, info: Info | None) -> int:
        """Make as many of the comparisons that are due as `budget` allows."""
        if self.not_compiled is not None or not (self._owed and self._verified and budget >= 4):
            return 0
        root = self.capture(observation, info)
        if self.not_compiled is not None or self._step is None or root.steps_left == 0:
            return 0
        checker = self._checker
        before = self._checker.steps
        root = root.within(self.options.horizon)
        try:
            self._owed -= checker.check(self, self._stack(), self._step, root, self._owed, budget)
        except copies.Differs as error:
            self.give_up(f"The compiled step differs from the env's: {error}.")
        except StepFailed as error:
            self.give_up(f"{error}.")
        return checker.steps - before

    def give_up(self, reason: str) -> None:
        """Step the copy from now on. Earlier states are void."""
        if self.options.simulator == "compiled":
            raise SimulatorError(f"the env's step cannot be compiled. {reason}") from None
        self.not_compiled = reason
        self.compiled = None
        self.exact = not self.tolerance
        self.name = Engine.name
        self.default_budget = self._copy_budget
        self.step_nanoseconds = Simulator.step_nanoseconds
        self.checks_masks = False

    def capture(self, observation: Any = None, info: Info | None = None) -> Root:
        if self.not_compiled is None and not self._verified:
            self.verify(self.default_budget // 4, observation, info)
        if self.not_compiled is not None or not self._verified:
            return super().capture(observation, info)
        (stack := self._stack()).require_reset()
        copied = None
        n_changes = self._n_changes
        try:
            if not self.hidden:
                step, state = self._read(stack, None)
            # Other parameters at an episode's start may be another recorded series.
            if self.hidden or (self._n_changes > n_changes and not stack.elapsed):
                copied = super().capture(observation, info)
            if self.hidden:
                step, state = self._read(stack, self._particles())
        except Unsupported as error:
            self.give_up(str(error))
            return super().capture(observation, info)
        mask = read_mask(self.codec, observation, info, None)
        if step.gives_masks and mask is None:
            if copied is None and self._reads_masks_purely:
                mask = read_mask(self.codec, None, None, mask_source(self.env))
            if mask is None:
                mask = (copied or super().capture(observation, info)).mask
        limits = [limit for limit in (stack.steps_left, step.steps_left(state)) if limit is not None]
        elapsed = step.elapsed(state) if stack.elapsed is None else stack.elapsed
        key = step.key(state) if step.gives_keys else None
        breadth = min(self.codec.width, WIDEST)
        self.default_budget = LEARNING_BUDGET if step.random else CompiledStep.default_budget * breadth
        self.default_budget *= (
            2 if step.n_particles > 1 else 1
        )  # A belief adds to the variance of every rollout.
        self.compiled = step
        self.random = step.random
        self.step_nanoseconds = step.step_nanoseconds
        self.checks_masks = True
        step.threads = self._n_workers or 1
        self.state_bytes = 0
        return Root(state, min(limits, default=None), elapsed, mask, key, observation)

    def starts(self, seeds: list[int]) -> Starts | None:
        """If a reset changes the step's parameters, each start is a particle, and earlier states are void."""
        if self.not_compiled is not None or self._step is None:
            return super().starts(seeds)
        stack = self._stack()
        resets: list[Reset] = []

        def read(reader: Reader, count: int = self._n_particles) -> Any:
            own, places = copies.reader_of_copies(reader, tables=True)
            resets[:] = self.remote.call(
                copies.read_resets, self.setup(), own, np.resize(seeds, count).tolist()
            )
            if not resets:
                raise Unsupported("It cannot be reset", "let reset() work without options")
            return places, *(np.array([reset.state[part] for reset in resets], float) for part in range(2))

        try:
            self.compiled = step = self._read(stack, None)[0]
            reader = step.program.reader
            most = max(self._n_particles, PARTICLE_NUMBERS // reader.size)
            places, parameters, _ = read(reader, min(len(seeds), most))
            if not np.isclose(parameters, reader.read(stack)[0][places], 0, 0, equal_nan=True).all():
                self.compiled = step = self._read(stack, read)[0]
        except (Mismatch, Unsupported):
            return None
        step.random = self.random
        step.threads = self._n_workers or 1
        states = np.concatenate([step.state_of(reset.state[1]) for reset in resets])
        if step.n_particles > 1:
            states[:, -1] = np.arange(step.n_particles)
        return starts_of(states, resets)

    @property
    def _n_particles(self) -> int:
        size = 1 if self._step is None else self._step.program.reader.size
        return int(np.clip(2 ** int(np.log2(PARTICLE_NUMBERS / size)), FEWEST_PARTICLES, MOST_PARTICLES))

    def _particles(self) -> RootParticles | None:
        """What reads draws from the belief; or None, if nothing is uncertain."""
        is_uncertain, is_outside = self.remote.resume(copies.describe_particles)
        count = self._n_particles

        def read(reader: Reader) -> Any:
            own, places = copies.reader_of_copies(reader, tables=True, outside=is_outside)
            return places, *self.remote.resume(copies.read_particles, own, count)

        return read if is_uncertain else None

    def _read(self, stack: Stack, particles: RootParticles | None) -> tuple[CompiledStep, Floats]:
        step = self._step
        n_particles = 1 if particles is None else self._n_particles
        try:
            if step is None or step.n_particles != n_particles:
                raise Mismatch
            state = step.read(stack, particles)
        except Mismatch:
            self._n_compilations += step is not None and step.n_particles == n_particles
            if self._n_compilations > COMPILATIONS + self._n_decisions // DECISIONS_A_COMPILATION:
                raise Unsupported("Its sizes, texts or functions keep changing", "keep those fixed") from None
            # Early evaluation has a child of its own, which starts only if it is needed.
            with closing(Remote(self.env, Engine(self.env))) as remote, remote.held():
                child = functools.partial(_call_in_child, remote)
                step, state = CompiledStep.of(
                    stack, self.codec, n_particles, particles, self.options.costs, child
                )
            self._step = step
            self._owed = FIRST_CHECK
            self._reads_masks_purely = step.gives_masks and _reads_masks_purely(stack)
            self._n_generators = sum(read.check == INSTANCE for read in step.program.reader.reads)
        if step.program.not_shown is not None and (self.options.observes or self.hidden):
            raise step.program.not_shown
        self.exact = not self.tolerance
        if self._n_generators > 1 and _has_twins(step.program.reader, stack):
            raise Unsupported("It draws from two generators that are seeded alike", "give each its own seed")
        if step.digest is not self._digest:
            self._digest = step.digest
            self._n_changes = self._n_changes + 1
            self._owed = max(self._owed, LATER_CHECK * (self._n_changes.bit_count() == 1))
        return step, state

    def _stands_at(self, root: Root) -> bool:
        """Whether the env is still in the state that `root` was read from."""
        stack = self._stack()
        step = self._step
        if step is None or stack.elapsed not in (None, root.elapsed):
            return False
        try:
            return step.n_particles > 1 or self.difference(root.state, step.twin().read(stack)) is None
        except Mismatch:
            return False

    def renew(self, root: Root) -> Root:
        if root.state.dtype == object:
            return super().renew(root)
        if not self._stands_at(root):
            raise SimulatorError(f"{self.not_compiled} Start again from the env's present state.")
        fresh = self.capture(root.observation, None if root.mask is None else {})
        return dataclasses.replace(root, state=fresh.state, key=fresh.key)

    def exact_twin(self, root: Root) -> tuple[Simulator, Root]:
        step = self._step
        is_copy = root.state.dtype == object
        if not is_copy and (
            step is None or step.random or step.program.is_exact or not self._stands_at(root)
        ):
            return self, root
        twin = super().frozen()
        if self.options.simulator == "compiled":
            twin.options = dataclasses.replace(self.options, simulator="copy")
        twin.give_up(self.not_compiled or "Only the copy follows the env to the last bit.")
        return twin, root if is_copy else twin.renew(root)

    def advance(self, states: States, actions: Floats, lengths: Integers, noise: Floats) -> Outcome:
        if states.dtype == object:
            return super().advance(states, actions, lengths, noise)
        if self.not_compiled is not None or self._step is None or states.shape[1:] != (self._step.n_rows,):
            raise StaleRoot("the env's step has been compiled anew, or is now copied")
        outcome = self._step.advance(states, actions, lengths, noise)
        self.check_faults(outcome.steps)
        return self._step.with_costs(outcome)

    def frozen(self) -> Self:
        twin = super().frozen()
        twin._step = copy.copy(self._step)
        twin.compiled = self.compiled and twin._step
        return twin

    def check_faults(self, steps: Any = 0) -> None:
        if self._step is not None and (failure := self._step.failure()) is not None:
            self.give_up(f"{failure}.")
            raise StaleRoot(failure, int(np.sum(steps)))

    def observe(self, states: States) -> list[Any]:
        return (
            super().observe(states)
            if states.dtype == object or self._step is None
            else self._step.observe(states)
        )

    def latents(self, states: States, noise: Floats) -> Floats | None:
        if states.dtype == object or self._step is None:
            return super().latents(states, noise)
        return self._step.latents(states, noise) if self.hidden else None

    def has_changed_unseen(self) -> bool:
        """A compiled state leaves out parameters, and what steps write and never read."""
        if self.not_compiled is not None:
            return False
        before = self._standing
        self._standing = digest_of(self.env)
        return before is not None and before != self._standing

    def shown(self, states: States) -> Any:
        return super().shown(states) if states.dtype == object else None

    def difference(self, expected: States, found: States) -> str | None:
        if expected.dtype == found.dtype == object:
            return super().difference(expected, found)
        if self._step is None or (expected.dtype, expected.shape) != (found.dtype, found.shape):
            return "the state has another form"
        n_read = self._step.program.n_read
        return EnvSimulator.difference(self, expected[:, :n_read], found[:, :n_read])


def _call_in_child(remote: Remote, function: Any, *arguments: Any) -> Any:
    try:
        return remote.call(function, *arguments)
    except ChildLost as error:  # The results that it kept are gone, so no later call could be trusted.
        raise TooMuchWork from error
    except Exception as error:  # Sending or copying a library's object may fail in any way.
        raise NotConstant from error


def _reads_masks_purely(stack: Stack) -> bool:
    """Whether the env's `action_masks()` changes nothing, so that the env itself can be asked."""
    reach = Reach(stack.simulated, MASK_ATTRIBUTES)
    return not (reach.assigned or reach.modified) and CHANCE.isdisjoint(reach.names)


def _has_twins(reader: Reader, stack: Stack) -> bool:
    """Whether two of the generators that a step draws from would draw alike. A kernel's never do."""
    values = list(stack.simulated)
    generators = {}
    for read in reader.reads:
        values.append(read.key if read.step is None else read.step(values[read.parent], read.key))
        if read.check == INSTANCE:
            generators[id(values[-1])] = values[-1]
    own = getattr(stack.simulated[-1], "_np_random", None)
    return bool(proxies.groups_of_twins([*generators.values(), own]))
