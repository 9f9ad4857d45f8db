"""Every random generator that a simulated env can reach, driven by the simulator's noise alone."""

import copy
import pickle
import random
import sys
from collections.abc import Container, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any, ClassVar

import numpy as np

from stepswarm.envs.inspection.reach import Binding
from stepswarm.envs.simulators.copy.patches import Patches
from stepswarm.envs.simulators.copy.process import PROCESS

GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)
NUMPY_GLOBAL = np.random.mtrand._rand
PYTHON_GLOBAL = vars(random)["_inst"]
# A stand-in's key is its place in GENERATORS, or TORCH. The keys of other generators start from these.
TORCH = 3
GLOBAL = 4
TORCH_GLOBAL = 6
BORROWED = 8
TWINS = 2**20
MOST_TWINS = 2**10  # In one group of generators that agree.
MOST_SHADOWS = 2**10
# Odd, with mixed bits: multiplying by it spreads a short seed over a 128-bit state.
SPREAD = 0x9E3779B97F4A7C15F39CC0605CEDC835


def is_generator(value: Any) -> bool:
    torch = sys.modules.get("torch")
    return isinstance(value, (*GENERATORS, np.random.BitGenerator, np.random.SeedSequence)) or (
        type(value) is getattr(torch, "Generator", None)
    )


def is_seedable(value: Any) -> bool:
    return is_generator(value) and not isinstance(value, (random.SystemRandom, np.random.SeedSequence))


class Generator(np.random.Generator):
    """Its children follow from its state, which can be seeded, and not from a count of earlier ones."""

    def spawn(self, n_children: int) -> list[np.random.Generator]:
        return [self] * n_children


class Seeds(np.random.SeedSequence):
    """A seed sequence that takes its entropy from `generator` each time that it is asked."""

    generator: np.random.Generator

    def spawn(self, n_children: int) -> list["Seeds"]:
        return [self] * n_children

    def generate_state(self, n_words: int, dtype: Any = np.uint32) -> Any:
        return self.generator.integers(np.iinfo(dtype).max, size=n_words, dtype=dtype)


class GeneratorProxies:
    """Stands in for an env's generators, and borrows those that cannot be replaced.

    The functions of `random` and `np.random` draw from stand-ins too. A borrowed generator lives outside the
    env. It is reseeded at each step, so a simulation does not foresee its draws.

    Args:
        for_env: False for the user's model or policy, which runs in the user's process. No function is then
            replaced, and a global generator is borrowed only if it is named.

    Attributes:
        generator: The stand-in for every `np.random.Generator` that the env holds.
        used: By key, the generators that a step has been seen to draw from.
        aliases: Names in the env's code, among which may be functions of `random` or `np.random`.
    """

    classes: ClassVar[tuple[type, ...]] = (Generator, np.random.RandomState, random.Random)

    def __init__(self, *, for_env: bool = True) -> None:
        self.generator: np.random.Generator = self.classes[0](np.random.PCG64(0))
        self.used: dict[int, Any] = {}
        self.aliases: list[Binding] = []
        self._for_env = for_env
        self._stand_ins: dict[int, Any] = {0: self.generator}
        self._borrowed: dict[int, Any] = {}
        self._is_learning = False
        self._seeds = Seeds(0)
        self._seed = 0
        self._seeds.generator = self.generator
        self.borrow([])

    def stand_in(self, real: Any) -> Any:
        """Our generator of the same kind as `real`."""
        if any(real is own for own in self._stand_ins.values()):
            return real
        if isinstance(real, (np.random.BitGenerator, np.random.SeedSequence)):
            return self._seeds if isinstance(real, np.random.SeedSequence) else self.generator.bit_generator
        return self._own(_family(real))

    def twins_among(self, generators: list[Any]) -> dict[int, Any]:
        """By id, stand-ins for those of `generators` that are in the same state as another.

        Each draws what its twins do, as when a benchmark is to face the player's weather.
        """
        ours = set(map(id, self._stand_ins.values()))
        twins: dict[int, Any] = {}
        groups = groups_of_twins([each for each in generators if id(each) not in ours])
        for number, streams in enumerate(groups):
            for rank, stream in enumerate(streams):
                key = TWINS + MOST_TWINS * (GLOBAL * number + _family(stream[0])) + rank % MOST_TWINS
                twins |= dict.fromkeys(map(id, stream), self._own(key))
        return twins

    def _own(self, key: int) -> Any:
        if key not in self._stand_ins:
            family = key if key < TWINS else (key - TWINS) // MOST_TWINS % GLOBAL
            if family == TORCH:
                self._stand_ins[key] = sys.modules["torch"].Generator()
            else:
                self._stand_ins[key] = self.classes[family](0 if family else np.random.PCG64(0))
            _park(key, self._stand_ins[key])
        return self._stand_ins[key]

    def global_stand_in(self, key: int) -> Any:
        """The stand-in that a global function is about to draw from."""
        if key not in self.used:
            self.used[key] = self._own(key)
            set_seed(self.used[key], self._seed + key)
        return self.used[key]

    def new_generator(self, original: Any, seed: Any = None) -> Any:
        """What the env gets from `default_rng`: ours, in place of one that the system would seed."""
        return self.generator if seed is None else original(seed)

    def borrow(self, values: Iterable[Any]) -> None:
        """Take charge of the generators among `values`, which live outside the env."""
        found = {id(value): value for value in values if is_seedable(value)}
        shared = global_generators()
        self._borrowed = {key: each for key, each in shared.items() if self._for_env or id(each) in found}
        for generator in shared.values():
            found.pop(id(generator), None)
        self._borrowed |= dict(enumerate(found.values(), BORROWED))
        self.used = {key: value for key, value in self._all().items() if key in self.used}

    def note_usage(self, keys: list[int]) -> None:
        """Adopt the keys of `used` from the same proxies in a forked process."""
        self.used |= {key: self._borrowed[key] if key in self._borrowed else self._own(key) for key in keys}

    def _all(self) -> dict[int, Any]:
        return self._stand_ins | self._borrowed

    def generators(self) -> list[Any]:
        return list(self._all().values())

    def use_all(self) -> None:
        """Have `roll` reseed every generator, whether or not a step has been seen to draw from it."""
        self.used = self._all()

    def roll(self, noise: float) -> None:
        """Make the next step's draws a function of `noise`."""
        self._seed = seed = int(noise * 2**53)
        for key, generator in self.used.items():
            set_seed(generator, seed + _stream(key))

    def roll_all(self, noise: float, keys: Container[int] | None = None) -> None:
        """As `roll`, for the generators of `keys` or else all, whether or not `used`. Needs `batch`."""
        self._seed = seed = int(noise * 2**53)
        for key, generator in self._all().items():
            if keys is None or key in keys:
                set_seed(generator, seed + _stream(key))

    @contextmanager
    def batch(self, noise: float, *, learn: bool = True) -> Iterator[None]:
        """Simulate inside this. If `learn`, `used` then includes whatever was drawn from.

        In the user's process, the borrowed generators are put back afterwards.
        """
        is_outermost = PATCHES.context is None
        lent = list(self._borrowed.values()) if is_outermost and not PROCESS.is_child else []
        saved = list(map(get_state, lent))
        was_learning = self._is_learning
        try:
            self._inspect(self._all())
            used = dict(self.used)
            self._is_learning = learn
            self.roll(noise)
            with PATCHES.applied(self, self.aliases) if self._for_env else nullcontext():
                yield
            if learn or was_learning:
                self._inspect(self._all())
            self.used = self.used if learn else used
        finally:
            self._is_learning = was_learning
            for generator, state in zip(lent, saved, strict=True):
                set_state(generator, state)

    @contextmanager
    def overwritten(self) -> Iterator[None]:
        """For code that may set the stand-ins' state within a batch. They are seeded again after it."""
        self._inspect(self._stand_ins)
        yield
        self._inspect(self._stand_ins, learn=False)

    def _inspect(self, generators: dict[int, Any], learn: bool = True) -> None:
        """Find those that have been drawn from or set since the last look, though they are not `used`."""
        for key, generator in generators.items():
            if key in self.used:
                continue
            _, shadow = _SHADOWS.get(id(generator), (None, None))
            if shadow is None or _next_draw(generator) != _next_draw(shadow):
                if shadow is not None and learn and self._is_learning:
                    self.used[key] = generator
                else:
                    _park(key, generator)


# By id, a generator that is not in use, and a second one in its state. Comparing one draw of each is quicker
# than reading the whole state of a Mersenne twister.
_SHADOWS: dict[int, tuple[Any, Any]] = {}


def _park(key: int, generator: Any) -> None:
    """Put `generator` in a state that says nothing of its past, and give its shadow the same."""
    if id(generator) not in _SHADOWS:
        if len(_SHADOWS) >= MOST_SHADOWS:
            _SHADOWS.clear()
        _SHADOWS[id(generator)] = generator, _plain_copy(generator)
    for each in _SHADOWS[id(generator)]:
        set_seed(each, _stream(key))


def _plain_copy(generator: Any) -> Any:
    if isinstance(generator, np.random.Generator):
        return GENERATORS[0](copy.deepcopy(generator.bit_generator))
    if isinstance(generator, np.random.BitGenerator):
        return copy.deepcopy(generator)
    if isinstance(generator, GENERATORS):
        return np.random.RandomState(0) if isinstance(generator, GENERATORS[1]) else random.Random(0)
    return sys.modules["torch"].Generator(generator.device)


def _family(generator: Any) -> int:
    return next((key for key, kind in enumerate(GENERATORS) if isinstance(generator, kind)), TORCH)


def _stream(key: int) -> int:
    """What sets a generator's seeds apart from those of all others but its twins."""
    return key if key < TWINS else key - key % MOST_TWINS


def global_generators() -> dict[int, Any]:
    """By key, those of NumPy, Python and, if it has been imported, PyTorch."""
    found = {GLOBAL: NUMPY_GLOBAL, GLOBAL + 1: PYTHON_GLOBAL}
    if hasattr(sys.modules.get("torch"), "default_generator"):
        found[TORCH_GLOBAL] = sys.modules["torch"].default_generator
    return found


def groups_of_twins(generators: list[Any]) -> list[list[list[Any]]]:
    """Groups of streams that are in the same state. A stream is the generators around one bit generator."""
    groups: dict[bytes, dict[int, list[Any]]] = {}
    for each in generators if len(generators) > 1 else ():
        if is_seedable(each) and not isinstance(each, np.random.BitGenerator):
            groups.setdefault(state_digest(each), {}).setdefault(id(_bits(each)), []).append(each)
    return [list(streams.values()) for streams in groups.values() if len(streams) > 1]


def state_digest(generator: Any) -> bytes:
    """Equal for generators that will make the same draws."""
    state = get_state(generator)
    return pickle.dumps(state.tolist() if hasattr(state, "tolist") else state)


def _bits(generator: Any) -> Any:
    return getattr(generator, "bit_generator", generator)


def set_seed(generator: Any, seed: int) -> None:
    if isinstance(generator, (np.random.Generator, np.random.BitGenerator)):
        bits = _bits(generator)
        if type(bits) is np.random.PCG64:
            # Ten times as fast as building a generator.
            state: Any = {"state": (seed + 1) * SPREAD % 2**128, "inc": SPREAD}
            bits.state = {"bit_generator": "PCG64", "state": state, "has_uint32": 0, "uinteger": 0}
        else:
            bits.state = type(bits)(seed).state
    elif isinstance(generator, np.random.RandomState):
        np.random.RandomState.seed(generator, seed % (2**32 - 5))
    elif isinstance(generator, random.Random):
        random.Random.seed(generator, seed % (2**32 - 5))
    else:
        generator.manual_seed(seed % (2**32 - 5))


def get_state(generator: Any) -> Any:
    if isinstance(generator, (np.random.Generator, np.random.BitGenerator)):
        return _bits(generator).state
    return generator.getstate() if isinstance(generator, random.Random) else generator.get_state()


def set_state(generator: Any, state: Any) -> None:
    if isinstance(generator, (np.random.Generator, np.random.BitGenerator)):
        _bits(generator).state = state
    elif isinstance(generator, random.Random):
        generator.setstate(state)
    else:
        generator.set_state(state)


def _next_draw(generator: Any) -> Any:
    for kind in GENERATORS:
        if isinstance(generator, kind):
            # Past any subclass, which may record its draws or make its own.
            return kind.random(generator)  # type: ignore[arg-type]
    if isinstance(generator, np.random.BitGenerator):
        return generator.random_raw()
    return sys.modules["torch"].rand(1, generator=generator, device=generator.device).item()


def _draw(
    key: int, name: str, proxies: GeneratorProxies, original: Any, *arguments: Any, **keywords: Any
) -> Any:
    return getattr(proxies.global_stand_in(key), name)(*arguments, **keywords)


PATCHES = Patches()
PATCHES.add(
    Binding(vars(np.random), "default_rng"),
    lambda proxies, *call, **seed: proxies.new_generator(*call, **seed),
)
for _key, _module in ((1, np.random), (2, random)):
    for _name in _module.__all__:
        _method = (
            {"ranf": "random_sample", "sample": "random_sample"}.get(_name, _name) if _key == 1 else _name
        )
        if hasattr(GENERATORS[_key], _method) and callable(getattr(_module, _name)):
            PATCHES.add(Binding(vars(_module), _name), partial(_draw, _key, _method))
