"""A compiled step, with the parameters that it now runs on."""

from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np
import xxhash

from stepswarm.envs.inspection.wrappers import Stack
from stepswarm.envs.simulators.compiled.native import assembly, loading
from stepswarm.envs.simulators.compiled.native.kernel import KernelWriter
from stepswarm.envs.simulators.compiled.symbolic import layouts
from stepswarm.envs.simulators.compiled.symbolic.graph import evaluate
from stepswarm.envs.simulators.compiled.symbolic.values import Unsupported
from stepswarm.envs.simulators.compiled.tracing.early import CallInChild
from stepswarm.envs.simulators.compiled.tracing.inputs import Reader
from stepswarm.envs.simulators.compiled.tracing.program import Program, trace
from stepswarm.envs.simulators.hidden.belief import MOST_LATENTS
from stepswarm.planner import Outcome
from stepswarm.planner.simulation.actions import ActionCodec
from stepswarm.planner.simulation.compiled import CompiledSimulator
from stepswarm.planner.support.arrays import Floats, Integers, States

FARTHEST_LIMIT = 2**16  # Steps. An env's own time limit that is further off is not yet seen.
MOST_PARTICLE_NUMBERS = 2**24
_RECENT = deque[tuple[Program, int, int]](maxlen=32)  # Each with its number of particles, and its address.
# For a reader: some places in its parameters; and by particle, the parameters there and the state's rows.
RootParticles = Callable[[Reader], tuple[Integers, Floats, Floats]]


class StepFailed(Exception):
    """A compiled step has met something that only Python can go on from, such as an error."""


class CompiledStep(CompiledSimulator):
    """A state is a row of numbers. It runs on the parameters that `read` last saw.

    Attributes:
        digest: Of those.
    """

    name = "compiled"

    checks_masks = True

    def __init__(self, program: Program, n_particles: int, address: int) -> None:
        self.program = program
        self.codec = program.codec
        self.n_particles = n_particles
        self._address = address
        self.kernel = loading.run
        self.step_nanoseconds = program.step_nanoseconds
        self.n_features = len(program.shown)
        self.n_rows = len(program.rows) + (n_particles > 1)
        self.cost_rows = program.cost_rows
        self.gives_masks = bool(program.masks)
        self.gives_keys = program.key is not None and n_particles == 1
        self._notes = np.zeros(assembly.LOG + assembly.MOST_LOGGED)
        self._memory = np.zeros(0)
        self.digest = b""
        self._limit: tuple[Floats, Floats, int | None] | None = None
        self._latent_places: Integers | None = None

    def __reduce__(self) -> Any:
        """Machine code has an address only in one process, so a pickled simulator compiles again."""
        return type(None), ()

    def __deepcopy__(self, memo: Any) -> "CompiledStep":
        twin = self.__copy__()
        twin._notes = self._notes.copy()
        twin._memory = self._memory.copy()
        return twin

    def __copy__(self) -> "CompiledStep":
        twin = object.__new__(CompiledStep)
        vars(twin).update(vars(self))
        return twin

    @classmethod
    def of(
        cls,
        stack: Stack,
        codec: ActionCodec,
        n_particles: int,
        particles: RootParticles | None,
        cost_names: tuple[str, ...],
        child: CallInChild,
    ) -> tuple["CompiledStep", Floats]:
        """The step of an env, and its state. Raises `Unsupported`."""
        for program, n_compiled, address in list(_RECENT):
            if (
                n_compiled == n_particles
                and program.cost_names == cost_names
                and program.codec.space == codec.space
                and program.codec.describes(codec.space)
            ):
                try:
                    return (step := cls(program, n_particles, address)), step.read(stack, particles)
                except layouts.Mismatch:
                    continue
        program = trace(stack, codec, cost_names, child)
        if n_particles > 1 and n_particles * program.reader.size > MOST_PARTICLE_NUMBERS:
            raise Unsupported("its secrets lie among too many numbers", "keep only the data of one episode")
        if loading.size_of(text := KernelWriter(program, n_particles).assembly()) > loading.MOST_INSTRUCTIONS:
            raise Unsupported("The step is too long", "let it work on fewer numbers")
        try:
            address = loading.load(text, type(stack.layers[-1]).__name__)
        except RuntimeError as error:
            raise Unsupported(f"LLVM has failed on it ({error!s:.200})", "try another machine") from error
        try:
            state = (step := cls(program, n_particles, address)).read(stack, particles)
        except layouts.Mismatch as error:
            raise Unsupported(
                str(error) or "its hidden state has several forms", "give each attribute its own array"
            ) from None
        _RECENT.appendleft((program, n_particles, address))
        return step, state

    @property
    def model(self) -> Any:
        return loading.as_model(self._address, self._memory, self._notes)

    def twin(self) -> "CompiledStep":
        """The same step, with parameters of its own."""
        return CompiledStep(self.program, self.n_particles, self._address)

    def state_of(self, rows: list[Any]) -> Floats:
        """(1, rows) for the rows that the reader gives. Those that only a step would show are NaN."""
        state = np.full((1, self.n_rows), np.nan)
        state[0, : len(rows)] = rows
        return state

    def read(self, stack: Stack, particles: RootParticles | None = None) -> Floats:
        """Take on the parameters of `stack`, and return the state (1, rows). Raises `Mismatch`.

        With `particles`, all that the env holds comes from those, so that none of its hidden state is left.
        """
        program = self.program
        try:
            memory, rows = program.reader.read(stack)
            state = self.state_of(rows)
            if self.n_particles > 1:
                each_particle = np.tile(np.concatenate([memory, rows]), (self.n_particles, 1))
                if particles is not None:
                    places, parameters, starts = particles(program.reader)
                    each_particle[:, places] = parameters
                    each_particle[:, len(memory) :] = starts
                    state = self.state_of(list(starts[0]))
                memory = each_particle.ravel()
                state[0, -1] = -1
        except (LookupError, OverflowError, TypeError) as error:
            raise layouts.Mismatch from error
        if (digest := xxhash.xxh3_128_digest(memory.data)) != self.digest:
            for particle in memory.reshape(self.n_particles, -1):
                if any(evaluate(node, particle) != value for node, value in program.pins.items()):
                    raise layouts.Mismatch
            self.random = self.n_particles > 1 or any(evaluate(node, memory) for node in program.chances)
            # States get other keys under other parameters.
            memory[0] = int.from_bytes(digest[:6]) ^ self._address
            self.digest = digest
            self._memory = memory
            self._limit = None
        return state

    def latents(self, states: States, noise: Floats) -> Floats | None:
        if self.n_particles == 1:
            return None
        each_particle = self._memory.reshape(self.n_particles, -1)
        size = self.program.reader.size
        if self._latent_places is None:
            # Any row may come to be hidden. The first parameter is only a mark.
            varying = 1 + np.flatnonzero(np.ptp(each_particle[:, 1:], axis=0))
            wanted = dict.fromkeys([*varying[varying >= size], *range(size, each_particle.shape[1])])
            rows = list(wanted)[: max(MOST_LATENTS // 2, MOST_LATENTS - len(varying[varying < size]))]
            self._latent_places = np.array([*rows, *varying[varying < size]][:MOST_LATENTS], np.int64)
        places = self._latent_places
        is_root = states[:, -1] < 0
        particles = np.where(is_root, noise * self.n_particles, states[:, -1]).astype(np.int64)
        found = each_particle[:, places][particles]
        found[np.ix_(~is_root, places >= size)] = states[np.ix_(~is_root, places[places >= size] - size)]
        return np.asarray(np.nan_to_num(found).clip(-1e30, 1e30))

    def steps_left(self, state: Floats) -> int | None:
        """Until the env's own counters truncate its episode."""
        program = self.program
        clocks = self.program.clocks
        if not clocks:
            return None
        now = state[0, list(clocks)]
        if self._limit is not None:
            start, ticks, left = self._limit
            passed = round(float((now[0] - start[0]) / ticks[0])) if ticks[0] else 0
            if 0 <= passed < (left or FARTHEST_LIMIT // 2) and (start + passed * ticks == now).all():
                return left and left - passed
        ticks = np.array([evaluate(tick, self._memory) for tick in clocks.values()])
        # Added up one by one, as the env does.
        readings = np.vstack([now, np.tile(ticks, (FARTHEST_LIMIT, 1))]).cumsum(axis=0)
        given = {
            program.truncated.graph.node("state", (), row): readings[:, place]
            for place, row in enumerate(clocks)
        }
        truncates = np.broadcast_to(evaluate(program.truncated, self._memory, given), len(readings))
        self._limit = now, ticks, int(truncates.argmax()) + 1 if truncates.any() else None
        return self._limit[2]

    def check_states(self, states: States) -> None:
        if states.shape[1:] != (self.n_rows,):
            raise ValueError(f"a compiled state has shape ({self.n_rows},), not {states.shape[1:]}")

    def check_actions(self, actions: Floats) -> None:
        # The graph takes a whole action to be in its range.
        if not self.codec.is_in_range(actions):
            raise ValueError(f"an action is outside {self.codec.space}")

    def with_costs(self, outcome: Outcome) -> Outcome:
        rows = self.cost_rows
        return outcome if rows is None else outcome._replace(costs=outcome.states[:, rows])

    def failure(self) -> str | None:
        """What has gone wrong in a step since the last call, if anything."""
        code = int(self._notes[assembly.FAULT])
        self._notes[assembly.FAULT] = 0
        return self.program.failures[code - 1] if code else None

    def key(self, state: Floats) -> int:
        keys = self.describe(state).keys
        assert keys is not None
        return int(keys[0])

    def elapsed(self, state: Floats) -> int | None:
        """Steps, as the env's own first counter has them."""
        if self._limit is None or not (tick := self._limit[1][0]):
            return None
        return round(float(state[0, next(iter(self.program.clocks))] / tick))

    def describe(self, states: Floats) -> Outcome:
        """The features, keys and masks of `states`, with no step taken."""
        count = len(states)
        return self.advance(
            states, np.zeros((0, count, self.codec.width)), np.zeros(count, np.int64), np.zeros((0, count))
        )

    def observe(self, states: States) -> list[Any]:
        layout = self.program.layout
        if layout is None:
            return [None] * len(states)
        # At a root, what only a step would have shown is unknown.
        rows = self.describe(states).features
        form = layout.forms[0]
        if len(layout.forms) == 1 and form.kind == layouts.ARRAY and not np.isnan(rows).any():
            return list(rows.astype(form.type, order="C").reshape(len(rows), *form.detail))
        return [None if np.isnan(row).any() else layouts.build(layout, row) for row in rows]

    def step_logged(self, state: Floats, action: Floats, noise: float) -> tuple[Outcome, list[float]]:
        """One step from `state` (1, rows), and the uniform numbers that it drew, in order."""
        notes = self._notes
        notes[assembly.IS_LOGGING] = 1
        notes[assembly.N_LOGGED] = 0
        try:
            outcome = self.advance(state, action[None, None], np.ones(1, np.int64), np.full((1, 1), noise))
        finally:
            notes[assembly.IS_LOGGING] = 0
        if failure := self.failure():
            raise StepFailed(failure)
        return self.with_costs(outcome), notes[assembly.LOG :][: int(notes[assembly.N_LOGGED])].tolist()
