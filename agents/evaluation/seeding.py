"""Every source of chance in an episode follows from its seed, and no two share a stream."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

import gymnasium as gym
import numpy as np

from stepswarm.envs.inspection.reach import module_of
from stepswarm.envs.simulators.copy import proxies

AGENT, GLOBALS, OWN, ENTROPY = range(4)


def derived_seed(seed: int, stream: int) -> int:
    """A seed that any library accepts, whose draws are independent of those from `seed` itself."""
    return int(np.random.SeedSequence([stream + 1, 0x5EED], spawn_key=[seed]).generate_state(1)[0]) >> 1


@contextmanager
def seeded_globals(seed: int | None) -> Iterator[None]:
    """Seed the global generators of NumPy, Python and PyTorch, and put them back afterwards."""
    generators = [] if seed is None else list(proxies.global_generators().values())
    states = list(map(proxies.get_state, generators))
    for number, generator in enumerate(generators):
        proxies.set_seed(generator, derived_seed(seed or 0, GLOBALS) + number)
    try:
        yield
    finally:
        for generator, state in zip(generators, states, strict=True):
            proxies.set_state(generator, state)


@contextmanager
def seeded_entropy(seed: int) -> Iterator[None]:
    """Have each NumPy generator that is built with no seed follow from `seed`."""
    source = proxies.GENERATORS[2](derived_seed(seed, ENTROPY))
    with mock.patch.object(np.random.bit_generator, "randbits", source.getrandbits):
        yield


def reseed(objects: Iterable[Any], seed: int) -> None:
    """Seed the generators and spaces among `objects`, each on a stream of its own."""
    rng = np.random.default_rng(derived_seed(seed, OWN))
    for each in objects:
        if str(module_of(each)).startswith("scipy.stats"):
            each = getattr(each, "random_state", None)
        if isinstance(each, gym.Space):
            each.seed(int(rng.integers(2**31)))
        elif proxies.is_seedable(each) and each is not proxies.NUMPY_GLOBAL:
            proxies.set_seed(each, int(rng.integers(2**31)))
