"""Reading copies of the env, which are in the child process, as a compiled step reads the env itself."""

import copy
import sys
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from stepswarm.envs.inspection.conventions import read_costs, read_mask
from stepswarm.envs.inspection.wrappers import Stack
from stepswarm.envs.simulators import hosted
from stepswarm.envs.simulators.compiled.symbolic import layouts
from stepswarm.envs.simulators.compiled.tracing import inputs
from stepswarm.envs.simulators.compiled.tracing.inputs import GENERATORS, Reader
from stepswarm.envs.simulators.copy import proxies
from stepswarm.envs.simulators.copy.buffers import LARGE_BYTES
from stepswarm.envs.simulators.copy.env_copy import EnvCopy
from stepswarm.envs.simulators.copy.stepper import Stepper, until_fresh
from stepswarm.envs.simulators.copy_simulator import CopySimulator
from stepswarm.envs.simulators.isolation.host import Host
from stepswarm.envs.simulators.isolation.transport import Namespace
from stepswarm.envs.simulators.starts import Reset, simulate_resets
from stepswarm.planner.support.arrays import Flags, Floats, Integers

Reading = tuple[Floats, list[Any]]  # Parameters, and the rows of the state.
VARYING = (inputs.NUMBER, inputs.NUMBERS, inputs.DIGEST)  # The checks of what particles may differ in.


class Differs(Exception):
    """The compiled step is not the env's."""


def reader_of_copies(reader: Reader, *, tables: bool, outside: bool = False) -> tuple[Reader, Integers]:
    """The part of `reader` that starts at the env's attributes, and where its parameters go in the whole.

    Without `tables`, large arrays are left out. With `outside`, the numbers in classes and modules are added.
    """
    numbers = {layer: layer for layer in range(len(reader.kinds))}
    reads: list[inputs.Read] = []
    places = [np.zeros(0, np.int64)]
    size = 0
    further = _leading_outside(reader) if outside else set()
    for number, read in enumerate(reader.reads, len(numbers)):
        if number in further and read.check not in VARYING:
            key = Namespace(read.key) if read.step is None and isinstance(read.key, dict) else read.key
            numbers[number] = len(reader.kinds) + len(reads)
            reads.append(inputs.Read(numbers[read.parent], read.step, key, inputs.ANY, None))
            continue
        if read.step is None or read.parent not in numbers:
            continue
        check = read.check
        detail = read.detail
        if check in (inputs.NUMBER, inputs.NUMBERS):
            kind, start, count = (*detail, 1)[:3]
            if not tables and kind is None and 8 * count > LARGE_BYTES:
                continue
            places.append(np.arange(start, start + count))
            detail = (kind, size, count)[: len(detail)]
            size += count
        elif check == inputs.DIGEST and not tables:
            continue
        elif check == inputs.ALIAS:
            check, detail = (check, numbers[detail]) if detail in numbers else (inputs.ANY, None)
        elif check == inputs.CODE:
            detail = detail[0], Namespace(detail[1])
        numbers[number] = len(reader.kinds) + len(reads)
        reads.append(read._replace(parent=numbers[read.parent], check=check, detail=detail))
    return reader._replace(reads=reads, size=size), np.concatenate(places)


def _leading_outside(reader: Reader) -> set[int]:
    """The numbers of the reads that lead from a class or a module to parameters."""
    chains: dict[int, list[int]] = {}
    found = set[int]()
    for number, read in enumerate(reader.reads, len(reader.kinds)):
        if read.step is None or read.parent in chains:
            chains[number] = [number] if read.step is None else [*chains[read.parent], number]
            if read.check in VARYING:
                found.update(chains[number])
    return found


def _read(reader: Reader, stack: Stack) -> Reading:
    try:
        return reader.read(stack)
    except (LookupError, OverflowError, TypeError) as error:
        raise layouts.Mismatch from error


def _stack_of(env_copy: EnvCopy) -> Stack:
    return Stack(env_copy.layers, env_copy.layers, [])


def read_particles(host: Host, reader: Reader, count: int) -> tuple[Floats, Floats]:
    """The parameters and the states, each (particles, numbers), of `count` draws from the belief."""
    simulator: CopySimulator = host.objects["simulator"]
    belief = simulator.belief
    probe = simulator.probe

    def attempt() -> list[Reading]:
        readings: dict[int, Reading] = {}
        particles = belief.particles(count)
        rng = belief.rng().spawn(1)[0]
        keys = list(map(id, particles) if probe.resample is None else range(count))
        with probe.working():
            for key, values in zip(keys, particles, strict=True):
                if key not in readings:
                    with probe.particle(probe.now, values, rng) as stack:
                        readings[key] = _read(reader, stack)
        return [readings[key] for key in keys]

    parameters, rows = zip(*until_fresh(attempt), strict=True)
    return np.array(parameters), np.array(rows, dtype=np.float64)


def read_resets(host: Host, setup: hosted.Setup, reader: Reader, seeds: list[int]) -> list[Reset]:
    """Simulated ones, each with a `Reading` as its state. Raises `Mismatch`."""
    main = hosted.simulator_in(host, setup).stepper
    return simulate_resets(main, seeds, lambda stack, _: _read(reader, stack))


def describe_particles(host: Host) -> tuple[bool, bool]:
    """Whether walkers need particles, and whether those differ in data outside the env."""
    belief = host.objects["simulator"].belief
    return belief.is_uncertain, any(type(path[0]) is not int for path in belief.paths)


def _replaying(real: Any, ours: Any) -> Any:
    """A subclass of the generator `real`, whose draws are made by `ours` from the numbers in `queue`."""

    def method(name: str) -> Any:
        def draw(self: Any, *arguments: Any, **keywords: Any) -> Any:
            if self.queue is None:
                return getattr(real, name)(self, *arguments, **keywords)
            # The real method judges the arguments, and the shape of the result.
            self.queue, queue = None, self.queue
            try:
                expected = getattr(real, name)(
                    self, *(copy.copy(arguments[0]),) if name == "shuffle" else arguments, **keywords
                )
            finally:
                del self.queue
            source = ours()
            source.next_uniform = lambda stream: queue.popleft()
            found = getattr(source, name)(*arguments, **keywords)
            if isinstance(expected, np.ndarray) and (expected.shape, expected.dtype) != (
                found.shape,
                found.dtype,
            ):
                raise Differs(f"{name} would draw {expected.dtype} of shape {expected.shape}")
            return found

        return draw

    names = [name for name in dir(ours) if not name.startswith("_") and hasattr(real, name)]
    return type(real.__name__, (real,), {"queue": None} | {name: method(name) for name in names})


class Stepped(NamedTuple):
    """One step of the copy.

    Attributes:
        rows: The state that it reached.
        shown: The observation's numbers.
        mask: The actions allowed next, or None.
    """

    rows: list[Any]
    shown: list[Any]
    reward: float
    costs: list[float] | None
    has_ended: bool
    mask: Flags | None


class Replayer:
    """Steps a copy of the env on the draws that a compiled step has made."""

    def __init__(self, main: Stepper) -> None:
        kinds = tuple(map(_replaying, proxies.GeneratorProxies.classes, GENERATORS.values()))
        self._proxies = type("ReplayingDice", (proxies.GeneratorProxies,), {"classes": kinds})()
        self._stepper = Stepper(main.env, main.engine, main.codec, self._proxies)
        # Only large arrays are taken for constants, so that one copy can be restored for each rollout.
        self._stepper.copy_options.changing = None
        self._cost_names = main.cost_names

    def begin(self, reader: Reader, layout: layouts.Layout | None) -> None:
        """Copy the env as it is now."""
        self._reader = reader
        self._layout = layout
        self._env_copy = until_fresh(self._stepper.replicate)

    def rewind(self) -> list[Any]:
        """Go back to that state, and return its rows."""
        self._env_copy.load(self._env_copy.root)
        self._parameters, rows = _read(self._reader, _stack_of(self._env_copy))
        return rows

    @contextmanager
    def _lending_to_scipy(self) -> Iterator[None]:
        """SciPy's distributions hold NumPy's global generator itself, and here get its stand-in."""
        members = vars(sys.modules["scipy.stats"]).values() if "scipy.stats" in sys.modules else ()
        laws = [each for each in members if getattr(each, "_random_state", None) is proxies.NUMPY_GLOBAL]
        stand_in = self._proxies.stand_in(proxies.NUMPY_GLOBAL)
        try:
            np.random.mtrand._rand = stand_in  # For a distribution that a step makes.
            for law in laws:
                law._random_state = stand_in
            yield
        finally:
            np.random.mtrand._rand = proxies.NUMPY_GLOBAL
            for law in laws:
                law._random_state = proxies.NUMPY_GLOBAL

    def step(self, row: Floats, drawn: list[float]) -> Stepped:
        stepper = self._stepper
        env_copy = self._env_copy
        queue = deque(drawn)
        with stepper.sandbox(0.0, learn=False), self._lending_to_scipy():
            for kind in self._proxies.classes:
                kind.queue = queue
            try:
                observation, reward, terminated, truncated, info = stepper.step(
                    env_copy, stepper.codec.decode(row)
                )
            finally:
                for kind in self._proxies.classes:
                    kind.queue = None
            mask = (
                None
                if terminated or truncated
                else read_mask(stepper.codec, observation, info, env_copy.mask_source)
            )
        parameters, rows = _read(self._reader, _stack_of(env_copy))
        if queue:
            raise Differs("it draws other numbers")
        if parameters.tobytes() != self._parameters.tobytes():
            raise Differs("a step changes what seemed constant")
        shown: list[Any] = []
        if self._layout is not None:
            layouts.read(self._layout, observation, shown, [])
        is_stuck = mask is not None and not stepper.codec.has_action(mask[None])[0]
        costs = read_costs(info, self._cost_names)
        return Stepped(rows, shown, reward, costs, terminated or truncated or is_stuck, mask)


def begin_check(host: Host, setup: hosted.Setup, reader: Reader, layout: layouts.Layout | None) -> None:
    main = hosted.simulator_in(host, setup).stepper
    if "replayer" not in host.objects:
        host.objects["replayer"] = Replayer(main)
    host.objects["replayer"].begin(reader, layout)


def rewind(host: Host) -> list[Any]:
    replayer: Replayer = host.objects["replayer"]
    return replayer.rewind()


def replay_step(host: Host, row: Floats, drawn: list[float]) -> Stepped:
    replayer: Replayer = host.objects["replayer"]
    return replayer.step(row, drawn)
