"""How the cost of `act()` grows with the swarm, over threads, over many decisions, and at the start."""

import argparse
import hashlib
import os
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
import tracemalloc
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import gymnasium as gym
import psutil

from stepswarm.agents import StepSwarmAgent
from stepswarm.agents.evaluation.reports.tables import format_table
from stepswarm.scripts.cli.shared.arguments import whole_number

PARTS = ("sizes", "threads", "growth", "start")
ROUNDS, ROUND_DECISIONS = 25, 8
SMALL = {"n_walkers": 1000, "step_epochs": 14}
THREADED_WALKERS = 16_384
FIRST_ACTION = """
import sys, gymnasium, stepswarm.agents
env = gymnasium.make(sys.argv[1])
stepswarm.agents.StepSwarmAgent(env).act(env.reset()[0])
"""


class Player:
    """An agent in an endless run of episodes, long enough for any horizon."""

    def __init__(self, name: str, **settings: Any) -> None:
        self._env = gym.make(name, max_episode_steps=1000)
        self._agent = StepSwarmAgent(self._env, seed=0, **settings)
        self._observation, _ = self._env.reset(seed=0)
        self.votes: list[object] = []
        self.play(3)

    def play(self, n_decisions: int) -> float:
        """The seconds spent in `act`. `votes` holds those of these decisions."""
        seconds, self.votes = 0.0, []
        for _ in range(n_decisions):
            started = time.perf_counter()
            action = self._agent.act(self._observation)
            seconds += time.perf_counter() - started
            self.votes.append(self._agent.last_decision and self._agent.last_decision.votes)
            self._observation, _, terminated, truncated, _ = self._env.step(action)
            if terminated or truncated:
                self._observation, _ = self._env.reset()
        return seconds

    def peak_bytes(self) -> int:
        tracemalloc.start()
        self.play(4)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak


def _time_ratio(first: Player, second: Player) -> float:
    return statistics.median(
        first.play(ROUND_DECISIONS) / second.play(ROUND_DECISIONS) for _ in range(ROUNDS)
    )


def sizes(name: str) -> Iterator[tuple[str, str]]:
    for setting, size in SMALL.items():
        small, large = Player(name, **SMALL), Player(name, **SMALL | {setting: 10 * size})
        ratios = _time_ratio(large, small), large.peak_bytes() / small.peak_bytes()
        yield f"10x {setting}", "{:.3g}x the time, {:.3g}x the memory".format(*ratios)


def threads(name: str) -> Iterator[tuple[str, str]]:
    """Shared or virtual cores seldom give 2x, so each round also times threads with nothing to share."""
    one, two = (Player(name, n_walkers=THREADED_WALKERS, workers=count) for count in (1, 2))
    rounds = []
    with ThreadPoolExecutor(2) as pool:
        for _ in range(ROUNDS):
            alone, together = (
                timeit.timeit(partial(_hash_twice, run), number=ROUND_DECISIONS) for run in (map, pool.map)
            )
            rounds.append((one.play(ROUND_DECISIONS) / two.play(ROUND_DECISIONS), alone / together))
    gain, ceiling = map(statistics.median, zip(*rounds, strict=True))
    votes = "the same" if one.votes == two.votes else "OTHER"
    yield "Two threads", f"{gain:.3g}x the speed ({ceiling:.3g}x for hashing), {votes} votes"


def _hash_twice(run: Callable[..., Iterable[object]]) -> None:
    """About as much work as a decision."""
    list(run(lambda salt: hashlib.pbkdf2_hmac("sha512", b"", salt, 20_000), (b"a", b"b")))


def growth(name: str, n_decisions: int) -> Iterator[tuple[str, str]]:
    player, resident = Player(name), []
    for count in (n_decisions // 10, n_decisions):
        for _ in range(count):
            player.play(1)
        resident.append(psutil.Process().memory_info().rss)
    yield f"{n_decisions:,} more decisions", f"{(resident[1] - resident[0]) / 2**20:+.1f} MB resident"


def start(name: str) -> Iterator[tuple[str, str]]:
    seconds = []
    with tempfile.TemporaryDirectory() as cache:
        for _ in range(4):
            started, variables = time.perf_counter(), os.environ | {"NUMBA_CACHE_DIR": cache}
            subprocess.run([sys.executable, "-c", FIRST_ACTION, name], env=variables, check=True)
            seconds.append(time.perf_counter() - started)
    yield (
        "Start to first action",
        f"{seconds[0]:.1f} s first ever, {statistics.median(seconds[1:]):.1f} s cached",
    )


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "envs", nargs="*", default=["CartPole-v1", "Pendulum-v1", "FrozenLake8x8-v1"], metavar="ENV"
    )
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--decisions", type=whole_number(1), default=10_000, help="for the part growth")
    options, rows = parser.parse_args(argv), []
    for name in options.envs:
        parts = sizes(name), threads(name), growth(name, options.decisions), start(name)
        chosen = [part for label, part in zip(PARTS, parts, strict=True) if label in options.parts]
        rows += [[name, *row] for part in chosen for row in part]
    print(format_table(["Environment", "Measure", "Result"], rows, n_labels=3))


if __name__ == "__main__":
    main()
