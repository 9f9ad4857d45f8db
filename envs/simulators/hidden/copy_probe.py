"""The probe for an env that is copied, with all its wrappers. It runs in the child process."""

import copy
import functools
import sys
import types
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import gymnasium as gym
import numpy as np

from stepswarm.envs.inspection.conventions import read_mask, read_reset
from stepswarm.envs.inspection.reach import ATOMS, MISSING, Binding, Reach, attributes_of, module_of
from stepswarm.envs.inspection.wrappers import Stack, read_stack
from stepswarm.envs.simulators.base import Resample, SimulatorError
from stepswarm.envs.simulators.copy import proxies
from stepswarm.envs.simulators.copy.env_copy import EnvCopy, Snapshot
from stepswarm.envs.simulators.copy.loaders import LOADED
from stepswarm.envs.simulators.copy.process import PROCESS
from stepswarm.envs.simulators.copy.stepper import Stepper
from stepswarm.envs.simulators.copy.values import is_immutable
from stepswarm.envs.simulators.hidden import fields
from stepswarm.envs.simulators.hidden.codes import Codes
from stepswarm.envs.simulators.hidden.constructor import (
    CHANCE,
    MOST_UNSHOWN,
    Attributes,
    Constructor,
    UnknownArguments,
    may_draw,
)
from stepswarm.envs.simulators.hidden.fields import Path
from stepswarm.envs.simulators.hidden.probe import MASK, Moment, Probe, Values, shown_by
from stepswarm.envs.simulators.hidden.random_trace import (
    NUMPY,
    PATCHES,
    RandomTrace,
    Site,
    TracedGeneratorProxies,
)
from stepswarm.envs.simulators.hidden.sharing import Sharing

FIRST_SEED = 1_000_003  # Far from those that users give, or a reset here could repeat the real one.


class CopyProbe(Probe):
    """A snapshot is a `Snapshot`. `main` steps the planner's own copy, which may have fewer wrappers."""

    def __init__(self, main: Stepper, resample: Resample | None) -> None:
        super().__init__(main.codec)
        self._main = main
        self.resample = resample
        self.sharing = Sharing(self.mark, fields.is_opaque)
        self.can_vary = main.engine.resets
        self._stepper = Stepper(
            main.env, main.engine.for_resets(), main.codec, TracedGeneratorProxies(), whole=True
        )
        self._stepper.copy_options.conceals = False
        self._constant_sites: set[Site] = set()
        self._reset_keywords: dict[str, Any] = {}
        self._codes = Codes()
        self._families: set[int] = set()  # Of the generators that steps have drawn from.
        self._drawn_outside: list[Path] = []
        self._edited_outside: list[Path] = []
        self._constructors: dict[int, Constructor] = {}  # That draw, by their layer's position.

    @property
    def steps(self) -> int:
        return self._stepper.steps

    @property
    def is_random(self) -> bool:
        return bool(self._families or self._main.proxies.used)

    def refresh(self) -> None:
        self._env_copy = env_copy = self._stepper.replicate(needs_reset=False)
        self._positions = positions_of(self._main.env, whole=True)
        self._main_positions = positions_of(self._main.env, whole=self._main.engine.whole)
        self.loads_files = bool(LOADED)
        self.has_engine = env_copy.engine.is_opaque
        reach = self._stepper.copy_options.reach
        own = {name for attributes in env_copy.root.attributes for name in attributes}
        outside = [each for each in reach.bindings if not (_is_idle(each, own) or _is_output(each, reach))]
        self._outside = {
            str(each): each for each in outside if each.get() is not MISSING and _is_data(each.get())
        }
        self._keep_outside(env_copy.root, self._drawn_outside)
        has_masks = env_copy.mask_source is not None
        mask = self._stepper.root_mask(env_copy, None, None) if has_masks else None
        self.now = Moment(env_copy.root, {} if mask is None else {MASK: mask.astype(float)}, mask=mask)

    def working(self) -> AbstractContextManager[object]:
        return self._stepper.sandbox(0.0, learn=False)

    def roots(self, layers: list[Any], positions: list[int] | None = None) -> dict[Any, Any]:
        """What paths start from: `layers` by their `positions` in the stack, and outside data by name."""
        roots = _Roots(zip(positions or self._positions, layers, strict=True))
        roots.outside = self._outside
        for name in LOADED:
            roots[name] = Binding(LOADED, name)
        return roots

    def paths(self, snapshot: Snapshot) -> list[Path]:
        copy_options = self._stepper.copy_options
        env_copy = snapshot.env_copy
        env_copy.load(snapshot)
        roots = {**self.roots(env_copy.layers), **self._outside}
        found = fields.find_paths(roots, copy_options.reach, set(map(id, copy_options.sentinels)))
        engines = {*copy_options.engine.owns(env_copy.base), *copy_options.engine.hidden, "_np_random_seed"}
        is_idle = copy_options.reach.only_writes
        return [
            path
            for path in found
            if not (
                is_idle(path[1])
                or is_idle(path[-1])
                or (path[0] == self._positions[-1] and path[1] in engines)
            )
        ]

    def mentions(self, name: str) -> bool:
        return name in self._stepper.copy_options.reach.names or any(
            hasattr(each, name) for each in self._env_copy.layers
        )

    def name(self, path: Path) -> str:
        return fields.name_of(self.roots(self._env_copy.layers), path)

    def values(self, snapshot: Snapshot, paths: Iterable[Path]) -> list[Any]:
        roots = self.roots(snapshot.attributes)
        kept = snapshot.outside or {}
        return [kept[path] if path in kept else fields.get(roots, path) for path in paths]

    def mark(self, value: Any) -> Hashable:
        attributes = getattr(value, "__dict__", None)
        # A deck may hold many small objects, and pickling each would take most of the time.
        if attributes and type(value).__base__ is object and all(map(is_immutable, attributes.values())):
            return type(value).__qualname__, *attributes.items()
        return self._env_copy.digest(value)

    def code(self, entry: Any) -> int:
        return self._codes.of(entry, self.mark(entry))

    def sources(self) -> list[str]:
        classes = [kind for layer in self._env_copy.layers for kind in type(layer).__mro__]
        reach = self._stepper.copy_options.reach
        members = [each for kind in classes if reach.follows(kind.__module__) for each in vars(kind).values()]
        functions = [each for each in members if type(each) is types.FunctionType] + reach.functions
        modules = [sys.modules.get(name) for name in ("__main__", *(kind.__module__ for kind in classes))]
        files = [function.__code__.co_filename for function in functions]
        return list(dict.fromkeys(files + [getattr(module, "__file__", None) or "" for module in modules]))

    def calibrate(self) -> bool:
        """Find out how `reset` can be called, and which of its generators are seeded alike each time."""
        resetting = Reach(self._env_copy.layers, ["reset"])
        written = resetting.assigned | resetting.modified
        paths = [path for path in self.paths(self._env_copy.root) if type(path[0]) is not int]
        self._drawn_outside = [path for path in paths if not written.isdisjoint(path[1:])]
        self._keep_outside(self._env_copy.root, self._drawn_outside)
        for self._reset_keywords in ({"seed": 0}, {"seed": 0, "options": {}}, {}):
            traces = [RandomTrace(number) for number in range(3)]
            try:
                for trace in traces:
                    # Loading fails if the reset has made something that cannot be copied.
                    self._env_copy.load(self._reset(trace.number, None, trace).snapshot)
            except Exception as error:  # The env's own code may raise anything.
                if self._stepper.may_be_locked_out(error):
                    raise
                failure = error
                continue
            alike = set.intersection(*(set(trace.seeds.items()) for trace in traces))
            self._constant_sites = {site for site, _ in alike}
            return True
        if self.resample is None and not CHANCE.isdisjoint(resetting.names):
            raise SimulatorError(
                f"a copy of the env failed at reset() with {failure!r}, so we cannot tell what it draws and "
                "hides. Let reset() work without options; or give resample=, a function (env, rng) that "
                'rewrites what is hidden in a private copy; or grant the whole state with sees="state".'
            ) from failure
        return False

    def examine_constructors(self) -> None:
        self._constructors = {}
        self.read_constructors = []
        for index, layer in enumerate(self._env_copy.layers):
            if not may_draw(kind := type(layer)):
                continue
            position = self._positions[index]
            self._env_copy.load(self._env_copy.root)
            build = functools.partial(self._construct, index)
            try:
                constructor = Constructor(kind, dict(attributes_of(layer)), build, self.mark)
            except UnknownArguments:
                self.read_constructors.append(kind.__name__)
                continue
            edits = [_edits_at(position, sample) for sample in constructor.samples]
            starts = list(filter(None, (self._reset_as_built(0, each, RandomTrace(0)) for each in edits)))
            # A constructor may only draw what each reset draws again.
            if not (starts and self.differing(starts, self.paths(starts[0].snapshot))):
                continue
            n_shown = sum(numbers.size for numbers in starts[0].shown.values())
            if constructor.is_certain and constructor.size <= MOST_UNSHOWN + n_shown:
                self._constructors[position] = constructor
            else:
                self.read_constructors.append(kind.__name__)

    def is_constructed(self, path: Path) -> bool:
        return path[0] in self._constructors and path[1] in self._constructors[path[0]].names

    def _construct(
        self, index: int, arguments: Attributes, seed: int, trace: RandomTrace, constant: set[Site]
    ) -> Attributes | None:
        """A `Build` for one layer. It runs only in a child process, since a constructor may write files."""
        if not PROCESS.is_child:
            return None
        PROCESS.note_progress()
        env_copy = self._env_copy
        env_copy.load(env_copy.root)
        layer = env_copy.layers[index]
        object.__setattr__(layer, "__dict__", {})
        try:
            with self._drawing(seed / 2**53, trace):
                trace.constant = constant
                type(layer).__init__(layer, **env_copy.copy_of(arguments))
        except BaseException:  # It may raise anything, and starting a program must not lift the confinement.
            return None
        finally:
            trace.untraced = set()
        owned = env_copy.engine.owns(layer) if layer is env_copy.base else set()
        return {
            name: value
            for name, value in attributes_of(layer).items()
            if not (name in owned or isinstance(value, gym.spaces.Space) or proxies.is_generator(value))
        }

    def reset(
        self, seed: int, edits: Values | None = None, trace: RandomTrace | None = None
    ) -> Moment | None:
        drawn: dict[Path, Any] = {}
        for position, constructor in self._constructors.items():
            drawn |= _edits_at(position, constructor.draw(seed, trace or RandomTrace(seed)))
        return self._reset_as_built(seed, {**drawn, **(edits or {})}, trace)

    def _reset_as_built(
        self, seed: int, edits: Values | None = None, trace: RandomTrace | None = None
    ) -> Moment | None:
        """As `reset`, but with what the real env's constructors have drawn."""
        return self._attempt(lambda: self._reset(seed, edits, trace))

    def _reset(self, seed: int, edits: Values | None, trace: RandomTrace | None) -> Moment:
        PROCESS.note_progress()
        # Out of order, so that a seed which the env keeps is not taken for a clock.
        seed = FIRST_SEED + seed * 2_654_435_761 % 2**30
        keywords = copy.deepcopy(self._reset_keywords) | ({"seed": seed} if self._reset_keywords else {})
        with self._edited(self._env_copy.root, edits), self._drawing(seed / 2**53, trace):
            result = self._env_copy.layers[0].reset(**keywords)
            try:
                observation, info = read_reset(result)
            except TypeError:
                observation = result
                info = {}
            return self._moment(self._env_copy, observation, info)

    def step(
        self,
        start: Moment,
        action: Any,
        noise: float,
        edits: Values | None = None,
        trace: RandomTrace | None = None,
    ) -> Moment | None:
        # Seeding every generator would take as long as a small step does.
        keys = {NUMPY, *self._families, *self._main.proxies.used} if trace is None else None

        def attempt() -> Moment:
            with self._edited(start.snapshot, edits), self._drawing(noise, trace, keys):
                return self._step(start.snapshot.env_copy, action)

        after = self._attempt(attempt)
        self._families |= set() if trace is None else trace.families
        return after

    def replay(self, start: Moment, action: Any, generator: Any) -> Moment | None:
        own = self._stepper.proxies.generator
        if self.is_random and (generator is None or {*self._families, *self._main.proxies.used} != {NUMPY}):
            return None

        def attempt() -> Moment | None:
            start.snapshot.env_copy.load(start.snapshot)
            if generator is None:
                return self._step(start.snapshot.env_copy, action)
            proxies.set_state(own, generator.before)
            after = self._step(start.snapshot.env_copy, action)
            return after if proxies.get_state(own) == generator.after else None

        return self._attempt(attempt)

    def is_same(self, first: Moment, second: Moment) -> bool:
        return first.snapshot.env_copy.difference(first.snapshot, second.snapshot, 1e-9) is None

    def rewritten(self, start: Moment, rng: np.random.Generator) -> Moment:
        with self.particle(start, {}, rng):
            return start._replace(snapshot=self._save(start.snapshot.env_copy))

    @contextmanager
    def particle(self, start: Moment, values: Values, rng: np.random.Generator) -> Iterator[Stack]:
        """`start` with `values` put in, and then rewritten by `resample`, as the planner's copy sees it."""
        layers = start.snapshot.env_copy.layers
        simulated = [layers[self._positions.index(position)] for position in self._main_positions]
        with self._edited(start.snapshot, values):
            if self.resample is not None:
                self._stepper.proxies.roll_all(rng.random())
                self.resample(simulated[0], rng)
            yield Stack(layers, simulated, [])

    def main_roots(self, layers: list[Any]) -> dict[Any, Any]:
        """As `roots`, for the layers of the planner's own copy."""
        return self.roots(layers, self._main_positions)

    def _save(self, env_copy: EnvCopy) -> Snapshot:
        snapshot = env_copy.save()
        self._keep_outside(snapshot, [*self._drawn_outside, *self._edited_outside])
        return snapshot

    def _keep_outside(self, snapshot: Snapshot, paths: list[Path]) -> None:
        """Have `snapshot` hold the present values of fields that a restore does not reach."""
        if paths:
            roots = self.roots(snapshot.attributes)
            snapshot.outside = {path: copy.copy(fields.get(roots, path)) for path in paths}

    def _attempt(self, run: Callable[[], Moment | None]) -> Moment | None:
        try:
            return run()
        except Exception as error:  # The env's own code may raise anything.
            if self._stepper.may_be_locked_out(error):
                raise
            return None

    def _edited(self, snapshot: Snapshot, edits: Values | None) -> AbstractContextManager[None]:
        env_copy = snapshot.env_copy
        env_copy.load(snapshot)
        edits = {**(snapshot.outside or {}), **(edits or {})}
        roots = self.roots(env_copy.layers) if edits else {}
        self._edited_outside = [path for path in edits if fields.is_shared(roots, path)]
        values = list(edits.values())
        copies = values if ATOMS.issuperset(map(type, values)) else env_copy.copy_of(values)
        return fields.replaced(roots, dict(zip(edits, copies, strict=True)), self.sharing)

    def _drawing(
        self, noise: float, trace: RandomTrace | None, keys: set[int] | None = None
    ) -> AbstractContextManager[None]:
        self._stepper.proxies.roll_all(noise, keys)
        if trace is None:
            return nullcontext()
        trace.constant = self._constant_sites
        return PATCHES.applied(trace, self._stepper.proxies.aliases)

    def _step(self, env_copy: EnvCopy, action: Any) -> Moment:
        given = action if type(action) in ATOMS else copy.deepcopy(action)
        observation, reward, terminated, truncated, info = self._stepper.step(env_copy, given)
        return self._moment(env_copy, observation, info, reward, terminated or truncated)

    def _moment(
        self, env_copy: EnvCopy, observation: Any, info: Any, reward: float = 0.0, ended: bool = False
    ) -> Moment:
        mask = None if ended else read_mask(self.codec, observation, info, env_copy.mask_source)
        ended = ended or (mask is not None and not self.codec.has_action(mask[None])[0])
        shown = shown_by(observation, info) | ({} if mask is None else {MASK: mask.astype(float)})
        snapshot = self._save(env_copy)
        return Moment(snapshot, self.with_granted(snapshot, shown), observation, mask, reward, ended)


class _Roots(dict[Any, Any]):
    """Has the `outside` roots too, without copying them: a large package has thousands."""

    outside: dict[str, Binding]

    def __missing__(self, key: Any) -> Any:
        return self.outside.get(key, MISSING)


def _edits_at(position: int, attributes: Attributes) -> dict[Path, Any]:
    return {(position, name): value for name, value in attributes.items()}


def _is_idle(binding: Binding, own: set[str]) -> bool:
    """Whether it is one of Python's own names, or a default of an env's class that one of its `own` hides."""
    is_env_class = isinstance(binding.owner, type) and issubclass(binding.owner, gym.Env)
    return binding.name.startswith("__") or (is_env_class and binding.name in own and binding.get() is None)


def _is_output(binding: Binding, reach: Reach) -> bool:
    """Whether `binding` holds a library's object that steps only report to."""
    return reach.only_tells(binding.name) and not reach.follows(module_of(binding.get()))


def _is_data(value: Any) -> bool:
    return not (callable(value) or hasattr(type(value), "__get__"))


def positions_of(env: Any, *, whole: bool) -> list[int]:
    """Where each simulated layer stands in the whole stack."""
    stack = read_stack(env, whole=whole)
    simulated = set(map(id, stack.simulated))
    return [position for position, layer in enumerate(stack.layers) if id(layer) in simulated]
