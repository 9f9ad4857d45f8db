"""Every random generator that a simulated env can reach, driven by the simulator's noise alone."""

import random
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, ClassVar

import numpy as np

from stepswarm.envs.inspection.reach import Binding
from stepswarm.envs.simulators.copy.patches import Patches

GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)
NUMPY_GLOBAL, PYTHON_GLOBAL = np.random.mtrand._rand, vars(random)["_inst"]
# A stand-in's key is its place in GENERATORS, or TORCH. The keys of other generators start from these.
TORCH, GLOBAL, BORROWED = 3, 4, 8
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


class Dice:
    """Stands in for an env's generators, and borrows those that cannot be replaced.

    The functions of `random` and `np.random` draw from stand-ins too, in the simulating thread alone. A
    borrowed generator is shared with the real env. It is reseeded for the length of a batch and then put
    back, so a simulation neither foresees nor disturbs its draws.

    Attributes:
        generator: The stand-in for every `np.random.Generator` that the env holds.
        used: By key, the generators that a step has been seen to draw from.
        aliases: Names in the env's code, among which may be functions of `random` or `np.random`.
        borrows_globals: Whether library code may draw from a global generator behind our back. If not, those
            are left alone while another thread could be using them.
    """

    classes: ClassVar[tuple[type, ...]] = (Generator, np.random.RandomState, random.Random)

    def __init__(self) -> None:
        self.generator: np.random.Generator = self.classes[0](np.random.PCG64(0))
        self.used: dict[int, Any] = {}
        self.aliases: list[Binding] = []
        self.borrows_globals = False
        self._stand_ins: dict[int, Any] = {0: self.generator}
        self._globals = {GLOBAL: NUMPY_GLOBAL, GLOBAL + 1: PYTHON_GLOBAL}
        self._borrowed: dict[int, Any] = {}
        self._watched: dict[int, tuple[Any, Any]] = {}
        self._seeds, self._seed = Seeds(0), 0
        self._seeds.generator = self.generator
        if "torch" in sys.modules:
            self._globals[GLOBAL + 2] = sys.modules["torch"].default_generator

    def stand_in(self, real: Any) -> Any:
        """Our generator of the same kind as `real`, whose state is never read."""
        if isinstance(real, (np.random.BitGenerator, np.random.SeedSequence)):
            return self._seeds if isinstance(real, np.random.SeedSequence) else self.generator.bit_generator
        return self._own(next((key for key, kind in enumerate(GENERATORS) if isinstance(real, kind)), TORCH))

    def _own(self, key: int) -> Any:
        if key not in self._stand_ins:
            self._stand_ins[key] = self.classes[key](0) if key < TORCH else sys.modules["torch"].Generator()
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
        found = {id(value): value for value in values if is_generator(value)}
        for generator in self._globals.values():
            self.borrows_globals |= found.pop(id(generator), None) is not None
        self._borrowed = dict(enumerate(filter(is_seedable, found.values()), BORROWED))
        self.used = {key: value for key, value in self._all().items() if key in self.used}

    def note_usage(self, keys: list[int]) -> None:
        """Adopt the keys of `used` from the same dice in a forked process."""
        self.used |= {key: self._own(key) if key < GLOBAL else self._all()[key] for key in keys}

    def _all(self) -> dict[int, Any]:
        return {**self._stand_ins, **self._globals, **self._borrowed}

    def roll(self, noise: float) -> None:
        """Make the next step's draws a function of `noise`."""
        self._seed = seed = int(noise * 2**53)
        for key, generator in self.used.items():
            set_seed(generator, seed + key)

    def roll_all(self, noise: float) -> None:
        """As `roll`, for draws that say nothing about steps, such as those of `reset`. Needs `batch`."""
        self._seed = seed = int(noise * 2**53)
        for key, generator in (self._stand_ins | self._lent()).items():
            set_seed(generator, seed + key)

    def _lent(self) -> dict[int, Any]:
        everyone = self.borrows_globals or threading.active_count() == 1
        return self._borrowed | {
            key: value for key, value in self._globals.items() if everyone or key in self.used
        }

    @contextmanager
    def batch(self, noise: float, *, learn: bool = True) -> Iterator[None]:
        """Simulate inside this. If `learn`, `used` then includes whatever was drawn from."""
        lent, used, outer = self._lent(), dict(self.used), self._watched
        saved = [get_state(generator) for generator in lent.values()]
        try:
            self.roll(noise)
            self._watched = {}
            self._watch(self._stand_ins | lent, learn)
            with PATCHES.applied(self, self.aliases):
                yield
            self._inspect(list(self._watched))
        finally:
            self.used, self._watched = self.used if learn else used, outer
            for generator, state in zip(lent.values(), saved, strict=True):
                set_state(generator, state)

    @contextmanager
    def overwritten(self) -> Iterator[None]:
        """For code that may set the stand-ins' state within a batch. They are seeded again after it."""
        learn = bool(self._watched)
        self._inspect(list(self._stand_ins))
        yield
        self._watch(self._stand_ins, learn)

    def _watch(self, generators: dict[int, Any], learn: bool) -> None:
        """Seed those that are not known to be used. If `learn`, note the draw that each would make next."""
        for key, generator in generators.items():
            if key not in self.used:
                set_seed(generator, self._seed + key)
                if learn:
                    # Quicker than reading the whole state of a Mersenne twister.
                    self._watched[key] = generator, _next_draw(generator)
                    set_seed(generator, self._seed + key)

    def _inspect(self, keys: list[int]) -> None:
        for key in keys:
            generator, draw = self._watched.pop(key, (None, None))
            if generator is not None and _next_draw(generator) != draw:
                self.used[key] = generator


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
    if isinstance(generator, np.random.BitGenerator):
        return generator.random_raw()
    if isinstance(generator, GENERATORS):
        return generator.random()
    return sys.modules["torch"].rand(1, generator=generator, device=generator.device).item()


def _draw(key: int, name: str, dice: Dice, original: Any, *arguments: Any, **keywords: Any) -> Any:
    return getattr(dice.global_stand_in(key), name)(*arguments, **keywords)


PATCHES = Patches()
PATCHES.add(
    Binding(vars(np.random), "default_rng"), lambda dice, *call, **seed: dice.new_generator(*call, **seed)
)
for _key, _module in ((1, np.random), (2, random)):
    for _name in _module.__all__:
        _method = (
            {"ranf": "random_sample", "sample": "random_sample"}.get(_name, _name) if _key == 1 else _name
        )
        if hasattr(GENERATORS[_key], _method) and callable(getattr(_module, _name)):
            PATCHES.add(Binding(vars(_module), _name), partial(_draw, _key, _method))
