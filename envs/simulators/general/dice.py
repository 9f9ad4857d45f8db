"""Every random generator that a simulated env can reach, driven by the simulator's noise alone."""

import pickle
import random
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)
# Odd, with mixed bits: multiplying by it spreads a short seed over a 128-bit state.
SPREAD = 0x9E3779B97F4A7C15F39CC0605CEDC835


class Dice:
    """Stands in for an env's own generators, and borrows those that cannot be replaced.

    A global or module-level generator is shared with the real env. It is reseeded for the length of a
    batch and then put back, so a simulation neither foresees nor disturbs its draws.

    Attributes:
        generator: The stand-in for every `np.random.Generator` that the env holds.
        used: The generators that a step has been seen to draw from.
    """

    def __init__(self) -> None:
        self.generator = np.random.default_rng(0)
        self.used: list[Any] = []
        self._stand_ins: dict[type, Any] = {np.random.Generator: self.generator}
        self._borrowed: list[Any] = [np.random.mtrand._rand, vars(random)["_inst"]]
        if "torch" in sys.modules:
            self._borrowed.append(sys.modules["torch"].default_generator)

    def stand_in(self, real: Any) -> Any:
        """Our generator of the same kind as `real`, whose state is never read."""
        kind = next(kind for kind in GENERATORS if isinstance(real, kind))
        if kind not in self._stand_ins:
            self._stand_ins[kind] = (
                np.random.RandomState(0) if kind is np.random.RandomState else random.Random(0)
            )
        return self._stand_ins[kind]

    def borrow(self, values: Iterable[Any]) -> None:
        """Take charge of the generators among `values`, which live outside the env."""
        for value in values:
            seedable = isinstance(value, GENERATORS) and not isinstance(value, random.SystemRandom)
            if seedable and value not in self._borrowed:
                self._borrowed.append(value)

    @property
    def usage(self) -> list[int]:
        """`used` as positions, which mean the same in a forked process."""
        return [self._all().index(generator) for generator in self.used]

    def note_usage(self, usage: list[int]) -> None:
        self.used += [self._all()[index] for index in usage if self._all()[index] not in self.used]

    def _all(self) -> list[Any]:
        return [*self._borrowed, *self._stand_ins.values()]

    def roll(self, noise: float) -> None:
        """Make the next step's draws a function of `noise`."""
        seed = int(noise * 2**53)
        for index, generator in enumerate(self.used):
            _seed(generator, seed + index)

    @contextmanager
    def batch(self, noise: float, *, watch: bool = True) -> Iterator[None]:
        """Simulate inside this. Afterwards `used` includes whatever was drawn from."""
        saved = [_get_state(generator) for generator in self._borrowed]
        try:
            self.roll(noise)
            with self.watch(noise, self._all(), learn=watch):
                yield
        finally:
            for generator, state in zip(self._borrowed, saved, strict=True):
                _set_state(generator, state)

    @contextmanager
    def watch(
        self, noise: float, generators: list[Any] | None = None, *, learn: bool = True
    ) -> Iterator[None]:
        """Seed the generators not yet known to be used, by default the stand-ins, and see if they are."""
        idle = [
            generator for generator in generators or self._stand_ins.values() if generator not in self.used
        ]
        for index, generator in enumerate(idle):
            _seed(generator, int(noise * 2**53) + 64 + index)
        before = [_signature(generator) for generator in idle]
        yield
        for generator, signature in zip(idle, before, strict=True):
            if learn and generator not in self.used and _signature(generator) != signature:
                self.used.append(generator)


def _seed(generator: Any, seed: int) -> None:
    if isinstance(generator, np.random.Generator):
        bits = generator.bit_generator
        if type(bits) is np.random.PCG64:
            # Ten times as fast as building a generator.
            state: Any = {"state": (seed + 1) * SPREAD % 2**128, "inc": SPREAD}
            bits.state = {"bit_generator": "PCG64", "state": state, "has_uint32": 0, "uinteger": 0}
        else:
            bits.state = type(bits)(seed).state
    elif isinstance(generator, (np.random.RandomState, random.Random)):
        generator.seed(seed % (2**32 - 5))
    else:
        generator.manual_seed(seed % (2**32 - 5))


def _get_state(generator: Any) -> Any:
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    return generator.getstate() if isinstance(generator, random.Random) else generator.get_state()


def _set_state(generator: Any, state: Any) -> None:
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = state
    elif isinstance(generator, random.Random):
        generator.setstate(state)
    else:
        generator.set_state(state)


def _signature(generator: Any) -> Any:
    state = _get_state(generator)
    if isinstance(generator, random.Random):
        return state
    return pickle.dumps(state if isinstance(generator, GENERATORS) else state.numpy())
