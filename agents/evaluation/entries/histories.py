"""Envs whose episodes depend on more than their seed.

Each episode of a comparison gets a new env. One that counts its episodes, or walks on through its data, would
then repeat its first for ever. So it is first taken through a stand-in for each earlier episode.
"""

import itertools
import math
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from typing import Any, NamedTuple

from stepswarm.agents.baselines.random_agent import RandomAgent
from stepswarm.agents.evaluation.entries.fingerprints import Digester
from stepswarm.agents.evaluation.seeding import seeded_entropy, seeded_globals
from stepswarm.envs.inspection.conventions import reset_env, step_env
from stepswarm.envs.simulators.base import Env
from stepswarm.envs.simulators.copy import proxies

NOTHING, RESETS, EPISODES = range(3)  # What an env has to be taken through.
PROBE_SEED = 1_000_003
PROBE_STEPS, PROBE_SECONDS = 8, 0.5
PROBE_RESETS = 11  # A prime, so that no short cycle of starts comes full circle.
LONGEST_EPISODE = 100_000  # An env with no time limit that has not ended by then needs one.
Maker = Callable[[int], Env]


class Habits(NamedTuple):
    """What a few short episodes showed.

    Attributes:
        history: `NOTHING`, `RESETS` or `EPISODES`.
        is_repeatable: Whether a new env gives the same episode for the same seed.
    """

    history: int = NOTHING
    is_repeatable: bool = True


def random_play(env: Env, seed: int, agent_seed: int | None = None) -> Iterator[Any]:
    """The observation after a reset, and then the outcome of each random step."""
    observation, info = reset_env(env, seed)
    agent = RandomAgent(env, seed=seed if agent_seed is None else agent_seed)
    ended = False
    yield observation
    while not ended:
        observation, reward, terminated, truncated, info = step_env(env, agent.act(observation, info))
        ended = terminated or truncated
        yield observation, reward, ended


def pass_through(env: Env, seeds: range, history: int, seconds: float = math.inf) -> None:
    """Reset `env` with each of `seeds`; or for `EPISODES`, play each episode at random."""
    deadline = time.perf_counter() + seconds
    for seed in seeds if history != NOTHING else ():
        for _ in itertools.islice(random_play(env, seed), 1 if history == RESETS else LONGEST_EPISODE):
            if time.perf_counter() > deadline:
                break


def opening(env: Env, seed: int = PROBE_SEED) -> list[bytes]:
    """Digests of the first steps of an episode."""
    with seeded_globals(seed), seeded_entropy(seed):
        return [Digester().digest(each) for each in itertools.islice(random_play(env, seed, 0), PROBE_STEPS)]


def read_habits(make: Maker, reseed: Callable[[Env, int], None]) -> Habits:
    def after(n_episodes: int, n_resets: int) -> list[bytes]:
        with closing(make(PROBE_SEED)) as env:
            with seeded_globals(PROBE_SEED), seeded_entropy(PROBE_SEED):
                earlier = range(PROBE_SEED + 1, PROBE_SEED + 1 + n_episodes + n_resets)
                pass_through(env, earlier[:n_episodes], EPISODES, PROBE_SECONDS)
                pass_through(env, earlier[n_episodes:], RESETS)
            reseed(env, PROBE_SEED)
            return opening(env)

    if (first := after(0, 0)) != after(0, 0):
        return Habits(is_repeatable=False)
    reset = after(0, PROBE_RESETS)
    return Habits(EPISODES if after(1, PROBE_RESETS - 1) != reset else RESETS if first != reset else NOTHING)


def draws(env: Env, own_objects: list[Any]) -> bool:
    """Whether the first steps of an episode draw from any generator, or may."""
    generators = [proxies.NUMPY_GLOBAL, proxies.PYTHON_GLOBAL, *filter(proxies.is_seedable, own_objects)]

    def states() -> bytes:
        return Digester().digest([proxies.get_state(each) for each in generators])

    with seeded_globals(PROBE_SEED):
        before = states()
        for _ in itertools.islice(random_play(env, PROBE_SEED), 4 * PROBE_STEPS):
            pass
        return states() != before or _has_been_drawn_from(env.np_random)


def _has_been_drawn_from(generator: Any) -> bool:
    bits = getattr(generator, "bit_generator", None)
    return bits is None or bool(bits.state != type(bits)(bits.seed_seq).state)
